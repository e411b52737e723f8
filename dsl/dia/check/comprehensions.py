"""`… for i in a..b`. `integrals.py` has `… for y in μ`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import cast

from dia.check.any_index import for_all_at_once, in_first_term
from dia.check.arithmetic import entrywise
from dia.check.checker import Checker
from dia.check.indexing import array_of, concatenated
from dia.check.integrals import over_measures
from dia.check.kinds import as_array, as_map, as_point
from dia.check.limits import MAX_UNROLLED
from dia.check.loops import iterated
from dia.check.maps import apply, hole, lifted
from dia.check.names import uses
from dia.check.solver import symbols
from dia.check.statics import as_count, as_depth, as_size, is_static, whole_if_known
from dia.check.trail import Repeated
from dia.check.values import (
    Builtin,
    Formula,
    MapValue,
    MeasureValue,
    Operand,
    Scope,
    Value,
    Variables,
    free_in,
    fresh_step,
    is_map,
)
from dia.syntax import tree
from dia_runtime.errors import CheckError, Label, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Loop, Node, level

_OVER_RANGES = ("sum", "mean", "concat", "stack", "ode")
_LONG_SUM = 256  # a longer one is a loop, where it can be
_END = "an end of a range"


def comprehended(checker: Checker, expression: tree.Comprehension, scope: Scope) -> Value:
    callee = None if expression.callee is None else checker.evaluate(expression.callee, scope)
    name = "[…]" if callee is None else callee.name if isinstance(callee, Builtin) else ""
    free, loop = free_in(scope[used] for used in uses(expression) if used in scope), expression.loop
    if expression.argument and name != "quantile":
        hints = ["only quantile takes an argument after a for: quantile(… for y in μ, q)"]
        raise checker.error(
            f"{name or 'this'} takes nothing after its for", expression.argument.value.span, hints=hints
        )
    if isinstance(loop, tree.OverMeasure):
        return over_measures(checker, name, expression, scope, free)
    if name not in (*_OVER_RANGES, "[…]"):
        hints = [f"a range goes in […], or in one of: {', '.join(_OVER_RANGES)}"]
        hints += [f"for the entries of an array, write {name}([… for i in a..b])"] * (name in ("max", "min"))
        if name in ("median", "quantile", "count", "cloud"):
            hints.append("for a measure with a token for each i, write cloud([… for i in a..b])")
        raise checker.error(f"{name or 'this'} can't run over a range", expression.span, hints=hints)

    def term(index: Node) -> Operand:
        with checker.along((*checker.trail, Repeated.LOOP)):
            return checker.operand(expression.body, {**scope, loop.variable.name: index})

    ends = [checker.operand(end, scope) for end in (loop.start, loop.stop)]
    if name in ("stack", "ode"):
        what = "a layer of a stack" if name == "stack" else "the velocity of an ode"
        start, stop = [(as_count if name == "stack" else as_depth)(checker, end, _END) for end in ends]
        op = ops.LOOP if name == "stack" else ops.ODE
        return iterated(
            checker, op, lambda step: as_map(checker, term(step), what), start, stop, free, expression.span, expression
        )
    return _Range(checker, name, term, ends, free, expression.span).value()


def listed(checker: Checker, term: Callable[[Node], Node], array: Node, free: Variables, span: Span) -> Node:
    """`[term(i) for i in 0..len(array)]`."""
    ends = [Operand(build.size(end), span) for end in (0, checker.solver.resolve(array.shape[0]))]
    result = _Range(checker, "[…]", lambda index: Operand(term(index), span), ends, free, span).value()
    assert isinstance(result, Node)
    return result


class _Range:
    """`sum`, `mean`, `concat` or `[…]` over a range. It is unrolled, so that each term may have sizes of its own."""

    def __init__(
        self,
        checker: Checker,
        name: str,
        term: Callable[[Node], Operand],
        ends: list[Operand],
        free: Variables,
        span: Span,
    ) -> None:
        self.checker, self.name, self._term, self.ends, self.free, self.span = checker, name, term, ends, free, span
        self.adds = name in ("sum", "mean")
        if not self.adds:
            for end in ends:
                as_size(checker, end, _END, None)
        self.start, self.stop = [as_count(checker, end, _END) for end in ends]

    def term(self, index: Node) -> Operand:
        with self.checker.addressed(self.checker.below(index)):
            return self._term(index)

    def value(self) -> Value:
        checker = self.checker
        if not (is_static(checker, self.start) and is_static(checker, self.stop)):
            return self._looped()
        start, stop = [whole_if_known(checker, end, _END) for end in self.ends]
        if start is None or stop is None:
            return self._symbolic()
        if stop <= start:
            return self._empty(start, stop)
        if self.adds and stop - start > _LONG_SUM:
            try:
                with checker.tentatively():
                    if stop - start > MAX_UNROLLED or not is_map(self.term(fresh_step(self.free)).value):
                        return self._looped()
            except CheckError:
                if stop - start > MAX_UNROLLED:
                    raise
        if stop - start > MAX_UNROLLED:
            raise checker.error(
                f"this range has {stop - start:,} terms, and the limit for {self.name} is {MAX_UNROLLED:,}",
                self.span,
                hints=["linspace(a, b, n) makes a long array at once, and operators act on all its entries"],
            )
        indices = range(start, stop)
        if checker.wants_graph or self.name == "[…]" or len(indices) < 3:
            return self._unrolled(indices)
        return self._by_one_term(indices)

    def _unrolled(self, indices: range) -> Value:
        return self._lifted([self.term(build.constant(index)) for index in indices], self._joined)

    def _by_one_term(self, indices: range) -> Value:
        checker, index = self.checker, hole(indices, self.free)
        unrolled = cache(lambda: self._unrolled(indices))

        def repeated(terms: list[Operand]) -> Node:
            first = in_first_term(as_array(checker, terms[0], "a term"), index)
            return self._joined([Operand(first, terms[0].span)] * len(indices))

        value = for_all_at_once(checker, lambda: self._lifted([self.term(index)], repeated))
        if not isinstance(value, MapValue):
            return value or unrolled()

        def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
            result = for_all_at_once(checker, lambda: apply(checker, value, measure, point, position))
            return result or apply(checker, cast(MapValue, unrolled()), measure, point, position)

        return Formula(value.span, value.free - {index}, value_at)

    def _lifted(self, terms: list[Operand], combine: Callable[[list[Operand]], Node]) -> Value:
        if self.name == "[…]":
            return combine(terms)
        return lifted(self.checker, terms, combine, self.span)

    def _joined(self, terms: list[Operand]) -> Node:
        checker = self.checker
        if not self.adds:
            return concatenated(checker, terms) if self.name == "concat" else array_of(checker, terms, self.span)
        total = as_array(checker, terms[0], f"a term of {self.name}")
        for term in terms[1:]:
            total = entrywise(checker, ops.ADD, [Operand(total, self.span), term], self.name)
        return total if self.name == "sum" else build.apply(ops.DIVIDE, total, build.constant(len(terms)))

    def _empty(self, start: int, stop: int) -> Value:
        checker = self.checker
        if self.name != "sum":
            raise checker.error(
                f"{self.name} over an empty range has no value", Label(self.span, f"runs over {start}..{stop}")
            )

        def zero(terms: list[Operand]) -> Node:
            return build.filled(build.constant(0), as_array(checker, terms[0], "a term of sum").shape)

        try:
            with checker.tentatively():
                return self._lifted([self.term(fresh_step(self.free))], zero)
        except CheckError:  # the term has no shape but for a particular index
            return build.constant(0)

    def _symbolic(self) -> Value:
        """Ends that have no value yet. One term stands for all, to give the result a shape."""
        checker, solver = self.checker, self.checker.solver
        index = solver.unknown(object())
        count = as_size(checker, self.ends[1], _END, None) - as_size(checker, self.ends[0], _END, None)

        def combine(terms: list[Operand]) -> Node:
            one = self._joined(terms)
            shape = solver.shape(one) if self.adds else (count * solver.resolve(one.shape[0]), *solver.shape(one)[1:])
            shape = tuple(solver.unknown(object()) if index.symbols & symbols(size) else size for size in shape)
            return build.symbolic_range(self.name, fresh_step(one.free), self.start, self.stop, one, shape)

        return self._lifted([self.term(build.size(index))], combine)

    def _looped(self) -> Value:
        checker = self.checker
        if not is_map(self.term(fresh_step(self.free)).value):
            return self._summed(self.free, lambda step: as_array(checker, self.term(step), f"a term of {self.name}"))

        def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
            def value(step: Node) -> Node:
                map: MapValue = as_map(checker, self.term(step), f"a term of {self.name}")
                with checker.addressed(checker.below(step)):
                    return apply(checker, map, measure, point, position)

            total = self._summed(self.free | measure.free | point.free | position.free, value)
            return as_point(checker, Operand(total, self.span))

        return Formula(checker.visible(self.span), self.free, value_at)

    def _summed(self, free: Variables, term_at: Callable[[Node], Node]) -> Node:
        step, zero = fresh_step(free | self.checker.around), build.constant(0)
        term = term_at(step)
        initial = build.filled(zero, term.shape)
        state = build.state(level(step), 0, initial, term.precision)
        parts = Loop(step, (state,), self.start, self.stop, (initial,), (build.apply(ops.ADD, state, term),))
        total = build.loop(ops.LOOP, parts)
        count = build.apply(ops.MAXIMUM, build.apply(ops.SUBTRACT, self.stop, self.start), zero)
        return total if self.name == "sum" else build.apply(ops.DIVIDE, total, count)
