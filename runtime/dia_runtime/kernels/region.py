"""A region: the part of a graph that one kernel computes, with what it takes from outside and what it costs."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, TypeAlias

from dia_runtime.arrays import Floats
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, has_block, is_pairwise, needs
from dia_runtime.ir.cost import operations
from dia_runtime.ir.node import ABSENT, Kind, Loop, Node, Precision, Reduction, bound, carrier_of, number_of, value_of
from dia_runtime.ir.plan import Plan, is_moment, is_separable, plan_of
from dia_runtime.ir.size import known
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.reasons import Reason, reasons_of
from dia_runtime.kernels.support import row_carriers, within
from dia_runtime.kernels.symmetry import parity
from dia_runtime.values import Scope

_Repeats: TypeAlias = tuple[tuple[tuple[Node, Node], ...], bool, Node | None]
"""How often something is computed: in the loops with these ends, whether for each row, and for each token of what."""


def is_literal(node: Node) -> bool:
    """Whether it is written into the kernel."""
    return node is ABSENT or number_of(node) is not None


def has_rows(node: Node) -> bool:
    return node.depth > 0 or node.kind is Kind.TABLE


LEAST_TOKENS, LEAST_ROWS = 2000, 1000  # with fewer, sorting costs more than skipping pairs can gain


class Skipping(Enum):
    """What a kernel does about the pairs that can't count. Skipping them takes longer to compile."""

    NEVER = auto()
    PROBES = auto()  # it visits them, but leaves if skipping may gain, to be run again as the next
    CHOOSES = auto()
    ALWAYS = auto()  # for tests


class Variant(NamedTuple):
    """What else a kernel is made for: float32, equal weights, and `mutual` means, which need all rows to be tokens."""

    single: bool
    even: bool
    mutual: bool
    skipping: Skipping = Skipping.NEVER


class Port(NamedTuple):
    """An input or an output. If it has rows, they are those of the carrier in `source`, or else the region's."""

    shape: tuple[int, ...]
    is_run: bool
    has_rows: bool
    source: Node | None


class Region:
    """Computes `roots` from those of the `given` nodes that it needs. Regions of one `signature` share kernels.

    With `observables`, which may be none, the one root is the loop of a stage. Then each step is checked for
    faults, and the observables are computed from the loop's state after some of them. What they need
    besides is `taken` as given.
    """

    def __init__(self, roots: Sequence[Node], given: Collection[Node], observables: Sequence[Node] | None = None):
        self.roots, self.is_stage, self.observables = tuple(roots), observables is not None, tuple(observables or ())
        self.observing = varying_with(self.observables, bound(roots[0]))
        self.taken = _beneath(self.observables, self.observing, bound(roots[0]))
        given = {*given, *self.taken}
        order = ordered([*roots, *self.taken], lambda node: () if node in given else needs(node))
        self.nodes = tuple(node for node in order if node not in given and not is_literal(node))
        self.carrier = next(iter(row_carriers([*self.nodes, *self.observing])), None)

        outside = [node for node in order if node in given and not is_literal(node)]
        outside += [self.carrier] if self.carrier and self.carrier in given else []
        self.arrays = tuple(node for node in outside if node.kind not in (Kind.TOKEN, Kind.CARRIER))
        # Each carrier, and the node in whose value it is found.
        self.carriers = {carrier_of(node): node for node in outside if node.kind in (Kind.TOKEN, Kind.CARRIER)}
        self.separable = [n for n in within([*self.nodes, *self.observing]) if is_moment(n) or is_separable(n)]
        self.inputs = [self._port(node) for node in self.arrays]
        self.outputs = [self._port(node) for node in (*self.roots, *self.observables)]
        self.by_row = [node for node in self.arrays if has_rows(node) and self._port(node).source is None]

        self.parities: dict[Node, int] = {}
        self.array_calls: Counter[_Repeats] = Counter()
        self.operations: Counter[_Repeats] = Counter()
        self.phases: Counter[_Repeats] = Counter()  # about how often threads must meet
        self.signature = self._signature()
        # A weight that is flushed to zero would leave its token out.
        plans = [plan_of(node) for node in within([*self.nodes, *self.observing]) if node.op is ops.INTEGRAL]
        self.may_flush = all(plan.parts.weight is ABSENT or _shows_an_empty_sum(plan) for plan in plans)

    @cached_property
    def reasons(self) -> dict[Node, list[Reason]]:
        """For each integral that can skip pairs."""
        integrals = filter(is_pairwise, within([*self.nodes, *self.observing]))
        return {node: reasons for node in integrals if (reasons := reasons_of(plan_of(node)))}

    def _port(self, node: Node) -> Port:
        source = self.carriers.get(carrier_of(node)) if node.kind is Kind.TABLE else None
        return Port(known(node.shape), node.precision is Precision.RUN, has_rows(node), source)

    def _signature(self) -> bytes:
        lines: list[object] = [
            type(self).__name__,
            self.is_stage,
            [carrier is self.carrier for carrier in self.carriers],
        ]
        names: dict[Node, object] = {carrier: ("carrier", k) for k, carrier in enumerate(self.carriers)}
        for k, node in enumerate(self.arrays):
            names[node] = "input", k
            lines.append((node.shape, node.kind.value, int(node.precision), node.depth, node.op is ops.POSITION))
        self._describe(self.nodes, names, lines, ((), False, None))
        lines.append([self._name(root, names) for root in self.roots])
        if self.observables:
            loop = Loop.of(self.roots[0])
            names.update({variable: variable.op for variable in bound(self.roots[0])})
            self._describe(self.observing, names, lines, (((loop.start, loop.stop),), False, None))
            lines.append([self._name(root, names) for root in self.observables])
        return hashlib.blake2b(repr(lines).encode()).digest()

    @staticmethod
    def _name(node: Node, names: dict[Node, object]) -> object:
        if node.kind is Kind.TOKEN:
            return node.attribute, names.get(node.args[0])
        return (node.attribute, node.kind.value) if is_literal(node) else names[node]

    def _describe(self, nodes: Iterable[Node], names: dict[Node, object], lines: list[object], how: _Repeats) -> None:
        """Adds a line for each node, and counts its work."""
        for node in nodes:
            loops, by_row, paired = how
            by_row = by_row or has_rows(node) or node.op is ops.INTEGRAL
            paired = carrier_of(node) if is_pairwise(node) else paired
            inner = names
            if has_block(node):
                inner = names | {
                    variable: (len(lines), variable.op, variable.shape, variable.kind.value, int(variable.precision))
                    for variable in bound(node)
                }
                ends = ((Loop.of(node).start, Loop.of(node).stop),) if node.op is ops.LOOP else ()
                self._describe(block_of(node).inner, inner, lines, (loops + ends, node.depth > 0, paired))
            arguments = [self._name(argument, inner) for argument in node.args]
            lines.append((node.op, node.shape, node.attribute, int(node.precision), node.depth, arguments))
            if sign := parity(node):  # it may hang on how two inputs are related
                self.parities[node] = sign
                lines.append(sign)
            names[node] = len(lines)
            is_integral = node.op is ops.INTEGRAL
            self.array_calls[loops, False, None] += 20 if is_integral else 1
            self.phases[loops, False, None] += is_integral or node.op is ops.TABLE
            self.operations[loops, by_row, paired] += (
                math.prod(known(node.shape)) + 16 if is_integral else 0 if has_block(node) else operations(node)
            )

    def total(self, counts: Counter[_Repeats], scope: Scope, rows: int) -> float:
        """One of the region's counts, for one member of a batch."""
        total = 0.0
        for (loops, by_row, paired), count in counts.items():
            term = float(count * rows if by_row else count)
            for start, stop in loops:
                steps = float(_end(stop, scope).max() - _end(start, scope).min())
                term *= max(0, steps)
            total += term if paired is None else term * scope[self.carriers[paired]].count
        return total


def _shows_an_empty_sum(plan: Plan) -> bool:
    """Whether its result is NaN, and so is done again, where no token or none of any weight is left."""
    return plan.parts.otherwise is ABSENT and plan.reduction is Reduction.MEAN


def _end(node: Node, scope: Scope) -> Floats:
    return value_of(node) if node.op is ops.CONSTANT else scope[node]


def _beneath(roots: Sequence[Node], nodes: Sequence[Node], variables: Collection[Node]) -> list[Node]:
    needed = dict.fromkeys([*roots, *[other for node in nodes for other in needs(node)]])
    return [node for node in needed if node.free.isdisjoint(variables)]


def varying_with(roots: Sequence[Node], variables: Collection[Node]) -> tuple[Node, ...]:
    """In running order, what the roots need that varies over the variables."""
    order = ordered(roots, lambda node: () if node.free.isdisjoint(variables) else needs(node))
    return tuple(node for node in order if not node.free.isdisjoint(variables) and node not in variables)
