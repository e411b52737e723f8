"""Programs whose result is known from how they are made. Each function gives a case and its `Answer`."""

import attrs
import numpy as np
import scipy.optimize
import scipy.spatial

from fuzz.generate.cases import Tokens
from fuzz.generate.extremes import begin, case_of, filled

PAIRS = [
    *["dot({x}, {y})", "dot({x}, {y})", "dot({A} @ {x}, {A} @ {y})", "norm({x} - {y})", "dot({x} - {y}, {x} - {y})"],
    *["dot({b}, {y})", "sum({A} @ {y})", "exp(dot({x}, {y}) / 9)", "dot(tanh({x}), sin({y}))", "sum({x} * {y})"],
]
TIES = [
    "max(max(if t == u and {xz} > {xy} then 1 else 0 for (z, u) in μ) for (y, t) in μ)",
    "mean(mean(if {xz} == {xy} then 0 else 1 for (z, u) in μ if u == t) for (y, t) in μ)",
    "max(if t == s and {xy} != {xx} then 1 else 0 for (y, t) in μ)",
    "mean(0 for y in μ if {xy} >= max({xz} for z in μ) else 1)",
]


@attrs.frozen(eq=False)
class Answer:
    """The points that a case gives, and the error that each entry may have."""

    points: np.ndarray
    allowed: np.ndarray
    may_stop: bool = False  # a RunError is as good as the points
    may_refuse: bool = False  # any DiaError is
    rows: np.ndarray | slice = attrs.Factory(lambda: slice(None))  # which of the tokens and queries these are


def tie(random):
    """One expression on equal values gives equal values, so each of these counts is 0."""
    place, draws, _, dtype = begin(random)
    d, count = place.one(2, 3, 8, 17), place.one(3, 9, 16, 33)
    pair = filled(place, place.one(*PAIRS).replace("{x}", "{{x}}").replace("{y}", "{{y}}"), d)
    body = place.one(*TIES).format(**{x + y: pair.format(x=x, y=y) for x, y in ("xx", "xy", "xz")})
    tokens = Tokens(draws.standard_normal((count, d)).astype(dtype), None, None)
    return case_of(place, f"(μ, x, s) => [{body}]", tokens), Answer(np.zeros((count, 1)), np.zeros((count, 1)))


def time_stamps(random):
    """Whole positions, which may be too large for float64 to keep apart."""
    place, draws, d, dtype = begin(random)
    count = place.one(2, 3, 9)
    ranks = draws.permutation(count)
    positions = int(10 ** draws.uniform(9, 18.5)) + ranks * place.one(1, 100, 10**6)
    points = draws.uniform(1, 2, (count, d)).astype(dtype)
    means = np.array([points[ranks <= rank].mean(axis=0, dtype=float) for rank in ranks])
    main = place.one("causal((μ, x) => mean(μ))", "(μ, x, s) => mean(y for (y, t) in μ if t <= s)")
    too_large = positions.max() > 2**53
    return case_of(place, main, Tokens(points, None, positions)), Answer(
        means, 64 * np.finfo(dtype).eps * means, may_refuse=too_large
    )


def outlier(random):
    """A distance or a count of groups, for clouds with a point that is very far from the rest."""
    place, draws, d, _ = begin(random)
    count, unit = place.one(3, 10, 30), 10 ** draws.uniform(-30, 30) if place.chance(0.5) else 1.0
    far = unit * draws.uniform(1, 2, (1, d)) * 10 ** draws.uniform(3, place.one(20, 250))
    a, b = draws.random((2, count, d))
    if place.chance(0.5):  # both clouds have the far point, which stays where it is
        costs = scipy.spatial.distance.cdist(a, b)
        text, right = (
            "wasserstein(cloud(a), cloud(b))",
            unit * costs[scipy.optimize.linear_sum_assignment(costs)].sum() / (count + 1),
        )
    else:  # groups of width 1, which lie 10 apart
        groups = draws.integers(5, size=count)
        a[:, 0] += 10 * groups
        text, right = f"clusters(cloud(a), {3 * unit})", len(set(groups)) + 1.0
    place.draft.statements += [f"param a, b : R^({count + 1}, {d})", f"let result = {text}"]
    place.draft.values |= {"a": np.vstack([a * unit, far]), "b": np.vstack([far, b * unit])}
    case = case_of(place, "x => [result]", Tokens(np.zeros((1, 1)), None, None))
    return case, Answer(np.array([[right]]), np.array([[1e-9 * right]]), may_refuse=True)
