"""Finds the nodes whose faults can't be dropped: an entry that isn't finite is sure to leave one in the stage's result.

Then the call raises, or with checks=False gives NaN, and no gradient is worth guarding. Padding is not considered here.
"""

from __future__ import annotations

from collections.abc import Iterable

from dia_runtime.backends.torch import layers
from dia_runtime.backends.torch.heads import BY_HEADS
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, CONTEXT, Integral, Loop, Node, carrier_of, number_of
from dia_runtime.ir.pipeline import Stage
from dia_runtime.ir.traits import Linearity
from dia_runtime.ir.walk import ordered

_PICKING = ops.INDEX, ops.SLICE, ops.DIAG
_PASSING = ops.NORM, ops.ABS, ops.SQRT, ops.LOG, ops.SIN, ops.COS, layers.LAYER_NORM, layers.SOFT_NORM, layers.GELU


def exposed(stages: Iterable[Stage]) -> frozenset[Node]:
    roots = [Loop.of(stage.result).updates[0] if stage.loop else stage.result for stage in stages]
    return frozenset(ordered(roots, _passed_on))


def _passed_on(node: Node) -> list[Node]:
    """The arguments of which every entry that isn't finite leaves one in the node."""
    if node.op is ops.TABLE:
        return [node.args[1]] * (carrier_of(node) is CONTEXT)
    if node.op is ops.INTEGRAL:
        parts = Integral.of(node)
        if parts.score.op is not BY_HEADS or any(x is not ABSENT for x in (parts.condition, parts.weight)):
            return []
        query, key = parts.score.args
        return [query, key.args[0], parts.body.args[0]]
    if node.op in _PASSING or (node.op is ops.POWER and (number_of(node.args[1]) or 0) > 0):
        return list(node.args)
    linear = [x for k, x in enumerate(node.args) if node.op.operand(k).linearity is not Linearity.NONE]
    return [] if node.op in _PICKING else linear
