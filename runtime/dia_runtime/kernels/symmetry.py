"""Finds the means whose body is even or odd when query and token change places, as most forces are.

A kernel then computes each pair once, for both of its points.
"""

from __future__ import annotations

import math

from dia_runtime.ir.block import block_of, is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Node, carrier_of, level, number_of, tokens
from dia_runtime.ir.operations import PRIMITIVES
from dia_runtime.ir.size import known
from dia_runtime.kernels.integrand import UNROLLED

_WIDEST_BODY = 4
_COSTLY = ("divide", "sqrt", "norm")

_COMMUTING = ("add", "multiply", "maximum", "minimum", "equal", "not_equal")
_ADDING = ("add", "subtract", "concat", "array")
_MULTIPLYING = ("multiply", "divide", "matmul", "outer")
_ODD = ("negative", "sin", "tanh", "erf", "sign", "sum", "reshape", "transpose", "diag", "fill")
_EVEN = ("abs", "cos", "norm")


def parity(integral: Node) -> int | None:
    """1 or −1 for a mean without clauses over its own rows, if the body has that parity and is worth the trouble."""
    if not is_pairwise(integral) or integral.attribute != "mean":
        return None
    token, body, *clauses = Integral(*integral.args)
    if any(clause is not ABSENT for clause in clauses) or math.prod(known(body.shape)) > _WIDEST_BODY:
        return None
    if set(map(carrier_of, tokens(integral))) != {carrier_of(token)}:
        return None
    block = block_of(integral)
    paired = [node for node in block.inner if node.op in PRIMITIVES]
    is_costly = any(node.op in _COSTLY or PRIMITIVES[node.op].library for node in paired)
    if not is_costly or any(math.prod(known(node.shape)) > UNROLLED for node in block.inner):
        return None
    signs: dict[Node, int | None] = {node: 1 for node in block.captures if not node.depth}
    for node in paired:
        signs[node] = _sign(node, [signs.get(operand) for operand in node.args])
    return signs.get(body)


def _sign(node: Node, signs: list[int | None]) -> int | None:
    if len(node.args) == 2 and (_mirrors(*node.args) or _mirrors(*node.args[::-1])):
        is_dot = node.op == "matmul" and not node.shape
        return -1 if node.op == "subtract" else 1 if node.op in _COMMUTING or is_dot else None
    if None in signs:
        return None
    if -1 not in signs or node.op in _EVEN:
        return 1
    if node.op in _MULTIPLYING:
        return 1 if signs[0] == signs[1] else -1
    if node.op in _ODD or (node.op in _ADDING and 1 not in signs) or (node.op in ("index", "slice") and signs[1] == 1):
        return -1
    if node.op == "power" and (exponent := number_of(node.args[1])) is not None and exponent.is_integer():
        return -1 if exponent % 2 else 1
    if node.op == "select" and signs[0] == 1:
        branches = zip(node.args[1:], signs[1:], strict=True)
        return -1 if all(sign == -1 or _is_zero(branch) for branch, sign in branches) else None
    return None


def _is_zero(node: Node) -> bool:
    return node.op == "constant" and not any(node.attribute)


def _mirrors(of_query: Node, of_token: Node) -> bool:
    """Whether the two are one term, of the query and of the token."""
    if of_token.op not in ("at", "position") or not level(of_token.args[-1]) or of_query.depth != 1:
        return False
    if of_query.op == of_token.op and of_query.args[:-1] == of_token.args[:-1]:
        return True
    return of_token.op == "at" and of_token.args[0].op == "table" and of_token.args[0].args[1] is of_query
