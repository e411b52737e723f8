"""What was observed: curves against depth, and matrices as images."""

from __future__ import annotations

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D

from dia.pictures import canvas
from dia.pictures.film import Film
from dia_runtime.arrays import Floats

MOST_ENTRIES = 32


def depth_axis(axes: Axes, film: Film) -> None:
    if film.is_logarithmic:
        axes.set_xscale("log", nonpositive="mask")
    else:
        canvas.whole_ticks(axes.xaxis, film.depths)


def draw_curves(axes: Axes, film: Film, name: str, values: Floats) -> Line2D:
    """One for each entry. Returns the line that marks the current frame of an animation."""
    canvas.style(axes, film.depth_name, name)
    axes.set_prop_cycle(color=canvas.LINES)
    axes.grid(axis="y", color=canvas.GRID, linewidth=0.6)
    seen = film.depths > 0 if film.is_logarithmic else np.ones(len(values), bool)
    depths, values = film.depths[seen], values[seen, :MOST_ENTRIES]
    depth_axis(axes, film)
    if name in film.design.log and (values > 0).any():
        axes.set_yscale("log", nonpositive="mask")
    elif np.isfinite(values).any():
        canvas.whole_ticks(axes.yaxis, values[np.isfinite(values)])
    lines = axes.plot(depths, values, linewidth=1.6, marker="o" if len(values) <= 30 else "", markersize=3.5)
    if 1 < len(lines) <= len(canvas.LINES):
        canvas.legend(axes, [(line, f"{name}[{index}]") for index, line in enumerate(lines)])
    return axes.axvline(depths[-1], color=canvas.FAINT, linewidth=0.8, visible=False)


def scale_of(matrices: list[Floats], is_logarithmic: bool) -> ScalarMappable:
    """One for all of them. Where signs differ, 0 is white."""
    entries = np.concatenate([[], *[matrix[np.isfinite(matrix)] for matrix in matrices]], dtype=np.float64)
    low, high = (entries.min(), entries.max()) if len(entries) else (0, 1)
    norm, colours = Normalize(low, high if high > low else low + max(1, abs(low))), "YlGnBu"
    if is_logarithmic and high > 0:
        norm = LogNorm(min(entries[entries > 0].min(), high / 2), high)
    elif low < 0 < high:
        norm, colours = Normalize(-max(-low, high), max(-low, high)), "RdBu_r"
    return ScalarMappable(norm, colormaps[colours].with_extremes(bad="#c4c7ce"))


def draw_matrix(axes: Axes, matrix: Floats | None, scale: ScalarMappable) -> None:
    """In the place of any that is there."""
    for image in axes.images:
        image.remove()
    canvas.style(axes, "column", "row")
    axes.spines[:].set(visible=True, color=canvas.GRID)
    for axis in axes.xaxis, axes.yaxis:
        canvas.whole_ticks(axis, 0)
    if matrix is not None:
        axes.set_box_aspect(np.clip(matrix.shape[0] / matrix.shape[1], 0.5, 1))
        axes.imshow(matrix.astype(np.float64), aspect="auto").set(cmap=scale.cmap, norm=scale.norm)
