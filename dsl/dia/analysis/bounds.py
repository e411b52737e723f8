"""What is known of a value in two runs on nearby states: how large it is, and how far apart its two copies are.

Arrays are measured by the Euclidean norm of their entries. Any bound may be infinite, and 0 · ∞ is 0.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import Shape, entries

ROW, MEAN = "row", "mean"
Owner: TypeAlias = Node | str
"""A token, a table's own ROW, or the MEAN over a measure's tokens."""


class Gap(NamedTuple):
    """The distance between the two copies of a point: the `owner`'s, in the table that `origin` stands for."""

    origin: object
    owner: object


Slopes: TypeAlias = Mapping[Gap, float]
"""The two copies of a value are at most Σ slope · gap apart."""

INPUT = "input"
QUERY, TRANSPORT = Gap(INPUT, ROW), Gap(INPUT, MEAN)  # |x − x'|, and W₁(μ, μ')


def times(a: float, b: float) -> float:
    """The product of two bounds. One that underflows stays positive, since an infinite one may follow."""
    if a == 0 or b == 0:
        return 0.0
    return math.inf if math.isnan(a * b) else max(a * b, sys.float_info.min)


def summed(*parts: tuple[float, Slopes]) -> Slopes:
    total: dict[Gap, float] = {}
    for factor, slopes in parts:
        for gap, slope in slopes.items() if factor else ():
            total[gap] = total.get(gap, 0.0) + times(factor, slope)
    return total


def side_by_side(*parts: Slopes) -> Slopes:
    """The slopes of an array made of these parts, by Minkowski's inequality."""
    return {gap: math.hypot(*[part.get(gap, 0.0) for part in parts]) for part in parts for gap in part}


def handed(slopes: Slopes, old: Owner, new: Owner) -> Slopes:
    return summed(*[(slope, {Gap(gap.origin, new) if gap.owner is old else gap: 1.0}) for gap, slope in slopes.items()])


def count(shape: Shape) -> float:
    """How many entries there are, at most."""
    number = entries(shape)
    return number if isinstance(number, int) else math.inf


def gain(coefficient: Array) -> float:
    """The operator norm of a number or a matrix."""
    largest = float(np.abs(coefficient).max())
    if not math.isfinite(largest):
        return math.inf
    if not np.ndim(coefficient) or largest == 0:
        return largest
    wide = (coefficient if len(coefficient) <= len(coefficient.T) else coefficient.T) / largest
    return largest * math.sqrt(np.linalg.eigvalsh(wide @ wide.T)[-1])  # several times faster than an SVD


@attrs.frozen
class Atom:
    """A quantity known only by its bounds. Equal atoms are one quantity, for the same tokens, and so can cancel."""

    identity: object
    owners: tuple[Owner, ...]
    radius: float = attrs.field(eq=False)
    slopes: Slopes = attrs.field(eq=False)

    def handed(self, old: Owner, new: Owner) -> Atom:
        owners = tuple(new if owner is old else owner for owner in self.owners)
        return Atom(self.identity, owners, self.radius, handed(self.slopes, old, new))


@attrs.frozen(eq=False, slots=False)
class Bound:
    """The value is Σ coefficient · atom + offset, flattened. A coefficient is a number or a matrix.

    An offset that is a number fills the shape. Apart from that form, the value is known to have a norm of at most
    `cap` and at least `hole`, and entries between `floor` and `ceiling`. It is orthogonal to the vector `across`.
    """

    shape: Shape
    terms: Mapping[Atom, Array]
    offset: Array = 0.0
    cap: float = math.inf
    floor: float = -math.inf
    ceiling: float = math.inf
    hole: float = 0.0
    across: Bound | None = None

    @functools.cached_property
    def _gains(self) -> list[tuple[float, Atom]]:
        return [(gain(coefficient), atom) for atom, coefficient in self.terms.items()]

    @functools.cached_property
    def slopes(self) -> Slopes:
        return summed(*[(factor, atom.slopes) for factor, atom in self._gains])

    @functools.cached_property
    def _spread(self) -> float:
        """How far the value can be from its offset."""
        return sum((times(factor, atom.radius) for factor, atom in self._gains), 0.0)

    @functools.cached_property
    def radius(self) -> float:
        root = math.sqrt(count(self.shape))
        offset = times(1 if np.ndim(self.offset) else root, float(np.linalg.norm(self.offset)))
        by_entries = times(root, max(abs(self.floor), abs(self.ceiling)))
        return float(np.nanmin([self.cap, self._spread + offset, by_entries]))

    @functools.cached_property
    def least(self) -> float:
        """No norm is smaller."""
        return float(np.nanmax([self.hole, np.linalg.norm(self.offset) - self._spread]))

    @functools.cached_property
    def low(self) -> float:
        return float(np.nanmax([self.floor, -self.radius, np.min(self.offset) - self._spread]))

    @functools.cached_property
    def high(self) -> float:
        return float(np.nanmin([self.ceiling, self.radius, np.max(self.offset) + self._spread]))

    @property
    def largest(self) -> float:
        """The largest that an entry can be, in absolute value."""
        return max(abs(self.low), abs(self.high))

    @property
    def owners(self) -> tuple[Owner, ...]:
        return tuple(dict.fromkeys(owner for atom in self.terms for owner in atom.owners if owner is not MEAN))

    def value(self) -> Array | None:
        """The value itself, where it is known. A number may stand for an array that it fills."""
        if self.terms:
            return None
        return np.reshape(self.offset, self.shape) if np.ndim(self.offset) else np.float64(self.offset)

    def within(self, low: float, high: float, radius: float = math.inf) -> Bound:
        floor, ceiling = float(np.fmax(self.floor, low)), float(np.fmin(self.ceiling, high))
        return attrs.evolve(self, cap=min(self.cap, radius), floor=floor, ceiling=ceiling)

    def beyond(self, least: float) -> Bound:
        return attrs.evolve(self, hole=float(np.fmax(self.hole, min(least, self.radius)))) if least > 0 else self

    def is_across(self, other: Bound) -> bool:
        return self.across is not None and bool(ratio_of(other, self.across))

    def handed(self, old: Owner, new: Owner) -> Bound:
        """The same function of another token. If `new` is MEAN, its mean over the tokens, which has the same bounds."""
        terms = _gathered((atom.handed(old, new), coefficient) for atom, coefficient in self.terms.items())
        if new is MEAN:
            return attrs.evolve(self, terms=terms, hole=0.0, across=None)
        return attrs.evolve(self, terms=terms, across=self.across and self.across.handed(old, new))

    def split(self, owner: Owner) -> tuple[Bound, Bound]:
        """The part that varies over the owner, and the rest."""
        varying = {atom: coefficient for atom, coefficient in self.terms.items() if owner in atom.owners}
        rest = {atom: coefficient for atom, coefficient in self.terms.items() if atom not in varying}
        if not rest and not np.any(self.offset):
            return self, Bound(self.shape, {})
        return Bound(self.shape, varying), Bound(self.shape, rest, self.offset)

    def as_atom(self, shape: Shape | None = None) -> Bound:
        """Forgets the form. So it also bounds any choice or rearrangement of the entries, in another `shape`."""
        atom = opaque(self.shape if shape is None else shape, [self], self.radius, self.slopes)
        return atom.within(self.low, self.high).beyond(self.least if shape is None else 0)


def exact(value: Array) -> Bound:
    if not np.isfinite(value).all():
        return opaque(np.shape(value), [], math.inf, {})
    return Bound(np.shape(value), {}, np.ravel(value) if np.ndim(value) else float(value))


def opaque(shape: Shape, sources: Iterable[Bound], radius: float, slopes: Slopes, *owners: Owner) -> Bound:
    """A new quantity, which varies over the `owners` and over all that its sources do."""
    varied = tuple(dict.fromkeys([*owners, *[owner for source in sources for owner in source.owners]]))
    return Bound(shape, {Atom(object(), varied, radius, slopes): 1.0})


def unknown(shape: Shape, sources: list[Bound]) -> Bound:
    """Any function of the sources."""
    return opaque(shape, sources, math.inf, summed(*[(math.inf, source.slopes) for source in sources]))


def scaled(factor: float, bound: Bound) -> Bound:
    if factor == 0:
        return Bound(bound.shape, {})
    terms = {atom: factor * coefficient for atom, coefficient in bound.terms.items()}
    low, high = sorted([factor * bound.low, factor * bound.high])
    cap, hole = times(abs(factor), bound.radius), abs(factor) * bound.hole
    return Bound(bound.shape, terms, factor * bound.offset, cap, low, high, hole, bound.across)


def transformed(matrix: Array, bound: Bound, shape: Shape) -> Bound:
    terms = {atom: np.dot(matrix, coefficient) for atom, coefficient in bound.terms.items()}
    offset = matrix @ np.broadcast_to(bound.offset, matrix.shape[1])
    is_injective = bound.hole > 0 and len(matrix) >= len(matrix.T) and np.isfinite(matrix).all()
    least = np.linalg.svdvals(matrix)[-1] * bound.hole if is_injective else 0
    return Bound(shape, terms, offset, times(gain(matrix), bound.radius)).beyond(least)


def added(a: Bound, b: Bound) -> Bound:
    """Of equal shapes."""
    terms = _gathered([*a.terms.items(), *b.terms.items()])
    if a.is_across(b) or b.is_across(a):
        cap, least = math.hypot(a.radius, b.radius), math.hypot(a.least, b.least)
    else:
        cap, least = a.radius + b.radius, max(a.least - b.radius, b.least - a.radius)
    across = a.across if a.across and b.is_across(a.across) else None
    total = Bound(a.shape, terms, a.offset + b.offset, cap, across=across)
    return total.within(a.low + b.low, a.high + b.high).beyond(least)


def filled(bound: Bound, shape: Shape) -> Bound:
    """A number repeated to a shape; an array as it is."""
    if bound.shape or not shape:
        return bound
    if not bound.terms:
        return Bound(shape, {}, float(np.ravel(bound.offset)[0]))
    root = math.sqrt(count(shape))
    repeated = opaque(shape, [bound], times(root, bound.radius), summed((root, bound.slopes)))
    return repeated.within(bound.low, bound.high)


def either(a: Bound, b: Bound, deciding: list[Bound]) -> Bound:
    """One of two values of equal shapes, by a choice that can jump where any of the `deciding` values varies."""
    slopes = {gap: max(a.slopes.get(gap, 0.0), b.slopes.get(gap, 0.0)) for gap in {*a.slopes, *b.slopes}}
    slopes.update(unknown((), deciding).slopes)
    chosen = opaque(a.shape, [a, b, *deciding], max(a.radius, b.radius), slopes)
    return chosen.within(min(a.low, b.low), max(a.high, b.high)).beyond(min(a.least, b.least))


def ratio_of(a: Bound, b: Bound) -> float | None:
    """|c|, if a is c · b for a number c."""
    if a.shape != b.shape or not a.terms or a.terms.keys() != b.terms.keys():
        return None
    pairs = [(a.terms[atom], b.terms[atom]) for atom in a.terms] + [np.broadcast_arrays(a.offset, b.offset)]
    if any(np.shape(left) != np.shape(right) for left, right in pairs):
        return None
    left, right = (np.concatenate([np.ravel(part) for part in side]) for side in zip(*pairs, strict=True))
    ratio = float(left @ right / (right @ right))
    return abs(ratio) if np.allclose(left, ratio * right, rtol=1e-14, atol=0) else None


def _gathered(terms: Iterable[tuple[Atom, Array]]) -> dict[Atom, Array]:
    total: dict[Atom, Array] = {}
    for atom, coefficient in terms:
        other = total.get(atom)
        if other is None:
            total[atom] = coefficient
        elif np.ndim(other) == np.ndim(coefficient):
            total[atom] = other + coefficient
        else:
            number, matrix = sorted([other, coefficient], key=np.ndim)
            total[atom] = matrix + number * np.eye(len(matrix))
    return {atom: coefficient for atom, coefficient in total.items() if np.any(coefficient)}
