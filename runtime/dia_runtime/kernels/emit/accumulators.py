"""The running results of an integral, one accumulator for each reduction.

For each block of tokens it can `start` some sums, `add` each token to them, and `merge` them into its totals. At the
end it can `finish` each entry. It knows nothing of which tokens there are.
"""

from __future__ import annotations

import math

import attrs

from dia_runtime.ir.node import Reduction
from dia_runtime.kernels.emit.arrays import Stored, buffer, places
from dia_runtime.kernels.emit.code import Code, Index, Value
from dia_runtime.kernels.emit.elementary import LOG2_E, decay, log
from dia_runtime.kernels.emit.elements import FLOAT64, Type
from dia_runtime.kernels.emit.entrywise import larger, smaller
from dia_runtime.kernels.support import UNROLLED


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
    """Sums restart in each block, and those of a narrow body are gathered in float64, so rounding doesn't grow."""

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

    def finish(self, entry: Index, mass: Value) -> Value:
        mean = self.totals[entry,] * (1 / mass).to(self.totals.element)
        return mean.fma(0, mean)  # a sum may overflow where the mean doesn't, so ∞ is no answer


class LogMeanExp(Mean):
    """Each entry has its own running maximum."""

    def __init__(self, code: Code, size: int, element: Type) -> None:
        super().__init__(code, size, element)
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

    def finish(self, entry: Index, mass: Value) -> Value:
        return self.totals[entry,]


def accumulator_for(reduction: Reduction, code: Code, size: int, element: Type) -> Mean:
    if reduction in (Reduction.MAX, Reduction.MIN):
        return Extreme(code, size, element, 1 if reduction is Reduction.MAX else -1)
    return (Mean if reduction is Reduction.MEAN else LogMeanExp)(code, size, element)


def merged(total: Value, shrink: Value | None, part: Value) -> Value:
    part = part.to(total.element)
    return total + part if shrink is None else total.fma(shrink.to(total.element), part)


def lowest(element: Type) -> float:
    return -1.7976931348623157e308 if element is FLOAT64 else -3.4028234663852886e38


def least_mass(element: Type) -> float:
    """Beside a total of this size, all that underflowed is nothing."""
    return 2.0**-600 if element is FLOAT64 else 2.0**-60
