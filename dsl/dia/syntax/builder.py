"""The nodes of the tree, with one method for each rule of the grammar."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from dia.syntax import tree
from dia_runtime.errors import Label, ParseError, Span

_SPELLINGS = {"<>": "◇", "⋄": "◇", "◊": "◇", "→": "->", "−>": "->", "≤": "<=", "≥": ">=", "≠": "!=", "−": "-"}


def plain(word: str) -> str:
    """The one spelling of a name or a keyword."""
    return unicodedata.normalize("NFKC", word)


def _span(*parts: Any) -> Span:
    """From the first to the last of the tokens and nodes that are there."""
    first, last = parts[0], parts[-1]
    if first is None or last is None:
        return _span(*(part for part in parts if part is not None))
    start = first if isinstance(first, Span) else first.span
    return Span(start.source, start.start, last.end if isinstance(last, Span) else last.span.end)


def _symbol(token: Span) -> str:
    text = plain(token.text)
    return _SPELLINGS.get(text, text)


def _name(token: Span) -> tree.Name:
    return tree.Name(token, plain(token.text))


def _require(name: tree.Name, letter: str) -> None:
    if name.name != letter:
        hint = "types look like R, R^d, R^(m, n), P(R^d), R^d -> R^e and causal R^d ~> R^e"
        raise ParseError(f"expected `{letter}` in this type, found `{name.span.excerpt()}`", [Label(name.span)], [hint])


class Builder:
    """Each method takes the parts of its rule: tokens (as spans), nodes, and None for an option that is absent."""

    def __getattr__(self, name: str) -> Callable[[Any], Span]:
        """Lark puts each token through the method named as its terminal. The token's value is its span."""
        if not name.isupper():
            raise AttributeError(name)
        return attrgetter("value")

    def file(self, parts: list[Any]) -> tuple[Any, ...]:
        return tuple(parts)

    names = lists = dimension = clauses = file

    def import_(self, parts: list[Any]) -> tree.Import:
        return tree.Import(_span(*parts), parts[1].text[1:-1])

    def dim(self, parts: list[Any]) -> tree.Dim:
        return tree.Dim(_span(parts[0], *parts[-1]), tuple(parts[1:]))

    def param(self, parts: list[Any]) -> tree.Param:
        keyword, names, type_, default = parts
        return tree.Param(_span(keyword, names[-1], type_, default), names, type_, default)

    def memory(self, parts: list[Any]) -> tree.Memory:
        return tree.Memory(_span(*parts), *parts[1:])

    def definition(self, parts: list[Any]) -> tree.Definition:
        return tree.Definition(_span(*parts), plain(parts[0].text), parts[1])

    def assert_(self, parts: list[Any]) -> tree.Assert:
        return tree.Assert(_span(*parts), parts[1])

    def binding(self, parts: list[Any]) -> tree.Binding:
        return tree.Binding(_span(*parts), *parts)

    def parameters(self, parts: list[Any]) -> tuple[tree.Parameter, ...]:
        return tuple(parts[1:-1])

    def parameter(self, parts: list[Any]) -> tree.Parameter:
        return tree.Parameter(*parts)

    def measure_type(self, parts: list[Any]) -> tree.MeasureType:
        _require(parts[0], "P")
        return tree.MeasureType(_span(*parts), parts[2])

    def map_type(self, parts: list[Any]) -> tree.MapType:
        causal, source, arrow, target = parts
        return tree.MapType(_span(*parts), causal is not None, source, _symbol(arrow), target)

    def space(self, parts: list[Any]) -> tree.Space:
        _require(parts[0], "R")
        return tree.Space(_span(*parts), () if parts[-1] is None else (parts[-1],))

    def space_of_sizes(self, parts: list[Any]) -> tree.Space:
        _require(parts[0], "R")
        return tree.Space(_span(*parts), tuple(parts[3:-1]))

    def let(self, parts: list[Any]) -> tree.Let:
        return tree.Let(_span(*parts), *parts[1:])

    def if_(self, parts: list[Any]) -> tree.If:
        return tree.If(_span(*parts), *parts[1:])

    def function(self, parts: list[Any]) -> tree.Lambda:
        return tree.Lambda(_span(*parts), (_name(parts[0]),), parts[1])

    def map_literal(self, parts: list[Any]) -> tree.Lambda:
        return tree.Lambda(_span(*parts), tuple(_name(token) for token in parts[1:-2] if token), parts[-1])

    def power(self, parts: list[Any]) -> tree.Operation:
        return tree.Operation(_span(parts[0], parts[-1]), tuple(map(_symbol, parts[1::2])), tuple(parts[::2]))

    disjunction = conjunction = negation = sum = chain = product = power

    def prefixed(self, parts: list[Any]) -> tree.Unary:
        return tree.Unary(_span(*parts), _symbol(parts[0]), parts[1])

    def name(self, parts: list[Any]) -> tree.Name:
        return _name(parts[0])

    def number(self, parts: list[Any]) -> tree.Number:
        span, value = parts[0], float(parts[0].text.replace("−", "-"))
        if math.isinf(value):
            raise ParseError("this number is too large", [Label(span)], ["numbers go up to about 1.8e308"])
        return tree.Number(span, value)

    def negative_number(self, parts: list[Any]) -> tree.Unary:
        return tree.Unary(_span(*parts), "-", self.number(parts[1:]))

    def parenthesised(self, parts: list[Any]) -> tree.Parenthesised:
        return tree.Parenthesised(_span(*parts), parts[1])

    def array(self, parts: list[Any]) -> tree.Array:
        return tree.Array(_span(*parts), tuple(parts[1:-1]))

    def array_loop(self, parts: list[Any]) -> tree.Comprehension:
        return tree.Comprehension(_span(*parts), None, parts[1], parts[2], None)

    def call(self, parts: list[Any]) -> tree.Call:
        return tree.Call(_span(*parts), parts[0], tuple(parts[2:-1]))

    def call_loop(self, parts: list[Any]) -> tree.Comprehension:
        return tree.Comprehension(_span(*parts), parts[0], *parts[2:-1])

    def indexed(self, parts: list[Any]) -> tree.Index:
        return tree.Index(_span(*parts), parts[0], tuple(parts[2:-1]))

    def argument(self, parts: list[Any]) -> tree.Argument:
        return tree.Argument(parts[0] and _name(parts[0]), parts[1])

    def slice(self, parts: list[Any]) -> tree.Slice:
        return tree.Slice(_span(*parts), parts[0], parts[2], parts[3])

    def condition(self, parts: list[Any]) -> Any:
        return parts[-1]

    colon = condition

    def over_range(self, parts: list[Any]) -> tree.OverRange:
        return tree.OverRange(_span(*parts), *parts[1:])

    def over_measure(self, parts: list[Any]) -> tree.OverMeasure:
        *binders, clauses = parts
        return tree.OverMeasure(_span(*binders, *clauses), tuple(binders), *clauses)

    def of_points(self, parts: list[Any]) -> tree.Binder:
        _, point, measure = parts
        return tree.Binder(_span(*parts), point, None, measure)

    def of_tokens(self, parts: list[Any]) -> tree.Binder:
        _, _, point, position, _, measure = parts
        return tree.Binder(_span(*parts), point, position, measure)
