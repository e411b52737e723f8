"""A look at a thousand pairs, to see how many of them count. It is all that a dense integral pays for skipping."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

from dia_runtime.kernels.emit.arrays import Stored, buffer, fold
from dia_runtime.kernels.emit.code import Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64, rounding_of
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.storage import Tokens
from dia_runtime.kernels.emit.summand import Summand
from dia_runtime.kernels.reasons import Reason, Role

_TOKENS = 64


def scattered(k: Value, count: Value, stride: float = (5**0.5 - 1) / 2) -> Value:
    """The k-th of a sequence of rows that fills the range evenly. Two irrational strides give unrelated ones."""
    return ((((k + 1) * int(stride * 2**32)) & (2**32 - 1)) * count) >> 32


class Probe:
    """The parts of all pairs that a dense kernel would `visit`, that `count`, and that each reason has `left`."""

    def __init__(self, summand: Summand, reasons: Sequence[Reason], lanes: Lanes, tokens: Tokens) -> None:
        self.node, self.lanes, self.tokens, self.code = summand.node, lanes, tokens, lanes.setting.code
        code, self.element = self.code, lanes.setting.element_of(summand.node)
        sampled = [reason for reason in reasons if reason.role is not Role.RANK]
        parts = summand.reached([reason.node for reason in sampled])
        lanes.settle([part for part in parts if not summand.plan.varies(part)])
        measures = {reason: self._measures(reason) for reason in sampled}
        visited, counted = Variable(self._number(0)), Variable(self._number(0))
        left = {reason: Variable(self._number(0)) for reason in sampled}
        with code.loop(_TOKENS) as j:
            has_weight = (tokens.weights + self._row(j)).load().differs(0).spread(code.lanes)
            passes = {reason: values[j,] > threshold for reason, (values, threshold) in measures.items()}
            masks = [passes[reason] for reason in sampled if reason.name == "mask"]
            tallies = [(visited, masks), (counted, [*passes.values()]), *[(left[r], [passes[r]]) for r in sampled]]
            for tally, conditions in tallies:
                tally.set(tally.get() + reduce(operator.and_, conditions, has_weight).where(self._number(1), 0))
        rank = 16 / tokens.count.to(FLOAT64)  # a few tokens, whatever the data
        self.left = [self._part(left[reason]) if reason in left else rank for reason in reasons]
        self.visit = self._part(visited)
        self.count = self._part(counted) if sampled == reasons else code.constant(0, FLOAT64)

    def _number(self, number: float) -> Value:
        return self.code.constant(number, self.element, self.code.lanes)

    def _row(self, j: Value) -> Value:
        return scattered(j, self.tokens.count, 2**0.5 - 1)

    def _part(self, tally: Variable) -> Value:
        return tally.get().reduced(Value.__add__).to(FLOAT64) / (_TOKENS * self.code.lanes)

    def _measures(self, reason: Reason) -> tuple[Stored, Value]:
        """The reason's value for each pair, and what that must exceed for the pair to count."""
        code, lowest = self.code, self._number(-math.inf)
        # Far tokens may all have one score, as under a mask of −1e9. The queries' own tokens show that it is low.
        count = _TOKENS + code.lanes * (reason.role is Role.EXPONENT)
        values, best = buffer(code, (count,), self.element), Variable(lowest)
        with code.loop(count) as j:
            row = (j < _TOKENS).where(self._row(j), scattered(j - _TOKENS, self.tokens.count))
            entries = self.lanes.at(self.node, row)[reason.node].to(self.element)
            size = abs if reason.role is Role.FACTOR else lambda entry: entry
            values[j,] = value = fold(code, entries.shape, lowest, lambda top, at: top.at_least(size(entries[at])))
            best.set(best.get().at_least(value))
        rounding = rounding_of(self.element)
        if reason.role is Role.CONDITION:
            return values, self._number(0)
        return values, best.get() * rounding if reason.role is Role.FACTOR else best.get() + math.log(rounding)
