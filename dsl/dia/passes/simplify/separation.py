"""Takes what belongs to the query out of a mean, so that it costs O(n):

    mean(a(x)·b(y))   = a(x)·mean(b(y))
    mean(b(y) − a(x)) = mean(b(y)) − a(x)

No sum inside a product is expanded, so nothing cancels that didn't. The pairwise means that are left, causal ones
and mean(dot(u(x), k(y))·v(y)), are those that the executors take in one pass when n is large.
"""

from __future__ import annotations

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction, tokens
from dia_runtime.ir.traits import Linearity, Primitive

_MOST_STEPS = 64


class _Entangled(Exception):
    """The query and the token meet in a way that doesn't separate."""


def separated(node: Node) -> Node:
    if not is_pairwise(node) or node.attribute is not Reduction.MEAN:
        return node
    parts = Integral.of(node)
    separation = _Separation(parts)
    if parts.otherwise is not ABSENT or separation.is_own(parts.body) or parts.token in parts.horizon.free:
        return node
    if not all(map(separation.is_own, (*parts.weighing, parts.key, parts.token))):
        return node
    if parts.horizon is not ABSENT and (parts.score is not ABSENT or parts.key is not ABSENT):
        return node
    try:
        return build.filled(separation.mean(parts.body, None), node.shape)
    except _Entangled:
        return node


class _Separation:
    def __init__(self, parts: Integral) -> None:
        self.parts, self.token, self.steps = parts, parts.token, 0

    def is_own(self, node: Node) -> bool:
        """Whether it varies over no token but the integral's."""
        return tokens(node) <= {self.token}

    def _varies(self, node: Node) -> bool:
        return self.token in node.free

    def _integral(self, body: Node) -> Node:
        return build.integral(Reduction.MEAN, *self.parts._replace(body=body))

    def mean(self, node: Node, value: Node | None) -> Node:
        """The mean of node · value, where the value is the token's own."""
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise _Entangled
        if self.is_own(node):
            return self._integral(_times(node, value))
        if not self._varies(node):  # the mean of 1 is a fault where no token counts
            if value is None and self.parts.is_plain:
                return node
            return build.apply(ops.MULTIPLY, node, self._integral(value or build.constant(1)))
        if node.op in (ops.ADD, ops.SUBTRACT):
            return self._of_sum(node, value)
        if node.op in (ops.MULTIPLY, ops.DIVIDE):
            return self._of_product(node, value)
        varying = [place for place, argument in enumerate(node.args) if self._varies(argument)]
        if len(varying) > 1 or node.op.operand(varying[0]).linearity is not Linearity.ALONE:
            raise _Entangled
        inner = node.args[varying[0]]
        if node.op is ops.NEGATIVE or value is None or not value.shape:
            mean = self.mean(inner, value)
            if node.op is ops.NEGATIVE:
                return build.apply(ops.NEGATIVE, mean)
            return build.rebuild(node, [mean if argument is inner else argument for argument in node.args])
        if node.op is ops.MATMUL and not node.shape and len(value.shape) == 1 and self.is_own(inner):
            return self._integral(build.apply(ops.MULTIPLY, node, value))
        raise _Entangled

    def _of_product(self, node: Node, value: Node | None) -> Node:
        left, right = node.args
        assert isinstance(node.op, Primitive)
        if not self._varies(right):
            return build.apply(node.op, self.mean(left, value), right)
        if node.op is ops.DIVIDE and self.is_own(right):
            return self.mean(left, build.apply(ops.DIVIDE, value or build.constant(1), right))
        if node.op is ops.MULTIPLY and not self._varies(left):
            return build.apply(ops.MULTIPLY, left, self.mean(right, value))
        if node.op is ops.MULTIPLY and (self.is_own(left) or self.is_own(right)):
            own, other = (left, right) if self.is_own(left) else (right, left)
            return self.mean(other, _times(own, value))
        raise _Entangled

    def _of_sum(self, node: Node, value: Node | None) -> Node:
        left, right = node.args
        assert isinstance(node.op, Primitive)
        query, own = (right, left) if self._varies(left) else (left, right)
        if self._varies(query) or not self.is_own(own):
            return build.apply(node.op, self.mean(left, value), self.mean(right, value))
        # y − x is exact for near points however far out they lie, so both are first measured from the mean.
        if value is not None or self.parts.horizon is not ABSENT:
            raise _Entangled
        middle = self._integral(own)
        residue = self._integral(build.apply(ops.SUBTRACT, own, middle))
        rough = build.rebuild(node, [middle if side is own else side for side in node.args])
        return build.apply(ops.SUBTRACT if node.op is ops.SUBTRACT and own is right else ops.ADD, rough, residue)


def _times(node: Node, value: Node | None) -> Node:
    return node if value is None else build.apply(ops.MULTIPLY, node, value)
