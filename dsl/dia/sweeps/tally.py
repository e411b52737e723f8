"""Running sums over a plan's blocks. Their room follows the result's, however many runs are averaged."""

from __future__ import annotations

import math

import attrs
import numpy as np

from dia.sweeps.blocks import Block, Part
from dia.sweeps.plan import Group, Plan
from dia.sweeps.result import MAX_FAILURES, Failure, Sweep
from dia.sweeps.spread import Spread, deviation_and_error, merged
from dia_runtime.ir.array_forms import Array


@attrs.define(eq=False)
class Tally:
    """Of the first `blocks` blocks, whose runs are counted by cell in `added`. It isn't `whole` while one is added.

    `spreads` are stacks of a `Spread`'s parts. There are none without an average, or after runs stored in version 1.
    """

    plan: Plan
    sums: dict[str, Array]
    spreads: dict[str, Array]
    added: Array
    missing: dict[str, Array] = attrs.field(factory=dict)
    failures: list[Failure] = attrs.field(factory=list)
    failed: int = 0
    blocks: int = 0
    runs: int = 0
    whole: bool = True

    @staticmethod
    def empty(plan: Plan) -> Tally:
        sums = {name: np.zeros(shape) for name, shape in plan.shapes.items()}
        spreads = {name: np.zeros((len(Spread._fields), *sums[name].shape)) for name in sums if plan.study.averaged}
        return Tally(plan, sums, spreads, np.zeros(plan.study.cells, int))

    def add(self, group: Group, block: Block, part: Part) -> None:
        kept = [indices for axis, indices in zip(self.plan.study.axes, block, strict=True) if not axis.averaged]
        cells, runs = tuple(slice(indices.start, indices.stop) for indices in kept), math.prod(map(len, block))
        each = runs // math.prod(map(len, kept))
        self.whole = False
        for totals, added in (self.sums, part.sums), (self.missing, part.missing):
            for name, array in added.items():
                if name not in totals:
                    totals[name] = np.zeros(self.sums[name].shape, array.dtype)
                totals[name][cells] += self.plan.padded(group, array)
        for name, stack in self.spreads.items():
            before = stack[:, *cells]
            counts = np.expand_dims(self.added[cells], tuple(range(len(kept), before.ndim - 1)))
            spread = Spread(*[self.plan.padded(group, array) for array in part.spreads[name]])
            with np.errstate(all="ignore"):
                before[:] = merged(Spread(*before), counts, spread, each)
        self.added[cells] += each
        self.failures += part.failures[: MAX_FAILURES - len(self.failures)]
        self.failed += part.failed
        self.blocks += 1
        self.runs += runs
        self.whole = True

    def result(self) -> Sweep:
        plan, study, survivors, deviations = self.plan, self.plan.study, {}, {}
        each = study.runs // math.prod(study.cells)

        def final(array: Array) -> Array:
            return array.squeeze(len(study.cells)) if study.averages_frames else array

        values = {name: final(sums / each) for name, sums in self.sums.items()}
        with np.errstate(all="ignore"):
            for name, missing in self.missing.items():
                values[name][final(missing) > 0] = np.nan
                survivors[name] = final(self.sums[name] / (each - missing)), final(each - missing)
            for name, stack in self.spreads.items():
                deviation, error = map(final, deviation_and_error(Spread(*stack), each))
                deviation[np.isnan(values[name])] = error[np.isnan(values[name])] = np.nan
                deviations[name] = deviation, error
        rest = *plan.times, study.runs, self.failed, tuple(self.failures), study.settings.noise_seed
        return Sweep(values, survivors, deviations, plan.axes(), plan.axes(averaged=True), plan.last_step, *rest)
