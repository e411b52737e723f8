"""The derivatives of the matrix functions and of sorting, in the form of `pullbacks.py`.

They are right where eigenvalues repeat. So the root, the exponential and the determinant don't pass through
eigenvectors, which have no derivative there: each has a primitive for its `change` in a direction, with a rule of its
own. Eigenvalues do, and `ties` makes up for what that leaves out of a second derivative.
"""

from __future__ import annotations

from dia_runtime.ir.pullbacks import Cotangents, Term
from dia_runtime.ir.sums import Namespace

_ZERO_ROUNDINGS = 16  # a value of a spectrum is known only to this many ε of the largest


def _symmetric(a: Term) -> Term:
    return (a + a.T) * 0.5


def _rows(xp: Namespace, vector: Term) -> Term:
    """The square matrix whose entry (i, j) is vector[j]."""
    return xp.outer(xp.fill(1, vector.shape), vector)


def _differences(xp: Namespace, vector: Term) -> Term:
    return _rows(xp, vector) - _rows(xp, vector).T


def _reciprocal(xp: Namespace, a: Term, is_zero: Term) -> Term:
    return xp.select(is_zero, 0, 1 / a)


def sort(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    return sorted_by(xp, g, result, a, a)[:1]


def sorted_by(xp: Namespace, g: Term, result: Term, a: Term, keys: Term) -> Cotangents:
    """Sorting by a permutation undoes it."""
    return xp.sorted_by(g, xp.sorted_by(xp.arange(a.shape[0]), keys)), None


def cumsum(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    def backwards(vector: Term) -> Term:
        return xp.slice(vector, a.shape[0] - 1, shape=a.shape, attribute=(0, -1))

    return (backwards(xp.cumsum(backwards(g))),)


def logdet(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    """Where the matrix isn't definite the derivative is a fault too, although there may be an inverse."""
    inverse = xp.solve(a, xp.eye(shape=a.shape))
    return (g * xp.select(xp.equal(result, result), 1, 0) * _symmetric(inverse),)


def cholesky(xp: Namespace, g: Term, factor: Term, a: Term) -> Cotangents:
    lower = (1 - xp.sign(_differences(xp, xp.arange(a.shape[0])))) * 0.5  # with halves on the diagonal
    return (_symmetric(xp.solve(factor.T, xp.solve(factor.T, (factor.T @ g) * lower).T)),)


def sqrtm(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    return (xp.root_change(a, _symmetric(g)),)


def root_change(xp: Namespace, g: Term, change: Term, a: Term, direction: Term) -> Cotangents:
    """From S·X + X·S = E, where S is the root, E the direction and X the change."""
    back = xp.root_change(a, g)
    return -xp.root_change(a, _symmetric(back @ change.T + change.T @ back)), back


def expm(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    return (xp.exponential_change(a.T, g),)


def exponential_change(xp: Namespace, g: Term, result: Term, a: Term, direction: Term) -> Cotangents:
    """It is the upper right block of the exponential of [[A, E], [0, A]]."""
    size = a.shape[0]
    whole = xp.eye(shape=(2 * size, 2 * size))
    first, second = (xp.slice(whole, start, shape=(size, 2 * size), attribute=(0, 1)) for start in (0, size))
    block = first.T @ (a @ first + direction @ second) + second.T @ a @ second
    back = xp.exponential_change(block.T, first.T @ g @ second)
    return first @ back @ first.T + second @ back @ second.T, xp.exponential_change(a.T, g)


def det(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    return (g * xp.cofactors(a),)


def cofactors(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    return (xp.cofactor_change(a, g),)


def cofactor_change(xp: Namespace, g: Term, change: Term, a: Term, direction: Term) -> Cotangents:
    """The third derivative of the determinant goes by the inverse, so it alone has no value at a singular matrix."""
    back, inverse = xp.cofactor_change(a, g), xp.solve(a, xp.eye(shape=a.shape)).T

    def changed(factor: Term, cofactors: Term) -> Term:
        """The change is this of the inverse's transpose and the cofactors, and is linear in either."""
        return xp.inner(factor, direction) * cofactors - factor @ direction.T @ cofactors

    return changed(inverse, back) - changed(inverse @ g.T @ inverse, xp.cofactors(a)), back


def _is_zero(xp: Namespace, a: Term, values: Term) -> Term:
    return xp.abs(a) <= _ZERO_ROUNDINGS * xp.epsilon(values) * xp.largest(xp.abs(values))


def _are_tied(xp: Namespace, values: Term) -> Term:
    """For each pair. Where half of their digits agree, a quotient of differences is worse than a derivative."""
    gaps = xp.abs(_differences(xp, values))
    near = xp.sqrt(xp.epsilon(values)) * xp.abs(_rows(xp, values) + _rows(xp, values).T)
    return _is_zero(xp, xp.maximum(gaps - near, 0), values)


def _curvatures(xp: Namespace, slopes: Term, values: Term) -> tuple[Term, Term]:
    """Of the function f whose gradient in the `values` is `slopes`, from its Hessian H times the vector 1, 2, 3, ….

    The first has the limit of (fᵢ − fⱼ) / (λᵢ − λⱼ) for tied pairs, Hᵢᵢ − Hᵢⱼ, and 0 for the others. The second has
    the limit of fᵢ / λᵢ at 0, where f is even.
    """
    probe = xp.arange(values.shape[0]) + 1
    changes, steps = xp.tangent(slopes, values, probe), _differences(xp, probe)
    quotients = _differences(xp, changes) * _reciprocal(xp, steps, xp.equal(steps, 0))
    return xp.select(_are_tied(xp, values), quotients, 0), changes / probe


def eigvalsh(xp: Namespace, g: Term, result: Term, a: Term) -> Cotangents:
    vectors = xp.eigenvectors(a)
    return (xp.ties(a, g, attribute=result.name) + vectors @ xp.diag(g) @ vectors.T,)


def eigenvectors(xp: Namespace, g: Term, vectors: Term, a: Term) -> Cotangents:
    values = xp.eigvalsh(a)
    turns = (vectors.T @ g) * _reciprocal(xp, _differences(xp, values), _are_tied(xp, values))
    return (_symmetric(vectors @ turns @ vectors.T),)


def _sides(xp: Namespace, stacked: Term, a: Term) -> list[Term]:
    """The left and the right singular vectors, or their cotangents."""
    (rows, columns), count = a.shape, stacked.shape[1]
    parts = (0, rows), (rows, columns)
    return [xp.slice(stacked, start, shape=(size, count), attribute=(0, 1)) for start, size in parts]


def _singular_vectors(xp: Namespace, a: Term, values: Term) -> list[Term]:
    return _sides(xp, xp.singular_vectors(a, shape=(a.shape[0] + a.shape[1], *values.shape)), a)


def svdvals(xp: Namespace, g: Term, values: Term, a: Term) -> Cotangents:
    left, right = _singular_vectors(xp, a, values)
    return (xp.ties(a, g, attribute=values.name) + left @ xp.diag(g) @ right.T,)


def singular_vectors(xp: Namespace, g: Term, stacked: Term, a: Term) -> Cotangents:
    values = xp.svdvals(a, shape=stacked.shape[1:])
    sums = _rows(xp, values) + _rows(xp, values).T
    weights = _reciprocal(xp, _differences(xp, values), _are_tied(xp, values))
    weights = (weights + _reciprocal(xp, sums, _is_zero(xp, sums * 0.5, values))) * 0.5
    inverse = xp.diag(_reciprocal(xp, values, _is_zero(xp, values, values)))

    def through(own: Term, other: Term, g: Term) -> Term:
        inside = own.T @ g
        return (own @ ((inside - inside.T) * weights) + (g - own @ inside) @ inverse) @ other.T

    (left, right), (of_left, of_right) = _sides(xp, stacked, a), _sides(xp, g, a)
    return (through(left, right, of_left) + through(right, left, of_right).T,)


def ties(xp: Namespace, g: Term, result: Term, a: Term, slopes: Term) -> Cotangents:
    """What the rules of the vectors leave out, where they would divide 0 by 0."""
    if result.attribute == "eigvalsh":
        vectors, (tied, _) = xp.eigenvectors(a), _curvatures(xp, slopes, xp.eigvalsh(a))
        return vectors @ (tied * _symmetric(vectors.T @ g @ vectors)) @ vectors.T, None
    values = xp.svdvals(a, shape=slopes.shape)
    (left, right), (tied, even) = _singular_vectors(xp, a, values), _curvatures(xp, slopes, values)
    is_zero, inside = _is_zero(xp, values, values), left.T @ g @ right
    at_zero = xp.diag(xp.select(is_zero, even, 0))
    turns = tied * _symmetric(inside) + at_zero @ (inside - inside.T) @ xp.diag(xp.select(is_zero, 0.5, 0))
    outside = (g @ right - left @ inside) @ at_zero @ right.T + left @ at_zero @ (left.T @ g - inside @ right.T)
    return left @ turns @ right.T + outside, None
