"""Well-typed programs and awkward states, drawn from a `random.Random`: a seeded one, or that of Hypothesis."""
