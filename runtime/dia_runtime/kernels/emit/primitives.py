"""The native forms of the primitives that aren't entrywise, from tensors to a tensor. Each has its primitive's name."""

from __future__ import annotations

import math
from collections.abc import Callable

from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import IN_ORDER, WHOLE_TOLERANCE
from dia_runtime.ir.node import Node, number_of
from dia_runtime.ir.size import known
from dia_runtime.kernels.emit import matrices, noise, sorting, spectra
from dia_runtime.kernels.emit.arrays import COSTLY, Place, Stored, Tensor, buffer, flattened, fold
from dia_runtime.kernels.emit.code import Index, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64, INT64
from dia_runtime.kernels.emit.entrywise import larger, smaller
from dia_runtime.kernels.support import LONG_ROW

solve, inv, det, cofactors = matrices.solve, matrices.inv, matrices.det, matrices.cofactors
cholesky, logdet = matrices.cholesky, matrices.logdet
eigvalsh, svdvals, sqrtm = spectra.eigvalsh, spectra.svdvals, spectra.sqrtm
eigenvectors, root_change = spectra.eigenvectors, spectra.root_change
sort, sorted_by, argmax, cumsum = sorting.sort, sorting.sorted_by, sorting.argmax, sorting.cumsum
key, normal = noise.key, noise.normal


def _tensor(node: Node, like: Tensor, entry: Callable[[Place], Value], cost: int) -> Tensor:
    return Tensor(like.code, known(node.shape), like.element, entry, cost)


def _number(like: Tensor, number: float) -> Value:
    return like.code.constant(number, like.element, like.code.lanes)


def summed(node: Node, operands: list[Tensor], total: Value, place: Place) -> Value:
    """One term more of a `sum`, of the square of a `norm` or of a dot product."""
    first = operands[0][place].to(total.element)
    if node.op is ops.SUM:
        return total + first
    second = first if operands[-1] is operands[0] else operands[-1][place].to(total.element)
    return total + first * second if node.attribute == IN_ORDER else first.fma(second, total)


def sum(node: Node, *operands: Tensor) -> Tensor:
    a = operands[0]
    start = _number(a, -0.0)  # −0 + x is x for every x, so LLVM drops the first addition
    start = start.to(FLOAT64) if math.prod(a.shape) > LONG_ROW and node.attribute != IN_ORDER else start
    return Tensor.of(fold(a.code, a.shape, start, lambda total, at: summed(node, [*operands], total, at)).to(a.element))


def norm(node: Node, a: Tensor) -> Tensor:
    return Tensor.of(length(node, sum(node, a)[()], a))


def is_risky(square: Value) -> Value:
    """Whether a sum of squares may have lost some to underflow, or has overflowed."""
    return (square < (2.0**-103 if square.element is FLOAT32 else 2.0**-970)) | square.equals(math.inf)


def length(node: Node, square: Value, a: Tensor) -> Value:
    """The norm of `a`, given the sum of its squares. Where that is risky, `a` is first divided by its largest entry."""
    code, result, risky = a.code, Variable(square.call("sqrt")), is_risky(square)
    with code.when(risky.across("or")):
        scale = fold(code, a.shape, square.like(0), lambda best, at: best.at_least(abs(a[at].to(square.element))))
        risky &= (scale > 0) & (scale < math.inf)
        with code.when(risky.across("or")):  # most often it was only a point's distance to itself
            scaled = Tensor(code, a.shape, square.element, lambda at: a[at].to(square.element) / scale)
            result.set(risky.where(sum(node, scaled)[()].call("sqrt") * scale, result.get()))
    return result.get()


def largest(node: Node, a: Tensor) -> Tensor:
    return Tensor.of(fold(a.code, a.shape, _number(a, -math.inf), lambda best, place: larger(best, a[place])))


def smallest(node: Node, a: Tensor) -> Tensor:
    return Tensor.of(fold(a.code, a.shape, _number(a, math.inf), lambda best, place: smaller(best, a[place])))


def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if not node.shape:
        return sum(node, a, b)
    a, b, cut = a.kept(), b.kept(), len(a.shape) - 1

    def entry(place: Place) -> Value:
        return fold(a.code, b.shape[:1], _number(a, -0.0), lambda t, k: a[place[:cut] + k].fma(b[k + place[cut:]], t))

    return _tensor(node, a, entry, COSTLY)


def outer(node: Node, a: Tensor, b: Tensor) -> Tensor:
    a, b = a.kept(), b.kept()
    return _tensor(node, a, lambda place: a[place[:1]] * b[place[1:]], 1)


def transpose(node: Node, a: Tensor) -> Tensor:
    return _tensor(node, a, lambda place: a[place[::-1]], a.cost)


def diag(node: Node, a: Tensor) -> Tensor:
    if len(node.shape) == 1:
        return _tensor(node, a, lambda place: a[place * 2], a.cost)
    a = a.kept()
    return _tensor(node, a, lambda place: a.code.integer(place[0]).equals(place[1]).where(a[place[:1]], 0), 1)


def fill(node: Node, a: Tensor) -> Tensor:
    return _tensor(node, a, a.__getitem__, 0)


def ties(node: Node, a: Tensor, slopes: Tensor) -> Tensor:
    return fill(node, Tensor.of(_number(a, 0)))


def reshape(node: Node, a: Tensor) -> Tensor:
    def entry(place: Place) -> Value:
        offset = flattened(place, known(node.shape))
        return a[tuple(offset // math.prod(a.shape[axis + 1 :]) % size for axis, size in enumerate(a.shape))]

    return _tensor(node, a, entry, a.cost + 1)


def concat(node: Node, *parts: Tensor) -> Tensor:
    whole, start = buffer(parts[0].code, known(node.shape), parts[0].element), 0
    for part in parts:
        Stored(whole.pointer + start * whole.pitch, part.shape, whole.pitch, varies=True).assign(part)
        start += math.prod(part.shape)
    return whole


array = concat


def linspace(node: Node, a: Tensor, b: Tensor) -> Tensor:
    last = max(known(node.shape)[0] - 1, 1)
    stride = (b[()] - a[()]) / last

    def entry(place: Place) -> Value:
        steps = a.code.integer(place[0])
        return steps.equals(last).where(b[()], stride * steps.to(a.element) + a[()])

    return _tensor(node, a, entry, 3)


def is_whole(number: Value) -> Value:
    return abs(number - number.call("rint")) <= abs(number).at_least(1) * WHOLE_TOLERANCE


def _start(node: Node, given: Tensor, size: int, reach: int) -> tuple[Index, Value | None]:
    """A first index that is safe to read from, and the lanes where the given one, and it plus `reach`, are in range."""
    low, high = max(0, -reach), size - max(0, reach)
    fixed = number_of(node.args[1])
    if fixed is not None and fixed.is_integer() and low <= (fixed + size if fixed < 0 else fixed) < high:
        return int(fixed) % size, None
    number = given[()]
    first = (number < -0.5).where(number + size, number).call("rint")
    sound = is_whole(number) & (first >= low) & (first < high)
    first = sound.where(first, low).to(INT64)
    by_lane = any(variable.op is ops.TOKEN and variable.attribute == 0 for variable in node.args[1].free)
    return first if by_lane and first.lanes > 1 else first.lane(0), sound


def _part(node: Node, a: Tensor, moved: Callable[[Place], Place], sound: Value | None) -> Tensor:
    if sound is None:
        return _tensor(node, a, lambda place: a[moved(place)], a.cost)
    return _tensor(node, a, lambda place: sound.where(a[moved(place)], math.nan), a.cost + 1)


def index(node: Node, a: Tensor, given: Tensor) -> Tensor:
    axis = node.attribute
    first, sound = _start(node, given, a.shape[axis], 0)
    return _part(node, a, lambda place: (*place[:axis], first, *place[axis:]), sound)


def slice(node: Node, a: Tensor, given: Tensor) -> Tensor:
    axis, stride = node.attribute
    reach = stride * (known(node.shape)[axis] - 1)
    if abs(reach) >= a.shape[axis]:
        return _tensor(node, a, lambda place: _number(a, math.nan), 0)
    first, sound = _start(node, given, a.shape[axis], reach)
    return _part(node, a, lambda place: (*place[:axis], first + place[axis] * stride, *place[axis + 1 :]), sound)
