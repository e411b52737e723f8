"""Values as people give them, each the name of a file or an expression. Notices are added to a list."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from dia import files
from dia.api.evaluation import evaluated, term_of
from dia.api.expression import Expression
from dia.api.model import Model, bound
from dia.check import elaborate
from dia.check.names import uses
from dia.check.recipes import Module, Term
from dia.syntax import tree
from dia.syntax.builder import plain
from dia_runtime.errors import InputError, ParseError
from dia_runtime.ir.pipeline import Settings
from dia_runtime.state import Measure, State, as_measure, real_array


def with_values(
    module: Module, values: Mapping[str, object], texts: Iterable[tuple[str, str]], notices: list[str]
) -> Model:
    """The checked model with the values set, and then the texts, which may use the model's names."""
    module = bound(module, values)
    for name, text in texts:
        _, declaration = module.declarations().get(plain(name), (None, None))
        if declaration is None:
            value: object = None  # which is refused by its name
        elif files.names_file(text):
            value = _read_for(declaration, plain(name), text, notices)
        else:
            term = _term(text, None, f"value of {name}")
            # Only where it must be is the model checked before all its values are there.
            if any(used in Model(module) for used in uses(term.expression)):
                term = attrs.evolve(term, module=elaborate.checked(module))
            value = evaluated(term)
        module = bound(module, {name: value})
    return Model(elaborate.checked(module))


def _term(text: str, module: Module | None, what: str) -> Term:
    try:
        return term_of(text, module, {}, f"<{what}>")
    except ParseError as error:
        if not re.fullmatch(r"[-\d.]+([,\s]+[-\d.]+)+", text.strip()):
            raise
        raise ParseError(error.message, error._labels, ["write a vector as [1, 2], and a decimal as 1.5"]) from None


def _read_for(declaration: tree.Statement, name: str, path: str, notices: list[str]) -> object:
    if isinstance(declaration, tree.Memory):
        return noted(files.read_measure(path), notices)
    return noted(files.read_array(path, declared_rank(declaration), name), notices)


def declared_rank(declaration: tree.Statement) -> int | None:
    if not isinstance(declaration, tree.Param):
        return 0
    return len(declaration.type.sizes) if isinstance(declaration.type, tree.Space) else _rank(declaration.default)


def _rank(default: tree.Expression | None) -> int | None:
    """The rank of a default that is written out."""
    if isinstance(default, tree.Array):
        inner = _rank(default.entries[0])
        return None if inner is None else inner + 1
    return (
        _rank(default.operand) if isinstance(default, tree.Unary) else 0 if isinstance(default, tree.Number) else None
    )


def noted(read: tuple[Any, list[str]], notices: list[str]) -> Any:
    notices += read[1]
    return read[0]


@attrs.frozen
class Inputs:
    """Makes states for a model. `dtype` is float32, float64, or None for the context's own."""

    model: Model
    settings: Settings = attrs.Factory(Settings)
    dtype: str | None = None
    notices: list[str] = attrs.Factory(list)

    def state(self, context: object = None, query: str | None = None, positions: str | None = None) -> State:
        """What isn't given is the model's `context`, `query` or `query_positions`. A context may be a measure."""
        if context is None and "context" not in self.model:
            hints = ["give one, or define it: let context = gaussian(100, 2)"]
            raise InputError("there is no context to move", hints=hints)
        start = self._start("context" if context is None else context)
        points, places = start.query, start.query_positions
        if query is not None and files.names_file(query):
            points, places = noted(files.read_query(query), self.notices)
        elif query is not None or (points is None and "query" in self.model):
            value = self._value(query or "query", "query")
            points, places = value.points if isinstance(value, Measure) else np.atleast_1d(value), None
            if query is None and positions is None and "query_positions" in self.model:
                positions = "query_positions"
        if positions is not None and files.names_file(positions):
            places = noted(files.read_array(positions, 1, "query_positions"), self.notices)
        elif positions is not None:
            places = self._value(positions, "query positions")
        if points is not None and points.ndim == start.context.points.shape[1] == 1 and len(points) > 1:
            points = points[:, None]  # as for a context, a list of numbers is so many points on the line
        return State(self._cast(start.context), points, places)

    def _start(self, context: object) -> State:
        if not isinstance(context, str):
            return State(context)
        if files.names_file(context):
            start: State = noted(files.read_state(context), self.notices)
            return start
        return State(as_measure(self._value(context, "context")))

    def _value(self, text: str, what: str) -> Any:
        value = evaluated(_term(text, self.model._module, what), self.settings)
        if isinstance(value, Expression | bool):
            found = "a truth value" if isinstance(value, bool) else "a map or a function"
            raise InputError(f"the {what} must be numbers, but {text} is {found}")
        return value

    def _cast(self, measure: Measure) -> Measure:
        if self.dtype is None or measure.points.dtype == self.dtype:
            return measure
        with np.errstate(over="ignore"):
            points = real_array(measure.points.astype(self.dtype), f"the context, in {self.dtype},")
        return Measure(points, measure.weights, measure.positions)
