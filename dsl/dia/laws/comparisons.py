"""The two sides of an equality or an inequality as graphs, and how they compare on one sample."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeAlias

import attrs
import numpy as np

from dia.check import elaborate, maps
from dia.check.statements import Elaborator
from dia.check.values import MapValue, MeasureValue, Value
from dia.laws.agreement import arrays_agree, measures_agree, worst_entry
from dia.laws.claims import TooCostly
from dia.laws.instances import MOST_ENTRIES, Instance
from dia.laws.rounding import Perturbed, error_of
from dia.laws.samples import CONTEXT, POSITION, QUERY, Cloud, Sample, nudged
from dia.passes.sequence import lowered_node
from dia.passes.simplify import is_short
from dia.passes.simplify.repetition import counts_in
from dia_runtime.arrays import Floats
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.errors import RunError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Kind, Node, carrier_of
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.size import Size, known
from dia_runtime.ir.walk import ordered
from dia_runtime.run.closed import measure_of
from dia_runtime.run.faults import explain
from dia_runtime.run.program import Values, batched
from dia_runtime.state import Measure
from dia_runtime.values import Carrier, Scope

TOLERANCE, ODE_TOLERANCE = 1e-9, 1e-6  # of each entry: room for a number typed with ten digits, or with seven
_FEW_STEPS = 20
_ROUNDING, _ODE_ROUNDING = 1e-13, 1e-8
_LARGEST_ERROR = 1e-4  # of the largest term
_UNDERFLOW = 1e-300
_MOST_WORK = 30_000
_MOST_STEPPED = 50_000_000  # entries, over all the steps of a loop

Result: TypeAlias = Floats | Measure | RunError


class Outcome(Enum):
    SAME = "same"
    DIFFERENT = "different"
    ONE_FAULT = "one side has no value"
    UNKNOWN = "neither has a value, one overflows, or rounding decides"


_Finding: TypeAlias = tuple[Outcome, Perturbed | None]  # with the measurement of rounding, if it took one


@attrs.frozen
class Arguments:
    """The variables that maps are applied to."""

    table: Node
    query: Node
    position: Node


def applied(elaborator: Elaborator, sides: tuple[Value, Value], width: Size) -> tuple[list[Node], Arguments]:
    """Both maps at a state about which nothing is known. Raises a `CheckError` if they don't take this width."""
    f, g = sides
    assert isinstance(f, MapValue) and isinstance(g, MapValue)
    contexts = [elaborator.signature(map, width).context for map in (f, g)]
    measure = maps.placeholder(elaborator, elaborator.solver.resolve(contexts[0] or contexts[1] or width), frozenset())
    query = maps.hole("query", frozenset(), (elaborator.solver.resolve(width),))
    position = maps.hole("position", query.free)
    nodes = [maps.apply(elaborator, map, measure, query, position) for map in (f, g)]
    if not elaborator.solver.unify_shapes(nodes[0].shape, nodes[1].shape):
        raise elaborator.error("these maps give points in different spaces", f.span, g.span)
    return nodes, Arguments(measure.rows.read(), query, position)


def node_of(value: Value) -> Node:
    node = value.settled().read() if isinstance(value, MeasureValue) else value
    assert isinstance(node, Node)
    return node


class _Frugal(Evaluator):
    """Gives up after some work, since large points or a long depth can make an ode arbitrarily stiff."""

    work = 0

    def compute(self, node: Node, scope: Scope) -> Any:
        value = super().compute(node, scope)
        self.work += 1 + getattr(value, "size", 0) // 1000
        if self.work > _MOST_WORK:
            raise TooCostly
        return value


class Comparison:
    """A `frugal` one raises `TooCostly` instead of solving an ode at length."""

    def __init__(self, instance: Instance, nodes: list[Node], arguments: Arguments | None = None) -> None:
        self.instance, self.written, self.arguments, self.frugal = instance, nodes, arguments, False
        elaborator = instance.elaborator
        elaborate.check_complete(elaborator, nodes)
        self.nodes = [lowered_node(node, True, counts_in(elaborator)) for node in nodes]
        self.has_ode = any(node.op is ops.ODE for node in ordered(self.nodes))
        # On states this small, only a long loop repays its kernel.
        self.is_long = not is_short(self.nodes, counts_in(elaborator), _FEW_STEPS)
        self.settings = Settings("auto" if self.is_long else "numpy")
        self.tolerance = ODE_TOLERANCE if any(node.op is ops.ODE for node in ordered(nodes)) else TOLERANCE

    def results(self, sample: Sample) -> list[Result]:
        with np.errstate(all="ignore"):
            return [self._result(node, sample) for node in self.nodes]

    def outcome(self, sample: Sample) -> Outcome:
        """Whether the sides are equal."""
        return self._confirmed(sample, self._equality)

    def order(self, sample: Sample, is_strict: bool) -> Outcome:
        """SAME if the first side is below the second, or equal to it where that is allowed."""
        return self._confirmed(sample, functools.partial(self._order, is_strict=is_strict))

    def check_affordable(self, tokens: int) -> None:
        """For sizes and counts that a landmark chose, with clouds of that many tokens."""
        nodes = ordered(self.nodes)
        entries = [math.prod(known(node.shape)) * tokens ** (node.depth + (node.kind is Kind.TABLE)) for node in nodes]
        counts = counts_in(self.instance.elaborator)
        if max(entries) > MOST_ENTRIES or not is_short(self.nodes, counts, _MOST_STEPPED // sum(entries)):
            raise TooCostly

    def worst_entry(self, sample: Sample) -> tuple[int, ...]:
        """Of two arrays that differ."""
        left, right = self._members(sample, 0)[0]
        return worst_entry(left, right, self.tolerance)

    def is_lossy(self, sample: Sample) -> bool:
        """Whether a term may have vanished in rounding, which would explain a fault."""
        return self._members(sample, 0)[1].is_lossy

    def _confirmed(self, sample: Sample, attempt: Callable[[Sample, int], _Finding]) -> Outcome:
        """A failure is measured again where a few members can miss what rounding does.

        A `softmax` whose scores have lost all their digits picks a token by chance, so it is tried with other seeds.
        Where rounding could turn a comparison inside a side, samples nearby must fail too.
        """
        outcome, run = attempt(sample, 0)
        if outcome is not Outcome.DIFFERENT or run is None:
            return outcome
        rounding = _ODE_ROUNDING if self.has_ode else _ROUNDING
        again = [(sample, seed) for seed in range(1, 5) if run.is_lossy and not self.has_ode]
        if run.is_close and sample:
            again += [(nudged(sample, self.instance.fixed, amount * rounding), 0) for amount in (1, -3, 7, -11)]
        return outcome if all(attempt(*other)[0] is outcome for other in again) else Outcome.UNKNOWN

    def _equality(self, sample: Sample, seed: int) -> _Finding:
        left, right = results = self.results(sample)
        faults = [result for result in results if isinstance(result, RunError)]
        if faults:
            is_large = any(words in faults[0].message for words in ("overflow", "too large", "blows up", "gave up"))
            return Outcome.UNKNOWN if len(faults) == 2 or is_large else Outcome.ONE_FAULT, None
        if isinstance(left, Measure) and isinstance(right, Measure):
            clouds = [(side.points[None], side.weights[None]) for side in (left, right)]
            if measures_agree(clouds, self.tolerance)[0]:
                return Outcome.SAME, None
            (a, b, *carriers), run = self._members(sample, seed)
            agree, error = measures_agree([(a, carriers[0].weights), (b, carriers[1].weights)], self.tolerance)
        else:
            if arrays_agree(np.asarray(left)[None], np.asarray(right)[None], self.tolerance)[0]:
                return Outcome.SAME, None
            (a, b), run = self._members(sample, seed)
            agree, error = arrays_agree(a, b, self.tolerance)
        return _within(error, run) if agree else Outcome.DIFFERENT, run

    def _order(self, sample: Sample, seed: int, is_strict: bool) -> _Finding:
        numbers = [float(result) for result in self.results(sample) if isinstance(result, np.ndarray)]
        if len(numbers) < 2:
            return Outcome.UNKNOWN, None
        left, right = numbers
        # A wide margin spares a slow claim the measurement.
        is_clear = (self.has_ode or self.is_long) and right - left > self.tolerance * max(1, abs(left), abs(right))
        if is_clear if is_strict else left <= right:
            return Outcome.SAME, None
        (a, b), run = self._members(sample, seed)
        margin, error = right - left, float(error_of(b - a))
        if abs(margin) > error:
            return Outcome.SAME if margin > 0 else Outcome.DIFFERENT, run
        if not is_strict:
            return _within(error, run), None
        # A tie refutes a < b, unless the margin was lost on the way, as in tanh(20) < 1.
        is_tie = margin <= 0 and not (error and run.is_lossy) and _within(error, run) is Outcome.SAME
        return Outcome.DIFFERENT if is_tie else Outcome.UNKNOWN, run

    def _prepared(self, sample: Sample) -> tuple[Values, Evaluator, Scope]:
        drawn = {key: value.measure() if isinstance(value, Cloud) else value for key, value in sample.items()}
        values = {**self.instance.elaborator.values, **drawn}
        scope: Scope = {}
        if self.arguments is not None:
            context, table = values[CONTEXT], self.arguments.table
            assert isinstance(context, Measure)
            scope = {carrier_of(table): Carrier.of_measure(context), table: context.points[None]}
            scope[self.arguments.query] = np.asarray(values[QUERY])[None]
            scope[self.arguments.position] = np.asarray(values[POSITION])[None]
        evaluator = _Frugal if self.frugal and self.has_ode else evaluator_for
        return values, evaluator(np.dtype(np.float64), batched(values), self.settings), scope

    def _result(self, node: Node, sample: Sample) -> Result:
        values, evaluator, scope = self._prepared(sample)
        try:
            if node.kind is Kind.TABLE:
                if isinstance(evaluator, _Frugal):
                    evaluator.evaluate([node])
                return measure_of(node, values, evaluator.dtype, self.settings, [])
            array = np.array(evaluator.evaluate([node], scope)[0][0])
            return array if np.isfinite(array).all() else RunError(explain(evaluator, node, scope, 0))
        except RunError as error:
            return error

    def _members(self, sample: Sample, seed: int) -> tuple[list[Any], Perturbed]:
        """The sides as `Perturbed` gives them, and then the carriers of those that are measures."""
        _, evaluator, scope = self._prepared(sample)
        run, carriers = Perturbed(evaluator, seed), [carrier_of(node) for node in self.nodes if node.kind is Kind.TABLE]
        return run.members([*self.nodes, *carriers], scope), run


def _within(error: float, run: Perturbed) -> Outcome:
    """Agreement up to an error says nothing if that is as large as the terms, as it is after a chaotic loop."""
    return Outcome.SAME if error <= _LARGEST_ERROR * run.largest + _UNDERFLOW else Outcome.UNKNOWN
