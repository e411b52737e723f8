"""Writes a region's kernel.

Its compound phases are a loop that moves a table, a mutual mean, and an integral that may skip pairs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, is_pairwise, needs
from dia_runtime.ir.node import Kind, Loop, Node, Precision, bound
from dia_runtime.ir.size import known
from dia_runtime.kernels.cpu import header
from dia_runtime.kernels.cpu.blocking import Blocking
from dia_runtime.kernels.cpu.function import KernelFunction
from dia_runtime.kernels.cpu.integrals import integrate
from dia_runtime.kernels.cpu.mutual import Mutual
from dia_runtime.kernels.cpu.scratch import Scratch
from dia_runtime.kernels.cpu.skipping.integral import SkippingIntegral
from dia_runtime.kernels.cpu.team import Team
from dia_runtime.kernels.emit.arrays import Tensor, fold
from dia_runtime.kernels.emit.code import Pointer, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64, INT64, Type, bytes_of
from dia_runtime.kernels.emit.lanes import Lanes, Setting, strict_nodes
from dia_runtime.kernels.emit.storage import Home, RowMajor, Tiled, Tokens, Uniform
from dia_runtime.kernels.emit.summand import Summand
from dia_runtime.kernels.phasing import COMPOUND, PARALLEL, Phasing
from dia_runtime.kernels.region import Region, Skipping, Variant, has_rows
from dia_runtime.kernels.support import within
from dia_runtime.kernels.target import Vectors

Homes: TypeAlias = dict[Node, Home]


@attrs.frozen
class Written:
    """A kernel's text, and the bytes that it needs: `private` for each thread, and for each member at work
    `uniform` below its second argument and above it `per_tile`, for tiles of `width` rows, and `per_point`."""

    text: str
    width: int = 1
    private: int = 0
    uniform: int = 0
    per_tile: int = 0
    per_point: int = 0


@attrs.frozen
class _Store:
    """A node to write somewhere. `check` is called if a row that is no padding isn't finite."""

    node: Node
    home: Home
    check: Callable[[], None] | None = None


def write(region: Region, variant: Variant, vectors: Vectors) -> Written:
    return _Kernel(region, variant, vectors).written


def _tile_width(region: Region, element: Type, vectors: Vectors) -> int:
    """How many queries a tile has: as many registers' worth as still leaves registers for their sums."""
    blockings = [Blocking(Summand(node)) for node in within([*region.nodes, *region.observing]) if is_pairwise(node)]
    summed = [sum(math.prod(known(piece.whole.shape)) for piece in each.narrow) for each in blockings]
    is_wide = any(each.is_wide for each in blockings)
    lanes = vectors.bits // 8 // bytes_of(element)
    if vectors.registers < 32 or (not is_wide and (max(summed, default=0) > 4 or lanes > 8)):
        return 2 * lanes
    return 4 * lanes


class _Kernel:
    def __init__(self, region: Region, variant: Variant, vectors: Vectors) -> None:
        element = FLOAT32 if variant.single else FLOAT64
        self.parities = region.parities if variant.mutual else {}
        self.skipping, self.reasons = variant.skipping, {} if variant.skipping is Skipping.NEVER else region.reasons
        self.region, self.element, self.width = region, element, _tile_width(region, element, vectors)
        self.code = code = KernelFunction(vectors)
        self.team = team = Team(code)
        self.rows = team.word(header.ROWS)
        self.tiles = (self.rows + (self.width - 1)) // self.width
        self.scratch = scratch = Scratch(team, self.tiles, self.width)
        with team.members():
            counts = {carrier: team.next_word() for carrier in region.carriers}
            homes: Homes = {node: self._outside(node) for node in region.arrays}
            carriers = {
                carrier: Tokens(team.next_address(FLOAT64), team.next_address(FLOAT64), count, variant.even)
                for carrier, count in counts.items()
            }
            stores = [_Store(root, self._outside(root), lambda: team.fault(None)) for root in region.roots]
            self.observed = [self.team.next_address(self._element(node)) for node in region.observables]
            strict = strict_nodes(within([*region.nodes, *region.observing]))
            self.setting = Setting(code, element, set(homes), carriers, self.rows, strict, team.poll, integrate)
            self._sequence(region.nodes, stores, homes)
        sizes = code.private_bytes, scratch.uniform_bytes, scratch.tile_bytes, scratch.point_bytes
        self.written = Written(code.finished(), self.width, *sizes)

    def _element(self, node: Node) -> Type:
        return self.element if node.precision is Precision.RUN else FLOAT64

    def _outside(self, node: Node) -> Home:
        pointer, shape = self.team.next_address(self._element(node)), known(node.shape)
        return RowMajor(pointer, shape, self.rows) if has_rows(node) else Uniform(pointer, shape)

    def _scratch(self, node: Node) -> Tiled | Uniform:
        return (self.scratch.tiled if has_rows(node) else self.scratch.uniform)(known(node.shape), self._element(node))

    def _is_compound(self, node: Node) -> bool:
        """A loop that moves a point is one only if its points must be sorted at each step."""
        if node.op is ops.LOOP:
            return node.kind is Kind.TABLE or any(inner in self.reasons for inner in within([node]))
        return node in self.parities or node in self.reasons

    def _sequence(self, nodes: Sequence[Node], stores: Sequence[_Store], homes: Homes) -> None:
        """Computes the nodes and makes the stores."""
        phasing = Phasing[_Store](nodes, self.setting.source, self._is_compound)
        for store in stores:
            phasing.add(store, store.node, by_row=not isinstance(store.home, Uniform))
        for kind, computed, stored in phasing:
            if kind == COMPOUND:
                for node in computed:
                    homes[node] = self._loop(node, homes) if node.op is ops.LOOP else self._integral(node, homes)
            else:
                kept = [_Store(node, self._scratch(node)) for node in computed if node in phasing.lasting]
                self._phase(kind, computed, kept + stored, homes)
                homes.update({store.node: store.home for store in kept})

    def _phase(self, kind: int, nodes: Sequence[Node], stores: Sequence[_Store], homes: Homes) -> None:
        self.code.lanes = self.width if kind == PARALLEL else 1
        with self.team.phase(self.tiles if kind == PARALLEL else 1) as item:
            if any(map(is_pairwise, nodes)):
                self.team.report(item, self.tiles)
            lanes = Lanes(self.setting, dict(homes), self.tiles - 1 - item)  # a causal mask makes the last the longest
            for node in nodes:
                lanes[node]
            for store in stores:
                tensor = lanes[store.node].to(store.home.pointer.element)
                tensor = tensor.kept() if store.check else tensor
                store.home.write(lanes.tile, tensor)
                if store.check:
                    self._check(tensor, lanes.tile if kind == PARALLEL else None, store.check)

    def _check(self, tensor: Tensor, tile: Value | None, fault: Callable[[], None]) -> None:
        code = self.code
        zero = code.constant(0, tensor.element, code.lanes)
        poison = fold(code, tensor.shape, zero, lambda total, place: tensor[place].fma(0, total))
        tokens = self.setting.carriers.get(self.region.carrier) if self.region.carrier else None
        with code.when(poison.differs(0).across("or")), code.loop(code.lanes) as lane:
            matters = poison.lane(lane).differs(0)
            if tile is not None and tokens is not None:
                row = (tile * code.lanes + lane).at_most(self.rows - 1)
                matters &= (row >= tokens.count) | (tokens.weights + row.at_most(tokens.count - 1)).load().differs(0)
            with code.when(matters):
                fault()

    def _integral(self, node: Node, homes: Homes) -> Home:
        result = self.scratch.tiled(known(node.shape), self._element(node))

        def densely() -> None:
            if node in self.parities:
                self._mutual(node, homes, result)
            else:
                self._phase(PARALLEL, [node], [_Store(node, result)], homes)

        if node in self.reasons:
            skipping = SkippingIntegral(node, self.reasons[node], self.setting, homes, self.team, self.scratch)
            skipping.write(self.skipping, result, densely, 0.55 if node in self.parities else 1)
        else:
            densely()
        return result

    def _mutual(self, node: Node, homes: Homes, result: Tiled) -> None:
        """A symmetric mean, in which each pair is computed once. Its inputs are read many times, so are tiled first."""
        inputs = [other for other in map(self.setting.source, needs(node)) if isinstance(homes.get(other), RowMajor)]
        stores = [_Store(other, self._scratch(other)) for other in dict.fromkeys(inputs)]
        self._sequence([], stores, homes)
        lanes = Lanes(self.setting, homes | {store.node: store.home for store in stores}, self.code.integer(0))
        own, met = (self.scratch.tiled((math.prod(known(node.shape)),), FLOAT64) for _ in range(2))
        Mutual(node, self.parities[node], self.team, lanes, own, met).write(self.tiles, result)

    def _loop(self, node: Node, outer: Homes) -> Home:
        """A loop over all the rows. Each step reads one of two scratch tables and writes the other."""
        code, team, loop = self.code, self.team, Loop.of(node)
        is_stage = self.region.is_stage and node is self.region.roots[0]
        tables = self._scratch(loop.states[0]), self._scratch(loop.states[0])

        def table_after(steps: Value) -> Home:
            chosen = code.builder.select((steps & 1).equals(0).raw, *[table.pointer.raw for table in tables])
            return attrs.evolve(tables[0], pointer=Pointer(code, chosen, tables[0].pointer.element))

        self._sequence([], [_Store(loop.initial[0], tables[0])], outer)
        first, count, sound = Lanes(self.setting, outer, code.integer(0)).steps(loop)
        with code.when(~sound):
            team.fault(None)
        outer = {other: home for other, home in outer.items() if other.free.isdisjoint(bound(node))}
        step, observations = code.stack(FLOAT64, 1), Variable(code.integer(0))
        with code.loop(count) as done:
            team.poll()
            step.store(first + done.to(FLOAT64))
            store = _Store(loop.updates[0], table_after(done + 1), (lambda: team.fault(done + 1)) if is_stage else None)
            variables = {loop.step: Uniform(step, ()), loop.states[0]: table_after(done)}
            if not is_stage:
                team.report(done, count)
            team.loops += 1
            self._sequence(block_of(node).inner, [store], outer | variables)
            if is_stage:
                (team.words + header.STEPS).store(done + 1)
                self._observe(done + 1, observations, outer | {loop.states[0]: store.home})
            team.loops -= 1
        return table_after(count)

    def _observe(self, steps: Value, observations: Variable, homes: Homes) -> None:
        if not self.observed:
            return
        frame = observations.get()
        with self.code.when((self.team.pointer(header.STOPS, INT64) + frame).load().equals(steps)):
            stores = []
            for node, pointer in zip(self.region.observables, self.observed, strict=True):
                home = Uniform(pointer + frame * math.prod(known(node.shape)), known(node.shape))
                stores.append(_Store(node, home, lambda: self.team.fault(None)))
            self._sequence(self.region.observing, stores, homes)
            observations.set(frame + 1)
