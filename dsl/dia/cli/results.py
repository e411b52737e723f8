"""The outcome of a run as it is printed."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from dia.api.map import Map
from dia.cli.answers import value_text
from dia.cli.console import say
from dia.files.write import arrays_of
from dia.pictures.course import Outcome
from dia_runtime.state import State
from dia_runtime.summary import array_text, mean_text, number_text, rows_text, size_text, spread, token_rows

_MOST_FRAMES, _WIDEST_CHANGE = 21, 100


def summary(map: Map, start: State, end: State) -> str:
    def change(before: str, after: str) -> str:
        return f"{before} -> {after}" if len(before + after) < _WIDEST_CHANGE else f"   {before}\n-> {after}"

    before, after = start.context, end.context
    rows = [
        ("context", size_text(before)),
        ("mean", change(mean_text(before), mean_text(after))),
        ("spread", change(number_text(spread(before)), number_text(spread(after)))),
        *token_rows(after),
    ]
    if end.query is not None:
        rows.append(("query", array_text(end.query)))
    return f"{value_text(map)}\n{rows_text(rows)}"


def as_json(outcome: Outcome, type: str) -> dict[str, Any]:
    result: dict[str, Any] = {"type": type, **arrays_of(outcome.state)}
    if outcome.observed:
        result |= {"steps": outcome.steps, "times": outcome.times, "observed": outcome.observed}
    if outcome.noise_seed is not None:
        result["noise_seed"] = outcome.noise_seed
    return result


def print_json(value: object) -> None:
    print(json.dumps(value, default=np.ndarray.tolist, allow_nan=False), flush=True)


def print_observed(outcome: Outcome, thin: bool) -> None:
    """A table with a row for each frame, or, if `thin`, for about twenty of them."""
    count = len(outcome.steps)
    strides = (factor * 10**power for power in range(20) for factor in (1, 2, 5))
    stride = next(stride for stride in strides if not thin or count - 1 <= stride * (_MOST_FRAMES - 1))
    frames = sorted({*range(0, count, stride), count - 1})
    columns = [["step", *[str(outcome.steps[frame]) for frame in frames]]]
    if any(time is not None for time in outcome.times):
        times = [outcome.times[frame] for frame in frames]
        columns.append(["time", *["-" if time is None else number_text(time) for time in times]])
    for name, values in outcome.observed.items():
        columns.append([name, *[_cell(values[frame]) for frame in frames]])
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        say("  ".join(map(str.rjust, row, widths)))


def _cell(value: object) -> str:
    return "-" if value is None else " ".join(array_text(np.asarray(value)).split())
