"""Where a table's data starts, and what its columns are called."""

from __future__ import annotations

import re

import numpy as np

from dia.files.cells import is_whole, is_word, marks, quoted, value
from dia.files.selection import entries_for, find
from dia.files.sheet import TYPICAL, Row, Sheet, split
from dia_runtime.columns import folded, is_axis, is_label, role


def is_short_name(word: str) -> bool:
    """Whether a word is like `x`, `pc1` or `weight`, and so no part of a title."""
    return bool(role(word) or re.fullmatch(r"[^\W\d](\w*\d)?|[a-z][xyz]", word))


def _is_telling(name: str) -> bool:
    return bool(name and (role(name) or is_label(name) or folded(name) in ("index", "sample", "country")))


def find_header(sheet: Sheet, head: list[Row]) -> None:
    """Set the sheet's `header`, `names` and `start` from its first rows."""
    rows = [row for row in head if not sheet.is_remark(row) or (row.cells[0] == "#" and sheet.separator != " ")]
    first = next((index for index, row in enumerate(rows) if _is_data(sheet, row)), len(rows) - 1)
    sheet.header = _header(sheet, rows, first)
    for index, row in enumerate(rows):
        sheet.start = row.line + (row is sheet.header)
        if row is not sheet.header:
            if index >= first or not _is_title(sheet, row):
                break
            _check_no_header(sheet, row.line, row.text)
            sheet.notice(f"skipped row {row.line}, which holds no data: {quoted(row.text)}")
    sheet.header = sheet.header or _comment_header(sheet, [row for row in head if row.line < sheet.start])
    if sheet.header:
        names = [" ".join(name.split()) for name in sheet.header.cells]
        names = [""] * (len(names) == sheet.numeric[-1]) + names  # R puts no cell over the index
        while len(names) != len(sheet.names) and not any(names[len(sheet.names) :][-1:]):
            names = names[:-1] if len(names) > len(sheet.names) else [*names, ""]
        sheet.names = [name or f"@{column + 1}" * (column > 0) for column, name in enumerate(names)]
    elif (below := [row for row in rows[first + 1 :] if _is_data(sheet, row)]) and sheet.start == rows[first].line:
        _check_first_row(sheet, rows[first], below[:TYPICAL])


def _is_data(sheet: Sheet, row: Row) -> bool:
    fits = sheet.separator != " " or len(row.cells) == len(sheet.names)
    return fits and all(marks(row.cell(column)) for column in sheet.numeric)


def _header(sheet: Sheet, rows: list[Row], first: int) -> Row | None:
    """Of the rows up to the first one of numbers, that which names the columns."""
    above = [row for row in rows[: first + 1] if not sheet.keeps(row.line)]
    asked = [*sheet.file.picked, *filter(None, map(sheet.file.get, ("weight", "position")))]
    asked = [name for name in asked if not name.startswith("@")]
    for row in above if asked else ():
        if all(find(name, row.cells) or all(find(end, row.cells) for end in name.split(":")) for name in asked):
            return row
    leads = [row.cell(0) for row in rows[first:]]
    indexed = 0 not in sheet.numeric or any(leads == [str(n + start) for n in range(len(leads))] for start in (0, 1))

    def rank(row: Row) -> tuple[bool, int]:  # titles have few cells, and units repeat
        return any(_is_telling(name) or is_axis(name) for name in row.cells), len(set(filter(None, row.cells)))

    return max((row for row in above if _names_columns(sheet, row, indexed)), key=rank, default=None)


def _names_columns(sheet: Sheet, row: Row, indexed: bool) -> bool:
    """Whether each column of numbers has a name in this row. An index needs none, nor even a cell."""
    cells, width = row.cells, len(sheet.names)
    numbers = [cell for cell in cells if marks(cell)]
    numbered = numbers == list(map(str, range(len(numbers))))  # as pandas heads the columns that have no names
    if len(cells) == width - 1 == sheet.numeric[-1] and numbered:
        plain = all(is_short_name(cell) or cell in numbers for cell in cells)
        return row.text.startswith('"') or (indexed and (plain or (width > 2 and 0 in sheet.numeric)))
    names = [row.cell(column) for column in sheet.numeric if any(cells[: column + 1])]
    if not all(names) or (len(cells) != width and (sheet.separator == " " or width == 1)):
        return False
    if numbers and numbered:
        return not cells[0] or any(map(_is_telling, cells))
    return any(map(is_word, names)) and not any(map(marks, names))


def _is_title(sheet: Sheet, row: Row) -> bool:
    """Whether a row above the first one of numbers can't be a spoilt row of data."""
    cells = [row.cell(column) for column in sheet.numeric]
    if (sheet.header and row.line < sheet.header.line) or re.fullmatch(r"[-=_*+:| ]{3,}", row.text):
        return True
    if sheet.header:  # then it can only hold units
        units = all(is_word(cell) or cell in ("", "-", "1/s") for cell in cells)
        return units and any(map(is_word, cells)) and not re.search(r"(?<![\w^-])(?!1/)\d", row.text)
    numbers = sum(1 for cell in row.cells if marks(cell))
    few = not numbers or (len(row.cells) != len(sheet.names) and numbers < len(cells))
    return few and (any(map(is_word, cells)) or (" " in row.cells[0] and not any(cells)))


def _check_no_header(sheet: Sheet, line: int, text: str) -> None:
    """A header that doesn't fit the rows must not pass for a title."""
    names = re.findall(r'[^\s,;"]+', text)
    listed = any(map(role, names)) and re.fullmatch(r"\S+(?:(?:, ?|; ?|\t)\S+)+", text[:200])
    if sheet.header is None and len(names) > 1 and (listed or all(map(is_short_name, names))):
        cause = f"the header doesn't fit: it has {len(names)} names, and the rows have {len(sheet.names)} cells"
        hints = "give each column one name, with the rows' separator between them", sheet.skipping(line)
        raise sheet.error(line, cause, *hints)


def _comment_header(sheet: Sheet, above: list[Row]) -> Row | None:
    """The header that `numpy.savetxt` writes as a comment."""
    found = []
    for row in (row for row in above if row.text.startswith("#")):
        text = re.sub(r"^[#\s]*(\w+:)?", "", row.text).strip()
        names = split(text, next((separator for separator in "\t;," if separator in text), " "))
        if len(names) == len(sheet.names) and all(map(is_word, names)):
            found.append(Row(row.line, row.text, names))
        elif any(map(role, names)):
            _check_no_header(sheet, row.line, text)
    return max(found, key=lambda row: (any(map(is_short_name, row.cells)), row.line), default=None)


def _check_first_row(sheet: Sheet, row: Row, below: list[Row]) -> None:
    """Columns may be named by numbers, as in `0,1,2`, `2019,2020` or `sample,400,410`."""
    cells, *under = ([data.cells[column] for column in sheet.numeric] for data in (row, *below))
    first, *rest = np.array([[value(cell, marks(cell)[0]) for cell in texts] for texts in (cells, *under)])
    forms = {is_whole(cell) for texts in under for cell in texts}  # pandas writes 1.0 beside 0.5
    whole, labelled = all(map(is_whole, cells)), sheet.numeric[0] > 0
    with np.errstate(all="ignore"):
        steps = np.diff(first)
        even = len(cells) > 3 - labelled and np.ptp(steps) == 0 and np.ptp(np.diff(rest), axis=1).all()
        years = np.abs(first - 2000).max() <= 100 < np.abs(np.array(rest) - 2000).min()
        unlike = even or years or (forms == {False} and (labelled or len(below) > 2 or len(cells) > 2))
        apart = len(set(np.sign(steps)) | {0}) == 2 and (first.min() > 10 * np.abs(rest).max() or (whole and unlike))
    numbered = cells == list(map(str, range(len(cells)))) and (len(cells) > 1 or len(forms) == 1)
    headed = whole and labelled and (_is_telling(row.cells[0]) or (not row.cells[0] and below[0].cells[0]))
    if (numbered or headed or apart) and not sheet.keeps(row.line):
        names = entries_for(sheet.numeric, row.cells)
        header = sheet.file.words(skip=row.line) if names[0].startswith("@") else sheet.file.words(names)
        cause = f"{quoted(row.text)} may be a point, or a header whose names are numbers"
        raise sheet.error(row.line, cause, sheet.keeping(row.line), f"if it is a header: {header}")
