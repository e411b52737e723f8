"""A value from outside reaches all that reads its name, or is refused."""

import json
from pathlib import Path

import numpy as np
import pytest

import dia
from dia.cli import main

MODEL = """
param k = 10
param h = 1 / k
param a = 0
let context = cloud([0, 2])
let middle = mean(context)[0]
param seed = 0
dim n = 2
map main = translate([a])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.dia").write_text(MODEL, encoding="utf-8")
    Path("c.csv").write_text("x\n100\n102\n")


@pytest.fixture
def run(capsys):
    def result(flags, source=MODEL, status=0):
        Path("m.dia").write_text(source, encoding="utf-8")
        found, (out, err) = main(["run", "m.dia", "--json", *flags.split()]), capsys.readouterr()
        assert found == status, err
        return err if status else json.loads(out)

    return result


@pytest.mark.parametrize(
    ("flags", "shift"),
    [
        ("--set a=1/k --set k=100", 0.01),
        ("--set a=h --set k=100", 0.01),
        ("--set a=h --set h=2*h --set k=100", 0.02),
        ("--set a=k --set k=2*h --set h=4", 8),
        ("--set a=middle --context [100,102]", 101),
        ("--set a=middle --context [n,n] --set n=7", 7),
        ("--set a=query[0] --query [middle] --context c.csv", 101),
    ],
)
def test_a_set_reads_the_other_flags_in_any_order(run, flags, shift):
    assert run(f"{flags} --observe a", MODEL + "let query = [0]")["observed"]["a"] == [shift, shift]


def test_sets_that_read_each_other_are_refused(run):
    assert "depend on each other" in run("--set a=k --set k=a", status=1)


@pytest.mark.parametrize("context", ["c.csv", "[100,102]", "push(translate([100]),context)"])
def test_a_given_context_is_the_context_everywhere(run, context):
    source = MODEL + "let query = [middle + 5]"
    result = run(f"--context {context} --map translate([-middle]) --observe w=wasserstein(μ,context)", source)
    assert (result["points"], result["query"], result["observed"]["w"]) == ([[-1], [1]], [5], [0, 101])


def test_a_context_that_the_file_writes_as_an_array_stays_one(run):
    assert run("--context c.csv", "let context = [0, 2]  map main = translate([-context[1]])")["points"] == [[-2], [0]]


def test_a_context_is_known_by_its_name_where_the_file_has_none(run):
    assert run("--context c.csv --observe m=mean(context)[0]", "map main = center")["observed"]["m"] == [101, 101]


def test_a_given_query_is_the_query_everywhere(run):
    result = run("--query [5]", "let query = [1]  let context = cloud([query, -query])  map main = translate(query)")
    assert (result["points"], result["query"]) == ([[10], [0]], [10])


def test_what_a_run_doesnt_read_may_stay_with_the_files_context(run):
    source = "let context = cloud([[0, 0]])  let off = mean(context) - [1, 2]  map main = center"
    assert run("--context [[1,2,3]]", source)["points"] == [[0, 0, 0]]


@pytest.mark.parametrize(
    ("context", "middles"),
    [
        ([100, 102], [101, 101]),
        ("[100 + a, 102 + a]", [102, 103]),
        ("push(translate([a + seed]), context)", [2, 3]),
    ],
)
def test_a_sweeps_context_is_the_context_everywhere(context, middles):
    observe = {"m": "middle", "w": "mean(μ)[0] - mean(context)[0]"}
    result = dia.sweep(dia.loads(MODEL), {"a": [1, 2]}, observe, context=context, backend="numpy")
    assert (result["m"][:, 0].tolist(), result["w"].tolist()) == (middles, [[0, 1], [0, 2]])


def test_a_sweeps_flags_read_its_context(capsys):
    command = "sweep m.dia --backend numpy --out s.npz --observe m=mean(μ)[0]+h"
    assert main(f"{command} --context c.csv --over a=middle,0 --set h=middle".split()) == 0
    assert np.load("s.npz")["m"][:, -1].tolist() == [303, 202]
    assert main(f"{command} --context [seed] --over seed=0,1 --set h=middle".split()) == 1
    assert "depends on seed, which is swept" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "name", "how"),
    [
        (MODEL, "seed", {}),
        (MODEL, "n", {}),
        (MODEL + "let other = push(center^k, context)", "k", {}),
        ("dim n = 2  let context = zeros(n)  map main = center", "n", {"context": [1, 2]}),
        ("param s = 0  let context = gaussian(3, 1, seed=s)  map main = center", "s", {"context": "[1, 2]"}),
    ],
)
def test_a_sweep_over_a_name_that_nothing_reads_is_refused(source, name, how):
    with pytest.raises(dia.InputError, match=f"nothing that is run or observed reads {name}"):
        dia.sweep(dia.loads(source), {name: [2, 3]}, {"m": "mean(μ)[0]"}, backend="numpy", **how)


def test_a_param_of_two_imports_is_ambiguous(run):
    Path("a.dia").write_text("param b = 9  map f = x => b * x")
    Path("b.dia").write_text("param b = 5  map g = x => b * x")
    Path("c.dia").write_text('import "a.dia"  map g = x => b * x')
    source = 'import "a.dia"  import "b.dia"  map main = f <> g  let context = cloud([1])'
    assert run("", source)["points"] == [[45]]
    printed = run("--set b=1", source, status=1)
    assert all(words in printed for words in ("declared twice", "a.dia:1:7", "b.dia:1:7"))
    with pytest.raises(dia.InputError, match="declared twice"):
        dia.sweep(dia.loads(source), {"b": [1, 2]}, {"m": "mean(μ)[0]"})
    assert run("--set b=2", source.replace("b.dia", "c.dia"))["points"] == [[4]]


def test_a_keyword_of_eval_never_passes_for_a_change_of_the_model():
    model = dia.loads(MODEL)
    for text, values in ("main", {"a": 6}), ("2 * n", {"n": 3}), ("middle", {"context": [[1]]}):
        with pytest.raises(dia.InputError, match="bind"):
            model.eval(text, **values)
    assert model.eval("mean(push(main, context))[0] + c", context=dia.Measure([4, 6]), c=1) == 6


def test_a_models_arrays_are_read_only_and_keep_their_precision():
    weights = np.array([0.1, 0.2], np.float32)
    model = dia.loads("param W : R^2  let V = 2 * W", W=weights)
    assert (model["W"].dtype, model["W"].tolist()) == (np.float32, weights.tolist())
    for name in "WV":
        with pytest.raises(ValueError, match="read-only"):
            model[name][0] = 1
