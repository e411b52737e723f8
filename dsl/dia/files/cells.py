"""What one cell of a table holds."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import lru_cache


class Kind(Enum):
    NUMBER = auto()
    EMPTY = auto()
    MISSING = auto()  # nan, inf, NA, a spreadsheet's error
    DAMAGED = auto()  # nearly a number: a typo, a unit, two numbers
    TEXT = auto()


def _spelling(mark: str, groups: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}'’ \u00a0\u2009\u202f]\d{{3}})+"
    fraction = r"\.\d*" if mark == "." else r",\d+"
    return re.compile(rf"[-+−–]?(?:(?:\d+|{grouped})(?:{fraction})?|[{mark}]\d+)(?:[eEdD][-+−–]?\d+)?")


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_MISSING = re.compile(
    r"[-+−]?(nan|inf|infinity|∞)|n/?a|<na>|null|none|missing|[-–—?.]|#(n/a|[a-z/0]+[!?])|#{3,}", re.IGNORECASE
)
_DATE = re.compile(r"\d{1,4}([-./])\d{1,2}\1\d{2,4}(?!\d).*|\d{4}-\d\d|\d+:\d\d.*")
_DAMAGED = re.compile(
    r"""[-+−–$€£(\[<>~'"= ]*[.,]?\d[\d\W_]*+(?:[eE][-+]?\d[\d\W]*+)*(?:[^\W\d][\d\W]*)?  # at most one stray letter
      | [-+−]?\d*[.,]\d+(?:[eE][-+]?\d+)?\ ?\D{1,8} | [-+−]?\d+\ \D{1,3}  # a unit
      | [-+−]?[OolI][.,]\d+
      | (?:tensor|array|np\.\w+)\(.*""",
    re.VERBOSE,
)


def marks(cell: str) -> str:
    """The decimal marks under which the cell is a number: `1,234` is one under both."""
    return "".join(mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell))


@lru_cache(maxsize=4096)
def kind(cell: str) -> Kind:
    if not cell:
        return Kind.EMPTY
    if len(cell) > 400:  # no number is so long, and the patterns below would be slow
        return Kind.TEXT if re.search(r"[^\d\WeE]", cell) else Kind.DAMAGED
    if marks(cell):
        return Kind.NUMBER
    if _MISSING.fullmatch(cell):
        return Kind.MISSING
    return Kind.DAMAGED if _DAMAGED.fullmatch(cell) and not _DATE.fullmatch(cell) else Kind.TEXT


def is_number(cell: str) -> bool:
    return kind(cell) is Kind.NUMBER


def is_whole(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def value(cell: str, mark: str) -> float:
    """The number in a cell whose `marks` include `mark`."""
    return float(re.sub(rf"[^-+\d{mark}eE]", "", cell.translate(_PLAIN_SIGNS)).replace(",", "."))


_PLAIN_SIGNS = str.maketrans("−–dD", "--ee")


def quoted(text: str) -> str:
    """The text as a message shows it."""
    return repr(text if len(text) <= 40 else text[:39] + "…")
