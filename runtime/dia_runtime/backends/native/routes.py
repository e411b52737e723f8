"""Cuts a running order into kernels and what lies between them. What is worked out is kept for the orders used last."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TypeAlias

import attrs

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, is_pairwise, needs
from dia_runtime.ir.cost import is_routine, operations
from dia_runtime.ir.node import CONTEXT, Kind, Loop, Node, bound, make
from dia_runtime.ir.order import Order
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.chains import chains
from dia_runtime.kernels.region import Region, varying_with
from dia_runtime.kernels.support import (
    joint_obstacle,
    loop_ends,
    loop_obstacle,
    node_obstacle,
    pairwise_obstacle,
    row_carriers,
    within,
)

_KEPT = 512
_NARROW_MEAN = 8

Step: TypeAlias = Node | Region | tuple[Node, ...]
"""A node, a chain, or pairwise integrals that don't need each other."""

Steps: TypeAlias = tuple[tuple[Step, tuple[Node, ...]], ...]
"""Each with the nodes that can be let go after it."""


@attrs.frozen
class Route:
    """After the steps `before`, either the one kernel of `whole` or the steps `instead` finish the order."""

    before: Steps
    whole: Region | None = None
    instead: Steps = ()


def joint(nodes: Sequence[Node]) -> list[Node]:
    """The nodes of a running order that become one kernel: all that no obstacle needs, if that is worth it."""
    if any(node.depth > 1 for node in nodes):  # a loop inside an integrand that is on arrays
        return []
    ends = set(loop_ends(within(nodes)))
    given = set(nodes)
    hindered = [node for node in nodes if node in ends or node_obstacle(node)]
    before = set(ordered(hindered, lambda node: needs(node) if node in given else ()))
    rest = [node for node in nodes if node not in before]
    is_step = any(variable.op is ops.STATE for node in rest for variable in node.free)
    is_narrow = len(rest) > 2 and not any(node.op is ops.MATMUL for node in hindered)
    is_worth = any(is_pairwise(node) or node.op is ops.LOOP for node in rest) or (is_step and is_narrow)
    # The closed form of an affine loop takes two means of narrow rows, and must not be slower than that loop.
    means = [node for node in rest if node.op is ops.INTEGRAL and operations(node) <= _NARROW_MEAN]
    is_worth = is_worth or (is_narrow and len(means) > 1)
    is_worth = is_worth or any(node.depth and is_routine(node) for node in rest)  # a call of LAPACK for each row
    return rest if is_worth and not joint_obstacle(rest) else []


@lru_cache(_KEPT)
def route_of(order: Order) -> Route:
    nodes = [node for node, _ in order]
    kept = set(nodes).difference(node for _, spent in order for node in spent)
    rest = joint(nodes)
    if not rest:
        return Route(_steps(nodes, kept))
    inside = set(rest)
    given = {operand for node in rest for operand in needs(node)} - inside
    whole = Region([node for node in rest if node in kept], given)
    return Route(_steps([node for node in nodes if node not in inside], kept | given), whole, _steps(rest, kept))


def _steps(nodes: Sequence[Node], kept: Collection[Node]) -> Steps:
    chain_of = {node: chain for chain in chains(nodes, kept) for node in chain.nodes}
    waves: dict[Node, int] = {}  # odd for pairwise integrals
    for node in nodes:
        wave = max([waves[other] + is_pairwise(other) for other in needs(node) if other in waves], default=0)
        waves[node] = wave + is_pairwise(node)
    steps: list[Step] = []
    for node in sorted(nodes, key=waves.__getitem__):
        if is_pairwise(node):
            earlier = (
                steps.pop() if steps and isinstance(steps[-1], tuple) and waves[steps[-1][0]] == waves[node] else ()
            )
            assert isinstance(earlier, tuple)
            steps.append((*earlier, node))
        elif node not in chain_of:
            steps.append(node)
        elif node in chain_of[node].roots:
            steps.append(chain_of[node])
    pending = {node for node in nodes if node not in chain_of or node in chain_of[node].roots}.difference(kept)
    steps_back = []
    for step in reversed(steps):
        members = step.nodes if isinstance(step, Region) else step if isinstance(step, tuple) else (step,)
        spent = pending.intersection(operand for node in members for operand in needs(node))
        pending -= spent
        steps_back.append((step, tuple(spent)))
    return tuple(reversed(steps_back))


@lru_cache(_KEPT)
def region_of(binder: Node, known_carrier: Node | None = None) -> Region | None:
    """The region of one pairwise integral or loop, or None. Given its rows' carrier, it ignores faults in padding."""
    if pairwise_obstacle(binder) if is_pairwise(binder) else loop_obstacle(binder):
        return None
    return Region([binder], [*block_of(binder).captures, *filter(None, [known_carrier])])


# What stands for the ends of a stage's loop and for its first table, so that one kernel runs any stretch of it.
FIRST, LAST = make(ops.HOLE, attribute="first step"), make(ops.HOLE, attribute="last step")


def resumed(state: Node) -> Node:
    return make(ops.POINTS, (CONTEXT,), state.shape, "the table so far", Kind.TABLE)


@lru_cache(_KEPT)
def stretch_of(node: Node, observables: tuple[Node, ...]) -> Region | None:
    """The region for some steps of a stage's loop. The observables are in terms of its state."""
    loop = Loop.of(node)
    (state,) = loop.states
    stretch = make(ops.LOOP, (loop.step, state, FIRST, LAST, resumed(state), *loop.updates), node.shape, 1, Kind.TABLE)
    observing = varying_with(observables, bound(node))
    if loop_obstacle(node) or any(map(node_obstacle, observing)) or joint_obstacle(list(observing)):
        return None
    if loop_ends(within(observing)) or row_carriers([node, *observing]) != {CONTEXT}:
        return None
    return Region([stretch], block_of(stretch).captures, observables)
