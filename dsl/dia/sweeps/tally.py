"""Running sums over a plan's blocks. They take the room of the result, however many runs are averaged."""

from __future__ import annotations

import math

import attrs
import numpy as np

from dia.sweeps.blocks import Block, Part
from dia.sweeps.plan import Group, Plan
from dia.sweeps.result import MAX_FAILURES, Failure, Sweep
from dia_runtime.ir.array_forms import Array


@attrs.define(eq=False)
class Tally:
    """Of the first `blocks` blocks, which have `runs` runs. It isn't `whole` while one is being added."""

    plan: Plan
    sums: dict[str, Array]
    missing: dict[str, Array] = attrs.field(factory=dict)
    failures: list[Failure] = attrs.field(factory=list)
    failed: int = 0
    blocks: int = 0
    runs: int = 0
    whole: bool = True

    @staticmethod
    def empty(plan: Plan) -> Tally:
        return Tally(plan, {name: np.zeros(shape) for name, shape in plan.shapes.items()})

    def add(self, group: Group, block: Block, part: Part) -> None:
        kept = [indices for axis, indices in zip(self.plan.study.axes, block, strict=True) if not axis.averaged]
        cells = tuple(slice(indices.start, indices.stop) for indices in kept)
        # A run that has ended stands still.
        frames = np.minimum(np.arange(next(iter(self.sums.values())).shape[len(kept)]), len(group.sized.steps) - 1)
        self.whole = False
        for totals, added in (self.sums, part.sums), (self.missing, part.missing):
            for name, array in added.items():
                if name not in totals:
                    totals[name] = np.zeros(self.sums[name].shape, array.dtype)
                totals[name][cells] += array.take(frames, axis=len(kept))
        self.failures += part.failures[: MAX_FAILURES - len(self.failures)]
        self.failed += part.failed
        self.blocks += 1
        self.runs += math.prod(map(len, block))
        self.whole = True

    def result(self) -> Sweep:
        study, survivors = self.plan.study, {}
        each = study.runs // math.prod(study.cells)
        values = {name: sums / each for name, sums in self.sums.items()}
        for name, missing in self.missing.items():
            values[name][missing > 0] = np.nan
            with np.errstate(invalid="ignore"):
                survivors[name] = self.sums[name] / (each - missing), each - missing
        return result_of(self.plan, values, survivors, self.failed, self.failures)


def result_of(
    plan: Plan,
    values: dict[str, Array],
    survivors: dict[str, tuple[Array, Array]],
    failed: int,
    failures: list[Failure],
) -> Sweep:
    study = plan.study
    axes = {axis.name: axis.given for axis in study.axes if not axis.averaged} | {study.frame_axis: plan.steps}
    averaged = {axis.name: axis.given for axis in study.axes if axis.averaged}
    return Sweep(values, survivors, axes, averaged, plan.last_step, plan.times, study.runs, failed, tuple(failures))
