"""Positions that float64 can't tell apart, such as times in nanoseconds. A causal map would see the future in them."""

from __future__ import annotations

import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dia_runtime.errors import InputError

EXACT_BELOW = 2.0**53
Residues: TypeAlias = NDArray[np.float64] | None
"""What whole numbers lost in becoming float64, or None if they lost nothing."""


def residues_of(given: Any, rounded: NDArray[Any]) -> Residues:
    if not rounded.size or not np.abs(rounded).max() >= EXACT_BELOW:
        return None
    # NumPy would round a list in which whole numbers stand beside floats.
    exact = np.array(given, object) if isinstance(given, list | tuple) else np.asarray(given)
    lost = [
        int(number) - int(near) if isinstance(number, numbers.Integral) else 0
        for number, near in zip(exact.flat, rounded.flat, strict=True)
    ]
    return np.array(lost, np.float64).reshape(rounded.shape) if any(lost) else None


def check_apart(what: str, *parts: tuple[NDArray[Any], Residues]) -> None:
    """Refuse different numbers that round to one, within a part or across parts."""
    if all(residues is None for _, residues in parts):
        return
    rounded = np.concatenate([near.ravel() for near, _ in parts])
    lost = np.concatenate([np.zeros(near.size) if residues is None else residues.ravel() for near, residues in parts])
    order = np.lexsort((lost, rounded))
    for place in np.flatnonzero((np.diff(rounded[order]) == 0) & (np.diff(lost[order]) != 0))[:1]:
        first, second = (int(rounded[index]) + int(lost[index]) for index in order[place : place + 2])
        raise InputError(
            f"{what} {first} and {second} are one number in float64, so their order would be lost",
            hints=["subtract the smallest from them all, while they are whole numbers"],
        )
