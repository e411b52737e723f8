"""`top K by KEY` on a processor: a pass over the tokens finds each query's K-th highest key, and a second sums.

Both passes make the keys with the same code, so no token loses to its own key by rounding. The second visits only
the tokens that some query of the tile keeps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from dia_runtime.ir.node import ABSENT, number_of
from dia_runtime.kernels.emit.arrays import Stored, buffer, places
from dia_runtime.kernels.emit.code import Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64, INT64
from dia_runtime.kernels.emit.entrywise import verdict
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.primitives import is_whole
from dia_runtime.kernels.emit.summand import Summand
from dia_runtime.kernels.emit.traversal import Traversal, Visit
from dia_runtime.kernels.support import MOST_TOP, UNROLLED

Pairs: TypeAlias = Callable[[Visit], Callable[[Value], Lanes]]
"""Prepares some tokens, and gives what computes the key and the condition for the j-th of them."""


def no_least_key(summand: Summand, lanes: Lanes) -> Variable:
    code = lanes.setting.code
    return Variable(code.constant(-math.inf, lanes.setting.element_of(summand.parts.key), code.lanes))


class Top(Traversal):
    """Of the tokens that `among` visits, in blocks of `size`, those that a query keeps.

    It keeps `least` at the lowest key that may still be kept, so that `among` can pass over lower ones.
    """

    def __init__(
        self, among: Traversal, summand: Summand, lanes: Lanes, pairs: Pairs, size: int, least: Variable
    ) -> None:
        super().__init__(among.tokens)
        self.among, self.parts, self.lanes, self.pairs, self.size = among, summand.parts, lanes, pairs, size
        code, self.element = self.code, lanes.setting.element_of(self.parts.key)
        self.keys = buffer(code, (size + 1,), self.element)  # of a visit; NaN where a token doesn't count
        self.poison = Variable(code.constant(0, self.element, code.lanes))
        top = lanes.number(self.parts.top).to(FLOAT64).lane(0)
        is_count, is_all = is_whole(top) & (top > 0.5), top >= self.tokens.count.to(FLOAT64)
        self.is_covered = is_count & (is_all | (top < MOST_TOP + 0.5))  # else the arrays take over
        self._rank((self.is_covered & ~is_all).where(top.call("rint"), 1).to(INT64), least)
        least.set(is_all.where(least.initial, least.get()))
        self.least = least.get()

    def _rank(self, top: Value, least: Variable) -> None:
        """Finds the K-th highest key. `best` has the K highest so far, in order, and most tokens are below them all."""
        code, literal = self.code, number_of(self.parts.top)
        in_registers = literal in range(1, UNROLLED + 1)
        best = buffer(code, (int(literal or 0) if in_registers else MOST_TOP,), self.element)

        def ranks() -> Iterator[tuple[Value | int, ...]]:
            if in_registers:
                yield from places(code, best.shape)
            else:
                with code.loop(top) as rank:
                    yield (rank,)

        lowest = code.constant(-math.inf, self.element, code.lanes)
        for rank in ranks():
            best[rank] = lowest
        with self.among.blocks(self.size) as visit:
            self.lanes.setting.poll()
            for _, key in self._keys(visit, notes_faults=True):
                with code.when((key > least.get()).across("or")):
                    self._insert(best, ranks(), key.equals(key).where(key, lowest), least)

    def _insert(self, best: Stored, ranks: Iterator[tuple[Value | int, ...]], key: Value, least: Variable) -> None:
        falling = Variable(key)
        for rank in ranks:
            old, new = best[rank], falling.get()
            best[rank] = higher = old.at_least(new)
            falling.set(old.at_most(new))
            least.set(higher)

    def _keys(self, visit: Visit, notes_faults: bool) -> Iterator[tuple[Value, Value]]:
        """A loop over the block, with each token's row and its key."""
        pair = self.pairs(visit)
        with self.code.loop(visit.length) as j:
            token, row = pair(j), visit.row(j)
            key, counts = token.number(self.parts.key).to(self.element), self.among.sees(visit, j)
            faulty = key.differs(key)
            if self.parts.condition is not ABSENT:
                holds, fails = verdict(token.number(self.parts.condition))
                counts, faulty = ~fails if counts is None else counts & ~fails, faulty | ~holds
            if notes_faults:
                self.poison.set((faulty if counts is None else faulty & counts).where(math.nan, self.poison.get()))
            yield row, key if counts is None else counts.where(key, math.nan)

    def sees(self, visit: Visit, j: Value) -> Value:
        return self.keys[j,] >= self.least

    def is_sound(self) -> Value:
        sound, others = self.poison.get().equals(0) & self.is_covered, self.among.is_sound()
        return sound if others is None else sound & others

    @contextmanager
    def blocks(self, size: int) -> Iterator[Visit]:
        assert size == self.size
        code = self.code
        with self.among.blocks(size) as visit:
            rows, found = code.stack(INT64, size + 1), Variable(code.integer(0))
            for row, key in self._keys(visit, notes_faults=False):
                self.keys[found.get(),] = key
                (rows + found.get()).store(row)
                found.set(found.get() + (key >= self.least).across("or").to(INT64))
            with code.when(found.get() > 0):
                yield Visit(found.get(), lambda j: (rows + j).load())
