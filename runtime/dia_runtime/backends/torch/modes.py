"""Under what a call runs: whether it may look at values, and which of PyTorch's transforms are at work.

PyTorch has no public way to ask for the latter, so all that is private to it stands here.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

_looks = ContextVar("looks", default=True)
may_look = _looks.get


@contextmanager
def looking(allowed: bool) -> Iterator[None]:
    reset = _looks.set(allowed)
    try:
        yield
    finally:
        _looks.reset(reset)


def surely(mask: Tensor) -> bool:
    """Whether the mask is known to hold throughout."""
    return may_look() and bool(mask.all())


def is_traced() -> bool:
    """Whether a graph is being recorded, in which any look at a value would fail or be frozen."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def is_transformed() -> bool:
    """Whether a function of `torch.func`, or forward-mode differentiation, is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_differentiated(*tensors: Tensor) -> bool:
    """Whether a derivative in one of them may be asked for. Under a transform, `requires_grad` doesn't tell."""
    return (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)) or is_transformed()


@contextmanager
def outside_transforms() -> Iterator[None]:
    """For tensors that outlive the call, and so must be fit for any later one."""
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        yield
