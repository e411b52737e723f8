"""Walks over the graph. None recurses, since a chain of thousands of maps is as deep as it is long."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from dia_runtime.ir.node import Node


def ordered(roots: Iterable[Node], below: Callable[[Node], Sequence[Node]] = lambda node: node.args) -> list[Node]:
    """Each node that the roots reach, once, after all those `below` it."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend([(child, False) for child in reversed(below(node)) if child not in seen])
    return order
