"""Brings attention to the form softmax(scale · dot(q, k)) of v, with a layer's heads side by side in one integral."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import attrs

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.grouping import in_groups
from dia_runtime.ir.node import (
    ABSENT,
    CONTEXT,
    Integral,
    Node,
    Precision,
    Reduction,
    carrier_of,
    make,
    number_of,
    tokens,
)
from dia_runtime.ir.plan import Plan, plan_of, product_of
from dia_runtime.ir.size import known
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered

BY_HEADS = attrs.evolve(ops.MATMUL, name="by_heads", folds=False)
"""As the score of a mean: q, k and the body are each cut into as many parts. The attribute is (heads, scale)."""

_ONE = build.constant([1])


class _Head(NamedTuple):
    """q, k and v are vectors over token 0: q that of the queries, the others that of the integral's carrier."""

    parts: Integral
    scale: float
    q: Node
    k: Node
    v: Node


def with_heads(root: Node) -> Node:
    return in_groups(root, _likeness, _together, least=1)


def _likeness(node: Node) -> Hashable | None:
    if not _is_attention(node):
        return None
    parts, scale, q, _, v = _head(node)
    is_alone = any(clause is not ABSENT for clause in (parts.condition, parts.weight, parts.otherwise))
    return node if is_alone else (parts._replace(body=ABSENT, score=ABSENT), scale, q.shape, v.shape, node.free)


def _is_attention(node: Node) -> bool:
    """Positions in a score are left alone, as their digits may not fit the factors."""
    if not is_pairwise(node) or CONTEXT not in node.free or not (plan := plan_of(node)).has_bilinear_score:
        return False
    terms = ordered([plan.parts.score], lambda term: term.args * plan.is_paired(term))
    is_inexact = node.precision is Precision.RUN and all(term.precision is not Precision.POSITION for term in terms)
    return is_inexact and not tokens(carrier_of(node)) and math.prod(known(node.shape)) > 0


def _head(node: Node) -> _Head:
    plan = plan_of(node)
    core, factors, divisors, sign = product_of(plan.parts.score, lambda x: (number_of(x) or 0) > 0, plan.is_paired)
    above, below = (math.prod(number_of(number) or 1 for number in numbers) for numbers in (factors, divisors))
    q, k = _factors(plan, core)
    k, v = (build.substitute(x, {plan.token: build.token(carrier_of(node))}) for x in (k, _vector(plan.parts.body)))
    return _Head(plan.parts, above / below, q if sign > 0 else build.apply(ops.NEGATIVE, q), k, v)


def _factors(plan: Plan, node: Node) -> tuple[Node, Node]:
    """Two vectors, the query's and the token's, whose dot product is the node or, if that is a vector, its sum."""
    if not plan.is_paired(node):
        return (_ONE, _vector(node)) if plan.varies(node) else (_vector(node), _ONE)
    if node.op in (ops.MATMUL, ops.MULTIPLY) and not any(map(plan.is_paired, node.args)):
        q, k = sorted(node.args, key=plan.varies)
        return _vector(q), _vector(k)
    if node.op in (ops.MULTIPLY, ops.DIVIDE):
        term, number = sorted(node.args, key=plan.is_paired, reverse=True)
        q, k = _factors(plan, term)
        return (q, build.apply(node.op, k, number)) if plan.varies(number) else (build.apply(node.op, q, number), k)
    qs, ks = map(list, zip(*[_factors(plan, term) for term in node.args], strict=True))
    if node.op in (ops.NEGATIVE, ops.SUBTRACT):
        qs[-1] = build.apply(ops.NEGATIVE, qs[-1])
    return joined(qs), joined(ks)


def _vector(node: Node) -> Node:
    return node if len(node.shape) == 1 else build.apply(ops.RESHAPE, node, shape=(math.prod(known(node.shape)),))


def _together(members: Sequence[Node]) -> list[Node]:
    heads = [*map(_head, members)]
    parts, scale, *_ = heads[0]
    q, k, v = (joined(side) for side in zip(*[(head.q, head.k, head.v) for head in heads], strict=True))
    score = make(BY_HEADS, (q, _read(k, parts.token)), (), (len(heads), scale))
    otherwise = _vector(parts.otherwise) if parts.otherwise.shape else parts.otherwise
    whole = build.integral(
        Reduction.MEAN, *parts._replace(body=_read(v, parts.token), score=score, otherwise=otherwise)
    )
    pieces = _cut(whole, len(heads))
    return [
        x if x.shape == of.shape else build.apply(ops.RESHAPE, x, shape=of.shape)
        for x, of in zip(pieces, members, strict=True)
    ]


def _read(row: Node, token: Node) -> Node:
    """From a table, so that it is computed once for each token."""
    return make(ops.AT, (build.table(build.token(carrier_of(token)), row), token), row.shape)


def _cut(vector: Node, count: int) -> list[Node]:
    width = known(vector.shape)[0] // count
    return [build.rows(vector, k * width, (k + 1) * width) for k in range(count)]


def apart(node: Node) -> Node:
    """The same value from ordinary integrals, one for each head, which need only the same captures."""
    parts = Integral.of(node)
    (q, k), (count, scale), row = parts.score.args, parts.score.attribute, build.token(carrier_of(node))
    keys, values = (_cut(make(ops.AT, (x.args[0], row), x.shape), count) for x in (k, parts.body))
    means = []
    for query, key, value in zip(_cut(q, count), keys, values, strict=True):
        query = query if scale == 1 else build.apply(ops.MULTIPLY, build.constant(scale), query)
        score = build.apply(ops.MATMUL, query, _read(key, parts.token))
        means.append(build.integral(Reduction.MEAN, *parts._replace(body=_read(value, parts.token), score=score)))
    return means[0] if count == 1 else build.apply(ops.CONCAT, *means)


def joined(arrays: Sequence[Node]) -> Node:
    """The arrays end to end. Where each is one operation on neighbouring parts, that is done once on the whole."""
    first = arrays[0]
    if len(arrays) == 1 and first.shape:
        return first
    is_alike = all((x.op, x.shape, x.attribute) == (first.op, first.shape, first.attribute) for x in arrays)
    whole = _once(arrays) if is_alike and first.shape and isinstance(first.op, Primitive) and first.args else None
    if whole is not None or len(first.shape) < 2:
        return whole or build.apply(ops.CONCAT, *arrays)
    shape = known(first.shape)
    return build.apply(ops.RESHAPE, build.apply(ops.ARRAY, *arrays), shape=(len(arrays) * shape[0], *shape[1:]))


def _once(arrays: Sequence[Node]) -> Node | None:
    first, count = arrays[0], len(arrays)
    height, *rest = known(first.shape)
    if first.op not in (ops.INDEX, ops.SLICE, ops.MATMUL, ops.ADD):
        return None
    lefts, rights = zip(*[array.args for array in arrays], strict=True)
    if first.op is ops.MATMUL:
        is_shared = len(set(rights)) == 1 and not rest and len(lefts[0].shape) == 2 and not any(map(tokens, lefts))
        return build.rebuild(first, [joined(lefts), rights[0]], (count * height,)) if is_shared else None
    if first.op is ops.ADD:
        is_bias = not rest and all(x.op is ops.MATMUL for x in lefts) and not any(map(tokens, rights))
        is_bias = is_bias and all(x.shape == first.shape for x in (*lefts, *rights))
        return build.apply(ops.ADD, joined(lefts), joined(rights)) if is_bias else None
    step, start = 1 if first.op is ops.INDEX else height, number_of(rights[0])
    if len(set(lefts)) > 1 or first.attribute not in (0, (0, 1)) or start is None or not start.is_integer():
        return None
    stop = int(start) + count * step
    if start < 0 or stop > known(lefts[0].shape)[0] or [*map(number_of, rights)] != [*range(int(start), stop, step)]:
        return None
    whole = build.rows(lefts[0], int(start), stop)
    return build.apply(ops.RESHAPE, whole, shape=(count * height, *rest)) if first.op is ops.INDEX else whole
