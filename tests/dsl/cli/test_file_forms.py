"""FILE[…] wherever a command takes a file, and columns matched by name across files."""

import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from dia.cli import main

START = 1_700_000_000_000_000_000
FILES = {
    "m.dia": "param Q, K : R^2 = [0, 0]  memory m : P(R^2) = cloud([[0, 0]])  map main(μ, x) = x + Q + 2 * K - mean(m)",
    "towns.csv": "town,lon,lat,people,year\nAue,0,10,1,1990\nBonn,4,30,3,1980\n",
    "c.csv": "lon,lat\n0,10\n2,20\n",
    "swapped.csv": "lat,lon\n15,1\n",
    "other.csv": "lat,alt\n15,1\n",
    "times.csv": f"x,y,position\n0,0,{START}\n1,1,{START + 100}\n",
    "time.csv": f"t\n{START}\n{START + 100}\n",
    "points": "1,2\n",
}
TOWNS = "towns.csv[lon, lat, weight=people, position=year]"


@pytest.fixture
def dia(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text, encoding="utf-8")
    np.savez("k.npz", K=[7.0, 8])
    np.savez("raw.npz", X=[[0, 10], [4, 30]], w=[1, 3], note="made by hand")
    np.save("raw.npy", [[1, 0, 10], [3, 4, 30]])
    np.save("times.npy", [START, START + 100])

    def run(*arguments, status=0):
        found = main([*arguments, "--json"] if arguments[0] != "repl" else arguments)
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out if arguments[0] == "repl" else json.loads(out)

    return run


@pytest.mark.parametrize("form", [TOWNS, "raw.npz[X, weight=w]", "raw.npy[@2:@3, weight=@1]", "raw.npy[weight=@1]"])
def test_a_measure(dia, form):
    for result in dia("run", "m.dia", "--context", form), dia("eval", form):
        assert (result["points"], result["weights"]) == ([[0, 10], [4, 30]], [0.25, 0.75])
    result = dia("run", "m.dia", "--context", "[[0, 0]]", "--memory", f"m={form}")
    np.testing.assert_allclose(result["points"], [[-3, -25]])


def test_queries_and_their_positions(dia):
    result = dia("run", "m.dia", "--context", "c.csv", "--query", "towns.csv[lon, lat, position=year]")
    assert (result["query"], result["query_positions"]) == ([[0, 10], [4, 30]], [1990, 1980])
    result = dia("run", "m.dia", "--context", "c.csv", "--query", "c.csv", "--query-positions", "towns.csv[people]")
    assert result["query_positions"] == [1, 3]


@pytest.mark.parametrize(
    ("flag", "value", "point"),
    [
        ("--set", "Q=towns.csv[people]", [1, 3]),
        ("--set", "Q=k.npz[K]", [7, 8]),
        ("--set", "K=k.npz", [14, 16]),
        ("--params", "k.npz[Q=K]", [7, 8]),
        ("--params", "raw.npz[K=w]", [2, 6]),
    ],
)
def test_params(dia, flag, value, point):
    assert dia("run", "m.dia", "--context", "[[0, 0]]", flag, value)["points"] == [point]


def test_a_sweep(dia):
    Path("s.dia").write_text("param h = 1  memory m : P(R^2)  map main(μ, x) = h * (x - mean(m))", encoding="utf-8")
    flags = ["--over", "h=towns.csv[people]", "--context", TOWNS, "--memory", "m=swapped.csv"]
    assert main(["sweep", "s.dia", *flags, "--observe", "lat=mean(μ)[1]", "--out", "s.npz"]) == 0
    with np.load("s.npz") as stored:
        (lat,) = (stored[name] for name in stored if name == "lat" or name.endswith(("/lat", ".lat")))
    np.testing.assert_allclose(lat[:, -1], [10, 30])


def test_the_repl(dia, monkeypatch):
    script = f':load a {TOWNS}\n:load b "swapped.csv[lat, lon]"\nmean(a) - mean(b)\nmean(b)\n'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(script.encode())))
    assert dia("repl").endswith("[2, 10] : R^2\n[15, 1] : R^2\n")


def test_columns_are_matched_by_name(dia):
    run = ["run", "m.dia", "--context", "c.csv"]
    assert dia(*run, "--query", "swapped.csv", "--dtype", "float32")["query"] == [[1, 15]]
    assert dia(*run, "--memory", "m=swapped.csv")["points"] == [[-1, -5], [1, 5]]
    assert "FILE[lat, alt]" in dia(*run, "--query", "other.csv", status=1)
    assert dia(*run, "--query", "other.csv[lat, alt]")["query"] == [[15, 1]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--context c.csv --set Q=k.npz", 'to take K: "k.npz[K]"'),
        ("--context points", "rename it to points.csv"),
        ("--context ./points", "rename it to points.csv"),
        ("--context c.csv --set Q=points", "rename it to points.csv"),
        ("--context book.xlsx[x]", "save it as CSV"),
        ("--context times.csv", "one number"),
        ("--context c.csv --query times.csv", "one number"),
        ("--context c.csv --query c.csv --query-positions times.npy", "one number"),
        ("--context c.csv --query c.csv --query-positions time.csv", "one number"),
    ],
)
def test_refusals(dia, flags, words):
    assert words in dia("run", "m.dia", *flags.split(), status=1)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_sound_archive_is_not_called_damaged(dia, compression):
    np.savez("a.npz", note={"by": "hand"})
    with zipfile.ZipFile("a.npz", "a", compression) as archive:
        archive.writestr("README.txt", "zeros")
        with archive.open("X.npy", "w") as member:
            np.save(member, np.zeros((200_000, 2)))
    assert dia("eval", "mean(a) + 1", "--set", "a=a.npz") == [1, 1]
