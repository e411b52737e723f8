"""Rough counts of work, for choosing between two ways to a result. A size without a value is taken to be small."""

from __future__ import annotations

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import Shape, entries
from dia_runtime.ir.traits import Linearity, Primitive

_ROUTINE_CALL = 500  # what LAPACK takes for the smallest matrix


def entry_count(shape: Shape) -> int:
    count = entries(shape)
    return count if isinstance(count, int) else 1


def is_costly(node: Node) -> bool:
    """Whether each entry is a call of a function such as exp, and not an instruction or two."""
    return isinstance(node.op, Primitive) and node.op.library is not None


def is_routine(node: Node) -> bool:
    """Whether it factorises its first operand, a matrix, as `solve` and `eigvalsh` do."""
    op = node.op
    if not isinstance(op, Primitive) or op.entrywise or not op.rounds or op is ops.NORM or not node.args:
        return False
    return len(node.args[0].shape) == 2 and op.operand(0).linearity is Linearity.NONE


def operations(node: Node) -> int:
    """About how many a primitive takes."""
    if node.op is ops.MATMUL:
        return entry_count(node.args[0].shape) * entry_count(node.args[1].shape[1:])
    if is_routine(node):
        shape = node.args[0].shape
        return entry_count(shape) * min(entry_count((size,)) for size in shape) + _ROUTINE_CALL
    if node.op in (ops.INDEX, ops.SLICE, ops.AT, ops.TABLE):
        return entry_count(node.shape)
    return max(entry_count(other.shape) for other in (node, *node.args)) * (16 if is_costly(node) else 1)
