"""Bounds on the entrywise primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import attrs
import numpy as np

from dia.analysis import curves
from dia.analysis.bounds import (
    Bound,
    added,
    count,
    exact,
    filled,
    opaque,
    ratio_of,
    scaled,
    side_by_side,
    summed,
    times,
)
from dia.analysis.curves import Curve
from dia_runtime.ir import operations as ops
from dia_runtime.ir.size import Shape
from dia_runtime.ir.traits import Operation

_MOST_UNTRACED = 30


@attrs.frozen(eq=False, slots=False)
class Quantity:
    """A bound, and how the value comes about.

    With a `source`, it is one function of each of the source's entries. With a `vector`, it is the norm of that vector
    divided by at least 1 and at most `divisor`.
    """

    bound: Bound
    source: Quantity | None = None
    trace: Callable[[], Curve] | None = None
    vector: Bound | None = None
    divisor: float = 1.0
    untraced: int = 0  # steps from the root whose curves are still to be worked out, by recursion

    @property
    def root(self) -> Quantity:
        return self.source or self

    @functools.cached_property
    def curve(self) -> Curve:
        """As a function of the root. It is worked out only when a nonlinear step needs it."""
        return self.trace() if self.trace else curves.identity(self.bound.low, self.bound.high)

    @property
    def number(self) -> float | None:
        value = self.bound.value()
        return float(value) if value is not None and not np.ndim(value) else None


def number(value: float) -> Quantity:
    return Quantity(exact(value))


def entrywise(op: Operation, shape: Shape, *operands: Quantity) -> Quantity:
    """An operation that `curves.has_curve`."""
    if op is ops.POWER and operands[1].number is None:
        logarithm = entrywise(ops.LOG, operands[0].bound.shape, operands[0])
        return entrywise(ops.EXP, shape, entrywise(ops.MULTIPLY, shape, logarithm, operands[1]))
    linear = _linear(op, shape, *operands)
    varying = [operand for operand in operands if operand.number is None] or operands[:1]
    root = varying[0].root
    if root.bound.shape != shape or any(operand.root is not root for operand in varying):
        return Quantity(linear or _of_two(op, shape, *operands))

    def trace() -> Curve:
        return curves.applied(op, *[x.curve if x in varying else curves.constant(x.number or 0) for x in operands])

    if linear is not None:
        untraced = 1 + max(operand.untraced for operand in operands)
        return Quantity(linear, root, trace, untraced=untraced) if untraced < _MOST_UNTRACED else Quantity(linear)
    curve = trace()
    return Quantity(_along(curve, root), root, lambda: curve)


def _linear(op: Operation, shape: Shape, a: Quantity, b: Quantity | None = None) -> Bound | None:
    if b is None:
        return scaled(-1, a.bound) if op is ops.NEGATIVE else None
    if op in (ops.ADD, ops.SUBTRACT):
        return added(filled(a.bound, shape), scaled(1 if op is ops.ADD else -1, filled(b.bound, shape)))
    if op is ops.MULTIPLY and a.number is not None:
        a, b = b, a
    if b.number is not None and (op is ops.MULTIPLY or (op is ops.DIVIDE and b.number)):
        return scaled(b.number if op is ops.MULTIPLY else 1 / b.number, filled(a.bound, shape))
    return None


def _along(curve: Curve, root: Quantity) -> Bound:
    """|f(z)| ≤ |f(c)| · √n + slope · |z − c|, where c is the point of the range nearest 0, and so |z − c| ≤ |z|."""
    source, slope = root.bound, curves.magnitude(curve.slope)
    at_nearest = times(math.sqrt(count(source.shape)), curves.magnitude(curve.value[:, 0]))
    result = opaque(source.shape, [source], at_nearest + times(slope, source.radius), summed((slope, source.slopes)))
    return result.within(float(curve.value.min()), float(curve.value.max()))


def _of_two(op: Operation, shape: Shape, a: Quantity, b: Quantity) -> Bound:
    if op is ops.DIVIDE:
        return _product(shape, a, entrywise(ops.POWER, b.bound.shape, b, number(-1)))
    if op is ops.MULTIPLY:
        return _product(shape, a, b)
    first, second = filled(a.bound, shape), filled(b.bound, shape)
    radius, slopes = math.hypot(first.radius, second.radius), side_by_side(first.slopes, second.slopes)
    choose = max if op is ops.MAXIMUM else min
    result = opaque(shape, [first, second], radius, slopes)
    return result.within(choose(first.low, second.low), choose(first.high, second.high))


def _product(shape: Shape, a: Quantity, b: Quantity) -> Bound:
    """Δ(ab) = a · Δb + b' · Δa."""
    if a.bound.shape != shape:
        a, b = b, a
    if (radial := radially(a.bound, b)) is not None:
        return radial
    first, second = a.bound, b.bound
    across = first.largest if second.shape == shape else first.radius
    radius = min(times(second.largest, first.radius), times(across, second.radius))
    result = opaque(shape, [first, second], radius, summed((second.largest, first.slopes), (across, second.slopes)))
    low, high = curves.product(np.array([[first.low], [first.high]]), np.array([[second.low], [second.high]]))
    return attrs.evolve(result, across=None if second.shape else first.across).within(low.item(), high.item())


def radially(vector: Bound, factor: Quantity) -> Bound | None:
    """z · g(|z|) stretches by g across z and by (t · g)' along it. None if the factor is no such g.

    By the law of cosines, only the lengths between those of the two copies matter. So it holds on a shell too.
    """
    length = factor.root
    ratio = None if length.vector is None else ratio_of(vector, length.vector)
    if ratio is None:
        return None
    along = curves.applied(ops.MULTIPLY, length.curve, factor.curve)
    slope = max(curves.magnitude(factor.curve.value), curves.magnitude(along.slope))
    radius = min(
        times(times(ratio, length.divisor), curves.magnitude(along.value)),
        times(factor.bound.largest, vector.radius),
    )
    least = (
        0.0 if length.divisor == math.inf else ratio * length.divisor * max(along.value.min(), -along.value.max(), 0)
    )
    return opaque(vector.shape, [vector], radius, summed((slope, vector.slopes))).beyond(least)


def norm(vector: Bound, is_mean: bool = False) -> Quantity:
    """|z|, or else the root of the mean of z²."""
    divisor = math.sqrt(count(vector.shape)) if is_mean else 1.0
    shrink = 1 / divisor if divisor < math.inf else 1.0
    length = opaque((), [vector], times(shrink, vector.radius), summed((shrink, vector.slopes)))
    return Quantity(length.within(vector.least / divisor, math.inf), vector=vector, divisor=divisor)
