"""The `Executor` on arrays. The other two are subclasses that take over some of its methods."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dia_runtime import noise, progress
from dia_runtime.backends.numpy.factoring import factored_mean
from dia_runtime.backends.numpy.integrals import Clauses, integrate, weighed
from dia_runtime.backends.numpy.joint import joint
from dia_runtime.backends.numpy.moments import Outer, moment
from dia_runtime.backends.numpy.ranking import RANKED, among, needed, ranked, with_top
from dia_runtime.executor import LISTENER, Inputs, Stretch
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array, Namespace, faulted, is_whole
from dia_runtime.ir.block import block_of, is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Kind, Loop, Node, Precision, Reduction, carrier_of, level, value_of
from dia_runtime.ir.order import Order, block_order, can_tile, running_order
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.plan import FACTORED, is_moment
from dia_runtime.ir.size import known
from dia_runtime.ir.sums import may_look
from dia_runtime.ir.traits import Primitive
from dia_runtime.progress import Task
from dia_runtime.values import Carrier, Scope, cut, deepened

TILE_ENTRIES = 2**17  # the widest array of a tile stays in cache


class Evaluator:
    xp: Namespace = np

    def __init__(self, dtype: Any, inputs: Inputs, settings: Settings) -> None:
        self.dtype = dtype
        self.inputs = inputs
        self.settings = settings

    def evaluate(self, roots: Sequence[Node], scope: Scope | None = None) -> list[Any]:
        scope = dict(scope or {})
        self.follow(running_order(roots, scope), scope)
        return [scope[root] for root in roots]

    def follow(self, steps: Order, scope: Scope) -> None:
        for node, spent in steps:
            scope[node] = self.compute(node, scope)
            for other in spent:
                del scope[other]

    def stretch(
        self,
        node: Node,
        scope: Scope,
        table: Array,
        ends: tuple[Array, Array],
        task: Task | None,
        observables: tuple[Node, ...] = (),
        stops: Sequence[int] = (),
    ) -> Stretch | None:
        return None

    def careful(self) -> Evaluator:
        return self

    def cast(self, value: Array, precision: Precision) -> Array:
        dtype = self.dtype if precision is Precision.RUN else self.xp.float64
        return value if value.dtype == dtype else self.xp.asarray(value, dtype=dtype)

    def compute(self, node: Node, scope: Scope) -> Any:
        """The node's value, once all that it `needs` is in scope."""
        if isinstance(node.op, Primitive):
            operands = [deepened(scope[argument], argument, node.depth) for argument in node.args]
            operands = [
                x if node.op.operand(k).selects else self.cast(x, node.precision) for k, x in enumerate(operands)
            ]
            if node.op is ops.OUTER and node.attribute == FACTORED:
                return Outer(*operands)
            return self.cast(self.primitive(node.op, node, operands), node.precision)
        args = node.args
        match node.op:
            case ops.CONSTANT:
                return self.xp.asarray(value_of(node)[None])
            case ops.ABSENT:
                return None
            case ops.PARAM:
                return self.cast(
                    self.inputs[node.attribute] if node.attribute in self.inputs else scope[args[0]], node.precision
                )
            case ops.MEMORY:
                return self.inputs[node.attribute][0] if node.attribute in self.inputs else scope[args[0]]
            case ops.POINTS:
                return self.cast(
                    self.inputs[node.attribute][1] if node.attribute in self.inputs else scope[args[1]], node.precision
                )
            case ops.CLOUD:
                return self.cloud(*[self.cast(scope[argument], Precision.CONSTANT) for argument in args])
            case ops.WEIGHED:
                return weighed(self.xp, *[scope[argument] for argument in args])
            case ops.ROWS:
                return deepened(scope[args[1]], args[1], node.depth)
            case ops.TOKEN:
                return scope[args[0]]
            case ops.POSITION:
                positions = scope[args[0]].positions
                return positions.reshape(len(positions), *[1] * level(args[0]), -1)
            case ops.ROW:
                rows = self.xp.arange(scope[args[0]].rows, dtype=self.xp.float64) + scope[args[0]].first
                return rows.reshape(1, *[1] * level(args[0]), -1)
            case ops.SEED:
                return self.inputs[noise.KEY]
            case ops.TAP:
                return self.inputs[LISTENER](node, scope)
            case ops.AT:
                return deepened(scope[args[0]], args[0], level(args[1]))
            case ops.TABLE:
                return self.rows(deepened(scope[args[1]], args[1], 1), scope[args[0]])
            case ops.INTEGRAL if is_moment(node):
                return self.moment(node, scope)
            case ops.INTEGRAL:
                return self.pairwise(node, scope) if is_pairwise(node) else self.integral(node, scope)
            case ops.JOINT:
                return joint(self, node, scope)
            case ops.LOOP:
                return self.loop(node, scope)
            case ops.ODE:
                from dia_runtime.ode import solve

                return solve(self, node, scope)
            case ops.WASSERSTEIN | ops.CLUSTERS:
                return self.cast(self.measured(node, scope), node.precision)
        raise AssertionError(f"{node} can't run")

    def primitive(self, op: Primitive, node: Node, operands: list[Array]) -> Array:
        return op.array(self.xp, node, *operands)

    def measured(self, node: Node, scope: Scope) -> Array:
        from dia_runtime.distances import measured  # which imports SciPy

        return measured(node, scope)

    def rows(self, value: Array, carrier: Carrier) -> Array:
        """The value as a table: one that is the same for all tokens is repeated for each row."""
        if value.shape[1] == carrier.rows:
            return value
        return self.xp.broadcast_to(value, (len(value), carrier.rows, *value.shape[2:]))

    def cloud(self, weights: Array, positions: Array) -> Carrier:
        """The normalised carrier. Negative or all-zero weights become NaN, which every integral passes on."""
        xp = self.xp
        weights = xp.divide(weights, xp.amax(xp.abs(weights), axis=-1, keepdims=True))
        sound = (weights >= 0).all(-1) & xp.isfinite(positions).all(-1)
        return Carrier(faulted(xp, xp.divide(weights, xp.sum(weights, axis=-1, keepdims=True)), sound), positions)

    def clauses(self, node: Node, scope: Scope) -> Clauses:
        parts = Integral.of(node)
        carrier, depth = scope[parts.token], level(parts.token)

        def along_tokens(part: Node, precision: Precision) -> Array | None:
            if part is ABSENT:
                return None
            value = deepened(scope[part], part, depth + 1)
            return self.cast(value[(slice(None),) * (1 + depth) + (slice(carrier.count),)], precision)

        otherwise = None
        if parts.otherwise is not ABSENT:
            otherwise = self.cast(deepened(scope[parts.otherwise], parts.otherwise, depth), node.precision)
            otherwise = otherwise.reshape(*otherwise.shape, *[1] * (len(node.shape) - len(parts.otherwise.shape)))

        def for_all_tokens(part: Node) -> Array:
            return None if part is ABSENT else deepened(scope[part], part, depth + 1)

        clauses = Clauses(
            carrier.weights.reshape(len(carrier.weights), *[1] * depth, -1),
            carrier.positions[:, : carrier.count].reshape(len(carrier.positions), *[1] * depth, -1),
            along_tokens(parts.body, node.precision),
            along_tokens(parts.horizon, Precision.POSITION),
            along_tokens(parts.condition, parts.condition.precision),
            along_tokens(parts.weight, parts.weight.precision),
            along_tokens(parts.score, node.precision),
            otherwise,
            for_all_tokens(parts.fraction),
            along_tokens(parts.order, parts.order.precision),
        )
        if parts.key is ABSENT:
            return clauses
        return self.with_top(clauses, for_all_tokens(parts.top), along_tokens(parts.key, parts.key.precision))

    def with_top(self, clauses: Clauses, top: Array, key: Array) -> Clauses:
        return with_top(self.xp, clauses, top, key)

    def integral(self, node: Node, scope: Scope) -> Array:
        """An integral whose clauses are all in scope."""
        clauses = self.clauses(node, scope)
        if Integral.of(node).key is not ABSENT and node.attribute is not Reduction.LIST and may_look(self.xp):
            clauses = among(clauses, needed(clauses))
        return self.reduced(node, clauses)

    def reduced(self, node: Node, clauses: Clauses) -> Array:
        if node.attribute in RANKED:
            return ranked(self.xp, node, clauses)
        return self.integrate(node.attribute, clauses)

    def integrate(self, reduction: Reduction, clauses: Clauses) -> Array:
        return integrate(self.xp, reduction, clauses)

    def moment(self, node: Node, scope: Scope) -> Array:
        return self.cast(moment(self.xp, node, scope), node.precision)

    def tiling(self, node: Node, scope: Scope, entries: int, unmade: Node | None = None) -> tuple[list[int], int]:
        """The leading axes of a pairwise integral's captures, and how many queries (the last) make a tile."""
        block, token = block_of(node), Integral.of(node).token
        lengths = [1] * (level(token) + 1)
        for capture in block.captures:
            if capture.kind in (Kind.ARRAY, Kind.TRUTH, Kind.TABLE) and capture is not ABSENT:
                for axis, length in enumerate(scope[capture].shape[: 1 + capture.depth]):
                    lengths[axis] = max(lengths[axis], length)
        made = [inner for inner in block.inner if inner.depth > 1 and inner.op is not ops.AT and inner is not unmade]
        paired = [math.prod(known(inner.shape)) for inner in made]
        per_query = math.prod(lengths[:-1]) * scope[carrier_of(token)].rows * max(paired, default=1)
        return lengths, max(1, entries // per_query) if can_tile(node) else lengths[-1]

    def pairwise(self, node: Node, scope: Scope) -> Array:
        """An integral that varies over a query, a few queries at a time. Its block's captures are in scope."""
        if (result := factored_mean(self, node, scope)) is not None:
            return result
        block, outer = block_of(node), level(Integral.of(node).token) - 1
        lengths, queries = self.tiling(node, scope, TILE_ENTRIES)
        tiles = [
            self.tile(
                node,
                {capture: cut(scope[capture], capture, outer, start, start + queries) for capture in block.captures},
            )
            for start in progress.counted("an integral", range(0, lengths[-1], queries))
        ]
        if len(tiles) == 1:
            return tiles[0]
        # A tile that needn't look at its queries (nothing faults, nothing is empty) may have lost their axis.
        sizes = [min(queries, lengths[-1] - start) for start in range(0, lengths[-1], queries)]
        lengths[0] = max(map(len, tiles))
        tiles = [
            self.xp.broadcast_to(tile, (*lengths[:-1], size, *node.shape))
            for tile, size in zip(tiles, sizes, strict=True)
        ]
        return self.xp.concatenate(tiles, axis=1 + outer)

    def tile(self, node: Node, scope: Scope) -> Array:
        scope[Integral.of(node).token] = scope[carrier_of(node)]
        self.follow(block_order(node), scope)
        return self.integral(node, scope)

    def loop(self, node: Node, scope: Scope) -> Array:
        """A batch may mix counts: a member stands still once its own are done."""
        parts, xp = Loop.of(node), self.xp
        start, stop = scope[parts.start], scope[parts.stop]
        states = self.started(node, scope)
        counts = xp.where(is_whole(xp, start) & is_whole(xp, stop), xp.round(stop - start), math.nan)
        for done in progress.counted("a loop", range(int(xp.where(counts > 0, counts, 0).max().item()))):
            updates = self.updates(node, scope, xp.round(start) + done, states)
            running = counts > done
            states = (
                updates
                if running.all()
                else [
                    xp.where(running.reshape(-1, *[1] * (new.ndim - 1)), new, old)
                    for new, old in zip(updates, states, strict=True)
                ]
            )
        return faulted(xp, states[-1], counts == counts)

    def started(self, node: Node, scope: Scope) -> list[Array]:
        parts = Loop.of(node)
        return self._as_states(parts, parts.initial, scope)

    def updates(self, node: Node, scope: Scope, step: Array, states: Sequence[Array]) -> list[Array]:
        parts = Loop.of(node)
        inner = {capture: scope[capture] for capture in block_of(node).captures}
        inner.update(zip((parts.step, *parts.states), (step, *states), strict=True))
        self.follow(block_order(node), inner)
        return self._as_states(parts, parts.updates, inner)

    def _as_states(self, parts: Loop, nodes: Sequence[Node], scope: Scope) -> list[Array]:
        return [
            self.cast(deepened(scope[node], node, state.depth), state.precision)
            for node, state in zip(nodes, parts.states, strict=True)
        ]
