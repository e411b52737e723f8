"""The form `towns.csv[lon, lat, weight=people]`: a file, and what to take from it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from dia_runtime.columns import folded
from dia_runtime.errors import InputError

_ENDING = r"(?<!\.)\.(?![eE]\d+\b)[A-Za-z][A-Za-z0-9]+"  # no expression ends so, but `1.e3` and `0..n` come close
_FORM = re.compile(rf"(.*?{_ENDING})\s*\[(.*)\]", re.DOTALL)
_ENTRY = re.compile(r"""\s*(?:(\w+)\s*=\s*)?('[^']*'|"[^"]*"|[^,='"][^,=]*?)\s*(?:,|\Z)""")


def names_file(value: str) -> bool:
    """Whether a value on the command line is meant as a file, which may not exist, and not as an expression."""
    return bool(_FORM.fullmatch(value.strip()) or re.search(rf".{_ENDING}\Z", value.strip()))


@attrs.frozen
class Selection:
    """`picked` are the entries without a keyword, and `named` those with one."""

    path: Path
    picked: tuple[str, ...] = ()
    named: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(given: str | os.PathLike[str]) -> Selection:
        text = os.path.expanduser(given)
        if not (form := _FORM.fullmatch(text.strip())):
            return Selection(Path(text))
        entries: list[tuple[str, str]] = []
        place = 0
        while place < len(form[2].rstrip()) or not entries:
            if not (entry := _ENTRY.match(form[2], place)):
                hints = ["write FILE[a, b, weight=c], and put quotes around a name that holds a comma or ="]
                raise InputError(f"can't read what is in the brackets of {text}", hints=hints)
            entries.append((entry[1], entry[2][1:-1] if entry[2][0] in "'\"" else entry[2]))
            place = entry.end()
        picked = tuple(name for key, name in entries if not key)
        return Selection(Path(form[1]), picked, tuple(entry for entry in entries if entry[0]))

    def allow(self, *keywords: str) -> None:
        """Refuse other keywords, and two values for one. Only `skip` and `keep` may repeat."""
        keys = [key for key, _ in self.named]
        for key in keys:
            if key not in keywords:
                hints = [f"it takes {', '.join(word + '=' for word in keywords)}"]
                raise InputError(f"{self.path}[…] takes no {key}=", hints=hints)
            if keys.count(key) > 1 and key not in ("skip", "keep"):
                raise InputError(f"{self.path}[…] has {key}= twice")

    def get(self, key: str) -> str | None:
        return dict(self.named).get(key)

    def rows(self, key: str) -> list[range]:
        """The rows that `skip` or `keep` names, counted from 1."""
        spans = [re.fullmatch(r"(\d{1,12})(?::(\d{1,12}))?", value) for word, value in self.named if word == key]
        if not all(spans):
            raise InputError(f"in {self.path}[…], {key}= takes a row's number, or a range such as 1:3")
        return [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]

    def columns(self, entry: str, names: Sequence[str]) -> list[int]:
        """The places of the columns that an entry means: a name, `@3`, or a range `a:b` with both its ends."""
        ends = [find(entry, names)]
        if not ends[0] and entry.count(":") == 1:
            ends = [find(end, names) for end in entry.split(":")]
        if all(len(end) == 1 for end in ends) and ends[0] <= ends[-1]:
            return list(range(ends[0][0], ends[-1][0] + 1))
        listed = ", ".join(map(spelt, names[:12])) + ", …" * (len(names) > 12)
        hints = [f"its columns are {listed}", "a column may be given by its place: @1 is the first"]
        cause = "several columns" if len(ends[0]) > 1 else "no column"
        raise InputError(f"{self.path} has {cause} {entry!r}", hints=hints)

    def words(self, picked: Sequence[str] | None = None, **more: object) -> str:
        """What to type for this file with other picks, or with more keywords."""
        entries = [*map(spelt, self.picked if picked is None else picked)]
        entries += [f"{key}={spelt(str(value))}" for key, value in (*self.named, *more.items())]
        return f'"{self.path}[{", ".join(entries)}]"'


def find(word: str, names: Sequence[str]) -> list[int]:
    if re.fullmatch(r"@\d{1,9}", word := word.strip()):
        return [int(word[1:]) - 1] if 1 <= int(word[1:]) <= len(names) else []
    exact = [place for place, name in enumerate(names) if name == word]
    return exact or [place for place, name in enumerate(names) if folded(name) == folded(word)]


def spelt(name: str) -> str:
    return f"'{name}'" if re.search(r"^$|[,=]", name) else name


def entries_for(places: Sequence[int], names: Sequence[str]) -> list[str]:
    """The entries that pick these columns: their names if they are few and plain, and otherwise ranges of places."""
    if len(places) <= 8 and all(
        re.fullmatch(r"[^'\"$`\\\n]+", names[at]) and names.count(names[at]) == 1 for at in places
    ):
        return [names[place] for place in places]
    chosen = set(places)
    starts, ends = ([place + 1 for place in places if place + step not in chosen] for step in (-1, 1))
    return [f"@{start}" + f":@{end}" * (end > start) for start, end in zip(starts, ends, strict=True)]
