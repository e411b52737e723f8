"""The orders of the integrators, the laws of exact flows, and published results, against closed forms and SciPy."""

import itertools

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import dia

_random = np.random.default_rng(0)
Q, K, V = _random.normal(size=(3, 2, 2)) * 0.7
MU = dia.Measure(_random.normal(size=(6, 2)), _random.random(6))
QUERIES = _random.normal(size=(3, 2))
STATE = dia.State(MU, QUERIES)
PULL = "((μ, x) => mean(y for y in μ softmax β * dot(x, y)))"
BOTH_WAYS = pytest.mark.parametrize("simplify", [True, False], ids=["simplified", "as written"])


def rows(state):
    return np.vstack([state.context.points, state.query])


def attention_flow(end):
    def velocity(t, flat):
        points = flat.reshape(-1, 2)
        shares = MU.weights * np.exp(points @ Q.T @ K @ points[:6].T / np.sqrt(2))
        return (shares @ points[:6] @ V.T / shares.sum(1, keepdims=True)).ravel()

    return solve_ivp(velocity, (0, end), rows(STATE).ravel(), rtol=1e-13, atol=1e-13).y[:, -1].reshape(-1, 2)


@pytest.mark.parametrize(("method", "order"), [("flow", 1), ("rk4", 4)])
def test_the_order_of_convergence(method, order):
    exact, counts = attention_flow(1), np.array([8, 16, 32])
    maps = [dia.expr(f"{method}(attn(Q, K, V), 1 / k, k)", Q=Q, K=K, V=V, k=k) for k in counts]
    errors = [np.abs(rows(f.lift(STATE)) - exact).max() for f in maps]
    assert np.polyfit(np.log(1 / counts), np.log(errors), 1)[0] == pytest.approx(order, abs=0.2)


@BOTH_WAYS
@pytest.mark.parametrize("t", [0.3, 8, -1])
def test_l10_attraction_decays_exponentially(t, simplify):
    moved = dia.expr("evolve(attract, t)", t=t).using(simplify=simplify).lift(STATE)
    np.testing.assert_allclose(rows(moved), MU.mean() + np.exp(-t) * (rows(STATE) - MU.mean()), atol=1e-8)
    np.testing.assert_allclose(moved.context.cov(), np.exp(-2 * t) * MU.cov(), rtol=1e-7)


@BOTH_WAYS
def test_l11_flows_join(simplify):
    def moved(text):
        return rows(dia.expr(text, v=dia.expr("attn(Q, K, V)", Q=Q, K=K, V=V)).using(simplify=simplify).lift(STATE))

    np.testing.assert_allclose(moved("evolve(v, 0.4) ◇ evolve(v, 0.6)"), attention_flow(1), atol=1e-8)
    np.testing.assert_allclose(moved("evolve(v, 1)"), attention_flow(1), atol=1e-8)
    turning = "ode(v + t * center for t in {}..{})".format
    whole = moved(turning(0, 1))
    np.testing.assert_allclose(moved(f"{turning(0.6, 1)} ◇ {turning(0, 0.6)}"), whole, atol=1e-8)
    assert np.abs(moved(f"{turning(0, 0.4)} ◇ {turning(0, 0.6)}") - whole).max() > 0.01


@pytest.mark.parametrize(("β", "γ"), [(0, 0.6261601450), (1, 0.5897728229), (4, 0.1180656521)])
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_r1_orthonormal_points(β, γ, backend):
    points = dia.expr(f"evolve(tangent({PULL}), 2)", β=β).using(backend=backend).push(np.eye(32)).points
    np.testing.assert_allclose(points @ points.T, γ + (1 - γ) * np.eye(32), rtol=0, atol=1e-7)


def gauss_hermite(mean, root):
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    grid = np.array(list(itertools.product(nodes, nodes)))
    return dia.Measure(mean + grid @ root.T, np.outer(weights, weights).ravel())


MEAN, ROOT = np.array([0.5, -1]), np.array([[0.9, 0], [0.4, 0.6]])


def test_r3_attention_on_a_gaussian_is_affine():
    found = dia.expr("attn(Q, K, V, scale=1)", Q=Q, K=K, V=V)(gauss_hermite(MEAN, ROOT), QUERIES)
    np.testing.assert_allclose(found, V @ MEAN + QUERIES @ (V @ ROOT @ ROOT.T @ K.T @ Q).T, atol=1e-10)


def test_r4_the_mean_shift_field_of_a_gaussian_is_linear():
    shift = dia.expr("(μ, x) => mean(y - x for y in μ weighted exp(-norm(x - y)^2 / (2 * ε)))", ε=1.5)
    expected = -1.5 * np.linalg.solve(ROOT @ ROOT.T + 1.5 * np.eye(2), (QUERIES - MEAN).T).T
    np.testing.assert_allclose(shift(gauss_hermite(MEAN, ROOT), QUERIES), expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(2))
def test_r5_causal_tokens_tend_to_the_first(seed):
    random = np.random.default_rng(seed)
    points, positions = random.normal(size=(10, 3)), random.permutation(10)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    moved = dia.expr(f"evolve(tangent(causal({PULL})), 80)", β=1).push(dia.Measure(points, positions=positions)).points
    first = positions.argmin()
    np.testing.assert_allclose(moved[first], points[first], atol=1e-13)
    assert np.abs(moved - points[first]).max() < 1e-5


def test_r6_sinkhorn_goes_from_softmax_to_doubly_stochastic():
    def matrix(rounds):
        """Each token carries its own indicator as its value, so the result is the matrix."""
        padded = [np.hstack([side, np.zeros((2, 6))]) for side in (Q, K)]
        f = dia.expr("sinkhorn(Q, K, V, rounds)", Q=padded[0], K=padded[1], V=np.eye(8)[2:], rounds=rounds)
        return f.push(np.hstack([MU.points, np.eye(6)])).points

    kernel = np.exp(MU.points @ Q.T @ K @ MU.points.T / np.sqrt(2))
    np.testing.assert_allclose(matrix(0), kernel / kernel.sum(1, keepdims=True), atol=1e-13)
    assert np.abs(matrix(0).sum(0) - 1).max() > 0.01
    limit = matrix(60)
    np.testing.assert_allclose([limit.sum(0), limit.sum(1)], 1, atol=1e-10)
    assert np.linalg.matrix_rank(limit / kernel, tol=1e-9) == 1  # the kernel, rescaled by rows and by columns
