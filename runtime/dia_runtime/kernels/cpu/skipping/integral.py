"""The phases of an integral that may skip pairs. They choose anew each time, from the data alone.

1. A probe sees whether most pairs don't count.
2. If so, tokens and queries are sorted, and the tokens' cells get their boxes.
3. A trial on a few tiles sees whether the bounds are tight enough to gain.
4. If so, each tile of neighbouring queries searches the tree. Otherwise the integral is done densely.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import ABSENT, Node, carrier_of
from dia_runtime.kernels.cpu import header
from dia_runtime.kernels.cpu.blocking import Blocking
from dia_runtime.kernels.cpu.integrals import integrate
from dia_runtime.kernels.cpu.scratch import Scratch
from dia_runtime.kernels.cpu.skipping import tree
from dia_runtime.kernels.cpu.skipping.axes import Axes
from dia_runtime.kernels.cpu.skipping.order import CELL, Points, Sorter
from dia_runtime.kernels.cpu.skipping.probe import Probe, scattered
from dia_runtime.kernels.cpu.skipping.search import Search
from dia_runtime.kernels.cpu.skipping.sieve import Bounds, Sieve
from dia_runtime.kernels.cpu.team import Team
from dia_runtime.kernels.emit.code import Index, Value, Variable
from dia_runtime.kernels.emit.elements import BIT, FLOAT32, FLOAT64, INT64
from dia_runtime.kernels.emit.lanes import Lanes, Setting
from dia_runtime.kernels.emit.storage import Gathered, Home, Tiled, Uniform
from dia_runtime.kernels.emit.summand import Summand
from dia_runtime.kernels.emit.summation import Summation
from dia_runtime.kernels.emit.traversal import Traversal
from dia_runtime.kernels.reasons import Reason
from dia_runtime.kernels.region import LEAST_ROWS, LEAST_TOKENS, Skipping

_SPARSE = 0.4  # of the pairs that a dense kernel visits may count
_GAIN = 0.75  # of a dense kernel's work may be left
_TRIALS = 16  # tiles, at most
_WIDTH = 16  # queries of a tile. More would lie further apart, and fewer would leave the processor waiting
_ROWS = 256  # in an item
_TOKENS, _QUERIES = _SIDES = range(2)


class SkippingIntegral:
    """`homes` has what the integral reads."""

    def __init__(
        self,
        node: Node,
        reasons: Sequence[Reason],
        setting: Setting,
        homes: Mapping[Node, Home],
        team: Team,
        scratch: Scratch,
    ) -> None:
        self.summand, self.reasons, self.setting, self.homes = Summand(node), reasons, setting, homes
        self.node, self.team, self.code, self.scratch = node, team, team.code, scratch
        self.tokens, self.rows = setting.carriers[carrier_of(node)], setting.rows
        self.width = scratch.width if Blocking(self.summand).is_wide else min(_WIDTH, scratch.width)
        self.skips, self.is_one_order, self.is_labelled = (scratch.uniform((), INT64).pointer for _ in range(3))
        self.visit = scratch.uniform((), FLOAT64).pointer
        self.left = scratch.uniform((len(reasons),), FLOAT64).pointer

    def write(self, skipping: Skipping, result: Tiled, densely: Callable[[], None], dense_cost: float) -> None:
        """What `densely` writes takes `dense_cost` of the time that all the pairs would."""
        self._probe(skipping)
        if skipping is Skipping.PROBES:
            densely()
            return
        with self.team.only_if(lambda: self.skips.load().differs(0)):
            self._sort()
            self._search(result, math.inf if skipping is Skipping.ALWAYS else _GAIN * dense_cost)
        with self.team.only_if(lambda: self.skips.load().equals(0)):
            densely()

    def _queries(self, lanes: int, row: Callable[[Value], Value]) -> Lanes:
        """For a tile of any rows: `row` gives the one in each lane."""
        self.code.lanes = lanes
        homes = {node: home if isinstance(home, Uniform) else Gathered(home, row) for node, home in self.homes.items()}
        return Lanes(self.setting, homes, self.code.integer(0))

    def _token(self, row: Value) -> Lanes:
        return self._queries(1, lambda lane: lane).at(self.node, row)

    def _prefetch(self, row: Value) -> None:
        """The start of what the integrand reads of a token."""
        for node in block_of(self.node).inner:
            if node.op is ops.AT:
                stored = self.homes[self.setting.source(node.args[0])].row(row)
                for entry in range(min(math.prod(stored.shape), 4 if stored.pitch > 1 else 1)):
                    (stored.pointer + entry * stored.pitch).prefetch()

    def _probe(self, skipping: Skipping) -> None:
        code, team = self.code, self.team
        with team.phase(1):
            self.skips.store(0)
            is_forced = code.constant(skipping is Skipping.ALWAYS, BIT)
            is_large = (self.tokens.count >= LEAST_TOKENS) & (self.rows >= LEAST_ROWS)
            with code.when((is_large | is_forced) & (self.tokens.count > 0)):
                lanes = self._queries(_WIDTH, lambda lane: scattered(lane, self.rows))
                probe = Probe(self.summand, self.reasons, lanes, self.tokens)
                self.visit.store(probe.visit)
                for k, part in enumerate(probe.left):
                    (self.left + k).store(part)
                with code.when((probe.count < probe.visit * _SPARSE) | is_forced):
                    self.skips.store(1)
                    if skipping is Skipping.PROBES:
                        team.leave_for(header.WOULD_SKIP)

    def _sort(self) -> None:
        code, team, scratch = self.code, self.team, self.scratch
        self.axes = [Axes(self.reasons, side) for side in _SIDES]
        self.bounds = Bounds(self.summand, self.reasons, self.setting.element is FLOAT32)
        dimension, boxed = max(len(axes.axes) for axes in self.axes), [*self.bounds.enclosure.boxed]
        sizes = 2 * 8, 2 * 8, 2 * 8 * dimension, tree.bytes_for_a_token(boxed)
        orders, spares, coordinates, boxes = scratch.borrowed(*sizes)
        scales = scratch.uniform((2, dimension), FLOAT64).pointer

        def points(side: Index, count: Value) -> Points:
            first = scratch.points * side
            return Points(
                count,
                coordinates.of(FLOAT64) + first * dimension,
                dimension,
                scales + side * dimension,
                orders.of(INT64) + first,
                spares.of(INT64) + first,
            )

        def unsorted(side: Value) -> tuple[Points, Value]:
            is_token, queries = side.equals(_TOKENS), self.is_one_order.load().equals(0).where(self.rows, 0)
            leaf = is_token.where(tree.LEAF, code.integer(self.width))
            return points(side, is_token.where(self.tokens.count, queries)), leaf

        most = self.rows.at_least(self.tokens.count)
        with team.phase(1):
            self.is_one_order.store(self._look_alike().to(INT64))
            self.is_labelled.store(self.is_one_order.load())
        with team.phase((most + (CELL - 1)) // CELL) as item:
            for side in _SIDES:
                unplaced, _ = unsorted(code.integer(side))
                with code.loop((unplaced.count - item * CELL).at_most(CELL)) as k:
                    unplaced.place(item * CELL + k, self._coordinates(side, item * CELL + k))
            if self.bounds.enclosure.labels:
                with code.loop((self.rows - item * CELL).at_most(CELL) * self.is_one_order.load()) as k:
                    self._check_labels(item * CELL + k)
        with team.phase(1):
            for side in _SIDES:
                self.axes[side].scale(unsorted(code.integer(side))[0], self.left)
        Sorter(team, unsorted, most).write()
        self.tree = tree.Tree(self.tokens, points(_TOKENS, self.tokens.count), boxed, boxes, self._prefetch)
        code.lanes = 1
        self.tree.write(team, self._token)

    def _coordinates(self, side: int, row: Value) -> list[Value]:
        lanes = self._token(row) if side == _TOKENS else self._queries(1, row.__add__)
        return [lanes[node][place].to(FLOAT64).lane(0) for node, place in self.axes[side].axes]

    def _look_alike(self) -> Value:
        """Whether the queries seem to lie where the tokens do. Then the tokens' order will do for both."""
        differences = Variable(self.tokens.count - self.rows)
        with self.code.when(differences.get().equals(0)), self.code.loop(_WIDTH) as k:
            sides = [self._coordinates(side, scattered(k, self.rows)) for side in _SIDES]
            for ours, theirs in zip(*sides, strict=False):
                differences.set(differences.get() + ours.differs(theirs).to(INT64))
        return differences.get().equals(0)

    def _check_labels(self, row: Value) -> None:
        """If labels rise from row to row, and each query has that of its own token, then no other token has it."""
        last, query = self.rows - 1, self._queries(1, row.__add__)
        for of_token, of_query in self.bounds.enclosure.labels:
            own, following = (self._token(each).number(of_token).lane(0) for each in (row, (row + 1).at_most(last)))
            is_own = own.equals(query.number(of_query).lane(0)) & ((own < following) | row.equals(last))
            with self.code.when(~is_own):
                self.is_labelled.store(0)

    def _search(self, result: Tiled, gain: float) -> None:
        """The trial and the rest are two rounds of one loop, so that the integrand is compiled once."""
        code, team, length = self.code, self.team, _ROWS // self.width
        tiles = (self.rows + (self.width - 1)) // self.width
        trials = (tiles // 64).at_least(2).at_most(_TRIALS)
        works = self.scratch.uniform((_TRIALS,), INT64).pointer
        with code.loop(2) as round:
            is_trial = round.equals(0)
            items = is_trial.where(trials, (tiles + (length - 1)) // length)
            with team.phase(items) as item:
                with code.when(~is_trial):
                    team.report(item, items)
                first, work = is_trial.where(scattered(item, tiles), item * length), Variable(code.integer(0))
                with code.loop(is_trial.where(1, (tiles - first).at_most(length))) as k:
                    self._tile(first + k, result, work, ~is_trial)
                with code.when(is_trial):
                    (works + item).store(work.get())
            with team.phase(is_trial.to(INT64)):
                total = Variable(code.integer(0))
                with code.loop(trials) as k:
                    total.set(total.get() + (works + k).load())
                passes = 1 if self.summand.parts.key is ABSENT else 2
                dense = (trials * self.tokens.count * passes).to(FLOAT64) * self.visit.load()
                self.skips.store((~(total.get().to(FLOAT64) > dense * gain)).to(INT64))

    def _tile(self, tile: Value, result: Tiled, work: Variable, is_kept: Value) -> None:
        code, rows = self.code, self.code.stack(INT64, self.width)
        with code.loop(self.width) as lane:
            place = (tile * self.width + lane).at_most(self.rows - 1)
            shift = self.is_one_order.load().equals(0).where(self.scratch.points, 0)
            (rows + lane).store(self.tree.points.row(place + shift))

        def row(lane: Value) -> Value:
            return (rows + lane).load()

        def is_foreign(cell: Value) -> Value:
            start, end = self.tree.places(cell)
            places = (code.lane_numbers() + tile * self.width).at_most(self.rows - 1)
            return ((places < start) | (places >= end)) & self.is_labelled.load().differs(0)

        def narrowed(whole: Traversal, summation: Summation, least: Variable) -> Traversal:
            return Search(whole, Sieve(self.bounds, self.tree, summation, least, is_foreign), work)

        values = integrate(self._queries(self.width, row), self.node, narrowed)
        with code.when(is_kept):
            result.scatter(row, self.rows, values)
