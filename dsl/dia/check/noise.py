"""`noise` and `common_noise`: where they may stand, and what tells one draw from another.

A draw is a pure function of the run's key, its address and its row. So both halves of a ◇, which apply one factor to
the query and to the context, agree on each token's draw. A graph made without addresses serves only for a type.
"""

from __future__ import annotations

from dia.check.addresses import Site
from dia.check.checker import Checker
from dia.check.functions import Written, entered
from dia.check.kinds import as_array, as_map
from dia.check.maps import apply
from dia.check.trail import Barred, Drawing
from dia.check.values import Builtin, Closure, Formula, MapValue, MeasureValue, Operand, Value
from dia_runtime.errors import Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import SEED, Node, carrier_of, make
from dia_runtime.ir.size import Shape

_IN_A_FORMULA = "write it in a map's formula, as in: x => x + 0.1 * {}(len(x))"
_WAYS_ON = {
    Barred.VALUE: [
        _IN_A_FORMULA,
        "only a run draws it: dia run, a sweep, or the push of a map in Python",
        "for fixed random numbers, write randn(m, seed=1)",
    ],
    Barred.INTEGRAND: [
        "for one draw at each query, name it first: let ξ = {}(d) in mean(… for y in μ)",
        "for one at each token, move the tokens first: f ◇ (x => x + noise(len(x)))",
    ],
    Barred.VELOCITY: ["for a flow with noise, write sde(v, σ, h, k), where v has none"],
}


def drawn(checker: Checker, name: str, shape: Shape, span: Span, is_common: bool = False) -> Node:
    row, barred = checker.drawing
    checker.is_noisy = True
    if barred is not None:
        hints = [hint.format(name) for hint in _WAYS_ON[barred]]
        raise checker.error(f"{name} can't be drawn in {barred}", span, hints=hints)
    if row is None and not is_common:
        raise checker.error(f"{name} has no token to be drawn for", span, hints=[_IN_A_FORMULA.format(name)])
    key, row = SEED, None if is_common else row
    if checker.address is not None:
        # Draws are numbered as they are met, so no change to a comment or a number in the source changes them.
        path = checker.address.path
        steps = [link for link in path if isinstance(link, Node) and link.op is ops.STEP]
        place = (*[None if link in steps else link for link in path], row and carrier_of(row))
        for number in build.constant(checker.noises.setdefault(place, len(checker.noises))), *steps:
            key = build.apply(ops.KEY, key, number)
    return build.apply(ops.NORMAL, key, build.constant(0) if row is None else make(ops.ROW, (row,)), shape=shape)


def diffusion(checker: Checker, span: Span, σ: Operand) -> MapValue:
    """The map σ·ξ, where ξ is each token's draw."""

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        with checker.addressed(checker.below(Site(span))):
            value = Operand(_at(checker, σ, [measure, point, position]), σ.span)
        scale = as_array(checker, value, "the σ of sde", 0, 1, 2)
        if scale.shape and not checker.solver.unify(scale.shape[0], point.shape[0], (scale,)):
            hints = ["σ is a number, a vector with an entry for each coordinate, or a matrix with a row for each"]
            raise checker.error(f"σ doesn't fit points in {checker.space(point)}", checker.label(value), hints=hints)
        draw = drawn(checker, "noise", scale.shape[1:] or point.shape, span)
        return build.apply(ops.MATMUL if len(scale.shape) == 2 else ops.MULTIPLY, scale, draw)

    return Formula(checker.visible(span), σ.value.free, value_at)


def _at(checker: Checker, σ: Operand, state: list[Value]) -> Value:
    """The value of a map, or of a function of x, (μ, x) or (μ, x, s), which needn't be a point."""
    value, (measure, point, position) = σ.value, state
    assert isinstance(measure, MeasureValue) and isinstance(point, Node) and isinstance(position, Node)
    function = value.function if isinstance(value, Written) else value
    if isinstance(function, Closure) and len(function.lists) == 1 and len(function.lists[0]) in (2, 3):
        return entered(checker, function, [Operand(part, σ.span) for part in state[: len(function.lists[0])]])
    if isinstance(function, Closure | Builtin):
        return checker.call(σ, [Operand(point, σ.span)], {}, σ.span)
    return apply(checker, value, measure, point, position, σ.span) if isinstance(value, MapValue) else value


def velocity(checker: Checker, span: Span, v: Operand) -> MapValue:
    """The same map, refused if it draws noise. It is for schemes that take their velocity to be smooth in time."""
    map = as_map(checker, v, "a velocity")

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        with checker.drawing_as(Drawing(None, Barred.VELOCITY)):
            return apply(checker, map, measure, point, position)

    return Formula(map.span, map.free, value_at)


FOR_THE_PRELUDE: dict[str, Value] = {
    "_diffusion": Builtin("_diffusion", ("σ",), "", diffusion),
    "_velocity": Builtin("_velocity", ("v",), "", velocity),
}
"""Built-in names that only the prelude sees."""
