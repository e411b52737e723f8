"""A pairwise integral as one operator of PyTorch. Each of its derivatives is the same operator, with another task.

A traced graph holds `dia::integral`, whose task is text, so that an exported program can be saved. That alone would
fail under `torch.func`, so an `autograd.Function` goes around it.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dia_runtime.backends.torch.closure import closure_of
from dia_runtime.backends.torch.compiled import on_kernels
from dia_runtime.backends.torch.modes import is_differentiated, is_traced
from dia_runtime.backends.torch.task import Derivative, Task, batch_of
from dia_runtime.backends.torch.tiles import in_tiles
from dia_runtime.ir.node import Kind, Node, carrier_of, tokens
from dia_runtime.ir.pipeline import Settings
from dia_runtime.values import Carrier, Scope


def integral(node: Node, scope: Scope, settings: Settings) -> Tensor | None:
    """The value of a pairwise or a joint integral whose captures are in scope, or None if it has no closure."""
    if (closed := closure_of(node)) is None:
        return None
    text, captures = closed
    by_query = [scope[capture] for capture in captures if capture.depth]
    rows = next((value.shape[1] for value in by_query if value.shape[1] != 1), 1)
    own = next((scope.get(carrier_of(token)) for token in tokens(node)), None)
    tensors = [_real_rows(own, rows, scope[captures[0]].weights)] * 2
    for capture in captures:
        value = scope[capture]
        if capture.kind is Kind.CARRIER:
            tensors += value.weights, _first(value.positions, value.count)
        elif capture.kind is Kind.TABLE:
            tensors.append(_first(value, scope[carrier_of(capture)].count))
        else:
            tensors.append(value.expand(-1, rows, *value.shape[2:]) if capture.depth else value)
    (result,) = _applied(Task(text, settings.backend, settings.threads), tensors)
    return result if node.depth else result[:, 0]


def _real_rows(carrier: Carrier | None, rows: int, like: Tensor) -> Tensor:
    if carrier is None or carrier.rows != rows:
        return like.new_ones(1, rows)
    real = (carrier.weights != 0).double()
    return torch.nn.functional.pad(real, (0, rows - carrier.count), value=1) if rows != carrier.count else real


def _first(table: Tensor, count: int) -> Tensor:
    return table if table.shape[1] == count else table[:, :count]


def _applied(task: Task, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    apply: Any = _Integral.apply if is_differentiated(*tensors) else _Integral.forward
    return apply(task, *tensors)  # type: ignore[no-any-return]


def _carried_out(task: Task, tensors: Sequence[Tensor]) -> list[Tensor]:
    results = on_kernels(task, tensors)
    return in_tiles(task, tensors) if results is None else results


class _Integral(torch.autograd.Function):
    @staticmethod
    def forward(task: Task, *tensors: Tensor) -> tuple[Tensor, ...]:
        if is_traced() or tensors[0].is_meta:
            return tuple(_operator(_written(task), list(tensors)))
        return tuple(_carried_out(task, tensors))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        context.task, context.count = inputs[0], len(inputs) - 1
        context.set_materialize_grads(False)
        context.save_for_backward(*inputs[1:], *output)
        context.save_for_forward(*inputs[1:], *output)

    @staticmethod
    def backward(context: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(context, context.needs_input_grad[1:], given)

    @staticmethod
    def jvp(context: Any, _: None, *given: Tensor | None) -> tuple[Tensor, ...]:
        places = [k for k, tangent in enumerate(given) if tangent is not None]
        tangents = [tangent for tangent in given if tangent is not None]
        return _applied(context.task.derived(False, places), [*_saved(context), *tangents])

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], task: Task, *tensors: Tensor) -> Any:
        """The mapped axis joins the batch's."""
        mapped = [x[None] if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, axes[1:], strict=True)]
        lead = info.batch_size, batch_of([tensor[0] for tensor in mapped])
        joined = [x[0] if x.shape[:2] == (1, 1) else x.expand(*lead, *x.shape[2:]).flatten(0, 1) for x in mapped]
        outputs = tuple(output.reshape(*lead, *output.shape[1:]) for output in _applied(task, joined))
        return outputs, (0,) * len(outputs)


def _saved(context: Any) -> list[Tensor]:
    """The inputs and the outputs. The latter only spare work: a derivative is a function of the inputs alone."""
    return [tensor if k < context.count else tensor.detach() for k, tensor in enumerate(context.saved_tensors)]


def _gradients(context: Any, wanted: Sequence[bool], given: Sequence[Tensor | None]) -> list[Tensor | None]:
    saved, places = _saved(context), [k for k, is_wanted in enumerate(wanted) if is_wanted]
    if all(seed is None for seed in given):
        return [None] * context.count
    seeds = [
        torch.zeros_like(x) if seed is None else seed for x, seed in zip(saved[context.count :], given, strict=True)
    ]
    found = dict(zip(places, _applied(context.task.derived(True, places), [*saved, *seeds]), strict=True))
    return [found[k].sum_to_size(saved[k].shape) if k in found else None for k in range(context.count)]


def _written(task: Task) -> str:
    return repr((task.text, task.backend, task.threads, [tuple(each) for each in task.derivatives]))


@functools.lru_cache(512)
def _read(text: str) -> Task:
    closure, backend, threads, derivatives = ast.literal_eval(text)
    return Task(closure, backend, threads, tuple(map(Derivative._make, derivatives)))


# The operator waits for the card, which a CUDA graph can't record. Older releases have no way to say so.
_TAGS: dict[str, Any] = {"tags": [torch.Tag.cudagraph_unsafe]} if torch.__version__ >= "2.8" else {}


@torch.library.custom_op("dia::integral", mutates_args=(), **_TAGS)
def _operator(task: str, tensors: list[Tensor]) -> list[Tensor]:
    return _carried_out(_read(task), tensors)


_operator.register_fake(lambda task, tensors: _read(task).outputs(tensors))
# An exported program has lost the function around the operator.
_operator.register_autograd(
    lambda context, given: (None, _gradients(context, context.needs_input_grad[1], given)),
    setup_context=lambda ctx, inputs, output: _Integral.setup_context(ctx, (_read(inputs[0]), *inputs[1]), output),
)
