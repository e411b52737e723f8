"""Heads' projections run together: (A[0] @ x, A[1] @ x, …) are the slices of one product, of A's rows with x."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from dia.passes.simplify.rewriting import rebuilt, smooth_args
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, number_of, tokens
from dia_runtime.ir.size import known
from dia_runtime.ir.walk import ordered

_WORTH_JOINING = 128 * 128  # entries of the joint matrix; smaller products stay inside a kernel, and gain nothing


class _Projection(NamedTuple):
    """The product of a vector with the rows from `start` up to `stop` of an array, seen as one matrix."""

    array: Node
    vector: Node
    start: int
    stop: int


def _projection(node: Node) -> _Projection | None:
    """The node as a `_Projection`, if it is `A[h] @ x` or `A[a:b] @ x` for a table's row x and a fixed A."""
    if node.op is not ops.MATMUL or node.depth != 1 or len(node.shape) != 1:
        return None
    matrix, vector = node.args
    if matrix.op not in (ops.INDEX, ops.SLICE) or len(matrix.shape) != 2 or tokens(matrix):
        return None
    array, place = matrix.args[0], number_of(matrix.args[1])
    if place is None or not place.is_integer() or not all(isinstance(size, int) for size in array.shape):
        return None
    count, height = known(array.shape)[0], known(matrix.shape)[0]
    if matrix.op is ops.INDEX and matrix.attribute == 0 and -count <= place < count:
        start = int(place) % count * height
    elif matrix.op is ops.SLICE and matrix.attribute == (0, 1) and 0 <= place <= count - height:
        start = int(place)
    else:
        return None
    return _Projection(array, vector, start, start + height)


def _runs(spans: set[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    """The spans in groups that leave no gap, so that no row is computed in vain."""
    run: list[tuple[int, int]] = []
    for span in sorted(spans):
        if run and span[0] != run[-1][1]:
            yield run
            run = []
        run.append(span)
    yield run


def _joint_spans(root: Node) -> dict[Node, tuple[int, int]]:
    """For each head that shares its array and its x with other heads, the rows that one product for all covers."""
    families: dict[tuple[Node, Node], dict[tuple[int, int], Node]] = defaultdict(dict)
    for node in ordered([root], smooth_args):
        if projection := _projection(node):
            families[projection.array, projection.vector][projection.start, projection.stop] = node
    joint: dict[Node, tuple[int, int]] = {}
    for (_, vector), members in families.items():
        for run in _runs(set(members)):
            start, stop = run[0][0], run[-1][1]
            if len(run) > 1 and (stop - start) * known(vector.shape)[0] > _WORTH_JOINING:
                joint |= {members[span]: (start, stop) for span in run}
    return joint


def joined(root: Node) -> Node:
    """Makes one product of the heads' projections. It follows hoisting, after which each is a product with a row."""
    spans = _joint_spans(root)
    if not spans:
        return root
    done: dict[Node, Node] = {}
    for node in ordered([root], smooth_args):
        done[node] = rebuilt(node, done)
        if node in spans and (projection := _projection(node)):
            (start, stop), vector = spans[node], done[projection.vector]
            whole = build.apply(ops.MATMUL, build.rows(_as_matrix(done[projection.array]), start, stop), vector)
            done[node] = build.rows(whole, projection.start - start, projection.stop - start)
    return done[root]


def _as_matrix(array: Node) -> Node:
    if len(array.shape) == 2:
        return array
    count, height, width = known(array.shape)
    return build.apply(ops.RESHAPE, array, shape=(count * height, width))
