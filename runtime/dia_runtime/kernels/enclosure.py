"""Derives the graph that bounds parts of an integrand, for a query and a whole box of tokens.

What the token alone decides is `boxed`: it lies between two ends that a kernel looks up. What is computed for each
pair gets its bounds from the rule in its operation's entry. The graph's leaves are stand-ins, so it compiles like any.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import attrs

from dia_runtime.derivatives.terms import Term, xp
from dia_runtime.ir import build, intervals
from dia_runtime.ir import operations as ops
from dia_runtime.ir.intervals import Interval, Pieces
from dia_runtime.ir.node import Kind, Node, Precision, make, number_of
from dia_runtime.ir.plan import Plan
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.reasons import has_rule

_PIECES = 4  # of one value, at most


@attrs.frozen
class _Form:
    node: Node
    op: Primitive
    is_single: bool

    @property
    def slack(self) -> float:
        """A thousand roundings or more, which covers a sum in a kernel and a large power."""
        return 2.0**-13 if self.is_single else 2.0**-40

    @property
    def tiny(self) -> float:
        return 2.0**-100 if self.is_single else 2.0**-1000

    @property
    def is_square(self) -> bool:
        return len(self.node.args) == 2 and self.node.args[0] is self.node.args[1]

    def __call__(self, *operands: Term) -> Term:
        nodes = [operand.node for operand in operands]
        shape = None if self.op.entrywise else self.node.shape
        return Term(build.apply(self.op, *nodes, shape=shape, attribute=self.node.attribute))


class Enclosure:
    """The stand-ins are two ends for each `boxed` node, one for each `exact` node, and the `unknown`: those are NaN.

    No interval shows that a box lacks one value, as `t != s` asks. So for each two such `labels`, a token's and a
    query's, there is a stand-in that is 1 where a kernel knows by other means that they differ, and else 0.
    """

    def __init__(self, plan: Plan, roots: Sequence[Node], single: bool) -> None:
        self.plan, self.single = plan, single
        self.boxed: dict[Node, tuple[Node, Node]] = {}
        self.exact: dict[Node, Node] = {}
        self.unknown: list[Node] = []
        self.labels: dict[tuple[Node, Node], Node] = {}
        self._pieces: dict[Node, Pieces] = {}
        for node in ordered(roots, lambda node: node.args * has_rule(plan, node)):
            self._pieces[node] = self._derived(node) if has_rule(plan, node) else [self._leaf(node)]

    def __getitem__(self, root: Node) -> tuple[Node, Node]:
        """Its low and its high. Both are NaN where nothing is known, and so wherever there may be a fault."""
        whole = intervals.settled(xp, intervals.hull(xp, self._pieces[root]))
        return whole.low.node, whole.high.node

    def _leaf(self, node: Node) -> Interval:
        if number_of(node) is not None:
            return Interval(Term(node), Term(node), True)
        if not self.plan.varies(node):
            self.exact[node] = value = _stand_in(node, "exact")
            return Interval(Term(value), Term(value), True)
        if not self.plan.is_own(node):
            return self._unknown(node)
        self.boxed[node] = low, high = _stand_in(node, "low"), _stand_in(node, "high")
        return Interval(Term(low), Term(high), True)

    def _unknown(self, node: Node) -> Interval:
        self.unknown += (ends := [_stand_in(node, "no low"), _stand_in(node, "no high")])
        return Interval(Term(ends[0]), Term(ends[1]), True)

    def _derived(self, node: Node) -> Pieces:
        op, is_run = node.op, node.precision is Precision.RUN
        assert isinstance(op, Primitive) and op.bounds is not None
        form, rule = _Form(node, op, self.single and is_run), op.bounds
        operands = {operand: self._pieces[operand] for operand in node.args}
        if op is ops.NORM or (op is ops.MATMUL and form.is_square and not node.shape):
            sizes = [size for piece in operands[node.args[0]] for size in intervals.absolute(xp, form, piece)]
            pieces = intervals.length(xp, form, intervals.hull(xp, sizes))
        else:
            # Each entry lies in a piece of its own, so only what keeps entries apart can take the pieces one by one.
            if not (op.entrywise or op.moves) or math.prod(map(len, operands.values())) > _PIECES:
                operands = {operand: [intervals.hull(xp, pieces)] for operand, pieces in operands.items()}
            choices = [dict(zip(operands, each, strict=True)) for each in itertools.product(*operands.values())]
            pieces = [piece for choice in choices for piece in rule(xp, form, *[choice[x] for x in node.args])]
        if node.kind is Kind.TRUTH or len(pieces) > _PIECES:
            pieces = [intervals.hull(xp, pieces)]
        if op is ops.NOT_EQUAL:
            pieces = [self._with_labels(node, *pieces)]
        ends = [end.node for piece in pieces for end in piece.ends]
        if node.kind is not Kind.TRUTH and any((end.precision is Precision.RUN) != is_run for end in ends):
            return [self._unknown(node)]  # it would round otherwise than the value does
        return [piece._replace(low=_shaped(piece.low, node), high=_shaped(piece.high, node)) for piece in pieces]

    def _with_labels(self, node: Node, differ: Interval) -> Interval:
        of_query, of_token = sorted(node.args, key=self.plan.varies)
        is_alike = not node.shape and (of_query.precision is Precision.RUN) == (of_token.precision is Precision.RUN)
        if not is_alike or of_token not in self.boxed or of_query not in self.exact:
            return differ
        self.labels[of_token, of_query] = known = _stand_in(node, "known")
        return differ._replace(low=xp.maximum(differ.low, known))


def _stand_in(node: Node, name: str) -> Node:
    """It has the node's shape and precision, and nothing can be folded through it."""
    return make(ops.HOLE, (node,), node.shape, name, node.kind)


def _shaped(end: Term, node: Node) -> Term:
    return end if end.shape == node.shape else Term(make(ops.FILL, (end.node,), node.shape))
