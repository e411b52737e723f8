"""Finds the structure of an integrand that a kernel can use. It looks at nothing but the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import attrs

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import needs
from dia_runtime.ir.node import ABSENT, Integral, Node, Precision, Reduction, level, number_of
from dia_runtime.ir.size import known
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered

UNROLLED = 12  # arrays of up to this many entries are written out, and larger ones are loops
_ACCUMULATED = 6  # a body of up to this many entries is summed in registers all at once
_LAZY_OPERATIONS = 24


@attrs.frozen
class Piece:
    """The entries of the body from `start`: `node`, times the numbers `factors`, over the numbers `divisors`.

    A piece that goes `by_channel` is summed a few entries at a time, each over a whole block of tokens.
    """

    start: int
    node: Node
    factors: tuple[Node, ...]
    divisors: tuple[Node, ...]
    by_channel: bool

    @property
    def numbers(self) -> tuple[Node, ...]:
        return (*self.factors, *self.divisors)


class Integrand:
    """An integral's clauses, arranged for a kernel that takes the tokens in blocks and makes several passes on each.

    1. Each of the long sums in `contractions`, for a few tokens at a time.
    2. If it is `scored`, the scores and their maximum, then the exponentials. The numbers in `carried` are kept.
    3. The shares, and the pieces of the body that don't go by channel.
    4. The pieces that do.
    """

    def __init__(self, node: Node) -> None:
        self.node, self.parts = node, Integral.of(node)
        self.averages = node.attribute in (Reduction.MEAN, Reduction.LOGMEANEXP)
        self.scored = self.averages and self.parts.score is not ABSENT
        self.in_base_two = False
        if self.scored and self.parts.otherwise is ABSENT:
            self._scale_score()
        self.pieces = self._pieces()
        self.clauses = [part for part in self.parts.weighing if part is not ABSENT]
        self.values = [part for piece in self.pieces for part in (piece.node, *piece.numbers)]
        nodes = self.reached([*self.clauses, *self.values])
        self.outside = [other for other in nodes if not self.varies(other)]
        self.contractions = [other for other in nodes if self._is_contraction(other)]
        early = {other for other in self.reached(self.clauses) if self.scored and self._is_paired_number(other)}
        self.carried = [
            other
            for other in self.reached(self.values, early.__contains__)
            if other in early and other not in self.contractions
        ]

    def varies(self, node: Node) -> bool:
        return self.parts.token in node.free

    def is_paired(self, node: Node) -> bool:
        """Whether it is computed for each pair, and not just read."""
        return self.varies(node) and level(self.parts.token) > 0 and node.op not in (ops.AT, ops.POSITION, ops.TOKEN)

    def reached(self, roots: Iterable[Node], ends: Callable[[Node], bool] = lambda node: False) -> list[Node]:
        return ordered(roots, lambda node: needs(node) if self.is_paired(node) and not ends(node) else ())

    def numbers_in(self, vector: Node) -> list[Node]:
        """The numbers, computed for each pair, that the vector is made with."""
        return [node for node in self.reached([vector], self._is_paired_number) if self._is_paired_number(node)]

    def _is_paired_number(self, node: Node) -> bool:
        return self.is_paired(node) and not node.shape

    def _is_lazy(self, vector: Node) -> bool:
        """Whether one entry can be had quickly without the others."""
        operations: dict[Node, int] = {}
        for node in self.reached([vector], self._is_paired_number):
            if self.is_paired(node) and node.shape:
                entrywise = isinstance(node.op, Primitive) and node.op.entrywise
                if not entrywise and node.op not in (ops.FILL, ops.SLICE, ops.INDEX):
                    return False
                operations[node] = 1 + sum(operations.get(argument, 0) for argument in node.args)
        return len(vector.shape) == 1 and operations.get(vector, 0) <= _LAZY_OPERATIONS

    def _is_contraction(self, node: Node) -> bool:
        return (
            self._is_paired_number(node)
            and node.op in (ops.MATMUL, ops.SUM, ops.NORM)
            and all(self._is_lazy(operand) and not self.numbers_in(operand) for operand in node.args)
            and known(node.args[0].shape)[0] > UNROLLED
        )

    def _peeled(self, node: Node, is_factor: Callable[[Node], bool]) -> tuple[Node, list[Node], list[Node], int]:
        """The node as core · factors / divisors · sign."""
        factors: list[Node] = []
        divisors: list[Node] = []
        sign, precision = 1, node.precision
        while self.is_paired(node):
            first, last = node.args[0], node.args[-1]
            if node.op is ops.NEGATIVE:
                node, sign = first, -sign
            elif node.op is ops.MULTIPLY and is_factor(first) and last.precision is precision:
                node, factors = last, [*factors, first]
            elif node.op is ops.MULTIPLY and is_factor(last) and first.precision is precision:
                node, factors = first, [*factors, last]
            elif node.op is ops.DIVIDE and is_factor(last) and first.precision is precision:
                node, divisors = first, [*divisors, last]
            else:
                break
        return node, factors, divisors, sign

    def _scale_score(self) -> None:
        """Gathers the score's constant factors and log₂ e into one, which a dot product takes on its query's side."""
        score = self.parts.score
        core, factors, divisors, sign = self._peeled(score, lambda node: not self.varies(node))
        is_dot = self.is_paired(core) and core.op is ops.MATMUL and not all(map(self.varies, core.args))
        is_dot = is_dot and all(operand.op is not ops.CONSTANT for operand in core.args)
        # A score that is neither scaled nor a product may be exact, however large: that is shifted first.
        if not (is_dot or factors or divisors) or score.precision is not Precision.RUN:
            return
        scale = build.constant(sign / math.log(2))
        for op, numbers in (ops.MULTIPLY, factors), (ops.DIVIDE, divisors):
            for number in numbers:
                scale = build.apply(op, scale, number)
        query, key = sorted(core.args, key=self.varies) if is_dot else (core, core)
        score = build.apply(ops.MULTIPLY, scale, query)
        self.parts = self.parts._replace(score=build.apply(ops.MATMUL, score, key) if is_dot else score)
        self.in_base_two = True

    def _pieces(self) -> list[Piece]:
        body, pieces, start = self.parts.body, [], 0
        is_mean, is_wide = self.node.attribute is Reduction.MEAN, math.prod(known(body.shape)) > _ACCUMULATED
        for whole in body.args if body.op is ops.CONCAT and self.is_paired(body) else [body]:
            core, factors, divisors, sign = self._peeled(whole, lambda node: not node.shape)
            if not is_mean or not whole.shape or not (factors or divisors) or core.shape != whole.shape:
                core, factors, divisors, sign = whole, [], [], 1
            factors += [build.constant(-1)] * (sign < 0)
            by_channel = is_mean and is_wide and self._is_lazy(core)
            pieces.append(Piece(start, core, tuple(factors), tuple(divisors), by_channel))
            start += math.prod(known(whole.shape))
        return pieces


def under_root(node: Node) -> Node | None:
    """The number whose square root this one is."""
    if node.op is ops.SQRT or (node.op is ops.POWER and number_of(node.args[1]) == 0.5):
        return node.args[0]
    is_length = node.op is ops.NORM and len(node.args[0].shape) == 1 and known(node.args[0].shape)[0] <= UNROLLED
    return build.apply(ops.MATMUL, node.args[0], node.args[0]) if is_length else None
