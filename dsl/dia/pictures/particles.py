"""`dia.plot`: what it accepts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from dia.api.map import Map
from dia.pictures.course import Course, course_of
from dia.pictures.design import Design, design_of, names_around
from dia.pictures.film import Film, record
from dia.pictures.series import series_of
from dia.pictures.settings import own_settings
from dia_runtime.errors import InputError
from dia_runtime.run.frame import Frame
from dia_runtime.state import State, as_measure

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
    view: object = None,
    color: object = None,
    field: object = None,
    at: object = None,
    times: object = None,
    log: object = None,
) -> Figure:
    """Draw how a map moves a context, and return the matplotlib figure.

    `subject` is a map, with `context` its state or points; or frames from `trace`; or one measure or state.
    `path` saves the picture as `.png`, `.svg` or `.pdf`, or animates it as `.gif`. `observe` maps names to
    expressions in μ, or to series with an entry for each frame. `labels` has a text for each token. `causal`
    colours the tokens by position, which is the default for a causal map.

    `view` is a map that each frame is drawn through, or a measure; `color` a number for each token; and `field` a
    number or a vector at each point of the plane. Each is the text of an expression in `x`, `μ` and `depth`.
    `at` has the depths of snapshots, `times` those of an ode's frames, and `log` the names on a logarithmic scale.
    """
    module = names_around(subject._term) if isinstance(subject, Map) else None
    options = {"view": view, "color": color, "field": field, "at": at, "times": times, "log": log}
    design = design_of(module, path, observe, labels, title, causal, **options)
    return drawn(record(course_through(subject, design, context, every), design))


def drawn(film: Film) -> Figure:
    """The picture, saved if its design has a path."""
    design, depths = film.design, film.depths
    if design.at is not None:
        _check_within(design.at, film)
    if len(film.shots) < (1 if design.at is None else len(design.at)):
        raise InputError("the view doesn't fit the space of a frame that is to be drawn", hints=["choose a later one"])
    if film.is_logarithmic and depths.max() <= 0:
        raise InputError(f"a logarithmic axis needs a {film.depth_name} above 0, and no frame has one")
    if any((np.abs(rows) > _LARGEST).any() for shot in film.shots for rows in (shot.points, shot.queries)):
        raise InputError(f"can't draw points beyond {_LARGEST:g}", hints=["the run is blowing up: draw fewer steps"])
    # Read only now, so that a user's series may be filled while the frames are made.
    observed = {**design.observe, **film.outcome.observed}
    series = {name: series_of(name, values, len(depths)) for name, values in observed.items()}

    with own_settings():
        from dia.pictures.scene import draw_film

        return draw_film(film, series)


def _check_within(wanted: Iterable[float], film: Film) -> None:
    low, high = film.depths.min(), film.depths.max()
    for depth in wanted:
        if max(low - depth, depth - high) > 1e-9 * (high - low):
            raise InputError(f"there is no snapshot at {depth:g}: the run's {film.depth_name}s are {low:g}..{high:g}")


def course_through(subject: Any, design: Design, context: object = None, every: int = 1) -> Course:
    """Of a map on its context, of frames, or of one measure or state."""
    if isinstance(subject, Map):
        if context is None:
            raise InputError("a map needs a context to be drawn", hints=["write plot(f, points)"])
        return course_of(subject, context if isinstance(context, State) else State(as_measure(context)), design, every)
    if context is not None or every != 1 or design.times is not None:
        raise InputError(
            f"only a map takes a context, every or times, and this is a {type(subject).__name__}",
            hints=["to save the picture, write path=…"],
        )
    if not isinstance(subject, Iterator) and not (
        isinstance(subject, Sequence) and subject and isinstance(subject[0], Frame | State)
    ):
        subject = [subject if isinstance(subject, Frame | State) else State(subject)]
    frames = _as_frames(subject)
    first = next(frames, None)
    if first is None:
        hints = ["a trace can be read only once; keep it with list(f.trace(…))"]
        raise InputError("there are no frames to draw", hints=hints)
    return Course(first.state, chain([first], frames))


def _as_frames(given: Iterable[object]) -> Iterator[Frame]:
    counts = None
    for index, each in enumerate(given):
        frame = Frame(index, "", None, each) if isinstance(each, State) else each
        if not isinstance(frame, Frame):
            raise InputError(f"frames must come from trace, but one is a {type(frame).__name__}")
        state = frame.state
        own = len(state.context.points), 0 if state.query is None else len(np.atleast_2d(state.query))
        if own != (counts := counts or own):
            raise InputError(
                f"the frames must come from one trace, but frame {index} has another number of tokens or queries"
            )
        yield frame
