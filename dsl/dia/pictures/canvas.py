"""The look that all pictures share, and their files. Nothing here touches pyplot or needs a display."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation
from PIL import Image

from dia.files.replace import replacing
from dia.pictures.camera import evenly
from dia.pictures.design import MOST_STILLS
from dia.pictures.settings import own_settings
from dia_runtime import progress
from dia_runtime.errors import printable

INK, FAINT, GRID = "#1c2541", "#6b7280", "#d9dde5"
# Okabe and Ito's colours, which stay apart under colour blindness. Grey replaces their yellow, too pale for a line.
LINES = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#111111", "#c0c0c0")
# Users' text is never TeX.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


class Picture(Figure):
    """A figure that shows in a notebook although pyplot doesn't know it."""

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        with own_settings():
            self.savefig(stream, format="png", dpi=110)
        return stream.getvalue()


class _Layout(ConstrainedLayoutEngine):
    """Makes room as if no panel had a fixed shape. Otherwise labels that fit in a panel's slack are cut as it grows."""

    def execute(self, fig: Figure) -> Any:
        shapes = {axes: axes.get_box_aspect() for axes in fig.axes if axes.get_subplotspec() is not None}
        for axes in shapes:
            axes.set_box_aspect(None)
        try:
            return super().execute(fig)
        finally:
            for axes, shape in shapes.items():
                axes.set_box_aspect(shape)


def shown(text: object, width: int = 80) -> str:
    line = printable(str(text).replace("\n", "↵")).encode(errors="replace").decode()
    return line if len(line) <= width else line[: width - 1] + "…"


def new_picture(width: float, height: float, title: str | None, notes: Sequence[str]) -> Picture:
    layout = _Layout(w_pad=0.1, h_pad=0.08)
    figure = Picture(figsize=(width, height), dpi=100, layout=layout, facecolor="white")
    FigureCanvasAgg(figure)
    caption(figure, title, notes)
    return figure


def caption(figure: Figure, title: str | None, notes: Sequence[str]) -> None:
    width = figure.get_figwidth()
    if title:
        figure.suptitle(shown(title, int(10 * width)), color=INK, fontsize=12, **VERBATIM)
    if notes:
        text = "; ".join(notes)
        lines = notes if len(text) > 15 * width else [text]
        figure.supxlabel("\n".join(shown(line, 200) for line in lines), color=FAINT, fontsize=8, **VERBATIM)


def style(axes: Axes, x: str = "", y: str = "") -> None:
    axes.set_facecolor("white")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(length=3)
    axes.tick_params(which="both", colors=FAINT, labelsize=8.5)
    axes.set_xlabel(shown(x, 50), color=INK, **VERBATIM)
    axes.set_ylabel(shown(y, 40), color=INK, **VERBATIM)


def whole_ticks(axis: Any, values: Any) -> None:
    if (np.asarray(values) % 1 == 0).all():
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def colour_bar(figure: Figure, axes: Any, colours: ScalarMappable, label: str, shrink: float = 1.0) -> Any:
    bar = figure.colorbar(colours, ax=axes, shrink=shrink, aspect=28, pad=0.03 / np.size(axes))
    bar.set_label(shown(label, 40), color=INK, **VERBATIM)
    bar.ax.tick_params(which="both", colors=FAINT, labelsize=8.5, length=2)
    bar.ax.spines[:].set_visible(False)
    return bar.ax.yaxis


def legend(axes: Axes, entries: Sequence[tuple[Any, str]], **look: Any) -> None:
    """A second one on the same axes stands beside the first."""
    if entries:
        if (first := axes.get_legend()) is not None:
            axes.add_artist(first).set_clip_on(False)
        handles, names = zip(*entries, strict=True)
        usual: dict[str, Any] = {"fontsize": 8.5, "facecolor": "white", "edgecolor": "none", "loc": "best"}
        box = axes.legend(handles, [shown(name, 30) for name in names], **(usual | look))
        for text in (*box.get_texts(), box.get_title()):
            text.set(color=INK, **VERBATIM)


def key(axes: Axes, entries: Sequence[tuple[Any, str]], lift: float) -> None:
    """A legend in a row above the axes, `lift` points higher than their top."""
    above = axes.transAxes + ScaledTranslation(0, lift / 72, axes.figure.dpi_scale_trans)
    tight = {"handletextpad": 0.3, "columnspacing": 0.8, "borderaxespad": 0.1, "frameon": False}
    legend(axes, entries, loc="lower left", bbox_to_anchor=(0, 1), bbox_transform=above, ncols=4, **tight)


def handle(marker: str, colour: Any, size: float, fill: str | None = None) -> Line2D:
    """A mark for a legend."""
    look: dict[str, Any] = {"markersize": size, "markerfacecolor": fill or colour, "markeredgewidth": 0.6}
    return Line2D([], [], linestyle="", marker=marker, color=colour, **look)


def heading(axes: Axes, text: str) -> None:
    axes.set_title(shown(text, 40), color=INK, fontsize=10, **VERBATIM)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=150)


def animate(figure: Figure, path: Path, draw: Callable[[int], None], count: int) -> None:
    """Save some of the frames that `draw` can show as a GIF, which rests on the last."""
    canvas: Any = FigureCanvasAgg(figure)
    images = []
    frames = evenly(count, MOST_STILLS)
    with progress.task(f"drawing {path.name}", len(frames)) as task:
        for frame in frames[::-1]:
            draw(int(frame))
            canvas.draw()
            figure.set_layout_engine("none")  # or the panels would jitter
            image = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
            images.append(image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE))
            task.advance(1)
    draw(count - 1)
    first, *rest = images[::-1]
    pause = int(np.clip(4000 / len(images), 80, 500))
    with replacing(path) as stream:
        first.save(
            stream,
            "GIF",
            save_all=True,
            append_images=rest,
            duration=[pause] * len(rest) + [1500] if rest else 1500,
            loop=0,
        )
