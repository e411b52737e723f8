"""A stream gives what `push` of all its tokens does."""

import copy
import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import dia
from places import ROOT

DRAWS = np.random.default_rng(0)
POINTS, WEIGHTS, MEMORY = DRAWS.normal(size=(9, 3)), DRAWS.uniform(1, 5, 9), {"ν": DRAWS.normal(size=(4, 3))}
MODEL = dia.loads(
    """
    param A : R^(3, 3)
    memory ν : P(R^3)
    map look = causal(attn(A, A, A))
    map layer(l) = tanh ◇ residual(look, 1 / (l + 1))
    """,
    A=DRAWS.normal(size=(3, 3)),
)
AVERAGE = dia.expr("causal((μ, x) => mean(μ))")


@pytest.mark.parametrize(
    "text",
    [
        "stack(layer(l) ◇ layer(0)^l for l in 0..3)",
        "look^2 + look^2 ◇ tanh + (look^2 ◇ sin)^2",
        "(μ, x, s) => (look^2)(μ, 2 * x, s)",
        "residual(cross(attn(A, A, A), push(center, ν))) ◇ look",
        "causal((μ, x) => mean(mean(sin(x + y * z) for z in μ) for y in μ top 3 by y[0]) / count(μ))",
        "causal((μ, x) => median(y for y in μ))",
        "sde(look, 0.3, 0.1, 3)",
        "(μ, x, s) => s * x",
    ],
)
def test_a_stream_equals_the_push_of_the_whole(text):
    f = MODEL.eval(text).using(noise_seed=1)
    expected = f.push(dia.Measure(POINTS, WEIGHTS), MEMORY).points
    stream = f.stream(dia.Measure(POINTS[:2], WEIGHTS[:2]), MEMORY)
    for part in slice(2, 3), slice(3, 7), slice(7, 8), slice(8, 9):
        np.testing.assert_allclose(stream.append(POINTS[part], WEIGHTS[part]), expected[part], atol=1e-12)
    assert len(stream) == 9


def test_weights_are_one_and_positions_go_on():
    stream = dia.expr("causal((μ, x) => mean([y[0], t] for (y, t) in μ))").stream([0, 3])
    np.testing.assert_allclose(stream.append([6]), [[3, 1]])
    np.testing.assert_allclose(stream.append([9], weights=[3], positions=[11]), [[6, 6]])
    stream.append([1e30], weights=[0])
    np.testing.assert_allclose(stream.append(dia.Measure([13])), [[7, 7]])


def test_tokens_that_share_a_position_see_each_other():
    np.testing.assert_allclose(AVERAGE.stream([0]).append([9, 1, 2], positions=[5, 4, 4]), [[3], [1], [1]])


def test_one_point_keeps_its_form_and_the_first_tokens_settle_the_precision():
    moved = AVERAGE.stream(np.float32([[0, 2]])).append([4, 4], weights=3)
    assert moved.dtype == np.float32 and moved.tolist() == pytest.approx([3, 3.5])


@pytest.mark.parametrize("copied", [dia.Stream.copy, copy.copy, copy.deepcopy])
def test_a_copy_goes_on_by_itself(copied):
    stream = AVERAGE.stream([0, 0])
    branch = copied(stream)
    assert [each.append([x]).item() for each, x in ((stream, 3), (branch, 6), (stream, 1), (branch, 2))] == [1, 2, 1, 2]


def test_a_fault_names_its_token_and_leaves_the_stream_as_it_was():
    stream = dia.expr("log ◇ causal((μ, x) => mean(μ))").stream([1, 3])
    with pytest.raises(dia.RunError, match=r"token 3.*log\(-2\)"):
        stream.append([2, -14])
    with pytest.raises(dia.RunError, match=r"token 2.*log\(-1\)"):
        stream.append([-7])
    assert stream.append([5]).item() == pytest.approx(np.log(3))


def test_memory_is_linear_in_the_tokens():
    stream = MODEL["look"].stream(POINTS)
    stream.append(np.ones((4000, 3)), np.zeros(4000))
    stream.append(POINTS[:1])
    tracemalloc.start()
    stream.append(POINTS[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 200


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: dia.expr("center").stream(), "only a causal map has a stream, and this one is R^d ~> R^d"),
        (lambda: dia.expr("evolve(causal(attract), 1)").stream(), "with an ode"),
        (lambda: dia.expr("tanh ◇ evolve(x => -x, 1)^2").stream(), "with an ode"),
        (lambda: AVERAGE.stream([1, 2]).append([3], positions=[1]), "must rise"),
        (lambda: AVERAGE.stream([1, 2]).append([3], weights=[-1]), "can't be negative"),
        (lambda: AVERAGE.stream([1, 2]).append([3], weights=[1, 1]), "1 points came with 2 weights"),
        (lambda: AVERAGE.stream([1, 2]).append([[3, 4]]), "in R^1, but the new ones are in R^2"),
        (lambda: AVERAGE.stream(dia.Measure([1], positions=[2.0**53])).append([3]), "can't count on"),
        (lambda: MODEL.eval("cross(center, ν)").stream(POINTS), "the memory ν has no measure"),
        (lambda: pickle.dumps(AVERAGE.stream()), "can't be pickled"),
    ],
)
def test_refusals(attempt, words):
    with pytest.raises(dia.InputError, match=re.escape(words)):
        attempt()


def test_generated_streams_agree_with_the_oracle():
    command = [sys.executable, ROOT / "tests" / "fuzz" / "run.py", "--count=12", "--jobs=1", "--family=streams"]
    done = subprocess.run([*command, "--one-in=6"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"^way stream: (\d+) agreed", done.stdout, re.MULTILINE)[1]) > 6
