"""Long sums on arrays, whose rounding doesn't grow with their length.

NumPy sums pairwise only along a last axis, and a matrix product adds its terms one after another: in float32, the
mean of a million points near 1000 would be off by several units.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # of NumPy or of PyTorch
Namespace: TypeAlias = Any

SHORT = 64  # terms that may be added in a row
_SHORT_FOR_MATRICES = 4096  # BLAS cuts a product of two matrices into blocks by itself, but not one with a vector


def may_look(xp: Namespace) -> bool:
    """Whether code may branch on values. Tensors that are traced or under `vmap` have none to look at."""
    return xp is np or bool(xp.looks)


def surely(xp: Namespace, mask: Array) -> bool:
    """Whether the mask is known to hold throughout. It is for short cuts: the long way must be right for all values."""
    return may_look(xp) and bool(mask.all())


def long_sum(xp: Namespace, terms: Array, axis: int) -> Array:
    """Half against half."""
    terms, rest = xp.moveaxis(terms, axis, 0), 0
    while len(terms) > SHORT // 4:
        half = len(terms) // 2
        terms, rest = terms[:half] + terms[half : 2 * half], rest + terms[-1] if len(terms) % 2 else rest
    return xp.sum(terms, axis=0) + rest


def long_product(xp: Namespace, left: Array, right: Array) -> Array:
    """left @ right, where the axis that is summed over may be long."""
    length, columns = right.shape[-2:]
    # Each stretch has a product of its own, and all of those take less memory than the operands.
    size = max(SHORT, 16 * min(left.shape[-2], columns))
    if length <= (size if 1 in (left.shape[-2], columns) else max(size, _SHORT_FOR_MATRICES)):
        return left @ right
    count = length // size
    lefts = xp.swapaxes(left[..., : count * size].reshape(*left.shape[:-1], count, size), -2, -3)
    rights = right[..., : count * size, :].reshape(*right.shape[:-2], count, size, columns)
    return long_sum(xp, lefts @ rights, -3) + left[..., count * size :] @ right[..., count * size :, :]
