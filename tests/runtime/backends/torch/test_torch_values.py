"""The PyTorch module gives the conformance cases' values and errors."""

import json

import numpy as np
import pytest
import torch

import dia
from places import CONFORMANCE

torch.set_num_threads(1)  # on a busy machine, threads that wait for each other are very slow

FOLDER = CONFORMANCE


def cases(*files, wanted):
    found = filter(
        wanted, [case for file in files for case in json.loads((FOLDER / f"{file}.json").read_text("utf-8"))]
    )
    return pytest.mark.parametrize("case", list(found), ids=lambda case: case["name"])


def arguments(case, dtype):
    def tensor(value, dtype=torch.float64):
        return None if value is None else torch.tensor(value, dtype=dtype, device="cpu", requires_grad=True)

    def measure(spec):
        return tensor(spec["points"], dtype), tensor(spec.get("weights")), tensor(spec.get("positions"))

    points, weights, positions = measure(case["context"])
    memory = {name: measure(spec) for name, spec in case.get("memory", {}).items()}
    context = {"points": points, "weights": weights, "positions": positions, "memory": memory}
    return context, {"query": tensor(case.get("query"), dtype), "query_positions": tensor(case.get("query_positions"))}


def compare(got, expected, tolerance):
    expected = np.asarray(expected)
    assert got.shape == expected.shape
    assert np.abs(got.detach().numpy() - expected).max() <= tolerance * max(1, np.abs(expected).max())


@cases("values", "order", "derivatives", wanted=lambda case: "error" not in case and "context" in case)
def test_values(case):
    """With a default device that holds no numbers, so any tensor that is made off the inputs' device fails."""
    module = dia.loads(case["source"], **case.get("bind", {})).main.to_torch()
    for dtype in [torch.float64] + [torch.float32] * case["float32"]:
        tolerance = case["tolerance"] if dtype is torch.float64 else 2e-4
        context, queries = arguments(case, dtype)
        with torch.device("meta"):
            moved = module(**context)
            answers = module(**context, **queries) if "query" in case else moved
            if moved.requires_grad:
                (moved.sum() + answers.sum()).backward()
        assert moved.dtype == dtype
        assert moved.isfinite().all()
        if "moved" in case:
            real = np.array(case["context"].get("weights") or [1] * len(moved)) > 0
            compare(moved[real], np.array(case["moved"])[real], tolerance)
        if "moved_query" in case:
            compare(answers, case["moved_query"], tolerance)
        for leaf in context["points"], context["weights"], queries["query"], *module.parameters():
            assert leaf is None or leaf.grad is None or leaf.grad.isfinite().all()


@cases(
    "errors",
    "order",
    wanted=lambda case: (
        "error" in case and "context" in case and "ode" not in case["source"] and "evolve" not in case["source"]
    ),
)
def test_errors(case):
    context, queries = arguments(case, torch.float64)
    with pytest.raises(getattr(dia, case["error"])) as caught:
        dia.loads(case["source"]).main.to_torch()(**context, **queries)
    assert all(word in str(caught.value) for word in case["mentions"])


@pytest.mark.parametrize("other", ["dot(x, x)", "dot(y, y)"])
@pytest.mark.parametrize("function", ["exp", "tanh"])
def test_a_function_of_one_sum_ties_with_its_copy(function, other):
    differs = f"t == s and {function}(dot(x, y) / 9) != {function}({other} / 9)"
    module = dia.expr(f"(μ, x, s) => [max(if {differs} then 1 else 0 for (y, t) in μ)]").to_torch()
    assert not module(torch.randn(200, 3, generator=torch.Generator().manual_seed(0))).any()
