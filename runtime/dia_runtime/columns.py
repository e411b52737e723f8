"""What the names of a table's columns mean, in a file or in a DataFrame."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dia_runtime.errors import InputError

INDEX_NAMES = frozenset({"index", "idx", "id", "#", "row", "no", "no.", "nr", "level_0"})


def role(name: object) -> str | None:
    """`weight` or `position`, if that is what a column or an array of this name holds."""
    word = str(name).strip().casefold().removesuffix("s")
    return word if word in ("weight", "position") else None


def is_saved_index(name: object) -> bool:
    """Whether this is pandas' name for an index that was saved and read again as a column."""
    return re.fullmatch(r"Unnamed: 0(\.\d+)*", str(name)) is not None


def columns_of(value: object) -> list[tuple[object, NDArray[Any]]] | None:
    """The names and the columns of a data frame of any library, or None for any other value."""
    if not hasattr(type(value), "columns"):  # so that only a frame pays for importing narwhals
        return None
    import narwhals

    frame: Any = value
    names = None
    if narwhals.dependencies.is_pandas_like_dataframe(frame):  # its names may repeat, which narwhals refuses
        names, frame = list(frame.columns), frame.set_axis(range(frame.shape[1]), axis=1)
    frame = narwhals.from_native(frame, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        return None
    arrays = [
        column.to_numpy().astype(str) if column.dtype == narwhals.Categorical else column.to_numpy()
        for column in frame.iter_columns()
    ]
    return list(zip(names or frame.columns, arrays, strict=True))


def split_frame(columns: list[tuple[object, NDArray[Any]]], weights: object, positions: object) -> tuple[object, ...]:
    """A frame's coordinates, weights and positions; the last two may be given beside it instead."""
    found = {"weight": weights, "position": positions}
    for name, column in columns:
        if kind := role(name):
            if found[kind] is not None:
                hints = ["drop one of the two"]
                raise InputError(f"the {kind}s are given twice, once as the column {name!r}", hints=hints)
            found[kind] = column
    return coordinates([pair for pair in columns if not role(pair[0])], "the points"), *found.values()


def coordinates(columns: list[tuple[object, NDArray[Any]]], what: str) -> NDArray[Any]:
    """The columns side by side. One that is no coordinate is refused."""
    for name, column in columns:
        if role(name):
            cause = f"holds {role(name)}s"
        elif is_saved_index(name):
            cause = "is a saved index"
        elif str(name).casefold() in INDEX_NAMES and column.dtype.kind in "iu" and len(set(column)) == len(column):
            cause = "is an index"
        elif column.dtype.kind in "OU" and any(isinstance(entry, str) for entry in column):
            cause = "holds text"
        elif column.dtype.kind not in "biufO":
            cause = f"holds {column.dtype} values"
        else:
            continue
        raise InputError(f"{what} must be coordinates, but the column {name!r} {cause}", hints=["leave it out"])
    return np.stack([column for _, column in columns], axis=1) if columns else np.empty((0, 0))
