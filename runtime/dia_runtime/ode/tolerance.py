"""How far off each point may be after one step.

The allowance is `rtol` times the distance that the point moves in the step. So it is the same for a cloud that is
shifted or rescaled, and no point's depends on how fast the others are. The floors in `allowed` keep it within reach.
"""

from __future__ import annotations

import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.system import System

_AT_REST = 1e-4  # of the way that a point has come: a shorter move is allowed the error of one this long
_DEPTH_RESOLUTION = 64 * float(np.finfo(np.float64).eps)  # a few of DOP853's shortest steps


def lengths(vectors: Array) -> Array:
    """The largest coordinate of each, which can't overflow as a sum of squares can."""
    if vectors.shape[-1] > 8:
        return np.abs(vectors).max(-1)
    return np.abs(np.moveaxis(vectors, -1, 0), order="C").max(0)  # NumPy is slow along a short last axis


class Tolerance:
    """Its arrays are (batch, rows)."""

    def __init__(self, system: System) -> None:
        self.system = system
        limits = np.finfo(system.evaluator.dtype)
        self.rounding, self.underflow = 2 * float(limits.eps), float(limits.tiny / limits.eps)
        self.rtol = max(system.evaluator.settings.rtol, 4 * self.rounding)
        self.travelled = np.zeros(system.lost.shape)
        self.magnitude = np.zeros(system.lost.shape)
        self.record(system.initial, system.initial)

    def record(self, before: Array, after: Array) -> None:
        """Takes note of a step."""
        self.travelled += lengths(after - before)
        own = lengths(after)
        self.magnitude = np.maximum(self.magnitude, np.maximum(own, self._typical(own)))

    def allowed(self, fraction: float, move: Array, speeds: Array) -> Array:
        """`move` is the length of the step from `fraction` on, and `speeds` (2, batch, rows) are those at its ends."""
        relative = self.rtol * (move + _AT_REST * self.travelled)
        rounding = self.rounding * self.magnitude + self.underflow
        # No step is short enough for a jump in the velocity. Only the approach to a pole mustn't pass as one.
        jump = np.where(self.is_racing(fraction, speeds[0]), 0, self._resolution(fraction) * speeds.max(0))
        return relative + rounding + jump

    def is_racing(self, fraction: float, speed: Array) -> Array:
        """Whether a point is so fast, beside the way that it has come, that the depth can't resolve its path."""
        return self._resolution(fraction) * speed > 1e-8 * self.travelled

    def excuse(self, rows: Array) -> bool:
        """Points that only rounding has moved off the origin have no scale: gives them 1, if all these are such."""
        if self.system.initial[rows].any() or (self.magnitude[rows] > 100 * self.rounding).any():
            return False
        self.magnitude[rows] = 1
        return True

    def _resolution(self, fraction: float) -> Array:
        system = self.system
        offset = np.abs(system.start / np.where(system.span == 0, 1, system.span)) * system.reads_depth
        return _DEPTH_RESOLUTION * (fraction + offset[:, None] + 1e-8)

    def _typical(self, own: Array) -> Array:
        """The median length of the tokens, those at the origin aside."""
        counted = self.system.is_source & ~self.system.lost & (own > 0)
        ordered = np.sort(np.where(counted, own, 0), axis=-1)
        return ordered[np.arange(len(own)), -1 - counted.sum(-1) // 2][:, None]
