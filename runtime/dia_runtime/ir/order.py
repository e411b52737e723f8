"""Running orders, with the point at which each value can be let go."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from typing import TypeAlias

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, has_block, needs
from dia_runtime.ir.node import CONTEXT, DEPTH, SEED, SEEN, SITES, Kind, Node
from dia_runtime.ir.walk import ordered

Order: TypeAlias = tuple[tuple[Node, tuple[Node, ...]], ...]

_block_orders: weakref.WeakKeyDictionary[Node, Order] = weakref.WeakKeyDictionary()


def _with_lifetimes(order: Sequence[Node], kept: Collection[Node]) -> Order:
    pending = set(order).difference(kept)
    steps = []
    for node in reversed(order):
        spent = pending.intersection(needs(node))
        pending -= spent
        steps.append((node, tuple(spent)))
    return tuple(reversed(steps))


def running_order(roots: Sequence[Node], given: Collection[Node] = ()) -> Order:
    order = ordered(roots, lambda node: () if node in given else needs(node))
    return _with_lifetimes([node for node in order if node not in given], set(roots))


def block_order(binder: Node) -> Order:
    if binder not in _block_orders:
        _block_orders[binder] = _with_lifetimes(block_of(binder).inner, set(binder.args))
    return _block_orders[binder]


def prologue(roots: Sequence[Node]) -> list[Node]:
    """The largest parts that read only params and memories."""
    moving = {CONTEXT, DEPTH, SEED, SEEN, SITES}
    nodes = ordered(roots, lambda node: needs(node) if node.free & moving else ())
    return [node for node in nodes if not node.free & moving]


def can_tile(binder: Node) -> bool:
    """False where a block works on whole tables (a context-reading flow inside an integrand), which no tile can."""
    return not any(
        node.kind is Kind.TABLE
        or (node.op is ops.INTEGRAL and not has_block(node))
        or (has_block(node) and not can_tile(node))
        for node in block_of(binder).inner
        if not node.op.variable
    )
