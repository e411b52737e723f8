"""The PTX itself: what it asks of a card, and whether NVIDIA's assembler takes it."""

import re

import numpy as np
import pytest
from llvmlite.binding import llvm_version_info

import dia
import mock_card
from dia_runtime.kernels.cpu import compiler
from dia_runtime.kernels.cuda.driver import TARGET

ATTENTION = "mean(y for y in μ softmax 0.5 * dot(x, y))"
KERNELS = [
    (ATTENTION, 3, np.float32),
    pytest.param(ATTENTION, 16, np.float32, marks=pytest.mark.gpu),
    pytest.param(ATTENTION, 3, np.float64, marks=pytest.mark.gpu),
    pytest.param(
        "mean((y[2:] - x[2:]) / sqrt(1 + norm(x[:2] - y[:2])^2) for y in μ)", 4, np.float32, marks=pytest.mark.gpu
    ),
    ("causal((μ, x) => mean(y for y in μ top 3 by -norm(x - y)))(μ, x, s)", 2, np.float32),
    ("mean(floor(2^(x + y)) + x % y + erf(x * y) for y in μ)", 1, np.float64),
]


def ptx_for(body, width, dtype):
    with mock_card.mock_card() as mock:
        points = np.random.default_rng(0).standard_normal((130, width)).astype(dtype)
        dia.expr(f"(μ, x, s) => {body}").using(device="cuda").push(points)
    assert mock.modules
    return [mock_card.assembled(text) for _, text in mock.modules.values()]


@pytest.mark.parametrize(("body", "width", "dtype"), KERNELS)
def test_narrow_integrals_need_no_stack_and_call_nothing(body, width, dtype):
    for ptx, report in ptx_for(body, width, dtype):
        assert not re.search(r"\bcall\b|\.local", ptx)
        assert report is None or re.findall(r"(\d+) bytes stack frame", report) == ["0"]


@pytest.mark.skipif(llvm_version_info < (22,), reason="LLVM 20 joins fewer loads")
def test_tokens_are_read_sixteen_bytes_at_a_time_through_the_constant_cache():
    (sums, _), _ = ptx_for(ATTENTION, 3, np.float32)
    assert len(re.findall(r"ld\.global\.nc\.v4", sums)) >= 6 and "ex2.approx.ftz.f32" in sums


def test_ctrl_c_while_compiling_leaves_no_module_without_its_context(monkeypatch):
    modules = []

    def interrupted(module, machine):
        modules.append(module)
        raise KeyboardInterrupt

    monkeypatch.setattr(compiler, "_optimise", interrupted)
    with pytest.raises(KeyboardInterrupt):
        compiler.assembly("", TARGET)
    assert modules[0].closed
