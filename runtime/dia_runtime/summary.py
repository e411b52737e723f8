"""Arrays and measures in a few lines, for people."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

_MOST_ROWS, _MOST_COLUMNS, _EDGE = 10, 10, 3

Rows = list[tuple[str, str]]
"""Names, each with a text of one line or more."""


class Tokens(Protocol):
    """What is shown of a `Measure`, which shows itself through this module and so can't be imported here."""

    @property
    def points(self) -> NDArray[Any]: ...
    @property
    def weights(self) -> NDArray[Any]: ...
    @property
    def positions(self) -> NDArray[Any]: ...
    def mean(self) -> NDArray[Any]: ...


def number_text(number: float, digits: int = 6) -> str:
    return f"{number + 0.0:.{digits}g}"  # adding 0.0 makes −0.0 plain


def _shown(count: int, most: int) -> list[int | None]:
    return [*range(count)] if count <= most else [*range(_EDGE), None, *range(count - _EDGE, count)]


def array_text(array: NDArray[Any]) -> str:
    """As dia writes an array, to six digits. A large one shows its corners."""
    if array.ndim == 0:
        return number_text(float(array))
    if array.ndim == 1:
        return array_text(array[None])[1:-1]
    if array.ndim == 2:
        columns = _shown(array.shape[1], _MOST_COLUMNS)
        cells = {
            row: ["…" if column is None else number_text(float(array[row, column])) for column in columns]
            for row in _shown(len(array), _MOST_ROWS)
            if row is not None
        }
        widths = [max(map(len, column)) for column in zip(*cells.values(), strict=True)]
        texts = {row: "[" + ", ".join(map(str.rjust, entries, widths)) + "]" for row, entries in cells.items()}
        parts = ["…" if row is None else texts[row] for row in _shown(len(array), _MOST_ROWS)]
    else:
        parts = ["…" if row is None else array_text(array[row]) for row in _shown(len(array), 2 * _EDGE)]
    return "[" + ",\n".join(parts).replace("\n", "\n ") + "]"


def spread(measure: Tokens) -> float:
    """The root mean square distance to the mean."""
    counted = measure.weights > 0
    weights, points = measure.weights[counted], measure.points[counted]
    scale = float(np.abs(points).max()) or 1.0  # so that no square overflows
    points = np.divide(points, scale, dtype=np.float64)
    points -= weights @ points
    return scale * float(np.sqrt(weights @ np.einsum("ij,ij->i", points, points)))


def mean_text(measure: Tokens) -> str:
    """The mean, in which what is only the rounding error of the sum shows as 0."""
    noise = 4 * np.finfo(measure.points.dtype).eps * (measure.weights @ np.abs(measure.points))
    mean = measure.mean()
    return array_text(np.where(np.abs(mean) < noise, 0, mean))


def size_text(measure: Tokens) -> str:
    count, width = measure.points.shape
    single = ", float32" * (measure.points.dtype == np.float32)
    return f"{count:,} point{'s' * (count != 1)} in R^{width}{single}"


def token_rows(measure: Tokens) -> Rows:
    """The points, and the weights and positions that they don't imply."""
    rows = [("points", array_text(measure.points))]
    if (measure.weights != measure.weights[0]).any():
        rows.append(("weights", array_text(measure.weights)))
    if (measure.positions != np.arange(len(measure.points))).any():
        rows.append(("positions", array_text(measure.positions)))
    return rows


def measure_rows(measure: Tokens) -> Rows:
    return [("mean", mean_text(measure)), ("spread", number_text(spread(measure))), *token_rows(measure)]


def rows_text(rows: Rows) -> str:
    width = max(len(name) for name, _ in rows) + 2
    return "\n".join(name.ljust(width) + text.replace("\n", "\n" + " " * width) for name, text in rows)


def measure_html(measure: Tokens) -> str:
    cell = 'style="text-align: left; vertical-align: top"'
    rows = "".join(
        f'<tr><th {cell}>{name}</th><td {cell}><pre style="margin: 0">{text}</pre></td></tr>'
        for name, text in measure_rows(measure)
    )
    return f"<div><b>Measure</b> of {size_text(measure)}<table>{rows}</table></div>"
