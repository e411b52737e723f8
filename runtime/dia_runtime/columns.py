"""What the names of a table's columns mean, in a file or in a DataFrame."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from dia_runtime.errors import InputError

_AXIS = re.compile(r"[xyz](_?\d+)?|\d+")  # pandas numbers the columns that have no names
_COMPONENT = re.compile(r"(?![mnw]$)\w\d*|\w[xyz]|\w+[ _][xyz]|[xyz][ _].*|lon(gitude)?|lat(itude)?")
_INDEX = re.compile(r"|#|idx?|.*[ _.]id|row[ _.]?names?|unnamed: 0(\.\d+)*|level_0")
_MAYBE_INDEX = re.compile(r"index|row|n[or]\.?")  # or a refractive index, a row in a grid, nitric oxide
_LABEL = re.compile(r"(label|name|token|word|text|note|comment)s?")
_NO_COORDINATE = re.compile(
    r"(?<![a-z])((weight|position|label|cluster)s?|class|category|target|date|timestamp)(?![a-z])"
)


def folded(name: object) -> str:
    """A name as it is compared: in any case, and however its accents are stored."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def role(name: object) -> str | None:
    """`weight` or `position`, if that is the name, in the singular or the plural."""
    word = folded(name).removesuffix("s")
    return word if word in ("weight", "position") else None


def is_axis(name: object) -> bool:
    """Whether a column is named as a coordinate: x, y, z, x0, …"""
    return _AXIS.fullmatch(folded(name)) is not None


def is_component(name: str) -> bool:
    """Whether a column is named as a part of a vector: x, u, vx, vel_x, …"""
    return is_axis(name) or _COMPONENT.fullmatch(folded(name)) is not None


def is_label(name: str) -> bool:
    """Whether the name says that the column's cells name the rows."""
    return bool(_LABEL.fullmatch(folded(name)) or _INDEX.fullmatch(folded(name)) or re.search(r"[a-z]I[dD]$", name))


def counts_rows(column: NDArray[Any]) -> bool:
    """Whether the entries are 0, 1, 2, … or 1, 2, 3, …"""
    return bool(column[0] in (0, 1) and (np.diff(column) == 1).all())


def meanings(names: Sequence[str], columns: Sequence[NDArray[Any]]) -> list[str]:
    """For each column of numbers: `coordinate`, `weight`, `position`, `index`, or `unclear`."""
    in_grid = "col" in map(folded, names)
    found = [_meaning(name, column, in_grid) for name, column in zip(names, columns, strict=True)]
    if len(found) - found.count("index") == 1 or len(found) == 1:  # the only numbers can be nothing else
        return ["index" if meaning == "index" and len(found) > 1 else "coordinate" for meaning in found]
    others = [name for name, meaning in zip(names, found, strict=True) if meaning == "coordinate"]
    axes = sum(map(is_axis, others))
    for place, name in enumerate(names):
        # Beside a height, a weight may have been measured too. Beside x and y, a mass may be no third coordinate.
        measured = role(name) and (axes < len(others) or not others or list(map(role, names)).count(role(name)) > 1)
        foreign = found[place] == "coordinate" and not is_component(name)
        if measured or (foreign and axes > 1) or (axes and folded(name) in ("w", "mass", "prob", "probability")):
            found[place] = "unclear"
    return found


def _meaning(name: str, column: NDArray[Any], in_grid: bool) -> str:
    word = folded(name)
    if meaning := role(name):
        return meaning
    if _LABEL.fullmatch(word) or _NO_COORDINATE.search(folded(re.sub("([a-z])([A-Z])", r"\1 \2", name))):
        return "unclear"
    if not is_label(name) and not _MAYBE_INDEX.fullmatch(word):
        return "coordinate"
    whole = bool((column == np.round(column)).all())
    if is_label(name):
        return "index" if whole and len(np.unique(column)) == len(column) else "unclear"
    return "index" if counts_rows(column) and not in_grid else "unclear" if whole else "coordinate"


@attrs.frozen
class Names:
    """The names of a measure's coordinates. Those that were `chosen` may stand for others of different names."""

    words: tuple[str, ...]
    chosen: bool = False

    def order_like(self, other: Names | None, what: str) -> list[int] | None:
        """The order that puts these columns under the other's names; None where they go by their places."""
        if other is None or len(self.words) != len(other.words) or self.words == other.words:
            return None
        mine, theirs = list(self.words), list(other.words)
        if sorted(mine) != sorted(theirs):
            mine, theirs = list(map(folded, mine)), list(map(folded, theirs))
        if sorted(mine) == sorted(theirs) and len(set(mine)) == len(mine):
            return list(map({word: place for place, word in enumerate(mine)}.__getitem__, theirs))
        if self.chosen or mine == theirs or not set(mine) & set(theirs):
            return None
        shown, wanted = (", ".join(names.words[:8]) + ", …" * (len(mine) > 8) for names in (self, other))
        raise InputError(
            f"the columns of {what} are {shown}, and only some of them match {wanted}",
            hints=[
                "give them the same names, in any order",
                f"or match them by place: FILE[{shown}] for a file, .to_numpy() for a DataFrame",
            ],
        )
