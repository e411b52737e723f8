"""Marks each mean of outer products, such as a covariance, to be run as one matrix product."""

from __future__ import annotations

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction
from dia_runtime.ir.plan import FACTORED, product_of

_DEPTH = 4


def with_moments(root: Node) -> Node:
    return build.rewrite([root], _moment)[0]


def _moment(node: Node) -> Node:
    if node.op is not ops.INTEGRAL or node.attribute is not Reduction.MEAN or len(node.shape) != 2 or is_pairwise(node):
        return node
    parts = Integral.of(node)
    if parts.horizon is not ABSENT or parts.key is not ABSENT:
        return node
    if parts.otherwise is not ABSENT and parts.body.op in (ops.ADD, ops.SUBTRACT):
        return node
    return _of_terms(parts, parts.body, _DEPTH) or node


def _of_terms(parts: Integral, body: Node, depth: int) -> Node | None:
    if depth and body.op in (ops.ADD, ops.SUBTRACT):
        terms = [_of_terms(parts, side, depth - 1) if parts.token in side.free else side for side in body.args]
        return build.rebuild(body, [terms[0], terms[1]]) if terms[0] and terms[1] else None
    factors = _factors(body)
    if factors is None or not all(parts.token in factor.free for factor in factors):
        return None
    outer = build.apply(ops.OUTER, *factors, attribute=FACTORED)
    integral = build.integral(Reduction.MEAN, *parts._replace(body=outer))
    # The two must run in one block, and in one precision.
    is_together = integral.free <= outer.free and integral.precision is outer.precision
    return integral if is_together else None


def _factors(body: Node) -> tuple[Node, Node] | None:
    """The two vectors of a multiple of an outer product. The first takes the numbers."""
    core, factors, divisors, sign = product_of(body, lambda node: not node.shape, lambda node: True)
    if core.op is not ops.OUTER:
        return None
    left, right = core.args
    for op, numbers in (ops.MULTIPLY, factors), (ops.DIVIDE, divisors):
        for number in numbers:
            left = build.apply(op, left, number)
    return left if sign > 0 else build.apply(ops.NEGATIVE, left), right
