"""How much source text is taken. Past these, the parser refuses at once."""

MAX_SOURCE_BYTES = 4_000_000
MAX_TOKENS = 500_000  # names, numbers and symbols in one text
MAX_NAME_LENGTH = 1000  # characters; normalising a run of accents is quadratic
MAX_BRACKETS = 200  # open at once
MAX_DEPTH = 800  # expressions around an expression; a run of one operator, such as a chain of ◇, is one
MAX_ERRORS = 100  # after this many, `dia check` looks for no more

SIZE_HINT = "give a large array as a `param`, and its values from a file"
