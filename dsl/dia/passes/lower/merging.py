"""Pairwise integrals with the same clauses share one pass: (∫a, ∫b) = ∫(a, b)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction
from dia_runtime.ir.size import Size
from dia_runtime.ir.walk import ordered


def merged(root: Node) -> Node:
    order = ordered([root])
    # Integrals of one height don't depend on each other.
    heights: dict[Node, int] = {}
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in order:
        heights[node] = max((heights[argument] for argument in node.args), default=0) + is_pairwise(node)
        if _may_join(node):
            parts = Integral.of(node)
            groups[node.attribute, parts._replace(body=ABSENT), node.free, node.precision, heights[node]].append(node)
    group_of = {member: group for group in groups.values() if len(group) > 1 for member in group}
    if not group_of:
        return root
    done: dict[Node, Node] = {}
    for node in sorted(order, key=heights.__getitem__):
        if node in group_of and node not in done:
            done.update(_shared(group_of[node], done))
        elif node not in done:
            done[node] = build.rebuild(node, [done[argument] for argument in node.args])
    return done[root]


def _may_join(node: Node) -> bool:
    if not is_pairwise(node) or len(node.shape) > 1 or node.attribute is Reduction.LIST:
        return False
    return Integral.of(node).otherwise is Integral.of(node).order is ABSENT


def _shared(group: list[Node], done: dict[Node, Node]) -> dict[Node, Node]:
    body = build.apply(ops.CONCAT, *[done[Integral.of(member).body] for member in group])
    shared = Integral(*[done[argument] for argument in group[0].args])
    whole = build.integral(group[0].attribute, *shared._replace(body=body))
    parts: dict[Node, Node] = {}
    start: Size = 0
    for member in group:
        if member.shape:
            parts[member] = build.apply(ops.SLICE, whole, build.size(start), shape=member.shape, attribute=(0, 1))
        else:
            parts[member] = build.apply(ops.INDEX, whole, build.size(start), attribute=0)
        start = start + (member.shape[0] if member.shape else 1)
    return parts
