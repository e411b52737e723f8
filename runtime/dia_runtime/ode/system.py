"""An `ode` node as one system of points, over a fraction of its range that runs from 0 to 1 for the whole batch."""

from __future__ import annotations

import math

import numpy as np

from dia_runtime.executor import Executor
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import ABSENT, Kind, Loop, Node, carrier_of, level, tokens
from dia_runtime.ir.size import known
from dia_runtime.values import Carrier, Scope


class System:
    """Its points are (batch, rows, width) in float64: the rows of the first state, then those of the second.

    Two masks (batch, rows) say which stand still: the `idle` (padding, or an empty range) and the `lost` (faults).
    """

    def __init__(self, evaluator: Executor, node: Node, scope: Scope) -> None:
        self.evaluator, self.node, self.scope, self.parts = evaluator, node, scope, Loop.of(node)
        self.reads_depth = any(self.parts.step in update.free for update in self.parts.updates)
        batch = max(_batch_of(scope[capture]) for capture in block_of(node).captures if capture is not ABSENT)
        self.start, self.stop = (
            np.broadcast_to(scope[end].astype(np.float64), batch) for end in (self.parts.start, self.parts.stop)
        )
        self.span = self.stop - self.start
        self._shapes = [(batch, *self._axes(state), *known(state.shape)) for state in self.parts.states]
        self.first_rows = math.prod(self._shapes[0][1:-1])

        initial = self._stacked(evaluator.started(node, scope))
        weights = np.concatenate(list(map(self._weights, self.parts.states, self._shapes)), axis=1)
        padding = weights == 0
        self.lost = ~(np.isfinite(initial).all(-1) & np.isfinite(self.span)[:, None]) & ~padding
        self.idle = padding | (self.span == 0)[:, None]
        self.initial = np.where(np.isfinite(initial), initial, 0)

        # The rows that others may read, and whose rounding errors so reach them.
        self.is_source = weights > 0
        if len(self.parts.states) > 1:
            self.is_source[:, self.first_rows :] = False
        # The rows whose fault is sure to be an error. A query's may never be read, nor a table's beside a point.
        self._is_vital = (weights > 0) & (node in evaluator.settings.fatal_odes)
        if len(self.parts.states) > 1:
            self._is_vital[:, : self.first_rows] = False

    def lose(self, rows: Array) -> None:
        """A vital row takes its whole run with it: following each of the others to its own end could take minutes."""
        self.lost |= rows | ((rows & self._is_vital).any(-1, keepdims=True) & ~self.idle)

    def depth(self, fraction: float) -> Array:
        return self.stop if fraction == 1 else self.start + fraction * self.span

    def states(self, points: Array) -> list[Array]:
        """The points as the evaluator takes them."""
        points = points.astype(self.evaluator.dtype)
        if self.lost.any():
            points[self.lost] = np.nan
        parts = points[:, : self.first_rows], points[:, self.first_rows :]
        return [
            np.ascontiguousarray(part[..., : shape[-1]]).reshape(shape)
            for part, shape in zip(parts, self._shapes, strict=False)
        ]

    def velocity(self, fraction: float, points: Array) -> Array:
        velocity = self._velocity(self.evaluator, fraction, points)
        if not np.isfinite(velocity).all() and (careful := self.evaluator.careful()) is not self.evaluator:
            return self._velocity(careful, fraction, points)
        return velocity

    def _velocity(self, evaluator: Executor, fraction: float, points: Array) -> Array:
        updates = evaluator.updates(self.node, self.scope, np.array(self.depth(fraction)), self.states(points))
        velocity = self._stacked(updates)
        velocity *= self.span[:, None, None]
        velocity[self.idle | self.lost] = 0
        return velocity

    def _stacked(self, states: list[Array]) -> Array:
        stacked = np.zeros(
            (
                len(self.span),
                sum(math.prod(shape[1:-1]) for shape in self._shapes),
                max(shape[-1] for shape in self._shapes),
            )
        )
        parts = stacked[:, : self.first_rows], stacked[:, self.first_rows :]
        for part, state, shape in zip(parts, states, self._shapes, strict=False):
            whole = state if state.shape == shape else np.broadcast_to(state, shape)
            part[..., : shape[-1]] = whole.reshape(shape[0], -1, shape[-1])
        return stacked

    def _axes(self, state: Node) -> list[int]:
        """The lengths of a state's axes between the batch and its width. A tile has only some of a token's rows."""
        if state.kind is Kind.TABLE:
            return [self.scope[carrier_of(state)].rows]
        lengths = [1] * state.depth
        for capture in block_of(self.node).captures:
            for token in tokens(capture) & tokens(state) if capture.kind is not Kind.TOKEN else ():
                lengths[level(token)] = max(lengths[level(token)], self.scope[capture].shape[1 + level(token)])
        return lengths

    def _weights(self, state: Node, shape: tuple[int, ...]) -> Array:
        """For each row: 0 for padding, NaN for a query, and otherwise 1."""
        weights = np.ones(shape[:-1])
        axes = {1: carrier_of(state)} if state.kind is Kind.TABLE else {1 + level(t): t for t in tokens(state)}
        for axis, owner in axes.items():
            carrier: Carrier = self.scope[owner]
            if carrier.rows == shape[axis]:
                along = np.moveaxis(weights, axis, -1)
                along[..., carrier.count :] = np.where(along[..., carrier.count :] == 0, 0, np.nan)
                unweighted = (carrier.weights == 0).reshape(len(carrier.weights), *[1] * (weights.ndim - 2), -1)
                along[..., : carrier.count] = np.where(unweighted, 0, along[..., : carrier.count])
        return weights.reshape(shape[0], -1)


def _batch_of(value: Array | Carrier) -> int:
    return max(len(value.weights), len(value.positions)) if isinstance(value, Carrier) else len(value)
