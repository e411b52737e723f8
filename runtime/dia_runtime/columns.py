"""What the names of a table's columns mean, in a file or in a DataFrame."""

from __future__ import annotations

import re
from typing import Any

from dia_runtime.errors import InputError

INDEX_NAMES = frozenset({"index", "idx", "id", "#", "row", "no", "no.", "nr", "level_0"})


def role(name: object) -> str | None:
    """`weight` or `position`, if that is what a column or an array of this name holds."""
    word = str(name).strip().casefold().removesuffix("s")
    return word if word in ("weight", "position") else None


def is_saved_index(name: object) -> bool:
    """Whether this is pandas' name for an index that was saved and read again as a column."""
    return re.fullmatch(r"Unnamed: 0(\.\d+)*", str(name)) is not None


def is_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def split_frame(frame: Any, weights: object, positions: object) -> tuple[object, object, object]:
    """A DataFrame's coordinates, weights and positions; the last two may be given beside it instead."""
    found, coordinates = {"weight": weights, "position": positions}, []
    for index, name in enumerate(frame.columns):
        if (kind := role(name)) is None:
            coordinates.append(index)
        elif found[kind] is not None:
            raise InputError(f"the {kind}s are given twice, once as the column {name!r}", hints=["drop one of the two"])
        else:
            found[kind] = frame.iloc[:, index]
    return frame.iloc[:, coordinates], found["weight"], found["position"]


def check_coordinates(frame: Any, what: str) -> None:
    """Refuse a DataFrame with a column that is no coordinate."""
    for name, dtype in frame.dtypes.items():
        if role(name):
            cause = f"holds {role(name)}s"
        elif is_saved_index(name):
            cause = "is a saved index"
        elif str(name).casefold() in INDEX_NAMES and dtype.kind in "iu" and not frame[[name]].duplicated().any():
            cause = "is an index"
        elif dtype.kind not in "biuf" and str(dtype) != "object":
            cause = f"holds {dtype} values"
        elif dtype.kind == "O" and any(isinstance(entry, str) for entry in frame[name].to_numpy().flat):
            cause = "holds text"
        else:
            continue
        raise InputError(
            f"{what} must be coordinates, but the column {name!r} {cause}",
            hints=[f"leave it out with .drop(columns={name!r})"],
        )
