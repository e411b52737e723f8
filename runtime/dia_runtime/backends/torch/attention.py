"""A mean whose score is `BY_HEADS`, by `scaled_dot_product_attention`.

The weights, and whatever else belongs to the token alone, become one more coordinate of k: unlike a mask, that has a
gradient, and takes no n × n array in a causal map.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor
from torch.nn import functional

from dia_runtime.backends.numpy.integrals import Clauses, counting
from dia_runtime.backends.torch import card
from dia_runtime.backends.torch.evaluator import TorchEvaluator, tile_entries
from dia_runtime.backends.torch.gradients import kept
from dia_runtime.backends.torch.integrals import finished, is_tame, log_masses
from dia_runtime.backends.torch.modes import may_look, surely
from dia_runtime.backends.torch.state import Usual
from dia_runtime.backends.torch.task import batch_of
from dia_runtime.backends.torch.tiles import pulled_back
from dia_runtime.ir import build
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import ABSENT, Integral, Node, carrier_of
from dia_runtime.values import Carrier, Scope, deepened

_LARGEST_SCORE = 1e4  # past this, rounding in the kernel starts to swallow the weights and to spoil the gradient
_UNDERFLOW = 800  # exp(−800) is 0
_NARROW = 8  # up to this width, and from this many pairs on, our own kernels are quicker
_NARROW_ON_A_CARD = 16
_MANY_PAIRS = 2**21


def attention(
    evaluator: TorchEvaluator, node: Node, scope: Scope, is_exposed: bool, lower: torch.dtype | None
) -> Tensor | None:
    """The integral, in the dtype of autocast if there is one. None where that kernel would be slower, or not right.

    It would hand a token's fault to queries that don't see it. So without a look, the node must be exposed.
    """
    parts = Integral.of(node)
    (query, key), (heads, scale), carrier = parts.score.args, parts.score.attribute, scope[carrier_of(node)]
    q = evaluator.cast(deepened(scope[query], query, 1), node.precision)
    k, v = (evaluator.cast(scope[read.args[0]], node.precision) for read in (key, parts.body))
    k, v = (x if carrier.rows == carrier.count else x[:, : carrier.count] for x in (k, v))
    q, k, v = (x.unflatten(-1, (heads, -1)) for x in (q, k, v))
    horizon = None if parts.horizon is ABSENT else deepened(scope[parts.horizon], parts.horizon, 1).detach()
    is_own = parts.horizon is build.position(build.token(carrier_of(node)))
    is_plain = parts.condition is ABSENT and parts.weight is ABSENT
    if not may_look() and not (is_exposed and is_plain and (is_own or horizon is None)):
        return None
    is_usual = isinstance(carrier, Usual)
    is_causal = is_own and ((is_usual and carrier.is_in_order) or surely(carrier.positions[:, : k.shape[1]].diff() > 0))
    if not _pays(q, k, v, 0 if horizon is None else horizon.shape[1] - is_causal * carrier.count, lower):
        return None

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        dtype = v.dtype
        q, k, v = (x if lower is None else x.to(lower) for x in (q, k, v))
        return _masked(q, k, v, scale, carrier, horizon, is_causal).to(dtype)

    if is_plain and is_usual and carrier.is_even and (horizon is None or (is_causal and carrier.rows == carrier.count)):
        return attend(q, k, v).flatten(-2) if _is_moderate(q, k, v, scale) else None
    scope = {capture: scope[capture] for capture in block_of(node).captures} | {parts.token: carrier}
    needed = [parts.body, parts.condition, parts.weight]
    scope.update(zip(needed, evaluator.evaluate(needed, scope), strict=True))
    scope[parts.score] = q.new_zeros(1, 1, 1)
    return _weighted(attend, q, k, v, scale, attrs.evolve(evaluator.clauses(node, scope), score=None))


def _pays(q: Tensor, k: Tensor, v: Tensor, masked: int, lower: torch.dtype | None) -> bool:
    """Whether PyTorch's attention is the better choice. `masked` is the number of queries that need a mask."""
    batch, width = batch_of([q, k, v]), max(q.shape[-1], v.shape[-1])
    if masked and batch * masked * k.shape[1] > 16 * tile_entries(q.device):
        return False
    pairs = batch * q.shape[1] * k.shape[1]
    is_small = isinstance(pairs, int) and pairs < _MANY_PAIRS
    if q.device.type == "cpu":
        return width > _NARROW or is_small
    if q.dtype == torch.float64:  # for which none of PyTorch's kernels has linear memory
        return False
    # Several heads, and the low precision of autocast, are PyTorch's strength.
    is_ours = width <= _NARROW_ON_A_CARD and q.shape[2] == 1 and lower is None and not is_small
    return not is_ours or card.card_of(q.device) is None


def _reach(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """No score is larger."""
    q, k = (torch.linalg.vector_norm(x.detach(), dim=-1).amax() for x in (q, k))
    return q * k * scale


def _is_moderate(q: Tensor, k: Tensor, v: Tensor, scale: float) -> bool:
    return not may_look() or (_reach(q, k, scale).item() <= _LARGEST_SCORE and is_tame(v))


def _weighted(
    attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, scale: float, clauses: Clauses
) -> Tensor | None:
    """q, k and v are (batch, rows, heads, width)."""
    counts, faulty = counting(attrs.evolve(clauses, horizon=None))
    if may_look() and (faulty.any() or (clauses.horizon is not None and clauses.horizon.isnan().any())):
        return None
    masses, counts = log_masses(clauses, counts)[:, 0], counts[:, 0]
    sound = ~q.isnan().any(-1)  # a padded row is often NaN, and needn't hold the others up
    sound = sound | q.isinf().any(-1) if may_look() else q.isfinite().all(-1)
    q, k, v = kept(sound, q), kept(counts, k), kept(counts, v)
    if not _is_moderate(q, k, v, scale):
        return None
    if masses.requires_grad or not surely(counts & (masses == 0)):
        floor = masses.detach().amin(-1, keepdim=True) - _UNDERFLOW
        floor = floor - 2 * scale * math.prod(x.detach().norm(dim=-1).amax((1, 2))[:, None] for x in (q, k))
        masses = torch.where(counts, masses, floor) / scale
        q, k = _extended(q, q.new_ones(1, 1)), _extended(k, masses)
    occupied = counts.any(-1, keepdim=True)
    if clauses.horizon is not None:
        first = kept(counts, clauses.positions[:, 0].detach(), math.inf).amin(-1, keepdim=True)
        occupied = occupied & (first <= clauses.horizon[..., 0])
    result = kept(sound, attend(q, k, v), math.nan).flatten(-2)
    return finished(result, occupied, ~faulty.any(-1), clauses)


def _extended(vectors: Tensor, numbers: Tensor) -> Tensor:
    lead = (batch_of([vectors, numbers]), max(vectors.shape[1], numbers.shape[1]), vectors.shape[2])
    return torch.cat([vectors.expand(*lead, -1), numbers[..., None, None].expand(*lead, 1)], -1)


def _masked(
    q: Tensor, k: Tensor, v: Tensor, scale: float, carrier: Carrier, horizon: Tensor | None, is_causal: bool
) -> Tensor:
    """Attention over the tokens up to each query's horizon. If it `is_causal`, the first queries are the tokens."""
    # The kernels with linear memory want one width, and on accelerators an aligned one.
    values, count = v.shape[-1], carrier.count
    width = max(q.shape[-1], values)
    width += 0 if q.device.type == "cpu" else -width % 8
    batch = batch_of([q, k, v] if horizon is None else [q, k, v, horizon, carrier.positions])
    queries = q.shape[1] if horizon is None or q.shape[1] != 1 else horizon.shape[1]

    def laid_out(x: Tensor, rows: int) -> Tensor:
        x = x if x.shape[-1] == width else functional.pad(x, (0, width - x.shape[-1]))
        x = x if x.stride(-1) == 1 else x.contiguous()
        return (x if x.shape[:2] == (batch, rows) else x.expand(batch, rows, -1, -1)).transpose(1, 2)

    q, k, v = laid_out(q, queries), laid_out(k, count), laid_out(v, count)
    if horizon is None or (is_causal and queries == count):
        result = functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=scale)
    else:
        first, positions = is_causal * count, carrier.positions[:, :count]
        # An empty row is dropped later, but must be finite.
        horizon = horizon.expand(-1, queries)[:, first:].maximum(positions.amin(-1, keepdim=True))
        mask = positions[:, None, None, :] <= horizon[:, None, :, None]
        result = functional.scaled_dot_product_attention(q[:, :, first:], k, v, attn_mask=mask, scale=scale)
        if is_causal:
            own = functional.scaled_dot_product_attention(q[:, :, :first], k, v, is_causal=True, scale=scale)
            result = torch.cat([own, result], 2)
    return (result if values == width else result[..., :values]).transpose(1, 2)


class Twice(torch.autograd.Function):
    """Passes on a result whose backward pass has no derivative itself, as that of PyTorch's attention hasn't.

    If one is asked for, the gradient goes through `again`, which computes the same from the tensors.
    """

    @staticmethod
    def forward(context: Any, again: Callable[[Sequence[Tensor]], Tensor], result: Tensor, *tensors: Tensor) -> Tensor:
        context.again = again
        context.save_for_backward(*tensors)
        return result.view_as(result)

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[2:]
        if not torch.is_grad_enabled():
            return None, *given, *[None] * len(wanted)
        tensors = [tensor.view_as(tensor) for tensor in context.saved_tensors]
        leaves = [tensor for tensor, is_wanted in zip(tensors, wanted, strict=True) if is_wanted]
        result = context.again(tensors)
        found = iter(pulled_back([result], leaves, [given[0].sum_to_size(result.shape)], True))
        return None, None, *[next(found) if is_wanted else None for is_wanted in wanted]
