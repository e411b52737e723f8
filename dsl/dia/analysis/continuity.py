"""`dia.continuity`: how far one residual step is from the continuity equation, as a test function sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from dia.api.arguments import expect
from dia.api.map import Map
from dia_runtime.arrays import Floats, real_array
from dia_runtime.errors import InputError
from dia_runtime.state import Measure, as_measure

_NODES = 4  # of the Gauss–Legendre rule along a step
_FEW_DIGITS = 1e6  # times its rounding error, below which a difference of values is replaced by that rule


def _number(value: object, name: str) -> float:
    array = real_array(value, name)
    if array.ndim:
        raise InputError(f"{name} must be a number, not an array of shape {array.shape}")
    return float(array)


@attrs.frozen(init=False)
class Probe:
    """A test function, its gradient, and a bound on the operator norm of its Hessian.

    Each function takes one point (d,). One that fails on a point is given all of them, as (n, d).
    """

    value: Callable[..., Any]
    gradient: Callable[..., Any]
    curvature: float

    def __init__(self, value: object, gradient: object, curvature: object) -> None:
        if not (callable(value) and callable(gradient)):
            raise InputError("a probe's value and gradient must be functions")
        if (bound := _number(curvature, "the curvature")) < 0:
            raise InputError(f"the curvature bounds a norm, so it can't be {bound:g}")
        self.__attrs_init__(value, gradient, bound)

    @staticmethod
    def bump(center: object, width: object) -> Probe:
        """exp(−|x − center|² / (2 · width²)), whose Hessian is largest at the center."""
        middle, spread = real_array(center, "the center").astype(np.float64), _number(width, "the width")
        if middle.ndim > 1:
            raise InputError(f"the center must be a point, not an array of shape {middle.shape}")
        if not 1e-150 < spread < 1e150:
            raise InputError(f"the width must be positive, and its square finite, but it is {spread:g}")
        return Probe(_Bump(middle, spread, False), _Bump(middle, spread, True), spread**-2)


@attrs.frozen(eq=False)
class _Bump:
    center: Floats
    width: float
    is_gradient: bool

    def __call__(self, points: object) -> Any:
        places = np.atleast_1d(real_array(points, "the points"))
        if self.center.ndim and places.shape[-1:] != self.center.shape:
            raise InputError(f"the bump is in R^{len(self.center)}, but the points are in R^{places.shape[-1]}")
        offsets = (places - self.center) / self.width
        heights = np.exp(-np.sum(offsets**2, axis=-1) / 2)
        return -heights[..., None] * offsets / self.width if self.is_gradient else heights


@attrs.frozen
class Consistency:
    """(∫φ dμ' − ∫φ dμ) / h = rate + remainder, where rate = ∫ ∇φ · v dμ, and |remainder| ≤ bound."""

    rate: float
    remainder: float
    bound: float


def continuity(v: object, mu: object, h: object, probe: object, *, memory: object = None) -> Consistency:
    """The consistency estimate for the step μ' = push(id + h · v, μ), in float64."""
    expect(v, Map, "v", "a map")
    assert isinstance(v, Map)
    field, given, step = v, as_measure(mu), _number(h, "h")
    if not isinstance(probe, Probe):
        raise InputError(f"the probe must be a dia.Probe, not a {type(probe).__name__}")
    if v._is_noisy:
        raise InputError("the continuity equation is that of a velocity without noise")
    if step == 0:
        raise InputError("h can't be 0")
    measure = Measure(given.points.astype(np.float64), given.weights, given.positions)
    counted = measure.weights > 0
    points, weights = measure.points[counted], measure.weights[counted]
    velocities = field.push(measure, memory).points[counted]
    if velocities.shape != points.shape:
        raise InputError(
            f"a velocity must keep the dimension, but v takes R^{points.shape[1]} to R^{velocities.shape[1]}"
        )
    value = functools.partial(_at_each, probe.value, "value", ())
    gradient = functools.partial(_at_each, probe.gradient, "gradient", points.shape[1:])

    before, after, slopes = value(points), value(points + step * velocities), gradient(points)
    rates = np.sum(slopes * velocities, axis=1)
    remainders = (after - before) / step - rates
    # For a short step that difference is all rounding, and the integral of the gradient along the step is not.
    rounding = np.finfo(float).eps * (np.abs(before) + np.sum(np.abs(slopes * points), axis=1)) / abs(step)
    rounding += np.finfo(float).eps * np.abs(rates)
    short = np.flatnonzero(np.abs(remainders) < _FEW_DIGITS * rounding)
    if len(short):
        along = np.zeros(len(short))
        for node, share in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
            change = gradient(points[short] + (node + 1) / 2 * step * velocities[short]) - slopes[short]
            along += share / 2 * np.sum(change * velocities[short], axis=1)
        remainders[short] = np.where(
            np.abs(along - remainders[short]) <= 100 * rounding[short], along, remainders[short]
        )
    bound = abs(step) / 2 * probe.curvature * (weights @ np.sum(velocities**2, axis=1))
    return Consistency(float(weights @ rates), float(weights @ remainders), float(bound))


def _at_each(function: Callable[..., Any], name: str, shape: tuple[int, ...], points: Floats) -> Floats:
    points = real_array(points, "the moved points")  # read-only, whatever the function does
    try:
        results = function(points) if isinstance(function, _Bump) else [function(point) for point in points]
    except (IndexError, ValueError):
        results = function(points)
    values = real_array(results, f"the probe's {name}").astype(np.float64)
    if values.size != len(points) * np.prod(shape, dtype=int) or len(values) != len(points):
        wanted = f"a vector of R^{shape[0]}" if shape else "a number"
        raise InputError(f"the probe's {name} must be {wanted} at each point, but has shape {values.shape[1:]}")
    return values.reshape(len(points), *shape)
