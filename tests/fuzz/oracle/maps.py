"""Measures, maps and integrals, as the mathematics defines them."""

import functools
import math

import numpy as np

from fuzz.oracle.rounding import filled, in_its_row, inexact, moving, now, operands, shape_of, unspecified


class Measure:
    """Tokens of positive weight; `point(j)` gives the j-th one's point. The weights needn't sum to 1."""

    def __init__(self, point, weights, positions, sample):
        self.point, self.weights, self.positions = functools.cache(point), weights, positions
        self.sample = sample  # gives some point of the same space, even where there is no token
        self.push = functools.cache(self._push)
        self.up_to, self._mean_in = functools.cache(self._up_to), functools.cache(self._mean)

    @staticmethod
    def of(points, weights=None, positions=None):
        points = np.array(points, float).reshape(len(points), -1)
        weights = np.ones(len(points)) if weights is None else weights
        positions = range(len(points)) if positions is None else positions
        real = [j for j, weight in enumerate(weights) if weight > 0]
        weights, positions = [float(weights[j]) for j in real], [float(positions[j]) for j in real]
        return Measure(lambda j: points[real[j]], weights, positions, lambda: points[real[0]])

    def points(self):
        return [self.point(j) for j in range(len(self.weights))]

    def _push(self, f):
        def point(j):
            return moved(f, self, self.point(j), self.positions[j])

        return Measure(point, self.weights, self.positions, lambda: f.apply(self, self.sample(), 0.0))

    def _up_to(self, s):
        if math.isnan(s):
            unspecified("a position that is NaN")
        kept = [j for j, t in enumerate(self.positions) if t <= s]
        weights, positions = [self.weights[j] for j in kept], [self.positions[j] for j in kept]
        return Measure(lambda j: self.point(kept[j]), weights, positions, self.sample)

    @property
    def mean(self):
        return self._mean_in(now.row)

    def _mean(self, row):
        return integral("mean", self, lambda y, t: (lambda: y, True, 1.0, 0.0), None)


def moved(f, μ, x, s):
    """A point after one factor. If it isn't finite the run may stop, and must if the stage's result shows it."""
    with moving(x):
        point = f.apply(μ, x, s)
        point = in_its_row(point, point)
    now.may_fault |= not np.isfinite(point).all()
    return point


class Map:
    def __init__(self, apply):
        self.apply = apply


class Chain(Map):
    """f ◇ g is Chain([g, f]). The iterations of a loop are a chain too."""

    def __init__(self, factors, is_loop=False):
        self.factors, self.is_loop = factors, is_loop

    def apply(self, μ, x, s):
        for f in self.factors:
            μ, x = μ and μ.push(f), moved(f, μ, x, s)
        return x


def stages(f):
    """The maps after each of which every point must be finite."""
    if not isinstance(f, Chain):
        return [f]
    return f.factors if f.is_loop else [stage for factor in f.factors for stage in stages(factor)]


def pointwise(operation, *terms):
    """Arithmetic on maps and values: every map starts from the same state."""
    return Map(lambda μ, x, s: operation(*[f.apply(μ, x, s) if isinstance(f, Map) else f for f in terms]))


def causal(f):
    return Map(lambda μ, x, s: f.apply(μ and μ.up_to(s), x, s))


def cross(f, ν):
    return Map(lambda μ, x, s: f.apply(ν, x, s))


def ode(velocity, start, stop):
    """Classical Runge-Kutta. A disturbed evaluation takes shorter steps, so the method's error shows there too."""
    count = math.ceil(abs(stop - start) * (32 if now.seed else 16))
    h = (stop - start) / max(count, 1)

    def ahead(slope, length):
        return Map(lambda μ, x, s: inexact(x + length * slope.apply(μ, x, s)))

    def once(v):
        # Each slope is used twice, and would otherwise be computed again for each use.
        known = functools.cache(lambda μ, x, s: v.apply(μ, np.array(x), s))
        return Map(lambda μ, x, s: known(μ, tuple(x), s))

    def step(t):
        k1 = once(velocity(t))
        k2 = once(Chain([ahead(k1, h / 2), velocity(t + h / 2)]))
        k3 = once(Chain([ahead(k2, h / 2), velocity(t + h / 2)]))
        k4 = Chain([ahead(k3, h), velocity(t + h)])
        return ahead(pointwise(lambda a, b, c, d: (a + 2 * b + 2 * c + d) / 6, k1, k2, k3, k4), h)

    return Chain([step(start + i * h) for i in range(count)], is_loop=True)


def integral(kind, μ, token, otherwise):
    """`token(y, t)` gives a function for the body, the condition (None for NaN), the weight and the score."""
    bodies, logarithms, scores, faulty = [], [], [], False
    for j, t in enumerate(μ.positions):
        body, condition, weight, score = token(μ.point(j), t)
        if condition is False or weight == 0:
            continue
        if score == -math.inf:
            if not 0 < weight < math.inf:
                unspecified("a bad weight on a token whose score is −∞")
            continue
        if condition is None or not 0 < weight < math.inf or not score < math.inf:
            faulty = True
            if math.inf in (weight, score):
                unspecified("an infinite weight or score")
            continue
        bodies.append(body())
        logarithms.append(math.log(μ.weights[j]) + math.log(weight))
        scores.append(score)
    if faulty or not bodies:
        shape = np.shape(bodies[0]) if bodies else shape_of(lambda: token(μ.sample(), 0.0)[0]())
        return filled(shape, math.nan if faulty or otherwise is None else otherwise())
    if all(type(score) is float for score in scores):  # on positions alone, they lose no digit to their size
        scores = [inexact(score) for score in scores]
        scores = np.subtract(scores, max(scores))
    return _reduced(kind, np.array(bodies), np.array(logarithms), np.array(scores))


def _reduced(kind, bodies, logarithms, scores):
    if kind in ("max", "min"):
        return getattr(bodies, kind)(axis=0)
    if (bodies == math.inf).any() or (kind == "mean" and np.isinf(bodies).any()):
        unspecified("the integral of an infinite body")
    bodies, logarithms, scores = operands(bodies, logarithms, scores)
    exponents = inexact(scores - scores.max() + logarithms).reshape(-1, *[1] * (bodies.ndim - 1))
    if kind == "logmeanexp":
        return inexact(_log_sum_exp(inexact(exponents + bodies))) - inexact(_log_sum_exp(exponents))
    shares = np.exp(exponents - exponents.max())
    terms = inexact(shares) * bodies
    return in_its_row(inexact(terms.sum(axis=0) / shares.sum()), np.abs(terms).sum(axis=0) / shares.sum())


def _log_sum_exp(exponents):
    top = np.where(np.isfinite(exponents.max(axis=0)), exponents.max(axis=0), 0)
    return top + np.log(inexact(np.exp(exponents - top).sum(axis=0)))
