"""Computes a few queries at a time, and again in the backward pass, so that no pass keeps an n × n array."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor


def tile_entries(device: torch.device) -> int:
    """The size of a tile's widest array: a processor wants it in cache, and an accelerator wants much work."""
    return 2**19 if device.type == "cpu" else 2**24


@attrs.frozen
class Tiling:
    """The result has `shape`, with the queries along `axis`; so do the tensors that are `cut`.

    `compute` takes the tensors for up to `queries` of them, and gives what broadcasts to their part of the result.
    """

    compute: Callable[..., Tensor]
    shape: tuple[int, ...]
    axis: int
    queries: int
    cut: tuple[bool, ...]

    def tiles(self) -> Iterator[tuple[slice, ...]]:
        for start in range(0, self.shape[self.axis], self.queries):
            yield (*[slice(None)] * self.axis, slice(start, start + self.queries))

    def parts(self, tensors: Sequence[Tensor], tile: tuple[slice, ...]) -> list[Tensor]:
        return [tensor[tile] if cut else tensor.view_as(tensor) for tensor, cut in zip(tensors, self.cut, strict=True)]


def in_tiles(tiling: Tiling, tensors: Sequence[Tensor]) -> Tensor:
    if tiling.queries >= tiling.shape[tiling.axis]:
        return tiling.compute(*tensors)
    result: Tensor = _Recomputed.apply(tiling, *tensors)  # type: ignore[no-untyped-call]
    return result


class _Recomputed(torch.autograd.Function):
    """PyTorch's own checkpoints would keep a graph for each tile, and there are n² / entries of those."""

    @staticmethod
    def forward(context: Any, tiling: Tiling, *tensors: Tensor) -> Tensor:
        context.tiling = tiling
        context.save_for_backward(*tensors)
        detached, result = [tensor.detach() for tensor in tensors], None
        for tile in tiling.tiles():
            value = tiling.compute(*tiling.parts(detached, tile))
            result = value.new_empty(tiling.shape) if result is None else result
            result[tile] = value
        assert result is not None
        return result

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        tiling, tensors, (gradient,) = context.tiling, context.saved_tensors, given
        wanted = [k for k, needed in enumerate(context.needs_input_grad[1:]) if needed]
        second_order = torch.is_grad_enabled()
        if not second_order:
            tensors = [tensor.detach().requires_grad_(k in wanted) for k, tensor in enumerate(tensors)]
        totals = {k: tensors[k].new_zeros(tensors[k].shape) for k in wanted}
        for tile in tiling.tiles():
            with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
                parts = tiling.parts(tensors, tile)
                value = tiling.compute(*parts).expand_as(gradient[tile])
                if not value.requires_grad:
                    continue
                found = torch.autograd.grad(
                    value, [parts[k] for k in wanted], gradient[tile], allow_unused=True, create_graph=second_order
                )
            for k, part in zip(wanted, found, strict=True):
                if part is not None:
                    (totals[k][tile] if tiling.cut[k] else totals[k]).add_(part)
        return None, *[totals.get(k) for k in range(len(tensors))]
