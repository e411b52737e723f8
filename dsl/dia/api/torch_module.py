"""A map as a `torch.nn.Module`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from dia.api.compiled import Compilable, Compiled, compiled_for
from dia.api.trainable import check_no_size, parameters_of
from dia.passes.simplify import FLOW, is_worth_retracing
from dia_runtime.backends.torch.state import TensorState, tensor_state
from dia_runtime.columns import Names
from dia_runtime.errors import InputError, RunError
from dia_runtime.run.torch import TorchProgram
from dia_runtime.state import Floats, Measure, State, with_points


@attrs.define(eq=False)
class _Lowering:
    """The map, the keys of the parameters by name, and a program for each size of input so far."""

    map: Compilable
    keys: Mapping[str, str]
    programs: dict[object, tuple[Compiled, TorchProgram]] = attrs.field(factory=dict)
    stepwise: _Lowering | None = None

    def __call__(self, state: TensorState, positioned: bool, parameters: Mapping[str, Tensor]) -> Tensor:
        widths = {name: table.shape[-1] for name, (_, table) in state.memory.items()}
        compiled, program = self._program(state.table.shape[-1], widths, state.names)
        if state.has_query and not positioned and compiled.elaborated.signature.position:
            hints = ["give query_positions=…; the context's are 0, 1, 2, … unless it was given others"]
            raise InputError("this map reads the query's position, and the query has none", hints=hints)
        given: dict[str, Any] = {name: state.memory[name] for name in compiled.memories}
        for name, parameter in parameters.items():
            shape = compiled.elaborated.inputs[self.keys[name]].node.shape
            if parameter.shape != shape:
                raise InputError(f"the parameter {name} must have shape {shape}, not {tuple(parameter.shape)}")
            given[self.keys[name]] = parameter[None]
        try:
            return state.result(program(state, given))
        except RunError:
            # A closed form may overflow, or keep a NaN, where the steps don't. An ode has no steps here.
            pipeline = compiled.program.pipeline
            if FLOW in pipeline.rules or not is_worth_retracing(pipeline, compiled.elaborated):
                raise
        self.stepwise = self.stepwise or _Lowering(self.map._stepwise, self.keys)
        return self.stepwise(state, positioned, parameters)

    def _program(self, width: int, widths: Mapping[str, int], names: Names | None) -> tuple[Compiled, TorchProgram]:
        key = (width, names, *widths.items())
        if key not in self.programs:
            memory = {name: [[0] * size] for name, size in widths.items()}
            context = Measure([[0] * width])  # only the widths and the names matter
            compiled = compiled_for(self.map, State(with_points(context, context.points, names), memory=memory))
            check_no_size(self.keys, compiled.elaborated)
            self.programs[key] = compiled, TorchProgram(compiled.program.pipeline, compiled.elaborated.values)
        return self.programs[key]

    def __reduce__(self) -> tuple[object, ...]:
        return _Lowering, (self.map, self.keys)


class MapModule(nn.Module):
    """`Map.to_torch` makes one. Its parameters are params of the map, under their own names."""

    def __init__(self, map: Compilable, keys: Mapping[str, str], values: Mapping[str, Floats]) -> None:
        super().__init__()
        self._lowering = _Lowering(map, keys)
        # `register_parameter` would refuse a name such as `type` or `training`.
        self._parameters.update({name: nn.Parameter(torch.tensor(value)) for name, value in values.items()})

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
        parameters = {name: self.get_parameter(name) for name in self._lowering.keys}
        tensors = [tensor for tensor in (*parameters.values(), points, query) if isinstance(tensor, Tensor)]
        device = tensors[0].device if tensors else torch.get_default_device()
        state = tensor_state(points, query, weights, positions, query_positions, memory, device)
        return self._lowering(state, query_positions is not None, parameters)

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


def module_of(map: Compilable, trainable: object) -> MapModule:
    return MapModule(map, *parameters_of(map, trainable))
