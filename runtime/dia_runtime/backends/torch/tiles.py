"""A task on tensors, a few queries at a time, with its derivatives from autograd. Nothing is kept between tiles.

This does what `compiled.py` can't: second derivatives, the gradient of a choice among the tokens, other devices.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from dia_runtime.backends.torch import evaluator
from dia_runtime.backends.torch.closure import QUERIES, Closure
from dia_runtime.backends.torch.gradients import kept
from dia_runtime.backends.torch.modes import looking
from dia_runtime.backends.torch.task import Derivative, Task, batch_of, dtype_of
from dia_runtime.ir.pipeline import Settings
from dia_runtime.values import Carrier

_Function: TypeAlias = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def in_tiles(task: Task, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The integral is the sum of its tiles, each with zeros in the other rows. So each derivative is such a sum too."""
    closure, batch, device = task.closure, batch_of(tensors), tensors[0].device
    tokens = max(tensors[2 * k].shape[1] for k in range(1, len(closure.carriers)))
    queries = max(1, evaluator.tile_entries(device) // (batch * tokens * closure.width))
    totals = [output.zero_() for output in task.outputs(tensors)]
    varied = {place for derivative in task.derivatives for place in derivative.places}
    # Leaving the inference mode turns autograd on, even inside an operator.
    with torch.inference_mode(False), torch.autocast(device.type, enabled=False), looking(True):
        tensors = [tensor.clone() if tensor.is_inference() else tensor.detach() for tensor in tensors]
        tensors = [x.expand(batch, *x.shape[1:]) if k in varied else x for k, x in enumerate(tensors)]
        totals = [total.clone() for total in totals]
        for start in range(0, tensors[0].shape[1], queries):
            function: _Function = functools.partial(_tile, closure, start, start + queries)
            inputs, outputs = closure.inputs, 1
            for order, derivative in enumerate(task.derivatives, 1):
                function = functools.partial(_derivative, function, derivative, inputs, order < len(task.derivatives))
                seeds = outputs if derivative.is_reverse else len(derivative.places)
                inputs, outputs = inputs + outputs + seeds, len(derivative.places) if derivative.is_reverse else outputs
            for total, part in zip(totals, function(tensors), strict=True):
                total += part.detach()
    return totals


def _tile(closure: Closure, start: int, stop: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    scope, rows = closure.scope(tensors), tensors[0].shape[1]
    real = tensors[0][:, start:stop]
    scope |= {leaf: scope[leaf][:, start:stop] for leaf in closure.leaves if leaf.args == (QUERIES,)}
    scope[QUERIES] = Carrier(real, real)
    executor = evaluator.TorchEvaluator(dtype_of(tensors), real.device, {}, Settings())
    value = kept(real != 0, executor.evaluate([closure.root], scope)[0])
    value = value.expand(batch_of(tensors), *value.shape[1:])
    return [torch.nn.functional.pad(value, (*[0, 0] * (value.ndim - 2), start, max(0, rows - stop)))]


def _derivative(
    function: _Function, derivative: Derivative, count: int, goes_on: bool, tensors: Sequence[Tensor]
) -> Sequence[Tensor]:
    """`function` takes the first `count` tensors. If it `goes_on`, the result is differentiated again."""
    inputs = list(tensors[:count])
    for k in derivative.places:
        inputs[k] = inputs[k].view_as(inputs[k]) if inputs[k].requires_grad else inputs[k].detach().requires_grad_()
    leaves, outputs = [inputs[k] for k in derivative.places], function(inputs)
    seeds = tensors[count + len(outputs) :]
    if derivative.is_reverse:
        return pulled_back(outputs, leaves, seeds, goes_on)
    # The gradients are linear in their seeds, and the transpose of that is the forward derivative.
    blanks = [torch.zeros_like(output, requires_grad=True) for output in outputs]
    return pulled_back(pulled_back(outputs, leaves, blanks, True), blanks, seeds, goes_on)


def pulled_back(
    outputs: Sequence[Tensor], leaves: Sequence[Tensor], seeds: Sequence[Tensor], goes_on: bool
) -> Sequence[Tensor]:
    pairs = [(x, seed.expand_as(x)) for x, seed in zip(outputs, seeds, strict=True) if x.requires_grad]
    if not pairs:
        return [torch.zeros_like(leaf) for leaf in leaves]
    outputs, seeds = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, leaves, seeds, create_graph=goes_on, materialize_grads=True)
