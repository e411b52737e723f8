"""Drawing a sweep's curves, dots and heat maps."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from dia.pictures import canvas
from dia.pictures.panel import Panel, is_labelled
from dia_runtime.arrays import Floats
from dia_runtime.ir.array_forms import Array

# Curves differ in more than colour, for print and for readers who see few colours.
_DASHES: tuple[Any, ...] = ("-", (0, (4, 1.3)), (0, (1, 1.1)), (0, (5, 1.2, 1, 1.2)), (0, (2, 1)))
_MARKERS = "os^Dv<>"
_LABEL_WIDTH, _INCHES_A_LETTER = 32, 0.075
_STRAIGHT = 0.05  # how far from a line, as a share of its rise, a power law may stray

Entries = list[tuple[Any, str]]


@attrs.frozen(eq=False)
class Chart:
    """`grid` has one axis or two, in ascending order. `across`, if given, is where each curve has its points."""

    grid: Mapping[str, Array]
    across: Floats | None
    is_heat: bool
    log: Collection[str]
    overlay: Mapping[str, tuple[Floats, Floats]]

    def drawn(self, panels: Sequence[Panel], title: str | None, notes: Sequence[str], path: Path | None) -> Figure:
        columns = 2 if len(panels) == 4 else min(max(len(panels), 1), 3)
        rows, width = -(-len(panels) // columns) or 1, 6.0 if columns == 1 else 4.6
        labels = self._labels()
        margin = _INCHES_A_LETTER * max([len(line) + 8 for label in labels for line in label.splitlines()], default=0)
        height = max(0.7 * width * rows, 0.21 * sum(len(label.splitlines()) for label in labels) + 0.8)
        figure = canvas.new_picture(width * columns + margin, height + 0.3 * bool(title), title, notes)
        for index, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, index)
            if self.is_heat:
                self._heat_map(figure, axes, panel)
                canvas.legend(axes, self._overlaid(axes))
            elif is_labelled(list(self.grid.values())[-1]):
                _dots(axes, panel, labels)
            else:
                entries = self._curves(axes, panel, labels) + self._overlaid(axes)
                if not labels:
                    canvas.legend(axes, entries)
                elif index == min(columns, len(panels)):
                    _legend_beside(axes, entries)
        if path is not None:
            canvas.save(figure, path)
        return figure

    def _labels(self) -> list[str]:
        """Of the curves or the dots."""
        name, ticks = next(iter(self.grid.items()))
        if is_labelled(ticks):
            return [textwrap.fill(canvas.shown(tick, 6 * _LABEL_WIDTH), _LABEL_WIDTH) for tick in ticks]
        is_family = len(self.grid) == 2 and not self.is_heat
        return [f"{canvas.shown(name, _LABEL_WIDTH)} = {tick:.6g}" for tick in ticks if is_family]

    def _is_log(self, name: str) -> bool:
        return name in self.log or (self.across is None and _is_geometric(self.grid[name]))

    def _scale(self, axes: Axes, side: str, name: str) -> None:
        if self._is_log(name):
            axes.set(**{f"{side}scale": "log"})
        elif self.across is None:
            canvas.whole_ticks(axes.xaxis if side == "x" else axes.yaxis, self.grid[name])

    def _overlaid(self, axes: Axes) -> Entries:
        halo, entries = [withStroke(linewidth=3.6, foreground="white")], []
        for number, (label, (x, y)) in enumerate(self.overlay.items()):
            dashes = ("--", ":", "-.", "-")[number % 4]
            (line,) = axes.plot(x, y, color=canvas.INK, linestyle=dashes, linewidth=1.6, path_effects=halo)
            entries.append((line, label))
        return entries

    def _curves(self, axes: Axes, panel: Panel, labels: list[str]) -> Entries:
        name, values = list(self.grid)[-1], np.atleast_2d(_on_scale(panel))
        places = np.broadcast_to(self.grid[name] if self.across is None else self.across, values.shape)
        canvas.style(axes, name, panel.name)
        self._scale(axes, "x", name)
        axes.grid(axis="both" if panel.is_log else "y", color=canvas.GRID, linewidth=0.6)
        axes.set_axisbelow(True)
        lines = []
        for k, (x, y) in enumerate(zip(places, values, strict=True)):
            colour, marker = canvas.LINES[k % len(canvas.LINES)], _MARKERS[k % len(_MARKERS)] * (len(x) <= 30)
            dashes = _DASHES[k % len(_DASHES)]
            lines += axes.plot(x, y, color=colour, linestyle=dashes, linewidth=1.8, marker=marker, markersize=4)
        if panel.is_log and np.isfinite(values).any():
            axes.set_yscale("log")
        for line, x, y, error in zip(lines, places, values, _rows(panel.errors), strict=False):
            # On a logarithmic scale, a band that reaches 0 would stretch the axis without end.
            low = np.maximum(y - error, y / 10) if panel.is_log else y - error
            axes.fill_between(x, low, y + error, color=line.get_color(), alpha=0.25, linewidth=0)
        if panel.is_log and self._is_log(name) and not labels:
            return _power_law(axes, places[0], values[0])
        return list(zip(lines, labels, strict=False))

    def _heat_map(self, figure: Figure, axes: Axes, panel: Panel) -> None:
        canvas.style(axes, *self.grid)
        axes.set_title(
            textwrap.fill(canvas.shown(panel.heading, 120), 44), color=canvas.INK, fontsize=10, **canvas.VERBATIM
        )
        for side, name in zip("xy", self.grid, strict=True):
            self._scale(axes, side, name)
        x, y = (_edges(ticks, self._is_log(name)) for name, ticks in self.grid.items())
        values, colours = np.ma.masked_invalid(_on_scale(panel).T), colormaps["viridis"].with_extremes(bad="#c4c7ce")
        norm = LogNorm() if panel.is_log and values.count() else None
        mesh = axes.pcolormesh(x, y, values, cmap=colours, norm=norm, rasterized=True)
        axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])  # an overlay may run off the map
        canvas.colour_bar(figure, axes, mesh, panel.name)


def _on_scale(panel: Panel) -> Floats:
    return np.where(panel.values > 0, panel.values, np.nan) if panel.is_log else panel.values


def _rows(errors: Floats | None) -> list[Floats]:
    return [] if errors is None else list(np.atleast_2d(errors))


def _legend_beside(axes: Axes, entries: Entries) -> None:
    """Outside the panel, where it hides no curve."""
    look: dict[str, Any] = {"fontsize": 9, "labelcolor": canvas.INK, "frameon": False, "handlelength": 3}
    box = axes.legend(*zip(*entries, strict=True), loc="upper left", bbox_to_anchor=(1, 1), **look)
    for text in box.get_texts():
        text.set(**canvas.VERBATIM)


def _power_law(axes: Axes, x: Floats, y: Floats) -> Entries:
    """The line that fits a curve on log–log axes, if the curve is about straight."""
    logs = np.log([x, y])[:, np.isfinite(y) & (x > 0)]
    if len(np.unique(logs[0])) < 3:
        return []
    slope, height = np.polyfit(logs[0], logs[1], 1)
    fitted = height + slope * logs[0]
    if np.abs(fitted - logs[1]).max() >= _STRAIGHT * np.ptp(fitted):
        return []
    (line,) = axes.plot(np.exp(logs[0]), np.exp(fitted), color=canvas.INK, linestyle="--", linewidth=1, zorder=1.5)
    return [(line, f"fitted slope {slope:.2f}".replace("-", "−"))]


def _dots(axes: Axes, panel: Panel, labels: list[str]) -> None:
    canvas.style(axes, panel.name)
    values, rows = _on_scale(panel), np.arange(len(labels))
    axes.errorbar(values, rows, xerr=panel.errors, fmt="o", color=canvas.LINES[0], capsize=3)
    axes.set_yticks(rows, labels, color=canvas.INK, **canvas.VERBATIM)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xscale="log" if panel.is_log and np.isfinite(values).any() else "linear")
    axes.grid(color=canvas.GRID, linewidth=0.6)


def _is_geometric(ticks: Floats) -> bool:
    """Whether ascending values span a wide range in steps that are about equal as ratios."""
    if len(ticks) < 3 or ticks[0] <= 0 or ticks[-1] < 15 * ticks[0]:
        return False
    steps = np.diff(np.log(ticks))
    return bool(steps.max() < 2 * steps.min())


def _edges(ticks: Floats, is_log: bool) -> Floats:
    centres = np.log(ticks) if is_log else ticks
    padded = np.pad(centres, 1, mode="reflect", reflect_type="odd") if len(ticks) > 1 else centres + np.arange(-1, 2)
    edges: Floats = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if is_log else edges
