"""The names of tokens, written beside them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from dia.pictures.canvas import FAINT, INK, VERBATIM, shown
from dia_runtime.arrays import Floats


def labelled(axes: Axes, places: Floats, texts: Mapping[int, str]) -> dict[int, Annotation]:
    """Write each text near the place with its index, clear of the others. The layout must be final."""
    figure, frame = axes.figure, axes.get_window_extent()
    points = axes.transData.transform(places)
    taken = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in points[list(texts)]]
    labels = {}
    turns = np.exp(1j * (0.6 + 2.4 * np.arange(240)))
    for token, text in texts.items():
        look = {
            "ha": "center",
            "va": "center",
            "fontsize": 8.5,
            "color": INK,
            "zorder": 5,
            "in_layout": False,
            **VERBATIM,
        }
        probe = axes.text(0, 0, shown(text, 24), **look)
        size = np.add(probe.get_window_extent().size, 3)
        probe.remove()
        shifts = np.stack([turns.real, turns.imag], 1) * (size / 2 + 5 + 0.6 * np.arange(len(turns))[:, None])
        for shift in [*shifts, shifts[0]]:
            box = Bbox.from_bounds(*(points[token] + shift - size / 2), *size)
            if frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken):
                break
        taken.append(box)
        far = (np.abs(shift) > size / 2 + 8).any()
        labels[token] = axes.annotate(
            probe.get_text(),
            tuple(places[token]),
            tuple(shift * 72 / figure.dpi),
            textcoords="offset points",
            arrowprops={"arrowstyle": "-", "color": FAINT, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 3}
            if far
            else None,
            bbox={"boxstyle": "round,pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.75},
            **look,
        )
    return labels
