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
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from dia_runtime.errors import RunError
from dia_runtime.executor import Inputs, Stretch
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import DEPTH, Loop, Node
from dia_runtime.ir.pipeline import Pipeline, Settings, Stage
from dia_runtime.ir.size import known
from dia_runtime.run.program import Program
from dia_runtime.run.single import SingleRun
from dia_runtime.values import Carrier, Scope, converted

if TYPE_CHECKING:
    from dia_runtime.ode.integration import Failure
    from dia_runtime.ode.system import System

# A batch shares the solver's steps, so one run that needs short ones slows all. Past this many, each goes alone.
_SHARED_STEPS = 500


@attrs.frozen(eq=False)
class Watch:
    """Observables to compute once `stages` stages are done (0 is the start): one frame.

    With `iterations`, which increase, there is instead a frame after each of those counts of steps of the next stage.
    That is a `loop`, or an `ode`, whose range is one step; one watch may look into it. Past its last step, a run stays.

    An observable is an array over `build.incoming(width)`, `CONTEXT` and params, with no free token. Lower it as a
    stage is lowered, so that what varies over one token is hoisted. If it reads `DEPTH`, give `depths`: (runs, frames).
    """

    stages: int
    observables: tuple[Node, ...]
    iterations: Sequence[float] | None = None
    depths: Array | None = None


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
    """`table` (runs, rows, d) is the start, and its dtype the run's. `inputs` are as `batched` makes them."""
    with np.errstate(all="ignore"):
        program = Program(pipeline, {}, settings, {watch.observables: None for watch in watches})
        return _Batch(program, inputs, carrier, table, watches).outcome()


def _arrays_in(value: Any) -> list[Array]:
    if isinstance(value, Carrier):
        return [value.weights, value.positions]
    return [array for part in value for array in _arrays_in(part)] if isinstance(value, tuple) else [value]


def _some(value: Any, runs: Array) -> Any:
    """The part of an input, a carrier or a table that belongs to these runs."""
    return converted(value, lambda array: array if len(array) == 1 else array[runs])


class _Together(SingleRun):
    """Many runs at once. It notes which are `doubtful`, having met something that isn't finite, and goes on."""

    doubtful: Array = np.False_

    def goes_on_without(self, members: Array) -> bool:
        self.doubtful = self.doubtful | members
        return True

    def settled(self, stage: Stage, node: Node, table: Array, before: Scope, when: str = "") -> Array:
        if not self.doubtful.any() and np.isfinite(table).all():
            return table
        self.goes_on_without(self.carrier.faulty(table).any(-1))
        # Faults are slow to compute with, so the doubtful runs go on from their start.
        harmless = before[stage.incoming] if stage.loop else 0
        return np.where(np.isfinite(table) & ~self.doubtful[:, None, None], table, harmless)

    def check_flow(self, stage: Stage, system: System, failure: Failure | None, steps: int) -> None:
        if failure is not None or steps > _SHARED_STEPS:
            raise RunError("the runs can't share their steps")


class _Batch:
    """Each stage is tried on all living runs together. A run that is doubtful after that does it again alone."""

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
        self._all = _Together(program, carrier, table.dtype, inputs)

    def _given(self, runs: Array) -> tuple[Program, Carrier, Any, Inputs]:
        inputs = {name: _some(value, runs) for name, value in self.inputs.items()}
        return self.program, _some(self.carrier, runs), self.table.dtype, inputs

    def _together(self, runs: Array) -> _Together:
        run = self._all if len(runs) == self.size else _Together(*self._given(runs))
        run.doubtful = np.zeros(len(runs), bool)
        return run

    def outcome(self) -> Outcome:
        stages = self.program.pipeline.stages
        for done in range(len(stages) + 1):
            living = np.delete(np.arange(self.size), list(self.faults))
            watches = [watch for watch in self.watches if watch.stages == done and len(living)]
            for watch in watches:
                if watch.iterations is None:
                    self._observe(watch, slice(None), self._together(living), living, self.table[living])
            if done < len(stages):
                inner = [watch for watch in watches if watch.iterations is not None]
                assert not inner or (len(inner) == 1 and stages[done].loop)
                self._stage(stages[done], living, inner[0] if inner else None)
        return Outcome([self.values[watch] for watch in self.watches], self.table, self.faults)

    def _observe(self, watch: Watch, frames: slice | Array, run: SingleRun, runs: Array, table: Array) -> None:
        given = {} if watch.depths is None else {DEPTH: _some(watch.depths[:, frames][:, 0], runs)}
        for values, value in zip(self.values[watch], run.observed(watch.observables, table, given), strict=True):
            values[runs[:, None], np.arange(values.shape[1])[frames]] = value[:, None]

    def _stage(self, stage: Stage, living: Array, watch: Watch | None) -> None:
        after = np.full((*self.table.shape[:2], *known(stage.result.shape)), np.nan, self.table.dtype)
        lengths = self._lengths(stage)[living]
        for length in np.unique(lengths):
            runs = doubtful = living[lengths == length]
            if len(runs) > 1:
                with suppress(RunError):
                    run = self._together(runs)
                    after[runs] = self._watched(stage, watch, run, runs)
                    doubtful = runs[run.doubtful]
            for index in doubtful.tolist():
                after[index] = self._alone(stage, index, watch)
        self.table = after

    def _lengths(self, stage: Stage) -> Array:
        if stage.loop is None or stage.result.op is ops.ODE:
            return np.ones(self.size)
        lengths = np.round(self._all.shared[stage.loop.stop]) - np.round(self._all.shared[stage.loop.start])
        return np.broadcast_to(np.where(lengths > 0, lengths, 0), self.size)

    def _alone(self, stage: Stage, index: int, watch: Watch | None) -> Array:
        runs = np.array([index])
        for values in self.values[watch] if watch else ():
            values[index] = np.nan
        try:
            return self._watched(stage, watch, SingleRun(*self._given(runs)), runs)[0]
        except RunError as error:
            self.faults[index] = error
            return np.nan

    def _watched(self, stage: Stage, watch: Watch | None, run: SingleRun, runs: Array) -> Array:
        """The table after the stage, with the watch's frames taken on the way."""
        table, length = self.table[runs], run.length(stage)
        if watch is None:
            return run.stage(stage, table)
        is_ode = stage.result.op is ops.ODE
        wanted = np.minimum(np.array(watch.iterations, float if is_ode else int), length)
        if 0 in wanted:
            self._observe(watch, wanted == 0, run, runs, table)
        stops = np.unique(wanted[wanted > 0]).tolist()
        if stops and not is_ode and (stretch := _stretch(run, stage, table, watch, stops)):
            for values, observed in zip(self.values[watch], stretch.observed, strict=True):
                values[runs, np.count_nonzero(wanted == 0) :] = observed[:, np.searchsorted(stops, wanted[wanted > 0])]
            return stretch.table
        tables = run.course(stage, table, [*stops, length])
        for stop, inside in zip(stops, tables, strict=False):
            self._observe(watch, wanted == stop, run, runs, inside)
        (table,) = tables
        return table


def _stretch(run: SingleRun, stage: Stage, table: Array, watch: Watch, stops: Sequence[int]) -> Stretch | None:
    """A whole loop with its observables in one call, where the executor has such a call and no fault is in the way."""
    if any(DEPTH in observable.free for observable in watch.observables):
        return None
    loop, scope = Loop.of(stage.result), run.entered(stage, table)
    first = np.round(scope[loop.start])
    observables = tuple(build.substitute(o, {stage.incoming: loop.states[0]}) for o in watch.observables)
    ends = first, first + run.length(stage)
    stretch = run.executor.stretch(stage.result, scope, table, ends, None, observables, stops)
    if stretch is None or (stretch.faults is not None and not run.goes_on_without(stretch.faults != 0)):
        return None
    return stretch._replace(table=run.settled(stage, stage.result, stretch.table, scope))
