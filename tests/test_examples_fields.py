"""The examples of order, spectra, long times and gradient flows, against plain NumPy or a closed form."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import logsumexp, softmax

import dia
from places import ROOT


def example(name, **values):
    model = dia.load(ROOT / "examples" / f"{name}.dia", **values)
    return model, np.array(model["context"].points)


def after(model, start, steps):
    return next(frame for frame in model.main.trace(start) if frame.step == steps).state.context.points


def observed(name, expression, **values):
    return dia.loads((ROOT / "examples" / f"{name}.dia").read_text("utf-8") + f"let it = {expression}", **values)["it"]


def test_hardmax():
    model, x = example("hardmax")
    found = after(model, x, 15)
    for _ in range(15):
        x = x + (x[(x @ x.T).argmax(1)] - x) / 3
    np.testing.assert_allclose(found, x, atol=1e-12)


def test_rank_collapse():
    for skip in 0, 1:
        _, x = example("rank_collapse")
        for layer in range(4):
            Q, K, V = (np.random.default_rng(3 * layer + k).standard_normal((4, 4)) / 2 for k in (1, 2, 3))
            x = skip * x + softmax(x @ Q.T @ K @ x.T / 2, axis=1) @ x @ V.T
        σ, found = np.linalg.svd(x)[1], observed("rank_collapse", "spectrum(push(main, context))", skip=skip)
        np.testing.assert_allclose(found, σ / σ[0], atol=1e-12)
        assert (found[1] > 0.1) if skip else (found[1] < 1e-12)


def test_birth_and_death():
    model, start = example("birth_death")
    z, log_mass = start.T
    for _ in range(300):
        V = (z**2 - 1) ** 2 + 0.5 * z
        z, log_mass = z - 0.02 * (4 * z * (z**2 - 1) + 0.5), log_mass + 0.02 * (softmax(log_mass) @ V - V)
    np.testing.assert_allclose(model.main.push(start).points, np.column_stack([z, log_mass]), atol=1e-10)


def test_two_species():
    def force(x, y, spring):
        gaps = x[:, None] - y
        return (gaps * (1 / (0.1 + (gaps**2).sum(-1, keepdims=True)) - spring)).mean(1)

    model, start = example("two_species")
    a, b = start[:90, :2], start[90:, :2]
    for _ in range(10):
        a, b = a + 0.05 * (force(a, a, 1) + force(a, b, 0)), b + 0.05 * (force(b, b, 1) - 2 * force(b, a, 0))
    np.testing.assert_allclose(after(model, start, 10), np.column_stack([np.vstack([a, b]), start[:, 2]]), atol=1e-11)


def test_metastability_agrees_with_the_equation_of_the_angles():
    def turning(_, θ):
        gaps = θ - θ[:, None]
        return (softmax(15 * np.cos(gaps), axis=1) * np.sin(gaps)).sum(1)

    model, x = example("metastability")
    θ = solve_ivp(turning, (0, 1e8), np.arctan2(x[:, 1], x[:, 0]), "LSODA", rtol=1e-11, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(model.main.push(x).points, np.column_stack([np.cos(θ), np.sin(θ)]), atol=1e-5)


def test_the_interaction_energy():
    model, x = example("interaction_energy")
    found = after(model, x, 5)
    for _ in range(5):
        v = np.exp(2 * x @ x.T) @ x / len(x)
        x = x + 0.05 * (v - (v * x).sum(1, keepdims=True) * x)
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    np.testing.assert_allclose(found, x, atol=1e-12)


def test_stein():
    model, x = example("stein")
    found = after(model, x, 10)
    for _ in range(10):
        gaps = x[:, None] - x
        k, score = np.exp(-(gaps**2).sum(-1) / 2), ([1, -1] - x) @ np.linalg.inv([[1, 0.6], [0.6, 1]])
        x = x + 0.5 * (k[..., None] * (score + gaps)).mean(1)
    np.testing.assert_allclose(found, x, atol=1e-12)


def test_the_flow_of_mmd():
    def directions(x, y):
        gaps = x[:, None] - y
        return (gaps / np.maximum(np.linalg.norm(gaps, axis=-1, keepdims=True), 1e-300)).mean(1)

    model, x = example("mmd_flow")
    found, target = after(model, x, 5), model["target"].points
    for _ in range(5):
        x = x - 0.2 * (directions(x, target) - directions(x, x))
    np.testing.assert_allclose(found, x, atol=1e-11)


def test_the_flow_of_the_sinkhorn_divergence():
    def transport(x, y):
        cost, f = ((x[:, None] - y) ** 2).sum(-1) / 2, np.zeros(len(x))
        for _ in range(4):
            g = -logsumexp(f[:, None] - cost, 0, 1 / len(x))
            f = -logsumexp(g - cost, 1, 1 / len(y))
        return f.mean() - logsumexp(f[:, None] - cost, 0, 1 / len(x)).mean()

    model, x = example("sinkhorn_flow")
    target, nudge = model["target"].points, 1e-5 * np.random.default_rng(0).normal(size=x.shape)
    high, low = (transport(z, target) - transport(z, z) / 2 for z in (x + nudge, x - nudge))
    np.testing.assert_allclose(((x - after(model, x, 1)) / 0.5 * nudge).sum(1).mean(), (high - low) / 2, rtol=1e-6)


def test_the_two_layer_network():
    model, θ = example("two_layer_network")
    found, u = after(model, θ, 10), np.linspace(-2, 2, 32)
    for _ in range(10):
        active = np.tanh(θ[:, 1:2] * u + θ[:, 2:])
        error, slope = (θ[:, :1] * active).mean(0) - np.sin(2 * u), θ[:, :1] * (1 - active**2)
        θ = θ - np.column_stack([active @ error, slope * u @ error, slope @ error]) / 32
    np.testing.assert_allclose(found, θ, atol=1e-12)


def test_the_lipschitz_constant_of_attention():
    def attention(x):
        shares = np.exp(x @ x.T)
        return shares @ x / shares.sum(1, keepdims=True)

    _, x = example("lipschitz")
    jacobian = [attention(x + 1e-20j * nudge).imag.ravel() * 1e20 for nudge in np.eye(12).reshape(12, 6, 2)]
    np.testing.assert_allclose(observed("lipschitz", "lipschitz(context)"), np.linalg.norm(jacobian, 2), rtol=1e-12)
