"""In a pairwise integral, what varies over the token alone is computed once for each token, as a table."""

from __future__ import annotations

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import Integral, Kind, Node
from dia_runtime.ir.walk import ordered


def hoisted(root: Node) -> Node:
    return build.rewrite([root], _hoisted)[0]


def _hoisted(integral: Node) -> Node:
    if not is_pairwise(integral):
        return integral
    token = Integral.of(integral).token
    allowed = {variable for variable in integral.free if variable.op is not ops.TOKEN} | token.free

    def is_token_term(node: Node) -> bool:
        return node.kind is Kind.ARRAY and node.free <= allowed

    def below(node: Node) -> tuple[Node, ...]:
        return node.args if token in node.free and not node.op.variable and not is_token_term(node) else ()

    done: dict[Node, Node] = {}
    for node in ordered(integral.args, below):
        if below(node):
            done[node] = build.rebuild(node, [done[argument] for argument in node.args])
        elif token in node.free and is_token_term(node) and node.op is not ops.POSITION:
            done[node] = build.at(build.table(token, node), token)
        else:
            done[node] = node
    return build.rebuild(integral, [done[argument] for argument in integral.args])
