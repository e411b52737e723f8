"""The boxes of the tokens' cells. A box has their mass, and the least and the greatest of what the bounds read of them.

Cells are numbered from left to right, with the leaves at the even numbers. So a cell of 2^k leaves has a number that
ends in k ones, and its halves are 2^(k−1) to either side.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dia_runtime.ir.node import Node
from dia_runtime.ir.size import known
from dia_runtime.kernels.cpu.skipping.order import AHEAD, CELL, EMPTY, Points, power_of_two_from
from dia_runtime.kernels.cpu.team import Team
from dia_runtime.kernels.emit.arrays import Stored, buffer, places
from dia_runtime.kernels.emit.code import Index, Pointer, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64
from dia_runtime.kernels.emit.entrywise import larger, smaller
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.storage import Tokens

LEAF = 16  # tokens


def _numbers(boxed: Sequence[Node]) -> int:
    return 1 + 2 * sum(math.prod(known(node.shape)) for node in boxed)


def bytes_for_a_token(boxed: Sequence[Node]) -> int:
    return -(-2 * 8 * _numbers(boxed) // LEAF)


class Tree:
    """Tokens of no weight are in no box. A fault makes both ends NaN. Masses are multiples of the mean weight."""

    def __init__(
        self, tokens: Tokens, points: Points, boxed: Sequence[Node], memory: Pointer, prefetch: Callable[[Value], None]
    ) -> None:
        self.prefetch = prefetch  # of a token's row
        self.tokens, self.points, self.boxed, self.memory = tokens, points, boxed, memory.of(FLOAT64)
        self.code, self.leaves = memory.code, (tokens.count + (LEAF - 1)) // LEAF
        self.root = power_of_two_from(self.leaves) - 1

    def span(self, cell: Value) -> Value:
        """How many leaves it has, if the tokens don't end in it."""
        return (cell + 1) & ~cell

    def places(self, cell: Value) -> tuple[Value, Value]:
        """Where its tokens start and end in the order."""
        start, end = ((cell + 1 + self.span(cell) * sign) * (LEAF // 2) for sign in (-1, 1))
        return start, end.at_most(self.tokens.count)

    def halves(self, cell: Value) -> tuple[Value, Value]:
        """Where the tokens end early, a cell may have no second half. Then its first half stands for it."""
        right = Variable(cell + (self.span(cell) >> 1))
        with self.code.repeat() as after:
            self.code.jump_if(right.get() < self.leaves * 2 - 1, after)
            right.set(right.get() - (self.span(right.get()) >> 1))
        return cell - (self.span(cell) >> 1), right.get()

    def mass(self, cell: Value) -> Pointer:
        return self.memory + cell * _numbers(self.boxed)

    def ends(self, cell: Value, node: Node) -> tuple[Stored, Stored]:
        shape, start = known(node.shape), self.mass(cell) + _numbers(self.boxed[: self.boxed.index(node)])
        return Stored(start, shape, 1, varies=False), Stored(start + math.prod(shape), shape, 1, varies=False)

    def write(self, team: Team, token: Callable[[Value], Lanes]) -> None:
        """`token` gives what computes the boxed nodes for a row, in one lane."""
        code, span = self.code, CELL // LEAF
        with team.phase((self.leaves + (span - 1)) // span) as item:
            end = (item * span + span).at_most(self.leaves)
            with code.loop(end - item * span) as leaf:
                self._leaf((item * span + leaf) * 2, token)
            self._join(item * span, end, 1)
        with team.phase(1):
            self._join(0, self.leaves, span)

    def _leaf(self, cell: Value, token: Callable[[Value], Lanes]) -> None:
        code, (start, end) = self.code, self.places(cell)
        mass = Variable(code.constant(0, FLOAT64))
        boxes = {node: [buffer(code, known(node.shape), FLOAT64) for _ in EMPTY] for node in self.boxed}
        for ends in boxes.values():
            for stored, empty in zip(ends, EMPTY, strict=True):
                stored.fill(empty)
        with code.loop(end - start) as k:
            row = self.points.row(start + k)
            self.prefetch(self.points.row((start + k + AHEAD).at_most(self.tokens.count - 1)))
            weight = code.constant(1, FLOAT64)
            if not self.tokens.even:
                weight = (self.tokens.weights + row).load() * self.tokens.count.to(FLOAT64)
            with code.when(weight.differs(0)):
                mass.set(mass.get() + weight)
                lanes = token(row)
                for node, (low, high) in boxes.items():
                    values = lanes[node].to(FLOAT64)
                    for place in places(code, values.shape):
                        value = values[place]
                        low[place], high[place] = smaller(low[place], value), larger(high[place], value)
        self.mass(cell).store(mass.get())
        for node, ends in boxes.items():
            for stored, values in zip(self.ends(cell, node), ends, strict=True):
                stored.assign(values)

    def _join(self, first: Index, end: Value, done: int) -> None:
        """Makes the boxes over the leaves from `first` to `end`, given those of the cells of `done` leaves."""
        code, half = self.code, Variable(self.code.integer(done))
        with code.repeat() as after:
            code.jump_if(half.get() >= end - first, after)
            span = half.get() * 2
            with code.loop((end - first + half.get() - 1) // span) as k:
                cell = (k * span + first) * 2 + span - 1
                left, right = self.halves(cell)
                self.mass(cell).store(self.mass(left).load() + self.mass(right).load())
                for node in self.boxed:
                    ends = [self.ends(each, node) for each in (cell, left, right)]
                    for outer, whole, a, b in zip((smaller, larger), *ends, strict=True):
                        for place in places(code, whole.shape):
                            whole[place] = outer(a[place], b[place])
            half.set(span)
