"""A map as a `torch.nn.Module`."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, no_type_check

import attrs
import numpy as np
import torch
from torch import Tensor, nn

from dia.api.compiled import Compilable, Compiled, compiled_for
from dia.api.trainable import check_no_size, parameters_of
from dia.passes.lower.hoisting import hoisted
from dia.passes.lower.merging import merged
from dia.passes.simplify import FLOW, is_worth_retracing
from dia_runtime import noise
from dia_runtime.arrays import Floats
from dia_runtime.backends.torch import compiled as compiled_tasks
from dia_runtime.backends.torch.modes import is_traced, looking
from dia_runtime.backends.torch.state import TensorState, tensor_state
from dia_runtime.columns import Names
from dia_runtime.errors import DiaError, InputError, RunError
from dia_runtime.run.torch import TorchProgram
from dia_runtime.state import Measure, State, with_points


@attrs.define(eq=False)
class _Lowering:
    """The map, the keys of the parameters by name, and a program for each size of input so far."""

    map: Compilable
    keys: Mapping[str, str]
    checks: bool = True
    programs: dict[object, tuple[Compiled, TorchProgram]] = attrs.field(factory=dict)
    stepwise: _Lowering | None = None
    handle: str = attrs.field(factory=lambda: uuid.uuid4().hex)

    def __attrs_post_init__(self) -> None:
        _lowerings[self.handle] = self

    def called(self, parameters: Sequence[Tensor], arguments: Sequence[object]) -> Tensor:
        """The `arguments` are those of `MapModule.forward`, in their order."""
        points, query, weights, positions, query_positions, memory = arguments
        tensors = [tensor for tensor in (*parameters, points, query) if isinstance(tensor, Tensor)]
        device = tensors[0].device if tensors else torch.get_default_device()
        with looking(self.checks):
            state = tensor_state(points, query, weights, positions, query_positions, memory, device)
            return self._moved(state, query_positions is not None, dict(zip(self.keys, parameters, strict=True)))

    def _moved(
        self, state: TensorState, positioned: bool, parameters: Mapping[str, Tensor], keys: Tensor | None = None
    ) -> Tensor:
        widths = {name: table.shape[-1] for name, (_, table) in state.memory.items()}
        is_for_queries = state.has_query and bool(state.carrier.rows > state.carrier.count)
        compiled, program = self._program(state.table.shape[-1], widths, state.names, is_for_queries)
        if state.has_query and not positioned and compiled.elaborated.signature.position:
            hints = ["give query_positions=…; the context's are 0, 1, 2, … unless it was given others"]
            raise InputError("this map reads the query's position, and the query has none", hints=hints)
        given: dict[str, Any] = {name: state.memory[name] for name in compiled.memories}
        if compiled.elaborated.uses and self.checks:
            _check_positions(compiled, state)
        for name, parameter in parameters.items():
            shape = compiled.elaborated.inputs[self.keys[name]].node.shape
            if parameter.shape != shape:
                raise InputError(f"the parameter {name} must have shape {shape}, not {tuple(parameter.shape)}")
            given[self.keys[name]] = parameter[None]
        if program.reference.is_noisy:  # a second try must meet the same draws
            keys = given[noise.KEY] = program.keys(state.table) if keys is None else keys
        try:
            return state.result(program(state, given))
        except RunError:
            # A closed form may overflow, or keep a NaN, where the steps don't. An ode has no steps here.
            pipeline = program.reference.pipeline
            if not self.checks or FLOW in pipeline.rules or not is_worth_retracing(pipeline, compiled.elaborated):
                raise
        self.stepwise = self.stepwise or _Lowering(self.map._stepwise, self.keys)
        return self.stepwise._moved(state, positioned, parameters, keys)

    def _program(
        self, width: int, widths: Mapping[str, int], names: Names | None, is_for_queries: bool
    ) -> tuple[Compiled, TorchProgram]:
        key = (width, names, is_for_queries, *widths.items())
        if key not in self.programs:
            memory = {name: [[0] * size] for name, size in widths.items()}
            context = Measure([[0] * width])  # only the widths and the names matter
            compiled = compiled_for(self.map, State(with_points(context, context.points, names), memory=memory))
            check_no_size(self.keys, compiled.elaborated)
            pipeline = (compiled.for_queries if is_for_queries else compiled.program).pipeline
            program = TorchProgram(pipeline, compiled.elaborated.values, self.map._settings)
            self.programs[key] = compiled, program
        return self.programs[key]

    def __reduce__(self) -> tuple[object, ...]:
        return _Lowering, (self.map, self.keys, self.checks)


def _check_positions(compiled: Compiled, state: TensorState) -> None:
    """That each member of the batch has the positions that the replacements name."""
    carriers = state.carrier, *[state.memory[name][0] for name in compiled.memories]
    batches = [carrier.positions.tolist() for carrier in carriers]
    for member in range(max(map(len, batches))):
        own, *others = (np.array(batch[member % len(batch)]) for batch in batches)
        memories = {name: Measure(x, positions=x) for name, x in zip(compiled.memories, others, strict=True)}
        compiled.check_positions(own, memories, is_whole=True)


_lowerings: weakref.WeakValueDictionary[str, _Lowering] = weakref.WeakValueDictionary()
compiled_tasks.lowerings += [hoisted, merged]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _unchecked(handle: str, parameters: Sequence[Tensor], arguments: Sequence[object]) -> Tensor:
    """`torch.compile` records what this does to tensors, without reading its Python. So it takes no other object."""
    return _lowerings[handle].called(parameters, arguments)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _checked(lowering: _Lowering, parameters: Sequence[Tensor], arguments: Sequence[object]) -> Tensor:
    """`torch.compile` leaves this out of its graphs. For one whole graph, use to_torch(checks=False)."""
    hints = ["make the module with to_torch(checks=False); a fault then stays NaN"]
    if is_traced():
        raise InputError("this module looks at its values for faults, so it can't be exported or traced", hints=hints)
    try:
        return lowering.called(parameters, arguments)
    except RuntimeError as error:
        if isinstance(error, DiaError) or not str(error).startswith("vmap: It looks like"):
            raise
        raise InputError("this module looks at its values for faults, which vmap forbids", hints=hints) from None


class MapModule(nn.Module):
    """`Map.to_torch` makes one. Its parameters are params of the map, under their own names."""

    def __init__(self, map: Compilable, keys: Mapping[str, str], values: Mapping[str, Floats], checks: bool) -> None:
        super().__init__()
        self._lowering = _Lowering(map, keys, checks)
        # `register_parameter` would refuse a name such as `type` or `training`.
        self._parameters.update({name: nn.Parameter(torch.tensor(value)) for name, value in values.items()})

    @no_type_check  # torch.compile can't trace typeguard's checks
    def forward(
        self,
        points: object,
        query: object = None,
        *,
        weights: object = None,
        positions: object = None,
        query_positions: object = None,
        memory: object = None,
    ) -> Tensor:
        """The moved queries, or without any the moved points, for points (n, d) or (batch, n, d)."""
        lowering, arguments = self._lowering, (points, query, weights, positions, query_positions, memory)
        parameters = [self.get_parameter(name) for name in lowering.keys]
        if lowering.checks:
            return _checked(lowering, parameters, arguments)
        return _unchecked(lowering.handle, parameters, arguments)

    @no_type_check
    def get_parameter(self, target: str) -> Any:
        if target in self._lowering.keys:
            # A parametrization or a pruning puts an attribute in a parameter's place.
            return self._parameters[target] if target in self._parameters else getattr(self, target)
        return super().get_parameter(target)

    def __setattr__(self, name: str, value: Any) -> None:
        """A parameter may share its name with an attribute: a tensor is for the one, and all else for the other."""
        if name in self.__dict__.get("_parameters", ()) and name in self.__dict__:
            (self._parameters if isinstance(value, Tensor) else self.__dict__)[name] = value
        else:
            super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return repr(self._lowering.map).removeprefix("<Map ").removesuffix(">")


def module_of(map: Compilable, trainable: object, checks: bool) -> MapModule:
    return MapModule(map, *parameters_of(map, trainable), checks)
