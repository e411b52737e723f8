"""From a term to the Python object for its value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dia.api.arguments import expect, within_memory
from dia.api.expression import PYTHON, Expression, settings_of
from dia.api.map import Map
from dia.api.operators import Operators
from dia.api.values import given, normalised
from dia.check import draws, elaborate
from dia.check.kinds import as_truth, heading, is_claim
from dia.check.recipes import Given, Module, Term
from dia.check.statements import Elaborator, unique
from dia.check.values import Builtin, Closure, MapValue, MeasureValue, Operand
from dia.passes.sequence import lowered_node
from dia.passes.simplify import is_worth_stepping
from dia.passes.simplify.repetition import counts_in
from dia.syntax import tree
from dia.syntax.parser import source_of
from dia_runtime.errors import CheckError, Label, RunError, Span
from dia_runtime.ir.node import Kind, Node
from dia_runtime.ir.pipeline import Settings
from dia_runtime.run.closed import array_of, measure_of
from dia_runtime.state import Measure, all_matched, check_positions, named_after


class Function(Operators[Map]):
    """A definition with parameters, or a built-in. Calling it gives what the call would in dia."""

    _map_of = staticmethod(Map._map_of)

    def __init__(
        self, term: Term, name: str, settings: Settings | None, heading: str, parameters: tuple[str, ...]
    ) -> None:
        super().__init__(term, name, settings)
        self._heading, self._parameters = heading, parameters

    def __call__(self, *arguments: object, **named: object) -> Any:
        values: dict[str, Given | Term] = {self._name: self._term}
        wishes = [*self._parameters, *["a"] * len(arguments)]
        texts = []
        labelled = [(wish, "", value) for wish, value in zip(wishes, arguments, strict=False)]
        for wish, prefix, value in labelled + [(name, f"{name}=", value) for name, value in normalised(named).items()]:
            name = unique(value._name if isinstance(value, Expression) else wish, values)
            values[name] = given(value, f"the argument {wish} of {self._name}")
            texts.append(prefix + name)
        term = Term(source_of(f"{self._name}({', '.join(texts)})", PYTHON), None, values)
        return evaluated(term, settings_of([self, *arguments, *named.values()]))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._term, self._name, self._settings, self._heading, self._parameters)

    def __repr__(self) -> str:
        return f"<Function {self._heading}>"


class Sampler(Function):
    """`randn` or its like. No check sees two calls from Python together, so one without a seed draws afresh."""

    def __call__(self, *arguments: object, **named: object) -> Any:
        if "seed" not in self._parameters[: len(arguments)]:
            named.setdefault("seed", np.random.default_rng().integers(2**53))
        return super().__call__(*arguments, **named)


class Pointwise(Map):
    """A function of one parameter that serves as a map. Called with one argument, it is the function."""

    def __init__(self, function: Function, type: str) -> None:
        super().__init__(function._term, function._name, function._settings, type)
        self._function = function

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if len(arguments) + len(named) == 1:
            return self._function(*arguments, **named)
        return super().__call__(*arguments, **named)

    def __reduce__(self) -> tuple[object, ...]:
        return Pointwise, (self._function, self._type)


def term_of(text: str, module: Module | None, values: dict[str, object], name: str = "<expression>") -> Term:
    spelt = {name: given(value, name) for name, value in normalised(values).items()}
    return Term(source_of(text, name), module, spelt)


def expr(text: str, /, **values: object) -> Any:
    """The value of one expression, in which each keyword is a name."""
    expect(text, str, "the expression", "text")
    return evaluated(term_of(text, None, values), settings_of(values.values()))


def evaluated(
    term: Term, settings: Settings | None = None, dtype: Any = None, counted: Mapping[Node | str, int] | None = None
) -> Any:
    """A `Map`, a `Function`, a `Measure`, an array, a float or a bool.

    Without a `dtype`, it is float32 where the term reads measures from Python, and all of them are. `counted`
    has the lengths of lists that an earlier attempt computed.
    """
    settings, name = settings or Settings(), _name_of(term.expression)

    def checked(elaborator: Elaborator) -> tuple[Elaborator, Operand]:
        elaborator.counted.update(counted or {})
        return elaborator, elaborator.term(term)

    with elaborate.checking():
        elaborator, operand = checked(Elaborator())
        value = operand.value
        if isinstance(value, MapValue):
            return Map(term, name, settings, elaborate.type_in(elaborator, term))
        if isinstance(value, Closure | Builtin):
            kind = Sampler if isinstance(value, Builtin) and value.name in draws.NAMES else Function
            function = kind(term, name, settings, heading(value), _parameters(value))
            elaborator.ambiguous = False
            try:
                return Pointwise(function, elaborate.type_in(elaborator, term))
            except CheckError:
                if elaborator.ambiguous:  # it would be a map, once it says what it means
                    raise
                return function
        if elaborator.unset_dims:
            elaborator, operand = elaborate.with_sizes(checked)
        value = as_truth(elaborator, operand, "this") if is_claim(operand.value) else operand.value
        node = value.settled().read() if isinstance(value, MeasureValue) else value
    assert isinstance(node, Node)
    if waiting := elaborate.uncounted_in(elaborator, [node]):
        count, span = waiting[0]
        if not (length := int(_computed(elaborator, count, span, settings, dtype))):
            raise RunError("no token counts, so this array would be empty", [Label(span)])
        return evaluated(term, settings, dtype, {**(counted or {}), count: length})
    return _computed(elaborator, node, operand.span, settings, dtype)


def _computed(elaborator: Elaborator, node: Node, span: Span, settings: Settings, dtype: Any) -> Any:
    elaborate.check_complete(elaborator, [node])
    elaborate.check_memories(elaborator.inputs, elaborator.values, [node])
    if dtype is None:
        kinds = {given.points.dtype for given in elaborator.values.values() if isinstance(given, Measure)}
        dtype = kinds.pop() if len(kinds) == 1 else np.float64
    measures = all_matched(elaborate.measures_read(elaborator.inputs, elaborator.values, [node]))
    check_positions(list(measures.values()))
    how, counts = (
        ({**elaborator.values, **measures}, np.dtype(dtype), settings, [Label(span)]),
        counts_in(elaborator),
    )
    with within_memory():
        try:
            return named_after(_value(lowered_node(node, settings.simplify, counts), *how), measures)
        except RunError:
            # A closed form may overflow where the steps don't, and can't say which operation did.
            if not settings.simplify or not is_worth_stepping(node, counts):
                raise
        return named_after(_value(lowered_node(node, simplify=False), *how), measures)


def _value(node: Node, *how: Any) -> Any:
    if node.kind is Kind.TABLE:
        return measure_of(node, *how)
    array = array_of(node, *how)
    return bool(array) if node.kind is Kind.TRUTH else array if node.shape else float(array)


def _name_of(expression: tree.Expression) -> str:
    while isinstance(expression, tree.Call):
        expression = expression.callee
    return expression.name if isinstance(expression, tree.Name) else "f"


def _parameters(function: Closure | Builtin) -> tuple[str, ...]:
    if isinstance(function, Closure):
        return tuple(parameter.name.name for parameter in function.lists[0])
    names = [parameter.partition("=")[0] for parameter in function.parameters]
    return tuple(names[: names.index("…")] if "…" in names else names)
