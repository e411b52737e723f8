"""Rewrites that change rounding, kept away from where a last digit decides a result."""

from __future__ import annotations

from collections.abc import Callable

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Integral, Node, bound
from dia_runtime.ir.traits import Jump
from dia_runtime.ir.walk import ordered

_CHOOSING = {Integral._fields.index(name) - len(Integral._fields) for name in ("top", "key")}  # counted from the end


def _jumps(node: Node, place: int) -> bool:
    """Whether the last digit of that argument may decide the result."""
    if node.op in (ops.INTEGRAL, ops.JOINT):
        return place - len(node.args) in _CHOOSING
    return node.op.operand(place).jump is not Jump.NEVER


def smooth_args(node: Node) -> tuple[Node, ...]:
    """The arguments that may be rounded differently: `a` in a[i], but not `i`, nor anything in floor(…)."""
    return tuple(argument for k, argument in enumerate(node.args) if not _jumps(node, k))


def rebuilt(node: Node, done: dict[Node, Node]) -> Node:
    """The node with its smooth arguments replaced."""
    return build.rebuild(node, [x if _jumps(node, k) else done[x] for k, x in enumerate(node.args)])


def reordered(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Applies the rule from the leaves up, but not under `floor`, a comparison or an index."""
    done: dict[Node, Node] = {}
    for node in ordered([root], smooth_args):
        done[node] = rule(rebuilt(node, done))
    return done[root]


def deciding(root: Node) -> frozenset[Node]:
    """The variables whose last digit may decide a result."""
    strict = [x for node in ordered([root]) for k, x in enumerate(node.args) if _jumps(node, k)]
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
