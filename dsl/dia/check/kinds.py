"""Takes a value as the kind of thing that a rule needs, or says why it isn't one."""

from __future__ import annotations

from dia.check.checker import Checker
from dia.check.values import (
    Builtin,
    Closure,
    Connective,
    Equality,
    Formula,
    MapValue,
    MeasureValue,
    Operand,
    Rows,
    Value,
    is_map,
    takes_one,
)
from dia_runtime.errors import CheckError, Label
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Kind, Node, make

_RANKS = ("a number", "a vector", "a matrix")


def is_array(value: Value) -> bool:
    return isinstance(value, Node) and value.kind is Kind.ARRAY


def is_claim(value: Value) -> bool:
    return isinstance(value, Equality | Connective) or (isinstance(value, Node) and value.kind is Kind.TRUTH)


def wrong_kind(checker: Checker, operand: Operand, what: str, wanted: str) -> CheckError:
    value, hints = operand.value, []
    if isinstance(value, MapValue):
        hints = ["to follow a map by a function, write tanh ◇ f; for its value at a point, f(μ, x)"]
    elif isinstance(value, Closure | Builtin):
        hints = [f"call it: {heading(value)}"]
    elif isinstance(value, MeasureValue):
        hints = ["a measure is read through an integral: mean(… for y in μ)"]
    elif is_claim(value):
        hints = ["for a number, write: if … then 1 else 0"]
    elif isinstance(value, Node) and value.shape == (1,) and wanted == "a number":
        hints = ["R^1 is not R: take its entry with [0]"]
    return checker.error(f"{what} must be {wanted}", checker.label(operand), hints=hints)


def heading(function: Closure | Builtin) -> str:
    if isinstance(function, Builtin):
        return function.signature
    lists = [", ".join(parameter.name.name for parameter in parameters) for parameters in function.lists]
    return (function.name or "f") + "".join(f"({names})" for names in lists)


def as_array(checker: Checker, operand: Operand, what: str, *ranks: int, empty: bool = False) -> Node:
    """An array of one of the ranks, or of any if none is given."""
    value = operand.value
    if not isinstance(value, Node) or value.kind is not Kind.ARRAY or (ranks and len(value.shape) not in ranks):
        raise wrong_kind(checker, operand, what, " or ".join(_RANKS[rank] for rank in ranks) or "a number or an array")
    if 0 in value.shape and not empty:
        raise checker.error(f"{what} can't be empty", Label(operand.span, "has no entries"))
    return value


def as_number(checker: Checker, operand: Operand, what: str) -> Node:
    return as_array(checker, operand, what, 0)


def as_truth(checker: Checker, operand: Operand, what: str) -> Node:
    value = operand.value
    if isinstance(value, Equality):
        sides = [side for side in (value.left, value.right) if isinstance(side, Node) and not side.shape]
        if len(sides) < 2:
            raise checker.error(
                "outside an assert, == and != compare only numbers",
                value.span,
                hints=["for arrays, compare a distance: norm(a - b) == 0"],
            )
        return build.apply(ops.EQUAL, *sides)
    if isinstance(value, Connective):
        result, *rest = [as_truth(checker, Operand(part, operand.span), what) for part in value.parts]
        if value.operator == "not":
            return build.apply(ops.NOT_EQUAL, *result.args) if result.op is ops.EQUAL else build.apply(ops.NOT, result)
        for part in rest:
            result = build.apply(ops.AND if value.operator == "and" else ops.OR, result, part)
        return result
    if not isinstance(value, Node) or value.kind is not Kind.TRUTH:
        raise checker.error(f"{what} must be a comparison", checker.label(operand), hints=["as in: a > 0"])
    return value


def cloud(points: Node, weights: Node | None = None, positions: Node | None = None) -> MeasureValue:
    """The measure on the rows of a matrix, or on the entries of a vector."""
    count = points.shape[:1]
    if len(points.shape) == 1:
        points = build.apply(ops.RESHAPE, points, shape=(*count, 1))
    weights = weights or build.filled(build.constant(1), count)
    positions = positions or build.apply(ops.LINSPACE, build.constant(0), build.size(count[0] - 1), shape=count)
    carrier = make(ops.CLOUD, (weights, positions), kind=Kind.CARRIER)
    return MeasureValue(Rows.of(make(ops.ROWS, (carrier, points), points.shape[1:], kind=Kind.TABLE)))


def is_from_python(checker: Checker, value: Value) -> bool:
    return isinstance(value, Node) and value.op is ops.PARAM and not checker.inputs[value.attribute].keyword


def as_measure(checker: Checker, operand: Operand, what: str) -> MeasureValue:
    value = operand.value
    if isinstance(value, MeasureValue):
        return value
    if isinstance(value, Node) and value.kind is Kind.ARRAY and len(value.shape) in (1, 2):
        if is_from_python(checker, value):  # there, an array of points will do for a measure
            return cloud(value)
        hints = ["cloud(points) is the measure on the rows of a matrix"]
        raise checker.error(f"{what} must be a measure", checker.label(operand), hints=hints)
    raise checker.error(f"{what} must be a measure", checker.label(operand))


def as_map(checker: Checker, operand: Operand, what: str) -> MapValue:
    function = operand.value
    if isinstance(function, MapValue):
        return function
    if not isinstance(function, Closure | Builtin):
        hints = ["a map is written x => …, or (μ, x) => …"] if is_array(function) else []
        raise checker.error(f"{what} must be a map", checker.label(operand), hints=hints)
    if not takes_one(function):
        raise _uncalled(checker, function, operand)

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        result = checker.call(operand, [Operand(point, operand.span)], {}, operand.span)
        if is_map(result):
            raise _uncalled(checker, function, operand)
        return as_point(checker, Operand(result, operand.span))

    return Formula(checker.visible(operand.span), function.free, value_at)


def _uncalled(checker: Checker, function: Closure | Builtin, operand: Operand) -> CheckError:
    hints = [f"call it: {heading(function)}"]
    if isinstance(function, Closure):
        first = function.lists[0]
        if all(parameter.default for parameter in first):
            hints = [f"for its defaults, write {function.name}()"]
        elif not function.own and len(first) in (2, 3) and not function.span.source.library:
            hints.append(f"if those are a context and a query, write: map {function.name}(μ, x) = …")
    return checker.error(
        f"{function.name or 'this function'} is not a map until it has its arguments", operand.span, hints=hints
    )


def as_point(checker: Checker, operand: Operand) -> Node:
    """What a map returns."""
    value = operand.value
    if isinstance(value, Node) and value.kind is Kind.ARRAY and not value.shape:
        hints = ["R^1 is not R: for a point on the line, write […]"]
        raise checker.error("a map must return a vector", Label(operand.span, "gives a number"), hints=hints)
    return as_array(checker, operand, "what a map returns", 1)
