"""What was observed, ready to be drawn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError

Matrices: TypeAlias = list[Floats | None]


def series_of(name: str, values: object, count: int) -> Floats | Matrices:
    """A matrix for each frame, or else an array (frames, entries). A frame without a value is None, or NaN."""
    is_list = isinstance(values, Sequence) and not isinstance(values, str)
    entries = values if is_list else np.asarray(values)
    assert isinstance(entries, Sequence | np.ndarray)
    wrong = f"{name} must have a number or an array for each of the {count} frames, but it"
    if not (is_list or np.ndim(entries)) or len(entries) != count:
        found = f"has {len(entries)}" if is_list or np.ndim(entries) else f"is a {type(values).__name__}"
        raise InputError(f"{wrong} {found}")
    try:
        arrays = [None if entry is None else np.asarray(entry) for entry in entries]
    except ValueError:
        raise InputError(f"{wrong} holds rows of different lengths") from None
    given = [array for array in arrays if array is not None]
    if any(array.dtype.kind not in "biuf" for array in given):
        raise InputError(f"{wrong} holds something else")
    if given and all(array.ndim == 2 and array.size for array in given):
        return arrays
    if len({array.shape for array in given}) > 1:
        hints = ["observe a number, such as its norm"]
        raise InputError(f"{name} changes its shape between frames, so it can't be drawn", hints=hints)
    gap = np.full(given[0].size if given else 1, np.nan)
    return np.array([gap if array is None else array.ravel() for array in arrays], np.float64)
