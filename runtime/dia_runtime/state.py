"""Measures and states: the immutable values that a pipeline takes and returns."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from dia_runtime.columns import columns_of, coordinates, split_frame
from dia_runtime.errors import InputError
from dia_runtime.summary import measure_html

Floats: TypeAlias = NDArray[np.floating[Any]]


def frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


def real_array(value: object, what: str, copy: bool = True) -> Floats:
    """A read-only copy of finite numbers: float32 if they are float32, and otherwise float64.

    Without `copy`, an array that is so already is taken over.
    """
    if (columns := columns_of(value)) is not None:
        value = coordinates(columns, what)
    elif hasattr(value, "detach"):  # a tensor, which may be recording gradients, on a GPU, or in bfloat16
        tensor = value.detach().cpu()
        value = tensor.double() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"{what} has masked entries", hints=["fill them, or give those tokens zero weight"])
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and all(isinstance(entry, numbers.Real) for entry in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{what} must be a rectangular array of numbers", hints=[str(error)]) from None
    if array.dtype.kind not in "biuf":
        found = {"U": "text", "S": "bytes", "c": "complex numbers"}.get(array.dtype.kind)
        found = found or (type(value).__name__ if array.ndim == 0 else "other objects")
        raise InputError(f"{what} must be real numbers, not {found}")
    single = array.dtype.kind == "f" and array.dtype.itemsize == 4
    array = np.array(array, np.float32 if single else np.float64, order="C", copy=copy or None)
    if not np.isfinite(array).all():
        place = tuple(int(i) for i in np.argwhere(~np.isfinite(array))[0])
        raise InputError(
            f"{what} must be finite, but " + (f"entry {list(place)}" if place else "it") + f" is {array[place]}"
        )
    return frozen(array)


def _per_token(value: object, what: str, count: int) -> Floats:
    array = real_array(value, f"the {what}").astype(np.float64, copy=False)
    if array.shape != (count,):
        found = f"{len(array)} {what}" if array.ndim == 1 else f"{what} of shape {array.shape}"
        raise InputError(f"{count} points came with {found}", hints=["give one for each point"])
    return frozen(array)


def _normalised(weights: Floats) -> Floats:
    if (weights < 0).any():
        token = int(np.argmax(weights < 0))
        raise InputError(f"weights can't be negative, but token {token} has weight {weights[token]:g}")
    if not weights.any():
        raise InputError("every weight is zero", hints=["a measure needs one token of positive weight"])
    # Weights that are normalised already keep their digits, so a saved measure reads back as it was.
    if weights.max() <= 1 and abs(weights.sum() - 1) <= 1e-15 * np.log2(2 * len(weights)):
        return weights
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])  # the sum can't overflow
    return frozen(weights / weights.sum())


@attrs.frozen(init=False, eq=False, repr=False)
class Measure:
    """Points (n, d) with weights that sum to 1, and positions. A 1-D array is n points on the line."""

    points: Floats
    weights: Floats
    positions: Floats

    def __init__(self, points: object, weights: object = None, positions: object = None) -> None:
        if (columns := columns_of(points)) is not None:
            points, weights, positions = split_frame(columns, weights, positions)
        rows = real_array(points, "the points")
        if rows.ndim not in (1, 2) or rows.size == 0:
            raise InputError(f"the points must be an array (n, d) with n, d ≥ 1, not one of shape {rows.shape}")
        count = len(rows)
        _fill(
            self,
            points=rows.reshape(count, -1),
            weights=frozen(np.full(count, 1 / count))
            if weights is None
            else _normalised(_per_token(weights, "weights", count)),
            positions=frozen(np.arange(float(count)))
            if positions is None
            else _per_token(positions, "positions", count),
        )

    @classmethod
    def sample(cls, distribution: object, n: int, seed: int = 0) -> Measure:
        """n independent draws from a frozen `scipy.stats` distribution, or from anything with `rvs`."""
        if not hasattr(distribution, "rvs"):
            raise InputError(f"a distribution needs an rvs method, and {type(distribution).__name__} has none")
        for name, number, least in ("n", n, 1), ("seed", seed, 0):
            if not isinstance(number, numbers.Integral) or number < least:
                raise InputError(f"{name} must be a whole number, at least {least}, not {number!r}")
        try:
            draws = real_array(distribution.rvs(size=n, random_state=np.random.default_rng(seed)), "the draws")
        except (TypeError, ValueError, MemoryError) as error:
            raise InputError(f"the distribution gave no sample: {error}") from error
        if n > 1 and draws.shape[:1] != (n,):
            raise InputError(f"asked for {n} draws, the distribution gave an array of shape {draws.shape}")
        return cls(draws.reshape(n, -1))  # SciPy drops the first axis of a single draw

    def mean(self) -> Floats:
        mean: Floats = self.weights @ self.points
        return mean.astype(self.points.dtype)

    def cov(self) -> Floats:
        centered = self.points - self.weights @ self.points
        covariance: Floats = (centered.T * self.weights) @ centered
        return covariance.astype(self.points.dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return Measure, (self.points, self.weights, self.positions)

    def __repr__(self) -> str:
        count, width = self.points.shape
        weighted = "" if (self.weights == self.weights[0]).all() else " weighted"
        return f"<Measure of {count}{weighted} point{'s' * (count != 1)} in R^{width}, {self.points.dtype}>"

    def _repr_html_(self) -> str:
        return measure_html(self)


def as_measure(value: object) -> Measure:
    return value if isinstance(value, Measure) else Measure(value)


@attrs.frozen(init=False, eq=False)
class State:
    """A context, with queries (d,) or (m, d), their positions, and memories by name, where there are any."""

    context: Measure
    query: Floats | None
    query_positions: Floats | None
    memory: Mapping[str, Measure]

    def __init__(
        self, context: object, query: object = None, query_positions: object = None, memory: object = None
    ) -> None:
        context = as_measure(context)
        points = None if query is None else _queries(query, context)
        _fill(
            self,
            context=context,
            query=points,
            query_positions=None if query_positions is None else _query_positions(query_positions, points),
            memory=_memories(memory),
        )

    def __reduce__(self) -> tuple[object, ...]:
        return State, (self.context, self.query, self.query_positions, dict(self.memory))


def _queries(query: object, context: Measure) -> Floats:
    points, width = real_array(query, "the query"), context.points.shape[1]
    if points.ndim not in (1, 2) or points.shape[-1] != width:
        raise InputError(
            f"the context is in R^{width}, but the query has shape {points.shape}",
            hints=[f"one query has shape ({width},), and m queries have shape (m, {width})"],
        )
    if points.dtype != context.points.dtype:
        with np.errstate(over="ignore"):
            return real_array(points.astype(context.points.dtype), f"the query, in {context.points.dtype},")
    return points


def _query_positions(positions: object, query: Floats | None) -> Floats:
    if query is None:
        raise InputError("there are query positions, but no query")
    array = real_array(positions, "the query positions").astype(np.float64, copy=False)
    count = query.size // query.shape[-1]
    if array.ndim > 1 or array.size != count:
        raise InputError(f"the query has {count} point{'s' * (count != 1)}, but its positions have shape {array.shape}")
    return frozen(array)


_NO_MEMORY: Mapping[str, Measure] = MappingProxyType({})


def _memories(memory: object) -> Mapping[str, Measure]:
    if memory is None:
        return _NO_MEMORY
    if not isinstance(memory, Mapping) or not all(isinstance(name, str) for name in memory):
        raise InputError(
            f"memory must map names to measures, not be a {type(memory).__name__}",
            hints=['write memory={"source": points}'],
        )
    return MappingProxyType({name: as_measure(measure) for name, measure in memory.items()})


def _fill(instance: object, **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def stacked(state: State) -> Floats:
    """The context's rows, with the queries under them."""
    if state.query is None:
        return state.context.points
    return np.concatenate([state.context.points, state.query.reshape(-1, state.query.shape[-1])])


def moved(state: State, rows: Floats) -> State:
    """The state whose stacked rows are `rows`, which it takes over unchecked."""
    count, context, result = len(state.context.points), object.__new__(Measure), object.__new__(State)
    frozen(rows)
    _fill(context, points=rows[:count], weights=state.context.weights, positions=state.context.positions)
    query = None if state.query is None else rows[count:] if state.query.ndim == 2 else rows[count]
    _fill(result, context=context, query=query, query_positions=state.query_positions, memory=state.memory)
    return result
