"""What a kernel can hold, and why not the rest. A size without a value is taken to be small."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, has_block, is_pairwise
from dia_runtime.ir.cost import entry_count, is_routine, operations
from dia_runtime.ir.node import Kind, Loop, Node, Reduction, bound, carrier_of, level, number_of, tokens
from dia_runtime.ir.plan import Reach, plan_of
from dia_runtime.ir.traits import Primitive

UNROLLED = 12  # arrays of up to this many entries are written out, and larger ones are loops
LONG_ROW = 1024  # a sum of more entries is taken in float64
MOST_TOP = 256  # keys that a kernel keeps for each query
_PAIR_ENTRIES = 2**16  # a tile holds 64 of each
_ROW_ENTRIES = 4096
_ROW_PRODUCT = 128 * 128  # larger products are faster on BLAS
_SERIAL_PRODUCT = 16**3
_LARGEST_ROUTINE = 17**3, 33**3  # for one matrix, and for one in each row
_PAIR_NODES = 1500
_NODES = 500  # these bound the time that LLVM takes
_INTEGRALS = 6

_NAMES = {
    ops.ODE: "an ode",
    ops.CLOUD: "a cloud that changes",
    ops.WEIGHED: "a cloud that changes",
    ops.JOINT: "top, a quantile or count over several for",
    ops.ROWS: "a cloud that changes",
    ops.RANDOM: "a random draw",
}


def within(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and all in their blocks."""
    stack = list(nodes)
    while stack:
        yield (node := stack.pop())
        if has_block(node):
            stack.extend(block_of(node).inner)


def _own_obstacle(node: Node) -> str | None:
    if isinstance(node.op, Primitive):
        if not node.op.native:
            return f"it holds {_NAMES.get(node.op, node.op)}"
    elif node.op is ops.INTEGRAL:
        if level(plan_of(node).token) > 1:
            return "it has three bodies"
        if plan_of(node).reach is Reach.BY_TOKEN:
            return "its mask depends on the token"
        if node.attribute in (Reduction.QUANTILE, Reduction.LIST):
            return f"it holds a {node.attribute}"
        if (number_of(plan_of(node).parts.top) or 0) > MOST_TOP:
            return f"its top keeps more than {MOST_TOP} tokens"
    elif node.op is ops.LOOP:
        loop = Loop.of(node)
        inner = list(within(block_of(node).inner))
        if len(loop.states) > 1 or (node.kind is not Kind.TABLE and any(map(_is_collective, inner))):
            return "it moves a point beside a measure"
        if tokens(loop.start) or tokens(loop.stop) or any(end.free & set(bound(node)) for end in loop_ends(inner)):
            return "the length of a loop in it varies"
    elif node.op not in (ops.AT, ops.POSITION, ops.TABLE):
        return f"it holds {_NAMES.get(node.op, node.op)}"
    if any(other.kind is Kind.TABLE and other.depth for other in (node, *node.args)):
        return "it moves a measure for each query"
    if any(entry_count(other.shape) == 0 for other in (node, *node.args)):
        return "it holds an empty array"
    return (
        f"it holds an array of more than {_PAIR_ENTRIES} entries" if entry_count(node.shape) > _PAIR_ENTRIES else None
    )


def _is_collective(node: Node) -> bool:
    return node.kind is Kind.TABLE or (node.op is ops.INTEGRAL and not is_pairwise(node))


def loop_ends(nodes: Iterable[Node]) -> list[Node]:
    return [end for node in nodes if node.op is ops.LOOP for end in (Loop.of(node).start, Loop.of(node).stop)]


def pairwise_obstacle(integral: Node) -> str | None:
    """Why a pairwise integral can have no kernel, or None if it can."""
    inner = list(within(block_of(integral).inner))
    if any(node.op is ops.INTEGRAL for node in inner):
        return "it has three bodies"
    if any(node.kind is Kind.TABLE for node in inner) or tokens(carrier_of(integral)):
        return "it moves a measure for each query"
    if len(inner) > _PAIR_NODES:
        return f"it has more than {_PAIR_NODES} operations"
    if any(end.op is not ops.CONSTANT and end not in block_of(integral).captures for end in loop_ends(inner)):
        return "the length of a loop in it varies"
    return next(filter(None, map(_own_obstacle, (integral, *inner))), None)


def node_obstacle(root: Node) -> str | None:
    """Why a node can't share a kernel with its neighbours."""
    for node in within([root]):
        if reason := pairwise_obstacle(node) if is_pairwise(node) else _own_obstacle(node):
            return reason
        if node.depth < 2 and entry_count(node.shape) > _ROW_ENTRIES:
            return "its arrays are too wide"
        if node.depth < 2 and operations(node) > (_ROW_PRODUCT if node.depth else _SERIAL_PRODUCT):
            if node.op is ops.MATMUL and node.shape:
                return "its matrix products are faster on BLAS"
            if is_routine(node) and operations(node) > _LARGEST_ROUTINE[node.depth]:
                return f"its {node.op} is faster on LAPACK"
    return None


def row_carriers(nodes: Iterable[Node]) -> set[Node]:
    """The carriers over whose rows the nodes are computed."""
    carriers: set[Node] = set()
    for node in within(nodes):
        carriers.update(carrier_of(token) for token in tokens(node) if not level(token))
        if _is_collective(node):
            carriers.add(carrier_of(node))
    return carriers


def joint_obstacle(nodes: list[Node]) -> str | None:
    """Why nodes that have no obstacle each can't be one kernel."""
    inside = list(within(nodes))
    if len(inside) > _NODES or sum(map(is_pairwise, inside)) > _INTEGRALS:
        return "it is too long for one kernel"
    return "it moves several measures" if len(row_carriers(nodes)) > 1 else None


def loop_obstacle(loop: Node) -> str | None:
    return node_obstacle(loop) or joint_obstacle([loop])
