"""Wₚ against linear programs and closed forms, clusters against all pairs, and samples against their laws."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import dia
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import CONTEXT, make
from dia_runtime.ir.pipeline import Settings
from dia_runtime.values import Carrier


@pytest.fixture(params=["POT", "SciPy"])
def either_solver(request, monkeypatch):
    if request.param == "SciPy":
        monkeypatch.setitem(sys.modules, "ot", None)


def assignment(first, second, p=1):
    costs = cdist(first, second) ** p
    return costs[optimize.linear_sum_assignment(costs)].mean() ** (1 / p)


def linear_program(mu, nu, p=1):
    n, m = len(mu.points), len(nu.points)
    marginals = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    costs = cdist(mu.points, nu.points).ravel() ** p
    return optimize.linprog(costs, A_eq=marginals, b_eq=np.concatenate([mu.weights, nu.weights])).fun ** (1 / p)


@pytest.mark.parametrize(("n", "m", "d"), [(7, 12, 3), (9, 4, 1), (1, 6, 2), (6, 1, 2), (15, 15, 8)])
def test_weighted_clouds_of_unequal_sizes(n, m, d, either_solver):
    random = np.random.default_rng(n)
    mu = dia.Measure(random.normal(size=(n, d)), random.random(n) * (np.arange(n) != 2))
    nu = dia.Measure(random.normal(size=(m, d)), random.random(m))
    assert dia.wasserstein(mu, nu) == pytest.approx(linear_program(mu, nu), rel=1e-9)
    assert dia.expr("wasserstein(ν, μ)", μ=mu, ν=nu) == pytest.approx(linear_program(mu, nu), rel=1e-9)
    assert dia.wasserstein(mu, mu) == pytest.approx(0, abs=1e-15)
    assert dia.wasserstein(mu, nu, p=2.5) == pytest.approx(linear_program(mu, nu, 2.5), rel=1e-9)
    assert dia.expr("wasserstein(ν, μ, p=2)", μ=mu, ν=nu) == pytest.approx(linear_program(mu, nu, 2), rel=1e-9)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize(("p", "scale"), [(2, 1e-200), (2, 1e200), (7, 1), (100, 1e30)])
def test_higher_orders_at_every_scale_and_beside_a_shared_far_point(d, p, scale, either_solver):
    first, second = np.random.default_rng(0).random((2, 30, d))
    far, expected = np.full((1, d), 1e10), assignment(first, second, p) * (30 / 31) ** (1 / p)
    mu, nu = scale * np.vstack([first, far]), scale * np.vstack([far, second] * 3)
    assert dia.wasserstein(mu, nu, p) / scale == pytest.approx(expected, rel=1e-10)
    assert dia.wasserstein(mu, np.vstack([mu[::-1]] * 3), p) == 0  # a rounding of the masses would count for its root


@pytest.mark.parametrize("p", [0.5, np.inf, np.nan, 101])
def test_an_order_out_of_range_is_refused(p):
    with pytest.raises(dia.InputError, match="from 1 to 100"):
        dia.wasserstein([0, 1], [2], p)


def test_an_order_is_checked_in_the_language_and_may_be_swept():
    with pytest.raises(dia.CheckError, match=r"from 1 to 100, but is 0\.5"):
        dia.expr("wasserstein(cloud([0, 1]), cloud([2]), p=0.5)")
    model = dia.loads("param p : R  let context = cloud([1, 3])  map main = id")
    observe = {"w": "wasserstein(μ, cloud([0]), p)"}
    assert dia.sweep(model, {"p": [1, 2]}, observe)["w"][:, -1] == pytest.approx([2, 5**0.5])


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-200), (0, 1e200), (1, 1e-9)])
def test_a_translation_costs_its_length(offset, scale, either_solver):
    points = np.random.default_rng(0).normal(size=(60, 2))
    distance = dia.wasserstein(offset + scale * points, offset + scale * np.add(points[::-1], [0.03, 0.04]))
    assert distance / scale == pytest.approx(0.05, rel=1e-5 if offset else 1e-12)


def test_a_problem_past_the_solvers_default_cap_and_on_its_own_thread():
    first, second = np.random.default_rng(1).normal(size=(2, 1100, 3))
    assert dia.wasserstein(first, second) == pytest.approx(assignment(first, second))


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("places", [[1e10], [1e15], [1e30, -1e20, 1e10], [1.7e308], 10.0 ** np.arange(2, 30)])
@pytest.mark.parametrize("scale", [1, 1e-30])
def test_far_points_that_both_clouds_share_stay_where_they_are(d, places, scale, either_solver):
    first, second = scale * np.random.default_rng(0).random((2, 30, d))
    far = np.outer(places, np.ones(d))
    expected = assignment(first, second) * 30 / (30 + len(far))
    # Thirds of a weight add up to it only within rounding.
    for copies in 1, 3:
        distance = dia.wasserstein(np.vstack([first, far]), np.vstack([far, second] * copies))
        assert distance == pytest.approx(expected, rel=1e-10, abs=0)


def test_clouds_of_several_sizes_far_apart(either_solver):
    pairs = np.random.default_rng(0).random((3, 2, 20, 2)) * np.reshape([1, 30, 1e-30], (3, 1, 1, 1))
    pairs += np.reshape([1e9, -1e13, 0], (3, 1, 1, 1))
    distance = dia.wasserstein(np.vstack(pairs[:, 0]), np.vstack([*pairs[:, 1]] * 3))
    assert distance == pytest.approx(np.mean([assignment(*pair) for pair in pairs]), rel=1e-10)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("weight", [1e-6, 1e-12, 1e-16, 1e-30, 1e-200])
def test_a_light_point_far_away_costs_its_weight_times_the_way(d, weight, either_solver):
    first, second = np.random.default_rng(0).random((2, 30, d))
    mu = dia.Measure(np.vstack([first, np.eye(d)[0] / weight]), [(1 - weight) / 30] * 30 + [weight])
    assert dia.wasserstein(mu, second) == pytest.approx(assignment(first, second) + 1, abs=4 * weight + 1e-10)
    assert dia.wasserstein(mu, mu) == 0


def between_distribution_functions(first, supply, second, demand):
    """W₁ on the line is ∫ |F − G|. In exact fractions."""
    steps = []
    for points, weights, sign in (first, supply, 1), (second, demand, -1):
        total = sum(map(Fraction, weights))
        steps += [(Fraction(x), sign * Fraction(w) / total) for x, w in zip(points, weights, strict=True)]
    places, masses = zip(*sorted(steps), strict=True)
    return float(sum(abs(gap) * (b - a) for gap, a, b in zip(accumulate(masses), places, places[1:], strict=False)))


def test_weights_and_lengths_at_every_mix_of_scales(either_solver):
    random = np.random.default_rng(0)
    for _ in range(12):
        weights = np.where(np.arange(8) < 3, random.random((2, 8)), 10 ** random.uniform(-30, -8, (2, 8)))
        places = random.normal(size=(2, 8)) / weights ** random.uniform(0.8, 1)
        mu, nu = (dia.Measure(np.outer(x, [0.6, 0.8]), w) for x, w in zip(places, weights, strict=True))
        expected = between_distribution_functions(places[0], weights[0], places[1], weights[1])
        assert dia.wasserstein(mu, nu) == pytest.approx(expected, rel=1e-9)


def test_a_far_point_whose_weight_differs_in_its_thirteenth_digit(either_solver):
    # The heavy points are far apart, and each gets its share of the light point's mass.
    places, supply, demand = np.array([0, 1, 1e15, 1e28]), [1, 1e-12, 1, 1e-3], [1, 0, 1, 1e-3]
    mu, nu = (dia.Measure(np.outer(places, [0, 1]), weights) for weights in (supply, demand))
    expected = between_distribution_functions(places, supply, places, demand)
    assert dia.wasserstein(mu, nu) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("action", ["ignore", "error"])
def test_no_value_from_a_solver_that_stopped_early(monkeypatch, action):
    monkeypatch.setattr("dia_runtime.distances.plans._PIVOTS_PER_PAIR", 0)
    with warnings.catch_warnings(), pytest.raises(dia.RunError, match="didn't converge"):
        warnings.simplefilter(action, UserWarning)
        dia.wasserstein(*np.random.default_rng(1).normal(size=(2, 30, 3)))


def test_threads_leave_the_filters_of_warnings_alone():
    first, second = np.random.default_rng(0).normal(size=(2, 200, 2))
    dia.wasserstein(first, second)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        for _ in pool.map(dia.wasserstein, [first] * 24, [second] * 24):
            assert warnings.filters == filters


def test_a_million_points_go_on_the_line_and_are_refused_in_the_plane():
    points = np.random.default_rng(2).random((10**6, 2))
    assert dia.wasserstein(points[:, 0], points[::-1, 0] + 0.25) == pytest.approx(0.25)
    with pytest.raises(dia.RunError, match="1,000,000,000,000 pairs, and the limit is"):
        dia.wasserstein(points, points + 1)


def test_measures_in_different_spaces():
    with pytest.raises(dia.InputError, match=r"R\^2 and R\^1"):
        dia.wasserstein(np.eye(2), [1, 2])


def test_pot_brings_in_no_framework_and_is_left_whole_for_the_user():
    script = """
import os, sys, numpy as np, dia
assert dia.wasserstein(np.eye(2), np.eye(2) + [3, 4]) > 4.99
assert not {"torch", "jax", "ot"} & set(sys.modules)
assert not any(name.startswith("POT_") for name in os.environ)
os.environ.update(POT_BACKEND_DISABLE_PYTORCH="1", POT_BACKEND_DISABLE_JAX="1")
import ot
assert ot.emd2([], [], 1 - np.eye(2)) == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize("n", [1, 2, 40, 64, 600])
@pytest.mark.parametrize("d", [1, 2, 20])
def test_clusters_against_all_pairs(n, d):
    random = np.random.default_rng(n + d)
    centres = random.normal(size=(25, d))
    points = centres[random.integers(25, size=n)] + random.normal(size=(n, d)) * random.choice([0, 1e-4, 0.03], (n, 1))
    weights = np.append(1, random.random(n - 1) < 0.9)
    distances = cdist(points[weights > 0], points[weights > 0])
    for reach in [0, *np.quantile(distances, [0.01, 0.03, 0.06, 0.2]) * 1.001, 1e3]:
        expected, _ = connected_components(distances <= reach)
        assert dia.expr("clusters(μ, ε)", μ=dia.Measure(points, weights), ε=reach) == expected


@pytest.mark.parametrize("n", [64, 200])
def test_a_chain_of_links_exactly_at_the_reach(n):
    chain = np.random.default_rng(0).permutation(n)
    assert dia.expr("[clusters(μ, 1), clusters(μ, 0.999)]", μ=dia.Measure(chain)).tolist() == [1, n]


@pytest.mark.parametrize("n", [3, 100])
@pytest.mark.parametrize(("gap", "far"), [(1, 1e200), (1e-30, 1e30), (1e-300, 1e308)])
def test_clusters_beside_far_points(n, gap, far):
    """A row of points, and another one far away that has a twin just one float further."""
    rows = [[x, i * gap] for x in (0, far, np.nextafter(far, np.inf)) for i in range(n)]
    counts = [dia.expr("clusters(μ, ε)", μ=dia.Measure(rows), ε=reach) for reach in (0, gap / 2, 1.5 * gap, 1.5 * far)]
    assert counts == [3 * n, 3 * n, 3, 1]


def test_a_large_collapsed_cloud():
    random = np.random.default_rng(0)
    points = np.eye(3)[random.integers(3, size=60_000)] + 1e-6 * random.normal(size=(60_000, 3))
    assert dia.expr("clusters(μ, 0.1)", μ=dia.Measure(points)) == 3


def test_a_batch_counts_neither_queries_nor_padding_and_keeps_faults_apart():
    table = np.array([[0, 1, 5, 99], [0, 1, np.nan, 99], [0, np.nan, 5, 99]])[..., None]
    carrier = Carrier(np.array([[0.5, 0.25, 0.25], [0.5, 0.5, 0], [0.5, 0.25, 0.25]]), np.zeros((1, 4)))
    incoming, token = build.incoming(1), build.token(CONTEXT)
    doubled = build.table(token, build.apply(ops.MULTIPLY, build.at(incoming, token), build.constant(2)))
    nodes = [
        make(ops.CLUSTERS, (CONTEXT, incoming, build.constant(1))),
        make(ops.WASSERSTEIN, (CONTEXT, incoming, CONTEXT, doubled, build.constant(1))),
    ]
    values = Evaluator(np.float64, {}, Settings()).evaluate(nodes, {CONTEXT: carrier, incoming: table})
    np.testing.assert_allclose(values, [[2, 1, np.nan], [1.5, 0.5, np.nan]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("clusters(push(log, μ), 1)", r"log\(-1\)"),
        ("wasserstein(μ, push(sqrt, μ))", r"sqrt\(-1\)"),
        ("clusters(μ, mean(μ)[0] - 2)", "negative distance -1"),
    ],
)
def test_faults_are_traced_to_their_cause(text, words):
    with pytest.raises(dia.RunError, match=words):
        dia.expr(text, μ=dia.Measure([3, -1]))


def test_a_sample_is_seeded_and_nears_its_law():
    covariance = [[2, 0.6], [0.6, 1]]
    law = stats.multivariate_normal([1, -2], covariance)
    sample = dia.Measure.sample(law, 40_000, seed=3)
    np.testing.assert_allclose(sample.mean(), [1, -2], atol=0.03)
    np.testing.assert_allclose(sample.cov(), covariance, atol=0.06)
    np.testing.assert_array_equal(sample.points, dia.Measure.sample(law, 40_000, seed=3).points)
    assert not np.array_equal(sample.points, dia.Measure.sample(law, 40_000).points)
    assert dia.Measure.sample(law, 1).points.shape == (1, 2)
    uniform = dia.Measure.sample(stats.uniform(), 10_000, seed=0)
    assert dia.wasserstein(uniform, (np.arange(1000) + 0.5) / 1000) < 0.01


@pytest.mark.parametrize(
    ("law", "n", "words"), [([1, 2], 3, "rvs"), (stats.norm(), 0, "at least 1"), (stats.gamma, 3, "gave no sample")]
)
def test_what_cannot_be_sampled(law, n, words):
    with pytest.raises(dia.InputError, match=words):
        dia.Measure.sample(law, n)
