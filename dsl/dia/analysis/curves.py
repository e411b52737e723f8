"""Functions of one number, enclosed piece by piece: interval arithmetic on their values and their derivatives.

An interval is an array (2, cells) of lower and upper ends. Splitting the argument's range into cells is what lets
`z * (1 + erf(z / sqrt(2))) / 2` come out with a slope near the true one, however it is spelt.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

import attrs
import numpy as np

from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array, Namespace
from dia_runtime.ir.traits import Function, Operation, Points

_CELLS = 1024
_TURNS = 4  # in a whole period of a periodic function, at most
_FINEST, _FARTHEST = 1e-4, 1e12  # cells grow in proportion to their distance from 0, between these
_ANYTHING = np.array([[-math.inf], [math.inf]])
_TINY, _HUGE = sys.float_info.min, sys.float_info.max

_STEPS: dict[Operation, np.ufunc] = {ops.FLOOR: np.floor, ops.SIGN: np.sign}
_ARITHMETIC = (ops.NEGATIVE, ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE, ops.POWER, ops.MINIMUM, ops.MAXIMUM)


def has_curve(op: Operation) -> bool:
    """Whether `applied` takes it."""
    return isinstance(op, Function) or op in _STEPS or op in _ARITHMETIC


@attrs.frozen(eq=False)
class Curve:
    """The first cell is the one point of the range that is nearest to 0. Across a jump, the slope is infinite."""

    value: Array
    slope: Array


def identity(low: float, high: float) -> Curve:
    ends = np.clip([low, high], -_FARTHEST, _FARTHEST)
    unit = _FINEST * min(1.0, float(np.abs(ends).max())) or 1.0
    edges = unit * np.sinh(np.linspace(math.asinh(ends[0] / unit), math.asinh(ends[1] / unit), _CELLS - 2))
    nearest = min(max(0.0, low), high)
    edges = np.sort(np.clip([low, nearest, high, *edges], low, high))
    cells = np.stack([np.append(nearest, edges[:-1]), np.append(nearest, edges[1:])])
    return Curve(cells, np.ones((2, 1)) * (cells[0] < cells[1]))  # nothing changes across a single point


def constant(number: float) -> Curve:
    return Curve(np.full((2, 1), number), np.zeros((2, 1)))


def magnitude(interval: Array) -> float:
    return float(np.abs(interval).max())


def product(a: Array, b: Array) -> Array:
    corners = a[:, None] * b[None]
    corners[np.isnan(corners)] = 0  # 0 · ∞
    return _interval(corners.min((0, 1)), corners.max((0, 1)))


def _interval(low: Array, high: Array) -> Array:
    """An end that has overflowed inwards is drawn back, so that no sum is ∞ − ∞. One that is NaN says nothing."""
    low, high = np.minimum(low, _HUGE), np.maximum(high, -_HUGE)
    return np.where(np.isnan(low) | np.isnan(high), _ANYTHING, [low, high])


def _absolute(a: Array) -> Array:
    return np.stack([np.maximum(np.maximum(a[0], -a[1]), 0), np.abs(a).max(0)])


def _power(a: Array, exponent: float) -> Array:
    if exponent % 1:
        a = np.maximum(a, 0)  # below, the run has a fault and no value
    elif exponent % 2 == 0:
        a = _absolute(a)
    ends = np.sort(a**exponent, axis=0)
    has_pole = exponent < 0 and exponent % 2 == 1 and (a[0] <= 0) & (a[1] >= 0)
    return np.where(has_pole, _ANYTHING, _interval(ends[0], ends[1]))


def _next(points: Points, a: Array, skipped: int) -> Array:
    """One of the points from each cell's lower end on; NaN where that is past the cell."""
    if points.period == math.inf:
        point = np.full(a.shape[1:], float(points.first))
    else:
        point = points.first + points.period * (np.ceil((a[0] - points.first) / points.period) + skipped)
        point = np.where(np.isfinite(a).all(0), point, points.first + points.period * skipped)
        a = np.where(np.isfinite(a).all(0), a, _ANYTHING)
    return np.where((a[0] <= point) & (point <= a[1]), point, np.nan)


def _enclosed(function: Function, form: Callable[[Namespace, Array], Array], a: Array) -> Array:
    """The function's values or its derivative's, which are extreme at a cell's ends or at a turn inside it."""
    a = np.clip(a, function.domain.low, function.domain.high)  # outside, the run has a fault and no value
    turns = [_next(function.turns, a, k) for k in range(_TURNS)] if function.turns else []
    places = np.stack([*a, *turns])
    values = form(np, places)
    underflows = (values == 0) & (np.abs(places) > 1)  # an infinite bound may multiply it later
    widened = np.where(underflows, np.copysign(_TINY, values), values)
    result = _interval(np.fmin.reduce(np.minimum(values, widened)), np.fmax.reduce(np.maximum(values, widened)))
    return result if function.poles is None else np.where(np.isnan(_next(function.poles, a, 0)), result, _ANYTHING)


def _unary(op: Operation, a: Array) -> tuple[Array, Array]:
    """The function's values and its derivative's."""
    if isinstance(op, Function):
        return _enclosed(op, op.value, a), _enclosed(op, op.derivative, a)
    if op is ops.NEGATIVE:
        return -a[::-1], -np.ones((2, 1))
    steps = _STEPS[op](a)
    return steps, np.where(steps[0] == steps[1], 0, _ANYTHING)


def applied(op: Operation, a: Curve, b: Curve | None = None) -> Curve:
    """An entrywise primitive. The exponent of a `power` is a constant."""
    if b is None:
        value, derivative = _unary(op, a.value)
        return Curve(value, product(derivative, a.slope))
    match op:
        case ops.ADD:
            return Curve(_interval(*a.value + b.value), _interval(*a.slope + b.slope))
        case ops.SUBTRACT:
            return applied(ops.ADD, a, applied(ops.NEGATIVE, b))
        case ops.MULTIPLY:
            slope = product(a.slope, b.value) + product(a.value, b.slope)
            return Curve(_power(a.value, 2) if a is b else product(a.value, b.value), _interval(*slope))
        case ops.DIVIDE:
            return applied(ops.MULTIPLY, a, applied(ops.POWER, b, constant(-1)))
        case ops.POWER:
            exponent = float(b.value[0, 0])
            return Curve(_power(a.value, exponent), product(product(b.value, _power(a.value, exponent - 1)), a.slope))
        case ops.MINIMUM:
            return applied(ops.NEGATIVE, applied(ops.MAXIMUM, applied(ops.NEGATIVE, a), applied(ops.NEGATIVE, b)))
    both = np.stack([np.minimum(a.slope[0], b.slope[0]), np.maximum(a.slope[1], b.slope[1])])
    slope = np.where(a.value[0] >= b.value[1], a.slope, np.where(b.value[0] >= a.value[1], b.slope, both))
    return Curve(np.maximum(a.value, b.value), slope)
