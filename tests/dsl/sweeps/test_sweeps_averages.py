"""Deviations, averages over frames, and several maps."""

import statistics

import numpy as np
import pytest
from scipy.stats import sem
from test_sweeps import BACKENDS, CONSENSUS, SQUARING, close, gaussian, spread, sweep

import dia
from dia.cli import main
from dia.sweeps import plan

SPREAD = {"s": "spread(μ)"}


@pytest.mark.parametrize("average, runs_at_once", [(["seed"], 2), (["seed"], 1024), (["n", "seed"], 4), (["h"], 1)])
def test_deviations_are_those_of_all_runs_whatever_the_blocks(average, runs_at_once, monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_RUNS", runs_at_once)
    over = {"seed": [3, 1, 4, 5, 9], "n": [4, 7], "h": [0.1, 0.2, 0.5]}
    result = sweep(CONSENSUS, over, {"C": "cov(μ)"}, average)
    starts = np.array([[np.cov(gaussian(n, 2, seed).T, bias=True) for n in over["n"]] for seed in over["seed"]])
    runs = np.einsum("snij,hk->snhkij", starts, (1 - np.array(over["h"]))[:, None] ** (2 * np.arange(6)))
    axes = tuple(list(over).index(name) for name in average)
    close(result.std("C"), runs.std(axes))
    close(result.error("C"), runs.std(axes, ddof=1) / np.sqrt(runs.size / result["C"].size))


@pytest.mark.parametrize("mean, scale", [(1e15, 1), (0.1, 0), (0, 1e-200), (1e200, 1e190)])
def test_deviations_keep_their_digits(mean, scale, monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_RUNS", 7)
    values = mean + scale * gaussian(50, 1)[:, 0]
    result = sweep(SQUARING, {"a": values}, {"v": "a"}, "a", map="id")
    np.testing.assert_allclose(result.std("v"), statistics.pstdev(values), rtol=1e-13)  # which works in fractions


def test_a_failure_enters_the_deviation_and_one_run_has_no_error():
    with pytest.warns(RuntimeWarning):
        result = sweep(SQUARING, {"a": [1, 2]}, {"top": "max(y[0] for y in μ)"}, "a", 4)
    close(result.std("top"), np.array([0.5, (2.0**16 - 1) / 2, 2.0**255, np.nan]))
    alone = sweep(CONSENSUS, {"seed": [1]}, SPREAD, "seed")
    assert not alone.std("s").any() and np.isnan(alone.error("s")).all()
    with pytest.raises(dia.InputError, match="averages over nothing"):
        sweep(CONSENSUS, {"seed": [1]}, SPREAD).std("s")


@BACKENDS
@pytest.mark.parametrize("every, first, steps", [(1, None, range(8)), (3, 2, [3, 6, 7]), (5, 7, [7])])
def test_an_average_over_late_frames(every, first, steps, backend, monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_RUNS", 4)
    over, how = {"h": [0.1, 0.3], "seed": range(5)}, {"from_step": first, "backend": backend}
    result = sweep(CONSENSUS, over, SPREAD, ["seed", "step"], every, map="flow(attract, h, 7)", **how)
    runs = np.array([[spread(h, steps, seed=seed) for seed in range(5)] for h in over["h"]])
    close(result["s"], runs.mean((1, 2)))
    close(result.std("s"), runs.std((1, 2)))
    close(result.error("s"), sem(runs.mean(2), 1))
    assert (list(result.axes), list(result.averaged["step"])) == (["h"], list(steps))


def test_each_run_is_averaged_over_its_own_frames_and_early_ones_are_not_observed():
    source = "param k = 1\nlet context = cloud([0])\nmap main = translate([1])^k ◇ translate([1])"
    result = sweep(source, {"k": [2, 5]}, {"l": "log(mean(μ)[0] - 1)"}, "step", from_step=2)
    close(result["l"], np.log([1 * 2, 1 * 2 * 3 * 4 * 5]) / [2, 5])
    assert result.failed == 0


def test_an_average_over_frames_counts_its_survivors_by_runs():
    with pytest.warns(RuntimeWarning, match="1 of 3 runs"):
        result = sweep(SQUARING, {"a": [1, 2, -1]}, {"top": "max(y[0]^2 for y in μ)"}, ["a", "step"])
    assert np.isnan([result["top"], result.std("top")]).all() and result.survivors("top") == (1, 2)


def test_several_maps_are_the_first_axis():
    maps = ["main", "flow(attract, 2 * h, 3)", "center"]
    result = sweep(CONSENSUS, {"h": [0.1, 0.2]}, SPREAD, map=maps)
    h, steps = np.array([[0.1], [0.2]]), np.arange(6)
    close(result["s"], np.array([spread(h, steps), spread(2 * h, np.minimum(steps, 3)), spread(0 * h, steps)]))
    assert (list(result.axes), list(result.axes["map"])) == (["map", "h", "step"], maps)
    assert result.last_step.tolist() == [[5, 5], [3, 3], [1, 1]]
    close(sweep(CONSENSUS, {"h": [0.1, 0.2]}, SPREAD, "map", map=maps).std("s"), result["s"].std(0))


def test_a_failure_names_its_map():
    with pytest.warns(RuntimeWarning, match=r"map = main \+ 0, a = 2: "):
        sweep(SQUARING, {"a": [2]}, {"m": "mean(μ)[0]"}, map=["id", "main + 0"])


def test_the_command_compares_maps_over_late_frames(tmp_path, capsys):
    (tmp_path / "m.dia").write_text(CONSENSUS, "utf-8")
    line = "--map main --map id^4 --average step --from 3 --observe s=spread(μ) --backend numpy"
    assert main(["sweep", str(tmp_path / "m.dia"), *line.split()]) == 0
    heading, since, *rows = capsys.readouterr().out.splitlines()
    assert (heading, since) == ("2 runs, 3 frames, averaged over step", "from step 3 on:")
    expected = [["map", "s"], ["main", f"{spread(0.1, [3, 4, 5]).mean():.6g}"], ["id^4", f"{spread(0, 0):.6g}"]]
    assert [row.split() for row in rows] == expected
