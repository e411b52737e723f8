"""The values of nodes that read only literals and params, such as a count of steps, for use while compiling."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dia_runtime.arrays import Floats
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Node, value_of
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered


def static_value(root: Node, params: Mapping[str, object]) -> Floats | None:
    """In float64. None if the node reads anything else, or a param that has no value, or if a size isn't known."""
    values: dict[Node, Array] = {}
    for node in ordered([root]):
        operands = [values[argument] for argument in node.args]
        if not all(isinstance(size, int) for size in node.shape):
            return None
        if node.op is ops.CONSTANT:
            values[node] = value_of(node)[None]
        elif node.op is ops.PARAM and node.attribute in params:
            values[node] = np.asarray(params[node.attribute], np.float64)[None]
        elif node.op is ops.PARAM and operands:
            values[node] = operands[0]
        elif isinstance(node.op, Primitive):
            with np.errstate(all="ignore"):
                values[node] = np.asarray(node.op.array(np, node, *operands), np.float64)
        else:
            return None
    return np.asarray(values[root][0])
