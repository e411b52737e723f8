"""The tolerance holds for each coordinate of each token, and rounding noise isn't taken for a small coordinate."""

import math

import numpy as np
import pytest

import dia
from dia_runtime.ode.step import Step


def moved(text, points, **settings):
    return dia.expr(text).using(simplify=False, backend="numpy", **settings).push(points).points


def test_a_step_has_its_orders():
    """Of the method, of its interpolant, and of the estimate: this checks what is read from SciPy."""
    found = []
    for size in (0.4, 0.2):
        step = Step(lambda _, x: -x, 0, size, np.ones(1), np.ones((1, 1, 1)), -np.ones((1, 1, 1)))
        middle = step.at(lambda _, x: -x, size / 2)
        found.append(np.abs([step.end - math.exp(-size), middle - math.exp(-size / 2), step.error]).ravel())
    np.testing.assert_allclose(np.log2(found[0] / found[1]), [9, 8, 8], atol=0.5)
    assert found[0][0] < found[0][2] < 100 * found[0][0]


@pytest.mark.parametrize(
    ("speed", "size", "dtype", "rtol"),
    [(7700, 0.01, float, 1e-6), (1e20, 1e-20, float, 1e-6), (7700, 0.01, "f4", 1e-4)],
)
def test_a_small_swing_on_a_fast_base(speed, size, dtype, rtol):
    after = moved(f"evolve(x => [{speed}, x[2], -x[1]], 20)", np.array([[0, size, 0]], dtype))
    np.testing.assert_allclose(after[0], [20 * speed, size * math.cos(20), -size * math.sin(20)], rtol=rtol)


def test_a_tiny_token_grows_beside_others():
    after = moved("evolve(x => x * (1 - x), 50)", [1e-22, 1, 1])
    np.testing.assert_allclose(after[:, 0], [1 / (1 + 1e22 * math.exp(-50)), 1, 1], rtol=1e-6)


def test_the_jumps_of_a_tiny_token_are_not_noise():
    after = moved("ode(x => x[0] * [0, sign(sin(t))] for t in 0..11)", [[1e-25, 0], [1, 0]], rtol=1e-6)
    np.testing.assert_allclose(after[:, 1] / after[:, 0], 4 * math.pi - 11, rtol=1e-5)


def test_a_coordinate_that_nearly_dies_out_comes_back():
    assert moved("ode(x => (t - 10) * x for t in 0..20)", [1]).item() == pytest.approx(1, rel=1e-6)  # by way of 2e-22


def test_the_axes_of_a_lattice_shorten_no_step(velocities):
    lattice = 0.3 * np.array([[i, j] for i in range(-2, 3) for j in range(-2, 3)])
    after = moved("evolve((μ, x) => mean((x - y) / (0.1 + norm(x - y)^2) for y in μ) - x, 5)", lattice)
    np.testing.assert_allclose(after, -after[::-1], atol=1e-12)
    assert len(velocities) < 600


def test_rounding_inside_a_velocity_does_not_stall(velocities):
    assert abs(moved("evolve(x => 1 - exp(x), 100)", [1]).item()) < 1e-14
    assert len(velocities) < 3000


@pytest.mark.parametrize(("start", "length"), [(1.7e9, 1), (1.7e9, 30), (-1e12, -1)])
def test_a_range_far_from_depth_0(start, length):
    after = moved(f"ode(x => x * cos(t - {start}) for t in {start}..{start} + {length})", [1])
    assert after.item() == pytest.approx(math.exp(math.sin(length)), rel=1e-6)  # floats near 1.7e9 are 2e-7 apart


def test_a_huge_range():
    assert moved("evolve(x => [1e5], 1e300)", [0]).item() == pytest.approx(1e305)
    assert moved("evolve(x => exp(-x), 1e40)", [0], rtol=1e-5).item() == pytest.approx(math.log(1e40), rel=1e-5)
