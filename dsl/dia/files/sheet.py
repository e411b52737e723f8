"""A table's text as rows of cells, and as an array."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from dia.files.cells import marks, value
from dia.files.selection import Selection
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError

_BLOCK = 1 << 18  # characters that are parsed at once
_HEAD, TYPICAL = 200, 20  # the rows that decide the layout, and the last of them, which are below any title
_SWAP_MARKS = str.maketrans(",.", ".,")


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Body(NamedTuple):
    """For each row of data: its line, its numbers (NaN for a cell that is none), and by column its other cells."""

    lines: NDArray[np.int32]
    numbers: Floats
    texts: dict[int, str]  # one line for each cell


@attrs.define
class Sheet:
    """A table being read. `layout.py` sets the fields from `separator` on."""

    file: Selection
    text: str
    notices: list[str] = attrs.Factory(list)
    separator: str = " "
    mark: str = "."
    start: int = 1  # the line of the first row of data
    header: Row | None = None
    names: list[str] = attrs.Factory(list)  # such as `@2` where a column has none
    numeric: list[int] = attrs.Factory(list)

    def error(self, line: int, cause: str, *hints: str) -> InputError:
        return InputError(f"{self.file.path}, row {line}: {cause}", hints=hints)

    def notice(self, text: str) -> None:
        self.notices.append(f"{self.file.path}: {text}")

    def skipping(self, line: int) -> str:
        return f"to leave the row out: {self.file.words(skip=line)}"

    def keeping(self, line: int) -> str:
        return f"if it is a point: {self.file.words(keep=line)}"

    def keeps(self, line: int) -> bool:
        return any(line in span for span in self.file.rows("keep"))

    def head(self) -> list[Row]:
        """The first rows from `start` on, which decide the layout."""
        rows, count = [], 0
        for row in islice(self.rows(line for line in self.lines() if line[0] >= self.start), 20 * _HEAD):
            rows.append(row)
            count += not is_comment(row.text)
            if count == _HEAD or (count > TYPICAL and len(row.cells) * count > 20_000):
                break
        return rows

    def lines(self) -> Iterator[tuple[int, str]]:
        for first, _, lines in self._blocks():
            yield from enumerate(lines, first)

    def _blocks(self) -> Iterator[tuple[int, str, list[str]]]:
        """Each with the number of its first line, and its lines. A block doesn't end inside a quoted cell."""
        place, first = 0, 1
        while place < len(self.text):
            end = self.text.find("\n", place + _BLOCK) + 1 or len(self.text)
            if self.text.count('"', place, end) % 2 and (close := self.text.find('"', end, end + _BLOCK)) >= 0:
                end = self.text.find("\n", close) + 1 or len(self.text)
            block = self.text[place:end].removesuffix("\n")
            yield first, block, (lines := block.split("\n"))
            place, first = end, first + len(lines)

    def rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        """Those that aren't blank or skipped. Comments are among them."""
        lines, skipped = iter(lines), self.file.rows("skip")
        for line, text in lines:
            if not text.strip() or any(line in span for span in skipped):
                continue
            cells = split(text, self.separator, () if is_comment(text) else (f"\n{more}" for _, more in lines))
            below = [part for cell in cells if "\n" in cell for part in cell.split("\n")[1:] if self.separator in part]
            if any(marks(part.strip()) for row in below for part in row.split(self.separator)):
                raise self.error(line, "a quote opens here and takes in the rows below", "close it, or delete it")
            if any(cells) or len(cells) == 1:
                yield Row(line, text.strip(), cells)

    def is_remark(self, row: Row) -> bool:
        """Whether a row is a comment. `#N/A,1` is none, nor is the token in `##ing,0.5`."""
        # A spreadsheet writes ### for a number that is too wide; alone in a row, it is a rule.
        if not is_comment(row.text) or re.match(r"#(N/A|[A-Z/0]+[!?]|#{2,}[,;\t])", row.text):
            return False
        worded = 0 not in self.numeric or self.names[0].lower() in ("token", "word")
        filled = len(row.cells) == len(self.names) and all(marks(row.cells[place]) for place in self.numeric if place)
        return not (worded and filled and "# " not in row.cells[0])

    def body(self, numeric: list[int], texts: list[int]) -> Body:
        """NumPy's parser reads each block that is plain, and the others are read cell by cell."""
        parts, special = [], [*self.file.rows("skip"), range(self.start)]
        for first, block, lines in self._blocks():
            if first < self.start:
                first, lines = self.start, lines[self.start - first :]
                block = "\n".join(lines)
            part = None
            if not any(span.start < first + len(lines) and first < span.stop for span in special):
                with suppress(ValueError):
                    part = self._plain(first, block, lines, numeric, texts)
            parts.append(part or self._by_cell(first, lines, numeric, texts))
        parts = [part for part in parts if len(part.lines)]
        if not parts:
            raise InputError(f"{self.file.path} has no rows of numbers")
        joined = {column: "\n".join(part.texts[column] for part in parts) for column in texts}
        return Body(
            np.concatenate([part.lines for part in parts]), np.concatenate([part.numbers for part in parts]), joined
        )

    def _plain(self, first: int, block: str, lines: list[str], numeric: list[int], texts: list[int]) -> Body | None:
        if not block.strip() or ("#" in block and re.search(r"^\s*#", block, re.MULTILINE)):
            return None
        if self.mark == ",":
            if self.separator == ",":
                return None
            lines = block.translate(_SWAP_MARKS).split("\n")
        places = np.arange(first, first + len(lines), dtype=np.int32)
        if "" in lines:
            places, lines = places[list(map(bool, lines))], list(filter(None, lines))
        cells: dict[int, list[str]] = {column: [] for column in set(range(len(self.names))) - set(numeric)}
        keepers: Any = {
            column: lambda cell, keep=kept.append: keep(cell.strip()) or 0 for column, kept in cells.items()
        }
        delimiter = None if self.separator == " " else self.separator
        numbers = np.loadtxt(lines, comments=None, delimiter=delimiter, converters=keepers, quotechar='"', ndmin=2)
        if numbers.shape != (len(lines), len(self.names)):
            return None
        joined = {column: "\n".join(cells[column]) for column in texts}
        if self.mark == ",":
            joined = {column: text.translate(_SWAP_MARKS) for column, text in joined.items()}
        return Body(places, numbers.take(numeric, axis=1), joined)

    def _by_cell(self, first: int, lines: list[str], numeric: list[int], texts: list[int]) -> Body:
        rows = [row for row in self.rows(enumerate(lines, first)) if not self.is_remark(row)]
        width = len(self.names)
        for row in rows:
            # Between spaces no cell is empty, so a short row doesn't tell which one it lacks.
            if any(row.cells[width:]) or len(row.cells) < (width if self.separator == " " else self.numeric[-1] + 1):
                count, hints = len(row.cells), [self.skipping(row.line)]
                hints += ["a number with a comma in it needs quotes"] * (count > width and self.separator == ",")
                raise self.error(row.line, f"it has {count} cell{'s' * (count > 1)}, and the table has {width}", *hints)
        numbers = np.array([[value(row.cell(column), self.mark) for column in numeric] for row in rows])
        joined = {column: "\n".join(row.cell(column).replace("\n", " ") for row in rows) for column in texts}
        return Body(np.array([row.line for row in rows], np.int32), numbers, joined)


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "```"))


def split(line: str, separator: str, more: Iterable[str] = ()) -> list[str]:
    """The cells of a row. A quoted cell may go on in `more` lines."""
    if separator == " ":  # a quote that stands alone is a word
        return [inside or word for inside, word in re.findall(r'"([^"]*)"(?![^ \t])|([^ \t]+)', line)]
    cells = next(csv.reader(chain([line], more), delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]
