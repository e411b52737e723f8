"""The shape rules of the operators."""

from __future__ import annotations

from collections.abc import Sequence

from dia.check.checker import Checker
from dia.check.kinds import as_array, as_map, as_measure, as_number, as_truth, is_claim
from dia.check.loops import power
from dia.check.maps import lifted
from dia.check.matrices import check_power
from dia.check.statics import check_fits
from dia.check.values import (
    Builtin,
    Claim,
    Closure,
    Connective,
    Equality,
    MeasureValue,
    Operand,
    Value,
    free_in,
    is_map,
)
from dia_runtime.errors import Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.traits import Primitive

OPERATORS = {"+": ops.ADD, "-": ops.SUBTRACT, "*": ops.MULTIPLY, "/": ops.DIVIDE, "%": ops.REMAINDER, "^": ops.POWER}


def _place_in(name: str) -> str:
    return f"an argument of {name}" if name.isidentifier() else f"an operand of {name}"


def entrywise(checker: Checker, op: Primitive, operands: Sequence[Operand], name: str) -> Node:
    nodes = [as_array(checker, operand, _place_in(name)) for operand in operands]
    if len(nodes) == 2:
        check_alike(checker, operands[0], operands[1], f"{name} needs equal shapes, or a number and an array")
    return build.apply(op, *nodes)


def check_alike(checker: Checker, left: Operand, right: Operand, message: str) -> None:
    a, b = left.value, right.value
    assert isinstance(a, Node) and isinstance(b, Node)
    if a.shape and b.shape and not checker.solver.unify_shapes(a.shape, b.shape, (a, b)):
        hints = ["R^1 is not R, and nothing broadcasts but a number"] if (1,) in (a.shape, b.shape) else []
        hints += ["the matrix product is @"] * (len(a.shape) != len(b.shape))
        message = f"{message}, not {checker.space(a)} and {checker.space(b)}"
        raise checker.error(message, checker.label(left), checker.label(right), hints=hints)


def product(checker: Checker, left: Operand, right: Operand, name: str = "@") -> Node:
    ranks = (1,) if name == "dot" else (1, 2)
    a, b = (as_array(checker, side, _place_in(name), *ranks) for side in (left, right))
    if not checker.solver.unify(a.shape[-1], b.shape[0], (a, b)):
        raise checker.error(
            f"{name} can't multiply {checker.space(a)} by {checker.space(b)}",
            checker.label(left),
            checker.label(right),
            hints=["the last size on the left must be the first on the right"] * (len(a.shape) + len(b.shape) > 2),
        )
    result = build.read(ops.MATMUL, a, b)
    check_fits(checker, result.shape, left.span)
    return result


def run_of(checker: Checker, operators: Sequence[str], operands: Sequence[Operand], span: Span) -> Value:
    """A run of + and -, or of *, /, % and @, from the left."""
    for k, operator in enumerate(operators):
        if operator == "@" and is_map(operands[k + 1].value) and any(is_map(value) for value, _ in operands[: k + 1]):
            raise checker.error("@ doesn't compose maps", span, hints=["write f ◇ g"])

    def combine(values: list[Operand]) -> Node:
        left = values[0]
        for operator, right in zip(operators, values[1:], strict=True):
            checker.spend(span)
            if operator == "@":
                result = product(checker, left, right)
            else:
                result = entrywise(checker, OPERATORS[operator], [left, right], operator)
            left = Operand(result, Span(span.source, span.start, right.span.end))
        return result

    return lifted(checker, operands, combine, span)


def raised(checker: Checker, base: Operand, exponent: Operand, span: Span) -> Value:
    function = base.value
    if not is_map(function):
        check_power(checker, base, exponent, span)
        return entrywise(checker, ops.POWER, [base, exponent], "^")
    map = as_map(checker, base, "the base of ^")
    if isinstance(function, Builtin) or (isinstance(function, Closure) and function.keyword == "let"):
        name, k = base.span.excerpt(), exponent.span.excerpt()
        repeated = f"{name} ◇ {name}" if k == "2" else f"(x => {name}(x))^{k}"
        hint = f"for a power of its value write x => {name}(x)^{k}; to repeat it, {repeated}"
        raise checker.error(f"^ on the function {name} could mean two things", span, hints=[hint])
    return power(checker, map, exponent, span)


def compared(checker: Checker, operator: str, left: Operand, right: Operand, span: Span) -> Claim:
    if operator in ("==", "!="):
        equality = _equality(checker, left, right, span)
        return equality if operator == "==" else Connective("not", (equality,), equality.free)
    a, b = (as_number(checker, side, f"each side of {operator}") for side in (left, right))
    op = ops.LESS_EQUAL if "=" in operator else ops.LESS
    return build.apply(op, a, b) if "<" in operator else build.apply(op, b, a)


def _equality(checker: Checker, left: Operand, right: Operand, span: Span) -> Equality:
    solver, what, sides = checker.solver, "each side of ==", (left, right)
    if is_map(left.value) or is_map(right.value):
        f, g = (as_map(checker, side, what) for side in sides)
        first = checker.signature(f, solver.fresh("d"))
        second = checker.signature(g, solver.fresh("d"))
        for side, found in zip(sides, (first, second), strict=True):
            if found.noise:
                hints = ["a claim is about fixed numbers: give the map a param in the place of its noise"]
                raise checker.error("an assert can't compare a map with noise", side.span, hints=hints)
        with checker.tentatively(keep=False):
            alike = solver.unify_shapes((first.source, first.target), (second.source, second.target))
        if not alike:
            spaces = " and ".join(f"from R^{side.source} to R^{side.target}" for side in (first, second))
            raise checker.error(f"these maps act on different spaces: {spaces}", left.span, right.span)
        return Equality(span, f, g)
    if isinstance(left.value, MeasureValue) or isinstance(right.value, MeasureValue):
        μ, ν = (as_measure(checker, side, what) for side in sides)
        check_same_space(checker, μ, ν, span)
        return Equality(span, μ, ν)
    if is_claim(left.value) and is_claim(right.value):
        return Equality(span, as_truth(checker, left, what), as_truth(checker, right, what))
    a, b = (as_array(checker, side, what) for side in sides)
    check_alike(checker, left, right, "== needs equal shapes, or a number and an array")
    return Equality(span, a, b)


def check_same_space(checker: Checker, μ: MeasureValue, ν: MeasureValue, span: Span) -> None:
    a, b = μ.rows.read(), ν.rows.read()
    if not checker.solver.unify_shapes(a.shape, b.shape):
        raise checker.error(f"these measures are on different spaces: {checker.space(a)} and {checker.space(b)}", span)


def connected(checker: Checker, operator: str, operands: Sequence[Operand]) -> Claim:
    claims = [
        operand.value
        if isinstance(operand.value, Equality | Connective)
        else as_truth(checker, operand, f"each side of {operator}")
        for operand in operands
    ]
    return Connective(operator, tuple(claims), free_in(claims))
