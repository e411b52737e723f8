"""The schedule of an integral on a processor: lanes run across queries, and tokens come in blocks.

`blocking.py` has the passes that are made over each block.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Node
from dia_runtime.ir.plan import Piece
from dia_runtime.ir.size import known
from dia_runtime.kernels.cpu.blocking import Blocking
from dia_runtime.kernels.cpu.top import Top, no_least_key
from dia_runtime.kernels.emit import primitives
from dia_runtime.kernels.emit.accumulators import Share
from dia_runtime.kernels.emit.arrays import Stored, Tensor, buffer, flattened, places
from dia_runtime.kernels.emit.code import Index, Value, Variable
from dia_runtime.kernels.emit.elements import Type
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.summand import Summand
from dia_runtime.kernels.emit.summation import Summation
from dia_runtime.kernels.emit.traversal import Traversal, Visit, traversal_for

BLOCK = 64  # tokens
_GROUP = 6  # tokens of a contraction, or entries of a wide piece, whose sums are in registers together


Narrowing: TypeAlias = Callable[[Traversal, Summation, Variable], Traversal]
"""Leaves out of a traversal what can't matter, given the sums so far and the least key that `top` may keep."""


def integrate(lanes: Lanes, node: Node, narrowed: Narrowing | None = None) -> Tensor:
    summand = Summand(node)
    lanes.settle([*summand.outside, summand.parts.horizon, summand.parts.otherwise, summand.parts.top])
    blocking, traversal = Blocking(summand), traversal_for(summand.plan, lanes)
    size = 8 * _GROUP if blocking.is_wide else BLOCK
    summation, least = Summation(summand, lanes, traversal.tokens), no_least_key(summand, lanes)
    if narrowed:
        traversal = narrowed(traversal, summation, least)
    if summand.choosing:
        pairs = partial(_Pairs, summand, lanes, blocking.choosing, size)
        traversal = Top(traversal, summand, lanes, lambda visit: pairs(visit).token, size, least)
    with traversal.blocks(size) as visit:
        lanes.setting.poll()
        _Block(summation, traversal, blocking, visit, size).write()
    return summation.result(traversal.is_sound())


def start_of(piece: Piece) -> int:
    return known((piece.start,))[0]


class _Pairs:
    """The tile's queries with a block of tokens. The long sums in `contractions` are taken at once."""

    def __init__(self, summand: Summand, lanes: Lanes, contractions: list[Node], size: int, visit: Visit) -> None:
        self.summand, self.lanes, self.code, self.size, self.visit = summand, lanes, lanes.setting.code, size, visit
        self.element = lanes.setting.element_of(summand.node)
        self.kept: dict[Node, Stored] = {}  # numbers of each pair in the block
        for contraction in contractions:
            self._contract(contraction)

    def token(self, j: Value, lazy: bool = False) -> Lanes:
        inner = self.lanes.at(self.summand.node, self.visit.row(j), lazy)
        inner.tensors.update({node: Tensor.of(numbers[j,]) for node, numbers in self.kept.items()})
        return inner

    def _per_token(self, element: Type = None) -> Stored:
        return buffer(self.code, (self.size + _GROUP,), element or self.element)

    def _contract(self, node: Node) -> None:
        code, element, count = self.code, self.lanes.setting.element_of(node), self.visit.length
        results = self._per_token(element)
        with code.loop(count, _GROUP) as j:
            tokens = [self.token((j + k).at_most(count - 1), lazy=True) for k in range(_GROUP)]
            operands = [[token[argument] for argument in node.args] for token in tokens]
            totals = [Variable(code.constant(0, element, code.lanes)) for _ in tokens]
            with code.loop(known(node.args[0].shape)[0]) as entry:
                for total, factors in zip(totals, operands, strict=True):
                    total.set(primitives.summed(node, factors, total.get(), (entry,)))
            for k, total in enumerate(totals):
                is_norm = node.op is ops.NORM
                results[j + k,] = primitives.length(node, total.get(), operands[k][0]) if is_norm else total.get()
        self.kept[node] = results


class _Block(_Pairs):
    def __init__(self, summation: Summation, traversal: Traversal, blocking: Blocking, visit: Visit, size: int) -> None:
        super().__init__(summation.summand, summation.lanes, blocking.contractions, size, visit)
        self.summation, self.traversal, self.blocking = summation, traversal, blocking
        self.number, self.accumulator = summation.number, summation.accumulator
        self.scales: dict[Piece, float] = {}  # the constants that `Summand.factor` leaves to the end

    def write(self) -> None:
        shrink = self._scores() if self.summand.scored else None
        for piece, shares in self._shares(shrink):
            self._wide(piece, shares, shrink)
        self.summation.end_block(shrink)

    def _weighed(self, j: Value, token: Lanes) -> tuple[Share, Value | None]:
        return self.summation.weighed(token, self.traversal.sees(self.visit, j))

    def _scores(self) -> Value:
        """Computes a block's scores. Returns the factor by which the sums so far shrink under the new maximum."""
        top = self.summation.top
        self.scores, self.masses, before = self._per_token(), self._per_token(), top.get()
        carried = {node: self._per_token(self.lanes.setting.element_of(node)) for node in self.blocking.carried}
        with self.code.loop(self.visit.length) as j:
            token = self.token(j)
            share, score = self._weighed(j, token)
            assert score is not None
            self.scores[j,] = score = share.updated(self.number(-math.inf), score)
            top.set(top.get().at_least(score))
            if share.amount is not None and self.summand.parts.weight is not ABSENT:
                self.masses[j,] = share.amount
            for node, numbers in carried.items():
                numbers[j,] = token.number(node)
        self.is_masked = share.counts is not None
        self.kept |= carried
        # A pass of their own leaves the polynomial all the registers. Only a mask still needs the scores.
        self.exponentials = self._per_token() if self.is_masked else self.scores
        with self.code.loop(self.visit.length) as j:
            self.exponentials[j,] = self.summation.relative(self.scores[j,])
        return self.summation.relative(before)

    def _scored_share(self, j: Value, token: Lanes) -> Share:
        assert token.row is not None
        mass = self.summation.weight_of(token.row) if self.summand.parts.weight is ABSENT else self.masses[j,]
        amount = self.exponentials[j,] if mass is None else self.exponentials[j,] * mass
        return Share(amount, self.scores[j,].differs(-math.inf) if self.is_masked else None)

    def _shares(self, shrink: Value | None) -> Iterator[tuple[Piece, Stored]]:
        """Sums the narrow pieces. Then yields each wide one, with the shares that it is to be summed with."""
        code, blocking, count = self.code, self.blocking, self.visit.length
        narrow = {piece: self.accumulator.start(math.prod(known(piece.whole.shape))) for piece in blocking.narrow}
        # Pieces without a factor share one array, which may as well be that of the scores.
        plain = self.exponentials if self.summand.scored else self._per_token()
        wide = {piece: self._per_token() if piece.product.numbers else plain for piece in blocking.wide}
        numbers = [n for piece in wide for n in blocking.numbers_in(piece.product.core) if n not in self.kept]
        kept = {node: self._per_token(self.lanes.setting.element_of(node)) for node in numbers}
        mass = Variable(self.number(0))
        with code.loop(count) as j:
            token = self.token(j)
            share = self._scored_share(j, token) if self.summand.scored else self._weighed(j, token)[0]
            amount = self.number(1) if share.amount is None else share.amount
            mass.set(share.updated(mass.get(), mass.get() + amount))
            for piece, sums in narrow.items():
                factor, self.scales[piece] = self.summand.factor(token, piece)
                body = token[piece.product.core].to(self.element)
                for place in places(code, body.shape):
                    entry = flattened(place, body.shape)
                    self.accumulator.add(sums, start_of(piece), entry, body[place], factor, share)
            for piece, amounts in wide.items():
                factor, self.scales[piece] = self.summand.factor(token, piece)
                amounts[j,] = share.updated(self.number(0), amount if factor is None else amount * factor)
            for node, values in kept.items():
                values[j,] = share.updated(token.number(node).like(1), token.number(node))  # so 0 · NaN is avoided
        self.kept |= kept
        is_plain = share.amount is None and share.counts is None
        self.summation.add_mass(mass.get().like(count.to(self.element)) if is_plain else mass.get(), shrink)
        for piece, sums in narrow.items():
            self.accumulator.merge(sums, start_of(piece), shrink, self.scales[piece])
        yield from wide.items()

    def _wide(self, piece: Piece, amounts: Stored, shrink: Value | None) -> None:
        def group(first: Index, size: int) -> None:
            sums = self.accumulator.start(size)
            with self.code.loop(self.visit.length) as j:
                body, share = self.token(j, lazy=True)[piece.product.core].to(self.element), Share(amounts[j,], None)
                for k in range(size):
                    self.accumulator.add(sums, 0, k, body[first + k,], None, share)
            self.accumulator.merge(sums, start_of(piece) + first, shrink, self.scales[piece])

        (length,) = known(piece.whole.shape)
        size = min(range(_GROUP, _GROUP - 3, -1), key=lambda size: 0 < length % size < 3)
        whole = length - length % size
        if whole:
            with self.code.loop(whole, size) as first:
                group(first, size)
        if length > whole:
            group(whole, length - whole)
