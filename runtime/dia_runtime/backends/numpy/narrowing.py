"""A quantile of more values than memory should hold, which are made again for each pass.

The bits of a float sort as a whole number does. Each pass weighs the values by their next 16 bits, and keeps to the
group in which the shares reach the fraction, until that group is small enough to sort.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from dia_runtime.backends.numpy.integrals import Clauses, counting
from dia_runtime.backends.numpy.ranking import slack_of
from dia_runtime.ir.array_forms import Array

MOST_KEPT = 2**22  # values
_DIGIT = 16  # bits
_SIGN = np.uint64(2**63)

Tiles: TypeAlias = Callable[[], Iterator[Clauses]]
"""Makes the clauses of one run and one query, a few tokens at a time."""


def quantile_in_passes(tiles: Tiles) -> Array:
    """The entries, in a row."""
    first = next(tiles())
    entries = math.prod(first.body.shape[first.weights.ndim :])
    return np.array([_Entry(tiles, first, entry).quantile() for entry in range(entries)])


class _Entry:
    def __init__(self, tiles: Tiles, first: Clauses, entry: int) -> None:
        self.tiles, self.first, self.entry, self.is_faulty = tiles, first, entry, False
        self.histogram, self.group = functools.cache(self._histogram), functools.cache(self._group)
        self.heaviest = None
        if any(part is not None for part in (first.weight, first.score, first.log_weights)):
            self.heaviest = max(_logarithms(each, counting(each)[0]).max(initial=-math.inf) for each in tiles())

    def quantile(self) -> float:
        fraction, otherwise = np.asarray(self.first.fraction).item(), self.first.otherwise
        masses, sizes = self.histogram(0, 64)
        if self.is_faulty or not 0 <= fraction <= 1:
            return math.nan
        if not sizes.any():
            return math.nan if otherwise is None else float(otherwise.flat[self.entry % otherwise.size])
        mass, slack = masses.sum() * fraction if fraction < 1 else math.inf, slack_of(np, self.first)
        return self._reaching(mass * (1 - slack)) / 2 + self._reaching(mass * (1 + slack)) / 2

    def _reaching(self, mass: float) -> float:
        """The least value at which the masses add up to that, or else the largest."""
        prefix = 0
        for rest in range(64, 0, -_DIGIT):
            masses, sizes = self.histogram(prefix, rest)
            (digits,) = sizes.nonzero()
            digit = int(digits[_crossing(masses[digits], mass)])
            prefix, mass = (prefix << _DIGIT) + digit, mass - masses[:digit].sum()
            if sizes[digit] <= MOST_KEPT:
                keys, masses = self.group(prefix, rest - _DIGIT)
                return _value(keys[_crossing(masses, mass)])
        return _value(np.uint64(prefix))

    def _histogram(self, prefix: int, rest: int) -> tuple[Array, Array]:
        """The mass and the count for each next digit, among the keys that are the prefix and `rest` more bits."""
        masses, sizes = np.zeros(2**_DIGIT), np.zeros(2**_DIGIT, np.int64)
        for keys, amounts in self._pass(prefix, rest):
            digits = (keys >> np.uint64(rest - _DIGIT)).astype(np.uint16)
            masses += np.bincount(digits, amounts, 2**_DIGIT)
            sizes += np.bincount(digits, None, 2**_DIGIT)
        return masses, sizes

    def _group(self, prefix: int, rest: int) -> tuple[Array, Array]:
        keys, masses = map(np.concatenate, zip(*self._pass(prefix, rest), strict=True))
        rows = np.argsort(keys)
        return keys[rows], masses[rows]

    def _pass(self, prefix: int, rest: int) -> Iterator[tuple[Array, Array]]:
        for clauses in self.tiles():
            counts, faulty = counting(clauses)
            values = clauses.body.reshape(*counts.shape, -1)[..., self.entry][counts].astype(np.float64, copy=False)
            self.is_faulty |= bool(faulty.any() or np.isnan(values).any())
            if self.heaviest is None:
                masses = clauses.weights[counts]
            else:
                masses = np.exp(_logarithms(clauses, counts) - self.heaviest)
            bits = values.view(np.uint64)
            keys = bits ^ ((values.view(np.int64) >> 63).view(np.uint64) | _SIGN)
            inside = keys >> np.uint64(rest) == prefix if rest < 64 else slice(None)
            yield keys[inside], masses[inside]


def _logarithms(clauses: Clauses, counts: Array) -> Array:
    factors = [np.log(part[counts], dtype=np.float64) for part in (clauses.weights, clauses.weight) if part is not None]
    return sum(factors) + sum(part[counts] for part in (clauses.log_weights, clauses.score) if part is not None)


def _crossing(masses: Array, mass: float) -> int:
    return min(int(np.searchsorted(np.cumsum(masses), mass)), len(masses) - 1)


def _value(key: Array) -> float:
    return float(np.array(key ^ _SIGN if key >= _SIGN else ~key).view(np.float64))
