"""An `ode` node as one system of points, over a fraction of its range that runs from 0 to 1 for the whole batch."""

from __future__ import annotations

import copy
import functools
import math

import numpy as np

from dia_runtime.executor import Executor
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import ABSENT, Kind, Loop, Node, bound, carrier_of, level, tokens
from dia_runtime.ir.size import known
from dia_runtime.ir.walk import ordered
from dia_runtime.values import Carrier, Scope, converted

_EPSILON = float(np.finfo(np.float64).eps)
_TINY = 1e-320


class System:
    """Its points are (batch, rows, width) in float64: the rows of the first state, then those of the second.

    Two masks (batch, rows) say which stand still: the `idle` and the `lost` (faults). Idle are the rows of an empty
    range and, but for `with_padding`, the `padding`: tokens of zero weight.
    """

    def __init__(self, evaluator: Executor, node: Node, scope: Scope) -> None:
        self.evaluator, self.node, self.scope, self.parts = evaluator, node, scope, Loop.of(node)
        self._given = evaluator, scope
        self.reads_depth = any(self.parts.step in update.free for update in self.parts.updates)
        batch = max(_batch_of(scope[capture]) for capture in block_of(node).captures if capture is not ABSENT)
        self.start, self.stop = (
            np.broadcast_to(scope[end].astype(np.float64), batch) for end in (self.parts.start, self.parts.stop)
        )
        self.has_range = np.isfinite(self.stop - self.start)
        self.span = np.where(self.has_range, self.stop - self.start, 0)
        self.extent = float(np.abs(self.span).max())
        # How many of its own lengths the range is from depth 0. Far out, as on a clock, the depth has few digits left.
        self._offset = np.nan_to_num(np.abs(self.start / self.span), posinf=0)[:, None, None] * self.reads_depth
        self._is_late = _EPSILON * self._offset.max() > evaluator.settings.rtol / 100 and self._offset.max() > 100
        self._unit = 1 / max(1.0, self.extent)  # the shortest time scale in sight, as a fraction
        self._shapes = [(batch, *self._axes(state), *known(state.shape)) for state in self.parts.states]
        self.first_rows = math.prod(self._shapes[0][1:-1])

        initial = self._stacked(evaluator.started(node, scope), batch)
        weights = np.concatenate(list(map(self._weights, self.parts.states, self._shapes)), axis=1)
        self.padding = weights == 0
        self.lost = ~(np.isfinite(initial).all(-1) & self.has_range[:, None])
        self.idle = self.padding | (self.span == 0)[:, None]
        self.initial = np.where(np.isfinite(initial), initial, 0)

        # The rows that others may read, and whose rounding errors so reach them.
        self.is_source = weights > 0
        if len(self.parts.states) > 1:
            self.is_source[:, self.first_rows :] = False
        # The rows whose fault is sure to be an error. A query's may never be read, nor a table's beside a point.
        self._is_vital = (weights > 0) & (node in evaluator.settings.fatal)
        if len(self.parts.states) > 1:
            self._is_vital[:, : self.first_rows] = False

    def with_padding(self) -> System:
        """The same system from its start, in which the padding moves too."""
        system = System(self._given[0], self.node, self._given[1])
        system.idle = np.broadcast_to((self.span == 0)[:, None], self.lost.shape)
        return system

    @functools.cached_property
    def reads_tokens(self) -> bool:
        """Whether a row's velocity may depend on another row."""
        state = self.parts.states[0]
        return state.kind is Kind.TABLE and any(
            variable.op is ops.TOKEN and carrier_of(variable) is carrier_of(state)
            for node in ordered(self.parts.updates)
            if state in node.free and node.op is not ops.TABLE
            for variable in bound(node)
        )

    def widen(self) -> None:
        """Computes the velocity in float64 from now on: in long steps, the rounding of float32 would swamp the path."""
        if self.evaluator.dtype != np.float64:
            self.evaluator = copy.copy(self.evaluator)
            self.evaluator.dtype = np.dtype(np.float64)
            self.scope = {node: converted(value, _widened) for node, value in self.scope.items()}

    def result(self, points: Array) -> Array:
        """The ode's value, in the precision of the run."""
        return self.states(points)[-1].astype(self._given[0].dtype, copy=False)

    def lose(self, rows: Array) -> None:
        """A vital row takes its whole run with it: following each of the others to its own end could take minutes."""
        self.lost |= rows | ((rows & self._is_vital).any(-1, keepdims=True) & ~self.idle)

    def depth(self, fraction: float) -> Array:
        return self.stop if fraction == 1 else self.start + fraction * self.span

    def resolution(self, fraction: float) -> Array:
        """The least change of the fraction (batch, 1, 1) that is worth telling apart, given the depth's rounding."""
        return _EPSILON * (16 * (fraction + 1e-8 * self._unit) + 2 * self._offset) + _TINY

    def scale_depth(self, velocity: Array) -> None:
        """Refines the resolution near the start, for points that move by their own size in a tiny part of the range."""
        times = np.abs(self.initial / velocity / self.span[:, None, None])
        self._unit = float(times[times > 0].min(initial=self._unit))

    def by_row(self, node: Node, value: Array) -> Array:
        """A node's numbers for each row (batch, rows). Rows that it doesn't tell apart all get its largest."""
        state = self.parts.states[-1]
        rows = {build.token(carrier_of(state))} if state.kind is Kind.TABLE else tokens(state)
        if len(self.parts.states) == 1 and tokens(node) == rows:
            return np.broadcast_to(value, self._shapes[0][:-1]).reshape(self.lost.shape)
        return value.reshape(len(value), -1).max(-1, keepdims=True)

    def states(self, points: Array) -> list[Array]:
        """The points as the evaluator takes them. Lost rows are NaN, except that padding goes to the origin."""
        points = points.astype(self.evaluator.dtype)
        if self.lost.any():
            np.copyto(points, np.where(self.padding, 0, np.nan)[..., None], where=self.lost[..., None])
        parts = points[:, : self.first_rows], points[:, self.first_rows :]
        return [
            np.ascontiguousarray(part[..., : shape[-1]]).reshape(len(points), *shape[1:])
            for part, shape in zip(parts, self._shapes, strict=False)
        ]

    def velocity(self, fraction: float, points: Array) -> Array:
        depth = self.depth(fraction)
        velocity = self._velocity(self.evaluator, depth, points)
        if not np.isfinite(velocity).all() and (careful := self.evaluator.careful()) is not self.evaluator:
            velocity = self._velocity(careful, depth, points)
        if self._is_late:  # the exact depth lies between this one and the next that a float can hold
            rest = fraction * self.span - (depth - self.start)
            other = np.nextafter(depth, np.copysign(np.inf, rest)).clip(*np.sort([self.start, self.stop], axis=0))
            share = np.where(other == depth, 0, rest / (other - depth))[:, None, None]
            velocity += share * (self._velocity(self.evaluator, other, points) - velocity)
        return velocity

    def velocities(self, fraction: float, clouds: Array) -> Array:
        """For many sets of points, along a first axis. Those of a single run go as one batch."""
        if len(self.span) > 1:
            return np.array([self.velocity(fraction, points) for points in clouds])
        return self.velocity(fraction, clouds[:, 0])[:, None]

    def _velocity(self, evaluator: Executor, depth: Array, points: Array) -> Array:
        updates = evaluator.updates(self.node, self.scope, np.array(depth), self.states(points))
        velocity = self._stacked(updates, len(points))
        if (standing := self.idle | self.lost).any():
            np.copyto(velocity, 0, where=standing[..., None])
        return velocity

    def _stacked(self, states: list[Array], batch: int) -> Array:
        rows = sum(math.prod(shape[1:-1]) for shape in self._shapes)
        stacked = np.zeros((batch, rows, max(shape[-1] for shape in self._shapes)))
        parts = stacked[:, : self.first_rows], stacked[:, self.first_rows :]
        for part, state, shape in zip(parts, states, self._shapes, strict=False):
            whole = state if state.shape == (batch, *shape[1:]) else np.broadcast_to(state, (batch, *shape[1:]))
            part[..., : shape[-1]] = whole.reshape(batch, -1, shape[-1])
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


def _widened(value: Array) -> Array:
    return value.astype(np.float64) if getattr(value, "dtype", None) == np.float32 else value


def _batch_of(value: Array | Carrier) -> int:
    return max(len(value.weights), len(value.positions)) if isinstance(value, Carrier) else len(value)
