"""Sorts the tokens, and the queries, along a k-d tree: each aligned run of 2^k of them is a cell with a small box.

A cell is halved across its widest coordinate. No result rests on the order, only the time does, so it is rough:
widths come from a sample, and coordinates are compared in float32. It never depends on the threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import attrs

from dia_runtime.kernels.cpu.team import Team
from dia_runtime.kernels.emit.code import Index, Pointer, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64, INT32, INT64

CELL = 2048  # points in an item
_CACHED = 8192  # a thread finishes a cell of up to this many alone, while they are in its cache
_SAMPLE = 16
_GROUP = 8
_POWERS_OF_FOUR = 0x5555_5555
AHEAD = 64  # places in the order. Their rows lie all over the memory, so they are asked for this early
EMPTY = math.inf, -math.inf  # the ends of an interval that holds nothing
_ROW = 2**32 - 1  # the low half of an entry of the order. The high half is the last key that it was sorted by


@attrs.frozen
class Points:
    """`count` points of `dimension` coordinates, their `order`, and for each coordinate the length that is 1 far."""

    count: Value
    coordinates: Pointer
    dimension: int
    scales: Pointer
    order: Pointer
    spare: Pointer  # as long as the order

    def row(self, place: Index) -> Value:
        return (self.order + place).load() & _ROW

    def coordinate(self, row: Value, axis: Index) -> Pointer:
        return self.coordinates + (row * self.dimension + axis)

    def place(self, row: Value, values: Sequence[Value]) -> None:
        """Writes a point's first coordinates, and 0 for the rest. The order starts as that of the rows."""
        for axis in range(self.dimension):
            self.coordinate(row, axis).store(values[axis] if axis < len(values) else 0)
        (self.order + row).store(row)

    def widths(self, first: Index, length: Value) -> list[Value]:
        """Those of a sample of a cell."""
        code, samples = length.code, length.at_most(_SAMPLE)
        lows, highs = ([Variable(code.constant(end, FLOAT64)) for _ in range(self.dimension)] for end in EMPTY)
        with code.loop(samples) as k:
            row = self.row((k * length // _SAMPLE).at_least(k) + first)
            for axis, (low, high) in enumerate(zip(lows, highs, strict=True)):
                value = self.coordinate(row, axis).load()
                low.set(low.get().at_most(value))
                high.set(high.get().at_least(value))
        return [high.get() - low.get() for low, high in zip(lows, highs, strict=True)]


def power_of_two_from(least: Value) -> Value:
    power = Variable(least.like(1))
    with least.code.repeat() as after:
        least.code.jump_if(power.get() >= least, after)
        power.set(power.get() * 2)
    return power.get()


class Sorter:
    """Sorts two sets of points at once. For side 0 or 1, `points` gives them and the size of their smallest cells."""

    def __init__(self, team: Team, points: Callable[[Value], tuple[Points, Value]], most: Value) -> None:
        self.team, self.code, self.points, self.most = team, team.code, points, most

    def write(self) -> None:
        code = self.code
        self.whole = power_of_two_from(self.most.at_least(CELL))
        size = Variable(self.whole)
        alone = (size.get() // 16).at_least(CELL).at_most(_CACHED)
        with code.repeat() as after:
            span = size.get()
            with self.team.phase((self.most + span - 1) // span * 2) as item:
                points, leaf = self.points(item & 1)
                self._cell(points, (item >> 1) * span, span, span.equals(alone).where(leaf, span >> 1))
            code.jump_if(span.equals(alone), after)
            size.set(span >> 1)

    def _cell(self, points: Points, first: Value, span: Value, leaf: Value) -> None:
        """Halves it until its parts are leaves."""
        code, size, end = self.code, Variable(span), (first + span).at_most(points.count)
        with code.repeat() as after:
            span = size.get()
            code.jump_if(span <= leaf, after)
            # Keys are slow to fetch, so a large cell is quartered along one axis. Its parts make up for that.
            turns = (span <= _CACHED) | ((self.whole // span) & _POWERS_OF_FOUR).differs(0)
            with code.loop((end - first + (span >> 1) - 1).at_least(0) // span) as k:
                start = first + k * span
                length = (end - start).at_most(span)
                with code.when(turns):
                    self._set_keys(points, start, length)
                self._select(points.order + start, points.spare + start, length, span >> 1)
            size.set(span >> 1)

    def _set_keys(self, points: Points, first: Value, length: Value) -> None:
        code = self.code
        axis, widest = code.integer(0), code.constant(0, FLOAT64)
        for other, width in enumerate(points.widths(first, length) if points.dimension > 1 else ()):
            width = width / (points.scales + other).load()
            axis, widest = (width > widest).where(other, axis), widest.at_least(width)
        origin = points.coordinate(points.row(first), axis).load()  # a cloud far from 0 keeps its digits
        with code.loop(length) as k:
            row = points.row(first + k)
            points.coordinate(points.row(first + (k + AHEAD).at_most(length - 1)), axis).prefetch()
            bits = (points.coordinate(row, axis).load() - origin).to(FLOAT32).read_as(INT32)
            key = bits ^ ((bits >> 31) & (2**31 - 1))  # whole numbers in the order of the floats
            (points.order + (first + k)).store((key.to(INT64) << 32) | row)

    def _select(self, entries: Pointer, spare: Pointer, length: Value, half: Value) -> None:
        """Brings the `half` least to the front, by quickselect. No two are equal, since each holds its row."""
        code = self.code
        low, high, chance = Variable(code.integer(0)), Variable(length), Variable(length)
        with code.repeat() as after:
            first, rest = low.get(), high.get() - low.get()
            code.jump_if(first >= half, after)
            self.team.poll()
            samples = []
            for _ in range(3):
                chance.set((chance.get() * 1664525 + 1013904223) & _ROW)
                samples.append((entries + (first + ((chance.get() * rest) >> 32))).load())
            a, b, c = samples
            # The one of the three that is likeliest to be near the place sought.
            least, greatest = a.at_most(b).at_most(c), a.at_least(b).at_least(c)
            median, place = a.at_most(b).at_least(a.at_least(b).at_most(c)), (half - first) * 3
            pivot = (place <= rest).where(least + 1, (place >= rest * 2).where(greatest, median))
            below = first + self._partition(entries + first, spare, rest, pivot)
            low.set((below <= half).where(below, first))
            high.set((below <= half).where(high.get(), below))

    def _partition(self, entries: Pointer, spare: Pointer, length: Value, pivot: Value) -> Value:
        """Brings those below the pivot to the front, and counts them. A branch would be guessed wrong half the time."""
        code = self.code
        below, above, whole = Variable(code.integer(0)), Variable(code.integer(0)), length & -_GROUP
        for start, stop, group in (0, whole, _GROUP), (whole, length, 1):
            with code.loop(stop - start, group) as k:
                # Some processors hold a load back until they know where all earlier stores go.
                for entry in [(entries + (k + start + j)).load() for j in range(group)]:
                    (entries + below.get()).store(entry)
                    (spare + above.get()).store(entry)
                    below.set(below.get() + (entry < pivot).to(INT64))
                    above.set(above.get() + (entry >= pivot).to(INT64))
        (entries + below.get()).copy_from(spare, above.get())
        return below.get()
