"""Which means need no array of pairs, and what their two methods share: `factoring.py` and `moments.py`.

Both take faults out before any arithmetic and put them back at the end, so that none reaches another result, or a
gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import attrs

from dia_runtime.backends.numpy.integrals import Clauses, counting
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array, Namespace
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction, carrier_of, level, tokens
from dia_runtime.ir.size import known
from dia_runtime.values import Carrier, Scope

FACTORED = "factored"  # the attribute of an `outer` that is only ever the body of a mean, and so is never made

# Up to these sizes a kernel over all pairs, or all entries, is quicker.
_KERNEL_TOKENS = 1024
_KERNEL_ENTRIES = 2**16
_KERNEL_PAIRS = 2**21
_NARROW = 16
_FEW_TOKENS = 128  # up to which even arrays of all pairs are as quick


def is_moment(node: Node) -> bool:
    return node.op is ops.INTEGRAL and node.args[1].op is ops.OUTER and node.args[1].attribute == FACTORED


def is_own(node: Node, token: Node) -> bool:
    """Whether it varies over no other token."""
    return tokens(node) <= {token}


def attention_factors(node: Node, token: Node) -> tuple[Node, Node, Node] | None:
    """The query, the key and the value of dot(u(x), k(y)) * v(y)."""
    if node.op is not ops.MULTIPLY or len(node.shape) != 1:
        return None
    score, value = sorted(node.args, key=lambda factor: len(factor.shape))
    if score.op is not ops.MATMUL or score.shape or not is_own(value, token):
        return None
    query, key = sorted(score.args, key=lambda factor: token in factor.free)
    return (query, key, value) if token not in query.free and is_own(key, token) else None


def pieces(parts: Integral) -> tuple[Node, ...]:
    """The bodies of the means that were merged into this one."""
    is_merged = parts.body.op is ops.CONCAT and not is_own(parts.body, parts.token)
    return parts.body.args if is_merged else (parts.body,)


def is_separable(node: Node) -> bool:
    """Whether it is a pairwise mean that one pass over the tokens gives."""
    if not is_pairwise(node) or node.attribute is not Reduction.MEAN or level(node.args[0]) != 1:
        return False
    parts = Integral.of(node)
    token = parts.token
    is_causal = parts.horizon is not ABSENT
    if is_causal and (token in parts.horizon.free or not parts.horizon.depth or parts.score is not ABSENT):
        return False
    bodies = all(is_own(piece, token) or attention_factors(piece, token) for piece in pieces(parts))
    return bodies and all(is_own(clause, token) for clause in (token, parts.condition, parts.weight, parts.score))


def pays(node: Node, count: int) -> bool:
    """Whether a separable mean over this many tokens is less work in one pass than pair by pair."""
    parts = Integral.of(node)
    factors = filter(None, (attention_factors(piece, parts.token) for piece in pieces(parts)))
    # The matrix Σ outer(key, value) costs as much as the pairs among so many tokens.
    widths = [min(known((*key.shape, *value.shape))) for _, key, value in factors]
    return count > max([_FEW_TOKENS, *widths])


def outgrow_kernels(means: Iterable[Node], scope: Scope, sources: dict[Node, Node]) -> bool:
    """Whether one of these separable means and moments has so many tokens that it should be left to arrays."""
    return any(_outgrows(node, scope[sources[carrier_of(node.args[0])]].count) for node in means)


def _outgrows(node: Node, count: int) -> bool:
    entries = math.prod(known(node.shape))
    if is_moment(node):
        return entries > _NARROW and count * entries > _KERNEL_ENTRIES
    is_causal = Integral.of(node).horizon is not ABSENT
    return pays(node, count) and (count > _KERNEL_TOKENS or (not is_causal and count**2 * entries > _KERNEL_PAIRS))


@attrs.frozen
class Masses:
    """All (batch, tokens). `amounts` are float64, at most 1, and 0 for a token that isn't usable."""

    amounts: Array
    counts: Array
    faulty: Array


def masses_of(xp: Namespace, parts: Integral, carrier: Carrier, along: Callable[[Node], Array]) -> Masses:
    """`along` gives a clause's values, (batch, tokens). The horizon is left to the caller."""
    condition, weight, score = (None if part is ABSENT else along(part) for part in parts.weighing)
    counts, faulty = counting(Clauses(carrier.weights, None, None, None, condition, weight, score, None))
    usable = counts & ~faulty
    amounts = _scaled(xp, xp.where(usable, carrier.weights, 0))
    if weight is not None:
        amounts = _scaled(xp, amounts * xp.where(usable, weight, 0))
    if score is not None:
        top = xp.amax(xp.where(usable, score, -math.inf), axis=-1, keepdims=True)
        shifted = xp.asarray(xp.where(usable, score - xp.where(xp.isfinite(top), top, 0), 0), dtype=xp.float64)
        amounts = _scaled(xp, amounts * xp.exp(shifted))
    return Masses(amounts, counts, faulty)


def _scaled(xp: Namespace, amounts: Array) -> Array:
    largest = xp.amax(amounts, axis=-1, keepdims=True)
    return amounts / xp.where(largest > 0, largest, 1)


def sifted(xp: Namespace, values: Array, counts: Array | None) -> tuple[Array, Array | None]:
    """The values (batch, tokens, width) with 0 for each fault, and where a token that counts had one, if any did."""
    finite = xp.isfinite(values)
    if finite.all():
        return values, None
    return xp.where(finite, values, 0), ~finite if counts is None else ~finite & counts[..., None]
