"""A session as one file that runs.

A file defines each name once and reads no data. So a shadowed definition that is still used gets a new name,
imports are written out, and data and set values become literals.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping
from itertools import count

import attrs
import numpy as np

from dia.api.entries import library_names
from dia.api.model import loads
from dia.check.definitions import Definition, definitions, reached, uses_for
from dia.check.recipes import Datum, Given, Module, Term, names_in
from dia.syntax import tree
from dia.syntax.builder import plain
from dia.syntax.parser import parse_file, source_of
from dia_runtime.arrays import Floats
from dia_runtime.errors import DiaError, Span
from dia_runtime.state import Measure

_MOST_NUMBERS = 100_000  # well inside the limits on source


def source_text(module: Module, notices: list[str]) -> str:
    everything, current = definitions(module, lambda file: parse_file(file.source))  # which has the asserts too
    # An assert that is entered again is about the newer definitions.
    asserts = {each.origin.span.text: each for each in everything if isinstance(each.origin, tree.Assert)}
    needed = set(reached([*current.values(), *asserts.values()]))
    kept = [definition for definition in everything if definition in needed]
    writer = _Writer(module, kept, notices)
    names = {each: each.name if current.get(each.name, each) is each else writer.fresh(each.name) for each in kept}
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
    text = "".join(f"\n{block}\n" if "\n" in block else f"{block}\n" for block in [*built_in, *blocks])
    return _sound(text.lstrip("\n"), notices)


def _sound(text: str, notices: list[str]) -> str:
    """The text, which must load. An assert whose sizes no longer fit, after a `:set`, becomes a comment."""
    while True:
        try:
            loads(text)
            return text
        except DiaError as error:
            asserts = [each.span for each in parse_file(source_of(text, "<saved>")) if isinstance(each, tree.Assert)]
            unfit = [
                span for span in asserts for label in error._labels[:1] if span.start <= label.span.start < span.end
            ]
            if not unfit:
                raise
            notices.append(f"{unfit[0].excerpt()} is saved as a comment: {error.message}")
            text = text[: unfit[0].start] + textwrap.indent(unfit[0].text, "# ") + text[unfit[0].end :]


def declaration_alone(statement: tree.Statement, name: str, spelt: str | None = None, value: str | None = None) -> str:
    """The part of a dim, param or memory that declares `name`, with another spelling or `value` if those are given."""
    assert isinstance(statement, tree.Dim | tree.Param | tree.Memory)
    if isinstance(statement, tree.Dim):
        default, type = next(default for dim, default in statement.entries if dim.name == name), ""
    else:
        default, type = statement.default, f" : {statement.type.span.text}" if statement.type else ""
    if value is None:
        value = "" if default is None else f" = {default.span.text}"
    return f"{statement.__class__.__name__.lower()} {spelt or name}{type}{value}"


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
        if isinstance(origin, tree.Assert):
            return origin.span.text
        data = origin.value if isinstance(origin, Datum) else self.module.replaced.get(definition.key)
        if data is not None:
            assert not isinstance(data, Term)
            literal = self._literal(name, data)
            width = data.points.shape[1] if isinstance(data, Measure) else data.shape[-1]
            return f"let {name}{literal}" if literal else f"memory {name} : P(R^{width})"
        assert not isinstance(origin, Datum)
        if isinstance(origin, tree.Definition):
            return _replaced(origin.span, origin.binding.name.span, name)
        value = self.module.values.get(definition.key)
        text = None if value is None else self._literal(name, value)
        if text == "" and isinstance(origin, tree.Param) and not origin.type and isinstance(value, np.ndarray):
            text = f" : R^({', '.join(map(str, value.shape))})"
        return declaration_alone(origin, definition.name, name, text)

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
    if isinstance(definition.origin, Datum) or any(
        first.name != definition.name for first in names_in(definition.origin)[:1]
    ):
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
