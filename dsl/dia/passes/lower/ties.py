"""Makes one expression on equal values give equal values, where a comparison looks at two copies of it.

dot(x, y) is a matrix product on arrays, dot(x, x) is not, and a kernel fuses each product with its addition. So in
`dot(x, y) >= max(dot(x, z) for z in μ)` the best token could lose to itself. There all sums are taken in one order.
So they are in the key of `top`, where equal tokens must tie.
"""

from __future__ import annotations

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import IN_ORDER
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered

_SUMS = (ops.MATMUL, ops.SUM, ops.NORM)  # those that can be taken `IN_ORDER`
_PICKING = (Reduction.MAX, Reduction.MIN, Reduction.QUANTILE)


def with_exact_ties(root: Node) -> Node:
    sums: dict[Node, set[Node]] = {}  # up to two of each kind that a number is made from

    def rule(node: Node) -> Node:
        if node.op in (ops.INTEGRAL, ops.JOINT) and (parts := Integral.of(node)).key is not ABSENT:
            node = build.with_parts(node, parts._replace(key=_summed_alike(parts.key)))
        inner = set[Node]().union(*[sums.get(number, ()) for number in _numbers_in(node)])
        found = {node} if _is_sum(node) else inner
        by_kind = [[other for other in found if other.op is op][:2] for op in _SUMS]
        if not _decides(node):
            sums[node] = {other for some in by_kind for other in some}
            return node
        return _summed_alike(node) if any(len(some) > 1 for some in by_kind) else node

    return build.rewrite([root], rule)[0]


def _is_sum(node: Node) -> bool:
    return node.op in _SUMS and not node.shape and bool(node.depth)


def _decides(node: Node) -> bool:
    return isinstance(node.op, Primitive) and node.op.entrywise and node.op.jumps


def _numbers_in(node: Node) -> list[Node]:
    picks = node.op in (ops.INTEGRAL, ops.JOINT) and node.attribute in _PICKING
    parts = [Integral.of(node).body] if picks else node.args if isinstance(node.op, Primitive) else ()
    return [part for part in parts if not part.shape]


def _summed_alike(node: Node) -> Node:
    def below(number: Node) -> list[Node]:
        return [part for part in _numbers_in(number) if not _decides(part)]

    done: dict[Node, Node] = {}
    for number in ordered([node], below):
        if _is_sum(number) and isinstance(number.op, Primitive):
            done[number] = build.apply(number.op, *number.args, attribute=IN_ORDER)
        else:
            done[number] = build.rebuild(number, [done.get(argument, argument) for argument in number.args])
    return done[node]
