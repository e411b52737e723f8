"""Asserts and `dia.equal`: what is proved, tested and refuted, and that a counterexample shows what it says."""

import pickle

import numpy as np
import pytest

import dia
from dia.api.model import extended
from dia.check import statements
from dia.syntax.parser import source_of
from test_conformance import cases, runner

PREAMBLE = """
dim d
param a, b : R^d
param A, B : R^(d, d)
param h, k : R
memory ν : P(R^d)
map shift = translate(a)
map f = attn(A, A, B)
"""


def verdict_on(claim):
    (verdict,) = dia.loads(f"{PREAMBLE}assert {claim}").check()
    return verdict


@cases("laws")
def test_conformance(case):
    runner.check(case, {})


@pytest.mark.parametrize(
    "claim",
    [
        "flow(attract, h, k) == ((μ, x) => mean(μ) + (1 - h)^k * (x - mean(μ)))",
        "evolve(attract, h) == ((μ, x) => mean(μ) + exp(-h) * (x - mean(μ)))",
        "linear(A) ◇ linear(B) == linear(A @ B)",
        "center ◇ linear(A) == linear(A) ◇ center",
        "f^2 == f ◇ f",
        (
            "((μ, x) => mean(exp(dot(x, y)) * y for y in μ) / mean(exp(dot(y, x)) for y in μ) + 0 * x)"
            " == ((μ, x) => mean(exp(dot(x, y)) * y for y in μ) / mean(exp(dot(y, x)) for y in μ))"
        ),
        "cross(center, ν) == (x => x - mean(ν))",
        "center == center ◇ center == center^3",
        "(x => 0.1 * x + 0.2 * x) == (x => 0.3 * x)",
        "center ◇ translate(sqrt(2) * a) == center",
        "flow(attract, 0.1, 30) == flow(attract, 0.1, 20) ◇ flow(attract, 0.1, 10)",
        "let g = x => 2 * x in (g ◇ g == 4 * id and g == id + id)",
    ],
)
def test_proved(claim):
    verdict = verdict_on(claim)
    assert (verdict.status, verdict.holds, verdict.counterexample) == ("proved", True, None)


@pytest.mark.parametrize(
    "claim",
    [
        "flow(x => relu(h) * x, 1, 3 + h / 2) == flow(x => h * x, 1, 3 + h / 2)",  # -1 is refused, and -4 isn't
        "(if h >= 0 then center^h else (x => relu(h) * x)) == (if h >= 0 then center^h else (x => h * x))",
        "(x => x * (1 + 1e-17)) == id",  # float64 makes 1 of the factor
        "flow(x => 1e-20 * x, 1, 1e15) == id",
        "flow(attract, 0.25, 1e6) == flow(attract, 0.26, 1e6)",  # both powers underflow
        "(x => x + (if d == e then sum(a + c) else sum(a))) == (x => x + (if d == e then sum(a) else sum(a)))",
        "(x => [len(x[:2 * k])]) == (x => [len(concat(x[:k], x[:k]))])",  # for k < 0
    ],
)
def test_what_is_false_is_not_proved(claim):
    (verdict,) = dia.loads(f"{PREAMBLE}dim e\nparam c : R^e\nassert {claim}").check()
    assert verdict.status != "proved"


@pytest.mark.parametrize(
    "claim",
    [
        "causal(center)^k ◇ causal(center) == causal(center)^(k + 1)",
        "log ◇ exp == id",  # one side overflows on large points
        "normalize ◇ normalize == normalize",  # both fault at 0
        "((μ, x) => 3 * solve(3 * cov(μ), x)) == ((μ, x) => solve(cov(μ), x))",  # rounding decides on few tokens
        "(x => concat(x[:k], x[k:])) == id",
        "k < 1 or center^k == center",
        "h * h >= 0",
        "0.1 + 0.2 == 0.3",
        "mean(push(center, ν)) == 0",
        "cloud([1, 2, 2], positions=[5, 6, 7]) == cloud([2, 1], weights=[2, 1])",
        "norm(mean(push(flow(attract, 1e-9, 1e9), cloud([1, -1])))) < 1",
    ],
)
def test_tested(claim):
    verdict = verdict_on(claim)
    assert (verdict.status, verdict.holds) == ("tested", True)


@pytest.mark.parametrize(
    "claim",
    [
        "center ◇ shift == shift ◇ center",
        "linear(A) ◇ linear(B) == linear(B @ A)",  # from two dimensions on
        "center^k == center",  # for no steps
        "stack(residual(attract, 0.5) for _ in 0..k) == ((μ, x) => mean(μ) + 0.5^k * (x - mean(μ)))",  # for k < 0
        "((μ, x) => mean(μ)) == ((μ, x) => (max(y for y in μ) + min(y for y in μ)) / 2)",
        "((μ, x, s) => mean(y for (y, t) in μ if t < s else 0)) == causal((μ, x) => mean(y for y in μ else 0))",
        "causal(center)^2 == causal(center)",
        "cross(center, ν) == center",
        "(x => [x[5]]) == (x => [x[-1]])",
        "(x => min(x, 50)) == id",
        "(x => x + 1e-7) == id",
        "attn([[1]], [[1, 2]], [[1, 0]]) == attn([[1]], [[2, 1]], [[1, 0]])",  # a context in another space
        "(if h > 0.5 then center else id) == id",
        "let g = x => 2 * x in g ◇ g == g",
        "A @ B == B @ A",
        "push(shift, ν) == ν",
        "cloud([1, 2], weights=[1, 2]) == cloud([1, 2])",
    ],
)
def test_a_counterexample_can_be_pasted(claim):
    verdict = verdict_on(claim)
    assert (verdict.status, verdict.holds) == ("refuted", False)
    *definitions, left, right = str(verdict.counterexample).splitlines()
    model = dia.loads(PREAMBLE)
    for line in definitions:
        model = extended(model, source_of(line, "<pasted>"))
    sides = model.eval(left), model.eval(right)
    if isinstance(sides[0], dia.Measure):
        assert dia.wasserstein(*sides) > 0
    else:
        np.testing.assert_allclose(sides, [verdict.counterexample.left, verdict.counterexample.right], atol=1e-15)
        assert not np.array_equal(*sides)
    assert verdict.counterexample.state is None or len(verdict.counterexample.state.context.points) <= 3


@pytest.mark.parametrize("claim", ["exp ◇ log == id", "(x => log(x) - log(x) + x) == id", "sqrt(h)^2 == h"])
def test_a_side_without_a_value_is_a_difference(claim):
    verdict = verdict_on(claim)
    assert not verdict.holds and verdict.counterexample.left is None and verdict.counterexample.right is not None


@pytest.mark.parametrize("claim", ["1 / 0 == 1", "1 / 0 != 1", "log(-1) < 0", "(x => x / 0) != (x => x + log(-1))"])
def test_what_has_no_value_never_holds(claim):
    assert not verdict_on(claim).holds


@pytest.mark.parametrize(
    "claim, status, holds",
    [
        ("center != id", "refuted", True),
        ("not center == id", "refuted", True),
        ("center ◇ center != center", "proved", False),
        ("A @ B != B @ A", "refuted", True),
        ("h * h > 0", "refuted", False),
        ("center == center and 2 > 1", "tested", True),
        ("center == center and center == id", "refuted", False),
        ("center == id or center == -id", "refuted", False),
    ],
)
def test_connectives(claim, status, holds):
    verdict = verdict_on(claim)
    assert (verdict.status, verdict.holds, bool(verdict)) == (status, holds, holds)


def test_a_param_with_a_value_is_that_value():
    model = dia.loads("param h : R = 1\nassert residual(attract, h) == ((μ, x) => mean(μ))")
    assert [model.check()[0].status, model.bind(h=0.5).check()[0].status] == ["proved", "refuted"]


def test_a_long_chain_is_proved_without_opening_it():
    chain = " ◇ ".join(["f"] * 20)
    assert verdict_on(f"2 * ({chain}) == ({chain}) + ({chain})").status == "proved"


def test_a_large_array_shows_where_it_differs():
    assert "entry [4, 4] is 2" in str(verdict_on("eye(5) == diag([1, 1, 1, 1, 2])"))


def test_sizes_that_must_divide():
    source = "dim d, H\nassert (x => reshape(reshape(x + zeros(d), H, d / H), d)) == id"
    assert dia.loads(source).check()[0].status == "tested"


def test_an_import_brings_no_asserts(tmp_path):
    (tmp_path / "library.dia").write_text("map c = center\nassert c == id", "utf-8")
    (tmp_path / "model.dia").write_text('import "library.dia"\n\nassert c ◇ c == c', "utf-8")
    assert [(v.line, v.text, v.holds) for v in dia.load(tmp_path / "model.dia").check()] == [(3, "c ◇ c == c", True)]


def test_each_assert_looks_only_at_what_it_needs(monkeypatch):
    model = dia.loads("".join(f"let a{i} = {i}\nassert a{i} + 1 > a{i}\n" for i in range(50)))
    looked, names_in = [], statements.names_in
    monkeypatch.setattr(statements, "names_in", lambda statement: looked.append(statement) or names_in(statement))
    verdicts = model.check()
    assert [(verdict.line, verdict.holds) for verdict in verdicts] == [(2 * i + 2, True) for i in range(50)]
    assert len(looked) <= 10 * 50


def test_an_assert_reads_what_is_imported(tmp_path):
    (tmp_path / "base.dia").write_text("let one = 1\nlet other = 5", "utf-8")
    (tmp_path / "library.dia").write_text('import "base.dia"\nlet two = one + one', "utf-8")
    (tmp_path / "model.dia").write_text('let other = 3\nimport "library.dia"\nassert one + two == other', "utf-8")
    assert dia.load(tmp_path / "model.dia").check()[0].holds


def test_equal():
    center, translate = dia.prelude.center, dia.prelude.translate
    assert dia.equal(center @ translate([1, 2]), center).status == "proved"
    assert dia.equal(dia.prelude.tanh, dia.expr("x => 1 - 2 / (1 + exp(2 * x))")).status == "tested"
    f = translate([1, 2]) @ center
    verdict = pickle.loads(pickle.dumps(dia.equal(f, center)))
    example = verdict.counterexample
    assert not verdict and np.array_equal(f.lift(example.state).query, example.left)
    assert np.array_equal(example.left - example.right, [1, 2])


def test_equal_over_the_params_of_a_model():
    model = dia.loads(PREAMBLE)
    values = dia.equal(model["shift"], dia.prelude.id).counterexample.values
    assert values["a"].any() and values["a"].shape == (values["d"],)


def test_equal_among_the_names_of_a_model_can_be_pasted():
    model = dia.loads(PREAMBLE)
    lines = str(dia.equal(model["shift"], model.eval("shift ◇ shift  # twice")).counterexample).splitlines()
    assert lines[2:4] == ["map shift = translate(a)", "map right = (shift ◇ shift)"]


def test_equal_refuses_what_it_cannot_compare():
    with pytest.raises(dia.InputError, match="two maps, and one is a int"):
        dia.equal(dia.prelude.center, 1)
    with pytest.raises(dia.CheckError, match="different spaces"):
        dia.equal(dia.prelude.translate([1]), dia.prelude.translate([1, 2]))


def test_how_verdicts_read(snapshot):
    claims = ["center ◇ shift == center", "center != id", "id != id", "shift ◇ center == center", "exp ◇ log == id"]
    snapshot("\n".join(str(verdict_on(claim)) for claim in [*claims, "causal(center)^2 == causal(center)", "h < 1"]))
