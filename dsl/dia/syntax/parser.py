"""From files and text to the tree."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, BinaryIO, cast

from dia.syntax.limits import MAX_SOURCE_BYTES, SIZE_HINT
from dia.syntax.mistakes import explain
from dia.syntax.reading import END, Stuck, Word, read
from dia.syntax.tree import Comment, Expression, Program, Statement
from dia_runtime.errors import InputError, Label, ParseError, Source, Span

_TOO_LARGE = f"is larger than {MAX_SOURCE_BYTES // 10**6} MB, the limit for dia source"


def source_of(text: str, name: str, library: bool = False) -> Source:
    """The text without a BOM, and with `\\n` for every line end."""
    if len(text) > MAX_SOURCE_BYTES or len(text.encode(errors="replace")) > MAX_SOURCE_BYTES:
        raise ParseError(f"{name} {_TOO_LARGE}", hints=[SIZE_HINT])
    return Source(name, re.sub("\r\n?|[\x85\u2028\u2029]", "\n", text.removeprefix("\ufeff")), library)


def read_source(path: Path, library: bool = False) -> Source:
    return source_of(read_text(path), str(path), library)


def read_text(path: Path) -> str:
    """The file as it is, with its BOM and its line ends."""
    try:
        with path.open("rb") as file:
            return text_in(file, str(path))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"can't read {path}: {str(reason).lower()}") from None


def text_in(stream: BinaryIO, name: str) -> str:
    data = stream.read(MAX_SOURCE_BYTES + 1)  # a pipe has no size to ask for
    if len(data) > MAX_SOURCE_BYTES:
        raise InputError(f"{name} {_TOO_LARGE}", hints=[SIZE_HINT])
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        valid = source_of(data[: error.start].decode(), name)
        label = Label(Span(valid, len(valid.text), len(valid.text)), f"the next byte is 0x{data[error.start]:02x}")
        raise ParseError(f"{name} is not UTF-8 text", [label], ["save it with the encoding UTF-8"]) from None


def parse_program(source: Source, words: list[Word] | None = None) -> Program:
    """Its tokens are added to `words`."""
    try:
        return Program(*read(source, "file", words))
    except Stuck as stuck:
        raise explain(stuck) from None


def parse_file(source: Source) -> tuple[Statement, ...]:
    return parse_program(source).statements


def parse_expression(source: Source) -> Expression:
    return cast("Expression", _parse(source, "expression")[0])


def parse_entry(source: Source) -> tuple[Statement, ...] | Expression:
    """What is typed at a prompt: statements, or one expression."""
    return cast("tuple[Statement, ...] | Expression", _parse(source, "file", "expression")[0])


def is_unfinished(text: str) -> bool:
    """Whether the text is no entry as it stands, and more input could make it one."""
    try:
        _first_reading(source_of(text, ""), "file", "expression")
    except Stuck as stuck:
        return stuck.kind == END
    except ParseError:
        pass
    return False


def _parse(source: Source, *starts: str) -> tuple[Any, tuple[Comment, ...]]:
    try:
        return _first_reading(source, *starts)
    except Stuck as stuck:
        raise explain(stuck) from None


def _first_reading(source: Source, *starts: str) -> tuple[Any, tuple[Comment, ...]]:
    """The tree from the first rule that fits. If none does, the fault is that of the one that got furthest."""
    faults = []
    for start in starts:
        try:
            return read(source, start)
        except Stuck as stuck:
            faults.append(stuck)
    # A text that is wrong from its first token is more likely meant as an expression.
    raise max(faults, key=lambda stuck: stuck.previous.end) if faults[0].previous.end else faults[-1]
