"""Generated programs and states, and a plain evaluator to judge them by. See docs/testing.md."""
