"""The signature of the call that is being typed. It goes by tokens, since such a call seldom parses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from dia.api.entries import parameter_text
from dia.check.builtins import BUILTINS
from dia.editor.analysis import Analysis
from dia.editor.references import Symbol, reference_at
from dia.syntax import grammar, tree
from dia.syntax.builder import plain

_OF_A_MAP = ["μ", "x", "s"]


class Help(NamedTuple):
    """`parameters` says where in the `label` those of the open list stand, and `active` which one is being given."""

    symbol: Symbol
    label: str
    parameters: list[tuple[int, int]]
    active: int


@attrs.define
class _Bracket:
    callee: int | None  # where the name before it starts
    earlier: int = 0  # the lists that this name was given before: one in `f(a)(`
    commas: int = 0
    named: str = ""


def help_at(analysis: Analysis, offset: int) -> Help | None:
    statement = analysis.statement_at(offset)
    for bracket in reversed(_open_brackets(analysis.source.text, statement.span.start, offset) if statement else []):
        reference = None if bracket.callee is None else reference_at(analysis, bracket.callee)
        if reference and (symbol := reference.symbol) and symbol.place is not reference.name:
            lists = list(_lists(symbol))
            if bracket.earlier < len(lists):
                return _help(symbol, lists, bracket)
    return None


def _open_brackets(text: str, start: int, end: int) -> list[_Bracket]:
    brackets, following, word = list[_Bracket](), _Bracket(None), ""
    for match in grammar.scanner().finditer(text, start, end):
        kind = match.lastgroup
        if kind in ("_BLANK", "COMMENT"):
            continue
        opened, following = following, _Bracket(None)
        if kind == "NAME":
            following, word = _Bracket(match.start()), plain(match[0][:1000])
        elif kind in ("OPEN", "OPEN_SQUARE"):
            brackets.append(opened if kind == "OPEN" else _Bracket(None))
        elif brackets and kind in ("CLOSE", "CLOSE_SQUARE"):
            closed = brackets.pop()
            following = _Bracket(closed.callee, closed.earlier + 1)
        elif brackets and kind == "_COMMA":
            brackets[-1].commas, brackets[-1].named = brackets[-1].commas + 1, ""
        elif brackets and kind == "_EQUALS":
            brackets[-1].named = brackets[-1].named or word
    return brackets


def _lists(symbol: Symbol) -> Iterator[list[str]]:
    if symbol.kind == "built-in":
        yield from filter(None, [list(getattr(BUILTINS[symbol.name], "parameters", ()))])
    elif binding := symbol.binding:
        yield from (list(map(parameter_text, parameters)) for parameters in binding.lists)
        if isinstance(binding.body, tree.Lambda):
            yield [parameter.name for parameter in binding.body.parameters]
        elif symbol.kind == "map" and not binding.lists:
            yield _OF_A_MAP


def _help(symbol: Symbol, lists: list[list[str]], bracket: _Bracket) -> Help:
    texts, own = [f"({', '.join(parameters)})" for parameters in lists], lists[bracket.earlier]
    start, places = len(symbol.name + "".join(texts[: bracket.earlier])) + 1, []
    for parameter in own:
        places.append((start, start + len(parameter)))
        start += len(parameter) + len(", ")
    names = [parameter.replace(":", "=").partition("=")[0].strip() for parameter in own]
    active = min(bracket.commas, names.index("…")) if "…" in names else bracket.commas
    type = f" : {symbol.binding.type.span.excerpt()}" if symbol.binding and symbol.binding.type else ""
    label = symbol.name + "".join(texts) + type
    return Help(symbol, label, places, names.index(bracket.named) if bracket.named in names else active)
