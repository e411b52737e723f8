"""Where a table's data starts, and what its columns are called."""

from __future__ import annotations

import re
from collections import Counter

from dia.files.cells import Kind, is_number, is_whole, kind, quoted
from dia.files.rows import SAMPLE, Row, Sheet, is_column_name, split
from dia_runtime.columns import INDEX_NAMES, is_saved_index, role
from dia_runtime.errors import InputError

LABEL_NAMES = frozenset({"label", "labels", "name", "token", "word", "text", "note", "notes", "comment"})


def cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def counts_rows(cells: list[str] | tuple[str, ...]) -> bool:
    """Whether the cells are 0, 1, 2, … or 1, 2, 3, …"""
    return any(all(text == str(number) for number, text in enumerate(cells, first)) for first in (0, 1))


def find_header(sheet: Sheet) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of data."""
    numeric, width = _numeric_columns(sheet)
    _restore_rows(sheet, numeric, width)
    rows = sheet.rows
    header, start = _named_header(sheet, numeric, width)
    if header is None:
        while start < len(rows) - 1 and _is_title(rows[start], numeric, width):
            start += 1
        if _is_numbered_header(sheet, rows[start], rows[start + 1 : start + SAMPLE], numeric, width):
            header, start = rows[start], start + 1
    for row in rows[:start]:
        if row is not header:
            _skip_title(sheet, row, header, width)
    header = header or _comment_header(sheet, rows[start].line, width)
    body = rows[start:]
    if header is None:
        _refuse_numbers_as_names(sheet, body[0], body[1:SAMPLE], numeric)
    for line, text in sheet.comments:
        if line != (header and header.line) and sum(map(is_number, split(text.lstrip("# "), sheet.separator))) >= len(
            numeric
        ):
            sheet.notice(f"skipped row {line}, which is a comment: {quoted(text)}")
    for line in sheet.emptied:
        if width == 1 and line > (header or body[0]).line:
            raise sheet.error(line, "the cell is empty", "fill it, or delete the row")
        if line > (header or body[0]).line:
            sheet.notice(f"skipped row {line}, whose cells are all empty")
    return header and _aligned(sheet, header, body, numeric, width), body


def _numeric_columns(sheet: Sheet) -> tuple[list[int], int]:
    """The columns that mostly hold numbers, and the usual length of a row."""
    rows = [row for row in sheet.rows[:SAMPLE] if any(map(is_number, row.cells))]
    if not rows:
        for row in sheet.rows:
            for text in row.cells:
                if kind(text) in (Kind.MISSING, Kind.DAMAGED):
                    raise sheet.error(
                        row.line,
                        f"{quoted(text)} is not a finite number",
                        "cells are separated by commas, semicolons, tabs or spaces",
                    )
        raise InputError(
            f"{sheet.path} has no rows of numbers" + (f" among its first {SAMPLE}" if len(sheet.rows) > SAMPLE else "")
        )
    lengths: Counter[int] = Counter()
    rows = rows[-20:]
    for row in rows:  # a title that mentions a number counts for little
        lengths[len(row.cells)] += sum(map(is_number, row.cells))
    width = max(lengths, key=lengths.__getitem__)
    named = _names_above(sheet, rows[0])
    if named in lengths:
        width = named  # in a ragged table, the header says which rows are right
    elif named > width and sheet.padded:
        raise sheet.error(rows[0].line, f"column {width + 1} has a name, but is empty", "fill it, or delete its name")
    rows = [row for row in rows if len(row.cells) == width]
    numeric = [column for column in range(width) if 2 * sum(is_number(row.cells[column]) for row in rows) >= len(rows)]
    return numeric or [column for column in range(width) if is_number(rows[0].cells[column])], width


def _names_above(sheet: Sheet, first: Row) -> int:
    """How many names such as `x` or `weight` the row above this one has; 0 if it holds anything else."""
    index = sheet.rows.index(first)
    names = sheet.rows[index - 1].cells if index else []
    plain = not any(map(is_number, names)) and not _is_prose(names) and not LABEL_NAMES.intersection(names)
    return len(names) if plain else 0


def _restore_rows(sheet: Sheet, numeric: list[int], width: int) -> None:
    """Take back the rows that only look like comments: `#N/A,1`, a label such as `##ing`, the header `#,x,y`."""
    comments = []
    for line, text in sheet.comments:
        first, *rest = cells = split(text, sheet.separator)
        row = Row(line, cells)
        labelled = numeric[0] > 0 and all(is_number(cell(row, column)) for column in numeric) and "# " not in first
        heading = first == "#" and sheet.separator != " " and bool(rest)
        if len(cells) == width and (labelled or heading or (kind(first) is Kind.MISSING and first.strip("#"))):
            sheet.rows.append(row)
        else:
            comments.append((line, text))
    if len(comments) < len(sheet.comments):
        sheet.rows.sort()
        sheet.comments = comments


def _is_data(row: Row, numeric: list[int]) -> bool:
    return all(is_number(cell(row, column)) for column in numeric)


def _is_prose(words: list[str]) -> bool:
    return not all(role(word) or is_column_name(word) for word in words if word)


def _named_header(sheet: Sheet, numeric: list[int], width: int) -> tuple[Row | None, int]:
    """The row of names above the data, and the index of the first row below it and any row of units."""
    rows, spaced = sheet.rows, sheet.separator == " "
    limit = min(len(rows) - 1, SAMPLE)
    first = next(
        (index for index in range(limit) if _is_data(rows[index], numeric) and len(rows[index].cells) >= width), limit
    )
    found, indexed = [], counts_rows([cell(row, 0) for row in rows[first : limit + 1]])
    for index, row in enumerate(rows[:first]):
        if len(row.cells) == len(numeric) and all(map(is_number, row.cells)):
            break  # data, which a later row of text must not turn into a title
        sentence = spaced and len(row.cells) != width and _is_prose(row.cells)
        if _names_columns(row, numeric, width) and (not sentence or (indexed and len(row.cells) == width - 1)):
            found.append(index)
    if not found:
        return None, 0
    special = [
        index for index in found if any(map(role, rows[index].cells)) and not (spaced and _is_prose(rows[index].cells))
    ]
    full = [index for index in found if len(set(rows[index].cells)) >= width]  # units repeat, and names don't
    index = (special or full or [index for index in found if len(rows[index].cells) >= width] or found)[-1]
    header, start = rows[index], index + 1
    if spaced and _is_prose(header.cells) and any(role(name) and name[-1] in "sS" for name in header.cells):
        raise _title_or_header(sheet, header)
    while start < first and _is_units(rows[start], numeric):
        start += 1
    return header, start


def _names_columns(row: Row, numeric: list[int], width: int) -> bool:
    """Whether every numeric column has a name in this row. An index needs none, nor even a cell."""
    if len(row.cells) == width - 1 and all(kind(name) is Kind.TEXT for name in row.cells):
        return width > 2 or numeric == [0] or is_column_name(row.cells[0])
    if len(row.cells) > width == 1:
        return False  # a title of several words
    return all(kind(cell(row, column)) is Kind.TEXT for column in numeric if column or row.cells[0] or width == 1)


def _is_units(row: Row, numeric: list[int]) -> bool:
    kinds = {kind(cell(row, column)) if cell(row, column) != "-" else Kind.EMPTY for column in numeric}
    return kinds - {Kind.EMPTY} == {Kind.TEXT}


def _is_title(row: Row, numeric: list[int], width: int) -> bool:
    """Whether a row above all data can't be a spoilt row of data."""
    kinds = [kind(text) for text in row.cells]
    if all(not any(map(str.isalnum, text)) and len(text) > 2 for text in row.cells):
        return True  # a rule
    if next(found for found in kinds if found is not Kind.EMPTY) is not Kind.TEXT:
        return False
    if set(kinds) <= {Kind.TEXT, Kind.EMPTY}:
        return numeric[0] == 0 or len(row.cells) > numeric[0] or " " in row.cells[0]
    return len(row.cells) != width and (numeric[0] == 0 or kinds.count(Kind.TEXT) > width - len(numeric))


def _skip_title(sheet: Sheet, row: Row, header: Row | None, width: int) -> None:
    names = row.cells if len(row.cells) > 1 else re.split(r"[\s,;]+", row.cells[0])
    named = any(map(role, names)) and (not _is_prose(names) or (sheet.separator != " " and len(row.cells) > 1))
    if header is None and len(names) > 1 and (named or not (_is_prose(names) or any(map(is_number, names)))):
        cause = f"the header names {sum(map(bool, row.cells))} of the columns, but the rows have {width}"
        raise sheet.error(row.line, cause, "give each column one name, with the rows' separator between them")
    sheet.notice(f"skipped row {row.line}, which holds no data: {quoted(sheet.separator.join(row.cells))}")


def _is_numbered_header(sheet: Sheet, row: Row, below: list[Row], numeric: list[int], width: int) -> bool:
    """Whether this row is the 0, 1, 2, … that pandas writes for columns without names."""
    numbers = [name for name in row.cells if is_number(name)]
    if not below or not numbers or numbers != [str(number) for number in range(len(numbers))]:
        return False
    others = [name for name in row.cells if not is_number(name)]
    if any(role(name) or name.casefold() in INDEX_NAMES | LABEL_NAMES or is_saved_index(name) for name in others):
        return True
    if (not row.cells[0] and 0 in numeric) or (
        len(row.cells) == width - 1 and counts_rows([cell(data, 0) for data in below])
    ):
        return True
    if not row.cells[0] and all(data.cells[0] for data in below):
        return True
    columns = [[cell(data, column) for data in below] for column in numeric]
    if (
        len(row.cells) != width
        or not _is_data(row, numeric)
        or any(len(set(map(is_whole, cells))) > 1 for cells in columns)
    ):
        return False  # pandas writes a column in one form: 1.0 beside 0.5
    shown = quoted(sheet.separator.join(row.cells))
    if not any(is_whole(cells[0]) for cells in columns):
        by_machine = any(len(text) > 16 or text.endswith((".0", ",0")) for cells in columns for text in cells)
        if len(numbers) > 2 or by_machine:
            sheet.notice(f"took row {row.line}, {shown}, for a header; if it is a point, write 0.0 for its 0")
            return True
    elif len(numbers) == 1:
        sheet.notice(f"took row {row.line}, {shown}, for data; if it is a header, write x for its 0")
        return False
    raise sheet.error(
        row.line,
        f"{shown} may be a point, or a header that numbers the columns",
        "if it is a point, write 0.0 for its 0; if it is a header, delete it",
    )


def _refuse_numbers_as_names(sheet: Sheet, row: Row, below: list[Row], numeric: list[int]) -> None:
    """Columns may be named by numbers, as in `name,400,410` or `Country,2019,2020`, which would pass for a point."""

    def is_year(text: str) -> bool:
        return re.fullmatch(r"(19|20)\d\d", text) is not None

    numbers = [cell(row, column) for column in numeric]
    if not below or not all(map(is_number, numbers)):
        return
    labelled = numeric[0] > 0 and row.cells[0].casefold() in INDEX_NAMES | LABEL_NAMES | {""}
    labelled = labelled and all(map(is_whole, numbers)) and all(data.cells[0] for data in below)
    years = len(numbers) > 1 and all(map(is_year, numbers))
    years = years and not any(is_year(cell(data, column)) for data in below for column in numeric)
    shown = quoted(sheet.separator.join(row.cells))
    advice = f"if it is a header, start each name with a letter, as in x{numbers[0]}"
    if labelled or years:
        cause = f"{shown} may be a point, or a header whose names are numbers"
        raise sheet.error(row.line, cause, f"{advice}; if not, put a header above it")
    if numeric[0] > 0 and all(map(is_whole, numbers)) and len(set(numbers)) == len(numbers):
        sheet.notice(f"took row {row.line}, {shown}, for a point; {advice}")


def _comment_header(sheet: Sheet, before: int, width: int) -> Row | None:
    """The header that `numpy.savetxt` writes as a comment."""
    plain = None
    for line, text in reversed([comment for comment in sheet.comments if comment[0] < before]):
        text = re.sub(r"^[#\s]*(\w+:)?", "", text).strip()
        separator = next((separator for separator in "\t;," if separator in text), " ")
        names = split(text, separator)
        prose = _is_prose(names) if separator == " " else any(" " in name for name in names)
        if not any(map(role, names)):
            if re.search(r"\bweights?\b", text, re.IGNORECASE):
                sheet.notice(f"the comment in row {line} is no header, so no column is read as weights")
            elif len(names) == width and not prose and not any(map(is_number, names)):
                plain = plain or Row(line, names)
        elif len(names) == width > 1:
            if prose:
                raise _title_or_header(sheet, Row(line, names))
            return Row(line, names)
        elif not prose and len(names) > 1:
            raise sheet.error(line, f"the header has {len(names)} names, but the rows have {width} cells")
        elif "weight" in map(role, names):
            sheet.notice(f"the comment in row {line} is no header, so no column is read as weights")
    return plain


def _title_or_header(sheet: Sheet, row: Row) -> InputError:
    name = next(name for name in row.cells if role(name))
    return sheet.error(
        row.line,
        f"{quoted(' '.join(row.cells))} may be a title, or a header with a column of {role(name)}s",
        f"put a plain header under it, such as: x y {role(name)}",
    )


def _aligned(sheet: Sheet, header: Row, body: list[Row], numeric: list[int], width: int) -> Row:
    """The header with a cell over the index, where R or pandas left that out."""
    if len(header.cells) > numeric[-1]:
        return header
    first = [cell(row, 0) for row in body]
    if len(header.cells) == width - 1 and (0 not in numeric or counts_rows(first)):
        return Row(header.line, ["", *header.cells])
    raise sheet.error(
        header.line,
        f"the header has {len(header.cells)} names, but the rows have {width} cells",
        "give each column a name; an index may be called index",
    )
