"""Takes DOP853's steps, and finds the points that it can't follow."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any

import attrs
import numpy as np
from scipy.integrate import DOP853

from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.system import System
from dia_runtime.ode.tolerance import Tolerance, lengths

STEP_BUDGET = 100_000
_WINDOW = 1_000  # steps between two looks at the pace
_LONGEST_STEP = 1 / 32  # of the range, where the velocity reads the depth: a longer one could miss a pulse whole


class Reason(Enum):
    VELOCITY = "a velocity isn't finite"
    BLOW_UP = "the steps have shrunk to nothing"
    BUDGET = "the end is too many steps away"


@attrs.frozen(eq=False)
class Failure:
    """Why the `rows` (batch, rows) were lost, with the system's `states` at that `fraction`."""

    reason: Reason
    rows: Array
    fraction: float
    states: list[Array]


class _Solver(DOP853):
    """SciPy's norm of the error is a root mean square, which would hide one fast point in a large cloud."""

    judge: Callable[[Array, float], float]

    def _estimate_error_norm(self, K: Array, h: Any, scale: Array) -> float:
        return self.judge(K, float(h))


_ESTIMATES = np.stack([DOP853.E5, DOP853.E3, np.append(DOP853.B, 0)])


class Integration:
    """The system's `points`, a `fraction` of the way through its range."""

    def __init__(self, system: System) -> None:
        self.system, self.tolerance = system, Tolerance(system)
        self.fraction, self.points = 0.0, system.initial
        self._solver: _Solver | None = None
        self._interpolant: Callable[[float], Array] | None = None
        self._steps, self._window_start, self._pace = 0, 0.0, 0.0
        self._worst: Array | None = None  # the rows that last refused a step
        self._faulty: Failure | None = None  # the first velocity of the latest attempt that wasn't finite
        self._refusal: Failure | None = None  # and that of the last attempt that was refused

    def advance(self) -> Failure | None:
        """Takes a step, or loses some rows and says why."""
        if (self.system.idle | self.system.lost).all():
            self.fraction, self._solver = 1.0, None
            return None
        failure = self._step()
        if failure is not None:
            self.system.lose(failure.rows)
            self._solver = self._worst = None
        return failure

    def points_at(self, fraction: float) -> Array:
        """The points at a fraction that the last step went over."""
        if self._solver is None or fraction == self.fraction:
            return self.points
        self._interpolant = self._interpolant or self._solver.dense_output()
        return self._interpolant(fraction).reshape(self.points.shape)

    def _step(self) -> Failure | None:
        self._faulty = self._interpolant = None
        if self._solver is None:
            self._solver = self._started()
            if self._faulty is not None:
                return self._faulty
        solver = self._solver
        solver.step()
        if solver.status == "failed":
            return self._stall(Reason.BLOW_UP)
        before, self.points = self.points, solver.y.reshape(self.points.shape)
        self.fraction = float(solver.t)
        self.tolerance.record(before, self.points)
        self._steps += 1
        return self._check_pace() if self._steps % _WINDOW == 0 and self.fraction < 1 else None

    def _started(self) -> _Solver:
        spans = np.abs(self.system.span[np.isfinite(self.system.span)])
        solver = _Solver(
            self._velocity,
            self.fraction,
            self.points.reshape(-1),
            1.0,
            first_step=min(0.1 / max(1.0, spans.max()), 1 - self.fraction),
            max_step=_LONGEST_STEP if self.system.reads_depth else np.inf,
        )
        solver.judge = self._excess
        return solver

    def _velocity(self, fraction: float, flat: Array) -> Array:
        points = flat.reshape(self.points.shape)
        velocity = self.system.velocity(float(fraction), points)
        if self._faulty is None and not np.isfinite(velocity).all():
            reason = (
                Reason.VELOCITY if np.isfinite(points.astype(self.system.evaluator.dtype)).all() else Reason.BLOW_UP
            )
            self._faulty = Failure(reason, ~np.isfinite(velocity).all(-1), float(fraction), self.system.states(points))
        return velocity.reshape(-1)

    def _excess(self, slopes: Array, step: float) -> float:
        """DOP853's estimate of the error as a multiple of what is allowed, for the worst point."""
        fifth, third, move = lengths((step * _ESTIMATES @ slopes).reshape(3, *self.points.shape))
        speeds = lengths(slopes[[0, -1]].reshape(2, *self.points.shape))
        error = np.where(fifth == 0, 0, fifth * (fifth / np.hypot(fifth, 0.1 * third)))
        excess = error / self.tolerance.allowed(self.fraction, move, speeds)
        excess[~np.isfinite(excess + move + speeds[1] + self.tolerance.magnitude)] = np.inf
        faulty, self._faulty = self._faulty, None
        if faulty is not None:  # the other rows may only have caught it from these
            self._worst, self._refusal = faulty.rows, faulty
            return np.inf
        worst = float(excess.max())
        if worst >= 1 or self._worst is None:
            self._worst, self._refusal = excess >= min(worst, 1), None
        return worst

    def _check_pace(self) -> Failure | None:
        """Gives up early where the budget is far too small, or too small at a pace that no longer changes."""
        pace, before = (self.fraction - self._window_start) / _WINDOW, self._pace
        self._window_start, self._pace = self.fraction, pace
        if self._steps >= STEP_BUDGET:
            return self._failure(Reason.BUDGET, ~self.system.idle & ~self.system.lost)
        needed = self._steps + (1 - self.fraction) / pace
        is_steady, is_growing = abs(pace - before) <= 0.01 * pace, pace > 2 * before
        is_hopeless = needed > STEP_BUDGET * (1 if is_steady else 100) and not is_growing
        if is_hopeless and not self.tolerance.excuse(self._worst):
            return self._stall(Reason.BUDGET)
        self._worst = None
        return None

    def _stall(self, reason: Reason) -> Failure:
        """The failure of the rows that last refused a step, for this reason unless there is a plainer one."""
        speeds = lengths(self.system.velocity(self.fraction, self.points))
        if (self.tolerance.is_racing(self.fraction, speeds) & self._worst).any():
            return self._failure(Reason.BLOW_UP, self._worst)
        return self._refusal or self._failure(reason, self._worst)

    def _failure(self, reason: Reason, rows: Array) -> Failure:
        return Failure(reason, rows, self.fraction, self.system.states(self.points))
