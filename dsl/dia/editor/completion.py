"""What may be typed at a place: names, keywords, symbols by their names in TeX, and files to import."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from dia.api.entries import library_names
from dia.editor.analysis import Analysis
from dia.editor.references import Symbol, reference_at, references, symbol_among
from dia.formulas.symbols import SYMBOLS
from dia.syntax import grammar, tree
from dia_runtime.errors import Span


class Choice(NamedTuple):
    """`text` takes the place of `typed`, which is the start of `label`. `symbol` is what a name stands for."""

    label: str
    text: str
    typed: Span
    kind: str
    symbol: Symbol | None = None


def choices(analysis: Analysis, offset: int) -> list[Choice]:
    """The nearest definitions come first."""
    source = analysis.source
    line = source.text[source.text.rfind("\n", 0, offset) + 1 : offset]
    if typed := re.search(r"\\[A-Za-z]*$", line):
        span = Span(source, offset - len(typed[0]), offset)
        names = dict.fromkeys(["mu", "diamond", *SYMBOLS])
        return [Choice(f"\\{name}", SYMBOLS[name], span, "symbol") for name in names]
    if typed := re.fullmatch(r'\s*import\s*"([^"]*/)?([^"/]*)', line):
        span = Span(source, offset - len(typed[2]), offset)
        return [Choice(name, name, span, "file") for name in _files(analysis, typed[1] or "")]
    *_, last = None, *grammar.scanner().finditer(line)
    if last and (last.lastgroup in ("COMMENT", "NUMBER") or last[0] in ('"', "/")):
        return []
    span = Span(source, offset - (len(last[0]) if last and last.lastgroup == "NAME" else 0), offset)
    symbols: dict[str, Symbol] = {}
    for symbol in _symbols(analysis, span):
        symbols.setdefault(symbol.name, symbol)
    found = [Choice(name, name, span, "name", symbol) for name, symbol in symbols.items()]
    return found + [Choice(word, word, span, "keyword") for word in grammar.keywords() if word not in symbols]


def _files(analysis: Analysis, folder: str) -> list[str]:
    with suppress(OSError, ValueError):
        paths = sorted((analysis.path.parent / folder).iterdir()) if analysis.path else []
        shown = [path for path in paths if path != analysis.path and not path.name.startswith(".")]
        return [path.name + "/" * path.is_dir() for path in shown if path.suffix == ".dia" or path.is_dir()]
    return []


def _symbols(analysis: Analysis, typed: Span) -> Iterator[Symbol]:
    statement = analysis.statement_at(typed.start)
    if isinstance(statement, tree.Broken):  # without a tree, any word of it that means nothing else may be a local name
        words = [each.name for each in references(analysis, statement) if not each.symbol]
        words = [word for word in words if word.span.start != typed.start and word.name not in grammar.keywords()]
        yield from (Symbol(word.name, "local") for word in words)
    elif reference := reference_at(analysis, typed.end):
        yield from reversed(list(reference.around.values()))
    is_inside = statement is not None and typed.start <= statement.span.end
    names = analysis.names_before(statement.span.start if statement and is_inside else typed.start)
    yield from filter(None, (symbol_among(names, name) for name in [*reversed(names), *sorted(library_names())]))
