"""An integral, from its clauses' values. The tokens lie along `axis`, the last before the body's shape."""

from __future__ import annotations

import math

import attrs
import numpy as np

from dia_runtime.ir.array_forms import Array, Namespace, faulted
from dia_runtime.ir.node import Reduction
from dia_runtime.ir.sums import long_product, long_sum
from dia_runtime.values import Carrier


@attrs.frozen
class Clauses:
    """`weights`, `positions` and `horizon` are float64. A clause that isn't there is None.

    `top` is part of the condition. `log_weights` is the logarithm of a further factor of the weights, which is too
    small for float64.
    """

    weights: Array
    positions: Array
    body: Array
    horizon: Array | None
    condition: Array | None
    weight: Array | None
    score: Array | None
    otherwise: Array | None
    fraction: Array | None = None
    order: Array | None = None
    log_weights: Array | None = None


def counting(clauses: Clauses) -> tuple[Array, Array]:
    """Which tokens count, and which of those have a faulty clause."""
    counts, faulty = clauses.weights != 0, clauses.weights != clauses.weights
    if clauses.horizon is not None:
        counts = counts & ~(clauses.positions > clauses.horizon)
        faulty = faulty | (clauses.horizon != clauses.horizon)
    if clauses.condition is not None:
        counts = counts & (clauses.condition != 0)
        faulty = faulty | (clauses.condition != clauses.condition)
    if clauses.weight is not None:
        counts = counts & (clauses.weight != 0)
        faulty = faulty | ~((clauses.weight >= 0) & (clauses.weight < math.inf))
    if clauses.score is not None:
        passing, counts = counts, counts & (clauses.score != -math.inf)
        faulty = faulty | ~(clauses.score < math.inf)
        if clauses.otherwise is not None:  # a −∞ that is meant has become a condition, so these are overflows
            overflowed = passing & ~counts.any(-1)[..., None]
            counts, faulty = counts | overflowed, faulty | overflowed
    return counts, counts & faulty


def integrate(xp: Namespace, reduction: Reduction, clauses: Clauses) -> Array:
    body, axis = clauses.body, clauses.weights.ndim - 1
    counts, faulty = counting(clauses)

    def spread(value: Array) -> Array:
        return value.reshape(*value.shape, *[1] * (body.ndim - axis - 1))

    if reduction is Reduction.MAX:
        result = xp.amax(xp.where(spread(counts), body, -math.inf), axis=axis)
    elif reduction is Reduction.MIN:
        result = xp.amin(xp.where(spread(counts), body, math.inf), axis=axis)
    elif reduction is Reduction.LOGMEANEXP:
        logarithms = _logarithms(xp, clauses, counts)
        terms = xp.where(spread(counts), body + spread(logarithms), -math.inf)
        result = _logsumexp(xp, terms, axis) - spread(_logsumexp(xp, logarithms, axis))
    else:
        shares = shares_of(xp, clauses, counts)
        if not xp.isfinite(body).all():
            body = xp.where(spread(counts), body, 0)
        total = xp.sum(shares, axis=-1)
        result = weighted_sum(xp, shares, body) / spread(total)
        if xp.isinf(result).any():  # the sum may have overflowed where the mean doesn't
            result = weighted_sum(xp, shares / total[..., None], body)
    empty = ~counts.any(-1)
    if empty.any():
        result = xp.where(spread(empty), math.nan if clauses.otherwise is None else clauses.otherwise, result)
    return faulted(xp, result, ~faulty.any(-1))


def weighed(xp: Namespace, carrier: Carrier, weight: Array, score: Array) -> Carrier:
    """The carrier with the shares that two tables give its tokens. Shares that are no measure become NaN."""
    weight, score = (xp.asarray(table[:, : carrier.count], dtype=xp.float64) for table in (weight, score))
    counts, faulty = counting(Clauses(carrier.weights, None, None, None, None, weight, score, None))
    usable = counts & ~faulty
    weights, weight, score = (xp.where(usable, part, 1) for part in (carrier.weights, weight, score))
    shares = xp.exp(_logarithms(xp, Clauses(weights, None, weights, None, None, weight, score, None), usable))
    shares = xp.where(usable, xp.clip(shares, np.finfo(np.float64).tiny, None), 0)  # a token that counts stays
    total = xp.sum(shares, axis=-1, keepdims=True)
    sound = counts.any(-1) & ~faulty.any(-1)
    return Carrier(faulted(xp, shares / xp.where(total > 0, total, 1), sound), carrier.positions)


def _masses(xp: Namespace, clauses: Clauses, counts: Array) -> Array:
    """w · W, with the largest that counts near 1, so that tiny weights survive float32."""
    masses = xp.where(counts, clauses.weights, 0)
    if clauses.weight is not None:
        masses = xp.where(counts, scaled(xp, masses) * clauses.weight, 0)
    return scaled(xp, masses)


def scaled(xp: Namespace, masses: Array) -> Array:
    """Divided by the largest along the last axis."""
    largest = xp.amax(masses, axis=-1)[..., None]
    return masses / xp.where(largest > 0, largest, 1)


def _logarithms(xp: Namespace, clauses: Clauses, counts: Array) -> Array:
    """The logarithm of each token's share, at most 0, and −∞ where it doesn't count."""
    logarithms = xp.log(scaled(xp, clauses.weights))
    if clauses.log_weights is not None:
        logarithms = _shifted(xp, xp.where(counts, logarithms + clauses.log_weights, -math.inf))
    if clauses.weight is not None:  # the product w · W may underflow, and a score may make up for that
        logarithms = logarithms + xp.log(xp.asarray(clauses.weight, dtype=xp.float64))
        logarithms = _shifted(xp, xp.where(counts, logarithms, -math.inf))
    logarithms = xp.asarray(logarithms, dtype=clauses.body.dtype)
    if clauses.score is not None:  # shifted first, or a huge score would swallow the weight
        logarithms = logarithms + _shifted(xp, xp.where(counts, clauses.score, -math.inf))
    return _shifted(xp, xp.where(counts, logarithms, -math.inf))


def _shifted(xp: Namespace, terms: Array) -> Array:
    return terms - _largest(xp, terms, -1)


def _largest(xp: Namespace, terms: Array, axis: int) -> Array:
    largest = xp.amax(terms, axis=axis, keepdims=True)
    return xp.where(xp.isfinite(largest), largest, 0)


def shares_of(xp: Namespace, clauses: Clauses, counts: Array) -> Array:
    if clauses.score is not None or clauses.log_weights is not None:
        return xp.exp(_logarithms(xp, clauses, counts))
    return xp.asarray(_masses(xp, clauses, counts), dtype=clauses.body.dtype)


def _logsumexp(xp: Namespace, terms: Array, axis: int) -> Array:
    largest = _largest(xp, terms, axis)
    return xp.log(long_sum(xp, xp.exp(terms - largest), axis)) + xp.sum(largest, axis=axis)


def weighted_sum(xp: Namespace, shares: Array, body: Array) -> Array:
    axis = shares.ndim - 1
    columns = body.reshape(*body.shape[: axis + 1], -1)
    columns = xp.broadcast_to(columns, (*columns.shape[:axis], shares.shape[-1], columns.shape[-1]))
    if columns.shape[axis - 1] == 1:  # the body is the token's alone
        total = long_product(xp, shares, columns[..., 0, :, :])
    else:
        total = long_product(xp, shares[..., None, :], columns)[..., 0, :]
    return total.reshape(*total.shape[:-1], *body.shape[axis + 1 :])
