"""Two sides of an equality as graphs, and how they compare on one sample."""

from __future__ import annotations

from enum import Enum
from typing import Any, TypeAlias

import attrs
import numpy as np

from dia.check import elaborate, maps
from dia.check.statements import Elaborator
from dia.check.values import MapValue, MeasureValue, Value
from dia.laws.instances import Instance
from dia.laws.samples import CONTEXT, POSITION, QUERY, Cloud, Sample, nudged
from dia.passes.sequence import lowered_node
from dia.passes.simplify import is_short
from dia.passes.simplify.repetition import counts_in
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.errors import RunError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Kind, Node, carrier_of
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.size import Size
from dia_runtime.ir.walk import ordered
from dia_runtime.run.closed import measure_of
from dia_runtime.run.faults import explain
from dia_runtime.run.program import batched
from dia_runtime.state import Floats, Measure
from dia_runtime.values import Carrier, Scope

TOLERANCE, ODE_TOLERANCE = 1e-9, 1e-6
_FEW_STEPS = 20
_ROUNDING, _ODE_ROUNDING = 1e-13, 1e-8

Result: TypeAlias = Floats | Measure | RunError


class Outcome(Enum):
    SAME = "same"
    DIFFERENT = "different"
    ONE_FAULT = "one side has no value"
    UNKNOWN = "neither has a value, one overflows, or rounding decides"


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
    node = value.rows.read() if isinstance(value, MeasureValue) else value
    assert isinstance(node, Node)
    return node


class Comparison:
    def __init__(self, instance: Instance, nodes: list[Node], arguments: Arguments | None = None) -> None:
        self.instance, self.written, self.arguments = instance, nodes, arguments
        elaborator = instance.elaborator
        elaborate.check_complete(elaborator, nodes)
        self.nodes = [lowered_node(node, True, counts_in(elaborator)) for node in nodes]
        self.has_ode = any(node.op is ops.ODE for node in ordered(self.nodes))
        # On states this small, only a long loop repays its kernel.
        self.settings = Settings("numpy" if is_short(self.nodes, counts_in(elaborator), _FEW_STEPS) else "auto")
        self.tolerance = ODE_TOLERANCE if any(node.op is ops.ODE for node in ordered(nodes)) else TOLERANCE

    def results(self, sample: Sample) -> list[Result]:
        with np.errstate(all="ignore"):
            return [self._result(node, sample) for node in self.nodes]

    def _result(self, node: Node, sample: Sample) -> Result:
        drawn = {key: value.measure() if isinstance(value, Cloud) else value for key, value in sample.items()}
        values = {**self.instance.elaborator.values, **drawn}
        scope: Scope = {}
        if self.arguments is not None:
            context, table = values[CONTEXT], self.arguments.table
            assert isinstance(context, Measure)
            scope = {carrier_of(table): Carrier.of_measure(context), table: context.points[None]}
            scope[self.arguments.query] = np.asarray(values[QUERY])[None]
            scope[self.arguments.position] = np.asarray(values[POSITION])[None]
        try:
            if node.kind is Kind.TABLE:
                return measure_of(node, values, np.dtype(np.float64), self.settings, [])
            evaluator = evaluator_for(np.dtype(np.float64), batched(values), self.settings)
            array = np.array(evaluator.evaluate([node], scope)[0][0])
            return array if np.isfinite(array).all() else RunError(explain(evaluator, node, scope, 0))
        except RunError as error:
            return error

    def outcome(self, sample: Sample) -> Outcome:
        """A difference counts only if it is far above what rounding the drawn values would do to either side."""
        results, tolerance = self.results(sample), self.tolerance
        faults = [result for result in results if isinstance(result, RunError)]
        if faults:
            is_large = any(words in faults[0].message for words in ("overflow", "too large", "blows up", "budget"))
            return Outcome.UNKNOWN if len(faults) == 2 or is_large else Outcome.ONE_FAULT
        if _agree(results, tolerance):
            return Outcome.SAME
        rounding = _ODE_ROUNDING if self.has_ode else _ROUNDING
        for amount in (rounding, -3 * rounding) if sample else ():
            for before, after in zip(results, self.results(nudged(sample, self.instance.fixed, amount)), strict=True):
                if isinstance(after, RunError):
                    return Outcome.UNKNOWN
                if _agree(results, tolerance + 10 * _distance(_points(before), _points(after))):
                    return Outcome.UNKNOWN
        return Outcome.DIFFERENT


def _points(result: Any) -> Floats:
    return np.asarray(result.points[result.weights > 0] if isinstance(result, Measure) else result)


def _scale(a: Floats, b: Floats) -> float:
    return max(1.0, float(np.abs(a).max()), float(np.abs(b).max()))


def _distance(a: Floats, b: Floats) -> float:
    return float(np.abs(a / _scale(a, b) - b / _scale(a, b)).max())


def _agree(results: list[Result], tolerance: float) -> bool:
    left, right = results
    a, b = _points(left), _points(right)
    if not isinstance(left, Measure) or not isinstance(right, Measure):
        return _distance(a, b) <= tolerance
    # The points that no coordinate tells apart are a group, to which both measures must give the same mass.
    groups = np.zeros(len(a) + len(b), int)
    for coordinate in np.concatenate([a, b]).T / _scale(a, b):
        order = np.lexsort((coordinate, groups))
        cuts = (np.diff(groups[order]) > 0) | (np.diff(coordinate[order]) > tolerance)
        groups[order] = np.concatenate([[0], np.cumsum(cuts)])
    masses = np.concatenate([left.weights[left.weights > 0], -right.weights[right.weights > 0]])
    return bool(np.abs(np.bincount(groups, masses)).sum() <= 2 * TOLERANCE)
