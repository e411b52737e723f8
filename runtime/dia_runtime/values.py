"""How values are laid out.

A node's value has a batch axis, then an axis for each token level below its depth, then its shape. An
axis that it doesn't vary over may have length 1. A table has one more axis, its rows, before its shape.
A carrier's value, which is also that of its tokens, is a `Carrier`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Kind, Node
from dia_runtime.state import Measure, State

Scope: TypeAlias = dict[Node, Any]


@attrs.frozen(eq=False)
class Carrier:
    """Normalised `weights` (batch, tokens) and `positions` (batch, rows), in float64. The last rows are queries.

    `first` is the number of the first token, which is above 0 for a stream's new tokens. Queries that go on without
    their context are the tokens of a carrier of their own, which says that they `are_queries`.
    """

    weights: Array
    positions: Array
    first: int = attrs.field(default=0, kw_only=True)
    are_queries: bool = attrs.field(default=False, kw_only=True)

    @property
    def count(self) -> int:
        return self.weights.shape[1]  # type: ignore[no-any-return]  # `int` would fix a traced size

    @property
    def rows(self) -> int:
        return self.positions.shape[1]  # type: ignore[no-any-return]

    def name_of(self, row: int) -> str:
        if self.are_queries:
            return f"query {row}"
        return f"token {self.first + row}" if row < self.count else f"query {row - self.count}"

    def faulty(self, table: Array) -> Array:
        """Which rows (batch, rows) of a NumPy table aren't finite, and aren't padding."""
        is_real = np.ones((len(self.weights), self.rows), bool)
        is_real[:, : self.count] = self.weights != 0
        return ~np.isfinite(table).all(axis=-1) & is_real

    @staticmethod
    def of_measure(measure: Measure) -> Carrier:
        return Carrier(measure.weights[None], measure.positions[None])

    @staticmethod
    def of_state(state: State) -> Carrier:
        if state.query is None:
            return Carrier.of_measure(state.context)
        positions = state.query_positions
        if positions is None:  # then no result reads them
            positions = np.zeros(state.query.shape[:-1])
        return Carrier(
            state.context.weights[None], np.concatenate([state.context.positions, positions.reshape(-1)])[None]
        )


def deepened(value: Array, node: Node, depth: int) -> Array:
    """The node's value with token axes up to `depth`."""
    if node.depth >= depth:
        return value
    return value.reshape(*value.shape[: 1 + node.depth], *[1] * (depth - node.depth), *value.shape[1 + node.depth :])


def cut(value: Any, node: Node, level: int, start: int, stop: int) -> Any:
    """The part of the node's value for some of the rows of the token at `level`."""
    if node.kind in (Kind.CARRIER, Kind.TOKEN) or node.depth <= level or value.shape[1 + level] == 1:
        return value
    return value[(slice(None),) * (1 + level) + (slice(start, stop),)]


def converted(value: Any, convert: Callable[[Array], Array]) -> Any:
    """A value or an input, with each of its arrays converted."""
    if isinstance(value, Carrier):
        return Carrier(
            convert(value.weights), convert(value.positions), first=value.first, are_queries=value.are_queries
        )
    return tuple(converted(part, convert) for part in value) if isinstance(value, tuple) else convert(value)
