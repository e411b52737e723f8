"""One step of SciPy's Radau method, for a stiff flow, with an estimate of its error in each coordinate.

As with DOP853, SciPy's own control would hide one point in a large cloud. So a step is taken both whole and in two
halves, and the difference is its error.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.cubic import Cubic
from dia_runtime.ode.jacobian import Jacobian
from dia_runtime.ode.radau import Equations, Unsolved
from dia_runtime.ode.step import Stride, Velocity
from dia_runtime.ode.tolerance import Tolerance

IMPLICIT_ORDER = 5  # its error, over the distance moved, grows as this power of the step
_HALVING_GAIN = 7  # two halves have at most 1/8 of the error of the whole, even in the stiff coordinates
_SHAKE, _LINE = 1e-7, np.arange(-4.0, 5).reshape(-1, 1, 1, 1)  # a share of each coordinate, and its multiples
_MOST_NOISE = 1e-6  # of a point's size. Shorter steps average out the rest


class ImplicitStep(Stride):
    """`noise` is how far rounding may have moved the `end`; `error` leaves that out. `guess` is a path from `start`."""

    def __init__(
        self,
        velocity: Velocity,
        tolerance: Tolerance,
        jacobians: list[Jacobian],
        fraction: float,
        size: float,
        start: Array,
        guess: Cubic,
    ) -> None:
        self.fraction, self.size, self.start = fraction, size, start
        self.length = size * tolerance.system.span[:, None, None]
        self.jacobians, self.iterations = jacobians, 0
        self._survey(velocity, tolerance, guess)
        self._is_at_rest = (
            not tolerance.system.reads_depth and not guess.terms.any() and (self.move <= self.noise).all()
        )
        self.path = self._solved(velocity, 0, 1, start, guess)
        first = self._solved(velocity, 0, 0.5, start, self.path.part(0, 0.5))
        second = self._solved(velocity, 0.5, 0.5, start + first.at(1), self.path.part(0.5, 0.5))
        moved = first.at(1) + second.at(1)
        error = np.abs(moved - self.path.at(1)) / _HALVING_GAIN
        # A velocity that is nothing but rounding would carry a cloud far in a long step.
        self._is_moving = np.zeros(start.shape, bool)
        for group in (jacobian.group for jacobian in jacobians):
            exceeds = group.taken(np.maximum(np.abs(moved), np.abs(first.at(1))) > self.noise)
            self._is_moving = group.placed(exceeds | exceeds.any(-1, keepdims=True), self._is_moving)
        most_noise = np.minimum(self.noise, _MOST_NOISE * tolerance.largest.max(-1, keepdims=True))
        self.error = error * ((error > most_noise) & self._is_moving)
        self._halves = first, second = [Cubic(half.terms * self._is_moving) for half in (first, second)]
        self.path, self.end = Cubic(self.path.terms * self._is_moving), start + moved * self._is_moving
        # The velocity itself is far from the path's slope wherever a stiff coordinate is off by its rounding.
        slopes = np.concatenate([half.slope(np.array([0, 0.5, 1])) for half in self._halves])
        self.move = 2 * np.abs(slopes).max(0)
        self.first_slope, self.last_slope = 2 * slopes[[0, -1]] / np.where(self.length == 0, 1, self.length)

    @property
    def room(self) -> float:
        """How many times longer the next step may be, for Newton's iteration to converge."""
        return 4.0 if self.iterations <= 3 else 1.5 if self.iterations <= 4 else 1.1

    def at(self, velocity: Velocity, fraction: float) -> Array:
        """By a step of its own, since the cubics are far less accurate between their ends."""
        share = (fraction - self.fraction) / self.size
        begin = 0.5 * (share > 0.5)
        start = self.start + self._halves[0].at(2 * begin)
        path = self._halves[share > 0.5].part(0, 2 * (share - begin))
        with suppress(Unsolved):
            path = self._solved(velocity, begin, share - begin, start, path)
        return start + path.at(1) * self._is_moving

    def _survey(self, velocity: Velocity, tolerance: Tolerance, guess: Cubic) -> None:
        """Finds, at the guessed end, the noise and about how far each coordinate moves: the scales of the iteration."""
        system, self.end = tolerance.system, self.start + guess.at(1)
        there = self.fraction + self.size
        slope = velocity(there, self.end)
        # Along a short line the velocity is a cubic, so its fourth differences there are rounding, or a jump.
        sizes = np.abs(self.end)
        shake = np.minimum(_SHAKE * sizes, 1e-4 * tolerance.travelled + 1e3 * tolerance.rounding * sizes)
        line = self.end + _LINE * shake * tolerance.jitter()
        changes = np.diff(system.velocities(there, line) - slope, 4, axis=0) / 4
        rates = np.zeros(self.start.shape)
        for jacobian in self.jacobians:
            rates = jacobian.group.placed(np.abs(jacobian.matrices).sum(-1), rates)
        terms = rates.max(-1, keepdims=True) * sizes.max(-1, keepdims=True) + np.abs(slope).max(-1, keepdims=True)
        changes = np.where(np.abs(changes) < 1e3 * tolerance.rounding * terms, changes, 0)
        pushes = np.concatenate([[self.length * slope - guess.slope(1)], self.length * changes])
        pushes[1:] += self.length * tolerance.stair * np.sign(tolerance.jitter())
        for jacobian in self.jacobians:  # a stiff coordinate hardly yields to a push
            group = jacobian.group
            damping = np.eye(jacobian.matrices.shape[-1]) - jacobian.over(self.size / 2)
            try:
                yields = np.linalg.solve(damping, group.taken(pushes).transpose(1, 2, 0)).transpose(2, 0, 1)
            except np.linalg.LinAlgError:
                raise Unsolved from None
            pushes[..., group.rows, :] = group.placed(yields, self.start)[..., group.rows, :]
        self.move = np.abs(np.where(guess.terms.any(0), guess.at(1), pushes[0]))
        self.noise = 2 * np.abs(pushes[1:]).max(0) + np.abs(guess.at(1)) * system.resolution(there) / self.size / 8
        self._blur = self.noise + tolerance.rounding * np.abs(self.end)
        self._unit = tolerance.allowance(self) + self.noise

    def _solved(self, velocity: Velocity, begin: float, share: float, start: Array, guess: Cubic) -> Cubic:
        """The path over a share of the step. Each group follows the paths of those before it."""
        for jacobian in () if self._is_at_rest else self.jacobians:
            unit, blur = jacobian.group.taken(self._unit), jacobian.group.taken(self._blur / self._unit).ravel()
            fraction = self.fraction + begin * self.size
            equations = Equations(velocity, jacobian, fraction, share * self.size, start, guess, unit, blur)
            guess = equations.solved()
            self.iterations = max(self.iterations, equations.iterations)
        return guess
