"""The exact Wₚ distance: by sorting on the line, and elsewhere from cheapest plans, one scale at a time."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Real

import numpy as np

from dia_runtime.distances.clusters import joined
from dia_runtime.distances.plans import Plan, cheapest_plans
from dia_runtime.errors import InputError, RunError
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.wasserstein import MAX_ORDER, bad_order
from dia_runtime.state import as_measure, matched

MAX_PAIRS = 10**8
_BYTES_PER_PAIR = 56  # the costs twice, the plan and the simplex's arcs
# Three weights of 0.1 and one of 0.3 differ by rounding. So small a share of a mass isn't carried, however far.
_ROUNDING = 2.0**-50


def wasserstein(mu: object, nu: object, p: float = 1) -> float:
    """The exact Wₚ distance between two measures, for Euclidean lengths. Positions are ignored."""
    if not (isinstance(p, Real) and 1 <= p <= MAX_ORDER):
        raise InputError(bad_order(p))
    first, second = as_measure(mu), as_measure(nu)
    if first.points.shape[1] != second.points.shape[1]:
        raise InputError(
            f"the measures are in different spaces, R^{first.points.shape[1]} and R^{second.points.shape[1]}"
        )
    second = matched(second, first, "the second measure")
    return transport_cost(first.points, first.weights, second.points, second.weights, float(p))


def transport_cost(sources: Array, supply: Array, targets: Array, demand: Array, p: float) -> float:
    """Between finite points (n, d) and (m, d), with weights that sum to 1."""
    sources, supply = sources[supply > 0].astype(np.float64), supply[supply > 0] / supply.sum()
    targets, demand = targets[demand > 0].astype(np.float64), demand[demand > 0] / demand.sum()
    # By a power of two, which is exact, so that small points keep their digits and no sum of lengths overflows.
    exponent = int(np.frexp(max(np.abs(sources).max(), np.abs(targets).max()))[1]) - 990
    sources, targets = np.ldexp(sources, -exponent), np.ldexp(targets, -exponent)
    if sources.shape[1] == 1:
        halves = [_lower_half(side * sources[:, 0], supply, side * targets[:, 0], demand) for side in (1, -1)]
        cost = _power_mean(np.hstack(halves), p)
    elif 1 in (len(sources), len(targets)):
        cost = _power_mean([supply * demand, _lengths(sources - targets)], p)
    else:
        cost = _scale_by_scale(sources, supply, targets, demand, p)
    return float(np.ldexp(cost, exponent))


def _lengths(vectors: Array) -> Array:
    return np.hypot.reduce(vectors, axis=-1)


def _power_mean(routes: Array, p: float) -> float:
    """(Σ mass · lengthᵖ)^(1/p) of a row of masses and a row of lengths, with no power out of range."""
    masses, lengths = routes[0], np.where(routes[0] > 0, routes[1], 0)
    unit = 2.0 ** (int(np.frexp(lengths.max(initial=0))[1]) - 1)
    return float(unit * (masses @ (lengths / unit) ** p) ** (1 / p))


def _lower_half(sources: Array, supply: Array, targets: Array, demand: Array) -> Array:
    """The masses and the lengths of the routes on the line, where each quantile goes to the same quantile.

    Only up to the median, since sums that start from the other end keep the light points there.
    """
    places, totals = [], []
    for points, masses in (sources, supply), (targets, demand):
        order = np.argsort(points)
        places.append(points[order])
        totals.append(np.add(*map(np.cumsum, _coarse_and_fine(masses[order]))))
    levels = np.sort(np.concatenate([[0.5], *[total[total < 0.5] for total in totals]]), kind="stable")
    first, second = (points[np.searchsorted(total, levels)] for points, total in zip(places, totals, strict=True))
    flows = np.diff(levels, prepend=0)
    return np.stack([np.where(flows > 2 * _ROUNDING * levels, flows, 0), np.abs(first - second)])


def _coarse_and_fine(masses: Array) -> tuple[Array, Array]:
    """Two parts to sum apart: multiples of 2^-51, whose sums don't round, and the tiny rest."""
    coarse = (masses + 4) - 4
    return coarse, masses - coarse


def _scale_by_scale(sources: Array, supply: Array, targets: Array, demand: Array, p: float) -> float:
    """A solver can't rank routes whose cost, lengthᵖ, is tiny beside the highest that it is shown.

    So a plan's long routes are kept, and the mass of its short ones is planned again, with all costs cut off at twice
    their total. No route of that cost can be part of a cheaper plan. The `cutoff` is such a route's length.
    """
    _check_room(len(sources), len(targets))
    cutoff = float(_lengths(np.ptp(np.concatenate([sources, targets]), axis=0)))
    kept, weights, to_send, to_receive = np.zeros((2, 0)), np.append(supply, demand), supply, demand
    while cutoff > 0:
        for (rows, columns, flows), misplaced in _plans(sources, to_send, targets, to_receive, cutoff, p):
            routes = np.stack([rows, len(supply) + columns])
            flows = _without_rounding(weights, np.append(to_send, -to_receive), routes, flows)
            lengths = np.where(flows > 0, _lengths(sources[rows] - targets[columns]), 0)
            order = np.argsort(lengths)
            costs = (np.minimum(lengths[order], cutoff) / cutoff) ** p
            short, long = np.split(order, [np.searchsorted(np.cumsum(costs), 1 / 200)])
            total = _power_mean(np.hstack([kept, [flows, lengths]]), p)
            if (flows[short].sum() / 1e3 + 1e10 * misplaced) ** (1 / p) * cutoff <= total:
                return total
        if (flows[short].sum() / 1e3) ** (1 / p) * cutoff <= total:
            return total
        kept = np.hstack([kept, [flows[long], lengths[long]]])
        cutoff = _power_mean([np.full(len(short), 2), lengths[short]], p)
        to_send, to_receive = _left(to_send, rows, flows, short, long), _left(to_receive, columns, flows, short, long)
    return _power_mean(kept, p)


def _plans(
    sources: Array, supply: Array, targets: Array, demand: Array, cutoff: float, p: float
) -> Iterator[tuple[Plan, float]]:
    """`cheapest_plans` among the points that have mass left, with the lengths cut off."""
    from scipy.spatial.distance import cdist

    senders, receivers = np.flatnonzero(supply), np.flatnonzero(demand)
    unit = 2.0 ** max(0, int(np.frexp(cutoff)[1]))  # so that only squares past the cutoff overflow
    costs = cdist(sources[senders] / unit, targets[receivers] / unit)
    np.minimum(costs, cutoff / unit, out=costs)
    costs /= cutoff / unit
    costs **= p
    for (rows, columns, flows), misplaced in cheapest_plans(supply[senders], demand[receivers], costs):
        yield (senders[rows], receivers[columns], flows), misplaced


def _without_rounding(weights: Array, masses: Array, routes: Array, flows: Array) -> Array:
    """The flows, less the trickles between groups of points whose signed masses each balance up to rounding."""
    trickles = flows <= _ROUNDING
    if not trickles.any():
        return flows
    groups = joined(len(masses), routes[:, ~trickles])[1]
    net = sum(np.bincount(groups, part) for part in _coarse_and_fine(masses))
    balanced = np.abs(net) <= _ROUNDING * np.bincount(groups, weights)
    ends = groups[routes]
    return np.where((ends[0] != ends[1]) & balanced[ends].all(0), 0, flows)


def _left(masses: Array, ends: Array, flows: Array, short: Array, long: Array) -> Array:
    """What each point has on short routes. Where that is all it has, it keeps clear of the solver's rounding."""
    on_short, on_long = (np.bincount(ends[part], flows[part], len(masses)) for part in (short, long))
    return np.where((on_short > 0) & (on_long == 0), masses, on_short)


def _check_room(count: int, other: int) -> None:
    title = f"an exact Wasserstein distance between {count:,} and {other:,} points has {count * other:,} pairs"
    hints = ["compare samples of a few thousand points, or project onto a line, where any number will do"]
    if count * other > MAX_PAIRS:
        raise RunError(f"{title}, and the limit is {MAX_PAIRS:,}", hints=hints)
    try:
        np.empty(count * other * _BYTES_PER_PAIR, np.uint8)  # the solver would abort the process, not raise
    except MemoryError:
        raise RunError(f"{title}, and there is not enough memory for them", hints=hints) from None
