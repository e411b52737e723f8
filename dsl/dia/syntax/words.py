"""The keywords that are never names. The others, such as `map`, are names wherever the keyword can't stand."""

RESERVED = frozenset({"let", "in", "for", "if", "then", "else", "and", "or", "not"})
