"""The frames' times, `depth` in observables, and `times`."""

import numpy as np
import pytest
from test_sweeps import BACKENDS, CONSENSUS, close, spread, sweep

import dia
from dia.cli import main

SPREAD = {"s": "spread(μ)"}
EXACT = CONSENSUS + "param T = 2\nmap exact = evolve(attract, T)"


@BACKENDS
def test_runs_with_different_steps_share_one_clock(backend):
    observe = SPREAD | {"ratio": "spread(μ) / spread(context) / (1 - h)^(2 * depth / h)"}
    result = sweep(CONSENSUS, {"h": [0.1, 0.3], "k": [2, 4], "seed": [0, 1]}, observe, "seed", backend=backend)
    times = np.multiply.outer([0.1, 0.3], np.minimum.outer([2, 4], np.arange(5)))
    close(result["ratio"], np.ones((2, 2, 5)))
    close(result.cell_times, times)
    assert result.times is None


def test_each_curve_is_drawn_against_its_own_times(tmp_path):
    sweep(CONSENSUS, {"k": [2, 4]}, SPREAD, map="flow(attract, 1 / k, k)", out=tmp_path / "r.npz")
    (axes,) = dia.load_sweep(tmp_path / "r.npz").plot(log="depth").axes
    assert (axes.get_xlabel(), axes.get_xscale()) == ("time", "log")
    close(axes.lines[0].get_xydata(), np.column_stack([[0.5, 1, 1, 1], spread(0.5, [1, 2, 2, 2])]))
    close(axes.lines[1].get_xydata(), np.column_stack([[0.25, 0.5, 0.75, 1], spread(0.25, [1, 2, 3, 4])]))


@pytest.mark.parametrize(
    "map, average, times",
    [
        ("flow(attract, 0.5, 2) ◇ (h * id)", (), [0, 0, 0.5, 1]),
        ("flow(attract, 0.5, 1) ◇ ode(h * attract for t in 1..3)", "h", [1, 2, 3, 3.5]),
        ("flow(attract, h, 2)", "h", None),
        ("flow(attract, 0.5, 2) ◇ (h * id)^4", (), None),
        ("flow(h * attract, -0.5, 2) ◇ flow(attract, 0.5, 2)", (), None),
    ],
)
def test_times_are_given_where_they_order_the_frames(map, average, times):
    result = sweep(CONSENSUS, {"h": [0.1, 0.2]}, SPREAD, average, 50 if "ode" in map else 1, map=map)
    assert result.cell_times is None and (result.times is None if times is None else list(result.times) == times)


@pytest.mark.parametrize("every, times", [(1, [0, 0.5, 1]), (1, [0.25, 2]), (2, [0.1, 0.2, 0.3]), (7, None)])
@pytest.mark.parametrize("map", ["exact", "id^0 ◇ exact ◇ center", "flow(attract, h, 3) ◇ center ◇ exact"])
def test_frames_and_depths_are_those_of_a_trace(map, every, times):
    observe = SPREAD | {"t": "depth"}
    result = sweep(EXACT, {"T": [2, 3]}, observe, every=every, times=times, map=map)
    for row, end in enumerate([2, 3]):
        model = dia.loads(f"{EXACT}\nmap chosen = {map}", T=end)
        frames = list(model["chosen"].using(backend="numpy").trace(model["context"], every, times))
        close(result["t"][row, : len(frames)], np.array([frame.depth for frame in frames], float))
        close(result["s"][row, : len(frames)], np.array([f.state.context.points.var(0).sum() for f in frames]), 1e-6)
        assert result.last_step[row] == frames[-1].step


def test_the_command_takes_times(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.dia").write_text(EXACT, "utf-8")
    line = ["sweep", "m.dia", "--map", "exact", "--observe", "s=spread(μ)", "--backend", "numpy", "--times"]
    assert main([*line, "0.01, 0.1, T / 2", "--out", "r.npz"]) == 0
    result = dia.load_sweep("r.npz")
    assert list(result.times) == [0, 0.01, 0.1, 1, 2]
    close(result["s"], spread(0, 0) * np.exp(-2 * result.times), 1e-6)
    assert main([*line, "T / 2", "--over", "T=1,2"]) == main([*line, "1.5", "--over", "T=2,1"]) == 1
    errors = capsys.readouterr().err
    assert "depend on T, which is swept" in errors and "1.5 is outside the ode's range, 0..1\n  = with T = 1" in errors


def test_an_observable_starts_once_the_map_has_added_its_coordinate():
    request = {"map": "(x => 2 * x)^2 ◇ (x => concat(x, h))", "observe": {"m": "mean(μ)[2]", "one": "1"}}
    result = sweep(CONSENSUS, {"h": [1, 3]}, **request)
    close(result["m"], np.outer([1, 3], [np.nan, 1, 2, 4]))
    assert result.failed == 0 and (result["one"] == 1).all()
    with pytest.raises(dia.InputError, match="m doesn't fit the points at step 0"):
        dia.sweep(dia.loads(CONSENSUS), {}, average="step", **request)
