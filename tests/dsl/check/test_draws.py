"""Draws without a seed: one keeps NumPy's numbers for seed 0, and none is shared or repeated unawares."""

import io
import json
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dia
from dia import prelude
from dia.cli import main

SHARED, REPEATED = "two draws without a seed", "needs a seed in"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize(
    "source",
    [
        "param Q = randn(3, 3)  param K = randn(3, 3)",
        "param Q, K : R^(3, 3) = randn(3, 3)",
        "let a = randn(2) - randn(2)",
        "param Q = randn(3, 3)  let context = gaussian(9, 3)",
        "memory m : P(R^2) = uniform(4, 2)  let context = sphere(9, 2)",
        "let fresh(n) = randn(n, n)  let a = fresh(2)  let b = fresh(2)",
        "let fresh(n) = randn(n, n)  let twice(f) = f(2) - f(2)  let a = twice(fresh)",
        "let pair(law) = wasserstein(law(9, 2), law(9, 2))  let a = pair(gaussian)",
        "map layer(W = randn(2, 2)) = linear(W)  map main = layer() ◇ layer()",
        "map layer(h: R) : R^d -> R^d = h * linear(randn(d, d))  map main = layer(1) ◇ layer(1)",
        "let a = randn(2)  assert norm(a - randn(2)) > 0",
        "param k = 1  let a = if k > 0 then randn(2) else zeros(2)  let b = if k > 0 then randn(2) else ones(2)",
    ],
)
def test_two_draws_need_seeds(source):
    with pytest.raises(dia.CheckError, match=SHARED):
        dia.loads(source)


@pytest.mark.parametrize(
    "source",
    [
        "param W = randn(2, 2)  map main = linear(W)",
        "map main = linear(randn(2, 2))",
        "map main : R^d -> R^d = randn(d, d) @ id",
        "let fresh(n: R) = randn(n, n)  map main = linear(fresh(2))",
        "map layer(h: R) : R^d -> R^d = h * linear(randn(d, d))  map main = layer(1)",
        "map f : R^2 -> R^2 = linear(randn(2, 2))  map main = 2 * f - f^1",
        "param k = 1  let W = if k > 0 then randn(2, 2) else 2 * randn(2, 2)  map main = linear(W)",
        "let W = randn(2, 2)  let b = randn(2, seed=1)  map main = x => W @ x",
        "assert norm(randn(2)) > 0  assert norm(randn(3)) > 0  map main = linear(randn(2, 2))",
    ],
)
def test_one_draw_keeps_its_numbers(source):
    assert_allclose(dia.loads(source).main.push(np.eye(2)).points, normal(2, 2).T)


def test_a_default_that_is_replaced_draws_nothing():
    assert_allclose(dia.loads("param Q, K = randn(2)", Q=[1, 2]).eval("K - Q"), normal(2) - [1, 2])


def test_an_import_counts_unless_its_draw_is_shadowed(tmp_path):
    (tmp_path / "base.dia").write_text("let context = gaussian(4, 2)")
    (tmp_path / "own.dia").write_text('import "base.dia"  let context = gaussian(5, 2)')
    (tmp_path / "both.dia").write_text('import "base.dia"  param W = randn(2, 2)')
    assert_allclose(dia.load(tmp_path / "own.dia")["context"].points, normal(5, 2))
    with pytest.raises(dia.CheckError, match=SHARED):
        dia.load(tmp_path / "both.dia")


def test_an_expression_is_refused_where_it_reads_the_models_draw():
    model = dia.loads("let context = gaussian(9, 2)  let m = mean(context)  map main = center")
    assert_allclose(model.eval("randn(2)"), normal(2))
    with pytest.raises(dia.CheckError, match=SHARED):
        model.eval("m - randn(2)")
    with pytest.raises(dia.CheckError, match=SHARED):
        dia.expr("wasserstein(gaussian(9, 2), gaussian(9, 2))")


def test_maps_composed_in_python():
    f, g = (dia.expr("linear(randn(2, 2))") for _ in range(2))
    assert_allclose((f @ f).push(np.eye(2)).points, (normal(2, 2) @ normal(2, 2)).T)
    with pytest.raises(dia.CheckError, match=SHARED):
        (f @ g).push(np.eye(2))


def test_a_call_from_python_draws_afresh():
    assert dia.wasserstein(prelude.gaussian(9, 2), prelude.gaussian(9, 2)) > 0
    randn = pickle.loads(pickle.dumps(prelude.randn))
    assert (randn(2, 2, 2) != randn(2, 2, 2)).all()
    assert_allclose(prelude.gaussian(9, 2, 3).points, normal(9, 2, seed=3))
    assert_allclose(randn(2, seed=3), normal(2, seed=3))


@pytest.mark.parametrize(
    "source",
    [
        "map main = (x => x + 0.1 * randn(1))^100",
        "map main(μ, x) = x + mean(gaussian(1, 2))",
        "let kick(z) = z + randn(2)  map main = kick",
        "let kick(n) = randn(n)  let a = kick(2)  map main = x => x + kick(2)",
        "map main = flow(attract + 0.1 * randn(2), 0.1, 9)",
        "map main = stack(linear(randn(2, 2)) for l in 0..3)",
        "map main = ode(translate(randn(2)) for t in 0..1)",
        "map layer(l) : R^2 -> R^2 = linear(randn(2, 2))  map main = stack(layer(l) for l in 0..3)",
        "let a = [randn(1)[0] for i in 0..5]",
        "let a = sum(randn(2) for i in 0..1000)",
        "let a = mean(y + randn(1) for y in cloud([1, 2]))",
        "let a = mean(y for y in cloud([1, 2]) softmax randn(1)[0])",
    ],
)
def test_a_draw_that_would_be_repeated_needs_a_seed(source):
    with pytest.raises(dia.CheckError, match=f"(?s){REPEATED}.*seed="):
        dia.loads(source)


def test_the_hint_for_noise_gives_a_random_walk():
    with pytest.raises(dia.CheckError, match="noise") as caught:
        dia.expr("(x => x + randn(1))^100")
    assert "noise(m, …)" in str(caught.value)
    walk = dia.expr("(x => x + noise(1))^25").using(noise_seed=0).push(np.zeros(2000)).points
    assert abs(walk.mean()) < 0.5 and 22 < walk.var() < 28


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "none.dia").write_text("param Q, K = eye(2)  map main = linear(Q - 2 * K)")
    (tmp_path / "weights.dia").write_text("param Q = randn(2, 2)  param K = eye(2)  map main = linear(Q @ K)")
    (tmp_path / "points.dia").write_text("let context = gaussian(4, 2)  let m = mean(context)  map main = translate(m)")

    def run(line, script=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(script.encode())))
        return main(line.split()), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "line",
    [
        "run none.dia --context [[1,2]] --set Q=randn(2,2) --set K=randn(2,2)",
        "run none.dia --context gaussian(4,2) --set Q=randn(2,2)",
        "run none.dia --context gaussian(4,2) --query randn(2)",
        "run none.dia --context gaussian(4,2) --map linear(randn(2,2))",
        "run weights.dia --context [[1,2]] --set K=randn(2,2)",
        "run weights.dia --context gaussian(4,2)",
        "run points.dia --observe wasserstein(μ,gaussian(4,2))",
        "sweep weights.dia --over K=[eye(2),-eye(2)] --context gaussian(4,2) --observe mean(μ)",
        "sweep none.dia --over Q=randn(3,2,2) --over K=randn(3,2,2) --context eye(2) --observe mean(μ)",
        "sweep none.dia --over Q=randn(3,2,2) --context gaussian(4,2) --observe mean(μ)",
        "eval a-b --set a=randn(2) --set b=randn(2)",
        "eval Q-randn(2,2) --file none.dia --set Q=randn(2,2)",
    ],
)
def test_the_parts_of_a_command_are_one_program(command, line):
    status, _, error = command(line)
    assert status == 1 and SHARED in error


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run none.dia --context eye(2) --set Q=randn(2,2)", normal(2, 2).T - 2 * np.eye(2)),
        ("run weights.dia --context eye(2) --set Q=2*randn(2,2)", 2 * normal(2, 2).T),
        ("run weights.dia --context gaussian(4,2) --set Q=eye(2)", normal(4, 2)),
        ("run points.dia --context gaussian(5,2)", normal(5, 2) + normal(5, 2).mean(0)),
        ("run points.dia --context gaussian(5,2) --map id --observe wasserstein(μ,context)", normal(5, 2)),
    ],
)
def test_a_draw_may_replace_the_models_own(command, line, expected):
    status, output, error = command(f"{line} --json")
    assert status == 0, error
    assert_allclose(json.loads(output)["points"], expected)


def test_swept_values_may_replace_the_models_draw(command):
    assert command("sweep weights.dia --over Q=randn(3,2,2) --context eye(2) --observe mean(μ)")[0] == 0


def test_at_the_repl(command):
    assert command("repl", "let a = randn(2)\nlet a = randn(3)\nrandn(2)")[0] == 0
    assert SHARED in command("repl", "let a = randn(2)\nlet b = randn(2)")[2]
    assert command("repl", "param Q, K = eye(2)\n:set Q = randn(2, 2)\n:set Q = 2 * randn(2, 2)")[0] == 0
    assert SHARED in command("repl", "param Q, K = eye(2)\n:set Q = randn(2, 2)\n:set K = randn(2, 2)")[2]
