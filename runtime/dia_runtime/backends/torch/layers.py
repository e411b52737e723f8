"""Parts of a graph that PyTorch has one function for: a layer norm, a GELU, a product with a bias.

Each is a primitive of this back end alone. One function is one pass over memory, forward and backward, where the parts
take many. `fusion.py` finds them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import attrs
import torch
from torch import Tensor
from torch.nn import functional

from dia_runtime.backends.torch.gradients import held, spread
from dia_runtime.backends.torch.modes import may_look
from dia_runtime.ir import array_forms
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Namespace, Shaped, flat
from dia_runtime.ir.traits import GENERAL, Primitive


def _is_shared(value: Tensor, rank: int) -> bool:
    return value.ndim == rank + 2 and value.shape[0] == value.shape[1] == 1


def product(xp: Namespace, node: Shaped, matrix: Tensor, vector: Tensor, bias: Tensor | None = None) -> Tensor:
    """matrix @ vector + bias, for each row."""
    if _is_shared(matrix, 2) and (bias is None or _is_shared(bias, 1)):
        return functional.linear(vector, matrix.flatten(0, 2), None if bias is None else bias.flatten())
    result: Tensor = array_forms.matmul(xp, node, matrix, vector)
    return result if bias is None else result + bias


def _layer_norm(xp: Namespace, node: Shaped, x: Tensor, *affine: Tensor) -> Tensor:
    """With a gain, and then a bias, if there are any. The attribute is ε."""
    shape, is_shared = x.shape[-1:], all(_is_shared(part, 1) for part in affine)
    gain, bias, *_ = *[part.flatten() for part in affine if is_shared], None, None
    limit = math.sqrt(torch.finfo(x.dtype).max / shape[0]) / 4
    result = None
    if may_look():
        result, _, inverse = torch.native_layer_norm(x, shape, gain, bias, node.attribute)
        result = result if inverse.min().item() > 1 / limit else None
    if result is None:  # the squares may overflow. In a row this large ε is lost anyway, so it can be scaled down
        shrink = (limit / x.detach().abs().amax(-1, keepdim=True)).clamp(max=1)
        result = functional.layer_norm(x * shrink, shape, gain, bias, node.attribute)
    for k, part in enumerate(() if is_shared else affine):
        result = result + spread(part, result) if k else result * spread(part, result)
    return result


def _soft_norm(xp: Namespace, node: Shaped, z: Tensor, term: Tensor) -> Tensor:
    """sqrt((c · norm(z))² + term), where c is the attribute. Unlike the norm, it is smooth at z = 0."""
    z = flat(z, node.args[0].shape)
    size = torch.maximum(z.detach().abs().amax(-1) * node.attribute, term.detach().abs().sqrt())
    size = torch.where((size > 0) & (size < math.inf), size, 1)
    square = (z * (node.attribute / size[..., None])).square().sum(-1) + term / size / size
    return held(square, lambda: square == 0).sqrt() * size


def _primitive(like: Primitive, name: str, form: Callable[..., Tensor]) -> Primitive:
    return attrs.evolve(like, name=name, array=form, shape=None, folds=False, native=False)


LINEAR = _primitive(ops.MATMUL, "linear", product)
LAYER_NORM = attrs.evolve(_primitive(ops.NORM, "layer_norm", _layer_norm), operands=(GENERAL,))
SOFT_NORM = attrs.evolve(_primitive(ops.NORM, "soft_norm", _soft_norm), operands=(GENERAL,))
GELU = _primitive(ops.POWER, "gelu", lambda xp, node, z: functional.gelu(z, approximate=node.attribute))
