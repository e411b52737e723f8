"""A text table as numbers. Each row and column is read, skipped with a notice, or refused."""

from __future__ import annotations

import re
from itertools import zip_longest
from pathlib import Path

import attrs
import numpy as np

from dia.files.cells import Kind, is_whole, kind, marks, quoted, value
from dia.files.header import LABEL_NAMES, counts_rows, find_header
from dia.files.rows import Row, Sheet, read_sheet
from dia_runtime.columns import INDEX_NAMES, is_saved_index, role
from dia_runtime.errors import InputError
from dia_runtime.state import Floats

_PLAIN = re.compile(r"[-+0-9.eE]*")
_MOST_NOTICES = 8


@attrs.frozen
class Table:
    coordinates: Floats
    weights: Floats | None
    positions: Floats | None
    notices: list[str]


@attrs.define
class _Column:
    index: int
    name: str
    cells: tuple[str, ...]
    plain: Floats | None = None  # its numbers, if all are written as Python writes them

    def __str__(self) -> str:
        return f"column {quoted(self.name) if self.name else self.index + 1}"


def read_table(path: Path) -> Table:
    sheet = read_sheet(path)
    header, body = find_header(sheet)
    columns = [column for column in _columns(sheet, header, body) if _holds_numbers(sheet, column, body)]
    columns = [column for column in columns if not _is_index(sheet, column, columns, header, body)]
    mark = _decimal_mark(sheet, columns, body)
    coordinates: list[Floats] = []
    special: dict[str | None, Floats] = {}
    for column in columns:
        numbers, meaning = _numbers(sheet, column, mark, body), role(column.name)
        if meaning is None:
            coordinates.append(numbers)
            if re.search(r"\b(weight|position)|^(label|class)$", column.name, re.IGNORECASE):
                sheet.notice(f"read {column} as a coordinate; only columns headed weight and position are not")
        elif meaning in special:
            raise sheet.error((header or body[0]).line, f"two columns are headed {meaning}", "rename or delete one")
        elif meaning == "weight" and (numbers < 0).any():
            place = int(np.argmax(numbers < 0))
            raise sheet.error(body[place].line, f"the weight {column.cells[place]} is negative")
        else:
            special[meaning] = numbers
    if not columns:
        raise InputError(f"{path} has no column of numbers, but for an index or labels")
    axes = [column.name for column in columns if column.name.casefold() in ("x", "y", "z")]
    if axes != sorted(axes, key=str.casefold):
        sheet.notice(f"read the coordinates in the file's order: {', '.join(axes)}")
    points = np.stack(coordinates, axis=1) if coordinates else np.empty((len(body), 0))
    _refuse_totals(sheet, points, body[-1])
    if len(sheet.notices) > _MOST_NOTICES:  # the last are about columns, and matter most
        sheet.notices[2:-5] = [f"{path}: {len(sheet.notices) - 7} more notices are left out"]
    return Table(points, special.get("weight"), special.get("position"), sheet.notices)


def _columns(sheet: Sheet, header: Row | None, body: list[Row]) -> list[_Column]:
    width = len((header or body[0]).cells)
    for row in body:
        if len(row.cells) == width:
            continue
        if sheet.separator != " " and len(row.cells) < width + 2:  # between spaces, no cell can be empty
            surplus = row.cells[width:] or (header or body[0]).cells[len(row.cells) :]
            if len(row.cells) < width if header else all(kind(text) is Kind.TEXT for text in surplus):
                continue  # it may lack only a label; its column is checked later
        cells = f"{len(row.cells)} filled cell{'s' * (len(row.cells) > 1)}"
        commas = len(row.cells) > width and sheet.separator == ","
        hints = ["a number with a comma in it needs quotes, or semicolons between the cells"] * commas
        raise sheet.error(row.line, f"it has {cells}, but row {(header or body[0]).line} has {width}", *hints)
    if header is None and sheet.padded:
        sheet.notice(f"skipped column {width + 1}, which is empty")
    filled = sum(len(row.cells) for row in body)
    if width * len(body) > 4 * filled + 1000:
        row = min(body, key=lambda row: len(row.cells))
        raise sheet.error(row.line, f"it fills {len(row.cells)} of {width} cells")
    names = header.cells if header else []
    columns = zip_longest(names, zip_longest(*(row.cells for row in body), fillvalue=""))
    return [_Column(index, name or "", cells or ("",) * len(body)) for index, (name, cells) in enumerate(columns)]


def _holds_numbers(sheet: Sheet, column: _Column, body: list[Row]) -> bool:
    """False for a column of labels, or one with nothing in it; an error for one that is partly numbers."""
    if _PLAIN.fullmatch("".join(column.cells)):
        try:
            column.plain = np.array(list(map(float, column.cells)))
        except ValueError:
            pass
        else:
            return True
    kinds = [kind(text) for text in column.cells]
    found = set(kinds)
    if found == {Kind.NUMBER}:
        return True
    labels = column.name.casefold() in LABEL_NAMES
    if found == {Kind.EMPTY} and (labels or not column.name):
        sheet.notice(f"skipped {column}, which is empty")
        return False
    named_rows = column.name.casefold() in INDEX_NAMES and Kind.NUMBER not in found
    mostly_text = Kind.NUMBER not in found and kinds.count(Kind.TEXT) > kinds.count(Kind.DAMAGED)
    if not role(column.name) and (labels or named_rows or mostly_text):
        sheet.notice(f"skipped {column}, which holds text such as {quoted(next(filter(None, column.cells)))}")
        return False
    place = next(place for place, found_kind in enumerate(kinds) if found_kind is not Kind.NUMBER)
    text, line = column.cells[place], body[place].line
    if kinds[place] is Kind.EMPTY:
        raise sheet.error(line, f"{column} is empty", "fill the cell, or delete the row")
    cause = f"{column} holds {quoted(text)}, which is not a {'finite ' * (kinds[place] is Kind.MISSING)}number"
    hints = ["if this is a column of labels, head it label"] * (
        2 * kinds.count(Kind.NUMBER) < len(kinds) and not role(column.name)
    )
    raise sheet.error(line, cause, *hints)


def _is_index(sheet: Sheet, column: _Column, columns: list[_Column], header: Row | None, body: list[Row]) -> bool:
    if header is not None:
        distinct = all(map(is_whole, column.cells)) and len(set(column.cells)) == len(column.cells)
        if (
            (column.index == 0 and not column.name)
            or is_saved_index(column.name)
            or (column.name.casefold() in INDEX_NAMES and (distinct or column.name == "index"))
        ):
            sheet.notice(f"skipped {column}, which is an index")
            return True
        if not column.name:
            raise sheet.error(
                header.line, f"{column} holds numbers, but has no name in the header", "name it, or delete it"
            )
    if column.index or len(columns) == 1 or len(body) == 1 or role(column.name) or not counts_rows(column.cells):
        return False
    fractional = not all(is_whole(text) for other in columns for text in other.cells)
    if header is None and fractional and len(body) > 2:
        cause = f"the first column counts {', '.join(column.cells[:3])}, …, so it may be an index or a coordinate"
        raise sheet.error(body[0].line, cause, "add a header that says which: index,x,y or x,y,z")
    if (fractional or len(body) > 2) and column.name.casefold() not in ("x", "x0", "x1"):
        sheet.notice(f"read {column} as a coordinate; if it only counts the rows, head it index")
    return False


def _decimal_mark(sheet: Sheet, columns: list[_Column], body: list[Row]) -> str:
    """One mark for the whole table, which the cells that can be read in only one way decide."""
    if all(column.plain is not None for column in columns) and sheet.separator != ";":
        return "."
    witnesses: dict[str, tuple[int, str]] = {}
    doubtful: dict[str, tuple[int, str]] = {}  # 1,234 and 1.234, by the sign in them
    grouped = False
    for column in columns:
        for row, text in zip(body, column.cells, strict=True):
            if len(possible := marks(text)) == 1:
                witnesses.setdefault(possible, (row.line, text))
                grouped = grouped or ("," if possible == "." else ".") in text
            elif sign := "," * ("," in text) or "." * ("." in text):
                doubtful.setdefault(sign, (row.line, text))
    if len(witnesses) == 2:
        (first, one), (line, other) = sorted(witnesses.values())
        raise sheet.error(
            line,
            f"{quoted(other)} and {quoted(one)} in row {first} have different decimal marks",
            "use one mark throughout",
        )
    mark = next(iter(witnesses), "," if sheet.separator == ";" and "," in doubtful else ".")
    thousands = "," if mark == "." else "."
    if thousands in doubtful and not grouped:
        line, text = doubtful[thousands]
        raise sheet.error(
            line,
            f"in {quoted(text)}, the {thousands!r} may mark decimals or thousands",
            "write the numbers with a decimal point and no grouping",
        )
    return mark


def _numbers(sheet: Sheet, column: _Column, mark: str, body: list[Row]) -> Floats:
    numbers = (
        column.plain
        if column.plain is not None and mark == "."
        else np.array([value(text, mark) for text in column.cells])
    )
    if not np.isfinite(numbers).all():
        place = int(np.argmin(np.isfinite(numbers)))
        raise sheet.error(
            body[place].line, f"{column} holds {quoted(column.cells[place])}, which is too large to be finite"
        )
    return numbers


def _refuse_totals(sheet: Sheet, points: Floats, last: Row) -> None:
    label = next((text for text in last.cells if re.fullmatch(r"(grand )?totals?:?|sum:?", text, re.IGNORECASE)), None)
    with np.errstate(all="ignore"):
        if label and len(points) > 2 and np.isclose(points[:-1].sum(axis=0), points[-1], rtol=1e-2).any():
            raise sheet.error(last.line, f"{quoted(label)} is the sum of the rows above, not a point", "delete the row")
