"""What a kernel computes for one pair: the plan's clauses and pieces, with the score scaled for `decay`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import needs
from dia_runtime.ir.node import ABSENT, Node, Precision, Reduction, level, number_of
from dia_runtime.ir.plan import Piece, plan_of, product_of
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.emit import primitives
from dia_runtime.kernels.emit.arrays import fold
from dia_runtime.kernels.emit.code import Value
from dia_runtime.kernels.emit.elementary import inverse_root
from dia_runtime.kernels.emit.lanes import Lanes


class Summand:
    """`outside` are the nodes that it needs, and that are the same for all tokens."""

    def __init__(self, node: Node) -> None:
        self.node, self.plan = node, plan_of(node)
        self.parts, self.pieces = self.plan.parts, self.plan.pieces
        self.averages = self.plan.reduction in (Reduction.MEAN, Reduction.LOGMEANEXP)
        self.scored = self.averages and self.parts.score is not ABSENT
        self.in_base_two = False
        if self.scored and self.parts.otherwise is ABSENT:
            self._scale_score()
        self.clauses = [part for part in self.parts.weighing if part is not ABSENT]
        self.values = [part for piece in self.pieces for part in (piece.product.core, *piece.product.numbers)]
        # What `top` looks at, before the rest.
        self.choosing = [x for x in (self.parts.key, self.parts.condition) if ABSENT not in (x, self.parts.key)]
        reached = self.reached([*self.choosing, *self.clauses, *self.values])
        self.outside = [other for other in reached if not self.plan.varies(other)]

    def is_computed(self, node: Node) -> bool:
        """Whether it is computed for each pair, and not just read."""
        is_read = node.op in (ops.AT, ops.POSITION, ops.TOKEN)
        return self.plan.varies(node) and level(self.parts.token) > 0 and not is_read

    def reached(self, roots: Iterable[Node], ends: Callable[[Node], bool] = lambda node: False) -> list[Node]:
        return ordered(roots, lambda node: needs(node) if self.is_computed(node) and not ends(node) else ())

    def _scale_score(self) -> None:
        """Gathers the score's constant factors and log₂ e into one, which a dot product takes on its query's side."""
        score, varies = self.parts.score, self.plan.varies
        core, factors, divisors, sign = product_of(score, lambda node: not varies(node), self.is_computed)
        is_dot = self.is_computed(core) and core.op is ops.MATMUL and not all(map(varies, core.args))
        is_dot = is_dot and all(operand.op is not ops.CONSTANT for operand in core.args)
        # A score that is neither scaled nor a product may be exact, however large: that is shifted first.
        if not (is_dot or factors or divisors) or core.precision is not Precision.RUN:
            return
        scale = build.constant(sign / math.log(2))
        for op, numbers in (ops.MULTIPLY, factors), (ops.DIVIDE, divisors):
            for number in numbers:
                scale = build.apply(op, scale, number)
        query, key = sorted(core.args, key=varies) if is_dot else (core, core)
        score = build.apply(ops.MULTIPLY, scale, query)
        self.parts = self.parts._replace(score=build.apply(ops.MATMUL, score, key) if is_dot else score)
        self.in_base_two = True

    def factor(self, token: Lanes, piece: Piece) -> tuple[Value | None, float]:
        """What multiplies the piece's core: a value for each pair, and a constant that can wait for the sum."""
        element, scale = token.setting.element_of(self.node), float(piece.product.sign)
        factors = [token.number(factor).to(element) for factor in piece.product.factors]
        for divisor in piece.product.divisors:
            square = _under_root(divisor) if self.is_computed(divisor) else None
            if square is None:
                factors.append(1 / token.number(divisor).to(element))
            else:
                inverse, constant = inverse_root(self._softened(token, square).to(element))
                factors, scale = [*factors, inverse], scale * constant
        return reduce(operator.mul, factors) if factors else None, scale

    def _softened(self, token: Lanes, node: Node) -> Value:
        """The number. If it is ε + ‖v‖², the squares are added on to ε, which saves an addition."""
        for start, square in (node.args, node.args[::-1]) if node.op is ops.ADD else ():
            is_square = square.op is ops.MATMUL and square.args[0] is square.args[1] and square not in token.tensors
            if is_square and self.is_computed(square) and not self.plan.varies(start):
                total, vector = token.number(start).to(token.setting.element_of(node)), token[square.args[0]]
                return fold(vector.code, vector.shape, total, partial(primitives.summed, square, [vector]))
        return token.number(node)


def _under_root(node: Node) -> Node | None:
    """The number whose square root this one is."""
    is_root = node.op is ops.SQRT or (node.op is ops.POWER and number_of(node.args[1]) == 0.5)
    return node.args[0] if is_root else None
