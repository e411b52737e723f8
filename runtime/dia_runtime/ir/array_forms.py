"""How each primitive is computed on arrays, of NumPy or of PyTorch. A fault comes out as NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from dia_runtime.ir.size import Shape, known
from dia_runtime.ir.sums import SHORT, long_sum, may_look, surely
from dia_runtime.ir.sums import Array as Array
from dia_runtime.ir.sums import Namespace as Namespace

IN_ORDER = "in order"  # the attribute of a sum, a norm or a dot product that must round alike on every executor
WHOLE_TOLERANCE = 1e-9


class Shaped(Protocol):
    """What an array form may ask of a node."""

    @property
    def args(self) -> Sequence[Shaped]: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def attribute(self) -> Any: ...


def is_whole(xp: Namespace, number: Array) -> Array:
    return xp.abs(number - xp.round(number)) <= WHOLE_TOLERANCE * xp.clip(xp.abs(number), 1, None)


def leading(array: Array, shape: Shape) -> tuple[int, ...]:
    return tuple(array.shape[: array.ndim - len(shape)])


def flat(array: Array, shape: Shape) -> Array:
    return array.reshape(*leading(array, shape), math.prod(known(shape)))


def faulted(xp: Namespace, value: Array, sound: Array) -> Array:
    """NaN wherever `sound`, which has the value's first axes, is false."""
    return (
        value
        if surely(xp, sound)
        else xp.where(sound.reshape(*sound.shape, *[1] * (value.ndim - sound.ndim)), value, math.nan)
    )


def decided(xp: Namespace, outcome: Array, a: Array, b: Array) -> Array:
    return faulted(xp, xp.asarray(outcome, dtype=a.dtype), (a == a) & (b == b))


def select(xp: Namespace, condition: Array, yes: Array, no: Array) -> Array:
    return faulted(xp, xp.where(condition == 1, yes, no), condition == condition)


def power(xp: Namespace, base: Array, exponent: Array) -> Array:
    if math.prod(exponent.shape) == 1 and xp is np and exponent.item() != 0:
        return base ** exponent.item()  # NumPy has fast paths for a plain number
    return faulted(xp, xp.pow(base, exponent), (base == base) & (exponent == exponent))  # IEEE has NaN^0 = 1


def erf(xp: Namespace, a: Array) -> Array:
    if xp is not np:
        return xp.erf(a)
    if a.size < 64:  # not worth importing SciPy for
        return np.vectorize(math.erf, otypes=[a.dtype])(a)
    from scipy import special

    return special.erf(a)


def matmul(xp: Namespace, node: Shaped, a: Array, b: Array) -> Array:
    ranks = len(node.args[0].shape), len(node.args[1].shape)
    if ranks == (2, 2):
        return a @ b
    if node.attribute == IN_ORDER:
        return _dot(xp, node, a, b)
    if ranks == (1, 1):
        if a.ndim > 3 and a.shape[-3] == 1 and b.shape[-2] == 1:
            a, b = b, a
        if a.ndim > 3 and a.shape[-2] == 1 and b.shape[-3] == 1:  # queries against tokens
            return a[..., 0, :] @ xp.swapaxes(b[..., 0, :, :], -1, -2)
        return _dot(xp, node, a, b)
    vector, matrix = (a, b) if ranks == (1, 2) else (b, xp.swapaxes(a, -1, -2))
    if matrix.shape[-3] == 1:  # one matrix for all the rows
        return vector @ matrix[..., 0, :, :]
    return (vector[..., None, :] @ matrix)[..., 0, :]


def _in_order(terms: Array) -> Array:
    return sum((terms[..., k] for k in range(1, terms.shape[-1])), terms[..., 0])


def _dot(xp: Namespace, node: Shaped, a: Array, b: Array) -> Array:
    if node.attribute == IN_ORDER:
        a, b = (xp.moveaxis(side, -1, 0) for side in (a, b))
        if a.shape != b.shape:  # each is read many times, which is quicker where its entries lie side by side
            a, b = (np.ascontiguousarray(side) if xp is np else side.contiguous() for side in (a, b))
        return sum((a[k] * b[k] for k in range(1, len(a))), a[0] * b[0])
    return xp.einsum("...i,...i->...", a, b) if a.shape[-1] <= 16 * SHORT else long_sum(xp, a * b, -1)


def total(xp: Namespace, node: Shaped, a: Array) -> Array:
    return _in_order(a) if node.attribute == IN_ORDER else xp.sum(a, axis=-1)


def norm(xp: Namespace, node: Shaped, a: Array) -> Array:
    return rescaled(xp, lambda a: xp.sqrt(_dot(xp, node, a, a)), a)


def rescaled(xp: Namespace, length_of: Callable[[Array], Array], a: Array) -> Array:
    """The vectors' lengths. One whose squares leave the range of floating point is divided by its largest entry."""
    length, limits = length_of(a), xp.finfo(a.dtype)
    is_risky = (length < (limits.tiny / limits.eps) ** 0.5) | (length == math.inf)
    if not a.shape[-1] or (may_look(xp) and not (is_risky.any() and a[is_risky].any())):
        return length
    largest = xp.amax(xp.abs(a if xp is np else a.detach()), axis=-1)
    scales = xp.where(is_risky & (largest > 0) & (largest < math.inf), largest, 1)
    return length_of(a / scales[..., None]) * scales


def softened(xp: Namespace, length: Array, term: Array) -> Array:
    """sqrt(length² + term), with no square out of range."""
    scale = xp.maximum(length, xp.sqrt(xp.abs(term)))
    divisor = xp.where(scale == 0, 1, scale)
    ratio = xp.where(scale == 0, 1, xp.divide(length, divisor))
    return xp.multiply(scale, xp.sqrt(xp.multiply(ratio, ratio) + xp.divide(xp.divide(term, divisor), divisor)))


def outer(xp: Namespace, node: Shaped, a: Array, b: Array) -> Array:
    return a[..., :, None] * b[..., None, :]


def transpose(xp: Namespace, node: Shaped, a: Array) -> Array:
    return xp.swapaxes(a, -1, -2)


def eye(xp: Namespace, node: Shaped) -> Array:
    return xp.eye(node.shape[0])[None]


def fill(xp: Namespace, node: Shaped, a: Array) -> Array:
    return xp.broadcast_to(a.reshape(*a.shape, *[1] * len(node.shape)), (*a.shape, *known(node.shape)))


def diag(xp: Namespace, node: Shaped, a: Array) -> Array:
    if len(node.shape) == 1:
        return xp.einsum("...ii->...i", a)
    return xp.where(xp.eye(a.shape[-1]) == 1, a[..., None], 0)


def cumsum(xp: Namespace, node: Shaped, a: Array) -> Array:
    return xp.cumsum(a, axis=-1, dtype=xp.float64)


def sort(xp: Namespace, node: Shaped, a: Array) -> Array:
    return faulted(xp, np.sort(a), (a == a).all(-1)) if xp is np else sorted_by(xp, node, a, a)


def sorted_by(xp: Namespace, node: Shaped, a: Array, keys: Array) -> Array:
    """The entries in the order of their keys. Those with equal keys stay in their order."""
    a, order = _together(xp, [a, xp.argsort(keys, stable=True)], 1)
    ordered = np.take_along_axis(a, order, axis=-1) if xp is np else a.gather(-1, order)
    return faulted(xp, ordered, (keys == keys).all(-1))


def argmax(xp: Namespace, node: Shaped, a: Array) -> Array:
    return faulted(xp, xp.asarray(xp.argmax(a, axis=-1), dtype=a.dtype), (a == a).all(-1))


def _together(xp: Namespace, parts: list[Array], rank: int) -> list[Array]:
    """The parts with equal leading axes."""
    axes = xp.broadcast_shapes(*[part.shape[: part.ndim - rank] for part in parts])
    return [
        part if part.shape[: len(axes)] == axes else xp.broadcast_to(part, (*axes, *part.shape[len(axes) :]))
        for part in parts
    ]


def concat(xp: Namespace, node: Shaped, *parts: Array) -> Array:
    vectors = [part if of.shape else part[..., None] for of, part in zip(node.args, parts, strict=True)]
    return xp.concatenate(_together(xp, vectors, 1), axis=-1)


def array(xp: Namespace, node: Shaped, *parts: Array) -> Array:
    return xp.stack(_together(xp, list(parts), len(node.shape) - 1), axis=-len(node.shape))


def reshape(xp: Namespace, node: Shaped, a: Array) -> Array:
    return a.reshape(*leading(a, node.args[0].shape), *node.shape)


def _plain_place(xp: Namespace, place: Array, stop: int) -> int | None:
    """One whole number from 0 up to `stop`, as in `Q[l, h]`. Its checks take longer on arrays than the lookup does."""
    number = place.item() if xp is np and place.size == 1 else math.nan
    return int(number) if 0 <= number < stop and number == int(number) else None


def index(xp: Namespace, node: Shaped, a: Array, i: Array) -> Array:
    axis, size = i.ndim + node.attribute, a.shape[i.ndim + node.attribute]
    if (plain := _plain_place(xp, i, size)) is not None:
        return a[(slice(None),) * axis + (plain,)]
    sound = is_whole(xp, i) & (i > -size - 0.5) & (i < size - 0.5)
    place = xp.asarray(xp.round(xp.where(sound, i, 0)), dtype=xp.int64) % size
    if may_look(xp) and math.prod(i.shape) == 1:
        return faulted(xp, a[(slice(None),) * axis + (int(place.item()),)], sound)
    return faulted(xp, _gathered(xp, a, axis, place, i.ndim), sound)


def sliced(xp: Namespace, node: Shaped, a: Array, start: Array) -> Array:
    """A start below zero counts from the end, provided that the whole slice lies below zero."""
    axis, stride = start.ndim + node.attribute[0], node.attribute[1]
    size, length = a.shape[axis], known(node.shape)[node.attribute[0]]
    if stride > 0 and length and (plain := _plain_place(xp, start, size - stride * (length - 1))) is not None:
        return a[(slice(None),) * axis + (slice(plain, plain + stride * (length - 1) + 1, stride),)]
    first = xp.round(xp.where(start < -0.5, start + size, start))
    last = first + stride * (length - 1)
    sound = is_whole(xp, start) & (first >= 0) & (first < size) & (last >= 0) & (last < size)
    if math.prod(start.shape) == 1 and stride > 0 and surely(xp, sound):
        return a[(slice(None),) * axis + (slice(int(first.item()), int(last.item()) + 1, stride),)]
    places = xp.asarray(xp.where(sound, first, 0), dtype=xp.int64)[..., None] + stride * xp.arange(length)
    return faulted(xp, xp.moveaxis(_gathered(xp, a, axis, places % size, start.ndim), start.ndim, axis), sound)


def _gathered(xp: Namespace, a: Array, axis: int, places: Array, lead: int) -> Array:
    grids = [xp.arange(a.shape[k]).reshape(*[1] * k, -1, *[1] * (places.ndim - k - 1)) for k in range(lead)]
    return xp.moveaxis(a, axis, lead)[(*grids, places)]


def linspace(xp: Namespace, node: Shaped, a: Array, b: Array) -> Array:
    (count,) = known(node.shape)
    steps = xp.arange(count, dtype=a.dtype)
    values = steps * ((b - a) / max(count - 1, 1))[..., None] + a[..., None]
    return xp.where(steps == max(count - 1, 1), b[..., None], values)


def random(xp: Namespace, node: Shaped, seeds: Array) -> Array:
    sound = is_whole(xp, seeds) & (seeds > -0.5)
    draws = [
        getattr(np.random.default_rng(round(seed)), node.attribute)(node.shape)
        for seed in xp.where(sound, seeds, 0).reshape(-1).tolist()
    ]
    return faulted(
        xp, xp.asarray(draws[0][None] if len(draws) == 1 else np.stack(draws)).reshape(*seeds.shape, *node.shape), sound
    )
