"""A pipeline made ready for many calls."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from dia_runtime import noise
from dia_runtime.arrays import Floats
from dia_runtime.executor import Executor
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import needs
from dia_runtime.ir.fatal import with_fatal
from dia_runtime.ir.node import CONTEXT, DEPTH, SEED, SEEN, SITES, Node
from dia_runtime.ir.order import prologue, running_order
from dia_runtime.ir.pipeline import Pipeline, Settings
from dia_runtime.ir.walk import ordered
from dia_runtime.state import Measure
from dia_runtime.values import Carrier, Scope

Values = Mapping[str, Floats | Measure]
"""What is given from outside, by the names of the `param` and `memory` nodes."""


def batched(values: Values) -> dict[str, Any]:
    """The values as an executor's inputs, for a batch of one."""
    return {
        name: (Carrier.of_measure(value), value.points[None]) if isinstance(value, Measure) else value[None]
        for name, value in values.items()
    }


class Program:
    """It keeps what every call can share: the running orders, and the prologue, which reads no state.

    `observables` are groups of arrays over an incoming table. `Run.observed` computes a group at a frame.
    """

    def __init__(
        self, pipeline: Pipeline, values: Values, settings: Settings, observables: Collection[tuple[Node, ...]] = ()
    ) -> None:
        results = [stage.result for stage in pipeline.stages]
        self.pipeline, self.settings, self.inputs = pipeline, with_fatal(settings, results), batched(values)
        self.prologue = prologue([*results, *[node for group in observables for node in group]])
        given = {*self.prologue, CONTEXT, SEEN, *[stage.incoming for stage in pipeline.stages]}
        given |= {variable for result in results for variable in result.free if variable.op is ops.INCOMING}
        # The driver takes the steps of a stage that is a loop, so its order ends before the loop.
        self.orders = {
            stage: running_order(needs(stage.result) if stage.loop else [stage.result], given)
            for stage in pipeline.stages
        }
        tables = {node for group in observables for node in ordered(group) if node.op is ops.INCOMING}
        self.observing = {group: running_order(group, given | tables | {DEPTH, SITES}) for group in observables}
        self.is_noisy = any(SEED in result.free for result in results)
        self.calls = 0
        self._prologues: dict[Any, Scope] = {}

    def prepared(self, executor: Executor) -> Scope:
        """The prologue's values. They are kept if the executor has the program's own inputs."""
        given = executor.inputs
        keep = given is self.inputs or all(given[name] is self.inputs.get(name) for name in given.keys() - {noise.KEY})
        scope = self._prologues.get(executor.dtype) if keep else None
        if scope is None:
            scope = dict(zip(self.prologue, executor.evaluate(self.prologue), strict=True))
            if keep:
                self._prologues[executor.dtype] = scope
        return scope
