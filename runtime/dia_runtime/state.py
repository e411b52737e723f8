"""Measures and states: the immutable values that a pipeline takes and returns."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import attrs
import numpy as np

from dia_runtime.arrays import Floats, frozen, real_array
from dia_runtime.columns import Names
from dia_runtime.dataframes import by_label, columns_of, names_of_row
from dia_runtime.errors import InputError
from dia_runtime.positions import Residues, check_apart, residues_of
from dia_runtime.summary import measure_html


def _per_token(value: object, what: str, count: int) -> Floats:
    array = real_array(value, f"the {what}").astype(np.float64, copy=False)
    if array.shape != (count,):
        found = f"{len(array)} {what}" if array.ndim == 1 else f"{what} of shape {array.shape}"
        raise InputError(f"{count} points came with {found}", hints=["give one for each point"])
    return frozen(array)


def _weights(value: object, count: int) -> Floats:
    weights = _per_token(value, "weights", count)
    if (weights < 0).any():
        token = int(np.argmax(weights < 0))
        raise InputError(f"weights can't be negative, but token {token} has weight {weights[token]:g}")
    return weights


def _normalised(weights: Floats) -> Floats:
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
    _names: Names | None
    _residues: Residues
    _heaviest: float  # the largest weight as it was given, so that a stream can take more in the same unit

    def __init__(self, points: object, weights: object = None, positions: object = None) -> None:
        if isinstance(points, State):
            hints = ["f.lift(state) moves a state, and state.context is its measure"]
            raise InputError("a measure is needed here, and this is a State", hints=hints)
        weights, positions = by_label(weights, points, "the weights"), by_label(positions, points, "the positions")
        names = None
        if (columns := columns_of(points, "the points")) is not None:
            points, names = columns.points, columns.names
            weights, positions = columns.beside("weight", weights), columns.beside("position", positions)
        rows = real_array(points, "the points")
        if rows.ndim not in (1, 2) or rows.size == 0:
            raise InputError(f"the points must be an array (n, d) with n, d ≥ 1, not one of shape {rows.shape}")
        count = len(rows)
        given = None if weights is None else _weights(weights, count)
        masses = np.full(count, 1 / count) if given is None else _normalised(given)
        places = np.arange(float(count)) if positions is None else _per_token(positions, "positions", count)
        residues = None if positions is None else residues_of(positions, places)
        check_apart("the positions", (places, residues))
        _fill(self, points=rows.reshape(count, -1), weights=frozen(masses), positions=frozen(places))
        _fill(self, _names=names, _residues=residues, _heaviest=1.0 if given is None else float(given.max()))

    @classmethod
    def sample(cls, distribution: object, n: int, seed: int | None = None) -> Measure:
        """n independent draws from a frozen `scipy.stats` distribution, or from anything with `rvs`.

        Without a `seed`, each call draws afresh.
        """
        if not hasattr(distribution, "rvs"):
            raise InputError(f"a distribution needs an rvs method, and {type(distribution).__name__} has none")
        for name, number, least in ("n", n, 1), ("seed", 0 if seed is None else seed, 0):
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
        return _mean(self).astype(self.points.dtype)

    def cov(self) -> Floats:
        centered = self.points - _mean(self)
        return _second_moment(centered, self.weights).astype(self.points.dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return _restored, (self.points, self.weights, self.positions, self._names, self._residues, self._heaviest)

    def __repr__(self) -> str:
        count, width = self.points.shape
        weighted = "" if (self.weights == self.weights[0]).all() else " weighted"
        return f"<Measure of {count}{weighted} point{'s' * (count != 1)} in R^{width}, {self.points.dtype}>"

    def _repr_html_(self) -> str:
        return measure_html(self)


def _restored(
    points: Floats, weights: Floats, positions: Floats, names: Names | None, residues: Residues, heaviest: float = 1.0
) -> Measure:
    measure = Measure(points, weights, positions)
    _fill(measure, _names=names, _residues=residues, _heaviest=heaviest)
    return measure


def _mean(measure: Measure) -> Floats:
    """In float64. NumPy sums pairwise only along a contiguous axis, and a matrix product never does."""
    mean: Floats = np.multiply(measure.points.T, measure.weights, order="C").sum(axis=1)
    return mean


def _second_moment(rows: Floats, weights: Floats) -> Floats:
    """Σ w x xᵀ, summed pairwise over short blocks."""
    if len(rows) <= 64:
        return (rows.T * weights) @ rows
    half = len(rows) // 2
    return _second_moment(rows[:half], weights[:half]) + _second_moment(rows[half:], weights[half:])


def with_points(measure: Measure, points: Floats, names: Names | None) -> Measure:
    """The same tokens at other points, which it takes over unchecked."""
    result = object.__new__(Measure)
    _fill(result, points=frozen(points), weights=measure.weights, positions=measure.positions)
    _fill(result, _names=names, _residues=measure._residues, _heaviest=measure._heaviest)
    return result


def tokens_of(points: object, weights: object, positions: object) -> tuple[Measure, Floats]:
    """Some tokens of a larger measure, and their weights as they were given, which may all be zero."""
    if isinstance(points, Measure):
        tokens = points if positions is None else Measure(points.points, given_weights(points), positions)
        tokens = with_points(tokens, points.points, points._names)
    else:
        tokens = Measure(points, None, positions)
    if weights is None:
        return tokens, given_weights(tokens)
    return tokens, _weights(by_label(weights, points, "the weights"), len(tokens.points))


def given_weights(measure: Measure) -> Floats:
    weights: Floats = measure.weights / measure.weights.max() * measure._heaviest
    return weights


def matched(measure: Measure, like: Measure, what: str) -> Measure:
    """The measure with its coordinates in the order of the other's, where both have names for them."""
    order = measure._names and measure._names.order_like(like._names, what)
    return with_points(measure, measure.points.take(order, axis=1), like._names) if order else measure


def all_matched(measures: Mapping[str, Measure], context: Measure | None = None) -> dict[str, Measure]:
    """Each measure matched to the context, or else to the first of its width that has names."""
    result = dict(measures)
    leaders = {context.points.shape[1]: context} if context is not None and context._names else {}
    for key, measure in measures.items():
        if measure._names:
            result[key] = matched(measure, leaders.setdefault(measure.points.shape[1], measure), key)
    return result


def named_after(value: Any, sources: Mapping[str, Measure]) -> Any:
    """A measure computed from others keeps what they know of its columns' names and of its positions' digits."""
    for source in reversed(list(sources.values())) if isinstance(value, Measure) else ():
        if source._names and source.points.shape[1] == value.points.shape[1]:
            _fill(value, _names=source._names)
        if source._residues is not None and np.array_equal(source.positions, value.positions):
            _fill(value, _residues=source._residues)
    return value


def check_positions(measures: Sequence[Measure], *more: tuple[Floats, Residues]) -> None:
    """Refuse positions of different measures that round to one number."""
    if len(measures) + len(more) > 1:
        check_apart("the positions", *[(measure.positions, measure._residues) for measure in measures], *more)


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
        query_positions = by_label(query_positions, query, "the query positions")
        points = None if query is None else _queries(query, context)
        places = None if query_positions is None else _query_positions(query_positions, points)
        memories = as_memories(memory, context)
        queried = [] if places is None else [(places, residues_of(query_positions, places))]
        check_positions([context, *memories.values()], *queried)
        _fill(self, context=context, query=points, query_positions=places, memory=memories)

    def __reduce__(self) -> tuple[object, ...]:
        return State, (self.context, self.query, self.query_positions, dict(self.memory))


def matched_query(query: object, context: Measure) -> object:
    """The query in the order of the context's coordinates, where both have names for them."""
    if isinstance(query, Measure):
        return matched(query, context, "the query").points
    columns = columns_of(query, "the query")
    query, names = (query, names_of_row(query)) if columns is None else (columns.alone("the query"), columns.names)
    order = names and names.order_like(context._names, "the query")
    return np.asarray(query).take(order, axis=-1) if order else query


def _queries(query: object, context: Measure) -> Floats:
    points, width = real_array(matched_query(query, context), "the query"), context.points.shape[1]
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


def as_memories(memory: object, context: Measure | None = None) -> Mapping[str, Measure]:
    if memory is None:
        return _NO_MEMORY
    if not isinstance(memory, Mapping) or not all(isinstance(name, str) for name in memory):
        raise InputError(
            f"memory must map names to measures, not be a {type(memory).__name__}",
            hints=['write memory={"source": points}'],
        )
    return MappingProxyType(all_matched({name: as_measure(value) for name, value in memory.items()}, context))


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
    count, result = len(state.context.points), object.__new__(State)
    names = state.context._names if rows.shape[1] == state.context.points.shape[1] else None
    context = with_points(state.context, frozen(rows)[:count], names)
    query = None if state.query is None else rows[count:] if state.query.ndim == 2 else rows[count]
    _fill(result, context=context, query=query, query_positions=state.query_positions, memory=state.memory)
    return result
