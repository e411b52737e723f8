"""Arrays inside a kernel. An entry is a vector, with a lane for each row of a tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import product
from typing import TypeAlias

from dia_runtime.kernels.emit.code import Code, Index, Pointer, Value, Variable
from dia_runtime.kernels.emit.elements import Type
from dia_runtime.kernels.support import UNROLLED

Place: TypeAlias = tuple[Index, ...]
Shape: TypeAlias = tuple[int, ...]

COSTLY = 1000  # of an entry that should be computed once
_UNROLLED_IF_COSTLY = 4  # more copies of its code would only keep LLVM busy


class Tensor:
    """Computes an entry when it is asked for, in about `cost` operations. An index must be in range."""

    def __init__(self, code: Code, shape: Shape, element: Type, entry: Callable[[Place], Value], cost: int = 0) -> None:
        self.code, self.shape, self.element, self.entry, self.cost = code, shape, element, entry, cost

    @staticmethod
    def of(value: Value) -> Tensor:
        return Tensor(value.code, (), value.element, lambda place: value)

    def __getitem__(self, place: Place) -> Value:
        """The entry at that place. A tensor without axes gives its number for any place, as in broadcasting."""
        return self.entry(place if self.shape else ())

    def kept(self) -> Tensor:
        """The same entries, computed here and now."""
        if not self.shape:
            return Tensor.of(self[()])
        if not self.cost:
            return self
        kept = buffer(self.code, self.shape, self.element)
        kept.assign(self)
        return kept

    def to(self, element: Type) -> Tensor:
        if element is self.element:
            return self
        return Tensor(self.code, self.shape, element, lambda place: self[place].to(element), self.cost)


class Stored(Tensor):
    """Entries in memory, `pitch` numbers apart. Each is a vector if it `varies`, and else one number for all lanes."""

    def __init__(self, pointer: Pointer, shape: Shape, pitch: int, varies: bool) -> None:
        super().__init__(pointer.code, shape, pointer.element, self._load)
        self.pointer, self.pitch, self.varies = pointer, pitch, varies

    def _load(self, place: Place) -> Value:
        offset = flattened(place, self.shape) * self.pitch
        if isinstance(offset, Value) and offset.lanes:
            return self.pointer.gather(offset + self.code.lane_numbers() if self.varies else offset)
        entry = self.pointer + offset
        return entry.load(self.code.lanes) if self.varies else entry.load().spread(self.code.lanes)

    def __setitem__(self, place: Place, value: Value) -> None:
        value = value.to(self.element)
        (self.pointer + flattened(place, self.shape) * self.pitch).store(value if self.varies else value.lane(0))

    def assign(self, source: Tensor) -> None:
        for place in places(self.code, self.shape, UNROLLED if source.cost < COSTLY else _UNROLLED_IF_COSTLY):
            self[place] = source[place]

    def fill(self, number: float) -> None:
        self.assign(Tensor.of(self.code.constant(number, self.element, self.code.lanes)))


def buffer(code: Code, shape: Shape, element: Type) -> Stored:
    """Scratch memory for an array. A small one stays in registers, unless it is read at a computed index."""
    entries = math.prod(shape)
    allocate = code.stack if entries <= UNROLLED else code.private
    return Stored(allocate(element, max(1, entries) * code.lanes), shape, code.lanes, varies=True)


def flattened(place: Place, shape: Shape) -> Index:
    offset: Index = place[0] if place else 0
    for index, size in zip(place[1:], shape[1:], strict=True):
        offset = offset * size + index
    return offset


def places(code: Code, shape: Shape, small: int = UNROLLED) -> Iterator[Place]:
    """Every index of a small shape in turn; for a large one, the counters of loops around what the caller writes."""
    if math.prod(shape) <= small:
        yield from product(*map(range, shape))
    else:
        with ExitStack() as loops:
            yield tuple(loops.enter_context(code.loop(size)) for size in shape)


def fold(code: Code, shape: Shape, start: Value, step: Callable[[Value, Place], Value]) -> Value:
    if math.prod(shape) <= UNROLLED:
        for place in places(code, shape):
            start = step(start, place)
        return start
    total = Variable(start)
    for place in places(code, shape):
        total.set(step(total.get(), place))
    return total.get()
