"""Decides from an integrand's bounds whether a tile of queries needs a cell of tokens. A query doesn't if

- no token of the cell counts: the mask hides it, the condition fails, or the weight is 0;
- its keys are below those that `top` keeps, or its bodies can't change a maximum or a minimum;
- for its mass it adds less to each sum than one rounding of what that sum has already reached. So all the cells that
  are dropped add up to less than one rounding. Without a weight or a score, their mass is still counted.

Bounds are NaN wherever there may be a fault, and no test passes on NaN. So every fault is met.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import attrs

from dia_runtime.ir import build
from dia_runtime.ir.node import ABSENT, Node, Reduction
from dia_runtime.ir.size import known
from dia_runtime.kernels.cpu.skipping.tree import Tree
from dia_runtime.kernels.emit.accumulators import LogMeanExp
from dia_runtime.kernels.emit.arrays import Place, Tensor, buffer, flattened, fold, places
from dia_runtime.kernels.emit.code import Index, Value, Variable
from dia_runtime.kernels.emit.elementary import LOG2_E, decay
from dia_runtime.kernels.emit.elements import BIT, FLOAT32, FLOAT64, INT64, rounding_of
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.summand import Summand
from dia_runtime.kernels.emit.summation import Summation
from dia_runtime.kernels.enclosure import Enclosure
from dia_runtime.kernels.reasons import Reason, Role, can_drop


class Bounds:
    """The parts of an integrand that a sieve looks at. `leading` is the reason that says which cell is nearer."""

    def __init__(self, summand: Summand, reasons: Sequence[Reason], single: bool) -> None:
        parts = summand.parts
        self.leading = next((reason for reason in reversed(reasons) if reason.role is not Role.CONDITION), None)
        self.position = build.position(parts.token)
        roots = [parts.condition, ABSENT if parts.horizon is ABSENT else self.position]
        self.drops = self.leading is not None and can_drop(summand.plan)
        if self.leading:
            roots += [parts.weight, parts.score, parts.body] if self.drops else [self.leading.node]
        self.enclosure = Enclosure(summand.plan, [root for root in roots if root is not ABSENT], single)


class _Box:
    """The bounds for a tile of queries and one cell."""

    def __init__(self, sieve: Sieve, cell: Value) -> None:
        setting, self.enclosure = sieve.lanes.setting, sieve.bounds.enclosure
        tensors = {exact: sieve.lanes[node] for node, exact in self.enclosure.exact.items()}
        for node, ends in self.enclosure.boxed.items():
            for end, stored in zip(ends, sieve.tree.ends(cell, node), strict=True):
                tensors[end] = stored.to(setting.element_of(node))
        for end in self.enclosure.unknown:
            nothing = Tensor.of(setting.code.constant(math.nan, setting.element_of(end), setting.code.lanes))
            tensors[end] = Tensor(setting.code, known(end.shape), nothing.element, nothing.__getitem__)
        for differs in self.enclosure.labels.values():
            one = setting.code.constant(1, setting.element_of(differs), setting.code.lanes)
            tensors[differs] = Tensor.of(sieve.is_foreign(cell).where(one, 0))
        self.lanes: Lanes = attrs.evolve(sieve.lanes, homes={}, tensors=tensors)

    def ends(self, node: Node) -> tuple[Tensor, Tensor]:
        low, high = self.enclosure[node]
        return self.lanes[low], self.lanes[high]

    def low(self, node: Node) -> Value:
        return self.lanes.number(self.enclosure[node][0])

    def high(self, node: Node) -> Value:
        return self.lanes.number(self.enclosure[node][1])


class Sieve:
    """`least` is the lowest key that `top` may still keep. A cell `is_foreign` if it lacks a query's labels."""

    def __init__(
        self, bounds: Bounds, tree: Tree, summation: Summation, least: Variable, is_foreign: Callable[[Value], Value]
    ) -> None:
        self.bounds, self.tree, self.summation, self.least, self.is_foreign = bounds, tree, summation, least, is_foreign
        self.lanes, self.code, self.parts = summation.lanes, summation.code, summation.parts
        self.element, self.reduction = summation.element, summation.summand.plan.reduction
        self.lanes.settle(bounds.enclosure.exact)
        self.drops_terms = bounds.drops and summation.summand.averages
        self.is_weighed = self.parts.weight is not ABSENT or self.parts.score is not ABSENT
        if self.drops_terms:
            # What a unit of mass may add to each sum, and to the mass, beside the score `top`.
            self.allowed = buffer(self.code, (math.prod(summation.shape),), self.element)
            self.allowed.fill(0)
            self.allowed_mass, self.top = Variable(summation.number(0)), Variable(summation.top.get())

    def refresh(self) -> None:
        """Takes note of the sums so far. The largest that a sum has been is what its rounding is measured by."""
        summation = self.summation
        if not self.drops_terms:
            return
        rounding = rounding_of(self.element) / summation.tokens.count.to(FLOAT64)
        shrink = summation.relative(self.top.get()) if summation.summand.scored else summation.number(1)
        self.top.set(summation.top.get())

        def allowed(before: Value, total: Value) -> Value:
            return (before * shrink).at_least((abs(total.to(FLOAT64)) * rounding).to(self.element))

        self.allowed_mass.set(allowed(self.allowed_mass.get(), summation.mass[0,]))
        for place in places(self.code, self.allowed.shape):
            before = self.allowed[place] if self.reduction is Reduction.MEAN else summation.number(0)
            self.allowed[place] = allowed(before, summation.accumulator.totals[place])

    def passes_over(self, cell: Value) -> Value:
        """Whether no query needs the cell. It has no branch, so a processor can work on several cells at once."""
        code, parts, box, mass = self.code, self.parts, _Box(self, cell), self.tree.mass(cell).load()
        # For each query: whether no token counts, whether all do, and whether it is sure that no clause has a fault.
        none, every, sound = (code.constant(truth, BIT, code.lanes) for truth in (0, 1, 1))
        if parts.horizon is not ABSENT:
            horizon = self.lanes.number(parts.horizon).to(FLOAT64)
            none, every = box.low(self.bounds.position) > horizon, box.high(self.bounds.position) <= horizon
        if parts.condition is not ABSENT:
            sound = box.low(parts.condition) >= 0
            none, every = none | box.high(parts.condition).equals(0), every & box.low(parts.condition).equals(1)
        if not self.tree.tokens.even:
            none |= mass.equals(0)
        if self.bounds.leading and parts.key is not ABSENT:
            none |= sound & (box.high(parts.key) < self.least.get())
        elif self.bounds.leading and parts.weight is not ABSENT:
            sound &= (box.low(parts.weight) >= 0) & (box.high(parts.weight) < math.inf)
            none |= sound & box.high(parts.weight).equals(0)
        if not self.bounds.drops:
            return none.across("and")
        summation, sound = self.summation, sound & (mass < math.inf)
        if not summation.summand.averages:
            return (none | (sound & self._is_beaten(box))).across("and")
        if self.is_weighed:
            return (none | (sound & self._is_negligible(box))).across("and")
        is_passed = (none | (sound & every & self._is_negligible(box))).across("and")
        counts = ~none & is_passed
        summation.add_mass(counts.where(mass, 0), None)
        summation.seen.set(counts.where(1, summation.seen.get()))
        return is_passed

    def _for_all_entries(self, box: _Box, start: Value, holds: Callable[[Value, Value, Index], Value]) -> Value:
        """Whether it holds of the low and the high of each entry of the body."""
        low, high = (end.to(self.element) for end in box.ends(self.parts.body))

        def step(so_far: Value, place: Place) -> Value:
            return holds(low[place], high[place], flattened(place, high.shape)).where(so_far, 0)

        return fold(self.code, high.shape, start.where(self.summation.number(1), 0), step) > 0

    def _is_beaten(self, box: _Box) -> Value:
        best, has_best = self.summation.accumulator.totals, self.summation.seen.get() > 0
        if self.parts.score is not ABSENT:
            has_best &= box.high(self.parts.score) < math.inf
        if self.reduction is Reduction.MAX:
            return self._for_all_entries(box, has_best, lambda low, high, entry: high <= best[entry,])
        return self._for_all_entries(box, has_best, lambda low, high, entry: low >= best[entry,])

    def _is_negligible(self, box: _Box) -> Value:
        summation, parts, accumulator = self.summation, self.parts, self.summation.accumulator
        exponent = summation.number(0)
        if parts.score is not ABSENT:
            exponent = box.high(parts.score).to(self.element) - summation.top.get()
            exponent = exponent if summation.summand.in_base_two else exponent * LOG2_E

        def share(exponent: Value) -> Value:
            """At most, for a unit of mass."""
            power = (exponent <= 0).where(decay(exponent.at_most(0)), math.nan)
            if parts.weight is ABSENT:
                return power
            tiny = 2.0**-120 if self.element is FLOAT32 else 2.0**-1000  # a huge weight may make up for an underflow
            return power.at_least(tiny) * box.high(parts.weight).to(self.element)

        def is_small(low: Value, high: Value, entry: Index) -> Value:
            if isinstance(accumulator, LogMeanExp):
                return share(exponent + (high - accumulator.tops[entry,]) * LOG2_E) < self.allowed[entry,]
            return most * high.at_least(-low) <= self.allowed[entry,]

        most = share(exponent) if self.is_weighed else summation.number(1)
        return self._for_all_entries(box, most < self.allowed_mass.get() if self.is_weighed else most > 0, is_small)

    def prefers(self, cell: Value, other: Value) -> Value:
        """Whether most queries would rather begin with this cell. What they find there may rule out the other."""
        code = self.code
        assert self.bounds.leading is not None
        promises = buffer(code, (2,), self.element)
        with code.loop(2) as k:
            promises[k,] = self._promise(_Box(self, k.equals(0).where(cell, other)), self.bounds.leading)
        ours, theirs = promises[0,], promises[1,]
        ahead, behind = (mask.to(INT64).across("add") for mask in (ours > theirs, ours < theirs))
        return ahead > behind

    def _promise(self, box: _Box, reason: Reason) -> Value:
        node = self.parts.score if reason.name == "score" else reason.node
        low, high = (end.to(self.element) for end in box.ends(node))

        def better(best: Value, place: Place) -> Value:
            if reason.name == "body" and self.reduction is Reduction.MIN:
                return best.at_least(-low[place])
            return best.at_least(high[place].at_least(-low[place]) if reason.role is Role.FACTOR else high[place])

        return fold(self.code, high.shape, self.summation.number(-math.inf), better)
