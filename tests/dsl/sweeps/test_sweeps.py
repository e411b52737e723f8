"""Sweeps against NumPy loops and closed forms."""

import itertools
import pickle
import runpy
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import dia
from dia.sweeps import driver, plan
from dia.sweeps.study import study_of
from dia_runtime import progress
from dia_runtime.ir.pipeline import Settings
from dia_runtime.kernels.cpu import cache
from dia_runtime.run import batch
from places import EXAMPLES

PHASE = EXAMPLES / "phase_diagram.dia"
CONSENSUS = """
dim n = 6, d = 2
param h : R = 0.1
param k : R = 5
param seed : R = 0
let context = gaussian(n, d, seed=seed)
let spread(μ) = let m = mean(μ) in mean(norm(y - m)^2 for y in μ)
map main = flow(attract, h, k)
"""
SQUARING = "param a = 1.0\nparam seed = 0\nlet context = cloud([a, 0.5])\nmap main = (x => x^2)^12"
BACKENDS = pytest.mark.parametrize("backend", ["numpy", "native"])


def sweep(source, over, observe, *rest, backend="numpy", **options):
    return dia.sweep(dia.loads(source), over, observe, *rest, backend=backend, **options)


def gaussian(n=6, d=2, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def spread(h, steps, n=6, d=2, seed=0):
    """Law L9: each step multiplies the covariance by (1 − h)²."""
    return gaussian(n, d, seed).var(axis=0).sum() * (1 - h) ** (2 * np.asarray(steps))


def close(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 100, strict=np.ndim(expected) > 0)


def shares(beta, n, d, seed, steps):
    z = gaussian(n, d, seed)
    for _ in range(steps + 1):
        z = z / np.linalg.norm(z, axis=1, keepdims=True)
        gram = z @ z.T
        yield ((gram > 0.999).sum() - n) / (n * (n - 1))
        weights = np.exp(beta * gram)
        z = z + 0.1 * weights / weights.sum(axis=1, keepdims=True) @ z


@BACKENDS
def test_the_phase_diagram_matches_a_numpy_loop(backend):
    betas, over = [0.5, 3, 9], {"β": [0.5, 3, 9], "seed": range(5)}
    model = dia.load(PHASE, n=12, steps=40)
    result = dia.sweep(model, over, {"share": "clustered(μ)"}, average=["seed"], backend=backend)
    expected = np.array([[list(shares(beta, 12, 2, seed, 40)) for seed in range(5)] for beta in betas])
    close(result["share"], expected.mean(axis=1))
    assert expected[0, :, -1].mean() > expected[0, :, 0].mean() + 0.05
    assert {name: list(values) for name, values in result.axes.items()} == {"β": betas, "step": list(range(41))}
    assert (list(result.averaged["seed"]), result.runs, result.failed, result.times) == (list(range(5)), 15, 0, None)


def test_in_many_dimensions_the_boundary_is_the_examples_curve(tmp_path):
    script = PHASE.with_suffix(".py")
    meeting_time = runpy.run_path(str(script))["meeting_time"]
    # At β = 0 the equation is logistic, with 31γ + 1 = 32 / (1 + 31 exp(−2t)).
    close(meeting_time(0, 32), np.log((1 + 31 * 0.999) / 0.001) / 2, 1e-7)
    result = dia.sweep(dia.load(PHASE, d=512, steps=90), {"β": [1, 4]}, {"share": "clustered(μ)"})
    met = 0.1 * (result["share"] > 0.5).argmax(axis=1)
    close(met, np.array([meeting_time(1, 32), meeting_time(4, 32)]), 0.1)
    subprocess.run([sys.executable, script, "--d", "2", "--restarts", "1"], cwd=tmp_path, check=True)
    assert (tmp_path / "phase-diagram.png").read_bytes().startswith(b"\x89PNG")


def test_a_dim_that_follows_from_a_shape_and_a_swept_dim():
    model = dia.loads("dim H = 1, r\nparam w : R^(H * r)\nlet context = cloud([0])\nmap main = id", w=np.ones(6))
    close(dia.sweep(model, {"H": [2, 3]}, {"r": "r"}, backend="numpy")["r"][:, 0], np.array([3.0, 2]))


def test_new_values_and_counts_compile_nothing(monkeypatch):
    model, observe = dia.load(PHASE, n=12, steps=4), {"share": "clustered(μ)"}
    dia.sweep(model, {"β": [1, 2], "seed": range(2)}, observe)
    before, checked, sized_at = cache.compilations, [], plan.sized_at
    monkeypatch.setattr(plan, "sized_at", lambda study, point: checked.append(point) or sized_at(study, point))
    dia.sweep(model, {"β": [3, 4, 5], "steps": [2, 3], "seed": range(7), "h": [0.1, 0.2]}, observe)
    assert (cache.compilations, len(checked)) == (before, 2)


@pytest.mark.parametrize(
    "average, runs_at_once", [((), 4), (["seed"], 2), (["seed"], 1024), (["n", "h"], 6), (["seed", "h", "n"], 1)]
)
def test_any_axes_may_be_averaged_and_blocks_change_nothing(average, runs_at_once, monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_RUNS", runs_at_once)
    over = {"seed": [3, 1, 4], "n": [4, 7], "h": [0.1, 0.2, 0.5]}
    expected = np.array([spread(h, range(6), n, 2, seed) for seed, n, h in itertools.product(*over.values())])
    expected = expected.reshape(3, 2, 3, 6).mean(axis=tuple(list(over).index(name) for name in average))
    result = sweep(CONSENSUS, over, {"s": "spread(μ)"}, average)
    close(result["s"], expected)
    assert list(result.axes) == [name for name in over if name not in average] + ["step"]


@BACKENDS
def test_observables_of_every_kind(backend):
    observe = {"m": "mean(mu)", "C": "cov(μ)", "small": "spread(μ) < 0.5", "twice": "2 * h"}
    result = sweep(CONSENSUS, {"h": [0.1, 0.4]}, observe, backend=backend)
    factors = np.array([[0.9], [0.6]]) ** (2 * np.arange(6))
    close(result["m"], np.broadcast_to(gaussian().mean(axis=0), (2, 6, 2)))
    close(result["C"], factors[..., None, None] * np.cov(gaussian().T, bias=True))
    close(result["small"], (factors * spread(0, 0) < 0.5).astype(float))
    close(result["twice"], np.repeat([[0.2], [0.8]], 6, axis=1))
    assert 0 < result["small"].mean() < 1 and dict(result).keys() == observe.keys()


@BACKENDS
def test_distances_and_clusters(backend):
    source = "param h = 0.5\nparam ε = 1\nlet context = cloud([0, 1, 5])\nmap main = flow(attract, h, 3)"
    observe = {"w": "wasserstein(μ, context)", "c": "clusters(μ, ε)"}
    result = sweep(source, {"h": [0.5, 0.25], "ε": [0.6, 1.1]}, observe, backend=backend)
    scale = np.broadcast_to(np.array([0.5, 0.75])[:, None, None] ** np.arange(4), (2, 2, 4))
    reach = np.array([0.6, 1.1])[:, None]
    close(result["w"], 2 * (1 - scale))
    close(result["c"], 1.0 + (scale > reach) + (4 * scale > reach))


@pytest.mark.parametrize("every, with_ode", [(1, False), (2, False), (10**30, False), (5, True)])
def test_frames_are_those_of_a_trace(every, with_ode):
    source = f"""
    param a = 1.0
    let context = cloud([0, 2])
    map main = {"ode(x => [100] for _ in 0..1) ◇" * with_ode} (x => 2 * x) ◇ id^0
        ◇ stack(translate([l * a]) for l in 2..5) ◇ (x => x[:1]) ◇ (x => concat(x + 1, 7)) ◇ translate([a])^2
    """
    result = sweep(source, {"a": [1, 10]}, {"m": "mean(μ)[0]"}, every=every)
    for row, a in zip(result["m"], [1, 10], strict=True):
        means = np.cumsum([1.0, a, a, 1, 0, 2 * a, 3 * a, 4 * a])
        means = np.append(means, 2 * means[-1] + np.arange(101 if with_ode else 1))
        steps = sorted({*range(0, len(means), every), len(means) - 1})
        close(row, means[steps])
    model = dia.loads(source)
    assert list(result.axes["step"]) == steps == [f.step for f in model.main.trace(model["context"], every=every)]


def test_an_ode_is_observed_along_its_depth():
    source = CONSENSUS + "param T = 2\nmap exact = evolve(h * attract, T)"
    result = sweep(source, {"h": [1, 0.5], "seed": [1, 2]}, {"s": "spread(μ)"}, "seed", 25, map="exact")
    start = (spread(0, 0, seed=1) + spread(0, 0, seed=2)) / 2
    close(result.times, np.linspace(0, 2, 5))
    close(result["s"], start * np.exp(-2 * np.outer([1, 0.5], result.times)), 1e-6)
    ends = sweep(source, {"T": [0, 1, -1]}, {"s": "spread(μ)"}, every=50, map="exact")
    close(ends["s"], spread(0, 0) * np.exp(-0.2 * np.outer([0, 1, -1], [0, 0.5, 1])), 1e-6)
    assert ends.times is None


@pytest.mark.parametrize("shared_steps", [0, 500])
def test_an_ode_with_padding_together_and_alone(shared_steps, monkeypatch):
    monkeypatch.setattr(batch, "_SHARED_STEPS", shared_steps)
    source = "param a = 0\nlet context = cloud([0, -1], weights=[1, 0])\n"
    source += "map main = sqrt ◇ ode(x => [a] for t in 0..1)"
    speeds = np.array([1.0, 4])
    result = sweep(source, {"a": speeds}, {"m": "mean(μ)[0]"}, every=100)
    close(result["m"], np.column_stack([0 * speeds, speeds, np.sqrt(speeds)]), 1e-6)


def test_attention_as_in_a_paper_does_not_overflow():
    source = """
    param β = 1
    let context = cloud([1, 2])
    map pull(μ, x) = mean(exp(β * dot(x, y)) * y for y in μ) / mean(exp(β * dot(x, y)) for y in μ)
    """
    result = sweep(source, {"β": [0, 1000]}, {"m": "mean(μ)[0]"}, map="pull^2")
    close(result["m"], np.array([[1.5, 1.5, 1.5], [1.5, 2, 2]]))
    with pytest.warns(RuntimeWarning, match="β = 1000: .*overflows"):
        sweep(source, {"β": [0, 1000]}, {"m": "mean(μ)[0]"}, map="pull^2", simplify=False)


def test_a_run_that_has_ended_stands_still():
    result = sweep(CONSENSUS, {"k": [3, 0, 7]}, {"s": "spread(μ)"}, every=2)
    assert (list(result.axes["step"]), list(result.last_step)) == ([0, 2, 4, 6, 7], [3, 0, 7])
    close(result["s"], spread(0.1, np.minimum.outer([3, 0, 7], [0, 2, 4, 6, 7])))


def test_defaults_and_memories_follow_swept_values():
    source = """
    param T = 1
    param k = 2
    param h = T / k
    dim m = 2 * k
    memory goal : P(R^1) = cloud(linspace(0, T, m), weights=linspace(1, T, m))
    let context = cloud([0, 1, 9], weights=[1, T, 0])
    map main = flow(cross(attract, goal), h, k)
    """
    result = sweep(source, {"T": [1, 1.5], "k": [2, 4]}, {"m": "mean(μ)[0]"})
    for (i, T), (j, k) in itertools.product(enumerate([1, 1.5]), enumerate([2, 4])):
        goal = np.average(np.linspace(0, T, 2 * k), weights=np.linspace(1, T, 2 * k))
        close(result["m"][i, j, -1], goal + (1 - T / k) ** k * (T / (1 + T) - goal))


def test_a_size_that_only_one_branch_reads():
    source = "param on = 0\nparam k = 1\nlet context = cloud([1])\nmap main = if on > 0 then (x => 2 * x)^k else id"
    result = sweep(source, {"k": [1, 3], "on": [0, 1]}, {"m": "mean(μ)[0]"})
    close(result["m"][..., -1], np.array([[1.0, 2], [1, 8]]))


@BACKENDS
def test_a_sweep_over_matrices_that_give_a_dim(backend):
    source = "dim d\nparam A : R^(d, d)\nlet context = gaussian(6, d)\nmap main = linear(A)^3"
    matrices = np.random.default_rng(1).standard_normal((4, 3, 3))
    result = sweep(source, {"A": matrices}, {"m": "mean(μ)"}, backend=backend)
    close(result["m"][:, -1], np.linalg.matrix_power(matrices, 3) @ gaussian(6, 3).mean(axis=0))
    close(result.axes["A"], matrices)


def test_an_imported_param_of_the_same_name_is_left_alone(tmp_path):
    (tmp_path / "shift.dia").write_text("param a = 100\nmap shift = translate([a])")
    (tmp_path / "m.dia").write_text('import "shift.dia"\nparam a = 1\nmap main = translate([a]) ◇ shift', "utf-8")
    result = dia.sweep(dia.load(tmp_path / "m.dia"), {"a": [1, 2]}, {"m": "mean(μ)[0]"}, context=[0], backend="numpy")
    close(result["m"], np.array([[0.0, 100, 101], [0, 100, 102]]))


def test_other_contexts_maps_and_precisions():
    points = gaussian(5, 3, 8)
    close(sweep(CONSENSUS, {}, {"s": "spread(μ)"}, context=points)["s"], spread(0.1, range(6), 5, 3, 8))
    drawn = sweep(CONSENSUS, {"seed": 4}, {"s": "spread(μ)"}, context="gaussian(3, 1, seed=2 * seed)", map="main^2")
    close(drawn["s"], spread(0.1, [[0, 5, 10]], 3, 1, 8))
    for options in {"context": [0.1], "dtype": "float32"}, {"context": np.float32([0.1])}:
        single = sweep(CONSENSUS, {}, {"m": "mean(μ)[0]"}, **options)["m"]
        assert single[0] == np.float64(np.float32(0.1))


def test_a_param_may_be_called_step_or_spelt_another_way():
    source = "param step = 1\nparam μ0 = 0\nlet context = cloud([μ0])\nmap main = translate([step])"
    result = sweep(source, {"step": [2, 3], "µ0": [0, 2]}, {"m": "mean(μ)[0]"}, average="μ0")
    assert list(result.axes) == ["step", "frame step"]
    close(result["m"], np.array([[1.0, 3], [1, 4]]))


@BACKENDS
def test_a_run_that_blows_up_is_reported_and_the_others_stay(backend):
    with pytest.warns(RuntimeWarning, match="1 of 3 runs failed.*a = 2: .*step 10 of 12"):
        result = sweep(SQUARING, {"a": [1, 2, 0.9]}, {"top": "max(y[0] for y in μ)"}, backend=backend)
    expected = np.array([[a**2**k if a < 2 or k < 10 else np.nan for k in range(13)] for a in (1.0, 2.0, 0.9)])
    close(result["top"], expected)
    assert [failure.values for failure in result.failures] == [{"a": 2}]


def test_an_average_shows_a_failure_and_keeps_the_survivors():
    with pytest.warns(RuntimeWarning):
        result = sweep(SQUARING, {"a": [1, 2, -1]}, {"top": "max(y[0]^2 for y in μ)^0.5"}, "a", 4)
    close(result["top"], np.array([4 / 3, (2 + 2.0**16) / 3, (2 + 2.0**256) / 3, np.nan]))
    means, counts = result.survivors("top")
    assert (means[-1], list(counts), result.failed) == (1, [3, 3, 3, 2], 1)
    assert pickle.loads(pickle.dumps(result)).failures == result.failures


def test_faults_of_contexts_observables_and_odes(snapshot):
    source = SQUARING + "\nmap exact = evolve(x => if x[0] < 8 then x^2 else log(-x), 1)"
    with pytest.warns(RuntimeWarning):
        start = sweep(CONSENSUS, {"seed": [1, 0.5, 2], "h": [0.1, 0.2]}, {"s": "spread(μ)"})
        seen = sweep(SQUARING, {"a": [1, 0]}, {"l": "[1, log(min(y[0] for y in μ))]"}, map="id")
        ode = sweep(source, {"a": [0.6, 1.6]}, {"top": "max(y[0] for y in μ)"}, every=25, map="exact")
    close(start["s"][2, 1], spread(0.2, range(6), seed=2))
    assert np.isnan(start["s"][1]).all() and start.failed == 2
    close(seen["l"][:, 1], np.array([[1, np.log(0.5)], [1, np.nan]]))
    a, t = np.array([[0.6], [1.6]]), np.linspace(0, 1, 5)
    close(ode["top"], np.where(a * t < 1, a / (1 - a * t), np.nan), 1e-6)
    assert ode.failures[0].values == {"a": 1.6} and "log" in ode.failures[0].message
    snapshot(f"{start.failures[1]}\n{seen.failures[0]}")


def test_all_failures_are_counted_and_few_are_kept():
    with pytest.warns(RuntimeWarning, match="2,500 of 2,500"):
        result = sweep(SQUARING, {"seed": range(2500)}, {"l": "log(-a - seed)"}, "seed", map="id")
    assert (result.failed, len(result.failures)) == (2500, 1000)
    assert np.isnan(result.survivors("l")[0]).all()


def test_memory_does_not_grow_with_restarts():
    def peak(restarts):
        tracemalloc.start()
        result = sweep(SQUARING, {"a": np.zeros(restarts)}, {"big": "mean(μ)[0] * ones(20)"}, "a", map="id^4")
        close(result["big"], np.full((5, 20), 0.25))
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(10_240)[0] < 1.3 * peak(2048)[0]


def test_progress_counts_runs(monkeypatch):
    monkeypatch.setattr(plan, "_BLOCK_RUNS", 2)
    seen, run_block = [], driver.run_block
    monkeypatch.setattr(driver, "run_block", lambda *a: seen.append((tasks[0].done, tasks[0].total)) or run_block(*a))
    with progress.watching() as tasks:
        sweep(CONSENSUS, {"seed": range(5)}, {"s": "spread(μ)"})
    assert (seen, tasks) == ([(0, 5), (2, 5), (4, 5)], [])


def test_pictures():
    observe = {"s": "spread(μ)"}
    (line,) = sweep(CONSENSUS, {"h": [0.3]}, observe).plot().axes[0].lines
    close(line.get_ydata(), spread(0.3, range(6)))
    (line,) = sweep(CONSENSUS, {"h": [0.1, 0.2, 0.3]}, observe, every=5).plot().axes[0].lines
    close(line.get_ydata(), spread(np.array([0.1, 0.2, 0.3]), 5))
    axes = sweep(CONSENSUS, {"h": [0.1, 0.2], "seed": [0, 1, 2]}, observe).plot().axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("h", "seed")
    close(
        np.asarray(axes.collections[0].get_array()),
        np.array([spread(np.array([0.1, 0.2]), 5, seed=s) for s in range(3)]),
    )


REFUSED = {
    "unknown name": {"over": {"sed": [1]}},
    "definition": {"over": {"context": [1]}},
    "memory": {"over": {"ν": [1]}},
    "no values": {"over": {"h": []}},
    "text": {"over": {"h": "linspace(0, 1, 3)"}},
    "generator": {"over": {"h": iter([1])}},
    "nan": {"over": {"h": [1, np.nan]}},
    "rounded": {"over": {"seed": [2**60 + 1]}},
    "shape": {"over": {"h": [[1, 2]]}},
    "bad dim": {"over": {"d": [2, 2.5]}},
    "bad count": {"over": {"k": [2, -1]}},
    "not swept": {"average": ["hh"]},
    "no observable": {"observe": {}},
    "python function": {"observe": {"s": len}},
    "function": {"observe": {"s": "spread"}},
    "measure": {"observe": {"s": "μ"}},
    "name of an axis": {"observe": {"h": "h"}},
    "name of a path": {"observe": {"../s": "h"}},
    "shapes by run": {"over": {"d": [2, 3]}, "observe": {"m": "mean(μ)"}},
    "shapes by frame": {"map": "x => x[:1]", "observe": {"m": "mean(μ)"}},
    "unset param": {"observe": {"s": "unset"}},
    "unset memory": {"observe": {"s": "mean(ν)"}},
    "width": {"map": "linear(eye(3))"},
    "every": {"every": 0},
    "dtype": {"dtype": "int8"},
    "long axis": {"over": {"seed": range(10**30)}},
    "many runs": {"over": dict.fromkeys(["h", "seed", "unset"], range(10**5))},
    "many sizes": {"over": {"n": range(1, 201), "d": range(1, 201)}},
    "many frames": {"over": {"k": [1, 10**15]}},
    "model": {"model": "model.dia"},
    "over": {"over": [("h", [1])]},
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(case, snapshot):
    model = dia.loads(CONSENSUS + "param unset : R\nmemory ν : P(R^2)")
    request = {"model": model, "over": {"h": [0.1]}, "observe": {"s": "spread(μ)"}, "average": (), "every": 1}
    request |= {"map": "main", "context": None, "dtype": None, "settings": Settings("numpy")}
    with pytest.raises(dia.DiaError) as caught:
        driver.Sweeper(study_of(**request | REFUSED[case]))
    snapshot(caught.value)


def test_a_result_too_large_to_hold_is_refused():
    with pytest.raises(dia.InputError, match="result has [0-9,]+ numbers"):
        sweep(CONSENSUS, {"h": np.linspace(0, 1, 10**6), "seed": range(10**6)}, {"s": "spread(μ)"})
