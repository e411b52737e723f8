"""The array evaluator on PyTorch: the same values, with gradients that no dropped fault reaches."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.numpy.integrals import Clauses
from dia_runtime.backends.torch.gradients import entrywise, held, power, quotient, sheltered, spread
from dia_runtime.backends.torch.integrals import integrate, is_tame
from dia_runtime.backends.torch.modes import is_differentiated, may_look, surely
from dia_runtime.backends.torch.namespace import Torch
from dia_runtime.errors import RunError
from dia_runtime.executor import Inputs
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import IN_ORDER, Array, flat, norm, rescaled
from dia_runtime.ir.node import Integral, Node, Reduction, carrier_of, value_of
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.plan import plan_of
from dia_runtime.ir.size import known
from dia_runtime.ir.sums import SHORT
from dia_runtime.ir.traits import Function, Linearity, Primitive
from dia_runtime.values import Carrier, Scope, converted, deepened

_TAKE_NUMBERS = {ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE, ops.MAXIMUM, ops.POWER, ops.INDEX, ops.SLICE}


def tile_entries(device: torch.device) -> int:
    """The size of a tile's widest array: a processor wants it in cache, and an accelerator wants much work."""
    return 2**19 if device.type == "cpu" else 2**24


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """Those of nodes' values, where a carrier has two and a clause that isn't there has none."""
    groups = ((x.weights, x.positions) if isinstance(x, Carrier) else () if x is None else (x,) for x in values)
    return [tensor for group in groups for tensor in group]


class TorchEvaluator(Evaluator):
    """The `exposed` nodes go without guards, since no fault of theirs is dropped."""

    xp: Torch
    exposed: Collection[Node] = ()

    def __init__(self, dtype: torch.dtype, device: torch.device, inputs: Inputs, settings: Settings) -> None:
        super().__init__(dtype, inputs, settings)
        self.xp = Torch(device)

    def known(self, node: Node) -> Array | None:
        """The node's value on NumPy, if that needs no look at a tensor."""
        return value_of(node)[None] if node.op is ops.CONSTANT else None

    def compute(self, node: Node, scope: Scope) -> Any:
        result = self._with_number(node, scope) if node.op in _TAKE_NUMBERS else None
        return super().compute(node, scope) if result is None else result

    def _with_number(self, node: Node, scope: Scope) -> Tensor | None:
        """Quicker forms where one of two operands is a number that is known."""
        is_first = node.op.operand(1).selects or node.args[0].op is not ops.CONSTANT
        array, other = node.args if is_first else node.args[::-1]
        numbers = self.known(other) if other.op is ops.CONSTANT or node.op in (ops.INDEX, ops.SLICE) else None
        if numbers is None or other.shape or numbers.size > 1 or not math.isfinite(number := float(numbers.item())):
            return None
        value: Tensor = self.cast(scope[array], node.precision)
        match node.op:
            case ops.ADD:
                return value + number
            case ops.SUBTRACT:
                return value - number if is_first else number - value
            case ops.MULTIPLY if abs(number) < torch.finfo(value.dtype).max:
                return value * number
            # A card would multiply by the reciprocal, and 49 · (1 / 49) isn't 1.
            case ops.DIVIDE if is_first and abs(number) > torch.finfo(value.dtype).tiny and value.is_cpu:
                return value / number
            case ops.MAXIMUM if not number:
                return value.relu()
            case ops.POWER if is_first and number:
                form = functools.partial(power, exponent=number)
                return form(value) if node in self.exposed else entrywise(form, value)
            case ops.INDEX | ops.SLICE if number.is_integer():
                return _picked(node, value, int(number))
        return None

    def primitive(self, op: Primitive, node: Node, operands: list[Array]) -> Array:
        if isinstance(op, Function) and op.domain.closed:  # the slope is infinite at an end, as that of sqrt is at 0
            x, (low, high, _) = operands[0], op.domain
            operands = [held(x, lambda: (x == low) | (x == high))]
        if not op.scales_gradient:
            return op.array(self.xp, node, *operands)
        if op.entrywise:
            widest = max(operands, key=Tensor.dim)
            operands = [spread(operand, widest) for operand in operands]
            alike = SimpleNamespace(args=[node] * len(operands), shape=node.shape, attribute=node.attribute)
            form = functools.partial(op.array, self.xp, alike)
            if op is ops.DIVIDE:
                form = functools.partial(torch.divide if node in self.exposed else quotient)
            return form(*operands) if node in self.exposed else entrywise(form, *operands)
        form = self.form(op, node)
        return form(*operands) if node in self.exposed else sheltered(form, operands, _mixed_axes(node))

    def form(self, op: Primitive, node: Node) -> Any:
        """That of a primitive that mixes entries, as a function of its operands."""
        xp = Torch(self.xp.device, self.known(node.args[-1])) if op.operands[-1].selects else self.xp
        return functools.partial(_norm if op is ops.NORM else op.array, xp, node)

    def measured(self, node: Node, scope: Scope) -> Array:
        """On NumPy. A count of clusters has the gradient 0, and W₁ has none here."""
        values = [scope[argument] for argument in node.args]
        hints = ["leave the params that it reads out of `trainable`"]
        if not may_look():
            raise RunError(f"{node.op} must look at its values, and checks=False forbids that", hints=hints)
        if node.op is ops.WASSERSTEIN and is_differentiated(*tensors_in(values)):
            raise RunError(
                "wasserstein has no gradient", hints=[f"{hints[0]}, or call the module under torch.no_grad()"]
            )
        arrays = [converted(value, lambda tensor: np.array(tensor.tolist())) for value in values]
        return self.xp.asarray(super().measured(node, dict(zip(node.args, arrays, strict=True))))

    def integrate(self, reduction: Reduction, clauses: Clauses) -> Array:
        return integrate(self.xp, reduction, clauses)

    def tiling(self, node: Node, scope: Scope, entries: int, unmade: Node | None = None) -> tuple[list[int], int]:
        unmade = Integral.of(node).body if _kernel_and_value(node) else None
        return super().tiling(node, scope, tile_entries(self.xp.device), unmade)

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
    if node.op.operand(0).linearity is Linearity.ALONE:  # the derivatives of a product are its operands
        return None
    is_diagonal = len(node.shape) == 1 and node.args and node.args[0].shape == node.shape
    return 0 if is_diagonal else len(node.shape)


def _norm(xp: Torch, node: Node, value: Tensor) -> Array:
    def lengths(vectors: Tensor) -> Array:
        return norm(xp, node, vectors) if node.attribute == IN_ORDER else rescaled(xp, _length, vectors)

    vectors = flat(value, node.args[0].shape)
    length = lengths(vectors)
    if not is_differentiated(length) or surely(length != 0):
        return length
    # At 0 PyTorch's first derivative is 0, but its second is NaN.
    return held(lengths(held(vectors, lambda: length == 0)), lambda: length == 0)


def _length(vectors: Tensor) -> Array:
    """A long vector's is that of its parts' lengths, since PyTorch adds the squares one after another."""
    if vectors.shape[-1] > 16 * SHORT:
        parts = torch.unflatten(torch.nn.functional.pad(vectors, (0, -vectors.shape[-1] % SHORT)), -1, (-1, SHORT))
        return _length(_length(parts))
    return torch.linalg.vector_norm(vectors, dim=-1)


def _picked(node: Node, value: Tensor, first: int) -> Tensor | None:
    """An index or a slice that is in range, as a view."""
    axis, stride = (node.attribute, 1) if node.op is ops.INDEX else node.attribute
    size, place = known(node.args[0].shape)[axis], 1 + node.depth + axis
    if node.op is ops.INDEX:
        return value.select(place, first) if -size <= first < size else None
    last = first + stride * (known(node.shape)[axis] - 1)
    if stride > 0 and 0 <= first <= last < size:
        return value[(*[slice(None)] * place, slice(first, last + 1, stride))]
    return None
