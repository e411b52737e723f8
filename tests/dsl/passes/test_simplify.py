"""The simplifier gives the same maps with less work, and keeps their digits and their faults."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import linalg

import dia
from dia.check import elaborate
from dia.passes.sequence import lowered
from dia.passes.simplify.repetition import counts_in
from dia_runtime.ir.walk import ordered
from random_maps import assert_close, random_map, random_state, rows

POINTS = np.random.default_rng(0).standard_normal((50, 2))
MEAN = POINTS.mean(0)


def pipeline_of(f, width=2):
    elaborated = elaborate.concrete(f._term, width, {})
    return lowered(elaborated.stages, True, counts_in(elaborated))


def count(op, f, width=2):
    """How many such nodes run for each call, outside the prologue."""
    stages = pipeline_of(f, width).stages
    return sum(node.op.name == op and bool(node.free) for stage in stages for node in ordered([stage.result]))


def rules(f):
    return {rule.partition(":")[0] for rule in f._symbolic[1].rules}


@pytest.mark.parametrize("seed", range(12))
def test_random_maps_are_what_they_were(seed):
    random = np.random.default_rng(seed)
    text = " ◇ ".join(random_map(random, 2, affine=1 if seed % 2 else 0.7) for _ in range(2))
    f, state = dia.expr(text).using(backend="numpy"), random_state(random)
    expected = rows(f.using(simplify=False).lift(state))
    assert_close(rows(f.lift(state)), expected)
    closed = dia.expr("f(μ, x, s)", f=f, μ=state.context, x=state.query[1], s=state.query_positions[1])
    assert np.abs(closed - expected[-1]).max() <= 1e-9 * max(1, np.abs(expected).max())
    for stage in f.pipeline:
        state = stage(state)
    assert_close(rows(state), expected)


def test_the_identity_goes():
    f = dia.expr("id ◇ attn(eye(2), eye(2), eye(2)) ◇ (x => x) ◇ id")
    assert [stage.factors for stage in pipeline_of(f).stages] == [(0, 4)]
    assert rules(f) == {"identity"}
    assert np.array_equal(dia.expr("id ◇ id").push(POINTS).points, POINTS)


@pytest.mark.parametrize(
    "centering",
    [
        "center",
        "((μ, x) => -(mean(y for y in μ) - x))",
        "((μ, x) => mean(x - y for y in μ))",
        "(id + attract - id) * -1",
    ],
)
def test_any_spelling_of_centering_absorbs_shifts(centering):
    f = dia.expr(f"({centering}) ◇ translate(a) ◇ ({centering}) ◇ translate(a) ◇ ({centering})", a=[1e15, -1e15])
    assert len(f.pipeline) == 1 and "affine normal form" in rules(f)
    assert count("integral", f) == 2  # the mean, and what its rounding left
    assert_close(f.push(POINTS).points, POINTS - MEAN, 1e-15)


@pytest.mark.parametrize(
    "h, k", [(1e-9, 1e9), (1e-15, 1e15), (0.25, 7), (1.5, 1001), (-1e-3, 5000), (1, 3), (2, 10**9 + 1)]
)
def test_a_flow_of_attraction_is_in_closed_form(h, k):
    f = dia.expr("flow(attract, h, k)", h=h, k=k)
    factor = np.exp(k * np.log1p(-h)) if h < 1 else (1 - h) ** k
    assert count("loop", f) == 0 and rules(f) == {"affine power"}
    assert_close(f.push(POINTS).points, MEAN + factor * (POINTS - MEAN), 1e-13)


def test_closed_values_have_closed_forms():
    expected = MEAN + np.exp(-1) * (POINTS - MEAN)
    assert_close(dia.expr("push(flow(attract, 1e-12, 1e12), μ)", μ=POINTS).points, expected, 1e-11)
    assert_close(dia.expr("flow(attract, 1e-12, 1e12)(cloud(p), p[3])", p=POINTS), expected[3], 1e-11)
    assert_close(dia.expr("(translate([1, 2])^1e12)([0, 1])"), np.array([1e12, 2e12 + 1]), 0)


def test_a_power_of_a_matrix_against_fractions():
    A, x = np.array([[Fraction(1, 2), Fraction(1, 4)], [Fraction(-1, 4), Fraction(1)]]), np.array([Fraction(1), 2])
    moved = dia.expr("affine(A, [1, -1])^k", A=A.astype(float), k=37).push([[1, 2]]).points[0]
    for _ in range(37):
        x = A @ x + [1, -1]
    assert_close(moved, x.astype(float), 1e-15)


def test_a_decay_keeps_its_digits():
    moved = dia.expr("linear([[0.5, 0], [0, 0.25]])^400").push([[1, 3]]).points[0]
    assert moved.tolist() == [0.5**400, 3 * 0.25**400]


@pytest.mark.parametrize("map", ["evolve(v, 2)", "flow(v, 2e-12, 1e12)", "rk4(v, 2e-6, 1e6)"])
def test_affine_flows_against_the_exponential(map):
    A, B, c = np.array([[0, 1], [-1, -0.2]]), np.array([[0, -1], [1, 0.2]]), np.array([0.5, -1])
    f = dia.expr(f"let v = (μ, x) => A @ x + B @ mean(μ) + c in {map}", A=A, B=B, c=c)
    assert count("ode", f) == count("loop", f) == 0
    # A + B is 0, so the mean drifts at the velocity c.
    assert_close(f.push(POINTS).points, (POINTS - MEAN) @ linalg.expm(2 * A).T + MEAN + 2 * c, 1e-10)


@pytest.mark.parametrize("rate", [0, 1e-12, 0.1, -3])
def test_a_flow_with_an_offset(rate):
    moved = dia.expr("evolve(x => r * x + 1, 2)", r=rate).push(POINTS).points
    assert_close(moved, np.exp(2 * rate) * POINTS + (np.expm1(2 * rate) / rate if rate else 2), 1e-15)


@pytest.mark.parametrize(
    "map",
    [
        "causal(center)^3",
        "(x => tanh(x))^3",
        "stack(x => l * x for l in 0..3)",
        "((μ, x, s) => x + s)^3",
        "(floor ◇ center)^3",
    ],
)
def test_other_loops_stay_loops(map):
    (stage,) = pipeline_of(dia.expr(map)).stages
    assert stage.loop is not None


def test_a_count_without_a_value():
    model = dia.loads("param h, k : R\nmap main = flow(attract / h, 0.5, k)")
    assert rules(model.main) == {"affine power"}
    assert np.array_equal(model.bind(h=0, k=0).main.push(POINTS).points, POINTS)


def test_a_new_value_gives_the_same_graph():
    model = dia.loads("param h : R\nmap main = center ◇ flow(attract, h, 100)")
    first, second = (pipeline_of(model.bind(h=h).main).stages for h in (0.1, 0.2))
    assert [stage.result for stage in first] == [stage.result for stage in second]


@pytest.mark.parametrize(
    "map",
    [
        "center ◇ translate([-1e6, -1e6])",
        "center ◇ center",
        "center^3",
        "linear([[0.3, 0.7], [0.1, -0.9]]) ◇ translate([-1e6, -1e6])",
        "flow(attract, 0.1, 5) ◇ (x => 0.3 * (x - 1e6))",
        "translate([-1e6, -1e6]) ◇ flow(attract, 0.1, 5)",
        "(x => 0.3 * (x - 1e6))^1",
        "flow(x => 1e6 - x, 0.1, 20)",
        "(μ, x) => mean(y - x for y in μ)",
    ],
)
def test_no_digits_are_lost_far_from_the_origin(map):
    points, f = (POINTS + 1e6).astype(np.float32), dia.expr(map).using(backend="numpy")
    exact = f.using(simplify=False).push(points.astype(float)).points
    simplified, written = (np.abs(g.push(points).points - exact).max() for g in (f, f.using(simplify=False)))
    assert simplified <= max(written, 2 * np.spacing(np.float32(np.abs(exact).max())))


def test_nothing_is_reordered_before_a_floor():
    tenths = "(x => x + 0.1)^10"  # one at a time, they add up to less than 1
    for map in (
        f"floor ◇ {tenths}",
        f"(μ, x) => floor(({tenths})(x))",
        f"(floor ◇ {tenths})^2",
        f"({tenths} ◇ floor)^2",
    ):
        f = dia.expr(map)
        assert np.array_equal(f.push([[0]]).points, f.using(simplify=False).push([[0]]).points)
    assert dia.expr(f"floor ◇ {tenths}").push([[0]]).points == 0


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "map, words",
    [
        ("tanh ◇ (x => 1 / x)", "stage 1 of 2"),
        ("(x => x[:1]) ◇ log", r"log\(0\)"),
        ("(x => if x[0] > 0 then x else 0 * ones(2)) ◇ (x => [x[1], 1 / x[1]])", "divides by zero"),
        ("center ◇ translate([1, 1] / (1 - 1)) ◇ center", "stage 2 of 3"),
        ("(x => 2 * x)^2000", "step 1024 of 2000"),
        ("(μ, x) => let Z = mean(exp(dot(x, y)) for y in μ if y[0] < 0) in x * Z / Z", "no token counts"),
        ("(x => 2 * x)^1e12", "overflows"),
        ("((μ, x) => x + mean(log(-1) * (y - mean(μ)) for y in μ))^5", r"log\(-1\)"),
    ],
)
def test_a_fault_stays_a_fault(map, words, backend):
    with pytest.raises(dia.RunError, match=words):
        dia.expr(map).using(backend=backend).push([[1, 0]])


def test_a_number_stays_a_number():
    assert dia.expr("linear([[2, 0], [0, 1]])^2000").push([[0, 1]]).points.tolist() == [[0, 1]]
    assert dia.expr("(linear([[2, 0], [0, 1]])^2000)([0, 1])").tolist() == [0, 1]
    padded = dia.Measure([[1], [-1], [np.e**2]], [1, 0, 1])
    moved = dia.expr("center ◇ center ◇ (x => 2 * x) ◇ abs ◇ log").push(padded).points
    assert np.isfinite(moved).all()
    assert_close(moved[[0, 2], 0], np.array([-2, 2]))


@pytest.mark.parametrize(
    "formula",
    [
        "mean(exp(s(x, y)) * y for y in μ) / mean(exp(s(x, y)) for y in μ)",
        "(1 / mean(exp(s(x, z)) for z in μ)) * mean(y * exp(s(x, y)) for y in μ)",
        "let Z = mean(exp(s(x, z)) for z in μ) in mean(exp(s(x, y)) / Z * y for y in μ)",
        "eye(2) @ mean(2 * exp(s(x, y)) * eye(2) @ y for y in μ) / mean(exp(s(x, y)) * 2 for y in μ)",
        "x + mean(exp(s(x, y)) * y - exp(s(x, y)) * x for y in μ) / mean(exp(s(x, y)) for y in μ)",
        (
            "mean(exp(s(x, y) / 4) * exp(s(x, y) * 0.75) * y for y in μ) "
            "/ mean(exp(s(x, y) * 0.75) * exp(s(x, y) / 4) for y in μ)"
        ),
    ],
)
def test_attention_as_in_a_paper_does_not_overflow(formula):
    f = dia.expr(f"let s(x, y) = 2000 * dot(x, y) in (μ, x) => {formula}")
    scores = 2000 * POINTS @ POINTS.T
    shares = np.exp(scores - scores.max(1, keepdims=True))
    assert_close(f.push(POINTS).points, shares @ POINTS / shares.sum(1, keepdims=True))
    assert np.array_equal(list(f.trace(POINTS))[-1].state.context.points, f.push(POINTS).points)
    assert rules(f) == {"softmax"} and count("exp", f) == 0
    with pytest.raises(dia.RunError, match="overflows"):
        f.using(simplify=False).push(POINTS)


def test_a_ratio_over_other_tokens_is_no_softmax():
    f = dia.expr("(μ, x) => mean(exp(dot(x, y)) * y for y in μ if y[0] > 0) / mean(exp(dot(x, y)) for y in μ)")
    assert not rules(f)


def test_a_long_chain_is_one_small_stage():
    f = dia.expr(" ◇ ".join(["center", "(x => x + 1)"] * 30))
    (stage,) = pipeline_of(f).stages
    assert stage.factors == (0, 60) and "56 more" in stage.label
    assert sum(node.depth > 0 for node in ordered([stage.result])) < 10
    assert_close(f.push(POINTS).points, POINTS - MEAN)


@pytest.mark.parametrize("map", ["flow(v, h, 13)", "evolve(v, h)", "flow(x => h * x + 1, 0.5, 6) ◇ tanh ◇ linear(A)"])
@pytest.mark.parametrize("h", [0.0, 0.4])
def test_gradients_survive(map, h):
    torch = pytest.importorskip("torch")
    source = f"param h : R\nparam A : R^(2, 2)\nmap v(μ, x) = A @ (mean(μ) - x) + A @ x / 2 + 1\nmap main = {map}"
    values = {"h": h, "A": np.array([[0.5, 1], [-1, 0.3]])}
    module = dia.loads(source, **values).main.to_torch(trainable=["h", "A"]).double()
    module(torch.tensor(POINTS)).square().sum().backward()
    for name, direction in (("h", 1), ("A", np.array([[1, 2], [-1, 0.5]]))):
        ends = [dia.loads(source, **{**values, name: values[name] + step * direction}).main for step in (1e-6, -1e-6)]
        above, below = (np.square(f.push(POINTS).points).sum() for f in ends)
        slope = (getattr(module, name).grad.numpy() * direction).sum()
        assert slope == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "map",
    [
        "flow(x => x - [3, 5], 0.1, 400)",
        "evolve(x => x - [3, 5], 40)",
        "rk4(x => [2, 1] * (x - [3, 5]), 0.1, 300)",
        "(x => 2 * x - [3, 5])^60",
        "flow(x => [[5, -3], [-5, 3]] @ x, 0.1, 70)",
        "evolve((μ, x) => x + mean(μ) - [6, 10], 30)",
    ],
)
def test_a_point_at_rest_stays_there(map, dtype):
    f = dia.expr(map)
    assert count("loop", f) == count("ode", f) == 0
    assert f.push(np.array([[3, 5]], dtype)).points.tolist() == [[3, 5]]


def test_a_point_near_one_at_rest_leaves_at_the_right_rate():
    moved = dia.expr("evolve(x => x - 3, 20)").push([3 + 2**-40]).points[0, 0]
    assert moved - 3 == pytest.approx(2**-40 * np.exp(20), rel=1e-11)


@pytest.mark.parametrize("a", [Fraction(1), Fraction(1, 2), Fraction(-3, 2)])
@pytest.mark.parametrize("b", [Fraction(0), Fraction(1, 2**60), Fraction(1, 2**20)])
@pytest.mark.parametrize("map", ["f^11", " ◇ ".join(["f"] * 11), "((μ, x) => a * eye(1) @ x + b * mean(μ))^11"])
def test_small_points_keep_their_digits_beside_a_large_mean(map, a, b):
    points = np.array([Fraction(1, 2**30), Fraction(-3, 2**20), Fraction(2**32)])
    f = dia.expr(f"let f = (μ, x) => a * x + b * mean(μ) in {map}", a=float(a), b=float(b))
    moved = f.push(points.astype(float)).points[:, 0]
    for _ in range(11):
        points = a * points + b * points.sum() / 3
    np.testing.assert_allclose(moved, points.astype(float), rtol=1e-14)


@pytest.mark.parametrize("factor", ["r", "r * eye(1) @ [1]", "r * eye(1)"])
def test_small_points_in_a_flow_beside_a_large_mean(factor):
    velocity = f"{factor} {'@' if factor.endswith(')') else '*'} attract"
    moved = dia.expr(f"evolve({velocity}, 2)", r=1e-20).push([1e-9, 3e9]).points[0, 0]
    assert moved == pytest.approx(1e-9 + 2e-20 * 1.5e9, rel=1e-14)
