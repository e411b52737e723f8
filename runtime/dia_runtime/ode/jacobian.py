"""The derivative of the velocities by the points, from differences, for the rows that an implicit step must solve for.

It only steers Newton's iteration. An error in it shortens the steps, and doesn't enter the path.
"""

from __future__ import annotations

import functools

import attrs
import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.system import System

# The velocity is sampled at these multiples of a nudge, which is a share of the coordinate's scale. That gives about
# 12 digits, and a step can be no longer than 10^digits times the fastest time scale.
_PLACES, _NUDGE = np.array([-2.0, -1, 1, 2, 3]), 2.0**-11
# Their weights in the first difference and the fifth. An even one would be blind to a sigmoid at its centre.
_WEIGHTS = np.linalg.inv(_PLACES[:, None] ** np.arange(1, 6))[[0, -1]] * [[1], [120]]
_ROUGH, _USELESS = 1e-6, 1e-2  # a column's highest difference, as a share of its first
_NUDGED_ENTRIES = 2**18  # at a time


@attrs.frozen(eq=False)
class Group:
    """Rows that are solved for at once, as blocks of coordinates. No block reads another.

    `is_coupled` makes a block of each run of the batch. Otherwise each point is one.
    """

    rows: Array
    is_coupled: bool

    def taken(self, points: Array) -> Array:
        """From (…, batch, rows, width) to (…, blocks, coordinates)."""
        size = points.shape[-1] * (len(self.rows) if self.is_coupled else 1)
        return points[..., self.rows, :].reshape(*points.shape[:-3], -1, size)

    def placed(self, blocks: Array, points: Array) -> Array:
        """A copy of the points, with these blocks for the group's."""
        points = np.broadcast_to(points, (*blocks.shape[:-2], *points.shape)).copy()
        points[..., self.rows, :] = blocks.reshape(*points.shape[:-2], len(self.rows), -1)
        return points


def groups_of(system: System) -> list[Group]:
    """The tokens that read each other, then the rows that only follow them, such as queries."""
    is_read = system.is_source.any(0) & system.reads_tokens
    groups = Group(np.flatnonzero(is_read), True), Group(np.flatnonzero(~is_read & ~system.idle.all(0)), False)
    return [group for group in groups if len(group.rows)]


class Jacobian:
    """`matrices` (blocks, coordinates, coordinates) at the `points`, whose coordinates have had the sizes `scale`."""

    def __init__(self, system: System, group: Group, fraction: float, points: Array, scale: Array) -> None:
        self.system, self.group, self.fraction, self.points = system, group, fraction, points
        self._velocity = group.taken(system.velocity(fraction, points))
        widest = np.broadcast_to(scale.max(-1, keepdims=True), scale.shape)
        widest = np.where(widest > 0, widest, scale.max() or 1)
        self._scale = group.taken(np.where(scale > 0, scale, widest))
        # A long nudge keeps the most digits. Where the velocity bends within it, shorter ones are tried.
        nudges, shortest = _NUDGE * group.taken(widest), 2.0**-40 * np.abs(group.taken(points))
        blocks, size = nudges.shape
        self.matrices, errors = np.zeros((blocks, size, size)), np.full(nudges.shape, np.inf)
        trying = np.ones(nudges.shape, bool)
        for _ in range(20):
            wanted = np.flatnonzero(trying.any(0))
            for columns in np.array_split(wanted, min(len(wanted), 1 + len(wanted) * points.size // _NUDGED_ENTRIES)):
                slopes, error = self._differences(columns, 2 ** np.round(np.log2(nudges[:, columns])))
                is_better = trying[:, columns] & (error < errors[:, columns])
                self.matrices[..., columns] = np.where(is_better[:, None], slopes, self.matrices[..., columns])
                errors[:, columns] = np.where(is_better, error, errors[:, columns])
                trying[:, columns] &= errors[:, columns] > np.where(is_better, _ROUGH, _USELESS)
            nudges = np.minimum(nudges / 32, _NUDGE * self._scale)
            trying &= nudges > shortest
            if not trying.any():
                break

    def over(self, size: float) -> Array:
        """The matrices, for a time that runs from 0 to 1 over this much of the range."""
        lengths = self.group.taken(np.broadcast_to(size * self.system.span[:, None, None], self.points.shape))
        return lengths[..., None] * self.matrices

    @functools.cached_property
    def rate(self) -> float:
        """About the largest modulus of an eigenvalue, by the power method."""
        vector, growth = np.random.default_rng(0).normal(size=(*self.matrices.shape[:2], 1)), []
        for _ in range(12):
            vector = self.matrices @ vector
            growth.append(np.abs(vector).max(1, keepdims=True))
            vector = vector / np.where(growth[-1] > 0, growth[-1], 1)
        return float(np.exp(np.log(growth[-4:]).mean(0)).max())

    def _differences(self, columns: Array, nudges: Array) -> tuple[Array, Array]:
        """These columns, and how far the velocity along each is from a polynomial of lower degree."""
        group = self.group
        moves = np.zeros((len(columns), *self._scale.shape))
        moves[np.arange(len(columns)), :, columns] = nudges.T
        moves = np.concatenate([place * moves for place in _PLACES])
        nudged = group.placed(group.taken(self.points) + moves, self.points)
        changes = group.taken(self.system.velocities(self.fraction, nudged)) - self._velocity
        first, highest = (_WEIGHTS @ changes.reshape(len(_PLACES), -1)).reshape(2, len(columns), *self._scale.shape)
        # A slope is lost in the rounding of a far larger square, even if the velocity is exactly a polynomial.
        highest = np.abs(highest) + np.spacing(np.abs(changes).reshape(len(_PLACES), *first.shape).max(0))
        error = (highest / self._scale).max(-1) / (np.abs(first / self._scale).max(-1) + 1e-300)
        return (first / nudges.T[..., None]).transpose(1, 2, 0), error.T
