"""A few queries cost O(n) each: the last stage that reads the context moves them alone."""

import numpy as np
import pytest

import dia
from dia_runtime.backends.native.launch import Launch
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.ir.node import carrier_of

DRAWS = np.random.default_rng(0)
QUERIES, PLACES, MEMORY = DRAWS.normal(size=(3, 2)), [0, 7.5, 1000], {"ν": DRAWS.normal(size=(5, 2))}
MODEL = dia.loads(
    """
    param A : R^(2, 2)
    memory ν : P(R^2)
    map pull(μ, x) = mean(sin(y - x) for y in μ softmax -norm(x - tanh(y)))
    map block(l) = residual((tanh ◇ linear(l * A))^2) ◇ residual(causal(attn(A, A, A)) ◇ layernorm())
    """,
    A=DRAWS.normal(size=(2, 2)),
)
ONE_LAYER = [
    "pull",
    "tanh ◇ residual(causal(pull) ◇ sin) ◇ center",
    "cross(pull, ν) ◇ stack(block(l) for l in 2..3)",
    "sde(pull, 0.3, 0.1, 1)",
]


def context_of(count):
    return dia.Measure(DRAWS.normal(size=(count, 2)), np.arange(count) % 4 != 3)


@pytest.fixture
def work(monkeypatch):
    """The pairs that a call goes through on arrays, and the operations of its kernels."""
    counts = []

    def counting(owner, name, count):
        original = getattr(owner, name)

        def counted(*arguments):
            result = original(*arguments)
            counts.append(count(result, *arguments))
            return result

        monkeypatch.setattr(owner, name, counted)

    def measured(call, *arguments):
        counts.clear()
        call(*arguments)
        return sum(counts)

    def pairs(result, executor, node, scope):
        return result.shape[1] * scope[carrier_of(node)].count

    counting(Evaluator, "pairwise", pairs)
    counting(Launch, "run", lambda result, launch, *_: launch.operations)
    measured.also_in = lambda executor: counting(executor, "pairwise", pairs)
    return measured


def caller(f, way, work):
    if way != "torch":
        f = f.using(backend=way)
        return lambda context: f(context, QUERIES, PLACES, MEMORY)
    pytest.importorskip("torch")
    from dia_runtime.backends.torch.executor import ModuleExecutor

    work.also_in(ModuleExecutor)
    module = f.using(backend="numpy").to_torch()
    return lambda context: module(context, QUERIES, query_positions=PLACES, memory=MEMORY).detach().numpy()


@pytest.mark.parametrize("way", ["numpy", "native", "torch"])
@pytest.mark.parametrize("text", ONE_LAYER)
def test_the_work_is_linear_in_the_tokens(text, way, work):
    f = MODEL.eval(text).using(noise_seed=1)
    call, small, large = caller(f, way, work), context_of(20), context_of(200)
    assert 0 < work(call, large) <= 10 * work(call, small)
    expected = f.using(backend="numpy").lift(dia.State(small, QUERIES, PLACES, MEMORY)).query
    np.testing.assert_allclose(call(small), expected, atol=1e-12)


def test_only_the_last_layer_is_spared(work):
    for text, layers in ("pull ◇ pull", 1), ("pull^3", 2), ("evolve(x => -x^3, 1) ◇ (pull^2)^2", 3):
        f = MODEL.eval(text).using(backend="numpy")
        assert work(f, context_of(50), QUERIES) == (layers * 53 + 3) * 50


def test_a_memory_is_read_by_the_queries_alone(work):
    assert work(MODEL.eval("cross(pull, ν)^2").using(backend="numpy"), context_of(50), QUERIES, None, MEMORY) == 30


def test_gradients_reach_the_context():
    torch = pytest.importorskip("torch")
    module = MODEL.eval("block(1)").using(backend="numpy").to_torch([])
    given = [torch.tensor(points, requires_grad=True) for points in (DRAWS.normal(size=(4, 2)), QUERIES)]
    assert torch.autograd.gradcheck(lambda *given: module(*given, query_positions=PLACES), given, fast_mode=True)


def test_only_a_fault_that_reaches_a_query_is_one():
    f = dia.expr("log ◇ center")
    assert f([1, 3], [3]).item() == 0
    with pytest.raises(dia.RunError, match=r"(?s)query 1 .*log\(-2\).*stage 2 of 2"):
        f([1, 3], [[3], [0]])
    with pytest.raises(dia.RunError, match=r"(?s)query 0 .*stage 1 of 1.*step 2 of 2"):
        dia.expr("((μ, x) => log(x) + 0 * mean(μ))^2")([4, 5], [0.5])
