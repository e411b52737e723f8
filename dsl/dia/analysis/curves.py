"""Functions of one number, enclosed piece by piece: interval arithmetic on their values and their derivatives.

An interval is an array (2, cells) of lower and upper ends. Splitting the argument's range into cells is what lets
`z * (1 + erf(z / sqrt(2))) / 2` come out with a slope near the true one, however it is spelt.
"""

from __future__ import annotations

import math
import sys

import attrs
import numpy as np

from dia_runtime.ir import array_forms
from dia_runtime.ir.array_forms import Array

_CELLS = 1024
_FINEST, _FARTHEST = 1e-4, 1e12  # cells grow in proportion to their distance from 0, between these
_ANYTHING = np.array([[-math.inf], [math.inf]])
_TINY, _HUGE = sys.float_info.min, sys.float_info.max

OPERATIONS = frozenset(
    {"negative", "exp", "log", "sqrt", "abs", "sin", "cos", "tanh", "erf", "acos", "floor", "sign"}
    | {"add", "subtract", "multiply", "divide", "power", "minimum", "maximum"}
)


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


def _exp(a: Array) -> Array:
    return _interval(np.exp(a[0]), np.maximum(np.exp(a[1]), _TINY))


def _cos(a: Array) -> Array:
    turns, ends = a / (2 * math.pi), np.cos(a)
    has_crest, has_trough = (np.floor(turns[1] - phase) >= np.ceil(turns[0] - phase) for phase in (0, 0.5))
    return np.stack([np.where(has_trough, -1, ends.min(0)), np.where(has_crest, 1, ends.max(0))])


def _unary(op: str, a: Array) -> tuple[Array, Array]:
    """The function's values and its derivative's."""
    match op:
        case "negative":
            return -a[::-1], -np.ones((2, 1))
        case "exp":
            return _exp(a), _exp(a)
        case "log":
            return _interval(*np.log(np.maximum(a, 0))), _power(a, -1)
        case "sqrt":
            return _power(a, 0.5), _power(a, -0.5) / 2
        case "abs":
            return _absolute(a), np.stack([np.where(a[0] >= 0, 1.0, -1.0), np.where(a[1] > 0, 1.0, -1.0)])
        case "sin":
            return np.sort(np.where(a[0] == a[1], np.sin(a), _cos(a - math.pi / 2)), axis=0), _cos(a)
        case "cos":
            return _cos(a), _cos(a + math.pi / 2)
        case "tanh":
            return np.tanh(a), np.maximum(np.cosh(_absolute(a)[::-1]) ** -2, np.array([[0], [_TINY]]))
        case "erf":
            return array_forms.erf(np, a), 2 / math.sqrt(math.pi) * _exp(-_power(a, 2)[::-1])
        case "acos":
            return np.arccos(np.clip(a[::-1], -1, 1)), -_power(1 - _power(a, 2)[::-1], -0.5)[::-1]
    steps = getattr(np, op)(a)  # floor or sign
    return steps, np.where(steps[0] == steps[1], 0, _ANYTHING)


def applied(op: str, a: Curve, b: Curve | None = None) -> Curve:
    """An entrywise primitive. The exponent of a `power` is a constant."""
    if b is None:
        value, derivative = _unary(op, a.value)
        return Curve(value, product(derivative, a.slope))
    match op:
        case "add":
            return Curve(_interval(*a.value + b.value), _interval(*a.slope + b.slope))
        case "subtract":
            return applied("add", a, applied("negative", b))
        case "multiply":
            slope = product(a.slope, b.value) + product(a.value, b.slope)
            return Curve(_power(a.value, 2) if a is b else product(a.value, b.value), _interval(*slope))
        case "divide":
            return applied("multiply", a, applied("power", b, constant(-1)))
        case "power":
            exponent = float(b.value[0, 0])
            return Curve(_power(a.value, exponent), product(product(b.value, _power(a.value, exponent - 1)), a.slope))
        case "minimum":
            return applied("negative", applied("maximum", applied("negative", a), applied("negative", b)))
    both = np.stack([np.minimum(a.slope[0], b.slope[0]), np.maximum(a.slope[1], b.slope[1])])
    slope = np.where(a.value[0] >= b.value[1], a.slope, np.where(b.value[0] >= a.value[1], b.slope, both))
    return Curve(np.maximum(a.value, b.value), slope)
