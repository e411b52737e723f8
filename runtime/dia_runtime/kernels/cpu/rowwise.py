"""Writes the kernel of a chain: for each row, a pass along it for each reduction, and one for the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, Precision, number_of
from dia_runtime.ir.size import known
from dia_runtime.ir.traits import Operation
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.chains import REDUCTIONS, WIDE
from dia_runtime.kernels.cpu import header
from dia_runtime.kernels.cpu.function import KernelFunction
from dia_runtime.kernels.cpu.kernel import Written
from dia_runtime.kernels.cpu.team import Team
from dia_runtime.kernels.emit import entrywise
from dia_runtime.kernels.emit.code import Pointer, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64, Type, bytes_of
from dia_runtime.kernels.emit.primitives import is_risky
from dia_runtime.kernels.region import Region, Variant
from dia_runtime.kernels.target import Vectors

_ROWS = 8  # in an item
_EXTREMES: dict[Operation, tuple[float, Callable[[Value, Value], Value]]] = {
    ops.LARGEST: (-math.inf, entrywise.larger),
    ops.SMALLEST: (math.inf, entrywise.smaller),
}


def write(region: Region, variant: Variant, vectors: Vectors) -> Written:
    code, element = KernelFunction(vectors), FLOAT32 if variant.single else FLOAT64
    code.lanes = min(WIDE, vectors.bits // 8 // bytes_of(element) * (2 if vectors.registers < 32 else 4))
    team = Team(code)
    with team.members():
        arrays = {
            node: team.next_address(element if node.precision is Precision.RUN else FLOAT64)
            for node in (*region.arrays, *region.roots)
        }
        rows = team.word(header.ROWS)
        with team.phase((rows + (_ROWS - 1)) // _ROWS) as item, code.loop((rows - item * _ROWS).at_most(_ROWS)) as k:
            row = item * _ROWS + k
            own = {node: array + row * node.depth * math.prod(known(node.shape)) for node, array in arrays.items()}
            with code.when(_Row(region, element, own).poison.differs(0).across("or")):
                team.fault(None)
    return Written(code.finished(), _ROWS)


class _Row:
    """Writes the code for one row. `poison` is NaN somewhere if the result isn't finite."""

    def __init__(self, region: Region, element: Type, arrays: dict[Node, Pointer]) -> None:
        (result,) = region.roots
        self.code, self.element, self.arrays, self.links = arrays[result].code, element, arrays, set(region.nodes)
        (self.width,) = known(result.shape)
        self.numbers: dict[Node, Value] = {}
        for node in region.nodes:
            if not node.shape:
                self.numbers[node] = self._reduced(node) if node.op in REDUCTIONS else self._entries(node, None)
        poison = Variable(self.code.constant(0, element, self.code.lanes))
        with self._along() as (start, _):
            entries = self._entries(result, start)
            (arrays[result] + start).store(entries)
            poison.set(entries.fma(0, poison.get()))
        self.poison = poison.get()

    @contextmanager
    def _along(self) -> Iterator[tuple[Value, Value | None]]:
        """The start of each stretch of the row. The last may overlap the one before, so also which lanes are new."""
        with self.code.loop(self.width, self.code.lanes) as start:
            moved = start.at_most(self.width - self.code.lanes)
            yield (moved, self.code.lane_numbers() >= start - moved) if self.width % self.code.lanes else (start, None)

    def _entries(self, root: Node, start: Value | None) -> Value:
        code, values = self.code, dict(self.numbers)
        for node in ordered([root], lambda node: node.args if node in self.links and node not in values else ()):
            if node in values:
                continue
            if node in self.links:
                values[node] = entrywise.apply(node, [values[operand] for operand in node.args], self.element)
            elif (number := number_of(node)) is not None:
                values[node] = code.constant(number, self.element, code.lanes)
            elif node.shape and start is not None:
                values[node] = (self.arrays[node] + start).load(code.lanes)
            else:
                values[node] = self.arrays[node].load().spread(code.lanes)
        return values[root].to(self.element)

    def _reduced(self, node: Node) -> Value:
        code = self.code
        neutral, combine = _EXTREMES.get(node.op, (0.0, Value.__add__))
        total = Variable(code.constant(neutral, self.element, code.lanes))
        if not node.args[0].shape:
            return abs(self._entries(node.args[0], None)) if node.op is ops.NORM else self._entries(node.args[0], None)
        with self._along() as (start, fresh):
            operands = [self._entries(operand, start) for operand in node.args]
            is_product = node.op in (ops.NORM, ops.MATMUL)
            new = operands[0].fma(operands[-1], total.get()) if is_product else combine(total.get(), operands[0])
            total.set(new if fresh is None else fresh.where(new, total.get()))
        whole = total.get().reduced(combine).spread(code.lanes)
        if node.op is not ops.NORM:
            return whole
        length = Variable(whole.call("sqrt"))
        with code.when(is_risky(whole).lane(0)), self._along() as (start, _):  # arrays scale it, unless it is 0
            length.set(
                self._entries(node.args[0], start).differs(0).across("or").where(whole.like(math.nan), length.get())
            )
        return length.get()
