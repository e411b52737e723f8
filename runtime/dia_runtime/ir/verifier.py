"""Checks that a graph is well formed. The tests run this after every pass."""

from __future__ import annotations

from collections.abc import Iterator

from dia_runtime.ir import operations as ops
from dia_runtime.ir.build import proper_levels
from dia_runtime.ir.node import ABSENT, Integral, Joint, Kind, Loop, Node, Reduction, bound, carrier_of, level
from dia_runtime.ir.size import Shape
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered


class MalformedGraph(AssertionError):
    """A fault of dia's own."""


def verify(root: Node, before: Node | None = None) -> None:
    """`before` is the node that a pass made this one from."""
    found = [f"{node} {flaw}" for node in ordered([root]) for flaw in _flaws(node)]
    if before is not None and (root.kind is not before.kind or _differ(root.shape, before.shape)):
        found.append(f"{before} has become {root}")
    if before is not None and not root.free <= before.free:
        found.append(f"{root} has new free variables, {set(root.free - before.free)}")
    if found:
        raise MalformedGraph("; ".join(found))


def _differ(a: Shape, b: Shape) -> bool:
    """Two symbols may yet turn out to be one size."""
    return len(a) != len(b) or any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in zip(a, b))  # noqa: B905


def _flaws(node: Node) -> Iterator[str]:
    if isinstance(node.op, Primitive):
        yield from _of_primitive(node, node.op)
    elif node.op is ops.INTEGRAL:
        yield from _of_integral(node, Integral.of(node))
    elif node.op is ops.JOINT:
        yield from _of_integral(node, Joint.of(node).parts)
    elif node.op is ops.AT and (node.args[0].kind is not Kind.TABLE or len(set(map(carrier_of, node.args))) > 1):
        yield "reads no table of its token's carrier"
    elif node.op in (ops.LOOP, ops.ODE):
        loop = Loop.of(node)
        for state, *values in zip(loop.states, loop.initial, loop.updates, strict=True):
            if any(value.kind is not state.kind or _differ(value.shape, state.shape) for value in values):
                yield "has a state that changes its type"
    if bound(node) and [*map(level, bound(node))] != proper_levels(bound(node), node.free):
        yield "binds a variable that isn't at the least free level"


def _of_primitive(node: Node, op: Primitive) -> Iterator[str]:
    shapes = [argument.shape for argument in node.args]
    if len(shapes) != len(op.operands) and op not in (ops.CONCAT, ops.ARRAY):
        yield f"has {len(shapes)} operands"
    elif any(argument.kind not in (Kind.ARRAY, Kind.TRUTH) or argument is ABSENT for argument in node.args):
        yield "has an operand that is no array"
    elif op.shape is not None and _differ(node.shape, op.shape(shapes, node.attribute)):
        yield f"has the wrong shape for operands of the shapes {shapes}"
    elif op.entrywise and any(shape and _differ(shape, node.shape) for shape in shapes):
        yield f"is entrywise on the shapes {shapes}"


def _of_integral(node: Node, parts: Integral) -> Iterator[str]:
    if parts.token.op is not ops.TOKEN or not isinstance(node.attribute, Reduction):
        yield "has no token, or no reduction"
    shape = node.shape[node.attribute is Reduction.LIST :]
    if _differ(shape, parts.body.shape) or (parts.otherwise.shape and _differ(shape, parts.otherwise.shape)):
        yield "hasn't the shape of its body"
    if any(clause.shape for clause in (parts.horizon, *parts.weighing, parts.top, parts.key, parts.fraction)):
        yield "has a clause that is no number"
    if parts.condition is not ABSENT and parts.condition.kind is not Kind.TRUTH:
        yield "has a condition that is no truth value"
    if any(not clause.free.isdisjoint(bound(node)) for clause in (parts.otherwise, parts.fraction)) or parts.top.depth:
        yield "has an else, a fraction or a top that reads its token"
    if (parts.top is ABSENT) != (parts.key is ABSENT):
        yield "has half of `top K by KEY`"
    is_quantile = node.attribute is Reduction.QUANTILE
    if is_quantile == (parts.fraction is ABSENT) or not (is_quantile or parts.order is ABSENT):
        yield "is a quantile without a fraction, or has the clauses of one and is none"
    if parts.order is not ABSENT and _differ(parts.order.shape, parts.body.shape):
        yield "sorts by what hasn't the shape of its body"
