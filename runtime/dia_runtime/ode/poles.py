"""Tells a pole of the velocity, which ends a path, from a jump, which doesn't. Both make the steps shrink to nothing.

Towards a pole a speed grows faster with each step, until the depth can't resolve it. At a jump it grows once.
"""

from __future__ import annotations

import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.step import Stride

# Rates at which a speed grows, in e-folds for each least change of the depth.
_NOTICED, _UNRESOLVED = 1e-7, 1 / 64
_QUICKENING_STEPS = 4


class Poles:
    """Its arrays are like the system's points."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._rate, self._quickening = np.zeros((2, *shape))

    def reached(self, step: Stride, resolution: Array) -> Array | None:
        """Takes note of an accepted step. Gives the coordinates that it has brought to a pole, if there are any."""
        if step.size > 1e6 * resolution.max() and not self._rate.any():
            return None
        before, rate = self._rate, np.log(step.last_slope / step.first_slope) * (resolution / step.size)
        rate = self._rate = np.where(rate > _NOTICED, rate, 0)
        is_quickening = (before < np.minimum(rate, _UNRESOLVED)) & (rate < 100 * before)
        self._quickening = np.where(is_quickening, self._quickening + 1, 0)
        poles = (self._quickening >= _QUICKENING_STEPS) & (rate > _UNRESOLVED)
        return poles if poles.any() else None


def diverges(step: Stride, travelled: Array) -> Array:
    """Where a path at a pole goes to infinity: while its speed grows e-fold, it still moves by much."""
    return step.move / np.log(step.last_slope / step.first_slope) > 1e-3 * travelled
