"""Hands the tokens of a text to Lark's parser, telling keywords from names and holding the limits on the way."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from lark import Token, UnexpectedToken
from lark.parsers.lalr_interactive_parser import InteractiveParser

from dia.syntax import grammar, tree
from dia.syntax.builder import plain
from dia.syntax.grammar import STRAY
from dia.syntax.limits import MAX_BRACKETS, MAX_DEPTH, MAX_NAME_LENGTH, MAX_TOKENS, SIZE_HINT
from dia.syntax.words import RESERVED
from dia_runtime.errors import Label, ParseError, Source, Span

END = "$END"

ENDS_A_VALUE = frozenset({"NAME", "NUMBER", "CLOSE", "CLOSE_SQUARE"})

_BRACKETS = {"OPEN": 1, "OPEN_SQUARE": 1, "CLOSE": -1, "CLOSE_SQUARE": -1}
_DEPTH_HINT = "name the inner parts with `let` statements"


class Word(NamedTuple):
    """A token, with the terminal that the parser took it for."""

    span: Span
    kind: str


class PastLimit(ParseError):
    """The text is too large or too deep to read on."""


class Stuck(Exception):
    """The token `found`, of terminal `kind`, can't come after the token `previous`."""

    def __init__(self, parser: InteractiveParser, found: Span, kind: str, previous: Span) -> None:
        self._parser, self.found, self.kind, self.previous = parser, found, kind, previous

    @cached_property
    def expected(self) -> set[str]:
        """The terminals that could have come instead."""
        return set(self._parser.accepts()) - {END}

    @property
    def waiting(self) -> list[Span]:
        """The tokens of the rules that are unfinished."""
        return [value for value in self._parser.parser_state.value_stack if isinstance(value, Span)]

    @property
    def is_in_loop(self) -> bool:
        """Whether a `for` has begun, and its bracket is still open."""
        parts = [
            each for value in self._parser.parser_state.value_stack for each in getattr(value, "children", [value])
        ]
        is_for = [isinstance(part, tree.Binder | tree.OverMeasure | tree.OverRange) for part in parts]
        return any(is_for) or any(token.text == "for" for token in self.waiting)


def read(
    source: Source, start: str, words: list[Word] | None = None, part: Span | None = None
) -> tuple[Any, tuple[tree.Comment, ...]]:
    """The tree of the grammar's rule `start`, and the comments. Raises `Stuck`, or a `ParseError`.

    Each token that the parser takes is added to `words`. Given a `part` of the source, it reads only that.
    """
    parser, comments = grammar.parser().parse_interactive(start=start), []
    part = part or Span(source, 0, len(source.text))
    previous, count, brackets = Span(source, part.start, part.start), 0, 0
    for match in grammar.scanner().finditer(source.text, part.start, part.end):
        kind = match.lastgroup or STRAY
        if kind == "_BLANK":
            continue
        span = Span(source, *match.span())
        if kind == "COMMENT":
            comments.append(tree.Comment(span))
            continue
        count += 1
        if count > MAX_TOKENS:
            raise PastLimit(f"the text has over {MAX_TOKENS:,} names, numbers and symbols", [Label(span)], [SIZE_HINT])
        brackets += _BRACKETS.get(kind, 0)
        if brackets > MAX_BRACKETS:
            raise PastLimit(f"brackets are nested more than {MAX_BRACKETS} deep", [Label(span)], [_DEPTH_HINT])
        kind = _kind_of_word(parser, span, previous) if kind == "NAME" else kind
        _feed(parser, span, kind, previous)
        if words is not None:
            words.append(Word(span, kind))
        previous = span
    result = _feed(parser, Span(source, previous.end, previous.end), END, previous)
    _check_depth(result)
    return result, tuple(comments)


def _feed(parser: InteractiveParser, span: Span, kind: str, previous: Span) -> Any:
    token = Token(kind, "")
    token.value = span
    try:
        return parser.feed_token(token)
    except UnexpectedToken:
        raise Stuck(parser, span, kind, previous) from None


def _kind_of_word(parser: InteractiveParser, word: Span, previous: Span) -> str:
    """A keyword that isn't reserved is a name wherever the parser can't take it."""
    text = word.text
    if len(text) > MAX_NAME_LENGTH:
        raise PastLimit(f"this name is longer than {MAX_NAME_LENGTH} characters", [Label(word)])
    if not text.isidentifier():
        bad = word.start + next(i for i, letter in enumerate(text) if not ("_" * (i > 0) + letter).isidentifier())
        raise Stuck(parser, Span(word.source, bad, bad + 1), STRAY, previous)
    text = plain(text)
    keyword = grammar.keywords().get(text)
    return keyword if keyword and (text in RESERVED or keyword in parser.choices()) else "NAME"


def _check_depth(root: Any) -> None:
    """So that the passes over the tree may recurse."""
    level = [root] if isinstance(root, tree.Expression) else tree.subexpressions(root)
    for room in range(MAX_DEPTH, -1, -1):
        long = [each for each in level if each.span.end - each.span.start > room]  # a level takes a character
        level = [inner for outer in long for inner in tree.subexpressions(outer)]
        if not level:
            return
    hints = ["each operator, bracket, `if`, `let` and `=>` around it is a level", _DEPTH_HINT]
    raise PastLimit(f"this is nested more than {MAX_DEPTH} levels deep", [Label(level[0].span)], hints)
