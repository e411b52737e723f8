"""Notices when stability, and not accuracy, keeps the explicit steps short, and takes implicit ones while they pay.

It goes by counts and never by the clock, so that a run can be repeated.
"""

from __future__ import annotations

import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.cubic import Cubic
from dia_runtime.ode.implicit import ImplicitStep
from dia_runtime.ode.jacobian import Jacobian, groups_of
from dia_runtime.ode.radau import Unsolved
from dia_runtime.ode.step import Stride, Velocity
from dia_runtime.ode.system import System
from dia_runtime.ode.tolerance import Tolerance

MOST_COUPLED = 1_500  # coordinates that read each other: the Jacobian has their square, and a step costs their cube
# A step, times the rate of the fastest decay. DOP853 is stable up to 6, and can follow that decay only below 1.
_HELD_BACK, _STABLE = 1.5, 6
_LOOK = 10  # steps between two looks at whether the other method would do better
_LONGEST_PATIENCE = 32  # in looks
_WORTH_A_CHANGE = 100  # implicit steps: a flow that ends for less than these cost stays explicit
_STUCK = 15  # looks


class Stiffness:
    def __init__(self, system: System, tolerance: Tolerance) -> None:
        self.system, self.tolerance = system, tolerance
        self.is_implicit = self.has_paid = False
        self._jacobians: list[Jacobian] = []
        self._count, self._since = 0, 0.0  # of the steps since the last look, and the fraction then
        self._fastest = np.zeros(system.initial.shape)  # the direction of the fastest change, as last found
        self._held: list[float] = []  # the pace at each of the latest looks that found the steps held back
        self._patience = 1

    @property
    def coupled(self) -> int:
        """How many coordinates read each other."""
        system = self.system
        return int(system.initial.shape[-1] * (system.is_source.any(0).sum() if system.reads_tokens else 1))

    @property
    def is_too_large(self) -> bool:
        """Whether the flow is stiff by now, and only its size keeps it from implicit steps."""
        return bool(self._held) and self.coupled > MOST_COUPLED

    @property
    def is_due(self) -> bool:
        """Whether implicit steps have paid before, and are about to be tried again."""
        return self.has_paid and bool(self._held) and not self.is_too_large

    def is_stuck(self, fraction: float, budget: float) -> bool:
        """Whether it has been too large for a while, at a pace that stays too slow for the budget."""
        paces = self._held[-_STUCK:]
        is_steady = len(paces) == _STUCK and max(paces) < 1.5 * max(paces[: _STUCK // 3])
        return is_steady and self.is_too_large and 1 - fraction > budget * max(paces)

    def step(self, velocity: Velocity, fraction: float, size: float, start: Array, last: Stride | None) -> ImplicitStep:
        self._count += 1
        guess = Cubic(np.zeros((4, *start.shape)))
        if isinstance(last, ImplicitStep) and last.end is start:
            guess = last.path.part(1, size / last.size)
        if not self._jacobians:
            scale = self.tolerance.largest
            self._jacobians = [Jacobian(self.system, group, fraction, start, scale) for group in groups_of(self.system)]
        is_stale = self._jacobians[0].fraction != fraction
        try:
            step = ImplicitStep(velocity, self.tolerance, self._jacobians, fraction, size, start, guess)
        except Unsolved:
            self._jacobians = [] if is_stale else self._jacobians
            raise
        if is_stale and step.iterations > 2:
            self._jacobians = []
        return step

    def record(self, step: Stride, longest: float) -> None:
        """Takes note of an accepted step, and chooses the method of the next."""
        self._count += not self.is_implicit
        if self._count < _LOOK * (1 + self.is_implicit):
            return
        fraction = step.fraction + step.size
        pace = (fraction - self._since) / self._count
        self._count, self._since = 0, fraction
        coupled = min(self.coupled, MOST_COUPLED)
        cost = 3 + coupled / 40 + (coupled / 100) ** 2  # of an implicit step, in explicit ones
        if isinstance(step, ImplicitStep):
            gain = pace * self.system.extent * max(jacobian.rate for jacobian in step.jacobians) / _STABLE
            self.has_paid |= gain > 1
            if gain > cost:
                self._patience = 1
            else:
                self.give_way()
            return
        is_far = 1 - fraction > _WORTH_A_CHANGE * cost * pace and longest > cost * pace
        self._held = [*self._held, pace] if is_far and self._is_held_back(step, pace) else []
        if not self._held:  # an event may be passing, after which the earlier tries say little
            self._patience = max(1, self._patience // 2)
        elif len(self._held) >= self._patience * cost / 3 and not self.is_too_large:
            self.is_implicit, self._held = True, []
            self.system.widen()
            self.tolerance.follow_precision()

    def _is_held_back(self, step: Stride, pace: float) -> bool:
        """Whether the steps are near the limit of stability, or bound to a rate that is far above the path's own."""
        strain, scale = pace * self.system.extent * self._rate(step), self.tolerance.largest + 1e-300
        turn = np.abs(step.length * (step.last_slope - step.first_slope) / scale).max() / (step.move / scale).max()
        return bool(strain > _HELD_BACK or strain > max(0.2, 10 * turn * pace / step.size))

    def _rate(self, step: Stride) -> float:
        """About the largest modulus of an eigenvalue of the Jacobian, by a power method that goes on at each look."""
        tolerance, fraction = self.tolerance, step.fraction + step.size
        nudge = tolerance.rounding**0.5 * tolerance.largest
        direction, growth = self._fastest + 0.01 * tolerance.jitter(), []
        for _ in range(3):
            change = self.system.velocity(fraction, step.end + nudge * direction) - step.last_slope
            direction = np.nan_to_num(change / nudge, posinf=0, neginf=0)
            growth.append(np.abs(direction).max())
            direction = self._fastest = direction / (growth[-1] or 1)
        return float(np.sqrt(growth[-1]) * np.sqrt(growth[-2]))

    def give_way(self) -> None:
        """Goes back to explicit steps, for longer each time that the implicit ones haven't paid."""
        self.is_implicit, self._jacobians = False, []
        self._patience = min(2 * self._patience, _LONGEST_PATIENCE)
