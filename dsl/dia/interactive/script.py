"""Cuts lines into entries: statements, expressions and `:commands`, each with the comments above it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from dia.syntax import parser

_SHORT_ENTRY = 20  # lines
_GOES_ON = re.compile(r"\s*(?:[◇⋄◊+*/%@^<>=≤≥≠↦→~,)\]]|!=|(?:in|for|then|else|and|or)\b)")


def is_remark(text: str) -> bool:
    return all(line.lstrip()[:1] in ("", "#") for line in text.split("\n"))


def is_command(text: str) -> bool:
    return re.match(r"\s*:(?![ \t]+(causal\b|[RℝP]\b))", text) is not None  # and not `: R^d ~> R^d = …`


def is_unfinished(text: str) -> bool:
    """Whether the last entry in the text needs more."""
    entries = list(entries_in(text.split("\n")))
    return bool(entries) and not is_command(entries[-1][1]) and parser.is_unfinished(entries[-1][1])


def _indent(line: str) -> int:
    return len(line.expandtabs()) - len(line.expandtabs().lstrip())


def entries_in(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each entry, with the number of its first line.

    A line goes on with the entry before it if it is indented further, if it can't start one, or if that is unfinished.
    """
    entry: list[str] = []
    remarks: list[str] = []
    first = indent = depth = 0
    for number, line in enumerate(lines, 1):
        line = line.rstrip("\r\n").removeprefix("\ufeff")
        if is_remark(line):
            remarks.append(line)
            continue
        if entry and not is_command(line) and _continues(entry, indent, depth, line):
            entry += [*remarks, line]
            remarks, depth = [], depth + _opened(line)
            continue
        if entry:
            yield first, "\n".join(entry)
        if is_command(line):
            yield number, line
            entry, remarks = [], []
        else:
            entry, remarks, first, indent = [*remarks, line], [], number - len(remarks), _indent(line)
            depth = _opened(line)
    if entry:
        yield first, "\n".join(entry)


def _opened(line: str) -> int:
    code = line.partition("#")[0]
    return sum(map(code.count, "([")) - sum(map(code.count, ")]"))


def _continues(entry: list[str], indent: int, depth: int, line: str) -> bool:
    """`depth` counts the entry's open brackets. They spare a long one from being parsed at each line."""
    starts_none = _GOES_ON.match(line) or line.lstrip().startswith(":")
    is_open = depth > 0 and len(entry) > _SHORT_ENTRY
    return _indent(line) > indent or bool(starts_none) or is_open or parser.is_unfinished("\n".join(entry))
