"""The coefficients of affine maps, as expressions in the params: numbers, diagonals and matrices."""

from __future__ import annotations

import attrs

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import Shape, Size


class NotWorthIt(Exception):
    """The map isn't affine, or its coefficients would cost more than they save."""


@attrs.frozen
class Coefficient:
    """unit · I + rest. They are kept apart so that the h of x + h·v keeps its digits. A vector is a diagonal."""

    unit: int = 0
    rest: Node | None = None

    @property
    def is_matrix(self) -> bool:
        return self.rest is not None and len(self.rest.shape) == 2

    def node(self) -> Node:
        if self.rest is None:
            return build.constant(self.unit)
        return _sum(build.constant(self.unit), self.rest) if self.unit else self.rest

    def matrix(self, width: Size) -> Node:
        """`width` is that of the points that it multiplies."""
        return _as_matrix(self.node(), width)

    def __add__(self, other: Coefficient) -> Coefficient:
        rest = _sum(self.rest, other.rest) if self.rest and other.rest else self.rest or other.rest
        return Coefficient(self.unit + other.unit, rest)

    def __neg__(self) -> Coefficient:
        return Coefficient(-self.unit, self.rest and build.apply(ops.NEGATIVE, self.rest))

    def after(self, earlier: Coefficient, largest: float) -> Coefficient:
        """The product. `largest` bounds the sizes of two matrices that are multiplied."""
        if ZERO in (self, earlier) or ONE in (self, earlier):
            return ZERO if ZERO in (self, earlier) else earlier if self == ONE else self
        if self.unit == earlier.unit == 1 and self.rest and earlier.rest:
            both = _product(self.rest, earlier.rest, largest)
            return Coefficient(1, _sum(_sum(self.rest, earlier.rest), both))
        return Coefficient(0, _product(self.node(), earlier.node(), largest))

    def absolute(self) -> Coefficient:
        return self if self == ONE else Coefficient(0, build.apply(ops.ABS, self.node()))

    def shaped(self, shape: Shape) -> Node:
        """As an array of that shape, which is at least as wide as its own."""
        return self.matrix(shape[1]) if len(shape) == 2 else build.filled(self.node(), shape)

    def times(self, vector: Node) -> Node:
        if self == ONE:
            return vector
        return build.apply(ops.MATMUL if self.is_matrix else ops.MULTIPLY, self.node(), vector)


ZERO, ONE = Coefficient(), Coefficient(1)


def check_small(largest: float, *sizes: Size) -> None:
    if any(isinstance(size, int) and size > largest for size in sizes):
        raise NotWorthIt


def _as_matrix(node: Node, width: Size) -> Node:
    return node if len(node.shape) == 2 else build.apply(ops.DIAG, build.filled(node, (width,)))


def _sum(a: Node, b: Node) -> Node:
    widest = max(a.shape, b.shape, key=len)
    return build.apply(ops.ADD, *[_as_matrix(side, widest[1]) if len(widest) == 2 else side for side in (a, b)])


def _product(a: Node, b: Node, largest: float) -> Node:
    widest = max(a.shape, b.shape, key=len)
    if len(widest) < 2 or not a.shape or not b.shape:
        return build.apply(ops.MULTIPLY, a, b)
    check_small(largest, *a.shape, *b.shape)
    return build.apply(ops.MATMUL, _as_matrix(a, a.shape[-1]), _as_matrix(b, b.shape[0]))
