"""`dia.stability`: how far a map can move two nearby states apart."""

from __future__ import annotations

import numbers

import attrs
import numpy as np

from dia.analysis.bounds import QUERY, TRANSPORT
from dia.analysis.walk import Walk
from dia.api.arguments import expect, expect_count, within_memory
from dia.api.compiled import compiled_for
from dia.api.map import Map
from dia.check import elaborate
from dia.passes.simplify.softmax import as_softmax
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.blas import serial_blas
from dia_runtime.errors import InputError
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.walk import ordered
from dia_runtime.run.program import batched
from dia_runtime.state import State


@attrs.frozen
class Stability:
    """In the ball, |f(μ, x) − f(ν, y)| ≤ lx · |x − y| + lmu · W₁(μ, ν), and |f(μ, x)| ≤ radius."""

    lx: float
    lmu: float
    radius: float

    @property
    def lipschitz(self) -> float:
        """W₁(push(f, μ), push(f, ν)) ≤ lipschitz · W₁(μ, ν)."""
        return self.lx + self.lmu


def stability(
    f: object, radius: object, *, least: object = 0, dimension: object = None, memory: object = None
) -> Stability:
    """Upper bounds for contexts and queries within `radius` of the origin; `inf` where none is known.

    With `least`, they are for points at least that far from it, such as those on a sphere.
    For a map that works in any space they hold in all, unless a `dimension` is given. Memories stay as they are.
    """
    expect(f, Map, "f", "a map")
    assert isinstance(f, Map)
    expect(radius, numbers.Real, "the radius", "a number")
    if not (ball := float(radius)) > 0:  # type: ignore[arg-type]
        raise InputError(f"the radius must be positive, not {ball:g}")
    expect(least, numbers.Real, "least", "a number")
    if not 0 <= (hole := float(least)) <= ball or hole == np.inf:  # type: ignore[arg-type]
        raise InputError(f"least must be finite, and from 0 to the radius {ball:g}, not {hole:g}")
    if f._is_noisy:
        raise InputError("stability can't bound a map with noise", hints=["give it the drift alone"])
    elaborated = elaborate.symbolic(f._term)
    if dimension is not None:
        expect_count(dimension, "the dimension")
    width = elaborated.signature.source if dimension is None else int(dimension)  # type: ignore[call-overload]
    with within_memory(), np.errstate(all="ignore"), serial_blas():
        state = State(np.zeros((1, width if isinstance(width, int) else 1)), memory=memory)
        if not isinstance(width, int) and (memories := elaborated.signature.memories):
            raise InputError(
                f"the bounds of a map that reads {min(memories)} need its dimension", hints=["give dimension=…"]
            )
        values = dict(elaborated.values)
        if isinstance(width, int):
            compiled = compiled_for(f, state)
            elaborated, values = compiled.elaborated, {**compiled.elaborated.values, **compiled.memories_in(state)}
        for node in ordered(stage.result for stage in elaborated.stages):
            if node.op is ops.PARAM and not node.args and node.attribute not in values:
                raise InputError(f"the param {elaborated.inputs[node.attribute].name} has no value")
        evaluator = Evaluator(np.dtype(np.float64), batched(values), Settings("numpy"))
        # A quotient of two integrals has far better bounds as the softmax that it is.
        stages = [attrs.evolve(s, result=build.rewrite([s.result], as_softmax)[0]) for s in elaborated.stages]
        result = Walk(evaluator, stages).result(ball, hole)
        return Stability(result.slopes.get(QUERY, 0.0), result.slopes.get(TRANSPORT, 0.0), result.radius)
