"""The checker's limits, each well above real use."""

MAX_STEPS = 100_000  # operations in one statement once all is inlined…
STEPS_PER_CHARACTER = 10  # …and this many more for each character of source, so that a long file may do more
MAX_FRAMES = 40_000  # Python's, of which a nested definition takes about ten
MAX_FACTORS = 100_000
MAX_UNROLLED = 10_000
MAX_ENTRIES = 10**9
MAX_BODIES = 8  # the query, and the tokens of integrals that depend on each other: the cost is n to this power
MAX_AXES = 16
MAX_COUNT = 2**53  # past it, float64 can't count
MAX_IMPORT_DEPTH = 50
