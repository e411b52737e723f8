"""A panel of particles in one space: a shot, and the trails that lead to it if there are any."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.text import Annotation

from dia.pictures import canvas
from dia.pictures.camera import Shot, evenly
from dia.pictures.curves import depth_axis
from dia.pictures.labels import labelled
from dia.pictures.marks import QUERY
from dia.pictures.spaces import Space
from dia.pictures.wraps import wraps_in
from dia_runtime.arrays import Floats

MOST_LABELS = 80
_MOST_INK = 50  # the length of all trails together, in widths of the panel, where tokens wander


class Panel:
    """Shows the latest of its shots that the film has reached."""

    def __init__(self, axes: Axes, space: Space, shots: Sequence[Shot]) -> None:
        self.axes, self.space, self.shots = axes, space, shots
        self.key: dict[str, Line2D] = space.marks.key
        self.notes: list[str] = []
        self._moving: list[Artist] = []
        self._labels: dict[int, Annotation] = {}
        if space.projection:
            space.projection.set_up(axes)

    def draw(self, shot: Shot | None) -> None:
        while self._moving:
            self._moving.pop().remove()
        for token, label in self._labels.items():
            is_seen = shot is not None and bool(shot.weights[token] > 0)
            label.set_visible(is_seen)
            if shot is not None and is_seen:
                label.xy = tuple(self._places(shot.points, shot)[token])
        if shot is not None:
            self._moving = self._artists(shot)

    def _artists(self, shot: Shot) -> list[Artist]:
        under = self.space.field.draw(self.axes, shot.index) if self.space.field else []
        return under + self.space.marks.draw(self.axes, shot, lambda points: self._places(points, shot), self._light)

    def _places(self, points: Floats, shot: Shot) -> Floats:
        if self.space.projection:
            return self.space.projection.project(points)
        return np.insert(points, 0, self.space.film.depths[shot.index], axis=-1)

    def _light(self, points: Floats) -> Floats:
        return self.space.projection.light(points) if self.space.projection else np.ones(points.shape[:-1])

    def label(self, texts: Sequence[str]) -> None:
        """`texts` has one for each token of the context. The layout must be final."""
        shot = self.shots[-1]
        seen = np.flatnonzero(shot.weights)
        named = {int(row): texts[shot.tokens[row]] for row in seen[evenly(len(seen), MOST_LABELS)]}
        self._labels = labelled(self.axes, np.nan_to_num(self._places(shot.points, shot)), named)


class Trails(Panel):
    def __init__(self, axes: Axes, space: Space) -> None:
        film, shots = space.film, space.shots
        if not space.projection and film.is_logarithmic:
            shots = [shot for shot in shots if film.depths[shot.index] > 0] or shots
        super().__init__(axes, space, shots)
        self._count = len(shots[0].points)
        rows = np.stack([np.concatenate([shot.points, shot.queries]) for shot in shots])
        self._paths = np.stack([self._places(points, shot) for points, shot in zip(rows, shots, strict=True)])
        self._lights, wraps = self._light(rows), wraps_in(rows)
        is_gone = np.isnan(self._paths.sum(axis=-1))
        self._breaks = wraps | is_gone[1:] | is_gone[:-1]
        self._tail = self._tail_length(bool(wraps.any()))
        if not space.projection:
            self._set_up_line()
        if self._tail < len(shots) - 1:
            self.notes += (
                [] if film.design.is_animated else [f"trails start at {film.caption(shots[-1 - self._tail].index)}"]
            )
        elif len(shots) > 1:
            self._draw_starts()

    def _set_up_line(self) -> None:
        film, memories = self.space.film, [rows for shot in self.shots for rows, _ in shot.memories.values()]
        canvas.style(self.axes, film.depth_name, self.space.names[0])
        depth_axis(self.axes, film)
        places = np.concatenate(
            [self._paths.reshape(-1, 2), *[self._places(rows, self.shots[-1]) for rows in memories]]
        )
        self.axes.update_datalim(places)
        self.axes.margins(0.13 if film.design.labels else 0.05)
        self.axes.autoscale_view()
        self.axes.set_autoscale_on(False)

    def _tail_length(self, is_periodic: bool) -> int:
        """How many moves a trail shows. Those of tokens that wander would cover the page, and so are cut short."""
        moves = len(self.shots) - 1
        if self.space.projection is None or not moves:
            return moves
        steps = np.diff(self._paths, axis=0) / np.ptp(self.space.projection.window, axis=0)
        lengths = np.where(self._breaks, 0, np.linalg.norm(steps, axis=-1))
        if not is_periodic and np.median(lengths.sum(axis=0)) < 2:
            return moves
        return max(1, int(np.count_nonzero(np.cumsum(lengths.sum(axis=1)[::-1]) <= _MOST_INK)))

    def _draw_starts(self) -> None:
        (x, y), count = self._paths[0].T, self._count
        rims = to_rgba_array([canvas.FAINT] * count + [QUERY] * (len(x) - count), 0.8 * self._lights[0])
        sizes = np.pad(0.45 * self.space.marks.sizes(self.shots[0]), (0, len(x) - count), constant_values=18)
        self.axes.scatter(x, y, sizes, facecolors="none", edgecolors=rims.tolist(), linewidths=0.5, zorder=2)
        own = {"start": canvas.handle("o", canvas.FAINT, 4, fill="none"), "token": canvas.handle("o", canvas.INK, 6)}
        self.key = own | self.key

    def _artists(self, shot: Shot) -> list[Artist]:
        return [*self._lines(self.shots.index(shot)), *super()._artists(shot)]

    def _lines(self, last: int) -> Iterator[Artist]:
        count, palette, depths = self._count, self.space.marks.palette, self.space.film.depths
        first = max(0, last - self._tail)
        # A trail changes colour in a few bands, since a line for each step would take minutes to draw.
        cuts = first + evenly(self._tail + 1, max(2, min(40, 8000 // count)))
        thin = float(np.interp(np.log10(count), [1, 3], [1.5, 0.5]))
        rows = np.arange(self._paths.shape[1])
        widths = np.where(rows < count, thin, 1.4 if len(rows) < count + 20 else 0.6)
        for start, stop in pairwise([*cuts[cuts < last].tolist(), last]):
            colours = np.tile(to_rgba(QUERY), (len(rows), 1))
            ends = depths[[self.shots[start].index, self.shots[stop].index]]
            colours[:count] = palette.of_tokens(self.shots[stop]) if palette.by_token else palette.of(ends).mean(axis=0)
            strength = 0.4 + 0.5 * (stop - first) / (self._tail + 1) if palette.by_token else 0.9
            colours[:, 3] = self._lights[start : stop + 1].mean(axis=0) * min(1, thin) * strength
            pieces = [(row, piece) for row in rows.tolist() for piece in self._pieces(row, start, stop)]
            owners = np.array([row for row, _ in pieces], int)
            lines = LineCollection([piece for _, piece in pieces], colors=colours[owners], linewidths=widths[owners])
            lines.set(capstyle="butt", zorder=1.5, rasterized=count > 300)
            yield self.axes.add_collection(lines, autolim=False)

    def _pieces(self, row: int, start: int, stop: int) -> list[Floats]:
        path, breaks = self._paths[start : stop + 1, row], self._breaks[start:stop, row]
        if not breaks.any():
            return [path]
        return [piece for piece in np.split(path, np.flatnonzero(breaks) + 1) if len(piece) > 1]
