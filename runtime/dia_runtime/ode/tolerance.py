"""How far off each coordinate of each point may be after one step.

The allowance is `rtol` times the distance that the coordinate moves in the step. So it is the same for a cloud that is
shifted or rescaled, and doesn't depend on how large or fast the other coordinates are. Floors keep it within reach.
"""

from __future__ import annotations

import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.step import Step, Stride
from dia_runtime.ode.system import System

_AT_REST = 1e-4  # of the way that a coordinate has come: a shorter move is allowed the error of one this long
_NEGLIGIBLE = 1e-30  # of its scale: below this, a coordinate near zero no longer keeps its own digits
_NO_SCALE = 1e-70  # stands for the size of a cloud that is all at the origin


class Tolerance:
    """Its arrays are like the system's points."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.rounding = 0.0
        self.follow_precision()
        self.rtol = max(system.evaluator.settings.rtol, 4 * self.rounding)
        self.travelled = np.zeros(system.initial.shape)
        self.largest = np.zeros(system.initial.shape)  # that each coordinate has been
        self._moves = np.zeros((2, *system.initial.shape))  # in the last two steps
        self._starts_at_zero = system.initial == 0
        self._magnitude = self._typical = np.zeros((1, 1, 1))  # of each point, and of the median token, at its largest
        self._random = np.random.default_rng(0)
        self._reach(system.initial)

    def follow_precision(self) -> None:
        """Takes the rounding of the system's evaluator, and forgets the noise of any other."""
        limits = np.finfo(self.system.evaluator.dtype)
        if self.rounding != 2 * float(limits.eps):
            self.rounding, self._underflow = 2 * float(limits.eps), float(limits.tiny / limits.eps)
            self._noise = self.stair = np.zeros((1, 1, 1))  # in the velocity: as last measured, and for good

    def record(self, step: Stride) -> None:
        """Takes note of a step that was accepted."""
        self.travelled += np.abs(step.end - step.start)
        self._moves = np.stack([self._moves[-1], step.move])
        self._noise = self._noise / 4
        self._reach(step.end)

    def floor(self, step: Stride) -> Array:
        """The error that is allowed even where nothing moves."""
        size = np.maximum(np.abs(step.start), np.abs(step.end))
        at_rest = np.minimum(_AT_REST * self.travelled, size + _NEGLIGIBLE * self.travelled) + self._unscaled
        return self.rtol * at_rest + self.rounding * size + self._underflow

    def allowance(self, step: Stride) -> Array:
        return self.rtol * np.maximum(step.move, self._moves.max(0)) + self.floor(step)

    def noise(self, step: Stride) -> Array:
        """The error that comes from rounding in the velocity. Shorter steps would only add up to the same."""
        noise = np.abs(step.length) * self.stair
        if self._noise.any():
            noise = noise + np.minimum(np.abs(step.length) * self._noise, self._plausible_noise(step))
        return noise

    def excess(self, step: Step) -> Array:
        """The step's estimated error, as a multiple of what is allowed."""
        # No step is short enough for a jump in the velocity, which can only be placed to the rounding of the depth.
        jump = self.system.resolution(step.fraction) * np.abs(self.system.span[:, None, None]) * step.variation
        error = np.where(np.abs(step.length) * step.ripple < self.noise(step) + jump, 0, step.error)
        excess = error / self.allowance(step)
        return np.where(np.isfinite(step.move + step.end), excess, np.inf)

    def measure_noise(self, step: Step, excess: Array) -> bool:
        """Looks at how rounding the points changes their velocities, if that could explain an error that matters.

        This tells a coordinate that only rounding moves, as at the centre of a symmetric cloud, from a tiny one.
        """
        suspect = (excess > 0.1) & (step.roughness > 0.2)
        if not (suspect.any() and (suspect & (np.abs(step.length) * step.ripple < self._plausible_noise(step))).any()):
            return False
        shaken = step.start * (1 + self.rounding**0.75 * self.jitter())
        change = np.abs(self.system.velocity(step.fraction, shaken) - step.first_slope)
        self._noise = np.fmax(self._noise, change)
        return True

    def find_stairs(self, step: Step, excess: Array) -> Array:
        """The heights of the stairs that rounding inside the velocity has left, as in 1 - exp(x) near 0; or zeros."""
        is_small = step.ripple < self.rounding**0.6 * np.maximum(self._magnitude, 1)
        suspect = (excess > 0.1) & is_small & (step.roughness > 0.01)
        if not suspect.any():
            return suspect
        share = np.median(2 * step.ripple[suspect] / step.variation[suspect])
        if share < 0.01:  # there would be many stairs in the step, so look at a part that has about one
            system = self.system
            step = Step(system.velocity, step.fraction, share * step.size, system.span, step.start, step.first_slope)
        return np.where(is_small & step.has_one_stair(), step.variation, 0)

    def allow(self, stairs: Array) -> None:
        """Takes jumps of these heights for noise from now on."""
        self.stair = np.maximum(self.stair, 4 * stairs)

    def jitter(self) -> Array:
        """Random numbers between 1/2 and 1, of either sign."""
        uniform = self._random.uniform(-0.5, 0.5, self.travelled.shape)
        return uniform + np.copysign(0.5, uniform)

    def _plausible_noise(self, step: Stride) -> Array:
        """More than this isn't noise, however the velocity answers to rounding: at a tie, it may jump."""
        own = _largest(self.rtol * (step.move + _AT_REST * self.travelled))
        return own + self.rounding * np.maximum(self._magnitude, self._typical)

    def _reach(self, points: Array) -> None:
        system, sizes = self.system, np.abs(points)
        self.largest, own = np.maximum(self.largest, sizes), _largest(sizes)
        counted = system.is_source & ~system.lost & (own[..., 0] > 0)
        ordered = np.sort(np.where(counted, own[..., 0], 0), axis=-1)
        median = ordered[np.arange(len(own)), -1 - counted.sum(-1) // 2]
        self._magnitude = np.maximum(self._magnitude, own)
        self._typical = np.maximum(self._typical, median[:, None, None])
        # A coordinate that starts at zero has no scale of its own. Without one, the far tail of a Gaussian force
        # would be followed to all its digits.
        scale = np.where(_largest(np.abs(system.initial)) > 0, self._magnitude, np.maximum(self._typical, _NO_SCALE))
        self._unscaled = _NEGLIGIBLE * scale * self._starts_at_zero


def _largest(vectors: Array) -> Array:
    """The largest coordinate of each, along an axis of length 1."""
    if vectors.shape[-1] > 8:
        return vectors.max(-1, keepdims=True)
    return np.ascontiguousarray(np.moveaxis(vectors, -1, 0)).max(0)[..., None]  # NumPy is slow along a short last axis
