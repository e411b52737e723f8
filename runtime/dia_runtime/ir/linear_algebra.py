"""The array forms of the functions of a whole matrix, on LAPACK. A fault comes out as NaN.

A matrix that the routine would refuse is swapped for the identity first, since one refusal would end the whole batch.
"""

from __future__ import annotations

import math

import numpy as np

from dia_runtime.ir.array_forms import Array, Namespace, Shaped, faulted, flat
from dia_runtime.ir.sums import surely

SINGULAR_ROUNDINGS = 8  # a matrix is singular if its entries, each off by this many ε, could make it so
NEGATIVE_ROUNDINGS = 256  # an eigenvalue is negative if it is this many ε of the largest below 0
ZERO_ROUNDINGS = 4  # an eigenvalue is 0 if it is below this many ε of the terms that add up to it


def asymmetry_allowed(eps: float) -> float:
    """As a share of the largest entry: a third of the digits, which a product or an inverse may have lost."""
    return float(eps ** (2 / 3))


def definite_margin(eps: float, size: int) -> float:
    """A definite matrix has its eigenvalues above this once its diagonal is scaled to 1, so units do not matter."""
    return float(SINGULAR_ROUNDINGS * eps * math.sqrt(size))


def _plain(xp: Namespace, a: Array) -> Array:
    """With no gradient."""
    return a if xp is np else a.detach()


def _or_identity(xp: Namespace, sound: Array, matrix: Array) -> Array:
    """In float64, which NumPy's routines use anyway."""
    matrix = xp.asarray(matrix, dtype=xp.float64)
    if surely(xp, sound):
        return matrix
    rows, columns = map(xp.arange, matrix.shape[-2:])
    return xp.where(sound[..., None, None], matrix, xp.asarray(rows[:, None] == columns, dtype=xp.float64))


def _is_finite(xp: Namespace, matrix: Array) -> Array:
    return xp.isfinite(matrix).all(-1).all(-1)


def solve(xp: Namespace, node: Shaped, matrix: Array, right: Array) -> Array:
    finite = xp.isfinite(flat(matrix, node.args[0].shape)).all(-1)
    identity = xp.eye(matrix.shape[-1], dtype=matrix.dtype)
    regular = finite & (xp.linalg.slogdet(xp.where(finite[..., None, None], matrix, identity))[0] != 0)
    matrix = xp.where(regular[..., None, None], matrix, identity)
    if len(node.shape) == 2:
        return faulted(xp, xp.linalg.solve(matrix, right), regular)
    if matrix.shape[-3] == 1:  # one factorisation for all the rows
        return faulted(
            xp, xp.swapaxes(xp.linalg.solve(matrix[..., 0, :, :], xp.swapaxes(right, -1, -2)), -1, -2), regular
        )
    return faulted(xp, xp.linalg.solve(matrix, right[..., None])[..., 0], regular)


def inv(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    """The determinant's relative error is that of each A[i, j] times A[i, j]·A⁻¹[j, i], whatever the rows' units."""
    identity = xp.zeros_like(matrix) + xp.eye(matrix.shape[-1], dtype=matrix.dtype)
    inverse = solve(xp, node, matrix, identity)
    condition = xp.sum(flat((inverse * xp.swapaxes(matrix, -1, -2)) ** 2, node.shape), axis=-1) ** 0.5
    return faulted(xp, inverse, condition * (SINGULAR_ROUNDINGS * xp.finfo(matrix.dtype).eps) < 1)


def _unit(xp: Namespace, matrix: Array, axis: int | tuple[int, int], otherwise: Array = 1) -> Array:
    """A power of two near the largest entry along the axis, so that dividing by it is exact."""
    largest = xp.amax(xp.abs(_plain(xp, matrix)), axis=axis, keepdims=True)
    return xp.exp2(xp.floor(xp.log2(xp.where((largest > 0) & (largest < math.inf), largest, otherwise))))


def _balanced(xp: Namespace, matrix: Array) -> tuple[Array, Array, Array]:
    """The matrix with rows and columns of size about 1, each entry's unit, and log₂ of the determinant's unit."""
    rows = _unit(xp, matrix, -1, _unit(xp, matrix, (-2, -1)))
    columns = _unit(xp, matrix / rows, -2)
    return matrix / rows / columns, rows * columns, xp.sum(xp.log2(rows) + xp.log2(columns).mT, axis=-2)[..., None]


def det(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    """NumPy's goes through the logarithm, which costs digits far from 1, and PyTorch's product may leave the range."""
    finite = _is_finite(xp, matrix)
    matrix, _, exponent = _balanced(xp, _or_identity(xp, finite, matrix))
    exponent = exponent[..., 0, 0].clip(None, 2040)  # in two halves, each of which is in range
    half = xp.floor(exponent / 2)
    return faulted(xp, xp.linalg.det(matrix) * xp.exp2(half) * xp.exp2(exponent - half), finite)


def _but_each(xp: Namespace, values: Array) -> Array:
    """For each entry of a vector, the product of the others."""
    ones = xp.ones_like(values[..., :1])
    before, after = (
        xp.cumprod(xp.concatenate([ones, part[..., :-1]], axis=-1), -1) for part in (values, xp.flip(values, (-1,)))
    )
    return before * xp.flip(after, (-1,))


def _by_singular_values(xp: Namespace, matrix: Array, direction: Array | None = None) -> Array:
    """The cofactors, or their change: those of the diagonal matrix of singular values, turned by the vectors."""
    (left, values, right), eye = xp.linalg.svd(matrix), xp.eye(matrix.shape[-1])
    if direction is None:
        inside = eye * _but_each(xp, values)[..., None]
    else:
        turned = left.mT @ direction @ right.mT
        others = _but_each(xp, xp.where(eye == 1, 1, values[..., None, :])) * (1 - eye)
        inside = eye * (others @ xp.einsum("...ii->...i", turned)[..., None]) - others * turned.mT
    return xp.linalg.slogdet(left @ right)[0][..., None, None] * (left @ inside @ right)


def cofactors(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    """The gradient of the determinant, which a singular matrix has too."""
    finite = _is_finite(xp, matrix)
    matrix, units, exponent = _balanced(xp, _or_identity(xp, finite, matrix))
    regular = xp.linalg.slogdet(matrix)[0] != 0
    safe, identity = _or_identity(xp, regular, matrix), xp.zeros_like(matrix) + xp.eye(matrix.shape[-1])
    result = xp.linalg.det(safe)[..., None, None] * xp.linalg.solve(safe, identity).mT
    if not surely(xp, regular):
        regular = regular[..., None, None]
        result = xp.where(regular, result, _by_singular_values(xp, xp.where(regular, _plain(xp, matrix), matrix)))
    return faulted(xp, result * xp.exp2(exponent - xp.log2(units)), finite)


def cofactor_change(xp: Namespace, node: Shaped, matrix: Array, direction: Array) -> Array:
    finite = _is_finite(xp, matrix)
    matrix, units, exponent = _balanced(xp, _or_identity(xp, finite, matrix))
    return faulted(xp, _by_singular_values(xp, matrix, direction / units) * xp.exp2(exponent - xp.log2(units)), finite)


def svdvals(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    finite = _is_finite(xp, matrix)
    return faulted(xp, xp.linalg.svdvals(_or_identity(xp, finite, matrix)), finite)


def singular_vectors(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    """As columns, the left ones above the right ones, since their signs belong together."""
    finite = _is_finite(xp, matrix)
    left, _, right = xp.linalg.svd(_or_identity(xp, finite, matrix), full_matrices=False)
    return faulted(xp, xp.concatenate([left, right.mT], axis=-2), finite)


def is_symmetric(xp: Namespace, matrix: Array) -> Array:
    gap, size = (xp.amax(xp.abs(part), axis=(-2, -1)) for part in (matrix - xp.swapaxes(matrix, -1, -2), matrix))
    return (gap <= asymmetry_allowed(float(xp.finfo(matrix.dtype).eps)) * size) & xp.isfinite(size)


def _symmetrised(xp: Namespace, matrix: Array) -> tuple[Array, Array]:
    """The symmetric part, and whether that is the matrix up to rounding."""
    symmetric = is_symmetric(xp, _plain(xp, matrix))
    matrix = _or_identity(xp, symmetric, matrix)
    return matrix + (xp.swapaxes(matrix, -1, -2) - matrix) / 2, symmetric


def _factor(xp: Namespace, matrix: Array) -> tuple[Array, Array]:
    """Cholesky's factor, and whether the matrix is symmetric and definite."""
    size, eps = matrix.shape[-1], xp.finfo(matrix.dtype).eps
    matrix, symmetric = _symmetrised(xp, matrix)
    lowered = _plain(xp, matrix) * (1 - definite_margin(float(eps), size) * xp.eye(size))
    definite = _has_factor(lowered) if xp is np else xp.linalg.cholesky_ex(lowered).info == 0
    return xp.linalg.cholesky(_or_identity(xp, definite, matrix)), symmetric & definite


def _has_factor(matrix: Array) -> Array:
    """NumPy doesn't say which matrix of a batch has none, so then the eigenvalues tell."""
    try:
        return _is_finite(np, np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        units = np.sqrt(np.einsum("...ii->...i", matrix))
        scaled = matrix / units[..., None] / units[..., None, :]
        finite = _is_finite(np, scaled)
        return finite & (np.linalg.eigvalsh(_or_identity(np, finite, scaled))[..., 0] > 0)


def cholesky(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    return faulted(xp, *_factor(xp, matrix))


def logdet(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    factor, sound = _factor(xp, matrix)
    return faulted(xp, 2 * xp.sum(xp.log(xp.einsum("...ii->...i", factor)), axis=-1), sound)


def _large_first(xp: Namespace, matrix: Array) -> Array:
    """The permutation that sorts the diagonal.

    Where the coordinates have unlike units, LAPACK keeps the small eigenvalues only if the large entries come first.
    """
    order = xp.argsort(-xp.abs(xp.einsum("...ii->...i", matrix)))
    return xp.asarray(order[..., None, :] == xp.arange(matrix.shape[-1])[:, None], dtype=matrix.dtype)


def eigvalsh(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    matrix, symmetric = _symmetrised(xp, matrix)
    placed = _large_first(xp, matrix)
    return faulted(xp, xp.linalg.eigvalsh(xp.swapaxes(placed, -1, -2) @ matrix @ placed), symmetric)


def eigenvectors(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    """As columns, in the order of `eigvalsh`."""
    matrix, symmetric = _symmetrised(xp, matrix)
    return faulted(xp, _vectors(xp, matrix), symmetric)


def ties(xp: Namespace, node: Shaped, matrix: Array, slopes: Array) -> Array:
    return xp.zeros_like(matrix) + xp.zeros_like(slopes)[..., :1, None]


def _vectors(xp: Namespace, matrix: Array) -> Array:
    placed = _large_first(xp, matrix)
    return placed @ xp.linalg.eigh(xp.swapaxes(placed, -1, -2) @ matrix @ placed)[1]


def _roots(xp: Namespace, matrix: Array) -> tuple[Array, Array, Array, Array]:
    """The root of the matrix, the root's eigenvalues and eigenvectors, and whether there is one."""
    eps = xp.finfo(matrix.dtype).eps
    matrix, symmetric = _symmetrised(xp, matrix)
    plain = _plain(xp, matrix)
    vectors = _vectors(xp, plain)
    values = xp.sum(vectors * (plain @ vectors), axis=-2)
    terms = xp.sum(xp.abs(vectors) * (xp.abs(plain) @ xp.abs(vectors)), axis=-2)
    semidefinite = xp.amin(values, axis=-1) >= -NEGATIVE_ROUNDINGS * eps * xp.amax(values, axis=-1)
    roots = xp.where(values > ZERO_ROUNDINGS * eps * terms, values, 0) ** 0.5  # the root of a rounding would be 1e-8
    root = (vectors * roots[..., None, :]) @ vectors.mT if xp is np else xp.linalg.root_of(matrix, roots, vectors)
    return root, roots, vectors, symmetric & semidefinite


def sqrtm(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    root, _, _, sound = _roots(xp, matrix)
    return faulted(xp, root, sound)


def root_change(xp: Namespace, node: Shaped, matrix: Array, direction: Array) -> Array:
    """The X for which S·X + X·S is the direction, S being the root. Between two zero eigenvalues it is 0."""
    root, roots, vectors, sound = _roots(xp, matrix)
    if xp is not np:
        return faulted(xp, xp.linalg.sylvester(root, xp.asarray(direction, dtype=root.dtype), roots, vectors), sound)
    sums = roots[..., :, None] + roots[..., None, :]
    return faulted(xp, vectors @ (vectors.mT @ direction @ vectors / np.where(sums, sums, np.inf)) @ vectors.mT, sound)


def expm(xp: Namespace, node: object, matrix: Array) -> Array:
    finite = _is_finite(xp, matrix)
    matrix = xp.where(finite[..., None, None], matrix, 0)
    if xp is not np:
        return faulted(xp, xp.linalg.matrix_exp(matrix), finite)
    from scipy import linalg

    return faulted(xp, linalg.expm(matrix), finite)


def exponential_change(xp: Namespace, node: Shaped, matrix: Array, direction: Array) -> Array:
    """A block of the exponential of [[A, E], [0, A]]. E is scaled, or a large one would cost A its digits."""
    size, unit = matrix.shape[-1], _unit(xp, direction, (-2, -1))
    matrix, direction = matrix + xp.zeros_like(direction), xp.zeros_like(matrix) + direction / unit
    rows = [xp.concatenate(pair, axis=-1) for pair in [(matrix, direction), (xp.zeros_like(matrix), matrix)]]
    return expm(xp, node, xp.concatenate(rows, axis=-2))[..., :size, size:] * unit
