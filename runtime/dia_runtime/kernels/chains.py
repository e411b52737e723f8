"""Finds the chains of entrywise work on wide rows, such as a layer norm, that are worth one pass over memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import IN_ORDER
from dia_runtime.ir.block import needs
from dia_runtime.ir.cost import is_costly
from dia_runtime.ir.node import Kind, Node, Precision, number_of
from dia_runtime.ir.size import known
from dia_runtime.ir.traits import Jump, Primitive
from dia_runtime.kernels.region import Region

WIDE = 64
_WIDEST = 2**14  # NumPy sums longer rows more exactly
_LONGEST = 100
REDUCTIONS = (ops.SUM, ops.NORM, ops.MATMUL, ops.LARGEST, ops.SMALLEST)  # those that `rowwise.py` can write


class Chain(Region):
    """A region of vectors of one width, and of numbers. Its lanes run along a row."""


def _width(node: Node) -> int | None:
    """That of the vectors that a link of a chain works on, 0 if it has none, and None for any other node."""
    if not isinstance(node.op, Primitive) or node.depth != 1 or node.precision is not Precision.RUN:
        return None
    primitive, shape = node.op, max((other.shape for other in (node, *node.args)), key=len)
    is_link = (primitive.entrywise and primitive.native) or (node.op in REDUCTIONS and not node.shape)
    # These are left to NumPy, which keeps whole numbers whole.
    is_brittle = primitive.operand(0).jump is Jump.EXACT or (node.op is ops.POWER and number_of(node.args[1]) is None)
    if (
        not is_link
        or is_brittle
        or node.attribute == IN_ORDER
        or len(shape) > 1
        or node.kind is Kind.TRUTH
        or node.op is ops.SELECT
    ):
        return None
    return 0 if not shape else known(shape)[0] if WIDE <= known(shape)[0] <= _WIDEST else None


def chains(nodes: Sequence[Node], kept: Collection[Node]) -> list[Chain]:
    """Each has one result; nothing else in it is `kept`, or needed elsewhere. The nodes are in running order."""
    users: dict[Node, set[Node | None]] = defaultdict(set)  # the results of the chains that need a node
    links: dict[Node, list[Node]] = {}
    for node in reversed(nodes):
        width, result = _width(node), None
        if width is not None:
            (user,) = users[node] if len(users[node]) == 1 and node not in kept else (None,)
            if user is not None and width in (0, _width(user)) and len(links[user]) < _LONGEST:
                links[result := user].append(node)
            elif node.shape:
                links[result := node] = [node]
        for operand in needs(node):
            users[operand].add(result)
    return [
        Chain([result], {operand for node in chain for operand in node.args}.difference(chain))
        for result, chain in links.items()
        if sum(bool(_width(node)) for node in chain) > 1 or is_costly(result)
    ]
