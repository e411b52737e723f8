"""Pictures of a sweep: which axes are drawn, and as what."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from dia.pictures.panel import Panel, is_labelled
from dia.pictures.paths import check_picture_path
from dia.pictures.settings import own_settings
from dia_runtime.arrays import Floats, real_array
from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_CURVES = 8  # over numbers; more make a heat map
_MAX_PANELS = 9


def drawn_of(axes: Mapping[str, Array], has_frames: bool) -> list[str]:
    """The names of the axes that a picture shows. The others are at their last value."""
    drawn = [name for name, ticks in axes.items() if len(ticks) > 1] or list(axes)[:1]
    if not drawn:
        raise InputError("a picture needs an axis, and this sweep averages over all", hints=["keep one"])
    if has_frames and len(drawn) > 2 and drawn[-1] == list(axes)[-1]:
        drawn.pop()
    if len(drawn) > 2 + is_labelled(axes[drawn[0]]):
        cause = f"a picture shows two swept axes, and this sweep keeps {', '.join(drawn)}"
        raise InputError(cause, hints=["average over one, or fix it"])
    return drawn


def plot_sweep(
    values: Mapping[str, object],
    axes: Mapping[str, object],
    *,
    path: str | os.PathLike[str] | None = None,
    title: str | None = None,
    overlay: Mapping[str, tuple[object, object]] | None = None,
    errors: Mapping[str, object] | None = None,
    log: Collection[str] = (),
    has_frames: bool = True,
    times: Floats | None = None,
) -> Figure:
    """Draw a panel for each of `values`, whose leading dimensions are `axes`. The first axis may have labels.

    Two axes give curves where the first is short, and else a heat map. The frames, which come last, count as an axis
    unless there are two others. `errors` are bands around the curves, and `times` are each curve's own.
    `overlay` maps names to (x, y), drawn over each panel. `log` names values and axes.
    """
    file = None if path is None else check_picture_path(path, animated=False)
    grid = {name: _ticks(name, ticks) for name, ticks in axes.items()}
    drawn, shape = drawn_of(grid, has_frames), tuple(map(len, grid.values()))
    notes = [f"at {name} = {_spelt(ticks[-1])}" for name, ticks in grid.items() if name not in drawn]
    first, is_along = grid[drawn[0]], drawn[-1] == list(grid)[-1]
    is_short = len(first) <= _MAX_CURVES and not overlay and (is_along or any(name in log for name in values))
    is_heat = len(drawn) == 3 or (len(drawn) == 2 and not is_labelled(first) and not is_short)

    kept = {name: _shown(grid[name], name in log) for name in drawn}
    swept = [name for name in drawn if not has_frames or name != list(grid)[-1]]
    notes += [f"{name} ≤ 0 is off the scale" for name in swept if len(kept[name]) < len(grid[name])]

    def cut(name: str, given: object) -> Floats:
        array = np.asarray(given)
        if array.dtype.kind not in "biuf" or array.shape[: len(shape)] != shape:
            raise InputError(f"{name} must be numbers of shape {shape}, not {array.dtype} of shape {array.shape}")
        array = array[tuple(slice(None) if axis in drawn else -1 for axis in grid)]
        return np.asarray(array[np.ix_(*kept.values())], np.float64)

    panels = []
    for name, given in values.items():
        array, error = cut(name, given), cut(name, errors[name]) if errors and name in errors else None
        for entry in np.ndindex(array.shape[len(drawn) :]):
            label, place = name + (str(list(entry)) if entry else ""), (..., *entry)
            panels.append(Panel(label, array[place], None if error is None or is_heat else error[place], name in log))
    ticks = {name: grid[name][kept[name]] for name in drawn}
    if len(drawn) == 3:
        headings = list(enumerate(ticks.pop(drawn[0])))
        panels = [panel._replace(values=panel.values[k], heading=str(text)) for panel in panels for k, text in headings]
    notes += _remarks(panels)
    across = None
    if times is not None and is_along and not is_heat and "time" not in grid:
        across, log = cut("the times", times), [*log, *["time"] * (drawn[-1] in log)]
        ticks["time"] = ticks.pop(drawn[-1])
    lines = {name: (np.asarray(x, float), np.asarray(y, float)) for name, (x, y) in (overlay or {}).items()}

    with own_settings():
        from dia.pictures.charts import Chart

        return Chart(ticks, across, is_heat, log, lines).drawn(panels[:_MAX_PANELS], title, notes, file)


def _ticks(name: str, given: object) -> Array:
    ticks = np.asarray(given)
    ticks = ticks if is_labelled(ticks) else real_array(given, f"the values of {name}").astype(np.float64)
    if ticks.ndim != 1 or not ticks.size:
        raise InputError(f"can't draw a sweep over {name}, whose values must be a list of numbers")
    return ticks


def _spelt(tick: object) -> str:
    return tick if isinstance(tick, str) else f"{tick:g}"


def _shown(ticks: Array, is_log: bool) -> Array:
    """The indices of the ticks that are drawn, in order."""
    order = np.arange(len(ticks)) if is_labelled(ticks) else np.argsort(ticks, kind="stable")
    return order[ticks[order] > 0] if is_log else order


def _remarks(panels: list[Panel]) -> list[str]:
    shown = panels[:_MAX_PANELS]
    remarks = {
        f"{len(shown)} of {len(panels)} values drawn": len(shown) < len(panels),
        "mean ± standard error": any(p.errors is not None and np.isfinite(p.errors).any() for p in shown),
        "grey areas and gaps have no finite value": not all(np.isfinite(p.values).all() for p in shown),
        "values ≤ 0 are off the scale": any(p.is_log and (p.values <= 0).any() for p in shown),
    }
    return [text for text, holds in remarks.items() if holds]
