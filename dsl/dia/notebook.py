"""dia in IPython and Jupyter: `%load_ext dia` gives `%%dia` cells."""

from __future__ import annotations

import numbers
from contextlib import suppress
from typing import Any

import numpy as np

from dia.api.entries import declaration_text, entry, library_names
from dia.api.evaluation import evaluated
from dia.api.expression import Expression
from dia.check.definitions import definitions, uses_for
from dia.check.names import uses
from dia.check.recipes import Datum, Term, names_in
from dia.interactive.script import entries_in
from dia.interactive.session import Session
from dia.syntax import tree
from dia.syntax.parser import parse_entry, source_of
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
            session, names, lines, value = self._followed(cell)
        except DiaError as error:
            # IPython shows these lines in place of a traceback.
            error._render_traceback_ = str(error).splitlines  # type: ignore[attr-defined]
            raise
        self._session = session
        for name in names:
            self._export(name)
        if line.strip():
            self._namespace[line.strip()] = session.model
        if lines:
            display_pretty(printable("\n".join(lines)), raw=True)  # type: ignore[no-untyped-call]
        return value

    def _followed(self, cell: str) -> tuple[Session, list[str], list[str], object]:
        session, names, lines, value = self._session, list[str](), list[str](), None
        notices: list[str] = []
        stale: dict[str, None] = {}
        for number, text in entries_in(cell.split("\n")):
            source = source_of("\n" * (number - 1) + text, "<cell>")
            parsed, value = parse_entry(source), None
            session = session.with_objects(self._from_python(session, parsed))
            if not isinstance(parsed, tuple):
                value = evaluated(Term(source, session.model._module))
                continue
            before = definitions(session.model._module)[1]
            session, verdicts = session.typed(source, notices)
            own = [name.name for statement in parsed for name in names_in(statement)]
            after = definitions(session.model._module)[1]
            names += [name for name in after if name not in before or after[name].origin is not before[name].origin]
            lines += [declaration_text(found) for name in own if (found := entry(session.model, name))]
            lines += map(str, verdicts)
        current = definitions(session.model._module)[1]
        for user, definition in current.items():
            for name, read in definition.reads.items():
                if name in names and read is not current[name] and name != user:
                    stale[f"note: {user} still uses the earlier {name}; run its cell again"] = None
        return session, names, [*lines, *stale], value

    def _from_python(self, session: Session, parsed: tuple[tree.Statement, ...] | tree.Expression) -> dict[str, object]:
        """The present values of the Python variables that an entry uses, and that dia doesn't define."""
        scope = definitions(session.model._module)[1]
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
            self._namespace[name] = self._exported[name] = self._session.model[name]
