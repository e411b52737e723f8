"""Runs a pipeline on a state: the prologue once, then the stages, each checked for faults."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dia_runtime import progress
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.backends.native.evaluator import NativeEvaluator
from dia_runtime.backends.numpy.evaluator import Evaluator, Inputs
from dia_runtime.errors import Label, RunError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import needs
from dia_runtime.ir.fatal import with_fatal_odes
from dia_runtime.ir.node import CONTEXT, Loop, Node
from dia_runtime.ir.order import plan, prologue
from dia_runtime.ir.pipeline import Pipeline, Settings, Stage
from dia_runtime.run.faults import explain
from dia_runtime.state import Floats, Measure, State, moved, stacked
from dia_runtime.values import Carrier, Scope

Values = Mapping[str, Floats | Measure]
"""What is given from outside, by the names of the `param` and `memory` nodes."""

_MANY_STAGES = 8
_OFTEN = 32  # calls, after which `auto` expects many more


def batched(values: Values) -> dict[str, Any]:
    """The values as an evaluator's inputs, for a batch of one."""
    return {
        name: (Carrier.of_measure(value), value.points[None]) if isinstance(value, Measure) else value[None]
        for name, value in values.items()
    }


class Program:
    """A pipeline with its values and settings, which keeps what every call can share."""

    def __init__(self, pipeline: Pipeline, values: Values, settings: Settings) -> None:
        self.pipeline, self.settings = pipeline, with_fatal_odes(settings, [stage.result for stage in pipeline.stages])
        self.inputs = batched(values)
        self.prologue = prologue([stage.result for stage in pipeline.stages])
        given = {*self.prologue, CONTEXT, *[stage.incoming for stage in pipeline.stages]}
        # A stage that is a loop is run step by step, so its plan ends before the loop.
        self.plans = {
            stage: plan(needs(stage.result) if stage.loop else [stage.result], given) for stage in pipeline.stages
        }
        self.calls = 0
        self._prologues: dict[np.dtype[Any], Scope] = {}

    def lift(self, state: State, memories: Mapping[str, Measure]) -> State:
        with np.errstate(all="ignore"):
            run = Run(self, state, memories)
            table = stacked(state)[None]
            stages = self.pipeline.stages
            # A few stages may differ too much in cost for their count to tell the time left.
            for stage in progress.counted("the stages", stages) if len(stages) >= _MANY_STAGES else stages:
                table = run.stage(stage, table)
        return moved(state, np.ascontiguousarray(table[0]))

    def prepared(self, evaluator: Evaluator, keep: bool) -> Scope:
        scope = self._prologues.get(evaluator.dtype) if keep else None
        if scope is None:
            scope = dict(zip(self.prologue, evaluator.evaluate(self.prologue), strict=True))
            if keep:
                self._prologues[evaluator.dtype] = scope
        return scope


class Run:
    """One call of a program. Its tables are (1, rows, d). Call it with NumPy's warnings off."""

    def __init__(self, program: Program, state: State, memories: Mapping[str, Measure]) -> None:
        inputs = {**program.inputs, **batched(memories)} if memories else program.inputs
        self._begin(program, Carrier.of_state(state), state.context.points.dtype, inputs)

    @staticmethod
    def on(program: Program, carrier: Carrier, dtype: Any, inputs: Inputs) -> Run:
        """A run with other inputs than the program's. With a batch, only what checks no faults may be called."""
        run = object.__new__(Run)
        run._begin(program, carrier, dtype, inputs)
        return run

    def _begin(self, program: Program, carrier: Carrier, dtype: Any, inputs: Inputs) -> None:
        program.calls += 1
        self.program, self.carrier = program, carrier
        self.evaluator = evaluator_for(dtype, inputs, program.settings, repeated=program.calls > _OFTEN)
        self.shared = {**program.prepared(self.evaluator, keep=inputs is program.inputs), CONTEXT: carrier}

    def stage(self, stage: Stage, table: Array) -> Array:
        if stage.result.op is ops.LOOP and stage.loop:
            ((_, table),) = self.iterations(stage, table, None)
            return table
        if stage.loop:
            from dia_runtime.run.flows import follow

            (table,) = follow(self, stage, table, [1.0])
            return table
        return self.settled(stage, stage.result, self.unchecked(stage, table), {**self.shared, stage.incoming: table})

    def unchecked(self, stage: Stage, table: Array) -> Array:
        scope = self.entered(stage, table)
        result = self.evaluator.compute(stage.result, scope) if stage.loop else scope[stage.result]
        return self.evaluator.cast(result, stage.incoming.precision)

    def entered(self, stage: Stage, table: Array) -> Scope:
        scope = {**self.shared, stage.incoming: table}
        self.evaluator.follow(self.program.plans[stage], scope)
        return scope

    def iterations(self, stage: Stage, table: Array, stops: Sequence[int] | None) -> Iterator[tuple[int, Array]]:
        """Runs a loop stage. Yields the count and the table at each of the increasing `stops`, or only at the end."""
        scope, parts = self.entered(stage, table), Loop.of(stage.result)
        start, count = round(scope[parts.start].item()), self.count(stage)
        done = 0
        with progress.task(stage.label, count) as task:
            for stop in [count] if stops is None else stops:
                natively = True
                while done < stop:
                    leap = self._leap(stage, scope, table, start + done, stop - done, task) if natively else None
                    natively = leap is not None
                    if leap is not None:
                        done, table = done + leap[0], leap[1]
                    if done < stop:
                        step = np.array([float(start + done)])
                        before = {**scope, parts.step: step, parts.states[0]: table}
                        (table,) = self.evaluator.updates(stage.result, scope, step, [table])
                        done += 1
                        table = self.settled(stage, parts.updates[0], table, before, f"step {done} of {count}")
                    task.done = done
                yield done, table

    def _leap(
        self, stage: Stage, scope: Scope, table: Array, first: int, steps: int, task: progress.Task
    ) -> tuple[int, Array] | None:
        """Takes the steps in one kernel, up to any that isn't finite. Gives how many it took, and the table then."""
        while steps and isinstance(self.evaluator, NativeEvaluator):
            ends = np.array([float(first)]), np.array([float(first + steps)])
            launch = self.evaluator.stretch(stage.result, scope, table, ends, task)
            if launch is None or (launch.faults is not None and launch.faults[0] < 0):
                break
            if launch.faults is None:
                return steps, self.settled(stage, stage.result, launch.outputs[0], scope)
            steps = int(launch.faults[0]) - 1
        return None if steps else (0, table)

    def count(self, stage: Stage) -> int:
        """How many iterations a loop stage has."""
        parts = Loop.of(stage.result)
        return max(0, round(self.shared[parts.stop].item()) - round(self.shared[parts.start].item()))

    def faulty(self, table: Array) -> Array:
        """Which rows (batch, rows) aren't finite, and aren't padding."""
        faulty = ~np.isfinite(table).all(axis=-1)
        is_real = np.ones((len(self.carrier.weights), self.carrier.rows), bool)
        is_real[:, : self.carrier.count] = self.carrier.weights != 0
        return faulty & is_real

    def settled(self, stage: Stage, node: Node, table: Array, before: Scope, when: str = "") -> Array:
        """The table with its padding made finite. A fault in any other row is raised; `node` made it from `before`."""
        if np.isfinite(table).all():
            return table
        evaluator, faulty = self.evaluator, self.faulty(table)[0]
        if faulty.any() and isinstance(evaluator, NativeEvaluator):  # a kernel may have flushed a divisor to zero
            evaluator = evaluator.careful()
            table = evaluator.cast(evaluator.evaluate([node], before)[0], stage.incoming.precision)
            faulty = self.faulty(table)[0]
        if not faulty.any():
            return np.where(np.isfinite(table), table, 0)
        row = int(faulty.argmax())
        title = f"{self.name_of(row)} has no finite value: {explain(evaluator, node, before, row)}"
        raise RunError(title, [Label(stage.span)] if stage.span else [], [self.place(stage, when)])

    def name_of(self, row: int) -> str:
        return f"token {row}" if row < self.carrier.count else f"query {row - self.carrier.count}"

    def place(self, stage: Stage, when: str = "") -> str:
        stages = self.program.pipeline.stages
        return f"in stage {stages.index(stage) + 1} of {len(stages)}, {stage.label}" + (f", at {when}" if when else "")
