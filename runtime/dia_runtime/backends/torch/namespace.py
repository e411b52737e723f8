"""PyTorch under NumPy's names, as the array forms use them. What it creates lies on one device."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dia_runtime.backends.torch.gradients import angle, entrywise, held, is_finite, power, quotient
from dia_runtime.backends.torch.modes import is_differentiated, may_look, surely
from dia_runtime.backends.torch.roots import root_of, sylvester


def _determinant(matrix: Tensor) -> Tensor:
    """Of a matrix with entries of size about 1.

    PyTorch's derivatives are 0 at a singular one. There they are interpolated from those of det(A + t·I), which is a
    polynomial in t, at Chebyshev's points.
    """
    if not is_differentiated(matrix) or surely(regular := torch.linalg.slogdet(matrix.detach()).sign != 0):
        return torch.linalg.det(matrix)  # type: ignore[no-any-return]
    size = matrix.shape[-1]
    count = 2 * (size // 2 + 1)
    angles = (np.arange(count) + 0.5) * np.pi / count
    weights = (-1) ** np.arange(count) * np.tan(angles)
    shifts = matrix.new_tensor(np.cos(angles)[:, None, None] * np.eye(size) / (np.pi * size))
    near = torch.linalg.det(matrix[..., None, :, :] + shifts) @ matrix.new_tensor(weights / weights.sum())
    return torch.where(regular, torch.linalg.det(held(matrix, lambda: ~regular)), near - near.detach())


class Torch:
    """Any name that isn't here is PyTorch's own."""

    linalg = SimpleNamespace(
        slogdet=lambda matrix: torch.linalg.slogdet(matrix.detach()),
        solve=lambda matrix, right: torch.linalg.solve_ex(matrix, right).result,
        matrix_exp=lambda matrix: torch.linalg.matrix_exp(matrix.contiguous()),
        det=_determinant,
        cholesky=torch.linalg.cholesky,
        cholesky_ex=torch.linalg.cholesky_ex,
        eigh=torch.linalg.eigh,
        eigvalsh=torch.linalg.eigvalsh,
        svdvals=torch.linalg.svdvals,
        root_of=root_of,
        sylvester=sylvester,
        svd=torch.linalg.svd,
        matrix_power=torch.linalg.matrix_power,
    )

    def __init__(self, device: torch.device, count: Any = None) -> None:
        """`count` is the value of the count that one primitive takes, where that is known without a look."""
        self.device, self.count = device, count

    @property
    def looks(self) -> bool:
        return may_look()

    def known(self, count: Tensor) -> Any:
        """A count as a NumPy array."""
        return np.array(count.tolist()) if self.count is None else self.count

    def broadcast_shapes(self, *shapes: tuple[int, ...]) -> tuple[int, ...]:
        """Of shapes of one rank. PyTorch's own is slow, and NumPy's would fix a traced size."""
        return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True))

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def asarray(self, value: Any, dtype: torch.dtype | None = None) -> Tensor:
        if isinstance(value, Tensor):
            return value.to(dtype=dtype)
        return torch.tensor(value, dtype=dtype, device=self.device)

    def eye(self, size: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.eye(size, dtype=dtype, device=self.device)

    def arange(self, size: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.arange(size, dtype=dtype, device=self.device)

    def where(self, condition: Tensor, yes: Tensor | float, no: Tensor | float) -> Tensor:
        return torch.where(condition, yes, no)

    # Ties share the gradient, but no entry ties with a NaN, and the share is then 0 / 0.
    def amax(self, value: Tensor, axis: int | tuple[int, ...], keepdims: bool = False) -> Tensor:
        largest = value.amax(axis, keepdims)
        if not is_differentiated(value) or is_finite(largest):
            return largest
        rows = held(value, lambda: value.isnan().any(axis, keepdim=True))
        return torch.where(largest.isnan(), largest.detach(), rows.amax(axis, keepdims))

    def amin(self, value: Tensor, axis: int, keepdims: bool = False) -> Tensor:
        return -self.amax(-value, axis, keepdims)

    def einsum(self, subscripts: str, *operands: Tensor) -> Tensor:
        if subscripts == "...i,...i->...":  # PyTorch would make a matrix product of each pair
            return (operands[0] * operands[1]).sum(-1)
        return torch.einsum(subscripts, *operands)

    def equal(self, a: Tensor, b: Tensor) -> Tensor:
        return a == b  # `torch.equal` gives one answer for all the entries

    def sign(self, value: Tensor) -> Tensor:
        return torch.where(value.isnan(), value, value.sign())  # PyTorch's sign of NaN is 0

    def divide(self, a: Tensor, b: Tensor) -> Tensor:
        return entrywise(quotient, a, b)

    arctan2, pow = staticmethod(angle), staticmethod(power)
