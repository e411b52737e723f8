"""Marks each mean of outer products, such as a covariance, to be run as one matrix product."""

from __future__ import annotations

from dia_runtime.backends.numpy.separable import FACTORED
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction

_DEPTH = 4


def with_moments(root: Node) -> Node:
    return build.rewrite([root], _moment)[0]


def _moment(node: Node) -> Node:
    if node.op is not ops.INTEGRAL or node.attribute is not Reduction.MEAN or len(node.shape) != 2 or is_pairwise(node):
        return node
    parts = Integral.of(node)
    if parts.horizon is not ABSENT or (parts.otherwise is not ABSENT and parts.body.op in (ops.ADD, ops.SUBTRACT)):
        return node
    return _of_terms(parts, parts.body, _DEPTH) or node


def _of_terms(parts: Integral, body: Node, depth: int) -> Node | None:
    if depth and body.op in (ops.ADD, ops.SUBTRACT):
        terms = [_of_terms(parts, side, depth - 1) if parts.token in side.free else side for side in body.args]
        return build.rebuild(body, [terms[0], terms[1]]) if terms[0] and terms[1] else None
    factors = _factors(body, depth)
    if factors is None or not all(parts.token in factor.free for factor in factors):
        return None
    outer = build.apply(ops.OUTER, *factors, attribute=FACTORED)
    integral = build.integral(Reduction.MEAN, *parts._replace(body=outer))
    # The two must run in one block, and in one precision.
    is_together = integral.free <= outer.free and integral.precision is outer.precision
    return integral if is_together else None


def _factors(body: Node, depth: int) -> tuple[Node, Node] | None:
    """The two vectors of a multiple of an outer product."""
    if body.op is ops.OUTER:
        return body.args[0], body.args[1]
    if depth and body.op in (ops.MULTIPLY, ops.DIVIDE, ops.NEGATIVE):
        matrices = [argument for argument in body.args if argument.shape]
        is_multiple = len(matrices) == 1 and (body.op is ops.MULTIPLY or matrices[0] is body.args[0])
        if is_multiple and (factors := _factors(matrices[0], depth - 1)):
            return build.apply(body.op, *[factors[0] if part.shape else part for part in body.args]), factors[1]
    return None
