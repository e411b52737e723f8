"""The marks of one shot: dots for its tokens, stars for its queries, and squares and the like for its memories."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import attrs
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from dia.pictures.camera import Shot
from dia.pictures.canvas import handle
from dia.pictures.colours import Palette
from dia_runtime.arrays import Floats

QUERY = "#d7261e"
_MEMORIES = (("s", "#e69f00"), ("D", "#cc79a7"), ("^", "#8a6a4f"), ("P", "#56b4e9"))
_GREY_MEMORIES = (("s", "#b4b9c3"), ("D", "#7d8494"), ("^", "#b4b9c3"), ("P", "#7d8494"))  # beside coloured tokens


@attrs.frozen
class Marks:
    """For the shots of one space, whose weights share a scale of areas. `zoom` is below 1 in a small panel."""

    shots: Sequence[Shot]
    palette: Palette
    zoom: float = 1.0

    @property
    def memories(self) -> dict[str, tuple[str, str]]:
        looks = _GREY_MEMORIES if self.palette.by_token else _MEMORIES
        return dict(zip(dict.fromkeys(name for shot in self.shots for name in shot.memories), cycle(looks)))

    @property
    def key(self) -> dict[str, Line2D]:
        key = {"query": handle("*", QUERY, 11)} if len(self.shots[0].queries) else {}
        return key | {f"memory {name}": handle(marker, colour, 6) for name, (marker, colour) in self.memories.items()}

    def sizes(self, shot: Shot) -> Floats:
        return self.zoom * _areas(shot.weights, [each.weights for each in self.shots])

    def draw(
        self, axes: Axes, shot: Shot, place: Callable[[Floats], Floats], light: Callable[[Floats], Floats]
    ) -> list[Artist]:
        def dots(points: Floats, colours: Any, sizes: Any, **look: Any) -> Artist:
            has_place = np.isfinite(points).all(axis=1)
            faces = np.broadcast_to(to_rgba_array(colours), (len(points), 4)).copy()
            faces[:, 3] = light(points)
            x, y = place(points[has_place]).T
            sizes = np.broadcast_to(sizes, len(points))[has_place]
            return axes.scatter(x, y, sizes, faces[has_place], edgecolors="white", **look)

        rim = 0.3 if len(shot.points) < 300 else 0
        drawn = [dots(shot.points, self.palette.of_tokens(shot), self.sizes(shot), linewidths=rim, zorder=3)]
        for name, (points, weights) in shot.memories.items():
            marker, colour = self.memories[name]
            sizes = 1.3 * self.zoom * _areas(weights, [weights])
            drawn.append(dots(points, colour, sizes, marker=marker, linewidths=0.5 * self.zoom, zorder=2.5))
        if count := len(shot.queries):
            size = self.zoom * (170 if count < 20 else 45)
            drawn.append(dots(shot.queries, QUERY, size, marker="*", linewidths=0.5, zorder=4))
        return drawn


def _areas(weights: Floats, among: Sequence[Floats]) -> Floats:
    """In proportion to the weights, but that every token stays visible."""
    count = max(map(np.count_nonzero, among))
    usual = float(np.interp(np.log10(count or 1), [1, 2, 3.2], [46, 24, 6]))
    total, heaviest = max(each.sum() for each in among) or 1.0, max(each.max(initial=0) for each in among) or 1.0
    areas: Floats = np.maximum(weights * min(usual * count / total, 400 / heaviest), 2.5)
    return areas
