"""The exact W₁ distance: by sorting on the line, and elsewhere from cheapest plans, one scale at a time."""

from __future__ import annotations

import numpy as np

from dia_runtime.distances.clusters import joined
from dia_runtime.distances.plans import Plan, cheapest_plan, unserved
from dia_runtime.errors import InputError, RunError
from dia_runtime.ir.array_forms import Array
from dia_runtime.state import as_measure, matched

MAX_PAIRS = 10**8
_BYTES_PER_PAIR = 56  # the costs twice, the plan and the simplex's arcs
# Three weights of 0.1 and one of 0.3 differ by rounding. So small a share of a mass isn't carried, however far.
_ROUNDING = 2.0**-50


def wasserstein(mu: object, nu: object) -> float:
    """The exact W₁ distance between two measures, for the Euclidean cost. Positions are ignored."""
    first, second = as_measure(mu), as_measure(nu)
    if first.points.shape[1] != second.points.shape[1]:
        raise InputError(
            f"the measures are in different spaces, R^{first.points.shape[1]} and R^{second.points.shape[1]}"
        )
    second = matched(second, first, "the second measure")
    return transport_cost(first.points, first.weights, second.points, second.weights)


def transport_cost(sources: Array, supply: Array, targets: Array, demand: Array) -> float:
    """Between finite points (n, d) and (m, d), with weights that sum to 1."""
    sources, supply = sources[supply > 0].astype(np.float64), supply[supply > 0] / supply.sum()
    targets, demand = targets[demand > 0].astype(np.float64), demand[demand > 0] / demand.sum()
    # By a power of two, which is exact, so that small points keep their digits and no sum of lengths overflows.
    exponent = int(np.frexp(max(np.abs(sources).max(), np.abs(targets).max()))[1]) - 990
    sources, targets = np.ldexp(sources, -exponent), np.ldexp(targets, -exponent)
    if sources.shape[1] == 1:
        cost = _on_the_line(np.concatenate([sources, targets])[:, 0], np.concatenate([supply, -demand]))
    elif 1 in (len(sources), len(targets)):
        cost = float(supply * demand @ _lengths(sources - targets))
    else:
        cost = _scale_by_scale(sources, supply, targets, demand)
    return float(np.ldexp(cost, exponent))


def _lengths(vectors: Array) -> Array:
    return np.hypot.reduce(vectors, axis=-1)


def _on_the_line(places: Array, masses: Array) -> float:
    """The area between the two distribution functions. What crosses each gap is summed on its lighter side."""
    order = np.argsort(places)
    masses = masses[order]
    left, right = _running_totals(masses)[:, :-1], _running_totals(masses[::-1])[:, -2::-1]
    net, gross = np.abs(np.where(left[1] <= right[1], left, right))
    return float(np.where(net > _ROUNDING * gross, net, 0) @ np.diff(places[order]))


def _running_totals(masses: Array) -> Array:
    """Of the signed masses, and of their sizes."""
    return np.stack([sum(map(np.cumsum, _coarse_and_fine(masses))), np.cumsum(np.abs(masses))])


def _coarse_and_fine(masses: Array) -> tuple[Array, Array]:
    """Two parts to sum apart: multiples of 2^-51, whose sums don't round, and the tiny rest."""
    coarse = (masses + 4) - 4
    return coarse, masses - coarse


def _scale_by_scale(sources: Array, supply: Array, targets: Array, demand: Array) -> float:
    """A solver can't rank routes that are tiny beside the longest that it is shown.

    So a plan's long routes are kept, and the mass of its short ones is planned again, with all distances cut off at
    twice their total length. No route of that length can be part of a cheaper plan.
    """
    _check_room(len(sources), len(targets))
    cutoff = float(_lengths(np.ptp(np.concatenate([sources, targets]), axis=0)))
    cost, weights, to_send, to_receive = 0.0, np.append(supply, demand), supply, demand
    while cutoff > 0:
        rows, columns, flows = plan = _plan(sources, to_send, targets, to_receive, cutoff)
        flows = _without_rounding(
            weights, np.append(to_send, -to_receive), np.stack([rows, len(supply) + columns]), flows
        )
        lengths = np.where(flows > 0, _lengths(sources[rows] - targets[columns]), 0)
        order = np.argsort(lengths)
        short, long = np.split(order, [np.searchsorted(np.cumsum(lengths[order]), cutoff / 200)])
        total = cost + float(flows @ lengths)
        if unserved(plan, to_send, to_receive, 1e-7) * cutoff > 1e-6 * total:
            hints = ["the solver can't place the lightest points, and they may matter: leave them out if they don't"]
            raise RunError("the weights differ too much for an exact W₁", hints=hints)
        if flows[short].sum() * cutoff <= 1e3 * total:
            return total
        cost += float(flows[long] @ lengths[long])
        cutoff = 2 * float(lengths[short].sum())
        to_send, to_receive = _left(to_send, rows, flows, short, long), _left(to_receive, columns, flows, short, long)
    return cost


def _plan(sources: Array, supply: Array, targets: Array, demand: Array, cutoff: float) -> Plan:
    from scipy.spatial.distance import cdist

    senders, receivers = np.flatnonzero(supply), np.flatnonzero(demand)
    unit = 2.0 ** max(0, int(np.frexp(cutoff)[1]))  # so that only squares past the cutoff overflow
    costs = cdist(sources[senders] / unit, targets[receivers] / unit)
    np.minimum(costs, cutoff / unit, out=costs)
    costs /= cutoff / unit
    rows, columns, shares = cheapest_plan(supply[senders] / supply.sum(), demand[receivers] / demand.sum(), costs)
    return senders[rows], receivers[columns], shares * supply.sum()


def _without_rounding(weights: Array, masses: Array, routes: Array, flows: Array) -> Array:
    """The flows, less the trickles between groups of points whose signed masses each balance up to rounding."""
    trickles = flows <= _ROUNDING
    if not trickles.any():
        return flows
    groups = joined(len(masses), routes[:, ~trickles])[1]
    net = sum(np.bincount(groups, part) for part in _coarse_and_fine(masses))
    balanced = np.abs(net) <= _ROUNDING * np.bincount(groups, weights)
    return np.where(trickles & balanced[groups[routes]].all(0), 0, flows)


def _left(masses: Array, ends: Array, flows: Array, short: Array, long: Array) -> Array:
    """What each point has on short routes. Where that is all it has, it keeps clear of the solver's rounding."""
    on_short, on_long = (np.bincount(ends[part], flows[part], len(masses)) for part in (short, long))
    return np.where((on_short > 0) & (on_long == 0), masses, on_short)


def _check_room(count: int, other: int) -> None:
    title = f"an exact W₁ between {count:,} and {other:,} points has {count * other:,} pairs"
    hints = ["compare samples of a few thousand points, or project onto a line, where any number will do"]
    if count * other > MAX_PAIRS:
        raise RunError(f"{title}, and the limit is {MAX_PAIRS:,}", hints=hints)
    try:
        np.empty(count * other * _BYTES_PER_PAIR, np.uint8)  # the solver would abort the process, not raise
    except MemoryError:
        raise RunError(f"{title}, and there is not enough memory for them", hints=hints) from None
