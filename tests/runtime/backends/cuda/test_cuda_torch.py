"""A module on a card's tensors gives the values and the gradients that autograd finds on the processor."""

import functools
import json
import math

import pytest
import torch

import dia
import mock_card
from dia_runtime.backends.torch import card, operators
from mock_card import slow
from places import CONFORMANCE

CASES = json.loads((CONFORMANCE / "values.json").read_text("utf-8"))
HEAD = "param A : R^(2, 2) = randn(2, 2, seed=1)\nparam h = 0.8\nmemory ν : P(R^2)\n"
SHIFT = "mean(A @ y for y in μ softmax -h * norm(x - y)^2)"
BODIES = [
    SHIFT,
    *slow(
        "causal(attn(A, A, A, h))(μ, x, s)",
        "mean(x * y for (y, t) in μ if t != s weighted h + dot(x, y)^2 softmax dot(A @ x, y) else x)",
        "logmeanexp(h * x * y for y in ν) + mean(sin(A @ x - y) for y in μ)",
        "if x[0] > 0 then mean(A @ y for y in μ softmax -sqrt(h * x[0]) * norm(x - y)^2) else x",
    ),
]


def results(module, device, count, dtype=torch.float64):
    """For a batch, with weights, queries, a memory, and padding that holds NaN."""
    generator = torch.Generator().manual_seed(0)
    points, query, source = [torch.randn(2, n, 2, generator=generator, dtype=dtype) for n in (count, 2, 3)]
    weights = 0.5 + torch.rand(2, count, generator=generator, dtype=torch.float64)
    points[1, 2], weights[1, 2] = math.nan, 0
    points, query, source, weights = leaves = [
        x.to(device).requires_grad_() for x in (points, query, source[0], weights)
    ]
    moved = module.to(device)(points, query, weights=weights, query_positions=[1.5, 7], memory={"ν": source})
    gradients = torch.autograd.grad(moved.sin().sum(), [*leaves, *module.parameters()], materialize_grads=True)
    return [tensor.detach().cpu() for tensor in (moved, *gradients)]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("count", [5, *slow(131)])
def test_values_and_gradients(device, monkeypatch, body, count):
    f = dia.loads(f"{HEAD}map main(μ, x, s) = {body}").main
    with monkeypatch.context() as patch:
        patch.setattr(operators, "on_kernels", lambda task, tensors: None)
        expected = results(f.to_torch(["A", "h"]), "cpu", count)
    if not body.startswith("if"):
        monkeypatch.setattr(operators, "in_tiles", None)
    torch.testing.assert_close(results(f.to_torch(["A", "h"]), device, count), expected, rtol=1e-10, atol=1e-12)


def test_a_kernel_runs_on_the_tensors_card_and_the_current_stream():
    module = dia.loads(f"{HEAD}map main(μ, x) = {SHIFT}").main.to_torch()
    points = torch.randn(11, dtype=torch.float64)[1:].reshape(5, 2)  # which is not aligned
    with torch.no_grad():
        expected = module(points)
        with mock_card.tensors_on_card(stream=77, index=1, cards=2) as mock:
            mock.contexts.append(100)  # that of another card
            torch.testing.assert_close(module(points), expected)
            assert mock.contexts == [100]
    assert {launch[1:] for launch in mock.launches} == {(77, 1)} and not mock.calls["cuMemAlloc"]


@pytest.mark.parametrize("checks", [True, False])
def test_a_flow_without_gradients_is_one_region(device, monkeypatch, checks):
    module = dia.loads(f"{HEAD}map main = (normalize ◇ residual((μ, x) => {SHIFT}, 0.1))^5").main.to_torch(
        checks=checks
    )
    points = torch.randn(3, 7, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected, matrix = points, module.A.detach().clone()
    for _ in range(5):
        shares = (-0.8 * torch.cdist(expected, expected) ** 2).softmax(-1)
        expected = torch.nn.functional.normalize(expected + 0.1 * shares @ expected @ matrix.T, dim=-1)
    monkeypatch.setattr(operators, "integral", None)
    with torch.no_grad():
        torch.testing.assert_close(module.to(device)(points.to(device)).cpu(), expected)


def test_a_fault_is_named(device):
    module = dia.expr("((μ, x) => x - 1 + 0 * mean(sqrt(x + y) for y in μ))^9").to_torch()
    with pytest.raises(dia.RunError, match=r"(?s)token 1 has no finite value: it takes sqrt\(-1\).*at step 4 of"):
        module(torch.tensor([[9.0], [2.5]], dtype=torch.float64, device=device))


def test_a_row_that_a_kernel_leaves_out_is_done_on_tensors(device):
    points = torch.tensor([[1e15], [0.5]], dtype=torch.float64, device=device)
    moved = dia.expr("(μ, x) => mean(sin(x * y) for y in μ if y[0] < 1)").to_torch()(points)
    torch.testing.assert_close(moved, (points / 2).sin())


def test_a_step_that_overflows_is_a_fault_though_the_next_would_hide_it(device):
    module = dia.expr("((μ, x) => exp(1000 * mean(tanh(-x - y) for y in μ)))^2").to_torch()
    with pytest.raises(dia.RunError, match="at step 1 of 2"):
        module(torch.tensor([[-1.0]], dtype=torch.float64, device=device))


@pytest.mark.parametrize(
    "number", ["norm(x + {})", *slow("dot(x, {}) / 49", "exp(dot(x, {}))", "tanh(sum(x * {})) / 7")]
)
def test_a_tensors_number_ties_with_a_kernels(device, number):
    f = dia.expr(f"(μ, x) => [count(y for y in μ if {number.format('y')} == {number.format('x')})]")
    points = torch.randn(100, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64) / 9
    assert f.to_torch()(points.to(device)).flatten().tolist() == [1] * 100


def test_no_tensor_is_divided_by_a_number_of_the_hosts(monkeypatch):
    """PyTorch would multiply by its reciprocal on a card, and then floor(49 / 49) is 0."""
    divisors, divide = [], torch.Tensor.__truediv__
    monkeypatch.setattr(torch.Tensor, "__truediv__", lambda a, b: divisors.append(b) or divide(a, b))
    dia.expr("x => floor(x / 49)").to_torch(checks=False)(torch.ones(2, 1, device="meta"))
    assert 49 not in [divisor for divisor in divisors if not isinstance(divisor, torch.Tensor)]


def test_a_singular_determinant_has_its_gradient(device):
    points = torch.tensor([[1.0, 2, 2, 4]], dtype=torch.float64, device=device, requires_grad=True)
    dia.expr("x => [det(reshape(x, 2, 2))]").to_torch()(points).sum().backward()
    assert points.grad[0].tolist() == pytest.approx([4, -2, -2, 1])


@pytest.mark.parametrize("steps", ["", "^2"])
def test_wide_attention_stays_with_pytorch(steps):
    module = dia.expr(f"((μ, x, s) => mean(y for (y, t) in μ if t != s softmax dot(x, y))){steps}").to_torch()
    points = expected = torch.randn(5, 40, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 6
    for _ in range(1 + bool(steps)):
        expected = (expected @ expected.T).fill_diagonal_(-math.inf).softmax(-1) @ expected
    with mock_card.tensors_on_card() as mock:
        torch.testing.assert_close(module(points), expected)
    assert not mock.launches


@pytest.mark.parametrize("case", slow(*CASES), ids=lambda case: case["name"])
def test_conformance(device, case):
    def tensor(numbers):
        return None if numbers is None else torch.tensor(numbers, dtype=torch.float64, device=device)

    def measure(given):
        return tuple(tensor(given.get(name)) for name in ("points", "weights", "positions"))

    def check(moved, expected):
        tolerance = case["tolerance"] * max(1, expected.abs().max().item())
        torch.testing.assert_close(moved, expected, rtol=0, atol=tolerance)

    module = dia.loads(case["source"], **case.get("bind", {})).main.to_torch().to(device)
    points, weights, positions = measure(case["context"])
    memory = {name: measure(given) for name, given in case.get("memory", {}).items()}
    run = functools.partial(module, points, weights=weights, positions=positions, memory=memory)
    assert "moved" in case or "moved_query" in case
    if "moved" in case:
        real = ... if weights is None else weights > 0
        check(run()[real], tensor(case["moved"])[real])
    if "moved_query" in case:
        moved = run(tensor(case["query"]), query_positions=tensor(case.get("query_positions")))
        check(moved, tensor(case["moved_query"]))


def test_a_card_without_kernels_is_warned_of():
    card.card_of.cache_clear()
    with mock_card.mock_card(capability=(7, 0)), pytest.warns(RuntimeWarning, match="without kernels.*capability 7.0"):
        assert card.card_of(torch.device("cuda", 0)) is None
    card.card_of.cache_clear()
