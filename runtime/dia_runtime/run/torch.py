"""Runs a pipeline on PyTorch tensors. The cause of a fault is found by doing its stage again on NumPy."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Mapping
from contextlib import nullcontext
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from dia_runtime import noise
from dia_runtime.backends.numpy.moments import Outer
from dia_runtime.backends.torch import card
from dia_runtime.backends.torch.executor import Constants, ModuleExecutor
from dia_runtime.backends.torch.exposure import exposed
from dia_runtime.backends.torch.fusion import fused, smoothed
from dia_runtime.backends.torch.gradients import is_finite, kept
from dia_runtime.backends.torch.modes import (
    is_differentiated,
    is_traced,
    is_transformed,
    looking,
    may_look,
    outside_transforms,
    surely,
)
from dia_runtime.backends.torch.state import TensorState, of_member
from dia_runtime.errors import CheckError, Label, RunError, with_hints
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import needs
from dia_runtime.ir.node import CONTEXT, SEED, SEEN, Node
from dia_runtime.ir.order import running_order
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

    def __init__(self, pipeline: Pipeline, values: Values, settings: Settings) -> None:
        refuse_ode(pipeline)
        self.settings, self.reference = settings, Program(pipeline, values, Settings(backend="numpy"))
        self._plans: dict[Hashable, _Plan] = {}

    def keys(self, table: Tensor) -> Tensor:
        """Those of the noise, one for each member of the batch. Without a seed they come from PyTorch's generator."""
        if self.settings.noise_seed is None:
            return torch.randint(2**53, table.shape[:1], device=table.device).double()
        return torch.tensor(noise.keys_for(self.settings.noise_seed, np.arange(len(table))), device=table.device)

    def __call__(self, state: TensorState, given: Mapping[str, Any]) -> Tensor:
        """The last table. `given` are as an evaluator's inputs."""
        table, kind = state.table, state.table.device.type
        key = table.dtype, table.device, frozenset(given), is_transformed()
        if key not in self._plans:
            self._plans[key] = _Plan(self.reference, *key)
        plan, is_autocast = self._plans[key], torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        lower = torch.get_autocast_dtype(kind) if is_autocast and table.dtype == torch.float32 else None
        with torch.autocast(kind, enabled=False) if is_autocast else nullcontext():
            executor = ModuleExecutor(table, given, self.settings, plan.constants, lower)
            is_full = state.carrier.is_even or surely(state.carrier.weights != 0)
            executor.exposed, executor.exposed_but_for_padding = plan.exposed if is_full else (), plan.exposed
            shared = {**plan.fixed(), CONTEXT: state.carrier}
            executor.follow(plan.order, shared)
            return _TorchRun(plan, executor, shared, is_full).through(table)  # type: ignore[no-any-return]


class _Plan:
    """The program as PyTorch runs it, with its prologue in two: what no call changes, and the `order` of the rest."""

    def __init__(
        self, reference: Program, dtype: torch.dtype, device: torch.device, given: Collection[str], is_plain: bool
    ) -> None:
        self.reference, self.device = reference, device
        self.written: dict[Stage, Stage] = {}
        for stage in reference.pipeline.stages:
            result = smoothed(stage.result)
            self.written[attrs.evolve(stage, result=result if is_plain else fused(result))] = stage
        self.program = Program(Pipeline(tuple(self.written)), {}, reference.settings)
        self.exposed = exposed(self.written)
        nodes = ordered(stage.result for stage in self.written)
        changing: set[Node] = set()
        for node in nodes:
            is_given = node.op in (ops.PARAM, ops.MEMORY, ops.POINTS) and node.attribute in given
            if is_given or node in (CONTEXT, SEED, SEEN) or changing.intersection(node.args):
                changing.add(node)
        # A loop's state is constant only where the whole loop is.
        constant = {node for node in nodes if node not in changing and all(x.op is not ops.STATE for x in node.free)}
        self.constants = Constants(constant, reference.inputs, np.float32 if dtype == torch.float32 else np.float64)
        reached = ordered(self.program.prologue, lambda node: needs(node) if node in changing else ())
        self._roots = [node for node in reached if node not in changing]
        self.order = running_order(self.program.prologue, set(self._roots))
        self._fixed: Scope | None = None

    @functools.cached_property
    def inputs(self) -> dict[str, Any]:
        """The program's own, as tensors."""
        with outside_transforms():
            return {name: converted(value, self._tensor) for name, value in self.reference.inputs.items()}

    def fixed(self) -> Scope:
        """A trace needs tensors of its own."""
        if is_traced():
            return self._made()
        if self._fixed is None:
            with outside_transforms():
                self._fixed = self._made()
        return self._fixed

    def _made(self) -> Scope:
        values = self.constants.values(self._roots, {})
        return {root: converted(value, self._tensor) for root, value in zip(self._roots, values, strict=True)}

    def _tensor(self, array: Any) -> Any:
        if isinstance(array, Outer):
            return Outer(self._tensor(array.left), self._tensor(array.right))
        return None if array is None else torch.tensor(np.ascontiguousarray(array), device=self.device)


class _TorchRun(Run):
    executor: ModuleExecutor

    def __init__(self, plan: _Plan, executor: ModuleExecutor, shared: Scope, is_full: bool) -> None:
        super().__init__(plan.program, executor, shared)
        self.plan, carrier = plan, self.carrier
        padding = (0, carrier.rows - carrier.count)
        self.real = None if is_full else torch.nn.functional.pad(carrier.weights != 0, padding, value=True)

    def queries_of(self, table: Tensor) -> Tensor:
        self.real = None
        return super().queries_of(table)  # type: ignore[no-any-return]

    def stage(self, stage: Stage, table: Tensor) -> Tensor:
        loop = stage.loop
        if loop is None:
            return super().stage(stage, table)  # type: ignore[no-any-return]
        if (moved := self._at_once(stage, table)) is not None:
            return self.settled(stage, stage.result, moved, {stage.incoming: table})
        scope = self.entered(stage, table)
        if (steps := self.executor.steps(stage.result)) is None:
            return self.settled(stage, stage.result, self.executor.loop(stage.result, scope), scope)
        for step, when in steps:
            (table,) = self.executor.updates(stage.result, scope, step, [table])
            table = self.settled(stage, loop.updates[0], table, scope, when)
        return table

    def _at_once(self, stage: Stage, table: Tensor) -> Tensor | None:
        """A whole loop on a card, where no gradient needs its steps. None if they must go one by one, as to a fault."""
        executor, loop = self.executor, self.plan.written[stage].result
        if is_traced() or executor.lower is not None or executor.settings.backend == "numpy":
            return None
        if SEEN in loop.free or (memory := card.memory_for(table.device)) is None or not card.takes_whole(loop):
            return None
        tensors: list[Tensor] = []
        converted((table, self.carrier, *executor.inputs.values()), tensors.append)
        if is_differentiated(*tensors):
            return None
        evaluator = card.CardEvaluator(table.dtype, memory, {**self.plan.inputs, **executor.inputs})
        with looking(True):
            return evaluator.whole_loop(loop, {CONTEXT: self.carrier, self.plan.written[stage].incoming: table})

    def settled(self, stage: Stage, node: Node, table: Tensor, before: Scope, when: str = "") -> Tensor:
        """The table with zeros for padding. A fault in any other row is raised."""
        start = before[stage.incoming]
        table = table if self.real is None else kept(self.real, table)
        table = table if table.shape[:2] == start.shape[:2] else table.expand(*start.shape[:2], -1)
        if not may_look() or is_finite(table):
            return table
        member, row = (~table.isfinite()).nonzero()[0, :2].tolist()
        for name, value in self.executor.inputs.items():
            if isinstance(value, Tensor) and not is_finite(value):
                raise RunError(f"the parameter {name} isn't finite", hints=["if training diverged, take smaller steps"])
        error = self._explained(self.plan.written[stage], start, member, row)
        batch = of_member(member, table).strip()
        raise with_hints(error, batch) if batch else error

    def _explained(self, stage: Stage, start: Tensor, member: int, row: int) -> RunError:
        """The reference executor does the stage again for one member of the batch, and names the cause."""

        def alone(tensor: Tensor) -> Any:
            one = tensor[min(member, len(tensor) - 1)][None]
            # Under a transform, a tensor has no memory to share.
            return np.array(one.tolist(), np.float64 if one.dtype == torch.float64 else np.float32)

        given = {name: converted(value, alone) for name, value in self.executor.inputs.items()}
        carrier, table = converted(self.carrier, alone), alone(start)
        try:
            with np.errstate(all="ignore"):
                program = self.plan.reference
                run = SingleRun(program, carrier, table.dtype, {**program.inputs, **given})
                run.shared |= {
                    node: converted(value, alone) for node, value in self.shared.items() if SEEN in node.free
                }
                run.stage(stage, table)
        except RunError as error:
            return error
        hints = [f"in {stage.label}", "it lies within rounding of a fault: on NumPy the stage is finite"]
        return RunError(f"{carrier.name_of(row)} has no finite value", [Label(stage.span)] if stage.span else [], hints)
