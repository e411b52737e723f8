"""Wide matrix products: BLAS on one thread, on each of our own."""

from __future__ import annotations

from functools import partial

import numpy as np

from dia_runtime.blas import serial_blas
from dia_runtime.ir import array_forms
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Node
from dia_runtime.kernels.cpu import cores

THREADED_BY_BLAS = 2**13  # entries of an operand, from which BLAS may wake its own threads
_WORTH_A_THREAD = 2**22  # multiplications


def product(node: Node, a: Array, b: Array, threads: int | None) -> Array:
    ranks = len(node.args[0].shape), len(node.args[1].shape)
    left, right = (b, np.swapaxes(a, -1, -2)) if ranks == (2, 1) else (a, b)
    with serial_blas():
        threads = cores.available(threads)
        is_shared = 2 in ranks and right.size == right.shape[-2] * right.shape[-1]
        if not is_shared or threads == 1 or left.size * right.shape[-1] < _WORTH_A_THREAD:
            return array_forms.matmul(np, node, a, b)
        rows, matrix = left.reshape(-1, left.shape[-1]), right.reshape(right.shape[-2:])
        result = np.empty((len(rows), matrix.shape[1]), rows.dtype)
        length = max(result.shape)  # each thread packs the whole of the other operand, so that is the smaller
        parts = [slice(length * k // threads, length * (k + 1) // threads) for k in range(threads)]
        if length == len(rows):
            cores.together([partial(_multiply, rows[part], matrix, result[part]) for part in parts])
        else:
            cores.together([partial(_multiply, rows, matrix[:, part], result[:, part]) for part in parts])
    return result.reshape(*left.shape[:-1], -1)


def _multiply(a: Array, b: Array, result: Array) -> None:
    with np.errstate(all="ignore"):  # each thread has its own
        np.matmul(a, b, out=result)
