"""Reverse mode: one sweep from the root to the inputs, with a sweep of its own inside each integral.

What an integral takes from outside gets the average of its cotangents, under the integral's clauses. A table that it
reads gets a row for each token, which the integrals around it then average: that is the transposed integral.

Where the root varies over no token, all that varies over token 0 shares the outermost sweep, as it shares its work
when it runs. So a chain of layers is gone through once. Otherwise each query has its own cotangent, and tables are
inlined.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dia_runtime.derivatives.cotangents import Cotangent, Sweep, guarded, is_positive, pulled, total
from dia_runtime.derivatives.dependence import Active, smoother
from dia_runtime.derivatives.integrals import Average, averages, even, is_empty
from dia_runtime.derivatives.tangents import forward, xp
from dia_runtime.derivatives.terms import Term, by_entries, hole_like, zeros_like
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Kind, Loop, Node, Reduction, bound, carrier_of, make, tokens
from dia_runtime.ir.pullbacks import NoDerivative
from dia_runtime.ir.size import entries
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered

_Passed = tuple[Node, Cotangent]
_ROW_LEVEL = 1000  # above every real one
_TABLES = (Kind.TABLE, Kind.CARRIER)


def reverse(root: Node, cotangent: Node, inputs: Sequence[Node]) -> list[Node]:
    """The inputs' cotangents, given the root's. Where that is select(c, …, 0), the root is unused unless c holds."""
    seed = build.at(cotangent, build.token(carrier_of(root))) if root.kind is Kind.TABLE else cotangent
    g = _by_row(guarded(Term(seed)), build.token(carrier_of(root))) if root.kind is Kind.TABLE else guarded(Term(seed))
    found: dict[Node, list[Cotangent]] = {node: [] for node in inputs}
    for node, share in _Reverse(Active(inputs), not (root.depth or cotangent.depth)).swept([(root, g)], None):
        found[node].append(share)
    results = []
    for node in inputs:
        value = total(found[node]).cut.node if found[node] else None
        results.append(
            zeros_like(node) if not value else build.table(_row(node), value) if node.kind in _TABLES else value
        )
    return results


def _row(table: Node) -> Node:
    """The token that a table's cotangent varies over."""
    return build.token(carrier_of(table), _ROW_LEVEL)


def _moved(g: Cotangent, old: Node, new: Node) -> Cotangent:
    value, used = (Term(build.substitute(part.node, {old: new})) for part in (g.value, g.used))
    return Cotangent(value, used, g.is_cut)


def _by_row(g: Cotangent, token: Node) -> Cotangent:
    return _moved(_tabulated(g, token), token, _row(token))


def _tabulated(g: Cotangent, token: Node) -> Cotangent:
    """With what belongs to token 0 alone read from tables, or renaming the token would copy every layer before it."""

    def below(node: Node) -> tuple[Node, ...]:
        return node.args * (token in node.free and not is_term(node) and not node.op.variable)

    def is_term(node: Node) -> bool:
        return node.kind is Kind.ARRAY and node.depth == 1 and token in node.free and node.op is not ops.POSITION

    done: dict[Node, Node] = {}
    for node in ordered([g.value.node, g.used.node], below):
        if is_term(node):
            done[node] = make(ops.AT, (build.table(token, node), token), node.shape)
        else:
            done[node] = build.rebuild(node, [done[x] for x in node.args]) if below(node) else node
    return Cotangent(Term(done[g.value.node]), Term(done[g.used.node]), g.is_cut)


def _averaged(g: Cotangent, average: Average) -> Cotangent:
    token = average.parts.token
    if max(g.value.node.depth, g.used.node.depth) > _ROW_LEVEL:
        g = _tabulated(g, token)
    if token not in g.used.node.free and average.parts.otherwise is ABSENT:
        return Cotangent(average.of(g.value), g.used, g.is_cut)
    return Cotangent(average.of(g.cut), is_positive(average.of(g.uses)), True)


def _times(g: Cotangent, slope: Term, operand: Node) -> Cotangent:
    """The cotangent of an operand whose change, times the slope, is the result's."""
    if slope.number == 1:
        return g.fitted(operand.shape)
    if g.value.shape and not operand.shape and not g.used.shape:
        return Cotangent(xp.inner(g.value, slope), g.used)
    return Cotangent(g.value * slope, g.used).fitted(operand.shape)


class _Reverse:
    def __init__(self, active: Active, is_shared: bool) -> None:
        self.active, self.is_shared = active, is_shared
        self.heights: dict[Node, int] = {}

    def swept(self, seeds: Sequence[tuple[Node, Cotangent]], average: Average | None) -> Iterator[_Passed]:
        """The cotangents that leave: those of the inputs or, inside an integral, of what it reads from outside."""
        sweep = Sweep(self.heights)
        for node, g in seeds:
            if node in self.active:
                sweep.add(node, g)
        for node, g in sweep:
            if (average is None and node in self.active.inputs) or (
                average is not None and average.parts.token not in node.free
            ):
                yield node, g
            elif average is not None and (table := self._table_of(node, average)) is not None:
                counts, density = average.density()
                weighted = Cotangent(density * g.value, g.used).where(counts)
                yield make(ops.AT, (table, _row(table))), _by_row(weighted, average.parts.token)
            else:
                for operand, share in self._passed(node, g, average is None and self.is_shared):
                    sweep.add(operand, share)

    def _table_of(self, node: Node, average: Average) -> Node | None:
        """The table that the node is a row of, if its cotangent is to leave the integral that way."""
        token = average.parts.token
        if node.op is ops.AT and node.args[1] is token and not self._can_inline(node.args[0]):
            return node.args[0]
        is_worth_it = self.is_shared and average.choosing is None and tokens(node) == {token}
        return build.table(token, node) if is_worth_it else None

    def _can_inline(self, table: Node) -> bool:
        return table.op is ops.TABLE and table not in self.active.inputs

    def _passed(self, node: Node, g: Cotangent, is_shared: bool) -> Iterator[_Passed]:
        if node.op is ops.TABLE:
            yield from self._leaving(node.args[0], iter([(node.args[1], _moved(g, _row(node), node.args[0]))]))
        elif is_shared and node.depth == 1 and node.kind not in _TABLES:
            (token,) = tokens(node)
            yield from self._leaving(token, self._operands(node, g, is_shared))
        else:
            yield from self._operands(node, g, is_shared)

    def _leaving(self, token: Node, flow: Iterator[_Passed]) -> Iterator[_Passed]:
        """In the shared sweep, what doesn't vary over token 0 gets the mean of its cotangents."""
        for node, g in flow:
            if node in self.active:
                yield node, g if token in node.free else _averaged(g, even(token))

    def _operands(self, node: Node, g: Cotangent, is_shared: bool) -> Iterator[_Passed]:
        if (other := smoother(node)) is not None:
            yield other, g
        elif isinstance(node.op, Primitive):
            yield from pulled(xp, node, g, self.active.__contains__)
        elif node.op is ops.AT and is_shared:
            yield node.args[0], _by_row(g, node.args[1])
        elif node.op is ops.AT and self._can_inline(table := node.args[0]):
            yield build.substitute(table.args[1], {table.args[0]: node.args[1]}), g
        elif node.op in (ops.ROWS, ops.CLOUD):
            yield _of_cloud(node, g)
        elif node.op is ops.INTEGRAL and node.attribute is not Reduction.LIST:
            # Where it is unused, its clauses may be faulty too.
            used, inner = g.as_a_whole().used, g if g.used.shape else Cotangent(g.value)
            yield from ((operand, share.where(used)) for operand, share in self._of_integral(node, inner, is_shared))
        elif node.op in (ops.LOOP, ops.ODE):
            yield from self._of_loop(node, g)
        else:
            raise NoDerivative(str(node.attribute if node.op is ops.INTEGRAL else node.op))

    def _of_integral(self, node: Node, g: Cotangent, is_shared: bool) -> Iterator[_Passed]:
        if (otherwise := Integral.of(node).otherwise) in self.active:
            yield otherwise, g.where(is_empty(node)).fitted(otherwise.shape)
        level = max(node.depth, g.value.node.depth, g.used.node.depth)
        for average in averages(node, level):
            seeds = [
                (operand, _times(g, slope, operand)) for slope, operand in average.slopes if operand in self.active
            ]
            if is_shared and not level and average.choosing is None:
                counts, density = average.density()
                weighted = [(x, Cotangent(density * h.value, h.used).where(counts)) for x, h in seeds]
                yield from self._leaving(average.parts.token, iter(weighted))
                continue
            for target, share in self.swept(seeds, average):
                is_read = target.op is ops.AT and target.args[1] is _row(target.args[0])
                yield (target.args[0], share) if is_read else (target, _averaged(share, average))

    def _of_loop(self, node: Node, g: Cotangent) -> Iterator[_Passed]:
        """Forward through the loop, once for each entry of what it takes from outside."""
        loop, variables, g = Loop.of(node), frozenset(bound(node)), g.as_a_whole()

        def is_inside(part: Node) -> bool:
            return bool(part.free & variables) or not tokens(part) <= tokens(node)

        parts = ordered([*loop.initial, *loop.updates], lambda x: self.active.below(x) * is_inside(x))
        captures = [part for part in parts if part in self.active and not is_inside(part)]
        if node.kind is Kind.TABLE or any(part.kind in _TABLES and part in self.active for part in parts):
            raise NoDerivative(node.op.name)
        for capture in captures:
            hole = hole_like(capture)
            change = xp.inner(g.value, forward(node, dict.fromkeys(captures) | {capture: hole}))
            yield capture, Cotangent(xp.reshape(by_entries(change.node, hole), capture.shape), g.used)


def _of_cloud(node: Node, g: Cotangent) -> tuple[Node, Cotangent]:
    """From a table's cotangent to that of the array which holds its rows, or a cloud's weights."""
    array, row = node.args[node.op is ops.ROWS], _row(node)
    places = xp.arange(array.shape[0])
    place = make(ops.AT, (make(ops.ROWS, (carrier_of(node), places.node), (), kind=Kind.TABLE), row))
    unit, value = xp.select(xp.equal(places, place), 1, 0), xp.reshape(g.cut, (entries(node.shape),))
    result = xp.reshape(even(row).of(xp.outer(unit, value)), array.shape)
    if node.op is ops.CLOUD:
        return array, Cotangent(result / array, xp.not_equal(array, 0))
    return array, Cotangent(result)
