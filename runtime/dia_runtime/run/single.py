"""One run on NumPy arrays or kernels. A fault is raised, with the token, the stage, the step and the cause."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dia_runtime import noise
from dia_runtime.arrays import Floats
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.errors import Label, RunError, without_value
from dia_runtime.executor import LISTENER, Inputs, Listener
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import CONTEXT, Node
from dia_runtime.ir.pipeline import Stage
from dia_runtime.run.driver import Run
from dia_runtime.run.faults import explain, traced
from dia_runtime.run.program import Program, batched
from dia_runtime.state import Measure, State, stacked
from dia_runtime.values import Carrier, Scope

if TYPE_CHECKING:
    from dia_runtime.ode.integration import Failure
    from dia_runtime.ode.system import System

_OFTEN = 32  # calls, after which `auto` expects many more


def last_table(
    program: Program, state: State, memories: Mapping[str, Measure], seed: int | None, listener: Listener | None
) -> Floats:
    with np.errstate(all="ignore"):
        table = SingleRun.of(program, state, memories, seed, listener).through(stacked(state)[None])
    return np.ascontiguousarray(table[0])


def inputs_for(
    program: Program, memories: Mapping[str, Measure], seed: int | None, listener: Listener | None = None
) -> Inputs:
    """`seed` is that of the noise, where the settings have none. Without either, it is a fresh one."""
    inputs = {**program.inputs, **batched(memories)} if memories else program.inputs
    inputs = inputs if listener is None else {**inputs, LISTENER: listener}
    if not program.is_noisy:
        return inputs
    chosen = next((x for x in (program.settings.noise_seed, seed) if x is not None), None)
    return {**inputs, noise.KEY: noise.keys_for(noise.fresh_seed() if chosen is None else chosen, np.zeros(1))}


class SingleRun(Run):
    """One run, in which a fault raises an error that names its cause. Use it with NumPy's warnings off."""

    def __init__(self, program: Program, carrier: Carrier, dtype: Any, inputs: Inputs) -> None:
        program.calls += 1
        self.evaluator = evaluator_for(dtype, inputs, program.settings, repeated=program.calls > _OFTEN)
        super().__init__(program, self.evaluator, {**self.prologue(program), CONTEXT: carrier})

    def prologue(self, program: Program) -> Scope:
        return program.prepared(self.evaluator)

    @staticmethod
    def of(
        program: Program,
        state: State,
        memories: Mapping[str, Measure],
        seed: int | None = None,
        listener: Listener | None = None,
    ) -> SingleRun:
        inputs = inputs_for(program, memories, seed, listener)
        return SingleRun(program, Carrier.of_state(state), state.context.points.dtype, inputs)

    def settled(self, stage: Stage, node: Node, table: Array, before: Scope, when: str = "") -> Array:
        if np.isfinite(table).all():
            return table
        evaluator, faulty = self.evaluator.careful(), self.carrier.faulty(table)[0]
        if faulty.any() and node.op is ops.ODE and stage.loop:
            raise self._error(stage, "a point has no finite value between two steps of the ode", when)
        if faulty.any() and evaluator is not self.evaluator:
            table = evaluator.cast(evaluator.evaluate([node], before)[0], stage.incoming.precision)
            faulty = self.carrier.faulty(table)[0]
        if not faulty.any():
            return np.where(np.isfinite(table), table, 0)
        cause, row = traced(evaluator, node, before, int(faulty.argmax()))
        row = row if faulty[row] else int(faulty.argmax())
        raise self._error(stage, without_value(self.carrier.name_of(row), cause), when)

    def check_flow(self, stage: Stage, system: System, failure: Failure | None, steps: int) -> None:
        from dia_runtime.ode import failures

        if not steps and not system.has_range.all():
            raise self._error(stage, failures.BAD_RANGE, "")
        if failure is not None:
            row = int(failure.rows[0].argmax())
            cause = failures.words(system, failure, row, lambda *where: explain(self.evaluator, *where))
            title, depth = without_value(self.carrier.name_of(row), cause), failures.depth_of(system, failure)
            raise self._error(stage, title, depth, *failures.HINTS[failure.reason])

    def _error(self, stage: Stage, title: str, when: str, *hints: str) -> RunError:
        stages = self.program.pipeline.stages
        place = f"in stage {stages.index(stage) + 1} of {len(stages)}, {stage.label}" + f", at {when}" * bool(when)
        return RunError(title, [Label(stage.span)] if stage.span else [], [place, *hints])
