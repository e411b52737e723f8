"""Means that separate cost O(n), and give what the sum over all pairs gives."""

import tracemalloc

import numpy as np
import pytest

import dia
from dia.interactive.stages import cost

LINEAR = "mean(dot(x, y) * y for y in μ)"


def state(n, d=3, seed=0, positions="tied", dtype=np.float64, shift=0):
    random = np.random.default_rng(seed)
    weights = random.random(n) * (random.random(n) > 0.2)
    places = {"tied": random.integers(0, n // 3, n), "sorted": np.arange(n)}[positions].astype(float)
    weights[places == places.min()] = 1
    context = dia.Measure((random.standard_normal((n, d)) + shift).astype(dtype), weights, places)
    return dia.State(context, random.standard_normal((3, d)) + shift, [places.min(), 7.5, 1e9])


def by_pairs(state, body, causal, weight=lambda y: 1):
    """One query at a time, in extended precision. The rows of padding are left out."""
    context = state.context
    y, real = context.points.astype(np.longdouble), context.weights > 0
    queries = np.concatenate([y[real], state.query])
    horizons = np.concatenate([context.positions[real], state.query_positions])
    rows = []
    for x, s in zip(queries, horizons, strict=True):
        shares = context.weights * weight(y) * (context.positions <= s if causal else 1)
        rows.append(shares @ body(x, y) / shares.sum())
    return np.array(rows, float)


def rows(after):
    return np.concatenate([after.context.points[after.context.weights > 0], after.query])


def compiled(formula, causal=False, **settings):
    return dia.expr(f"causal((μ, x) => {formula})" if causal else f"(μ, x) => {formula}").using(**settings)


def costs(f):
    return {cost(stage).split(" for")[0] for stage in f._symbolic[1].stages}


BODIES = {
    "y": lambda x, y: y,
    "x * y": lambda x, y: x * y,
    "dot(x, y) * y": lambda x, y: (y @ x)[:, None] * y,
    "(1 + dot(tanh(x), y) / 2) * sin(y) / norm(y)": lambda x, y: (
        (1 + y @ np.tanh(x) / 2)[:, None] * np.sin(y) / np.sqrt((y * y).sum(1, keepdims=True))
    ),
    "(dot(x, y) - y[0]) * y + x": lambda x, y: (y @ x - y[:, 0])[:, None] * y + x,
    "-(outer(x, y) @ x)": lambda x, y: -(y @ x)[:, None] * x,
    "dot(y, x) * x": lambda x, y: (y @ x)[:, None] * x,
}


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("causal", [False, True], ids=["plain", "causal"])
@pytest.mark.parametrize("body", BODIES)
def test_values_and_cost(body, causal, backend):
    f, before = (
        compiled(f"mean({body} for y in μ)", causal, backend=backend),
        state(1100 if backend == "native" else 300),
    )
    np.testing.assert_allclose(rows(f.lift(before)), by_pairs(before, BODIES[body], causal), atol=1e-12)
    assert costs(f) == {"O(n)"}


@pytest.mark.parametrize(
    "formula", ["exp(dot(x, y)) * y", "dot(x - y, x - y) * y", "y softmax dot(x, y)", "y * (y - x)"]
)
def test_what_does_not_separate_is_left(formula):
    body, _, score = formula.partition(" softmax")
    assert costs(compiled(f"mean({body} for y in μ{_ + score})")) == {"O(n²)"}


@pytest.mark.parametrize("positions", ["tied", "sorted"])
def test_causal_clauses(positions):
    f = compiled(
        "mean(y for y in μ if y[0] > -9 weighted y[1]^2) + mean(dot(x, y) * y for y in μ weighted y[1]^2)", True
    )
    before = state(400, positions=positions)
    expected = by_pairs(before, lambda x, y: y + (y @ x)[:, None] * y, True, lambda y: y[:, 1] ** 2)
    np.testing.assert_allclose(rows(f.lift(before)), expected, atol=1e-12)


def test_a_query_before_all_tokens():
    context = dia.Measure(np.ones((200, 2)))
    assert compiled("mean(y for y in μ else x)", True)(context, [[5, 6], [5, 6]], [-1, 0]).tolist() == [[5, 6], [1, 1]]
    with pytest.raises(dia.RunError, match="query 0 has no finite value: no token counts"):
        compiled("mean(μ)", True)(context, [5, 6], -1)


@pytest.mark.parametrize("body", ["log(y)", "dot(x, log(y)) * y", "dot(x, y) * log(y)"])
def test_a_fault_reaches_only_those_who_see_it(body):
    points, weights = np.full((200, 1), np.e), np.ones(200)
    points[150] = -1
    f = compiled(f"mean({body} for y in μ)", True, backend="numpy")
    with pytest.raises(dia.RunError, match=r"token 150 has no finite value: it takes log\(-1\)"):
        f.push(points)
    weights[150] = 0
    moved = f.push(dia.Measure(points, weights)).points[weights > 0]
    np.testing.assert_allclose(moved, 1 if body == "log(y)" else np.e**2)


def test_an_early_token_of_tiny_weight_is_still_seen():
    weights = np.r_[1e-300, np.ones(199)]
    f = compiled("mean(y for y in μ weighted 1e-100^(1 - y[0]))", True, backend="numpy")
    points = np.r_[0.5, np.ones(199)]
    assert compiled("mean(μ)", True).push(dia.Measure(points, weights)).points[0, 0] == 0.5
    assert f.push(dia.Measure(points, np.r_[1e-200, np.ones(199)])).points[0, 0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "body, oracle, causal, dtype, tolerance",
    [
        ("y - x", lambda x, y: y - x, False, np.float32, 1e-5),
        ("tanh(y - 1e6) - tanh(x - 1e6)", lambda x, y: np.tanh(y - 1e6) - np.tanh(x - 1e6), False, np.float64, 1e-14),
        ("y", lambda x, y: y, True, np.float32, 0.032),
        (
            "dot(x - 1e6, y - 1e6) * (y - 1e6)",
            lambda x, y: ((y - 1e6) @ (x - 1e6))[:, None] * (y - 1e6),
            True,
            np.float32,
            1e-5,
        ),
    ],
)
def test_a_far_cloud_keeps_its_digits(body, oracle, causal, dtype, tolerance):
    before = state(500, dtype=dtype, shift=1e6)
    after = compiled(f"mean({body} for y in μ)", causal, backend="numpy").lift(before)
    assert np.abs(rows(after) - by_pairs(before, oracle, causal)).max() <= tolerance


@pytest.mark.parametrize("causal", [False, True])
def test_loops_on_small_and_large_clouds(causal):
    velocity = compiled(LINEAR, causal)
    for n in (20, 1100):
        before, f = state(n), dia.expr("flow(v, -0.01, 3)", v=velocity)
        expected = f.using(backend="numpy", simplify=False).lift(before)
        np.testing.assert_allclose(rows(f.using(backend="native").lift(before)), rows(expected), atol=1e-12)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "map",
    [
        "(μ, x) => cov(μ) @ x",
        f"(μ, x) => {LINEAR}",
        "((μ, x) => x - 0.1 * cov(μ) @ x)^2",
        "(μ, x) => mean(norm(y) * outer(y, y) / 2 - eye(64) for y in μ) @ x",
    ],
)
def test_no_matrix_for_each_token(map, backend):
    f, points = dia.expr(map).using(backend=backend), np.random.default_rng(0).standard_normal((2000, 64))
    f.push(points)
    tracemalloc.start()
    f.push(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * points.nbytes  # a matrix for each token would be 64 times the points


def test_an_outer_product_that_a_kernel_shares_with_arrays():
    moments = "expm(mean(outer(y, y) for y in μ)) @ x + mean(outer(y, y) for y in μ if y[0] > 0) @ x"
    f, before = compiled(f"{moments} + mean(y for y in μ softmax dot(x, y))"), state(20)
    np.testing.assert_allclose(*[rows(f.using(backend=backend).lift(before)) for backend in ("native", "numpy")])


def test_moments():
    context = state(5000, 5, shift=1e6).context
    np.testing.assert_allclose(
        dia.expr("cov(μ)", μ=context), np.cov(context.points.T, aweights=context.weights, ddof=0), atol=1e-9
    )
    y, shares = (
        context.points - 1e6,
        context.weights * np.exp(context.points[:, 0] - 1e6) * (context.points[:, 1] > 1e6),
    )
    formula = "mean(outer(y, y[:2]) for y in push(x => x - 1e6, μ) if y[1] > 0 softmax y[0])"
    np.testing.assert_allclose(dia.expr(formula, μ=context), (y.T * shares) @ y[:, :2] / shares.sum(), atol=1e-12)
    assert dia.expr("mean(outer(y, y) for y in μ if y[0] < 0 else 7)", μ=context).tolist() == [[7] * 5] * 5
    with pytest.raises(dia.RunError, match=r"it takes log\(-1\)"):
        dia.expr("mean(outer(y, log(y)) for y in cloud([1, -1]))")
    assert dia.expr("mean(outer(y, log(y)) for y in cloud([1, -1], weights=[1, 0]))").tolist() == [[0]]


@pytest.mark.parametrize("causal", [False, True], ids=["plain", "causal"])
@pytest.mark.parametrize("formula", [LINEAR, "mean(log(y) for y in μ weighted y[0])"])
def test_torch_values_and_gradients(formula, causal):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    points, weights = random.uniform(0.5, 2, (2, 140, 2)), random.uniform(0.5, 1, (2, 140))
    positions = random.integers(0, 50, (2, 140)).astype(float)
    points[:, 5], weights[:, 5], positions[:, 5] = -1, 0, 20  # padding, whose logarithm is a fault
    points, weights, positions = (torch.tensor(array, requires_grad=True) for array in (points, weights, positions))
    real, probe = (weights > 0).detach(), torch.tensor(random.standard_normal((2, 140, 2)))

    safe = torch.where(real[..., None], points, 1)
    shares = (weights * (1 if formula == LINEAR else safe[..., 0]))[:, None, :].expand(2, 140, 140)
    shares = shares * (positions[:, None, :] <= positions[:, :, None]) if causal else shares
    shares = shares / shares.sum(-1, keepdim=True)
    expected = (shares * (safe @ safe.mT)) @ safe if formula == LINEAR else shares @ safe.log()
    found = compiled(formula, causal).to_torch()(points, weights=weights, positions=positions.detach())

    torch.testing.assert_close(found[real], expected[real])
    gradients = [torch.autograd.grad((side * probe)[real].sum(), (points, weights)) for side in (found, expected)]
    for ours, theirs in zip(*gradients, strict=True):
        assert ours.isfinite().all()
        torch.testing.assert_close(ours[real], theirs[real])
