"""The derivative of each primitive, as its pullback: from the result's cotangent g to each operand's.

A rule takes a namespace, g, the result and the operands, and gives a cotangent or None for each operand. All are
`Term`s (`derivatives/terms.py`), so what looks like arithmetic builds a graph, and `xp.outer` is the primitive of that
name. An entrywise rule may ignore broadcasting. A cotangent of the form `select(c, …, 0)` says that the operand is
unused where c fails, so that a fault in it does no harm there. The forward rule is derived from this one.

Where a function has a value but no finite derivative, the derivative is 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from dia_runtime.ir.size import Size, entries
from dia_runtime.ir.sums import Namespace

Term: TypeAlias = Any
Cotangents: TypeAlias = tuple[Term | None, ...]
Pullback: TypeAlias = Callable[..., Cotangents]


class NoDerivative(Exception):
    """`name` is the operation that a derivative can't pass through."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def flat(xp: Namespace, g: Term, result: Term, *operands: Term) -> Cotangents:
    """Of what is constant between its jumps, or is held fixed."""
    return (None,) * len(operands)


def refused(xp: Namespace, g: Term, result: Term, *operands: Term) -> Cotangents:
    raise NoDerivative(result.name)


def multiply(xp: Namespace, g: Term, result: Term, a: Term, b: Term) -> Cotangents:
    return (2 * g * a, None) if a == b else (g * b, g * a)


def power(xp: Namespace, g: Term, result: Term, a: Term, p: Term) -> Cotangents:
    if p.number == 0:
        return None, None
    if p.number is not None and not 0 < p.number < 1:
        return g * p * a ** (p - 1), None
    is_zero = xp.equal(a, 0)
    is_steep = xp.both(is_zero, xp.both(p >= 0, p < 1))
    return g * xp.select(is_steep, 0, p * a ** (p - 1)), g * xp.select(is_zero, 0, result * xp.log(a))


def maximum(xp: Namespace, g: Term, result: Term, a: Term, b: Term) -> Cotangents:
    """A tie is shared evenly, but for max(z, 0): relu has the derivative 0 at 0."""
    if 0 in (a.number, b.number):
        return xp.select(a > b, g, 0), xp.select(b > a, g, 0)
    return minimum(xp, g, result, a, b)[::-1]


def minimum(xp: Namespace, g: Term, result: Term, a: Term, b: Term) -> Cotangents:
    share = g * xp.select(xp.equal(a, b), 0.5, 1)
    return xp.select(a <= b, share, 0), xp.select(b <= a, share, 0)


def atan2(xp: Namespace, g: Term, result: Term, y: Term, x: Term) -> Cotangents:
    scale = xp.abs(x) + xp.abs(y)  # keeps the squares in range
    u, v = x / scale, y / scale
    return tuple(g * xp.select(xp.equal(scale, 0), 0, side / (u * u + v * v) / scale) for side in (u, -v))


def select(xp: Namespace, g: Term, result: Term, condition: Term, yes: Term, no: Term) -> Cotangents:
    return None, xp.select(condition, g, 0), xp.select(condition, 0, g)


def surer(xp: Namespace, g: Term, result: Term, a: Term, b: Term, margin: Term) -> Cotangents:
    is_second = xp.surer(0, 1, margin) > 0
    return xp.select(is_second, 0, g), xp.select(is_second, g, 0), None


def _reciprocal(xp: Namespace, length: Term) -> Term:
    return xp.select(xp.equal(length, 0), 0, 1 / length)


def softened(xp: Namespace, g: Term, result: Term, length: Term, term: Term) -> Cotangents:
    return g * (length * _reciprocal(xp, result)), 0.5 * g * _reciprocal(xp, result)


def of_function(derivative: Callable[[Namespace, Term], Term], ends: list[float]) -> Pullback:
    """From the derivative on arrays. It is infinite at the `ends` of the function's domain."""

    def rule(xp: Namespace, g: Term, result: Term, x: Term) -> Cotangents:
        slope = derivative(xp, x)
        for end in filter(math.isfinite, ends):
            slope = xp.select(xp.equal(x, end), 0, slope)
        return (g * slope,)

    return rule


def sqrt(xp: Namespace, g: Term, result: Term, x: Term) -> Cotangents:
    return (0.5 * g * _reciprocal(xp, result),)


def logarithm(offset: float) -> Pullback:
    """Of log(offset + x). Where that is a fault, so is its derivative, although 1 / (offset + x) has a value."""

    def rule(xp: Namespace, g: Term, result: Term, x: Term) -> Cotangents:
        return (g / (offset + x if x.is_nonnegative else xp.select(x < -offset, result, offset + x)),)

    return rule


def extreme(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    is_chosen = xp.equal(a, result)
    return (xp.select(is_chosen, g / xp.sum(xp.select(is_chosen, 1, 0)), 0),)


def norm(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    return (g * _reciprocal(xp, result) * a,)


def matmul(xp: Namespace, g: Term, result: Term, a: Term, b: Term) -> Cotangents:
    match len(a.shape), len(b.shape):
        case 1, 1:
            return multiply(xp, g, result, a, b)
        case 2, 1:
            return xp.outer(g, b), g @ a
        case 1, 2:
            return b @ g, xp.outer(a, g)
    return g @ b.T, a.T @ g


def solve(xp: Namespace, g: Term, result: Term, matrix: Term, right: Term) -> Cotangents:
    back = xp.solve(matrix.T, g)
    return -(xp.outer(back, result) if len(g.shape) == 1 else back @ result.T), back


def linspace(xp: Namespace, g: Term, result: Term, a: Term, b: Term) -> Cotangents:
    fractions = xp.linspace(0, 1, shape=g.shape)
    return g @ (1 - fractions), g @ fractions


def concat(xp: Namespace, g: Term, result: Term, *parts: Term) -> Cotangents:
    pieces = []
    start: Size = 0
    for part in parts:
        piece = (
            xp.slice(g, start, shape=part.shape, attribute=(0, 1)) if part.shape else xp.index(g, start, attribute=0)
        )
        pieces.append(piece)
        start = start + entries(part.shape)
    return tuple(pieces)


def array(xp: Namespace, g: Term, result: Term, *parts: Term) -> Cotangents:
    return tuple(xp.index(g, k, attribute=0) for k in range(len(parts)))


def index(xp: Namespace, g: Term, result: Term, a: Term, i: Term) -> Cotangents:
    axis = result.attribute
    place = xp.index(xp.arange(a.shape[axis]), i, attribute=0)
    return _placed(xp, g, a, axis, xp.reshape(place, shape=(1,))), None


def sliced(xp: Namespace, g: Term, result: Term, a: Term, start: Term) -> Cotangents:
    axis, stride = result.attribute
    places = xp.slice(xp.arange(a.shape[axis]), start, shape=(g.shape[axis],), attribute=(0, stride))
    return _placed(xp, g, a, axis, places), None


def _placed(xp: Namespace, g: Term, a: Term, axis: int, places: Term) -> Term:
    """Zeros of a's shape, with g at these places along the axis."""
    before, size, after, (count,) = entries(a.shape[:axis]), a.shape[axis], entries(a.shape[axis + 1 :]), places.shape
    if axis:  # bring the axis to the front
        g = xp.reshape(g, shape=(before, count * after)).T
    width = before * after
    if (first := places.first_of_run) is not None:
        left, right = (xp.fill(0, shape=(rows * width,)) for rows in (first, size - first - count))
        parts = left, xp.reshape(g, shape=(count * width,)), right
        whole = xp.concat(*[part for part in parts if part.shape != (0,)])
    elif count == 1:
        is_place = xp.equal(xp.arange(size), xp.reshape(places, shape=()))
        whole = xp.outer(xp.select(is_place, 1, 0), xp.reshape(g, shape=(width,)))
    else:
        rows, columns = xp.fill(1, shape=(size,)), xp.fill(1, shape=(count,))
        is_place = xp.equal(xp.outer(xp.arange(size), columns), xp.outer(rows, places))
        whole = xp.select(is_place, 1, 0) @ xp.reshape(g, shape=(count, width))
    return xp.reshape(xp.reshape(whole, shape=(size * after, before)).T if axis else whole, shape=a.shape)
