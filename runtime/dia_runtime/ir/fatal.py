"""Finds the odes in which a point that fails is sure to be an error, so that the solver may stop at the first.

An ode under an `if`, say, may fail where its branch isn't taken, so its other points must be followed to the end.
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


def with_fatal_odes(settings: Settings, roots: Iterable[Node]) -> Settings:
    """The settings for computing these roots, in which a fault is an error."""
    nodes = ordered(roots)
    odes = {node for node in nodes if node.op is ops.ODE}
    if odes:
        odes.difference_update(ordered(argument for node in nodes if _may_drop(node) for argument in node.args))
    return attrs.evolve(settings, fatal_odes=frozenset(odes)) if odes or settings.fatal_odes else settings


def _may_drop(node: Node) -> bool:
    if node.op is ops.INTEGRAL:
        return is_pairwise(node) or not Integral.of(node).is_plain
    return isinstance(node.op, Primitive) and node.op.drops_faults
