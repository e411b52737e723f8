"""Noise as a pure function of a key and a counter, by Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

A key is a whole number below 2^53, which float64 holds exactly. A run has one, and each draw derives its own from it:
by its number in the program, and then by the step of each loop around it. The counter is the row and the entry.

A word is 32 bits in a signed 64-bit integer. `block` uses only operators on such, so NumPy, PyTorch and the kernels
all run the same text, and get the same bits.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from dia_runtime.ir.array_forms import Array, Namespace, Shaped
from dia_runtime.ir.size import known

Word: TypeAlias = Any

_LOW = 2**32 - 1
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_FOR_NORMALS, _FOR_KEYS = 0, 1  # the counter's last word
_IN_CACHE = 8192  # blocks that NumPy works on at a time

RADIUS_BITS, ANGLE_BITS = 40, 24


def _halves(number: Word) -> tuple[Word, Word]:
    return number & _LOW, (number >> 32) & _LOW


def block(key: Word, counter: tuple[Word, Word, Word, Word]) -> tuple[Word, Word, Word, Word]:
    """Four random words. The key is two words in one integer."""
    (first, second), (a, b, c, d) = _halves(key), counter
    for _ in range(10):
        (low_a, high_a), (low_c, high_c) = _halves(a * _MULTIPLIERS[0]), _halves(c * _MULTIPLIERS[1])
        a, b, c, d = first ^ high_c ^ b, low_c, second ^ high_a ^ d, low_a
        first, second = (first + _KEY_STEPS[0]) & _LOW, (second + _KEY_STEPS[1]) & _LOW
    return a, b, c, d


def derived(key: Word, number: Word) -> Word:
    """Another key for each whole number."""
    low, high, *_ = block(key, (*_halves(number), 0, _FOR_KEYS))
    return low | ((high >> 11) << 32)


def polar(key: Word, row: Word, quartet: Word) -> list[tuple[Word, Word]]:
    """For four entries of a row, two pairs of uniform whole numbers: of `RADIUS_BITS` and of `ANGLE_BITS` bits."""
    a, b, c, d = block(key, (row, quartet, 0, _FOR_NORMALS))
    return [((first << 8) | (second & 255), second >> 8) for first, second in ((a, b), (c, d))]


def keys(xp: Namespace, node: Shaped, key: Array, number: Array) -> Array:
    if xp is np and key.size == number.size == 1:  # Python's integers are far quicker than arrays of one
        return np.full(
            np.broadcast_shapes(key.shape, number.shape), derived(int(key.item()), round(number.item())), float
        )
    whole = [xp.asarray(xp.round(operand), dtype=xp.int64) for operand in (key, number)]
    return xp.asarray(derived(*whole), dtype=xp.float64)


def normals(xp: Namespace, node: Shaped, key: Array, row: Array) -> Array:
    """By the transform of Box and Muller."""
    shape = known(node.shape)
    count, leading = math.prod(shape), np.broadcast_shapes(key.shape, row.shape)
    key, row = (xp.broadcast_to(xp.asarray(x, dtype=xp.int64), leading).reshape(-1, 1) for x in (key, row))
    quartets, parts = xp.arange(-(-count // 4)), []
    stride = max(1, _IN_CACHE // len(quartets)) if xp is np else len(key)
    for start in range(0, len(key), stride):
        entries = []
        for first, second in polar(key[start : start + stride], row[start : start + stride], quartets):
            radius = xp.sqrt(-2 * xp.log((xp.asarray(first, dtype=xp.float64) + 0.5) * 2.0**-RADIUS_BITS))
            angle = xp.asarray(second, dtype=xp.float64) * (2 * math.pi * 2.0**-ANGLE_BITS)
            entries += [radius * xp.cos(angle), radius * xp.sin(angle)]
        parts.append(xp.stack(entries, axis=-1).reshape(-1, 4 * len(quartets))[:, :count])
    return xp.concatenate(parts, axis=0).reshape((*leading, *shape))
