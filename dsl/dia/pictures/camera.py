"""From a frame to what is drawn of it: some of its tokens, through the view, with their colours."""

from __future__ import annotations

from collections.abc import Collection

import attrs
import numpy as np
from numpy.typing import NDArray

from dia.api.sites import COLOUR, FIELD, VIEW, AtSites
from dia.pictures.course import Course
from dia.pictures.design import Design
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError, Label
from dia_runtime.run.frame import Frame
from dia_runtime.state import Measure

MOST_TOKENS, MOST_QUERIES, MOST_MEMORY, MOST_NUMBERS = 1500, 200, 500, 12_000_000


@attrs.frozen(eq=False)
class Shot:
    """What is drawn of the frame with that index. A point that has no place in the picture is NaN.

    `tokens` are the indices of the `points` in their measure, which has `count` tokens of positive weight.
    """

    index: int
    tokens: NDArray[np.intp]
    count: int
    points: Floats
    weights: Floats
    shades: Floats | None  # the number that colours each token
    queries: Floats
    memories: dict[str, tuple[Floats, Floats]]  # points and weights
    frame: Frame | None

    @property
    def width(self) -> int:
        return int(self.points.shape[1])

    @property
    def size(self) -> int:
        return self.points.size + self.queries.size + (self.frame.state.context.points.size if self.frame else 0)


def chosen(measure: Measure, most: int) -> NDArray[np.intp]:
    """Tokens of positive weight. Where there are too many, a seeded draw that favours the heavy."""
    tokens = np.flatnonzero(measure.weights)
    if len(tokens) <= most:
        return tokens
    keys = np.log(measure.weights[tokens]) + np.random.default_rng(0).gumbel(size=len(tokens))
    return np.sort(tokens[np.argpartition(-keys, most)[:most]])


def evenly(count: int, most: int) -> NDArray[np.intp]:
    """At most so many indices below the count, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(np.intp))


class Camera:
    def __init__(self, course: Course, design: Design) -> None:
        start = self.start = course.start
        self.view, self.colour, self.field = (
            AtSites(term, role, course.settings, start) if term else None
            for term, role in ((design.view, VIEW), (design.color, COLOUR), (design.field, FIELD))
        )
        self.check(course.widths)
        self._per_token = "colours" if self.colour else "labels" if design.labels else None
        self.by_position = not self.colour and bool(course.is_causal if design.causal is None else design.causal)
        widest = self._drawn(start.context.points.shape[1]) or 1
        self._most = min(MOST_TOKENS, max(50, MOST_NUMBERS // (40 * widest)))
        self._tokens = chosen(start.context, self._most)
        count = 0 if start.query is None else len(np.atleast_2d(start.query))
        self._queries = evenly(count, MOST_QUERIES)
        self._memories = {name: (memory, chosen(memory, MOST_MEMORY)) for name, memory in start.memory.items()}
        self._unviewed: dict[str, tuple[Floats, Floats]] = {
            name: (memory.points[tokens].astype(np.float64), memory.weights[tokens])
            for name, (memory, tokens) in self._memories.items()
        }

    def check(self, widths: Collection[int]) -> None:
        """Each expression must fit one of the spaces that the context passes through."""
        for expression in filter(None, (self.view, self.colour)):
            expression.check_fits((width, width) for width in widths)
        if self.field and widths:
            planar = [width for width in widths if self._drawn(width) == 2]
            if not planar:
                found = max(filter(None, map(self._drawn, widths)))
                raise InputError(
                    f"a field is drawn over the plane, but the picture is of R^{found}",
                    [Label(self.field.term.expression.span)],
                    ["choose a plane with a view, such as x => x[:2]"],
                )
            self.field.check_fits((width, 2) for width in planar)

    def _drawn(self, width: int) -> int | None:
        return self.view.length(width, width) if self.view else width

    def shot(self, index: int, frame: Frame, is_snapshot: bool = False, keeps_frame: bool = False) -> Shot | None:
        """None where the view doesn't fit. A snapshot on the line has every token, for its histogram."""
        context = frame.state.context
        width = context.points.shape[1]
        if self._drawn(width) is None:
            return None
        seen = self.view.measure(frame) if self.view and self.view.is_measure(width) else context
        if seen is None:
            return None
        is_same = len(seen.points) == len(context.points)
        if self._per_token and not is_same:
            counts = f"{len(context.points):,} tokens, but the view has {len(seen.points):,}"
            raise InputError(f"{self._per_token} are for the context's {counts}")
        if is_snapshot and self._drawn(width) == 1:
            tokens = np.flatnonzero(seen.weights)
        else:
            tokens = self._tokens if is_same else evenly(len(seen.points), self._most)
        counted = tokens[seen.weights[tokens] > 0]

        def on_tokens(expression: AtSites) -> Floats | None:
            return expression.at(frame, context.points[counted], context.positions[counted], counted)

        def padded(rows: Floats) -> Floats:
            full = np.full((len(tokens), *rows.shape[1:]), np.nan)
            full[seen.weights[tokens] > 0] = rows
            return full

        points = on_tokens(self.view) if self.view and seen is context else seen.points[counted]
        if points is None:
            return None
        shades = on_tokens(self.colour) if self.colour and len(counted) else None
        shades = seen.positions[counted, None] if self.by_position else shades
        queries, memories = self._others(frame) if seen is context else (np.empty((0, points.shape[1])), {})
        return Shot(
            index,
            tokens,
            int(np.count_nonzero(seen.weights)),
            padded(points),
            seen.weights[tokens],
            None if shades is None else padded(shades[:, 0]),
            queries,
            {name: rows for name, rows in memories.items() if rows[0].shape[1] == points.shape[1]},
            frame if keeps_frame or is_snapshot else None,
        )

    def _others(self, frame: Frame) -> tuple[Floats, dict[str, tuple[Floats, Floats]]]:
        """The queries, and the memories that the view fits."""
        state, drawn = frame.state, self._drawn(frame.state.context.points.shape[1])
        queries = np.empty((0, drawn or 0)) if state.query is None else np.atleast_2d(state.query)[self._queries]
        if not self.view:
            return queries.astype(np.float64), self._unviewed
        if len(queries):
            known = state.query_positions
            positions = np.full(len(queries), np.nan) if known is None else np.ravel(known)[self._queries]
            viewed = self.view.at(frame, queries, positions)
            assert viewed is not None
            queries = viewed
        memories = {}
        for name, (memory, tokens) in self._memories.items():
            if (points := self.view.at(frame, memory.points[tokens], memory.positions[tokens])) is not None:
                memories[name] = points, memory.weights[tokens]
        return queries, memories
