"""What each name in a module stands for, where later definitions shadow earlier ones."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from dia.check.names import Uses, bare_sizes, sizes_in, used_by, uses
from dia.check.recipes import Datum, File, Module, names_in
from dia.syntax import tree


@attrs.frozen(eq=False)
class Definition:
    """One name of a statement, or a datum. What it uses and `reads` doesn't hold is built in, or generic."""

    name: str
    origin: tree.Statement | Datum
    file: File | None
    reads: dict[str, Definition]


def definitions(module: Module) -> tuple[list[Definition], dict[str, Definition]]:
    """All of them in order, and those that the names stand for at the end."""
    found: list[Definition] = []
    imported: dict[File, dict[str, Definition]] = {}

    def follow(file: File, scope: dict[str, Definition]) -> dict[str, Definition]:
        own: set[str] = set()
        for statement in file.statements:
            if isinstance(statement, tree.Import):
                other = file.imports[statement.path]
                if other not in imported:
                    imported[other] = follow(other, {})
                scope.update({name: definition for name, definition in imported[other].items() if name not in own})
            before = dict(scope) if isinstance(statement, tree.Param) else scope  # a dim sees those before it
            for name in names_in(statement):
                reads = {used: before[used] for used in uses_for(statement, name.name) if used in before}
                scope[name.name] = Definition(name.name, statement, file, reads)
                found.append(scope[name.name])
                own.add(name.name)
        return scope

    scope: dict[str, Definition] = {}
    for unit in module.units:
        if isinstance(unit, Datum):
            scope[unit.name] = Definition(unit.name, unit, None, {})
            found.append(scope[unit.name])
        else:
            follow(unit, scope)
    return found, scope


def uses_for(statement: tree.Statement, name: str | None = None) -> Uses:
    """The free names in a statement, or in the part of it that defines `name`."""
    match statement:
        case tree.Definition():
            return uses(statement.binding)
        case tree.Dim():
            return used_by(default for dim, default in statement.entries if name in (None, dim.name))
        case tree.Param() | tree.Memory():
            generic = {size.name: (size, True) for size in bare_sizes([statement.type])}
            return {**used_by([*sizes_in(statement.type), statement.default]), **generic}
        case tree.Assert():
            return uses(statement.claim)
    return {}


def reached(roots: Iterable[Definition]) -> list[Definition]:
    """The roots and all that they read, nearest first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for definition in found:
        new = [read for read in definition.reads.values() if read not in seen]
        seen.update(new)
        found += new
    return found
