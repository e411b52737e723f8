"""An index out of range is an error only where the run comes to it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dia

POINTS = np.array([[1.0, 2, 3], [4, 5, 7]])
OUTSIDE = [
    "x[5] * x",
    "x[-4] * x",
    "x[1.5] * x",
    "x[2:5]",
    "x[-5:-2]",
    "x[-5:-4][0] * x",
    "x[0:4:2][0] * x",
    "sum(x[5:]) * x",
    "sum(x[1:9]) * x",
    "outer(x, x)[3]",
    "outer(x, x)[:, 1:4] @ x",
    "[x, 2 * x][2]",
    "[1, 2][2] * x",
    "last(x) * x",
    "mean(y[3] * x for y in μ softmax dot(x, y))",
    "mean(y[1:4] for y in μ)",
    "(if x[3] > 0 then x else -x)",
]


def main(condition, outside, backend="numpy"):
    source = f"let last(v) = v[len(v)]\nmap main(μ, x) = if {condition} then {outside} else 2 * x"
    return dia.loads(source).main.using(backend=backend)


@pytest.mark.parametrize("outside", OUTSIDE)
def test_only_a_branch_that_is_taken_faults(outside):
    assert_allclose(main("x[0] > 9", outside).push(POINTS).points, 2 * POINTS)
    with pytest.raises(dia.RunError, match="token 1 .*(out of range|not a whole number)"):
        main("x[0] > 2", outside).push(POINTS)


def test_on_a_kernel_and_in_gradients():
    outside = "x[5] * x + x[2:5] + mean(y[3] * x for y in μ softmax dot(x, y))"
    assert_allclose(main("x[0] > 9", outside, "native").push(POINTS).points, 2 * POINTS)
    torch = pytest.importorskip("torch")
    points = torch.tensor(POINTS, requires_grad=True)
    main("x[0] > 9", outside).to_torch()(points).sum().backward()
    assert_allclose(points.grad, 2)


def test_a_branch_may_be_a_map():
    layers = "stack(if l > {} then x => x[1:4] else 2 * id for l in 0..3)"
    assert_allclose(dia.expr(layers.format(5)).push(POINTS).points, 8 * POINTS)
    with pytest.raises(dia.RunError, match="index 4 is out of range"):
        dia.expr(layers.format(1)).push(POINTS)


def test_outside_a_branch_the_checker_finds_it():
    with pytest.raises(dia.CheckError, match="out of range"):
        main("x[3] > 9", "x").push(POINTS)
    with pytest.raises(dia.CheckError, match="out of range"):
        dia.loads("param k = 1  let a = if k > 0 then [1, 2][2] else 0")
