"""Pictures of a sweep: curves over one axis, and heat maps over two."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from dia.pictures.paths import check_picture_path
from dia.pictures.settings import own_settings
from dia_runtime.errors import InputError
from dia_runtime.state import Floats, real_array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_sweep(
    values: Mapping[str, object],
    axes: Mapping[str, object],
    *,
    path: str | os.PathLike[str] | None = None,
    title: str | None = None,
    overlay: Mapping[str, tuple[object, object]] | None = None,
    curves: bool | None = None,
) -> Figure:
    """Draw a panel for each of `values`, whose leading dimensions are `axes`, in order, with the frames last.

    Axes with one value are dropped. Of three, the last frame is drawn. Two give a heat map whose first axis is
    horizontal, or, with `curves` (the default for at most 8 values of the first), a curve for each of its values.
    `overlay` maps names to (x, y), drawn over each panel. Values that aren't finite are left grey, or as gaps.
    """
    file = None if path is None else check_picture_path(path, animated=False)
    if not values or not axes:
        raise InputError("a sweep's picture needs a value and an axis")
    grid = {name: real_array(ticks, f"the values of {name}").astype(np.float64) for name, ticks in axes.items()}
    if flat := [name for name, ticks in grid.items() if ticks.ndim != 1 or not ticks.size]:
        raise InputError(f"can't draw a sweep over {flat[0]}, whose values must be a list of numbers")
    shape = tuple(map(len, grid.values()))
    drawn = [name for name, ticks in grid.items() if len(ticks) > 1] or list(grid)[:1]
    if len(drawn) == 3 and drawn[-1] == list(grid)[-1]:
        drawn.pop()
    if len(drawn) > 2:
        raise InputError(
            f"a picture shows two axes and the last frame, but this sweep has {', '.join(drawn)}",
            hints=["average over one, or fix it"],
        )
    notes = [f"at {name} = {ticks[-1]:g}" for name, ticks in grid.items() if name not in drawn]
    panels: dict[str, Floats] = {}
    for name, given in values.items():
        array = np.asarray(given)
        if array.dtype.kind not in "biuf" or array.shape[: len(shape)] != shape:
            raise InputError(f"{name} must be numbers of shape {shape}, not {array.dtype} of shape {array.shape}")
        array = array[tuple(slice(None) if axis in drawn else -1 for axis in grid)].astype(np.float64)
        for entry in np.ndindex(array.shape[len(drawn) :]):
            panels[name + (str(list(entry)) if entry else "")] = array[(..., *entry)]
    if len(panels) > 9:
        notes.append(f"9 of {len(panels)} values drawn")
        panels = dict(list(panels.items())[:9])
    if not all(np.isfinite(array).all() for array in panels.values()):
        notes.append("grey areas and gaps have no finite value")
    if curves is None:
        curves = len(grid[drawn[0]]) <= 8 and drawn[-1] == list(grid)[-1] and not overlay
    lines = {name: (np.asarray(x, float), np.asarray(y, float)) for name, (x, y) in (overlay or {}).items()}

    with own_settings():
        from dia.pictures.charts import draw_sweep

        return draw_sweep(panels, {name: grid[name] for name in drawn}, lines, curves, title, notes, file)
