"""Measures, maps and integrals, as the mathematics defines them."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fuzz.oracle.rounding import filled, in_its_row, inexact, literally, moving, now, operands, shape_of, unspecified


class Measure:
    """Tokens of positive weight; `point(j)` gives the j-th one's point. The weights needn't sum to 1."""

    def __init__(self, point, logarithms, positions, sample, is_faulty=False):
        self.point, self.logarithms, self.positions = functools.cache(point), logarithms, positions
        self.sample = sample  # gives some point of the same space, even where there is no token
        self.is_faulty = is_faulty  # a clause of the `cloud` that made it is
        self.push = functools.cache(self._push)
        self.up_to, self._mean_in = functools.cache(self._up_to), functools.cache(self._mean)

    @staticmethod
    def of(points, weights=None, positions=None):
        points = np.array(points, float).reshape(len(points), -1)
        weights = np.ones(len(points)) if weights is None else weights
        positions = range(len(points)) if positions is None else positions
        real = [j for j, weight in enumerate(weights) if weight > 0]
        logarithms, positions = [math.log(weights[j]) for j in real], [float(positions[j]) for j in real]
        return Measure(lambda j: points[real[j]], logarithms, positions, lambda: points[real[0]])

    def points(self):
        return [self.point(j) for j in range(len(self.positions))]

    def _push(self, f):
        def point(j):
            return moved(f, self, self.point(j), self.positions[j])

        return Measure(
            point, self.logarithms, self.positions, lambda: f.apply(self, self.sample(), 0.0), self.is_faulty
        )

    def _up_to(self, s):
        if math.isnan(s):
            unspecified("a position that is NaN")
        kept = [j for j, t in enumerate(self.positions) if t <= s]
        logarithms, positions = [self.logarithms[j] for j in kept], [self.positions[j] for j in kept]
        return Measure(lambda j: self.point(kept[j]), logarithms, positions, self.sample, self.is_faulty)

    @property
    def mean(self):
        return self._mean_in(now.row)

    def _mean(self, row):
        return self.integral("mean")

    def integral(self, kind):
        if self.is_faulty:
            unspecified("an integral over a cloud with a faulty clause")
        tokens = [Token(w, functools.partial(self.point, j)) for j, w in enumerate(self.logarithms)]
        return integral(kind, tokens, None, self.sample, None)


class Token(NamedTuple):
    """The logarithm of its weight, and a function for each clause. The condition is None for NaN."""

    logarithm: float
    body: Callable
    condition: Callable = lambda: True
    key: Callable = lambda: 0.0
    weight: Callable = lambda: 1.0
    score: Callable = lambda: 0.0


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


def _chosen(tokens, top):
    """The places of the tokens that meet the condition and that `top` keeps, and whether that choice has a fault."""
    conditions = {j: token.condition() for j, token in enumerate(tokens)}
    places = [j for j, condition in conditions.items() if condition is not False]
    if top is None or not places:
        return [(j, conditions[j] is None) for j in places], False
    with literally():
        keys = [operands(tokens[j].key())[0] for j in places]
    if None in conditions.values() or np.isnan(keys).any():
        return [], True
    least = sorted(keys, reverse=True)[:top][-1]
    kept = [j for j, key in zip(places, keys, strict=True) if key >= least]
    if now.by_row and len(kept) > top and type(least) is not float:  # equal points may have been rounded apart
        kept = sorted(kept, key=lambda j: (keys[places.index(j)], j * (-1) ** now.seed))[-top:]
    return [(j, False) for j in kept], False


def _weighed(tokens, top):
    """The places of the tokens that count, their masses' logarithms, their scores, and whether a clause is faulty."""
    places, logarithms, scores = [], [], []
    chosen, faulty = _chosen(tokens, top)
    for j, is_undecided in chosen:
        weight, score = tokens[j].weight(), tokens[j].score()
        if weight == 0:
            continue
        if score == -math.inf:
            if not 0 < weight < math.inf:
                unspecified("a bad weight on a token whose score is −∞")
            continue
        if is_undecided or not 0 < weight < math.inf or not score < math.inf:
            faulty = True
            if math.inf in (weight, score):
                unspecified("an infinite weight or score")
            continue
        places.append(j)
        logarithms.append(tokens[j].logarithm + math.log(weight))
        scores.append(score)
    if scores and all(type(score) is float for score in scores):  # on positions alone, they lose no digit to their size
        scores = [inexact(score) for score in scores]
        scores = np.subtract(scores, max(scores))
    return places, np.array(logarithms), np.array(scores), faulty


def integral(kind, tokens, top, sample, otherwise):
    """The kind of a quantile is its fraction, and that of `[… for y in μ]` is None. `sample` gives some body."""
    places, logarithms, scores, faulty = _weighed(tokens, top)
    if kind == "count":
        return math.nan if faulty else float(len(places))
    bodies = [tokens[j].body() for j in places]
    faulty |= isinstance(kind, float) and not 0 <= kind <= 1
    if faulty or not bodies:
        shape = np.shape(bodies[0]) if bodies else shape_of(sample)
        return filled(shape, math.nan if faulty or otherwise is None else otherwise())
    if isinstance(kind, float):
        return _quantile(kind, np.array(bodies), logarithms, scores)
    return np.array(bodies) if kind is None else _reduced(kind, np.array(bodies), logarithms, scores)


def cloud(tokens, top, positions, sample):
    places, logarithms, scores, faulty = _weighed(tokens, top)
    (scores,) = operands(scores)
    return Measure(
        lambda j: np.atleast_1d(tokens[places[j]].body()),
        list(logarithms + (scores - scores.max(initial=-math.inf))),
        [positions[j] for j in places],
        lambda: np.atleast_1d(sample()),
        faulty,
    )


def _quantile(fraction, bodies, logarithms, scores):
    """The middle of the values that minimise the pinball loss: at most q lies below each, and at most 1 − q above."""
    exponents = operands(scores)[0] - scores.max() + logarithms
    shares = np.exp(exponents - exponents.max()) / np.exp(exponents - exponents.max()).sum()

    def of(values):
        if np.isnan(values).any() or fraction in (0, 1):
            return values.max() if fraction else values.min()
        misses = [
            max(shares[values < v].sum() / fraction - 1, 1 - shares[values <= v].sum() / fraction) for v in values
        ]
        if any(1e-13 < miss < 1e-5 for miss in misses):
            unspecified("shares that all but add up to the fraction of a quantile")
        best = values[np.array(misses) <= 1e-13]
        return best.min() / 2 + best.max() / 2

    return np.apply_along_axis(of, 0, bodies.astype(float))[()]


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
