"""The array forms of the coefficients of repeated affine maps. A vector stands for a diagonal matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dia_runtime.ir.array_forms import Array, Namespace, Shaped, faulted, flat
from dia_runtime.ir.linear_algebra import expm

_TAYLOR_TERMS = 14  # below 1/4, the next is under 1e-20


def _times(node: Shaped, left: Array, right: Array) -> Array:
    return left @ right if len(node.shape) == 2 else left * right


def _identity(xp: Namespace, node: Shaped, like: Array) -> Array:
    zero = xp.zeros_like(xp.asarray(like, dtype=xp.float64))
    return zero + (xp.eye(like.shape[-1], dtype=zero.dtype) if len(node.shape) == 2 else 1.0)


def _squares(xp: Namespace, node: Shaped, a: Array, excess: Array, count: Array) -> Iterator[tuple[Array, Array]]:
    """For each binary digit of the count, the lowest first: whether it is 1, and A to the power of its place."""
    rank, one, near = len(node.shape), _identity(xp, node, a), True
    a, excess = xp.asarray(a, dtype=xp.float64), xp.asarray(excess, dtype=xp.float64)
    left = xp.round(xp.where(count > 0, count, 0)).reshape(*count.shape, *[1] * rank)
    counts = count if xp is np else xp.known(count)
    yield left % 2 == 1, a
    for _ in range(1, round(float(np.where(counts > 0, counts, 0).max())).bit_length()):
        left = xp.floor(left / 2)
        # Near I the excess is squared instead, since 1 + 1e-12 has lost most of its digits.
        size = xp.amax(xp.abs(flat(excess, node.shape)), axis=-1)[..., None, None] if rank == 2 else xp.abs(excess)
        near = (size < 0.25) & near
        excess = xp.where(near, excess, 0)
        excess = 2 * excess + _times(node, excess, excess)
        a = xp.where(left > 0, xp.where(near, one + excess, _times(node, a, a)), 0)
        yield left % 2 == 1, a


def repetition(xp: Namespace, node: Shaped, a: Array, excess: Array, count: Array) -> Array:
    """A^k, or with the attribute "sum" I + A + … + A^(k−1), by squaring. `excess` is A − I, with all its digits."""
    power = partial_sum = _identity(xp, node, a)
    total, before = xp.zeros_like(power), None
    for odd, square in _squares(xp, node, a, excess, count):
        if node.attribute == "sum":
            partial_sum = partial_sum if before is None else partial_sum + _times(node, before, partial_sum)
            total, before = xp.where(odd, total + _times(node, power, partial_sum), total), square
        power = xp.where(odd, _times(node, power, square), power)
    return faulted(xp, total if node.attribute == "sum" else power, count == count)


def coupling(
    xp: Namespace, node: Shaped, b: Array, a: Array, a_excess: Array, c: Array, c_excess: Array, count: Array
) -> Array:
    """C^k − A^k, where B = C − A. It is the sum of the A^i · B · C^j with i + j = k − 1, in which nothing cancels."""
    b, power = xp.asarray(b, dtype=xp.float64), _identity(xp, node, c)
    total, before = xp.zeros_like(b), None
    squares = zip(_squares(xp, node, a, a_excess, count), _squares(xp, node, c, c_excess, count), strict=True)
    for (odd, a), (_, c) in squares:
        b = b if before is None else _times(node, before[0], b) + _times(node, b, before[1])
        total = xp.where(odd, _times(node, a, total) + _times(node, b, power), total)
        power, before = xp.where(odd, _times(node, c, power), power), (a, c)
    return faulted(xp, total, count == count)


def exponential_coupling(xp: Namespace, node: Shaped, b: Array, a: Array, c: Array) -> Array:
    """exp(C) − exp(A), where B = C − A. It is the mean of exp(t·A) · B · exp((1 − t)·C) over t from 0 to 1."""
    if len(node.shape) < 2:
        return b * xp.exp(xp.maximum(a, c)) * exponential_mean(xp, node, -xp.abs(b))
    size, zero = b.shape[-1], xp.zeros_like(a + b + c)
    rows = [xp.concatenate([zero + left, zero + right], axis=-1) for left, right in ((a, b), (0, c))]
    return expm(xp, node, xp.concatenate(rows, axis=-2))[..., :size, size:]


def exponential_mean(xp: Namespace, node: Shaped, z: Array) -> Array:
    """The mean of exp(t·Z) over t from 0 to 1, which is (exp(Z) − I) / Z where Z is regular."""
    if len(node.shape) == 2:
        return exponential_coupling(xp, node, xp.eye(z.shape[-1], dtype=z.dtype), z, xp.zeros_like(z))
    small = xp.abs(z) < 0.25
    near, far = xp.where(small, z, 0), xp.where(small, 1, z)
    series = xp.zeros_like(z)
    for k in range(_TAYLOR_TERMS, 0, -1):
        series = series * near + 1 / math.factorial(k)
    return xp.where(small, series, xp.expm1(far) / far)
