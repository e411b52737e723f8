"""What to say about text that doesn't parse."""

from __future__ import annotations

from dia_runtime.errors import Label, ParseError, Span


def bad_character(word: Span) -> ParseError | None:
    return None if word.text.isidentifier() else ParseError("this is not a name", [Label(word)])
