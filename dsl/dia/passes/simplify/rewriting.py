"""Rewrites that change rounding, kept away from where a last digit decides a result."""

from __future__ import annotations

from collections.abc import Callable

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, bound
from dia_runtime.ir.traits import Jump
from dia_runtime.ir.walk import ordered


def smooth_args(node: Node) -> tuple[Node, ...]:
    """The arguments that may be rounded differently: `a` in a[i], but not `i`, nor anything in floor(…)."""
    return tuple(argument for k, argument in enumerate(node.args) if node.op.operand(k).jump is Jump.NEVER)


def rebuilt(node: Node, done: dict[Node, Node]) -> Node:
    """The node with its smooth arguments replaced."""
    args = [done[x] if node.op.operand(k).jump is Jump.NEVER else x for k, x in enumerate(node.args)]
    return build.rebuild(node, args)


def reordered(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Applies the rule from the leaves up, but not under `floor`, a comparison or an index."""
    done: dict[Node, Node] = {}
    for node in ordered([root], smooth_args):
        done[node] = rule(rebuilt(node, done))
    return done[root]


def deciding(root: Node) -> frozenset[Node]:
    """The variables whose last digit may decide a result."""
    strict = [
        x for node in ordered([root]) for k, x in enumerate(node.args) if node.op.operand(k).jump is not Jump.NEVER
    ]
    return frozenset().union(*{argument.free for argument in strict})


def reordered_with_loops(root: Node, rule: Callable[[Node], Node]) -> Node:
    """As `reordered`, and also not in or before a loop whose next step looks at the last digits of its state."""
    brittle = {variable for variable in deciding(root) if variable.op is ops.STATE}

    def is_closed(node: Node) -> bool:
        return node.op is ops.LOOP and not brittle.isdisjoint(bound(node))

    done: dict[Node, Node] = {}
    for node in ordered([root], lambda node: () if is_closed(node) else smooth_args(node)):
        done[node] = node if is_closed(node) else rule(rebuilt(node, done))
    return done[root]
