"""Keeps faults out of derivatives.

An untaken branch, an excluded token or a padded row hands back a gradient of exactly zero. But the chain rule
multiplies that by derivatives taken at the fault, and 0 · NaN is NaN. So an operation that meets a fault is done again
with a `where` on each side of it. That stops derivatives of every order, forward and backward, under any transform.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dia_runtime.backends.torch.modes import is_differentiated, may_look, surely


def is_finite(value: Tensor) -> bool:
    """Whether it is known to be."""
    # A sum is the quickest look at every entry, and nearly always settles it.
    return may_look() and (math.isfinite(value.detach().sum().item()) or math.isfinite(magnitude(value)))


def magnitude(value: Tensor) -> float:
    """The largest absolute entry, or NaN if there is a NaN."""
    least, most = torch.aminmax(value.detach())
    return max(-least.item(), most.item())


def spread(value: Tensor, like: Tensor) -> Tensor:
    """With further axes at the end, as many as `like` has."""
    return value if value.ndim == like.ndim else value.reshape(*value.shape, *[1] * (like.ndim - value.ndim))


def kept(mask: Tensor, value: Tensor, otherwise: Tensor | float = 0.0) -> Tensor:
    """The value where the mask, which has its first axes, holds. No gradient reaches the rest."""
    return value if surely(mask) else torch.where(spread(mask, value), value, otherwise)


def held(value: Tensor, where: Callable[[], Tensor]) -> Tensor:
    """The value, as a constant at the points where a function of it has no finite derivative."""
    return kept(~where(), value, value.detach()) if is_differentiated(value) else value


def entrywise(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """Applies an operation on operands of one rank. It has a derivative only where it and they are finite."""
    value = function(*operands)
    if not is_differentiated(value) or is_finite(value):
        return value
    sound = functools.reduce(torch.logical_and, [part.isfinite() for part in (value, *operands)])
    safe = function(*[torch.where(sound, operand, operand.detach()) for operand in operands])
    return torch.where(sound, safe, value.detach())


def sheltered(function: Callable[..., Tensor], operands: Sequence[Tensor], rank: int | None) -> Tensor:
    """Applies an operation that mixes entries, such as a matrix product.

    If that meets a fault, the sound entries are computed again without it, and only they have a gradient. An overflow
    spoils the derivatives along the result's last `rank` axes, or none if `rank` is None.
    """
    value = function(*operands)
    if not is_differentiated(value) or is_finite(value):
        return value
    varied = [is_differentiated(operand) for operand in operands]
    operands = [kept(operand.isfinite(), operand) for operand in operands]
    safe = function(*operands)
    if rank is not None and not is_finite(safe):
        sound = safe.isfinite().reshape(*safe.shape[: safe.ndim - rank], -1).all(-1)
        operands = [
            kept(sound, operand) if varies else operand for operand, varies in zip(operands, varied, strict=True)
        ]
        safe = torch.where(spread(sound, safe), function(*operands), safe.detach())
    return torch.where(value.isfinite(), safe, value.detach())


# These three have derivatives that overflow where their values don't. So each takes its operand as a constant times
# a ratio near 1: the backward pass then divides by that constant last, and a zero stays zero.


def _unit(value: Tensor) -> Tensor:
    value = value.detach()
    return torch.where(value.isfinite() & (value != 0), value, 1)


def quotient(a: Tensor, b: Tensor) -> Tensor:
    value = a / b
    if not is_differentiated(b) or (may_look() and is_finite(value.detach() / b.detach())):
        return value
    unit = _unit(b)
    return (a / unit) / (b / unit)


def power(base: Tensor, exponent: Tensor | float) -> Tensor:
    if isinstance(exponent, Tensor):
        is_steep = ((base == 0) & (exponent < 1)) | exponent.isinf()
        base = held(base, lambda: is_steep)
        exponent = held(exponent, lambda: (base < 0) | base.isinf())
        unit = torch.where(exponent < 1, _unit(base), 1) if is_differentiated(base) else None
    else:
        is_root = exponent < 1 and is_differentiated(base)
        base, unit = (held(base, lambda: base == 0), _unit(base)) if is_root else (base, None)
    value: Tensor = base**exponent if unit is None else unit**exponent * (base / unit) ** exponent
    return value


def angle(y: Tensor, x: Tensor) -> Tensor:
    if not is_differentiated(y, x):
        return torch.arctan2(y, x)
    size = torch.maximum(y.abs(), x.abs())
    return torch.arctan2(*[held(side, lambda: (size == 0) | size.isinf()) / _unit(size) for side in (y, x)])
