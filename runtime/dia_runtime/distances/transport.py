"""The exact W₁ distance: by sorting on the line, and elsewhere by POT's network simplex."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any

import numpy as np

from dia_runtime.errors import InputError, RunError
from dia_runtime.ir.array_forms import Array
from dia_runtime.state import as_measure

MAX_PAIRS = 10**8
_BYTES_PER_PAIR = 48  # the costs, the plan and the simplex's arcs
_PIVOTS_PER_PAIR = 10  # far more than a solve takes, so the cap only stops one that cycles
_QUICK_PAIRS = 10**6
_OPTIMAL = 1  # POT's result code
_FRAMEWORKS = ("PYTORCH", "JAX", "TENSORFLOW", "CUPY")
_importing = threading.Lock()


def wasserstein(mu: object, nu: object) -> float:
    """The exact W₁ distance between two measures, for the Euclidean cost. Positions are ignored."""
    first, second = as_measure(mu), as_measure(nu)
    if first.points.shape[1] != second.points.shape[1]:
        raise InputError(
            f"the measures are in different spaces, R^{first.points.shape[1]} and R^{second.points.shape[1]}"
        )
    return transport_cost(first.points, first.weights, second.points, second.weights)


def transport_cost(sources: Array, supply: Array, targets: Array, demand: Array) -> float:
    """Between finite points (n, d) and (m, d), with weights that sum to 1."""
    sources, supply = sources[supply > 0].astype(np.float64), supply[supply > 0]
    targets, demand = targets[demand > 0].astype(np.float64), demand[demand > 0]
    # By a power of two, which is exact, so that no square overflows or underflows.
    exponent = int(np.frexp(max(np.abs(sources).max(), np.abs(targets).max()))[1])
    sources, targets = np.ldexp(sources, -exponent), np.ldexp(targets, -exponent)
    if sources.shape[1] == 1:
        cost = _on_the_line(np.concatenate([sources, targets])[:, 0], np.concatenate([supply, -demand]))
    elif 1 in (len(sources), len(targets)):
        cost = float(supply * demand @ np.linalg.norm(sources - targets, axis=1))
    else:
        cost = _by_simplex(sources, supply, targets, demand)
    return float(np.ldexp(cost, exponent))


def _on_the_line(places: Array, masses: Array) -> float:
    """The area between the two distribution functions."""
    order = np.argsort(places)
    return float(np.abs(np.cumsum(masses[order])[:-1]) @ np.diff(places[order]))


def _by_simplex(sources: Array, supply: Array, targets: Array, demand: Array) -> float:
    pairs = len(sources) * len(targets)
    _check_room(len(sources), len(targets))
    from scipy.spatial.distance import cdist

    costs = cdist(sources, targets)
    largest = float(costs.max())
    if largest == 0:
        return 0.0
    costs /= largest  # the simplex's tolerances are absolute
    with _importing:
        emd = _solver()

    def solve() -> Any:
        return emd(supply, demand, costs, numItermax=_PIVOTS_PER_PAIR * pairs + 1, log=True, center_dual=False)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the result code says the same
        plan, log = solve() if pairs <= _QUICK_PAIRS else _interruptibly(solve)
    if log["result_code"] != _OPTIMAL:
        raise RunError("the transport solver didn't converge, so there is no exact W₁", hints=[str(log["warning"])])
    return largest * float(np.vdot(plan, costs))


def _check_room(count: int, other: int) -> None:
    title = f"an exact W₁ between {count:,} and {other:,} points has {count * other:,} pairs"
    hints = ["compare samples of a few thousand points, or project onto a line, where any number will do"]
    if count * other > MAX_PAIRS:
        raise RunError(f"{title}, and the limit is {MAX_PAIRS:,}", hints=hints)
    try:
        np.empty(count * other * _BYTES_PER_PAIR, np.uint8)  # the solver would abort the process, not raise
    except MemoryError:
        raise RunError(f"{title}, and there is not enough memory for them", hints=hints) from None


def _interruptibly(work: Callable[[], Any]) -> Any:
    """The solver polls nothing, so it gets a thread of its own. After Ctrl-C it finishes unobserved."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result()


@cache
def _solver() -> Any:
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
