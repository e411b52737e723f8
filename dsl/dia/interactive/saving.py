"""A session as one file that runs.

A file defines each name once and reads no data. So a shadowed definition that is still used gets a new name,
imports are written out, and data and set values become literals.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import count

import attrs
import numpy as np

from dia.api.entries import library_names
from dia.check.definitions import Definition, definitions, reached, uses_for
from dia.check.recipes import Datum, Given, Module, names_in
from dia.syntax import tree
from dia.syntax.builder import plain
from dia.syntax.parser import parse_file, source_of
from dia_runtime.errors import Span
from dia_runtime.state import Floats, Measure

_MOST_NUMBERS = 100_000  # well inside the limits on source


def source_text(module: Module, notices: list[str]) -> str:
    everything, current = definitions(module)
    needed = set(reached(current.values()))
    kept = [definition for definition in everything if definition in needed]
    writer = _Writer(module, kept, notices)
    names = {each: each.name if current.get(each.name) is each else writer.fresh(each.name) for each in kept}
    aliases: dict[str, str] = {}
    blocks, written = [], set()
    for definition in kept:
        text = writer.statement(definition, names[definition])
        renames = {}
        for name in uses_for(_parsed(text)):
            if name in definition.reads:
                renames[name] = names[definition.reads[name]]
            elif name in written:  # it meant a built-in or a generic size, which this file's own name would hide
                renames[name] = aliases[name] = aliases.get(name) or writer.fresh(name)
        blocks.append(_comment(definition) + _renamed(text, renames))
        written.add(names[definition])
    built_in = [f"let {alias} = {name}" for name, alias in aliases.items() if name in library_names()]
    return "".join(f"\n{block}\n" if "\n" in block else f"{block}\n" for block in [*built_in, *blocks]).lstrip("\n")


@attrs.define
class _Writer:
    module: Module
    kept: list[Definition]
    notices: list[str]
    room: int = _MOST_NUMBERS
    taken: set[str] = attrs.field(factory=set)

    def fresh(self, name: str) -> str:
        if not self.taken:
            texts = {each.origin.span.text for each in self.kept if not isinstance(each.origin, Datum)}
            self.taken = {each.name for each in self.kept} | set(re.findall(r"\w+", plain(" ".join(texts))))
        new = next(new for number in count(1) if (new := f"{name}_{number}") not in self.taken)
        self.taken.add(new)
        return new

    def statement(self, definition: Definition, name: str) -> str:
        """The definition alone in a statement, under that name."""
        origin = definition.origin
        if isinstance(origin, tree.Definition):
            return _replaced(origin.span, origin.binding.name.span, name)
        if isinstance(origin, Datum):
            assert isinstance(origin.value, Measure)
            literal = self._literal(name, origin.value)
            return f"let {name}{literal}" if literal else f"memory {name} : P(R^{origin.value.points.shape[1]})"
        assert isinstance(origin, tree.Dim | tree.Param | tree.Memory)
        assert definition.file is not None
        value, type = self.module.values.get((definition.file, definition.name)), ""
        if isinstance(origin, tree.Dim):
            default = next(default for dim, default in origin.entries if dim.name == definition.name)
        else:
            default, type = origin.default, f" : {origin.type.span.text}" if origin.type else ""
        text = ("" if default is None else f" = {default.span.text}") if value is None else self._literal(name, value)
        if not text and not type and isinstance(value, np.ndarray):
            type = f" : R^({', '.join(map(str, value.shape))})"
        return f"{origin.__class__.__name__.lower()} {name}{type}{text}"

    def _literal(self, name: str, value: Given) -> str:
        """` = …`, or nothing for data that is too large."""
        parts = _parts(value) if isinstance(value, Measure) else {"": value}
        size = sum(array.size for array in parts.values())
        if size > max(self.room, 1):
            self.notices.append(f"{name} is too large to be written out: give it with --set {name}=FILE")
            return ""
        self.room -= size
        text = ",\n    ".join(prefix + _array(array) for prefix, array in parts.items())
        return f" = cloud({text})" if isinstance(value, Measure) else f" = {text}"


def _parts(measure: Measure) -> dict[str, Floats]:
    parts = {"": measure.points}
    if (measure.weights != measure.weights[0]).any():
        parts["weights="] = measure.weights
    if (measure.positions != np.arange(len(measure.points))).any():
        parts["positions="] = measure.positions
    return parts


def _array(array: Floats) -> str:
    if array.ndim > 1:
        return "[" + ",\n    ".join(map(_array, array)) + "]"
    numbers = ", ".join(repr(number).removesuffix(".0") for number in array.reshape(-1).tolist())
    return f"[{numbers}]" if array.ndim else numbers


def _comment(definition: Definition) -> str:
    if isinstance(definition.origin, Datum) or names_in(definition.origin)[0].name != definition.name:
        return ""
    span, lines = definition.origin.span, list[str]()
    above = span.source.text[max(0, span.start - 10_000) : span.start].split("\n")[:-1]
    while above and above[-1].lstrip().startswith("#"):
        lines.append(above.pop().strip() + "\n")
    return "".join(reversed(lines))


def _parsed(text: str) -> tree.Statement:
    return parse_file(source_of(text, "<saved>"))[0]


def _replaced(whole: Span, part: Span, text: str) -> str:
    return whole.source.text[whole.start : part.start] + text + whole.source.text[part.end : whole.end]


def _renamed(text: str, renames: Mapping[str, str]) -> str:
    """The statement with its free names changed. Only the checker knows which are free, and shows one at a time."""
    for old, new in renames.items():
        while old != new and (use := uses_for(statement := _parsed(text)).get(old)):
            text = _replaced(statement.span, use[0].span, new)
    return text
