"""One step of SciPy's DOP853, with an estimate of its error in each coordinate.

SciPy's own control of the step measures errors by a root mean square, which would hide one point in a large cloud.
So only the method comes from SciPy, and `integration.py` chooses the steps.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.integrate import DOP853

from dia_runtime.ir.array_forms import Array

ORDER = 8  # the estimated error grows as this power of the step
_STAGES, _INTERPOLATION_STAGES = 13, 3

Velocity: TypeAlias = Callable[[float, Array], Array]
"""From a fraction of the range and the points there, to their velocities."""


def _method() -> tuple[Array, Array, Callable[[float], Array]]:
    """When each stage is, its weights on those before it, and the weights of the interpolant.

    A step is linear in its stages' velocities. Where these are unit vectors, the points that it visits are the weights.
    """
    units = np.eye(_STAGES + _INTERPOLATION_STAGES)
    times: list[float] = []
    weights: list[Array] = []

    def velocity(time: float, point: Array) -> Array:
        times.append(time)
        weights.append(point.copy())
        return units[len(times) - 1]

    solver = DOP853(velocity, 0.0, np.zeros(len(units)), 1.0, first_step=1.0, atol=np.inf)
    solver.step()
    interpolant = solver.dense_output()
    return np.array(times), np.array(weights), interpolant


_TIMES, _WEIGHTS, _INTERPOLANT = _method()
# The early stages only prepare the others. These lie on the path to the fourth order.
_ON_PATH = np.flatnonzero(np.abs(_WEIGHTS @ _TIMES**3 - _TIMES**4 / 4)[:_STAGES] < 1e-12)
# Orthonormal rows, which give the parts of degree 3, 4, 5 and so on of the velocities at those stages.
_DEGREES = np.linalg.qr(np.vander(_TIMES[_ON_PATH], increasing=True))[0].T[3:]


class Stride(ABC):
    """A step of either method, from the points `start` at `fraction` to the points `end` at `fraction + size`.

    `length` (batch, 1, 1) is its extent in depth. All other arrays are like the points.
    """

    fraction: float
    size: float
    length: Array
    start: Array
    end: Array
    first_slope: Array
    last_slope: Array
    move: Array  # how far each coordinate would get at its top speed
    error: Array

    @abstractmethod
    def at(self, velocity: Velocity, fraction: float) -> Array:
        """The points at a fraction of the range that lies within the step."""


class Step(Stride):
    """An explicit step. `slope` has the velocities at its start."""

    def __init__(self, velocity: Velocity, fraction: float, size: float, span: Array, start: Array, slope: Array):
        self.fraction, self.size, self.length, self.start = fraction, size, size * span[:, None, None], start
        self._slopes = np.empty((len(_TIMES), *start.shape))
        self._slopes[0], self._known = slope, 1
        self.end = self._take_stages(velocity, _STAGES)
        self.first_slope, self.last_slope = slope, self._slopes[_STAGES - 1].copy()

        slopes = self._slopes[_ON_PATH]
        highest, lowest = slopes.max(0), slopes.min(0)
        speed = np.maximum(highest, -lowest)
        self.variation = highest - lowest  # of the velocity
        self.move = np.abs(self.length) * speed
        # As in DOP853, the error is extrapolated from how far the velocities are from two polynomials in depth.
        squares = (_DEGREES @ (slopes / np.where(speed > 0, speed, 1)).reshape(len(slopes), -1)) ** 2
        off_quadratic, off_quartic = (np.sqrt(part.sum(0)).reshape(start.shape) for part in (squares, squares[2:]))
        self.ripple = speed * off_quartic
        self.roughness = off_quartic / (off_quadratic + 1e-300)  # near 0 where the step resolves the velocity
        # The extrapolation overstates the error of a smooth step, and understates that at a kink or a jump.
        caution = np.minimum(0.25 + 100 * self.roughness**2, 10)
        self.error = np.abs(self.length) * self.ripple * self.roughness * caution

    def at(self, velocity: Velocity, fraction: float) -> Array:
        self._take_stages(velocity, len(_TIMES))
        return self._moved(_INTERPOLANT((fraction - self.fraction) / self.size))

    def has_one_stair(self) -> Array:
        """Where the velocity has one constant value in the first part of the step, and another in the rest."""
        slopes = self._slopes[_ON_PATH]
        before, after = (slopes == self.first_slope).sum(0), (slopes == self.last_slope).sum(0)
        return (before + after == len(slopes)) & (before > 1) & (after > 2)

    def _take_stages(self, velocity: Velocity, count: int) -> Array:
        points = self.start
        for stage in range(self._known, count):
            points = self._moved(_WEIGHTS[stage, :stage])
            self._slopes[stage] = velocity(self.fraction + _TIMES[stage] * self.size, points)
        self._known = count
        return points

    def _moved(self, weights: Array) -> Array:
        slopes = self._slopes[: len(weights)].reshape(len(weights), -1)
        return self.start + self.length * (weights @ slopes).reshape(self.start.shape)
