"""A mean of the tokens' own values under a dot-product softmax, by `scaled_dot_product_attention`.

The score is brought to the form q · k. The weights, and whatever else belongs to the token alone, become one
more coordinate of k: unlike a mask, that has a gradient, and takes no n × n array in a causal map.
"""

from __future__ import annotations

import math
from typing import TypeAlias

import attrs
import torch
from torch import Tensor
from torch.nn import functional

from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.numpy.integrals import Clauses, counting
from dia_runtime.backends.torch.gradients import absorbing, kept, magnitude
from dia_runtime.backends.torch.integrals import finished, is_tame, log_masses
from dia_runtime.backends.torch.tiles import Tiling, in_tiles, tile_entries
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import Integral, Node, carrier_of
from dia_runtime.ir.plan import plan_of
from dia_runtime.values import Scope, deepened

_LARGEST_SCORE = 1e4  # past this, rounding in the kernel starts to swallow the weights and to spoil the gradient
_UNDERFLOW = 800  # exp(−800) is 0

_Factors: TypeAlias = tuple[Tensor, Tensor]
"""q (batch, queries, 1, r) and k (batch, 1, rows, r), whose dot product is a number."""


def attention(evaluator: Evaluator, node: Node, scope: Scope) -> Tensor | None:
    """The integral, or None if it holds a fault or a number that is too large for the kernel."""
    parts = Integral.of(node)
    scope = {capture: scope[capture] for capture in block_of(node).captures}
    carrier = scope[parts.token] = scope[carrier_of(parts.token)]
    factors: dict[Node, _Factors] = {}
    for inner in block_of(node).inner:
        if plan_of(node).is_paired(inner):
            factors[inner] = _factored(evaluator, inner, node, scope, factors)
        else:
            scope[inner] = evaluator.compute(inner, scope)
    q, k = factors[parts.score]
    scope[parts.score] = q.new_zeros(1, 1, 1)
    clauses = attrs.evolve(evaluator.clauses(node, scope), score=None)
    if clauses.body.dtype == torch.float64 and clauses.body.device.type != "cpu":  # no kernel has linear memory
        return None
    return _attended(q[:, :, 0], k[:, 0, : carrier.count], clauses)


def _factored(evaluator: Evaluator, node: Node, integral: Node, scope: Scope, known: dict[Node, _Factors]) -> _Factors:
    """For a vector, these are the factors of its sum."""

    def alone(part: Node) -> _Factors:
        value = evaluator.cast(deepened(scope[part], part, 2), integral.precision)
        value, one = value if part.shape else value[..., None], value.new_ones(1, 1, 1, 1)
        return (one, value) if Integral.of(integral).token in part.free else (value, one)

    sides = [known[part] if part in known else alone(part) for part in node.args]
    (q, k), (other_q, other_k) = sides[0], sides[-1]
    match node.op:
        case ops.SUM:
            return q, k
        case ops.NEGATIVE:
            return -q, k
        case ops.ADD | ops.SUBTRACT:
            return _joined(q, other_q if node.op is ops.ADD else -other_q), _joined(k, other_k)
    operation = torch.divide if node.op is ops.DIVIDE else torch.multiply
    if node.op is not ops.DIVIDE and not any(part in known for part in node.args):
        return (other_q, k) if Integral.of(integral).token in node.args[0].free else (q, other_k)
    return absorbing(operation, q, other_q), absorbing(operation, k, other_k)


def _joined(a: Tensor, b: Tensor) -> Tensor:
    lead = [max(lengths) for lengths in zip(a.shape[:-1], b.shape[:-1], strict=True)]
    return torch.cat([a.expand(*lead, -1), b.expand(*lead, -1)], -1)


def _attended(q: Tensor, k: Tensor, clauses: Clauses) -> Tensor | None:
    """q is (batch, queries, r), and k (batch, tokens, r)."""
    counts, faulty = counting(attrs.evolve(clauses, horizon=None))
    if faulty.any() or (clauses.horizon is not None and clauses.horizon.isnan().any()):
        return None
    masses, counts, shape = log_masses(clauses, counts)[:, 0], counts[:, 0], clauses.body.shape[3:]
    v = clauses.body.reshape(len(clauses.body), -1, math.prod(shape))
    sound = q.isinf().any(-1) | ~q.isnan().any(-1)  # a padded row is often NaN, and needn't hold the others up
    q, k, v = kept(sound, q), kept(counts, k), kept(counts, v)
    reach = magnitude(q.detach().norm(dim=-1)) * magnitude(k.detach().norm(dim=-1))
    if not (reach <= _LARGEST_SCORE and is_tame(v)):
        return None
    if masses.requires_grad or masses.any() or not counts.all():
        masses = kept(counts, masses, -(magnitude(masses) + 2 * reach + _UNDERFLOW))
        q, k = _joined(q, q.new_ones(1, 1, 1)), _joined(k, masses[..., None])

    positions = clauses.positions[:, 0].detach()
    occupied = counts.any(-1, keepdim=True)
    horizon = None if clauses.horizon is None else clauses.horizon[..., 0].detach()
    if horizon is not None:
        occupied = occupied & (kept(counts, positions, math.inf).amin(-1, keepdim=True) <= horizon)
    result = _masked(q, k, v, positions, horizon)[..., : v.shape[-1]]
    return finished(result.reshape(*result.shape[:2], *shape), occupied, sound | ~occupied, clauses)


def _masked(q: Tensor, k: Tensor, v: Tensor, positions: Tensor, horizon: Tensor | None) -> Tensor:
    """Attention over the tokens up to each query's horizon, with zeros after the values' own coordinates."""
    # The kernels with linear memory want one width, and on accelerators an aligned one.
    width, count = max(q.shape[-1], v.shape[-1]), positions.shape[1]
    width += 0 if q.device.type == "cpu" else -width % 8
    batch = max(len(part) for part in (q, k, v, positions, horizon) if part is not None)
    queries = max(part.shape[1] for part in (q, horizon) if part is not None)
    q, k, v = [
        functional.pad(part, (0, width - part.shape[-1])).contiguous().expand(batch, rows, -1)
        for part, rows in ((q, queries), (k, count), (v, count))
    ]
    if horizon is None:
        return _kernel(q, k, v)
    horizon, pieces = horizon.expand(-1, queries), []
    if queries >= count and (horizon[:, :count] == positions).all() and (positions.diff() > 0).all():
        pieces.append(_kernel(q[:, :count], k, v, causal=True))
        q, horizon = q[:, count:], horizon[:, count:]
    if q.shape[1]:
        horizon = horizon.maximum(positions.amin(-1, keepdim=True))  # an empty row is dropped later, but must be finite
        size = max(1, 8 * tile_entries(q.device) // (batch * count))  # only the mask is that large
        tiling = Tiling(_up_to, tuple(q.shape), 1, size, (True, False, False, False, True))
        pieces.append(in_tiles(tiling, (q, k, v, positions, horizon)))
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)


def _up_to(q: Tensor, k: Tensor, v: Tensor, positions: Tensor, horizon: Tensor) -> Tensor:
    return _kernel(q, k, v, positions[:, None, None, :] <= horizon[:, None, :, None])


def _kernel(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
    heads = q[:, None], k[:, None], v[:, None]
    return functional.scaled_dot_product_attention(*heads, attn_mask=mask, is_causal=causal, scale=1.0)[:, 0]
