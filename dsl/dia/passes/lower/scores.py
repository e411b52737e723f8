"""A softmax doesn't change when its score is shifted.

A score made of positions alone is float64 in every run, and may be large, as a time stamp is. So it is measured from
its largest value before a float32 run rounds it. So are the scores of a cloud and of an integral over it, before they
are added: a large one would swallow the other.
"""

from __future__ import annotations

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Node, Precision, Reduction
from dia_runtime.ir.weights import STACKED


def with_shifted_scores(root: Node) -> Node:
    return build.rewrite([root], _shifted)[0]


def _shifted(node: Node) -> Node:
    if node.op is not ops.INTEGRAL:
        return node
    parts = Integral.of(node)
    is_rounded = node.precision is Precision.RUN and parts.score.precision is Precision.POSITION
    if not is_rounded and not _is_stacked(parts.score):
        return node
    return build.with_parts(node, parts._replace(score=_from_largest(parts.score, parts)))


def _is_stacked(score: Node) -> bool:
    return score.op is ops.ADD and score.attribute == STACKED


def _from_largest(score: Node, parts: Integral) -> Node:
    if _is_stacked(score):
        return build.apply(ops.ADD, *[_from_largest(term, parts) for term in score.args])
    counts, zero = parts.condition, build.constant(0)
    # As a weight, it would make the largest score a float32. As a condition, it would change what `top` keeps.
    if parts.weight is not ABSENT and parts.key is ABSENT:
        weighs = build.apply(ops.NOT_EQUAL, parts.weight, zero)
        counts = weighs if counts is ABSENT else build.apply(ops.AND, counts, weighs)
    pool = Integral(parts.token, score, parts.horizon, counts, ABSENT, score, zero, parts.top, parts.key)
    return build.apply(ops.SUBTRACT, score, build.integral(Reduction.MAX, *pool))
