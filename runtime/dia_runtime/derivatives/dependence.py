"""Along which edges of the graph a derivative passes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dia_runtime.derivatives.terms import Term, xp
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Integral, Kind, Loop, Node, Reduction, bound, carrier_of, make, number_of
from dia_runtime.ir.pullbacks import flat
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered


def operands(node: Node) -> Sequence[Node]:
    """The nodes whose small changes may change this one. A carrier stands for its weights."""
    if (other := smoother(node)) is not None:
        return [other]
    if isinstance(node.op, Primitive):
        places = () if node.op.pullback is flat else range(len(node.args))
        return [node.args[k] for k in places if not node.op.operand(k).selects]
    match node.op:
        case ops.AT | ops.CLOUD:
            return node.args[:1]
        case ops.TABLE | ops.ROWS:
            return node.args[1:]
        case ops.INTEGRAL | ops.JOINT:
            parts = Integral.of(node)
            if node.attribute in (Reduction.MEAN, Reduction.LOGMEANEXP):
                return parts.body, parts.otherwise, parts.weight, parts.score, *map(carrier_of, bound(node))
            return parts.body, parts.otherwise
        case ops.LOOP | ops.ODE:
            return *Loop.of(node).initial, *Loop.of(node).updates
        case ops.PARAM | ops.MEMORY | ops.POINTS | ops.POSITION | ops.CLUSTERS:
            return ()
    return () if node.op.variable else node.args


def smoother(node: Node) -> Node | None:
    """An equal node that is better to differentiate, if there is one."""
    if node.op is ops.POSITION and (carrier := carrier_of(node)).op is ops.CLOUD:
        rows = make(ops.ROWS, (carrier, carrier.args[1]), (), kind=Kind.TABLE)
        return make(ops.AT, (rows, node.args[0]))
    # The square of a length is smooth at 0, where the length isn't.
    if node.op is ops.POWER and (exponent := number_of(node.args[1]) or 1) > 0 and exponent % 2 == 0:
        return (square ** (exponent / 2)).node if (square := _square(node.args[0])) else None
    if node.op is ops.MULTIPLY and node.args[0] is node.args[1]:
        return square.node if (square := _square(node.args[0])) else None
    return None


def _square(node: Node, depth: int = 4) -> Term | None:
    """That of a multiple of a length, without the root."""
    if node.op is ops.NORM:
        return xp.inner(node.args[0], node.args[0])
    if node.op is ops.ABS:
        return Term(node.args[0]) * node.args[0]
    if node.op in (ops.MULTIPLY, ops.DIVIDE) and depth:
        for length, factor in (node.args, node.args[::-1])[: 1 + node.op.commutes]:
            if square := _square(length, depth - 1):  # the factor's own square may be out of range
                return Term(build.apply(node.op, build.apply(node.op, square.node, factor), factor))
    return None


class Active:
    """The nodes that depend smoothly on some inputs. Those `held` are taken as constants."""

    def __init__(self, inputs: Iterable[Node], held: Iterable[Node] = ()) -> None:
        self.inputs = frozenset(inputs)
        self._known = dict.fromkeys(held, False) | dict.fromkeys(self.inputs, True)

    def __contains__(self, root: Node) -> bool:
        known = self._known
        if root not in known:
            for node in ordered([root], lambda node: () if node in known else operands(node)):
                if node not in known:
                    known[node] = any(known[operand] for operand in operands(node))
        return known[root]

    def below(self, node: Node) -> list[Node]:
        return [] if node in self.inputs else [operand for operand in operands(node) if operand in self]

    def reached_from(self, root: Node) -> list[Node]:
        return ordered([root], self.below) if root in self else []
