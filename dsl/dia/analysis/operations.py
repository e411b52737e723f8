"""Bounds on the primitives, and on a few compounds whose parts cancel. One with no rule here gets infinite bounds."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

import attrs
import numpy as np

from dia.analysis import bounds, curves
from dia.analysis.bounds import Bound, count, opaque, summed, times, transformed
from dia.analysis.entrywise import Quantity, entrywise, norm, number, radially
from dia.analysis.matrices import of_matrix
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, number_of
from dia_runtime.ir.size import Shape, entries
from dia_runtime.ir.traits import Primitive

_WIDEST_MATRIX = 256  # beyond this, it isn't worth making a matrix of an operation to keep its form

Known = Mapping[Node, Quantity]


def primitive(node: Node, known: Known) -> Quantity:
    compound = _compound(node, known)
    if compound is not None:
        return compound
    if curves.has_curve(node.op):
        return entrywise(node.op, node.shape, *[known[argument] for argument in node.args])
    operands = [known[argument].bound for argument in node.args]
    if node.op is ops.NORM:
        return norm(operands[0])
    if node.op is ops.MATMUL:
        return Quantity(_through_one_matrix(node, known) or _matmul(node.shape, *operands))
    return Quantity(_plain(node, operands))


def _compound(node: Node, known: Known) -> Quantity | None:
    """Squared norms, centering, projections, softmax, and a gain on a radial function."""
    total = _averaged(node) or node
    if (vector := _squared(total)) is not None:
        return entrywise(ops.POWER, (), norm(known[vector].bound, is_mean=total is not node), number(2))
    if node.op is ops.SQRT and (vector := _squared(node.args[0])) is not None:
        return norm(known[vector].bound)
    if node.op not in (ops.SUBTRACT, ops.DIVIDE, ops.MULTIPLY):
        return None
    a, b = node.args
    if node.op is ops.SUBTRACT and (total := _averaged(b) or b) is not b and total.args[0] is a:
        whole = known[a].bound  # an orthogonal projection
        return Quantity(opaque(node.shape, [whole], whole.radius, whole.slopes))
    if node.op is ops.SUBTRACT and (x := _normal(a, b, known)) is not None:
        u = known[a].bound  # two such projections differ by the sine of the angle between their normals
        slopes = summed((1, u.slopes), (u.radius / x.least if x.least else math.inf, x.slopes))
        return Quantity(attrs.evolve(opaque(node.shape, [u, x], u.radius, slopes), across=x))
    if node.op is ops.DIVIDE and a.op is ops.EXP and b.op is ops.SUM and b.args[0] is a:
        scores = a.args[0]
        if scores.op is ops.SUBTRACT and not scores.args[1].shape:
            scores = scores.args[0]
        shares = opaque(node.shape, [known[scores].bound], 1, summed((0.5, known[scores].bound.slopes)))
        return Quantity(shares.within(0, 1))
    if node.op is not ops.SUBTRACT and a.op is ops.MULTIPLY and not b.shape and known[b].root.vector is not None:
        factor = known[b] if node.op is ops.MULTIPLY else entrywise(ops.POWER, (), known[b], number(-1))
        for gain, vector in a.args, a.args[::-1]:
            if gain.shape and (radial := radially(known[vector].bound, factor)) is not None:
                return entrywise(ops.MULTIPLY, node.shape, known[gain], Quantity(radial))
    return None


def _normal(u: Node, part: Node, known: Known) -> Bound | None:
    """The x, if the part is dot(u, x) * x / dot(x, x). On the unit sphere it may lack the divisor."""
    above, below = _factors(part)
    for x, product in (above, above[::-1]) if len(above) == 2 and len(u.shape) == 1 else ():
        if x.shape == u.shape and product.op is ops.MATMUL and set(product.args) == {u, x}:
            bound = known[x].bound
            square = build.apply(ops.POWER, build.apply(ops.NORM, x), build.constant(2))
            is_square = len(below) == 1 and (below[0] is square or _squared(below[0]) is x)
            return bound if is_square or (not below and bound.least == bound.radius == 1) else None
    return None


def _factors(node: Node, depth: int = 3) -> tuple[list[Node], list[Node]]:
    """Those above and below the line."""
    if node.op not in (ops.MULTIPLY, ops.DIVIDE) or not depth:
        return [node], []
    (above, below), other = _factors(node.args[0], depth - 1), _factors(node.args[1], depth - 1)
    up, down = other if node.op is ops.MULTIPLY else other[::-1]
    return above + up, below + down


def _averaged(node: Node) -> Node | None:
    """The sum, in a mean of an array's entries."""
    if node.op is not ops.DIVIDE or node.args[0].op is not ops.SUM:
        return None
    return node.args[0] if node.args[1] is build.size(entries(node.args[0].args[0].shape)) else None


def _squared(node: Node) -> Node | None:
    """The array whose squared norm this is."""
    if node.op is ops.MATMUL and not node.shape and node.args[0] is node.args[1]:
        return node.args[0]
    if node.op is ops.SUM and (inner := node.args[0]).op in (ops.POWER, ops.MULTIPLY):
        is_square = number_of(inner.args[1]) == 2 if inner.op is ops.POWER else inner.args[0] is inner.args[1]
        return inner.args[0] if is_square else None
    return None


def _array(bound: Bound) -> np.ndarray | None:
    value = bound.value()
    return None if value is None or count(bound.shape) == math.inf else np.broadcast_to(value, bound.shape)  # type: ignore[arg-type]


def _through_one_matrix(node: Node, known: Known) -> Bound | None:
    """⟨Qx, Ky⟩ = ⟨x, QᵀKy⟩, and ‖QᵀK‖ may be far below ‖Q‖‖K‖. It ends up in an exponent."""
    if node.shape or not all(side.op is ops.MATMUL and len(side.args[0].shape) == 2 for side in node.args):
        return None
    (Q, x), (K, y) = ((_array(known[side.args[0]].bound), known[side.args[1]].bound) for side in node.args)
    if Q is None or K is None or max(Q.shape[1], K.shape[1]) > _WIDEST_MATRIX:
        return None
    return _matmul((), x, transformed(Q.T @ K, y, x.shape))


def _matmul(shape: Shape, a: Bound, b: Bound) -> Bound:
    left, right = _array(a), _array(b)
    if left is not None and len(b.shape) == 1:
        return transformed(np.atleast_2d(left), b, shape)
    if right is not None and len(a.shape) == 1:
        return transformed(np.atleast_2d(right.T), a, shape)
    return _bilinear(shape, a, b)


def _bilinear(shape: Shape, a: Bound, b: Bound) -> Bound:
    return opaque(shape, [a, b], times(a.radius, b.radius), summed((a.radius, b.slopes), (b.radius, a.slopes)))


def _plain(node: Node, operands: list[Bound]) -> Bound:
    shape, a = node.shape, operands[0]
    match node.op:
        case ops.OUTER:
            return _bilinear(shape, *operands)
        case ops.SOLVE if len(shape) == 1 and (matrix := _array(a)) is not None and np.linalg.slogdet(matrix)[0]:
            return transformed(np.linalg.inv(matrix), operands[1], shape)
        case ops.CUMSUM if (size := count(shape)) <= _WIDEST_MATRIX:
            return transformed(np.tri(int(size)), a, shape)
        case ops.CUMSUM:
            return opaque(shape, [a], times(count(shape), a.radius), summed((count(shape), a.slopes)))
        case ops.SORTED_BY:
            return bounds.either(some := a.as_atom(), some, operands[1:])
        case ops.ARGMAX:
            return bounds.unknown(shape, operands).within(0, count(a.shape) - 1)
        case ops.TIES:
            return Bound(shape, {})
        case ops.SUM:
            size = count(a.shape)
            total = opaque((), [a], times(math.sqrt(size), a.radius), summed((math.sqrt(size), a.slopes)))
            sizes = np.array([[1 if size == math.inf else size], [size]])
            return total.within(*curves.product(sizes, np.array([[a.low], [a.high]])).ravel().tolist())
        case ops.LARGEST | ops.SMALLEST | ops.SORT | ops.RESHAPE | ops.TRANSPOSE:
            return a.as_atom(shape)
        case ops.DIAG:
            return opaque(shape, [a], a.radius, a.slopes)
        case ops.FILL:
            return bounds.filled(a, shape)
        case ops.INDEX | ops.SLICE:
            return _picked(node, *operands)
        case ops.CONCAT | ops.ARRAY:
            return _joined(shape, operands)
        case ops.SELECT:
            yes, no = (bounds.filled(branch, shape) for branch in operands[1:])
            if a.low == 1 or a.high == 0:
                return yes if a.low == 1 else no
            one = bounds.either(yes, no, [a])
            mixed = math.sqrt(2) if a.shape else 1  # entries of both
            return opaque(shape, [one], mixed * one.radius, summed((mixed, one.slopes))).within(one.low, one.high)
        case ops.LESS | ops.LESS_EQUAL if a.high < operands[1].low or a.low > operands[1].high:
            return bounds.filled(bounds.exact(float(a.high < operands[1].low)), shape)
        case ops.LESS | ops.LESS_EQUAL | ops.EQUAL | ops.NOT_EQUAL | ops.AND | ops.OR | ops.NOT:
            return bounds.unknown(shape, operands).within(0, 1)
        case ops.ATAN2:
            return bounds.unknown(shape, operands).within(-math.pi, math.pi)
    return of_matrix(node, a) or bounds.unknown(shape, operands)


def _picked(node: Node, array: Bound, place: Bound) -> Bound:
    size, start = count(array.shape), place.value()
    if start is not None and len(array.shape) == 1 and size <= _WIDEST_MATRIX:
        assert isinstance(node.op, Primitive)
        picked = node.op.array(np, node, np.eye(int(size)), np.array([start]))
        if np.isfinite(picked).all():
            return transformed(np.atleast_2d(picked.T), array, node.shape).within(array.low, array.high)
    some = array.as_atom(node.shape)
    return bounds.either(some, some, [place])


def _joined(shape: Shape, parts: list[Bound]) -> Bound:
    """Parts that share an atom keep their form, so that [x[1], -x[0]] is a rotation."""
    atoms, size = [atom for part in parts for atom in part.terms], count(shape)
    radius = math.hypot(*[part.radius for part in parts])
    if len(set(atoms)) < len(atoms) and size <= _WIDEST_MATRIX:
        places = np.split(np.eye(int(size)), np.cumsum([count(part.shape) for part in parts[:-1]], dtype=int), axis=1)
        placed = [transformed(place, part, shape) for place, part in zip(places, parts, strict=True)]
        joined = functools.reduce(bounds.added, placed)
    else:
        joined = opaque(shape, parts, radius, bounds.side_by_side(*[part.slopes for part in parts]))
    return joined.within(min(part.low for part in parts), max(part.high for part in parts), radius)
