"""Runs a pipeline on PyTorch tensors. The cause of a fault is found by doing its stage again on NumPy."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dia_runtime.backends.torch.evaluator import TorchEvaluator
from dia_runtime.backends.torch.gradients import is_finite, kept
from dia_runtime.backends.torch.state import TensorState, of_member
from dia_runtime.errors import CheckError, Label, RunError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import needs
from dia_runtime.ir.node import CONTEXT, Node
from dia_runtime.ir.order import Order, running_order
from dia_runtime.ir.pipeline import Pipeline, Settings, Stage
from dia_runtime.ir.walk import ordered
from dia_runtime.run.driver import Run
from dia_runtime.run.program import Program, Values
from dia_runtime.run.single import SingleRun
from dia_runtime.values import Scope, converted


def refuse_ode(pipeline: Pipeline) -> None:
    for stage in pipeline.stages:
        if any(node.op is ops.ODE for node in ordered([stage.result])):
            hints = ["write rk4(v, t / k, k) for evolve(v, t): k fixed steps have a gradient"]
            raise CheckError("a PyTorch module can't hold an ode", [Label(stage.span)] if stage.span else [], hints)


class TorchProgram:
    """A pipeline with its fixed values. Each call gives the others: the parameters and the state's memories."""

    def __init__(self, pipeline: Pipeline, values: Values) -> None:
        refuse_ode(pipeline)
        self.reference = Program(pipeline, values, Settings(backend="numpy"))
        self._prologues: dict[Hashable, tuple[Scope, Order]] = {}

    def __call__(self, state: TensorState, given: Mapping[str, Any]) -> Tensor:
        """The last table. `given` are as an evaluator's inputs."""
        table = state.table
        with torch.autocast(table.device.type, enabled=False):
            evaluator = TorchEvaluator(table.dtype, table.device, given)
            key = table.dtype, table.device, frozenset(given)
            if key not in self._prologues:
                self._prologues[key] = self._prologue(table.dtype, table.device, given)
            fixed, steps = self._prologues[key]
            shared = {**fixed, CONTEXT: state.carrier}
            evaluator.follow(steps, shared)
            return _TorchRun(self.reference, evaluator, shared).through(table)  # type: ignore[no-any-return]

    def _prologue(self, dtype: torch.dtype, device: torch.device, given: Collection[str]) -> tuple[Scope, Order]:
        """The parts of the prologue that no call changes, and the order of the rest."""
        changing: set[Node] = set()
        for node in ordered(self.reference.prologue, needs):
            is_given = node.op in (ops.PARAM, ops.MEMORY, ops.POINTS) and node.attribute in given
            if is_given or changing.intersection(needs(node)):
                changing.add(node)
        reached = ordered(self.reference.prologue, lambda node: needs(node) if node in changing else ())
        fixed = [node for node in reached if node not in changing]
        with torch.inference_mode(False):  # a later call may want gradients
            inputs = {
                name: converted(value, lambda array: torch.tensor(array, device=device))
                for name, value in self.reference.inputs.items()
                if name not in given
            }
            scope = dict(zip(fixed, TorchEvaluator(dtype, device, inputs).evaluate(fixed), strict=True))
        return scope, running_order(self.reference.prologue, scope)


class _TorchRun(Run):
    def __init__(self, program: Program, evaluator: TorchEvaluator, shared: Scope) -> None:
        super().__init__(program, evaluator, shared)
        carrier = self.carrier
        self.real = torch.nn.functional.pad(carrier.weights > 0, (0, carrier.rows - carrier.count), value=True)

    def settled(self, stage: Stage, node: Node, table: Tensor, before: Scope, when: str = "") -> Tensor:
        """The table with zeros for padding. A fault in any other row is raised."""
        start = before[stage.incoming]
        table = kept(self.real, table).expand(*start.shape[:2], -1)
        if is_finite(table):
            return table
        member, row = (~table.isfinite()).nonzero()[0, :2].tolist()
        for name, value in self.executor.inputs.items():
            if isinstance(value, Tensor) and not is_finite(value):
                raise RunError(f"the parameter {name} isn't finite", hints=["if training diverged, take smaller steps"])
        error = self._explained(stage, start, member, row)
        batch = of_member(member, table).strip()
        raise RunError(error.message, error._labels, [*error._hints, *[batch] * bool(batch)])

    def _explained(self, stage: Stage, start: Tensor, member: int, row: int) -> RunError:
        """The reference executor does the stage again for one member of the batch, and names the cause."""

        def alone(tensor: Tensor) -> Any:
            one = tensor[min(member, len(tensor) - 1)][None]
            return (one if one.dtype == torch.float64 else one.float()).numpy(force=True)

        given = {name: converted(value, alone) for name, value in self.executor.inputs.items()}
        carrier, table = converted(self.carrier, alone), alone(start)
        try:
            with np.errstate(all="ignore"):
                SingleRun(self.program, carrier, table.dtype, {**self.program.inputs, **given}).stage(stage, table)
        except RunError as error:
            return error
        hints = [f"in {stage.label}", "it lies within rounding of a fault: on NumPy the stage is finite"]
        return RunError(f"{carrier.name_of(row)} has no finite value", [Label(stage.span)] if stage.span else [], hints)
