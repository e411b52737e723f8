"""dia in IPython and Jupyter: `%load_ext dia` gives `%%dia` cells."""

from __future__ import annotations

import numbers
from contextlib import suppress
from typing import Any

import numpy as np

from dia.api.entries import declaration_text, library_names
from dia.api.evaluation import evaluated
from dia.api.expression import Expression
from dia.check.definitions import reached, uses_for
from dia.check.names import uses
from dia.check.recipes import Datum, Term, names_in
from dia.interactive.script import entries_in
from dia.interactive.session import Session
from dia.syntax import tree
from dia.syntax.parser import parse_entry, parse_expression, source_of
from dia_runtime.errors import DiaError, InputError, printable
from dia_runtime.state import Measure


def register(ipython: Any) -> None:
    ipython.register_magic_function(Cells(ipython.user_ns).run, "cell", "dia")


class Cells:
    """The cells of one notebook, which share their names with each other and with Python."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace, self._session = namespace, Session()
        self._exported: dict[str, object] = {}

    def run(self, line: str, cell: str) -> object:
        """Define a cell's names, in dia and in Python, and show its last expression.

        `%%dia model` also keeps all the definitions so far as `model`. A cell with an error defines nothing.
        """
        from IPython.display import display_pretty

        try:
            if line.strip() and not line.strip().isidentifier():
                raise InputError(f"{line.strip()} is no name for the model", hints=["the cell starts on the next line"])
            session, typed, lines, value = self._followed(cell)
        except DiaError as error:
            # IPython shows these lines in place of a traceback.
            error._render_traceback_ = str(error).splitlines  # type: ignore[attr-defined]
            raise
        lines += self._take(session, typed)
        if line.strip():
            self._namespace[line.strip()] = session.model
        if lines:
            display_pretty(printable("\n".join(lines)), raw=True)  # type: ignore[no-untyped-call]
        return value

    def _followed(self, cell: str) -> tuple[Session, list[str], list[str], object]:
        session, typed, lines, value = self._session, list[str](), list[str](), None
        for number, text in entries_in(cell.split("\n")):
            source = source_of("\n" * (number - 1) + text, "<cell>")
            parsed, value = parse_entry(source), None
            session = session.with_objects(self._from_python(session, parsed))
            if not isinstance(parsed, tuple):
                value = evaluated(Term(source, session.model_for(uses(parsed))._module))
                continue
            session, verdicts = session.typed(source, [])
            own = [name.name for statement in parsed for name in names_in(statement)]
            typed += own
            lines += [declaration_text(session.names.entry(name)) for name in own]
            lines += map(str, verdicts)
        return session, typed, lines, value

    def _take(self, session: Session, typed: list[str]) -> list[str]:
        """Moves on to the session, in Python too. Returns notes on what goes on using a name's earlier meaning."""
        before, self._session = self._session, session
        old, new = before.names, session.names
        defined = {*typed} | {each.name for own in new.own[len(old.own) :] for each in own if each.file}
        declared = [each for own in new.own for each in own if each.is_declared]
        changed = {each for each in declared if new.module.values.get(each.key) is not old.module.values.get(each.key)}
        withdrawn = [each for each in declared if each.key in session.withdrawn and each.key not in before.withdrawn]
        affected = {each.name for each in reached([*changed, *withdrawn], lambda each: each.users)}
        for name in new.scope:
            is_ours = name in self._exported and self._namespace.get(name) is self._exported[name]
            if name in defined or (name in affected and is_ours):
                self._export(name)
        stale = [
            (user, name)
            for user, each in new.scope.items()
            for name, read in each.reads.items()
            if name in defined and read is not new.scope[name] and name != user and read not in changed
        ]
        return [f"note: {user} still uses the earlier {name}; run its cell again" for user, name in stale]

    def _from_python(self, session: Session, parsed: tuple[tree.Statement, ...] | tree.Expression) -> dict[str, object]:
        """The present values of the Python variables that an entry uses, and that dia doesn't define."""
        scope = session.names.scope
        found = {}
        for used in map(uses_for, parsed) if isinstance(parsed, tuple) else [uses(parsed)]:
            for name, (_, generic) in used.items():
                free = isinstance(scope[name].origin, Datum) if name in scope else name not in library_names()
                value = self._namespace.get(name)
                numeric = isinstance(value, numbers.Real | np.ndarray | list | tuple) or hasattr(value, "__array__")
                if free and not generic and (numeric or isinstance(value, Measure | Expression)):
                    found[name] = value
        return found

    def _export(self, name: str) -> None:
        if name in self._exported and self._namespace.get(name) is self._exported.pop(name):
            self._namespace.pop(name, None)
        with suppress(InputError):  # a param without a value has none in Python either
            model = self._session.model_for(uses(parse_expression(source_of(name, "<name>"))))
            self._namespace[name] = self._exported[name] = model[name]
