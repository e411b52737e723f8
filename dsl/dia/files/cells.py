"""What one cell of a table holds."""

from __future__ import annotations

import math
import re


def _spelling(mark: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}'’ \u00a0\u2009\u202f]\d{{3}})+"
    fraction = r"\.\d*" if mark == "." else r",\d+"
    return re.compile(rf"[-+−–]?(?:(?:\d++|{grouped})(?:{fraction})?|[{mark}]\d+)(?:[eEdD][-+−–]?\d+)?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_PLAIN = {
    mark: str.maketrans(f"−–dD{mark}", "--ee.", f"{thousands}'’ \u00a0\u2009\u202f") for mark, thousands in (".,", ",.")
}
MISSING = r"[-+−]?(?:nan|inf|infinity|∞)|n/?a|<na>|null|none|missing|[-–—?.]|#(?:n/a|[a-z/0]+[!?])|#{3,}|"
_NO_WORD = re.compile(rf"{MISSING}|\W*\d.*|[Ool][.,]\d+|true|false|\w+\([-.\d].*", re.IGNORECASE | re.DOTALL)


def marks(cell: str) -> str:
    """The decimal marks under which the cell is a number: `1,234` is one under both."""
    return "".join(mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether the cell can't be a number that is missing or spoilt, as `NA`, `5kg` and `tensor(2.)` are."""
    return not _NO_WORD.fullmatch(cell)


def is_whole(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def value(cell: str, mark: str) -> float:
    """The number in a cell, or NaN."""
    return float(cell.translate(_PLAIN[mark])) if _SPELLINGS[mark].fullmatch(cell) else math.nan


def plain(cell: str, mark: str) -> str:
    return cell.translate(_PLAIN[mark])


def quoted(text: str) -> str:
    """The text as a message shows it."""
    return repr(text if len(text) <= 40 else text[:39] + "…")
