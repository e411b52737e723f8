"""A card's kernels give the conformance cases' values, and NumPy's at sizes around those of a block and of a part."""

import contextlib
import json

import numpy as np
import pytest

import dia
import mock_card
from dia_runtime.backends.cuda import launch
from dia_runtime.backends.native.evaluator import NativeEvaluator
from fuzz import families
from places import CONFORMANCE
from test_conformance import runner

FILES = "values", "flows", "order", "derivatives", "errors"
CASES = [case for file in FILES for case in json.loads((CONFORMANCE / f"{file}.json").read_text("utf-8"))]


def some(items, one_in):
    """Compiling takes long, so the rest wait for `make test-gpu`."""
    return [pytest.param(item, marks=[pytest.mark.gpu] * bool(k % one_in)) for k, item in enumerate(items)]


@pytest.mark.parametrize("case", some([case for case in CASES if "context" in case], 22), ids=lambda case: case["name"])
@pytest.mark.parametrize("is_split", [True, pytest.param(False, marks=pytest.mark.gpu)], ids=["in parts", "whole"])
def test_conformance(card, case, is_split):
    with mock_card.in_parts() if is_split else contextlib.nullcontext():
        runner.check(case, {"device": "cuda"})


@pytest.mark.gpu
@pytest.mark.parametrize("case", [case for case in CASES if "context" in case], ids=lambda case: case["name"])
def test_the_cases_kernels_assemble(case):
    with mock_card.mock_card(assembles=True), mock_card.in_parts():
        runner.check(case, {"device": "cuda"})


@pytest.mark.parametrize("seed", some(range(300), 149))
def test_generated_programs_agree_with_the_oracle(seed):
    trial = families.trial_of("language", seed)
    if trial is None:
        pytest.skip("it is too costly for the oracle")
    assert list(trial.verdicts([["card", "card in parts", "card as written", "torch card"][seed % 4]]))


@pytest.fixture
def no_second_look(monkeypatch):
    """A kernel that gave NaN would be put right on arrays, and pass unnoticed."""
    monkeypatch.setattr(NativeEvaluator, "_on_arrays", None)


MAPS = [
    "mean(y for y in μ softmax -3 * norm(x - y)^2) - mean(μ)",
    "causal((μ, x) => logmeanexp(x * y for y in μ if y[0] > 0 weighted 2 + y[1] softmax dot(x, y) else x))(μ, x, s)",
    "max(x * y for (y, t) in μ if t != s else x) + count(y for y in μ if dot(x, y) > 0) * x",
    "mean(y for y in μ top 3 by dot(x, y)) + mean((y - x) / sqrt(1 + norm(x - y)^2) for y in ν)",
]


@pytest.mark.parametrize("body", some(MAPS, 3))
@pytest.mark.parametrize(
    ("dtype", "is_even"),
    [
        (np.float32, False),
        *[pytest.param(*x, marks=pytest.mark.gpu) for x in [(np.float32, True), (float, False), (float, True)]],
    ],
)
def test_sizes_around_a_block(card, no_second_look, monkeypatch, body, dtype, is_even):
    monkeypatch.setattr(launch, "MOST_PARTS", 3)  # so that a part has several blocks
    f = dia.loads(f"memory ν : P(R^3)\nmap main(μ, x, s) = {body}").main
    on_card, reference, random = f.using(device="cuda"), f.using(backend="numpy"), np.random.default_rng(0)
    for count in 1, 7, 128, 129, 161, 515, 771:
        points = (random.integers(-64, 64, (count + 8, 3)) / 64).astype(dtype)  # whose products are exact, so may tie
        weights = None if is_even else np.append(1, random.random(count - 1) * (random.random(count - 1) < 0.8))
        context = dia.Measure(points[8:], weights, random.permutation(count))
        state = dia.State(context, points[:3], [-1, 0.5, 999], {"ν": points[3:8]})
        got, expected = on_card.lift(state), reference.lift(state)
        real, tolerance = context.weights > 0, 3000 * np.finfo(dtype).eps
        np.testing.assert_allclose(got.context.points[real], expected.context.points[real], tolerance, tolerance / 100)
        np.testing.assert_allclose(got.query, expected.query, tolerance, tolerance / 100)


def test_wide_rows_go_through_the_threads_own_memory(card, no_second_look, monkeypatch):
    monkeypatch.setattr(launch, "PIECE_BYTES", 2**17)
    points = np.random.default_rng(0).standard_normal((131, 70)) / 4
    shares = np.exp(points @ points.T)
    moved = dia.expr("(μ, x) => mean(y for y in μ softmax dot(x, y))").using(device="cuda").push(points)
    np.testing.assert_allclose(moved.points, shares @ points / shares.sum(1, keepdims=True), atol=1e-14)


def test_rounding_does_not_grow_with_the_tokens(card, no_second_look):
    points = (1003 + np.random.default_rng(0).standard_normal((300_000, 1))).astype(np.float32)
    f = dia.loads("memory ν : P(R^1)\nmap main(μ, x) = mean(x * y for y in ν weighted 1 + 0 * x[0] * y[0])").main
    moved = f.using(device="cuda", simplify=False).lift(dia.State(np.ones((1, 1), np.float32), memory={"ν": points}))
    assert moved.context.points[0, 0] == pytest.approx(points.mean(dtype=float), rel=2e-7)


def test_loops_within_loops_keep_their_own_counts(card):
    f = dia.loads("param k = 3\nmap main = (((μ, x) => x + mean(x * y / 9 for y in μ softmax x[0] * y[0]))^1)^k").main
    points = expected = np.array([[0.1], [0.5], [-0.3]])
    for _ in range(3):
        shares = np.exp(expected * expected.T)
        expected = expected + expected * (shares @ expected) / shares.sum(1, keepdims=True) / 9
    np.testing.assert_allclose(f.using(device="cuda", simplify=False).push(points).points, expected, rtol=1e-13)


def test_whole_numbers_stay_whole_without_a_c_library(card):
    f = dia.expr("(μ, x) => mean([floor(log(x[0]^y[0]) / log(x[0])), floor(x[0]^y[0]) % 7] for y in μ if y[0] == 2)")
    moved = f.using(device="cuda").push([[2.0], [3.0], [4.0], [8.0]]).points
    assert moved.tolist() == [[2, 4], [2, 2], [2, 2], [2, 1]]


def test_a_sweep_gives_the_processors_numbers_and_failures(card):
    model = dia.loads(
        "param β = 1\nparam seed = 0\nlet context = sphere(5, 2, seed=seed)\n"
        "map main = ((μ, x) => x + mean(sin(y - x) * sqrt(β - 0.1 * norm(x)) for y in μ) + 0.1 * noise(2))^4"
    )
    arguments = model, {"β": [0, 1, 2], "seed": range(3)}, {"spread": "mean(norm(x - y) for x in μ for y in μ)"}
    with pytest.warns(RuntimeWarning, match="3 of 9 runs failed"):
        got, expected = (
            dia.sweep(*arguments, every=2, noise_seed=1, **how) for how in ({"device": "cuda"}, {"backend": "numpy"})
        )
    np.testing.assert_allclose(got["spread"], expected["spread"], rtol=1e-12)
    assert list(map(str, got.failures)) == list(map(str, expected.failures))
