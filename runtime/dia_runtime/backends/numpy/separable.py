"""When a mean is taken without an array of pairs, and what the two methods share: `factoring.py` and `moments.py`.

Both take faults out before any arithmetic and put them back at the end, so that none reaches another result, or a
gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import attrs

from dia_runtime.backends.numpy.integrals import Clauses, counting, scaled
from dia_runtime.ir.array_forms import Array, Namespace
from dia_runtime.ir.node import ABSENT, Integral, Node, carrier_of
from dia_runtime.ir.plan import Reach, is_moment, plan_of
from dia_runtime.ir.size import known
from dia_runtime.ir.sums import surely
from dia_runtime.values import Carrier, Scope

# Up to these sizes a kernel over all pairs, or all entries, is quicker.
_KERNEL_TOKENS = 1024
_KERNEL_ENTRIES = 2**16
_KERNEL_PAIRS = 2**21
_NARROW = 16
_FEW_TOKENS = 128  # up to which even arrays of all pairs are as quick


def pays(node: Node, count: int) -> bool:
    """Whether a separable mean over this many tokens is less work in one pass than pair by pair."""
    plan = plan_of(node)
    factors = filter(None, map(plan.attention_of, plan.pieces))
    # The matrix Σ outer(key, value) costs as much as the pairs among so many tokens.
    widths = [min(known((*key.shape, *value.shape))) for _, key, value in factors]
    return count > max([_FEW_TOKENS, *widths])


def outgrow_kernels(means: Iterable[Node], scope: Scope, sources: dict[Node, Node]) -> bool:
    """Whether one of these separable means and moments has so many tokens that it should be left to arrays."""
    return any(_outgrows(node, scope[sources[carrier_of(node)]].count) for node in means)


def _outgrows(node: Node, count: int) -> bool:
    entries = math.prod(known(node.shape))
    if is_moment(node):
        return entries > _NARROW and count * entries > _KERNEL_ENTRIES
    is_causal = plan_of(node).reach is Reach.CAUSAL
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
    otherwise = None if parts.otherwise is ABSENT else math.nan  # only whether there is one matters
    counts, faulty = counting(Clauses(carrier.weights, None, None, None, condition, weight, score, otherwise))
    usable = counts & ~faulty
    amounts = scaled(xp, xp.where(usable, carrier.weights, 0))
    if weight is not None:
        amounts = scaled(xp, amounts * xp.where(usable, weight, 0))
    if score is not None:
        top = xp.amax(xp.where(usable, score, -math.inf), axis=-1, keepdims=True)
        shifted = xp.asarray(xp.where(usable, score - xp.where(xp.isfinite(top), top, 0), 0), dtype=xp.float64)
        amounts = scaled(xp, amounts * xp.exp(shifted))
    return Masses(amounts, counts, faulty)


def sifted(xp: Namespace, values: Array, counts: Array | None) -> tuple[Array, Array | None]:
    """The values (batch, tokens, width) with 0 for each fault, and where a token that counts had one, if any did."""
    finite = xp.isfinite(values)
    if surely(xp, finite):
        return values, None
    return xp.where(finite, values, 0), ~finite if counts is None else ~finite & counts[..., None]
