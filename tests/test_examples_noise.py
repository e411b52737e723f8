"""The examples with noise, against plain NumPy on the oracle's draws, or against a closed form."""

import numpy as np
from scipy.special import softmax

import dia
from fuzz.oracle.noise import draw
from places import ROOT


def run(name, count=None, frames=None, **values):
    """The first points of an example's context, and where that many frames take them."""
    model = dia.load(ROOT / "examples" / f"{name}.dia", **values)
    start, f = np.array(model["context"].points[:count]), model.main.using(noise_seed=1)
    if frames is None:
        return start, f.push(start).points
    return start, next(frame for frame in f.trace(start) if frame.step == frames).state.context.points


def test_noisy_transformer():
    x, found = run("noisy_transformer", 20, 10)
    for step in range(10):
        v = softmax(2 * x @ x.T, axis=1) @ x
        x = x + 0.05 * (v - (v * x).sum(1, keepdims=True) * x) + 0.3 * 0.05**0.5 * draw(1, 0, [step, 0], 20, (3,))
        x /= np.linalg.norm(x, axis=1, keepdims=True)
    assert np.allclose(found, x, rtol=0, atol=1e-12)


def test_consensus_based_optimisation():
    x, found = run("consensus_optimisation", 20, 10)
    for step in range(10):
        gap = softmax(-30 * ((x - 1) ** 2 + 2 * (1 - np.cos(2 * np.pi * x))).sum(1)) @ x - x
        x = x + 0.02 * gap + 0.8 * 0.02**0.5 * np.linalg.norm(gap, axis=1, keepdims=True) * draw(1, 0, [step], 20, (2,))
    assert np.allclose(found, x, rtol=0, atol=1e-10)
    assert np.abs(run("consensus_optimisation")[1].mean(0) - 1).max() < 0.05


def test_the_ensemble_kalman_sampler_finds_the_gaussian_posterior():
    A, (_, sample) = np.array([[2, 1], [0, 1], [1, -1]]), run("ensemble_kalman")
    covariance = np.linalg.inv(A.T @ A + np.eye(2))
    whitened = (sample - covariance @ A.T @ [3, 1, 0]) @ np.linalg.cholesky(np.linalg.inv(covariance))
    assert np.abs(whitened.mean(0)).max() < 0.15 and np.abs(np.cov(whitened.T) - np.eye(2)).max() < 0.2


def test_vicsek():
    x, found = run("vicsek", 100, 5)
    place, angle = x[:, :2], x[:, 2]
    for step in range(5):
        near = np.linalg.norm((place[:, None] - place + 5) % 10 - 5, axis=-1) <= 1
        angle = np.angle(near @ np.exp(1j * angle)) + 0.2 * draw(1, 0, [step], 100, ())
        place = (place + 0.1 * np.column_stack([np.cos(angle), np.sin(angle)])) % 10
    assert np.allclose(found, np.column_stack([place, angle % (2 * np.pi)]), rtol=0, atol=1e-10)
