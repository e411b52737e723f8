"""Forward mode. Each node's tangent stands where the node does, so the result reads the context as the root does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

from dia_runtime.derivatives.cotangents import transposed
from dia_runtime.derivatives.dependence import operands, smoother
from dia_runtime.derivatives.integrals import averages
from dia_runtime.derivatives.terms import ZERO, Namespace, Term, hole_like, zeros_like
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Integral, Kind, Loop, Node, Reduction, bound, make
from dia_runtime.ir.pullbacks import NoDerivative
from dia_runtime.ir.size import Size, entries
from dia_runtime.ir.traits import Linearity, Primitive
from dia_runtime.ir.walk import ordered


def forward(root: Node, tangents: Mapping[Node, Node | None]) -> Node:
    """The root's tangent, given those of some inputs. An input with None is held fixed."""
    holes = {node: tangent and hole_like(node) for node, tangent in tangents.items()}
    values = {
        hole: tangent for hole, tangent in zip(holes.values(), tangents.values(), strict=True) if hole and tangent
    }
    return build.substitute(_Tangents(holes).of(root) or zeros_like(root), values)


class _WithTangents(Namespace):
    def tangent(self, value: Term, variable: Term, direction: Term) -> Term:
        """For a rule that needs a derivative itself."""
        return Term(forward(value.node, {variable.node: direction.node}))


xp = _WithTangents()


class _Tangents:
    """None is a tangent of 0. In a loop, whatever doesn't vary over its `variables` is left to the `outer` ones."""

    def __init__(
        self, given: Mapping[Node, Node | None], outer: _Tangents | None = None, variables: Sequence[Node] = ()
    ) -> None:
        self.known, self.outer, self.variables = dict(given), outer, frozenset(variables)

    def of(self, root: Node) -> Node | None:
        known = self.known

        def is_outside(node: Node) -> bool:
            return self.outer is not None and self.variables.isdisjoint(node.free)

        for node in ordered([root], lambda node: () if node in known or is_outside(node) else operands(node)):
            if node in known:
                continue
            if self.outer is not None and is_outside(node):
                known[node] = self.outer.of(node)
            else:
                known[node] = self._derived(node) if any(known[x] for x in operands(node)) else None
        return known[root]

    def _or_zeros(self, node: Node) -> Node:
        return self.of(node) or zeros_like(node)

    def _derived(self, node: Node) -> Node | None:
        if (other := smoother(node)) is not None:
            return self.known[other]
        if isinstance(node.op, Primitive):
            changing = operands(node)
            return _of_primitive(node, node.op, [self.known[x] if x in changing else None for x in node.args])
        match node.op:
            case ops.AT:
                return build.at(self._or_zeros(node.args[0]), node.args[1])
            case ops.TABLE | ops.ROWS:
                return build.rebuild(node, [node.args[0], self._or_zeros(node.args[1])])
            case ops.CLOUD:
                relative = Term(self._or_zeros(node.args[0])) / node.args[0]
                return make(ops.ROWS, (node, relative.node), (), kind=Kind.TABLE)
            case ops.INTEGRAL | ops.JOINT:
                return self._of_integral(node)
            case ops.LOOP | ops.ODE:
                return self._of_loop(node)
        raise NoDerivative(node.op.name)

    def _of_integral(self, node: Node) -> Node | None:
        parts = Integral.of(node)
        if node.attribute is Reduction.LIST:
            return build.rebuild(node, parts._replace(body=self._or_zeros(parts.body)))
        otherwise, terms = self.of(parts.otherwise), []
        for average in averages(node):
            changes = [slope * tangent for slope, operand in average.slopes if (tangent := self.of(operand))]
            if changes or otherwise:
                body = xp.fill(reduce(Term.__add__, changes, Term(ZERO)), node.shape)
                terms.append(average.of(body, otherwise or ZERO))
                otherwise = None
        return reduce(Term.__add__, terms).node if terms else None

    def _of_loop(self, node: Node) -> Node:
        """The same loop, with each state's tangent joined to it. A table that doesn't change stays as it is."""
        loop = Loop.of(node)
        is_moved = [any(map(self.of, pair)) for pair in zip(loop.initial, loop.updates, strict=True)]
        is_moved[-1] = True
        holes = {state: hole_like(state) for state, moved in zip(loop.states, is_moved, strict=True) if moved}
        inner = _Tangents(holes, self, bound(node))
        states, initial, updates = list(loop.states), list(loop.initial), list(loop.updates)
        halves: dict[Node, Node] = {}
        for k, state in enumerate(loop.states):
            if state in holes:
                states[k] = make(ops.STATE, state.args, (2 * entries(state.shape),), state.attribute, state.kind)
                initial[k] = _joined(initial[k], self._or_zeros(initial[k]))
                updates[k] = _joined(updates[k], inner._or_zeros(updates[k]))
                halves |= {state: _half(states[k], state, 0), holes[state]: _half(states[k], state, 1)}
        updates = [build.substitute(update, halves) for update in updates]
        both = build.loop(node.op, loop._replace(states=tuple(states), initial=tuple(initial), updates=tuple(updates)))
        return _half(both, node, 1)


def _joined(value: Node, tangent: Node) -> Node:
    if value.kind is Kind.TABLE:
        return build.table_like(value, lambda token: _joined(build.at(value, token), build.at(tangent, token)))
    return xp.concat(*[xp.reshape(part, (entries(value.shape),)) for part in (value, tangent)]).node


def _half(joined: Node, like: Node, which: int) -> Node:
    if joined.kind is Kind.TABLE:
        return build.each_row(joined, lambda row: _half(row, like, which))
    count: Size = entries(like.shape)
    return xp.reshape(xp.slice(joined, count * which, shape=(count,), attribute=(0, 1)), like.shape).node


def _of_primitive(node: Node, op: Primitive, tangents: list[Node | None]) -> Node | None:
    if op is ops.SELECT or (op.operand(0).linearity is Linearity.JOINT and (all(tangents) or not op.entrywise)):
        pairs = enumerate(zip(node.args, tangents, strict=True))
        return build.rebuild(node, [x if op.operand(k).selects else dx or zeros_like(x) for k, (x, dx) in pairs])
    terms, changes = [Term(x) for x in (node, *node.args)], []
    for k, tangent in enumerate(tangents):
        if tangent is None:
            continue
        if op.entrywise:  # its Jacobian is diagonal, so is its own transpose
            change = op.pullback(xp, Term(tangent), *terms)[k]
        elif op is ops.MATMUL and not node.shape and node.args[0] is node.args[1]:
            change = None if k else 2 * (terms[1] @ tangent)
        elif op.operand(k).linearity is Linearity.ALONE:
            change = Term(build.rebuild(node, [*node.args[:k], tangent, *node.args[k + 1 :]]))
        else:
            hole = hole_like(node)
            linear = op.pullback(xp, Term(hole), *terms)[k]
            change = linear and transposed(xp, xp.fill(linear, tangent.shape).node, hole, Term(tangent))
        changes += [change] if change else []
    return xp.fill(reduce(Term.__add__, changes), node.shape).node if changes else None
