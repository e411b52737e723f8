"""Rounding refutes no theorem, and excuses no false claim. Each claim here is true or false by mathematics."""

import pytest

import dia

PREAMBLE = """
dim d
param a, b : R^d
param A : R^(d, d)
param h, k : R
memory ν : P(R^d)
let far = push(x => x + 1e9, gaussian(20, 2, seed=1))
map turn = x => [-x[1], x[0]] / norm(x)
map logistic = x => 4 * x * (1 - x)
map align(μ, x) = mean(sin(y - x) for y in μ)
"""


def verdict_on(claim):
    (verdict,) = dia.loads(f"{PREAMBLE}assert {claim}").check()
    return verdict


@pytest.mark.parametrize(
    "claim",
    [
        "sin(pi) == 0",
        "0.1 + 0.2 - 0.3 == 0",
        "1000000.1 - 1e6 == 0.1",
        "(1 + 1e-20) - 1 == 1e-20",
        "pi == 3.141592654",
        "sqrt(d) * sqrt(d) - d == 0",
        "1e-10 != 2e-10",
        "mean(push(center, far)) == 0",
        "mean(push((center ◇ tanh)^20, far)) == 0",
        "mean(push((center ◇ (x => x + sin(x)))^2500, gaussian(3, 1))) == 0",
        "mean(push(evolve(align, 1), push(center, gaussian(5, 2)))) == 0",
        "evolve(turn, pi / 2)([1, 0]) == [0, 1]",
        "ode(x => [sin(t)] for t in 0..2 * pi)([0]) == 0",  # it ends where it began
        "mean(cloud([2, -1], weights=[1, 2])) == 0",
        "linspace(-1, 2, 10)[3] == 0",
        "solve([[3, 0], [7, 9]], [[3, 0], [7, 9]]) == eye(2)",
        "expm(A) @ expm(-A) == eye(d)",
        "expm(A - transpose(A)) @ transpose(expm(A - transpose(A))) == eye(d)",
        "solve([[10007, 10009], [10009, 10011]], [20016, 20020]) - 1 == 0",  # nearly singular
        "exp(a) * exp(b) == exp(a + b)",  # a factor underflows
        "1 - tanh(h)^2 == 1 / cosh(h)^2",
        "sqrt(1 - cos(h)^2) == abs(sin(h))",
        "1e-30 * sin(h + k) == 1e-30 * (sin(h) * cos(k) + cos(h) * sin(k))",
        "cloud([sin(pi), 1]) == cloud([1, 0])",
        "push(center ◇ translate([0.1, 0.7]), push(center, far)) == push(center, far)",
        "(x => floor(x * 0.1 * 10)) == floor",
        "1 / 3 < 1 or [1, 2][5] > 0",
    ],
)
def test_true_equalities(claim):
    assert verdict_on(claim).holds


@pytest.mark.parametrize(
    "claim",
    [
        "6.674e-11 == 0",
        "1e-300 == 0",
        "exp(-50) == 0",
        "[1e12, 1] == [1e12, 500]",
        "1e12 + 1 == 1e12",
        "1000000.1 - 1e6 == 0.1001",
        "1e-30 * h == 0",
        "expm([[0.1, 0], [0, -50]]) == [[exp(0.1), 0], [0, 0]]",
        "mean(push(center, far)) == 0.01",
        "evolve(turn, pi / 2)([1, 0]) == [0.0001, 1]",
        "evolve(x => [sin(x[0]), 1e-12 * cos(x[0])], 1)([1, 0])[1] == 0",
        "(logistic^100)([0.3]) == [0.77]",  # chaos leaves no digit, which is no agreement
        "(logistic^100)([0.3]) == (logistic^100)([0.3]) + 0.001",
        "(x => x + 1e-12) == id",
        "(x => [1e12 + x[0], x[1]]) == (x => [1e12 + x[0], 2 * x[1]])",
        "(x => if x[0] < 1 then x else -x) == (x => if x[0] <= 1 then x else -x)",
        "cloud([1e-12]) == cloud([2e-12])",
        "cloud([[1e12, 1]]) == cloud([[1e12, 500]])",
        "cloud([0, 1], weights=[1, 1e-12]) == cloud([0])",
    ],
)
def test_false_equalities(claim):
    verdict = verdict_on(claim)
    assert (verdict.status, verdict.holds) == ("refuted", False)


@pytest.mark.parametrize(
    "claim",
    [
        "dot(a, b)^2 <= dot(a, a) * dot(b, b)",
        "1 <= sum(softmax(a)) <= 1",
        "not norm(a + b) > norm(a) + norm(b)",
        "h < 0 or sum(softmax(h * a)) <= 1",
        "if h > 0 then sum(softmax(a)) <= 1 else sum(softmax(a)) == 1",
        "0.1 + 0.2 <= 0.3",
        "not sin(pi) > 0",
        "1 < 1 + 1e-12",
        "exp(h) > 0",  # these three tie by rounding on large samples
        "tanh(h) < 1",
        "max(softmax(concat(a, b))) < 1",
        "h == 0 or exp(h) > 1 + h",
        "logmeanexp(1e-5 * y[0] for y in ν) >= mean(1e-5 * y[0] for y in ν)",
        "1 <= norm(evolve(turn, 2)([1, 0])) <= 1",
    ],
)
def test_true_inequalities(claim):
    assert verdict_on(claim).holds


@pytest.mark.parametrize(
    "claim",
    [
        "1e-12 <= 0",
        "sum(softmax(a)) <= 1 - 1e-11",
        "0.3 < 0.1 + 0.2",
        "not sin(pi) <= 0",
        "norm(a) > 0",
        "exp(h) > 1 + h",
        "sum(softmax(a)) < 1",
        "dot(a, b)^2 < dot(a, a) * dot(b, b)",
        "sin(h)^2 + cos(h)^2 > 1",
        "2 * min(h, 5.3) < 10.6",
        "(h - 0.1)^2 > 0",
        "norm(evolve(turn, 2)([1, 0])) < 1",
        "norm(evolve(turn, 2)([1, 0])) > 1",
    ],
)
def test_false_inequalities(claim):
    verdict = verdict_on(claim)
    assert (verdict.status, verdict.holds) == ("refuted", False)


def test_a_failure_says_if_rounding_decides():
    assert "rounding could account" in str(verdict_on("(logistic^100)([0.3]) == [0.77]"))
    assert not verdict_on("(logistic^100)([0.3]) != [0.77]").holds


def test_a_long_array_shows_the_entry_that_is_out_of_its_tolerance():
    assert "entry [13] is 1e-09" in str(verdict_on("concat(1e12 * ones(13) + 0.1, 1e-9) == concat(1e12 * ones(13), 0)"))


def test_equal_on_small_values():
    assert not dia.equal(dia.expr("x => c * x", c=1e-12), dia.expr("x => c * x", c=2e-12))
    assert dia.equal(dia.expr("x => c * x * sin(x)^2", c=1e-12), dia.expr("x => c * x * (1 - cos(x)^2)", c=1e-12))
