"""Saving a sweep, resuming it, and `dia sweep`."""

import json
import shutil
import subprocess
import sys
import time

import attrs
import numpy as np
import pytest
from scipy.stats import sem
from test_sweeps import CONSENSUS, SQUARING, close, spread, sweep

import dia
from dia.cli import main
from dia.sweeps import driver, plan, release
from dia.sweeps.identity import fingerprint
from dia.sweeps.study import study_of
from dia_runtime.ir.pipeline import Settings
from places import DATA

OVER, OBSERVE = {"h": [0.1, 0.3], "n": [4, 6], "seed": range(6)}, {"s": "spread(μ)"}
RUNS = np.array([[[spread(h, range(6), n, 2, seed) for n in (4, 6)] for h in (0.1, 0.3)] for seed in range(6)])
EXPECTED = RUNS.mean(0)


class Blocks:
    """Counts the runs, in blocks of four, and is interrupted once `limit` are done."""

    def __init__(self, monkeypatch):
        self.runs, self.limit, self.run_block = 0, None, driver.run_block
        monkeypatch.setattr(plan, "_BLOCK_RUNS", 4)
        monkeypatch.setattr(driver, "run_block", self)

    def __call__(self, sized, block):
        if self.limit is not None and self.runs >= self.limit:
            self.limit = None
            raise KeyboardInterrupt
        self.runs += np.prod([len(indices) for indices in block])
        return self.run_block(sized, block)

    def interrupt(self, limit, *request, **options):
        self.runs, self.limit = 0, limit
        with pytest.raises(KeyboardInterrupt):
            sweep(*request, **options)
        self.runs = 0


@pytest.fixture
def blocks(monkeypatch):
    return Blocks(monkeypatch)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.dia").write_text(CONSENSUS, "utf-8")
    return tmp_path


def test_the_file_has_each_observable_and_axis(folder):
    sweep(CONSENSUS, OVER, {"file": "spread(μ)", "allow_pickle": "n", "n / 2": "n / 2"}, ["seed"], out="r.npz")
    with np.load("r.npz", allow_pickle=False) as file:
        close(file["file"], EXPECTED)
        close(file["dia.std.file"], RUNS.std(0))
        close(file["dia.error.file"], sem(RUNS))
        close(file["allow_pickle"][0, :, 0], np.array([4.0, 6]))
        close(file["n / 2"][0, :, 0], np.array([2.0, 3]))
        assert {name: list(file[name]) for name in OVER} == {name: list(values) for name, values in OVER.items()}
        header = json.loads(file["dia.sweep"].item())
        assert list(file["step"]) == list(range(6))
    assert (header["version"], header["axes"], header["averaged"]) == (2, ["h", "n", "step"], ["seed"])
    assert sorted(path.name for path in folder.iterdir()) == ["m.dia", "r.npz"]


def assert_same(loaded, result):
    np.testing.assert_equal(attrs.asdict(loaded), attrs.asdict(result))


@pytest.mark.parametrize("average", [[], ["seed"], ["step"], ["map", "h", "seed", "step"]])
def test_a_stored_sweep_loads_whole(average):
    with pytest.warns(RuntimeWarning):
        over, maps = {"h": [0.1, 1e200], "seed": range(2)}, ["main", "flow(attract, h / 2, 2)"]
        result = sweep(CONSENSUS, over, {"s": "spread(μ)", "C": "cov(μ)"}, average, map=maps, out="r.npz")
    assert_same(dia.load_sweep("r.npz"), result)


def test_what_is_no_finished_sweep_is_refused(blocks, folder, snapshot):
    sweep(CONSENSUS, {"h": [0.1]}, OBSERVE, out="whole.npz")
    blocks.interrupt(4, CONSENSUS, OVER, OBSERVE, out="r.npz")
    arrays = dict(np.load("whole.npz"))
    later = json.loads(arrays["dia.sweep"].item()) | {"version": 3, "releases": ["9.0"]}
    np.savez("later.npz", **arrays | {"dia.sweep": json.dumps(later)})
    np.savez("cut.npz", **arrays | {"s": arrays["s"][:, 1:]})
    np.savez("other.npz", s=[1])
    errors = []
    for path in "r.npz", next(folder.glob("*.partial")).name, "later.npz", "cut.npz", "other.npz", "m.dia":
        with pytest.raises(dia.InputError) as caught:
            dia.load_sweep(path)
        errors.append(str(caught.value))
    snapshot("\n".join(errors))


@pytest.mark.parametrize("done", [4, 16])
def test_an_interrupted_sweep_resumes_to_the_same_digits(done, blocks, folder, monkeypatch):
    plain = sweep(CONSENSUS, OVER, OBSERVE, ["seed"])
    (folder / "r.npz").write_text("an older result")
    blocks.interrupt(done, CONSENSUS, OVER, OBSERVE, ["seed"], out="r.npz")
    assert (folder / "r.npz").read_text() == "an older result"
    monkeypatch.setattr(plan, "_BLOCK_RUNS", 6)  # as on another computer
    resumed = sweep(CONSENSUS, OVER, OBSERVE, ["seed"], out="r.npz")
    close(resumed["s"], EXPECTED)
    assert np.array_equal(resumed["s"], plain["s"]) and blocks.runs == 24 - done
    assert np.array_equal(resumed.error("s"), plain.error("s")) and not list(folder.glob("*.partial"))
    again = sweep(CONSENSUS, OVER, OBSERVE, ["seed"], out="r.npz")
    assert np.array_equal(again["s"], plain["s"]) and blocks.runs == 24 - done


CHANGES = [
    {"model": dia.loads(CONSENSUS.replace("h, k", "h / 2, k"))},
    {"over": OVER | {"h": [0.1, 0.4]}},
    {"over": dict(reversed(OVER.items()))},
    {"observe": {"s": "2 * spread(μ)"}},
    {"observe": {"t": "spread(μ)"}},
    {"average": ["h"]},
    {"every": 2},
    {"map": "main^2"},
    {"map": ["main"]},
    {"map": ["main", "main^2"]},
    {"map": ["main^2", "main"]},
    {"average": ["seed", "step"]},
    {"average": ["seed", "step"], "from_step": 1},
    {"context": [[0, 1], [2, 3]]},
    {"context": dia.Measure([[0, 1], [2, 3]], weights=[1, 2])},
    {"dtype": "float32"},
    {"settings": Settings(rtol=1e-5)},
    {"settings": Settings(simplify=False)},
]


def fingerprint_with(change):
    request = {"model": dia.loads(CONSENSUS), "over": OVER, "observe": OBSERVE, "average": ["seed"], "every": 1}
    request |= {"map": "main", "context": None, "dtype": None, "settings": Settings()}
    return fingerprint(study_of(**request | change))


def test_all_that_decides_the_numbers_is_in_the_fingerprint():
    same = {"model": dia.loads(CONSENSUS), "settings": Settings("numpy", threads=1)}
    first, second, *others = map(fingerprint_with, ({}, same, *CHANGES))
    assert first == second and len({first, *others}) == 1 + len(CHANGES)


def test_a_request_keeps_the_fingerprint_that_the_first_release_gave_it():
    changes = {
        "be604434": {"context": dia.Measure([[0, 1], [2, 3]], weights=[1, 2])},
        "c8e35265": {"context": "sphere(n, d, seed=seed)"},
        "2deb48ca": {"model": dia.loads(CONSENSUS + "param b : R^2", b=np.float32([1, 2]))},
        "c3c89da9": {"map": "main^2", "every": 2, "dtype": "float32", "settings": Settings(rtol=1e-5, simplify=False)},
    }
    assert [fingerprint_with(change)[:8] for change in changes.values()] == list(changes)


def test_a_request_that_meant_something_else_to_the_first_release_has_another_fingerprint():
    change = {"context": "sphere(n, d, seed=seed)", "observe": {"s": "spread(context)"}}
    assert fingerprint_with(change)[:8] != "02961449"


@pytest.fixture
def upgraded(folder, monkeypatch):
    """The folder has what 0.1.0 stored, and a later release is running."""
    shutil.copytree(DATA / "0.1.0" / "sweeps", folder, dirs_exist_ok=True)
    monkeypatch.setattr(release, "version", lambda: "7.0")


def releases_of(path):
    with np.load(path) as file:
        return json.loads(file["dia.sweep"].item())["releases"]


def test_sweeps_of_version_2_open_and_resume_with_their_deviations(upgraded, blocks, folder):
    shutil.copytree(DATA / "0.2.0" / "sweeps", folder / "second")
    with pytest.warns(UserWarning, match="dia 0.2.0"):
        resumed = dia.sweep(dia.load("second/consensus.dia"), OVER, OBSERVE, ["seed"], out="second/interrupted.npz")
    assert blocks.runs == 8
    for result in resumed, dia.load_sweep("second/finished.npz"):
        close(result["s"], EXPECTED)
        close(result.std("s"), RUNS.std(0))


def test_a_sweep_that_the_first_release_finished_opens_whole(upgraded, blocks, folder):
    request = dia.load("consensus.dia", k=3), {"h": [0.1, 0.3, 1e200], "seed": range(4)}, OBSERVE, ["seed"]
    stored = (folder / "finished.npz").read_bytes()
    with pytest.warns(RuntimeWarning), pytest.warns(UserWarning, match="dia 0.1.0 made; force=True runs"):
        result = dia.sweep(*request, out="finished.npz")
    assert blocks.runs == 0 and (folder / "finished.npz").read_bytes() == stored
    expected = np.array([np.mean([spread(h, range(4), seed=seed) for seed in range(4)], 0) for h in (0.1, 0.3)])
    close(result["s"], np.array([*expected, [expected[0, 0], np.nan, np.nan, np.nan]]))
    assert result.survivors("s")[1].tolist() == [[4] * 4, [4] * 4, [4, 0, 0, 0]]
    assert [failure.values for failure in result.failures] == [{"h": 1e200, "seed": seed} for seed in range(4)]
    loaded = dia.load_sweep("finished.npz")
    assert_same(loaded, result)
    assert len(loaded.plot().axes[0].lines) == 3 and not loaded.plot().axes[0].collections
    with pytest.raises(dia.InputError, match="no deviations, since dia 0.1.0"):
        loaded.std("s")

    with pytest.warns(RuntimeWarning):
        close(dia.sweep(*request, out="finished.npz", backend="numpy", force=True)["s"], result["s"])
    assert blocks.runs == 12 and releases_of("finished.npz") == ["7.0"]


def test_a_sweep_that_the_first_release_began_resumes(upgraded, blocks, folder, capsys):
    line = "sweep consensus.dia --over h=0.1,0.3 --over n=4,6 --over seed=0..6 --average seed --observe s=spread(μ)"
    assert main([*line.split(), "--out", "interrupted.npz", "--backend", "numpy"]) == 0
    assert "dia 0.1.0 made; --force runs the sweep again, with dia 7.0" in capsys.readouterr().err
    close(np.load("interrupted.npz")["s"], EXPECTED)
    assert blocks.runs == 24 - 16 and not list(folder.glob("*.partial"))
    assert releases_of("interrupted.npz") == ["0.1.0", "7.0"]
    with pytest.raises(dia.InputError, match="no deviations"):  # not those of the last 8 runs
        dia.load_sweep("interrupted.npz").error("s")


def test_force_drops_the_runs_of_another_release_and_resumes_its_own(upgraded, blocks):
    request, options = (dia.load("consensus.dia"), OVER, OBSERVE, ["seed"]), {"backend": "numpy", "force": True}
    blocks.limit = 4
    with pytest.raises(KeyboardInterrupt):
        dia.sweep(*request, out="interrupted.npz", **options)
    close(dia.sweep(*request, out="interrupted.npz", **options)["s"], EXPECTED)
    assert blocks.runs == 24 and releases_of("interrupted.npz") == ["7.0"]


def test_another_sweep_starts_afresh_and_loses_nothing(blocks):
    request = {"source": CONSENSUS, "over": OVER, "observe": OBSERVE, "average": ["seed"], "out": "r.npz"}
    blocks.interrupt(8, **request)
    sweep(**request | {"observe": {"s": "2 * spread(μ)"}})
    assert blocks.runs == 24
    close(sweep(**request, force=True)["s"], EXPECTED)
    assert blocks.runs == 24 + 16


def test_imports_and_bound_values_are_part_of_a_sweep(folder):
    def final(shift, scale, force=False):
        (folder / "shift.dia").write_text(f"map shift = translate([{shift}])")
        model = dia.loads('import "shift.dia"\nparam a, b : R\nmap main = a * b * shift', b=scale)
        how = {"context": [0], "out": "r.npz", "backend": "numpy", "force": force}
        return dia.sweep(model, {"a": [1]}, {"m": "mean(μ)[0]"}, **how)["m"][0, -1]

    assert final(1, 1) == 1
    for shift, scale in (2, 1), (2, 3):
        with pytest.raises(dia.InputError, match="finished sweep that differs"):
            final(shift, scale)
        assert final(shift, scale, force=True) == shift * scale


def test_failures_are_kept_in_both_files(blocks):
    request = SQUARING, {"a": [1, 2, -1, 1, 1, 1]}, {"top": "max(y[0] for y in μ)"}, "a"
    blocks.interrupt(4, *request, out="r.npz")
    for _ in "resumed", "read back":
        with pytest.warns(RuntimeWarning, match="1 of 6 runs failed.*a = 2"):
            result = sweep(*request, out="r.npz")
        assert np.isnan(result["top"][-1]) and [part[-1] for part in result.survivors("top")] == [1, 5]
    assert blocks.runs == 2


def test_a_damaged_partial_file_is_named(blocks, folder):
    blocks.interrupt(4, CONSENSUS, OVER, OBSERVE, out="r.npz")
    (partial,) = folder.glob("r.npz.*.partial")
    partial.write_bytes(partial.read_bytes()[:-40])
    with pytest.raises(dia.InputError, match=f"can't resume from {partial.name}"):
        sweep(CONSENSUS, OVER, OBSERVE, out="r.npz")


def test_a_killed_command_resumes(folder, capsys):
    arguments = ["sweep", "m.dia", "--over", "seed=0..8", "--average", "seed", "--observe", "s=spread(μ)"]
    arguments += ["--out", "r.npz", "--backend", "numpy"]
    stalling = """
import sys, time
from dia.cli import main
from dia.sweeps import driver, plan, store
plan._BLOCK_RUNS, store._SECONDS_BETWEEN_SAVES, run_block = 3, 0, driver.run_block
driver.run_block = lambda sized, block: time.sleep(100) if block[0].start else run_block(sized, block)
main(sys.argv[1:])
"""
    with subprocess.Popen([sys.executable, "-c", stalling, *arguments]) as process:
        while not list(folder.glob("*.partial")) and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert main(arguments) == 0
    assert "resuming after 3 of 8 runs" in capsys.readouterr().err
    close(np.load("r.npz")["s"], np.mean([spread(0.1, range(6), seed=seed) for seed in range(8)], axis=0))


def command(*arguments):
    return main(["sweep", "m.dia", "--observe", "s=spread(μ)", "--backend", "numpy", *arguments])


@pytest.mark.parametrize(
    "text, values",
    [
        ("linspace(0, 0.5, 3)", [0, 0.25, 0.5]),
        ("-1..2", [-1, 0, 1]),
        ("k - 4 .. 2 * d - 1", [1, 2]),
        ("0..d", [0, 1]),
        ("0.1, 0.3", [0.1, 0.3]),
        ("[1 / 2^i for i in 1..3]", [0.5, 0.25]),
        ("h / 2", [0.05]),
        ("column.csv", [0.2, 0.4]),
        ("./row.txt", [0.3, 0.6]),
        ("values.npy", [0.7, 0.8]),
        ("values.npz", [0.9]),
    ],
)
def test_over_takes_expressions_ranges_and_files(text, values, folder):
    (folder / "column.csv").write_text("h\n0.2\n0.4\n")
    (folder / "row.txt").write_text("0.3 0.6\n")
    np.save("values.npy", [0.7, 0.8])
    np.savez("values.npz", other=[1, 2], h=[0.9])
    assert command("--over", f"h={text}", "--out", "r.npz") == 0
    close(np.load("r.npz")["s"], np.array([spread(h, range(6)) for h in values]))


def test_the_command_prints_saves_and_draws(folder, capsys):
    arguments = ["--over", "h=0.1,0.3", "--over", "seed=0..6", "--average", "seed", "--set", "n=4"]
    assert command(*arguments, "--out", "r.npz", "--plot", "p.png") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["12 runs, 6 frames, averaged over seed", "at step 5:"]
    close(np.loadtxt(lines[3:5])[:, :2], np.column_stack([[0.1, 0.3], EXPECTED[:, 0, -1]]), 1e-5)
    close(np.loadtxt(lines[3:5])[:, 2], sem(RUNS)[:, 0, -1], 0.05)
    assert lines[5:] == ["wrote r.npz", "wrote p.png"] and (folder / "p.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_reports_what_a_user_could_miss(folder, capsys, snapshot):
    arguments = ["--over", "h=0.5,1e200", "--over", "k=1,3", "--over", "seed=0..2", "--context", "[seed, seed + 2]"]
    assert command(*arguments, "--average", "seed") == 0
    snapshot("".join(capsys.readouterr()))
    assert command("--over", "h=1e200") == 1
    assert "every run failed" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments, status",
    [
        ("--over h=0..1.5", 1),
        ("--over h=0...5", 1),
        ("--over h=3..3", 1),
        ("--over h=0..1e15", 1),
        ("--over h=center", 1),
        ("--over h=nowhere.csv", 1),
        ("--over hh=1", 1),
        ("--over h", 2),
        ("--over h=1 --over h=2", 2),
        ("--over h=1 --set h=2", 2),
        ("--over k=1,2 --set h=1/k", 1),
        ("--over seed=1,2 --over h=mean(context)", 1),
        ("--over h=1 --out r.csv", 1),
        ("--map main --map main", 1),
        ("--map main --map mian", 1),
        ("--from 2", 1),
        ("--over k=3,9 --average step --from 4", 1),
        ("--average step --plot p.png", 1),
        ("--log s", 2),
        ("--log h --plot p.png", 1),
        ("--over h=-1,0 --log h --plot p.png", 1),
        ("--over h=1 --out nowhere/r.npz", 1),
        ("--over h=1,2 --over k=1,2 --over n=1,2 --plot p.png", 1),
    ],
)
def test_refusals(arguments, status, capsys, snapshot):
    assert command(*arguments.split()) == status
    output = capsys.readouterr()
    assert not output.out
    snapshot(output.err.splitlines()[-1] if status == 2 else output.err)
