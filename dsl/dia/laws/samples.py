"""The seeded states on which a claim is tried, and the simpler ones that a counterexample shrinks to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from dia_runtime.arrays import Floats
from dia_runtime.state import Measure

CONTEXT, QUERY, POSITION = " context", " query", " position"  # no input's key starts with a space


@attrs.frozen(eq=False)
class Cloud:
    """A measure whose weights are kept as they will be printed. What is None has its default."""

    points: Floats
    weights: Floats | None = None
    positions: Floats | None = None

    def measure(self) -> Measure:
        return Measure(self.points, self.weights, self.positions)

    def some(self, kept: NDArray[np.bool_]) -> Cloud:
        weights, positions = (None if part is None else part[kept] for part in (self.weights, self.positions))
        return Cloud(self.points[kept], weights, positions)


Sample: TypeAlias = Mapping[str, Floats | Cloud]
"""The drawn params and memories by key, and for maps the three parts of a state."""


@attrs.frozen
class Style:
    """How a state is drawn. An `ordinary` one has no ties, zeros or extremes, so a fault on it is no accident.

    `change` gives other values for some parts of the sample, once it is drawn.
    """

    tokens: int
    scale: float = 1
    shift: float = 0
    whole: bool = False
    positive: bool = False
    ordinary: bool = False
    change: Callable[[np.random.Generator, Sample], Sample] | None = None


def enough_tokens(width: int) -> int:
    """For a covariance to be regular."""
    return min(width, 30) + 3


def styles(round: int, width: int, has_ode: bool) -> list[Style]:
    """An `ode` is slow to solve, and large points make it stiff, so it has one state in each round, and a mild one."""
    far = 2.0 if has_ode else (3.0, 10.0, 100.0, 1000.0)[round % 4]
    enough = enough_tokens(width)
    chosen = [
        Style(enough, ordinary=True),
        Style(1 + round % 3),
        Style(enough + round, positive=True, ordinary=True),
        Style(2 + round % 5, whole=True),
        Style(4, scale=0.1, shift=far * (round % 2)),
        Style(40 if round == 4 else 6, scale=far),
    ]
    return [chosen[round % len(chosen)]] if has_ode else chosen


def some_points(random: np.random.Generator, style: Style, shape: tuple[int, ...]) -> Floats:
    if style.whole:
        return np.asarray(random.integers(-2, 3, shape), float)
    points = random.uniform(0.05, 1, shape) if style.positive else random.standard_normal(shape)
    return np.asarray(np.round(points * style.scale + style.shift, 4))


def some_cloud(random: np.random.Generator, style: Style, width: int) -> Cloud:
    count = style.tokens
    weights = random.integers(1 if style.ordinary else 0, 6, count).astype(float)
    weights[random.integers(count)] += 1
    positions = [
        None,
        np.round(random.uniform(-3, 9, count), 2),
        random.integers(0, 4, count).astype(float),
        random.integers(0, 10 ** random.integers(1, 4), count).astype(float),
    ][random.integers(4)]
    return Cloud(some_points(random, style, (count, width)), weights if random.random() < 0.7 else None, positions)


def some_state(random: np.random.Generator, style: Style, context_width: int, width: int) -> Sample:
    """The query is a point of its own, or one of the tokens; its position is a token's, or lies between or beyond."""
    context = some_cloud(random, style, context_width)
    positions, token = context.measure().positions, random.integers(style.tokens)
    query, position = some_points(random, style, (width,)), positions[token]
    if style.ordinary:
        position = max(position, np.median(positions)) + random.choice([0, 0, 0.5, 7])
    elif context_width == width and random.random() < 0.4:
        query = context.points[token]
    else:
        position += random.choice([0, 0, -1, -0.5, 0.5, 1])
    return {CONTEXT: context, QUERY: query, POSITION: np.array(round(float(position), 3))}


def nudged(sample: Sample, fixed: frozenset[str], amount: float) -> Sample:
    """Each point and param, moved by about that share of itself. Zeros stay zero, and equal entries stay equal."""

    def moved(array: Floats) -> Floats:
        return np.asarray(array * (1 + amount * np.sin(array * 977.3 + 1)))

    return {
        key: attrs.evolve(value, points=moved(value.points))
        if isinstance(value, Cloud)
        else (value if key in fixed or key == POSITION else moved(value))
        for key, value in sample.items()
    }


def simpler(value: Floats | Cloud) -> Iterator[Floats | Cloud]:
    """Candidates with fewer tokens, clauses or digits, the simplest first."""
    if not isinstance(value, Cloud):
        yield from _rounded(value)
        return
    rows = np.arange(len(value.points))
    halves = [rows < len(rows) // 2, rows >= len(rows) // 2] if len(rows) > 3 else []
    for kept in halves + [rows != row for row in rows] * (len(rows) > 1):
        if value.weights is None or value.weights[kept].any():
            yield value.some(kept)
    if value.weights is not None:
        yield attrs.evolve(value, weights=None)
    if value.positions is not None:
        yield attrs.evolve(value, positions=None)
        yield from (attrs.evolve(value, positions=positions) for positions in _rounded(value.positions))
    yield from (attrs.evolve(value, points=points) for points in _rounded(value.points))


def _rounded(array: Floats) -> Iterator[Floats]:
    if not array.any():
        return
    yield np.zeros_like(array)
    if not np.isin(array, (0, 1, -1)).all():
        yield np.asarray(np.sign(array))
    for digits in (0, 1, 2):
        rounded = np.asarray(np.round(array, digits) + 0.0)
        if np.array_equal(rounded, array):
            return
        yield rounded
