"""A cheapest plan of transport: by POT's network simplex or, on a platform that has no POT, by SciPy."""

from __future__ import annotations

import importlib.util
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import cache, partial
from typing import Any

import numpy as np

from dia_runtime.errors import RunError
from dia_runtime.ir.array_forms import Array

Plan = tuple[Array, Array, Array]
"""For each route that is used: its source, its target and the mass that it carries."""

_PIVOTS_PER_PAIR = 10  # far more than a solve takes, so the cap only stops one that cycles
_QUICK_PAIRS = 10**6
_OPTIMAL = 1  # POT's result code
_FRAMEWORKS = ("PYTORCH", "JAX", "TENSORFLOW", "CUPY")
_importing = threading.Lock()


def cheapest_plans(supply: Array, demand: Array, costs: Array) -> Iterator[tuple[Plan, float]]:
    """Ever more exact plans, each with the mass that it misplaces. The last serves each point up to rounding.

    The costs are up to 1. A solver's errors are relative to the whole mass, so they can be all of a light point. But
    no flow of the exact plan is further from the solver's than the misplaced mass. So all but that much of each flow
    is settled, and the little that is left is planned again.
    """
    slack = np.maximum(2.0**-52 * np.append(supply, demand), np.finfo(np.float64).tiny)
    settled = np.zeros(0, int), np.zeros(0, int), np.zeros(0)
    while True:
        rows, columns, flows = _cheapest_plan(supply, demand, costs)
        masses, ends = np.append(supply, demand), np.append(rows, len(supply) + columns)
        missed = np.abs(masses - np.bincount(ends, np.tile(flows, 2), len(masses)))
        yield _merged(settled, (rows, columns, flows), len(demand)), float(missed.sum())
        if (missed <= slack).all():
            return
        # Multiples of a power of two, so that what is left is exact.
        unit = 2.0 ** int(np.frexp(4 * missed.sum() + 2.0**-48 * masses.sum())[1])
        flows = np.maximum(np.floor(flows / unit) - 1, 0) * unit
        settled = _merged(settled, (rows, columns, flows), len(demand))
        excess = math.fsum([*supply, *-demand]) * (demand / demand.sum())  # the totals differ by rounding
        supply, demand = np.split(masses - np.bincount(ends, np.tile(flows, 2), len(masses)), [len(supply)])
        demand += excess


def _merged(first: Plan, second: Plan, targets: int) -> Plan:
    rows, columns, flows = map(np.concatenate, zip(first, second, strict=True))
    routes, places = np.unique((rows * targets + columns)[flows > 0], return_inverse=True)
    return routes // targets, routes % targets, np.bincount(places, flows[flows > 0]).astype(np.float64)


def _cheapest_plan(supply: Array, demand: Array, costs: Array) -> Plan:
    with _importing:
        emd = _emd() if importlib.util.find_spec("ot") else None
    solve = partial(_by_network_simplex, emd) if emd else _by_scipy
    problem = supply / supply.sum(), demand / demand.sum(), costs  # the solvers' tolerances are absolute
    rows, columns, shares = solve(*problem) if costs.size <= _QUICK_PAIRS else _interruptibly(solve, *problem)
    return rows, columns, shares * supply.sum()


def _by_network_simplex(emd: Any, supply: Array, demand: Array, costs: Array) -> Plan:
    try:
        flows, log = emd(
            supply, demand, costs, numItermax=_PIVOTS_PER_PAIR * costs.size + 1, log=True, center_dual=False
        )
    except UserWarning as warning:  # where the user has made warnings errors
        raise _unsolved(warning) from None
    if log["result_code"] != _OPTIMAL:
        raise _unsolved(log["warning"])
    rows, columns = np.nonzero(flows > 0)
    return rows, columns, flows[rows, columns]


def _by_scipy(supply: Array, demand: Array, costs: Array) -> Plan:
    """An assignment, or else a linear program over a few routes, to which those that would save are added."""
    from scipy.optimize import linear_sum_assignment, linprog
    from scipy.sparse import csr_array

    n, m = costs.shape
    if n == m and np.ptp(supply) == np.ptp(demand) == 0:
        return *linear_sum_assignment(costs), supply
    # Filling the targets in order is a plan, so the program starts out feasible.
    order = np.argsort(np.concatenate([np.cumsum(supply)[:-1], np.cumsum(demand)[:-1]]))
    routes = np.cumsum(np.append(0, np.where(order < n - 1, m, 1)))
    # The heaviest point's equation follows from the others. HiGHS's least tolerance is 1e-10, so all is scaled up.
    masses, scale = np.concatenate([supply, demand]), 2.0**14
    equations, potentials = np.arange(n + m) != masses.argmax(), np.zeros(n + m)
    tolerances: Any = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10, "presolve": False}
    while True:
        rows, columns = np.divmod(routes, m)
        entries = np.concatenate([rows, n + columns]), np.tile(np.arange(len(routes)), 2)
        marginals = csr_array((np.ones(2 * len(routes)), entries))[equations]
        prices, totals = scale * costs[rows, columns], scale * masses[equations]
        result: Any = linprog(prices, A_eq=marginals, b_eq=totals, method="highs-ds", options=tolerances)
        if not result.success:
            raise _unsolved(result.message)
        potentials[equations] = result.eqlin.marginals / scale
        losses = costs - potentials[:n, None] - potentials[n:]
        losses.flat[routes] = 0
        best = np.union1d(np.arange(n) * m + losses.argmin(1), losses.argmin(0) * m + np.arange(m))
        best = best[losses.flat[best] < -1e-14]
        if not len(best):
            used = result.x > 0
            return rows[used], columns[used], result.x[used] / scale
        routes = np.concatenate([routes, best])


def _unsolved(reason: object) -> RunError:
    return RunError("the transport solver didn't converge, so there is no exact distance", hints=[str(reason)])


def _interruptibly(work: Callable[..., Plan], *arguments: Array) -> Plan:
    """The solver polls nothing, so it gets a thread of its own. After Ctrl-C it finishes unobserved."""
    future: Future[Plan] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result()


@cache
def _emd() -> Any:
    """POT's `emd`, without the seconds that POT spends importing every tensor framework that it finds.

    A POT imported that way can't take their tensors, so it is kept out of `sys.modules`, for a user who wants one.
    """
    if "ot" in sys.modules:
        from ot import emd

        return emd
    switches = [name for framework in _FRAMEWORKS if (name := f"POT_BACKEND_DISABLE_{framework}") not in os.environ]
    os.environ.update(dict.fromkeys(switches, "1"))
    try:
        from ot import emd
    finally:
        for name in switches:
            del os.environ[name]
        for name in [name for name in sys.modules if name.partition(".")[0] == "ot"]:
            del sys.modules[name]
    return emd
