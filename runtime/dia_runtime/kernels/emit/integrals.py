"""Writes an integral: lanes run across queries, and tokens are broadcast. `Integrand` describes the passes.

A token's share is its mass times 2^(score − the largest score so far). Where the shares add up to so little
that underflow could matter, the result is NaN, and so is left to the arrays.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Node, carrier_of
from dia_runtime.ir.size import known
from dia_runtime.kernels.emit import primitives
from dia_runtime.kernels.emit.accumulators import Share, least_mass, lowest, merged, sums_for
from dia_runtime.kernels.emit.arrays import COSTLY, Place, Stored, Tensor, buffer, flattened, fold, places
from dia_runtime.kernels.emit.code import Variable
from dia_runtime.kernels.emit.elementary import LOG2_E, decay, inverse_root
from dia_runtime.kernels.emit.entrywise import verdict
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.values import FLOAT64, INT64, Index, Type, Value
from dia_runtime.kernels.integrand import Integrand, Piece, under_root

BLOCK = 64  # tokens
_GROUP = 6  # tokens of a contraction, or channels of a piece, whose sums are in registers together


def integrate(lanes: Lanes, node: Node) -> Tensor:
    return _Integral(lanes, node).written()


class _Integral:
    def __init__(self, lanes: Lanes, node: Node) -> None:
        self.lanes, self.node, self.code = lanes, node, lanes.setting.code
        self.integrand = integrand = Integrand(node)
        self.parts = parts = integrand.parts
        self.element = lanes.setting.element_of(node)
        self.tokens = lanes.setting.carriers[carrier_of(parts.token)]
        self.is_wide = bool(integrand.contractions) or any(piece.by_channel for piece in integrand.pieces)
        self.block = 8 * _GROUP if self.is_wide else BLOCK
        lanes.settle([*integrand.outside, parts.horizon, parts.otherwise])
        self.horizon = None if parts.horizon is ABSENT else lanes.number(parts.horizon).to(FLOAT64)
        self.sums = sums_for(node.attribute, self.code, math.prod(known(node.shape)), self.element)
        self.mass, self.top = Variable(self._number(0, FLOAT64)), Variable(self._number(lowest(self.element)))
        self.heaviest = Variable(self._number(1))  # of the `weighted` clause
        self.seen = Variable(self._number(0))  # 1 once a token counts
        self.poison = Variable(self._number(0))  # NaN once a clause of such a token is faulty
        self.kept: dict[Node, Stored] = {}  # numbers of each pair in the block
        self.scales: dict[Piece, float] = {}  # what `factor_of` leaves out
        self.selects = self.horizon is not None or not self.tokens.even
        self.chosen = self.code.stack(INT64, self.block + 1)

    def _number(self, number: float, element: Type = None) -> Value:
        return self.code.constant(number, element or self.element, self.code.lanes)

    def _per_token(self, element: Type = None) -> Stored:
        return buffer(self.code, (self.block + _GROUP,), element or self.element)

    def written(self) -> Tensor:
        code = self.code
        furthest = None if self.horizon is None else self.horizon.across("fmax")
        with code.loop(self.tokens.count, self.block) as self.first:
            self.lanes.setting.poll()
            self.count = (self.tokens.count - self.first).at_most(self.block)
            if self.selects:
                self._select(furthest)
            with code.when(self.count > 0):
                for contraction in self.integrand.contractions:
                    self._contract(contraction)
                shrink = self._scores() if self.integrand.scored else None
                for piece, shares in self._shares(shrink):
                    self._channels(piece, shares, shrink)
        return self._result()

    def _select(self, furthest: Value | None) -> None:
        """Lists the block's tokens that have a weight, and that some query of the tile can see."""
        found = Variable(self.code.integer(0))
        with self.code.loop(self.count) as offset:
            row = self.first + offset
            wanted = (self.tokens.weights + row).load().differs(0)
            if furthest is not None:
                wanted &= (self.tokens.positions + row).load() <= furthest
            (self.chosen + found.get()).store(row)
            found.set(found.get() + wanted.to(INT64))
        self.count = found.get()

    def _token(self, j: Value, lazy: bool = False) -> Lanes:
        inner = self.lanes.at(self.node, (self.chosen + j).load() if self.selects else self.first + j, lazy)
        inner.tensors.update({node: Tensor.of(numbers[j,]) for node, numbers in self.kept.items()})
        return inner

    def _contract(self, node: Node) -> None:
        code, element = self.code, self.lanes.setting.element_of(node)
        results = self._per_token(element)
        with code.loop(self.count, _GROUP) as j:
            tokens = [self._token((j + k).at_most(self.count - 1), lazy=True) for k in range(_GROUP)]
            operands = [[token[argument] for argument in node.args] for token in tokens]
            totals = [Variable(self._number(0, element)) for _ in tokens]
            with code.loop(known(node.args[0].shape)[0]) as channel:
                for total, factors in zip(totals, operands, strict=True):
                    total.set(primitives.summed(node, factors, total.get(), (channel,)))
            for k, total in enumerate(totals):
                results[j + k,] = total.get().call("sqrt") if node.op is ops.NORM else total.get()
        self.kept[node] = results

    def _clauses(self, token: Lanes) -> tuple[Share, Value | None]:
        """A token's mass and score. Its mass is left out where all are equal."""
        assert token.row is not None
        parts, masks, faults, mass, score = self.parts, [], [], None, None
        if not self.tokens.even:
            weight = (self.tokens.weights + token.row).load() * self.tokens.count.to(FLOAT64)
            mass = weight.to(self.element).spread(self.code.lanes)
            faults += [] if self.integrand.averages else [mass.differs(mass)]
        if self.horizon is not None:
            masks.append(self.horizon >= (self.tokens.positions + token.row).load())
        if parts.condition is not ABSENT:
            holds, fails = verdict(token.number(parts.condition))
            masks.append(~fails)
            faults.append(~holds)
        if parts.weight is not ABSENT:
            weight = token.number(parts.weight)
            masks.append(weight.differs(0))
            faults.append(~((weight >= 0) & (weight < math.inf)))
            mass = weight.to(self.element) if mass is None else mass * weight.to(self.element)
        if parts.score is not ABSENT:
            score = token.number(parts.score).to(self.element)
            if masks or parts.otherwise is not ABSENT or not self.integrand.scored:
                masks.append(score.differs(-math.inf))
            faults += [] if self.integrand.scored else [~(score < math.inf)]
        share = Share(mass, _all(masks))
        self.seen.set(share.updated(self.seen.get(), self._number(1)))
        for fault in faults:
            self.poison.set(share.updated(self.poison.get(), fault.where(math.nan, self.poison.get())))
        if mass is not None and parts.weight is not ABSENT:
            self.heaviest.set(share.updated(self.heaviest.get(), self.heaviest.get().at_least(weight.to(self.element))))
        return share, score

    def _exponential(self, difference: Value) -> Value:
        return decay(difference if self.integrand.in_base_two else difference * LOG2_E)

    def _scores(self) -> Value:
        """Returns the factor by which the sums so far shrink under the new maximum."""
        self.scores, self.masses, before = self._per_token(), self._per_token(), self.top.get()
        carried = {node: self._per_token(self.lanes.setting.element_of(node)) for node in self.integrand.carried}
        with self.code.loop(self.count) as j:
            token = self._token(j)
            share, score = self._clauses(token)
            assert score is not None
            self.scores[j,] = score = share.updated(self._number(-math.inf), score)
            self.top.set(self.top.get().at_least(score))
            if share.amount is not None and self.parts.weight is not ABSENT:
                self.masses[j,] = share.amount
            for node, numbers in carried.items():
                numbers[j,] = token.number(node)
        self.is_masked = share.counts is not None
        self.kept |= carried
        # A pass of their own leaves the polynomial all the registers. Only a mask still needs the scores.
        self.exponentials = self._per_token() if self.is_masked else self.scores
        with self.code.loop(self.count) as j:
            self.exponentials[j,] = self._exponential(self.scores[j,] - self.top.get())
        return self._exponential(before - self.top.get())

    def _scored_share(self, j: Value, token: Lanes) -> Share:
        assert token.row is not None
        amount = self.exponentials[j,]
        if self.parts.weight is not ABSENT:
            amount *= self.masses[j,]
        elif not self.tokens.even:
            amount *= ((self.tokens.weights + token.row).load() * self.tokens.count.to(FLOAT64)).to(self.element)
        return Share(amount, self.scores[j,].differs(-math.inf) if self.is_masked else None)

    def _shares(self, shrink: Value | None) -> Iterator[tuple[Piece, Stored]]:
        """Sums the narrow pieces. Then yields each of the others, with the shares that it is to be summed with."""
        code, pieces = self.code, self.integrand.pieces
        direct = {p: self.sums.open(math.prod(known(p.node.shape))) for p in pieces if not p.by_channel}
        # Pieces without a factor share one array, which may as well be that of the scores.
        plain = self.exponentials if self.integrand.scored else self._per_token()
        later = {piece: self._per_token() if piece.numbers else plain for piece in pieces if piece.by_channel}
        numbers = [n for piece in later for n in self.integrand.numbers_in(piece.node) if n not in self.kept]
        kept = {node: self._per_token(self.lanes.setting.element_of(node)) for node in numbers}
        mass = Variable(self._number(0))
        with code.loop(self.count) as j:
            token = self._token(j)
            share = self._scored_share(j, token) if self.integrand.scored else self._clauses(token)[0]
            amount = self._number(1) if share.amount is None else share.amount
            mass.set(share.updated(mass.get(), mass.get() + amount))
            for piece, sums in direct.items():
                factor, self.scales[piece] = factor_of(token, piece, self.integrand)
                body = token[piece.node].to(self.element)
                for place in places(code, body.shape):
                    self.sums.add(sums, piece.start, flattened(place, body.shape), body[place], factor, share)
            for piece, amounts in later.items():
                factor, self.scales[piece] = factor_of(token, piece, self.integrand)
                amounts[j,] = share.updated(self._number(0), amount if factor is None else amount * factor)
            for node, values in kept.items():
                values[j,] = share.updated(token.number(node).like(1), token.number(node))  # so 0 · NaN is avoided
        self.kept |= kept
        is_plain = share.amount is None and share.counts is None
        self.mass.set(
            merged(self.mass.get(), shrink, mass.get().like(self.count.to(self.element)) if is_plain else mass.get())
        )
        for piece, sums in direct.items():
            self.sums.close(sums, piece.start, shrink, self.scales[piece])
        yield from later.items()

    def _channels(self, piece: Piece, amounts: Stored, shrink: Value | None) -> None:
        def group(first: Index, size: int) -> None:
            sums = self.sums.open(size)
            with self.code.loop(self.count) as j:
                body, amount = self._token(j, lazy=True)[piece.node].to(self.element), amounts[j,]
                share = Share(amount, None)
                for k in range(size):
                    self.sums.add(sums, 0, k, body[first + k,], None, share)
            self.sums.close(sums, piece.start + first, shrink, self.scales[piece])

        (length,) = known(piece.node.shape)
        size = min(range(_GROUP, _GROUP - 3, -1), key=lambda size: 0 < length % size < 3)
        whole = length - length % size
        if whole:
            with self.code.loop(whole, size) as first:
                group(first, size)
        if length > whole:
            group(whole, length - whole)

    def _result(self) -> Tensor:
        parts, shape, mass = self.parts, known(self.node.shape), self.mass.get()
        sound = self.poison.get().equals(0)
        if self.horizon is not None:
            sound &= self.horizon.equals(self.horizon)
        enough = (mass >= (self.heaviest.get().to(FLOAT64) * least_mass(self.element))) & (mass < math.inf)
        needs_seen = parts.otherwise is not ABSENT or not self.integrand.averages
        otherwise = Tensor.of(self._number(math.nan)) if parts.otherwise is ABSENT else self.lanes[parts.otherwise]
        seen = self.seen.get() > 0

        def entry(place: Place) -> Value:
            value = self.sums.result(flattened(place, shape), mass).to(self.element)
            value = enough.where(value, math.nan) if self.integrand.averages else value
            value = seen.where(value, otherwise[place].to(self.element)) if needs_seen else value
            return sound.where(value, math.nan)

        return Tensor(self.code, shape, self.element, entry, COSTLY).kept()


def factor_of(token: Lanes, piece: Piece, integrand: Integrand) -> tuple[Value | None, float]:
    """What multiplies the piece: a value for each pair, and a constant that can wait until the sum is made."""
    element, scale = token.setting.element_of(integrand.node), 1.0
    factors = [token.number(factor).to(element) for factor in piece.factors]
    for divisor in piece.divisors:
        square = under_root(divisor) if integrand.is_paired(divisor) else None
        if square is None:
            factors.append(1 / token.number(divisor).to(element))
        else:
            inverse, constant = inverse_root(_softened(token, square, integrand).to(element))
            factors, scale = [*factors, inverse], scale * constant
    return reduce(operator.mul, factors) if factors else None, scale


def _softened(token: Lanes, node: Node, integrand: Integrand) -> Value:
    """The number. If it is ε + ‖v‖², the squares are added on to ε."""
    for start, square in (node.args, node.args[::-1]) if node.op is ops.ADD else ():
        is_square = square.op is ops.MATMUL and square.args[0] is square.args[1] and square not in token.tensors
        if is_square and integrand.is_paired(square) and not integrand.varies(start):
            total, vector = token.number(start).to(token.setting.element_of(node)), token[square.args[0]]
            return fold(vector.code, vector.shape, total, partial(primitives.summed, square, [vector]))
    return token.number(node)


def _all(masks: Sequence[Value]) -> Value | None:
    return reduce(operator.and_, masks) if masks else None
