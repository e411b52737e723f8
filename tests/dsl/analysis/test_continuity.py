"""The consistency estimate: exact for a quadratic, of order 1 in h, and never exceeded."""

import numpy as np
import pytest
from test_stability import LEAVES, VALUES

import dia
from dia.prelude import attract

POINTS = np.random.default_rng(0).normal(size=(7, 2))
MU = dia.Measure(POINTS, [1, 2, 3, 0, 5, 1, 2])


@pytest.mark.parametrize(
    "probe",
    [dia.Probe(lambda x: x @ x / 2, lambda x: x, 1), dia.Probe(lambda X: (X**2).sum(axis=1) / 2, lambda X: X[:, :], 1)],
    ids=["of a point", "of all points"],
)
@pytest.mark.parametrize("h", [0.3, -0.3, 1e-6])
def test_a_quadratic_attains_the_bound(probe, h):
    found, variance = dia.continuity(attract, MU, h, probe), np.trace(MU.cov())
    expected = (-variance, h / 2 * variance, abs(h) / 2 * variance)
    assert (found.rate, found.remainder, found.bound) == pytest.approx(expected, rel=1e-8)


def test_a_linear_probe_leaves_no_remainder():
    found = dia.continuity(dia.expr("tanh"), MU, 0.1, dia.Probe(lambda x: 3 * x[0], lambda x: [3, 0], 0))
    assert found.remainder == found.bound == 0


def test_the_remainder_is_of_order_one_down_to_tiny_steps():
    probe = dia.Probe.bump([0.2, -0.1], 0.8)
    ratios = [dia.continuity(attract, MU, h, probe).remainder / h for h in (1e-3, 1e-5, 1e-8, 1e-11)]
    assert ratios == pytest.approx([ratios[1]] * 4, rel=1e-2)


def test_a_bump_has_the_gradient_and_the_curvature_that_it_claims():
    probe, step = dia.Probe.bump([1, 2], 0.5), 1e-4 * np.eye(2)
    point, middle = np.array([1.3, 1.6]), np.array([1.0, 2.0])
    assert probe.value(point) == pytest.approx(np.exp(-0.5))
    assert probe.gradient(point) == pytest.approx((probe.value(point + step) - probe.value(point - step)) / 2e-4)
    assert -probe.gradient(middle + step) / 1e-4 == pytest.approx(probe.curvature * np.eye(2))


@pytest.mark.parametrize("seed", range(len(LEAVES)))
def test_no_remainder_exceeds_its_bound(seed):
    random = np.random.default_rng(seed)
    v = dia.expr(LEAVES[seed], **VALUES)
    for h in 10 ** random.uniform(-10, 0.5, 4):
        mu = dia.Measure(random.normal(size=(5, 2)), random.random(5))
        found = dia.continuity(v, mu, h, dia.Probe.bump(random.normal(size=2), random.uniform(0.3, 3)))
        assert abs(found.remainder) <= found.bound


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dia.continuity(attract, MU, 0, dia.Probe.bump(0, 1)), "h can't be 0"),
        (lambda: dia.continuity(attract, MU, 1, np.sin), "must be a dia.Probe"),
        (lambda: dia.continuity(dia.expr("x => x[:1]"), MU, 1, dia.Probe.bump(0, 1)), "keep the dimension"),
        (lambda: dia.continuity(attract, MU, 1, dia.Probe.bump([0, 0, 0], 1)), r"bump is in R\^3"),
        (lambda: dia.continuity(attract, MU, 1, dia.Probe(np.sin, np.cos, 1)), "value must be a number"),
        (lambda: dia.continuity(attract, MU, 1, dia.Probe(np.sum, np.sum, 1)), "gradient must be a vector"),
        (lambda: dia.Probe(1, 2, 3), "must be functions"),
        (lambda: dia.Probe(np.sin, np.cos, -1), "can't be -1"),
        (lambda: dia.Probe.bump(0, 0), "must be positive"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(dia.InputError, match=words):
        call()
