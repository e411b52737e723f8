"""A sweep's axes as its picture names them. All is known before any run, so a wrong request is refused then."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from dia.api.arguments import expect
from dia.check.names import suggestion
from dia.pictures.panel import is_labelled
from dia.pictures.sweeps import drawn_of
from dia.syntax.builder import plain
from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import Array


@attrs.frozen(eq=False)
class Layout:
    """`axes` end with the frames if it `has_frames`, and then with the last alone if `is_final`."""

    axes: dict[str, Array]
    log: list[str]
    has_frames: bool
    is_final: bool


def as_numbers(axes: Mapping[str, Array]) -> dict[str, Array]:
    """An axis of arrays is shown by its indices."""
    return dict((n, ticks) if ticks.ndim == 1 else (f"{n} (index)", np.arange(len(ticks))) for n, ticks in axes.items())


def layout_of(
    axes: Mapping[str, Array], has_frames: bool, times: Array | None, observables: Collection[str], log: object
) -> Layout:
    drawn = as_numbers(axes)
    names = {plain(name): name for name in (*observables, *drawn) if name not in drawn or not is_labelled(drawn[name])}
    is_final = False
    if has_frames:
        frames, steps = drawn.popitem()
        # Only the ends were kept, and the last is the result.
        is_final = len(steps) == 2 and any(len(ticks) > 1 for ticks in drawn.values())
        label, ticks = (frames, steps) if times is None or "depth" in names else ("depth", times)
        drawn[label] = ticks[-1:] if is_final else ticks
        names = {"depth": label} | names | {frames: label}
    drawn_of(drawn, has_frames)
    wanted: list[Any] = [log] if isinstance(log, str) or not isinstance(log, Iterable) else list(log)
    for name in wanted:
        expect(name, str, "what has a logarithmic scale", "a name")
        if plain(name) not in names:
            hints = suggestion(name, names) or [f"that can be {', '.join(names)}"]
            raise InputError(f"the picture has no {name} to put on a logarithmic scale", hints=hints)
        if (ticks := drawn.get(names[plain(name)])) is not None and not (ticks > 0).any():
            raise InputError(f"{name} has no positive value, so it can't have a logarithmic scale")
    return Layout(drawn, [names[plain(name)] for name in wanted], has_frames, is_final)
