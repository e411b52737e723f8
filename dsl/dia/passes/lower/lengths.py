"""A sum of squares overflows or underflows long before its root does, and x / ∞ = 0 hides that.

So sqrt(dot(v, v)) becomes norm(v), which scales v where it must, and likewise the sqrt(mean(v^2) + ε) of a layer norm.
Where a sum of squares is itself a divisor, its overflow becomes a fault. Pairs are spared all but the first.
"""

from __future__ import annotations

import math

from dia.passes.simplify.rewriting import reordered
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, number_of
from dia_runtime.ir.plan import product_of


def with_safe_lengths(root: Node) -> Node:
    return reordered(root, _safe)


def _safe(node: Node) -> Node:
    exponent = 0.5 if node.op is ops.SQRT else number_of(node.args[1]) if node.op is ops.POWER else None
    if exponent in (0.5, -0.5) and not node.shape and (root := _root(node.args[0])):
        return root if exponent == 0.5 else build.apply(ops.DIVIDE, build.constant(1), root)
    if node.op is ops.DIVIDE and node.depth < 2 and _root(divisor := node.args[1]):
        guarded = build.apply(ops.ADD, divisor, build.apply(ops.MULTIPLY, build.constant(0), divisor))
        return build.rebuild(node, [node.args[0], guarded])
    return node


def _root(node: Node) -> Node | None:
    """The root of a sum of squares, with or without a further term."""
    if node.op is ops.ADD and node.depth < 2 and not node.shape:
        for squares, term in node.args, node.args[::-1]:
            if length := _length(squares):
                return build.apply(ops.SOFTENED, length, term)
    return _length(node)


def _length(node: Node) -> Node | None:
    """That of a positive multiple of a sum of squares."""
    core, factors, divisors, sign = product_of(node, lambda number: (number_of(number) or 0) > 0, lambda _: True)
    if core.op is ops.SUM and core.args[0].shape:
        core = core.args[0]
    elif core.op is not ops.MATMUL or core.shape:
        return None
    is_square = core.op in (ops.MATMUL, ops.MULTIPLY) and core.args[0] is core.args[1]
    if sign < 0 or not (is_square or (core.op is ops.POWER and number_of(core.args[1]) == 2)):
        return None
    if core.op is ops.MATMUL and core.shape:  # the sum of a product of matrices
        return None
    length = build.apply(ops.NORM, core.args[0])
    above, below = (math.prod(number_of(number) or 1 for number in numbers) for numbers in (factors, divisors))
    return length if above == below else build.apply(ops.MULTIPLY, length, build.constant(math.sqrt(above / below)))
