"""The array forms of the coefficients of repeated affine maps. A vector stands for a diagonal matrix."""

from __future__ import annotations

import math

from dia_runtime.ir.array_forms import Array, Namespace, Shaped, expm, faulted, flat

_TAYLOR_TERMS = 14  # below 1/4, the next is under 1e-20


def repetition(xp: Namespace, node: Shaped, a: Array, excess: Array, count: Array) -> Array:
    """A^k, or with the attribute "sum" I + A + … + A^(k−1), by squaring. `excess` is A − I, with all its digits."""
    rank, is_sum = len(node.shape), node.attribute == "sum"
    a, excess = xp.asarray(a, dtype=xp.float64), xp.asarray(excess, dtype=xp.float64)
    one = xp.eye(a.shape[-1], dtype=a.dtype) if rank == 2 else 1.0

    def times(left: Array, right: Array) -> Array:
        return left @ right if rank == 2 else left * right

    left = xp.round(xp.where(count > 0, count, 0)).reshape(*count.shape, *[1] * rank)
    partial_sum = xp.zeros_like(a) + one
    power, total, near = partial_sum, xp.zeros_like(a), True
    while True:
        odd = left % 2 == 1
        if is_sum:
            total = xp.where(odd, total + times(power, partial_sum), total)
        power = xp.where(odd, times(power, a), power)
        left = xp.floor(left / 2)
        if not (left > 0).any():
            return faulted(xp, total if is_sum else power, count == count)
        if is_sum:
            partial_sum = partial_sum + times(a, partial_sum)
        # Near I the excess is squared instead, since 1 + 1e-12 has lost most of its digits.
        size = xp.amax(xp.abs(flat(excess, node.shape)), axis=-1)[..., None, None] if rank == 2 else xp.abs(excess)
        near = (size < 0.25) & near
        excess = xp.where(near, excess, 0)
        excess = 2 * excess + times(excess, excess)
        a = xp.where(left > 0, xp.where(near, one + excess, times(a, a)), 0)


def exponential_mean(xp: Namespace, node: Shaped, z: Array) -> Array:
    """The mean of exp(t·Z) over t from 0 to 1, which is (exp(Z) − I) / Z where Z is regular."""
    if len(node.shape) == 2:
        size = z.shape[-1]
        zero = xp.zeros_like(z)
        top = xp.concatenate([z, zero + xp.eye(size, dtype=z.dtype)], axis=-1)
        block = xp.concatenate([top, xp.zeros_like(top)], axis=-2)
        return expm(xp, node, block)[..., :size, size:]
    small = xp.abs(z) < 0.25
    near, far = xp.where(small, z, 0), xp.where(small, 1, z)
    series = xp.zeros_like(z)
    for k in range(_TAYLOR_TERMS, 0, -1):
        series = series * near + 1 / math.factorial(k)
    return xp.where(small, series, xp.expm1(far) / far)
