"""Writes a region's kernels for a card.

Threads can't wait for each other, so each phase is a launch, and the host takes the steps of a loop that moves a
table. A phase ends where the next needs all the rows, or needs what is the same for all rows, or has an integral.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, has_block, is_pairwise, needs
from dia_runtime.ir.cost import entry_count, operations
from dia_runtime.ir.node import ABSENT, Integral, Kind, Loop, Node, Precision, bound, carrier_of, number_of
from dia_runtime.ir.size import known
from dia_runtime.kernels.cuda import integrals
from dia_runtime.kernels.cuda.schedule import (
    ALIGNMENT,
    SPAN,
    End,
    Input,
    Partial,
    Phase,
    Repeat,
    Schedule,
    Scratch,
    Variant,
    Work,
)
from dia_runtime.kernels.cuda.thread import Rows, Thread
from dia_runtime.kernels.emit.arrays import Tensor, fold
from dia_runtime.kernels.emit.code import Pointer, Value
from dia_runtime.kernels.emit.elements import BYTE, FLOAT32, FLOAT64, INT64, Type, bytes_of
from dia_runtime.kernels.emit.lanes import Lanes, Setting, source_of, strict_nodes
from dia_runtime.kernels.emit.storage import Home, Tokens, Uniform
from dia_runtime.kernels.phasing import COMPOUND, PARALLEL, Phasing
from dia_runtime.kernels.region import Region, has_rows
from dia_runtime.kernels.support import within


class _Step(NamedTuple):
    """The counter of a loop, which a kernel works out from the loop's first step."""

    number: int
    start: Node


Tables: TypeAlias = dict[Node, int | _Step]
"""The number of the table that holds each node so far."""


class _Store(NamedTuple):
    """A node to write to a table. If it `is_checked`, a row that isn't finite is a fault, of that `loop` if given."""

    node: Node
    table: int
    is_checked: bool = False
    loop: int | None = None


def write(region: Region, variant: Variant) -> Schedule:
    return _Writer(region, variant).schedule


def _moves_a_table(node: Node) -> bool:
    return node.op is ops.LOOP and node.kind is Kind.TABLE


class _Writer:
    def __init__(self, region: Region, variant: Variant) -> None:
        self.region, self.variant, self.loops = region, variant, 0
        self.inputs, self.carriers = set(region.arrays), list(region.carriers)
        self.strict = strict_nodes(within([*region.nodes, *region.observing]))
        self.first_output = len(region.arrays) + 2 * len(self.carriers)
        # For each table, a node of its shape and precision; None for weights and positions.
        self.likes = [*region.arrays, *[None] * 2 * len(self.carriers), *region.roots, *region.observables]
        self.first_scratch = len(self.likes)
        stores = [_Store(root, self.first_output + k, is_checked=True) for k, root in enumerate(region.roots)]
        steps = self._sequence(region.nodes, stores, {node: k for k, node in enumerate(region.arrays)})
        scratch = [
            Scratch(has_rows(node), entry_count(node.shape) * bytes_of(self.element_of(node)))
            for node in filter(None, self.likes[self.first_scratch :])
        ]
        self.schedule = Schedule(steps, tuple(scratch))

    @property
    def element(self) -> Type:
        return FLOAT32 if self.variant.single else FLOAT64

    def element_of(self, node: Node) -> Type:
        return self.element if node.precision is Precision.RUN else FLOAT64

    def source(self, node: Node) -> Node:
        return source_of(node, self.inputs)

    def _scratch(self, node: Node) -> int:
        self.likes.append(node)
        return len(self.likes) - 1

    def _sequence(self, nodes: Sequence[Node], stores: Sequence[_Store], tables: Tables) -> tuple[Phase | Repeat, ...]:
        """Computes the nodes and makes the stores."""
        phasing = Phasing[_Store](nodes, self.source, _moves_a_table, waits=self._is_split)
        for store in stores:
            like = self.likes[store.table]
            phasing.add(store, store.node, by_row=like is not None and has_rows(like))
        steps: list[Phase | Repeat] = []
        for kind, computed, stored in phasing:
            if kind == COMPOUND:
                steps += [step for node in computed for step in self._loop(node, tables)]
            else:
                kept = [_Store(node, self._scratch(node)) for node in computed if node in phasing.lasting]
                steps.append(self._phase(kind == PARALLEL, computed, kept + stored, tables))
                tables.update({store.node: store.table for store in kept})
        return tuple(steps)

    def _is_split(self, node: Node) -> bool:
        """`top` must see all the keys before it can sum."""
        return self.variant.split and node.op is ops.INTEGRAL and Integral.of(node).key is ABSENT

    def _loop(self, node: Node, outer: Tables) -> list[Phase | Repeat]:
        """Afterwards, `outer` has the table of the loop's result."""
        loop, number, self.loops = Loop.of(node), self.loops, self.loops + 1
        is_stage = self.region.is_stage and node is self.region.roots[0]
        before, after = self._scratch(loop.states[0]), self._scratch(loop.states[0])
        started = self._sequence([], [_Store(loop.initial[0], before)], outer)
        tables = {other: table for other, table in outer.items() if other.free.isdisjoint(bound(node))}
        tables |= {loop.states[0]: before, loop.step: _Step(number, loop.start)}
        step = self._sequence(block_of(node).inner, [_Store(loop.updates[0], after, is_stage, number)], dict(tables))
        observing = None
        if is_stage:
            first = self.first_output + len(self.region.roots)
            stores = [_Store(observable, first + k, True) for k, observable in enumerate(self.region.observables)]
            observing = self._sequence(self.region.observing, stores, tables)
        outer[node] = before
        return [*started, Repeat(number, self._ends(loop), (before, after), step, observing)]

    def _ends(self, loop: Loop) -> tuple[End, End]:
        def end(node: Node) -> End:
            number = number_of(node)
            return Input(self.region.arrays.index(node)) if number is None else number

        return end(loop.start), end(loop.stop)

    def _phase(self, by_row: bool, nodes: Sequence[Node], stores: Sequence[_Store], tables: Tables) -> Phase:
        pairwise = [node for node in within(nodes) if by_row and is_pairwise(node)]
        lanes = min([integrals.lanes_for(node, self.element_of(node), self.strict) for node in pairwise], default=1)
        split = [*filter(self._is_split, nodes)]
        partials = []
        for k, node in enumerate(split):
            item = _Item(self, by_row, lanes, [node], tables, parts=f"parts{k}")
            span, sums = item.code.word(f"span{k}") & -SPAN, item.code.address(f"sums{k}", FLOAT64, aligned=True)
            entries = integrals.sum_part(item.lanes, node, item.part * span, span, sums, item.code.index)
            carrier = self.carriers.index(carrier_of(node))
            partials.append(Partial(item.code.written(), carrier, entries, tuple(self._per_token(node, Work(0)))))

        item = _Item(self, by_row, lanes, nodes, tables, [store.node for store in stores], joined=split)
        for node in nodes:
            item.lanes[node]
        for store in stores:
            item.store(store)
        work = self._work([node for node in nodes if node not in split], Work(len(stores)))
        return Phase(by_row, lanes, tuple(partials), item.code.written(), tuple(work))

    def _work(self, nodes: Sequence[Node], around: Work) -> Iterator[Work]:
        simple = [node for node in nodes if node.op is not ops.INTEGRAL and not has_block(node)]
        yield around._replace(operations=around.operations + sum(map(operations, simple)))
        for node in nodes:
            if node.op is ops.INTEGRAL:
                carriers = (*around.carriers, self.carriers.index(carrier_of(node)))
                yield from self._per_token(node, around._replace(carriers=carriers))
            elif has_block(node):
                loops = (*around.loops, self._ends(Loop.of(node)))
                yield from self._work(block_of(node).inner, Work(1, loops, around.carriers))

    def _per_token(self, node: Node, around: Work) -> Iterator[Work]:
        inner = block_of(node).inner if has_block(node) else ()
        return self._work(inner, around._replace(operations=entry_count(node.shape) + 16))


class _Item:
    """The start of a kernel: which member and which tile its thread has, and where it finds what the `nodes` need.

    With `parts`, each item has that many threads. The integrals in `joined` have been summed by such a kernel.
    """

    def __init__(
        self,
        writer: _Writer,
        by_row: bool,
        lanes: int,
        nodes: Sequence[Node],
        tables: Mapping[Node, int | _Step],
        stored: Sequence[Node] = (),
        parts: str | None = None,
        joined: Sequence[Node] = (),
    ) -> None:
        self.writer, self.by_row, self.tables, self.joined = writer, by_row, tables, joined
        self.code = code = Thread(lanes)
        self.items, self.rows = code.word("items"), code.word("rows")
        code.jump_if(code.index >= (self.items * code.word(parts) if parts else self.items), code.exit)
        self.part = code.index // self.items
        item = code.word("first") + (code.index % self.items if parts else code.index)
        tiles = (self.rows + (lanes - 1)) // lanes if by_row else code.integer(1)
        self.member = item // tiles
        carriers = {
            carrier: Tokens(
                self._address(len(writer.region.arrays) + 2 * k, FLOAT64),
                self._address(len(writer.region.arrays) + 2 * k + 1, FLOAT64),
                code.word(f"count{k}"),
                writer.variant.even,
            )
            for k, carrier in enumerate(writer.carriers)
        }
        read = [*stored, *[operand for node in within(nodes) for operand in (*node.args, *needs(node))]]
        homes = {node: self._home(tables[node]) for node in dict.fromkeys(map(writer.source, read)) if node in tables}
        how = writer.element, writer.inputs, carriers, self.rows, writer.strict, lambda: None, self._integrate
        self.lanes = Lanes(Setting(code, *how), homes, item % tiles)

    def _address(self, table: int, element: Type) -> Pointer:
        writer = self.writer
        aligned = table >= writer.first_scratch
        if table < writer.first_output:
            like = writer.likes[table]
            aligned = writer.variant.aligned and like is not None and has_rows(like)
        stride = self.code.word(f"table{table}.stride")
        start = self.code.address(f"table{table}", BYTE, aligned)
        return (start + self.member * (stride & -ALIGNMENT if aligned else stride)).of(element)

    def _home(self, table: int | _Step) -> Home:
        code = self.code
        if isinstance(table, _Step):
            number, step = number_of(table.start), code.stack(FLOAT64, 1)
            first = self._home(self.tables[table.start]).pointer.load() if number is None else number
            done = code.word(f"done{table.number}").to(FLOAT64)
            step.store(done.like(first).to(FLOAT64).call("rint") + done)
            return Uniform(step, ())
        like = self.writer.likes[table]
        assert like is not None
        pointer, shape = self._address(table, self.writer.element_of(like)), known(like.shape)
        if self.writer.first_output + len(self.writer.region.roots) <= table < self.writer.first_scratch:
            return Uniform(pointer + code.word("frame") * math.prod(shape), shape)
        return Rows(pointer, shape, self.rows) if has_rows(like) else Uniform(pointer, shape)

    def _integrate(self, lanes: Lanes, node: Node) -> Tensor:
        if node not in self.joined:
            return integrals.integrate(lanes, node)
        code, k = self.code, self.joined.index(node)
        parts, sums = code.word(f"parts{k}"), code.address(f"sums{k}", FLOAT64, aligned=True)
        return integrals.join_parts(lanes, node, parts, sums, lambda part: part * self.items + code.index)

    def store(self, store: _Store) -> None:
        home = self._home(store.table)
        tensor = self.lanes[store.node].to(home.pointer.element).kept()
        home.write(self.lanes.tile, tensor)
        if store.is_checked:
            self._check(tensor, -1 if store.loop is None else self.code.word(f"done{store.loop}") + 1)

    def _check(self, tensor: Tensor, fault: Value | int) -> None:
        """Notes the member's first fault outside padding. Threads that race to do so write the same."""
        code, carrier = self.code, self.writer.region.carrier
        zero = code.constant(0, tensor.element, code.lanes)
        faulty = fold(code, tensor.shape, zero, lambda total, place: tensor[place].fma(0, total)).differs(0)
        tokens = self.lanes.setting.carriers.get(carrier) if carrier and self.by_row else None
        for lane in range(code.lanes):
            with code.when(faulty.lane(lane)):
                noted = code.address("faults", INT64) + self.member
                is_first = noted.load().equals(0)
                if tokens is not None:
                    row = (self.lanes.tile * code.lanes + lane).at_most(self.rows - 1)
                    weight = (tokens.weights + row.at_most(tokens.count - 1)).load()
                    is_first &= (row >= tokens.count) | weight.differs(0)
                with code.when(is_first):
                    noted.store(fault)
