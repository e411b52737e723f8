"""The one diagnostic record, and how it prints."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from itertools import groupby
from typing import TypeVar

import attrs

_SHOWN_WIDTH = 110

UNRECORDED = -(2**30) + 2**7
"""The row that a record reads at a position that it lacks. No program asks for it, and float32 holds it exactly."""


def out_of_range(index: float, size: int) -> str:
    if index == UNRECORDED:
        return "a record is read at a position that it lacks"
    return f"index {index:.12g} is out of range for an axis of size {size}"


@attrs.frozen(cache_hash=True)
class Source:
    """A text with `\\n` line ends. An error inside a `library` is reported at the user's call."""

    name: str
    text: str = attrs.field(repr=False)
    library: bool = False
    first_line: int = 1  # of an entry in a script


@attrs.frozen
class Span:
    """The characters from `start` up to `end`."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + self.source.first_line

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def lies_in(self, outer: Span) -> bool:
        return self.source is outer.source and outer.start <= self.start and self.end <= outer.end

    def excerpt(self, width: int = 60) -> str:
        """The text on one line, without comments."""
        lines = self.source.text[self.start : min(self.end, self.start + 20 * width)].split("\n")
        words = " ".join(word for line in lines for word in line.partition("#")[0].split())
        return words if len(words) <= width else words[: width - 1] + "…"


@attrs.frozen
class Label:
    span: Span
    text: str = ""


class DiaError(Exception):
    """A title, the places that it is about (the first is the main one), and hints."""

    def __init__(self, message: str, labels: Sequence[Label] = (), hints: Sequence[str] = ()) -> None:
        super().__init__(message, tuple(labels), tuple(hints))
        self.message = message
        self._labels = tuple(labels)
        self._hints = tuple(hints)

    @property
    def line(self) -> int | None:
        return self._labels[0].span.line if self._labels else None

    @property
    def column(self) -> int | None:
        return self._labels[0].span.column if self._labels else None

    def __str__(self) -> str:
        margin = " " * max((len(str(label.span.line)) for label in self._labels), default=1)
        lines = [f"error: {self.message}"]
        for source, group in groupby(self._labels, lambda label: label.span.source):
            labels = list(group)
            lines.append(f"{margin} ┌─ {source.name}:{labels[0].span.line}:{labels[0].span.column}")
            labels.sort(key=lambda label: label.span.start)
            for number, on_line in groupby(labels, lambda label: label.span.line):
                text, *marks = _marked(list(on_line))
                lines.append(f"{number:>{len(margin)}} │ {text}")
                lines += [f"{margin} │ {mark}" for mark in marks]
        lines += [f"{margin} = {hint}" for hint in self._hints]
        return "\n".join(printable(line).rstrip() for line in lines)


class ParseError(DiaError):
    """The text is not dia."""


class CheckError(DiaError):
    """The program has no meaning: an unknown name, sizes that differ, a refused spelling."""


class InputError(DiaError):
    """A value, a state or a file given from outside is not what the program needs."""


class RunError(DiaError):
    """A run met a fault: a point that isn't finite, an index out of range, an empty integral."""


_Error = TypeVar("_Error", bound=DiaError)


def with_hints(error: _Error, *hints: str, first: bool = False) -> _Error:
    """The same error with further hints, after its own or before them."""
    return type(error)(error.message, error._labels, (*hints, *error._hints) if first else (*error._hints, *hints))


def printable(text: str) -> str:
    """The text without control characters, which a terminal would obey."""
    return "".join("\ufffd" if c != "\n" and unicodedata.category(c) == "Cc" else c for c in text.replace("\t", " "))


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _marked(labels: list[Label]) -> list[str]:
    """One line of source, then the marks under it; `labels` go from left to right."""
    text = labels[0].span.source.text
    start = text.rfind("\n", 0, labels[0].span.start) + 1
    end = text.find("\n", start) if "\n" in text[start:] else len(text)
    before = after = ""
    if end - start > _SHOWN_WIDTH:
        if labels[0].span.start - start > _SHOWN_WIDTH // 2:
            start, before = labels[0].span.start - _SHOWN_WIDTH // 4, "…"
        if end - start > _SHOWN_WIDTH:
            end, after = start + _SHOWN_WIDTH, "…"
    underline, notes = "", []
    for label in labels:
        offset = _width(before + text[start : min(label.span.start, end)])
        reach = max(offset + 1, _width(before + text[start : min(label.span.end, end)]))
        underline = underline.ljust(offset).ljust(reach, "─")
        if label is labels[-1]:
            underline += f" {label.text}"
        elif label.text:
            notes.append(" " * offset + label.text)
    return [before + text[start:end] + after, underline, *reversed(notes)]


GAVE_UP = "the solver gave up"


def without_value(name: str, cause: str) -> str:
    """The title for something that came out as NaN. Where the solver gave up on it, it may well have a value."""
    verdict = "wasn't computed" if cause.startswith(GAVE_UP) else "has no finite value"
    return f"{name} {verdict}: {cause}"
