"""Bounds on the functions of a whole matrix, in Frobenius's norm. R bounds the matrix, and n is its size.

Where its eigenvalues are known to stay above some m > 0, so do those of every matrix between the two runs' copies,
and the largest derivative there is a slope.
"""

from __future__ import annotations

import math

import numpy as np

from dia.analysis import bounds
from dia.analysis.bounds import Bound, count, opaque, summed, times
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node


def of_matrix(node: Node, a: Bound) -> Bound | None:
    """None if the operation isn't one of them."""
    if node.op in (ops.EIGVALSH, ops.SVDVALS):  # by the inequalities of Hoffman and Wielandt, and of Mirsky
        return _sloped(node, a, a.radius, 1).within(0 if node.op is ops.SVDVALS else -math.inf, math.inf)
    if node.op not in (ops.DET, ops.EXPM, ops.INV, ops.SQRTM, ops.CHOLESKY, ops.LOGDET):
        return None
    n = np.float64(count(a.shape[:1]))
    with np.errstate(all="ignore"):
        root, R, m = np.sqrt(n), np.float64(a.radius), _least_eigenvalue(a)
        typical = R / root  # the product of the singular values is largest where they all are this
        match node.op:
            case ops.DET if n < math.inf:
                return _sloped(node, a, typical**n, root * typical ** (n - 1))
            case ops.EXPM:
                return _sloped(node, a, root * np.exp(R), np.exp(R))
            case ops.INV:
                return _sloped(node, a, root / m, 1 / m**2)
            case ops.SQRTM:  # its squared norm is the trace of A, as is that of Cholesky's factor
                return _sloped(node, a, np.sqrt(times(root, R)), 0.5 / np.sqrt(m))
            case ops.CHOLESKY:
                return _sloped(node, a, np.sqrt(times(root, R)), np.sqrt(R / 2) / m)
            case ops.LOGDET if n < math.inf:
                return _sloped(node, a, math.inf, root / m).within(n * np.log(m), n * np.log(typical))
    return bounds.unknown(node.shape, [a])


def _sloped(node: Node, a: Bound, radius: float, slope: float) -> Bound:
    return opaque(node.shape, [a], float(radius), summed((float(slope), a.slopes)))


def _least_eigenvalue(a: Bound) -> np.float64:
    """Of the symmetric part, which also bounds the least singular value: that of the offset, less all the rest."""
    if not np.ndim(a.offset):
        return np.float64(max(0, a.low) if count(a.shape) == 1 else 0)
    offset = np.reshape(a.offset, (math.isqrt(len(a.offset)), -1))
    return np.float64(max(0, np.linalg.eigvalsh(offset + offset.T)[0] / 2 - Bound(a.shape, a.terms).radius))
