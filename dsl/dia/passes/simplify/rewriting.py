"""Rewrites that change rounding, kept away from where a last digit decides a result."""

from __future__ import annotations

from collections.abc import Callable

from dia_runtime.ir import build
from dia_runtime.ir.node import Node, bound
from dia_runtime.ir.walk import ordered

_DISCONTINUOUS = frozenset({"floor", "sign", "remainder", "less", "less_equal", "equal", "not_equal", "random"})


def loose_args(node: Node) -> tuple[Node, ...]:
    """The arguments, all at the front, whose rounding matters no more than the node's own."""
    return () if node.op in _DISCONTINUOUS else node.args[:1] if node.op in ("index", "slice") else node.args


def rebuilt(node: Node, done: dict[Node, Node]) -> Node:
    loose = [done[argument] for argument in loose_args(node)]
    return build.rebuild(node, [*loose, *node.args[len(loose) :]])


def reordered(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Applies the rule from the leaves up, but not under `floor`, a comparison or an index."""
    done: dict[Node, Node] = {}
    for node in ordered([root], loose_args):
        done[node] = rule(rebuilt(node, done))
    return done[root]


def deciding(root: Node) -> frozenset[Node]:
    """The variables whose last digit may decide a result."""
    strict = [argument for node in ordered([root]) for argument in node.args[len(loose_args(node)) :]]
    return frozenset().union(*{argument.free for argument in strict})


def reordered_with_loops(root: Node, rule: Callable[[Node], Node]) -> Node:
    """As `reordered`, and also not in or before a loop whose next step looks at the last digits of its state."""
    brittle = {variable for variable in deciding(root) if variable.op == "state"}

    def is_closed(node: Node) -> bool:
        return node.op == "loop" and not brittle.isdisjoint(bound(node))

    done: dict[Node, Node] = {}
    for node in ordered([root], lambda node: () if is_closed(node) else loose_args(node)):
        done[node] = node if is_closed(node) else rule(rebuilt(node, done))
    return done[root]
