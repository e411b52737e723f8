"""Writes a mean that has a parity, so that each pair is computed once. All rows are tokens, of equal weight.

The rows are cut into an odd number of chunks. In round r, chunk k meets chunk k + r, and adds to one table for its
own rows and to another for those that it meets. So no two threads add to one place, and the order is always the same.
"""

from __future__ import annotations

import math

import attrs

from dia_runtime.ir.node import Node
from dia_runtime.ir.size import known
from dia_runtime.kernels.cpu.integrals import BLOCK, start_of
from dia_runtime.kernels.cpu.team import Team
from dia_runtime.kernels.emit.accumulators import Share
from dia_runtime.kernels.emit.arrays import Place, Tensor, buffer, flattened, places
from dia_runtime.kernels.emit.code import Pointer, Value
from dia_runtime.kernels.emit.elements import FLOAT64, bytes_of
from dia_runtime.kernels.emit.lanes import Lanes
from dia_runtime.kernels.emit.storage import Tiled
from dia_runtime.kernels.emit.summand import Summand

_CHUNKS = 31  # at most
_LEAST_TILES = 4  # in a chunk


class Mutual:
    """`own` and `met` are the two tables, flat and in float64. `lanes` has the homes of what the body reads."""

    def __init__(self, node: Node, sign: int, team: Team, lanes: Lanes, own: Tiled, met: Tiled) -> None:
        self.node, self.sign, self.team, self.lanes, self.own, self.met = node, sign, team, lanes, own, met
        self.summand, self.code, self.rows = Summand(node), team.code, lanes.setting.rows
        self.element, self.size = lanes.setting.element_of(node), math.prod(known(node.shape))
        self.register = min(own.width, self.code.vectors.bits // 8 // bytes_of(self.element))
        self.scales = [1.0] * self.size

    def write(self, tiles: Value, result: Tiled) -> None:
        code, team, width = self.code, self.team, self.own.width
        code.lanes = width
        with team.phase(tiles) as tile:
            self.own.tile(tile).fill(0)
            self.met.tile(tile).fill(0)
        length = ((tiles + (_CHUNKS - 1)) // _CHUNKS).at_least(_LEAST_TILES)
        chunks = ((tiles + length - 1) // length) | 1
        with code.loop(chunks // 2 + 1) as distance, team.phase(chunks) as chunk:
            team.report(distance * chunks + chunk, (chunks // 2 + 1) * chunks)
            first_tile, first_token = chunk * length, (chunk + distance) % chunks * length * width
            tokens = (self.rows - first_token).at_most(length * width)
            with code.loop(tokens, BLOCK) as offset:
                team.poll()
                tokens_here, tiles_here = (tokens - offset).at_most(BLOCK), (tiles - first_tile).at_most(length)
                self._block(first_tile, tiles_here, first_token + offset, tokens_here, distance > 0)
        with team.phase(tiles) as tile:

            def entry(place: Place) -> Value:
                k = flattened(place, result.shape)
                assert isinstance(k, int)
                total = self.met.tile(tile)[k,].fma(self.sign, self.own.tile(tile)[k,])
                mean = (total * (self.scales[k] / self.rows.to(FLOAT64))).to(self.element)
                return mean.fma(0, mean)

            result.write(tile, Tensor(code, result.shape, self.element, entry))

    def _block(self, first_tile: Value, tiles: Value, first: Value, count: Value, is_mutual: Value) -> None:
        """Some tiles against a block of tokens. A token's sums stay a register wide until all the tiles are done."""
        code = self.code
        columns = code.private(self.element, BLOCK * self.size * self.register)
        with code.loop(count * self.size) as k:
            (columns + k * self.register).store(code.constant(0, self.element, self.register))
        with code.loop(tiles) as offset:
            self._tile(first_tile + offset, first, count, columns)
        with code.when(is_mutual), code.loop(count) as j:
            for entry in range(self.size):
                column = (columns + (j * self.size + entry) * self.register).load(self.register)
                place = self.met.row(first + j).pointer + entry * self.met.width
                place.store(place.load() + column.reduced(Value.__add__).to(FLOAT64))

    def _tile(self, tile: Value, first: Value, count: Value, columns: Pointer) -> None:
        code, lanes = self.code, attrs.evolve(self.lanes, tile=tile, tensors={})
        lanes.settle(self.summand.outside)
        numbers = code.lane_numbers().part(0, self.register) + tile * code.lanes
        real = {lane: numbers + lane < self.rows for lane in range(0, code.lanes, self.register)}
        sums = buffer(code, (self.size,), self.element)
        sums.fill(0)
        with code.loop(count) as j:
            token = lanes.at(self.node, first + j)
            for piece in self.summand.pieces:
                factor, scale = self.summand.factor(token, piece)
                body = token[piece.product.core].to(self.element)
                for k, place in enumerate(places(code, body.shape), start_of(piece)):
                    self.scales[k], term = scale, body[place]
                    sums[k,] = Share(None, None).added(sums[k,], term, factor)
                    column = columns + (j * self.size + k) * self.register
                    total = column.load(self.register)
                    for lane, counts in real.items():
                        part = None if factor is None else factor.part(lane, self.register)
                        total = Share(None, counts).added(total, term.part(lane, self.register), part)
                    column.store(total)
        for k in range(self.size):
            self.own.tile(tile)[k,] += sums[k,].to(FLOAT64)
