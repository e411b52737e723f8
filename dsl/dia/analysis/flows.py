"""Bounds on odes and long loops, by Grönwall's inequality over strides in each of which the states keep to a ball."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

from dia.analysis.bounds import MEAN, ROW, Bound, Gap, Slopes, gain, handed, opaque, scaled, summed, times

_CAREFUL_STRIDES = 100  # in each the ball grows by a twentieth; later ones let it grow ever faster
_STRIDES_IN_DEPTH = 32
_HOLES = 3  # tries at a radius that the states stay outside of
_ROUNDING = 8 * sys.float_info.epsilon


class _Rate(NamedTuple):
    """How fast a state's length and its gap can grow, per unit of depth.

    The length grows by at most linear · length + drift. Each other field is the gap's growth per unit of some gap.
    """

    linear: float
    drift: float
    own: float  # the row's own part of the gap
    shared: float  # the part that all rows share, or a point's whole gap
    mean: float  # the mean of the rows' own parts
    table: float  # for a point, the shared part of the table's gap
    others: Slopes  # each gap from outside the flow


class _Enters(Exception):
    """The states may enter the hole. `hole` is a smaller one that they might keep out of."""

    def __init__(self, hole: float) -> None:
        self.hole = hole


@attrs.frozen
class Flow:
    """`updates` gives the velocities, or a loop's next states, from the states and the range that the depth is in."""

    updates: Callable[[Bound, list[Bound]], list[Bound]]
    is_continuous: bool
    reads_depth: bool
    start: float
    stop: float
    least: float = 0.0  # the states' least length at the start
    hole: float = 0.0  # and all the way

    def carried(self, states: list[Bound]) -> list[Bound]:
        """The states at the end. A table's is over ROW."""
        hole = least = min(state.least for state in states)
        for _ in range(_HOLES):
            try:
                return [state.beyond(hole) for state in attrs.evolve(self, least=least, hole=hole)._carried(states)]
            except _Enters as smaller:
                hole = smaller.hole
        return self._carried(states)

    def _carried(self, states: list[Bound]) -> list[Bound]:
        length, done, strides = abs(self.stop - self.start), 0.0, 0
        while done < length:
            left = length - done
            longest = min(left, length / _STRIDES_IN_DEPTH) if self.reads_depth else left
            longest = longest if self.is_continuous else math.ceil(longest)
            ends = sorted(self.start + math.copysign(t, self.stop - self.start) for t in (done, done + longest))
            depth = opaque((), [], math.inf, {}).within(*ends)
            stride, states = self._stride(depth, states, longest, 0.05 * 1.5 ** max(0, strides - _CAREFUL_STRIDES))
            done, strides = length if stride == left else done + stride, strides + 1
        return states

    def _stride(self, depth: Bound, states: list[Bound], longest: float, room: float) -> tuple[float, list[Bound]]:
        radius = ball = max(state.radius for state in states)
        rates, stride = self._rates(depth, states, ball), longest
        if (growth := self._growth(rates, radius)) > 0:
            ball = radius + room * max(radius, min(times(growth, longest), 1.0))
            rates = self._rates(depth, states, ball)
            if self._growth(rates, radius) == math.inf or ball == math.inf:
                rates, radius = self._rates(depth, states, math.inf), math.inf
            else:
                stride = min(longest, self._stay(rates, radius, ball))
        kept, gained = self._grown(max(rate.linear for rate in rates), stride)
        return stride, self._moved(states, rates, stride, times(kept, radius) + times(gained, _drift(rates)))

    def _moved(self, states: list[Bound], rates: list[_Rate], stride: float, radius: float) -> list[Bound]:
        """A row's gap is a part of its own, plus a part that all rows share. The mean of the first feeds the second."""
        first, rate = states[0], rates[0]
        own = {gap: slope for gap, slope in first.slopes.items() if gap.owner is ROW}
        shared = {gap: slope for gap, slope in first.slopes.items() if gap not in own}
        mean = handed(own, ROW, MEAN)
        (slow, _), (fast, gained) = self._grown(rate.own, stride), self._grown(rate.shared, stride)
        if (rate.shared - rate.own) * stride > 1e-6:
            fed = (fast - slow) / (rate.shared - rate.own)
        else:  # its limit, which is no less
            fed = stride * self._grown(max(rate.shared, rate.own), stride - (not self.is_continuous))[0]
        slopes = summed((slow, own), (fast, shared), (times(rate.mean, fed), mean), (gained, rate.others))
        moved = [opaque(first.shape, [first], radius, slopes)]
        if len(states) > 1:  # a point, which follows the table: take the most that the table's gaps are on the way
            peak, point, follower = max(fast, slow, 1), states[1], rates[1]
            most = summed((peak, shared), (times(rate.mean, stride * peak), mean), (gained, rate.others))
            pull = summed((follower.table, most), (times(follower.mean, max(slow, 1)), mean), (1, follower.others))
            kept, gained = self._grown(follower.shared, stride)
            moved.append(opaque(point.shape, [point], radius, summed((kept, point.slopes), (gained, pull))))
        return moved

    def _rates(self, depth: Bound, states: list[Bound], ball: float) -> list[_Rate]:
        """For any states in the ball, in terms of their own gaps."""
        own, mean, shared = Gap(self, ROW), Gap(self, MEAN), [Gap(self, "first"), Gap(self, "second")]
        trials = [
            opaque(state.shape, [state], ball, {gap: 1.0, own: 1.0} if ROW in state.owners else {gap: 1.0})
            for state, gap in zip(states, shared, strict=False)
        ]
        trials, rates = [trial.beyond(self.hole) for trial in trials], []
        for gap, trial, update in zip(shared, trials, self.updates(depth, trials), strict=False):
            update = scaled(-1, update) if self.stop < self.start else update
            (atom,) = trial.terms
            rest = Bound(update.shape, {a: c for a, c in update.terms.items() if a != atom}, update.offset)
            linear, slopes = self._linear_rate(update.terms.get(atom, 0.0)), dict(rest.slopes)
            keeps_length = self.is_continuous and update.is_across(trial)
            if self.hole and not keeps_length:
                self._check_keeps_out(update)
            rates.append(
                _Rate(
                    0.0 if keeps_length else linear,
                    0.0 if keeps_length else rest.radius if atom in update.terms else update.radius,
                    linear + slopes.pop(own, 0.0),
                    linear + slopes.pop(gap, 0.0),
                    slopes.pop(mean, 0.0),
                    slopes.pop(shared[0], 0.0),
                    slopes,
                )
            )
        return rates

    def _check_keeps_out(self, update: Bound) -> None:
        if not self.is_continuous and update.least < self.hole:
            raise _Enters(0.99 * update.least)
        if self.is_continuous and times(update.radius, abs(self.stop - self.start)) > self.least - self.hole:
            raise _Enters(self.hole / 2)

    def _linear_rate(self, coefficient: np.ndarray | float) -> float:
        """For an ode the logarithmic norm, which is negative for a contraction and 0 for a rotation."""
        if not self.is_continuous or gain(coefficient) == math.inf:
            return gain(coefficient) - 1
        matrix = np.atleast_2d(coefficient)
        return float(np.linalg.eigvalsh(matrix / 2 + matrix.T / 2)[-1])

    def _growth(self, rates: list[_Rate], radius: float) -> float:
        """How fast a state at the radius can move outwards. At 0, none leaves it."""
        if radius == math.inf:
            return 0.0
        linear = max(rate.linear for rate in rates)
        growth = linear * radius + _drift(rates)
        rounding = _ROUNDING * radius * (abs(linear) if self.is_continuous else 1)
        return math.inf if not math.isfinite(growth) else growth if growth > rounding else 0.0

    def _stay(self, rates: list[_Rate], radius: float, ball: float) -> float:
        """For how long the states keep to the ball. A loop's last step may end outside it."""
        linear, growth = max(rate.linear for rate in rates), self._growth(rates, radius)
        if growth == 0 or linear * ball + _drift(rates) <= 0:
            return math.inf
        stay = (ball - radius) / growth
        if linear:
            stay = np.log1p(max(linear * stay, -1)) / (linear if self.is_continuous else np.log1p(linear))
        return float(stay if self.is_continuous else np.floor(np.nan_to_num(stay)) + 1)

    def _grown(self, rate: float, stride: float) -> tuple[float, float]:
        """What a gap is multiplied by over the stride, and what a steady source of 1 adds to it."""
        if rate == 0 or stride == 0:
            return 1.0, stride
        if rate == math.inf:
            return math.inf, math.inf
        exponent = stride * (rate if self.is_continuous else float(np.log1p(rate)))
        return max(float(np.exp(exponent)), sys.float_info.min), float(np.expm1(exponent)) / rate


def _drift(rates: list[_Rate]) -> float:
    return max(rate.drift for rate in rates)
