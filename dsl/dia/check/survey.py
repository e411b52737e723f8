"""A check that goes on past errors, for `dia check` and editors. It finds each error that follows from no other."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from dia.check import elaborate
from dia.check.definitions import uses_for
from dia.check.names import Uses
from dia.check.noise import FOR_THE_PRELUDE
from dia.check.partial import bodies_in, errors_in_parts, has_branch
from dia.check.recipes import File, Loader, Module, names_in
from dia.check.statements import Elaborator, Place, too_deep
from dia.check.values import UNKNOWN, Closure, MapValue, Operand, Scope, Unchecked, Value
from dia.syntax import tree
from dia.syntax.limits import MAX_ERRORS
from dia.syntax.recovery import recovered
from dia_runtime.errors import CheckError, DiaError, Label, Source, Span

_ANY_NAME = "*"  # is in a scope after an import that failed, and so may have had any name


class ForgivingLoader(Loader):
    """Gives a `Broken` statement for text that doesn't parse, and for an import that can't be read."""

    def statements(self, source: Source) -> tuple[tree.Statement, ...]:
        return recovered(source)

    def failed(self, statement: tree.Import, error: DiaError) -> tree.Statement:
        labels = dict.fromkeys([Label(statement.span), *error._labels])
        return tree.Broken(statement.span, type(error)(error.message, [*labels], error._hints), (), True)


@attrs.define
class _Outcome:
    """What came of evaluating a statement. `scope` has the names that it uses."""

    file: File
    statement: tree.Statement
    scope: Scope
    bodies: list[tree.Expression]
    passed: bool = False
    error: DiaError | None = None


class Survey(Elaborator):
    """`errors` are in the order of the text, an imported file's before those of the file that imports it.

    `defined` has the value of each name that a statement defines, and `read` the values that each use of a name had:
    one for each statement that led to it. `returned` has what each function gave in the same way, by its body.
    """

    def __init__(self, module: Module, is_prelude: bool = False) -> None:
        super().__init__()
        self.wants_graph = False
        self._library |= FOR_THE_PRELUDE if is_prelude else {}
        self.errors: list[DiaError] = []
        self.defined: dict[tree.Name, Value] = {}
        self.read: dict[tree.Name, dict[tree.Statement | None, Value]] = {}
        self.returned: dict[tree.Expression, dict[tree.Statement | None, Value]] = {}
        self._outcomes: list[_Outcome] = []
        self._twins: set[tree.Name] = set()
        self._undefined: set[tree.Name] = set()
        self._current: tree.Statement | None = None
        self._files: dict[Source, int] = {}
        with elaborate.checking():
            self.inferred = elaborate.with_inferred(module)
            self.checked = elaborate.files_of(module)
            self.module(self.inferred)
            self.errors += self.draw_errors(self.inferred)
            self.guesses = False
            self._look_into_parts()
            self.guesses = True
        distinct = {(error.message, _place(error)): error for error in reversed(self.errors)}
        self.errors = sorted(distinct.values(), key=self._order)[:MAX_ERRORS]

    def _order(self, error: DiaError) -> tuple[int, int]:
        place = _place(error)
        return (self._files.get(place.source, 0), place.start) if place else (len(self._files), 0)

    def _file(self, place: Place) -> None:
        super()._file(place)
        self._files[place.file.source] = len(self._files)

    def _twin(self, name: tree.Name, error: CheckError) -> None:
        self.errors.append(error)
        self._twins.add(name)

    def _statement(self, place: Place, statement: tree.Statement) -> None:
        if isinstance(statement, tree.Dim) and len(statement.entries) > 1:
            for entry in statement.entries:
                self._statement(place, attrs.evolve(statement, entries=(entry,)))
            return
        passed = len(self.errors) < MAX_ERRORS and self._passes(place, statement)
        for name in names_in(statement):
            if not passed or name in self._twins:
                place.scope[name.name] = UNKNOWN
                place.own.add(name.name)
            self.defined[name] = place.scope[name.name]

    def _passes(self, place: Place, statement: tree.Statement) -> bool:
        if isinstance(statement, tree.Broken):
            self.errors.append(statement.error)
            place.scope |= {_ANY_NAME: UNKNOWN} if statement.is_import else {}
            return False
        self._begin(place.file.source, None)
        scope = self._resolved(uses_for(statement), place.scope, place)
        outcome = _Outcome(place.file, statement, scope, bodies_in(statement))
        self._outcomes.append(outcome)
        self._current, drawn = statement, len(self.draws)
        try:
            with self.tentatively():
                super()._statement(place, statement)
            outcome.passed = True
        except (Unchecked, DiaError, RecursionError) as error:
            del self.draws[drawn:]
            if not isinstance(error, Unchecked):
                outcome.error = error if isinstance(error, DiaError) else too_deep(Label(statement.span))
        return outcome.passed

    def _resolved(self, used: Uses, scope: Scope, place: Place | None = None) -> dict[str, Value]:
        resolved: dict[str, Value] = {}
        for name, use in used.items():
            is_missing = name not in scope and self.from_library(name) is None
            if is_missing and (_ANY_NAME in scope or not use[1]):
                resolved[name] = UNKNOWN
                if _ANY_NAME not in scope and use[0] not in self._undefined and len(self.errors) < MAX_ERRORS:
                    self._undefined.add(use[0])
                    self.errors.append(self._unknown(use[0], scope, place))
            else:
                resolved |= super()._resolved({name: use}, scope, place)
        return resolved

    def _named(self, name: tree.Name, scope: Scope) -> Value:
        value = self.read.setdefault(name, {})[self._current] = super()._named(name, scope)
        return value

    def call(self, callee: Operand, arguments: Sequence[Operand], named: dict[str, Operand], span: Span) -> Value:
        value, function = super().call(callee, arguments, named, span), callee.value
        if isinstance(function, Closure) and len(function.lists) == 1:
            self.returned.setdefault(function.body, {})[self._current] = value
        return value

    def _look_into_parts(self) -> None:
        """This comes last, when it is known which functions were called. One with an error fails its callers."""
        spared, wrong = self._spared(), set[Value]()
        for outcome in self._outcomes:
            statement, scope = outcome.statement, outcome.scope
            follows = not wrong.isdisjoint(scope.values())
            found = [outcome.error] if outcome.error and not follows else []
            if not self._is_whole(outcome) and len(self.errors) < MAX_ERRORS:
                scope = {name: UNKNOWN if value in wrong else value for name, value in scope.items()}
                if not isinstance(statement, tree.Definition):
                    scope = dict.fromkeys(uses_for(statement), UNKNOWN) | scope
                self._begin(outcome.file.source, None)
                self._current = statement
                for error in errors_in_parts(self, statement, scope, self._library, statement in spared):
                    if not any(_may_be_one(error, other, statement) for other in found):
                        found.append(error)
            self.errors += found
            if found or follows:
                values = [self.defined[name] for name in names_in(statement)]
                wrong.update(value for value in values if isinstance(value, Closure | MapValue))

    def _is_whole(self, outcome: _Outcome) -> bool:
        return outcome.passed and self.called.issuperset(outcome.bodies)

    def _spared(self) -> set[tree.Statement]:
        """Those that are named where a call may have been passed over, as in a branch that these sizes don't take."""
        names, spared = set[str](), set[tree.Statement]()
        for outcome in reversed(self._outcomes):
            statement = outcome.statement
            if any(name.name in names for name in names_in(statement)):
                spared.add(statement)
            if statement in spared or self._is_whole(outcome) or has_branch(statement):
                names |= outcome.scope.keys()
        return spared


def _place(error: DiaError) -> Span | None:
    return error._labels[0].span if error._labels else None


def _may_be_one(error: DiaError, earlier: DiaError, statement: tree.Statement) -> bool:
    """Whether it may be the same mistake in other words: it marks the same text, or a definition that this misuses."""
    own, other = _place(error), _place(earlier)
    return not own or not other or own.lies_in(other) or other.lies_in(own) or not own.lies_in(statement.span)
