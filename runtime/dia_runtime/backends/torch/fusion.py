"""Rewrites a stage into the layers that PyTorch runs quickly: those of `layers.py`, and attention over all heads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from dia_runtime.backends.torch.heads import joined, with_heads
from dia_runtime.backends.torch.layers import GELU, LAYER_NORM, LINEAR, SOFT_NORM
from dia_runtime.derivatives.terms import Term, xp
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import CONTEXT, SEEN, Node, Precision, make, number_of
from dia_runtime.ir.size import known
from dia_runtime.ir.walk import ordered

_LEAST_EPSILON = 1e-20  # beside this, no square that underflows matters
_GELUS: dict[Callable[[Term], Term], str] = {
    (lambda z: z * (1 + xp.erf(z / math.sqrt(2))) / 2): "none",
    (lambda z: z * (1 + xp.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z))) / 2): "tanh",
}


def smoothed(root: Node) -> Node:
    """What every transform can take. PyTorch's own layers lack derivatives of higher order, or have wrong ones."""
    return _rewritten(root, lambda node, _: _soft_norm(node) or _without_one(node))


def fused(root: Node) -> Node:
    """Of a `smoothed` stage."""
    root = build.rewrite([with_heads(root)], lambda node: joined(node.args) if node.op is ops.CONCAT else node)[0]
    return _rewritten(root, lambda node, alone: _layer_norm(node) or _with_bias(node, alone) or _gelu(node))


def _rewritten(root: Node, rule: Callable[[Node, set[Node]], Node | None]) -> Node:
    """The rule is also told which operands nothing else needs.

    It is spared what NumPy may come to run: what reads no context, and what is inside an integral's operator.
    """
    nodes = ordered([root])
    if any(node.op is ops.JOINT for node in nodes):
        return root
    uses, done = Counter(argument for node in nodes for argument in node.args), dict[Node, Node]()
    for node in nodes:
        new = build.rebuild(node, [done[argument] for argument in node.args])
        if node.depth < 2 and {CONTEXT, SEEN} & node.free and node.precision is Precision.RUN:
            new = rule(new, {done[argument] for argument in node.args if uses[argument] == 1}) or new
        done[node] = new
    return done[root]


def _without_one(node: Node) -> Node | None:
    is_product = node.op is ops.MULTIPLY and number_of(node.args[0]) == 1
    return node.args[1] if is_product and node.args[1].kind is node.kind else None


def _soft_norm(node: Node) -> Node | None:
    if node.op is not ops.SOFTENED:
        return None
    length, term = node.args
    length, factor = (length.args[0], number_of(length.args[1])) if length.op is ops.MULTIPLY else (length, 1.0)
    is_norm = length.op is ops.NORM and factor is not None and factor > 0 and all(known(length.args[0].shape))
    return make(SOFT_NORM, (length.args[0], term), (), factor) if is_norm else None


def _layer_norm(node: Node) -> Node | None:
    if node.op is not ops.DIVIDE or node.args[1].op is not SOFT_NORM or len(node.shape) != 1 or node.depth != 1:
        return None
    (above, below), (width,) = node.args, known(node.shape)
    z, epsilon = below.args[0], number_of(below.args[1]) or 0
    if z.op is not ops.SUBTRACT or epsilon < _LEAST_EPSILON or not math.isclose(below.attribute**-2, width):
        return None
    x = z.args[0]
    if x.shape != node.shape or z.args[1] is not build.apply(ops.DIVIDE, build.apply(ops.SUM, x), build.size(width)):
        return None
    gains = [gain for gain in above.args if gain is not z] if above.op is ops.MULTIPLY and z in above.args else []
    return make(LAYER_NORM, (x, *gains), node.shape, epsilon) if above is z or len(gains) == 1 else None


def _with_bias(node: Node, alone: set[Node]) -> Node | None:
    if node.op is not ops.ADD or node.depth != 1 or len(node.shape) != 1:
        return None
    layer, bias = node.args
    if layer.op is LAYER_NORM and number_of(bias) == 0:
        return layer
    if layer not in alone or bias.depth or bias.shape != layer.shape:
        return None
    if layer.op is LAYER_NORM and len(layer.args) == 2:
        return make(LAYER_NORM, (*layer.args, bias), node.shape, layer.attribute)
    is_linear = layer.op is ops.MATMUL and len(layer.args[0].shape) == 2 and not layer.attribute
    return make(LINEAR, (*layer.args, bias), node.shape) if is_linear else None


def _gelu(node: Node) -> Node | None:
    if node.op is not ops.DIVIDE or node.args[0].op is not ops.MULTIPLY or number_of(node.args[1]) != 2:
        return None
    z = node.args[0].args[0]
    return next((make(GELU, (z,), z.shape, name) for form, name in _GELUS.items() if form(Term(z)).node is node), None)
