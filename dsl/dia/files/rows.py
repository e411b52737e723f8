"""From a text file to rows of cells."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import attrs

from dia.files.cells import Kind, is_number, kind
from dia_runtime.errors import InputError

SAMPLE = 200  # rows that decide the layout; every row is then held to it
_COLUMN_NAME = re.compile(
    r"(?!(?:of|in|by|at|to|is|on|no|my|vs|an|as|or)$)[^\W\d]{1,2}|\w*\d|\w+_\w+|value|label|index", re.IGNORECASE
)


class Row(NamedTuple):
    line: int
    cells: list[str]


@attrs.define
class Sheet:
    """A table being read. Its rows aren't blank, and end in no empty cell."""

    path: Path
    separator: str = " "
    rows: list[Row] = attrs.Factory(list)
    comments: list[tuple[int, str]] = attrs.Factory(list)
    emptied: list[int] = attrs.Factory(list)  # lines of nothing but separators or quotes
    padded: bool = False  # whether the last row ended in an empty cell
    notices: list[str] = attrs.Factory(list)

    def error(self, line: int, cause: str, *hints: str) -> InputError:
        return InputError(f"{self.path}, row {line}: {cause}", hints=hints)

    def notice(self, text: str) -> None:
        self.notices.append(f"{self.path}: {text}")


def is_column_name(word: str) -> bool:
    """Whether a word is like `x` or `pc1`, and so no part of a title."""
    return _COLUMN_NAME.fullmatch(word) is not None


def split(line: str, separator: str) -> list[str]:
    """The cells of one line, leniently."""
    try:
        return _trimmed(next(_reader([line], separator, strict=False), []))
    except csv.Error:
        return [line]


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_sheet(path: Path) -> Sheet:
    # Labels and titles are skipped, so their encoding doesn't matter; a spoilt number is refused later.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(
            f"{path} isn't UTF-8 text: it has zero bytes, as UTF-16 and binary files do",
            hints=["save it as CSV in UTF-8"],
        )
    sheet, lines = Sheet(path), text.replace("\ufeff", "").split("\n")
    if declared := re.fullmatch(r'"?sep=([^"\s]|\t)"?\s*', lines[0]):
        sheet.separator, lines[0] = declared[1], ""
    else:
        sample = list(islice((line for line in lines if line.strip() and not _is_comment(line)), SAMPLE))
        sheet.separator = _separator(sample)
        if sheet.separator == "," and _is_one_column(sheet, sample, lines):
            sheet.separator = ";"
    _fill(sheet, lines)
    return sheet


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "```"))


def _fill(sheet: Sheet, lines: list[str]) -> None:
    start = end = 0  # the lines of the row being read: a quoted cell may hold several

    def uncommented() -> Iterator[str]:
        nonlocal start, end
        for end, line in enumerate(lines, 1):
            if not start and _is_comment(line):
                sheet.comments.append((end, line.strip()))
            elif start or line.strip():
                start = start or end
                yield line.rstrip(" ") + "\n"

    try:
        for cells in _reader(uncommented(), sheet.separator, strict=False):
            if end > start and (end == len(lines) or any(_swallows_row(cell, sheet.separator) for cell in cells)):
                _check_quotes(sheet, lines[start - 1 : end], cells, start)
            if trimmed := _trimmed(cells):
                sheet.rows.append(Row(start, trimmed))
                sheet.padded = len(trimmed) < len(cells)
            else:
                sheet.emptied.append(start)
            start = 0
    except csv.Error as error:
        raise sheet.error(start, f"this is no row of a table ({error})", "is a quote left open?") from None


def _swallows_row(cell: str, separator: str) -> bool:
    if separator == " ":
        return True
    rows = [line.split(separator) for line in cell.split("\n") if separator in line]
    return "\n" in cell and any(is_number(part.strip()) for row in rows for part in row)


def _check_quotes(sheet: Sheet, lines: list[str], cells: list[str], start: int) -> None:
    if sum(line.count('"') for line in lines) % 2 or any(_swallows_row(cell, sheet.separator) for cell in cells):
        raise sheet.error(
            start, "a quote opens here and takes in the rows below", 'close it; a quote inside a cell is written """"'
        )


def _separator(sample: list[str]) -> str:
    """The separator that leaves the most digits in cells that are numbers."""
    lines = [line[:2000] for line in sample if re.search(r"\d", line)]
    lines = lines[len(lines) // 2 :]  # below any title

    def cells(separator: str) -> list[str]:
        return [cell for line in lines for cell in split(line, separator)]

    def digits(separator: str) -> int:
        return sum(sum(map(str.isdecimal, cell)) for cell in cells(separator) if is_number(cell))

    present = [
        separator
        for separator in "\t;,"
        if 2 * sum(separator in line.strip(" ") for line in lines) >= max(len(lines), 1)
    ]
    if not present:
        return " "
    best = max(present, key=digits)
    if best != ";" and digits(" ") > digits(best):
        # Decimal commas between spaces, or spaces among tabs; but not a label such as `run 1`.
        spaced = [cell for cell in cells(best) if " " in cell and not is_number(cell)]
        if any(kind(cell) is Kind.DAMAGED for cell in spaced) and all(
            is_number(cell) for cell in cells(" ") if "," in cell
        ):
            return " "
    if best == "\t" and all(line.rstrip().count("\t") == 0 for line in sample):
        return "," if "," in present else " "
    return best


def _is_one_column(sheet: Sheet, sample: list[str], lines: list[str]) -> bool:
    """Whether rows such as `1,5` are single numbers with a decimal comma."""
    sample = [line.strip() for line in sample]
    first = next((index for index, line in enumerate(sample) if re.fullmatch(r"-?\d+,\d+", line)), None)
    if first is None or not all(re.fullmatch(r"-?\d+(,\d+([eE]-?\+?\d+)?)?", line) for line in sample[first:]):
        return False
    above = next((line for line in reversed(sample[:first]) if not is_number(line)), "")
    if re.fullmatch(r"-?\d+,", above):
        return False  # a row whose second cell is empty
    if len(split(above, ",")) > 1 or any(re.fullmatch(r"#\s*\w+\s*,\s*\w+\s*", line) for line in lines[:SAMPLE]):
        return False
    pairs = [line for line in sample[first:] if "," in line]
    like_decimals = any(re.match(r"-0,|.*,0\d", line) for line in pairs) or all(
        re.fullmatch(r"-?\d{1,2},\d{5,}.*", line) for line in pairs
    )
    if like_decimals and len(pairs) < len(sample):
        return True  # some row has one cell
    if is_column_name(above.strip('"')):
        return True
    example = pairs[0]
    fix = "a header says which: x,y for two columns, or x for one with decimal commas"
    if like_decimals or len(above.split()) == 1:
        line = next(number for number, text in enumerate(lines, 1) if text.strip() == example)
        raise sheet.error(line, f"{example[:40]!r} may be two numbers, or one with a decimal comma", fix)
    sheet.notice(f"read {example[:40]!r} as two numbers; if the commas are decimal marks, put the header x above")
    return False
