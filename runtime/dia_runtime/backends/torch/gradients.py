"""Keeps faults out of gradients.

An untaken branch, an excluded token or a padded row hands back a gradient of exactly zero. But the chain rule
multiplies that by derivatives taken at the fault, and 0 · NaN is NaN. Here 0 · NaN is made 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def is_finite(value: Tensor) -> bool:
    # A sum is the quickest look at every entry, and nearly always settles it.
    return math.isfinite(value.detach().sum().item()) or math.isfinite(magnitude(value))


def magnitude(value: Tensor) -> float:
    """The largest absolute entry, or NaN if there is a NaN."""
    least, most = torch.aminmax(value.detach())
    return max(-least.item(), most.item())


def spread(value: Tensor, like: Tensor) -> Tensor:
    """With further axes at the end, as many as `like` has."""
    return value.reshape(*value.shape, *[1] * (like.ndim - value.ndim))


def kept(mask: Tensor, value: Tensor, otherwise: Tensor | float = 0.0) -> Tensor:
    """The value where the mask, which has its first axes, holds. No gradient reaches the rest."""
    return value if mask.all() else torch.where(spread(mask, value), value, otherwise)


def held(value: Tensor, where: Callable[[], Tensor]) -> Tensor:
    """The value, as a constant at the points where a function of it has no finite derivative."""
    return torch.where(where(), value.detach(), value) if value.requires_grad else value


def absorbing(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """Applies one entrywise operation of PyTorch, whose backward pass then leaves a zero gradient zero."""
    if not any(operand.requires_grad for operand in operands):
        return function(*operands)
    if len(operands) > 1:  # or an entry's NaN would be summed with the others before the hook saw it
        operands = torch.broadcast_tensors(*operands)  # type: ignore[no-untyped-call]
    value = function(*operands)
    if value.grad_fn is not None:
        value.grad_fn.register_hook(_absorb)
    return value


def _absorb(results: Any, given: Any) -> Any:
    return tuple(
        result if result is None or is_finite(result) else torch.where((given[0] == 0) & result.isnan(), 0, result)
        for result in results
    )


def sheltered(function: Callable[..., Tensor], operands: Sequence[Tensor], rank: int | None) -> Tensor:
    """Applies an operation that mixes entries, such as a matrix product.

    If that meets a fault, the sound entries are computed again without it, and only they have a gradient. An overflow
    spoils the derivatives along the result's last `rank` axes, or none if `rank` is None.
    """
    value = function(*operands)
    if not value.requires_grad or is_finite(value):
        return value
    operands = [kept(operand.isfinite(), operand) for operand in operands]
    safe = function(*operands)
    if rank is not None and not is_finite(safe):
        sound = safe.isfinite().reshape(*safe.shape[: safe.ndim - rank], -1).all(-1)
        operands = [kept(sound, operand) if operand.requires_grad else operand for operand in operands]
        safe = torch.where(spread(sound, safe), function(*operands), safe.detach())
    return torch.where(value.isfinite(), safe, value.detach())
