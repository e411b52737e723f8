"""Keeps the range of floating point from deciding which tokens count.

`weighted exp(S)` becomes `softmax S`, so that no token is left out because its weight underflows. And a score may be
−∞ for two reasons: `log(0)` leaves its token out, but an overflow must not make an integral take its `else`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial, reduce

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction
from dia_runtime.ir.weights import as_softmax, may_have_a_pole

_DEPTH = 6  # of a sum that is taken apart, so that the pass costs the same on any graph
_ZERO, _ONE = build.constant(0), build.constant(1)


def with_safe_weights(root: Node) -> Node:
    return build.rewrite([root], _safe)[0]


def _safe(node: Node) -> Node:
    if node.op not in (ops.INTEGRAL, ops.JOINT):
        return node
    parts = as_softmax(Integral.of(node))
    is_extreme = node.attribute not in (Reduction.MEAN, Reduction.LOGMEANEXP, Reduction.QUANTILE)
    if parts.score is not ABSENT and (is_extreme or parts.otherwise is not ABSENT):
        parts = _with_exclusion(parts, is_extreme)
    return build.with_parts(node, parts)


def _with_exclusion(parts: Integral, is_extreme: bool) -> Integral:
    """The terms of the score that may be −∞ on purpose become a condition. For the rest, −∞ is an overflow."""
    terms = list(_terms(parts.score, _DEPTH))
    if meant := [term for term in terms if may_have_a_pole(term)]:
        counts = build.apply(ops.NOT_EQUAL, reduce(partial(build.apply, ops.ADD), meant), build.constant(-math.inf))
        if parts.key is not ABSENT:  # `top` comes after the condition, but before the weight
            weight = _ONE if parts.weight is ABSENT else parts.weight
            parts = parts._replace(weight=build.apply(ops.SELECT, counts, weight, _ZERO))
        else:
            condition = counts if parts.condition is ABSENT else build.apply(ops.AND, parts.condition, counts)
            parts = parts._replace(condition=condition)
    if is_extreme:  # here a share of 0 would be no answer, so the overflow is a fault
        parts = parts._replace(score=build.apply(ops.MULTIPLY, _ZERO, parts.score))
    return parts


def _terms(score: Node, depth: int) -> Iterator[Node]:
    if depth and score.op in (ops.ADD, ops.SUBTRACT):
        yield from _terms(score.args[0], depth - 1)
        later = _terms(score.args[1], depth - 1)
        yield from later if score.op is ops.ADD else (build.apply(ops.NEGATIVE, term) for term in later)
    else:
        yield score
