"""The bounds of each primitive: from intervals that hold its operands, entry by entry, to some that hold its result.

A rule takes a namespace, the operation as a `Form`, and the operands. The ends are `Term`s, as in `pullbacks.py`, so a
rule builds a graph. It gives one interval or, across a jump, two pieces.

Bounds hold the values as they are computed, rounding included. Arithmetic rounds monotonically, so it needs no care.
Sums and functions, whose last digits vary from one implementation to the next, are widened by a `slack`.

An interval promises that there is no fault in it, unless an end is NaN or it runs from −∞ to ∞. Then it says nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from dia_runtime.ir.pullbacks import Term
from dia_runtime.ir.sums import Namespace
from dia_runtime.ir.traits import Function, Points, Primitive

_TURNS = 4  # in a whole period of a periodic function, at most


class Interval(NamedTuple):
    """If it `is_settled`, it says nothing only where both ends are NaN."""

    low: Term
    high: Term
    is_settled: bool = False

    @property
    def is_exact(self) -> bool:
        return bool(self.low == self.high)

    @property
    def ends(self) -> list[Term]:
        return [self.low] if self.is_exact else [self.low, self.high]


Pieces: TypeAlias = list[Interval]


class Form(Protocol):
    """Applies one node's operation to other operands. If it `is_square`, its two operands are one value.

    In the node's precision, `tiny` is well above all that underflows, and its inverse well below overflow.
    """

    @property
    def op(self) -> Primitive: ...
    @property
    def slack(self) -> float: ...
    @property
    def tiny(self) -> float: ...
    @property
    def is_square(self) -> bool: ...
    def __call__(self, *operands: Term) -> Term: ...


def settled(xp: Namespace, a: Interval) -> Interval:
    """For the operations that could make finite ends of an interval that says nothing."""
    if a.is_settled or a.is_exact:
        return a
    total = xp.add(a.low, a.high)
    is_number = xp.equal(total, total)
    return Interval(xp.select(is_number, a.low, a.low), xp.select(is_number, a.high, a.high), True)


def hull(xp: Namespace, pieces: Pieces) -> Interval:
    lows, highs = (dict.fromkeys(piece[end] for piece in pieces) for end in range(2))
    is_settled = all(piece.is_settled for piece in pieces)
    return Interval(functools.reduce(xp.minimum, lows), functools.reduce(xp.maximum, highs), is_settled)


def _span(xp: Namespace, values: Iterable[Term]) -> Interval:
    return hull(xp, [Interval(value, value) for value in values])


def _only_if(xp: Namespace, condition: Term, a: Interval) -> Interval:
    return Interval(xp.select(condition, a.low, math.nan), xp.select(condition, a.high, math.nan))


def _widened(xp: Namespace, a: Interval, slack: float) -> Interval:
    """By products, which leave 0 and ∞ as they are."""
    low, high = ([xp.multiply(end, 1 + sign * slack) for sign in (-1, 1)] for end in (a.low, a.high))
    return Interval(xp.minimum(*low), xp.maximum(*high), a.is_settled)


def linear(xp: Namespace, f: Form, *operands: Interval) -> Pieces:
    """Of what adds, picks or arranges entries."""
    return [Interval(f(*[a.low for a in operands]), f(*[a.high for a in operands]))]


def subtract(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    return [Interval(f(a.low, b.high), f(a.high, b.low))]


def falling(xp: Namespace, f: Form, a: Interval) -> Pieces:
    return [Interval(f(a.high), f(a.low), a.is_settled)]


def rising(xp: Namespace, f: Form, *operands: Interval) -> Pieces:
    """Of what is exact, total, and falls in no operand."""
    (result,) = linear(xp, f, *[settled(xp, a) for a in operands])
    return [result._replace(is_settled=True)]


def logical(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    """A fault is dropped only where the other operand decides, and so at both ends."""
    return [settled(xp, *linear(xp, f, settled(xp, a), settled(xp, b)))]


def ordering(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    a, b = settled(xp, a), settled(xp, b)
    return [Interval(f(a.high, b.low), f(a.low, b.high), True)]


def equal(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    a, b = settled(xp, a), settled(xp, b)
    return [Interval(xp.both(a.high <= b.low, b.high <= a.low), xp.both(a.low <= b.high, b.low <= a.high), True)]


def not_equal(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    (same,) = equal(xp, f, a, b)
    return [Interval(1 - same.high, 1 - same.low, True)]


def select(xp: Namespace, f: Form, condition: Interval, yes: Interval, no: Interval) -> Pieces:
    is_settled = yes.is_settled and no.is_settled
    ends = settled(xp, condition).ends
    return [Interval(f(end, yes.low, no.low), f(end, yes.high, no.high), is_settled) for end in ends]


def floor(xp: Namespace, f: Form, a: Interval) -> Pieces:
    """The first step is a piece of its own, so that z − floor(z + ½) keeps away from 0 across a jump."""
    (steps,) = rising(xp, f, a)
    return [Interval(steps.low, steps.low, True), steps._replace(low=xp.minimum(steps.low + 1, steps.high))]


def remainder(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    first, last, period = f(a.low, b.low), f(a.high, b.low), b.low
    is_known, is_short = xp.both(period > 0, b.high <= period), a.high - a.low < period * (1 - f.slack)
    is_known = xp.both(is_known, first + last >= 0)
    is_whole = xp.both(is_short, first <= last)
    before = Interval(xp.select(is_short, first, 0), xp.select(is_whole, last, period))
    after = Interval(xp.select(is_whole, first, 0), last)
    return [_only_if(xp, is_known, piece) for piece in (before, after)]


def absolute(xp: Namespace, f: Form, a: Interval) -> Pieces:
    a = settled(xp, a)
    return [Interval(xp.maximum(xp.maximum(a.low, -a.high), 0), xp.maximum(-a.low, a.high), True)]


def _corners(xp: Namespace, f: Form, a: Interval, b: Interval) -> Interval:
    return _span(xp, [f(left, right) for left in a.ends for right in b.ends])


def multiply(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    if f.is_square:
        (size,) = absolute(xp, f, a)
        return rising(xp, f, size, size)
    return [_corners(xp, f, a, b)]


def _avoids_zero(xp: Namespace, a: Interval) -> Term:
    return xp.maximum(a.low, -a.high) > 0


def divide(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    quotient = _corners(xp, f, a, b)
    return [quotient if b.is_exact else _only_if(xp, _avoids_zero(xp, b), quotient)]


def power(xp: Namespace, f: Form, a: Interval, p: Interval) -> Pieces:
    exponent = p.low.number if p.is_exact else None
    is_whole = exponent is not None and exponent.is_integer()
    (a,) = absolute(xp, f, a) if exponent is not None and exponent % 2 == 0 else [settled(xp, a)]
    result = _widened(xp, _corners(xp, f, a, settled(xp, p)), f.slack)
    if exponent is not None and is_whole:
        return [result if exponent >= 0 else _only_if(xp, _avoids_zero(xp, a), result)]
    return [_only_if(xp, xp.select(a.low > 0, a.low > 0, xp.both(a.low >= 0, p.low >= 0)), result)]


def total(xp: Namespace, f: Form, a: Interval) -> Pieces:
    return linear(xp, f, _widened(xp, a, f.slack))


def length(xp: Namespace, f: Form, size: Interval) -> Pieces:
    """Of a norm, or of a vector's product with itself, from the bounds of the entries' absolute values."""
    low, high = (xp.inner(end, end) for end in (size.low, size.high))
    low, high = low * (1 - f.slack), high * (1 + f.slack)
    if not f.is_square:  # a norm keeps what its squares would lose, or gain, by underflow
        low, high = xp.sqrt(xp.minimum(xp.maximum(low - f.tiny, 0), 1 / f.tiny)), xp.sqrt(high + f.tiny)
    return [Interval(low, high, True)]


def bilinear(xp: Namespace, f: Form, a: Interval, b: Interval) -> Pieces:
    """From each operand's middle and radius. That loses nothing if one of them is exact."""

    def middle(x: Interval) -> Term:
        return x.low if x.is_exact else x.low * 0.5 + x.high * 0.5

    def size(x: Interval) -> Term:
        return xp.maximum(-x.low, x.high)

    def radius(x: Interval) -> Term:
        return x.high * 0.5 - x.low * 0.5 + size(x) * f.slack

    terms = [] if a.is_exact and not b.is_exact else [f(radius(a), size(b))]
    terms += [] if b.is_exact else [f(size(a), radius(b))]
    centre, reach = f(middle(a), middle(b)), functools.reduce(xp.add, terms)
    return [Interval(centre - reach, centre + reach)]


def function(xp: Namespace, f: Form, a: Interval) -> Pieces:
    """A function is extreme at the ends, or at a turn between them."""
    op, a = f.op, settled(xp, a)
    assert isinstance(op, Function)
    first, last, extremes = f(a.low), f(a.high), list(_extremes(op))
    if extremes:
        turns = [xp.select(_holds(xp, a, points, f.slack), value, first) for points, value in extremes]
        result = _span(xp, [first, last, *turns])
    else:
        result = Interval(first, last, op.total) if _slope(op, 0.5) > 0 else Interval(last, first, op.total)
    result = _within_one(xp, result, f.slack) if _is_at_most_one(op) else _widened(xp, result, f.slack)
    return [result if op.poles is None else _only_if(xp, _holds(xp, a, op.poles, f.slack) < 0.5, result)]


def _within_one(xp: Namespace, a: Interval, slack: float) -> Interval:
    """Widened, but not at ±1, so that a cut-off such as 1 − tanh(z) can be exactly 0."""
    below, above = (xp.minimum(xp.abs(end) * slack, xp.abs(1 - xp.abs(end)) * 64) for end in (a.low, a.high))
    return Interval(a.low - below, a.high + above, a.is_settled)


def _holds(xp: Namespace, a: Interval, points: Points, slack: float) -> Term:
    """Whether one of the points may lie in the interval."""
    if points.period == math.inf:
        return xp.both(a.low <= points.first, a.high >= points.first)
    low, high = ((end - points.first) / points.period for end in (a.low, a.high))
    margin = (xp.abs(low) + xp.abs(high) + 1) * slack
    return low - margin <= xp.floor(high + margin)


def _extremes(op: Function) -> Iterator[tuple[Points, float]]:
    """The turns at which it changes direction, each with its value there."""
    if op.turns is not None:
        first, period = op.turns
        for turn in [first] if period == math.inf else [first + k * period for k in range(_TURNS)]:
            if _slope(op, turn - 0.25) * _slope(op, turn + 0.25) < 0:
                yield Points(turn, _TURNS * period), float(op.value(np, np.array(turn)))


def _slope(op: Function, place: float) -> float:
    with np.errstate(all="ignore"):
        return float(op.derivative(np, np.array(place)))


def _is_at_most_one(op: Function) -> bool:
    return op.total and bool((np.abs(op.value(np, np.arange(-20.0, 21))) <= 1).all())


def levels_off(op: Primitive) -> bool:
    """Whether a function, or its reciprocal, is constant to all its digits far enough out, as exp and tanh are."""
    is_function = isinstance(op, Function) and op.total
    return is_function and not all(1e-20 < abs(_slope(op, place)) < 1e20 for place in (-60, 60))  # type: ignore[arg-type]
