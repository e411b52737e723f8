"""Gradients of the PyTorch module, against finite differences and closed forms."""

import math

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call

import dia
from dia_runtime.backends.torch import evaluator
from dia_runtime.ir import operations as ops

torch.set_num_threads(1)  # on a busy machine, threads that wait for each other are very slow

HEAD = """
param A : R^(2, 2) = randn(2, 2, seed=1)
param b : R^2 = [0.3, -0.7]
param h : R = 0.8
memory source : P(R^2)
"""

# Each is the body of a map (μ, x, s).
INTEGRALS = {
    "mean": "x - h * mean(A @ y for y in μ)",
    "pairwise mean": "mean(sin(A @ x - y) for y in μ)",
    "matrix body": "mean(outer(x - y, A @ y) for y in μ) @ b",
    "kernel times value": "mean(tanh(dot(x, y)) * (A @ y) for y in μ if y[1] > -1 softmax -norm(x - y)^2)",
    "condition": "mean(A @ y for y in μ if norm(x - y) < 1.5 else b)",
    "weighted": "mean(y - x for y in μ weighted exp(-h * norm(x - y)^2))",
    "distance softmax": "mean(A @ y for y in μ softmax -h * norm(x - y))",
    "attention": "mean(A @ y for y in μ softmax h * dot(A @ x, y))",
    "attention with token clauses": "mean(y for y in μ if y[0] > -1 weighted 1 + y[1]^2 softmax dot(x, y) - dot(b, y))",
    "every clause": "mean(x * y for (y, t) in μ if t != s weighted h + dot(x, y)^2 softmax dot(b, x * y) else b)",
    "logmeanexp": "logmeanexp(h * x * y for y in μ)",
    "logmeanexp with clauses": "logmeanexp(x * y for (y, t) in μ if t < s softmax dot(A @ x, y) else b)",
    "max": "max(A @ (x * y) for y in μ) + max(y * b for y in μ)",
    "min": "min(sin(x - A @ y) for (y, t) in μ if t != s)",
    "causal attention": "causal(attn(A, A, A, h))(μ, x, s)",
    "causal kernel": "causal((μ, x) => mean(y for y in μ weighted 1 / (h + norm(x - y)^2)))(μ, x, s)",
    "cross attention": "attn(A, A, A)(push(center, source), x)",
    "three bodies": "mean(mean(sin(dot(x, z) + h * y) for z in μ) for y in μ)",
    "loop": "flow((μ, x) => mean(tanh(y - x) for y in μ), h, 2)(μ, x)",
    "loop in an integrand": "mean(((z => sin(h * z + y))^2)(x) for y in μ)",
    "cloud": "mean(y for y in cloud(A, weights=b^2) softmax -norm(x - y)^2)",
    "solve and expm": "solve(cov(μ) + eye(2), x) + expm(h * A) @ x",
    # Faults that are dropped.
    "untaken branch": "if x[0] > 0 then sqrt(h * x[0]) * b else A @ x * log(-x[0])",
    "untaken matrix product": "if x[0] > 0 then A @ (b * log(x[0])) else x",
    "untaken pair": "mean(if norm(x - y) > 0 then h * (x - y) / norm(x - y)^3 else 0 * y for y in μ)",
    "excluded token": "mean(A @ (y * log(y[0])) for y in μ if y[0] > 0 softmax dot(x, y) * sqrt(y[0]))",
    "excluded pair": "mean(A @ (x - y) / norm(x - y) for (y, t) in μ if t != s weighted h / norm(x - y))",
    "excluded kernel": "mean(1 / norm(x - y) * (A @ y) for (y, t) in μ if t != s)",
    "score of minus infinity": "mean(y / max(y[0], 0) for y in μ softmax log(max(h * y[0], 0)) + dot(x, y))",
    "masked query": "if x[0] > 0 then attn(A, A, A)(μ, b * log(x[0])) else x",
    "masked score": "if x[0] > 0 then mean(A @ y for y in μ softmax -sqrt(x[0]) * norm(x - y)^2) else x",
    "masked body": "if x[0] > 0 then mean(y * sqrt(x[0]) for y in μ softmax dot(A @ x, y)) else x",
    "masked logmeanexp": "if x[0] > 0 then logmeanexp(h * y * log(x[0]) for y in μ) else x",
    "masked max": "if x[0] > 0 then max(h * y * log(x[0]) for y in μ) * max(b * log(x[0])) else x",
    "masked empty integral": "if s > 0 then mean(A @ y for (y, t) in μ if t < s softmax dot(x, y)) else x",
    "masked negative weight": "if x[0] > 0 then mean(A @ y for y in μ weighted x[0] * exp(y[0])) else x",
    "masked singular matrix": "if x[0] > 0 then solve(A * max(x[0], 0), b) else x",
    "masked overflow": "if x[0] > 0 then expm(eye(2) * h * (1 + 1e4 * max(-x[0], 0))) @ x else x",
    "masked power": "((z => h * [0.5, 1e200] * z)^3)(x)[0] * b",
    "masked product": "([[1, 2], [1e308, 1e308]] @ (h + 9 + x^2))[0] * b",
    "affine loop": "flow(attract, h, 5)(μ, x) + (affine(A, b)^3)(x)",
    "causal mean": "causal((μ, x) => mean(A @ y * sqrt(y[0]) for y in μ if y[0] > 0) - x)(μ, x, s)",
    "linear attention": "mean(dot(x, y) * (A @ y) for y in μ)",
    "causal linear attention": "causal((μ, x) => mean(dot(x, y) * (A @ y) for y in μ))(μ, x, s)",
    "masked index": "if s < 1.5 then A[s] * x else x",
    "masked cloud": "if x[0] > 100 then mean(cloud(A, weights=0 * mean(μ))) else x * b",
    "overflow that vanishes": "1 / (1 + exp(-1e4 * h * x)) + x",
    "root at the diagonal": "mean(y * sqrt(dot(x - y, x - y)) + abs(x - y)^h + dot(x - y, x - y)^0.25 for y in μ)",
}


def leaves(seed=0):
    generator = torch.Generator().manual_seed(seed)
    points, query, source = [torch.randn(2, n, 2, generator=generator, dtype=torch.float64) for n in (5, 2, 3)]
    points[:, :4, 0] = points[:, :4, 0].abs() * torch.tensor([1, -1, 1, 1])
    weights = 0.5 + torch.rand(2, 5, generator=generator, dtype=torch.float64)
    return points, query, source, weights


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(evaluator, "tile_entries", lambda device: 100)


def problem(body):
    """The model, and its module as a function of all that has a gradient. One token is padding, and holds NaN."""
    model = dia.loads(f"{HEAD}map main(μ, x, s) = {body}")
    module = model.main.to_torch(["A", "b", "h"])
    padding = torch.tensor([[False] * 5, [False, False, True, False, False]])

    def run(points, query, source, weights, A, b, h):
        points = torch.where(padding[..., None], points + math.nan, points)
        state = {"weights": weights * ~padding, "memory": {"source": source}}
        params = {"A": A, "b": b, "h": h}
        moved = functional_call(module, params, (points,), state)
        return moved, functional_call(module, params, (points, query), {**state, "query_positions": [1.5, 7]})

    inputs = [tensor.detach().clone().requires_grad_() for tensor in (*leaves(), module.A, module.b, module.h)]
    return model, run, inputs


@pytest.mark.parametrize(
    ("name", "tiled"), [*[(name, True) for name in INTEGRALS], *[(name, False) for name in list(INTEGRALS)[::4]]]
)
def test_gradcheck(name, tiled, request):
    if tiled:
        request.getfixturevalue("small_tiles")
    model, run, inputs = problem(INTEGRALS[name])
    # The reference is the NumPy executor on the second member, without the padded token.
    points, query, source, weights = [tensor[1] for tensor in leaves()]
    real = [0, 1, 3, 4]
    state = dia.State(dia.Measure(points[real], weights[real], real), query, [1.5, 7], {"source": source})
    expected = model.main.using(backend="numpy", simplify=False).lift(state)
    moved, answers = run(*inputs)
    np.testing.assert_allclose(moved[1, real].detach(), expected.context.points, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(answers[1].detach(), expected.query, rtol=1e-10, atol=1e-12)
    assert gradcheck(run, inputs, fast_mode=True, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("name", ["weighted", "logmeanexp"])
def test_second_derivatives(name, small_tiles):
    _, run, inputs = problem(INTEGRALS[name])
    assert gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("name", ["attention", "causal attention", "distance softmax", "max", "loop"])
@pytest.mark.parametrize("garbage", [math.nan, math.inf, -3e38])
def test_padding_changes_no_gradient(name, garbage):
    module = dia.loads(f"{HEAD}map main = normalize ◇ ((μ, x, s) => {INTEGRALS[name]}) ◇ normalize").main.to_torch()
    points, _, _, weights = [tensor[0].float() for tensor in leaves()]
    found = []
    for extra in 0, 2:  # in front, where a causal map leaves them nothing to attend to
        x = torch.cat([torch.full((extra, 2), garbage), points]).requires_grad_()
        w = torch.cat([torch.zeros(extra), weights]).requires_grad_()
        moved = module(x, weights=w)
        loss = (moved * torch.tensor([1.0, 2.0])).sin().sum()
        found.append(torch.autograd.grad(loss, [x, w, module.A, module.b], materialize_grads=True))
    (plain, padded) = found
    assert not padded[0][:2].any() and not padded[1][:2].any()
    torch.testing.assert_close((padded[0][2:], padded[1][2:], *padded[2:]), plain, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "call",
    [f"{op}(a * z)" for op in (*ops.FUNCTIONS, ops.FLOOR, ops.SIGN)]
    + ["atan2(z, a * z)"]
    + [f"z {operator} (a * z)" for operator in "+-*/%^"]
    + ["max(z, a)", "min(z, a)", "(a * z)^-3", "(a * z)^0.5", "norm(a * z) * z", "linspace(a, z[0] * a, 2)"],
)
def test_no_operation_leaks_from_an_untaken_branch(call, dtype):
    """z is zero, one, tiny, huge, infinite and NaN in turn."""
    source = f"param a = 1\nmap main = x => let z = x[1:] * x[1:] / x[0] in if x[0] == 7 then {call} else a * x[1:]"
    module = dia.loads(source).main.to_torch("a")
    rows = [[1, 0], [1, 1], [-1, 1], [1, 1e-19], [-1, 1e19], [1, 1e30], [0, 1], [0, 0]]
    x = torch.tensor([[first, second, second] for first, second in rows], dtype=dtype, requires_grad=True)
    module(x).sum().backward()
    assert x.grad.tolist() == [[0, 1, 1]] * len(rows)
    assert module.a.grad.item() == pytest.approx(x[:, 1:].sum().item())


def test_an_excluded_token_with_a_huge_value_is_silent():
    module = dia.expr("(μ, x) => mean(exp(y) for y in μ if y[0] < 5 softmax dot(x, y))").to_torch()
    x = torch.tensor([[0.5], [1.0], [88.0]], requires_grad=True)
    (gradient,) = torch.autograd.grad(1e3 * module(x)[:2].sum(), x)
    (expected,) = torch.autograd.grad(1e3 * ((x[:2] @ x[:2].T).softmax(-1) @ x[:2].exp()).sum(), x)
    torch.testing.assert_close(gradient, expected)


def test_a_nan_from_the_loss_is_not_hidden():
    x = torch.ones(2, 2, requires_grad=True)
    (dia.expr("(μ, x) => tanh(x) * x").to_torch()(x) * math.nan).sum().backward()
    assert x.grad.isnan().all()


def test_the_prelude_is_smooth_at_zero():
    x = torch.zeros(1, 2, requires_grad=True)
    dia.expr("(μ, x) => [sigmoid(x[0]), softmax(x)[1]]").to_torch()(x).sum().backward()
    assert x.grad.tolist() == [[0.25 - 0.25, 0.25]]


@pytest.mark.parametrize("h", [0.0, 0.3, 1.0, 2.0])
def test_gradients_through_a_closed_form(h):
    """k steps of attraction multiply x − m by (1 − h)^k."""
    module = dia.loads("param h : R\nmap main = flow(attract, h, 6)", h=h).main.to_torch("h")
    module(torch.tensor([[0.0], [2.0]], dtype=torch.float64))[1, 0].backward()
    assert module.h.grad.item() == pytest.approx(-6 * (1 - h) ** 5)


@pytest.mark.parametrize("shuffled", [False, True], ids=["in order", "shuffled"])
def test_long_causal_means_against_a_dense_mask(shuffled):
    """Past some length these are prefix sums. The first token is padding, and `normalize` makes it NaN."""
    text = "causal((μ, x) => mean(μ) + mean(dot(x, y) * y for y in μ)) + ((μ, x) => cov(μ) @ x)"
    module, n = dia.expr(f"({text}) ◇ id + ({text}) ◇ normalize").to_torch(), 300
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2, n, 3, generator=generator, dtype=torch.float64, requires_grad=True)
    w = (torch.rand(2, n, generator=generator, dtype=torch.float64) * (torch.arange(n) > 0)).requires_grad_()
    t = torch.randperm(n, generator=generator) if shuffled else torch.arange(n)
    with torch.device("meta"):
        moved = module(x, weights=w, positions=t)[:, 1:]

    def dense(y):
        shares = w[:, None, 1:] * (t[1:] <= t[1:, None])
        shares, whole = shares / shares.sum(-1, keepdim=True), w[:, 1:, None] / w[:, 1:, None].sum(1, keepdim=True)
        centered = y - (whole * y).sum(1, keepdim=True)
        return shares @ y + (shares * (y @ y.mT)) @ y + y @ (centered.mT @ (whole * centered))

    expected = dense(x[:, 1:]) + dense(x[:, 1:] / x[:, 1:].norm(dim=-1, keepdim=True))
    torch.testing.assert_close(moved, expected)
    torch.testing.assert_close(*[torch.autograd.grad(value.sin().sum(), (x, w)) for value in (moved, expected)])
