"""Tells the results that float64 holds exactly from those that it may have rounded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.traits import Function, Primitive

NEGLIGIBLE = 1e-7
"""A term below this share of another is close to being lost in their sum, and its square is lost."""


def is_short(value: Array) -> Array:
    """For each entry, whether it has so few binary digits, as 12 and 0.75 do, that it is unlikely to be rounded."""
    size = np.abs(value)
    scaled = np.where(size < 2.0**24, 256.0, 1.0) * value
    return (size < 2.0**44) & (scaled == np.floor(scaled))


def saturates(op: Primitive, operands: Sequence[Array], result: Array) -> bool:
    """Whether a function is too flat somewhere to show its argument, as tanh is at 20."""
    if not isinstance(op, Function):
        return False
    (x,) = operands
    return bool(((x != 0) & (np.abs(x * op.derivative(np, x)) <= NEGLIGIBLE * np.abs(result))).any())


def is_exact(op: Primitive, operands: Sequence[Array], result: Array) -> bool:
    """Whether the operation added no error of its own. An underflow is for the caller to notice."""
    if not op.rounds:
        return True
    return all(is_short(value).all() for value in (result, *operands)) and not saturates(op, operands, result)
