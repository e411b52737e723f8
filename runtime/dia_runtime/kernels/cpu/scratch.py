"""Lays out the memory that the threads at work on one member share. Its size is known only at a launch."""

from __future__ import annotations

import math

from dia_runtime.kernels.cpu import header
from dia_runtime.kernels.cpu.team import Team
from dia_runtime.kernels.emit.arrays import Shape
from dia_runtime.kernels.emit.code import Pointer, Value
from dia_runtime.kernels.emit.elements import Type, bytes_of
from dia_runtime.kernels.emit.storage import Tiled, Uniform


class Scratch:
    """`uniform_bytes` lie below the shared address. Above it are `tile_bytes` for each tile, then `point_bytes` for
    each of the `points`, which are at least as many as the rows and as any carrier's tokens."""

    def __init__(self, team: Team, tiles: Value, width: int) -> None:
        self.shared, self.tiles, self.width = team.code.shared, tiles, width
        self.points, self._spare = team.word(header.POINTS), team.word(header.SPARE)
        self.uniform_bytes = self.tile_bytes = self.point_bytes = 0

    def uniform(self, shape: Shape, element: Type) -> Uniform:
        self.uniform_bytes += -(-math.prod(shape) * bytes_of(element) // 64) * 64
        return Uniform((self.shared + -self.uniform_bytes).of(element), shape)

    def tiled(self, shape: Shape, element: Type) -> Tiled:
        start = self.tile_bytes
        self.tile_bytes += math.prod(shape) * bytes_of(element) * self.width
        return Tiled((self.shared + self.tiles * start).of(element), shape, self.width)

    def borrowed(self, *sizes: int) -> list[Pointer]:
        """Arrays of so many bytes for each point. The next to borrow gets the same memory."""
        self.point_bytes = max(self.point_bytes, sum(sizes))
        return [self.shared + (self.points * sum(sizes[:k]) + self._spare) for k in range(len(sizes))]
