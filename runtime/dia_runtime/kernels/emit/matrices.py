"""The vector forms of the matrix functions that come from elimination. Each lane has a matrix of its own.

They make the tests of `ir/linear_algebra.py`, so that both find the same faults.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dia_runtime.ir.linear_algebra import SINGULAR_ROUNDINGS, asymmetry_allowed, definite_margin
from dia_runtime.ir.node import Node
from dia_runtime.kernels.emit import elementary
from dia_runtime.kernels.emit.arrays import COSTLY, Place, Stored, Tensor, buffer, flattened, fold, places
from dia_runtime.kernels.emit.code import Index, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64

_WRITTEN_OUT = 4  # the loops over a matrix of up to this many rows, and twice as many columns, are unrolled
_LEAST_PRODUCT = 2.0**-970


def eps_of(a: Tensor) -> float:
    return float(np.finfo(np.float64 if a.element is FLOAT64 else np.float32).eps)


def number(like: Tensor, value: float) -> Value:
    return like.code.constant(value, like.element, like.code.lanes)


def span(matrix: Tensor, start: Index, stop: Index) -> Iterator[Index]:
    """The indices from start to stop, of a matrix: plain numbers if it is small, and else the counter of a loop."""
    is_small = matrix.shape[0] <= _WRITTEN_OUT and matrix.shape[1] <= 2 * _WRITTEN_OUT
    if is_small and isinstance(start, int) and isinstance(stop, int):
        yield from range(start, stop)
    else:
        with matrix.code.loop(stop - start) as counter:
            yield counter + start


def identity(like: Tensor) -> Tensor:
    code = like.code
    return Tensor(
        code, like.shape, like.element, lambda at: code.integer(at[0]).equals(at[1]).where(number(like, 1), 0)
    )


def copied(a: Tensor) -> Stored:
    """In float64, which NumPy's routines use too, and in which no product of float32 entries leaves the range."""
    copy = buffer(a.code, a.shape, FLOAT64)
    copy.assign(a)
    return copy


def size_of(a: Tensor) -> Value:
    """The largest absolute entry, or NaN if one isn't finite."""
    largest = fold(a.code, a.shape, number(a, 0), lambda best, at: best.at_least(abs(a[at])))
    return fold(a.code, a.shape, largest, lambda best, at: a[at].fma(0, best))


def symmetrised(matrix: Tensor) -> tuple[Stored, Value]:
    """The symmetric part, and whether that is the matrix up to rounding."""
    a, rows = copied(matrix), matrix.shape[0]
    size, gap = size_of(a), Variable(number(a, 0))
    for i in span(a, 1, rows):
        for j in span(a, 0, i):
            difference = a[j, i] - a[i, j]
            gap.set(gap.get().at_least(abs(difference)))
            a[i, j] = a[j, i] = difference.fma(0.5, a[i, j])
    return a, gap.get() <= size * asymmetry_allowed(eps_of(matrix))


def where_sound(sound: Value, result: Tensor, like: Tensor) -> Tensor:
    """NaN elsewhere, and in the precision of `like`."""

    def entry(at: Place) -> Value:
        return sound.where(result[at], math.nan).to(like.element)

    return Tensor(result.code, result.shape, like.element, entry, result.cost + 1)


def _raise_pivot(rows: Stored, k: Index) -> Value:
    """Brings the largest entry of column k into row k, and gives the sign of that. Lanes differ, so it selects."""
    sign = Variable(number(rows, 1))
    for row in span(rows, k + 1, rows.shape[0]):
        better = abs(rows[row, k]) > abs(rows[k, k])
        sign.set(better.where(-sign.get(), sign.get()))
        for column in span(rows, k, rows.shape[1]):
            upper, lower = rows[k, column], rows[row, column]
            rows[k, column], rows[row, column] = better.where(lower, upper), better.where(upper, lower)
    return sign.get()


def _eliminate(rows: Stored) -> Value:
    """Makes the leading square upper triangular, and gives the sign of the exchanges. Below the diagonal is scrap."""
    size, sign = rows.shape[0], Variable(number(rows, 1))
    for k in span(rows, 0, size - 1):
        sign.set(_raise_pivot(rows, k) * sign.get())
        for row in span(rows, k + 1, size):
            factor = rows[row, k] / rows[k, k].equals(0).where(1, rows[k, k])
            for column in span(rows, k + 1, rows.shape[1]):
                rows[row, column] = rows[row, column] - factor * rows[k, column]
    return sign.get()


def solve(node: Node, matrix: Tensor, right: Tensor) -> Tensor:
    code, size, matrix = matrix.code, matrix.shape[0], matrix.kept()
    width = size + math.prod(right.shape[1:])
    rows, sound = buffer(code, (size, width), matrix.element), Variable(size_of(matrix))

    def beside(place: Place) -> Place:
        return place[0], size + flattened(place[1:], right.shape[1:])

    for place in places(code, matrix.shape):
        rows[place] = matrix[place]
    for place in places(code, right.shape):
        rows[beside(place)] = right[place]
    _eliminate(rows)
    for done in span(rows, 0, size):
        k = size - 1 - done
        sound.set(rows[k, k].equals(0).where(math.nan, sound.get()))
        for column in span(rows, size, width):
            rows[k, column] = unknown = rows[k, column] / rows[k, k]
            for row in span(rows, 0, k):
                rows[row, column] = rows[row, column] - unknown * rows[row, k]
    return where_sound(sound.get() >= 0, Tensor(code, right.shape, rows.element, lambda at: rows[beside(at)]), matrix)


def inv(node: Node, matrix: Tensor) -> Tensor:
    matrix = matrix.kept()
    inverse = solve(node, matrix, identity(matrix))

    def added(total: Value, at: Place) -> Value:
        term = inverse[at] * matrix[at[::-1]]
        return term.fma(term, total)

    square = fold(matrix.code, matrix.shape, number(matrix, 0), added)
    return where_sound(square < (SINGULAR_ROUNDINGS * eps_of(matrix)) ** -2, inverse, matrix)


def det(node: Node, matrix: Tensor) -> Tensor:
    rows = copied(matrix)
    size, sign = size_of(rows), _eliminate(rows)

    def times_pivot(product: Value, at: Place) -> Value:
        """A product that underflows is left to the arrays, since later pivots may bring it back."""
        pivot = rows[at * 2]
        lost = (abs(product * pivot) < _LEAST_PRODUCT) & product.differs(0) & pivot.differs(0)
        return lost.where(math.nan, product * pivot)

    return Tensor.of(size.fma(0, fold(rows.code, rows.shape[:1], sign, times_pivot)).to(matrix.element))


def cofactors(node: Node, matrix: Tensor) -> Tensor:
    """A singular matrix is left to the arrays. Near one, the errors of the two factors cancel."""
    code, a = matrix.code, copied(matrix)
    product, inverse = det(node, a)[()], solve(node, a, identity(a))
    result = Tensor(code, a.shape, FLOAT64, lambda at: inverse[at[::-1]] * product, 2)
    return where_sound(product.differs(0), result, matrix)


def _factorise(a: Stored) -> Value:
    """Puts Cholesky's factor into the lower triangle, and gives its last pivot, which a bad one before makes NaN."""
    size = a.shape[0]
    for k in span(a, 0, size):
        a[k, k] = root = (a[k, k] > 0).where(a[k, k], math.nan).call("sqrt")
        for row in span(a, k + 1, size):
            a[row, k] = entry = a[row, k] / root
            for column in span(a, k + 1, row + 1):
                a[row, column] = (-entry).fma(a[column, k], a[row, column])
    return a[size - 1, size - 1]


def _factor(matrix: Tensor) -> tuple[Stored, Value]:
    """Cholesky's factor in the lower triangle, and whether the matrix is symmetric and definite."""
    (a, symmetric), size = symmetrised(matrix), matrix.shape[0]
    lowered = copied(a)
    for k in span(a, 0, size):
        lowered[k, k] = a[k, k] * (1 - definite_margin(eps_of(matrix), size))
    return a, symmetric & (_factorise(lowered) > 0) & (_factorise(a) > 0)


def cholesky(node: Node, matrix: Tensor) -> Tensor:
    code, (a, sound) = matrix.code, _factor(matrix)
    lower = Tensor(code, a.shape, FLOAT64, lambda at: (code.integer(at[0]) >= at[1]).where(a[at], 0), 1)
    return where_sound(sound, lower, matrix)


def logdet(node: Node, matrix: Tensor) -> Tensor:
    code, (a, sound) = matrix.code, _factor(matrix)
    logarithms = Tensor(code, a.shape[:1], FLOAT64, lambda at: elementary.log(a[at * 2]), COSTLY).kept()
    total = fold(code, logarithms.shape, number(a, 0), lambda total, at: total + logarithms[at])
    return where_sound(sound, Tensor.of(total * 2), matrix)
