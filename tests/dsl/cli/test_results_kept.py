"""No command loses a file or a result: not to a full disk, a signal or a careless name."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import dia as api
from dia.cli import main

MODEL = """
import "lib.dia"
param a = [0, 0]
memory m : P(R^2) = cloud([[0, 0]])
let context = cloud([[1, 2], [3, 4]])
map main = translate(h * a + mean(m) + h)
"""
SWEEP = "sweep m.dia --observe s=mean(μ)[0] --backend numpy"


@pytest.fixture
def dia(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("lib.dia").write_text("param h = 1")
    Path("m.dia").write_text(MODEL)

    def run(line, status=0):
        found, (out, err) = main(line.split()), capsys.readouterr()
        assert (found, "dia itself failed" in err) == (status, False), err
        return out + err

    return run


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@contextmanager
def room_for(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "line",
    [
        *[f"run m.dia --context gaussian(100,2) --out r.{ending}" for ending in ("npy", "npz", "csv", "tsv")],
        *[f"run m.dia --plot r.{ending}" for ending in ("png", "svg", "pdf", "gif")],
        f"{SWEEP} --over h=0..200 --force --out r.npz",
    ],
)
def test_a_disk_that_fills_at_the_last_bytes_leaves_the_old_file(dia, line):
    dia(line)
    name = line.split()[-1]
    size = Path(name).stat().st_size
    Path(name).write_text("old")
    before = folder()
    with room_for(size - 20):
        printed = dia(line, 1)
    assert f"can't write {name}: file too large" in printed
    assert "wrote" not in printed
    assert {name: held for name, held in folder().items() if not name.endswith(".partial")} == before


def test_a_result_and_its_queries_are_replaced_together_or_not_at_all(dia):
    dia("run m.dia --query [1,1] --out r.npy")
    before = folder()
    with room_for(1000):
        dia("run m.dia --set h=5 --query zeros(100,2) --out r.npy", 1)
    assert folder() == before


def test_the_numbers_are_saved_and_printed_before_the_picture_is_drawn(dia, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("dia.pictures.scene.draw_film", fail)
    printed = dia("run m.dia --out r.npy --plot p.png --json", 1)
    assert np.load("r.npy").tolist() == json.loads(printed.splitlines()[0])["points"] == [[2, 3], [4, 5]]


@pytest.mark.parametrize("line", ["run m.dia --query [1,1] --out r.npy", f"{SWEEP} --over h=1,2 --out r.npz"])
def test_a_file_that_cant_be_replaced_at_the_end_leaves_the_new_one_beside_it(dia, monkeypatch, line):
    name, replace = line.split()[-1], Path.replace

    def held_open(draft, target):
        if target.name == name:
            raise PermissionError(13, "The file is in use")
        return replace(draft, target)

    Path(name).write_text("old")
    monkeypatch.setattr(Path, "replace", held_open)
    printed = dia(line, 1)
    kept = name.replace("r.", "r.new-1.")
    assert "the file is in use" in printed
    assert kept in printed
    assert Path(name).read_text() == "old"
    assert not list(Path().glob(".dia-*"))
    if name == "r.npy":
        assert (np.load(kept).tolist(), np.load("r.query.new-1.npy").tolist()) == ([[2, 3], [4, 5]], [2, 2])
    else:
        assert np.load(kept)["s"].tolist() == [[2, 3], [2, 4]]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize(
    ("name", "call"),
    [("SIGTERM", "main(['run', 'm.dia', '--out', 'r.csv'])"), ("SIGHUP", "write_state('r.csv', State([1]))")],
)
def test_a_signal_during_a_write_leaves_no_draft(dia, name, call):
    Path("r.csv").write_text("old")
    before = folder()
    script = (
        "import os, signal; from dia import State; from dia.cli import main; from dia.files import write_state\n"
        f"signal.signal(signal.{name}, signal.SIG_DFL)\n"
        f"os.fsync = lambda _: signal.raise_signal(signal.{name})\n{call}"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -getattr(signal, name)
    assert folder() == before


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("run m.dia --params p.npz --out p.npz", "--params p.npz"),
        ("run m.dia --set a=p.npz --out ./p.npz", "--set p.npz"),
        ("run m.dia --memory m=q.csv --out q.csv", "--memory q.csv"),
        ("run m.dia --query q.csv --out link.csv", "--query q.csv"),
        ("run m.dia --query link.csv --out hard.csv", "--query link.csv"),
        ("run m.dia --query [1,1] --query-positions s.npy --out s.npy", "--query-positions s.npy"),
        ("run m.dia --query r.query.csv --out r.csv", "--query r.query.csv"),
        ("run m.dia --context q.csv --memory m=q.csv --out q.csv", "--memory q.csv"),
        ("run m.dia --out lib.csv", "lib.dia"),
        ("run m.dia --plot m.svg", "m.dia"),
        ("run m.dia --context towns.csv --out towns.csv", "names"),
        ("run m.dia --context q.csv[y,x] --out q.csv", "columns"),
        ("run m.dia --query towns.csv[lon,lat] --out towns.csv", "--query towns.csv[lon,lat]"),
        ("run m.dia --context noted.csv --out noted.csv", "remarks"),
        ("run m.dia --context more.npz --out more.npz", "arrays"),
        ("run m.dia --context state.npz --query [0,0] --out state.npz", "its query"),
        (f"{SWEEP} --over h=1,2 --params p.npz --out p.npz", "--params p.npz"),
        (f"{SWEEP} --over h=h.npz --out h.npz", "--over h.npz"),
        (f"{SWEEP} --over h=1,2 --context state.npz --out state.npz", "--context state.npz"),
    ],
)
def test_an_input_is_replaced_only_by_force(dia, line, named):
    np.savez("p.npz", a=[1.0, 2])
    np.savez("h.npz", h=[1.0, 2])
    np.savez("more.npz", points=np.eye(2), labels=[7, 8])
    np.savez("state.npz", points=np.eye(2), query=[5, 5])
    np.save("s.npy", [3.0])
    Path("towns.csv").write_text("lon,lat\n12.7,50.6\n7.1,50.7\n")
    Path("noted.csv").write_text("# from the survey\nx,y\n12.7,50.6\n")
    for name in "q.csv", "r.query.csv" if "r.query" in line else "q.csv":
        Path(name).write_text("x,y\n10,20\n")
    for link, target in {"link.csv": "q.csv", "lib.csv": "lib.dia", "m.svg": "m.dia"}.items():
        os.symlink(target, link)
    os.link("q.csv", "hard.csv")
    before = folder()
    printed = dia(line, 1)
    assert named in printed
    assert "--force" in printed
    assert folder() == before
    dia(f"{line} --force")
    assert folder() != before


@pytest.mark.parametrize("ending", ["npz", "npy", "csv", "tsv"])
def test_a_run_continues_from_its_own_result(dia, ending):
    dia(f"run m.dia --query [1,1] --out r.{ending}")
    flags = f"--context r.{ending}" + f" --query r.query.{ending}" * (ending != "npz")
    dia(f"run m.dia {flags} --out r.{ending}")
    result = json.loads(dia(f"run m.dia {flags} --map id --json"))
    assert (result["points"], np.ravel(result["query"]).tolist()) == ([[3, 4], [5, 6]], [3, 3])


def test_a_bare_table_may_be_moved_in_place(dia):
    Path("c.csv").write_bytes(b"\xef\xbb\xbfx,y,weight\r\n1,2,1\r\n3,-4e0,3\r\n")
    dia("run m.dia --context c.csv --out c.csv")
    assert Path("c.csv").read_text() == "x0,x1,weight\n2.0,3.0,0.25\n4.0,-3.0,0.75\n"


def test_a_finished_sweep_is_replaced_only_by_force(dia):
    dia(f"{SWEEP} --over h=1,2,3 --out s.npz")
    before = folder()
    for line in "run m.dia --out s.npz", f"{SWEEP} --over h=1,2 --out s.npz":
        assert "finished sweep" in dia(line, 1)
    with pytest.raises(api.InputError, match="force=True"):
        api.sweep(api.load("m.dia"), {"h": [1]}, {"s": "1"}, out="s.npz")
    assert folder() == before
    dia(f"{SWEEP} --over h=1,2 --out s.npz --force")
    assert np.load("s.npz")["h"].tolist() == [1, 2]


@pytest.mark.parametrize(("flags", "stale"), [("", "r.query.csv"), ("--query [1,1]", "r.query_positions.csv")])
def test_old_queries_are_not_left_to_pass_for_a_new_results(dia, flags, stale):
    dia("run m.dia --query [1,1] --query-positions 3 --out r.csv")
    before = folder()
    assert stale in dia(f"run m.dia {flags} --out r.csv", 1)
    assert folder() == before
    dia(f"run m.dia {flags} --out r.csv --force")
    assert not Path(stale).exists()
    assert Path(stale.replace(".csv", ".old-1.csv")).read_bytes() == before[stale]


@pytest.mark.parametrize(
    "line",
    [
        "run m.dia --out a.csv --out=b.csv",
        "run m.dia --context [1] --json --context [2]",
        "run m.dia --set h=1 --set h=2",
        "run m.dia --set m=[[1,1]] --memory m=[[2,2]]",
        "check m.dia --set h=1 --set h=2",
        "show m.dia --map id --map center",
        "eval a --set a=1 --set a=2",
        "eval h --file m.dia --file lib.dia",
        "repl --threads 1 --threads 2",
        f"{SWEEP} --over h=1,2 --every 1 --every 2",
    ],
)
def test_one_value_is_given_once(dia, line):
    assert "more than once" in dia(line, 2)
