"""`if`. A condition on sizes picks its branch here; any other is a `select` in the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dia.check.arithmetic import check_alike
from dia.check.checker import Checker
from dia.check.kinds import as_array, as_map, as_truth, is_array, is_claim
from dia.check.maps import apply, lifted
from dia.check.statics import is_static, value_if_known
from dia.check.trail import Branch
from dia.check.values import (
    Formula,
    MapValue,
    MeasureValue,
    Operand,
    Scope,
    Unchecked,
    Value,
    free_in,
    is_map,
    takes_one,
)
from dia.syntax import tree
from dia_runtime.errors import CheckError, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, make, number_of
from dia_runtime.ir.size import Shape


def branched(checker: Checker, expression: tree.If, scope: Scope) -> Value:
    condition = as_truth(checker, checker.operand(expression.condition, scope), "the condition of an if")
    at_run = not is_static(checker, condition)

    def branch(side: int) -> Operand:
        is_taken = build.apply(ops.NOT, condition) if side else condition
        with checker.along((*checker.trail, Branch(expression.span, side, at_run))), checker.supposing(is_taken):
            operand = checker.operand((expression.then, expression.otherwise)[side], scope)
        is_needed = checker.watched and at_run and (isinstance(operand.value, MapValue) or takes_one(operand.value))
        return Operand(_supposing(checker, operand, is_taken), operand.span) if is_needed else operand

    return _chosen(checker, condition, [lambda: branch(0), lambda: branch(1)], expression.span)


def _supposing(checker: Checker, branch: Operand, is_taken: Node) -> MapValue:
    """The map of a branch. Both branches are computed, but only the one that is taken leaves records."""
    map = as_map(checker, branch, "a branch")

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        with checker.supposing(is_taken):
            return apply(checker, map, measure, point, position, branch.span)

    return Formula(map.span, map.free, value_at)


def may_be_skipped(checker: Checker) -> bool:
    """Whether the checker is in a branch that only the run takes or leaves."""
    return any(isinstance(step, Branch) and step.at_run for step in checker.trail)


def _chosen(checker: Checker, condition: Node, branches: Sequence[Callable[[], Operand]], span: Span) -> Value:
    if (decided := number_of(condition)) in (0, 1):
        return branches[0 if decided else 1]().value
    if not is_static(checker, condition):
        return _selected(checker, condition, [branch() for branch in branches], span)
    if value_if_known(checker, condition) is None:
        return _undecided(checker, condition, branches, span)
    # On params. Left to the run where that can be, so that another value needs no other graph.
    try:
        with checker.tentatively():
            operands = [branch() for branch in branches]
            if not any(is_map(value) for value, _ in operands):
                return _selected(checker, condition, operands, span)
    except CheckError:
        if value_if_known(checker, condition) not in (0, 1):
            raise
    if (decided_now := value_if_known(checker, condition, keyed=True)) not in (0, 1):
        raise checker.error("this condition compares a value that is not a number", span)
    return branches[0 if decided_now else 1]().value


def _selected(checker: Checker, condition: Node, operands: list[Operand], span: Span) -> Value:
    def combine(values: list[Operand]) -> Node:
        if all(is_claim(value) for value, _ in values):
            return build.apply(ops.SELECT, condition, *[as_truth(checker, value, "a branch") for value in values])
        what = "a branch of an if that is decided as the map runs"
        nodes = [as_array(checker, value, what) for value in values]
        check_alike(checker, values[0], values[1], "the branches of an if need equal shapes, or a number and an array")
        return build.apply(ops.SELECT, condition, *nodes)

    value = lifted(checker, operands, combine, span, condition.free)
    if not isinstance(value, Formula):
        return value

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:  # the branches' bodies are met here
        with checker.along((*checker.trail, Branch(span, 0, at_run=True))):
            return value.value_at(measure, point, position)

    return Formula(value.span, value.free, value_at)


def _undecided(checker: Checker, condition: Node, branches: Sequence[Callable[[], Operand]], span: Span) -> Value:
    """A condition on sizes that have no value yet. Either branch may be the one that is never looked at."""
    if not checker.guesses:
        raise Unchecked
    results: list[tuple[Operand, Shape]] = []
    errors = []
    for branch in branches:
        try:
            with checker.tentatively(keep=False):
                operand = branch()
                results.append(
                    (operand, checker.solver.shape(operand.value) if isinstance(operand.value, Node) else ())
                )
        except CheckError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    checker.presumed |= bool(errors)  # the other branch stands in for the one that has no shape yet
    (first, shape), (last, other) = results[0], results[-1]
    if is_array(first.value) and is_array(last.value):
        assert isinstance(first.value, Node) and isinstance(last.value, Node)
        if len(shape) == len(other):
            pairs = zip(shape, other, strict=True)
            shape = tuple(a if a == b else checker.solver.unknown((condition, a, b)) for a, b in pairs)
        return make(ops.SELECT, (condition, first.value, last.value), max(shape, other, key=len))
    if all(isinstance(value, MapValue) or takes_one(value) for value in (first.value, last.value)):
        maps = [as_map(checker, operand, "a branch") for operand in (first, last)]
        if isinstance(first.value, MapValue) or isinstance(last.value, MapValue):
            checker.forked = True
            return _either(checker, condition, maps, span)
    checker.guessed = checker.forked = True
    return first.value


def _either(checker: Checker, condition: Node, maps: list[MapValue], span: Span) -> MapValue:
    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        def applied(map: MapValue) -> Callable[[], Operand]:
            return lambda: Operand(apply(checker, map, measure, point, position), span)

        result = _undecided(checker, condition, [applied(map) for map in maps], span)
        assert isinstance(result, Node)
        return result

    return Formula(checker.visible(span), free_in(maps), value_at)
