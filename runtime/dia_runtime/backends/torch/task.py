"""What the operator of a pairwise integral computes: the integral, or a derivative of it of any order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import torch
from torch import Tensor

from dia_runtime.backends.torch import closure
from dia_runtime.ir.node import Precision
from dia_runtime.ir.size import known


class Derivative(NamedTuple):
    """That of a task in its inputs at these `places`.

    It takes the task's inputs, its outputs, and then seeds. In reverse there is a seed for each output, and it gives
    a gradient for each place and each member of the batch. Forward it is the other way round.
    """

    is_reverse: bool
    places: tuple[int, ...]


@attrs.frozen(cache_hash=True)
class Task:
    """All its tensors have a batch axis, which in an input may have length 1. `text` is that of a `Closure`."""

    text: str
    backend: str
    threads: int | None
    derivatives: tuple[Derivative, ...] = ()

    @property
    def closure(self) -> closure.Closure:
        return closure.read(self.text)

    def derived(self, is_reverse: bool, places: Sequence[int]) -> Task:
        return attrs.evolve(self, derivatives=(*self.derivatives, Derivative(is_reverse, tuple(places))))

    def outputs(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Empty tensors of their shapes and dtypes."""
        root, batch = self.closure.root, batch_of(tensors)
        for is_reverse, places in reversed(self.derivatives):
            if is_reverse:
                return [tensors[k].new_empty(batch, *tensors[k].shape[1:]) for k in places]
        dtype = dtype_of(tensors) if root.precision is Precision.RUN else torch.float64
        return [tensors[0].new_empty(batch, tensors[0].shape[1], *known(root.shape), dtype=dtype)]


def batch_of(tensors: Sequence[Tensor]) -> int:
    return next((tensor.shape[0] for tensor in tensors if tensor.shape[0] != 1), 1)


def dtype_of(tensors: Sequence[Tensor]) -> torch.dtype:
    """That of the run."""
    return torch.float32 if any(tensor.dtype == torch.float32 for tensor in tensors) else torch.float64
