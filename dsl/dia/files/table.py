"""A text table as numbers. What has one reading is read, and what has two is refused with the words for each."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

import attrs
import numpy as np
from numpy.typing import NDArray

from dia.files.cells import MISSING, is_whole, plain, quoted, value
from dia.files.layout import lay_out
from dia.files.selection import Selection, entries_for
from dia.files.sheet import Body, Sheet, is_comment
from dia_runtime.arrays import Floats
from dia_runtime.columns import Names, counts_rows, folded, is_component, is_label, meanings, role
from dia_runtime.errors import InputError
from dia_runtime.positions import EXACT_BELOW

ROLES = ("weight", "position")
_RESULT_HEADINGS = ("x0", "position")  # what `--out` writes has no totals
_TRUTH = {"true": 1.0, "false": 0.0}
_WORD = re.compile(rf"^(?!(?:{MISSING}|true|false)$).+", re.IGNORECASE | re.MULTILINE)
_WITH_DIGIT = re.compile(r"(?m)^[^\d\n]*+\d")
_SUMMARY = re.compile(r"(?im)^((grand |sub-?)?totals?|sum|summe|gesamt|all|overall|average|avg|mean|median)\b.{0,20}$")


@attrs.frozen
class Table:
    """`positions` hold Python's own whole numbers where float64 might round them, and so does the `only` column."""

    coordinates: Floats
    weights: Floats | None = None
    positions: Floats | list[int | float] | None = None
    names: Names | None = None
    notices: list[str] = attrs.Factory(list)
    only: Floats | list[int | float] | None = None
    roles: dict[str, str] = attrs.Factory(dict)  # the columns that have a role by their name alone


def read_table(file: Selection, text: str) -> Table:
    file.allow(*ROLES, "skip", "keep", "decimal")
    sheet = Sheet(file, text)
    try:
        lay_out(sheet)
        return _Columns(sheet).table()
    except csv.Error as error:
        raise InputError(f"{file.path} is no table: {error}", hints=["is a quote left open?"]) from None


def picked_columns(file: Selection, names: Sequence[str]) -> tuple[list[int], dict[str, int]]:
    """The places of the coordinates that the brackets name, and of the weights and the positions."""
    roles = {}
    for key in ROLES:
        if (entry := file.get(key)) is not None:
            roles[key], *more = file.columns(entry, names)
            if more:
                raise InputError(f"in {file.path}[…], {key}= takes one column")
    return [place for entry in file.picked for place in file.columns(entry, names)], roles


class _Columns:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet, self.names = sheet, sheet.names
        self.body: Body = sheet.body(sheet.numeric, sorted(set(range(len(self.names))) - set(sheet.numeric)))
        self.places = {column: place for place, column in enumerate(sheet.numeric)}

    def table(self) -> Table:
        sheet = self.sheet
        coordinates, roles = picked_columns(sheet.file, self.names)
        if not coordinates:
            coordinates, roles = self.by_their_names(roles)
        points = self.body.numbers
        if coordinates != sheet.numeric or not np.isfinite(points).all():
            points = np.stack([self.numbers(column) for column in coordinates], axis=1)
        weights, positions = (self.numbers(roles[key]) if key in roles else None for key in ROLES)
        if weights is not None and (weights < 0).any():
            line = int(self.body.lines[np.argmax(weights < 0)])
            raise sheet.error(line, f"the weight {weights[weights < 0][0]:g} is negative", sheet.skipping(line))
        self.check_rows(points)
        words = tuple(self.names[column] for column in coordinates)
        chosen = bool(sheet.file.picked) or sheet.header is None or is_comment(sheet.header.text)
        names = None if any(word.startswith("@") for word in words) else Names(words, chosen)
        exact = positions if positions is None else self.exactly(roles["position"], positions)
        if len(sheet.notices) > 8:
            sheet.notices[2:-5] = [f"{sheet.file.path}: {len(sheet.notices) - 7} more notices are left out"]
        only = self.exactly(coordinates[0], points[:, 0]) if len(coordinates) == 1 else None
        unasked = {key: self.names[column] for key, column in roles.items() if not sheet.file.get(key)}
        return Table(points, weights, exact, names, sheet.notices, only, unasked)

    def called(self, column: int) -> str:
        name = self.names[column]
        return f"column {column + 1 if not name or name.startswith('@') else quoted(name)}"

    def cells(self, column: int) -> list[str]:
        texts = self.body.texts if column in self.body.texts else self.sheet.body([], [column]).texts
        return texts[column].split("\n")

    def numbers(self, column: int) -> Floats:
        """A column whose every cell must be a finite number."""
        if column in self.places:
            numbers = self.body.numbers[:, self.places[column]]
        else:
            numbers = np.array([_TRUTH.get(cell.lower(), value(cell, self.sheet.mark)) for cell in self.cells(column)])
        if np.isfinite(numbers).all():
            return numbers
        place = int(np.argmin(np.isfinite(numbers)))
        cell, line = self.cells(column)[place], int(self.body.lines[place])
        hints = ["correct the cell", self.sheet.skipping(line)]
        others = [other for other in self.sheet.numeric if other != column]
        if others and not self.sheet.file.picked:
            roles = {
                key: other for other in others if (key := role(self.names[other])) and not self.sheet.file.get(key)
            }
            coordinates = [other for other in others if other not in roles.values() and not is_label(self.names[other])]
            hints += [f"to leave the column out: {self.words(coordinates, roles)}"] * bool(coordinates)
        cause = f"holds {quoted(cell)}, which is not a finite number" if cell else "is empty"
        raise self.sheet.error(line, f"{self.called(column)} {cause}", *hints)

    def exactly(self, column: int, numbers: Floats) -> Floats | list[int | float]:
        if np.abs(numbers).max() < EXACT_BELOW:
            return numbers
        cells = [plain(cell, self.sheet.mark) for cell in self.cells(column)]
        return [int(cell) if is_whole(cell) and len(cell) < 400 else float(cell) for cell in cells]

    def by_their_names(self, roles: dict[str, int]) -> tuple[list[int], dict[str, int]]:
        """The coordinates and the roles, where the brackets name no coordinates."""
        sheet = self.sheet
        free = [column for column in range(len(self.names)) if column not in roles.values() and self.counts(column)]
        numeric = [column for column in free if column in self.places]
        found = meanings([self.names[column] for column in numeric], list(map(self.numbers, numeric)))
        meant = dict(zip(numeric, found, strict=True))
        own = {meaning: column for column, meaning in meant.items() if meaning in ROLES and meaning not in roles}
        coordinates = [column for column in numeric if meant[column] == "coordinate"]
        unclear = [column for column in numeric if meant[column] in ("unclear", *roles)]
        for column in (column for column in free if column not in self.places):
            self.refuse_text(column, coordinates + unclear, own)
        if sheet.header:
            unclear += [column for column in coordinates if self.names[column].startswith("@")]
        elif ".xyz" in sheet.file.path.name.lower():  # colours or normals may follow
            unclear = coordinates[3:]
        if unclear or (len(coordinates) > 1 and self.may_count_rows(coordinates[0])):
            cause = "may be a coordinate, or not" if unclear else "counts the rows: it may be an index or a coordinate"
            raise self.question(unclear or coordinates[:1], cause, coordinates, own)
        for column in (column for column in numeric if meant[column] == "index"):
            sheet.notice(f"skipped {self.called(column)}, which is an index")
        if not coordinates:
            hints = [f"name those to take, as in {self.words(sheet.numeric, {})}"]
            raise InputError(f"{sheet.file.path} has no column of coordinates", hints=hints)
        return coordinates, roles | own

    def counts(self, column: int) -> bool:
        """False for a column of words or labels, and for an empty one without a name."""
        sheet, name = self.sheet, self.names[column]
        if column in self.places:
            skipped = name and is_label(name) and not np.isfinite(self.body.numbers[:, self.places[column]]).all()
        elif not (text := self.body.texts[column]).strip():
            return not is_label(name) and not name.startswith("@")
        else:
            digits = len(_WITH_DIGIT.findall(text))
            # Word vectors have no header, and some of their words are numbers.
            most = len(self.body.lines) // 2 if not column and not sheet.header and sheet.separator in " \t" else 0
            skipped = is_label(name) or bool(digits <= most and _WORD.search(text) and not role(name))
        if skipped:
            sheet.notice(f"skipped {self.called(column)}, which holds text")
        return not skipped

    def refuse_text(self, column: int, others: list[int], roles: dict[str, int]) -> NoReturn:
        cells = self.cells(column)
        cell = next(filter(_WITH_DIGIT.match, cells), next(filter(None, cells), ""))
        if cell.lower() in _TRUTH:
            raise self.question([column], "holds truth values: it may be a coordinate, or not", others, roles)
        cause = f"holds {quoted(cell)}, and so is neither numbers nor words" if cell else "is empty"
        hints = "if it is numbers, write each as a plain one", f"to leave it out: {self.words(others, roles)}"
        raise self.sheet.error(int(self.body.lines[cells.index(cell)]), f"{self.called(column)} {cause}", *hints)

    def may_count_rows(self, column: int) -> bool:
        """A few whole numbers, or a column called x or t, count the rows by chance."""
        numbers, name = self.body.numbers, self.names[column]
        least = 2 if self.sheet.header and self.sheet.header.line > 1 else 3  # it may be a header of several levels
        if column != self.sheet.numeric[0] or len(numbers) < least or is_component(name):
            return False
        if not counts_rows(numbers[:, 0]):
            return False
        return not name.startswith("@") or len(numbers) > 4 or bool((numbers != np.round(numbers)).any())

    def words(self, coordinates: list[int], roles: dict[str, int]) -> str:
        more = {key: entries_for([column], self.names)[0] for key, column in roles.items()}
        return self.sheet.file.words(entries_for(sorted(set(coordinates)), self.names), **more)

    def question(self, unclear: list[int], cause: str, coordinates: list[int], roles: dict[str, int]) -> InputError:
        """About the first of the unclear columns, with the words for each answer."""
        column, name = unclear[0], folded(self.names[unclear[0]])
        hints = [f"to take it as one: {self.words(coordinates + unclear, roles)}"]
        if rest := [other for other in coordinates if other not in unclear] or unclear[1:]:
            key = "position" if re.search("position|date|time|day|year", name) or "counts" in cause else "weight"
            if key not in roles and not self.sheet.file.get(key) and not re.search("label|class|cluster", name):
                hints.append(f"if it holds the {key}s: {self.words(rest, roles | {key: column})}")
            hints.append(f"to leave it out: {self.words(rest, roles)}")
        line = self.sheet.header.line if self.sheet.header else int(self.body.lines[0])
        return self.sheet.error(line, f"{self.called(column)} {cause}", *hints)

    def labelled(self, pattern: re.Pattern[str], columns: Iterable[int]) -> NDArray[np.bool_]:
        """The rows in which a cell of text matches."""
        found = np.zeros(len(self.body.lines), bool)
        for column in columns:
            if pattern.search(self.body.texts.get(column, "")):
                found |= [bool(pattern.match(cell)) for cell in self.cells(column)]
        return found

    def check_rows(self, points: Floats) -> None:
        """Refuse a row that may be no point: one that sums up the others, or one such as `#Bonn,4,5`."""
        sheet, summaries = self.sheet, self.labelled(_SUMMARY, self.body.texts)
        others, sums = (points[~summaries] if summaries.any() else points[:-1]), np.zeros(len(points), bool)
        with np.errstate(all="ignore"):
            if summaries.any() and len(others) > 1:
                wanted = np.array([others.sum(axis=0), others.mean(axis=0), np.median(others, axis=0)])[:, None]
                near = np.abs(points[summaries] - wanted) <= 0.01 * np.abs(wanted) + 0.02 * others.std(axis=0)
                sums[summaries] = near.any(axis=0).mean(axis=1) >= 0.5
            elif len(others) > 2 and others.size > 5 and points[-1].all() and sheet.names[0] not in _RESULT_HEADINGS:
                divisors = (1, len(others)) if self.body.texts else (1,)  # a grid may well end in its own mean
                sums[-1] = any(np.allclose(others.sum(axis=0) / count, points[-1], 1e-9, 0) for count in divisors)
        tokens = folded(sheet.names[0]) in ("token", "word") or (sheet.separator in " \t" and not sheet.header)
        hashed = self.labelled(re.compile(r"(?m)^#\w"), [] if tokens else [0])
        for place in np.flatnonzero(sums if hashed.all() else sums | hashed):
            if not sheet.keeps(line := int(self.body.lines[place])):
                cause = "it may be a point, or " + (
                    "a total or an average of the others" if sums[place] else "a comment"
                )
                raise sheet.error(line, cause, sheet.keeping(line), sheet.skipping(line))
