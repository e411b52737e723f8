"""The keywords. Those that aren't reserved, such as `map`, are names wherever the keyword can't stand."""

RESERVED = frozenset({"let", "in", "for", "if", "then", "else", "and", "or", "not"})
STATEMENTS = ("let", "map", "param", "dim", "memory", "assert", "import")
