"""Every back end keeps the digits of long sums, lengths and small weights, and breaks no tie by rounding."""

import math

import numpy as np
import pytest
import torch

import dia

ways = pytest.mark.parametrize("way", ["numpy", "native", "torch"])
dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
RANDOM = np.random.default_rng(0)


def moved(text, way, points, **values):
    f = dia.expr(text, **values)
    if way == "torch":
        return f.to_torch([])(torch.tensor(points)).numpy()
    return f.using(backend=way).push(points).points


def exact_mean(terms):
    return np.array([math.fsum(column) for column in terms.astype(float).T]) / len(terms)


@ways
@dtypes
@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("spread", [0, 1], ids=["equal terms", "random terms"])
def test_a_long_mean_is_as_good_as_a_pairwise_sum(way, dtype, width, spread):
    points = (1000.1 + spread * RANDOM.standard_normal((2**19 // width + 77, width))).astype(dtype)
    expected, rtol = exact_mean(points), 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(moved("(μ, x) => mean(μ)", way, points)[0], expected, rtol)
    pairwise = "(μ, x) => mean(max(x, y) for y in ν)"
    np.testing.assert_allclose(moved(pairwise, way, points[:3] * 0, ν=dia.Measure(points))[0], expected, rtol)


@ways
def test_a_long_softmax_whose_largest_score_keeps_rising(way):
    points = np.linspace([0, 1000], [3, 1001], 9000)
    shares = np.exp(points[:, 0])
    found = moved(
        "(μ, x) => mean(y for y in ν softmax min(y[0], x[0]))", way, np.array([[9.0, 0]]), ν=dia.Measure(points)
    )[0]
    np.testing.assert_allclose(found, shares @ points / shares.sum(), rtol=1e-14)


@ways
def test_long_moments_and_prefix_sums(way):
    points = (1000.1 + RANDOM.standard_normal((100_000, 2))).astype(np.float32)
    exact = points.astype(float)
    found = moved("(μ, x) => mean(outer(y, y) for y in μ)[0]", way, points)[0]
    np.testing.assert_allclose(found, exact[:, 0] @ exact / len(exact), rtol=1e-6)
    running = exact.cumsum(0) / np.arange(1, len(exact) + 1)[:, None]
    np.testing.assert_allclose(moved("causal((μ, x) => mean(μ))", way, points), running, rtol=3e-7)


@ways
def test_sums_along_a_long_row(way):
    points = np.full((2, 100_000), 0.1, np.float32)
    entry = float(points[0, 0])
    found = moved("x => [sum(x), dot(x, x), norm(x)]", way, points)
    np.testing.assert_allclose(found[0], [1e5 * entry, 1e5 * entry**2, 1e5**0.5 * entry], rtol=2e-6)


LENGTHS = {
    "normalize": lambda z: z / np.linalg.norm(z),
    "x => x / sqrt(dot(x, x))": lambda z: z / np.linalg.norm(z),
    "x => x * sum(x * x)^-0.5": lambda z: z / np.linalg.norm(z),
    "rmsnorm(eps=0)": lambda z: z / np.sqrt(np.mean(z**2)),
    "layernorm(eps=0)": lambda z: (z - z.mean()) / z.std(),
}


@ways
@dtypes
@pytest.mark.parametrize("width", [3, 70])
@pytest.mark.parametrize("text", LENGTHS)
def test_a_length_is_right_at_every_scale(text, way, dtype, width):
    direction, top = RANDOM.standard_normal(width), math.log10(np.finfo(dtype).max)
    points = (10 ** (top * np.array([-0.8, -0.58, -0.52, 0, 0.52, 0.9]))[:, None] * direction).astype(dtype)
    found = moved(f"({text}) + 0 * center" if width == 3 else text, way, points / 4)
    np.testing.assert_allclose(found, np.tile(LENGTHS[text](direction), (6, 1)), atol=50 * np.finfo(dtype).eps)


@ways
def test_a_layer_norm_of_a_huge_point_and_of_zero(way):
    found = moved("layernorm()", way, np.float32([[1e30, -1e30], [0, 0], [1e-30, -1e-30]]))
    np.testing.assert_allclose(found, [[1, -1], [0, 0], [1e-30 / 1e-5**0.5, -1e-30 / 1e-5**0.5]], rtol=1e-6)


@ways
@pytest.mark.parametrize("width", [2, 16])
@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e30])
def test_distances_between_points_at_every_scale(way, scale, width):
    points = (scale * RANDOM.standard_normal((20, width))).astype(np.float32)
    expected = np.linalg.norm(points[:, None].astype(float) - points, axis=-1).mean(1)
    np.testing.assert_allclose(moved("(μ, x) => [mean(norm(x - y) for y in μ)]", way, points)[:, 0], expected, 1e-6)


@ways
def test_a_sum_of_squares_that_overflows_is_no_divisor(way):
    with pytest.raises(dia.RunError, match="overflows"):
        moved("x => x / dot(x, x)", way, np.float32([[1e20, 0]]))


@ways
@pytest.mark.parametrize(
    "weight",
    [
        "exp(-norm(x - y)^2)",
        "3 * exp(-norm(x - y)^2 * 20) / 2",
        "1 / exp(norm(x - y))^100",
        "(if y[0] < 99 then exp(-99 * norm(x - y)) else 0)",
        "1e-20 * norm(x - y) * 1e-21",
    ],
)
def test_a_tiny_weight_still_counts(way, weight):
    text = f"(μ, x, s) => mean(y for (y, t) in μ if t != s weighted {weight} else x)"
    np.testing.assert_allclose(moved(text, way, np.float32([[0], [9.6]])), [[9.6], [0]], rtol=1e-6)


@ways
@pytest.mark.parametrize("reduction", ["mean", "logmeanexp", "max"])
@pytest.mark.parametrize("score", ["-dot(x, y)", "log(abs(y[0])) - dot(x, y) / 2", "-y[0]^2"])
def test_a_score_that_overflows_is_no_reason_for_else(way, reduction, score):
    with pytest.raises(dia.RunError, match="overflows"):
        moved(f"(μ, x) => {reduction}(y for y in μ softmax {score} else [7])", way, np.array([[1e200], [2e200]]))


@ways
@pytest.mark.parametrize("reduction", ["mean", "max"])
def test_a_score_of_minus_infinity_leaves_its_token_out(way, reduction):
    text = f"(μ, x) => {reduction}(y for y in μ softmax log(max(y[0] - x[0], 0)) - dot(x, y) else [7])"
    np.testing.assert_allclose(moved(text, way, np.array([[1.0], [2]])), [[2], [7]])


@ways
def test_an_overflow_in_one_score_leaves_the_others(way):
    found = moved("(μ, x) => mean(y for y in μ softmax -norm(x - y)^2 else [7])", way, np.array([[1], [1e200]]))
    np.testing.assert_array_equal(found, [[1], [1e200]])


@ways
@pytest.mark.parametrize("form", ["dot(x, {})", "norm(x + {})", "sum(x * {})"])
def test_one_expression_on_equal_values_is_equal(way, form):
    a, b = form.format("y"), form.format("z")
    points = RANDOM.standard_normal((16, 8))
    text = f"(μ, x) => [max(max(if t == u and {b} > {a} then 1 else 0 for (z, u) in μ) for (y, t) in μ)]"
    assert not moved(text, way, points).any()
    assert moved(f"(μ, x) => [mean(1 for y in μ if {a} >= max({b} for z in μ) else 0)]", way, points).all()


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("text", ["(center ◇ f)^2", "center + center ◇ f", "(μ, x) => mean(x * y for y in push(f, μ))"])
def test_the_token_where_a_fault_arose_is_blamed(backend, text):
    f = dia.expr(text, f=dia.expr("(μ, x, s) => x + [5, 6][s]")).using(backend=backend)
    with pytest.raises(dia.RunError, match="token 2 has no finite value: index 2"):
        f.push([1, 2, 3])
