"""The array evaluator on PyTorch: the same values, with gradients that no dropped fault reaches."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.numpy.factoring import factored_mean
from dia_runtime.backends.numpy.integrals import Clauses
from dia_runtime.backends.torch.attention import attention
from dia_runtime.backends.torch.gradients import absorbing, held, sheltered
from dia_runtime.backends.torch.integrals import integrate, is_tame
from dia_runtime.backends.torch.namespace import Entrywise, Torch
from dia_runtime.backends.torch.tiles import Tiling, in_tiles, tile_entries
from dia_runtime.errors import RunError
from dia_runtime.executor import Inputs
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array, flat, rescaled
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import Integral, Node, Reduction, carrier_of, level, number_of
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.plan import plan_of
from dia_runtime.ir.size import known
from dia_runtime.ir.sums import SHORT
from dia_runtime.ir.traits import Function, Primitive
from dia_runtime.values import Carrier, Scope, converted, deepened


class TorchEvaluator(Evaluator):
    def __init__(self, dtype: torch.dtype, device: torch.device, inputs: Inputs) -> None:
        super().__init__(dtype, inputs, Settings())
        self.xp, self._entrywise = Torch(device), Entrywise(device)

    def primitive(self, op: Primitive, node: Node, operands: list[Array]) -> Array:
        if (shortcut := _with_constant(node, operands)) is not None:
            return shortcut
        if not op.scales_gradient:
            return op.array(self.xp, node, *operands)
        if isinstance(op, Function) and op.domain.closed:  # the slope is infinite at an end, as that of sqrt is at 0
            x, (low, high, _) = operands[0], op.domain
            operands = [held(x, lambda: (x == low) | (x == high))]
        if op.entrywise:
            return op.array(self._entrywise, node, *operands)
        form = functools.partial(_norm if op is ops.NORM else op.array, self.xp, node)
        return sheltered(form, operands, _mixed_axes(node))

    def measured(self, node: Node, scope: Scope) -> Array:
        """On NumPy. A count of clusters has the gradient 0, and W₁ has none here."""
        tensors = [tensor for argument in node.args for tensor in _tensors_in(scope[argument])]
        if node.op is ops.WASSERSTEIN and any(tensor.requires_grad for tensor in tensors):
            hints = ["leave the params that it reads out of `trainable`, or call the module under torch.no_grad()"]
            raise RunError("wasserstein has no gradient", hints=hints)
        arrays = {argument: converted(scope[argument], lambda x: x.numpy(force=True)) for argument in node.args}
        return self.xp.asarray(super().measured(node, arrays))

    def integrate(self, reduction: Reduction, clauses: Clauses) -> Array:
        return integrate(self.xp, reduction, clauses)

    def pairwise(self, node: Node, scope: Scope) -> Array:
        if (result := factored_mean(self, node, scope)) is not None:
            return result
        if plan_of(node).has_bilinear_score and (result := attention(self, node, scope)) is not None:
            return result
        captures, axis = block_of(node).captures, level(Integral.of(node).token)
        # The backward pass sees only plain tensors, so a carrier goes in as its two.
        groups = [_tensors_in(scope[capture]) for capture in captures]
        tensors, sizes = [tensor for group in groups for tensor in group], [len(group) for group in groups]
        cut = tuple(
            len(group) == 1 and capture.depth >= axis and tensor.shape[axis] > 1
            for capture, group in zip(captures, groups, strict=True)
            for tensor in group
        )

        def compute(*parts: Tensor) -> Array:
            rest = iter(parts)
            values = [Carrier(next(rest), next(rest)) if size == 2 else next(rest) if size else None for size in sizes]
            return self.tile(node, dict(zip(captures, values, strict=True)))

        unmade = Integral.of(node).body if _kernel_and_value(node) else None
        lengths, queries = self.tiling(node, scope, tile_entries(self.xp.device), unmade)
        shape = (max(map(len, tensors)), *lengths[1:], *known(node.shape))
        return in_tiles(Tiling(compute, shape, axis, queries, cut), tensors)

    def tile(self, node: Node, scope: Scope) -> Array:
        """In mean(kernel(x, y) * value(y)) the kernel joins the shares, so that the sum is one matrix product."""
        parts, factors = Integral.of(node), _kernel_and_value(node)
        if factors is None:
            return super().tile(node, scope)
        scope[parts.token] = scope[carrier_of(parts.token)]
        needed = [*factors, *parts.clauses]
        scope.update(zip(needed, self.evaluate(needed, scope), strict=True))
        count, depth = scope[parts.token].count, parts.body.depth
        kernel, value = [self.cast(deepened(scope[part], part, depth), node.precision) for part in factors]
        if is_tame(kernel) and is_tame(value):
            clauses = self.clauses(node, {**scope, parts.body: value})
            return integrate(self.xp, node.attribute, clauses, kernel[..., :count])
        scope[parts.body] = self.compute(parts.body, scope)
        return self.integral(node, scope)


def _kernel_and_value(node: Node) -> tuple[Node, Node] | None:
    plan = plan_of(node)
    piece, *others = plan.pieces
    kernel = None if others else plan.kernel_of(piece)
    return (kernel, piece.product.core) if kernel and plan.varies(piece.product.core) else None


def _mixed_axes(node: Node) -> int | None:
    if node.op in (ops.MATMUL, ops.OUTER):  # their derivatives are their operands
        return None
    is_diagonal = len(node.shape) == 1 and node.args and node.args[0].shape == node.shape
    return 0 if is_diagonal else len(node.shape)


def _tensors_in(value: Any) -> list[Tensor]:
    return [value.weights, value.positions] if isinstance(value, Carrier) else [] if value is None else [value]


def _norm(xp: Torch, node: Node, value: Tensor) -> Array:
    return rescaled(xp, _length, flat(value, node.args[0].shape))


def _length(vectors: Tensor) -> Array:
    """A long vector's is that of its parts' lengths, since PyTorch adds the squares one after another."""
    if vectors.shape[-1] > 16 * SHORT:
        parts = torch.nn.functional.pad(vectors, (0, -vectors.shape[-1] % SHORT)).unflatten(-1, (-1, SHORT))
        return _length(_length(parts))
    return torch.linalg.vector_norm(vectors, dim=-1)


def _with_constant(node: Node, operands: list[Tensor]) -> Tensor | None:
    """Quicker forms for a literal index, start or exponent, which is known without a look at the device."""
    number = number_of(node.args[1]) if node.op in (ops.INDEX, ops.SLICE, ops.POWER) else None
    if number is None or not math.isfinite(number):
        return None
    value, lead = operands[0], operands[1].ndim
    if node.op is ops.POWER:
        base = held(value, lambda: value == 0) if 0 < number < 1 else value
        return absorbing(lambda base: base**number, base) if number else None
    axis, stride = (node.attribute, 1) if node.op is ops.INDEX else node.attribute
    size, first = value.shape[lead + axis], int(number)
    if node.op is ops.INDEX:
        return value.select(lead + axis, first) if first == number and -size <= first < size else None
    last = first + stride * (known(node.shape)[axis] - 1)
    if first == number and stride > 0 and 0 <= first <= last < size:
        return value[(*[slice(None)] * (lead + axis), slice(first, last + 1, stride))]
    return None
