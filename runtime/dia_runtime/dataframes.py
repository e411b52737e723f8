"""DataFrames of any library as arrays, with their columns and their rows matched by name."""

from __future__ import annotations

import numbers
import sys
from typing import Any, NoReturn

import attrs
import numpy as np
from numpy.typing import NDArray

from dia_runtime.columns import Names, meanings
from dia_runtime.errors import InputError


@attrs.frozen(eq=False)
class Columns:
    """A frame's coordinates, and its columns of `weight` and `position` where it has them."""

    points: NDArray[Any]
    names: Names
    roles: dict[str, NDArray[Any]]

    def beside(self, role: str, given: object) -> object:
        """The weights or the positions, which the frame may hold or the caller may give."""
        if given is not None and role in self.roles:
            raise InputError(f"the {role}s are given twice, once as a column", hints=["drop one of the two"])
        return self.roles.get(role, given)

    def alone(self, what: str) -> NDArray[Any]:
        for role in self.roles:
            raise InputError(f"{what} must be coordinates, but the column {role!r} holds {role}s", hints=["drop it"])
        return self.points


def columns_of(value: object, what: str) -> Columns | None:
    """None for a value that is no frame."""
    if not hasattr(type(value), "columns"):  # so that only a frame pays for importing narwhals
        return None
    import narwhals

    frame: Any = value
    labels = None
    if narwhals.dependencies.is_pandas_like_dataframe(frame):  # its names may repeat, which narwhals refuses
        labels, frame = list(frame.columns), frame.set_axis(range(frame.shape[1]), axis=1)
    frame = narwhals.from_native(frame, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        return None
    if 0 in frame.shape:
        raise InputError(f"{what} can't be an empty frame")
    labels = labels or frame.columns
    names, arrays = list(map(str, labels)), []
    for name, column in zip(names, frame.iter_columns(), strict=True):
        array = column.to_numpy()
        if array.dtype.kind == "O" and all(isinstance(entry, numbers.Real) for entry in array):
            array = np.array(array.tolist())
        if column.null_count():
            _refuse(what, name, "has missing entries", "fill them, or drop their rows")
        if array.dtype.kind not in "biuf" or column.dtype in (narwhals.Categorical, narwhals.Enum):
            held = "text" if any(isinstance(entry, str) for entry in array) else f"{column.dtype} values"
            _refuse(what, name, f"holds {held}", "drop it, or turn it into numbers")
        arrays.append(array)
    found = meanings(names, arrays)
    for name, meaning in zip(names, found, strict=True):
        if meaning in ("index", "unclear"):
            _refuse(
                what,
                name,
                "is an index" if meaning == "index" else "may be a coordinate or not",
                "if every column is a coordinate, pass frame.to_numpy()",
                f"if not, drop it; it can be given beside the others, as weights=frame[{name!r}] or positions=…",
            )
    kept = [place for place, meaning in enumerate(found) if meaning == "coordinate"]
    if not kept:
        raise InputError(f"{what} has no column of coordinates")
    return Columns(
        np.stack([arrays[place] for place in kept], axis=1),
        Names(tuple(names[place] for place in kept), not any(isinstance(labels[place], str) for place in kept)),
        {meaning: array for meaning, array in zip(found, arrays, strict=True) if meaning != "coordinate"},
    )


def _refuse(what: str, name: str, cause: str, *hints: str) -> NoReturn:
    raise InputError(f"in {what}, the column {name!r} {cause}", hints=hints)


def _is_pandas(value: object, *kinds: str) -> bool:
    pandas = sys.modules.get("pandas")  # only its objects label their rows, and there are none until it is imported
    return pandas is not None and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))


def names_of_row(value: Any) -> Names | None:
    """The names in one row of a frame, such as `frame.iloc[0]` or `frame.mean()`."""
    if not _is_pandas(value, "Series"):
        return None
    return Names(tuple(map(str, value.index)), not any(isinstance(label, str) for label in value.index))


def by_label(series: Any, frame: Any, what: str) -> object:
    """A Series in the order of the frame's rows. One that shares no label with them stays as it is."""
    if not (_is_pandas(series, "Series") and _is_pandas(frame, "Series", "DataFrame")):
        return series
    shared = frame.index.isin(series.index)
    if series.index.equals(frame.index) or not shared.any():
        return series
    if shared.all() and series.index.is_unique:
        return series.loc[frame.index]
    cause = "repeat a label" if shared.all() else f"have no entry for the row {frame.index[~shared].tolist()[0]!r}"
    raise InputError(f"{what} {cause}", hints=["give them the frame's index, or match them by place with .to_numpy()"])
