"""A `joint` integral: the tuples of its tokens are laid end to end, as if they were the tokens of one measure.

They are made in tiles, a few rows of the first token at a time. Of those, `top` keeps only its candidates, and a
quantile over very many is found in passes, so that memory doesn't grow with the count of tuples.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from dia_runtime import progress
from dia_runtime.backends.numpy.integrals import Clauses
from dia_runtime.backends.numpy.narrowing import MOST_KEPT, quantile_in_passes
from dia_runtime.backends.numpy.ranking import BY_TOKEN, among, needed, with_top
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import ABSENT, Joint, Kind, Node, Reduction, carrier_of, level
from dia_runtime.ir.size import known
from dia_runtime.ir.sums import may_look, surely
from dia_runtime.values import Scope, converted, cut, deepened

_TILE_ENTRIES = 2**18
_LEAST_PRODUCT = 1e-280


def joint(evaluator: Any, node: Node, scope: Scope) -> Array:
    """Its block's captures are in scope. Runs of a batch and queries go apart where they are too much together."""
    tuples, xp = _Tuples(evaluator, node, scope), evaluator.xp
    members = math.prod(tuples.lengths)
    if members == 1 or members * tuples.count * tuples.width <= MOST_KEPT:
        return tuples.integral()
    axis, length = max(enumerate(tuples.lengths), key=lambda entry: entry[1])

    def part(start: int, stop: int) -> Array:
        def of_batch(array: Array) -> Array:
            return array[start:stop] if len(array) > 1 else array

        some = {
            capture: cut(value, capture, axis - 1, start, stop) if axis else converted(value, of_batch)
            for capture, value in tuples.captures.items()
        }
        lengths = [stop - start if k == axis else other for k, other in enumerate(tuples.lengths)]
        return xp.broadcast_to(joint(evaluator, node, some), (*lengths, *known(node.shape)))

    return xp.concatenate([part(0, length // 2), part(length // 2, length)], axis=axis)


class _Tuples:
    """`lengths` are those of the axes before the first token's: the batch, and any queries."""

    def __init__(self, evaluator: Any, node: Node, scope: Scope) -> None:
        self.evaluator, self.xp, self.node, self.joint = evaluator, evaluator.xp, node, Joint.of(node)
        self.parts, self.depth, block = self.joint.parts, level(self.joint.tokens[0]), block_of(node)
        self.captures = {capture: scope[capture] for capture in block.captures if capture is not ABSENT}
        self.carriers = [scope[carrier_of(token)] for token in self.joint.tokens]
        self.count = math.prod(carrier.count for carrier in self.carriers)
        self.width = max(
            [math.prod(known(inner.shape)) for inner in (node, *block.inner) if self._is_mixed(inner)] or [1]
        )
        leading = [
            value.weights.shape[:1] if capture.kind in (Kind.CARRIER, Kind.TOKEN) else value.shape[: 1 + capture.depth]
            for capture, value in self.captures.items()
        ]
        self.lengths = [max(shape[k] if k < len(shape) else 1 for shape in leading) for k in range(1 + self.depth)]

    def _is_mixed(self, node: Node) -> bool:
        """Whether it varies over the first token and another, and so is computed tile by tile."""
        first, *others = self.joint.tokens
        return first in node.free and not node.free.isdisjoint(others)

    @functools.cached_property
    def _scope(self) -> Scope:
        """All that is too small for tiles."""
        scope = {**self.captures, ABSENT: None, **dict(zip(self.joint.tokens, self.carriers, strict=True))}
        for inner in block_of(self.node).inner:
            if not self._is_mixed(inner):
                scope[inner] = self.evaluator.compute(inner, scope)
        return scope

    @functools.cached_property
    def _may_underflow(self) -> bool:
        """Whether the weights of a tuple's tokens may have a product that is too small for float64."""
        least = _LEAST_PRODUCT ** (1 / len(self.carriers))
        return not all(surely(self.xp, (each.weights == 0) | (each.weights > least)) for each in self.carriers)

    def integral(self) -> Array:
        if self.parts.key is not ABSENT:
            candidates = [self._candidates(*tile) for tile in self._tiles()]
            key = self.xp.concatenate([key for _, key in candidates], axis=-1)
            clauses = self.evaluator.with_top(self._joined([each for each, _ in candidates]), self._top(), key)
            return self.evaluator.reduced(self.node, clauses)
        if self.node.attribute is Reduction.COUNT:
            return sum(self.evaluator.reduced(self.node, clauses) for clauses, _ in self._tiles())
        if self.count > MOST_KEPT and self.xp is np and self.parts.order is ABSENT:
            result = quantile_in_passes(lambda: (clauses for clauses, _ in self._tiles()))
            return self.evaluator.cast(result.reshape(*self.lengths, *known(self.node.shape)), self.node.precision)
        return self.evaluator.reduced(self.node, self._joined([self._candidates(*tile)[0] for tile in self._tiles()]))

    def _top(self) -> Array:
        return self._outside(self.parts.top)[..., None]

    def _outside(self, part: Node) -> Array:
        return deepened(self._scope[part], part, self.depth)

    def _candidates(self, clauses: Clauses, key: Array) -> tuple[Clauses, Array]:
        """The tuples that meet the condition and are at the top of their own tile, or are faulty."""
        if not may_look(self.xp) or (key is None and clauses.condition is None):
            return clauses, key
        is_kept = needed(clauses if key is None else with_top(self.xp, clauses, self._top(), key))
        return among(clauses, is_kept), None if key is None else key[..., is_kept]

    def _joined(self, tiles: Sequence[Clauses]) -> Clauses:
        names = [name for name in BY_TOKEN if getattr(tiles[0], name) is not None and len(tiles) > 1]
        parts = {name: self.xp.concatenate([getattr(x, name) for x in tiles], axis=1 + self.depth) for name in names}
        return attrs.evolve(tiles[0], **parts)

    def _tiles(self) -> Iterator[tuple[Clauses, Array]]:
        """The clauses and the key, for all the tuples that start in some rows."""
        count = self.carriers[0].count
        rows = max(1, _TILE_ENTRIES // (math.prod(self.lengths) * (self.count // count) * self.width))
        for start in progress.counted("an integral", range(0, count, rows)):
            yield self._tile(start, min(start + rows, count))

    def _tile(self, start: int, stop: int) -> tuple[Clauses, Array]:
        xp, parts, depth, (first, *others) = self.xp, self.parts, self.depth, self.joint.tokens
        scope = {x: cut(value, x, depth, start, stop) if first in x.free else value for x, value in self._scope.items()}
        for inner in filter(self._is_mixed, block_of(self.node).inner):
            scope[inner] = self.evaluator.compute(inner, scope)
        rows = [slice(start, stop), *[slice(carrier.count) for carrier in self.carriers[1:]]]
        sizes, axes = [stop - start, *[carrier.count for carrier in self.carriers[1:]]], 1 + depth + len(rows)

        def by_token(part: Node) -> Array:
            return deepened(scope[part], part, axes - 1)[(slice(None),) * (2 + depth) + tuple(rows[1:])]

        def of_carrier(values: Array, k: int) -> Array:
            return values[:, rows[k]].reshape(len(values), *[1] * (depth + k), -1, *[1] * (len(others) - k))

        def laid_out(value: Array) -> Array:
            shape = value.shape[axes:]
            return xp.broadcast_to(value, (*self.lengths, *sizes, *shape)).reshape(*self.lengths, -1, *shape)

        def clause(part: Node) -> Array:
            return None if part is ABSENT else laid_out(by_token(part))

        def valued(part: Node) -> Array:
            return None if part is ABSENT else self.evaluator.cast(clause(part), self.node.precision)

        weights: Array = 1.0
        logarithms: Array = 0.0
        for k, (carrier, horizon) in enumerate(zip(self.carriers, self.joint.horizons, strict=True)):
            factor = of_carrier(carrier.weights / xp.amax(carrier.weights, axis=-1, keepdims=True), k)
            if self._may_underflow:
                logarithms = logarithms + xp.log(xp.where(factor > 0, factor, 1))
                factor = xp.where(factor > 0, 1, factor)
            weights = weights * factor
            if horizon is not ABSENT:
                limit, positions = by_token(horizon), of_carrier(carrier.positions, k)
                weights = xp.where(limit == limit, xp.where(positions > limit, 0, weights), math.nan)
        otherwise = None
        if parts.otherwise is not ABSENT:
            otherwise = self.evaluator.cast(self._outside(parts.otherwise), self.node.precision)
            otherwise = otherwise.reshape(*otherwise.shape, *[1] * (len(self.node.shape) - len(parts.otherwise.shape)))
        fraction = None if parts.fraction is ABSENT else self._outside(parts.fraction)[..., None]
        weighing = clause(parts.condition), clause(parts.weight), valued(parts.score)
        clauses = Clauses(
            laid_out(weights), None, valued(parts.body), None, *weighing, otherwise, fraction, clause(parts.order)
        )
        if self._may_underflow:
            clauses = attrs.evolve(clauses, log_weights=laid_out(logarithms))
        return clauses, clause(parts.key)
