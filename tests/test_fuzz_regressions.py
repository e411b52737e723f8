"""Faults that generated programs found, each with the right value."""

import numpy as np
import pytest

import dia

backends = pytest.mark.parametrize("backend", ["numpy", "native"])


@backends
@pytest.mark.parametrize(
    "text",
    [
        "(μ, x) => ((tanh ◇ center)^2)(push(log, μ), cos(x))",
        "(μ, x) => (((ν, z) => sqrt(z) + mean(ν))^3)(μ, 1 + x^2)",
        "(μ, x) => mean(y * x for y in push((log ◇ attract)^2, μ) if y[0] != 7)",
    ],
)
def test_a_fault_in_another_row_of_an_inner_loop_is_explained(text, backend):
    with pytest.raises(dia.RunError, match=r"it takes (log|sqrt)\(-"):
        dia.expr(text).using(backend=backend).push([[0.5], [-1.0]])
