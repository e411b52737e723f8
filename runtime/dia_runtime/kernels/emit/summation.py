"""What an integral means in a kernel: each token's share, the running totals, and the result that they give.

A token's share is its mass times 2^(score − the largest score so far). Where the shares add up to so little that
underflow could matter, the result is NaN, and so is left to the arrays. A schedule decides in which order all this
is done, and a traversal for which tokens.
"""

from __future__ import annotations

import math
import operator
from functools import reduce

from dia_runtime.ir.node import ABSENT
from dia_runtime.ir.size import known
from dia_runtime.kernels.emit.accumulators import Carry, Share, accumulator_for, least_mass, lowest, merged
from dia_runtime.kernels.emit.arrays import COSTLY, Place, Tensor, buffer, flattened
from dia_runtime.kernels.emit.code import Value, Variable
from dia_runtime.kernels.emit.elementary import LOG2_E, decay
from dia_runtime.kernels.emit.elements import FLOAT64, Type
from dia_runtime.kernels.emit.entrywise import verdict
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.storage import Tokens
from dia_runtime.kernels.emit.summand import Summand


class Summation:
    """For a tile of queries, one in each lane."""

    def __init__(self, summand: Summand, lanes: Lanes, tokens: Tokens) -> None:
        self.summand, self.parts, self.lanes, self.tokens = summand, summand.parts, lanes, tokens
        self.code, self.element = lanes.setting.code, lanes.setting.element_of(summand.node)
        self.shape = known(summand.node.shape)
        self.accumulator = accumulator_for(summand.plan.reduction, self.code, math.prod(self.shape), self.element)
        self.mass, self.top = buffer(self.code, (1,), FLOAT64), Variable(self.number(lowest(self.element)))
        self.mass.fill(0)
        sums = self.accumulator.sums()
        self.carry = Carry(self.code, [self.mass, *sums]) if sums else None
        self.heaviest = Variable(self.number(1))  # of the `weighted` clause
        self.seen = Variable(self.number(0))  # 1 once a token counts
        self.poison = Variable(self.number(0))  # NaN once a clause of such a token is faulty

    def number(self, number: float, element: Type = None) -> Value:
        return self.code.constant(number, element or self.element, self.code.lanes)

    def weight_of(self, row: Value) -> Value | None:
        """The token's own weight, as a multiple of the mean one. None where all are equal."""
        if self.tokens.even:
            return None
        weight = (self.tokens.weights + row).load() * self.tokens.count.to(FLOAT64)
        return weight.to(self.element).spread(self.code.lanes)

    def weighed(self, token: Lanes, visible: Value | None) -> tuple[Share, Value | None]:
        """Takes note of a token, which the `visible` queries see. Gives its mass and its score."""
        assert token.row is not None
        parts, summand, mass, score = self.parts, self.summand, self.weight_of(token.row), None
        masks = [] if visible is None else [visible]
        faults = [] if mass is None or summand.averages else [mass.differs(mass)]
        if parts.condition is not ABSENT:
            holds, fails = verdict(token.number(parts.condition))
            masks.append(~fails)
            faults.append(~holds)
        if parts.weight is not ABSENT:
            weight = token.number(parts.weight)
            masks.append(weight.differs(0))
            faults.append(~((weight >= 0) & (weight < math.inf)))
            mass = weight.to(self.element) if mass is None else mass * weight.to(self.element)
        passing = Share(None, reduce(operator.and_, masks) if masks else None)  # a score of −∞ is no reason for `else`
        if parts.score is not ABSENT:
            score = token.number(parts.score).to(self.element)
            if masks or parts.otherwise is not ABSENT or not summand.scored:
                masks.append(score.differs(-math.inf))
            faults += [] if summand.scored else [~(score < math.inf)]
        share = Share(mass, reduce(operator.and_, masks) if masks else None)
        self.seen.set(passing.updated(self.seen.get(), self.number(1)))
        for fault in faults:
            self.poison.set(share.updated(self.poison.get(), fault.where(math.nan, self.poison.get())))
        if parts.weight is not ABSENT:
            self.heaviest.set(share.updated(self.heaviest.get(), self.heaviest.get().at_least(weight.to(self.element))))
        return share, score

    def relative(self, score: Value) -> Value:
        """The exponential of a score, beside that of the largest so far."""
        difference = score - self.top.get()
        return decay(difference if self.summand.in_base_two else difference * LOG2_E)

    def add_mass(self, mass: Value, shrink: Value | None) -> None:
        self.mass[0,] = merged(self.mass[0,], shrink, mass)

    def end_block(self, shrink: Value | None) -> None:
        if self.carry:
            self.carry.end_block(shrink)

    def result(self, is_sound: Value | None) -> Tensor:
        if self.carry:
            self.carry.finish()
        parts, mass, averages = self.parts, self.mass[0,], self.summand.averages
        sound = self.poison.get().equals(0)
        sound = sound if is_sound is None else sound & is_sound
        enough = (mass >= (self.heaviest.get().to(FLOAT64) * least_mass(self.element))) & (mass < math.inf)
        needs_seen = parts.otherwise is not ABSENT or not averages
        otherwise = Tensor.of(self.number(math.nan)) if parts.otherwise is ABSENT else self.lanes[parts.otherwise]
        seen = self.seen.get() > 0

        def entry(place: Place) -> Value:
            value = self.accumulator.finish(flattened(place, self.shape), mass).to(self.element)
            value = enough.where(value, math.nan) if averages else value
            value = seen.where(value, otherwise[place].to(self.element)) if needs_seen else value
            return sound.where(value, math.nan)

        return Tensor(self.code, self.shape, self.element, entry, COSTLY).kept()
