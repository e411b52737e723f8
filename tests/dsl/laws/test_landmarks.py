"""The samples reach past each number in a claim, or the verdict says that they didn't."""

import pytest

import dia

PREAMBLE = """
dim d, e
param a : R^d
param h, k : R
param limit = 7000
memory ν : P(R^d)
let window = 2^10
map recent(μ, x, s) = mean(y for (y, t) in μ if t > s - window)
"""


def verdict_on(claim):
    (verdict,) = dia.loads(f"{PREAMBLE}assert {claim}").check()
    return verdict


@pytest.mark.parametrize(
    "claim",
    [
        "causal(recent) == causal((μ, x) => mean(μ))",
        "causal(recent) == causal((μ, x, s) => mean(y for (y, t) in μ if t >= s - window))",
        "((μ, x, s) => if s > -1e5 then x else -x) == id",
        "((μ, x) => mean(y for y in μ if norm(x - y) < 1e6 else x)) == ((μ, x) => mean(μ))",
        "(x => if 0 < norm(x) < 1e-8 then 0 * x else x) == id",
        "(x => if 5000 < x[0] < 5001 then 0 * x else x) == id",
        "(x => max(x, -1e30)) == id",
        "(x => min(x, limit)) == id",
        "(x => min(x, exp(20))) == id",
        "(x => min(x, mean(y[0]^3 for y in cloud([900, 1000])))) == id",
        "(x => 1000 * min(x / 1000, 50)) == id",
        "(x => sqrt(50000 - x)^2) == (x => 50000 - x)",
        "(x => if len(x) == 64 then -x else x) == id",
        "evolve(x => min(x, 5000) - x, 1) == id",
        "(if h > 5000 then center else id) == id",
        "(if a[0] > 5000 then center else id) == id",
        "(if d > 768 then center else id) == id",
        "k < 1e6 or center^k == id",
        "flow(x => relu(h) * x, 0.25, 2 + h / 5) == flow(x => h * x, 0.25, 2 + h / 5)",  # at h = -5
        "h < 1e6 or k > -1e5",
        "d < 1e9",
        "d < 100 or e > 3",
        "d / 10 < 20",
        "sum(0 * a + 1) < 1000",
        "clusters(ν, 0.001) < 50",
        "max(t for (y, t) in ν) < 1e6",
        "min(mean(if t == u then 1 else 0 for (z, u) in ν) for (y, t) in ν) > 1e-4",
    ],
)
def test_false_only_past_a_number(claim):
    verdict = verdict_on(claim)
    assert (verdict.status, verdict.holds) == ("refuted", False)


@pytest.mark.parametrize(
    "claim",
    [
        "(x => min(x, 5000)) != id",
        "(x => min(x, 5000)) != id or 1 < 0",
        "(x => min(x, 5000) + max(x, 5000)) == (x => x + 5000)",
        "d < 20 or d >= 20",
    ],
)
def test_true_on_both_sides_of_a_number(claim):
    verdict = verdict_on(claim)
    assert (verdict.holds, verdict.unreached) == (True, None)


def test_a_value_from_outside_is_reached_past():
    model = dia.loads("param limit = 1\nassert (x => min(x, limit)) == (x => min(x, limit + 1))")
    assert model.bind(limit=1e5).check()[0].status == "refuted"
    assert not dia.equal(dia.expr("x => min(x, c)", c=1e5), dia.prelude.id)


@pytest.mark.parametrize(
    "claim", ["len(a) < 1e9", "(x => if len(x) > 1e9 then -x else x) == id", "k < 1e9 or (x => sin(x))^k == id"]
)
def test_a_bound_on_a_size_that_is_too_large_to_try_is_undecided(claim):
    verdict = verdict_on(claim)
    assert (verdict.status, verdict.holds, verdict.unreached) == ("undecided", False, 1e9)
    assert "undecided" in str(verdict) and "1,000,000,000" in str(verdict)


def test_a_test_says_which_sizes_it_left_out():
    verdict = verdict_on("1 < 2 and norm(min(a, 1e9)) <= norm(a)")
    assert (verdict.status, verdict.holds, verdict.unreached) == ("tested", True, 1e9)
    assert "past 1,000,000,000 were too costly" in str(verdict)


def test_a_large_factor_beside_a_size_is_no_bound_on_it():
    assert verdict_on("1e9 * mean(a)^2 <= 1e9 * mean(a^2)").holds


def test_a_wide_counterexample_is_short():
    assert "let a = zeros(5001)" in str(verdict_on("len(a) <= 5000"))
