"""Which tokens a tile of queries visits. A traversal knows nothing of what is summed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dia_runtime.ir.node import carrier_of
from dia_runtime.ir.plan import Plan, Reach
from dia_runtime.kernels.emit.code import Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64, INT64
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.storage import Tokens


class Visit(NamedTuple):
    """Some tokens: how many, and the row of the j-th."""

    length: Value
    row: Callable[[Value], Value]


class Traversal:
    """All the tokens that have a weight, in their order."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens, self.code, self.skips = tokens, tokens.count.code, not tokens.even

    def sees(self, visit: Visit, j: Value) -> Value | None:
        """Which queries of the tile see the j-th token of a visit. None stands for all."""
        return None

    def is_sound(self) -> Value | None:
        """For which queries that has an answer. None stands for all."""
        return None

    def is_visited(self, row: Value) -> Value:
        return (self.tokens.weights + row).load().differs(0)

    @contextmanager
    def blocks(self, size: int) -> Iterator[Visit]:
        """A loop around what the caller writes, over blocks of at least 1 and at most `size` tokens."""
        code = self.code
        with code.loop(self.tokens.count, size) as first:
            visit = Visit((self.tokens.count - first).at_most(size), first.__add__)
            visit = self._chosen(visit, size) if self.skips else visit
            with code.when(visit.length > 0):
                yield visit

    def _chosen(self, block: Visit, size: int) -> Visit:
        rows, found = self.code.stack(INT64, size + 1), Variable(self.code.integer(0))
        with self.code.loop(block.length) as offset:
            row = block.row(offset)
            (rows + found.get()).store(row)
            found.set(found.get() + self.is_visited(row).to(INT64))
        return Visit(found.get(), lambda j: (rows + j).load())


class Causal(Traversal):
    """Of those, the ones that are no later than the horizon of some query of the tile."""

    def __init__(self, tokens: Tokens, horizon: Value) -> None:
        super().__init__(tokens)
        self.skips, self.horizon, self.furthest = True, horizon, horizon.across("fmax")

    def sees(self, visit: Visit, j: Value) -> Value:
        return self.horizon >= (self.tokens.positions + visit.row(j)).load()

    def is_sound(self) -> Value:
        return self.horizon.equals(self.horizon)

    def is_visited(self, row: Value) -> Value:
        return super().is_visited(row) & ((self.tokens.positions + row).load() <= self.furthest)


def traversal_for(plan: Plan, lanes: Lanes) -> Traversal:
    tokens = lanes.setting.carriers[carrier_of(plan.token)]
    if plan.reach is Reach.ALL:
        return Traversal(tokens)
    assert plan.reach is Reach.CAUSAL, "no kernel has a mask that varies over the token"
    return Causal(tokens, lanes.number(plan.parts.horizon).to(FLOAT64))
