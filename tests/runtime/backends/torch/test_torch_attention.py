"""Which integrals go to PyTorch's attention kernel, that it agrees with the definition, and what a pass keeps."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import dia
from dia_runtime.backends.torch import attention, evaluator

torch.set_num_threads(1)  # on a busy machine, threads that wait for each other are very slow

RANDOM = np.random.default_rng(0)
VALUES = {"A": RANDOM.normal(size=(3, 3)), "W": RANDOM.normal(size=(2, 2, 3)), "O": RANDOM.normal(size=(3, 4))}


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, kernel = [], functional.scaled_dot_product_attention

    def spy(*arguments, **options):
        calls.append(options)
        return kernel(*arguments, **options)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", spy)
    return calls


@pytest.mark.parametrize("positions", [None, [3, 1, 1, 0, 2.5, 9], [0, 1, 1, 2, 3, 4]], ids=["plain", "mixed", "tied"])
@pytest.mark.parametrize("weights", [None, [0, 1, 1e-60, 2, 0, 3]], ids=["uniform", "weighted"])
@pytest.mark.parametrize(
    "text",
    [
        "attn(A, A, A)",
        "causal(multihead(W, W, W, O))",
        "sinkhorn(A, A, A, 1)",
        "(μ, x) => mean(y for y in μ softmax sum(x * y))",
        "(μ, x) => mean(y for y in μ softmax x[0] * y[1] - (y @ A @ x + x[2]) / (2 + y[0]^2))",
        "(μ, x) => mean(outer(y, y) for y in μ weighted y[0]^2 softmax -dot(x, y) / norm(x) / norm(y)) @ x",
        "(μ, x) => [mean(y[0] for y in μ softmax dot(x, y)), mean(1 for y in μ softmax dot(x, y))]",
        "causal((μ, x) => mean(y for (y, t) in μ if t > 2 softmax dot(x, y) else -x))",
    ],
)
def test_dot_products_go_to_the_kernel(text, weights, positions, kernel_calls):
    f = dia.expr(text, **VALUES)
    random = np.random.default_rng(1)
    context, query = dia.Measure(random.normal(size=(6, 3)), weights, positions), random.normal(size=(2, 3))
    expected, real = f.using(backend="numpy").lift(dia.State(context, query, [1.5, 20])), context.weights > 0
    with torch.no_grad():
        module = f.to_torch()
        np.testing.assert_allclose(module(context)[real], expected.context.points[real], atol=1e-11)
        np.testing.assert_allclose(module(context, query, query_positions=[1.5, 20]), expected.query, atol=1e-11)
    assert kernel_calls


def test_causal_attention_needs_no_mask_even_with_padding(kernel_calls):
    weights = torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 0, 0]])
    dia.expr("causal(attn(A, A, A) ◇ normalize)", **VALUES).to_torch()(torch.randn(2, 5, 3), weights=weights)
    assert [(call["is_causal"], call.get("attn_mask")) for call in kernel_calls] == [(True, None)]


def test_huge_scores_keep_the_weights():
    module = dia.expr("(μ, x) => mean(y for y in μ softmax 1e9 * x[0] * y[0])").to_torch()
    moved = module(torch.tensor([[1.0, 0.0], [1.0, 4.0], [0.5, 9.0]]), weights=[1, 3, 5])
    torch.testing.assert_close(moved, torch.tensor([[1.0, 3.0]] * 3))


class Sizes(TorchDispatchMode):
    """The largest array that any operation makes."""

    largest = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        for value in result if isinstance(result, tuple | list) else [result]:
            if isinstance(value, torch.Tensor):
                self.largest = max(self.largest, value.untyped_storage().nbytes() // value.itemsize)
        return result


@pytest.mark.parametrize("shuffled", [False, True], ids=["in order", "shuffled"])
@pytest.mark.parametrize(
    "text",
    [
        "attn(A, A, A)",
        "(μ, x) => mean(A @ y for y in μ softmax -norm(x - y)^2)",
        "(μ, x) => max(sin(A @ x - y) for y in μ) + logmeanexp(x * y for y in μ)",
    ],
)
def test_no_pass_makes_or_keeps_an_array_of_pairs(text, shuffled, monkeypatch):
    n, saved = 400, {}
    monkeypatch.setattr(evaluator, "tile_entries", lambda device: n * n // 4)
    monkeypatch.setattr(attention, "tile_entries", lambda device: n * n // 64)
    module = dia.expr(f"causal({text})", A=VALUES["A"]).to_torch()
    points, weights = torch.randn(n, 3, requires_grad=True), (torch.arange(n) % 5.0).requires_grad_()

    def pack(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes() // tensor.itemsize
        return tensor

    with Sizes() as sizes:
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            moved = module(points, weights=weights, positions=torch.randperm(n) if shuffled else None)
        moved.sum().backward()
    assert n < sizes.largest <= n * n // 4
    assert n < sum(saved.values()) < 60 * n
    assert weights.grad.isfinite().all() and weights.grad.any()
