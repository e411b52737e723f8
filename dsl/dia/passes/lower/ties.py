"""Makes dot(x, y) equal dot(x, x) where y is x, if a comparison looks at both.

On arrays the first is a matrix product and the second is not, so they would round differently.
"""

from __future__ import annotations

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import IN_ORDER
from dia_runtime.ir.node import Integral, Node, Reduction, tokens
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered


def _decides(node: Node) -> bool:
    return isinstance(node.op, Primitive) and node.op.entrywise and node.op.jumps


def with_exact_ties(root: Node) -> Node:
    ways: dict[Node, set[bool]] = {}  # for each dot product in a number, whether it is between tokens

    def rule(node: Node) -> Node:
        inner = [ways.get(number, ()) for number in _numbers_in(node)]
        ways[node] = {_is_between_tokens(node)} if node.op is ops.MATMUL else set().union(*inner)
        if not _decides(node):
            return node
        return _summed_alike(node) if len(ways.pop(node)) > 1 else node

    return build.rewrite([root], rule)[0]


def _numbers_in(node: Node) -> list[Node]:
    is_extreme = node.op is ops.INTEGRAL and node.attribute in (Reduction.MAX, Reduction.MIN)
    parts = [Integral.of(node).body] if is_extreme else node.args if isinstance(node.op, Primitive) else ()
    return [part for part in parts if not part.shape]


def _summed_alike(node: Node) -> Node:
    def below(number: Node) -> list[Node]:
        return [part for part in _numbers_in(number) if not _decides(part)]

    done: dict[Node, Node] = {}
    for number in ordered([node], below):
        if number.op is ops.MATMUL:
            done[number] = build.apply(ops.MATMUL, *number.args, attribute=IN_ORDER)
        else:
            done[number] = build.rebuild(number, [done.get(argument, argument) for argument in number.args])
    return done[node]


def _is_between_tokens(dot: Node) -> bool:
    left, right = map(tokens, dot.args)
    return bool(left - right and right - left)
