"""The part of a trace that gets drawn: a bounded number of tokens and frames, however many there are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from dia_runtime.errors import InputError
from dia_runtime.state import Floats, Measure, State

MOST_TOKENS, MOST_QUERIES, MOST_MEMORY, MOST_FRAMES = 1500, 200, 500, 400
_MOST_NUMBERS = 12_000_000


@attrs.frozen
class Film:
    """Each of `rows` is one kept frame: the chosen tokens, with the chosen queries under them."""

    first: State
    tokens: NDArray[np.intp]
    rows: list[Floats]
    kept: list[int]
    depths: Floats  # of every frame, kept or not
    depth_name: str
    notes: list[str]


def chosen(measure: Measure, most: int) -> NDArray[np.intp]:
    """Tokens of positive weight. Where there are too many, a seeded draw that favours the heavy."""
    tokens = np.flatnonzero(measure.weights)
    if len(tokens) <= most:
        return tokens
    keys = np.log(measure.weights[tokens]) + np.random.default_rng(0).gumbel(size=len(tokens))
    return np.sort(tokens[np.argpartition(-keys, most)[:most]])


def record(frames: Iterable[Any]) -> Film:
    kept: dict[int, Floats] = {}
    steps: list[float] = []
    times: list[float | None] = []
    first, stride = None, 1
    for index, frame in enumerate(frames):
        state = frame if isinstance(frame, State) else getattr(frame, "state", None)
        if not isinstance(state, State):
            raise InputError(f"frames must come from trace, but one is a {type(frame).__name__}")
        points = state.context.points
        query = np.empty((0, points.shape[1])) if state.query is None else np.atleast_2d(state.query)
        if first is None:
            first, counts = state, (len(points), len(query))
            tokens = chosen(state.context, min(MOST_TOKENS, max(50, _MOST_NUMBERS // (40 * points.shape[1]))))
            queries = np.unique(np.linspace(0, len(query) - 1, min(len(query), MOST_QUERIES)).round().astype(int))
        if (len(points), len(query)) != counts:
            raise InputError(
                f"the frames must come from one trace, but frame {index} has another number of tokens or queries"
            )
        steps.append(getattr(frame, "step", index))
        times.append(getattr(frame, "time", None))
        if (index - 1) % stride:
            del kept[index - 1]  # it was kept only in case it was the last
        kept[index] = np.concatenate([points[tokens], query[queries]], dtype=np.float64)
        while len(kept) > 3 and (
            len(kept) > MOST_FRAMES + 1 or sum(rows.size for rows in kept.values()) > _MOST_NUMBERS
        ):
            stride *= 2
            kept = {number: rows for number, rows in kept.items() if number % stride == 0 or number == index}
    if first is None:
        raise InputError(
            "there are no frames to draw", hints=["a trace can be read only once; keep it with list(f.trace(…))"]
        )
    sizes = (
        (len(tokens), np.count_nonzero(first.context.weights), "tokens"),
        (len(queries), counts[1], "queries"),
        (len(kept), len(steps), "frames"),
    )
    notes = [f"{drawn:,} of {count:,} {what} drawn" for drawn, count, what in sizes if drawn < count]
    return Film(first, tokens, list(kept.values()), list(kept), *_depths(steps, times), notes)


def _depths(steps: list[float], times: list[float | None]) -> tuple[Floats, str]:
    """Time, where the whole trace is one flow that runs in one direction; otherwise the step."""
    if len(times) > 1 and None not in times[1:]:
        clock = np.array([times[0] or 0.0, *times[1:]], float)
        if clock[0] != clock[-1] and ((np.diff(clock) >= 0).all() or (np.diff(clock) <= 0).all()):
            return clock, "time"
    return np.array(steps, float), "step"
