"""The stability bounds: exact where they should be, finite for the usual maps, and never exceeded.

DIA_STABILITY_SEEDS sets how many random maps are tried.
"""

import math
import os

import numpy as np
import pytest

import dia
from dia.prelude import center, relu

_random = np.random.default_rng(0)
VALUES = {name: _random.normal(size=(2, 2)) * 0.7 for name in "QKV"} | {
    "a": _random.normal(size=2),
    "H": _random.normal(size=(3, 2, 2)) * 0.7,
    "O": _random.normal(size=(2, 6)) * 0.5,
    "ν": dia.Measure(_random.normal(size=(4, 2)), [1, 2, 0, 3]),
}
GAUSSIAN = "((μ, x) => mean(y - x for y in μ weighted exp(-norm(x - y)^2 / 2)))"
FORCE = "((μ, x) => mean(exp(-dot(x - y, x - y) / 0.5) * (y - x) for y in μ))"
QUOTIENT = "((μ, x) => mean(exp(-norm(x - y)^2) * y for y in μ) / mean(exp(-norm(x - y)^2) for y in μ))"


def bounds(text, radius=1, **options):
    return dia.stability(dia.expr(text, **VALUES), radius, **options)


@pytest.mark.parametrize(
    ("text", "lx", "lmu"),
    [
        ("id", 1, 0),
        ("center", 1, 1),
        ("center ◇ translate(a) ◇ center", 1, 1),
        ("translate(a)", 1, 0),
        ("linear(Q)", np.linalg.norm(VALUES["Q"], 2), 0),
        ("affine(K, a) ◇ linear(Q)", np.linalg.norm(VALUES["K"] @ VALUES["Q"], 2), 0),
        ("stack(linear(H[l]) for l in 0..2)", np.linalg.norm(VALUES["H"][1] @ VALUES["H"][0], 2), 0),
        ("flow(attract, 0.1, 10)", 0.9**10, 1 - 0.9**10),
        ("flow((μ, x) => mean(y - x for y in μ), 1e-9, 1e9)", math.exp(-1), 1 - math.exp(-1)),
        ("evolve(attract, 2)", math.exp(-2), 1 - math.exp(-2)),
        ("evolve(x => [-x[1], x[0]], 100)", 1, 0),
        ("ode(x => -x for t in 3..1)", math.exp(2), 0),
        ("relu", 1, 0),
        ("tanh", 1, 0),
        ("layernorm(eps=0.01)", 10, 0),
        ("(μ, x) => mean(sin(y - x) for y in μ)", 1, 1),
        (FORCE, 1, 1),
    ],
)
def test_exact_constants(text, lx, lmu):
    found = bounds(text, 3)
    assert (found.lx, found.lmu, found.lipschitz) == pytest.approx((lx, lmu, lx + lmu), rel=1e-6)


@pytest.mark.parametrize(
    ("text", "steepest"),
    [
        ("sigmoid", 0.25),
        ("gelu", 1.1289),
        ("x => x * sigmoid(x)", 1.0998),
        ("x => log(1 + exp(x))", 1 / (1 + math.e**-3)),
    ],
)
def test_activations_are_within_a_tenth_of_their_steepest_slope(text, steepest):
    assert steepest <= bounds(text, 3).lx <= 1.1 * steepest


@pytest.mark.parametrize(
    "text",
    [
        "mlp(Q, a, K, a)",
        "softmax",
        "multihead(H, H, H, O)",
        "attn(Q, K, V) ◇ layernorm(a, a)",
        "cross(attn(Q, K, V), ν) ◇ rmsnorm(a)",
        "sinkhorn(Q, K, V, 2)",
        "flow(attn(Q, K, V), 0.1, 10)",
        "rk4(attn(Q, K, V), 0.1, 5)",
        "evolve(attn(Q, K, V), 1)",
        f"flow({GAUSSIAN}, 0.1, 300)",
        f"evolve({GAUSSIAN}, 20)",
        f"evolve({FORCE}, 2)",
        f"{QUOTIENT}^20",
    ],
)
def test_finite_bounds(text):
    assert bounds(text).lipschitz < math.inf


def test_a_composition_is_within_the_formula_on_the_ball_that_the_first_maps_into():
    first = bounds("residual(attn(Q, K, V))")
    second, both = bounds("attn(K, V, Q)", first.radius), bounds("attn(K, V, Q) ◇ residual(attn(Q, K, V))")
    assert first.radius == pytest.approx(1 + np.linalg.norm(VALUES["V"], 2))
    assert both.lx == pytest.approx(second.lx * first.lx)
    assert both.lmu <= second.lx * first.lmu + second.lmu * first.lipschitz


@pytest.mark.parametrize(
    "text",
    [
        "causal(attract)",
        "flow(causal(attn(Q, K, V)), 0.1, 300)",
        "(μ, x, s) => x + sin(s)",
        "(μ, x) => causal((m, z) => mean(x for y in m else a))(μ, x, 3)",
        "(μ, x) => max(y for y in μ)",
        "(μ, x) => mean(y for y in μ if norm(x - y) < 1 else x)",
        "(μ, x) => mean(y for y in μ weighted relu(y[0]) else x)",
        "(μ, x) => mean(cloud([a, -a], weights=exp(mean(μ)) * [1, floor(mean(μ)[0])]))",
        "normalize",
        "floor",
        "x => sqrt(abs(x))",
        "x => (x + 5) % 1",
        "evolve(exp, 2)",
    ],
)
def test_no_finite_bound_exists(text):
    assert bounds(text).lipschitz == math.inf


@pytest.mark.parametrize(
    "text",
    [
        "(μ, x) => mean(y for y in μ softmax 3 * dot(x, y))",
        "(μ, x) => mean(y for y in μ weighted exp(3 * dot(x, y)))",
        "(μ, x) => [logmeanexp(3 * dot(x, y) for y in μ)]",
        "evolve((μ, x) => mean(y - x for y in μ softmax 3 * dot(x, y)), 0.1)",
    ],
)
def test_a_little_mass_where_the_score_is_highest_nears_the_bound(text):
    """Random clouds seldom find this, the worst case of a softmax."""
    f, query = dia.expr(text), [1.0]
    mu, nu = dia.Measure([-1.0]), dia.Measure([-1.0, 1.0], [1, 1e-6])
    ratio = abs(f(mu, query) - f(nu, query)).item() / dia.wasserstein(mu, nu)
    assert ratio <= dia.stability(f, 1, dimension=1).lmu <= 25 * ratio


def test_attention_attains_its_slope_in_the_query():
    f = dia.expr("attn(I, I, I, scale=2)", I=np.eye(1))
    assert f([-3.0, 3.0], [1e-6]).item() / 1e-6 == pytest.approx(dia.stability(f, 3).lx)


def test_dimensions_and_memories():
    total = dia.expr("x => [sum(x)]")
    assert (dia.stability(total, 1).lx, dia.stability(total, 1, dimension=9).lx) == (math.inf, 3)
    assert dia.stability(center, math.inf).lipschitz == 2
    assert dia.stability(relu, 1).lx == 1
    reader = dia.loads("memory m : P(R^2)\nmap main(μ, x) = mean(dot(x, y) * y for y in m)").main
    assert dia.stability(reader, 1, memory={"m": [[3, 0], [0, 1]]}).lx == pytest.approx(9)
    with pytest.raises(dia.InputError, match="memory"):
        dia.stability(reader, 1)


@pytest.mark.parametrize(
    ("f", "radius", "words"),
    [
        (center, -1, "must be positive"),
        (center, math.nan, "must be positive"),
        (center, "1", "must be a number"),
        (np.eye(2), 1, "must be a map"),
        ("param h : R\nmap main = flow(attract, h, 2)", 1, r"\bh\b"),
        ("map main(μ, x) = randn(len(x), len(x), seed=0) @ x", 1, "dimension"),
    ],
)
def test_refusals(f, radius, words):
    with pytest.raises(dia.InputError, match=words):
        dia.stability(dia.loads(f).main if isinstance(f, str) else f, radius)


LEAVES = [
    *["center", "attract", "translate(a)", "linear(Q)", "affine(K, a)", "tanh", "relu", "gelu", "sigmoid", "softmax"],
    *["layernorm(a, eps=0.1)", "rmsnorm(eps=0.3)", "mlp(Q, a, K, a)", "attn(Q, K, V)", "multihead(H, H, H, O)"],
    *["cross(attn(V, Q, K), ν)", GAUSSIAN, FORCE, QUOTIENT],
    "(x => [x[1], -x[0] * x[1]])",
    "(x => concat(max(x), cos(3 * x[:1])))",
    "(x => min(x, Q @ x) + 2^x / (2 + x^2))",
    "(x => solve(V, x) * sqrt(sum(x^2) + 1) - abs(x)^1.5)",
    "((μ, x) => cov(μ) @ x)",
    "((μ, x) => mean(sin(2 * (y - x)) for y in μ))",
    "((μ, x) => mean((y - x) / (1 + norm(x - y)^2)^0.3 for y in μ))",
    "((μ, x) => mean(y for y in μ weighted 1 / (0.5 + norm(x - y)) softmax y[0]))",
    "((μ, x) => logmeanexp(x * y for y in μ softmax y[1]))",
    "((μ, x) => max(x * y + mean(μ) for (y, t) in ν if t < 2))",
    "((μ, x) => mean(mean(tanh(y - z) * x for z in μ softmax dot(y, z)) for y in μ))",
]
COMPOUNDS = [
    *["({f} ◇ {g})", "({f} ◇ {g})", "({f} + {h} * {g})", "({f} * {g})", "frozen({f}, {g})", "flow({f}, {h}, 3)"],
    "stack(residual(linear(H[l]) ◇ {f}, {h}) for l in 0..2)",
    "((μ, x) => ({f})(push({g}, ν), x + mean(μ)))",
]
FLOWS = [
    *["rk4({f}, {h}, 1)", "flow({f}, {h} / 100, 210)", "evolve({f}, {h})", "ode(cos(t) * {f} for t in 1..1 + {h})"],
    "((μ, x) => evolve({f}, {h})(μ, ({g})(μ, x)))",
]
SEEDS = int(os.environ.get("DIA_STABILITY_SEEDS", len(LEAVES) + 15))


def random_map(random, depth, shapes=COMPOUNDS):
    if depth == 0:
        return random.choice(LEAVES)
    f, g = random_map(random, depth - 1), random_map(random, random.integers(depth))
    return random.choice(shapes).format(f=f, g=g, h=random.choice(["0.2", "(-0.1)", "0.05"]))


def map_for(seed, random):
    """Each leaf, then each kind of flow of a leaf, then compounds; in a long run, flows of compounds too."""
    if seed < len(LEAVES):
        return LEAVES[seed]
    if seed < len(LEAVES) + len(FLOWS):
        return random_map(random, 1, [FLOWS[seed - len(LEAVES)]])
    return random_map(random, random.integers(1, 4), COMPOUNDS + FLOWS * (seed > 100))


def nearby_states(random, radius, least=0):
    """Two states that differ in their points, their weights, their sizes or their queries."""

    def inside(points):
        lengths = np.linalg.norm(points, axis=-1, keepdims=True)
        return points * lengths.clip(least, radius) / lengths

    count, change = random.integers(1, 6), 10 ** random.uniform(-3, -0.5)
    points, queries = (inside(random.normal(size=(n, 2)) * radius * random.uniform(0.1, 1.5)) for n in (count, 8))
    weights = random.random(count) ** 4 + 1e-4
    shift = change * radius * random.normal(size=(random.choice([1, count]), 2)) * random.integers(2)
    others = inside(np.vstack([points + shift, random.normal(size=(1, 2)) * 2 * radius]))
    masses = np.append(weights, change * weights.sum() * (random.integers(2) or not shift.any()))
    nudged = inside(queries + change * radius * random.normal(size=(8, 2)) * (np.arange(8) % 2)[:, None])
    return dia.State(dia.Measure(points, weights), queries), dia.State(dia.Measure(others, masses), nudged)


def check_holds(f, found, first, second):
    moved, other = f.lift(first), f.lift(second)
    distance, rounding = dia.wasserstein(first.context, second.context), 1e-7 * (1 + found.radius)
    assert dia.wasserstein(moved.context, other.context) <= found.lipschitz * distance + rounding, f
    allowed = found.lx * np.linalg.norm(first.query - second.query, axis=1) + found.lmu * distance
    assert (np.linalg.norm(moved.query - other.query, axis=1) <= allowed + rounding).all(), f
    assert np.linalg.norm(moved.query, axis=1).max() <= found.radius + rounding, f


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_measured_ratio_exceeds_the_bound(seed):
    random = np.random.default_rng(seed)
    found = None
    while found is None or found.lipschitz > 1e4:  # a huge bound would test nothing
        text, radius = map_for(seed, random), random.choice([0.3, 1, 2])
        f = dia.expr(f"id ◇ {text}", **VALUES).using(backend="numpy")
        found = dia.stability(f, radius, dimension=2)
    for _ in range(2 if SEEDS < 100 else 10):
        check_holds(f, found, *nearby_states(random, radius))


def test_normalize_on_a_shell_has_the_slope_of_its_inner_sphere():
    assert bounds("normalize", 3, least=0.25).lx == pytest.approx(4)


@pytest.mark.parametrize(
    ("text", "least", "radius"),
    [
        ("tangent(v)", 0.5, 2),
        ("(normalize ◇ residual(v, 0.1))^5", 1, 1),
        ("(normalize ◇ residual(v, 0.001))^300", 2, 3),
        ("normalize ◇ translate(a / 4) ◇ linear(V + 3 * eye(2))", 1, 1.5),
        ("flow(tangent(v), 0.5, 4)", 1, 1),
        ("flow(tangent(v), 0.001, 300)", 1, 1),
        ("ode(cos(t) * tangent(v) for t in 2..0)", 0.9, 1.1),
        ("evolve((μ, x) => v(μ, x) - dot(x, v(μ, x)) * x, 2)", 1, 1),
        ("(μ, x) => evolve(tangent(v), 0.5)(μ, -x)", 1, 1),
        ("evolve(-normalize, 0.3)", 1, 2),
    ],
)
def test_bounds_on_a_shell_are_finite_and_hold(text, least, radius):
    f, random = dia.expr(f"let v = attn(Q, K, V, 0.3) in {text}", **VALUES), np.random.default_rng(0)
    found = dia.stability(f, radius, least=least)
    assert found.lipschitz < 1e4 and dia.stability(f, radius).lipschitz > found.lipschitz
    for _ in range(8):
        check_holds(f.using(backend="numpy"), found, *nearby_states(random, radius, least))


@pytest.mark.parametrize(
    "text",
    ["normalize ◇ center", "normalize ◇ (mean_of + 0 * id)", "normalize ◇ residual(mean_of)", "evolve(-normalize, 2)"],
)
def test_no_bound_where_a_point_may_come_to_the_origin(text):
    assert bounds(f"let mean_of = (μ, x) => mean(μ) in {text}", 1, least=1).lipschitz == math.inf


@pytest.mark.parametrize("least", [-1, 2, math.nan, "1"])
def test_a_shell_must_have_points(least):
    with pytest.raises(dia.InputError, match="least"):
        bounds("id", 1, least=least)
