"""The vector forms of the elementary functions, against NumPy's in extended precision."""

import ctypes
import math

import numpy as np
import pytest
from scipy import special

from dia_runtime.kernels.cpu.compiler import Compiled, host
from dia_runtime.kernels.cpu.function import KernelFunction
from dia_runtime.kernels.cpu.kernel import Written
from dia_runtime.kernels.emit import elementary
from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64
from dia_runtime.kernels.target import Vectors

COUNT = 4096
RANDOM = np.random.default_rng(0)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-30, -1e-30, 1e30, -1e30, math.inf, -math.inf, math.nan]

everywhere = pytest.mark.parametrize(
    ("dtype", "portable"), [(dtype, portable) for dtype in (np.float32, np.float64) for portable in (False, True)]
)


def compiled(function, arity, dtype, portable):
    code = KernelFunction(Vectors.of(host(portable)))
    code.lanes, array = 16, code.shared.of(FLOAT32 if dtype is np.float32 else FLOAT64)
    with code.loop(COUNT, 16) as start:
        (array + start).store(function(*[(array + start + COUNT * k).load(16) for k in range(arity)]))
    kernel = Compiled(Written(code.finished()), host(portable))

    def call(*operands):
        memory = np.array([np.resize(operand, COUNT) for operand in operands], dtype)
        kernel.function(None, memory.ctypes.data_as(ctypes.c_void_p), None)
        return memory[0, : len(operands[0])]

    return call


def between(low, high):
    return RANDOM.uniform(low, high, COUNT)


def of_any_size(decades):
    return 10 ** between(-decades, decades) * RANDOM.choice([-1, 1], COUNT)


def inverse_root(x):
    value, scale = elementary.inverse_root(x)
    return value * scale


# name: the form, the truth, arguments, and the error allowed in units of the last place
FUNCTIONS = {
    "exp": (elementary.exp, np.exp, [[between(-87, 88)], [between(-1, 1)]], 2),
    "log": (elementary.log, np.log, [[abs(of_any_size(37))], [between(0.5, 2)], [1 + of_any_size(3) * 1e-4]], 2),
    "sin": (elementary.sin, np.sin, [[between(-7, 7)], [of_any_size(5)]], 3),
    "cos": (elementary.cos, np.cos, [[between(-7, 7)], [of_any_size(5)]], 3),
    "tanh": (elementary.tanh, np.tanh, [[between(-3, 3)], [of_any_size(9)]], 3),
    "tan": (elementary.tan, np.tan, [[between(-7, 7)], [of_any_size(5)]], 4),
    "asin": (elementary.asin, np.arcsin, [[between(-1, 1)], [1 - 10 ** between(-7, 0)], [of_any_size(9) / 1e9]], 3),
    "atan": (elementary.atan, np.arctan, [[between(-3, 3)], [of_any_size(30)]], 4),
    "sinh": (elementary.sinh, np.sinh, [[between(-3, 3)], [between(-89.4, 89.4)], [of_any_size(9) / 1e9]], 3),
    "cosh": (elementary.cosh, np.cosh, [[between(-3, 3)], [between(-89.4, 89.4)]], 3),
    "expm1": (elementary.expm1, np.expm1, [[between(-2, 2)], [between(-87, 88)], [of_any_size(9) / 1e9]], 3),
    "log1p": (elementary.log1p, np.log1p, [[between(-1, 2)], [abs(of_any_size(30))], [of_any_size(9) / 1e9]], 3),
    "erf": (elementary.erf, lambda x: special.erf(x.astype(float)), [[between(-7, 7)], [of_any_size(9)]], 4),
    "acos": (elementary.acos, np.arccos, [[between(-1, 1)], [1 - 10 ** between(-7, 0)]], 3),
    "atan2": (elementary.atan2, np.arctan2, [[between(-2, 2), between(-2, 2)], [of_any_size(9), of_any_size(9)]], 4),
    "power": (elementary.power, np.power, [[between(0.1, 9), between(-3, 3)], [-between(1, 4), [-3, 0, 1, 2]]], 12),
    "remainder": (elementary.remainder, np.remainder, [[of_any_size(3), of_any_size(3)], [[0.3, 1, 6], [0.1] * 3]], 1),
}
INNER = {
    "decay": (elementary.decay, np.exp2, [[between(-120, 0)], [between(-1, 0)]], 2),
    "inverse_root": (inverse_root, lambda x: 1 / np.sqrt(x), [[abs(of_any_size(30))]], 3),
}


@everywhere
@pytest.mark.parametrize("name", [*FUNCTIONS, *INNER])
def test_a_function_is_right_to_the_last_places(name, dtype, portable):
    form, truth, cases, allowed = (FUNCTIONS | INNER)[name]
    function = compiled(form, len(cases[0]), dtype, portable)
    for case in cases:
        operands = [np.resize(operand, COUNT).astype(dtype) for operand in case]
        expected = truth(*[operand.astype(np.longdouble) for operand in operands])
        assert (abs(function(*operands) - expected) / np.spacing(abs(expected).astype(dtype))).max() <= allowed

    if name in FUNCTIONS:  # at the edges it may give up, but a number must be the right one, and a NaN must stay
        operands = [grid.ravel().astype(dtype) for grid in np.meshgrid(*[SPECIAL] * len(cases[0]))]
        with np.errstate(all="ignore"):
            found, expected = function(*operands), np.where(np.isnan(operands).any(0), np.nan, truth(*operands))
        answered = ~np.isnan(found)
        np.testing.assert_allclose(found[answered], expected[answered], rtol=1e-4 if dtype is np.float32 else 1e-12)
        assert answered[np.isin(np.abs(operands), [0, 0.5, 1, 2, 3]).all(axis=0) & np.isfinite(expected)].all()


@everywhere
def test_a_softmax_gives_its_largest_score_exactly_one_and_a_masked_one_nothing(dtype, portable):
    decay = compiled(elementary.decay, 1, dtype, portable)
    np.testing.assert_array_equal(decay([0, -3, -math.inf, -1e30, -5000, math.nan]), [1, 1 / 8, 0, 0, 0, math.nan])
