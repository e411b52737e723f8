"""`grad`, `jacobian`, `variation` and `wgrad`, against closed forms and differences."""

import numpy as np
import pytest

import dia

POINTS = np.random.default_rng(0).normal(size=(5, 2))
WEIGHTS = np.array([0.1, 0.3, 0.2, 0.25, 0.15])


def value(text):
    return np.asarray(dia.loads(f"let answer = {text}")["answer"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("grad(grad(z => z^3))(2)", 12),
        ("jacobian(grad(z => z[0]^2 * z[1]))([2, 3])", [[6, 4], [4, 0]]),
        ("jacobian(z => [z[0] * z[1], z[1], 1])([2, 3])", [[3, 2], [0, 1], [0, 0]]),
        ("grad(z => norm(z) + sum(abs(z)) + sum(relu(z)) + sqrt(z[0]))([0, 0])", [0, 0]),
        ("grad(z => if z > 0 then log(z) else z)(-1)", 1),
        ("grad(A => logdet(A))(eye(2))", np.eye(2)),
        ("grad(A => trace(sqrtm(A)))(eye(2))", np.eye(2) / 2),
        ("grad(A => sum(eigvalsh(A)^2))(eye(2))", 2 * np.eye(2)),
        ("grad(A => det(A))([[1, 2], [2, 4]])", [[4, -2], [-2, 1]]),
        ("jacobian(flow(x => -x, 0.1, 20))([1, 2])", 0.9**20 * np.eye(2)),
    ],
)
def test_closed_forms(text, expected):
    np.testing.assert_allclose(value(text), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "energy",
    [
        "mean(sin(y[0] * z[1]) for y in μ for z in μ)",
        "logdet(cov(μ))",
        "mean(y[0] for y in μ if y[1] > -0.5 softmax y[1])",
        "norm(mean(push(flow(attn(eye(2), eye(2), eye(2)), 0.3, 2), μ)))",
        "mean(mean(y[0] * z[1] for z in cloud(sin(w) for w in μ softmax w[0])) for y in μ)",
    ],
)
def test_at_a_token_wgrad_is_the_gradient_over_the_weight(energy, backend):
    model = dia.loads(f"let E(μ) = {energy}  map main = wgrad(E)  map level(μ, x) = [E(μ)]")

    def level(points):
        return model["level"](dia.Measure(points, WEIGHTS), [0, 0])[0]

    nudges = 1e-6 * np.eye(10).reshape(10, 5, 2)
    slopes = np.reshape([(level(POINTS + nudge) - level(POINTS - nudge)) / 2e-6 for nudge in nudges], (5, 2))
    found = model.main.using(backend=backend).push(dia.Measure(POINTS, WEIGHTS)).points
    np.testing.assert_allclose(found, slopes / WEIGHTS[:, None], rtol=1e-6, atol=1e-8)


def test_the_variation_of_the_variance_has_mean_zero():
    f = dia.loads("let E(μ) = trace(cov(μ))  map main(μ, x) = [variation(E)(μ, x)]").main
    squares = ((POINTS - WEIGHTS @ POINTS) ** 2).sum(1)
    np.testing.assert_allclose(f.push(dia.Measure(POINTS, WEIGHTS)).points[:, 0], squares - WEIGHTS @ squares)


def test_a_derivative_of_a_causal_map_is_causal():
    f = dia.expr("causal((μ, x) => grad(z => logmeanexp(dot(z, y) for y in μ))(x))")
    shares = np.tril(np.exp(POINTS @ POINTS.T))
    assert str(f.type) == "causal R^d ~> R^d"
    np.testing.assert_allclose(f.push(POINTS).points, shares @ POINTS / shares.sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("energy", "name"),
    [
        ("max(y[0] for y in μ)", "max"),
        ("mean(y[0] for y in μ top 2 by y[1])", "top"),
        ("median(y[0] for y in μ)", "quantile"),
        ("count(μ)", "count"),
        ("wasserstein(μ, cloud([[0, 0]]))", "wasserstein"),
        ("clusters(μ, 1)", "clusters"),
    ],
)
def test_what_has_no_first_variation_is_refused_by_name(energy, name):
    with pytest.raises(dia.CheckError) as caught:
        dia.loads(f"let E(μ) = {energy}  map main = wgrad(E)").main.push(POINTS)
    assert name in str(caught.value).splitlines()[0]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("clause", ["if norm(x - y) < 1", "weighted max(1 - norm(x - y), 0)"])
def test_new_mass_far_from_all_tokens_counts_for_itself(clause, backend):
    """Alone it is moved to its own square, and the token at 2 to 4."""
    text = f"""map F(μ, x) = mean(y^2 for y in μ {clause} else 100)  let E(μ) = mean(push(F, μ))[0]
        map main(μ, x) = concat(variation(E)(μ, x), wgrad(E)(μ, x))"""
    np.testing.assert_allclose(dia.loads(text).main.using(backend=backend)([[2]], [7]), [49 - 4, 14])
