"""The derivatives of a matrix's square root S, from S·dS + dS·S = dA.

PyTorch's own pass through eigenvectors, which have none where eigenvalues repeat, as at the identity.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def root_of(matrix: Tensor, roots: Tensor, vectors: Tensor) -> Tensor:
    """The root of a symmetric matrix, given its eigenvectors and the roots of its eigenvalues."""
    root: Tensor = _Root.apply(matrix, roots, vectors)  # type: ignore[no-untyped-call]
    return root


def sylvester(root: Tensor, right: Tensor, roots: Tensor, vectors: Tensor) -> Tensor:
    solution: Tensor = _Sylvester.apply(root, right, roots, vectors)  # type: ignore[no-untyped-call]
    return solution


class _Root(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(matrix: Tensor, roots: Tensor, vectors: Tensor) -> Tensor:
        return (vectors * roots[..., None, :]) @ vectors.mT

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        context.save_for_backward(output, *inputs[1:])
        context.save_for_forward(output, *inputs[1:])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        root, *spectrum = context.saved_tensors
        return sylvester(root, gradient, *spectrum), None, None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, *_: Any) -> Tensor:
        root, *spectrum = context.saved_tensors
        return sylvester(root, tangent, *spectrum)


class _Sylvester(torch.autograd.Function):
    """The X for which S·X + X·S is the right side. Between two zero eigenvalues it is 0, as for `sqrt` at 0."""

    generate_vmap_rule = True

    @staticmethod
    def forward(root: Tensor, right: Tensor, roots: Tensor, vectors: Tensor) -> Tensor:
        sums = roots[..., :, None] + roots[..., None, :]
        return vectors @ torch.where(sums > 0, vectors.mT @ right @ vectors / sums, 0) @ vectors.mT

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        context.save_for_backward(inputs[0], output, *inputs[2:])
        context.save_for_forward(inputs[0], output, *inputs[2:])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        root, solution, *spectrum = context.saved_tensors
        back = sylvester(root, gradient, *spectrum)
        return -(back @ solution.mT + solution.mT @ back), back, None, None

    @staticmethod
    def jvp(context: Any, of_root: Tensor, of_right: Tensor, *_: Any) -> Tensor:
        root, solution, *spectrum = context.saved_tensors
        return sylvester(root, of_right - of_root @ solution - solution @ of_root, *spectrum)
