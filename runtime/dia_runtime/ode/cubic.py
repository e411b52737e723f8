"""The path of one step of Radau's method: a cubic, whose slope is the velocity at three stages."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dia_runtime.ir.array_forms import Array

NODES = np.array([0, (4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])  # the start, and the stages
_POWERS = np.arange(4)
_THROUGH = np.linalg.inv(NODES[:, None] ** _POWERS)


class Cubic(NamedTuple):
    """A path, as its distance from some points: `terms` (4, …) are the coefficients of 1, s, s² and s³."""

    terms: Array

    @staticmethod
    def through(values: Array) -> Cubic:
        """From its values at the nodes."""
        return Cubic((_THROUGH @ values.reshape(4, -1)).reshape(values.shape))

    def at(self, s: float | Array) -> Array:
        return self._combined(np.asarray(s)[..., None] ** _POWERS)

    def slope(self, s: float | Array) -> Array:
        return self._combined(_POWERS * np.asarray(s)[..., None] ** np.maximum(_POWERS - 1, 0))

    def part(self, start: float, length: float) -> Cubic:
        """The stretch from `start` on, as a path that starts from 0."""
        return Cubic.through(self.at(start + length * NODES) - self.at(start))

    def _combined(self, weights: Array) -> Array:
        return (weights @ self.terms.reshape(4, -1)).reshape(*weights.shape[:-1], *self.terms.shape[1:])
