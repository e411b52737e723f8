"""norm(v)^2 = dot(v, v), which takes no root, and has a gradient at 0."""

from __future__ import annotations

from dia.passes.simplify.rewriting import reordered
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, number_of


def without_roots(root: Node) -> Node:
    return reordered(root, _square)


def _square(node: Node) -> Node:
    if node.op is ops.POWER and number_of(node.args[1]) == 2:
        base = node.args[0]
        if base.op is ops.NORM and len(base.args[0].shape) == 1:
            return build.apply(ops.MATMUL, base.args[0], base.args[0])
    return node
