"""Whether two arrays, or two measures, are equal but for rounding.

Each array has a first axis of members, as `Perturbed` gives them; one member means no known error. Beside that error,
an entry may be off by `share` of itself. An agreement comes with the largest error that it relied on.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dia.laws.rounding import TINY, error_of
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.exactness import is_short

_MASS_SHARE = 1e-9


def arrays_agree(left: Array, right: Array, share: float) -> tuple[bool, float]:
    excess, errors = _differences(left, right, share)
    return bool((excess <= errors).all()), float(np.max(np.where(excess > 0, errors, 0), initial=0))


def worst_entry(left: Array, right: Array, share: float) -> tuple[int, ...]:
    """Where the arrays differ by most beyond what is allowed."""
    excess, errors = _differences(left, right, share)
    return tuple(map(int, np.unravel_index(np.argmax(excess - errors), excess.shape)))


@np.errstate(all="ignore")
def _differences(left: Array, right: Array, share: float) -> tuple[Array, Array]:
    """Each difference less its share, and its error: what both sides have in common cancels. One may be a number."""
    rank = max(left.ndim, right.ndim)
    left, right = (side.reshape(*side.shape, *[1] * (rank - side.ndim)) for side in (left, right))
    a, b = left[0], right[0]
    # Whole numbers get no relative tolerance: 1000000001 is not 1000000000.
    room = np.where(is_short(a) & is_short(b), 0, share * np.maximum(np.abs(a), np.abs(b))) + TINY
    return np.abs(a - b) - room, error_of(left - right)


@np.errstate(all="ignore")
def measures_agree(measures: Sequence[tuple[Array, Array]], share: float) -> tuple[bool, float]:
    """Each is its points and its weights. Tokens that no coordinate tells apart are a group, of one mass in both."""
    columns = []
    for sign, (points, weights) in zip((1, -1), measures, strict=True):
        counts = weights[0] > 0
        points, weights = points[:, counts], weights[:, counts]
        columns.append((points[0], error_of(points), sign * weights[0], error_of(weights)))
    points, errors, masses, mass_errors = (np.concatenate(column) for column in zip(*columns, strict=True))
    radii = errors + np.where(is_short(points), 0, share * np.abs(points)) + TINY
    groups = np.zeros(len(points), int)
    for coordinate, radius in zip(points.T, radii.T, strict=True):
        groups = _split(groups, coordinate - radius, coordinate + radius)
    allowed = np.bincount(groups, _MASS_SHARE * np.abs(masses) + mass_errors)
    return bool((np.abs(np.bincount(groups, masses)) <= allowed).all()), float(errors.max())


def _split(groups: Array, lows: Array, highs: Array) -> Array:
    """Splits each group into its runs of intervals that overlap."""
    count = len(groups)
    order = np.lexsort((np.concatenate([lows, highs]), np.tile(groups, 2)))  # stable, so a low precedes an equal high
    opens = order < count
    is_last = np.cumsum(np.where(opens, 1, -1)) == 0
    result = np.empty_like(groups)
    result[order[opens]] = np.cumsum(is_last)[opens]
    return result
