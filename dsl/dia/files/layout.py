"""How a table is laid out, as its first rows show: its separator, its columns of numbers and its decimal mark."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice

import attrs

from dia.files.cells import is_whole, is_word, marks, quoted
from dia.files.header import find_header, is_short_name
from dia.files.sheet import TYPICAL, Row, Sheet, is_comment, split
from dia_runtime.errors import InputError


def lay_out(sheet: Sheet) -> None:
    """Set the sheet's layout. Every row is then held to it."""
    if sheet.file.get("decimal") not in (None, "point", "comma"):
        raise InputError(f"in {sheet.file.path}[…], decimal= takes point or comma")
    if not _is_molecule(sheet):
        sheet.separator = _separator(sheet)
        if sheet.separator == "," and _is_one_column(sheet):
            sheet.separator = ";"
        _find_numbers(sheet, head := sheet.head())
        # word2vec's first line has the number of words, and their width. Any two of these signs show word vectors.
        counted = len(sheet.names) > 2 and re.fullmatch(rf"\d+\s+{len(sheet.names) - 1}", head[0].text)
        if bool(counted) + (0 not in sheet.numeric) + (".vec" in sheet.file.path.name.lower()) > 1:
            sheet.numeric = list(range(1, len(sheet.names)))
            sheet.start, sheet.names[0] = head[0].line + bool(counted), "word"
        else:
            find_header(sheet, head)
    sheet.mark = _decimal_mark(sheet)


def _is_molecule(sheet: Sheet) -> bool:
    """An .xyz of chemistry has the number of atoms, a title, and for each atom its element, x, y and z."""
    start = re.match(r"[ \t]*(\d{1,12})[ \t]*\n.*\n(.*)", sheet.text)
    if ".xyz" not in sheet.file.path.name.lower() or not start or (width := len(start[2].split())) < 4:
        return False
    if (count := sum(1 for _ in sheet.rows(islice(sheet.lines(), 2, None)))) != (atoms := int(start[1])):
        hints = [f"for the first of several frames: {sheet.file.words(skip=f'{atoms + 3}:{count + 2}')}"]
        raise sheet.error(1, f"the molecule has {atoms} atoms, but {count} rows follow", *hints * (count > atoms))
    sheet.start, sheet.numeric = 3, [1, 2, 3]
    sheet.names = ["element", "x", "y", "z", *(f"@{place + 1}" for place in range(4, width))]
    sheet.file = attrs.evolve(sheet.file, picked=sheet.file.picked or ("x", "y", "z"))
    return True


def _separator(sheet: Sheet) -> str:
    """The one that leaves the most digits in cells that are numbers."""
    if declared := re.match(r'"?sep=([^"\s]|\t)"?[ ,;]*\n', sheet.text):
        sheet.start = 2
        return declared[1]
    lines = [row.text[:2000] for row in sheet.head() if re.search(r"\d", row.text) and not is_comment(row.text)]
    lines = lines[len(lines) // 2 :][-TYPICAL:]  # below any title
    present = [sign for sign in "\t;|," if 2 * sum(sign in line for line in lines) >= max(len(lines), 1)]
    # A label such as `run 1` is no reason to cut at spaces, but `5 -1` in `0,5 -1,25` is.
    if not present or any(re.search(r"\d +[-+−]?\d", line) for line in lines):
        present.append(" ")
    numbers = {sign: "".join(cell for line in lines for cell in split(line, sign) if marks(cell)) for sign in present}
    return max(present, key=lambda sign: sum(map(str.isdecimal, numbers[sign])))


def _is_one_column(sheet: Sheet) -> bool:
    """Whether rows such as `1,5` are single numbers with a decimal comma."""
    head, given = sheet.head(), sheet.file.get("decimal")
    rows = [row.text for row in head if not is_word(row.text) and not is_comment(row.text)]
    pair = next((row for row in head if row.text in rows and "," in row.text), None)
    if not pair or not all(re.fullmatch(r"[-−]?\d+(,\d+([eE][-+]?\d+)?)?", text) for text in rows):
        return False
    above = next((row.text.strip('# "') for row in reversed(head) if row.line < pair.line and row.text not in rows), "")
    if above.count(",") == 1 or given or is_short_name(above):
        return above.count(",") != 1 and given != "point"
    two, one = (sheet.file.words(decimal=mark) for mark in ("point", "comma"))
    fractions = all(re.fullmatch(r".*,(\d*5|\d{5,}.*)", text) for text in rows)
    if fractions or len(above.split()) == 1 or any(re.match(r"[-−]0,|.*,0\d|[^,]*$", text) for text in rows):
        cause = f"{quoted(pair.text)} may be two numbers, or one with a decimal comma"
        raise sheet.error(pair.line, cause, f"for two: {two}", f"for one: {one}")
    if not any(text.endswith(",0") for text in rows):
        sheet.notice(f"read {quoted(pair.text)} as two numbers; for one with a decimal comma: {one}")
    return False


def _find_numbers(sheet: Sheet, head: list[Row]) -> None:
    """Set the columns from the usual length of a row, and those of numbers from what most of their cells are."""
    rows = [row for row in head if any(map(marks, row.cells)) and not row.text.startswith("# ")]
    rows = ([row for row in rows if not is_comment(row.text)] or rows)[-TYPICAL:]
    if not rows:
        hints = ["cells are plain numbers, with commas, semicolons, tabs or spaces between them"]
        raise InputError(f"{sheet.file.path} has no rows of numbers", hints=hints)
    # Numbers are counted, and not rows, so a title that mentions one counts for little.
    width = Counter(len(row.cells) for row in rows for cell in row.cells if marks(cell)).most_common(1)[0][0]
    rows = [row for row in rows if len(row.cells) == width]
    counts = [sum(1 for row in rows if marks(row.cells[column])) for column in range(width)]
    sheet.numeric = [column for column in range(width) if counts[column] >= min(len(rows) / 2, max(counts))]
    sheet.names = [f"@{column + 1}" for column in range(width)]


def _decimal_mark(sheet: Sheet) -> str:
    """One mark for the whole table. The cells that can be read in only one way decide."""
    if given := sheet.file.get("decimal"):
        return "." if given == "point" else ","
    rows = [row for row in sheet.head() if not sheet.is_remark(row)]
    cells = [(row.line, cell) for row in rows for cell in map(row.cell, sheet.numeric) if re.search("[.,]", cell)]
    sure = {marks(cell): (line, cell) for line, cell in reversed(cells) if len(marks(cell)) == 1}
    if len(sure) == 2:
        (first, one), (line, other) = sorted(sure.values())
        cause = f"{quoted(other)} and {quoted(one)} in row {first} have different decimal marks"
        raise sheet.error(line, cause, "use one mark throughout")
    signs_below = not cells and sheet.separator != "," and re.search(r",\d\d?(?!\d)", sheet.text)
    # 1.250 may be a whole number where others stand beside it, or where cells end in semicolons.
    mixed = any(len({is_whole(row.cell(column)) for row in rows}) == 2 for column in sheet.numeric)
    continental = sheet.separator == ";" or (mixed and sheet.separator != "," and all("." in cell for _, cell in cells))
    mark = next(iter(sure), "," if signs_below or (cells and continental) else ".")
    grouped = [(line, cell) for line, cell in cells if marks(cell) and ",."[mark == ","] in cell]
    if grouped and all(len(marks(cell)) == 2 for _, cell in grouped) and not (sure and sheet.separator == ","):
        hints = [f"for a decimal {word}: {sheet.file.words(decimal=word)}" for word in ("point", "comma")]
        raise sheet.error(grouped[0][0], f"the sign in {quoted(grouped[0][1])} may mark decimals or thousands", *hints)
    return mark
