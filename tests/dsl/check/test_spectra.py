"""Spectra, factors, determinants and the order of a vector, in every part of dia that meets an operation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import dia
from dia.interactive.stages import stage_rows

POINTS = np.random.default_rng(0).normal(size=(9, 3))
SPREAD = "let A = cov(μ) + outer(x, x) in"
STEP = f"""(μ, x) => {SPREAD} x + 0.01 * (
    sqrtm(A) @ sort(x) + cholesky(A) @ cumsum(x) + eigvalsh(A) + argsort(x) + svdvals([x, sin(x)])[1]
    + det(A) + logdet(A) + trace(A) + argmax(x) - argmin(x) + logspace(0, x[0], 3))"""


def step(points, weights):
    spread, moved = np.cov(points.T, aweights=weights, bias=True), []
    for x in points:
        A = spread + np.outer(x, x)
        vectors = linalg.sqrtm(A) @ np.sort(x) + linalg.cholesky(A, lower=True) @ x.cumsum() + linalg.eigvalsh(A)
        numbers = linalg.svdvals([x, np.sin(x)])[1] + linalg.det(A) + np.log(linalg.det(A)) + A.trace()
        moved.append(x + 0.01 * (vectors + x.argsort() + numbers + x.argmax() - x.argmin() + np.logspace(0, x[0], 3)))
    return np.array(moved)


@pytest.mark.parametrize(("way", "dtype"), [("numpy", np.float32), ("native", float), ("torch", float)])
def test_a_loop_of_them_all_beside_padding(way, dtype):
    f, weights = dia.expr(f"({STEP})^2"), np.arange(9.0)
    points = np.vstack([np.full(3, 1e30), POINTS[1:]]).astype(dtype)
    if way == "torch":
        torch = pytest.importorskip("torch")
        moved = f.to_torch()(torch.tensor(points), weights=torch.tensor(weights)).numpy()
    else:
        moved = f.using(backend=way).push(dia.Measure(points, weights)).points
    assert_allclose(moved[1:], step(step(POINTS[1:], weights[1:]), weights[1:]), atol=50 * np.finfo(dtype).eps)


def test_the_loop_is_one_kernel_unless_its_matrices_are_large():
    def report(text):
        return dict(stage_rows(dia.expr(text).using(backend="native")))["stage 1"]

    assert "array" not in report(f"({STEP})^9")
    assert "sqrtm is faster on LAPACK" in report("(x => sqrtm(eye(40) + outer(x, x)) @ x)^9")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("svdvals([[3, 0], [0, -4], [0, 0]])", [4, 3]),
        ("argsort([2, 1, 2, 1])", [1, 3, 0, 2]),
        ("[argmax([1, 5, 5, 1]), argmin([1, 5, 5, 1])]", [1, 0]),
        ("logdet(1e200 * eye(9))", 1800 * np.log(10)),
        ("det(diag([1e-200, 1e-200, 1e200, -3e200]))", -3),
        ("logspace(-1, 2, 4)", [0.1, 1, 10, 100]),
        ("let trace = 2 in let sort(z) = -z in sort(trace)", -2),
    ],
)
def test_values(text, expected):
    assert_allclose(dia.expr(text), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("det(ones(2, 3))", "must be square"),
        ("trace(ones(2, 3))", r"R\^\(n, n\)"),
        ("sort(eye(2))", "must be a vector"),
        ("svdvals([1, 2])", "must be a matrix"),
        ("argmax(3)", "must be a vector"),
    ],
)
def test_the_wrong_shape_is_refused(text, message):
    with pytest.raises(dia.CheckError, match=message):
        dia.expr(text)


@pytest.mark.parametrize(
    ("text", "message", "backend"),
    [
        ("eigvalsh(outer(x, sin(x)))", "eigvalsh is given a matrix that isn't symmetric", "native"),
        ("cholesky(eye(3) + outer(x, sin(x))) @ x", "cholesky is given a matrix that isn't symmetric", "numpy"),
        ("cholesky(outer(x, x) + outer(sin(x), sin(x))) @ x", "cholesky is given a .* isn't definite", "native"),
        ("logdet(outer(x, x) - eye(3)) * x", "logdet is given a .* isn't definite: it has the eigenvalue -1", "numpy"),
        ("det(1e200 * diag(x)) * x", "det overflows", "numpy"),
        ("argmax(log(-x^2)) * x", r"it takes log\(-", "numpy"),
        ("sort(concat(x, log(-x[0]^2)))[:3]", r"it takes log\(-", "numpy"),
    ],
)
def test_a_fault_names_its_cause(text, message, backend):
    with pytest.raises(dia.RunError, match=message):
        dia.expr(f"(x => {text})^2").using(backend=backend).push(POINTS)
    assert_allclose(dia.expr(f"x => if x[0] > 9 then {text} else x").push(POINTS).points, POINTS)


AT_IDENTITY = "let A = eye(3) + outer(x, x) - outer(p, p) in"  # at the first token


@pytest.mark.parametrize(
    "text",
    [
        STEP,
        f"x => {AT_IDENTITY} [logdet(A), sum(eigvalsh(A)), sum(exp(eigvalsh(A))), sum(svdvals(A)), det(A)]",
        f"x => {AT_IDENTITY} cholesky(A) @ x",
        "x => [det([x, p, cos(x)])]",  # singular at the first token
        "x => if x[0] > 9 then cholesky(-outer(x, x)) @ eigvalsh(outer(x, p)) * logdet(0 * outer(x, x)) else sin(x)",
    ],
)
def test_gradients_on_pytorch(text):
    torch = pytest.importorskip("torch")
    module = dia.expr(text, **{"p": POINTS[0]} if text is not STEP else {}).to_torch(trainable=[])
    assert torch.autograd.gradcheck(module, torch.tensor(POINTS[:5], requires_grad=True), fast_mode=True)


@pytest.mark.parametrize(
    ("text", "is_exact"),
    [
        ("sort(x)", True),
        ("cumsum(x)", True),
        ("eigvalsh(diag(x))", True),
        ("svdvals([x])", True),
        *[(f"{name}(2 * eye(3) + outer(x, x))[0]", False) for name in ("inv", "sqrtm", "cholesky", "expm")],
        *[(f"[{name}(2 * eye(3) + outer(x, x))]", False) for name in ("det", "logdet")],
    ],
)
def test_bounds_are_finite_and_hold(text, is_exact):
    f, random = dia.expr(f"x => {text}"), np.random.default_rng(1)
    points = random.normal(size=(2000, 3))
    points *= 0.99 / np.linalg.norm(points, axis=1, keepdims=True)
    moves = 1e-4 * random.normal(size=points.shape)
    first, second = (f.using(backend="numpy").push(cloud).points for cloud in (points, points + moves))
    steepest = (np.linalg.norm(second - first, axis=1) / np.linalg.norm(moves, axis=1)).max()
    found = dia.stability(f, 1, dimension=3)
    assert steepest * (1 - 1e-9) <= found.lx <= steepest * (1.01 if is_exact else 50)
    assert np.linalg.norm(first, axis=1).max() <= found.radius < np.inf


@pytest.mark.parametrize("text", ["argsort(x)", "[argmax(x)]", "[logdet(outer(x, x) + diag(x^2))]"])
def test_a_jump_or_a_pole_has_no_slope(text):
    assert dia.stability(dia.expr(f"x => {text}"), 1, dimension=3).lx == np.inf


CLAIMS = {
    "sum(eigvalsh(C)) == trace(C)": True,
    "sum(log(eigvalsh(C))) == logdet(C)": True,
    "cholesky(C) @ transpose(cholesky(C)) == C": True,
    "det(B @ B) == det(B)^2": True,
    "det(outer(z, z)) == 0 * d or d == 1": True,
    "svdvals(B)[::-1]^2 + 1 == eigvalsh(C)": True,
    "eigvalsh(outer(z, z))[0] >= 0": True,
    "z[argmax(z)] == sort(z)[-1]": True,
    "cumsum(z)[-1] == sum(z)": True,
    "det(2 * B) == 2 * det(B)": False,
    "eigvalsh(C) == sort(diag(C))": False,
    "logdet(C) == logdet(C + 1e-6 * eye(d))": False,
    "argsort(argsort(z)) == argsort(z)": False,
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_verdicts(claim):
    source = f"dim d  param B : R^(d, d)  param z : R^d  let C = B @ transpose(B) + eye(d)  assert {claim}"
    (verdict,) = dia.loads(source).check()
    assert verdict.holds == CLAIMS[claim], verdict


@pytest.mark.parametrize(
    "overlap",
    [
        "argmax([r, 1])",
        "argsort([r, 1, -1, -2])[3]",
        "sort([0, 1 - r, -1e9, -2e9])[3]",
        "eigvalsh([[0, 0], [0, 1 - r]])[1]",
        "(svdvals([[1 - r]])[0] + 1 - r)",
        "inv([[1 + r^2, 0], [0, 1]])[0, 0]^8",
    ],
)
def test_a_flow_passes_over_no_wall(overlap):
    flow = dia.expr(f"evolve(x => let r = abs(x[0]) in [x[1], 100 * x[0] * {overlap}], 2e3)")
    assert flow.push([[-1e3, 1]]).points[0, 1] == pytest.approx(-1, rel=1e-5)


def test_a_flow_along_which_eigenvalues_stay_equal():
    """The largest is ‖x‖², so 1 / ‖x‖² grows at the rate 2."""
    moved = dia.expr("evolve(x => -sum(eigvalsh(outer(x, x))) * x, 3)").push(POINTS).points
    assert_allclose(moved, POINTS / np.sqrt(1 + 6 * (POINTS**2).sum(1, keepdims=True)), rtol=1e-6)


def test_a_sweep_marks_only_the_run_whose_matrix_is_unfit():
    model = dia.loads(
        "param a : R  let context = cloud([[1, 2]])  map main = x => logdet(a * eye(2) + outer(x, x)) * x"
    )
    with pytest.warns(RuntimeWarning, match="logdet"):
        result = dia.sweep(model, {"a": [1, -1, 2]}, {"m": "mean(μ)[0]"})
    assert_allclose(result["m"][:, -1], [np.log(6), np.nan, np.log(14)])


def test_formulas():
    text = dia.loads("map main = x => let A = outer(x, x) in (logdet(A) + trace(A)) * sort(x)").main._repr_latex_()
    assert r"\log \det\left( A \right) + \operatorname{tr}\left( A \right)" in text and "sort" in text
