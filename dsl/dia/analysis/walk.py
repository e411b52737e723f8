"""Carries bounds through the graph, from the incoming table to the result."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dia.analysis import bounds
from dia.analysis.bounds import ROW, TRANSPORT, Bound, opaque
from dia.analysis.entrywise import Quantity
from dia.analysis.flows import Flow
from dia.analysis.integrals import integral, joint, position
from dia.analysis.operations import primitive
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.errors import InputError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, CONTEXT, Kind, Loop, Node, bound, carrier_of, tokens
from dia_runtime.ir.pipeline import Stage
from dia_runtime.ir.size import Polynomial, terms
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered
from dia_runtime.values import Scope

_MOST_ATOMS = 8  # in a table, or a long chain would cost the square of its length
_MOST_UNROLLED = 200  # iterations; a loop that reads its counter may have ten times as many
_MUCH_WORK = 10_000  # nodes, after which only a loop that reads its counter is unrolled…
_MOST_WORK = 30_000  # …and a loop inside another is given infinite bounds
_NOTHING = Quantity(Bound((), {}))


class _Scope(dict[Node, Quantity]):
    """What is known inside one loop, or outside all. `steps` has the counters of the loops that are unrolled."""

    def __init__(self, walk: Walk, steps: Scope, outer: _Scope | None = None) -> None:
        super().__init__({ABSENT: _NOTHING, CONTEXT: _NOTHING})
        self.walk, self.steps, self.outer = walk, steps, outer

    def is_fixed(self, node: Node) -> bool:
        return node.free <= self.steps.keys() and node not in self.walk.unsized

    def __missing__(self, node: Node) -> Quantity:
        """A rule may look inside an operand that was computed outright, or outside the loop."""
        if self.is_fixed(node):
            return self.setdefault(node, Quantity(self.walk.fixed(node, self.steps)))
        assert self.outer is not None, node
        return self.outer[node]


class Walk:
    """What reads no state is computed outright, by the evaluator. `unsized` nodes depend on an unknown dimension."""

    def __init__(self, evaluator: Evaluator, stages: Sequence[Stage]) -> None:
        self.evaluator, self.stages, self.work = evaluator, stages, 0
        self.unsized: set[Node] = set()
        for node in ordered(stage.result for stage in stages):
            has_symbol = node.op in (ops.SIZE, ops.RANGE) or any(isinstance(size, Polynomial) for size in node.shape)
            if has_symbol or self.unsized.intersection(node.args):
                self.unsized.add(node)

    def result(self, radius: float, least: float) -> Bound:
        table = opaque(self.stages[0].incoming.shape, [], radius, {bounds.QUERY: 1.0}, ROW).beyond(least)
        for stage in self.stages:
            known = _Scope(self, {})
            known[stage.incoming] = Quantity(table)
            (table,) = self._bounds([stage.result], known)
        return table

    def _bounds(self, roots: Sequence[Node], known: _Scope) -> list[Bound]:
        def below(node: Node) -> Sequence[Node]:
            if node in known or known.is_fixed(node):
                return ()
            return _invariants(node) if node.op in (ops.LOOP, ops.ODE) else node.args

        for node in ordered(roots, below):
            if node not in known and not known.is_fixed(node):
                self.work += 1
                known[node] = self._of(node, known)
        return [known[root].bound for root in roots]

    def fixed(self, node: Node, steps: Scope) -> Bound:
        if node.kind is Kind.CARRIER:
            return _NOTHING.bound
        if node.kind is not Kind.TABLE:
            return bounds.exact(self.evaluator.evaluate([node], steps)[0][0])
        table, carrier = self.evaluator.evaluate([node, carrier_of(node)], steps)
        rows = table[0, carrier.weights[0] != 0]
        if not np.isfinite(rows).all():
            return opaque(node.shape, [], math.inf, {}, ROW)
        lengths = np.hypot.reduce(np.abs(rows), axis=1)
        row = opaque(node.shape, [], float(lengths.max()), {}, ROW)
        return row.within(float(rows.min()), float(rows.max())).beyond(float(lengths.min()))

    def _of(self, node: Node, known: _Scope) -> Quantity:
        if (
            node.op in (ops.EYE, ops.RANDOM, ops.LINSPACE, ops.RANGE, ops.PARAM, ops.POINTS, ops.MEMORY)
            and node in self.unsized
        ):
            if node.op is not ops.PARAM or node.attribute in self.evaluator.inputs or not node.args:
                raise InputError("this map's bounds depend on its dimension", hints=["give dimension=…"])
            return known[node.args[0]]
        if isinstance(node.op, Primitive):
            return primitive(node, known)
        if node.op in (ops.LOOP, ops.ODE):
            return Quantity(self._loop(node, known))
        parts = [known[argument].bound for argument in node.args]
        match node.op:
            case ops.TOKEN:
                return Quantity(parts[0])
            case ops.SIZE:
                factors = [factor for _, factor in terms(node.attribute)]
                least = float(sum(factors)) if min(factors) > 0 else -math.inf  # each symbol is at least 1
                return Quantity(opaque((), [], math.inf, {}).within(least, math.inf))
            case ops.POSITION:
                return Quantity(position(node.args[0], parts[0]))
            case ops.AT:
                return Quantity(parts[0].handed(ROW, node.args[1]))
            case ops.TABLE:
                table = parts[1].as_atom() if len(parts[1].terms) > _MOST_ATOMS else parts[1]
                return Quantity(table.handed(node.args[0], ROW))
            case ops.INTEGRAL:
                return Quantity(integral(node, known))
            case ops.JOINT:
                return Quantity(joint(node, known))
        anything = bounds.unknown(node.shape, parts)
        return Quantity(opaque(node.shape, parts, math.inf, anything.slopes, *[ROW] * (node.kind is Kind.TABLE)))

    def _loop(self, node: Node, known: _Scope) -> Bound:
        parts = Loop.of(node)
        outside = {invariant: known[invariant] for invariant in _invariants(node)}
        reads_step = any(parts.step in update.free for update in parts.updates)
        steps = {step: value for step, value in known.steps.items() if step is not parts.step}

        def updates(step: Bound, states: list[Bound]) -> list[Bound]:
            counter = {} if step.terms else {parts.step: np.array([step.value()])}
            inner = _Scope(self, steps | counter, known)
            inner.update(outside)
            inner.update(zip((parts.step, *parts.states), map(Quantity, (step, *states)), strict=True))
            return self._bounds(parts.updates, inner)

        def varied(state: Node) -> list[bounds.Owner]:
            return [ROW] if state.kind is Kind.TABLE else list(tokens(state))

        states = [known[initial].bound for initial in parts.initial]
        start, stop = known[parts.start].number, known[parts.stop].number
        if start is None or stop is None or (self.work > _MOST_WORK and known.outer is not None):
            slopes = {TRANSPORT: math.inf, **bounds.unknown((), [part.bound for part in outside.values()]).slopes}
            means = {bounds.Gap(gap.origin, bounds.MEAN): math.inf for gap in slopes}
            return opaque(node.shape, [], math.inf, slopes | means, *varied(parts.states[-1]))
        if node.op is ops.LOOP:
            start, stop = round(start), max(round(start), round(stop))
            if stop - start <= _MOST_UNROLLED * (10 if reads_step else self.work < _MUCH_WORK):
                for step in range(start, stop):
                    states = updates(bounds.exact(float(step)), states)
                    states = [state.as_atom() if len(state.terms) > _MOST_ATOMS else state for state in states]
                return states[-1]
        states = [
            opaque(state.shape, [], first.radius, first.slopes, *varied(state)).beyond(first.least)
            for state, first in zip(parts.states, states, strict=True)
        ]
        return Flow(updates, node.op is ops.ODE, reads_step, start, stop).carried(states)[-1]


def _invariants(loop: Node) -> list[Node]:
    """The largest parts of a loop that vary over none of its own variables, nor those of a loop inside it."""

    def is_inside(node: Node) -> bool:
        return any(variable.op in (ops.STEP, ops.STATE) for variable in node.free - loop.free)

    roots = loop.args[len(bound(loop)) :]
    nodes = ordered(roots, lambda node: node.args if is_inside(node) and not node.op.variable else ())
    return [node for node in nodes if not is_inside(node)]
