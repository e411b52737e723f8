"""The whole picture of a film: its particles, with what was observed beside or under them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.lines import Line2D

from dia.pictures import canvas
from dia.pictures.camera import MOST_MEMORY, Shot
from dia.pictures.colours import palette_of
from dia.pictures.curves import MOST_ENTRIES, draw_curves, draw_matrix, scale_of
from dia.pictures.fields import ARROWS
from dia.pictures.film import Film
from dia.pictures.histograms import Histogram
from dia.pictures.series import Matrices
from dia.pictures.spaces import Space, space_of
from dia.pictures.trails import MOST_LABELS, Panel, Trails
from dia_runtime.arrays import Floats

_MOST_SPACES = 3
_SMALL = 2.7  # the side of a snapshot, in inches


def draw_film(film: Film, series: Mapping[str, Floats | Matrices]) -> Figure:
    design, scene = film.design, _Scene(film, series)
    scene.draw(len(film.shots) - 1)
    if design.labels:
        scene.figure.draw_without_rendering()
        for panel in scene.panels if design.at is not None else scene.panels[-1:]:
            panel.label(design.labels)
    if design.is_animated:
        canvas.animate(scene.figure, design.path, scene.draw, len(film.shots))
    elif design.path is not None:
        canvas.save(scene.figure, design.path)
    return scene.figure


class _Scene:
    """Snapshots on a page stand in a grid. Otherwise each space has a panel, through which an animation plays."""

    def __init__(self, film: Film, series: Mapping[str, Floats | Matrices]) -> None:
        self.film, design = film, film.design
        self._curves = {name: values for name, values in series.items() if isinstance(values, np.ndarray)}
        self._matrices = {name: values for name, values in series.items() if isinstance(values, list)}
        self._is_grid = design.at is not None and not design.is_animated and len(film.shots) > 1
        self._followers: list[Callable[[int], object]] = []  # each shows the frame with an index
        widths = list(dict.fromkeys(shot.width for shot in reversed(film.shots)))[::-1]
        notes = list(_notes(film, self._curves))
        if len(widths) > _MOST_SPACES and not self._is_grid:
            notes.append(f"{_MOST_SPACES} of {len(widths)} spaces drawn")
            widths = [*widths[: _MOST_SPACES - 1], widths[-1]]
        self._palette = palette_of(film)
        self._spaces = {width: space_of(film, width, self._palette, 0.7 if self._is_grid else 1) for width in widths}
        self.figure = canvas.new_picture(1, 1, None, [])
        self.panels = self._in_a_grid() if self._is_grid else self._side_by_side()
        canvas.caption(self.figure, design.title, notes + [note for panel in self.panels for note in panel.notes])
        if design.is_animated:
            clock = self.figure.text(0.99, 0.01, "", ha="right", color=canvas.INK, fontsize=9, in_layout=False)
            self._followers.append(lambda index: clock.set_text(film.caption(index)))

    def draw(self, still: int) -> None:
        """Show the film as far as that shot."""
        for panel in self.panels:
            reached = [shot for shot in self.film.shots[: still + 1] if shot in panel.shots]
            panel.draw(reached[-1] if reached else None)
        for follow in self._followers:
            follow(self.film.shots[still].index)

    def _bands(self, width: float, heights: Sequence[float]) -> list[SubplotSpec]:
        """Sizes the figure, and divides it from top to bottom."""
        self.figure.set_size_inches(width, sum(heights) + 0.3 * bool(self.film.design.title))
        grid = self.figure.add_gridspec(len(heights), 1, height_ratios=heights)
        return [grid[row] for row in range(len(heights))]

    def _axes(self, place: SubplotSpec, count: int, columns: int) -> list[Axes]:
        grid = place.subgridspec(-(-count // columns), columns)
        return [self.figure.add_subplot(grid[cell]) for cell in range(count)]

    def _panel(self, axes: Axes, space: Space, shots: Sequence[Shot]) -> Panel:
        if self.film.design.at is None:
            return Trails(axes, space)
        return (Panel if space.projection else Histogram)(axes, space, shots)

    def _side_by_side(self) -> list[Panel]:
        film, spaces, is_animated = self.film, list(self._spaces.values()), self.film.design.is_animated
        side, names = 5.4 if len(spaces) == 1 else 4.2, list(self._curves)
        stacks = [names[start : start + 3] for start in range(0, len(names), 3)]
        # A matrix moves with an animation, or stands by one snapshot. Else it has a row: the start, middle and end.
        beside, under = (
            (list(self._matrices), []) if is_animated or film.design.at is not None else ([], [*self._matrices])
        )
        ratios = [side] * len(spaces) + [4.4] * len(beside) + [4.0] * len(stacks)
        height = max(side * max(space.shape for space in spaces), 1.7 * min(3, len(names))) + 0.6
        bars = 1 + 0.9 * any(space.field and space.field.is_scalar for space in spaces)
        width = max(sum(ratios) + bars, 3 * _SMALL + 1 if under else 0)
        top, *rows = self._bands(width, [height] + [_SMALL + 0.3] * len(under))
        cells = top.subgridspec(1, len(ratios), width_ratios=ratios)
        places = iter([cells[column] for column in range(len(ratios))])
        panels = [self._panel(self.figure.add_subplot(next(places)), space, space.shots) for space in spaces]
        for panel, dimension in zip(panels, self._spaces, strict=True):
            if len(spaces) > 1 or dimension > 3:
                title = f"in $\\mathbb{{R}}^{{{dimension}}}$"
                panel.axes.set_title(title, loc="right", color=canvas.INK, fontsize=10, parse_math=True)
        if is_snapshot := film.design.at is not None and not is_animated:
            canvas.heading(panels[0].axes, film.caption(film.shots[0].index))
        self._explain(panels, panels[-1:], panels[-1], len(spaces) > 1 or is_snapshot)
        for name in beside:
            self._draw_moving(self.figure.add_subplot(next(places)), name)
        for stack in stacks:
            self._draw_curves(self._axes(next(places), len(stack), 1), stack)
        for name, row in zip(under, rows, strict=True):
            valued = [index for index, matrix in enumerate(self._matrices[name]) if matrix is not None]
            frames = list(dict.fromkeys([valued[0], valued[len(valued) // 2], valued[-1]]))
            for axes, index in zip(self._draw_matrices(row, name, frames, 3), frames, strict=True):
                canvas.heading(axes, film.caption(index))
        return panels

    def _in_a_grid(self) -> list[Panel]:
        shots, names = self.film.shots, list(self._curves)
        rows = -(-len(shots) // (5 if len(shots) in (5, 10, 15) else 4))
        columns = -(-len(shots) // rows)
        heights = [rows * (_SMALL * max(space.shape for space in self._spaces.values()) + 0.3) + 0.45]
        heights += [rows * (_SMALL + 0.3 * (rows > 1)) + 0.45] * len(self._matrices)
        heights += [2.3 * -(-len(names) // columns)] * bool(names)
        bars = self._palette.by_token + any(space.field and space.field.is_scalar for space in self._spaces.values())
        top, *rest = self._bands(columns * _SMALL + 0.6 + 0.8 * max(bars, bool(self._matrices)), heights)
        panels = [
            self._panel(axes, self._spaces[shot.width], [shot])
            for axes, shot in zip(self._axes(top, len(shots), columns), shots, strict=True)
        ]
        for panel, shot in zip(panels, shots, strict=True):
            canvas.heading(panel.axes, self.film.caption(shot.index))
        if len(self._spaces) == 1:
            _label_edges([panel.axes for panel in panels], columns)
        self._explain(panels, panels, panels[columns - 1], True)
        for name, row in zip(self._matrices, rest, strict=False):
            for axes, shot in zip(
                self._draw_matrices(row, name, [shot.index for shot in shots], columns), shots, strict=True
            ):
                canvas.heading(axes, self.film.caption(shot.index) * (rows > 1))
        if names:
            self._draw_curves(self._axes(rest[-1], len(names), min(columns, len(names))), names)
        return panels

    def _explain(self, panels: Sequence[Panel], barred: Sequence[Panel], corner: Panel, has_heading: bool) -> None:
        """The key above the first panel, and the scales to the right of those that are `barred`."""
        key = {name: mark for panel in panels for name, mark in panel.key.items()}
        beside, shrink = [panel.axes for panel in barred], 0.8 if self._is_grid else 0.6
        for field in filter(None, (space.field for space in self._spaces.values())):
            if field.is_scalar:
                canvas.colour_bar(self.figure, beside, field.scale, field.name, shrink)
            else:
                key[field.name] = canvas.handle(r"$\rightarrow$", ARROWS, 11)
        canvas.key(panels[0].axes, [(mark, name) for name, mark in key.items()], 16 if has_heading else 0)
        has_trails = self.film.design.at is None and any(len(panel.shots) > 1 for panel in panels)
        if self._palette.by_token or (has_trails and list(self._spaces) != [1]):
            self._palette.explain(self.figure, beside, corner.axes, shrink)

    def _draw_curves(self, panels: Sequence[Axes], names: Sequence[str]) -> None:
        film = self.film
        for axes, name in zip(panels, names, strict=True):
            cursor = draw_curves(axes, film, name, self._curves[name])
            if film.design.is_animated:
                self._followers.append(partial(_mark, cursor, film.depths))
            elif film.design.at is not None:
                for depth in film.depths[[shot.index for shot in film.shots]]:
                    if depth > 0 or not film.is_logarithmic:
                        axes.axvline(depth, color=canvas.FAINT, linewidth=0.7, linestyle=":")

    def _draw_matrices(self, place: SubplotSpec, name: str, frames: Sequence[int], columns: int) -> list[Axes]:
        matrices, panels = [self._matrices[name][index] for index in frames], self._axes(place, len(frames), columns)
        scale = scale_of([matrix for matrix in matrices if matrix is not None], name in self.film.design.log)
        for axes, matrix in zip(panels, matrices, strict=True):
            draw_matrix(axes, matrix, scale)
        if len({matrix.shape for matrix in matrices if matrix is not None}) == 1:
            _label_edges(panels, columns)
        canvas.colour_bar(self.figure, panels, scale, name, 0.8)
        return panels

    def _draw_moving(self, axes: Axes, name: str) -> None:
        matrices = {shot.index: self._matrices[name][shot.index] for shot in self.film.shots}
        scale = scale_of([matrix for matrix in matrices.values() if matrix is not None], name in self.film.design.log)
        canvas.colour_bar(self.figure, axes, scale, name, 0.6)
        self._followers.append(lambda index: draw_matrix(axes, matrices[index], scale))


def _mark(cursor: Line2D, depths: Floats, index: int) -> None:
    cursor.set(xdata=[depths[index]] * 2, visible=True)


def _label_edges(panels: Sequence[Axes], columns: int) -> None:
    """Panels with the same limits say them only on the left and at the bottom."""
    for index, axes in enumerate(panels):
        if index % columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
        if index + columns < len(panels):
            axes.set_xlabel("")
            axes.tick_params(labelbottom=False)


def _notes(film: Film, curves: Mapping[str, Floats]) -> Iterator[str]:
    """What is left out."""
    start, last, design = film.camera.start, film.shots[-1], film.design
    tokens, queries = np.count_nonzero(last.weights), 0 if start.query is None else len(np.atleast_2d(start.query))
    counts: list[tuple[Any, int, str]] = [(tokens, last.count, "tokens"), (len(last.queries), queries, "queries")]
    counts += [(len(film.shots), len(film.depths), "frames")] * (design.at is None)
    counts += [(MOST_ENTRIES, values.shape[1], f"entries of {name}") for name, values in curves.items()]
    for name, memory in start.memory.items():
        if any(name in shot.memories for shot in film.shots):
            counts.append((MOST_MEMORY, int(np.count_nonzero(memory.weights)), f"tokens of {name}"))
        elif design.view:
            yield f"memory {name} doesn't fit the view, and is not drawn"
        else:
            yield f"memory {name} is in R^{memory.points.shape[1]}, and not drawn"
    yield from (f"{drawn:,} of {count:,} {what} drawn" for drawn, count, what in counts if drawn < count)
    if design.labels and tokens > MOST_LABELS:
        yield f"{MOST_LABELS} tokens labelled"
    for name in sorted(design.log & curves.keys()):
        if (curves[name] <= 0).any():
            yield f"{name} has values that aren't positive, and so no logarithm"
