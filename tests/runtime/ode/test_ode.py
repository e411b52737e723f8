"""Exact flows against closed forms and SciPy, and what happens where there is no solution."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import dia
from dia.api.compiled import compiled_for
from dia_runtime import progress
from dia_runtime.ir.pipeline import Settings
from dia_runtime.run.batch import run_batch
from dia_runtime.values import Carrier

POINTS = np.random.default_rng(0).standard_normal((6, 2))
BACKENDS = pytest.mark.parametrize("backend", ["numpy", "native"])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """A hopeless pace is seen after 100 steps, and not 1,000."""
    monkeypatch.setattr("dia_runtime.ode.integration._WINDOW", 100)


def solved(text, backend="auto", **values):
    """A map whose odes go to the solver, and not to the closed forms of the simplifier."""
    return dia.expr(text, **values).using(simplify=False, backend=backend)


def reference(velocity, points, end):
    solution = solve_ivp(
        lambda t, flat: velocity(t, flat.reshape(points.shape)).ravel(),
        (0, end),
        points.ravel(),
        "LSODA",
        rtol=1e-12,
        atol=1e-12,
    )
    return solution.y[:, -1].reshape(points.shape)


def attention(queries, tokens, mask=1.0):
    shares = np.exp(queries @ tokens.T) * mask
    return shares @ tokens / shares.sum(1, keepdims=True)


PULL = "((μ, x) => mean(y for y in μ softmax dot(x, y)))"


@BACKENDS
def test_causal_flow_with_a_memory_and_queries(backend):
    memory, queries, positions = POINTS[:3] + 1, POINTS[:2] / 2, np.array([2.5, 0])
    mask = np.concatenate([np.arange(6), positions])[:, None] >= np.arange(6)
    expected = reference(
        lambda t, rows: attention(rows, rows[:6], mask) - t * attention(rows, memory), np.vstack([POINTS, queries]), 1
    )
    model = dia.loads(f"memory m : P(R^2)\nmap main = ode(causal({PULL}) - t * cross({PULL}, m) for t in 0..1)")
    state = model.main.using(backend=backend).lift(dia.State(POINTS, queries, positions, {"m": memory}))
    np.testing.assert_allclose(np.vstack([state.context.points, state.query]), expected, atol=1e-8)


@BACKENDS
def test_a_point_that_is_no_row_of_the_moving_measure(backend):
    other = dia.Measure(POINTS[:4] + 3, [1, 2, 0, 4])
    f = solved("(μ, x) => evolve(attract, 2)(ν, 2 * x)", backend, ν=other)
    expected = other.mean() + np.exp(-2) * (2 * POINTS - other.mean())
    np.testing.assert_allclose(f.push(POINTS).points, expected, atol=1e-8)


@BACKENDS
def test_a_flow_for_each_pair(backend):
    f = solved("(μ, x) => mean(evolve(z => sin(y) - z, 1)(x) for y in μ)", backend)
    expected = POINTS * np.exp(-1) + np.sin(POINTS).mean(0) * (1 - np.exp(-1))
    np.testing.assert_allclose(f.push(POINTS).points, expected, atol=1e-8)


def test_nested_flows_and_flows_in_loops():
    rate = np.exp(-0.5) - 1
    nested = solved("evolve(evolve(x => -x, 0.5) - id, 1)").push(POINTS).points
    np.testing.assert_allclose(nested, POINTS * np.exp(rate), rtol=1e-8)
    stacked = solved("stack(ode(x => t * x for t in l..l + 1) for l in 0..2)").push(POINTS).points
    np.testing.assert_allclose(stacked, POINTS * np.exp(2), rtol=1e-8)


def test_backwards_undoes_forwards():
    f = solved(f"ode(t * {PULL} for t in 1..0.2) ◇ ode(t * {PULL} for t in 0.2..1)")
    np.testing.assert_allclose(f.push(POINTS).points, POINTS, atol=1e-8)


@pytest.mark.parametrize("rtol", [1e-4, 1e-8, 1e-11])
def test_the_tolerance_holds_for_one_fast_point_among_many(rtol):
    points = np.tile([1.0, 0, 0], (2000, 1))
    points[7, 2] = 10
    moved = solved("evolve(x => x[2] * [-x[1], x[0], 0], 1)").using(rtol=rtol).push(points).points
    assert np.abs(moved[7, :2] - [np.cos(10), np.sin(10)]).max() < 10 * rtol  # the path is 10 long


@pytest.mark.parametrize(("offset", "scale"), [(1e6, 1), (0, 1e-30), (0, 1e200), (1e-6, 1e-12)])
def test_shifted_and_rescaled_clouds(offset, scale):
    turn = np.array([[-0.2, -3], [3, -0.2]])
    moved = solved("evolve(A @ center, 2)", A=turn).push(offset + scale * POINTS).points
    expected = POINTS.mean(0) + (POINTS - POINTS.mean(0)) @ expm(2 * turn).T
    np.testing.assert_allclose((moved - offset) / scale, expected, atol=5e-8)


def test_a_long_decay_keeps_its_digits():
    moved = solved("evolve(x => -x, 15)").push(POINTS).points
    np.testing.assert_allclose(moved, POINTS * np.exp(-15), rtol=1e-6)


@BACKENDS
@pytest.mark.parametrize("offset", [0, 100])
def test_float32(backend, offset):
    f = solved("evolve((μ, x) => mean(y - x for y in μ softmax -norm(x - y)^2), 3)", backend)
    points = (POINTS + offset).astype(np.float32)
    moved = f.push(points).points
    assert moved.dtype == np.float32
    np.testing.assert_allclose(moved, f.push(points.astype(float)).points, atol=1e-6 * (3 + offset))


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("ode(x => [if 0.5 < t < 0.52 then 1 else 0] for t in 0..1)", 0, 0.02),
        ("ode(x => [if t > 1000.5 then 1 else 0] for t in 1000..1001)", 1e-9, 0.5 + 1e-9),
        ("ode(x => [sqrt(t)] for t in 0..1)", 0, 2 / 3),
        ("evolve(x => [if x[0] < 1 then 1 else 3], 2)", 0, 4),
        ("evolve(x => 1 - exp(x), 100)", 1, 0),
        ("evolve(x => sin(x + pi), 100)", 0, 0),
        ("evolve(x => -x^3, 1e12)", 1, (2e12 + 1) ** -0.5),
        ("evolve(x => 1 / x, 0)", 0, 0),
    ],
)
def test_awkward_velocities(text, start, end):
    assert solved(text).push([start]).points.item() == pytest.approx(end, rel=1e-7, abs=1e-11)


def test_the_centre_of_a_symmetric_cloud_stays():
    points = np.array([-0.7, -0.1, 0, 0.1, 0.7])
    moved = solved("evolve((μ, x) => mean(y - x for y in μ), 5)").push(points).points
    np.testing.assert_allclose(moved[:, 0], points * np.exp(-5), atol=1e-10)


@BACKENDS
def test_padding_neither_fails_nor_steers(backend):
    f = solved("evolve((μ, x) => x^2 + mean(sqrt(y) for y in μ), 0.5)", backend)
    padded = f.push(dia.Measure([0.1, 1e9, 0.3, -1], [1, 0, 1, 0])).points
    assert np.isfinite(padded).all()
    np.testing.assert_allclose(padded[[0, 2]], f.push([0.1, 0.3]).points, rtol=1e-13)


@pytest.mark.parametrize("text", ["evolve(x => -x^3, 2)", "evolve(x => -x^3, 2) + id - id"])
def test_padding_moves_to_the_tolerance(text):
    points = np.array([1, 1, 30, 0.1])
    f = solved(text, "numpy")
    frames = list(f.trace(dia.Measure(points, [1, 0, 0, 0]), every=50))
    np.testing.assert_allclose(frames[-1].state.context.points[:, 0], (points**-2.0 + 4) ** -0.5, rtol=1e-7)
    if len(frames) > 2:
        np.testing.assert_allclose(frames[1].state.context.points[:, 0], (points**-2.0 + 2) ** -0.5, rtol=1e-7)


def test_a_crowd_of_padding_that_blows_up_stalls_nothing(velocities):
    mu = dia.Measure([0.1, 0.2, *np.linspace(1, 1.2, 300)], [1, *[0] * 301])
    moved = solved("evolve(x => x^2, 2)", "numpy").using(rtol=1e-4).push(mu).points
    np.testing.assert_allclose(moved[:, 0], [1 / 8, 1 / 3, *[0] * 300], rtol=1e-4)
    assert len(velocities) < 20_000


@BACKENDS
def test_a_blow_up_in_an_untaken_branch_is_no_error(backend):
    f = solved("(μ, x) => if x[0] < 0.5 then evolve(z => z^2, 2)(x) else x", backend)
    np.testing.assert_allclose(f.push([0.25, 3, -1]).points[:, 0], [0.5, 3, -1 / 3], rtol=1e-8)


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("evolve(x => x^2, 2) ◇ center", [0, 1, 5]),
        ("ode(x => [1 / (t - 0.4)] for t in 0..1)", [0]),
        ("evolve((μ, x) => mean(y for y in μ if y[0] > x[0]), 1)", [0, 1]),
        ("(μ, x) => evolve(z => log(z), 2)(2 * x)", [1, -1]),
        ("evolve(x => -sign(x), 2)", [5, 1.5]),
    ],
    ids=["blow-up", "pole", "empty", "inner domain", "chatter"],
)
def test_failures(text, points, snapshot):
    with pytest.raises(dia.RunError) as caught:
        solved(text).push(points)
    snapshot(caught.value)


@pytest.mark.parametrize("text", ["evolve(x => x^2, 2)", "evolve(x => x^2, 2) ◇ (2 * id) + id"])
def test_the_first_of_a_thousand_blow_ups_ends_the_run(text):
    with pytest.raises(dia.RunError, match=r"at depth 0.[245]\d* for its point 999: its path blows up"):
        dia.expr("push(f, μ)", f=solved(text).using(rtol=1e-2), μ=dia.Measure(np.linspace(1, 2, 1000)))


def test_a_fault_that_nothing_reads_is_no_error():
    mean = solved("(μ, x) => mean(push(evolve(z => z^2, 2), μ))").using(rtol=1e-3)
    assert mean([0.25], [5.0]) == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("evolve(x => 2 + sin(x), 1e9)", "wasn't computed: the solver gave up, as its path needs more than the budget"),
        ("id + evolve(x => 2 + sin(x), 1e9)", "wasn't computed: the solver gave up on an ode at depth"),
        ("ode(x => if t < 0.5 then 0 else 1e20 * (2 - x) for t in 0..1)", "gave up, as its path needs shorter steps"),
        ("ode(x => [abs(t - 0.4)^-0.5] for t in 0..1)", "gave up, as its velocity grows without bound"),
        ("evolve(x => [1e300], 1e10)", "has no finite value: its path overflows"),
        ("evolve(x => x^2, 1e300)", r"(?s)its path blows up.*at depth 1(\.0\d*)?\n"),
        ("ode(x => [1 / (t - 1.7e9 - 0.4)] for t in 1.7e9..1.7e9 + 1)", r"(?s)blows up.*at depth 1700000000.39"),
    ],
)
def test_only_a_blow_up_is_called_one(text, words):
    with pytest.raises(dia.RunError, match=words):
        solved(text, "numpy").using(rtol=1e-4).push([1])


@pytest.mark.parametrize("text", ["evolve(x => -1e9 * sin(x), 1)", "evolve(x => -tanh(x), 1e300)"])
def test_a_flow_that_comes_to_rest_stays_there(text):
    assert solved(text).push([1]).points.item() == pytest.approx(0, abs=1e-30)


def test_a_path_that_leaves_the_domain_of_its_velocity():
    with pytest.raises(dia.RunError, match=r"(?s)token 1 has no finite value: it takes sqrt\(-.*at depth 1.25"):
        solved("evolve(x => -1 + 0 * sqrt(x), 2)").push([3, 1.25])


@BACKENDS
def test_members_of_a_batch_have_their_own_ends_and_faults(backend):
    model = dia.loads("param a : R = 0\nparam b : R = 1\nmap main = ode(x => t * x^2 for t in a..b)")
    state = dia.State([0.5, -1.0])
    starts, stops = np.array([0, 1, 0, 0.3]), np.array([1, -0.5, 3, 0.3])
    outcome = run_batch(
        compiled_for(model.main, state).program.pipeline,
        {"a": starts, "b": stops},
        Carrier.of_state(state),
        state.context.points[None],
        Settings(backend=backend, rtol=1e-3),
    )
    expected = 1 / (1 / state.context.points - (stops**2 - starts**2)[:, None, None] / 2)
    np.testing.assert_allclose(
        outcome.table[[0, 1, 3]], expected[[0, 1, 3]], rtol=1e-8
    )  # as it reads t, steps are short
    assert list(outcome.faults) == [2]
    assert float(str(outcome.faults[2]).split("at depth ")[1].split()[0]) == pytest.approx(2, rel=1e-3)


def test_progress_is_reported_and_withdrawn():
    with progress.watching() as tasks:
        frames = solved("evolve(x => sin(5 * x), 4)").trace(POINTS, times=[2.0])
        next(frames), next(frames)
        (task,) = tasks
        assert 0.5 <= task.done / task.total <= 1
        frames.close()
        assert not tasks


def test_a_trace_has_100_equal_steps_and_ends_as_the_map_does():
    f = solved("evolve(attract, 2)", "numpy")
    frames = list(f.trace(POINTS))
    assert [frame.step for frame in frames] == list(range(101))
    np.testing.assert_allclose([frame.time for frame in frames[1:]], np.arange(1, 101) / 50)
    for frame in frames[1:]:
        expected = POINTS.mean(0) + np.exp(-frame.time) * (POINTS - POINTS.mean(0))
        np.testing.assert_allclose(frame.state.context.points, expected, atol=2e-8)
    np.testing.assert_array_equal(frames[-1].state.context.points, f.push(POINTS).points)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("evolve(attract, 1)", {"times": [0, 0.5, 1]}, [(1, 0), (2, 0.5), (3, 1)]),
        ("evolve(attract, 1)", {"times": [0.25]}, [(1, 0.25), (2, 1)]),
        ("evolve(attract, 1)", {"times": []}, [(1, 1)]),
        ("evolve(attract, 0.3)", {"times": [0.1 + 0.2]}, [(1, 0.1 + 0.2)]),
        ("evolve(attract, 100)", {"every": 40}, [(40, 40), (80, 80), (100, 100)]),
        ("ode(attract for t in 1..0)", {"times": [0.75, 0.5]}, [(1, 0.75), (2, 0.5), (3, 0)]),
        ("center ◇ evolve(attract, 1) ◇ center", {"times": [0.5]}, [(1, None), (2, 0.5), (3, None)]),
        ("evolve(attract, 2) ◇ evolve(attract, 1)", {"times": [0.5, 2]}, [(1, 0.5), (2, 0.5), (3, 2)]),
    ],
)
def test_the_frames_of_a_trace(text, options, expected):
    f = solved(text, "numpy")
    frames = list(f.trace(POINTS, **options))
    assert [frame.step for frame in frames[1:]] == [step for step, _ in expected]
    assert [frame.time for frame in frames[1:]] == pytest.approx([time for _, time in expected])
    np.testing.assert_array_equal(frames[-1].state.context.points, f.push(POINTS).points)


@pytest.mark.parametrize(
    ("text", "times", "words"),
    [
        ("evolve(attract, 1)", [0.5, 1.5], "the time 1.5 is outside the ode's range, 0..1"),
        ("evolve(attract, 1)", [0.5, 0.2], "the times must increase"),
        ("evolve(attract, 1)", [0.5, 0.5], "no repeats"),
        ("evolve(attract, -1)", [-0.5, -0.2], "the times must decrease"),
        ("center", [0.5], "this map has none"),
        ("id + evolve(attract, 1)", [0.5], "this map has none"),
    ],
)
def test_wrong_times_are_refused_at_once(text, times, words):
    with pytest.raises(dia.InputError, match=words):
        dia.expr(text).trace(POINTS, times=times)
