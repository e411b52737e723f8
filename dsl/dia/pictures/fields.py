"""What lies under the tokens in the plane: a number as shades and contours, or a vector as arrows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize

from dia.pictures.camera import Shot, evenly
from dia.pictures.design import MOST_STILLS
from dia.pictures.film import Film
from dia.pictures.projections import Projection
from dia_runtime.arrays import Floats

ARROWS = "#8b93a3"
_SHADES = LinearSegmentedColormap.from_list("field", ["#ffffff", "#dcd6cb", "#9c9384"])  # paler than any token
_CELLS, _ARROWS = 160, 19  # across a panel


@attrs.frozen
class Field:
    """`values` has an array (rows, columns, 1 or 2) for some shots, by their index. All have one scale.

    For arrows, the scale's top is the length, in cells of the grid, of a vector that is drawn one cell long.
    """

    name: str
    window: Floats
    grid: Floats
    values: Mapping[int, Floats]
    scale: ScalarMappable

    @property
    def is_scalar(self) -> bool:
        return all(values.shape[-1] == 1 for values in self.values.values())

    def draw(self, axes: Axes, index: int) -> list[Artist]:
        if index not in self.values:
            return []
        (x, y), values = np.moveaxis(self.grid, -1, 0), np.ma.masked_invalid(self.values[index])
        low, high = self.scale.get_clim()
        if not self.is_scalar:
            # Near a pole, true lengths would cross the whole panel.
            values = values / np.maximum(1, _lengths(values, self.grid) / (1.5 * high))[..., None]
            look: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "pivot": "middle", "width": 0.0035}
            return [
                axes.quiver(x, y, values[..., 0], values[..., 1], scale=1.2 * high, color=ARROWS, zorder=0.8, **look)
            ]
        left, right, bottom, top = map(float, self.window.T.ravel())
        shades, extent = values[..., 0], (left, right, bottom, top)
        drawn: list[Artist] = [
            axes.imshow(
                shades,
                _SHADES,
                vmin=low,
                vmax=high,
                origin="lower",
                extent=extent,
                aspect="auto",
                interpolation="bilinear",
            )
        ]
        levels = np.linspace(low, high, 12)[1:-1]
        if len(levels := levels[(levels > shades.min()) & (levels < shades.max())]):
            drawn.append(
                axes.contour(x, y, shades, levels, colors="#857c6d", linestyles="-", linewidths=0.35, zorder=0.6)
            )
        return drawn


def field_of(film: Film, shots: Sequence[Shot], projection: Projection) -> Field | None:
    """For the shots that will be seen. None if the film has no field, or it fits none of them."""
    expression = film.camera.field
    if film.design.is_animated:
        stills = {film.shots[still].index for still in evenly(len(film.shots), MOST_STILLS)}
        shots = [shot for shot in shots if shot.index in stills]
    frames = {shot.index: shot.frame for shot in shots if shot.frame}
    if expression is None or not frames:
        return None
    length = expression.length(frames[max(frames)].state.context.points.shape[1], 2)
    across = _CELLS if length == 1 else _ARROWS
    counts = across, round(across * projection.shape)
    ticks = [np.linspace(a, b, 2 * count + 1)[1::2] for (a, b), count in zip(projection.window.T, counts, strict=True)]
    grid = np.stack(np.meshgrid(*ticks), axis=-1)
    found = {index: expression.over(frame, grid.reshape(-1, 2)) for index, frame in frames.items()}
    values = {
        index: rows.reshape(*grid.shape[:2], -1)
        for index, rows in found.items()
        if rows is not None and rows.shape[1] == length
    }
    if not values:
        return None
    every = np.array(list(values.values()))
    if length == 1:
        least, low, high, most = np.nanpercentile(every, [0, 1, 99, 100])
        low, high = (low, high) if 0 < 3 * (high - low) < most - least else (least, most)  # a pole is left out
    else:
        lengths = _lengths(every, grid)
        low, high = 0, np.nanpercentile(lengths, 95) or np.nanmax(lengths)
    scale = ScalarMappable(Normalize(low, high if high > low else low + max(1, abs(low))), _SHADES)
    return Field(" ".join(expression.term.source.text.split()), projection.window, grid, values, scale)


def _lengths(vectors: Floats, grid: Floats) -> Floats:
    """In cells of the grid."""
    lengths: Floats = np.hypot(*np.moveaxis(vectors / (grid[1, 1] - grid[0, 0]), -1, 0))
    return lengths
