"""Solves the equations of one step of Radau's method, for one group of rows.

Each step is the first of a new solver of SciPy's, whose unknown is the gap between the path and a guessed cubic. The
method is exact on cubics, so the guess changes nothing but where Newton's iteration starts.

SciPy iterates with one Jacobian for the whole step. Where the fast directions turn by an angle θ in a step h, as on a
sphere, that would fail once h·λ·θ² passes 1, for the fastest rate λ. So in a long step the velocity is taken at the
nearest point where the fast coordinates are at rest, and the way back from there is answered by that same Jacobian.
The two points meet as the iteration converges.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np
from scipy import linalg, sparse
from scipy.integrate import Radau
from scipy.sparse.linalg import splu

from dia_runtime.ir.array_forms import Array
from dia_runtime.ode.cubic import NODES, Cubic
from dia_runtime.ode.jacobian import Jacobian
from dia_runtime.ode.step import Velocity

# SciPy ends Newton's iteration at √rtol times its tolerance for the step. With no other rtol is that share smaller.
_RTOL = 2e-10
_CONVERGED, _NEGLIGIBLE = 0.3, 0.003  # in units
_FAST = 1e4  # a rate, in units of the step's
_SETTLING_ROUNDS, _ROUNDING = 5, 2e-15

Solver: TypeAlias = Callable[[Array], Array]


class Unsolved(Exception):
    """The step is too long for Newton's iteration, or for SciPy's own estimate of its error."""


@attrs.define(eq=False)
class Equations:
    """For the `jacobian`'s group, in a time that runs from 0 to 1. The other rows keep to the `guess`.

    A gap is flat, and counted in the `unit` (blocks, coordinates): the error that is allowed. One within the `blur` may
    be only rounding.
    """

    velocity: Velocity
    jacobian: Jacobian
    fraction: float
    size: float
    start: Array
    guess: Cubic
    unit: Array
    blur: Array
    iterations: int = 0

    def solved(self) -> Cubic:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", linalg.LinAlgWarning)
            try:
                gaps = self._gaps()
            except (ValueError, RuntimeError):  # of a matrix that is singular, or numbers that aren't finite
                raise Unsolved from None
        terms = Cubic.through(gaps.reshape(4, *self.unit.shape) * self.unit).terms
        return Cubic(self.guess.terms + self.jacobian.group.placed(terms, np.zeros(self.start.shape)))

    def _gaps(self) -> Array:
        """At the nodes."""
        blocks = self.jacobian.over(self.size) * (self.unit[:, None] / self.unit[..., None])
        matrix, calls = _joined(blocks), 0
        is_long = self.jacobian.rate * np.abs(self._length).max() > 10 * _FAST
        damped = _solver(_FAST * np.eye(blocks.shape[-1]) - blocks) if is_long else None
        seen: dict[int, tuple[Array, Array]] = {}

        def gap_slope(s: float | np.number[Any], gap: Array) -> Array:
            nonlocal calls
            node = int(np.abs(NODES - s).argmin())
            if abs(NODES[node] - s) > 1e-9:  # SciPy has begun to try shorter steps
                raise Unsolved
            # SciPy takes corrections that don't shrink for a failure, even if they are only rounding. So those are
            # answered as the Jacobian predicts.
            if node in seen and (np.abs(gap - seen[node][0]) <= self.blur + _NEGLIGIBLE).all():
                return seen[node][1] + matrix @ (gap - seen[node][0])
            near, slope = self._settled(node, gap, damped) if damped else (gap, self._slope(node, gap))
            seen[node], calls = (gap.copy(), slope + matrix @ (gap - near)), calls + 1
            return seen[node][1]

        tolerances = {"rtol": _RTOL, "atol": _CONVERGED / _RTOL**0.5}
        solver = Radau(gap_slope, 0, np.zeros(self.unit.size), 1, first_step=1, jac=matrix, **tolerances)
        solver.step()
        if solver.status != "finished":
            raise Unsolved
        self.iterations = (calls - 1) // 3
        gaps = solver.dense_output()(NODES).T
        if damped:  # or the next Jacobian would be taken beside the path
            gaps[-1] = self._settled(-1, gaps[-1], damped, Cubic.through(gaps).slope(1))[0]
        return gaps

    def _settled(self, node: int, gap: Array, damped: Solver, wanted: Array = 0.0) -> tuple[Array, Array]:
        """A gap nearby at which the fast coordinates have the `wanted` slope, and its whole slope."""
        slope = self._slope(node, gap)
        rounding = _ROUNDING * (np.abs(self.jacobian.group.taken(self._guessed[0][node])) / self.unit).ravel()
        for _ in range(_SETTLING_ROUNDS):
            push = damped(slope - wanted)
            push -= _FAST * damped(push)  # what is left is in the fast directions
            if (np.abs(push) <= rounding).all():
                break
            gap = gap + push
            slope = self._slope(node, gap)
        return gap, slope

    @functools.cached_property
    def _length(self) -> Array:
        return self.size * self.jacobian.system.span[:, None, None]

    @functools.cached_property
    def _guessed(self) -> tuple[Array, Array]:
        return self.start + self.guess.at(NODES), self.guess.slope(NODES)

    def _slope(self, node: int, gap: Array) -> Array:
        group, (places, slopes) = self.jacobian.group, self._guessed
        points = group.placed(group.taken(places[node]) + self.unit * gap.reshape(self.unit.shape), places[node])
        slope = self._length * self.velocity(self.fraction + NODES[node] * self.size, points) - slopes[node]
        return (group.taken(slope) / self.unit).ravel()


def _joined(matrices: Array) -> Array:
    """The matrix with these blocks on its diagonal: sparse, if there are several."""
    places = np.arange(len(matrices) + 1)
    return matrices[0] if len(matrices) == 1 else sparse.bsr_matrix((matrices, places[:-1], places)).tocsc()


def _solver(matrices: Array) -> Solver:
    if len(matrices) > 1:
        return splu(_joined(matrices)).solve
    return functools.partial(linalg.lu_solve, linalg.lu_factor(matrices[0]), check_finite=False)
