"""`dia.plot`: what it accepts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dia.pictures.film import Film, record
from dia.pictures.paths import check_picture_path
from dia.pictures.settings import own_settings
from dia_runtime.errors import InputError
from dia_runtime.state import Floats, State

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LARGEST = 1e150  # squares stay finite


def plot(
    subject: object,
    context: object = None,
    *,
    path: str | os.PathLike[str] | None = None,
    observe: Mapping[str, object] | None = None,
    labels: Iterable[object] | None = None,
    title: str | None = None,
    every: int = 1,
    causal: bool | None = None,
) -> Figure:
    """Draw how a map moves a context, and return the matplotlib figure.

    `subject` is a map, with `context` its state or points; or frames from `trace`; or one measure or state.
    `path` saves the picture as `.png`, `.svg` or `.pdf`, or animates it as `.gif`. `observe` maps names to
    series with an entry for each frame. `labels` has a text for each token. `causal` colours the tokens by
    position, which is the default for a map whose type reads positions.
    """
    file = None if path is None else check_picture_path(path)
    if not isinstance(observe, Mapping | None):
        raise InputError(f"observe must map names to series, not be a {type(observe).__name__}")
    if isinstance(labels, str) or not isinstance(labels, Iterable | None):
        raise InputError(f"labels must be a list with a text for each token, not a {type(labels).__name__}")
    if causal is None:
        words = str(getattr(subject, "type", "")).replace(",", " ").split()
        causal = "causal" in words or "position" in words
    film = subject if isinstance(subject, Film) else record(_frames(subject, context, every))
    if max(np.abs(rows).max() for rows in film.rows) > _LARGEST:
        raise InputError(f"can't draw points beyond {_LARGEST:g}", hints=["the run is blowing up: draw fewer steps"])
    texts = [] if labels is None else [str(label) for label in labels]
    if labels is not None and len(texts) != len(film.first.context.points):
        raise InputError(f"{len(film.first.context.points)} tokens came with {len(texts)} labels")
    # Read only now, so that the series may be filled while the frames are made.
    series = {str(name): _series(name, values, len(film.depths)) for name, values in (observe or {}).items()}

    with own_settings():
        from dia.pictures.scene import draw_film

        return draw_film(film, bool(causal), series, texts, title, file)


def _frames(subject: Any, context: object, every: int) -> Iterable[object]:
    if hasattr(subject, "trace") and hasattr(subject, "lift"):
        if context is None:
            raise InputError("a map needs a context to be drawn", hints=["write plot(f, points)"])
        traced: Iterable[object] = subject.trace(context, every=every)
        return traced
    if context is not None or every != 1:
        raise InputError(
            f"only a map takes a context or every, and this is a {type(subject).__name__}",
            hints=["to save the picture, write path=…"],
        )
    if isinstance(subject, Iterator) or (isinstance(subject, Sequence) and subject and hasattr(subject[0], "state")):
        return subject
    return [
        getattr(subject, "state", subject) if hasattr(subject, "step") or isinstance(subject, State) else State(subject)
    ]


def _series(name: object, values: object, count: int) -> Floats:
    """An array (frames, entries). What isn't finite leaves a gap in the curve."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(
            f"{name} changes its shape between frames, so it can't be drawn",
            hints=["observe a number, such as its norm"],
        ) from None
    if array.dtype.kind not in "biuf" or array.shape[:1] != (count,):
        found = (
            f"has shape {array.shape}"
            if array.dtype.kind in "biuf"
            else f"is a {type(values).__name__} that holds something else"
        )
        raise InputError(f"{name} must have a number or an array for each of the {count} frames, but it {found}")
    return array.reshape(count, -1).astype(np.float64)
