"""Blocks: what a pairwise integral or a loop computes inside, and what it takes from outside.

This is the hoisting: whatever doesn't vary over a binder's variables is computed before it, once. Token 0
makes no block. What varies over it is computed for all rows at once, wherever it is first needed, so a
table and the integrals that don't depend on a query share their work.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import attrs

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Integral, Loop, Node, bound, level
from dia_runtime.ir.walk import ordered


@attrs.frozen(eq=False)
class Block:
    """`inner` is in running order and leaves out the bound variables. `captures` are all else that the binder needs."""

    captures: tuple[Node, ...]
    inner: tuple[Node, ...]


_blocks: weakref.WeakKeyDictionary[Node, Block] = weakref.WeakKeyDictionary()


def is_pairwise(node: Node) -> bool:
    return node.op is ops.INTEGRAL and level(Integral.of(node).token) > 0


def has_block(node: Node) -> bool:
    return node.op in (ops.LOOP, ops.ODE, ops.RANGE, ops.JOINT) or is_pairwise(node)


def needs(node: Node) -> Sequence[Node]:
    """The nodes to compute before this one, in the scope where it stands."""
    return block_of(node).captures if has_block(node) else node.args


def block_of(binder: Node) -> Block:
    block = _blocks.get(binder)
    if block is None:
        variables = frozenset(bound(binder))
        roots = _loop_roots(Loop.of(binder)) if binder.op in (ops.LOOP, ops.ODE) else binder.args
        nodes = ordered(roots, lambda node: needs(node) if node.free & variables else ())
        block = _blocks[binder] = Block(
            tuple(node for node in nodes if not node.free & variables),
            tuple(node for node in nodes if node.free & variables and node not in variables),
        )
    return block


def _loop_roots(loop: Loop) -> tuple[Node, ...]:
    return (*loop.states, loop.start, loop.stop, *loop.initial, *loop.updates)
