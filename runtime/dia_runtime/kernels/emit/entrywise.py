"""The native forms of the entrywise primitives, from vectors to a vector. A fault comes out as NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, number_of
from dia_runtime.ir.traits import Primitive
from dia_runtime.kernels.emit import elementary
from dia_runtime.kernels.emit.code import Value
from dia_runtime.kernels.emit.elements import Type


def verdict(truth: Value) -> tuple[Value, Value]:
    """Where a truth value holds, and where it fails. At a fault it does neither."""
    return truth.verdict or (truth.equals(1), truth.equals(0))


def truth_of(like: Value, holds: Value, fails: Value) -> Value:
    truth = holds.where(1, fails.where(like.like(0), math.nan))
    truth.verdict = holds, fails
    return truth


def _compared(a: Value, b: Value, holds: Value, fails: Value) -> Value:
    return truth_of(a, holds, ~holds if a.is_sound and b.is_sound else fails)


def _select(condition: Value, yes: Value, no: Value) -> Value:
    holds, fails = verdict(condition)
    return holds.where(yes, fails.where(no, math.nan))


def _softened(length: Value, term: Value) -> Value:
    scale = larger(length, abs(term).call("sqrt"))
    ratio = length / scale
    return scale.equals(0).where(0, scale * ratio.fma(ratio, term / scale / scale).call("sqrt"))


def larger(a: Value, b: Value) -> Value:
    """The larger of the two, or NaN if either is."""
    return b.equals(b).where(a.at_least(b), b)


def smaller(a: Value, b: Value) -> Value:
    return b.equals(b).where(a.at_most(b), b)


_FORMS: dict[Primitive, Callable[..., Value]] = {
    ops.ADD: operator.add,
    ops.SUBTRACT: operator.sub,
    ops.MULTIPLY: operator.mul,
    ops.DIVIDE: operator.truediv,
    ops.NEGATIVE: operator.neg,
    ops.ABS: abs,
    ops.MAXIMUM: larger,
    ops.MINIMUM: smaller,
    ops.SQRT: lambda a: a.call("sqrt"),
    ops.FLOOR: lambda a: a.call("floor"),
    ops.SIGN: lambda a: (a > 0).where(1, (a < 0).where(-1, a + 0)),
    ops.LESS: lambda a, b: _compared(a, b, a < b, a >= b),
    ops.LESS_EQUAL: lambda a, b: _compared(a, b, a <= b, a > b),
    ops.EQUAL: lambda a, b: _compared(a, b, a.equals(b), (a < b) | (a > b)),
    ops.NOT_EQUAL: lambda a, b: _compared(a, b, (a < b) | (a > b), a.equals(b)),
    ops.AND: lambda a, b: truth_of(a, verdict(a)[0] & verdict(b)[0], verdict(a)[1] | verdict(b)[1]),
    ops.OR: lambda a, b: truth_of(a, verdict(a)[0] | verdict(b)[0], verdict(a)[1] & verdict(b)[1]),
    ops.NOT: lambda a: truth_of(a, *reversed(verdict(a))),
    ops.SELECT: _select,
    ops.OR_ZERO: lambda a: a.equals(a).where(a, 0),
    ops.SOFTENED: _softened,
    ops.SURER: lambda a, b, margin: (margin > 0).where(b, a),
}


def apply(node: Node, operands: list[Value], element: Type, strict: bool = False) -> Value:
    """An entry of the node, from those of its operands. `strict` is for a value whose last digit matters."""
    primitive = node.op
    assert isinstance(primitive, Primitive)
    operands = [x if primitive.operand(k).selects else x.to(element) for k, x in enumerate(operands)]
    if node.op is ops.POWER and (exponent := number_of(node.args[1])) is not None:
        product = elementary.fixed_power(operands[0], exponent)
        if product is not None and (not strict or (exponent.is_integer() and exponent > 0)):
            return product
    if primitive.library and strict:
        return elementary.from_library(primitive.library, *operands)
    form: Callable[..., Value] = _FORMS.get(primitive) or getattr(elementary, primitive.name)
    return form(*operands)
