"""Noise in sweeps: the runs draw independently, and the same however they are run."""

import os
import re

import numpy as np
import pytest
from scipy import stats
from test_sweeps import close, sweep
from test_sweeps_stored import Blocks

import dia
from dia.cli import main
from dia.sweeps import plan

WALK = """
dim n = 1
param σ = 1
param unread = 0
let context = cloud(zeros(n))
map main = sde(0 * id, σ, 0.25, 4)
"""
PLACE = {"x": "mean(μ)[0]"}
OVER = {"σ": [1, 2, 3], "n": [1, 2]}


def test_repeats_are_independent_brownian_motions():
    observe = PLACE | {"below": "mean(μ)[0] < σ * sqrt(depth)"}
    result = sweep(WALK, {"σ": [1, 3]}, observe, repeat=4000, noise_seed=1)
    close(result.std("x"), np.outer([1, 3], np.sqrt(result.times)), 0.04)
    assert (np.abs(result["x"]) <= 4 * result.error("x")).all()
    close(result["below"][:, 1:], stats.norm.cdf(1), 0.03)
    assert (list(result.axes), list(result.averaged), result.runs) == (["σ", "step"], ["repeat"], 8000)


def test_no_two_runs_share_draws_across_axes_sizes_or_maps():
    result = sweep(WALK, {"n": [1, 1], "σ": np.ones(100)}, PLACE, map=["main", "main^1"], every=4, noise_seed=2)
    ends = result["x"][..., -1].ravel()
    assert len(set(ends)) == 400 and stats.kstest(ends, "norm").pvalue > 1e-3


@pytest.mark.parametrize("runs_at_once, how", [(1, {}), (4, {}), (7, {"backend": "native", "threads": 2})])
def test_a_seed_gives_the_same_runs_whatever_the_blocks_and_the_back_end(runs_at_once, how, monkeypatch):
    first = sweep(WALK, OVER, PLACE, repeat=5)
    monkeypatch.setattr(plan, "_BLOCK_RUNS", runs_at_once)
    again = sweep(WALK, OVER, PLACE, repeat=5, noise_seed=first.noise_seed, **how)
    close(again["x"], first["x"], 1e-9)
    close(again.std("x"), first.std("x"), 1e-9)


def test_the_first_run_is_the_single_run_and_each_sweep_draws_afresh():
    model = dia.loads(WALK)
    alone = model.main.using(noise_seed=0, backend="numpy").push(model["context"]).points[0, 0]
    close(sweep(WALK, {}, PLACE, noise_seed=0)["x"][-1], alone)
    close(sweep(WALK, OVER, PLACE, noise_seed=0)["x"][0, 0, -1], alone)
    assert sweep(WALK, {}, PLACE)["x"][-1] != sweep(WALK, {}, PLACE)["x"][-1]


def test_a_run_that_is_done_again_for_its_fault_draws_the_same():
    walks = sweep(WALK, {"σ": np.ones(20)}, PLACE, map="id ◇ main", noise_seed=3)["x"][:, -1]
    with pytest.warns(RuntimeWarning):
        roots = sweep(WALK, {"σ": np.ones(20)}, PLACE, map="(x => sqrt(x)) ◇ main", noise_seed=3)
    close(roots["x"][:, -1], np.sqrt(np.where(walks > 0, walks, np.nan)))
    assert 0 < roots.failed == (walks < 0).sum()


def test_a_stored_sweep_resumes_with_its_seed(tmp_path, monkeypatch):
    blocks, request, how = Blocks(monkeypatch), (WALK, OVER, PLACE), {"repeat": 4, "out": tmp_path / "r.npz"}
    blocks.interrupt(3, *request, **how, noise_seed=5)
    blocks.interrupt(9, *request, **how, noise_seed=6)  # another sweep, which leaves the first one's file alone
    for file, age in zip(
        sorted(tmp_path.iterdir(), key=lambda file: np.load(file)["dia.added"].sum()), (1, 2), strict=True
    ):
        os.utime(file, (age, age))
    resumed = sweep(*request, **how)
    assert (resumed.noise_seed, blocks.runs, len(list(tmp_path.glob("*.partial")))) == (6, 24 - 9, 1)
    assert sweep(*request, **how).noise_seed == dia.load_sweep(how["out"]).noise_seed == 6 and blocks.runs == 15
    assert np.array_equal(resumed["x"], sweep(*request, repeat=4, noise_seed=6)["x"])
    with pytest.raises(dia.InputError, match="finished sweep that differs"):
        sweep(*request, **how, noise_seed=5)
    assert sweep(*request, **how, force=True).noise_seed == 5
    assert sweep(*request, **how, force=True).noise_seed not in (5, 6)


def test_without_noise_a_seed_changes_nothing_and_repeats_are_refused(tmp_path):
    for seed in 1, 2, None:
        assert sweep(WALK, {}, PLACE, map="id", noise_seed=seed, out=tmp_path / "r.npz").noise_seed is None
    with pytest.raises(dia.InputError, match="draws no noise"):
        sweep(WALK, {}, PLACE, map="id", repeat=2)


def test_the_command_prints_the_seed_that_it_took(tmp_path, capsys):
    (tmp_path / "m.dia").write_text(WALK, "utf-8")
    flags = "--repeat 3 --over unread=1,2 --observe mean(μ) --backend numpy"
    line = ["sweep", str(tmp_path / "m.dia"), *flags.split()]
    assert main(line) == 0
    printed, notes = capsys.readouterr()
    table, seed = re.fullmatch(r"(?s)(6 runs.*)the noise is that of --noise-seed (\d+)\n", printed).groups()
    assert "reads unread" in notes
    assert main([*line, "--noise-seed", seed]) == 0 and capsys.readouterr().out == table
