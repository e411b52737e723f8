"""Finds the odes whose faults nothing can drop. The first fault ends such an ode, where another must go on."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import ABSENT, Node
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.walk import ordered


def with_exposure(settings: Settings, roots: Iterable[Node]) -> Settings:
    """The settings for computing these roots, in which a fault is an error."""
    nodes = ordered(roots)
    odes = {node for node in nodes if node.op == "ode"}
    if odes:
        odes.difference_update(ordered(argument for node in nodes if _may_drop(node) for argument in node.args))
    return attrs.evolve(settings, exposed=frozenset(odes)) if odes or settings.exposed else settings


def _may_drop(node: Node) -> bool:
    if node.op == "integral":
        return is_pairwise(node) or any(clause is not ABSENT for clause in node.args[2:])
    return node.op in ("select", "and", "or", "array", "concat")
