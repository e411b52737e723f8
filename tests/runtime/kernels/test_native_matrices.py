"""The vector forms of the matrix functions and of sorting, by themselves: in a run, arrays would mend their NaNs."""

import ctypes
import itertools
import math
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import make
from dia_runtime.kernels.cpu.compiler import Compiled, host
from dia_runtime.kernels.cpu.function import KernelFunction
from dia_runtime.kernels.cpu.kernel import Written
from dia_runtime.kernels.emit import primitives
from dia_runtime.kernels.emit.arrays import Stored
from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64
from dia_runtime.kernels.target import Vectors

LANES = 8
RANDOM = np.random.default_rng(0)
# Written out, and as loops.
sizes = pytest.mark.parametrize(("size", "dtype"), [(3, np.float32), (2, np.float64), (6, np.float64)])


def node_of(op, shapes):
    operands = [make(ops.HOLE, (), shape, k) for k, shape in enumerate(shapes)]
    return build.apply(op, *operands, shape=(min(shapes[0]),) if op is ops.SVDVALS else None)


@cache
def compiled(op, shapes, dtype):
    node, code = node_of(op, shapes), KernelFunction(Vectors.of(host(False)))
    code.lanes, pointer, parts = LANES, code.shared.of(FLOAT32 if dtype == np.float32 else FLOAT64), []
    for shape in (node.shape, *shapes):
        parts.append(Stored(pointer, shape, LANES, varies=True))
        pointer += math.prod(shape) * LANES
    parts[0].assign(getattr(primitives, op.name)(node, *parts[1:]))
    return node, Compiled(Written(code.finished()), host(False)), np.empty(code.private_bytes + 64, np.uint8)


def on_kernel(op, *batches):
    node, kernel, private = compiled(op, tuple(batch.shape[1:] for batch in batches), batches[0].dtype)
    count, entries, results = len(batches[0]), math.prod(node.shape), []
    rows = np.hstack([np.zeros((count, entries), batches[0].dtype), *[batch.reshape(count, -1) for batch in batches]])
    for start in range(0, count, LANES):
        memory = np.resize(rows[start : start + LANES], (LANES, rows.shape[1])).T.copy()
        kernel.function(None, *[part.ctypes.data_as(ctypes.c_void_p) for part in (memory, private)])
        results.append(memory[:entries].T)
    return np.concatenate(results)[:count].reshape(count, *node.shape)


def on_arrays(op, *batches):
    with np.errstate(all="ignore"):
        node = node_of(op, [batch.shape[1:] for batch in batches])
        return op.array(np, node, *[batch[None] for batch in batches])[0].astype(batches[0].dtype)


both = pytest.mark.parametrize("computed", [on_kernel, on_arrays])


def with_spectrum(values):
    """Matrices, and their eigenvectors."""
    vectors = np.linalg.qr(RANDOM.standard_normal((*values.shape, values.shape[-1])))[0]
    return (vectors * values[:, None]) @ vectors.mT, vectors


def scales_of(dtype, count=40):
    decades = 30 if dtype is np.float32 else 280
    return np.logspace(-decades, decades, count)


def assert_near(found, expected, roundings=16):
    """Beside the largest entry of each result."""
    errors, largest = (np.abs(part).reshape(len(found), -1).max(1) for part in (found - expected, expected))
    assert (errors <= roundings * np.finfo(found.dtype).eps * largest).all(), (errors / largest).max()


@both
@sizes
def test_eigenvalues_at_every_scale(computed, size, dtype):
    values = np.sort(RANDOM.standard_normal((40, size)))
    values[::3] = np.round(values[::3])  # some repeat, and some are 0
    values *= scales_of(dtype)[:, None]
    assert_near(computed(ops.EIGVALSH, with_spectrum(values)[0].astype(dtype)), values)


@both
@sizes
def test_roots_at_every_scale_and_rank(computed, size, dtype):
    roots = RANDOM.integers(0, 3, (40, size)) * scales_of(dtype)[:, None] ** 0.5
    matrices, vectors = with_spectrum(roots**2)
    assert_near(computed(ops.SQRTM, matrices.astype(dtype)), (vectors * roots[:, None]) @ vectors.mT)


@both
@pytest.mark.parametrize(("shape", "dtype"), [((3, 2), np.float32), ((5, 14), np.float64), ((1, 3), np.float64)])
def test_singular_values_at_every_scale_and_rank(computed, shape, dtype):
    values = -np.sort(-RANDOM.integers(0, 4, (40, min(shape)))) * scales_of(dtype)[:, None]
    left, right = (np.linalg.qr(RANDOM.standard_normal((40, size, min(shape))))[0] for size in shape)
    assert_near(computed(ops.SVDVALS, ((left * values[:, None]) @ right.mT).astype(dtype)), values)


@both
@sizes
def test_factors_and_determinants_in_unlike_units(computed, size, dtype):
    units = 10 ** RANDOM.uniform(-5, 5, (40, size))
    plain = np.tril(RANDOM.uniform(-0.4, 0.4, (40, size, size)), -1) + np.eye(size)
    factors = plain * units[..., None]
    matrices, tolerance = (factors @ factors.mT).astype(dtype), 64 * np.finfo(dtype).eps
    assert_near((computed(ops.CHOLESKY, matrices) / units[..., None]).astype(dtype), plain)
    assert_allclose(computed(ops.LOGDET, matrices), 2 * np.log(units).sum(1), tolerance, tolerance)
    assert_allclose(computed(ops.DET, matrices), units.prod(1) ** 2, tolerance)
    assert_allclose(computed(ops.DET, matrices[:, [1, 0, *range(2, size)]]), -(units.prod(1) ** 2), tolerance)
    # The least eigenvalue is far below the rounding of the largest, and is kept all the same.
    assert_allclose(computed(ops.EIGVALSH, matrices).astype(float).prod(1), units.prod(1) ** 2, 1e3 * tolerance)


@sizes
def test_kernels_and_arrays_find_the_same_faults(size, dtype):
    definite, skew = with_spectrum(RANDOM.uniform(1, 2, (20, size)))[0], np.eye(size, k=1)
    tall, eps = RANDOM.standard_normal((20, size, size - 1)), np.finfo(dtype).eps
    singular, general = tall @ tall.mT, {ops.SVDVALS, ops.DET}
    sound_for = [
        (definite + 4 * eps * skew, {*general, ops.EIGVALSH, ops.SQRTM, ops.CHOLESKY, ops.LOGDET}),
        (singular + 1e4 * eps * np.eye(size), {*general, ops.EIGVALSH, ops.SQRTM, ops.CHOLESKY, ops.LOGDET}),
        (singular, {*general, ops.EIGVALSH, ops.SQRTM}),
        (0 * singular, {*general, ops.EIGVALSH, ops.SQRTM}),
        (singular - 0.01 * np.eye(size), {*general, ops.EIGVALSH}),
        (definite + 0.01 * skew, general),
        *[(np.where(skew + skew.T, bad, definite), set()) for bad in (math.nan, math.inf)],
    ]
    matrices = np.concatenate([batch for batch, _ in sound_for]).astype(dtype)
    for op, computed in itertools.product(sound_for[0][1], (on_kernel, on_arrays)):
        expected = np.repeat([op in sound for _, sound in sound_for], 20)
        assert_array_equal(np.isfinite(computed(op, matrices)).reshape(len(matrices), -1).all(1), expected, str(op))


@both
@pytest.mark.parametrize("size", [2, 5])
def test_what_first_derivatives_are_made_of(computed, size):
    values, direction = np.sort(RANDOM.integers(1, 4, (16, size))) ** 2.0, RANDOM.standard_normal((16, size, size))
    matrices, vectors = with_spectrum(values)
    found = computed(ops.EIGENVECTORS, matrices)
    assert_near((found * values[:, None]) @ found.mT, matrices)
    root = (vectors * values[:, None] ** 0.5) @ vectors.mT
    assert_near(computed(ops.ROOT_CHANGE, matrices, root @ direction + direction @ root), direction, 32)
    direction[:, 0] = direction[:, 1] + 1e-12 * direction[:, 0]  # nearly singular
    minors = [[np.delete(np.delete(direction, i, 1), j, 2) for i in range(size)] for j in range(size)]
    assert_near(
        computed(ops.COFACTORS, direction), np.linalg.det(minors).T * (-1) ** np.indices((size, size)).sum(0), 99
    )


def test_a_lane_does_not_depend_on_its_neighbours():
    matrices = with_spectrum(RANDOM.uniform(0, 2, (LANES, 6)))[0]
    assert_array_equal(on_kernel(ops.SQRTM, matrices), [on_kernel(ops.SQRTM, one[None])[0] for one in matrices])


@both
@pytest.mark.parametrize("size", [1, 7, 37])
def test_order_is_stable_and_takes_the_first_of_equals(computed, size):
    keys, values = RANDOM.integers(-3, 4, (64, size)) * 1.0, RANDOM.standard_normal((64, size))
    keys[0, 0], keys[1, -1] = math.nan, -math.inf
    orders = np.array([sorted(range(size), key=row.__getitem__) for row in keys[1:]])
    for found, expected in [
        (computed(ops.SORT, keys), [sorted(row) for row in keys[1:]]),
        (computed(ops.SORTED_BY, values, keys), np.take_along_axis(values[1:], orders, 1)),
        (computed(ops.ARGMAX, keys), [list(row).index(max(row)) for row in keys[1:]]),
        (computed(ops.CUMSUM, keys), [list(itertools.accumulate(row)) for row in keys[1:]]),
    ]:
        assert np.isnan(found[0]).all()
        assert_array_equal(found[1:], expected)
