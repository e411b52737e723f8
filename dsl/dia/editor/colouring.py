"""What each token of a text is, in the protocol's words for colours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dia.editor.analysis import Analysis
from dia.editor.references import Symbol, references
from dia.syntax import grammar, tree
from dia.syntax.builder import plain
from dia.syntax.words import RESERVED, STATEMENTS
from dia_runtime.errors import Span

_OPERATORS = (
    "DIAMOND",
    "ARROW",
    "_MAPS_TO",
    "COMPARISON",
    "_EQUALS",
    "PLUS",
    "MINUS",
    "TIMES",
    "CARET",
    "_CROSS",
    "_DOTS",
)
_BY_TERMINAL = {"COMMENT": "comment", "NUMBER": "number", "STRING": "string", **dict.fromkeys(_OPERATORS, "operator")}
_BY_KIND = {"dim": "typeParameter", "size": "typeParameter", "param": "property", "memory": "property"}
_BY_KIND |= {"parameter": "parameter", "map": "function", "built-in": "function"}

TYPES = sorted({*_BY_TERMINAL.values(), *_BY_KIND.values(), "keyword", "type", "variable"})
MODIFIERS = ["declaration", "defaultLibrary"]


class Coloured(NamedTuple):
    span: Span
    type: str
    modifiers: tuple[str, ...] = ()


def type_of(symbol: Symbol) -> str:
    binding = symbol.binding
    if binding and (binding.lists or isinstance(binding.body, tree.Lambda)):
        return "function"
    return "variable" if symbol.is_library and symbol.name == "pi" else _BY_KIND.get(symbol.kind, "variable")


def coloured(analysis: Analysis) -> Iterator[Coloured]:
    names = {each.span.start: each for statement in analysis.file.statements for each in _names(analysis, statement)}
    for match in grammar.scanner().finditer(analysis.source.text):
        span = Span(analysis.source, *match.span())
        if match.lastgroup == "NAME":  # a word that the tree lacks is a keyword, or the R or P of a type
            yield names.get(span.start) or Coloured(span, "type" if plain(match[0]) in ("R", "P") else "keyword")
        elif match.lastgroup in _BY_TERMINAL:
            yield Coloured(span, _BY_TERMINAL[match.lastgroup])


def _names(analysis: Analysis, statement: tree.Statement) -> Iterator[Coloured]:
    for name, symbol, _ in references(analysis, statement):
        is_guessed = isinstance(statement, tree.Broken)
        if symbol and not (is_guessed and name.name in (*RESERVED, *STATEMENTS)):
            modifiers = ("declaration",) * (symbol.place is name) + ("defaultLibrary",) * symbol.is_library
            yield Coloured(name.span, type_of(symbol), modifiers)
        elif not (is_guessed and name.name in (*grammar.keywords(), "R", "P")):
            yield Coloured(name.span, "variable")
