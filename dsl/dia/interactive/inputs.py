"""Values as people give them, each the name of a file or an expression. Notices are added to a list."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from dia import files
from dia.api.evaluation import evaluated, term_of
from dia.api.expression import Expression
from dia.api.model import Model, bound, overridden
from dia.check import draws, elaborate
from dia.check.definitions import names_read
from dia.check.names import uses
from dia.check.recipes import Given, Module, Term
from dia.check.trail import Draw
from dia.syntax import tree
from dia.syntax.builder import plain
from dia_runtime.arrays import real_array
from dia_runtime.errors import InputError, ParseError
from dia_runtime.ir.pipeline import Settings
from dia_runtime.state import Measure, State, as_measure, with_points


def with_values(
    module: Module,
    values: Mapping[str, object],
    texts: Iterable[tuple[str, str]],
    notices: list[str],
    context: str | None = None,
    query: str | None = None,
) -> Module:
    """The module, not yet checked, with the values set and then the texts, which may use its names and each other's.

    They see the `context` and the `query` of the run, where those aren't the model's.
    """
    module, named = bound(module, values), {plain(name): text for name, text in texts}
    for name in _in_order(module, named, {"context": context, "query": query}):
        text, (_, declaration) = named[name], module.declarations().get(name, (None, None))
        drawn: list[Draw] = []
        if declaration is None:
            value: object = None  # which is refused by its name
        elif files.names_file(text):
            value = _read_for(declaration, name, text, notices)
        else:
            with files.unless_a_file(text):
                term = _term(text, None, f"value of {name}")
                # Only where it must be is the model checked before all its values are there.
                if any(used in Model(module) or used in ("context", "query") for used in uses(term.expression)):
                    inputs = Inputs(Model(elaborate.checked(module)), notices=notices)
                    term = attrs.evolve(term, module=inputs.model_for(text, context, query)._module)
                value, drawn = evaluated(term), elaborate.draws_of([term])
        module = bound(module, {name: value})
        if drawn:
            module = draws.with_set(module, name, drawn[0])
    return module


def _in_order(module: Module, texts: Mapping[str, str], start: Mapping[str, str | None]) -> list[str]:
    """Each name after those that its text depends on. Its own name there means its value so far."""
    if len(texts) < 2:
        return list(texts)
    instead = {name: used_by_value(text, name) for name, text in start.items() if text is not None}
    instead |= {name: used_by_value(text, f"value of {name}") for name, text in texts.items()}
    needs = {name: names_read(module, [name], instead) & texts.keys() - {name} for name in texts}
    for name, other in itertools.combinations(texts, 2):
        if name in needs[other] and other in needs[name]:
            hints = ["write one of them as a number"]
            raise InputError(f"the values given for {name} and {other} depend on each other", hints=hints)
    # What is needed needs fewer. Files come first, since their shapes may give dims.
    return sorted(texts, key=lambda name: (len(needs[name]), not files.names_file(texts[name])))


def used_by_value(text: str, what: str) -> list[str]:
    """The names in an expression. A file has none."""
    return [] if files.names_file(text) else list(uses(_term(text, None, what).expression))


def _term(text: str, module: Module | None, what: str) -> Term:
    try:
        with files.unless_a_file(text):
            return term_of(text, module, {}, f"<{what}>")
    except ParseError as error:
        if not re.fullmatch(r"[-\d.]+([,\s]+[-\d.]+)+", text.strip()):
            raise
        raise ParseError(error.message, error._labels, ["write a vector as [1, 2], and a decimal as 1.5"]) from None


def _read_for(declaration: tree.Statement, name: str, path: str, notices: list[str]) -> object:
    if isinstance(declaration, tree.Memory):
        return noted(files.read_measure(path, matched=True), notices)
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

    def run_of(
        self, texts: Mapping[str, str], context: object = None, query: str | None = None, positions: str | None = None
    ) -> tuple[Model, State]:
        """The start of a run, and the model in which the `texts`, by what each is, see that start."""
        start = self.state(context, query, positions)
        given: dict[str, Given | None] = {"query": start.query, "query_positions": start.query_positions}
        if query is None and not (isinstance(context, str) and files.names_file(context)):  # an .npz may bring queries
            given = {} if positions is None else {"query_positions": start.query_positions}
        text = "context" if context is None else context
        own = "query" if "query" in self.model and start.query is not None else None
        self._check_draws({"context": text, "query": query or own, "query positions": positions, **texts}, start)
        if isinstance(text, str) and (model := self._seeing({"context": text}, given)) is not self.model:
            moved = attrs.evolve(self, model=model).start(text).context
            start = State(self._cast(moved), start.query, start.query_positions)
        return self._seeing(texts, given | ({} if context is None else {"context": start.context})), start

    def _check_draws(self, parts: Mapping[str, object], start: State) -> None:
        """The parts of a run are evaluated apart, so that none would see another's draw without a seed."""
        texts = {what: text for what, text in parts.items() if isinstance(text, str) and not files.names_file(text)}
        if not all(map(str.isidentifier, texts.values())):  # a model's own names were checked with it
            given = {} if texts.get("context") == "context" else {"context": start.context}
            model = self._seeing({what: text for what, text in texts.items() if what != "context"}, given)
            elaborate.draws_of(
                [
                    _term(text, (self.model if what == "context" else model)._module, what)
                    for what, text in texts.items()
                ]
            )

    def model_for(self, text: str, context: str | None, query: str | None = None) -> Model:
        """As `run_of`, but a context or a query that the text doesn't read is left unread."""
        read, named = names_read(self.model._module, used_by_value(text, "value")), {"value": text}
        if query is not None and "query" in read:
            return self.run_of(named, context, query)[0]
        if context is not None and "context" in read:
            return self._seeing(named, {"context": self.start(context).context})
        return self.model

    def _seeing(self, texts: Mapping[str, str], given: Mapping[str, Given | None]) -> Model:
        """The model with those of the `given` values that the texts read, in the place of its own."""
        module, values = self.model._module, {name: value for name, value in given.items() if value is not None}
        used = [name for what, text in texts.items() for name in used_by_value(text, what)] if values else []
        for name in sorted(names_read(module, used, dict.fromkeys(values, ())) & values.keys()) if used else ():
            module = overridden(module, name, values[name])
        return self.model if module is self.model._module else Model(module)

    def state(self, context: object = None, query: str | None = None, positions: str | None = None) -> State:
        """What isn't given is the model's `context`, `query` or `query_positions`. A context may be a measure."""
        if context is None and "context" not in self.model:
            hints = ["give one, or define it: let context = gaussian(100, 2)"]
            raise InputError("there is no context to move", hints=hints)
        start = self.start("context" if context is None else context)
        given = {} if context is None else {"context": start.context}
        points: Any = start.query
        places: object = start.query_positions
        if query is not None and files.names_file(query):
            points, places = noted(files.read_query(query), self.notices)
        elif query is not None or (points is None and "query" in self.model):
            value = self._value(query or "query", "query", given)
            points, places = value if isinstance(value, Measure) else np.atleast_1d(value), None
            if query is None and positions is None and "query_positions" in self.model:
                positions = "query_positions"
        if positions is not None and files.names_file(positions):
            places = noted(files.read_positions(positions), self.notices)
        elif positions is not None:
            places = self._value(positions, "query positions", given)
        if isinstance(points, np.ndarray) and points.ndim == start.context.points.shape[1] == 1 and len(points) > 1:
            points = points[:, None]  # as for a context, a list of numbers is so many points on the line
        return State(self._cast(start.context), points, places)

    def start(self, context: object) -> State:
        if not isinstance(context, str):
            return State(context)
        if files.names_file(context):
            start: State = noted(files.read_state(context), self.notices)
            return start
        return State(as_measure(self._value(context, "context", {})))

    def _value(self, text: str, what: str, given: Mapping[str, Given]) -> Any:
        with files.unless_a_file(text):
            value = evaluated(_term(text, self._seeing({what: text}, given)._module, what), self.settings)
        if isinstance(value, Expression | bool):
            found = "a truth value" if isinstance(value, bool) else "a map or a function"
            raise InputError(f"the {what} must be numbers, but {text} is {found}")
        return value

    def _cast(self, measure: Measure) -> Measure:
        if self.dtype is None or measure.points.dtype == self.dtype:
            return measure
        with np.errstate(over="ignore"):
            points = real_array(measure.points.astype(self.dtype), f"the context, in {self.dtype},")
        return with_points(measure, points, measure._names)
