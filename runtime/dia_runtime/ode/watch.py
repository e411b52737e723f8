"""Finds the steps that may have passed over something, such as a collision or a pulse, between their samples.

The error estimate sees the velocity at a few depths. What it can miss is where a guard (see `guards.py`) goes to its
feature and back, or where one guard opens a window and another shuts it. Guards are tame where the velocity isn't: two
spheres feel nothing until they touch, but their distance falls all along. So each guard's value and slope are taken at
both ends of a step. The step is too long if, for some token or pair,

- a guard's slopes differ from its chord by enough to have taken it to its feature,
- more than one switch is crossed, or
- a smooth turn is crossed in one stride.

The test is itself a graph, so that its pairwise part runs on kernels.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from typing import NamedTuple

import attrs
import numpy as np

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import Loop, Node, Reduction, level, make, tokens
from dia_runtime.ir.order import Order, running_order
from dia_runtime.ir.traits import Primitive
from dia_runtime.ode.guards import Around, Feature, Guard, guards_of
from dia_runtime.ode.step import Stride
from dia_runtime.ode.system import System
from dia_runtime.ode.tolerance import Tolerance

_BEND_WIDTH = 8.0  # exp, tanh and erf have all but reached their limits this far from 0
_LARGEST = 1e3


class Watch:
    def __init__(self, system: System, tolerance: Tolerance) -> None:
        self.system, self.tolerance = system, tolerance
        if system.node not in _tests:
            _tests[system.node] = _Test(system.node)
        self._test = _tests[system.node]

    def excess(self, step: Stride, noise: Array) -> Array:
        """For each row (batch, rows), 1 or more if the step is too long. `noise` is the rounding in its end."""
        is_resolved = step.size > 16 * self.system.resolution(step.fraction)[..., 0]
        return self._largest(self._test.excesses, step, noise) * is_resolved

    def may_jump(self, step: Stride) -> Array:
        """For each row, whether its velocity has cause to jump in the step."""
        return self._largest(self._test.jumps, step, self.tolerance.noise(step)) >= 1

    def _largest(self, graph: _Graph, step: Stride, noise: Array) -> Array:
        system, test, tolerance = self.system, self._test, self.tolerance
        excess = np.zeros(system.lost.shape)
        if not graph.roots:
            return excess
        resolution = system.resolution(step.fraction)
        # Slopes are differences over this share of the step.
        share = np.clip(16 * resolution / step.size, tolerance.rounding**0.25, 1 / 8)
        inward = share * step.length
        blur = (
            100 * (tolerance.floor(step) + noise)
            + 1e-5 * step.move
            + 32 * tolerance.rounding / share * np.abs(step.start)
        )
        start, end = system.depth(step.fraction), system.depth(step.fraction + step.size)
        samples = [
            (start, step.start),
            (start + inward[:, 0, 0], step.start + inward * step.first_slope),
            (end - inward[:, 0, 0], step.end - inward * step.last_slope),
            (end, step.end),
            (start + (resolution[:, 0, 0] + 1e-5 * step.size) * system.span, step.start + blur * tolerance.jitter()),
        ]
        scope = {**system.scope, test.share: share[:, 0, 0]}
        for variables, (depth, points) in zip(test.samples, samples, strict=True):
            scope.update(zip(variables.values(), (np.array(depth), *system.states(points)), strict=True))
        system.evaluator.follow(graph.order, scope)
        for root in graph.roots:
            excess = np.maximum(excess, system.by_row(root, scope[root]))
        return np.where(system.idle | system.lost, 0, excess)


@attrs.frozen
class _Term:
    """A node, with the operators that make the formulas below readable."""

    node: Node

    def apply(self, op: Primitive, *others: _Term | float) -> _Term:
        operands = [other.node if isinstance(other, _Term) else build.constant(other) for other in others]
        return _Term(build.apply(op, self.node, *operands))

    def __add__(self, other: _Term | float) -> _Term:
        return self.apply(ops.ADD, other)

    def __sub__(self, other: _Term | float) -> _Term:
        return self.apply(ops.SUBTRACT, other)

    def __mul__(self, other: _Term | float) -> _Term:
        return self.apply(ops.MULTIPLY, other)

    def __truediv__(self, other: _Term | float) -> _Term:
        return self.apply(ops.DIVIDE, other)

    def __abs__(self) -> _Term:
        return self.apply(ops.ABS)

    def larger(self, other: _Term) -> _Term:
        return self.apply(ops.MAXIMUM, other)

    def smaller(self, other: _Term | float) -> _Term:
        return self.apply(ops.MINIMUM, other)

    def floor(self) -> _Term:
        return self.apply(ops.FLOOR)

    def exceeds(self, other: _Term | float) -> _Term:
        """1 or 0."""
        return self.apply(ops.LESS_EQUAL, other).apply(ops.SELECT, 0, 1)

    def bounded(self) -> _Term:
        """Finite. A guard that has no value, as in a branch that isn't taken, gives 0."""
        return self.smaller(_LARGEST).apply(ops.OR_ZERO)


class _Samples(NamedTuple):
    """A guard at the start, a little after it, a little before the end, and at the end.

    `blurred` is at the start too, with the points moved by their uncertainty. A smaller change than that is noise.
    """

    start: _Term
    after: _Term
    before: _Term
    end: _Term
    blurred: _Term


class _Verdict(NamedTuple):
    """On one guard. Only a switch has `crossings`, and they are `sure` where they are more than noise."""

    excess: _Term
    crossings: _Term | None = None
    sure: _Term | None = None


class _Graph(NamedTuple):
    roots: list[Node]
    order: Order


class _Test:
    """Graphs in terms of `share` and of the `samples`, which are copies of the ode's depth and states."""

    def __init__(self, ode: Node) -> None:
        parts, slots = Loop.of(ode), itertools.count(2)
        self.share = _copy(parts.step, next(slots))
        self.samples = [
            {variable: _copy(variable, next(slots)) for variable in (parts.step, *parts.states)}
            for _ in _Samples._fields
        ]
        excess_roots, crossing_roots = [], []
        found = guards_of(ode)
        verdicts = {guard: self._judged(guard) for guards in found.values() for guard in guards}
        for around, guards in found.items():
            # A window may open on one token's switch, or on the depth's, and shut on a pair's.
            near = [guard for outer, more in found.items() if outer == around[: len(outer)] for guard in more]
            for varied in dict.fromkeys(tokens(guard.value) for guard in guards):
                own = [verdicts[guard] for guard in guards if tokens(guard.value) == varied]
                excesses = [verdict.excess for verdict in own]
                if crossings := [verdict.crossings for verdict in own if verdict.crossings]:
                    crossing_roots.append(_over_pairs(crossings, around))
                    counts = [verdicts[guard].sure for guard in near if tokens(guard.value) <= varied]
                    excesses += _windows([count for count in counts if count], by_entry=bool(varied))
                excess_roots.append(_over_pairs(excesses, around))
        given = {*block_of(ode).captures, self.share, *[copy for sample in self.samples for copy in sample.values()]}
        self.excesses, self.jumps = (
            _Graph(roots, running_order(roots, given)) for roots in (excess_roots, excess_roots + crossing_roots)
        )

    def _judged(self, guard: Guard) -> _Verdict:
        g, share = self._sampled(guard.value), _Term(self.share)
        first, last = (g.after - g.start) / share, (g.end - g.before) / share
        noise = abs(g.blurred - g.start)
        if guard.feature is Feature.POLE:  # the slopes of its logarithm, for which a change of 1 is large
            first, last = first / g.start, last / g.end
            return _Verdict((abs(last - first) / ((abs(first) + abs(last)) / 8 + noise / abs(g.start) + 2)).bounded())
        chord = g.end - g.start
        stride, bend = abs(chord), abs(first - chord).larger(abs(last - chord))
        if guard.feature is Feature.STAIRS:
            start, end = (abs(value - (value + 0.5).floor()) for value in (g.start, g.end))
            crossings = abs(g.end.floor() - g.start.floor())
        else:
            start, end = abs(g.start), abs(g.end)
            crossings = abs(g.end.apply(ops.SIGN) - g.start.apply(ops.SIGN)).smaller(1)
        room = stride.larger(start.smaller(end)) / 2 + noise
        if guard.feature is Feature.BEND:
            leap = crossings * stride / (noise + _BEND_WIDTH)
            return _Verdict((bend / (room + _BEND_WIDTH / 2)).larger(leap).bounded())
        excess = (bend / room).bounded()
        if guard.feature is Feature.STAIRS:  # so that the steps settle at one stair each
            excess = excess.larger((stride / (noise + 1)).bounded())
        return _Verdict(excess, crossings.bounded(), (crossings * stride.exceeds(noise)).bounded())

    def _sampled(self, value: Node) -> _Samples:
        *plain, blurred = (build.substitute(value, sample) for sample in self.samples)
        sharp = dict(zip(self.samples[-1].values(), self.samples[0].values(), strict=True))

        def one_sided(node: Node) -> Node:
            """Only the first token of a pair is blurred, or the two blurs could cancel."""
            return build.substitute(node, sharp) if node.op is ops.AT and level(node.args[1]) else node

        return _Samples(*map(_Term, (*plain, *build.rewrite([blurred], one_sided))))


_tests: weakref.WeakKeyDictionary[Node, _Test] = weakref.WeakKeyDictionary()


def _copy(variable: Node, slot: int) -> Node:
    attribute = (level(variable), slot, int(variable.precision))
    return make(ops.STATE, variable.args, variable.shape, attribute, variable.kind)


def _windows(crossings: list[_Term], by_entry: bool) -> list[_Term]:
    """Excesses that reach 1 with the second crossing.

    `by_entry` counts the entries of an array apart, so that the units of a wide layer needn't take turns.
    """
    counts = [count if by_entry or not count.node.shape else count.apply(ops.SUM) for count in crossings]
    return [
        functools.reduce(_Term.__add__, [count for count in counts if count.node.shape in (shape, ())]) - 1
        for shape in dict.fromkeys(count.node.shape for count in counts)
    ]


def _over_pairs(terms: list[_Term], around: Around) -> Node:
    """The largest entry of the terms, over all the tokens that they are integrated over."""
    node = functools.reduce(_Term.larger, [term.apply(ops.LARGEST) if term.node.shape else term for term in terms]).node
    for token, horizon in reversed(around):
        node = build.integral(Reduction.MAX, token, node, horizon, otherwise=build.constant(0))
    return node
