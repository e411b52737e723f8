"""A model that grows entry by entry. A session never changes, so an error or Ctrl-C can't lose a definition."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from dia import files
from dia.api.model import Model, with_datum
from dia.check import elaborate
from dia.check.definitions import definitions
from dia.check.recipes import File, Module, file_of
from dia.interactive.inputs import noted, with_values
from dia.laws.verdict import Verdict
from dia.syntax import tree
from dia.syntax.builder import plain
from dia.syntax.parser import parse_file, read_source
from dia_runtime.errors import InputError, Source

_Step: TypeAlias = Callable[[Module, list[str]], Module]
"""What one entry did, as something to do again. It adds its notices to the list."""


@attrs.frozen
class Session:
    model: Model = attrs.Factory(lambda: Model(Module()))
    steps: tuple[_Step, ...] = ()
    paths: tuple[Path, ...] = ()  # of the models that were loaded

    def _after(self, step: _Step, notices: list[str]) -> Session:
        return attrs.evolve(self, model=Model(step(self.model._module, notices)), steps=(*self.steps, step))

    def typed(self, source: Source, notices: list[str]) -> tuple[Session, list[Verdict]]:
        """The session with these statements, and the verdicts on their asserts."""
        file = file_of(source)
        module = _extended(self.model._module, file)
        asserts = sum(isinstance(statement, tree.Assert) for statement in file.statements)
        verdicts = Model(module).check()[-asserts:] if asserts else []
        notices += _left_behind(self.model._module, module)

        def again(module: Module, _: list[str]) -> Module:
            return _without_asserts(_extended(module, file_of(source)))

        return attrs.evolve(self, model=Model(_without_asserts(module)), steps=(*self.steps, again)), verdicts

    def loaded(
        self, given: str, notices: list[str], params: Sequence[str] = (), texts: Sequence[tuple[str, str]] = ()
    ) -> Session:
        """The session with a model's definitions, which mean what they do in that file alone."""
        path = Path(os.path.expanduser(given))

        def step(module: Module, notices: list[str]) -> Module:
            file = file_of(read_source(path), path)
            values = {name: array for archive in params for name, array in files.read_params(archive).items()}
            alone = with_values(Module((file,)), values, texts, notices)._module
            source = Source(str(path), 'import "it"')
            unit = File(source, parse_file(source), {"it": file})
            return _without_asserts(_extended(attrs.evolve(module, values={**module.values, **alone.values}), unit))

        return attrs.evolve(self._after(step, notices), paths=(*self.paths, path))

    def with_data(self, name: str, path: str, notices: list[str]) -> Session:
        """The session with a file as the value of that param or memory, or else as a measure of that name."""
        if self.declares(name):
            return self.with_value(name, path, notices)

        def step(module: Module, notices: list[str]) -> Module:
            return with_datum(Model(module), name, noted(files.read_measure(path), notices))._module

        session = self._after(step, notices)
        notices += _left_behind(self.model._module, session.model._module)
        return session

    def with_value(self, name: str, text: str, notices: list[str]) -> Session:
        if name in self.model and not self.declares(name):
            hints = [f"declare it first, and then what uses it: param {name} = …"]
            raise InputError(f"{name} is no dim, param or memory", hints=hints)
        return self._after(lambda module, notices: with_values(module, {}, [(name, text)], notices)._module, notices)

    def with_objects(self, values: Mapping[str, object]) -> Session:
        session = self
        for name, value in values.items():
            session = attrs.evolve(session, model=with_datum(session.model, name, value))
        return session

    def declares(self, name: str) -> bool:
        definition = definitions(self.model._module)[1].get(plain(name))
        return definition is not None and isinstance(definition.origin, tree.Dim | tree.Param | tree.Memory)

    def reloaded(self, notices: list[str]) -> Session:
        """Everything done again, with the files as they are now."""
        module = Module()
        for step in self.steps:
            module = step(module, notices)
        return attrs.evolve(self, model=Model(module))


def _extended(module: Module, file: File) -> Module:
    return elaborate.checked(attrs.evolve(module, units=(*module.units, file)), since=len(module.units))


def _without_asserts(module: Module) -> Module:
    """An assert is judged once, when it is typed, and one in a loaded file not at all."""
    bare: dict[File, File] = {}

    def stripped(file: File) -> File:
        if file not in bare:
            statements = tuple(statement for statement in file.statements if not isinstance(statement, tree.Assert))
            bare[file] = File(file.source, statements, {path: stripped(other) for path, other in file.imports.items()})
        return bare[file]

    def moved(table: Mapping[tuple[File, str], Any]) -> dict[tuple[File, str], Any]:
        return {(bare.get(file, file), name): value for (file, name), value in table.items()}

    last = module.units[-1]
    assert isinstance(last, File)
    return Module((*module.units[:-1], stripped(last)), moved(module.values), moved(module.inferred))


def _left_behind(before: Module, after: Module) -> list[str]:
    """Notices of the definitions that go on using a name's earlier meaning."""
    old, (_, new) = definitions(before)[1], definitions(after)

    def same(name: str) -> bool:
        return new[name].origin is old[name].origin

    notices = []
    for name in old:
        if same(name):
            continue
        users = [user for user in old if same(user) and old[user].reads.get(name) is old[name]]
        if users:
            settable = isinstance(old[name].origin, tree.Dim | tree.Param | tree.Memory)
            advice = f":set {name} = … changes a value in place" if settable else "enter again what should change"
            listed = ", ".join(users[:6]) + ", …" * (len(users) > 6)
            notices.append(f"{listed} still use{'s' * (len(users) == 1)} the earlier {name}; {advice}")
    return notices
