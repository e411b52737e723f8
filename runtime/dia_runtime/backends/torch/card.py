"""Kernels on CUDA tensors: in PyTorch's memory, on the tensors' card, and on its current stream."""

from __future__ import annotations

import functools
import warnings
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dia_runtime.backends.cuda.launch import Launch
from dia_runtime.backends.cuda.memory import Buffer
from dia_runtime.backends.native import routes
from dia_runtime.backends.native.evaluator import _rows_of
from dia_runtime.backends.numpy.separable import outgrow_kernels
from dia_runtime.backends.torch.evaluator import TorchEvaluator
from dia_runtime.errors import InputError
from dia_runtime.executor import Inputs
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import block_of, is_pairwise
from dia_runtime.ir.cost import entry_count
from dia_runtime.ir.node import Loop, Node, carrier_of, level, tokens
from dia_runtime.ir.order import Order
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.plan import plan_of
from dia_runtime.kernels.cuda.driver import Card, card_at
from dia_runtime.kernels.cuda.schedule import ALIGNMENT
from dia_runtime.kernels.region import Region
from dia_runtime.kernels.support import within
from dia_runtime.values import Scope

_WIDEST_PRODUCT = 16 * 16  # a matrix with more entries is left to PyTorch's products
_WIDEST_ROW = 32  # and so is attention whose query and sums would not fit in a thread's registers


@functools.cache
def card_of(device: torch.device) -> Card | None:
    """None for any other device, and with a warning for a card that can't have kernels."""
    if device.type != "cuda" or torch.version.hip:
        return None
    try:
        return card_at(device.index)
    except InputError as error:
        words = "; ".join([error.message, *error._hints[:1]])
        warnings.warn(f"dia's integrals run without kernels, and so slowly: {words}", RuntimeWarning, stacklevel=2)
        return None


def memory_for(device: torch.device) -> TorchMemory | None:
    card = card_of(device)
    return None if card is None else TorchMemory(card, device, torch.cuda.current_stream(device).cuda_stream)


class TorchMemory:
    """PyTorch's allocator orders its memory by the stream, so a buffer may be let go while kernels are queued."""

    def __init__(self, card: Card, device: torch.device, stream: int) -> None:
        self.card, self.device, self.stream = card, device, stream

    def held(self) -> AbstractContextManager[None]:
        return self.card.current()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), device=self.device)
        return Buffer(tensor.data_ptr(), shape, dtype, tensor)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        buffer = self.empty(shape, dtype)
        buffer.owner.zero_()
        return buffer

    def holding(self, value: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        tensor = value.resolve_neg().to(getattr(torch, dtype.name)).expand(shape).contiguous()
        tensor = tensor.clone() if tensor.data_ptr() % ALIGNMENT or tensor._is_zerotensor() else tensor
        return Buffer(tensor.data_ptr(), shape, dtype, tensor)

    def value(self, buffer: Buffer) -> Array:
        return buffer.owner

    def numbers(self, value: Array) -> Array:
        return value.numpy(force=True)


def is_wide_attention(node: Node) -> bool:
    """Whether on tensors it is matrix products and a number for each pair, with rows too long for a thread."""
    if not is_pairwise(node):
        return False
    plan = plan_of(node)
    paired = [*filter(plan.is_paired, block_of(node).inner)]
    products = {piece.whole for piece in plan.pieces if plan.kernel_of(piece)}
    widest = max([entry_count(operand.shape) for x in (node, *paired) for operand in x.args], default=0)
    return widest > _WIDEST_ROW and all(not x.shape or x in products for x in paired)


@functools.lru_cache(512)
def _is_narrow(region: Region) -> bool:
    nodes = [*within(region.nodes)]
    products = [node for node in nodes if node.op is ops.MATMUL and node.shape and node.depth < 2]
    are_small = all(entry_count(operand.shape) <= _WIDEST_PRODUCT for node in products for operand in node.args)
    return are_small and not any(map(is_wide_attention, nodes))


def takes_whole(loop: Node) -> bool:
    """Whether a stage's loop can be one region, with nothing in it that PyTorch does better."""
    region = routes.stretch_of(loop, ())
    return region is not None and _is_narrow(region)


class CardEvaluator(TorchEvaluator):
    """For values alone: autograd sees nothing of a kernel. What a kernel leaves not finite is done again on tensors."""

    def __init__(self, dtype: torch.dtype, memory: TorchMemory, inputs: Inputs) -> None:
        super().__init__(dtype, memory.device, inputs, Settings())
        self.memory, self.on_tensors = memory, TorchEvaluator(dtype, memory.device, inputs, Settings())

    def follow(self, steps: Order, scope: Scope) -> None:
        whole = routes.route_of(steps).whole if steps else None
        if whole is None or not _is_narrow(whole):
            return super().follow(steps, scope)
        inside = set(whole.nodes)
        scope.update((node, self.compute(node, scope)) for node, _ in steps if node not in inside)
        launch = self._launched(whole, scope)
        if launch is None or launch.faults is not None:
            scope.update((node, self.compute(node, scope)) for node, _ in steps if node in inside)
        else:
            scope.update(zip(whole.roots, launch.outputs, strict=True))
        return None

    def whole_loop(self, node: Node, scope: Scope) -> Tensor | None:
        """The table after a loop that `takes_whole`, or None unless each step's is finite."""
        loop, captures = Loop.of(node), block_of(node).captures
        names = (*captures, routes.FIRST, routes.LAST, routes.resumed(loop.states[0]))
        values = self.evaluate([*captures, loop.start, loop.stop, loop.initial[0]], scope)
        launch = self._launched(routes.stretch_of(node, ()), dict(zip(names, values, strict=True)))
        return None if launch is None or launch.faults is not None else launch.outputs[0]

    def pairwise(self, node: Node, scope: Scope) -> Array:
        own = carrier_of(min(tokens(node), key=level))
        launch = self._launched(routes.region_of(node, own if own in scope else None), scope)
        if launch is None:
            return self.on_tensors.pairwise(node, scope)
        (result,) = launch.outputs
        if launch.faults is not None:
            faulty = ~result.reshape(*result.shape[:2], -1).isfinite().all(-1)
            if own in scope:
                faulty[:, : scope[own].count] &= scope[own].weights != 0
            rows = faulty.any(0).nonzero()[:, 0]
            some = {capture: _rows_of(scope[capture], capture, rows) for capture in block_of(node).captures}
            result[:, rows] = self.on_tensors.pairwise(node, some)
        return result

    def _launched(self, region: Region | None, scope: Scope) -> Launch | None:
        if region is None or outgrow_kernels(region.separable, scope, region.carriers):
            return None
        dtype = np.dtype(np.float32 if self.dtype == torch.float32 else np.float64)
        launch = Launch(region, scope, dtype, self.memory)
        if not launch.suits():
            return None
        launch.run()
        return launch
