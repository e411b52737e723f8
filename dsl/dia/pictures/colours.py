"""What a colour means: a token's number, its position, or the depth along a trail."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, LinearSegmentedColormap, ListedColormap, LogNorm, Normalize, to_rgba
from matplotlib.figure import Figure

from dia.pictures import canvas
from dia.pictures.camera import Shot
from dia.pictures.film import Film
from dia_runtime.arrays import Floats

# Lightness, and blue against yellow, are what colour blindness leaves. So the scale of angles goes round those two.
_DEPTH = LinearSegmentedColormap.from_list("depth", ["#b5e0d3", "#4db3c0", "#2a74b8", "#27348b"])
_NUMBER = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))
_ANGLE = LinearSegmentedColormap.from_list(
    "angle", ["#2a1a38", "#34409c", "#2b7bd1", "#45b1d8", "#74c69b", "#e0b52c", "#d9741c", "#8c3322", "#2a1a38"]
)


@attrs.frozen
class Palette:
    """`classes` are the values, where they are few and whole. `by_token` is false where colour is the trails' depth."""

    scale: ScalarMappable
    name: str
    values: Floats
    by_token: bool
    classes: Sequence[float] = ()

    def of_tokens(self, shot: Shot) -> Floats:
        """RGBA. A token without a number is grey."""
        if not self.by_token or shot.shades is None:
            return np.tile(to_rgba(canvas.FAINT if self.by_token else canvas.INK), (len(shot.points), 1))
        return self.of(shot.shades)

    def of(self, values: Floats) -> Floats:
        return np.asarray(self.scale.to_rgba(np.nan_to_num(values)))

    def explain(self, figure: Figure, panels: Sequence[Axes], beside: Axes, shrink: float) -> None:
        if self.classes:
            colours = self.of(np.array(self.classes))
            entries = [
                (canvas.handle("o", tuple(colour), 6), f"{value + 0.0:.0f}".replace("-", "−"))
                for value, colour in zip(self.classes, colours, strict=True)
            ]
            place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
            canvas.legend(beside, entries, title=canvas.shown(self.name, 24), title_fontsize=9.5, **place)
            return
        axis = canvas.colour_bar(figure, list(panels), self.scale, self.name, shrink)
        if self.scale.cmap is _ANGLE:
            low = self.scale.get_clim()[0]
            axis.set_ticks(low + np.pi * np.arange(3), ["−π", "0", "π"] if low else ["0", "π", "2π"])
        elif not isinstance(self.scale.norm, LogNorm):
            canvas.whole_ticks(axis, self.values)


def palette_of(film: Film) -> Palette:
    shades = [shot.shades[np.isfinite(shot.shades)] for shot in film.shots if shot.shades is not None]
    if not shades:
        depths = film.depths[film.depths > 0] if film.is_logarithmic else film.depths
        norm = _spanning(depths, LogNorm if film.is_logarithmic else Normalize)
        return Palette(ScalarMappable(norm, _DEPTH), film.depth_name, depths, False)
    values, term = np.unique(np.concatenate(shades)), film.design.color
    name = "position" if term is None else " ".join(term.source.text.split())
    if term and len(values) <= len(canvas.LINES) and (values % 1 == 0).all():
        edges = [-np.inf, *(values[1:] + values[:-1]) / 2, np.inf]
        scale = ScalarMappable(BoundaryNorm(edges, len(values)), ListedColormap(canvas.LINES[: len(values)]))
        return Palette(scale, name, values, True, values.tolist())
    for low in (-np.pi, 0) if term and (values % 1).any() else ():
        gaps = np.array([values[0] - low, low + 2 * np.pi - values[-1]])
        if (gaps > -1e-6).all() and gaps.max() < 0.1:  # all round the circle, and nowhere else
            return Palette(ScalarMappable(Normalize(low, low + 2 * np.pi), _ANGLE), name, values, True)
    return Palette(ScalarMappable(_spanning(values, Normalize), _NUMBER), name, values, True)


def _spanning(values: Floats, kind: type[Normalize]) -> Normalize:
    low, high = values.min(), values.max()
    return kind(low, high if high > low else low + max(1, abs(low)), clip=True)
