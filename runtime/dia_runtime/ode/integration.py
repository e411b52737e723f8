"""Chooses the steps of an `ode`, and finds the points that it can't follow.

A step is accepted if its error is within the `Tolerance`, and the `Watch` finds nothing between its samples.
`Stiffness` says whether it is explicit or implicit.
"""

from __future__ import annotations

from enum import Enum

import attrs
import numpy as np

from dia_runtime.blas import serial_blas
from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.implicit import IMPLICIT_ORDER, ImplicitStep
from dia_runtime.ode.poles import Poles, diverges
from dia_runtime.ode.radau import Unsolved
from dia_runtime.ode.step import ORDER, Step, Stride
from dia_runtime.ode.stiffness import Stiffness
from dia_runtime.ode.system import System
from dia_runtime.ode.tolerance import Tolerance
from dia_runtime.ode.watch import Watch

STEP_BUDGET = 100_000
_WINDOW = 1_000  # steps between two looks at the pace
_LONGEST_STEP = 1 / 32  # of the range, where the velocity reads the depth, in ways that the watch may not know
_SHRINK, _GROW = 0.2, 10  # the most that one step differs from the one before
_IMPLICIT_TRIES = 12
# Following padding to a failure takes hundreds of steps. After a few failures, padding that needs short steps is lost.
_PADDING_FAILURES, _PADDING_STEP = 3, 1e-3


class Reason(Enum):
    VELOCITY = "a velocity isn't finite"
    OVERFLOW = "a point is beyond the largest number"
    BLOW_UP = "a point goes to infinity at a finite depth"
    SINGULARITY = "a velocity does, though its point doesn't"
    BUDGET = "the end is too many steps away"
    SIZE = "the flow is stiff, and too large for implicit steps"
    RESOLUTION = "even the shortest step is unstable"


@attrs.frozen(eq=False)
class Failure:
    """Why the `rows` (batch, rows) were lost, with the system's `states` at that `fraction`."""

    reason: Reason
    rows: Array
    fraction: float
    states: list[Array]


class _Fault(Exception):
    """Ends a step at its first stage that isn't finite, before the other rows catch the fault."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Integration:
    """The system's `points`, a `fraction` of the way through its range."""

    def __init__(self, system: System) -> None:
        self.system, self.tolerance = system, Tolerance(system)
        self.watch, self.stiffness = Watch(system, self.tolerance), Stiffness(system, self.tolerance)
        self.fraction, self.points = 0.0, system.initial
        self._slope: Array | None = None  # the velocities at `points`
        self._last: Stride | None = None
        self._size = self._first_size()
        self._wary_until = 0.0  # steps don't grow before the end of one that was refused
        self._growth: float = _GROW  # and then only gently at first: an error that is noise gives no warning
        self._limits = np.zeros(system.lost.shape)  # how near each row last came to refusing a step
        self._strain = np.zeros(system.lost.shape)  # the sum of those, since the last look at the pace
        self._poles = Poles(self.points.shape)
        self._steps, self._window_start, self._pace = 0, 0.0, 0.0
        self._padded: Integration | None = None
        self._padding_failures = 0

        longest = (system.evaluator.settings.max_step or np.inf) / system.extent if system.extent else np.inf
        self._longest = min(longest, _LONGEST_STEP if system.reads_depth else 1)
        self._budget = STEP_BUDGET + 2 / self._longest

    def advance(self) -> Failure | None:
        """Takes a step, or gives up on some rows and says why. Giving up on padding is no failure."""
        system = self.system
        if (system.idle | system.lost).all():
            self.fraction, self._last = 1.0, None
            return None
        try:
            failure = self._step()
        except _Fault as fault:
            failure = fault.failure
        if failure is None:
            return None
        padding = failure.rows & system.padding
        system.lose(padding if padding.any() else failure.rows)
        self._slope, self._size, self._wary_until = None, max(self._size, self._first_size()), 0.0
        if not padding.any():
            return failure
        self._padding_failures += 1
        if self._padding_failures <= _PADDING_FAILURES:
            self._steps, self._window_start, self._pace = 0, self.fraction, 0.0
        return None

    def points_at(self, fraction: float) -> Array:
        """The points at a fraction that the last step went over."""
        points = self.points
        if self._last is not None and fraction != self.fraction:
            points = self._last.at(self.system.velocity, fraction)
        waiting = self.system.padding & self.system.idle & (self.system.span != 0)[:, None]
        return np.where(waiting[..., None], self._padding_at(fraction), points) if waiting.any() else points

    def _padding_at(self, fraction: float) -> Array:
        """Padding is followed in a second integration, so that it changes no step and no digit of the others."""
        padded = self._padded = self._padded or Integration(self.system.with_padding())
        while padded.fraction < fraction:
            padded.advance()
        return np.where(padded.system.lost[..., None], 0, padded.points_at(fraction))

    def _first_size(self) -> float:
        return 0.1 / max(1.0, self.system.extent)

    def _step(self) -> Failure | None:
        system = self.system
        if self._slope is None:
            self._slope = self._velocity(self.fraction, self.points)
            system.scale_depth(self._slope)
        if self.stiffness.is_implicit:
            with serial_blas():
                if implicit := self._implicit_step():
                    return self._accept(implicit)
        if isinstance(self._last, ImplicitStep):
            self._slope = self._velocity(self.fraction, self.points)
        while True:
            size = max(min(self._size, self._longest), 4 * np.spacing(self.fraction))
            end = min(self.fraction + size, 1.0)
            size = end - self.fraction
            is_shortest = size <= system.resolution(self.fraction).min()
            try:
                step = Step(self._velocity, self.fraction, size, system.span, self.points, self._slope)
            except _Fault as fault:
                if is_shortest or self._is_impatient(size, fault.failure.rows):
                    return fault.failure
                self._strain += fault.failure.rows
                factor = _SHRINK
            else:
                factor = self._judge(step)
                self._strain += np.minimum(self._limits, 1)
                refusing = self._limits >= (np.inf if is_shortest else 1)
                if not refusing.any():
                    break
                if is_shortest:
                    return self._failure(Reason.OVERFLOW, refusing)
                if self._is_impatient(size, refusing):
                    return self._failure(Reason.BUDGET, refusing)
            self._shorten(size, factor)
        self._lengthen(size, factor)
        return self._accept(step)

    def _implicit_step(self) -> ImplicitStep | None:
        """None after some refusals. Explicit steps then deal with the jump or the fault that is in the way."""
        for _ in range(_IMPLICIT_TRIES):
            size = min(self.fraction + min(self._size, self._longest), 1.0) - self.fraction
            if size <= 16 * self.system.resolution(self.fraction).min():
                break
            try:
                step = self.stiffness.step(self._velocity, self.fraction, size, self.points, self._last)
            except (Unsolved, _Fault):
                self._shorten(size, 0.5)
                continue
            factor = self._factor(step, step.error / self.tolerance.allowance(step), step.noise, IMPLICIT_ORDER)
            self._strain += np.minimum(self._limits, 1)
            if self._limits.max() < 1:
                self._lengthen(size, min(factor, step.room))
                return step
            self._shorten(size, factor)
        self.stiffness.give_way()
        return None

    def _shorten(self, refused: float, factor: float) -> None:
        self._size, self._wary_until, self._growth = refused * factor, self.fraction + refused, 1.0

    def _lengthen(self, accepted: float, factor: float) -> None:
        if self.fraction >= self._wary_until:
            self._growth = min(1.5 * self._growth, _GROW)
        self._size = accepted * min(factor, self._growth)

    def _accept(self, step: Stride) -> Failure | None:
        self.fraction, self.points = min(step.fraction + step.size, 1.0), step.end
        self._slope, self._last = step.last_slope, step
        self.tolerance.record(step)
        self._steps += 1
        failure = self._check_poles(step)
        if failure or self.fraction == 1:
            return failure
        self.stiffness.record(step, self._longest)
        if self.stiffness.is_stuck(self.fraction, self._budget):
            return self._failure(Reason.SIZE, ~self.system.idle & ~self.system.lost)
        return self._check_pace() if self._steps % _WINDOW == 0 else None

    def _velocity(self, fraction: float, points: Array) -> Array:
        velocity = self.system.velocity(fraction, points)
        if np.isfinite(velocity).all():
            return velocity
        beyond = ~np.isfinite(points.astype(self.system.evaluator.dtype)).all(-1)
        reason, rows = (Reason.OVERFLOW, beyond) if beyond.any() else (Reason.VELOCITY, ~np.isfinite(velocity).all(-1))
        if self._slope is not None:  # a stage that is flung this far says nothing about the path
            stride = np.abs(self._slope * self.system.span[:, None, None] * (fraction - self.fraction))
            if (np.abs(points) > 1e3 * (np.abs(self.points) + stride) + self.tolerance.travelled)[rows].any():
                reason = Reason.RESOLUTION
        raise _Fault(Failure(reason, rows, fraction, self.system.states(points)))

    def _judge(self, step: Step) -> float:
        """Sets the rows' `_limits`, where 1 or more refuses the step. Returns the factor for the next step's size."""
        tolerance = self.tolerance
        excess = tolerance.excess(step)
        if tolerance.measure_noise(step, excess):
            excess = tolerance.excess(step)
        stairs = tolerance.find_stairs(step, excess)
        if stairs.any():  # unless the velocity is meant to jump there
            tolerance.allow(stairs * ~self.watch.may_jump(step)[..., None])
            excess = tolerance.excess(step)
        return self._factor(step, excess, tolerance.noise(step), ORDER)

    def _factor(self, step: Stride, excess: Array, noise: Array, order: int) -> float:
        self._limits = excess.max(-1)
        factor = 0.9 * self._limits.max() ** (-1 / order)
        if self._limits.max() < 1:
            hidden = self.watch.excess(step, noise)
            self._limits, room = np.maximum(self._limits, hidden), hidden.max() ** -0.5
            factor = min(factor, room if room > 1 else 0.6 * room)
        return float(np.clip(factor, _SHRINK, _GROW))

    def _is_impatient(self, size: float, refusing: Array) -> bool:
        is_tired = self._padding_failures >= _PADDING_FAILURES and size < _PADDING_STEP
        return is_tired and not (refusing & ~self.system.padding).any()

    def _check_poles(self, step: Stride) -> Failure | None:
        poles = self._poles.reached(step, self.system.resolution(self.fraction))
        if poles is None:
            return None
        unbounded = (poles & diverges(step, self.tolerance.travelled)).any(-1)
        if unbounded.any():
            return self._failure(Reason.BLOW_UP, unbounded)
        return self._failure(Reason.SINGULARITY, poles.any(-1))

    def _check_pace(self) -> Failure | None:
        """Gives up early where the budget is far too small, or too small at a pace that no longer changes."""
        system = self.system
        pace, before = (self.fraction - self._window_start) / _WINDOW, self._pace
        self._window_start, self._pace = self.fraction, pace
        moving = ~system.idle & ~system.lost
        slowest = moving & (self._strain >= self._strain[moving].max() / 2)
        self._strain[:] = 0
        if self._steps >= self._budget:
            return self._failure(Reason.BUDGET, slowest if (slowest & system.padding).any() else moving)
        needed = self._steps + (1 - self.fraction) / pace
        is_steady, is_growing = abs(pace - before) <= 0.01 * pace, pace > 2 * before
        # A metastable flow slows down at each of its events, but these come ever more seldom.
        is_growing |= self.stiffness.has_paid and pace * _WINDOW > self.fraction / 5
        is_growing |= self.stiffness.is_due
        if needed > self._budget * (1 if is_steady else 100) and not is_growing:
            return self._failure(Reason.SIZE if self.stiffness.is_too_large else Reason.BUDGET, slowest)
        return None

    def _failure(self, reason: Reason, rows: Array) -> Failure:
        return Failure(reason, rows, self.fraction, self.system.states(self.points))
