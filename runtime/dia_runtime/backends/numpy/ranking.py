"""What looks at tokens one by one: `top`, quantiles, counts and lists. These forms serve NumPy and PyTorch alike.

A choice is made on values that carry no gradient, so a gradient reaches only what was chosen.
"""

from __future__ import annotations

import math

import attrs
import numpy as np

from dia_runtime.backends.numpy.integrals import Clauses, counting, shares_of
from dia_runtime.ir.array_forms import Array, Namespace, faulted, is_whole
from dia_runtime.ir.node import Node, Reduction
from dia_runtime.ir.size import known
from dia_runtime.ir.sums import may_look

RANKED = (Reduction.QUANTILE, Reduction.COUNT, Reduction.LIST)
# The `Clauses` that have a value for each token.
BY_TOKEN = ("weights", "positions", "body", "horizon", "condition", "weight", "score", "order", "log_weights")


def with_top(xp: Namespace, clauses: Clauses, top: Array, key: Array) -> Clauses:
    """The clauses with `top K by KEY` as part of their condition. `top` has an axis of length 1 for the tokens."""
    counts, faulty = counting(attrs.evolve(clauses, weight=None, score=None))
    key, is_count = _fixed(xp, key), is_whole(xp, top) & (top > 0.5)
    faulty = faulty | (counts & ((key != key) | ~is_count))
    keys = xp.where(counts & ~faulty, key, -math.inf)
    keys = xp.broadcast_to(keys, (*keys.shape[:-1], clauses.weights.shape[-1]))
    place = xp.asarray(xp.clip(xp.round(xp.where(is_count, top, 1)), 1, keys.shape[-1]) - 1, dtype=xp.int64)
    kept = xp.asarray(counts & (keys >= _highest(xp, keys, place)), dtype=key.dtype)
    return attrs.evolve(clauses, condition=xp.where(faulty, math.nan, kept))


def needed(clauses: Clauses) -> Array:
    """Which tokens some query counts or finds faulty, by the condition. The first always, so that there is one."""
    assert clauses.condition is not None
    is_needed = (clauses.condition != 0).reshape(-1, clauses.condition.shape[-1]).any(0)
    is_needed[0] = True
    return is_needed


def among(clauses: Clauses, is_kept: Array) -> Clauses:
    """For some of the tokens."""
    axis = clauses.weights.ndim - 1
    parts = {name: getattr(clauses, name) for name in BY_TOKEN}
    varying = {name: part for name, part in parts.items() if part is not None and part.shape[axis] == len(is_kept)}
    return attrs.evolve(clauses, **{name: part[(slice(None),) * axis + (is_kept,)] for name, part in varying.items()})


def _highest(xp: Namespace, keys: Array, place: Array) -> Array:
    """The key at that place, counting from 0 and from the highest."""
    most = int(place.max()) + 1 if may_look(xp) else keys.shape[-1]
    if most == 1:
        return xp.amax(keys, axis=-1, keepdims=True)
    if xp is np:
        return _taken(xp, np.sort(np.partition(keys, -most)[..., -most:])[..., ::-1], place)
    return _taken(xp, keys.topk(most).values, place)


def ranked(xp: Namespace, node: Node, clauses: Clauses) -> Array:
    """An integral with one of the `RANKED` reductions."""
    counts, faulty = counting(clauses)
    counts = xp.broadcast_to(counts, (*counts.shape[:-1], clauses.weights.shape[-1]))
    number, sound = counts.sum(-1), ~faulty.any(-1)
    if node.attribute is Reduction.COUNT:
        return faulted(xp, xp.asarray(number, dtype=clauses.body.dtype), sound)
    shape = known(node.shape)
    if node.attribute is Reduction.LIST:
        return faulted(xp, _listed(xp, clauses.body, counts, shape[0]), sound & (number == shape[0]))
    result = _quantile(xp, clauses, counts)
    result = result.reshape(*result.shape[:-1], *shape)
    empty = (number == 0).reshape(*number.shape, *[1] * len(shape))
    result = xp.where(empty, math.nan if clauses.otherwise is None else clauses.otherwise, result)
    assert clauses.fraction is not None
    return faulted(xp, result, sound & ((clauses.fraction >= 0) & (clauses.fraction <= 1))[..., 0])


def _listed(xp: Namespace, body: Array, counts: Array, length: int) -> Array:
    axis, count = counts.ndim - 1, counts.shape[-1]
    body = xp.broadcast_to(body, (*body.shape[:axis], count, *body.shape[axis + 1 :]))
    if length == count:
        return body
    rows = xp.argsort(xp.where(counts, 0, 1), stable=True)[..., xp.arange(length) % count]
    return _taken(xp, body, rows.reshape(*rows.shape, *[1] * (body.ndim - axis - 1)), axis)


def _quantile(xp: Namespace, clauses: Clauses, counts: Array) -> Array:
    """With the entries along one last axis."""
    axis, fraction = counts.ndim - 1, clauses.fraction
    assert fraction is not None

    def by_entry(values: Array) -> Array:
        values = xp.swapaxes(values.reshape(*values.shape[: axis + 1], -1), -1, -2)
        return xp.broadcast_to(values, (*values.shape[:-1], counts.shape[-1]))

    body, counted = by_entry(clauses.body), counts[..., None, :]
    order = _fixed(xp, body if clauses.order is None else by_entry(clauses.order))
    keys = xp.where(counted, order, math.nan)  # NaN comes last
    last, fraction = xp.clip(counted.sum(-1)[..., None] - 1, 0, None), fraction[..., None]
    low, high = (fraction * (1 + side * slack_of(xp, clauses)) for side in (-1, 1))
    if xp is np and clauses.order is None and _are_even(clauses):
        body, rows = np.sort(keys), None
        places = [np.ceil(low * (last + 1)) - 1, np.floor(high * (last + 1))]
    else:
        rows = xp.argsort(keys, stable=True)
        shares = _fixed(xp, shares_of(xp, attrs.evolve(clauses, body=clauses.weights), counts))  # so in float64
        sums = xp.cumsum(_taken(xp, shares[..., None, :], rows), -1)
        places = [(sums < side * sums[..., -1:]).sum(-1)[..., None] for side in (low, high)]
    places = [xp.where(fraction < 1, xp.minimum(xp.clip(place, 0, None), last), last) for place in places]
    places = [xp.asarray(place, dtype=xp.int64) for place in places]
    lower, upper = (_taken(xp, body, place if rows is None else _taken(xp, rows, place)) for place in places)
    return xp.where((counted & (order != order)).any(-1), math.nan, (lower / 2 + upper / 2)[..., 0])


def slack_of(xp: Namespace, clauses: Clauses) -> float:
    """Shares that miss the fraction by less than this part of it count as adding up to it exactly."""
    given = [part for part in (clauses.weight, clauses.score, clauses.fraction) if part is not None]
    return float(max([1e-12, *[4 * xp.finfo(part.dtype).eps for part in given]]))


def _are_even(clauses: Clauses) -> bool:
    weights = clauses.weights
    return (
        clauses.weight is None
        and clauses.score is None
        and clauses.log_weights is None
        and bool(((weights == weights.max(-1, keepdims=True)) | (weights == 0)).all())
    )


def _fixed(xp: Namespace, values: Array) -> Array:
    return values if xp is np else values.detach()


def _taken(xp: Namespace, values: Array, places: Array, axis: int = -1) -> Array:
    return np.take_along_axis(values, places, axis) if xp is np else xp.take_along_dim(values, places, axis)
