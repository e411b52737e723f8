"""`f^k`, `stack` and `ode`: maps that move the whole state again and again."""

from __future__ import annotations

import math
from collections.abc import Callable

import attrs

from dia.check.checker import Checker
from dia.check.maps import apply, masks_the_whole, moved_table, moves_memory, per_query
from dia.check.reads import Reading
from dia.check.statics import as_count, value_if_known
from dia.check.trail import Barred, Drawing
from dia.check.values import Iterated, MapValue, MeasureValue, Operand, Rows, Variables, fresh_step, tokens_in
from dia.syntax import tree
from dia_runtime.errors import Label, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Loop, Node, Precision, carrier_of, level, make
from dia_runtime.ir.traits import Operation


def power(checker: Checker, map: MapValue, exponent: Operand, span: Span) -> MapValue:
    zero, count = build.constant(0), as_count(checker, exponent, "the number of steps", least=0)
    if value_if_known(checker, count) is None:  # a negative count is then a fault
        count = build.apply(ops.SELECT, build.apply(ops.LESS, count, zero), build.constant(math.nan), count)
    return iterated(checker, ops.LOOP, lambda _: map, zero, count, map.free, span)


def iterated(
    checker: Checker,
    op: Operation,
    layer_at: Callable[[Node], MapValue],
    start: Node,
    stop: Node,
    free: Variables,
    span: Span,
    written: tree.Comprehension | None = None,
) -> MapValue:
    """A `loop` of layers or an `ode` of velocities. `free` covers all that a layer varies over, but its step."""
    place, free = checker.visible(span), free | start.free | stop.free

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        step = fresh_step(free | measure.free | point.free | position.free | checker.around)
        row, barred = checker.drawing
        barred = Barred.VELOCITY if op is ops.ODE else barred
        address = checker.address and checker.address.in_loop(step, start, stop)
        with checker.addressed(address):
            with checker.drawing_as(Drawing(None, barred)):  # a layer is made once, for all tokens
                layer = layer_at(step)
            with checker.drawing_as(Drawing(row, barred)):
                return _Iteration(checker, op, step, layer, start, stop, place).result(measure, point, position)

    return Iterated(place, free, value_at, op, layer_at, start, stop, written)


@attrs.frozen
class _Iteration:
    checker: Checker
    op: Operation
    step: Node
    layer: MapValue
    start: Node
    stop: Node
    span: Span

    def result(self, measure: MeasureValue, point: Node, position: Node) -> Node:
        """Moves the table alone where the point is one of its rows, and the point alone where no table is read."""
        checker, rows = self.checker, measure.rows
        plain = measure.masked_by is None and measure.fixed_by is None
        if not (plain and self._is_row(rows, point, position)):
            reading = checker.signature(self.layer, point.shape[0]).reading
            if reading is Reading.NOTHING:
                return self._loop([self._point(measure, point, position)])
            if measure.fixed_by is not None:
                raise moves_memory(checker, measure, self.span)
            if measure.masked_by is not None and reading is Reading.EVERYTHING:
                raise masks_the_whole(checker, measure, self.span)
        table = self._table(rows)
        if measure.horizon in (ABSENT, position) and self._is_row(rows, point, position):
            return build.at(self._loop([table]), position.args[0])
        moving = attrs.evolve(measure, rows=Rows.of(table[0], rows.weighing))
        return self._loop([table, self._point(moving, point, position)])

    def _is_row(self, rows: Rows, point: Node, position: Node) -> bool:
        if rows.table is None or position.op is not ops.POSITION or tokens_in(rows.free | self.layer.free):
            return False
        token = position.args[0]
        return carrier_of(token) is rows.carrier and build.at(rows.table, token) is point

    def _table(self, rows: Rows) -> tuple[Node, Node, Node]:
        initial = rows.read()
        state = build.state(level(self.step), 0, initial)
        update = self._kept(state, moved_table(self.checker, self.layer, Rows.of(state, rows.weighing)))
        if initial.depth or update.depth:
            raise per_query(self.checker, self.span)
        return state, initial, update

    def _point(self, measure: MeasureValue, initial: Node, position: Node) -> tuple[Node, Node, Node]:
        varied = tuple(tokens_in(initial.free | self.layer.free))
        state = make(ops.STATE, varied, initial.shape, (level(self.step), 1, int(Precision.RUN)))
        return state, initial, self._kept(state, apply(self.checker, self.layer, measure, state, position))

    def _kept(self, state: Node, update: Node) -> Node:
        checker = self.checker
        if not checker.solver.unify(state.shape[0], update.shape[0]):
            what = "a velocity" if self.op is ops.ODE else "a map that is repeated"
            label = Label(self.span, f"takes {checker.space(state)} to {checker.space(update)}")
            raise checker.error(f"{what} must keep the dimension", label)
        return update

    def _loop(self, parts: list[tuple[Node, Node, Node]]) -> Node:
        states, initial, updates = zip(*parts, strict=True)
        return build.loop(self.op, Loop(self.step, states, self.start, self.stop, initial, updates))
