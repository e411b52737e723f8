"""Where a launch keeps its arrays on the card."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import Array
from dia_runtime.kernels.cuda.driver import Card


class Buffer(NamedTuple):
    """A contiguous array on the card, at an address that suits the widest load. `owner` keeps it there."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: Any = None

    @property
    def stride(self) -> int:
        """The bytes from one member of the batch to the next, which are 0 if all share the array."""
        return 0 if self.shape[0] == 1 else math.prod(self.shape[1:]) * self.dtype.itemsize


class Memory(Protocol):
    """A value is an array of the executor's own kind."""

    card: Card
    stream: int

    def held(self) -> AbstractContextManager[None]:
        """In it, the card is current and buffers last."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer: ...

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer: ...

    def holding(self, value: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        """The value, broadcast to the shape."""

    def value(self, buffer: Buffer) -> Array: ...

    def numbers(self, value: Array) -> Array:
        """The value as a NumPy array."""


class DriverMemory:
    """For NumPy's arrays, which are copied in and out. All work is on the default stream, as those copies are."""

    stream = 0

    def __init__(self, card: Card) -> None:
        self.card, self._addresses = card, list[int]()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.card.current():
            try:
                yield
            finally:
                with suppress(InputError):  # after Ctrl-C, kernels may still be at work
                    self.card.wait(self.stream)
                while self._addresses:
                    self.card.free(self._addresses.pop())

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        self._addresses.append(self.card.allocated(math.prod(shape) * dtype.itemsize))
        return Buffer(self._addresses[-1], shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        return self.holding(0, shape, dtype)

    def holding(self, value: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        buffer = self.empty(shape, dtype)
        self.card.upload(buffer.address, np.ascontiguousarray(np.broadcast_to(value, shape), dtype))
        return buffer

    def value(self, buffer: Buffer) -> Array:
        array = np.empty(buffer.shape, buffer.dtype)
        if array.size:
            self.card.download(array, buffer.address)
        return array

    def numbers(self, value: Array) -> Array:
        return value
