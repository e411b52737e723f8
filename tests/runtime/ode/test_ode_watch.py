"""No step passes over a collision or a pulse. Equal spheres swap their velocities, and a pulse has a known area."""

import math

import numpy as np
import pytest

import dia
from dia.cli import main

SOFT = "100 * z * max(0, 1 - r)"


def spheres(force=SOFT):
    """A token is a place and a velocity on the line."""
    return f"((μ, x) => concat(x[1:], mean(let z = x[:1] - y[:1] in let r = norm(z) in {force} for y in μ)))"


def moved(text, points, backend="numpy", **values):
    return dia.expr(text, **values).using(backend=backend).push(points).points


@pytest.mark.parametrize(
    "force",
    [
        SOFT,
        "if r < 1 then 100 * z * (1 - r)^2 else 0",
        "100 * z * max([0, 1 - r])",
        "100 * z * exp(-4 * r^2)",
        "100 * z * 2^(-9 * r^2)",
        "100 * z / (1 + r^2)^8",
        "100 * z / cosh(3 * r)",
        "100 * z * cos(r / 2e4)^4e8",
        "100 * z * (1 - r^2 + norm([1 - r^2]))",
        "1000 * z * atan2(1, 1000 * r^8)",
        "100 * z / (1 + exp(20 * (r - 1)))",
        "100 * z * (1 - tanh(20 * (r - 1)))",
    ],
)
def test_spheres_from_far_apart_bounce(force):
    after = moved(f"evolve({spheres(force)}, 2e4)", [[-1e4, 1], [1e4, -1]])
    np.testing.assert_allclose(after[:, 1], [-1, 1], rtol=1e-6)


@pytest.mark.parametrize("clause", ["if abs(x[0] - y[0]) < 1", "softmax -(x[0] - y[0])^2"])
def test_the_reach_may_be_in_a_clause(clause):
    text = f"evolve((μ, x) => [x[1], 100 * mean(x[0] - y[0] for y in μ {clause})], 1000)"
    np.testing.assert_allclose(moved(text, [[-500, 1], [500, -1]])[:, 1], [-1, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("scale", "dtype", "backend"), [(1e-30, float, "numpy"), (1e30, float, "native"), (1, np.float32, "native")]
)
def test_a_bounce_at_any_scale(scale, dtype, backend):
    points = (scale * np.array([[-50, 1], [50, -1]])).astype(dtype)
    after = moved(f"evolve({spheres('100 * z * max(0, 1 - r / s)')}, 100)", points, backend, s=scale)
    np.testing.assert_allclose(after[:, 1] / scale, [-1, 1], rtol=1e-4)


def test_two_spheres_meet_among_many_at_rest():
    crowd = np.column_stack([1000 + 2 * np.arange(60), np.zeros(60)])
    after = moved(f"evolve({spheres('31 * ' + SOFT)}, 300)", np.vstack([crowd, [[-200, 1], [200, -1]]]), "native")
    np.testing.assert_allclose(after[:, 1], [*[0] * 60, -1, 1], rtol=1e-6)


def test_a_query_and_padding_bounce_off_a_token():
    state = dia.State(dia.Measure([[0, 0], [300, -1]], [1, 0]), [[-500, 1]])
    after = dia.expr(f"evolve({spheres()}, 1000)").using(backend="numpy").lift(state)
    np.testing.assert_allclose([*after.context.points[:, 1], after.query[0, 1]], [0, 1, -1], rtol=1e-6)


@pytest.mark.parametrize(
    ("push", "start", "end"),
    [
        ("if 500 < x[0] < 500.001 then -1e4 else 0", [0, 1], 1000),
        ("1e6 * (x[0] - 500) * exp(-1e4 * (x[0] - 500)^2)", [0, 1], 1000),
    ],
)
def test_a_particle_bounces_off_a_thin_wall(push, start, end):
    assert moved(f"evolve(x => [x[1], {push}], {end})", [start])[0, 1] == pytest.approx(-1, rel=1e-6)


def test_a_ball_dropped_from_rest_keeps_its_energy_above_a_thin_floor():
    ((height, speed),) = moved("evolve(x => [x[1], 1e10 * x[0] * max(0, 0.01 - abs(x[0])) - 1], 17)", [[50, 0]])
    assert height > 0
    assert height + speed**2 / 2 == pytest.approx(50, rel=1e-6)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("if 20 < t < 20.5 then 2 else 0", 1),
        ("if 0 < t < 1e-9 then 1e9 else 0", 1),
        ("if 25 < t < 25.001 then 1 else 0", 0.001),  # a step ends at 25
        ("if t > 20 then (if t < 20.001 then 1 else 0) else 0", 0.001),
        ("if abs(t - 20) < 0.001 then 500 else 0", 1),
        ("max(0, 1 - 1000 * abs(t - 33.3))", 0.001),
        ("max(0, t - 20) * max(0, 20.01 - t)", 1e-6 / 6),
        ("dot(sign(t - [20, 20.001]), [0.5, -0.5])", 0.001),
        ("if floor(3 * t) == 61 then 3 else 0", 1),
        ("if t % 60 < 0.01 then 1 else 0", 0.02),
        ("if sin(t / 20) > 0.999999 then 1 else 0", 40 * math.acos(0.999999)),
        ("exp(-(1000 * (t - 47.1))^2)", math.sqrt(math.pi) / 1000),
        ("1e4 * (1 - tanh(1e4 * (t - 20.3))^2)", 2),
        ("1 / (1 + (1e4 * (t - 20.2))^8)", math.pi / 4e4 / math.sin(math.pi / 8)),
    ],
)
def test_a_pulse_in_depth(pulse, area):
    assert moved(f"ode(x => [{pulse}] for t in 0..100)", [0]).item() == pytest.approx(area, rel=1e-7)


@pytest.mark.parametrize(
    ("start", "depths", "area"),
    [(20, "1000..0", -0.001), (20, "0..1e30", 0.001), (1.7e9 + 0.3, "1.7e9..1.7e9 + 1", 0.001)],
)
def test_a_pulse_in_any_range(start, depths, area):
    after = moved(f"ode(x => [if a < t < a + 0.001 then 1 else 0] for t in {depths})", [0], a=start)
    assert after.item() == pytest.approx(area, rel=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "(evolve(v, 100) + id) - id",
        "(μ, x) => evolve(v, 100)(μ, 1 * x)",
        "(μ, x) => mean(evolve(z => [z[1], 100 * (z[0] + y[0] - y[0]) * max(0, 1 - abs(z[0]))], 100)(x) for y in μ)",
    ],
    ids=["a table", "a point beside it", "a point for each pair"],
)
def test_a_bounce_inside_a_stage(text):
    after = moved(text, [[-50, 1], [50, -1]], v=dia.expr(spheres()))
    np.testing.assert_allclose(after[:, 1], [-1, 1], rtol=1e-6)


def test_a_bounce_in_a_trace():
    frames = dia.expr(f"evolve({spheres()}, 100)").using(backend="numpy").trace([[-50, 1], [50, -1]], times=[40, 60])
    np.testing.assert_allclose([frame.state.context.points[0, 1] for frame in frames], [1, 1, -1, -1], rtol=1e-6)


def test_each_run_of_a_sweep_has_its_own_bounce():
    model = dia.loads(
        f"param a : R = 1\nmap main = evolve({spheres()}, 100)\nlet context = cloud([[-50, a], [50, -a]])"
    )
    swept = dia.sweep(model, {"a": [0.1, 1, 1.3]}, {"v": "mean(y[1] for (y, s) in μ if s == 0)"}, backend="numpy")
    np.testing.assert_allclose(swept["v"][:, -1], [0.1, -1, -1.3], rtol=1e-6)


def test_free_flight_takes_long_steps(velocities):
    moved(f"evolve({spheres()}, 1e9)", [[-5, -1], [5, 1]])
    assert len(velocities) < 200


def test_rounding_in_a_collapsed_cluster_shortens_no_step(velocities):
    points = np.random.default_rng(0).normal(size=(6, 1))
    text = "evolve((μ, x) => 0.37 + mean((y - x) * exp(-abs(y - x)) for y in μ), 1000)"
    np.testing.assert_allclose(moved(text, points), points.mean() + 370, rtol=1e-8)
    assert len(velocities) < 4000  # stability alone asks for 2,000


def test_max_step_finds_a_window_between_the_switches_of_two_tokens():
    text = "evolve((μ, x) => [1, mean(y[1] * sign(x[0] - y[0]) for y in m)], 100)"
    f = dia.expr(text, m=dia.Measure([[70, 1], [70.5, -1]])).using(backend="numpy", max_step=1)
    assert f.push([[0, 0]]).points[0, 1] == pytest.approx(0.5, rel=1e-7)


def test_max_step_is_a_flag_and_a_setting_of_sweeps(velocities, tmp_path):
    source = "param T : R = 1\nmap main = evolve(x => sin(x), T)\nlet context = cloud([1])"
    (tmp_path / "slow.dia").write_text(source)
    assert main(["run", str(tmp_path / "slow.dia"), "--max-step", "0.05"]) == 0
    assert np.diff(np.unique(velocities)).max() < 0.05
    velocities.clear()
    dia.sweep(dia.loads(source), {"T": [1, 2]}, {"m": "mean(μ)"}, every=100, backend="numpy", max_step=0.05)
    assert np.diff(np.unique(velocities)).max() < 0.025
