"""The commands, their flags and their exit statuses."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from dia.cli import main

DIA = Path(sys.executable).with_name("dia")
POINTS = np.array([[0.0, 0], [2, 0], [4, 6]])
MEAN = np.array([2.0, 2])
MODEL = """
dim d = 2
param h = 0.5
param a : R^d = zeros(d)
map main : R^d ~> R^d = translate(a) ◇ flow(attract, h, 2)
let context = cloud([[0, 0], [2, 0], [4, 6]])
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def dia(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.dia").write_text(MODEL, encoding="utf-8")

    def run(*arguments):
        result = Result(main(arguments), *capsys.readouterr())
        assert "dia itself failed" not in result.err
        return result

    return run


def shrunk(points, factor=0.25):
    return MEAN + factor * (np.asarray(points) - MEAN)


def test_run_moves_the_files_context(dia, snapshot):
    result = json.loads(dia("run", "m.dia", "--json").out)
    assert list(result) == ["type", "points", "weights", "positions"]
    assert result["type"] == "R^2 ~> R^2"
    assert np.allclose(result["points"], shrunk(POINTS))
    assert (result["weights"], result["positions"]) == ([1 / 3] * 3, [0, 1, 2])
    snapshot(dia("run", "m.dia", "--query", "[6, 6]").out)


@pytest.mark.parametrize(
    "flags",
    [
        ["--set", "h=0.25", "--set", "a=[1, 2]"],
        ["--set", "h = 1 / 4", "--set", "a=linspace(1, 8 * h, d)"],
        ["--set", "h=h.txt", "--set", "a=a.csv"],
        ["--params", "p.npz"],
        ["--params", "p.safetensors", "--set", "h=0.25"],
        ["--params", "p.npz", "--backend", "native", "--threads", "1", "--no-simplify"],
    ],
)
def test_values_are_set_from_expressions_and_files(dia, flags):
    Path("h.txt").write_text("0.25")
    Path("a.csv").write_text("1.0\n2.0\n")
    np.savez("p.npz", h=0.25, a=[1, 2])
    save_file({"h": np.array(9.0), "a": np.array([1.0, 2])}, "p.safetensors")
    result = json.loads(dia("run", "m.dia", "--json", *flags).out)
    assert np.allclose(result["points"], shrunk(POINTS, 0.75**2) + np.array([1, 2]))


def test_a_result_reads_back_as_a_context_with_its_query(dia):
    assert dia("run", "m.dia", "--query", "[6, 6]", "--out", "r.npz").status == 0
    result = json.loads(dia("run", "m.dia", "--context", "r.npz", "--json").out)
    assert np.allclose(result["points"], shrunk(POINTS, 1 / 16))
    assert np.allclose(result["query"], shrunk([6, 6], 1 / 16))


def test_dtype_chooses_the_precision(dia):
    dia("run", "m.dia", "--dtype", "float32", "--out", "single.npy")
    dia("run", "m.dia", "--context", "single.npy", "--out", "kept.npy")
    dia("run", "m.dia", "--context", "single.npy", "--dtype", "float64", "--out", "double.npy")
    assert [np.load(f"{name}.npy").dtype.itemsize for name in ("single", "kept", "double")] == [4, 4, 8]


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("let query = [[9], [9]]\nlet query_positions = [0, 1.5]", []),
        ("", ["--query", "[9, 9]", "--query-positions", "[0, 1.5]"]),
        ("let query = [1]\nlet query_positions = 2", ["--query", "q.csv"]),
    ],
)
def test_queries_come_with_their_positions(dia, source, flags):
    Path("c.dia").write_text(f"map main = causal(center)\n{source}")
    Path("q.csv").write_text("x,position\n9,0\n9,1.5\n")
    assert json.loads(dia("run", "c.dia", "--context", "[1, 3, 50]", "--json", *flags).out)["query"] == [[8], [7]]


def test_a_files_query_positions_belong_to_its_own_query(dia):
    Path("c.dia").write_text("map main = causal(center)\nlet query = [1]\nlet query_positions = 2")
    assert "--query-positions" in dia("run", "c.dia", "--context", "[1, 3]", "--query", "9").err


def test_a_memory_is_read_and_drawn(dia):
    Path("c.dia").write_text("memory source : P(R^2)\nmap main = cross(center, source)")
    Path("s.csv").write_text("x,y,weight\n0,0,3\n4,8,1\n")
    result = dia("run", "c.dia", "--context", "[[1, 1]]", "--memory", "source=s.csv", "--json", "--plot", "p.png")
    assert json.loads(result.out)["points"] == [[0, -1]]
    assert (np.asarray(Image.open("p.png").convert("RGB")) == [0xE6, 0x9F, 0]).all(axis=-1).any()  # a memory's colour


def test_observe_gives_a_value_at_each_frame(dia, snapshot):
    flags = ["--map", "flow(attract, h, 3)", "--observe", "v=cov(μ)[0, 0]", "--observe", "mean(mu)"]
    result = json.loads(dia("run", "m.dia", *flags, "--json", "--every", "2").out)
    assert result["steps"] == [0, 2, 3]
    assert np.allclose(result["observed"]["v"], 8 / 3 * 0.25 ** np.array([0, 2, 3]))
    assert np.allclose(result["observed"]["mean(mu)"], MEAN)
    snapshot(dia("run", "m.dia", *flags).out)


def test_a_long_table_of_observations_is_thinned_unless_every_is_given(dia):
    flags = ["run", "m.dia", "--map", "id^25", "--observe", "one=1"]
    for more, steps in ([], [*range(0, 25, 2), 25]), (["--every", "1"], range(26)):
        assert dia(*flags, *more).out.partition("one\n")[2].split()[::2] == list(map(str, steps))


def test_show_gives_the_state_and_the_cost_of_each_stage(dia):
    Path("s.dia").write_text(
        "memory m : P(R^2)\nmap pull(μ, x) = mean(y for y in μ softmax dot(x, y))\n"
        "map three(μ, x) = mean(mean(sin(x + y * z) for z in μ) for y in μ)\n"
        "map main = three ◇ cross(pull, m) ◇ causal(pull)^5 ◇ center",
        encoding="utf-8",
    )
    lines = [" ".join(line.split()) for line in dia("show", "s.dia", "--no-simplify").out.splitlines()]
    assert lines[1].startswith("state cross with positions")
    costs = [line[5:] for line in lines if line.startswith("cost")]
    assert costs == ["O(n)", "O(n²) for each of 5 steps", "O(n·|m|)", "O(n³)"]
    assert any(line.startswith("native kernel") for line in lines)
    assert "native kernel" not in dia("show", "s.dia", "--backend", "numpy").out


def test_check_goes_through_every_file_and_fails_if_one_does(dia):
    Path("true.dia").write_text("map f = center\nassert f <> f == f")
    Path("false.dia").write_text("assert center == id")
    Path("broken.dia").write_text("map f = centre")
    assert dia("check", "m.dia") == (0, "main : R^2 ~> R^2\n", "")
    assert dia("check", "true.dia").status == 0
    assert dia("check", "false.dia", "true.dia").status == 1
    status, out, err = dia("check", "broken.dia", "true.dia")
    assert (status, "f : R^d ~> R^d" in out, "did you mean center" in err) == (1, True, True)


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        (["1 + 1"], "2"),
        (["-2^2"], "-4"),
        (["1 / 3"], "0.333333333333333"),
        (["eye(2)"], "[[1, 0],\n [0, 1]]"),
        (["1 < 2"], "true"),
        (["center <> translate([1, 2])"], "center <> translate([1, 2]) : R^2 ~> R^2"),
        (["a * b", "--set", "a=[1, 2]", "--set", "b=sum(a)"], "[3, 6]"),
        (["mean(push(main, context))", "--file", "m.dia", "--set", "a=[1, 0]"], "[3, 2]"),
        (["[0.1 + 0.2]", "--json"], f"[{0.1 + 0.2}]"),
    ],
)
def test_eval_prints_one_value(dia, arguments, printed):
    assert dia("eval", *arguments) == (0, printed + "\n", "")


def test_eval_takes_an_expression_that_starts_with_a_minus(dia):
    for arguments in ["-1"], ["--json", "-1"], ["--", "-1"], ["-2*h", "--file", "m.dia"], ["--set", "h=1", "-h^2"]:
        assert float(dia("eval", *arguments).out) == -1
    assert dia("eval", "-tanh(1) == -tanh(1)").out == "true\n"
    assert dia("eval", "-h").out.startswith("Usage: dia eval")
    assert "--json" in dia("eval", "--jsn", "-1").err
    assert "--threads" in dia("eval", "--threads", "-1", "1").err


def test_a_pattern_of_models_is_expanded_as_no_windows_shell_does_it(dia):
    Path("[old]").mkdir()
    for name in ["[old]/a.dia", "[old]/b.dia", "2 and 3"]:
        Path(name).write_text("map main = center")
    for pattern in ["[old]/*.dia", "[old]/?.dia", "[old]/*"]:
        assert dia("check", pattern) == dia("check", *[str(Path("[old]", name)) for name in ["a.dia", "b.dia"]])
    assert dia("run", "*.dia") == dia("run", "m.dia")
    assert "can't read none*.dia" in dia("check", "none*.dia").err
    assert dia("eval", "2*3", "--json").out == "6.0\n"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.translate(str.maketrans({"μ": "\u00b5", "-": "−", "◇": "⋄", "R": "ℝ", "x": "𝑥"})),
    ],
)
def test_a_model_runs_as_it_is_saved_or_pasted(dia, saved):
    source = "map f(μ, x) : R^2 ~> R^2 = x - mean(μ)\nmap main = (x => -x) ◇ f\n"
    Path("p.dia").write_bytes(saved(source).encode())
    assert json.loads(dia("run", "p.dia", "--context", "[[0, 0], [2, 4]]", "--json").out)["points"] == [
        [1, 2],
        [-1, -2],
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run", "missing.dia"], 1, "no such file"),
        (["run", "m.dia", "--context", "missing.csv"], 1, "no such file"),
        (["run", "m.dia", "--context", "gaussian(4, 3)"], 1, "R^3"),
        (["run", "m.dia", "--context", "center"], 1, "must be numbers"),
        (["run", "m.dia", "--set", "hh=1"], 1, "did you mean h"),
        (["run", "m.dia", "--memory", "h=1"], 1, "no memory"),
        (["run", "m.dia", "--map", "h"], 1, "map"),
        (["run", "m.dia", "--map", "x => log(x)"], 1, "no finite value"),
        (["run", "m.dia", "--observe", "m=μ"], 1, "a number or an array"),
        (["run", "m.dia", "--out", "r.xlsx"], 1, "must end in"),
        (["run", "m.dia", "--plot", "nowhere/p.png"], 1, "no folder"),
        (["run", "m.dia", "--context", "[[1e300, 0]]", "--dtype", "float32"], 1, "float32"),
        (["eval", "1 +"], 1, "expected an expression"),
        (["run", "m.dia", "--query", "1,0"], 1, "write a vector as"),
        (["run"], 2, "FILE"),
        (["m.dia"], 2, "dia run FILE"),
        (["run", "m.dia", "--set", "h"], 2, "NAME=VALUE"),
        (["run", "m.dia", "--backend", "gpu"], 2, "gpu"),
        (["run", "m.dia", "--threads", "0"], 2, "--threads"),
        (["run", "m.dia", "--rtol", "2"], 2, "rtol"),
        (["run", "m.dia", "--max-step", "0"], 2, "max_step must be above 0"),
        (["run", "m.dia", "--plto", "p.png"], 2, "--plot"),
        (["rn", "m.dia"], 2, "run"),
    ],
)
def test_a_failure_has_its_status_and_names_its_cause(dia, arguments, status, cause):
    result = dia(*arguments)
    assert (result.status, result.out) == (status, "")
    assert cause in result.err


def test_a_failed_run_leaves_the_old_result(dia):
    Path("r.csv").write_text("old")
    assert dia("run", "m.dia", "--map", "x => log(x)", "--out", "r.csv", "--plot", "p.png").status == 1
    assert sorted(os.listdir()) == ["m.dia", "r.csv"]
    assert Path("r.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 1, "memory"), (KeyError("k"), 1, "this is a bug")],
)
def test_no_traceback_reaches_a_user(monkeypatch, capsys, error, status, words):
    def fail(*_):
        raise error

    monkeypatch.setattr("dia.cli.answers.evaluated", fail)
    for arguments in ["eval", "1"], ["eval", "1", "--json"]:
        assert main(arguments) == status
        printed = capsys.readouterr().err
        assert words in printed
        assert "Traceback" not in printed


def test_a_closed_pipe_ends_the_command_quietly():
    command = [DIA, "eval", "randn(300, 300)", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_symbols_are_spelt_out_where_the_terminal_lacks_them(monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    assert main(["eval", "id ◇ ((μ, x) => x)"]) == 0
    assert stream.buffer.getvalue().startswith(b"id <> ((mu, x) => x) : ")


def test_a_small_command_imports_no_heavy_library():
    script = "import sys; from dia.cli import main; main(['eval', '1 + 1']); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"llvmlite", "matplotlib", "pandas", "prompt_toolkit", "rich", "scipy", "typeguard", "typer"}
