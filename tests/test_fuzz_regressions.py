"""Faults that generated programs found, each with the right value."""

import numpy as np
import pytest
import torch

import dia

backends = pytest.mark.parametrize("backend", ["numpy", "native"])


@backends
@pytest.mark.parametrize(
    "text",
    [
        "(μ, x) => ((tanh ◇ center)^2)(push(log, μ), cos(x))",
        "(μ, x) => (((ν, z) => sqrt(z) + mean(ν))^3)(μ, 1 + x^2)",
        "(μ, x) => mean(y * x for y in push((log ◇ attract)^2, μ) if y[0] != 7)",
    ],
)
def test_a_fault_in_another_row_of_an_inner_loop_is_explained(text, backend):
    with pytest.raises(dia.RunError, match=r"it takes (log|sqrt)\(-"):
        dia.expr(text).using(backend=backend).push([[0.5], [-1.0]])


@backends
def test_a_cloud_made_of_the_query(backend):
    points = np.array([[1.0, 2], [3, 4], [5, 6]])
    f = dia.expr("(μ, x) => center(cloud([x, 2 * x]), x)").using(backend=backend)
    np.testing.assert_allclose(f.push(points).points, -points / 2)


@backends
@pytest.mark.parametrize(
    ("clauses", "counting"),
    [("", [1, 1, 1]), ("if y[0] < 4", [1, 1, 0]), ("weighted 4 - y[0]", [3, 2, 0]), ("if t != s", None)],
)
def test_a_score_on_time_stamps_keeps_its_digits_in_float32(clauses, counting, backend):
    points, times = np.array([1, 2, 4], np.float32), 1.7e9 + np.arange(3)
    f = dia.expr(f"(μ, x, s) => mean(y for (y, t) in μ {clauses} softmax t / 2)").using(backend=backend)
    shares = np.exp(np.arange(3) / 2) * (1 - np.eye(3) if counting is None else np.tile(counting, (3, 1)))
    moved = f.push(dia.Measure(points, positions=times)).points
    np.testing.assert_allclose(moved[:, 0], shares @ points / shares.sum(axis=1), rtol=1e-6)


@backends
def test_a_score_makes_up_for_a_weight_that_underflows(backend):
    # The second token has 1e-250 · 1e-150 · 3e400 times the first one's share.
    score = "t * (400 * log(10) + log(3)) + 0 * x[0]"
    f = dia.expr(f"(μ, x) => mean(y for (y, t) in μ weighted 1e-150^t softmax {score})").using(backend=backend)
    np.testing.assert_allclose(f.push(dia.Measure([0.0, 1.0], [1, 1e-250])).points, 0.75, rtol=1e-11)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("linear([[2, 0], [0, 1]])^1100", [[0, 1], [0, -3]]),
        ("(μ, x) => (((ν, z) => mean(ν))^2)(μ, log(x))", [[0, -1], [0, -1]]),
    ],
)
def test_a_torch_module_takes_the_steps_where_their_closed_form_faults(text, expected):
    points = torch.tensor([[0, 1], [0, -3]], dtype=torch.float64)
    np.testing.assert_array_equal(dia.expr(text).to_torch()(points), expected)


def test_a_torch_module_names_the_step_that_overflows():
    with pytest.raises(dia.RunError, match="step 1024 of 1100"):
        dia.expr("(x => 2 * x)^1100").to_torch()(torch.ones(1, 1, dtype=torch.float64))


def pushed(f, points, way):
    return f.to_torch()(torch.tensor(points)).numpy() if way == "torch" else f.using(backend=way).push(points).points


@pytest.mark.parametrize("way", ["numpy", "native", "torch"])
@pytest.mark.parametrize("width", [3, 70])
@pytest.mark.parametrize(
    "is_itself",
    [
        "dot(x, y) == dot(x, x)",
        "sign(dot(x, y) - dot(y, y)) == 0",
        "dot(x, y) - dot(y, y) / 2 >= max(dot(x, z) - dot(z, z) / 2 for z in μ)",
    ],
)
def test_a_token_ties_with_itself(is_itself, width, way):
    points = np.random.default_rng(0).standard_normal((100, width))
    f = dia.expr(f"(μ, x) => mean(y for y in μ if {is_itself} else 7)")
    np.testing.assert_allclose(pushed(f, points, way), points, rtol=1e-14)


@pytest.mark.parametrize("count", [2, 5000])
@pytest.mark.parametrize("body", ["outer(y, y)", "outer(y, y) / 2 + outer(y / 2, y)"])
def test_a_moment_of_tokens_that_all_came_out_the_same(body, count):
    # Every token sees the whole memory, so all move to m = [2, 1], and m·mᵀ·m = 5m.
    source = f"""
    memory ν : P(R^2) = cloud([[1, 0], [3, 2]])
    map read = cross((μ, x, s) => mean(y for y in μ else s), ν)
    map main = concat(((μ, x) => mean({body} for y in μ) @ x) ◇ read for i in 0..1)
    """
    moved = dia.loads(source).main.using(backend="numpy").push(np.zeros((count, 2)))
    np.testing.assert_allclose(moved.points, np.tile([10, 5], (count, 1)))


@pytest.mark.parametrize("source", ["dim a = 3 param a : R^2", "param a : R^2 memory a : P(R^1)"])
@pytest.mark.parametrize("rest", ["", " dim unset"])
def test_a_name_declared_twice_is_refused_though_it_is_set(source, rest):
    with pytest.raises(dia.CheckError, match="a is defined twice"):
        dia.loads(source + rest, a=[1, 2])


@backends
@pytest.mark.parametrize("number", ["x[1]", "sum(x)", "mean(x)", "max(x)", "min(x)", "norm(x) - 9", "dot(x, [1, 1])"])
@pytest.mark.parametrize(
    "main", ["f(μ, [-1, -2])", "(f ◇ (z => [-1, -2]))(μ, x)", "f(μ, [x[0], -2])", "f(μ, zeros(2))"]
)
def test_an_if_keeps_its_shape_where_the_point_is_a_constant(main, number, backend):
    source = f"map f(μ, x) = let z = {number} in [sum(if z > 0 then x else 1)]\nmap main(μ, x) = {main}"
    np.testing.assert_array_equal(dia.loads(source).main.using(backend=backend).push([[-3.0, 5]]).points, [[2]])


@pytest.mark.parametrize("way", ["numpy", "native", "torch"])
@pytest.mark.parametrize(
    ("integral", "expected"),
    [
        ("median(y + z for y in μ for z in μ if y[0] + z[0] < 9 else 0)", 4),
        ("mean(y + z for y in μ for z in μ top 4 by -y[0] - z[0] else 0)", 3.5),
        ("count(y for y in μ for z in μ for w in μ) * [1]", 27),
    ],
)
def test_tuples_whose_weights_have_a_product_that_underflows(integral, expected, way):
    # Among the light tokens, 1 has a quarter of the mass and 2 the rest.
    points, weights, f = np.array([[1.0], [2], [9]]), np.array([1e-250, 3e-250, 1]), dia.expr(f"(μ, x) => {integral}")
    if way == "torch":
        moved = f.to_torch()(torch.tensor(points), weights=weights).numpy()
    else:
        moved = f.using(backend=way).push(dia.Measure(points, weights)).points
    np.testing.assert_allclose(moved, expected, rtol=1e-12)


def test_a_quantile_of_very_many_tuples_whose_weights_underflow(monkeypatch):
    monkeypatch.setattr("dia_runtime.backends.numpy.joint.MOST_KEPT", 4)
    mu = dia.Measure([1.0, 2, 9], [1e-250, 3e-250, 1])
    assert dia.expr("median(y[0] + z[0] for y in μ for z in μ if y[0] + z[0] < 9)", μ=mu) == 4


@pytest.mark.parametrize("way", ["numpy", "native", "torch"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("inner", "outer", "logarithms"),
    [
        ("z[0] / 3", "1e15 * x[0]", [1 / 3, 2 / 3, 4 / 3]),
        ("z[0] / 3", "1e15 + t", [1 / 3, 5 / 3, 10 / 3]),
        ("1e15 * min(z[0], 2)", "y[0] / 3", [-np.inf, 2 / 3, 4 / 3]),
    ],
)
def test_a_large_score_leaves_the_digits_of_another_softmax(inner, outer, logarithms, dtype, way):
    points = np.array([[1], [2], [4]], dtype)
    f = dia.expr(f"(μ, x) => mean(y for (y, t) in cloud(z for z in μ softmax {inner}) softmax {outer})")
    expected = np.average([1, 2, 4], weights=np.exp(logarithms))
    np.testing.assert_allclose(pushed(f, points, way), expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("way", ["numpy", "native", "torch"])
def test_a_long_mean_of_nearly_equal_terms_for_each_query_in_float32(way):
    points = (6400 + np.linspace(0, 6, 1326)[:, None] + np.arange(3)).astype(np.float32)
    exact = points.astype(float)
    expected = np.cumsum(np.log(exact), 0) / np.arange(1, 1327)[:, None] - exact
    moved = pushed(dia.expr("causal((μ, x) => mean(log(y) - x for y in μ))"), points, way)
    np.testing.assert_allclose(moved, expected, rtol=2e-6)


@backends
@pytest.mark.parametrize(
    "text",
    [
        "tangent(flow(x => mean(z for y in ν for z in ν top 3 by -norm(x - log(y))), 1, 2))",
        "tangent(flow(x => median(x + log(y) + z for y in ν for z in ν), 1, 2))",
        "(μ, x) => mean(median(w + log(y) + z for y in ν for z in ν) * sin(x + w) for w in μ)",
    ],
)
def test_a_fault_in_tuples_inside_a_loop_or_an_integral_is_explained(text, backend):
    with pytest.raises(dia.RunError, match=r"it takes log\(-"):
        dia.expr(text, ν=dia.Measure([2, -1])).using(backend=backend).push([[0.5], [1.5]])
