"""The schedule of an integral on a card: a thread holds a few queries in registers, and reads the tokens in groups.

All threads of a warp read the same token at once. A thread either takes all the tokens (`integrate`), or one part of
them (`sum_part`), and then another kernel joins the parts (`join_parts`).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce

from dia_runtime.ir import operations as ops
from dia_runtime.ir.cost import entry_count, is_costly, operations
from dia_runtime.ir.node import ABSENT, Node
from dia_runtime.ir.plan import Piece
from dia_runtime.ir.size import known
from dia_runtime.kernels.cpu.top import Top, no_least_key
from dia_runtime.kernels.cuda.schedule import BLOCK, WARP
from dia_runtime.kernels.emit.accumulators import Share, joined
from dia_runtime.kernels.emit.arrays import Stored, Tensor, buffer, flattened, places
from dia_runtime.kernels.emit.code import Code, Pointer, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64, Type, bytes_of
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.summand import Summand
from dia_runtime.kernels.emit.summation import Summation
from dia_runtime.kernels.emit.traversal import Traversal, Visit, traversal_for

_GROUP_REGISTERS = 100  # that a group's scores and tokens may take while their maximum is found
_GROUP_OPERATIONS = 400


def _operations(summand: Summand, strict: Collection[Node]) -> float:
    """For one pair. They are endless where the code is too long to be written more than once."""
    computed = [*filter(summand.is_computed, summand.reached([*summand.clauses, *summand.values]))]
    if summand.choosing or any(node.op is ops.LOOP or (node in strict and is_costly(node)) for node in computed):
        return math.inf
    return entry_count(summand.node.shape) + sum(map(operations, computed))


def lanes_for(node: Node, element: Type, strict: Collection[Node]) -> int:
    """How many queries a thread holds: more share each token that is read, but need more registers."""
    summand = Summand(node)
    entries = entry_count(node.shape) + sum(entry_count(x.shape) for x in summand.outside if x.depth)
    registers = entries * bytes_of(element) // 4
    if _operations(summand, strict) > _GROUP_OPERATIONS:
        return 1
    return 4 if registers <= 10 and element is not FLOAT64 else 2 if registers <= 36 else 1


def _group_for(summation: Summation) -> int:
    """How many tokens are taken at once. A softmax takes its maximum once for all of them."""
    summand, lanes = summation.summand, summation.code.lanes
    held = lanes + sum(
        entry_count(node.shape) * (lanes if summand.is_computed(node) else 1)
        for node in set(summand.reached(summand.clauses)).intersection(summand.reached(summand.values))
        if summand.scored and summand.plan.varies(node)
    )
    by_registers = _GROUP_REGISTERS / (held * bytes_of(summation.element) / 4)
    most = min(by_registers, _GROUP_OPERATIONS / _operations(summand, summation.lanes.setting.strict))
    return next((size for size in (8, 4, 2) if size <= most), 1)


def _started(lanes: Lanes, node: Node) -> tuple[Summation, Traversal]:
    summand = Summand(node)
    lanes.settle([*summand.outside, summand.parts.horizon, summand.parts.otherwise, summand.parts.top])
    traversal = traversal_for(summand.plan, lanes)
    return Summation(summand, lanes, traversal.tokens), traversal


def integrate(lanes: Lanes, node: Node) -> Tensor:
    summation, traversal = _started(lanes, node)
    if not summation.summand.choosing:
        _sum(summation, traversal, summation.code.integer(0), traversal.tokens.count)
        return summation.result(traversal.is_sound())
    summand, least = summation.summand, no_least_key(summation.summand, lanes)
    traversal = Top(traversal, summand, lanes, lambda visit: lambda j: lanes.at(node, visit.row(j)), 1, least)
    with traversal.blocks(1) as visit:
        block = _Block(summation, traversal)
        block.add([visit.row(summation.code.integer(0))])
        block.end(visit.length)
    return summation.result(traversal.is_sound())


def _sum(summation: Summation, traversal: Traversal, start: Value, stop: Value) -> None:
    code, group = summation.code, _group_for(summation)
    with code.loop(stop - start, BLOCK) as offset:
        first, block = start + offset, _Block(summation, traversal)
        length = (stop - first).at_most(BLOCK)
        whole = length & -group
        with code.loop(whole, group) as j:
            row = (first + j) & -group  # it is such a multiple, and knowing that, LLVM reads 16 bytes at a time
            block.add([row + k for k in range(group)])
        if group > 1:
            with code.loop(length - whole) as j:
                block.add([first + whole + j])
        block.end(length)


class _Block:
    """The sums of some tokens in the run's precision, before they are merged into the totals."""

    def __init__(self, summation: Summation, traversal: Traversal) -> None:
        self.summation, self.summand, self.traversal = summation, summation.summand, traversal
        self.code, self.accumulator = summation.code, summation.accumulator
        self.sums = {piece: self.accumulator.start(entry_count(piece.whole.shape)) for piece in self.summand.pieces}
        self.scales: dict[Piece, float] = {}  # the constants that `Summand.factor` leaves to the end
        self.mass, self.first_top, self.is_plain = Variable(summation.number(0)), summation.top.get(), False

    def add(self, rows: Sequence[Value]) -> None:
        visible = [*map(self._visible, rows)]
        masks = [mask for mask in visible if mask is not None]
        with self.code.when(reduce(operator.or_, masks).across("or") if masks else self.code.integer(0).equals(0)):
            tokens = [self.summation.lanes.at(self.summand.node, row) for row in rows]
            weighed = map(self.summation.weighed, tokens, visible)
            shares = self._scored(list(weighed)) if self.summand.scored else (share for share, _ in weighed)
            for token, share in zip(tokens, shares, strict=True):
                self._add(token, share)

    def _visible(self, row: Value) -> Value | None:
        tokens, alone = self.traversal.tokens, Visit(self.code.integer(1), lambda _: row)
        sees = self.traversal.sees(alone, self.code.integer(0))
        if tokens.even:
            return sees
        counts = (tokens.weights + row).load().differs(0).spread(self.code.lanes)
        return counts if sees is None else counts & sees

    def _scored(self, weighed: Sequence[tuple[Share, Value | None]]) -> list[Share]:
        """The shares with their exponentials. The sums so far shrink under the new maximum."""
        summation, before = self.summation, self.summation.top.get()
        scores = [share.updated(before.like(-math.inf), score) for share, score in weighed if score is not None]
        summation.top.set(reduce(lambda top, score: top.call("maxnum", score), scores, before))
        shrink = summation.relative(before)
        self.mass.set(self.mass.get() * shrink)
        for sums in self.sums.values():
            for place in places(self.code, sums.shape):
                sums[place] *= shrink
        return [
            Share(ratio if share.amount is None else ratio * share.amount, share.counts)
            for (share, _), ratio in zip(weighed, map(summation.relative, scores), strict=True)
        ]

    def _add(self, token: Lanes, share: Share) -> None:
        self.is_plain = share.amount is None and share.counts is None
        self.mass.set(share.updated(self.mass.get(), self.mass.get() + (1 if share.amount is None else share.amount)))
        for piece, sums in self.sums.items():
            factor, self.scales[piece] = self.summand.factor(token, piece)
            body = token[piece.product.core].to(self.summation.element)
            for place in places(self.code, body.shape):
                self.accumulator.add(sums, _start_of(piece), flattened(place, body.shape), body[place], factor, share)

    def end(self, length: Value) -> None:
        summation, mass = self.summation, self.mass.get()
        shrink = summation.relative(self.first_top) if self.summand.scored else None
        summation.add_mass(mass.like(length.to(summation.element)) if self.is_plain else mass, shrink)
        for piece, sums in self.sums.items():
            self.accumulator.merge(sums, _start_of(piece), shrink, self.scales[piece])
        summation.end_block(shrink)


def _start_of(piece: Piece) -> int:
    return known((piece.start,))[0]


class _Saved:
    """Where a part's summation is kept, in float64. The threads of a warp keep each number side by side."""

    def __init__(self, summation: Summation, sums: Pointer, thread: Value) -> None:
        summand, lanes = summation.summand, summation.code.lanes
        variables: list[tuple[Variable, Callable[[Value, Value], Value], bool]] = [
            (summation.poison, operator.add, True),
            (summation.seen, Value.at_least, summand.parts.otherwise is not ABSENT or not summand.averages),
            (summation.heaviest, Value.at_least, summand.parts.weight is not ABSENT),
            (summation.top, Value.at_least, summand.scored),
        ]
        joins = {variable: join for variable, join, is_used in variables if is_used}
        arrays = [summation.mass, *summation.accumulator.state()]
        self.entries = len(joins) + sum(array.shape[0] for array in arrays)
        pitch = WARP * lanes
        own = sums + thread // WARP * (pitch * self.entries) + thread % WARP * lanes
        self.variables = [
            (variable, join, Stored(own + k * pitch, (), pitch, True))
            for k, (variable, join) in enumerate(joins.items())
        ]
        self.arrays, start = [], len(joins)
        for array in arrays:
            self.arrays.append((array, Stored(own + start * pitch, array.shape, pitch, varies=True)))
            start += array.shape[0]


def _zeros(code: Code, element: Type, size: int) -> Stored:
    zeros = buffer(code, (size,), element)
    zeros.fill(0)
    return zeros


def sum_part(lanes: Lanes, node: Node, start: Value, span: Value, sums: Pointer, thread: Value) -> int:
    """Sums the tokens from `start` on. Gives how many numbers that leaves for each lane."""
    summation, traversal = _started(lanes, node)
    # A part has few blocks, so the run's precision will do for its totals, and that frees registers.
    summation.carry, narrow = None, partial(_zeros, summation.code, summation.element)
    summation.mass = narrow(1)
    if summation.accumulator.sums():
        summation.accumulator.totals = narrow(summation.accumulator.size)
    _sum(summation, traversal, start, (start + span).at_most(traversal.tokens.count))
    if (is_sound := traversal.is_sound()) is not None:
        summation.poison.set(is_sound.where(summation.poison.get(), math.nan))
    saved = _Saved(summation, sums, thread)
    for variable, _, home in saved.variables:
        home[()] = variable.get()
    for array, home in saved.arrays:
        home.assign(array)
    return saved.entries


def join_parts(lanes: Lanes, node: Node, parts: Value, sums: Pointer, thread_of: Callable[[Value], Value]) -> Tensor:
    summation, _ = _started(lanes, node)
    summation.carry, code = None, summation.code
    with code.loop(parts) as part:
        saved, top = _Saved(summation, sums, thread_of(part)), summation.top.get()
        others = [home[()].to(summation.element) for _, _, home in saved.variables]
        for (variable, join, _), other in zip(saved.variables, others, strict=True):
            variable.set(join(variable.get(), other))
        mine, theirs = map(summation.relative, (top, others[-1])) if summation.summand.scored else (None, None)
        (mass, other_mass), *state = saved.arrays
        mass[0,] = joined(mass[0,], mine, other_mass[0,].to(FLOAT64), theirs)
        for (entry,) in places(code, (summation.accumulator.size,)):
            summation.accumulator.join(entry, [home[entry,].to(own.element) for own, home in state], mine, theirs)
    return summation.result(None)
