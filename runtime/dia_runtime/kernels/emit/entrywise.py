"""The native forms of the entrywise primitives, from vectors to a vector. A fault comes out as NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from dia_runtime.ir.node import Node, number_of
from dia_runtime.ir.operations import PRIMITIVES
from dia_runtime.kernels.emit import elementary
from dia_runtime.kernels.emit.values import Type, Value


def verdict(truth: Value) -> tuple[Value, Value]:
    """Where a truth value holds, and where it fails. At a fault it does neither."""
    return truth.verdict or (truth.equals(1), truth.equals(0))


def _truth(like: Value, holds: Value, fails: Value) -> Value:
    truth = holds.where(1, fails.where(like.like(0), math.nan))
    truth.verdict = holds, fails
    return truth


def _compared(a: Value, b: Value, holds: Value, fails: Value) -> Value:
    return _truth(a, holds, ~holds if a.is_sound and b.is_sound else fails)


def _select(condition: Value, yes: Value, no: Value) -> Value:
    holds, fails = verdict(condition)
    return holds.where(yes, fails.where(no, math.nan))


def larger(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return b.equals(b).where(a.at_least(b), b)


def smaller(a: Value, b: Value) -> Value:
    return b.equals(b).where(a.at_most(b), b)


_FORMS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "finite": lambda a: a.fma(0, a),
    "maximum": larger,
    "minimum": smaller,
    "sqrt": lambda a: a.call("sqrt"),
    "floor": lambda a: a.call("floor"),
    "sign": lambda a: (a > 0).where(1, (a < 0).where(-1, a + 0)),
    "less": lambda a, b: _compared(a, b, a < b, a >= b),
    "less_equal": lambda a, b: _compared(a, b, a <= b, a > b),
    "equal": lambda a, b: _compared(a, b, a.equals(b), (a < b) | (a > b)),
    "not_equal": lambda a, b: _compared(a, b, (a < b) | (a > b), a.equals(b)),
    "and": lambda a, b: _truth(a, verdict(a)[0] & verdict(b)[0], verdict(a)[1] | verdict(b)[1]),
    "or": lambda a, b: _truth(a, verdict(a)[0] | verdict(b)[0], verdict(a)[1] & verdict(b)[1]),
    "not": lambda a: _truth(a, *reversed(verdict(a))),
    "select": _select,
}


def apply(node: Node, operands: list[Value], element: Type, strict: bool = False) -> Value:
    """An entry of the node, from those of its operands. `strict` is for a value whose last digit matters."""
    primitive = PRIMITIVES[node.op]
    operands = [x if k in primitive.exact else x.to(element) for k, x in enumerate(operands)]
    if node.op == "power" and (exponent := number_of(node.args[1])) is not None:
        product = elementary.fixed_power(operands[0], exponent)
        if product is not None and (not strict or (exponent.is_integer() and exponent > 0)):
            return product
    if primitive.library and (strict or not primitive.native):
        return elementary.from_library(primitive.library, *operands)
    form: Callable[..., Value] = _FORMS.get(node.op) or getattr(elementary, node.op)
    return form(*operands)
