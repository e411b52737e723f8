"""The running results of an integral, one accumulator for each reduction.

For each block of tokens it can `start` some sums, `add` each token to them, and `merge` them into its totals. At the
end it can `finish` each entry. It knows nothing of which tokens there are. Where threads share the tokens, it can
`join` the `state` that another one reached to its own.
"""

from __future__ import annotations

import math

import attrs

from dia_runtime.ir.node import Reduction
from dia_runtime.kernels.emit.arrays import Stored, buffer, places
from dia_runtime.kernels.emit.code import Code, Index, Value, Variable
from dia_runtime.kernels.emit.elementary import LOG2_E, decay, log
from dia_runtime.kernels.emit.elements import FLOAT64, Type
from dia_runtime.kernels.emit.entrywise import larger, smaller
from dia_runtime.kernels.support import UNROLLED

_BLOCKS = 32  # between two carries


@attrs.frozen
class Share:
    """A token's `amount`, and where it `counts`. None stands for 1, and for everywhere."""

    amount: Value | None
    counts: Value | None

    def updated(self, old: Value, new: Value) -> Value:
        return new if self.counts is None else self.counts.where(new, old)

    def added(self, total: Value, term: Value, factor: Value | None = None) -> Value:
        """The total with this share of term · factor. A tiny factor meets the term first, lest it underflow."""
        if self.amount is None:
            return self.updated(total, total + term if factor is None else term.fma(factor, total))
        return self.updated(total, self.amount.fma(term if factor is None else term * factor, total))


class Mean:
    """Sums restart in each block, and are gathered in `totals`: in float64, unless the body is wide."""

    def __init__(self, code: Code, size: int, element: Type) -> None:
        self.code, self.size, self.element = code, size, element
        self.totals = buffer(code, (size,), FLOAT64 if size <= UNROLLED else element)
        self.totals.fill(0)

    def start(self, size: int) -> Stored:
        """The sums within a block of some of the entries."""
        sums = buffer(self.code, (size,), self.element)
        sums.fill(0)
        return sums

    def add(self, sums: Stored, start: int, entry: Index, term: Value, factor: Value | None, share: Share) -> None:
        sums[entry,] = share.added(sums[entry,], term, factor)

    def merge(self, sums: Stored, start: Index, shrink: Value | None, scale: float) -> None:
        for (entry,) in places(self.code, sums.shape):
            self.totals[start + entry,] = merged(self.totals[start + entry,], shrink, sums[entry,] * scale)

    def sums(self) -> list[Stored]:
        """Those of its totals that are plain sums, which shrink as the shares do."""
        return [self.totals]

    def state(self) -> list[Stored]:
        return [self.totals]

    def join(self, entry: Index, other: list[Value], mine: Value | None, theirs: Value | None) -> None:
        """`other` has that entry of each part of the state. The two sides' shares shrink by `mine` and `theirs`."""
        self.totals[entry,] = joined(self.totals[entry,], mine, other[0], theirs)

    def finish(self, entry: Index, mass: Value) -> Value:
        mean = self.totals[entry,] * (1 / mass).to(self.totals.element)
        return mean.fma(0, mean)  # a sum may overflow where the mean doesn't, so ∞ is no answer


class LogMeanExp(Mean):
    """Each entry has its own running maximum."""

    def __init__(self, code: Code, size: int, element: Type) -> None:
        self.code, self.size, self.element, self.totals = code, size, element, buffer(code, (size,), FLOAT64)
        self.totals.fill(0)
        self.tops, self.closed_tops = buffer(code, (size,), element), buffer(code, (size,), element)
        self.tops.fill(lowest(element))
        self.closed_tops.fill(lowest(element))

    def add(self, sums: Stored, start: int, entry: Index, term: Value, factor: Value | None, share: Share) -> None:
        top, total = self.tops[start + entry,], sums[entry,]
        amount = term.like(1) if share.amount is None else share.amount
        ratio = decay(abs(term - top) * -LOG2_E)
        sums[entry,] = share.updated(total, (term > top).where(total.fma(ratio, amount), ratio.fma(amount, total)))
        self.tops[start + entry,] = share.updated(top, top.at_least(term))

    def merge(self, sums: Stored, start: Index, shrink: Value | None, scale: float) -> None:
        for (entry,) in places(self.code, sums.shape):
            place = (start + entry,)
            ratio = decay((self.closed_tops[place] - self.tops[place]) * LOG2_E)
            self.totals[place] = merged(self.totals[place], ratio if shrink is None else ratio * shrink, sums[entry,])
            self.closed_tops[place] = self.tops[place]

    def sums(self) -> list[Stored]:
        return []

    def state(self) -> list[Stored]:
        return [self.totals, self.tops]

    def join(self, entry: Index, other: list[Value], mine: Value | None, theirs: Value | None) -> None:
        tops = self.tops[entry,], other[1]
        self.tops[entry,] = top = tops[0].at_least(tops[1])
        ours, others = (decay((each - top) * LOG2_E).to(FLOAT64) for each in tops)
        self.totals[entry,] = joined(self.totals[entry,] * ours, mine, other[0] * others, theirs)

    def finish(self, entry: Index, mass: Value) -> Value:
        total = self.totals[entry,].to(FLOAT64)
        logarithm = log((total / mass).to(self.element)) + self.tops[entry,]
        return (total >= least_mass(self.element)).where(logarithm.fma(0, logarithm), math.nan)


class Extreme(Mean):
    """`max`, or `min` if the sign is −1."""

    def __init__(self, code: Code, size: int, element: Type, sign: int) -> None:
        self.code, self.size, self.element = code, size, element
        self.better = larger if sign > 0 else smaller
        self.totals = buffer(code, (size,), element)
        self.totals.fill(-sign * math.inf)

    def add(self, sums: Stored, start: int, entry: Index, term: Value, factor: Value | None, share: Share) -> None:
        best = self.totals[start + entry,]
        self.totals[start + entry,] = share.updated(best, self.better(best, term))

    def merge(self, sums: Stored, start: Index, shrink: Value | None, scale: float) -> None:
        pass

    def sums(self) -> list[Stored]:
        return []

    def join(self, entry: Index, other: list[Value], mine: Value | None, theirs: Value | None) -> None:
        self.totals[entry,] = self.better(self.totals[entry,], other[0])

    def finish(self, entry: Index, mass: Value) -> Value:
        return self.totals[entry,]


class Count(Extreme):
    def __init__(self, code: Code, element: Type) -> None:
        self.code, self.size, self.element, self.totals = code, 1, element, buffer(code, (1,), FLOAT64)
        self.totals.fill(0)

    def add(self, sums: Stored, start: int, entry: Index, term: Value, factor: Value | None, share: Share) -> None:
        self.totals[0,] = share.updated(self.totals[0,], self.totals[0,] + 1)

    def join(self, entry: Index, other: list[Value], mine: Value | None, theirs: Value | None) -> None:
        self.totals[0,] += other[0]


class Carry:
    """Empties running sums now and then into compensated ones, so that their rounding doesn't grow with the tokens.

    Until there are that many blocks, it costs a count.
    """

    def __init__(self, code: Code, sums: list[Stored]) -> None:
        self.code, self.sums, self.blocks = code, sums, Variable(code.integer(0))
        self.shrink = Variable(code.constant(1, FLOAT64, code.lanes))  # since they were last emptied
        self.older = [self._memory(each) for each in sums]

    def _memory(self, sums: Stored) -> Stored:
        """For each entry, its sum and what rounding took from that."""
        shape = (*sums.shape, 2)
        return Stored(self.code.private(FLOAT64, math.prod(shape) * self.code.lanes), shape, self.code.lanes, True)

    def end_block(self, shrink: Value | None) -> None:
        self.blocks.set(self.blocks.get() + 1)
        if shrink is not None:
            self.shrink.set(self.shrink.get() * shrink.to(FLOAT64))
        with self.code.when((self.blocks.get() % _BLOCKS).equals(0)):
            is_first = self.blocks.get().equals(_BLOCKS)
            for sums, older in zip(self.sums, self.older, strict=True):
                for (k,) in places(self.code, sums.shape):
                    old, lost = (is_first.where(0, older[k, part] * self.shrink.get()) for part in range(2))
                    term = sums[k,].to(FLOAT64) + lost
                    older[k, 0] = total = old + term
                    older[k, 1] = term - (total - old)
                sums.fill(0)
            self.shrink.set(1)

    def finish(self) -> None:
        """Puts it all back."""
        with self.code.when(self.blocks.get() >= _BLOCKS):
            for sums, older in zip(self.sums, self.older, strict=True):
                for (k,) in places(self.code, sums.shape):
                    sums[k,] = older[k, 0].fma(
                        self.shrink.get(), older[k, 1].fma(self.shrink.get(), sums[k,].to(FLOAT64))
                    )


def accumulator_for(reduction: Reduction, code: Code, size: int, element: Type) -> Mean:
    if reduction is Reduction.COUNT:
        return Count(code, element)
    if reduction in (Reduction.MAX, Reduction.MIN):
        return Extreme(code, size, element, 1 if reduction is Reduction.MAX else -1)
    return (Mean if reduction is Reduction.MEAN else LogMeanExp)(code, size, element)


def merged(total: Value, shrink: Value | None, part: Value) -> Value:
    part = part.to(total.element)
    return total + part if shrink is None else total.fma(shrink.to(total.element), part)


def joined(total: Value, mine: Value | None, other: Value, theirs: Value | None) -> Value:
    return merged(total, mine, other if theirs is None else other * theirs.to(other.element))


def lowest(element: Type) -> float:
    return -1.7976931348623157e308 if element is FLOAT64 else -3.4028234663852886e38


def least_mass(element: Type) -> float:
    """The least total weight beside which the terms that underflowed can be neglected."""
    return 2.0**-600 if element is FLOAT64 else 2.0**-60
