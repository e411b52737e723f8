"""A sweep's axes as its picture names them. All is known before any run, so a wrong request is refused then."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import attrs
import numpy as np

from dia.api.depths import logarithmic
from dia.pictures.panel import is_labelled
from dia.pictures.sweeps import drawn_of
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
    names = {name: name for name in (*observables, *drawn) if name not in drawn or not is_labelled(drawn[name])}
    is_final = False
    if has_frames:
        frames, steps = drawn.popitem()
        # Only the ends were kept, and the last is the result.
        is_final = len(steps) == 2 and any(len(ticks) > 1 for ticks in drawn.values())
        label, ticks = (frames, steps) if times is None or "time" in drawn else ("time", times)
        drawn[label] = ticks[-1:] if is_final else ticks
        names = {"depth": label, "time": label} | names | {frames: label}
    drawn_of(drawn, has_frames)
    scaled = sorted(names[name] for name in logarithmic(log, names))
    for name in scaled:
        if name in drawn and not (drawn[name] > 0).any():
            raise InputError(f"{name} has no positive value, so it can't have a logarithmic scale")
    return Layout(drawn, scaled, has_frames, is_final)
