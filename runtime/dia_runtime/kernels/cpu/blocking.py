"""Cuts the work on a block of tokens into passes, so that each pass keeps its sums in registers.

1. Each of the long sums in `contractions`, for a few tokens at a time.
2. If there is a score: the scores and their maximum, then the exponentials. The numbers in `carried` are kept.
3. The shares, and the `narrow` pieces of the body.
4. The `wide` pieces, a few entries at a time.

Before all that, `top` makes its keys, with the long sums in `choosing`.
"""

from __future__ import annotations

import math

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, Reduction
from dia_runtime.ir.size import known
from dia_runtime.ir.traits import Primitive
from dia_runtime.kernels.emit.summand import Summand
from dia_runtime.kernels.support import LONG_ROW, UNROLLED

_ACCUMULATED = 6  # a body of up to this many entries is summed in registers all at once
_LAZY_OPERATIONS = 24


class Blocking:
    def __init__(self, summand: Summand) -> None:
        self.summand, reached = summand, summand.reached
        self.contractions = [*filter(self._is_contraction, reached([*summand.clauses, *summand.values]))]
        self.choosing = [*filter(self._is_contraction, reached(summand.choosing))]
        early = {node for node in reached(summand.clauses) if summand.scored and self._is_computed_number(node)}
        later = reached(summand.values, early.__contains__)
        self.carried = [node for node in later if node in early and node not in self.contractions]
        is_wide = summand.plan.reduction is Reduction.MEAN and math.prod(known(summand.node.shape)) > _ACCUMULATED
        self.wide = [piece for piece in summand.pieces if is_wide and self._is_lazy(piece.product.core)]
        self.narrow = [piece for piece in summand.pieces if piece not in self.wide]
        self.is_wide = bool(self.contractions or self.choosing or self.wide)

    def numbers_in(self, vector: Node) -> list[Node]:
        """The numbers, computed for each pair, that the vector is made with."""
        return [*filter(self._is_computed_number, self.summand.reached([vector], self._is_computed_number))]

    def _is_computed_number(self, node: Node) -> bool:
        return self.summand.is_computed(node) and not node.shape

    def _is_lazy(self, vector: Node) -> bool:
        """Whether one entry can be had quickly without the others."""
        operations: dict[Node, int] = {}
        for node in self.summand.reached([vector], self._is_computed_number):
            if self.summand.is_computed(node) and node.shape:
                entrywise = isinstance(node.op, Primitive) and node.op.entrywise
                if not entrywise and node.op not in (ops.FILL, ops.SLICE, ops.INDEX):
                    return False
                operations[node] = 1 + sum(operations.get(argument, 0) for argument in node.args)
        return len(vector.shape) == 1 and operations.get(vector, 0) <= _LAZY_OPERATIONS

    def _is_contraction(self, node: Node) -> bool:
        return (
            self._is_computed_number(node)
            and node.op in (ops.MATMUL, ops.SUM, ops.NORM)
            and all(self._is_lazy(operand) and not self.numbers_in(operand) for operand in node.args)
            and UNROLLED < known(node.args[0].shape)[0] <= LONG_ROW
        )
