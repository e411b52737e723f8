"""Closed forms of repeated affine maps, since A·(x − m) + C·m + c is closed under ◇:

f^k      = A^k·(x − m) + C^k·m + (I + C + … + C^(k−1))·c
its flow = exp(tA)·(x − m) + exp(tC)·m + ∫ exp(sC) ds·c
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from dia.check.checker import Checker
from dia.check.elaborate import Elaborated
from dia.passes.simplify.affine import (
    LARGEST_MATRIX,
    Affine,
    Terms,
    about_the_mean,
    affine_form,
    mean_of,
    surer,
)
from dia.passes.simplify.coefficients import ONE, ZERO, Coefficient, NotWorthIt, check_small
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Kind, Loop, Node
from dia_runtime.ir.static import static_value
from dia_runtime.ir.traits import Operation

Counts = Mapping[str, object]
"""The values of the params that the graph holds only for, by key."""

_LARGEST_EXPONENTIAL = 256


def counts_in(checked: Checker | Elaborated) -> Counts:
    return {key: checked.values[key] for key in checked.size_keys if key in checked.values}


def count_of(loop: Loop, counts: Counts) -> float | None:
    """How many steps it takes, if that is known."""
    count = static_value(build.apply(ops.SUBTRACT, loop.stop, loop.start), counts)
    return None if count is None else float(count)


def closed(node: Node, counts: Counts) -> Node:
    """A `loop` or an `ode` in closed form, where it has one that pays; any other node as it is."""
    if node.op not in (ops.LOOP, ops.ODE):
        return node
    loop = Loop.of(node)
    if node.op is ops.ODE:
        return closed_form(node, _LARGEST_EXPONENTIAL, is_to_run=True)
    count = count_of(loop, counts)
    if count is not None and not count > 1.5:
        return node
    # Squaring a matrix costs as much as a step on as many points as it has rows.
    result = closed_form(node, max(LARGEST_MATRIX, count or 0), is_to_run=True)
    if count is not None or result is node:
        return result
    # With no steps there is no fault, whatever the coefficients are.
    idle, start = build.apply(ops.LESS_EQUAL, loop.stop, loop.start), loop.initial[-1]
    if node.kind is not Kind.TABLE:
        return build.apply(ops.SELECT, idle, start, result)
    token = build.token(loop.states[0].args[0])
    return build.table(token, build.apply(ops.SELECT, idle, build.at(start, token), build.at(result, token)))


def closed_form(node: Node, largest: float, is_to_run: bool = False) -> Node:
    """The same, whatever it costs. A fault in a coefficient is one even if there are no steps.

    One that `is_to_run` has a second way to each entry, for where the first would cancel. A proof has no use for that.
    """
    loop = Loop.of(node)
    if len(node.shape) != 1 or loop.start.free or loop.stop.free:
        return node
    # A point is wider than the table where it alone carries a tangent.
    if loop.states[0].shape != node.shape or any(loop.step in update.free for update in loop.updates):
        return node
    try:
        forms = [affine_form(update, loop.states[: k + 1], largest) for k, update in enumerate(loop.updates)]
        return _moved(node.op, loop, forms, largest, is_to_run)
    except NotWorthIt:
        return node


def _moved(op: Operation, loop: Loop, forms: list[Affine], largest: float, is_to_run: bool) -> Node:
    form, zero = forms[-1], build.filled(ZERO.node(), loop.states[-1].shape)
    offset, length = form.at(zero), build.apply(ops.SUBTRACT, loop.stop, loop.start)
    if op is ops.LOOP:  # the ends of a stack may be the wrong way round
        length = build.apply(ops.MAXIMUM, length, ZERO.node())
    # A point follows the mean only if the table moves as it does.
    if len({(other.deviation, other.mean, other.at(zero)) for other in forms}) > 1:
        raise NotWorthIt
    for coefficient in (form.deviation, form.mean):
        if coefficient.rest and coefficient.rest.free:  # it would be raised to the power anew for each point or step
            raise NotWorthIt
        check_small(largest, *coefficient.node().shape * coefficient.is_matrix)
    repeated, summed = (_power, _geometric_sum) if op is ops.LOOP else (_exponential, _integrated_exponential)
    deviation, mean = repeated(form.deviation, length), repeated(form.mean, length)

    gathered = summed(form.mean, length)
    # Without an offset this is 0, or NaN if a factor that the mean took out of A is a fault.
    constant = (gathered if form.has_offset else ONE if form.reads_mean else ZERO), offset

    def alone(point: Node) -> Node:
        """Where the whole context is at this point."""
        usual = Terms.of((mean, point), constant)
        if not is_to_run or mean == ONE or not (form.has_offset or form.mean.is_matrix):
            return usual.value()
        # Near a point at rest the usual terms cancel. The first move, as it is written, is small there.
        move = form.at(point) if op is ops.ODE else _move(point, form.at(point))
        return surer(usual, Terms.of((ONE, point), (gathered, move)))

    start = loop.initial[-1]
    if not form.reads_mean:
        return _each(start, alone)
    table = loop.initial[0]
    at_zero = Terms.of((_coupling(op, form, length), mean_of(table)), constant) if is_to_run else None
    return about_the_mean(table, deviation, mean, alone(mean_of(table)), at_zero, None if start is table else start)


def _move(point: Node, moved: Node) -> Node:
    """moved − point, which is v itself for point + v."""
    if moved.op is ops.ADD and point in moved.args:
        return build.filled(moved.args[moved.args[0] is point], point.shape)
    if moved.op is ops.SUBTRACT and moved.args[0] is point:
        return build.filled(build.apply(ops.NEGATIVE, moved.args[1]), point.shape)
    return build.apply(ops.SUBTRACT, moved, point)


def _coupling(op: Operation, form: Affine, length: Node) -> Coefficient:
    """The coefficient B of the mean, in A·x + B·m + c, after that many steps or that much time."""
    parts = form.coupling, form.deviation, form.mean
    shape = max((part.node().shape for part in parts), key=len)
    if op is ops.ODE:
        scaled = [build.apply(ops.MULTIPLY, length, part.shaped(shape)) for part in parts]
        return Coefficient(0, build.apply(ops.EXPONENTIAL_COUPLING, *scaled))
    parts_with_excess = form.coupling, form.deviation, form.deviation + -ONE, form.mean, form.mean + -ONE
    return Coefficient(0, build.apply(ops.COUPLING, *[part.shaped(shape) for part in parts_with_excess], length))


def _each(start: Node, change: Callable[[Node], Node]) -> Node:
    return build.each_row(start, change) if start.kind is Kind.TABLE else change(start)


def _repetition(coefficient: Coefficient, count: Node, part: str) -> Coefficient:
    excess = (coefficient + -ONE).node()
    return Coefficient(0, build.apply(ops.REPETITION, coefficient.node(), excess, count, attribute=part))


def _power(coefficient: Coefficient, count: Node) -> Coefficient:
    return ONE if coefficient == ONE else _repetition(coefficient, count, "power")


def _geometric_sum(coefficient: Coefficient, count: Node) -> Coefficient:
    if coefficient == ONE:
        return Coefficient(0, count)
    return _repetition(coefficient, count, "sum")


def _exponential(coefficient: Coefficient, time: Node) -> Coefficient:
    if coefficient == ZERO:
        return ONE
    exponent = build.apply(ops.MULTIPLY, time, coefficient.node())
    return Coefficient(0, build.apply(ops.EXPM if coefficient.is_matrix else ops.EXP, exponent))


def _integrated_exponential(coefficient: Coefficient, time: Node) -> Coefficient:
    if coefficient == ZERO:
        return Coefficient(0, time)
    mean = build.apply(ops.EXPONENTIAL_MEAN, build.apply(ops.MULTIPLY, time, coefficient.node()))
    return Coefficient(0, build.apply(ops.MULTIPLY, time, mean))
