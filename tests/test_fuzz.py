"""Generated programs against the oracle, and damaged inputs. `make fuzz` does the same at length."""

import collections
import functools
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import dia
from fuzz import answers, damage, families, judge
from fuzz.generate.cases import Case, Tokens, some_case
from fuzz.generate.claims import Claim
from fuzz.generate.noise import noisy_case
from fuzz.oracle.builtins import BUILTINS
from fuzz.oracle.evaluator import prelude
from fuzz.oracle.flows import Flow
from fuzz.oracle.rounding import evaluation
from fuzz.reduce import described, reduced

cases = st.randoms(use_true_random=False).map(some_case)
REFERENCE = [
    case
    for name in ("values", "flows")
    for case in json.loads((Path(__file__).parent / "conformance" / f"{name}.json").read_text("utf-8"))
    if case["name"] not in ("odd count", "Sinkhorn attention", "orthonormal start")  # each takes the oracle seconds
]


def seeded(count):
    # Hypothesis takes minutes to shrink a case that compiles; `reduced` does it on the syntax tree.
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def check(case, ways):
    """The verdicts on a case."""
    trial = judge.affordable(case)
    if trial is None:
        return [judge.COSTLY]
    try:
        return [verdict for _, verdict in trial.verdicts(trial.possible(ways) or ["numpy"])]
    except judge.Disagreement as failure:
        case, failure = reduced(trial.case, failure, 5, judge.Trial)
        pytest.fail(f"{failure}\n{described(case)}")


@pytest.mark.parametrize("reference", REFERENCE, ids=lambda case: case["name"])
def test_the_oracle_gives_the_reference_values(reference):
    def tokens(spec):
        parts = [spec.get(name) for name in ("points", "weights", "positions")]
        return Tokens(*[None if part is None else np.array(part, float) for part in parts])

    context = tokens(reference["context"])
    queries = np.reshape(reference.get("query", []), (-1, context.points.shape[1]))
    values = reference.get("bind", {})
    sizes = dict.fromkeys("dHm", 1) | {"r": np.shape(values.get("Q", [[1]]))[-2], "L": len(values.get("W", []))}
    memories = {name: tokens(spec) for name, spec in reference.get("memory", {}).items()}
    positions = np.array(reference.get("query_positions", [0] * len(queries)), float)
    case = Case(reference["source"], sizes | values, context, queries, positions, memories)
    rows = judge.Trial(case, budget=10**5).expected.rows
    real = judge.merged(context)[1] >= 0
    tolerance = 1e-6 if "ode" in case.text or "evolve" in case.text else 1e-9
    if "moved" in reference:
        np.testing.assert_allclose(rows[: real.sum()], np.array(reference["moved"])[real], atol=tolerance, rtol=0)
    if "moved_query" in reference:
        np.testing.assert_allclose(rows[real.sum() :], np.atleast_2d(reference["moved_query"]), atol=tolerance, rtol=0)


def plain_case(body, points):
    points = np.array(points)
    return Case(f"map main = (μ, x) => {body}", {}, Tokens(points, None, None), points[:0], np.zeros(0), {})


def test_an_error_is_excused_only_by_the_conditioning():
    near = judge.Trial(plain_case("x - mean(μ)", [[0.1], [0.4]]))
    far = judge.Trial(plain_case("x - mean(μ)", [[1e6 + 0.1], [1e6 + 0.4]]))
    assert far.verdict("", far.expected.rows + 1e-10) == judge.SENSITIVE
    for trial, error in (near, 1e-12), (far, 1e-7):
        with pytest.raises(judge.Disagreement, match="values differ"):
            trial.verdict("", trial.expected.rows + error)
    tie = judge.Trial(plain_case("sign(x - mean(μ))", [[0.1]]))
    assert tie.verdict("", np.array([[1.0]])) == judge.ILL_CONDITIONED


@pytest.mark.parametrize("judged_by", [judge.Trial, answers.BoundTrial])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_small_entry_may_not_be_lost_beside_a_large_one(judged_by, dtype):
    points = np.array([[1e-25, 1e9], [1e5, 3e9]], dtype)
    trial = judged_by(plain_case("x + 1e-32 * mean(μ)", points))
    right = points + dtype(1e-32) * points.mean(axis=0)
    assert trial.verdict("", right) == judge.AGREED
    for factor in 0, 1.001:
        with pytest.raises(judge.Disagreement, match="row 0, entry 0"):
            trial.verdict("", right * [[factor, 1], [1, 1]])


def test_a_long_sum_must_be_as_good_as_a_pairwise_one():
    points = (1003 + np.random.default_rng(0).standard_normal((100_000, 1))).astype(np.float32)
    trial = answers.BoundTrial(plain_case("x - mean(μ)", points))
    assert trial.verdict("", points - points[:, 0].mean()) in (judge.AGREED, judge.ILL_CONDITIONED)
    with pytest.raises(judge.Disagreement, match="values differ"):
        trial.verdict("", points - points.cumsum()[-1] / np.float32(len(points)))


def test_a_fixed_point_is_allowed_no_drift():
    trial = answers.BoundTrial(plain_case("flow(z => z - 3, 0.5, 100)(μ, x, 0)", [[3.0]]))
    assert trial.verdict("", np.array([[3.0]])) == judge.AGREED
    with pytest.raises(judge.Disagreement, match="values differ"):
        trial.verdict("", np.array([[3 + 1e-12]]))


def test_the_two_oracles_agree():
    compared = 0
    for seed in range(60):
        bounded = families.trial_of("scales", seed)
        if (
            bounded.answer
            and not bounded.answer.may_stop
            and (rows := judge.Trial(bounded.case, 10**6).expected.rows) is not None
        ):
            compared += bounded.verdict("", rows) == judge.AGREED
    assert compared > 25


def test_a_flow_is_judged_in_each_entry():
    """Logistic growth from 1e-20, beside a token that rests."""
    start, duration = np.array([[1e-20], [1.0]]), 46
    trial = answers.FlowTrial(plain_case("x", start), Flow(lambda x: x * (1 - x), duration, start))
    right = 1 / (1 + (1 / start - 1) * np.exp(-duration))
    assert trial.verdict("", right) == judge.AGREED
    with pytest.raises(judge.Disagreement, match="row 0"):
        trial.verdict("", right * [[1.0001], [1]])


def test_a_wrong_verdict_is_a_disagreement():
    assert list(answers.ClaimTrial(Claim("assert 1 < 2", True)).verdicts([])) == [("assert", judge.AGREED)]
    with pytest.raises(judge.Disagreement, match="a false claim holds"):
        list(answers.ClaimTrial(Claim("assert 1 < 2", False)).verdicts([]))


def test_a_sum_may_fault_only_where_its_terms_overflow_on_both_sides():
    for terms, may_fault in ([1e30, -1e30], True), ([1e30, 1e30], False), ([1e18, -1e18], False):
        with evaluation(1, np.float32, seed=1) as notes:
            BUILTINS["dot"](np.abs(terms), np.array(terms))
        assert notes.may_fault == may_fault


def test_a_missed_fault_is_a_disagreement():
    with pytest.raises(judge.Disagreement, match="a fault is missed"):
        judge.Trial(plain_case("log(x)", [[-0.5]])).verdict("", np.zeros((1, 1)))


def test_the_programs_use_the_whole_language():
    cases = [some_case(random.Random(seed)) for seed in range(2000)]
    cases += [noisy_case(random.Random(seed))[0] for seed in range(10)]
    words = {word for case in cases for word in damage.TOKEN.findall(case.text)}
    names = {*BUILTINS, "stack", "ode", "logmeanexp", "weighted", "dim", "param", "memory"} - {"_velocity"}
    names |= {"noise", "common_noise", "top", "median", "quantile"}
    with evaluation(budget=1000):
        scope = prelude()
    while scope is not BUILTINS:
        names, scope = names | set(scope), scope.outer
    assert sorted(names - words) == []


@pytest.mark.parametrize(
    ("ways", "count"),
    [
        (["numpy", "trace"], 8),
        (["native"], 5),
        (["torch as written"], 5),
    ],
    ids=["numpy", "native", "torch"],
)
def test_generated_programs_agree_with_the_oracle(ways, count):
    verdicts = []

    @seeded(count)
    @given(cases)
    def agrees(case):
        note(case.text)
        verdicts.extend(check(case, ways))

    agrees()
    assert judge.AGREED in verdicts


def test_a_short_run_of_make_fuzz():
    """In a process of its own, which typeguard doesn't slow down fifteen times."""
    command = [sys.executable, Path(__file__).parent / "fuzz" / "run.py", "--count=100", "--jobs=1", "--one-in=1"]
    command += [f"--family={name}" for name in ("language", "claims", "refusals")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"^way numpy: (\d+) agreed", done.stdout, re.MULTILINE)[1]) > 56


@pytest.mark.parametrize("way", ["numpy", "native", "portable", "torch"])
@pytest.mark.parametrize(
    "main",
    [
        "center ◇ tanh ◇ attn(A, A, A)",
        "causal(attn(A, A, A))",
        "causal(center)",
        # A kernel that finds a query empty hands it back to the arrays, unless there is an else.
        "causal((μ, x) => mean(sin(x + y) for y in μ else 0))",
        "layernorm() ◇ sin ◇ linear(randn(70, 2, seed=0))",
        "(μ, x) => mean((x - y) / (1 + norm(x - y)^2) + exp(-norm(x - y)) * (x - y) for y in μ)",
        "(μ, x) => x - mean(push((tanh ◇ attract)^2, μ)) * (center ◇ sin)(μ, 2 * x, 0)",
    ],
)
def test_each_route_at_sizes_around_a_tile(main, way):
    """Chance alone would seldom bring these together in a short run."""
    draws = np.random.default_rng(0)
    points, values = draws.standard_normal((5, 2)), {"A": draws.standard_normal((2, 2))}
    text = f"param A : R^(2, 2) map main = {main}"
    using = functools.cache(dia.loads(text, **values).main.using)
    for count in 5, 65, 131, 345:
        copies = np.append(np.arange(5), draws.integers(4, size=count - 5))
        for weights in None, draws.random(count):
            context = Tokens(points[copies], weights, copies * 1.0)
            trial = judge.Trial(Case(text, values, context, points[:0], np.zeros(0), {}))
            trial.using = using  # checked once for all the states
            assert trial.run(way) in (judge.AGREED, judge.SENSITIVE)


def test_damaged_source_gives_a_result_or_a_dia_error():
    ran = collections.Counter(damage.try_source(random.Random(seed), []) for seed in range(60))
    assert ran[True] and ran[False]


def test_expressions_of_any_type_give_a_result_or_a_dia_error():
    ran = collections.Counter(damage.try_nonsense(random.Random(seed), []) for seed in range(40))
    assert ran[True] and ran[False]


def test_damaged_files_give_a_result_or_a_dia_error(tmp_path):
    taken = collections.Counter(damage.try_file(random.Random(seed), [], tmp_path) for seed in range(150))
    assert taken[True] and taken[False]
