"""The laws of the draws, on every executor."""

import math
import pickle
import re

import numpy as np
import pytest
import torch
from scipy import stats

import dia
from dia.cli import main
from dia_runtime.ir import philox
from fuzz.oracle import noise as oracle

ORIGIN = np.zeros((4000, 1))
CLOUD = np.random.default_rng(0).normal(size=(70, 3))
NOISY = "(normalize ◇ sde((μ, x) => mean(y for y in μ softmax dot(x, y)), 0.3, 0.05, 2))^3"


def moved(text, points=ORIGIN, seed=1, **settings):
    return (
        dia.loads(text if "map main" in text else f"map main = {text}")
        .main.using(noise_seed=seed, **settings)
        .push(points)
        .points
    )


def is_normal(sample, variance=1):
    return stats.kstest(np.ravel(sample) / math.sqrt(variance), "norm").pvalue > 1e-3


def are_independent(*samples):
    """No two are correlated, nor are their squares."""
    columns = np.column_stack([np.ravel(sample) for sample in samples])
    gaps = np.corrcoef(np.hstack([columns, columns**2]).T) - np.eye(2 * len(samples))
    pairs = ~np.tile(np.eye(len(samples), dtype=bool), (2, 2))
    return np.abs(gaps[pairs]).max() < 4.5 / math.sqrt(len(columns))


@pytest.mark.parametrize(
    "counter, key, words",
    [
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_the_known_answers_of_its_authors(counter, key, words):
    assert list(philox.block(key[0] + (key[1] << 32), tuple(counter))) == list(oracle.philox(counter, key)) == words


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_draw_is_its_definition(backend):
    found = moved("stack(x => x + sum(noise(2, 3)) + noise(3) for l in -1..1)", CLOUD, 7, backend=backend)
    expected = CLOUD.copy()
    for step in -1, 0:
        expected += oracle.draw(7, 0, [step], 70, (6,)).sum(1, keepdims=True) + oracle.draw(7, 1, [step], 70, (3,))
    assert np.allclose(found, expected, rtol=1e-13, atol=1e-13)


def test_entries_tokens_and_places_are_independent_and_normal():
    columns = moved("x => concat(noise(5), noise(), [noise() for i in 0..2], entrywise(z => noise(), [1, 1]))").T
    assert all(map(is_normal, columns))
    assert are_independent(*columns, np.roll(columns[0], 1), dia.expr("randn(4000, seed=1)"))


@pytest.mark.parametrize(
    "text, variance",
    [
        ("f + f", 2),
        ("f - f", 2),
        ("g ◇ g", 2),
        ("g^9", 9),
        ("(g^3)^3", 9),
        ("stack(g ◇ g for l in 0..2)", 4),
        ("(μ, x) => f(x) + f(x)", 2),
        ("x => kick(x) + kick(x)", 2),
        ("x => let ξ = noise(1) in ξ + ξ", 4),
        ("sum(f for i in 0..3)", 3),
        ("typed + typed", 2),
        ("sde(0 * id, 2, 0.25, 3)", 3),
        ("x => (g^4)(zeros(1))", 4),
        ("(x => x + (g^2)(zeros(1)))^3", 6),
        ("(x => x + sum(noise(1) for i in 0..257))^2", 514),
    ],
)
@pytest.mark.parametrize("simplify", [True, False])
def test_each_use_and_step_draws_anew(text, variance, simplify):
    source = "let kick(z) = noise(1)  map f(μ, x) = noise(1)  map g = id + f  map typed : R^1 -> R^1 = f  map main = "
    assert is_normal(moved(source + text, simplify=simplify), variance)


def test_a_token_and_its_copy_in_the_context_have_one_draw():
    kicked = moved("x => x + noise(3)", CLOUD)
    for text in "center ◇ f", "(μ, x) => (center ◇ f)(μ, x)", "1 * (center ◇ f)^1":
        found = moved(f"map f = x => x + noise(3)  map main = {text}", CLOUD)
        assert np.allclose(found.mean(0), 0) and ("^" in text or np.allclose(found, kicked - kicked.mean(0)))


def test_another_measure_has_other_draws():
    text = "(μ, x, s) => (((ν, z) => concat(z, mean(y for (y, t) in ν if t == s))) ◇ (z => noise(1)))(m, x)"
    f = dia.expr(text, m=dia.Measure(ORIGIN[:1500]))
    assert are_independent(*f.using(noise_seed=1).push(ORIGIN[:1500]).points.T)


def test_common_noise_is_one_draw_for_all_at_each_step():
    f = dia.expr("stack(translate(common_noise(1)) for l in 0..500)").using(noise_seed=1)
    frames = [frame.state for frame in f.trace(dia.State(ORIGIN[:2], [0]))]
    assert all(state.context.points[0] == state.context.points[1] == state.query for state in frames)
    assert is_normal(np.diff([state.query[0] for state in frames]))


def test_queries_have_their_own_draws_and_change_no_other():
    f = dia.expr("x => x + noise(1)").using(noise_seed=1)
    after = f.lift(dia.State(dia.Measure(ORIGIN, positions=np.zeros(4000)), ORIGIN))
    assert np.array_equal(after.context.points, f.push(ORIGIN).points)
    assert is_normal(after.query) and are_independent(after.query, after.context.points)


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_one_seed_gives_one_run_everywhere(dtype, tolerance):
    points, f = CLOUD.astype(dtype), dia.expr(NOISY).using(noise_seed=3)
    state = dia.State(points)
    for stage in f.pipeline:
        state = stage(state)
    runs = [
        f.using(backend="native").push(points).points,
        f.using(simplify=False).push(points).points,
        list(f.trace(points))[-1].state.context.points,
        state.context.points,
        pickle.loads(pickle.dumps(f)).push(points).points,
        moved(f"# a comment\nlet unused = 1\nmap main = {NOISY}", points, 3),
    ]
    for run in runs:
        assert run.dtype == dtype and np.abs(run - f.using(backend="numpy").push(points).points).max() < tolerance
    assert np.abs(f.using(noise_seed=4).push(points).points - runs[0]).max() > 0.1


def test_threads_change_no_bit():
    points = np.random.default_rng(0).normal(size=(1500, 3))
    assert np.array_equal(*[moved(NOISY, points, backend="native", threads=count) for count in (1, 3)])


def test_without_a_seed_each_call_draws_afresh():
    f = dia.expr("x => x + noise(1)")
    assert are_independent(f.push(ORIGIN).points, f.push(ORIGIN).points, list(f.trace(ORIGIN))[-1].state.context.points)


def test_the_module_of_a_seeded_map_gives_its_run():
    f = dia.expr(NOISY).using(noise_seed=3)
    assert np.allclose(f.to_torch()(torch.tensor(CLOUD)), f.push(CLOUD).points, rtol=0, atol=1e-12)


def test_the_module_draws_from_the_generator_of_pytorch():
    module, points = dia.expr("x => x + noise(1)").to_torch(), torch.zeros(2, 4000, 1)
    torch.manual_seed(0)
    first, second = module(points), module(points)
    torch.manual_seed(0)
    assert torch.equal(module(points), first) and are_independent(*first, *second)


def test_a_gradient_holds_the_noise_fixed():
    module = dia.loads("param σ : R = 2  map main = sde(0 * id, σ, 1, 3)").main.to_torch(trainable=["σ"])
    total = module(torch.zeros(5, 1, dtype=torch.float64)).sum()
    assert torch.autograd.grad(total, module.σ)[0].item() == pytest.approx(total.item() / 2)


def test_ornstein_uhlenbeck_has_its_variance():
    # dx = −x dt + σ dW from 0 has the variance σ² (1 − e^(−2t)) / 2.
    assert is_normal(moved("sde(-id, 3, 0.004, 250)"), 9 * (1 - math.exp(-2)) / 2)


def test_sde_has_weak_order_one():
    """For dx = −x dt + x dW / 2 from 1, the mean of x at time 1 is 1 / e."""
    steps = np.array([2, 4, 8])
    errors = [1 / math.e - moved(f"sde(-id, id / 2, 1 / {k}, {k})", np.ones((100_000, 1))).mean() for k in steps]
    assert np.polyfit(np.log(1 / steps), np.log(errors), 1)[0] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "σ, covariance",
    [
        ("[1, 2]", [[1, 0], [0, 4]]),
        ("[[1, 0, 1], [1, 1, 0]]", [[2, 1], [1, 2]]),
        ("[[1], [2]]", [[1, 2], [2, 4]]),
        ("id", [[9, 0], [0, 16]]),
        ("norm", [[25, 0], [0, 25]]),
        ("x => outer(x, [1])", [[9, 12], [12, 16]]),
        ("(μ, x) => norm(mean(μ)) / 5", [[1, 0], [0, 1]]),
        ("root", [[3, 0], [0, 4]]),
    ],
)
def test_each_kind_of_diffusion(σ, covariance):
    text = f"let root(μ, x) = sqrtm(diag(mean(μ)))  map main = sde(0 * id, {σ}, 1, 1)"
    found = np.cov(moved(text, np.tile([3.0, 4.0], (20_000, 1))).T)
    assert np.abs(found - covariance).max() < 0.04 * np.max(covariance)


@pytest.mark.parametrize(
    "text, type",
    [
        ("x => x + noise()", "R^d -> R^d with noise"),
        ("causal(center) ◇ (x => common_noise(2, 2) @ x)", "causal R^2 ~> R^2 with noise"),
        ("sde((μ, x, s) => mean(μ) * s, 1, 0.1, 2)", "R^d ~> R^d with position, noise"),
    ],
)
def test_the_type_says_so(text, type):
    assert str(dia.expr(text).type) == type


KICK = "map kick = x => x + noise(2)\n"


@pytest.mark.parametrize(
    "source",
    [
        "let ξ = noise(2)",
        "map main = id + noise(2)",
        "map main : R^2 -> R^2 = linear(common_noise(2, 2))",
        KICK + "let moved = push(kick, gaussian(3, 2))",
        KICK + "assert kick == kick",
        KICK + "assert kick([1, 2]) == [1, 2]",
        "map main(μ, x) = mean(y + noise(2) for y in μ)",
        KICK + "map main(μ, x) = kick(x) + mean(kick(x) for y in μ)",
        KICK + "map main = evolve(center ◇ kick, 1)",
        KICK + "map main = kick ◇ rk4(kick, 0.1, 2)",
        "map main = ode(linear(common_noise(2, 2)) for t in 0..1)",
        "map main = stack(id + noise(2) for l in 0..3)",
        "map main = sde(linear(eye(2)), [1, 2, 3], 0.1, 2)",
    ],
)
def test_noise_without_a_clear_meaning_is_refused(source, snapshot):
    with pytest.raises(dia.CheckError) as caught:
        dia.loads(source)
    snapshot(caught.value)


def test_noise_before_a_flow_or_an_integral_is_not_in_it():
    kicked = moved("x => x + noise(3)", CLOUD)
    for scheme in (
        "evolve(-id, 1)",
        "rk4(-id, 0.02, 50)",
        "(μ, x) => x / exp(1) + mean(0 * mean(μ) for y in gaussian(2, 1, 1))",
    ):
        assert np.allclose(moved(f"1 * (({scheme}) ◇ (x => x + noise(3)))", CLOUD), kicked / math.e)


def test_bounds_and_values_are_refused_by_name():
    f = dia.expr("x => x + noise(2)")
    with pytest.raises(dia.DiaError, match="noise"):
        dia.stability(f, 1)
    with pytest.raises(dia.CheckError, match="noise"):
        dia.expr("push(f, gaussian(3, 2))", f=f)
    with pytest.raises(dia.InputError, match="noise_seed"):
        f.using(noise_seed=-1)


def test_a_fault_is_traced_with_the_same_draws():
    first = np.flatnonzero(oracle.draw(2, 0, [0], 50, ()) < -1)[0]
    with pytest.raises(dia.RunError, match=f"token {first} .* sqrt"):
        moved("(x => x + sqrt(1 + noise()))^3", ORIGIN[:50], 2, backend="native")


def test_the_command_prints_the_seed_that_repeats_its_run(tmp_path, capsys):
    (path := tmp_path / "walk.dia").write_text("map main = sde(-id, 1, 0.1, 5)  let context = gaussian(4, 2)")

    def run(name, *flags):
        assert main(["run", str(path), "--out", str(tmp_path / name), *flags]) == 0
        return np.load(tmp_path / name), "".join(capsys.readouterr())

    first, said = run("first.npy")
    seed = re.search(r"--noise-seed (\d+)", said)[1]
    assert np.array_equal(run("again.npy", "--noise-seed", seed, "--observe", "m=mean(μ)")[0], first)
    assert not np.array_equal(run("other.npy")[0], first)
