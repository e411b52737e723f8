"""Where values live between the phases of a kernel, and outside it."""

from __future__ import annotations

import math
from typing import TypeAlias

import attrs

from dia_runtime.kernels.emit.arrays import Shape, Stored, Tensor, buffer, places
from dia_runtime.kernels.emit.code import Index, Pointer, Value


@attrs.frozen
class Uniform:
    """One array for all rows."""

    pointer: Pointer
    shape: Shape

    def row(self, row: Index) -> Stored:
        return Stored(self.pointer, self.shape, 1, varies=False)

    tile = row

    def write(self, tile: Value, tensor: Tensor) -> None:
        self.row(0).assign(tensor)


@attrs.frozen
class Tiled:
    """Rows as a kernel keeps them: in tiles of `width`, each transposed. Lanes past the end repeat the last row."""

    pointer: Pointer
    shape: Shape
    width: int

    def row(self, row: Value) -> Stored:
        start = row // self.width * (self.width * math.prod(self.shape)) + row % self.width
        return Stored(self.pointer + start, self.shape, self.width, varies=False)

    def tile(self, tile: Value) -> Stored:
        return Stored(self.pointer + tile * (self.width * math.prod(self.shape)), self.shape, self.width, varies=True)

    def write(self, tile: Value, tensor: Tensor) -> None:
        self.tile(tile).assign(tensor)


@attrs.frozen
class RowMajor:
    """`rows` rows as NumPy keeps them."""

    pointer: Pointer
    shape: Shape
    rows: Value

    def row(self, row: Value) -> Stored:
        return Stored(self.pointer + row * math.prod(self.shape), self.shape, 1, varies=False)

    def tile(self, tile: Value) -> Stored:
        code = self.pointer.code
        transposed = buffer(code, self.shape, self.pointer.element)
        with code.loop(code.lanes) as lane:
            row = self.row((tile * code.lanes + lane).at_most(self.rows - 1)).pointer
            for (entry,) in places(code, (math.prod(self.shape),)):
                (transposed.pointer + lane + entry * code.lanes).store((row + entry).load())
        return transposed

    def write(self, tile: Value, tensor: Tensor) -> None:
        code = self.pointer.code
        transposed = buffer(code, self.shape, self.pointer.element)
        transposed.assign(tensor)
        with code.loop((self.rows - tile * code.lanes).at_most(code.lanes)) as lane:
            row = self.row(tile * code.lanes + lane).pointer
            for (entry,) in places(code, (math.prod(self.shape),)):
                (row + entry).store((transposed.pointer + lane + entry * code.lanes).load())


Home: TypeAlias = Uniform | Tiled | RowMajor


@attrs.frozen
class Tokens:
    """A carrier. If it is `even`, its weights are all the same."""

    weights: Pointer
    positions: Pointer
    count: Value
    even: bool
