"""The vector forms of the two primitives that make noise. `ir/philox.py` has the generator."""

from __future__ import annotations

import math

from dia_runtime.ir import philox
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import known
from dia_runtime.kernels.emit import elementary
from dia_runtime.kernels.emit.arrays import Stored, Tensor, buffer, places
from dia_runtime.kernels.emit.code import Value
from dia_runtime.kernels.emit.elements import FLOAT64, INT64


def _whole(operand: Tensor) -> Value:
    return operand[()].call("rint").to(INT64)


def key(node: Node, earlier: Tensor, number: Tensor) -> Tensor:
    return Tensor.of(philox.derived(_whole(earlier), _whole(number)).to(FLOAT64))


def normal(node: Node, key: Tensor, row: Tensor) -> Tensor:
    code, shape, words = key.code, known(node.shape), (_whole(key), _whole(row))
    quartets = -(-math.prod(shape) // 4)
    entries = buffer(code, (quartets, 4), FLOAT64)
    for (quartet,) in places(code, (quartets,), small=1):
        for pair, (first, second) in enumerate(philox.polar(*words, words[1].like(quartet))):
            radius = (-2 * elementary.log((first.to(FLOAT64) + 0.5) * 2.0**-philox.RADIUS_BITS)).call("sqrt")
            angle = second.to(FLOAT64) * (2 * math.pi * 2.0**-philox.ANGLE_BITS)
            entries[quartet, 2 * pair] = radius * elementary.cos(angle)
            entries[quartet, 2 * pair + 1] = radius * elementary.sin(angle)
    return Stored(entries.pointer, shape, entries.pitch, varies=True)
