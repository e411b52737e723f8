"""Each token's share in a pairwise mean, for each query: an attention pattern."""

from __future__ import annotations

from typing import Any

import numpy as np

from dia_runtime.arrays import Floats
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.numpy.integrals import counting, shares_of
from dia_runtime.ir.node import Integral, Node, carrier_of
from dia_runtime.ir.order import block_order
from dia_runtime.ir.pipeline import Settings
from dia_runtime.values import Scope, cut

_TILE_ENTRIES = 2**22


def shares(mean: Node, captures: Scope, queries: int, dtype: Any) -> Floats:
    """(queries, tokens), for a batch of one. A row adds up to 1, or is 0 where no token counts."""
    evaluator, carrier = Evaluator(dtype, {}, Settings()), captures[carrier_of(mean)]
    result, height = np.empty((queries, carrier.count), dtype), evaluator.tiling(mean, captures, _TILE_ENTRIES)[1]
    with np.errstate(all="ignore"):
        for start in range(0, queries, height):
            scope = {node: cut(value, node, 0, start, start + height) for node, value in captures.items()}
            scope[Integral.of(mean).token] = carrier
            evaluator.follow(block_order(mean), scope)
            clauses = evaluator.clauses(mean, scope)
            amounts = shares_of(np, clauses, counting(clauses)[0])[0]
            totals = amounts.sum(-1, keepdims=True)
            result[start : start + height] = amounts / np.where(totals > 0, totals, 1)
    return result
