"""mean(outer(a, b)) as one matrix product, Aᵀ·diag(w)·B, with no matrix for each token."""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np

from dia_runtime.backends.numpy.separable import masses_of, sifted
from dia_runtime.ir.array_forms import Array, Namespace, faulted
from dia_runtime.ir.node import ABSENT, Integral, Node
from dia_runtime.ir.sums import long_product, surely
from dia_runtime.values import Scope, deepened


@attrs.frozen(eq=False)
class Outer:
    """The value of a factored `outer`. A kernel, or the search for a fault, may yet ask for it as an array."""

    left: Array
    right: Array

    @property
    def shape(self) -> tuple[int, ...]:
        leading = np.broadcast_shapes(self.left.shape[:-1], self.right.shape[:-1])
        return (*leading, self.left.shape[-1], self.right.shape[-1])

    def __getitem__(self, place: Any) -> Array:
        return (self.left[..., :, None] * self.right[..., None, :])[place]

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        return np.asarray(self[...], dtype)


def moment(xp: Namespace, node: Node, scope: Scope) -> Array:
    parts = Integral.of(node)
    carrier, outer = scope[parts.token], scope[parts.body]
    masses = masses_of(xp, parts, carrier, lambda part: deepened(scope[part], part, 1)[:, : carrier.count])

    def along(factor: Array) -> Array:
        """A factor's values, with a row for each token even where it is the same for all."""
        return xp.broadcast_to(factor[:, : carrier.count], (len(factor), carrier.count, factor.shape[-1]))

    left, left_faults = sifted(xp, along(outer.left), masses.counts)
    right, right_faults = sifted(xp, along(outer.right), masses.counts)
    total = xp.sum(masses.amounts, axis=-1, keepdims=True)
    shares = xp.asarray(masses.amounts / xp.where(total > 0, total, 1), dtype=left.dtype)
    result = long_product(xp, xp.swapaxes(left * shares[..., None], -1, -2), right)
    if left_faults is not None:
        result = xp.where(left_faults.any(1)[:, :, None], math.nan, result)
    if right_faults is not None:
        result = xp.where(right_faults.any(1)[:, None, :], math.nan, result)
    occupied = masses.counts.any(-1)
    if not surely(xp, occupied):
        otherwise = math.nan if parts.otherwise is ABSENT else scope[parts.otherwise]
        is_number = parts.otherwise is not ABSENT and not parts.otherwise.shape
        result = xp.where(occupied[:, None, None], result, otherwise[:, None, None] if is_number else otherwise)  # type: ignore[index]
    return faulted(xp, result, ~masses.faulty.any(-1))
