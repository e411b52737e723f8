"""What a model or a map is made from: source and values. Recipes pickle, and are checked anew for each size."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from dia.check.limits import MAX_IMPORT_DEPTH
from dia.check.names import used_by
from dia.check.patterns import Pattern
from dia.check.trail import Draw
from dia.syntax import tree
from dia.syntax.parser import parse_expression, parse_file, read_source, source_of
from dia_runtime.arrays import Floats
from dia_runtime.errors import CheckError, DiaError, InputError, Label, Source
from dia_runtime.state import Measure

Given: TypeAlias = Floats | Measure


@attrs.frozen(eq=False)
class File:
    """Parsed source, with the files that it imports by the paths that it gives."""

    source: Source
    statements: tuple[tree.Statement, ...]
    imports: Mapping[str, File]

    def __reduce__(self) -> tuple[object, ...]:
        return _reparsed, (self.source, self.imports)


def _reparsed(source: Source, imports: Mapping[str, File]) -> File:
    return File(source, parse_file(source), imports)


@attrs.frozen(eq=False)
class Replacement(File):
    """What `model.replace` adds: a file that declares its values, and whose comments spell out the rest.

    `own` are the names of all its values, and `records` has the positions of those that are records.
    """

    pattern: Pattern
    expression: tree.Expression
    at: tuple[float, ...] | None
    own: frozenset[str]
    records: Mapping[str, tuple[float, ...]]

    @property
    def reads(self) -> list[str]:
        """The names in the pattern's arguments and in the expression, but for the definition's own."""
        parts = [self.expression, *[argument.value for arguments in self.pattern.lists for argument in arguments]]
        return [name for name in used_by(parts) if name != self.pattern.name]

    @staticmethod
    def of(source: Source, pattern: Source, expression: Source, *rest: Any) -> Replacement:
        return Replacement(source, parse_file(source), {}, Pattern.of(pattern), parse_expression(expression), *rest)

    def __reduce__(self) -> tuple[object, ...]:
        sources = self.source, self.pattern.span.source, self.expression.span.source
        return Replacement.of, (*sources, self.at, self.own, self.records)


def file_of(source: Source, path: Path | None = None) -> File:
    """Imports are relative to the file at `path`, or to the working directory."""
    return Loader().file(source, path)


class Loader:
    """Reads a file and all that it imports, each once. It stops at the first error."""

    def __init__(self) -> None:
        self._read: dict[Path, File] = {}

    def source(self, path: Path) -> Source:
        return read_source(path, library=True)

    def statements(self, source: Source) -> tuple[tree.Statement, ...]:
        return parse_file(source)

    def failed(self, statement: tree.Import, error: DiaError) -> tree.Statement:
        """What takes the place of an import that can't be read."""
        raise error from None

    def file(self, source: Source, path: Path | None, importers: tuple[Path, ...] = ()) -> File:
        trail = importers if path is None else (*importers, path.resolve())
        statements, imports = list(self.statements(source)), {}
        for k, statement in enumerate(statements):
            if isinstance(statement, tree.Import):
                try:
                    imports[statement.path] = self._imported(statement, Path() if path is None else path.parent, trail)
                except DiaError as error:
                    statements[k] = self.failed(statement, error)
        return File(source, tuple(statements), imports)

    def _imported(self, statement: tree.Import, folder: Path, trail: tuple[Path, ...]) -> File:
        place, target = [Label(statement.span)], folder / statement.path
        try:
            real = target.resolve()
            if real in trail:
                names = [step.name for step in (*trail[trail.index(real) :], real)]
                raise CheckError("these files import each other", place, [" → ".join(names)])
            if len(trail) > MAX_IMPORT_DEPTH:
                raise CheckError(f"imports are nested over {MAX_IMPORT_DEPTH} deep, which is the limit", place)
            imported = None if real in self._read else self.source(target)
        except (InputError, OSError, ValueError, RuntimeError) as error:
            message = error.message if isinstance(error, InputError) else f"can't read {statement.path}: {error}"
            raise CheckError(message, place, ["the path is relative to the importing file"]) from None
        if imported is not None:
            self._read[real] = self.file(imported, target, trail)
        return self._read[real]


@functools.cache
def prelude() -> Mapping[str, tree.Definition]:
    source = source_of(resources.files("dia").joinpath("prelude.dia").read_text("utf-8"), "the prelude", library=True)
    definitions = [statement for statement in parse_file(source) if isinstance(statement, tree.Definition)]
    return {definition.binding.name.name: definition for definition in definitions}


@attrs.frozen(eq=False)
class Datum:
    """A name for a value from Python."""

    name: str
    value: Given | Term


Declaration: TypeAlias = tuple[File, str]


@attrs.frozen(eq=False)
class Module:
    """Files and data, where a later name shadows an earlier one; the values set from outside; the dims that follow
    from their shapes; and what stands in for a definition, as `--context` does for the file's `context`."""

    units: tuple[File | Datum, ...] = ()
    values: Mapping[Declaration, Given] = attrs.field(factory=dict)
    inferred: Mapping[Declaration, int] = attrs.field(factory=dict)
    replaced: Mapping[Declaration, Given | Term] = attrs.field(factory=dict)
    drawn: tuple[tuple[Given, Draw], ...] = ()  # the values that were set by an expression that draws without a seed

    def statements(self) -> Iterator[tuple[File, tree.Statement]]:
        """Every statement once, in the order of evaluation: an imported file's come at its first import."""
        seen: set[File] = set()

        def within(file: File) -> Iterator[tuple[File, tree.Statement]]:
            seen.add(file)
            for statement in file.statements:
                if isinstance(statement, tree.Import) and file.imports[statement.path] not in seen:
                    yield from within(file.imports[statement.path])
                yield file, statement

        for unit in self.units:
            if isinstance(unit, File):
                yield from within(unit)

    def declarations(self) -> dict[str, tuple[File, tree.Statement]]:
        """The dims, params and memories that can be set: the last of each name, or the importing file's own."""
        found: dict[str, tuple[File, tree.Statement]] = {}
        for file, statement in self.statements():
            if isinstance(statement, tree.Dim | tree.Param | tree.Memory):
                for name in names_in(statement):
                    if name.name not in found or file in self.units or file not in imported_by(found[name.name][0]):
                        found[name.name] = file, statement
        return found


def imported_by(file: File) -> set[File]:
    """Directly, or through other imports."""
    reached, waiting = set[File](), [file]
    while waiting:
        new = set(waiting.pop().imports.values()) - reached
        reached |= new
        waiting += new
    return reached


def names_in(statement: tree.Statement) -> list[tree.Name]:
    """The names that a statement defines."""
    match statement:
        case tree.Dim():
            return [name for name, _ in statement.entries]
        case tree.Param() | tree.Broken():
            return list(statement.names)
        case tree.Memory():
            return [statement.name]
        case tree.Definition():
            return [statement.binding.name]
    return []


@attrs.frozen(eq=False)
class Term:
    """An expression, among a module's names and some values from Python."""

    source: Source
    module: Module | None = None
    values: Mapping[str, Given | Term] = attrs.field(factory=dict)
    expression: tree.Expression = attrs.field(
        init=False, default=attrs.Factory(lambda term: parse_expression(term.source), takes_self=True)
    )

    def __reduce__(self) -> tuple[object, ...]:
        return Term, (self.source, self.module, self.values)
