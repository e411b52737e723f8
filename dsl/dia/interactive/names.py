"""A module with an index of its names, so that an entry costs what it reads, however many came before it."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable

import attrs

from dia.api.entries import Entry, entry_in
from dia.check import elaborate
from dia.check.definitions import Definition, Names, defined_in, definitions, reached
from dia.check.growing import Checked
from dia.check.recipes import Datum, File, Given, Module
from dia.syntax import tree


@attrs.frozen(eq=False, slots=False)
class Indexed:
    """A checked module without its asserts.

    `scope` has what its names stand for, `own` each unit's definitions, and `declared` how often each name is declared.
    """

    module: Module
    scope: Names
    own: tuple[list[Definition], ...]
    declared: Counter[str]

    @staticmethod
    def of(module: Module) -> Indexed:
        everything, scope = definitions(module)
        own: tuple[list[Definition], ...] = tuple([] for _ in module.units)
        for definition in everything:
            own[definition.unit].append(definition)
        return Indexed(module, scope, own, Counter(each.name for each in everything if each.is_declared))

    @functools.cached_property
    def _checked(self) -> Checked:
        return Checked.of(self.module)

    def extended(self, unit: File | Datum) -> Indexed:
        """With one more unit, which has no values set. Its asserts are left out."""
        kept = unit if isinstance(unit, Datum) else without_asserts(Module((unit,))).units[0]
        module = attrs.evolve(self.module, units=(*self.module.units, kept))
        checked = None
        try:
            checked = self._checked.extended(kept)
        finally:
            if checked is None:  # an error or Ctrl-C may have left it half way
                vars(self).pop("_checked", None)
        if checked is None:
            return Indexed.of(elaborate.checked(module, since=len(self.own)))
        scope, declared = dict(self.scope), self.declared.copy()
        own = list(defined_in(kept, len(self.own), scope, {}))
        declared.update(each.name for each in own if each.is_declared)
        return Indexed(module, scope, (*self.own, own), declared)._knowing(checked)

    def with_value(self, name: str, value: Given) -> Indexed:
        """The name must stand for a dim, a param or a memory."""
        module = attrs.evolve(self.module, values={**self.module.values, self.scope[name].key: value})
        checked = self._checked.with_value(name, value)
        if checked is None:
            return Indexed.of(elaborate.checked(module))
        return attrs.evolve(self, module=module)._knowing(checked)

    def _knowing(self, checked: Checked) -> Indexed:
        vars(self)["_checked"] = checked
        return self

    def part(self, names: Iterable[str]) -> Module:
        """The units that give these names their meaning."""

        def links(definition: Definition) -> list[Definition]:
            beside = self.own[definition.unit]  # a unit comes whole: each leads to the first, and that to all
            return [*definition.reads.values(), *(beside if definition is beside[0] else beside[:1])]

        needed = reached((self.scope[name] for name in names if name in self.scope), links)
        keys = [definition.key for definition in needed if definition.file]
        values = self.module.values
        units = tuple(self.module.units[index] for index in sorted({definition.unit for definition in needed}))
        return attrs.evolve(self.module, units=units, values={key: values[key] for key in keys if key in values})

    def entry(self, name: str) -> Entry:
        origin, checked = self.scope[name].origin, self._checked
        with elaborate.checking(), checked.elaborator.tentatively(keep=False):
            return entry_in(
                checked.elaborator, name, None if isinstance(origin, Datum) else origin, checked.scope[name]
            )


def without_asserts(module: Module) -> Module:
    """An assert is judged once, when it is typed, and one in a loaded file not at all. The source keeps it."""
    bare: dict[File, File] = {}

    def stripped(file: File) -> File:
        if file not in bare:
            statements = tuple(statement for statement in file.statements if not isinstance(statement, tree.Assert))
            bare[file] = File(file.source, statements, {path: stripped(other) for path, other in file.imports.items()})
        return bare[file]

    units = tuple(stripped(unit) if isinstance(unit, File) else unit for unit in module.units)
    values = {(bare[file], name): value for (file, name), value in module.values.items()}
    return Module(units, values, drawn=module.drawn)
