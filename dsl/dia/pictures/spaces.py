"""The shots of a film that lie in one space, and what all their panels share."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from dia.pictures.camera import Shot
from dia.pictures.colours import Palette
from dia.pictures.fields import Field, field_of
from dia.pictures.film import Film
from dia.pictures.marks import Marks
from dia.pictures.projections import Projection, projection_of
from dia.syntax import tree

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


@attrs.frozen
class Space:
    """`names` are those of the coordinates. The line has no projection: it is drawn against depth, or binned."""

    film: Film
    shots: list[Shot]
    names: list[str]
    marks: Marks
    projection: Projection | None
    field: Field | None

    @property
    def shape(self) -> float:
        return self.projection.shape if self.projection else 0.8


def space_of(film: Film, width: int, palette: Palette, zoom: float) -> Space:
    shots = [shot for shot in film.shots if shot.width == width]
    names, projection, field = _names(film, shots), None, None
    if width > 1:
        others = [points for shot in shots for points in (shot.queries, *[rows for rows, _ in shot.memories.values()])]
        others = list({id(points): points for points in others}.values())  # a memory that stands still is one array
        context = np.stack([shot.points for shot in shots])
        projection = projection_of(context, np.concatenate(others), names, 0.13 if film.design.labels else 0.05)
        field = field_of(film, shots, projection) if width == 2 else None
    return Space(film, shots, names, Marks(shots, palette, zoom), projection, field)


def _names(film: Film, shots: Sequence[Shot]) -> list[str]:
    """A coordinate that the view merely picks out keeps its name, and another is called by its expression."""
    shot, view = shots[-1], film.design.view
    count = min(shot.width, 3)
    if view is None:
        return ["x"] if count == 1 else [f"x{axis}".translate(_SUBSCRIPTS) for axis in range(count)]
    body = view.expression.body if isinstance(view.expression, tree.Lambda) else view.expression
    if isinstance(body, tree.Array) and len(body.entries) == shot.width:
        names = [entry.span.excerpt(30) for entry in body.entries[:count]]
    else:
        names = [body.span.excerpt(30) + f"[{axis}]" * (count > 1) for axis in range(count)]
    if shot.frame and len(points := shot.frame.state.context.points) > shot.tokens.max():
        counted = shot.weights > 0
        for axis in range(count):
            (same,) = np.nonzero((points[shot.tokens[counted]] == shot.points[counted, axis, None]).all(axis=0))
            names[axis] = f"x{same[0]}".translate(_SUBSCRIPTS) if len(same) == 1 else names[axis]
    return names
