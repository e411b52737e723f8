"""Writes out the steps of loops, since the reverse sweep needs every state and a loop keeps only its last."""

from __future__ import annotations

from collections.abc import Callable

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Loop, Node
from dia_runtime.ir.walk import ordered


def unrolled(root: Node, variable: Node, steps_of: Callable[[Node], range]) -> Node:
    """Each loop that varies over the variable, unless its ends wait for a loop around the root."""

    def rule(node: Node) -> Node:
        if node.op is not ops.LOOP or variable not in node.free:
            return node
        loop = Loop.of(node)
        if loop.start.free or loop.stop.free:
            return node
        states = loop.initial
        for step in steps_of(node):
            values = {loop.step: build.constant(step), **dict(zip(loop.states, states, strict=True))}
            states = tuple(build.substitute(update, values) for update in loop.updates)
        return states[-1]

    # An inner loop may come to vary over the variable, or to have its ends, only once the outer one is gone.
    while (result := build.rewrite([root], rule)[0]) is not root:
        root = result
    return root


def size_of_step(loop: Node) -> int:
    """How many nodes each step adds."""
    parts = Loop.of(loop)
    variables = {parts.step, *parts.states}
    return len(ordered(parts.updates, lambda node: () if variables.isdisjoint(node.free) else node.args))
