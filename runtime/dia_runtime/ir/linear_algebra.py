"""The array forms of the functions of a whole matrix, on LAPACK. A fault comes out as NaN.

A matrix that the routine would refuse is swapped for the identity first, since one refusal would end the whole batch.
"""

from __future__ import annotations

import math

import numpy as np

from dia_runtime.ir.array_forms import Array, Namespace, Shaped, faulted, flat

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
    if sound.all():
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


def det(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    finite = _is_finite(xp, matrix)
    return faulted(xp, xp.linalg.det(_or_identity(xp, finite, matrix)), finite)


def svdvals(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    finite = _is_finite(xp, matrix)
    return faulted(xp, xp.linalg.svdvals(_or_identity(xp, finite, matrix)), finite)


def is_symmetric(xp: Namespace, matrix: Array) -> Array:
    gap, size = (xp.amax(xp.abs(part), axis=(-2, -1)) for part in (matrix - xp.swapaxes(matrix, -1, -2), matrix))
    return (gap <= asymmetry_allowed(xp.finfo(matrix.dtype).eps) * size) & xp.isfinite(size)


def _symmetrised(xp: Namespace, matrix: Array) -> tuple[Array, Array]:
    """The symmetric part, and whether that is the matrix up to rounding."""
    symmetric = is_symmetric(xp, _plain(xp, matrix))
    matrix = _or_identity(xp, symmetric, matrix)
    return matrix + (xp.swapaxes(matrix, -1, -2) - matrix) / 2, symmetric


def _factor(xp: Namespace, matrix: Array) -> tuple[Array, Array]:
    """Cholesky's factor, and whether the matrix is symmetric and definite."""
    size, eps = matrix.shape[-1], xp.finfo(matrix.dtype).eps
    matrix, symmetric = _symmetrised(xp, matrix)
    lowered = _plain(xp, matrix) * (1 - definite_margin(eps, size) * xp.eye(size))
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


def _spectrum(xp: Namespace, matrix: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues, eigenvectors, and the size of the terms that add up to each eigenvalue."""
    placed = _large_first(xp, matrix)
    vectors = placed @ xp.linalg.eigh(xp.swapaxes(placed, -1, -2) @ matrix @ placed)[1]
    terms = xp.abs(vectors) * (xp.abs(matrix) @ xp.abs(vectors))
    return xp.sum(vectors * (matrix @ vectors), axis=-2), vectors, xp.sum(terms, axis=-2)


def sqrtm(xp: Namespace, node: Shaped, matrix: Array) -> Array:
    eps = xp.finfo(matrix.dtype).eps
    matrix, symmetric = _symmetrised(xp, matrix)
    values, vectors, noise = _spectrum(xp, _plain(xp, matrix))
    semidefinite = xp.amin(values, axis=-1) >= -NEGATIVE_ROUNDINGS * eps * xp.amax(values, axis=-1)
    roots = xp.where(values > ZERO_ROUNDINGS * eps * noise, values, 0) ** 0.5  # the root of a rounding would be 1e-8
    if xp is np:
        root = (vectors * roots[..., None, :]) @ np.swapaxes(vectors, -1, -2)
    else:
        root = xp.linalg.root_of(matrix, roots, vectors)
    return faulted(xp, root, symmetric & semidefinite)


def expm(xp: Namespace, node: object, matrix: Array) -> Array:
    finite = _is_finite(xp, matrix)
    matrix = xp.where(finite[..., None, None], matrix, 0)
    if xp is not np:
        return faulted(xp, xp.linalg.matrix_exp(matrix), finite)
    from scipy import linalg

    return faulted(xp, linalg.expm(matrix), finite)
