"""Runs one pipeline on many runs at once, and observes them on the way. Sweeps are built on this.

    outcome = run_batch(pipeline, inputs, carrier, table, settings, [
        Watch(0, (energy,)),                              # the start
        Watch(0, (energy,), iterations=range(1, 301)),    # after each step of stage 0, which is a loop
        Watch(1, (energy,)),                              # after stage 0 (here the same as after its last step)
    ])
    outcome.values[1][0]                                  # (runs, 300)

Every array has a first axis for the runs, of length 1 where all share it. All runs have the same sizes. Memory grows
with the runs, so a caller with very many gives some hundreds or thousands at a time; nothing is compiled twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import attrs
import numpy as np

from dia_runtime.backends.native.evaluator import NativeEvaluator
from dia_runtime.backends.numpy.evaluator import Inputs
from dia_runtime.errors import RunError
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Loop, Node
from dia_runtime.ir.pipeline import Pipeline, Settings, Stage
from dia_runtime.ir.size import known
from dia_runtime.run.driver import Program, Run
from dia_runtime.values import Carrier, Scope


@attrs.frozen(eq=False)
class Watch:
    """Observables to compute once `stages` stages are done (0 is the start): one frame.

    With `iterations`, which increase, there is instead a frame after each of those counts of steps of the next stage.
    That must be a `loop` (not an `ode`), and only one watch may look into it. Past its last step, a run stands still.

    An observable is an array over `build.incoming(width)`, `CONTEXT` and params, with no free token. Lower it as a
    stage is lowered, so that what varies over one token is hoisted.
    """

    stages: int
    observables: tuple[Node, ...]
    iterations: Sequence[int] | None = None


@attrs.frozen(eq=False)
class Outcome:
    """`values[watch][observable]` is (runs, frames, *shape) in float64, and `table` the last table (runs, rows, d).

    `faults` has, by its index, the error of each run that failed. From the failing step on its values are NaN, as is
    its table. An observable that isn't finite on a sound run is given as it is, and is no fault.
    """

    values: list[list[Array]]
    table: Array
    faults: dict[int, RunError]


def run_batch(
    pipeline: Pipeline,
    inputs: Inputs,
    carrier: Carrier,
    table: Array,
    settings: Settings,
    watches: Sequence[Watch] = (),
) -> Outcome:
    """`table` (runs, rows, d) is the start, and its dtype the run's. `inputs` are as `run.batched` makes them."""
    with np.errstate(all="ignore"):
        return _Batch(Program(pipeline, {}, settings), inputs, carrier, table, watches).outcome()


def _arrays_in(value: Any) -> list[Array]:
    if isinstance(value, Carrier):
        return [value.weights, value.positions]
    return [array for part in value for array in _arrays_in(part)] if isinstance(value, tuple) else [value]


def _some(value: Any, runs: Array) -> Any:
    """An input, a carrier or a table, for these runs."""
    if isinstance(value, Carrier):
        return Carrier(_some(value.weights, runs), _some(value.positions, runs))
    if isinstance(value, tuple):
        return tuple(_some(part, runs) for part in value)
    return value if len(value) == 1 else value[runs]


def _wanted(watch: Watch | None, count: int) -> Array:
    """For each frame, how many of a loop's `count` steps come before it."""
    return np.minimum(() if watch is None or watch.iterations is None else watch.iterations, count).astype(int)


def _stretch(run: Run, stage: Stage, scope: Scope, table: Array, first: Array, steps: int) -> tuple[Array, Array]:
    """The table after some steps of a stage's loop, and which runs weren't finite after one of them."""
    if isinstance(run.evaluator, NativeEvaluator):
        launch = run.evaluator.stretch(stage.result, scope, table, (first, first + steps), None)
        if launch is not None:
            return launch.outputs[0], np.False_ if launch.faults is None else launch.faults != 0
    failed, start = np.False_, table
    for step in range(steps):
        (table,) = run.evaluator.updates(stage.result, scope, first + step, [table])
        if not np.isfinite(table).all():
            failed = failed | run.faulty(table).any(-1)
            table = np.where(np.isfinite(table), table, start)
    return table, failed


class _Batch:
    """Each stage is tried on all living runs together. A run that isn't finite after that does it again alone."""

    def __init__(self, program: Program, inputs: Inputs, carrier: Carrier, table: Array, watches: Sequence[Watch]):
        self.program, self.inputs, self.carrier, self.watches = program, inputs, carrier, watches
        self.size = max(map(len, _arrays_in((table, carrier, *inputs.values()))))
        self.table = np.broadcast_to(table, (self.size, *table.shape[1:]))
        self.faults: dict[int, RunError] = {}
        self.values = {
            watch: [
                np.full((self.size, 1 if watch.iterations is None else len(watch.iterations), *known(o.shape)), np.nan)
                for o in watch.observables
            ]
            for watch in watches
        }
        self._all = self._run_of(np.arange(self.size))

    def _run_of(self, runs: Array) -> Run:
        inputs = {name: _some(value, runs) for name, value in self.inputs.items()}
        return Run.on(self.program, _some(self.carrier, runs), self.table.dtype, inputs)

    def _run(self, runs: Array) -> Run:
        return self._all if len(runs) == self.size else self._run_of(runs)

    def outcome(self) -> Outcome:
        stages = self.program.pipeline.stages
        for done in range(len(stages) + 1):
            living = np.delete(np.arange(self.size), list(self.faults))
            watches = [watch for watch in self.watches if watch.stages == done and len(living)]
            for watch in watches:
                if watch.iterations is None:
                    self._observe(watch, slice(None), self._run(living), living, self.table[living])
            if done < len(stages):
                inner = [watch for watch in watches if watch.iterations is not None]
                assert not inner or (len(inner) == 1 and stages[done].result.op is ops.LOOP and stages[done].loop)
                self._stage(stages[done], living, inner[0] if inner else None)
        return Outcome([self.values[watch] for watch in self.watches], self.table, self.faults)

    def _observe(self, watch: Watch, frames: slice | Array, run: Run, runs: Array, table: Array) -> None:
        scope = {**run.shared, build.incoming(table.shape[-1]): table}
        for values, value in zip(self.values[watch], run.evaluator.evaluate(watch.observables, scope), strict=True):
            values[runs[:, None], np.arange(values.shape[1])[frames]] = value[:, None]

    def _stage(self, stage: Stage, living: Array, watch: Watch | None) -> None:
        after = np.full((*self.table.shape[:2], *known(stage.result.shape)), np.nan, self.table.dtype)
        is_loop = stage.result.op is ops.LOOP and stage.loop is not None
        counts = self._counts(stage, self._all)[living] if is_loop else np.zeros(len(living), int)
        for count in np.unique(counts):
            runs = living[counts == count]
            run, table = self._run(runs), self.table[runs]
            try:
                if is_loop:
                    table, doubtful = self._loop(stage, int(count), watch, run, runs, table)
                else:
                    table = run.unchecked(stage, table)
                    doubtful = run.faulty(table).any(-1)
                after[runs] = np.where(np.isfinite(table), table, 0)
            except RunError:
                doubtful = np.True_
            for index in runs[np.broadcast_to(doubtful, runs.shape)]:
                after[index] = self._alone(stage, int(index), watch)
        self.table = after

    def _counts(self, stage: Stage, run: Run) -> Array:
        loop = Loop.of(stage.result)
        counts = np.round(run.shared[loop.stop]) - np.round(run.shared[loop.start])
        return np.broadcast_to(np.where(counts > 0, counts, 0), self.size)

    def _loop(
        self, stage: Stage, count: int, watch: Watch | None, run: Run, runs: Array, table: Array
    ) -> tuple[Array, Array]:
        """The table after the loop, and which runs may have met a fault."""
        loop, scope, evaluator = Loop.of(stage.result), run.entered(stage, table), run.evaluator
        first, wanted = np.round(scope[loop.start]), _wanted(watch, count)
        stops = np.unique(wanted[wanted > 0]).tolist()
        if watch and 0 in wanted:
            self._observe(watch, wanted == 0, run, runs, table)

        if watch and stops and isinstance(evaluator, NativeEvaluator):
            observables = tuple(build.substitute(o, {stage.incoming: loop.states[0]}) for o in watch.observables)
            launch = evaluator.stretch(stage.result, scope, table, (first, first + count), None, observables, stops)
            if launch is not None:
                for values, observed in zip(self.values[watch], launch.outputs[1:], strict=True):
                    values[runs, np.count_nonzero(wanted == 0) :] = observed[
                        :, np.searchsorted(stops, wanted[wanted > 0])
                    ]
                return launch.outputs[0], np.False_ if launch.faults is None else launch.faults != 0

        doubtful, start = np.zeros(len(runs), bool), table
        for done, stop in pairwise(sorted({0, *stops, count})):
            table, failed = _stretch(run, stage, scope, table, first + done, stop - done)
            doubtful |= failed
            if doubtful.any():  # they are done again anyway, and meanwhile should be no burden
                table = np.where(doubtful[:, None, None], start, table)
            if watch and stop in wanted:
                self._observe(watch, wanted == stop, run, runs, table)
        return table, doubtful

    def _alone(self, stage: Stage, index: int, watch: Watch | None) -> Array:
        runs = np.array([index])
        run, table = self._run_of(runs), self.table[runs]
        try:
            if watch is None:
                return run.stage(stage, table)[0]
            for values in self.values[watch]:
                values[index] = np.nan
            wanted = _wanted(watch, run.count(stage))
            for stop, table in run.iterations(stage, table, sorted({*map(int, wanted), run.count(stage)})):  # noqa: B020
                if stop in wanted:
                    self._observe(watch, wanted == stop, run, runs, table)
            return table[0]
        except RunError as error:
            self.faults[index] = error
            return np.nan
