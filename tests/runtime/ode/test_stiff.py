"""Stiff flows, against closed forms and SciPy's solvers on velocities written in NumPy."""

import math
import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import dia
from dia_runtime.ode import stiffness


def solved(text, backend="numpy", **values):
    return dia.expr(text, **values).using(simplify=False, backend=backend)


def reference(velocity, start, end, method="Radau", rtol=1e-9, atol=1e-12):
    start = np.array(start, float)
    path = solve_ivp(
        lambda _, x: np.ravel(velocity(x.reshape(start.shape))), (0, end), start.ravel(), method, rtol=rtol, atol=atol
    )
    assert path.success
    return path.y[:, -1].reshape(start.shape)


@pytest.mark.parametrize("rate", [1e4, 1e9, 1e14])
def test_a_fast_coordinate_follows_a_slow_one_at_every_frame(rate, velocities):
    """Prothero and Robinson's equation."""
    f = solved("ode(x => λ * (sin(t) - x) + cos(t) for t in 1..4)", λ=rate)
    frames = list(f.trace([math.sin(1) + 1], times=[1.1, 2, 2.5, 2.501, 4]))[1:]
    found = [frame.state.context.points.item() for frame in frames]
    np.testing.assert_allclose(found, np.sin([frame.time for frame in frames]), atol=1e-8, rtol=0)
    assert len(velocities) < 10_000


def test_robertsons_reactions():
    text = "evolve(x => let a = 0.04 * x[0] - 1e4 * x[1] * x[2] in [-a, a - 3e7 * x[1]^2, 3e7 * x[1]^2], 1e7)"

    def velocity(x):
        slow, fast = 0.04 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
        return [-slow, slow - fast, fast]

    expected = reference(velocity, [1, 0, 0], 1e7, rtol=1e-8, atol=1e-16)
    np.testing.assert_allclose(solved(text).push([[1, 0, 0]]).points[0], expected, rtol=1e-7)


def test_van_der_pol_goes_to_implicit_steps_and_back(monkeypatch):
    returns, give_way = [], stiffness.Stiffness.give_way
    monkeypatch.setattr(stiffness.Stiffness, "give_way", lambda self: returns.append(give_way(self)))
    moved = solved("evolve(x => [x[1], 1000 * (1 - x[0]^2) * x[1] - x[0]], 1000)").using(rtol=1e-6).push([[2, 0]])
    expected = reference(lambda x: [x[1], 1000 * (1 - x[0] ** 2) * x[1] - x[0]], [2, 0], 1000, "LSODA", 1e-11)
    np.testing.assert_allclose(moved.points[0], expected, rtol=1e-5)
    assert returns


@pytest.mark.parametrize("sign", [1, -1])
def test_a_fast_damped_spin_beside_a_slow_decay(sign):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    A = turn @ [[-1e6, 1e7, 0], [-1e7, -1e6, 0], [0, 0, -1]] @ turn.T
    moved = solved(f"evolve(x => A @ x, {2 * sign})", A=sign * A).using(rtol=1e-6).push([turn[:, 2] + 1e-3]).points
    np.testing.assert_allclose(moved[0], expm(2 * A) @ (turn[:, 2] + 1e-3), rtol=1e-6)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-30), (0, 1e30), (1e6, 1)])
def test_each_coordinate_has_its_own_tolerance(offset, unit):
    """The last two are far from the size of the first, and the second sticks to the third."""
    text = "evolve(x => [-x[0] / 10, 1e9 * u * tanh((x[2] - x[1]) / u), -(x[2] - c)^2 / u], 10)"
    moved = solved(text, u=unit, c=offset).push([[1, offset + unit, offset + unit]]).points[0]
    np.testing.assert_allclose([moved[0], *(moved[1:] - offset) / unit], [1 / math.e, 1 / 11, 1 / 11], rtol=1e-7)


def test_one_fast_point_among_thousands_that_do_not_interact():
    points = np.tile([1.0, 1, 0], (2000, 1))
    points[7, 2] = 5
    moved = solved("evolve(x => [1e12 * (x[1] - x[0]), -x[2] * x[1]^2, 0], 1)").push(points).points
    np.testing.assert_allclose(moved[:, 0], 1 / (1 + points[:, 2]), rtol=1e-8)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [("if 20 < t < 20.001 then 1000 else 0", 1), ("exp(-(1000 * (t - 47.1))^2)", math.sqrt(math.pi) / 1000)],
)
def test_no_implicit_step_passes_over_a_pulse(pulse, area):
    moved = solved(f"ode(x => [1e6 * (sin(t / 50) - x[0]), {pulse}] for t in 0..100)").push([[0, 0]]).points
    assert moved[0, 1] == pytest.approx(area, rel=1e-7)


def test_no_implicit_step_passes_over_a_collision():
    force = "mean(100 * (x[0] - y[0]) * max(0, 1 - abs(x[0] - y[0])) for y in μ)"
    f = solved(f"evolve((μ, x) => [x[1], {force}, 1e6 * (x[0] - x[2])], 2e4)").using(rtol=1e-6)
    np.testing.assert_allclose(f.push([[-1e4, 1, -1e4], [1e4, -1, 1e4]]).points[:, 1], [-1, 1], rtol=1e-5)


def test_max_step_holds(velocities):
    solved("evolve(x => [1e9 * (x[1] - x[0]), 1], 1)").using(max_step=0.02).push([[1, 1]])
    assert np.diff(np.unique(velocities)).max() < 0.02


STICKY = "((μ, x) => [1e8 * (mean(μ)[0] - x[0]) - x[0], x[0] - x[1]])"
STICKY_POINTS = np.array([[1.0, 1], [3, 0], [2, 5], [7, -1]])


def stuck(points, time, rate=1.0):
    """The first coordinates join at their mean, 2, and decay together."""
    return np.column_stack([[2] * len(points), points[:, 1] + 2 * time]) * math.exp(-time)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_queries_and_padding_follow_the_tokens(backend):
    f = solved(f"evolve({STICKY}, 3)", backend)
    padded = f.lift(dia.State(dia.Measure(STICKY_POINTS[:3], [1, 1, 0]), STICKY_POINTS[3:]))
    np.testing.assert_allclose([*padded.context.points, *padded.query], stuck(STICKY_POINTS, 3), rtol=1e-7)


@pytest.mark.parametrize(
    "text",
    ["(evolve(v, 3) + id) - id", "(μ, x) => evolve(v, 3)(μ, 1 * x + 0)", "evolve(v, 1.5)^2"],
    ids=["a table", "a point beside it", "in a loop"],
)
def test_a_stiff_flow_inside_a_stage(text):
    moved = solved(text, v=dia.expr(STICKY)).using(rtol=1e-6).push(STICKY_POINTS[:2].astype(np.float32)).points
    assert moved.dtype == np.float32
    np.testing.assert_allclose(moved, stuck(STICKY_POINTS[:2], 3), rtol=1e-5)


def test_a_stiff_flow_for_each_pair():
    f = solved("(μ, x) => mean(ode(z => 1e9 * (t * y - z) for t in 0..2)(x) for y in μ)")
    np.testing.assert_allclose(f.push([1, 3]).points, 4, rtol=1e-8)


def test_the_runs_of_a_sweep():
    model = dia.loads(f"param T : R = 1\nmap main = evolve({STICKY}, T)\nlet context = cloud([[1, 1], [3, 0]])")
    swept = dia.sweep(model, {"T": [0, 1, 3]}, {"m": "mean(μ)"}, every=50, backend="numpy")
    expected = [[stuck(STICKY_POINTS[:2], T * part).mean(0) for part in (0, 0.5, 1)] for T in (0, 1, 3)]
    np.testing.assert_allclose(swept["m"], expected, rtol=1e-7)


SOFTMAX, UNNORMALISED = "mean(y for y in μ softmax 15 * dot(x, y))", "mean(exp(15 * dot(x, y)) * y for y in μ)"
ANGLES = np.array([-0.05, 0.05, 1.9, 2.1])


def circle(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize(
    ("velocity", "dtype"),
    [
        (f"tangent((μ, x) => {SOFTMAX})", np.float32),
        (f"(μ, x) => let v = {SOFTMAX} in v - dot(x, v) * x", np.float64),
        (f"tangent((μ, x) => {UNNORMALISED})", np.float64),
    ],
)
def test_two_clusters_meet_halfway_and_stay_on_the_sphere(velocity, dtype):
    angles = ANGLES * (1.3 if "exp" in velocity else 1)
    angles[2:] = angles[2:].mean() + ANGLES[:2]
    moved = solved(f"evolve({velocity}, 1e8)", "native").using(rtol=1e-5).push(circle(angles).astype(dtype)).points
    np.testing.assert_allclose(np.linalg.norm(moved, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(moved, circle([angles.mean()] * 4), atol=1e-4)


def test_a_system_too_large_is_told_so_early(monkeypatch, velocities, snapshot):
    with pytest.raises(dia.RunError) as caught:
        solved("evolve((μ, x) => 1e9 * (mean(μ) - x) + 1, 1)").push(np.linspace(1, 1 + 1e-9, 1501))
    snapshot(re.sub(r"depth \S+", "depth …", str(caught.value)))
    assert len(velocities) < 4000
