"""Nodes with arithmetic, so that a rule reads like its formula. Factors of 1 and the like are left out on the way."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import attrs
import numpy as np

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Kind, Loop, Node, carrier_of, level, make, number_of, value_of
from dia_runtime.ir.size import Polynomial, Shape, Size, entries
from dia_runtime.ir.traits import Primitive

ZERO, ONE = build.constant(0), build.constant(1)
_PRIMITIVES = {op.name: op for op in ops.PRIMITIVES}
_UNROLLED = 16  # a longer range is a loop, so that the graph doesn't grow with the sizes
_serials = itertools.count()


@attrs.frozen(order=False)
class Term:
    node: Node

    @property
    def name(self) -> str:
        return self.node.op.name

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def attribute(self) -> Any:
        return self.node.attribute

    @property
    def number(self) -> float | None:
        return number_of(self.node)

    @property
    def first_of_run(self) -> int | None:
        """The first entry of a constant vector that counts up by ones."""
        if self.node.op is not ops.CONSTANT or (np.diff(value_of(self.node)) != 1).any():
            return None
        return int(value_of(self.node)[0]) if self.shape != (0,) else 0

    @property
    def is_nonnegative(self) -> bool:
        return _is_nonnegative(self.node, 6)

    @property
    def T(self) -> Term:
        return Term(self.node.args[0]) if self.node.op is ops.TRANSPOSE else applied(ops.TRANSPOSE, self)

    def __neg__(self) -> Term:
        return Term(self.node.args[0]) if self.node.op is ops.NEGATIVE else applied(ops.NEGATIVE, self)

    def __add__(self, other: Like) -> Term:
        other = term(other)
        return other if self.number == 0 else self if other.number == 0 else applied(ops.ADD, self, other)

    def __mul__(self, other: Like) -> Term:
        a, b = self, term(other)
        if a.shape and b.shape:
            a = _unfilled(a)
            b = _unfilled(b) if a.shape else b
        for factor, rest in (a, b), (b, a):
            if factor.number in (1, -1):
                return rest if factor.number == 1 else -rest
        return applied(ops.MULTIPLY, a, b)

    def __truediv__(self, other: Like) -> Term:
        return self if term(other).number == 1 else applied(ops.DIVIDE, self, other)

    def __pow__(self, other: Like) -> Term:
        exponent = term(other).number
        return self if exponent == 1 else term(1) if exponent == 0 else applied(ops.POWER, self, other)

    def __sub__(self, other: Like) -> Term:
        return applied(ops.SUBTRACT, self, other)

    def __matmul__(self, other: Like) -> Term:
        return applied(ops.MATMUL, self, other)

    def __radd__(self, other: float) -> Term:
        return term(other) + self

    def __rsub__(self, other: float) -> Term:
        return term(other) - self

    def __rmul__(self, other: float) -> Term:
        return term(other) * self

    def __rtruediv__(self, other: float) -> Term:
        return term(other) / self

    def __lt__(self, other: Like) -> Term:
        return applied(ops.LESS, self, other)

    def __le__(self, other: Like) -> Term:
        return applied(ops.LESS_EQUAL, self, other)

    def __gt__(self, other: Like) -> Term:
        return term(other) < self

    def __ge__(self, other: Like) -> Term:
        return term(other) <= self


Like: TypeAlias = Term | Node | Polynomial | float


def term(value: Like) -> Term:
    if isinstance(value, Term | Node):
        return value if isinstance(value, Term) else Term(value)
    return Term(build.size(value) if isinstance(value, Polynomial) else build.constant(value))


def applied(op: Primitive, *operands: Like, shape: Shape | None = None, attribute: Hashable = None) -> Term:
    return Term(build.apply(op, *[term(operand).node for operand in operands], shape=shape, attribute=attribute))


def _unfilled(array: Term) -> Term:
    """The number that an array repeats, if it does."""
    if array.node.op is ops.CONSTANT and len(numbers := np.unique(value_of(array.node))) == 1:
        return term(float(numbers[0]))
    return Term(array.node.args[0]) if array.node.op is ops.FILL else array


def _is_nonnegative(node: Node, depth: int) -> bool:
    if node.op is ops.CONSTANT:
        return bool((value_of(node) >= 0).all())
    is_square = node.op in (ops.MULTIPLY, ops.MATMUL) and node.args[0] is node.args[1] and len(node.shape) < 2
    if is_square or node.op in (ops.NORM, ops.ABS, ops.EXP, ops.SQRT, ops.COSH):
        return True
    if node.op is ops.POWER and (number_of(node.args[1]) or 1) % 2 == 0:
        return True
    is_closed = node.op in (ops.ADD, ops.MULTIPLY, ops.DIVIDE, ops.SUM)
    return is_closed and depth > 0 and all(_is_nonnegative(argument, depth - 1) for argument in node.args)


class Namespace:
    """Each primitive by its name, and a few helpers."""

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return lambda *operands, **settings: applied(_PRIMITIVES[name], *operands, **settings)

    def both(self, a: Like, b: Like) -> Term:
        a, b = term(a), term(b)
        return a if a == b or b.number == 1 else b if a.number == 1 else applied(ops.AND, a, b)

    def arange(self, size: Size) -> Term:
        return applied(ops.LINSPACE, 0, size - 1, shape=(size,))

    def fill(self, number: Like, shape: Shape) -> Term:
        return Term(build.filled(term(number).node, shape))

    def reshape(self, array: Like, shape: Shape) -> Term:
        node = term(array).node
        node = node.args[0] if node.op is ops.RESHAPE else node
        return Term(node) if node.shape == shape else applied(ops.RESHAPE, node, shape=shape)

    def concat(self, *parts: Like) -> Term:
        return term(parts[0]) if len(parts) == 1 and term(parts[0]).shape else applied(ops.CONCAT, *parts)

    def inner(self, a: Like, b: Like) -> Term:
        """The sum of the products of their entries."""
        a, b = term(a), term(b)
        if len(a.shape) == len(b.shape) == 1:
            return a @ b
        return applied(ops.SUM, a * b) if a.shape or b.shape else a * b


xp = Namespace()


def is_zero(node: Node) -> bool:
    return _unfilled(Term(node)).number == 0


def zeros_like(node: Node) -> Node:
    zeros = build.filled(ZERO, node.shape)
    return build.table_like(node, lambda _: zeros) if node.kind in (Kind.TABLE, Kind.CARRIER) else zeros


def hole_like(node: Node) -> Node:
    """A new variable for the node's tangent. It varies over no token, so that no binder can capture it."""
    name = ("tangent", -1, next(_serials))
    if node.kind in (Kind.TABLE, Kind.CARRIER):
        return make(ops.HOLE, (carrier_of(node),), node.shape, name, Kind.TABLE)
    return make(ops.HOLE, (), node.shape, name)


def by_entries(linear: Node, direction: Node) -> Node:
    """The matrix whose row i is the flattened value of `linear` where `direction` is the i-th unit array."""
    count, width = entries(direction.shape), entries(linear.shape)

    def unit(place: Like) -> Term:
        return xp.select(xp.equal(xp.arange(count), place), 1, 0)

    def row(place: Like) -> Term:
        return xp.reshape(
            build.substitute(linear, {direction: xp.reshape(unit(place), direction.shape).node}), (width,)
        )

    if isinstance(count, int) and count <= _UNROLLED:
        return xp.array(*map(row, range(count))).node
    levels = [level(variable) + 1 for variable in linear.free if variable.op in (ops.STEP, ops.STATE)]
    step, zeros = build.step(max(levels, default=0)), build.filled(ZERO, (count, width))
    rows = build.state(level(step), 0, zeros)
    update = (Term(rows) + xp.outer(unit(step), row(step))).node
    return build.loop(ops.LOOP, Loop(step, (rows,), ZERO, build.size(count), (zeros,), (update,)))
