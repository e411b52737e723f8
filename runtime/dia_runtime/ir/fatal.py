"""Finds the odes and pairwise integrals whose faults are sure to be errors, so that work may stop at the first.

One under an `if`, say, may fail where its branch isn't taken, so each of its other rows must be worked out.
"""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import Integral, Node
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered


def with_fatal(settings: Settings, roots: Iterable[Node]) -> Settings:
    """The settings for computing these roots, in which a fault is an error."""
    nodes = ordered(roots)
    fatal = {node for node in nodes if node.op is ops.ODE or is_pairwise(node)}
    if fatal:
        fatal.difference_update(ordered(argument for node in nodes if _may_drop(node) for argument in node.args))
    return attrs.evolve(settings, fatal=frozenset(fatal)) if fatal or settings.fatal else settings


def _may_drop(node: Node) -> bool:
    if node.op is ops.INTEGRAL:
        return is_pairwise(node) or not Integral.of(node).is_plain
    if node.op in (ops.JOINT, ops.WEIGHED):
        return True
    # An integral may be faulty in only some of its entries, which an index can leave out.
    return isinstance(node.op, Primitive) and (node.op.drops_faults or any(x.selects for x in node.op.operands))
