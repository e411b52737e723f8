"""Replaces groups of like pairwise integrals, for the passes that make one integral of several."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from dia_runtime.ir import build
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import Node
from dia_runtime.ir.walk import ordered


def in_groups(
    root: Node,
    likeness: Callable[[Node], Hashable | None],
    together: Callable[[list[Node]], Sequence[Node]],
    least: int,
) -> Node:
    """Groups the nodes of equal `likeness`, where that isn't None. No member of a group depends on another.

    `together` gives a replacement for each member of a group that has at least `least` of them.
    """
    order = ordered([root])
    heights: dict[Node, int] = {}  # the most pairwise integrals on a path down from the node
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in order:
        heights[node] = max((heights[argument] for argument in node.args), default=0) + is_pairwise(node)
        if (key := likeness(node)) is not None:
            groups[key, heights[node]].append(node)
    group_of = {member: group for group in groups.values() if len(group) >= least for member in group}
    if not group_of:
        return root
    done: dict[Node, Node] = {}

    def rebuilt(node: Node) -> Node:
        return build.rebuild(node, [done[argument] for argument in node.args])

    for node in sorted(order, key=heights.__getitem__):
        if node not in group_of:
            done[node] = rebuilt(node)
        elif node not in done:
            done.update(zip(group_of[node], together([*map(rebuilt, group_of[node])]), strict=True))
    return done[root]
