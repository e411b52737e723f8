"""A softmax doesn't change when its score is shifted.

A score made of positions alone is float64 in every run, and may be large, as a time stamp is. So it is measured from
its largest value before a float32 run rounds it.
"""

from __future__ import annotations

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Node, Precision, Reduction


def with_shifted_scores(root: Node) -> Node:
    return build.rewrite([root], _shifted)[0]


def _shifted(node: Node) -> Node:
    if node.op is not ops.INTEGRAL or node.precision is not Precision.RUN:
        return node
    parts, zero = Integral.of(node), build.constant(0)
    if parts.score.precision is not Precision.POSITION:
        return node
    counts = parts.condition
    # As a weight, it would make the largest score a float32. As a condition, it would change what `top` keeps.
    if parts.weight is not ABSENT and parts.key is ABSENT:
        weighs = build.apply(ops.NOT_EQUAL, parts.weight, zero)
        counts = weighs if counts is ABSENT else build.apply(ops.AND, counts, weighs)
    pool = Integral(parts.token, parts.score, parts.horizon, counts, ABSENT, parts.score, zero, parts.top, parts.key)
    largest = build.integral(Reduction.MAX, *pool)
    return build.with_parts(node, parts._replace(score=build.apply(ops.SUBTRACT, parts.score, largest)))
