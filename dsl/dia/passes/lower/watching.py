"""A watched mean's shares are computed when they are asked for, so its tap takes only what they are made from."""

from __future__ import annotations

from typing import NamedTuple

from dia.check.watching import Mark, Tapped
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import Integral, Node, make


class Purpose(NamedTuple):
    """That of a lowered tap. The captures of the `mean`, if there is one, follow its `Tapped` arguments."""

    mark: Mark
    mean: Node | None


def with_shares_deferred(root: Node) -> Node:
    return build.rewrite([root], _deferred)[0]


def _deferred(node: Node) -> Node:
    if node.op is not ops.TAP or not isinstance(node.attribute, Mark):
        return node
    args, mean = Tapped.of(node), None
    if len(node.args) > len(args):
        parts = Integral.of(node.args[-1])
        body = build.apply(ops.MULTIPLY, build.position(parts.token), build.position(parts.body.args[2].args[0]))
        mean = build.integral(node.args[-1].attribute, *parts._replace(body=body))
    return make(ops.TAP, (*args, *(block_of(mean).captures if mean else ())), node.shape, Purpose(node.attribute, mean))
