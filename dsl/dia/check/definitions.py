"""What each name in a module stands for, where later definitions shadow earlier ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from dia.check.names import Uses, bare_sizes, sizes_in, used_by, uses
from dia.check.recipes import Datum, Declaration, File, Module, Replacement, imported_by, names_in
from dia.syntax import tree
from dia.syntax.parser import parse_expression, source_of


@attrs.frozen(eq=False)
class Definition:
    """One name of a statement, a datum, or an assert, which has no name. It came with the module's `unit`-th unit.

    A name that it uses, and that isn't in `reads`, is built in or is a generic size. `users` are those that read it.
    """

    name: str
    origin: tree.Statement | Datum
    file: File | None
    unit: int
    reads: dict[str, Definition]
    users: list[Definition] = attrs.field(factory=list, repr=False)

    @property
    def is_declared(self) -> bool:
        """Whether it is a dim, a param or a memory."""
        return isinstance(self.origin, tree.Dim | tree.Param | tree.Memory)

    @property
    def key(self) -> Declaration:
        assert self.file is not None
        return self.file, self.name


Names = dict[str, Definition]


def definitions(
    module: Module, statements: Callable[[File], Sequence[tree.Statement]] = lambda file: file.statements
) -> tuple[list[Definition], Names]:
    """All of them in order, and those that the names stand for at the end."""
    scope: Names = {}
    imported: dict[File, Names] = {}
    units = enumerate(module.units)
    return [found for index, unit in units for found in defined_in(unit, index, scope, imported, statements)], scope


def defined_in(
    unit: File | Datum,
    index: int,
    scope: Names,
    imported: dict[File, Names],
    statements: Callable[[File], Sequence[tree.Statement]] = lambda file: file.statements,
) -> Iterator[Definition]:
    """Adds the unit's names to the scope. `imported` has the scopes of the files that have been followed."""
    if isinstance(unit, Datum):
        scope[unit.name] = Definition(unit.name, unit, None, index, {})
        yield scope[unit.name]
        return
    own: set[str] = set()
    for statement in statements(unit):
        if isinstance(statement, tree.Import):
            other = unit.imports[statement.path]
            if other not in imported:
                imported[other] = {}
                yield from defined_in(other, index, imported[other], imported, statements)
            scope.update({name: definition for name, definition in imported[other].items() if name not in own})
        if isinstance(statement, tree.Assert):
            yield Definition("", statement, unit, index, _among(uses_for(statement), scope))
        shared = _among(uses_for(statement), scope)
        for name in names_in(statement):
            # A dim sees those before it in its statement, and a param doesn't.
            reads = _among(uses_for(statement, name.name), scope) if isinstance(statement, tree.Dim) else shared
            scope[name.name] = definition = Definition(name.name, statement, unit, index, reads)
            for read in reads.values():
                read.users.append(definition)
            own.add(name.name)
            yield definition
    if isinstance(unit, Replacement):
        replaced = scope[unit.pattern.name]
        for read in _among(unit.reads, scope).values():
            # Under a key that is no name, since the definition's own text may mean another by it.
            replaced.reads[f"{read.name} {index}"] = read
            read.users.append(replaced)


def _among(names: Iterable[str], scope: Names) -> Names:
    return {name: scope[name] for name in names if name in scope}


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


def used_in(text: str, origin: str) -> list[str]:
    """The free names in an expression. `origin` is what an error calls it."""
    return list(uses(parse_expression(source_of(text, origin))))


def reached(
    roots: Iterable[Definition],
    links: Callable[[Definition], Iterable[Definition]] = lambda definition: definition.reads.values(),
) -> list[Definition]:
    """The roots and all that they read, or that `links` leads to, nearest first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for definition in found:
        new = [linked for linked in dict.fromkeys(links(definition)) if linked not in seen]
        seen.update(new)
        found += new
    return found


def is_in_use(definition: Definition, scope: Names) -> bool:
    """Whether the meaning of another name in the scope depends on the definition."""
    waiting, seen = [definition], {definition}
    for each in waiting:
        for user in reversed(each.users):  # the latest is the least likely to be shadowed
            if scope.get(user.name) is user:
                return True
            if user not in seen:
                seen.add(user)
                waiting.append(user)
    return False


def names_read(module: Module, used: Iterable[str], instead: Mapping[str, Iterable[str]] | None = None) -> set[str]:
    """The names `used`, and all that their values depend on. A value from outside depends on nothing.

    `instead` has the names that are about to get a value from an expression, each with the names that this uses.
    There, its own name means what it did before.
    """
    scope, instead = definitions(module)[1], instead or {}
    waiting: list[str | Definition] = list(used)
    seen = set(waiting)
    for item in waiting:
        reads: list[str | Definition] = []
        if isinstance(item, str) and item in instead:
            reads = [scope.get(name, name) if name == item else name for name in instead[item]]
        elif isinstance(item, str):
            reads = [scope[item]] if item in scope else []
        elif item.file and item.key not in module.values and item.key not in module.replaced:
            reads = [name if scope.get(name) is read else read for name, read in item.reads.items()]
        waiting += [read for read in reads if read not in seen]
        seen.update(reads)
    return {item if isinstance(item, str) else item.name for item in seen}


def rivals(module: Module, name: str) -> list[Definition]:
    """The other declarations of a name that are still in use, and that a value from outside wouldn't reach.

    One in an imported file doesn't count where the importing file has its own, which shadows it on purpose.
    """
    (everything, scope), (file, _) = definitions(module), module.declarations()[name]
    hidden = {file, *imported_by(file)}
    others = [each for each in everything if each.name == name and each.is_declared and each.file not in hidden]
    return [other for other in others if scope.get(name) is other or is_in_use(other, scope)]
