"""A snapshot on the line: the density of all its tokens."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from dia.pictures import canvas
from dia.pictures.camera import Shot
from dia.pictures.marks import QUERY
from dia.pictures.projections import finite
from dia.pictures.spaces import Space
from dia.pictures.trails import Panel
from dia_runtime.arrays import Floats


class Histogram(Panel):
    """All those of a space have the same bins and limits."""

    def __init__(self, axes: Axes, space: Space, shots: Sequence[Shot]) -> None:
        super().__init__(axes, space, shots)
        measures = [(shot.points, shot.weights) for shot in space.shots]
        measures += [memory for shot in space.shots for memory in shot.memories.values()]
        places = finite(np.concatenate([points for points, _ in measures] + [shot.queries for shot in space.shots]))
        low, high = places.min(), places.max()
        room = 0.0 if high - low > 1e-9 * max(abs(low), abs(high)) else abs(high) / 10 or 0.5
        self._edges = np.linspace(low - room, high + room, int(np.clip(2 * np.sqrt(shots[0].count), 15, 80)) + 1)
        highest = max(self._masses(points, weights).max() / weights.sum() for points, weights in measures)
        canvas.style(axes, space.names[0], "density")
        margin = 0.03 * np.ptp(self._edges)
        axes.set(xlim=(self._edges[0] - margin, self._edges[-1] + margin), ylim=(0, 1.06 * highest))
        for name, (_, colour) in space.marks.memories.items():
            self.key[f"memory {name}"] = Line2D([], [], color=colour, linewidth=1.5)

    def _masses(self, points: Floats, weights: Floats) -> Floats:
        """For each unit of length."""
        masses: Floats = np.histogram(points[:, 0], self._edges, weights=weights)[0] / np.diff(self._edges)
        return masses

    def _artists(self, shot: Shot) -> list[Artist]:
        palette, shades = self.space.marks.palette, shot.shades
        density = self._masses(shot.points, shot.weights)
        layers: list[tuple[Floats, object]] = [(density, canvas.LINES[0])]
        if shades is not None and palette.classes:
            colours = palette.of(np.array(palette.classes))
            parts = [self._masses(shot.points, shot.weights * (shades == value)) for value in palette.classes]
            layers = list(zip(parts, map(tuple, colours), strict=True))
        elif shades is not None:  # a bar has the colour of its tokens' mean
            layers = [
                (density, palette.of(self._masses(shot.points, shot.weights * shades) / (density + (density == 0))))
            ]
        drawn: list[Artist] = []
        below = np.zeros_like(density)
        for heights, colour in layers:
            drawn += self.axes.bar(self._edges[:-1], heights, np.diff(self._edges), below, align="edge", color=colour)
            below = below + heights
        for name, (points, weights) in shot.memories.items():
            outline, colour = self._masses(points, weights / weights.sum()), self.space.marks.memories[name][1]
            drawn.append(self.axes.stairs(outline, self._edges, color=colour, linewidth=1.5, zorder=2.5))
        if len(places := shot.queries[:, 0]):
            drawn.append(self.axes.scatter(places, 0 * places, 90, QUERY, marker="*", clip_on=False, zorder=4))
        return drawn

    def label(self, texts: Sequence[str]) -> None:
        """A bar has no name."""
