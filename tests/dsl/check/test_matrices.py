"""`inv`, `sqrtm` and `entrywise`, and the spellings that could mean either a matrix function or an entrywise one."""

import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

import dia
from dia.interactive.stages import stage_rows

A, b = np.array([[2.0, 1], [1, 3]]), np.array([1.0, -2])
POINTS = np.random.default_rng(0).normal(size=(9, 3))
OUTERS = np.einsum("ni,nj->nij", POINTS, POINTS)
BACKENDS = ["numpy", "native"]


def hints(text, **values):
    """What the refusal says to write, in its order."""
    with pytest.raises(dia.CheckError, match="could mean two things") as caught:
        dia.expr(text, **values)
    return re.findall(r"(?m), write (.*)$", str(caught.value))


@pytest.mark.parametrize(
    ("text", "whole", "each"),
    [
        ("A^-1", linalg.inv(A), 1 / A),
        ("A^-2", linalg.inv(A @ A), A**-2),
        ("(A + 1)^2", (A + 1) @ (A + 1), (A + 1) ** 2),
        ("A^3", A @ A @ A, A**3),
        ("A^0", np.eye(2), A**0),
        ("A^(1 / 2)", linalg.sqrtm(A), A**0.5),
        ("A^-0.5", linalg.inv(linalg.sqrtm(A)), A**-0.5),
        ("2^A", linalg.expm(np.log(2) * A), 2**A),
        ("exp(-A)", linalg.expm(-A), np.exp(-A)),
        ("sqrt(A)", linalg.sqrtm(A), np.sqrt(A)),
    ],
)
def test_each_reading_has_its_words(text, whole, each):
    for hint, expected in zip(hints(text, A=A), (whole, each), strict=True):
        assert_allclose(dia.expr(hint, A=A), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(("text", "each"), [("log(A)", np.log(A)), ("A^z", A**5), ("A^A", A**A)])
def test_where_no_name_gives_the_matrix_function(text, each):
    assert_allclose(dia.expr(hints(text, A=A, z=5)[-1], A=A, z=5), each)


def test_a_whole_power_on_a_vector():
    assert_allclose(dia.expr("(linear(A)^5)(b)", A=A, b=b), np.linalg.matrix_power(A, 5) @ b)


@pytest.mark.parametrize(
    "text",
    [
        "let square(z) = z^2 in square(A)",
        "let g = exp in g(A)",
        "let B = A^2 in sum(B)",
        "sum(A^2 @ b)",
        "sum(exp(A^2))",
        "max(A^2, 0)",
        "sum(A^k for k in 0..3)",
        "mean(exp(outer(y, y)) for y in cloud(A))",
    ],
)
def test_it_is_refused_wherever_it_stands(text):
    assert hints(text, A=A, b=b)


def test_sizes_that_come_with_the_input():
    with pytest.raises(dia.CheckError, match="square matrix"):
        dia.loads("map main(μ, x) = sqrt(cov(μ)) @ x")
    with pytest.raises(dia.CheckError, match="square matrix"):
        dia.expr("x => exp(outer(x, x)) @ x")
    f = dia.expr("x => outer(x, [1, 2, 3])^-1 @ [1, 1, 1]")
    assert_allclose(f.push([[1.0, 2]]).points, [[11 / 6, 11 / 12]])
    with pytest.raises(dia.CheckError, match="square matrix"):
        f.push(POINTS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum(A^2)", (A**2).sum()),
        ("sqrt(mean(((A - 1)^2)))", np.sqrt(((A - 1) ** 2).mean())),
        ("max(exp(A)) + min(log(A)) + sum(sqrt(A))", np.exp(3) + np.sqrt(A).sum()),
        ("sum((sum(A^2) * A)^2)", 15**3),
        ("A[:1]^2", A[:1] ** 2),
        ("exp([[2]])", [[np.exp(2)]]),
        ("[A, A]^2", [A**2, A**2]),
        ("sigmoid(A - 2)", special.expit(A - 2)),
        ("gelu(A) + relu(A) + tanh(A)", A * special.ndtr(A) + A + np.tanh(A)),
    ],
)
def test_one_reading_stays(text, expected):
    assert_allclose(dia.expr(text, A=A), expected)


def test_softmax_takes_a_vector():
    S = POINTS[:2]
    for hint, axis in zip(hints("softmax(2 * S)", S=S), (1, None), strict=True):
        assert_allclose(dia.expr(hint, S=S), special.softmax(2 * S, axis))
    assert_allclose(dia.expr("softmax").push(1000 * S).points, special.softmax(1000 * S, 1))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("exp", np.exp(OUTERS)),
        ("z => 2", 2 + 0 * OUTERS),
        ("z => z^2 * x[0]", OUTERS**2 * POINTS[:, :1, None]),
        ("z => if z > 0 and z != 9 then log(z) else 3", np.where(OUTERS > 0, np.log(np.abs(OUTERS)), 3)),
        ("z => sum([z, 2 * z])", 3 * OUTERS),
        ("z => mean(sin(z * y[0]) for y in μ)", np.sin(OUTERS[..., None] * POINTS[:, 0]).mean(-1)),
        ("z => sum(entrywise(u => u * z, x))", OUTERS * POINTS.sum(1)[:, None, None]),
    ],
)
def test_entrywise(function, expected, backend):
    f = dia.expr(f"(μ, x) => entrywise({function}, outer(x, x)) @ x").using(backend=backend)
    assert_allclose(f.push(POINTS).points, np.einsum("nij,nj->ni", expected, POINTS), rtol=1e-11)


def test_entrywise_takes_any_array():
    assert dia.expr("entrywise(k => sum(i for i in 0..k), [[2, 3], [4, 5]])").tolist() == [[1, 3], [6, 10]]
    assert dia.expr("entrywise(z => z + 1, 2)") == 3
    wide = np.random.default_rng(0).normal(size=(400, 400))
    assert_allclose(dia.expr("entrywise(z => if z > 0 then z else z / 9, W)", W=wide), np.maximum(wide, wide / 9))
    with pytest.raises(dia.RunError, match=r"log\(-1\)"):
        dia.expr("entrywise(z => if z > 0 then z else log(z), v)", v=[1, -1])
    for text in "entrywise(center, A)", "entrywise(z => [z], A)", "entrywise(atan2, A)":
        with pytest.raises(dia.CheckError):
            dia.expr(text, A=A)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whitening_and_a_matrix_for_each_pair(backend, dtype):
    def pushed(text):
        return dia.expr(f"(μ, x) => {text}").using(backend=backend).push(POINTS.astype(dtype)).points

    tolerance = 300 * np.finfo(dtype).eps
    white = pushed("inv(sqrtm(cov(μ))) @ (x - mean(μ))")
    assert_allclose(white.T @ white / len(white), np.eye(3), atol=tolerance)
    pairs = np.eye(3) + np.einsum("ni,mj->nmij", POINTS, POINTS) / 9
    expected = np.einsum("nmij,mj->ni", np.linalg.inv(pairs), POINTS) / len(POINTS)
    assert_allclose(pushed("mean(inv(eye(3) + outer(x, y) / 9) @ y for y in μ)"), expected, atol=tolerance)
    rank_one = OUTERS[:, 0] / np.linalg.norm(POINTS, axis=1, keepdims=True)
    assert_allclose(pushed("sqrtm(outer(x, x))[0]"), rank_one, atol=tolerance)


@pytest.mark.parametrize("units", list(itertools.permutations([1e-6, 1, 1e6])))
def test_whitening_with_unlike_units(units):
    white = dia.expr("(μ, x) => inv(sqrtm(cov(μ))) @ (x - mean(μ))").push(POINTS * units).points
    assert_allclose(white.T @ white / len(white), np.eye(3), atol=1e-9)


def test_units_make_no_matrix_singular():
    units = np.array([1e-30, 1e30])
    assert_allclose(dia.expr("inv(A)", A=A * units[:, None]), linalg.inv(A) / units)
    assert_allclose(dia.expr("sqrtm(diag(v))", v=units), np.diag(units**0.5))
    assert_allclose(dia.expr("inv(H)", H=linalg.hilbert(9)), linalg.invhilbert(9), rtol=1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ("inv(0 * outer(x, x))", "inv is given a singular matrix"),
        ("inv(outer(x, x) + outer(sin(x), sin(x)))", "inv is given a singular matrix"),
        ("sqrtm(outer(x, sin(x)))", "sqrtm is given a matrix that isn't symmetric"),
        ("sqrtm(outer(x, x) - 1e-9 * eye(3))", "sqrtm is given a matrix that isn't semidefinite"),
    ],
)
def test_a_fault_names_the_function(matrix, message, backend):
    f = dia.expr(f"x => {matrix} @ x").using(backend=backend)
    for point in POINTS:
        with pytest.raises(dia.RunError, match=message):
            f.push([point])
    untaken = dia.expr(f"x => if x[0] > 9 then {matrix} @ x else x").using(backend=backend)
    assert_allclose(untaken.push(POINTS).points, POINTS)


def test_inv_stays_in_a_kernel():
    f = dia.expr("(μ, x) => mean(inv(eye(3) + outer(x, y)) @ y for y in μ)").using(backend="native")
    assert "kernel" in (stage := dict(stage_rows(f))["stage 1"]) and "array" not in stage


@pytest.mark.parametrize(
    "text",
    [
        "sqrtm(cov(μ) + outer(x, x)) @ x",
        "sqrtm(eye(3) + outer(x, x)) @ sin(x)",  # two eigenvalues are 1
        "sqrtm(eye(3) + outer(x, x) - outer(p, p)) @ x",  # the identity, at the first token
        "inv(eye(3) + outer(x, mean(μ))) @ x",
        "if x[0] > 9 then inv(0 * outer(x, x)) @ sqrtm(-outer(x, x)) @ x else sin(x)",
        "entrywise(z => if z > 0 then log(z) else z^2, outer(x, x)) @ x",
    ],
)
def test_gradients(text):
    torch = pytest.importorskip("torch")
    f = dia.expr(f"(μ, x) => {text}", p=POINTS[0])
    module, points = f.to_torch(trainable=[]), torch.tensor(POINTS[:3], requires_grad=True)
    assert_allclose(module(points).detach(), f.push(POINTS[:3]).points)
    assert torch.autograd.gradcheck(module, points, fast_mode=True)
    assert "if" in text or torch.autograd.gradgradcheck(module, points, fast_mode=True)


def test_bounds():
    assert dia.stability(dia.expr("linear(inv(sqrtm(4 * eye(3))))"), 1).lx == pytest.approx(0.5)
    # On the unit ball, x ↦ ‖x‖·x reaches the radius 1.
    assert 1 <= dia.stability(dia.expr("x => sqrtm(outer(x, x)) @ x"), 1, dimension=3).radius < 2


def test_verdicts():
    model = dia.loads("""
        dim d  param B : R^(d, d)  let C = B @ transpose(B) + eye(d)
        assert sqrtm(C) @ sqrtm(C) == C
        assert inv(C) @ C == eye(d)
        assert entrywise(z => z^2, C) == C * C
        assert entrywise(z => z^2, C) == C @ C
        assert sqrtm(C) == entrywise(z => sqrt(abs(z)), C)
        assert entrywise(z => sum([z, z]), C) == entrywise(z => sum([z, z]), 2 * eye(d))
    """)
    assert [verdict.holds for verdict in model.check()] == [True, True, True, False, False, False]


def test_a_sweep_over_matrices():
    matrices = np.array([A, np.eye(2), A @ A])
    model = dia.loads("param C : R^(2, 2)  let context = cloud([[1, -2]])  map main = linear(inv(sqrtm(C)))")
    result = dia.sweep(model, {"C": matrices}, {"m": "mean(μ)"})
    assert_allclose(result["m"][:, -1], [linalg.solve(linalg.sqrtm(C), b) for C in matrices])


def test_formulas():
    assert (
        r"{A}^{-1}\, {A}^{1/2}"
        in dia.loads("let A = eye(2)  map main(μ, x) = inv(A) @ sqrtm(A) @ x").main._repr_latex_()
    )
