"""One panel of particles: the frames of a film that lie in one space."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, pairwise
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize, to_rgba, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from dia.pictures.canvas import FAINT, INK, VERBATIM, shown, whole_ticks
from dia.pictures.film import MOST_MEMORY, Film, chosen
from dia.pictures.views import set_up
from dia_runtime.state import Floats

_QUERY = "#e0352b"
_MEMORIES = (("s", "#e69f00"), ("D", "#b5539c"), ("^", "#8a6a4f"), ("P", "#5b6675"))
_DEPTH = LinearSegmentedColormap.from_list("depth", ["#b5e0d3", "#4db3c0", "#2a74b8", "#27348b"])
_POSITION = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))


def colour_scale(film: Film, causal: bool) -> ScalarMappable:
    values = film.first.context.positions[film.tokens] if causal else film.depths
    low, high = values.min(), values.max()
    return ScalarMappable(Normalize(low, high if high > low else low + 1), _POSITION if causal else _DEPTH)


class Trails:
    def __init__(self, axes: Axes, film: Film, width: int, causal: bool) -> None:
        self.axes, self._count, self._causal = axes, len(film.tokens), causal
        self._frames = np.array([index for index, rows in enumerate(film.rows) if rows.shape[1] == width])
        self._depths = film.depths[film.kept][self._frames]
        rows = np.stack([film.rows[index] for index in self._frames])
        memories = {name: memory for name, memory in film.first.memory.items() if memory.points.shape[1] == width}
        fixed = {name: memory.points[chosen(memory, MOST_MEMORY)] for name, memory in memories.items()}
        others = np.concatenate([rows[:, self._count :].reshape(-1, width), *fixed.values()])
        view = set_up(axes, rows[:, : self._count], others, film.depth_name)
        self._places, self._light = view.project(rows), view.light(rows)
        if width == 1:
            self._places = np.stack(np.broadcast_arrays(self._depths[:, None], self._places[..., 0]), axis=-1)
            whole_ticks(axes.xaxis, film.depths)
        axes.update_datalim(self._places.reshape(-1, 2))
        self._scale = colour_scale(film, causal)
        self._colours = (
            self._scale.to_rgba(film.first.context.positions[film.tokens])
            if causal
            else np.tile(to_rgba(INK), (self._count, 1))
        )
        self._sizes = _sizes(film.first.context.weights[film.tokens])
        self._moving: list[Artist] = []
        self._labels: dict[int, Annotation] = {}
        self.key: dict[str, Line2D] = {}
        if len(rows) > 1:
            x, y = self._places[0].T
            rims = to_rgba_array([FAINT] * self._count + [_QUERY] * (len(x) - self._count), 0.8 * self._light[0])
            sizes = np.pad(0.45 * self._sizes, (0, len(x) - self._count), constant_values=18)
            axes.scatter(x, y, sizes, facecolors="none", edgecolors=rims.tolist(), linewidths=0.5, zorder=2)
            self.key = {"start": _handle("o", FAINT, 4, fill="none"), "token": _handle("o", INK, 6)}
        if rows.shape[1] > self._count:
            self.key["query"] = _handle("*", _QUERY, 11)
        for (name, points), (marker, colour) in zip(fixed.items(), cycle(_MEMORIES)):
            memory = memories[name]
            places, sizes = view.project(points), 1.3 * _sizes(memory.weights[chosen(memory, MOST_MEMORY)])
            if width == 1:
                places = np.insert(places, 0, self._depths[-1], axis=1)
            self._dots(places, view.light(points), colour, sizes, marker=marker, linewidths=0.5, zorder=2.5)
            self.key[f"memory {name}"] = _handle(marker, colour, 6)
        axes.autoscale_view()

    def _dots(self, places: Floats, light: Floats, colours: Any, sizes: Any, **look: Any) -> Artist:
        faces = np.broadcast_to(to_rgba_array(colours), (len(places), 4)).copy()
        faces[:, 3] = light
        return self.axes.scatter(places[:, 0], places[:, 1], sizes, faces, edgecolors="white", **look)

    def draw(self, upto: int) -> None:
        """Show the trails as far as that frame of the film."""
        while self._moving:
            self._moving.pop().remove()
        last, count = int(np.searchsorted(self._frames, upto, side="right")) - 1, self._count
        for token, label in self._labels.items():
            label.xy = tuple(self._places[last, token])
            label.set_visible(last >= 0)
        if last < 0:
            return
        # A trail changes colour in a few bands, since a line for each step would take minutes to draw.
        cuts = np.unique(np.linspace(0, len(self._frames) - 1, min(40, 8000 // count)).round().astype(int))
        thin = float(np.interp(np.log10(count), [1, 3], [1.5, 0.5]))
        for start, stop in pairwise([*cuts[cuts < last], last]):
            pieces, light = self._places[start : stop + 1].swapaxes(0, 1), self._light[start : stop + 1].mean(axis=0)
            colours = np.tile(to_rgba(_QUERY), (len(pieces), 1))
            colours[:count] = (
                self._colours if self._causal else self._scale.to_rgba(self._depths[[start, stop]]).mean(axis=0)
            )
            colours[:, 3] = light * min(1, thin) * (0.4 + 0.5 * stop / len(self._frames) if self._causal else 0.9)
            widths = np.where(np.arange(len(pieces)) < count, thin, 1.4 if len(pieces) < count + 20 else 0.6)
            lines = LineCollection(
                list(pieces), colors=colours, linewidths=widths, capstyle="butt", zorder=1.5, rasterized=count > 300
            )
            self._moving.append(self.axes.add_collection(lines, autolim=False))
        places, light, rim = self._places[last], self._light[last], 0.3 if count < 300 else 0
        self._moving.append(
            self._dots(places[:count], light[:count], self._colours, self._sizes, linewidths=rim, zorder=3)
        )
        if queries := len(places) - count:
            size = 170 if queries < 20 else 45
            self._moving.append(
                self._dots(places[count:], light[count:], _QUERY, size, marker="*", linewidths=0.5, zorder=4)
            )

    def label(self, texts: Sequence[tuple[int, str]]) -> None:
        """Write each text near its token's last place, clear of the others. The layout must be final."""
        figure, frame = self.axes.figure, self.axes.get_window_extent()
        points = self.axes.transData.transform(self._places[-1])
        taken = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in points[[token for token, _ in texts]]]
        turns = np.exp(1j * (0.6 + 2.4 * np.arange(240)))
        for token, text in texts:
            look = {
                "ha": "center",
                "va": "center",
                "fontsize": 8.5,
                "color": INK,
                "zorder": 5,
                "in_layout": False,
                **VERBATIM,
            }
            probe = self.axes.text(0, 0, shown(text, 24), **look)
            size = np.add(probe.get_window_extent().size, 3)
            probe.remove()
            shifts = np.stack([turns.real, turns.imag], 1) * (size / 2 + 5 + 0.6 * np.arange(len(turns))[:, None])
            for shift in [*shifts, shifts[0]]:
                box = Bbox.from_bounds(*(points[token] + shift - size / 2), *size)
                if frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken):
                    break
            taken.append(box)
            far = (np.abs(shift) > size / 2 + 8).any()
            self._labels[token] = self.axes.annotate(
                probe.get_text(),
                tuple(self._places[-1, token]),
                tuple(shift * 72 / figure.dpi),
                textcoords="offset points",
                arrowprops={"arrowstyle": "-", "color": FAINT, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 3}
                if far
                else None,
                bbox={"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.75},
                **look,
            )


def _sizes(weights: Floats) -> Floats:
    """Areas in proportion to the weights, but that every token stays visible."""
    usual = float(np.interp(np.log10(len(weights)), [1, 2, 3.2], [46, 24, 6]))
    areas = weights / weights.mean() * usual
    sizes: Floats = np.maximum(areas * min(1.0, 400 / areas.max()), 2.5)
    return sizes


def _handle(marker: str, colour: str, size: float, fill: str | None = None) -> Line2D:
    return Line2D(
        [],
        [],
        linestyle="",
        marker=marker,
        markersize=size,
        color=colour,
        markerfacecolor=fill or colour,
        markeredgewidth=0.6,
    )
