"""Drawing a sweep's curves and heat maps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from dia.pictures import canvas
from dia_runtime.state import Floats


def draw_sweep(
    panels: Mapping[str, Floats],
    grid: Mapping[str, Floats],
    overlay: Mapping[str, tuple[Floats, Floats]],
    curves: bool,
    title: str | None,
    notes: Sequence[str],
    path: Path | None,
) -> Figure:
    columns = 2 if len(panels) == 4 else min(max(len(panels), 1), 3)
    rows, width = -(-len(panels) // columns) or 1, 6.6 if columns == 1 else 5.0
    figure = canvas.new_picture(width * columns, 0.72 * width * rows + 0.3 * bool(title), title, notes)
    order = np.ix_(*(np.argsort(ticks) for ticks in grid.values()))
    grid = {name: np.sort(ticks) for name, ticks in grid.items()}
    for index, (name, values) in enumerate(panels.items(), 1):
        axes, heat = figure.add_subplot(rows, columns, index), len(grid) == 2 and not curves
        entries = (
            _heat_map(figure, axes, name, values[order], grid)
            if heat
            else _curves(figure, axes, name, values[order], grid)
        )
        halo = [withStroke(linewidth=3.6, foreground="white")]
        for number, (label, (x, y)) in enumerate(overlay.items()):
            dashes = ("--", ":", "-.", "-")[number % 4]
            (line,) = axes.plot(x, y, color=canvas.INK, linestyle=dashes, linewidth=1.6, path_effects=halo)
            entries.append((line, label))
        canvas.legend(axes, entries)
    if path is not None:
        canvas.save(figure, path)
    return figure


def _is_geometric(ticks: Floats) -> bool:
    """Whether ascending values span a wide range in steps that are about equal as ratios."""
    if len(ticks) < 3 or ticks[0] <= 0 or ticks[-1] < 15 * ticks[0]:
        return False
    steps = np.diff(np.log(ticks))
    return bool(steps.max() < 2 * steps.min())


def _scale(axes: Axes, side: str, ticks: Floats) -> None:
    if _is_geometric(ticks):
        axes.set(**{f"{side}scale": "log"})
    else:
        canvas.whole_ticks(axes.xaxis if side == "x" else axes.yaxis, ticks)


def _curves(figure: Figure, axes: Axes, name: str, values: Floats, grid: Mapping[str, Floats]) -> list[tuple[Any, str]]:
    *family, (across, x) = grid.items()
    canvas.style(axes, across, name)
    _scale(axes, "x", x)
    axes.grid(axis="y", color=canvas.GRID, linewidth=0.6)
    axes.set_prop_cycle(color=canvas.LINES)
    lines = axes.plot(x, np.atleast_2d(values).T, linewidth=1.7, marker="o" if len(x) <= 30 else "", markersize=3.5)
    if not family:
        return []
    label, ticks = family[0]
    if len(ticks) <= len(canvas.LINES):
        return [(line, f"{label} = {tick:.6g}") for line, tick in zip(lines, ticks, strict=True)]
    colours = ScalarMappable((LogNorm if _is_geometric(ticks) else Normalize)(ticks[0], ticks[-1]), "viridis")
    for line, colour in zip(lines, colours.to_rgba(ticks), strict=True):
        line.set(color=tuple(colour), linewidth=1)
    canvas.colour_bar(figure, axes, colours, label)
    return []


def _edges(ticks: Floats) -> Floats:
    geometric = _is_geometric(ticks)
    centres = np.log(ticks) if geometric else ticks
    padded = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    edges: Floats = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if geometric else edges


def _heat_map(
    figure: Figure, axes: Axes, name: str, values: Floats, grid: Mapping[str, Floats]
) -> list[tuple[Any, str]]:
    (across, x), (up, y) = grid.items()
    canvas.style(axes, across, up)
    _scale(axes, "x", x)
    _scale(axes, "y", y)
    colours = colormaps["viridis"].with_extremes(bad="#c4c7ce")
    mesh = axes.pcolormesh(_edges(x), _edges(y), np.ma.masked_invalid(values.T), cmap=colours, rasterized=True)
    axes.set(xlim=_edges(x)[[0, -1]], ylim=_edges(y)[[0, -1]])  # an overlay may run off the map
    canvas.colour_bar(figure, axes, mesh, name)
    return []
