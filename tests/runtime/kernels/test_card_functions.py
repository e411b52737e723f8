"""The functions that a card has in the place of the C library's, and its exponential in float32."""

import ctypes
import math

import numpy as np
import pytest

import mock_card
from dia_runtime.kernels.cuda.thread import Thread
from dia_runtime.kernels.emit import elementary
from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64

mpmath = pytest.importorskip("mpmath")  # which PyTorch brings
COUNT = 256
RANDOM = np.random.default_rng(0)
SPECIAL = [0.0, 1, -1, 0.5, -0.5, 2, -3, 8, 10, 1000, 1e-300, 700, math.pi, math.pi / 2, math.pi / 4]
SPECIAL += [math.inf, -math.inf, math.nan]


def applied(function, dtype, *operands):
    code, memory = Thread(1), np.array([np.resize(operand, COUNT) for operand in operands], dtype)
    own = code.address("array", FLOAT32 if dtype is np.float32 else FLOAT64) + code.index
    own.store(function(*[(own + COUNT * k).load(1) for k in range(len(operands))]))
    mock_card.host_form(code.written().text).function((ctypes.c_int64 * 1)(memory.ctypes.data), COUNT // 128, 128)
    return memory[0, : len(operands[0])]


NAMES = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh atan2 pow"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_function_is_correctly_rounded(name):
    operands = [np.concatenate([SPECIAL, RANDOM.uniform(-1, 1, 100), 10 ** RANDOM.uniform(-9, 2, 100)])]
    if name in ("atan2", "pow"):
        operands = [
            np.append([8, 10, -2, 49, 0, 2], operands[0]),
            [1 / 3, 22, 5, 0.5, 0, -40, *RANDOM.normal(0, 3, 218)],
        ]
    got = applied(lambda *x: elementary.from_library(name, *x), np.float64, *operands)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*operands)
    if name == "pow":  # a fractional power of −∞ is left to the arrays
        expected[operands[0] == -math.inf] = math.nan
    with mpmath.workprec(200):
        for k in np.flatnonzero(np.isfinite([*operands, expected]).all(0) & (abs(expected) > 1e-290)):
            expected[k] = getattr(mpmath, "power" if name == "pow" else name)(*[mpmath.mpf(x[k]) for x in operands])
    np.testing.assert_array_equal(got, expected)


def test_the_exponential_keeps_its_digits_over_the_whole_range():
    ends = [0, -90, -100, -200, -1e9, -3e38, 88.7, 89, 200, 1e9, 3e38, math.inf, -math.inf, math.nan]
    x = np.append(RANDOM.uniform(-87, 88, 200), ends).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = np.exp(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(applied(elementary.exp, np.float32, x), expected, rtol=2.4e-7, atol=2e-45)
