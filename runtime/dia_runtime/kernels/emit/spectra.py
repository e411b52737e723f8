"""The vector forms of eigenvalues, singular values and the square root, by Jacobi's rotations.

All lanes rotate the same pairs of coordinates, until none has anything left off the diagonal. A lane that is done
turns by the angle 0, so its result doesn't depend on its neighbours. An entry is compared with its own two diagonal
entries, which keeps the small eigenvalues of coordinates with unlike units.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from dia_runtime.ir.linear_algebra import NEGATIVE_ROUNDINGS, ZERO_ROUNDINGS
from dia_runtime.ir.node import Node
from dia_runtime.kernels.emit.arrays import COSTLY, Place, Stored, Tensor, buffer, fold, places
from dia_runtime.kernels.emit.code import Index, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64, INT64
from dia_runtime.kernels.emit.matrices import copied, eps_of, identity, number, size_of, span, symmetrised, where_sound
from dia_runtime.kernels.emit.sorting import ascending

_MOST_SWEEPS = 40  # about six are needed; a lane that needs more is left to the arrays
_LEAST_SQUARE = 2.0**-1000
_EXPONENT_BITS = 0x7FF << 52


def _rescale(a: Stored, exponent: int) -> Value:
    """Brings the largest entry to about 2^exponent, by a power of two, which is exact. Gives the way back."""
    unit = (size_of(a).read_as(INT64) & _EXPONENT_BITS).read_as(FLOAT64).at_least(2.0**-600) * 2.0**-exponent
    factor = 1 / unit
    for place in places(a.code, a.shape):
        a[place] = a[place] * factor
    return unit


def _turn(a: Stored, first: Place, second: Place, cosine: Value, sine: Value) -> None:
    x, y = a[first], a[second]
    a[first], a[second] = x.fma(cosine, -(y * sine)), y.fma(cosine, x * sine)


def _sweep(
    a: Stored,
    tolerance: float,
    block: Callable[[Index, Index], tuple[Value, Value, Value]],
    rotate: Callable[[Index, Index, Value, Value, Value], None],
) -> Value:
    """Makes diagonal the matrix whose entries (p, p), (q, q) and (p, q) are `block(p, q)`. Gives where it succeeded.

    `rotate` is given p, q, and the angle's tangent, cosine and sine.
    """
    code, size = a.code, a.shape[0]
    turned, sweeps = Variable(number(a, 0)), Variable(code.integer(0))
    with code.repeat() as done:
        turned.set(0)
        for p in span(a, 0, size - 1):
            for q in span(a, p + 1, size):
                first, second, between = block(p, q)
                square = between * between
                is_needed = square > abs(first * second).fma(tolerance**2, _LEAST_SQUARE)
                with code.when(is_needed.across("or")):
                    half = (second - first) * 0.5
                    radius = half.fma(half, square).call("sqrt").call("copysign", half)
                    tangent = is_needed.where(between / (half + radius), 0)
                    cosine = 1 / tangent.fma(tangent, 1).call("sqrt")
                    rotate(p, q, tangent, cosine, tangent * cosine)
                    turned.set(is_needed.where(1, turned.get()))
        sweeps.set(sweeps.get() + 1)
        code.jump_if(~(turned.get() > 0).across("or") | (sweeps.get() >= _MOST_SWEEPS), done)
    return turned.get().equals(0)


def _diagonalise(a: Stored, eps: float, vectors: Stored | None = None) -> tuple[Tensor, Value]:
    """The eigenvalues of a symmetric matrix, which is used up, and where they were found. `vectors` turn with it."""
    size, unit = a.shape[0], _rescale(a, 400)

    def rotate(p: Index, q: Index, tangent: Value, cosine: Value, sine: Value) -> None:
        """Only the upper triangle is kept up."""
        shift = tangent * a[p, q]
        a[p, p], a[q, q], a[p, q] = a[p, p] - shift, a[q, q] + shift, tangent.equals(0).where(a[p, q], 0)
        for k in span(a, 0, p):
            _turn(a, (k, p), (k, q), cosine, sine)
        for k in span(a, p + 1, q):
            _turn(a, (p, k), (k, q), cosine, sine)
        for k in span(a, q + 1, size):
            _turn(a, (p, k), (q, k), cosine, sine)
        if vectors:
            for k in span(a, 0, size):
                _turn(vectors, (p, k), (q, k), cosine, sine)

    found = _sweep(a, eps / 2, lambda p, q: (a[p, p], a[q, q], a[p, q]), rotate)
    return Tensor(a.code, (size,), FLOAT64, lambda at: a[at * 2] * unit, 1), found


def eigvalsh(node: Node, matrix: Tensor) -> Tensor:
    a, symmetric = symmetrised(matrix)
    values, found = _diagonalise(a, eps_of(matrix))
    return where_sound(symmetric & found, ascending(values), matrix)


def eigenvectors(node: Node, matrix: Tensor) -> Tensor:
    a, symmetric = symmetrised(matrix)
    vectors = copied(identity(a))
    values, found = _diagonalise(a, eps_of(matrix), vectors)
    ascending(values, vectors)
    return where_sound(symmetric & found, _transposed(vectors), matrix)


def _transposed(a: Tensor) -> Tensor:
    return Tensor(a.code, a.shape[::-1], a.element, lambda at: a[at[::-1]], a.cost)


def svdvals(node: Node, matrix: Tensor) -> Tensor:
    """Turns the rows, or the columns if they are fewer, until they are orthogonal. Their lengths are the values."""
    code, (count, length) = matrix.code, sorted(matrix.shape)
    a = copied(matrix if count == matrix.shape[0] else _transposed(matrix))
    finite, unit = size_of(a) >= 0, _rescale(a, 200)

    def dot(p: Index, q: Index) -> Value:
        return fold(code, (length,), number(a, -0.0), lambda total, k: a[p, *k].fma(a[q, *k], total))

    def rotate(p: Index, q: Index, tangent: Value, cosine: Value, sine: Value) -> None:
        for k in span(a, 0, length):
            _turn(a, (p, k), (q, k), cosine, sine)

    tolerance = max(eps_of(matrix) / 2, eps_of(a) * math.sqrt(length))  # a dot product is no more exact
    found = _sweep(a, tolerance, lambda p, q: (dot(p, p), dot(q, q), dot(p, q)), rotate)
    values = ascending(Tensor(code, (count,), FLOAT64, lambda at: dot(at[0], at[0]).call("sqrt") * unit, COSTLY))
    return where_sound(finite & found, Tensor(code, (count,), FLOAT64, lambda at: values[count - 1 - at[0],]), matrix)


def _roots(matrix: Tensor) -> tuple[Stored, Stored, Value]:
    """The roots of the eigenvalues, the eigenvectors as rows, and whether the matrix is symmetric and semidefinite."""
    code, eps, (a, symmetric) = matrix.code, eps_of(matrix), symmetrised(matrix)
    vectors, roots = copied(identity(a)), buffer(code, a.shape[:1], FLOAT64)
    found = _diagonalise(copied(a), eps, vectors)[1]
    least, most = Variable(number(a, math.inf)), Variable(number(a, -math.inf))
    for k in span(a, 0, a.shape[0]):
        value, noise = Variable(number(a, 0)), Variable(number(a, 0))
        for i in span(a, 0, a.shape[0]):
            row, sizes = Variable(number(a, 0)), Variable(number(a, 0))
            for j in span(a, 0, a.shape[0]):
                term = a[i, j] * vectors[k, j]
                row.set(row.get() + term)
                sizes.set(sizes.get() + abs(term))
            value.set(row.get().fma(vectors[k, i], value.get()))
            noise.set(sizes.get().fma(abs(vectors[k, i]), noise.get()))
        least.set(least.get().at_most(value.get()))
        most.set(most.get().at_least(value.get()))
        is_zero = value.get() <= noise.get() * (ZERO_ROUNDINGS * eps)
        roots[k,] = noise.get().fma(0, is_zero.where(0, value.get())).call("sqrt")
    return roots, vectors, symmetric & found & (least.get() >= most.get() * (-NEGATIVE_ROUNDINGS * eps))


def _product(a: Tensor, b: Tensor) -> Tensor:
    def entry(at: Place) -> Value:
        return fold(a.code, b.shape[:1], number(b, -0.0), lambda total, k: a[at[0], *k].fma(b[*k, at[1]], total))

    return Tensor(a.code, a.shape, FLOAT64, entry, 1).kept()


def sqrtm(node: Node, matrix: Tensor) -> Tensor:
    roots, vectors, sound = _roots(matrix)
    scaled = Tensor(matrix.code, matrix.shape, FLOAT64, lambda at: roots[at[:1]] * vectors[at], 1).kept()
    return where_sound(sound, _product(_transposed(vectors), scaled), matrix)


def root_change(node: Node, matrix: Tensor, direction: Tensor) -> Tensor:
    roots, vectors, sound = _roots(matrix)
    turned = _product(_product(vectors, copied(direction)), _transposed(vectors))

    def entry(at: Place) -> Value:
        total = roots[at[:1]] + roots[at[1:]]
        return turned[at] / total.equals(0).where(math.inf, total)

    change = Tensor(matrix.code, matrix.shape, FLOAT64, entry, 3).kept()
    return where_sound(sound, _product(_transposed(vectors), _product(change, vectors)), matrix)
