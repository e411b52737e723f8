"""Pairwise integrals with the same clauses share one pass: (∫a, ∫b) = ∫(a, b)."""

from __future__ import annotations

from collections.abc import Hashable

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.grouping import in_groups
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction
from dia_runtime.ir.size import Size


def merged(root: Node) -> Node:
    return in_groups(root, _likeness, _shared, least=2)


def _likeness(node: Node) -> Hashable | None:
    if not is_pairwise(node) or len(node.shape) > 1 or node.attribute is Reduction.LIST:
        return None
    parts = Integral.of(node)
    if parts.otherwise is not ABSENT or parts.order is not ABSENT:
        return None
    return node.attribute, parts._replace(body=ABSENT), node.free, node.precision


def _shared(group: list[Node]) -> list[Node]:
    body = build.apply(ops.CONCAT, *[Integral.of(member).body for member in group])
    whole = build.integral(group[0].attribute, *Integral.of(group[0])._replace(body=body))
    parts: list[Node] = []
    start: Size = 0
    for member in group:
        stop = start + (member.shape[0] if member.shape else 1)
        if member.shape:
            parts.append(build.rows(whole, start, stop))
        else:
            parts.append(build.apply(ops.INDEX, whole, build.size(start), attribute=0))
        start = stop
    return parts
