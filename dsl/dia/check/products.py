"""One integral over a product of measures, normalised once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Joint, Node, Reduction
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.weights import STACKED, as_softmax

_ZERO, _ONE = build.constant(0), build.constant(1)


def over_product(reduction: Reduction, measures: Sequence[Integral], parts: Integral) -> Node:
    """Each of the `measures` is a token, with the horizon and the weighing of its measure. `parts` has the rest."""
    parts = within(measures, parts)
    if len(measures) == 1:
        return build.integral(reduction, *parts._replace(horizon=measures[0].horizon))
    if parts.key is not ABSENT or reduction in (Reduction.QUANTILE, Reduction.COUNT):
        tokens, horizons = zip(*[(each.token, each.horizon) for each in measures], strict=True)
        return build.joint(reduction, Joint(tokens, horizons, as_softmax(parts)))
    for inner in reversed(measures[1:]):
        parts = _outwards(reduction, parts._replace(token=inner.token, horizon=inner.horizon))
    return build.integral(reduction, *parts._replace(token=measures[0].token, horizon=measures[0].horizon))


def within(measures: Sequence[Integral], parts: Integral) -> Integral:
    """The clauses times those of the measures. A token that a measure leaves out is left out before all else."""
    weighed = [each for each in measures if any(clause is not ABSENT for clause in each.weighing)]
    if not weighed:
        return parts
    if len(weighed) == 1 and all(clause is ABSENT for clause in (*parts.weighing, parts.key)):
        return parts._replace(condition=weighed[0].condition, weight=weighed[0].weight, score=weighed[0].score)
    weighed, own = [*map(as_softmax, weighed)], as_softmax(parts)
    weights = [each.weight for each in (*weighed, own) if each.weight is not ABSENT]
    scores = [each.score for each in (*weighed, own) if each.score is not ABSENT]
    return parts._replace(
        condition=joined(ops.AND, [*map(counting, weighed), own.condition]),
        weight=reduce(_times, weights) if weights else ABSENT,
        score=reduce(partial(build.apply, ops.ADD, attribute=STACKED), scores) if scores else ABSENT,
    )


def counting(parts: Integral) -> Node:
    """Whether the condition, the weight and the score leave a token in."""
    limits = (parts.weight, _ZERO), (parts.score, build.constant(float("-inf")))
    tests = [build.apply(ops.NOT_EQUAL, clause, limit) for clause, limit in limits if clause is not ABSENT]
    return joined(ops.AND, [parts.condition, *tests])


def joined(op: Primitive, nodes: Sequence[Node]) -> Node:
    present = [node for node in nodes if node is not ABSENT]
    return reduce(partial(build.apply, op), present) if present else ABSENT


def _times(a: Node, b: Node) -> Node:
    """Two negative weights are still a fault."""
    return build.apply(ops.SELECT, build.apply(ops.LESS, a, _ZERO), a, build.apply(ops.MULTIPLY, a, b))


def _outwards(reduction: Reduction, parts: Integral) -> Integral:
    """Integrates over the last token. Those before it are then weighed by the mass that it has beside them."""
    token, horizon = parts.token, parts.horizon
    may_be_empty = horizon is not ABSENT and parts.otherwise is not ABSENT
    if not may_be_empty and all(token not in clause.free for clause in parts.weighing):
        return parts._replace(body=build.integral(reduction, token, parts.body, horizon))
    inner = as_softmax(parts)._replace(otherwise=_ZERO)
    mass = _ONE if inner.weight is ABSENT else build.apply(ops.ABS, inner.weight)  # `inner` refuses a negative one
    if inner.condition is not ABSENT:
        mass = build.apply(ops.SELECT, inner.condition, mass, _ZERO)
    weight = score = ABSENT
    if horizon is not ABSENT or mass is not _ONE:
        weight = build.integral(Reduction.MEAN, token, mass, horizon, otherwise=ABSENT if horizon is ABSENT else _ZERO)
    if inner.score is not ABSENT:
        score = build.integral(Reduction.LOGMEANEXP, *inner._replace(body=inner.score, score=ABSENT))
    return parts._replace(body=build.integral(reduction, *inner), condition=ABSENT, weight=weight, score=score)
