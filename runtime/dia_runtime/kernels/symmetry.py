"""Finds the means whose body is even or odd when query and token change places, as most forces are.

A kernel then computes each pair once, for both of its points.
"""

from __future__ import annotations

import math

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, is_pairwise
from dia_runtime.ir.cost import is_costly
from dia_runtime.ir.node import Integral, Node, Reduction, carrier_of, level, number_of, tokens
from dia_runtime.ir.size import known
from dia_runtime.ir.traits import Linearity, Parity, Primitive
from dia_runtime.kernels.support import UNROLLED

_WIDEST_BODY = 4
_SLOW = (ops.DIVIDE, ops.SQRT, ops.NORM)  # instructions that take as long as a costly function


def parity(integral: Node) -> int | None:
    """1 or −1 for a mean without clauses over its own rows, if the body has that parity and is worth the trouble."""
    if not is_pairwise(integral) or integral.attribute is not Reduction.MEAN:
        return None
    parts = Integral.of(integral)
    if not parts.is_plain or math.prod(known(integral.shape)) > _WIDEST_BODY:
        return None
    if set(map(carrier_of, tokens(integral))) != {carrier_of(integral)}:
        return None
    block = block_of(integral)
    paired = [node for node in block.inner if isinstance(node.op, Primitive)]
    is_slow = any(node.op in _SLOW or is_costly(node) for node in paired)
    if not is_slow or any(math.prod(known(node.shape)) > UNROLLED for node in block.inner):
        return None
    signs: dict[Node, int | None] = {node: 1 for node in block.captures if not node.depth}
    for node in paired:
        signs[node] = _sign(node, [signs.get(operand) for operand in node.args])
    return signs.get(parts.body)


def _sign(node: Node, signs: list[int | None]) -> int | None:
    assert isinstance(node.op, Primitive)
    if len(node.args) == 2 and (_mirrors(*node.args) or _mirrors(*node.args[::-1])):
        is_dot = node.op is ops.MATMUL and not node.shape
        return -1 if node.op is ops.SUBTRACT else 1 if node.op.commutes or is_dot else None
    if None in signs:
        return None
    odd = [node.op.operand(k) for k, sign in enumerate(signs) if sign == -1]
    if all(operand.parity is not Parity.NONE for operand in odd):
        return -1 if sum(operand.parity is Parity.ODD for operand in odd) % 2 else 1
    if 1 not in signs and node.op.operand(0).linearity is Linearity.JOINT:
        return -1
    if node.op is ops.POWER and (exponent := number_of(node.args[1])) is not None and exponent.is_integer():
        return -1 if exponent % 2 else 1
    if node.op is ops.SELECT and signs[0] == 1:
        branches = zip(node.args[1:], signs[1:], strict=True)
        return -1 if all(sign == -1 or _is_zero(branch) for branch, sign in branches) else None
    return None


def _is_zero(node: Node) -> bool:
    return node.op is ops.CONSTANT and not any(node.attribute)


def _mirrors(of_query: Node, of_token: Node) -> bool:
    """Whether the two are one term, of the query and of the token."""
    if of_token.op not in (ops.AT, ops.POSITION) or not level(of_token.args[-1]) or of_query.depth != 1:
        return False
    if of_query.op == of_token.op and of_query.args[:-1] == of_token.args[:-1]:
        return True
    return of_token.op is ops.AT and of_token.args[0].op is ops.TABLE and of_token.args[0].args[1] is of_query
