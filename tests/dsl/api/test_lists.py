"""A list of contexts runs in batches, and gives what a loop over them does."""

import numpy as np
import pytest
from small_transformer import MODEL, assert_close, forward

import dia
from dia_runtime.run.driver import Run

DRAWS = np.random.default_rng(1)
CONTEXTS = [dia.Measure(DRAWS.normal(size=(n, 4)), DRAWS.uniform(1, 2, n), 2 * np.arange(n)) for n in (3, 1, 6, 3)]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_list_is_one_run(backend, monkeypatch):
    runs, through = [], Run.through
    monkeypatch.setattr(Run, "through", lambda run, table: runs.append(table.shape) or through(run, table))
    contexts = [dia.Measure(context.points) for context in CONTEXTS]
    for context, moved in zip(contexts, MODEL.main.using(backend=backend).push(contexts), strict=True):
        assert_close(moved.points, forward(context.points)[0])
    assert runs == [(4, 6, 4)]


@pytest.mark.parametrize(
    "text",
    [
        "(μ, x, s) => count(μ) * x + s * max(y for y in μ) + median(y for y in μ)",
        "(μ, x) => mean(y for y in μ top 2 by dot(x, y))",
        "sde(attract, 0.3, 0.1, 3)",
        "evolve(tanh ◇ attract, 1)",
        "(μ, x) => [1, 2]",
    ],
)
def test_a_list_equals_the_loop(text):
    f = dia.expr(text).using(noise_seed=1)
    for context, moved in zip(CONTEXTS, f.push(CONTEXTS), strict=True):
        assert_close(moved.points, f.push(context).points)
        assert (moved.weights == context.weights).all() and (moved.positions == context.positions).all()


def test_widths_and_precisions_may_differ():
    contexts = [dia.Measure(np.float32([1, 3])), [[0, 0], [2, 4]], dia.Measure([0, 3, 6])]
    assert len(dia.expr("center").push([np.ones((2, 3)), np.ones((1, 3))])) == 2
    moved = [each.points for each in dia.expr("center").push(contexts)]
    assert [each.tolist() for each in moved] == [[[-1], [1]], [[-1, -2], [1, 2]], [[-3], [0], [3]]]
    assert moved[0].dtype == np.float32


def test_a_memory_is_shared_or_listed():
    f = dia.loads("memory ν : P(R^1)\nmap main = x => x + mean(ν)").main
    contexts = [dia.Measure([0]), dia.Measure([1, 2])]
    assert [each.points[0, 0] for each in f.push(contexts, {"ν": [2, 4]})] == [3, 4]
    assert [each.points[0, 0] for each in f.push(contexts, {"ν": [dia.Measure([2, 4]), dia.Measure([9])]})] == [3, 10]
    with pytest.raises(dia.InputError, match="2 contexts, but 1 measures for the memory ν"):
        f.push(contexts, {"ν": [dia.Measure([9])]})


def test_a_fault_names_its_context():
    with pytest.raises(dia.RunError, match=r"(?s)token 1.*log\(-2\).*in context 1 of the list"):
        dia.expr("log").push([dia.Measure([1, 2, 3]), dia.Measure([1, -2])])


@pytest.mark.parametrize("given", [[3, 1, 2], np.array([[3, 1, 2]]), "the cat", ["the cat", "sat"]])
def test_ids_and_text_are_told_about_embed(given):
    f = dia.loads("param embedding : R^(5, 4)\nmap main = linear(embedding)", embedding=np.ones((5, 4))).main
    for call in f.push, f.stream, f.trace, lambda context: f.watch(context, "main"):
        with pytest.raises(dia.InputError, match=r"model\.embed\("):
            call(given)
