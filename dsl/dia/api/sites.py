"""Expressions in a point `x` as well as in the frame's `μ`: a picture's view, its colour and its field.

Each is evaluated at sites, which may be some of the tokens, the queries, a memory or a grid. A map or a function of one
parameter stands for its value at x.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import attrs
import numpy as np

from dia.api.observables import Faults, Framewise, as_numbers, at_a_frame
from dia.check import maps
from dia.check.recipes import Term
from dia.check.statements import Elaborator
from dia.check.values import MapValue, MeasureValue, Operand, Value, takes_one
from dia_runtime.arrays import Floats
from dia_runtime.errors import Label, RunError
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import DEPTH, SITES, Node
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.size import known
from dia_runtime.ir.walk import ordered
from dia_runtime.run.faults import BAD_CLOUD
from dia_runtime.run.frame import Frame
from dia_runtime.state import Measure, State
from dia_runtime.values import Carrier


@attrs.frozen
class Role:
    """`own` are the site's names that hide the model's. A value has one of the `lengths`, if there are any."""

    what: str
    wanted: str
    own: tuple[str, ...]
    lengths: tuple[int, ...]


VIEW = Role("a view", "a map, or a measure", (), ())
COLOUR = Role("a colour", "a number", ("x", "s"), (1,))
FIELD = Role("a field", "a number or a vector in R^2", ("x",), (1, 2))


def _nodes(role: Role, elaborator: Elaborator, term: Term, width: int, site_width: int) -> tuple[Node, ...]:
    """A table with a row for each site; or, for a view that is a measure, its table and its carrier."""
    token, span = build.token(SITES), term.expression.span
    point, position = build.at(build.incoming(site_width, SITES), token), build.position(token)
    names: dict[str, Value] = {"x": point, "s": position, "depth": DEPTH}
    value = at_a_frame(elaborator, term, width, names, {name: names[name] for name in role.own}).value
    if isinstance(value, MeasureValue) and role is VIEW and token not in value.free:
        rows = value.settled()
        return rows.read(), rows.carrier
    if isinstance(value, MapValue):
        value = maps.apply(elaborator, value, maps.placeholder(elaborator, width, frozenset()), point, position, span)
    elif takes_one(value):
        value = elaborator.call(Operand(value, span), [Operand(point, span)], {}, span)
    node = as_numbers(elaborator, Operand(value, span), role.what)
    shape = elaborator.solver.shape(node)
    if not isinstance(shape[0] if shape else 1, int) and elaborator.uncounted:
        raise elaborator.error(f"the length of {role.what} can't change from frame to frame", span)
    is_constant = role is VIEW and token not in node.free  # a slip for a measure, such as mean(μ)
    if is_constant or len(shape) > 1 or (role.lengths and (shape or (1,))[0] not in role.lengths):
        raise elaborator.error(f"{role.what} must be {role.wanted}", elaborator.label(Operand(value, span)))
    if role is FIELD and position in ordered([node]):
        raise elaborator.error("a field can't read a position", Label(span, "reads one, and the plane has none"))
    return (build.table(token, node if shape else build.apply(ops.RESHAPE, node, shape=(1,))),)


class AtSites(Framewise):
    def __init__(self, term: Term, role: Role, settings: Settings, start: State) -> None:
        super().__init__(term, partial(_nodes, role), settings, start)

    def length(self, width: int, site_width: int) -> int | None:
        """Of a value, where the context and the sites have those widths."""
        compiled = self.compiled(width, site_width)
        return None if compiled is None else known(compiled.roots[0].shape)[0]

    def is_measure(self, width: int) -> bool:
        compiled = self.compiled(width, width)
        return compiled is not None and len(compiled.roots) > 1

    def at(self, frame: Frame, points: Floats, positions: Floats, tokens: Sequence[int] | Array = ()) -> Floats | None:
        """A row for each point. The first are those `tokens`, at which a fault is raised; elsewhere it is a NaN."""

        def fault_in(table: Array) -> tuple[str, int] | None:
            faulty = np.flatnonzero(~np.isfinite(table[0, : len(tokens)]).all(axis=1))
            return (f"this, at token {tokens[faulty[0]]},", int(faulty[0])) if len(faulty) else None

        return self._table(frame, points, positions, fault_in)

    def over(self, frame: Frame, grid: Floats) -> Floats | None:
        """A row for each point of a grid. Some may be NaN, as at a pole, but not all."""

        def fault_in(table: Array) -> tuple[str, int] | None:
            return None if np.isfinite(table[0]).all(axis=1).any() else ("this", 0)

        return self._table(frame, grid, np.zeros(len(grid)), fault_in)

    def _table(self, frame: Frame, points: Floats, positions: Floats, fault_in: Faults) -> Floats | None:
        context, count = frame.state.context.points, len(points)
        given = {
            SITES: Carrier(np.full((1, count), 1 / count), positions[None]),
            build.incoming(points.shape[1], SITES): np.ascontiguousarray(points[None], context.dtype),
        }
        found = self.computed(frame, (context.shape[1], points.shape[1]), given, fault_in)
        return None if found is None else np.where(np.isfinite(found[0][0]), found[0][0], np.nan).astype(np.float64)

    def measure(self, frame: Frame) -> Measure | None:
        """Of a view that `is_measure`."""

        def fault_in(table: Array, carrier: Carrier) -> tuple[str, int] | None:
            if not np.isfinite(carrier.weights).all():
                raise RunError(BAD_CLOUD, [Label(self.term.expression.span)], [f"at step {frame.step}"])
            faulty = np.flatnonzero(carrier.faulty(table)[0])
            return (f"token {faulty[0]}", int(faulty[0])) if len(faulty) else None

        found = self.computed(frame, frame.state.context.points.shape[1:] * 2, {}, fault_in)
        if found is None:
            return None
        table, carrier = found
        return Measure(np.where(np.isfinite(table[0]), table[0], 0), carrier.weights[0], carrier.positions[0])
