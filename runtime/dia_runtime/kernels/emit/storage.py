"""Where values live between the phases of a kernel, and outside it."""

from __future__ import annotations

import math
from collections.abc import Callable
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

    def scatter(self, row_of: Callable[[Value], Value], rows: Value, tensor: Tensor) -> None:
        """Writes each lane to its own row, and the last of all `rows` to the end of its tile."""
        code, size = self.pointer.code, math.prod(self.shape)
        transposed = buffer(code, self.shape, self.pointer.element)
        transposed.assign(tensor)
        with code.loop(code.lanes) as lane:
            row = row_of(lane)
            with code.loop(row.equals(rows - 1).where(self.width - row % self.width, 1)) as copy:
                start = self.row(row).pointer + copy
                for (entry,) in places(code, (size,)):
                    (start + entry * self.width).store((transposed.pointer + lane + entry * code.lanes).load())


@attrs.frozen
class RowMajor:
    """`rows` rows as NumPy keeps them."""

    pointer: Pointer
    shape: Shape
    rows: Value

    def row(self, row: Value) -> Stored:
        return Stored(self.pointer + row * math.prod(self.shape), self.shape, 1, varies=False)

    def tile(self, tile: Value) -> Stored:
        lanes = self.pointer.code.lanes
        return Gathered(self, lambda lane: (tile * lanes + lane).at_most(self.rows - 1)).tile(tile)

    def write(self, tile: Value, tensor: Tensor) -> None:
        code = self.pointer.code
        transposed = buffer(code, self.shape, self.pointer.element)
        transposed.assign(tensor)
        with code.loop((self.rows - tile * code.lanes).at_most(code.lanes)) as lane:
            row = self.row(tile * code.lanes + lane).pointer
            for (entry,) in places(code, (math.prod(self.shape),)):
                (row + entry).store((transposed.pointer + lane + entry * code.lanes).load())


@attrs.frozen
class Gathered:
    """Rows for reading, whose one tile has the `row_of` each lane."""

    home: Tiled | RowMajor
    row_of: Callable[[Value], Value]

    def row(self, row: Value) -> Stored:
        return self.home.row(row)

    def tile(self, tile: Value) -> Stored:
        code = self.home.pointer.code
        transposed = buffer(code, self.home.shape, self.home.pointer.element)
        with code.loop(code.lanes) as lane:
            row = self.row(self.row_of(lane))
            for (entry,) in places(code, (math.prod(row.shape),)):
                (transposed.pointer + lane + entry * code.lanes).store((row.pointer + entry * row.pitch).load())
        return transposed


Home: TypeAlias = Uniform | Tiled | RowMajor


@attrs.frozen
class Tokens:
    """A carrier. If it is `even`, its weights are all the same."""

    weights: Pointer
    positions: Pointer
    count: Value
    even: bool
