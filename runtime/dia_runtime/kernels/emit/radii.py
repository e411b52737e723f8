"""Compares a norm with a number without taking the root, which would be most of the work of a ball.

The squares decide wherever they are not close. Elsewhere the norm is taken, so a point on the radius stays on it.
"""

from __future__ import annotations

import math

from dia_runtime.ir import operations as ops
from dia_runtime.ir.cost import entry_count
from dia_runtime.ir.node import Node
from dia_runtime.kernels.emit import entrywise, primitives
from dia_runtime.kernels.emit.arrays import Tensor
from dia_runtime.kernels.emit.code import Value
from dia_runtime.kernels.emit.elements import FLOAT32
from dia_runtime.kernels.support import UNROLLED


def compared_norm(node: Node) -> tuple[Node, Node] | None:
    """The norm and the radius, if the node compares two such numbers for each pair."""
    if node.op in (ops.LESS, ops.LESS_EQUAL) and not node.shape:
        for norm, radius in (node.args, node.args[::-1]):
            is_short = norm.op is ops.NORM and entry_count(norm.args[0].shape) <= UNROLLED
            if is_short and radius.depth < norm.depth == 2 and norm.precision is node.precision:
                return norm, radius
    return None


def compare(node: Node, norm: Node, vector: Tensor, radius: Value) -> Value:
    code, radius, square = vector.code, radius.to(vector.element), primitives.sum(norm, vector)[()]
    margin, largest = (2.0**-20, 2.0**50) if vector.element is FLOAT32 else (2.0**-49, 2.0**480)
    limit = ((radius > 1 / largest) & (radius < largest)).where(radius * radius, math.nan)
    is_inside, is_outside = square < limit * (1 - margin), square > limit * (1 + margin)
    holds, fails = (is_inside, is_outside) if norm is node.args[0] else (is_outside, is_inside)

    def exactly() -> tuple[Value, Value]:
        length = primitives.length(norm, square, vector)
        operands = [length if operand is norm else radius for operand in node.args]
        return entrywise.verdict(entrywise.apply(node, operands, vector.element))

    return entrywise.truth_of(square, *code.unless((holds | fails).across("and"), (holds, fails), exactly))
