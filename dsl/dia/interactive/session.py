"""A model that grows entry by entry. A session never changes, so an error or Ctrl-C can't lose a definition."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import attrs

from dia import files
from dia.api.entries import library_names
from dia.api.model import Model, for_declaration, overridden
from dia.api.values import given, normalised
from dia.check import draws, elaborate
from dia.check.definitions import Definition, is_in_use, reached, rivals, uses_for
from dia.check.names import Uses
from dia.check.recipes import Datum, Declaration, File, Module, Term, file_of, names_in
from dia.check.trail import Draw
from dia.interactive.inputs import Inputs, noted, used_by_value, with_values
from dia.interactive.names import Indexed, without_asserts
from dia.interactive.saving import declaration_alone
from dia.laws.verdict import Verdict
from dia.syntax import tree
from dia.syntax.builder import plain
from dia.syntax.parser import parse_file, read_source, source_of
from dia_runtime.errors import DiaError, InputError, Source, Span

_Step: TypeAlias = Callable[["Session", list[str]], "Session"]
"""What one entry did, as something to do again. It adds its notices to the list."""


@attrs.frozen
class Session:
    names: Indexed = attrs.Factory(lambda: Indexed.of(Module()))
    steps: tuple[_Step, ...] = ()
    paths: tuple[Path, ...] = ()  # of the models that were loaded
    withdrawn: frozenset[Declaration] = frozenset()  # each was declared again, with a value that didn't fit its users

    @property
    def model(self) -> Model:
        return Model(self.names.module)

    def model_for(self, used: Uses) -> Model:
        """The part of the model that an expression with these names needs."""
        scope, library = self.names.scope, library_names()
        for user in reached(scope[name] for name in used if name in scope) if self.withdrawn else ():
            for name, read in user.reads.items():
                if read.file and read.key in self.withdrawn:
                    cause = f"{user.name} uses an earlier {name}, which the new one didn't fit"
                    raise InputError(cause, hints=[f"enter {user.name} again, and then what uses it"])
        if any(name not in scope and name not in library and not generic for name, (_, generic) in used.items()):
            return self.model  # so that the error can suggest any name
        return Model(self.names.part(used))

    def _after(self, step: _Step, notices: list[str]) -> Session:
        return attrs.evolve(step(self, notices), steps=(*self.steps, step))

    def _with(self, module: Module) -> Session:
        return attrs.evolve(self, names=Indexed.of(module))

    def _extended(self, unit: File | Datum) -> Session:
        return attrs.evolve(self, names=self.names.extended(unit))

    def typed(self, source: Source, notices: list[str]) -> tuple[Session, list[Verdict]]:
        """The session with these statements, and the verdicts on their asserts."""
        file, session, verdicts = file_of(source), self, list[Verdict]()
        is_plain = not any(isinstance(each, tree.Assert) or self._is_declared_again(each) for each in file.statements)
        for piece in [file] if is_plain else map(file_of, _pieces(file)):
            if isinstance(piece.statements[0], tree.Assert):
                verdicts += session._verdicts(piece)
            session = session._entered(piece, notices)
        return session, verdicts

    def _verdicts(self, claim: File) -> list[Verdict]:
        part = self.model_for(uses_for(claim.statements[0]))._module
        module = attrs.evolve(part, units=(*part.units, claim))
        elaborate.checked(module, since=len(part.units))
        return Model(module).check()

    def _entered(self, file: File, notices: list[str]) -> Session:
        def enter(session: Session, file: File) -> Session:
            is_again = len(file.statements) == 1 and session._is_declared_again(file.statements[0])
            return session._declared_again(file) if is_again else session._extended(file)

        def again(session: Session, _: list[str]) -> Session:
            return enter(session, file_of(file.source))  # which reads its imports again

        session = attrs.evolve(enter(self, file), steps=(*self.steps, again))
        notices += _left_behind(self, session)
        return session

    def _is_declared_again(self, statement: tree.Statement) -> bool:
        earlier = [self.names.scope[name.name] for name in names_in(statement) if self.declares(name.name)]
        return any(type(each.origin) is type(statement) for each in earlier)

    def _declared_again(self, file: File) -> Session:
        """As `:set`: what uses the earlier declaration gets the new one's value. The file declares one name.

        Where that value doesn't fit, as with another shape, they are refused until they are entered again.
        """
        (statement,), module = file.statements, self.names.module
        name, after = names_in(statement)[0].name, self._extended(file)
        old, new = self.names.scope[name], after.names.scope[name]
        assert not isinstance(old.origin, Datum)
        earlier = [old] * is_in_use(old, self.names.scope)
        earlier += rivals(module, name) if self.names.declared[name] > 1 else []
        earlier = [each for each in earlier if each.key not in self.withdrawn]
        if not earlier:
            return after
        values, sources = dict(module.values), reached([new])[1:]
        if declaration_alone(old.origin, name) == declaration_alone(statement, name) and old.reads == new.reads:
            earlier = [each for each in earlier if each is not old]
            if values.pop(old.key, None) is None and not earlier:
                return self
        elif any(each.is_declared for each in sources) and {old, *earlier}.isdisjoint(sources):
            module = after.names.module  # its default follows other params, so what is entered next needs it whole
        else:
            earlier = list(dict.fromkeys([old, *earlier]))
        with suppress(DiaError):
            for each in earlier:
                assert not isinstance(each.origin, Datum)
                values[each.key] = for_declaration(name, Model(after.names.part([name]))[name], each.origin)
            changed = attrs.evolve(module, values=values)
            if old in earlier and module is self.names.module:  # the value stands in for the new declaration
                drawn = _draws_in(statement, self.names.part(new.reads))
                if earlier == [old] and not drawn:
                    return attrs.evolve(self, names=self.names.with_value(name, values[old.key]))
                changed = draws.with_set(changed, name, drawn[0]) if drawn else changed
            return self._with(elaborate.checked(changed, since=len(module.units)))
        return attrs.evolve(after, withdrawn=self.withdrawn | {each.key for each in (old, *earlier)})

    def loaded(
        self, given: str, notices: list[str], params: Sequence[str] = (), texts: Sequence[tuple[str, str]] = ()
    ) -> Session:
        """The session with a model's definitions, which mean what they do in that file alone."""
        path = Path(os.path.expanduser(given))

        def step(session: Session, notices: list[str]) -> Session:
            file, module = file_of(read_source(path), path), session.names.module
            values = {name: array for archive in params for name, array in files.read_params(archive).items()}
            alone = without_asserts(elaborate.checked(with_values(Module((file,)), values, texts, notices)))
            assert isinstance(alone.units[0], File)
            source = Source(str(path), 'import "it"')
            units = (*module.units, File(source, parse_file(source), {"it": alone.units[0]}))
            both, drawn = {**module.values, **alone.values}, module.drawn + alone.drawn
            module = attrs.evolve(module, units=units, values=both, drawn=drawn)
            return session._with(elaborate.checked(module, since=len(units)))

        return attrs.evolve(self._after(step, notices), paths=(*self.paths, path))

    def with_data(self, name: str, path: str, notices: list[str]) -> Session:
        """The session with a file as that param, memory or `context`, or else as a measure of that name."""
        if self._can_set(name):
            return self.with_value(name, path, notices)

        def step(session: Session, notices: list[str]) -> Session:
            return session.with_objects({name: noted(files.read_measure(path), notices)})

        session = self._after(step, notices)
        notices += _left_behind(self, session)
        return session

    def with_value(self, name: str, text: str, notices: list[str]) -> Session:
        name = plain(name)
        if name in self.names.scope and not self._can_set(name):
            hints = [f"declare it first, and then what uses it: param {name} = …"]
            raise InputError(f"{name} is no dim, param or memory", hints=hints)

        def step(session: Session, notices: list[str]) -> Session:
            names, module = session.names, session.names.module
            if session.declares(name) and names.declared[name] == 1:
                with suppress(DiaError):  # the whole module may know more dims, and gives the better message
                    part = names.part([name, *used_by_value(text, name)])
                    done = elaborate.checked(with_values(part, {}, [(name, text)], notices))
                    if done.drawn is part.drawn:  # a new draw must be held against all the others
                        return attrs.evolve(session, names=names.with_value(name, done.values[names.scope[name].key]))
            if session.declares(name) or not session._can_set(name):
                return session._with(elaborate.checked(with_values(module, {}, [(name, text)], notices)))
            context = Inputs(session.model, notices=notices).start(text).context
            return session._with(elaborate.checked(overridden(module, name, context)))

        return self._after(step, notices)

    def with_objects(self, values: Mapping[str, object]) -> Session:
        session = self
        for name, value in normalised(values).items():
            session = session._extended(Datum(name, given(value, name)))
        return session

    def declares(self, name: str) -> bool:
        return plain(name) in self.names.scope and self.names.scope[plain(name)].is_declared

    def _can_set(self, name: str) -> bool:
        return self.declares(name) or (name == "context" and name in self.names.scope)

    def reloaded(self, notices: list[str]) -> Session:
        """Everything done again, with the files as they are now."""
        session = Session()
        for step in self.steps:
            session = step(session, notices)
        return attrs.evolve(session, steps=self.steps, paths=self.paths)


def _draws_in(statement: tree.Statement, module: Module) -> list[Draw]:
    """Those without a seed that a declaration's default makes itself."""
    if not isinstance(statement, tree.Param | tree.Memory) or statement.default is None:
        return []
    return elaborate.draws_of([Term(source_of(statement.default.span.text, "<default>"), module)])


def _pieces(file: File) -> Iterator[Source]:
    """A source for each statement, with the comments above it, and for each name of a declaration."""
    source, start = file.source, 0
    for statement in file.statements:
        names, before = names_in(statement), Span(source, start, statement.span.start)
        texts = [declaration_alone(statement, name.name) for name in names] if len(names) > 1 else [statement.span.text]
        for text in texts:
            yield attrs.evolve(source, text=before.text + text, first_line=before.line)
        start = statement.span.end


def _left_behind(before: Session, after: Session) -> list[str]:
    """Notices of the definitions that go on using the earlier meaning of a name in the last unit."""
    old, new, values = before.names.scope, after.names.scope, after.names.module.values

    def is_kept(definition: Definition) -> bool:
        return old.get(definition.name) is definition and new[definition.name].origin is definition.origin

    notices = []
    for name in [each.name for own in after.names.own[len(before.names.own) :] for each in own if each.name in old]:
        users = [user.name for user in old[name].users if is_kept(user)]
        is_set = old[name].is_declared and values.get(old[name].key) is not before.names.module.values.get(
            old[name].key
        )
        if users and not is_kept(old[name]) and not is_set:
            settable = old[name].is_declared and not new[name].is_declared
            advice = f":set {name} = … changes a value in place" if settable else "enter again what should change"
            listed = ", ".join(users[:6]) + ", …" * (len(users) > 6)
            notices.append(f"{listed} still use{'s' * (len(users) == 1)} the earlier {name}; {advice}")
    return notices
