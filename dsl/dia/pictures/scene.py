"""The whole picture of a film: a panel for each space, then the observed values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dia.pictures import canvas
from dia.pictures.film import MOST_MEMORY, Film
from dia.pictures.trails import Trails, colour_scale
from dia_runtime.state import Floats

_MOST_SPACES, _MOST_LABELS, _MOST_ENTRIES = 3, 80, 32


def draw_film(
    film: Film, causal: bool, series: Mapping[str, Floats], labels: Sequence[str], title: str | None, path: Path | None
) -> Figure:
    notes, spaces = list(film.notes), list(dict.fromkeys(rows.shape[1] for rows in film.rows))
    if len(spaces) > _MOST_SPACES:
        notes.append(f"{_MOST_SPACES} of {len(spaces)} spaces drawn")
        last = film.rows[-1].shape[1]
        spaces = [*[width for width in spaces if width != last][: _MOST_SPACES - 1], last]
    for name, memory in film.first.memory.items():
        if memory.points.shape[1] not in spaces:
            notes.append(f"memory {name} is in R^{memory.points.shape[1]}, and not drawn")
        elif (count := np.count_nonzero(memory.weights)) > MOST_MEMORY:
            notes.append(f"{MOST_MEMORY} of {count:,} tokens of {name} drawn")
    named = sorted({round(index) for index in np.linspace(0, len(film.tokens) - 1, _MOST_LABELS * bool(labels))})
    if 0 < len(named) < len(film.tokens):
        notes.append(f"{len(named)} tokens labelled")
    notes += [
        f"{_MOST_ENTRIES} of {values.shape[1]:,} entries of {name} drawn"
        for name, values in series.items()
        if values.shape[1] > _MOST_ENTRIES
    ]

    side = 5.6 if len(spaces) == 1 else 4.2
    ratios = [side] * len(spaces) + [4.0] * -(-len(series) // 3)
    figure = canvas.new_picture(sum(ratios) + 1, side + 0.2 + 0.3 * bool(title), title, notes)
    grid = figure.add_gridspec(1, len(ratios), width_ratios=ratios)
    panels = [Trails(figure.add_subplot(grid[index]), film, width, causal) for index, width in enumerate(spaces)]
    for panel, width in zip(panels, spaces, strict=True):
        if len(spaces) > 1 or width > 3:
            panel.axes.set_title(
                f"in $\\mathbb{{R}}^{{{width}}}$", loc="right", color=canvas.INK, fontsize=10, parse_math=True
            )
    if causal or (len(film.rows) > 1 and spaces != [1]):
        axis = canvas.colour_bar(
            figure, panels[-1].axes, colour_scale(film, causal), "position" if causal else film.depth_name, 0.6
        )
        canvas.whole_ticks(axis, film.first.context.positions if causal else film.depths)
    if key := {name: handle for panel in panels for name, handle in panel.key.items()}:
        box = panels[0].axes.legend(
            key.values(),
            [canvas.shown(name, 24) for name in key],
            loc="lower left",
            bbox_to_anchor=(0, 1.06 if len(spaces) > 1 else 1),
            ncols=4,
            frameon=False,
            fontsize=8.5,
            labelcolor=canvas.INK,
            handletextpad=0.1,
            columnspacing=0.8,
            borderaxespad=0.1,
        )
        for text in box.get_texts():
            text.set(**canvas.VERBATIM)
    cursors, names = [], list(series)
    for column, start in enumerate(range(0, len(names), 3), len(spaces)):
        cells = grid[column].subgridspec(len(names[start : start + 3]), 1)
        cursors += [
            _curve(figure.add_subplot(cells[row]), film, name, series[name])
            for row, name in enumerate(names[start : start + 3])
        ]
    if labels:
        final = panels[spaces.index(film.rows[-1].shape[1])]
        final.axes.margins(0.13)
        figure.draw_without_rendering()
        final.label([(index, labels[int(film.tokens[index])]) for index in named])

    animated = path is not None and path.suffix.lower() == ".gif"
    clock = figure.text(0.99, 0.01, "", ha="right", va="bottom", color=canvas.INK, fontsize=9, in_layout=False)

    def draw(frame: int) -> None:
        depth = film.depths[film.kept[frame]]
        clock.set_text(f"{film.depth_name} {depth:.6g}" if animated else "")
        for panel in panels:
            panel.draw(frame)
        for cursor in cursors:
            cursor.set(xdata=[depth, depth], visible=animated)

    draw(len(film.rows) - 1)
    if path is not None and animated:
        canvas.animate(figure, path, draw, len(film.rows))
    elif path is not None:
        canvas.save(figure, path)
    return figure


def _curve(axes: Axes, film: Film, name: str, values: Floats) -> Line2D:
    """Plot a value against depth, and return the line that marks the current frame."""
    canvas.style(axes, film.depth_name, name)
    axes.set_prop_cycle(color=canvas.LINES)
    axes.grid(axis="y", color=canvas.GRID, linewidth=0.6)
    lines = axes.plot(
        film.depths, values[:, :_MOST_ENTRIES], linewidth=1.6, marker="o" if len(values) <= 30 else "", markersize=3.5
    )
    canvas.whole_ticks(axes.xaxis, film.depths)
    if np.isfinite(values).all():
        canvas.whole_ticks(axes.yaxis, values)
    if 1 < len(lines) <= len(canvas.LINES):
        canvas.legend(axes, [(line, f"{name}[{index}]") for index, line in enumerate(lines)])
    return axes.axvline(film.depths[-1], color=canvas.FAINT, linewidth=0.8)
