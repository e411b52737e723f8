"""How far values lie from their mean, worked out for each block and merged (Chan, Golub and LeVeque's update).

No sum of the values' own squares is taken, so a large mean costs no digits, and equal values deviate by exactly 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dia_runtime.ir.array_forms import Array


class Spread(NamedTuple):
    """The mean is `origin`, which is one of the values, plus `offset`. `length` is the norm of the deviations.

    Where each value is itself a run's mean over frames, `within` is the norm of those runs' standard deviations.
    """

    origin: Array
    offset: Array
    length: Array
    within: Array


def spread_of(values: Array, axes: tuple[int, ...], deviations: Array | None = None) -> Spread:
    origin = values[tuple(slice(1) if axis in axes else slice(None) for axis in range(values.ndim))]
    centred = values - origin
    offset = centred.mean(axes, keepdims=True)
    centred -= offset
    length = _norm(centred, axes)
    within = np.zeros_like(length) if deviations is None else _norm(deviations, axes)
    return Spread(origin.squeeze(axes), offset.squeeze(axes), length, within)


def _norm(values: Array, axes: tuple[int, ...]) -> Array:
    """Scaled, since the squares may overflow or vanish."""
    sizes = np.abs(values)
    scale = np.maximum(sizes.max(axes, keepdims=True), np.finfo(float).tiny)
    sizes /= scale
    return scale.squeeze(axes) * np.sqrt(np.square(sizes, out=sizes).sum(axes))


def merged(first: Spread, count: Array, second: Spread, added: int) -> Spread:
    """`first` is of `count` values, entry by entry, and is all 0 where there are none; `second` is of `added`."""
    origin = np.where(count > 0, first.origin, second.origin)
    gap, share = (second.origin - origin) + (second.offset - first.offset), added / (count + added)
    length = np.hypot(np.hypot(first.length, second.length), gap * np.sqrt(count * share))
    return Spread(origin, first.offset + share * gap, length, np.hypot(first.within, second.within))


def deviation_and_error(spread: Spread, count: int) -> tuple[Array, Array]:
    """A run's frames aren't independent, so the error of the mean comes from the runs' own means alone."""
    error = spread.length / np.sqrt(count * (count - 1.0)) if count > 1 else np.full_like(spread.length, np.nan)
    return np.hypot(spread.length, spread.within) / np.sqrt(count), error
