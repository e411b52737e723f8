"""A separable mean in one pass over the tokens. Under a causal mask that is a prefix sum, in order of position."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dia_runtime.backends.numpy.separable import masses_of, pays, sifted
from dia_runtime.ir.array_forms import Array, Namespace, faulted, flat
from dia_runtime.ir.node import ABSENT, Node, carrier_of
from dia_runtime.ir.plan import plan_of
from dia_runtime.ir.size import known
from dia_runtime.ir.sums import long_product, long_sum, may_look, surely
from dia_runtime.values import Scope, deepened

_BLOCK = 128  # sums restart this often, so that rounding doesn't grow with n
_LEAST_AMOUNT = 1e-280


def factored_mean(evaluator: Any, node: Node, scope: Scope) -> Array | None:
    """A separable mean, in one pass over the tokens. None if it doesn't separate, or if pairs are cheaper."""
    plan, xp = plan_of(node), evaluator.xp
    parts, carrier = plan.parts, scope[carrier_of(node)]
    if not plan.is_separable or not pays(node, carrier.count):
        return None
    factors = [plan.attention_of(piece) or (piece.whole,) for piece in plan.pieces]
    needed = [*parts.clauses, *[factor for group in factors for factor in group]]
    values = dict(zip(needed, evaluator.evaluate(needed, {**scope, parts.token: carrier}), strict=True))

    def along(part: Node) -> Array:
        value = deepened(values[part], part, 2)[:, 0, : carrier.count]
        return xp.broadcast_to(value, (len(value), carrier.count, *known(part.shape)))

    masses = masses_of(xp, parts, carrier, along)
    horizon = None if parts.horizon is ABSENT else xp.asarray(values[parts.horizon], dtype=xp.float64)
    broken_clauses = masses.faulty
    if horizon is not None:  # a very light token is lost beside the heaviest, which an early query doesn't see
        is_lost = masses.counts & ~masses.faulty & (masses.amounts < _LEAST_AMOUNT)
        if may_look(xp) and is_lost.any():
            return None
        broken_clauses = broken_clauses | is_lost
    order = _Everything(xp) if horizon is None else _Order(xp, carrier.positions[:, : carrier.count], horizon)
    amounts, sums = masses.amounts[..., None], []
    for group in factors:
        value, faults = sifted(xp, flat(along(group[-1]), group[-1].shape), masses.counts)
        if len(group) == 1:
            total = order.sums(amounts * value)
        else:
            query, lost = sifted(xp, deepened(values[group[0]], group[0], 1), None)
            key, broken = sifted(xp, along(group[1]), masses.counts)
            total = order.attended(query, amounts * key, value)
            total = total if lost is None else faulted(xp, total, ~lost.any(-1))
            total = total if broken is None else faulted(xp, total, ~order.meets(broken.any(-1)[..., None])[..., 0])
        sums.append(total if faults is None else xp.where(order.meets(faults), math.nan, total))
    mass = order.sums(amounts)
    leading = xp.broadcast_shapes(*[tuple(total.shape[:2]) for total in sums])
    sums = [xp.broadcast_to(total, (*leading, total.shape[2])) for total in sums]
    # The faults stand aside, so that no NaN meets the gradient of the mass.
    total, faults = sifted(xp, xp.concatenate(sums, axis=-1) if len(sums) > 1 else sums[0], None)
    mean = total / xp.where(mass > 0, mass, 1)
    mean = mean if faults is None else xp.where(faults, math.nan, mean)
    if not surely(xp, mass > 0):
        otherwise = math.nan
        if parts.otherwise is not ABSENT:
            otherwise = flat(deepened(values[parts.otherwise], parts.otherwise, 1), parts.otherwise.shape)
        mean = xp.where(mass > 0, mean, otherwise)
    if not surely(xp, ~broken_clauses):
        mean = xp.where(order.meets(broken_clauses[..., None]), math.nan, mean)
    mean = mean if horizon is None else faulted(xp, mean, horizon == horizon)
    return evaluator.cast(mean.reshape(*mean.shape[:2], *node.shape), node.precision)


class _Everything:
    """The tokens as a query without a mask sees them. Arrays are (batch, rows, width)."""

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp

    def sums(self, terms: Array) -> Array:
        """For each query, the sum over the tokens that it sees."""
        return long_sum(self.xp, terms, 1)[:, None]

    def meets(self, marks: Array) -> Array:
        """For each query, whether it sees a marked token."""
        return self.sums(self.xp.asarray(marks, dtype=self.xp.float64)) > 0

    def attended(self, queries: Array, keys: Array, values: Array) -> Array:
        """For each query, Σ dot(query, key) · value. The keys are float64, as the sums are."""
        queries, values = (self.xp.asarray(part, dtype=keys.dtype) for part in (queries, values))
        return queries @ long_product(self.xp, self.xp.swapaxes(keys, -1, -2), values)


class _Order(_Everything):
    """Tokens and queries in one sequence, each query after the tokens that it sees."""

    def __init__(self, xp: Namespace, positions: Array, horizons: Array) -> None:
        self.xp, self.count = xp, positions.shape[1]
        batch = max(len(positions), len(horizons))
        times = [xp.broadcast_to(part, (batch, part.shape[1])) for part in (positions, horizons)]
        self.sequence = xp.argsort(xp.concatenate(times, axis=1), stable=True)
        self.places = xp.argsort(self.sequence, stable=True)[:, self.count :]  # of the queries
        self.seen = self._taken(xp.cumsum(self.sequence < self.count, 1), self.places)
        self.tokens = None if surely(xp, positions[:, 1:] >= positions[:, :-1]) else xp.argsort(positions, stable=True)

    def _taken(self, values: Array, rows: Array) -> Array:
        if len(rows) == 1:
            return np.take(values, rows[0], axis=1) if self.xp is np else values[:, rows[0]]
        return values[self.xp.arange(len(values))[:, None], rows]

    def _padded(self, values: Array, before: int, after: int) -> Array:
        xp, zero = self.xp, self.xp.zeros_like(values[:, :1])
        ends = [xp.broadcast_to(zero, (len(values), rows, *values.shape[2:])) for rows in (before, after)]
        return xp.concatenate([ends[0], values, ends[1]], axis=1)

    def _blocks(self, values: Array, size: int) -> Array:
        return self._padded(values, 0, -values.shape[1] % size).reshape(len(values), -1, size, values.shape[2])

    def _before_each(self, totals: Array) -> Array:
        return self._prefixes(totals.reshape(*totals.shape[:2], -1))[:, : totals.shape[1]].reshape(totals.shape)

    def _prefixes(self, terms: Array) -> Array:
        """The sums of the first 0, 1, 2, … terms, and perhaps some more."""
        terms = self._padded(terms, 1, 0)
        if terms.shape[1] <= _BLOCK:
            return self.xp.cumsum(terms, 1)
        within = self.xp.cumsum(self._blocks(terms, _BLOCK), 2)
        return (within + self._before_each(within[:, :, -1])[:, :, None]).reshape(len(terms), -1, terms.shape[2])

    def sums(self, terms: Array) -> Array:
        return self._taken(self._prefixes(terms if self.tokens is None else self._taken(terms, self.tokens)), self.seen)

    def attended(self, queries: Array, keys: Array, values: Array) -> Array:
        """Earlier blocks come as one matrix, Σ outer(key, value); its own, pair by pair."""
        xp, asked = self.xp, self.places.shape[1]
        size = min(256, max(16, math.isqrt(keys.shape[2] * values.shape[2])))
        queries = xp.broadcast_to(queries, (len(queries), asked, queries.shape[2]))
        queries, keys, values = (
            self._blocks(self._taken(self._padded(xp.asarray(part, dtype=xp.float64), *ends), self.sequence), size)
            for part, ends in ((queries, (self.count, 0)), (keys, (0, asked)), (values, (0, asked)))
        )
        keys, earlier = xp.swapaxes(keys, -1, -2), xp.arange(size)[:, None] > xp.arange(size)
        total = queries @ self._before_each(keys @ values) + xp.where(earlier, queries @ keys, 0) @ values
        return self._taken(total.reshape(len(total), -1, total.shape[-1]), self.places)
