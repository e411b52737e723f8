"""Runs one block of a sweep's grid, and sums it over the axes that are averaged."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from dia.sweeps.clock import frame_depths
from dia.sweeps.result import MAX_FAILURES, Failure
from dia.sweeps.sized import Sized
from dia.sweeps.spread import Spread, spread_of
from dia_runtime import noise, progress
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.errors import DiaError, RunError
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import carrier_of
from dia_runtime.run.batch import run_batch
from dia_runtime.run.closed import measure_of
from dia_runtime.run.program import batched
from dia_runtime.values import Carrier

Block: TypeAlias = tuple[range, ...]
"""For each axis, the indices of some values. The block has a run for each combination."""


@attrs.frozen(eq=False)
class Part:
    """By observable, the `sums` of the finite values and, if any weren't, how many are `missing`.

    Each array is (*cells, frames, *shape), for the block's own cells and frames. An average has `spreads`.
    """

    sums: Mapping[str, Array]
    missing: Mapping[str, Array]
    spreads: Mapping[str, Spread]
    failures: list[Failure]
    failed: int


def run_block(sized: Sized, block: Block) -> Part:
    # The progress of the work inside is hidden, since the sweep's bar counts runs.
    with np.errstate(all="ignore"), progress.watching():
        runs = _Runs(sized, block)
        runs.run(np.arange(runs.size))
        return runs.part()


class _Runs:
    def __init__(self, sized: Sized, block: Block) -> None:
        self.sized, self.study, self.block = sized, sized.study, block
        self.shape, self.size = tuple(map(len, block)), math.prod(map(len, block))
        self.indices = np.indices(self.shape).reshape(len(block), self.size)
        self.faults: dict[int, DiaError] = {}
        self.values = {
            name: np.full((self.size, len(sized.steps), *shape), np.nan) for name, shape in sized.shapes.items()
        }

    def run(self, runs: Array) -> None:
        try:
            self._attempt(runs)
        except RunError as error:
            if len(runs) == 1:
                self.faults[int(runs[0])] = error
                return
            for values in self.values.values():
                values[runs] = np.nan
            for alone in runs[:, None]:  # to learn whose error it is
                self.run(alone)

    def _inputs(self, runs: Array, axes: Collection[int]) -> dict[str, Any]:
        """A value that the runs share is held once."""
        inputs = batched(self.sized.values)
        for axis in axes:
            indices = self.block[axis].start + self.indices[axis, runs if self.shape[axis] > 1 else runs[:1]]
            inputs[self.sized.keys[axis]] = self.study.axes[axis].values[indices]
        return inputs

    def _fault_of_start(self, run: int) -> RunError:
        swept = {
            key: np.asarray(self.study.axes[axis].values[self.block[axis][self.indices[axis, run]]])
            for axis, key in self.sized.keys.items()
        }
        try:
            measure_of(self.sized.start, {**self.sized.values, **swept}, self.study.dtype, self.study.settings, ())
        except RunError as error:
            return RunError(f"in the context, {error.message}")
        return RunError("the context has no finite value")

    def _starts(self, runs: Array) -> tuple[Array, Carrier, Array]:
        """The runs that have a start, with their carrier and table. Runs that share a start draw it once."""
        start, read = self.sized.start, sorted(self.sized.axes_read_by([self.sized.start]))
        codes = np.zeros(len(runs), int)
        for axis in read:
            codes = codes * self.shape[axis] + self.indices[axis, runs]
        _, firsts, which = np.unique(codes, return_index=True, return_inverse=True)
        evaluator = evaluator_for(np.dtype(self.study.dtype), self._inputs(runs[firsts], read), self.study.settings)
        table, carrier = evaluator.evaluate([start, carrier_of(start)])
        table = np.asarray(table, self.study.dtype)

        finite = np.isfinite(table)
        sound = (finite.all(-1) | (carrier.weights == 0)).all(-1) & np.isfinite(carrier.weights).all(-1)
        sound = np.broadcast_to(sound, len(firsts))
        for index in np.flatnonzero(~sound):
            fault = self._fault_of_start(int(runs[firsts[index]]))
            self.faults.update(dict.fromkeys(runs[which == index].tolist(), fault))
        runs, which = runs[sound[which]], which[sound[which]]
        arrays = carrier.weights, carrier.positions, np.where(finite, table, 0)
        weights, positions, table = [array if len(array) == 1 else array[which] for array in arrays]
        return runs, Carrier(weights, positions), np.broadcast_to(table, (len(runs), *table.shape[1:]))

    def _attempt(self, runs: Array) -> None:
        sized, (runs, carrier, table) = self.sized, self._starts(runs)
        if not len(runs):
            return
        inputs = self._inputs(runs, sized.keys)
        if (seed := self.study.settings.noise_seed) is not None:
            # By its number in the whole sweep, so that a run draws the same in any block.
            places = [indices.start + own[runs] for indices, own in zip(self.block, self.indices, strict=True)]
            numbers = np.ravel_multi_index(places, [len(axis) for axis in self.study.axes]) if places else runs
            inputs[noise.KEY] = noise.keys_for(seed, numbers)
        watches = [watch for watch, _, _ in sized.watches]
        if sized.reads_depth:
            depths = frame_depths(sized, inputs)
            watches = [attrs.evolve(watch, depths=depths[:, frames]) for watch, _, frames in sized.watches]
        outcome = run_batch(sized.pipeline, inputs, carrier, table, self.study.settings, watches)
        self.faults.update({int(runs[index]): error for index, error in outcome.faults.items()})
        rows = runs if len(runs) < self.size else slice(None)
        for (_, names, frames), watched in zip(sized.watches, outcome.values, strict=True):
            for name, observed in zip(names, watched, strict=True):
                self.values[name][rows, frames] = observed

    def part(self) -> Part:
        averaged = tuple(index for index, axis in enumerate(self.study.axes) if axis.averaged)
        sums, missing, spreads = {}, {}, {}
        causes = {run: ", ".join([error.message, *error._hints]) for run, error in self.faults.items()}
        for name, values in self.values.items():
            bad_frames = ~np.isfinite(values).reshape(*values.shape[:2], -1).all(-1)
            faulty = bad_frames & self.sized.fits(name)
            for run in np.flatnonzero(faulty.any(-1)).tolist():
                step = self.sized.steps[faulty[run].argmax()]
                causes.setdefault(run, f"the observable {name} has no finite value at step {step}")
            grid, within, frames = values.reshape(*self.shape, *values.shape[1:]), None, len(self.shape)
            if self.study.averages_frames:
                each = spread_of(grid, (frames,))
                grid = np.expand_dims(each.origin + each.offset, frames)
                within = np.expand_dims(each.length, frames) / math.sqrt(values.shape[1])
            if self.study.averaged:
                spreads[name] = spread_of(grid, averaged, within)
            if bad_frames.any():
                bad = ~np.isfinite(grid)
                grid, missing[name] = np.where(bad, 0, grid), bad.sum(averaged)
            sums[name] = grid.sum(averaged)
        failures = [Failure(self._named(run), causes[run]) for run in sorted(causes)[:MAX_FAILURES]]
        return Part(sums, missing, spreads, failures, len(causes))

    def _named(self, run: int) -> dict[str, Any]:
        places = zip(self.study.axes, self.block, self.indices[:, run], strict=True)
        return {axis.name: axis.value(indices[index]) for axis, indices, index in places}
