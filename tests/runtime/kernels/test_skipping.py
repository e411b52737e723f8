"""Skipping under default settings: the values are those of arrays, and the pairs that are visited are counted."""

import random
from collections import OrderedDict
from contextlib import contextmanager

import numpy as np
import pytest
from scipy.spatial import cKDTree

import dia
from dia_runtime.backends.native.launch import Launch
from dia_runtime.kernels import enclosure
from dia_runtime.kernels.cpu import cache
from dia_runtime.kernels.cpu.skipping.search import Search
from dia_runtime.kernels.emit.elements import INT64
from dia_runtime.kernels.region import Skipping
from fuzz import judge
from fuzz.generate import neighbours
from fuzz.skipping import SkippingTrial

N = 2003
HEAD = f"param r : R = 0.04\nparam id : R^{N}\nlet wrap(z) = z - floor(z + 0.5)\n"
BALL = "mean(y - x for y in μ if norm(x - y) <= r)"
KERNELS = OrderedDict()
UNUSED_WORD = 3


@pytest.fixture
def visits(monkeypatch):
    """For each launch on one thread, about what part of the pairs its searches visited."""
    parts, blocks, run = [], Search.blocks, Launch.run

    @contextmanager
    def counted(self, size):
        with blocks(self, size) as visit:
            word = self.code.arguments.of(INT64) + UNUSED_WORD
            word.store(word.load() + visit.length * self.code.lanes)
            yield visit

    def noted(self, *arguments):
        run(self, *arguments)
        parts.append(self._arguments[UNUSED_WORD] / (self.rows * self.tokens * self.batch))

    monkeypatch.setattr(Search, "blocks", counted)
    monkeypatch.setattr(Launch, "run", noted)
    monkeypatch.setattr(cache, "_kernels", KERNELS)
    return parts


def cloud(count=N, d=2, seed=0):
    return np.random.default_rng(seed).random((count, d))


def loaded(main, **values):
    ids = np.random.default_rng(1).integers(40, size=N)
    return dia.loads(f"{HEAD}{main}", id=ids, **values).main.using("native", threads=1)


def assert_as_on_arrays(f, *state, **memory):
    np.testing.assert_allclose(
        f.push(*state, **memory).points, f.using("numpy").push(*state, **memory).points, rtol=1e-11, atol=1e-15
    )


@pytest.mark.parametrize(
    "main",
    [
        "(μ, x) => mean(wrap(y - x) for y in μ if max(abs(wrap(y - x))) <= r)",
        "(μ, x) => mean((x - y) * max(0, 1 - norm(x - y) / r) for y in μ)",
        "(μ, x) => mean(y for y in μ softmax -20 * norm(x - y) / r)",
        "(μ, x) => mean(y for y in μ softmax (if norm(x - y) < r / 4 then dot(x, y) else -1e9))",
        "causal((μ, x, s) => mean(y for (y, t) in μ if t > s - 50 or t < 4 softmax dot(x, y)))",
        "(μ, x, s) => mean(y for (y, t) in μ if id[t] == id[s])",
        "wgrad(ν => mean(exp(-(5 * norm(y - z) / r)^2) for y in ν for z in ν))",
    ],
    ids=["periodic cube", "force", "Laplace score", "masked score", "band with sinks", "documents", "gradient"],
)
def test_any_spelling_skips_most_pairs(main, visits):
    assert_as_on_arrays(loaded(f"map main = {main}"), cloud())
    assert 0 < visits[-1] < 0.3


def test_a_force_that_leaves_out_its_own_token_skips_only_where_positions_tell_tokens_apart(visits):
    f = loaded("map main(μ, x, s) = mean(normalize(x - y) * max(0, r - norm(x - y)) for (y, t) in μ if t != s)")
    assert_as_on_arrays(f, cloud())
    assert 0 < visits[-1] < 0.3
    positions = np.arange(N)
    positions[1000] = 999
    assert_as_on_arrays(f, dia.Measure(cloud(), positions=positions))


def test_the_nearest_in_clusters_are_those_of_a_k_d_tree(visits):
    x = cloud(20, 3)[np.arange(N) % 20] + 0.01 * cloud(d=3, seed=1)
    found = loaded("map main(μ, x) = mean(y for y in μ top 5 by -norm(x - y))").push(x).points
    np.testing.assert_allclose(found, x[cKDTree(x).query(x, 5)[1]].mean(1), rtol=1e-14)
    assert 0 < visits[-1] < 0.3


def test_a_ball_keeps_its_points_where_their_squares_underflow():
    x, scale = cloud(), 2.0**-532
    main = "map main(μ, x) = [count(y for y in μ if norm(x - y) <= r weighted 1 + y[0])]"  # a weight keeps denormals
    f = loaded(main, r=0.04 * scale)
    assert f.push(x * scale).points[:, 0].tolist() == cKDTree(x).query_ball_point(x, 0.04, return_length=True).tolist()


def test_the_work_grows_with_the_points_and_not_with_the_pairs(visits):
    f, tokens = loaded(f"map main(μ, x) = {BALL}"), []
    for count in 5000, 80_000:
        x = cloud(count) * (count / 5000) ** 0.5
        found, near = f.push(x).points, cKDTree(x).query_ball_point(x[:300], 0.04)
        np.testing.assert_allclose(found[:300], [x[rows].mean(0) for rows in near] - x[:300], rtol=0, atol=1e-14)
        tokens.append(visits[-1] * count)
    assert tokens[1] < 1.2 * tokens[0] < 400


def test_the_threads_change_no_digit(visits):
    f, x = loaded(f"map main(μ, x) = {BALL}"), cloud(9001) ** 2
    assert np.array_equal(f.push(x).points, f.using(threads=2).push(x).points)


def test_where_most_pairs_count_no_search_is_even_compiled(visits):
    before = set(KERNELS)
    loaded("map main(μ, x) = mean(y for y in μ softmax -norm(x - y)^2)").push(cloud())
    assert [key[0][1].skipping for key in KERNELS if key not in before] == [Skipping.PROBES]


def test_a_flow_chooses_again_at_each_step(visits):
    """The cloud grows fourfold in a step, or shrinks so."""
    text = f"param k, c : R\nmap main = ((μ, x) => c * x + 0.1 * {BALL})^k"
    for start, c in (1 / 64, 4), (4, 1 / 4):
        visited = []
        for k in 1, 2, 4, 5:
            loaded(text, k=k + 0.0, c=c).push(start * cloud())
            visited.append(visits[-1])
        assert (visited[0] == 0 < visited[2] < visited[3]) if c > 1 else (0 < visited[0] < visited[2] == visited[3])
    assert_as_on_arrays(loaded(text, k=3, c=8), cloud() / 64)


def test_points_that_move_through_a_memory_are_sorted_at_each_step(visits):
    f = loaded("memory ν : P(R^2)\nmap main = flow((μ, x) => mean(y - x for y in ν if norm(x - y) < r else 0), 0.5, 2)")
    weights = np.random.default_rng(0).integers(3, size=3000)
    assert_as_on_arrays(f, cloud(1000), memory={"ν": dia.Measure(cloud(3000, seed=1), weights)})
    assert 0 < visits[-1] < 0.6


def test_the_runs_of_a_sweep_choose_for_themselves(visits):
    model = dia.loads(f"param r : R = 1\nlet context = randn({N}, 2, seed=0)\nmap main(μ, x) = {BALL}")
    radii, x = [0.05, 0.2, 9], np.array(model["context"])
    sweep = dia.sweep(model, {"r": radii}, {"speed": "mean(norm(y) for y in μ)"}, backend="native", threads=1)
    nears = [cKDTree(x).query_ball_point(x, r) for r in radii]
    speeds = [np.linalg.norm([x[rows].mean(0) for rows in near] - x, axis=1).mean() for near in nears]
    np.testing.assert_allclose(sweep["speed"][:, -1], speeds, rtol=1e-12)


def test_a_fault_in_a_far_token_is_reported_however_small_its_share(visits):
    x = cloud() + 1
    f = loaded("map main(μ, x) = mean(log(y - x / 100) for y in μ softmax -(5 * norm(x - y) / r)^2)")
    assert_as_on_arrays(f, x)
    assert 0 < visits[-1] < 0.3
    x[7] = 0.015  # its own logarithm is sound, and only those of far queries aren't
    with pytest.raises(dia.RunError, match="log"):
        f.push(x)


def test_the_fuzzer_holds_skipping_to_the_dense_result():
    trials = [SkippingTrial(neighbours.some_local(random.Random(seed))) for seed in range(3)]
    assert judge.AGREED in [verdict for trial in trials for _, verdict in trial.verdicts([])]


def test_the_fuzzer_finds_a_bound_that_is_too_tight(monkeypatch):
    """By a millionth, so only the points that lie on the radius show it."""
    monkeypatch.setattr(cache, "_kernels", OrderedDict())
    monkeypatch.setattr(enclosure._Form, "slack", -1e-6)
    text = neighbours.HEAD + "map main(μ, x) = mean([y[0], abs(y[0])] for y in μ if norm(x - y) <= r)"
    draws = np.random.default_rng(0)
    trial = SkippingTrial([neighbours.some_state(text, draws, 1, np.float64, True) for _ in range(20)])
    with pytest.raises(judge.Disagreement, match="values differ"):
        list(trial.verdicts([]))
