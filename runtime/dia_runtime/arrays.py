"""Numbers from Python, of any library, as read-only arrays of finite floats."""

from __future__ import annotations

import numbers
import sys
from collections import deque
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dia_runtime.dataframes import columns_of
from dia_runtime.errors import InputError
from dia_runtime.positions import check_apart, residues_of

Floats: TypeAlias = NDArray[np.floating[Any]]


def frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


def real_array(value: object, what: str, copy: bool = True) -> Floats:
    """A read-only copy of finite numbers: float32 if they are float32, and otherwise float64.

    Without `copy`, an array that is so already is taken over.
    """
    if (columns := columns_of(value, what)) is not None:
        value = columns.alone(what)
    elif hasattr(value, "detach"):  # a tensor, which may be recording gradients, on a GPU, or in bfloat16
        tensor = value.detach().cpu()
        value = tensor.double() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor
    if _is_masked(value):
        raise InputError(f"{what} has masked entries", hints=["fill them, or give those tokens zero weight"])
    try:
        array = np.asarray(value)
        # The small floats of ml_dtypes, such as bfloat16, are of no kind that NumPy knows.
        if array.dtype.type.__module__ == "ml_dtypes" or (array.dtype.kind == "O" and all(map(_is_real, array.flat))):
            array = array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{what} must be a rectangular array of numbers", hints=[str(error)]) from None
    if array.dtype.kind in "Mm":
        hints = ["count them from a start, in a unit of your choice: (times - times.min()) / numpy.timedelta64(1, 's')"]
        raise InputError(f"{what} must be real numbers, not dates or durations", hints=hints)
    if array.dtype.kind not in "biuf":
        found = {"U": "text", "S": "bytes", "c": "complex numbers"}.get(array.dtype.kind)
        found = found or (type(value).__name__ if array.ndim == 0 else "other objects")
        raise InputError(f"{what} must be real numbers, not {found}")
    single = array.dtype.kind == "f" and array.dtype.itemsize == 4
    array = np.array(array, np.float32 if single else np.float64, order="C", copy=copy or None)
    if not np.isfinite(array).all():
        place = tuple(int(i) for i in np.argwhere(~np.isfinite(array))[0])
        raise InputError(
            f"{what} must be finite, but " + (f"entry {list(place)}" if place else "it") + f" is {array[place]}"
        )
    return frozen(array)


def distinct_array(value: object, what: str, copy: bool = True) -> Floats:
    """As `real_array`. A list of whole numbers may serve as positions or seeds, so no two may round to one."""
    array = real_array(value, what, copy)
    if array.ndim == 1:
        check_apart(f"in {what},", (array, residues_of(value, array)))
    return array


def _is_real(entry: object) -> bool:
    return isinstance(entry, numbers.Real) and not isinstance(entry, np.timedelta64)


def _is_masked(value: object, depth: int = 0) -> bool:
    """Whether an entry is masked, in an array or in lists of arrays, whose masks `numpy.asarray` drops."""
    if "numpy.ma" not in sys.modules:  # then there is no masked array
        return False
    if isinstance(value, list | tuple | deque) and depth < 8:
        return not set(map(type, value)) <= {float, int} and any(_is_masked(part, depth + 1) for part in value)
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))
