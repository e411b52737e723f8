"""Where a token leaves a periodic box on one side and comes back on the other.

Frames don't say that there is a box, so it is told from the moves: nearly the whole width of the cloud, or else short.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dia_runtime.arrays import Floats

_WIDEST = 8  # among more coordinates, some would look periodic by chance


def wraps_in(paths: Floats) -> NDArray[np.bool_]:
    """For points (frames, n, d), which moves (frames − 1, n) go round."""
    wraps = np.zeros((len(paths) - 1, paths.shape[1]), bool)
    for along in np.moveaxis(paths, -1, 0) if len(paths) > 2 and paths.shape[-1] <= _WIDEST else ():
        # The start may lie outside the box, and a first step may be long for other reasons.
        side = np.fmax.reduce(along[1:], axis=None) - np.fmin.reduce(along[1:], axis=None)
        moves = np.abs(np.diff(along, axis=0))
        is_long, later = moves > side / 2, moves[1:]
        long, short = later[is_long[1:]], later[later <= side / 2]
        repeated = np.count_nonzero(is_long[1:] & is_long[:-1])  # as in an oscillation
        if not 0 < len(long) <= len(short) or repeated > 0.7 * len(long):
            continue
        middling = np.count_nonzero(np.abs(later - side / 2) < side / 10)
        # What a long move lacks of the side is the way that the token really went, so it is like the short ones.
        if middling <= len(long) / 10 and np.median(side - long) <= 1.5 * short.max():
            wraps |= is_long
    return wraps
