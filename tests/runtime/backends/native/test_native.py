"""Kernels against the array executor, and against formulas where the numbers are awkward."""

import itertools
import re
from collections import OrderedDict
from contextlib import nullcontext

import numpy as np
import pytest
from scipy.special import softmax

import dia
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.kernels.cpu import cache, compiler, kernel, rowwise
from dia_runtime.kernels.cpu.mutual import Mutual
from dia_runtime.kernels.target import Target, Vectors, portable

PARAMS = "dim d\nparam A : R^(d, d)\nparam b : R^d\nparam β : R = 0.7\nlet bias = randn(400, 2)\n"

# The body of a map (μ, x, s), and the width of its points.
INTEGRALS = [
    ("mean(y for y in μ softmax β * dot(A @ x, y))", 3),
    ("mean(A @ y for y in μ softmax dot(x, y) / 5)", 25),
    ("mean(y - x for y in μ softmax -norm(x - y)^2 / (20 * β))", 17),
    ("mean((y - x) / sqrt(β + norm(x - y)^2) for y in μ)", 2),
    ("mean(-(y - x) * exp(-sum(abs(x - y)) / 9) / norm(x - y + b) for y in μ)", 14),
    ("mean(tanh(dot(x, y) * y + x) for y in μ if norm(x - y) < 5.1 else b)", 13),
    ("mean(if norm(x - y) > 0 then (x - y) / norm(x - y)^2 else 0 for y in μ)", 3),
    ("mean((x - y) / norm(x - y) for y in μ if norm(x - y) > 0 else 0)", 8),
    (
        "mean(y * log(dot(x, y)) for y in μ if dot(x, y) > 0.5 weighted y[0]^2 softmax sin(dot(x, y)) else 7)",
        2,
    ),
    ("mean(y * norm(x - y) for y in μ weighted max(dot(x, y), 0) softmax -norm(x - y) else x)", 7),
    ("mean(outer(x - y, y) for y in μ softmax cos(dot(x, y))) @ b", 3),
    ("mean(transpose(outer(x * y, y) + A) @ diag(x - y) for y in μ) @ b", 5),
    ("mean(tanh(A @ (x * y)) for y in μ)", 15),
    ("[logmeanexp(300 * dot(x, y) for y in μ)]", 3),
    ("logmeanexp(x * y for y in μ if dot(x, y) > 0 softmax β * dot(x, y) else -1)", 14),
    ("max(x * y for y in μ if dot(x, y) < 0 or not y[0] > x[1] else 0) + min(x * y for y in μ)", 2),
    ("min(abs(x - y) for (y, t) in μ if t != s softmax (if y[0] > 0 then 0 else log(0 * x[0]^2)) else 3)", 13),
    ("mean(y * exp(-dot(x, y)^2) for y in μ) / mean(exp(-dot(x, y)^2) for y in μ)", 3),
    ("mean(y * exp(-dot(x, y)^2 / 9) for y in μ) / mean(exp(-dot(x, y)^2 / 9) for y in μ)", 16),
    ("mean(y for (y, t) in μ if t > s - 9 softmax dot(x, y) - 0.5 * abs(s - t) else 0)", 4),
    ("mean(y for (y, t) in μ softmax dot(x, y) + bias[t - s, 1])", 2),
    ("mean(y for (y, t) in μ softmax bias[floor(log(1 + abs(t - s)) / log(2)), 0] + (t - s) % 3)", 2),
    ("mean([(x * y)[(t + s) % 4], y[s % 4], x[t % 4], (x - y)[-1]] for (y, t) in μ)", 4),
    ("mean(concat((x + y)[s % 2 : s % 2 + 3], (x * y)[::-2], (x - y)[t % 3 : t % 3 + 2]) for (y, t) in μ)", 14),
    ("mean([erf(dot(x, y)), acos(tanh(x[0] * y[1]) / 2), atan2(x[0], y[0]), (1 + norm(x - y))^-β] for y in μ)", 2),
    ("mean([max(x * y), min(x - y), sum(sign(x[0] - y)), norm(x - y)^3, mean(x * y)] for y in μ)", 3),
    ("mean(solve(A @ transpose(A) + eye(3) + outer(y, y), x - y) for y in μ)", 3),
    ("mean(reshape(reshape(x * y, 2, 8) @ reshape(x + y, 8, 2), 4) + linspace(x[0], y[0], 4) for y in μ)", 16),
    ("mean(((z => tanh(z[::-1] + y))^3)(x) for y in μ)", 3),
    ("mean(mean(tanh(z + y) for z in μ) * dot(x, y)^2 for y in μ softmax dot(x, mean(μ)) * y[0])", 3),
    ("mean(sin(y - x) * x for y in gaussian(70, 3, seed=1) softmax dot(x, y))", 3),
]
FLOWS = [
    "(normalize ◇ residual(attn(A, A, A), 0.1))^7",
    "rk4(causal(attn(A, transpose(A), A)), 0.1, 2)",
    "stack(tanh ◇ (id + (l + 1) / 9 * attn(A, A, A)) ◇ center for l in 2..6)",
    "((tanh ◇ residual(attn(A, A, A)))^2 ◇ layernorm(b, b))^3",
    "((μ, x) => tanh(cov(μ) @ x + max(y for y in μ) + logmeanexp(y for y in μ if y[0] > 0 softmax y[1] else 0)))^4",
    "sinkhorn(A, A, A, 3)",
    "residual(cross(attn(A, A, A), gaussian(33, 3, seed=1)), 0.3)^4",
    "(multihead([A, A / 2], [A, -A], [A, A], reshape(concat(b, b, b, b, b, b), 3, 6) / 9))^2",
    "(μ, x) => (residual(attn(A, A, A), 0.2)^3)(μ, 2 * x)",
]
FORMS = list(itertools.product([np.float64, np.float32], [False, True], [False, True]))


def state(width, dtype, awkward, count=101):
    """An awkward state has weights, some of them zero, and positions that are unsorted and tied."""
    random = np.random.default_rng(width)
    weights = random.random(count) * (random.random(count) > 0.2) if awkward else None
    positions = random.integers(0, 60, count) if awkward else None
    context = dia.Measure(random.standard_normal((count, width)).astype(dtype), weights, positions)
    return dia.State(context, random.standard_normal((5, width)), [59, 30, 30, 70, 12])


def model(text, width):
    random = np.random.default_rng(1)
    A, b = random.standard_normal((width, width)) / np.sqrt(width), random.standard_normal(width)
    return dia.loads(f"{PARAMS}map main = {text}", A=A, b=b).main


def real_rows(state):
    return np.concatenate([state.context.points[state.context.weights > 0], state.query])


@pytest.fixture
def no_fallback(monkeypatch):
    """Call it to forbid pairwise integrals on arrays, which would hide a kernel that gives up."""
    return lambda: monkeypatch.setattr(Evaluator, "tile", lambda *_: pytest.fail("an integral ran on arrays"))


def assert_agrees(mapping, start, is_portable, forbid):
    expected = real_rows(mapping.using(backend="numpy").lift(start))
    forbid()
    with portable() if is_portable else nullcontext():
        found = real_rows(mapping.using(backend="native").lift(start))
    assert found.dtype == expected.dtype
    tolerance = 2e-5 if found.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("number", range(len(INTEGRALS)))
def test_an_integral_agrees_with_arrays(number, no_fallback):
    (text, width), (dtype, is_portable, awkward) = INTEGRALS[number], FORMS[number % len(FORMS)]
    text = f"causal((μ, x, s) => {text})" if number % 3 == 1 else f"(μ, x, s) => {text}"
    assert_agrees(model(text, width), state(width, dtype, awkward), is_portable, no_fallback)


@pytest.mark.parametrize("number", range(len(FLOWS)))
def test_a_flow_agrees_with_arrays(number, no_fallback):
    dtype, is_portable, awkward = FORMS[3 * number % len(FORMS)]
    assert_agrees(model(FLOWS[number], 3), state(3, dtype, awkward), is_portable, no_fallback)


def native(text, **values):
    return dia.expr(text, **values).using(backend="native")


ATTENTION = "(μ, x) => mean(y for y in μ softmax dot(x, y))"


@pytest.mark.parametrize("width", [2, 19])
def test_counts_around_the_tiles_and_blocks(width, no_fallback):
    no_fallback()
    for count in 1, 2, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 129:
        x = np.random.default_rng(count).standard_normal((count, width))
        masked = np.where(np.tri(count) > 0, x @ x.T, -np.inf)
        np.testing.assert_allclose(native(f"causal({ATTENTION})").push(x).points, softmax(masked, 1) @ x, atol=1e-13)


# A body, the same for NumPy, and its parity.
FORCES = [
    ("(y - x) / sqrt(1 + norm(x - y)^2)", lambda x, y: (y - x) / np.sqrt(1 + squares(x - y)), -1),
    ("exp(-norm(x - y)) * (x + y) * cos(dot(x, y))", lambda x, y: (
        np.exp(-np.sqrt(squares(x - y))) * (x + y) * np.cos((x * y).sum(-1, keepdims=True))), 1),
    ("if norm(x - y) > 1 then sin(2 * y - 2 * x)^3 else 0", lambda x, y: (
        (squares(x - y) > 1) * np.sin(2 * y - 2 * x) ** 3), -1),
    ("sin(y - x + 1)", lambda x, y: np.sin(y - x + 1), None),
    ("tanh(y - 2 * x)", lambda x, y: np.tanh(y - 2 * x), None),
    ("exp(y - x)", lambda x, y: np.exp(y - x), None),
]  # fmt: skip


def squares(v):
    return (v * v).sum(-1, keepdims=True)


@pytest.mark.parametrize("number", range(len(FORCES)))
def test_a_force_with_a_parity_is_computed_once_for_each_pair(number, no_fallback, monkeypatch):
    (body, formula, sign), signs, write = FORCES[number], [], Mutual.write
    monkeypatch.setattr(Mutual, "write", lambda self, *places: signs.append(self.sign) or write(self, *places))
    monkeypatch.setattr(cache, "_kernels", OrderedDict())
    no_fallback()
    force = native(f"(μ, x) => mean({body} for y in μ)").using(simplify=False)
    dtype, tolerance = (np.float32, 3e-6) if number == 1 else (np.float64, 1e-13)
    for count in 1, 33, 128, 129, 300, 1000:
        x = np.random.default_rng(count).standard_normal((count, 2)).astype(dtype)
        with portable() if number == 2 else nullcontext():
            np.testing.assert_allclose(force.push(x).points, formula(x[:, None], x).mean(1), tolerance, tolerance)
    assert signs == [sign] * bool(sign)
    if number == 0:  # queries exert no force
        np.testing.assert_allclose(force(x, x[:40] + 1), formula(x[:40, None] + 1, x).mean(1), atol=tolerance)


def test_a_tiny_weight_survives_float32():
    context = dia.Measure(np.float32([[0], [1]]), [1, 1e-60])
    score = 60 * np.log(10)
    np.testing.assert_allclose(native(ATTENTION)(context, [[score], [1]]), [[0.5], [0]], atol=1e-5)


def test_a_huge_score_does_not_swallow_the_weights(no_fallback):
    no_fallback()
    context = dia.Measure(np.float32([[1e15, 0], [1e15, 4]]), [3, 1])
    np.testing.assert_allclose(native(ATTENTION)(context, [1e15, 0])[1], 1, rtol=1e-6)


def test_positions_stay_float64_in_a_float32_run(no_fallback):
    no_fallback()
    context = dia.Measure(np.float32([0, 1, 2]), positions=1e12 + np.arange(3))
    recent = native("causal((μ, x, s) => mean(y for (y, t) in μ softmax t - s + 0 * dot(x, y)))")
    expected = [softmax(np.arange(k)) @ np.arange(k) for k in (1, 2, 3)]
    np.testing.assert_allclose(recent.push(context).points[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("width", [2, 20])
def test_a_far_cloud_keeps_its_distances(width, no_fallback):
    no_fallback()
    x = np.round(np.random.default_rng(0).standard_normal((40, width)) * 4) / 16  # exact beside 1e6 in float32
    expected = softmax(-((x[:, None] - x) ** 2).sum(-1), 1) @ x - x
    shift = native("(μ, x) => mean(y - x for y in μ softmax -norm(x - y)^2)")
    np.testing.assert_allclose(shift.push(np.float32(x + 1e6)).points, expected, atol=1e-6)


def test_a_long_sum_in_float32_does_not_drift(no_fallback):
    no_fallback()
    mean = native("(μ, x) => mean(max(x, y) for y in μ)")
    # Only the queries matter here, but the context's rows are computed too: so it is a memory.
    mean = native("cross(f, ν)", f=mean, ν=dia.Measure(np.full(1_000_000, 0.1, np.float32)))
    np.testing.assert_allclose(mean.push(np.float32([0])).points, 0.1, rtol=1e-6)


def test_whole_powers_and_logarithms_stay_whole_under_floor(no_fallback):
    no_fallback()
    highest = native("(μ, x) => max(floor(y^x) for y in μ)")
    np.testing.assert_array_equal(highest([2.0, 3], np.arange(1.0, 30)[:, None])[:, 0], 3 ** np.arange(1, 30))


def test_what_a_kernel_gives_up_on_is_still_right():
    x = np.array([[1e17], [3e18], [0.5]])
    waves = native("(μ, x) => mean(sin(x * y) for y in μ)")
    np.testing.assert_allclose(waves.push(x).points[:, 0], np.sin(x * x.T).mean(1), atol=1e-15)
    np.testing.assert_allclose(native("f^1", f=waves).push(x).points[:, 0], np.sin(x * x.T).mean(1), atol=1e-15)


FAULTS = [
    "(μ, x) => mean(log(x * y) for y in μ)",
    "(μ, x) => mean(y for y in μ if log(dot(x, y)) > 9 else 0)",
    "(μ, x) => max(y for y in μ weighted dot(x, y))",
    "(μ, x) => mean(y for y in μ if dot(x, y) > 5)",
    "(μ, x) => mean([x[1e9 * y[0]] * y[0]] for y in μ)",
    "(μ, x) => mean(y * [1, 2][x[0] * y[0] / 0] for y in μ)",
    "(μ, x) => mean(((z => log(2 + z * y) - 1)^900)(x) for y in μ)",
    "((μ, x) => 1e30 * mean(max(x, y) for y in μ))^50",
]


@pytest.mark.parametrize("text", FAULTS)
def test_a_fault_is_the_error_that_arrays_give(text):
    messages = []
    for backend in "numpy", "native":
        with pytest.raises(dia.RunError) as caught:
            dia.expr(text).using(backend=backend).push([1.0, -2, 3])
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert "^50" not in text or "step 11 of 50" in messages[1]  # 3e300 is the last that fits


def test_padding_is_harmless_and_costs_no_fallback(no_fallback):
    no_fallback()
    context = dia.Measure([-1.0, 4, 0, 9], [0, 1, 0, 1])
    moved = native("causal((μ, x) => mean(sqrt(x * y) / y for y in μ))^1").push(context).points[:, 0]
    assert np.isfinite(moved).all()
    np.testing.assert_allclose(moved[[1, 3]], [1, (6 / 4 + 1) / 2])


def test_three_bodies_run_on_arrays():
    x = np.linspace(-1, 2, 6)
    expected = np.tanh(x[:, None, None] + x[:, None] * x).mean((1, 2))
    three = native("(μ, x) => mean(mean(tanh(x + y * z) for z in μ) for y in μ)")
    np.testing.assert_allclose(three.push(x).points[:, 0], expected)


@pytest.mark.parametrize(("width", "dtype", "is_portable"), [(200, np.float32, False), (129, np.float64, True)])
def test_a_wide_block_agrees_with_arrays(width, dtype, is_portable, no_fallback):
    heads = "concat(causal((μ, x) => mean((A @ y)[8*h:8*h+8] for y in μ softmax dot(x[:20], y[h:h+20]))) for h in 0..5)"
    block = f"{heads} ◇ (id + mlp(A, b, A, b) ◇ layernorm(b, b)) ◇ softmax ◇ rmsnorm(b)"
    assert_agrees(model(block, width), state(width, dtype, True, 250), is_portable, no_fallback)


def test_kernels_compile_for_arm(monkeypatch):
    arm, listings = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), []
    for module in kernel, rowwise:

        def both(region, variant, vectors, write=module.write):
            listings.append(compiler.assembly(write(region, variant, Vectors.of(arm)).text, arm))
            return write(region, variant, vectors)

        monkeypatch.setattr(module, "write", both)
    functions = "erf(x * y) + sin(x + y) * log(2 + tanh(x - y)) + acos(cos(x * y) / 2) + atan2(x, y)"
    native(f"causal((μ, x) => mean({functions} for y in μ softmax dot(x, y) / 7.5))^2").push(np.float32(np.eye(21)))
    native("gelu ◇ layernorm(2.5)").push(np.eye(77))
    assert len(listings) >= 2
    assert re.search(r"fmla\s+v\d+\.4s", listings[0])
    assert re.search(r"fmla\s+v\d+\.2d", listings[-1])
    assert not re.search(r"bl\s+(exp|log|sin|cos|tanh|erf|acos|atan2|fma)", "".join(listings))
