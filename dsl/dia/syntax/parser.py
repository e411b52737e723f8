"""From files and text to the tree."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

from dia.syntax.builder import Builder, reading
from dia.syntax.limits import MAX_SOURCE_BYTES
from dia.syntax.tree import Expression, Statement
from dia_runtime.errors import InputError, Label, ParseError, Source, Span


def source_of(text: str, name: str, library: bool = False) -> Source:
    return Source(name, re.sub("\r\n?|[\x85\u2028\u2029]", "\n", text.removeprefix("\ufeff")), library)


def read_source(path: Path, library: bool = False) -> Source:
    try:
        return source_of(path.read_text(encoding="utf-8"), str(path), library)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None


def parse_file(source: Source) -> tuple[Statement, ...]:
    return _parse(source, "file")


def parse_expression(source: Source) -> Expression:
    return _parse(source, "expression")


def parse_entry(source: Source) -> tuple[Statement, ...] | Expression:
    try:
        return parse_file(source)
    except ParseError:
        return parse_expression(source)


def is_unfinished(text: str) -> bool:
    return text.count("(") > text.count(")")


@functools.cache
def _parser() -> Any:
    from dia_grammar import generated

    return generated.Lark_StandAlone(transformer=Builder())


def _parse(source: Source, start: str) -> Any:
    from dia_grammar import generated

    reading.set(source)
    try:
        return _parser().parse(source.text, start=start)
    except generated.UnexpectedInput as error:
        at = error.pos_in_stream or 0
        raise ParseError("this is not dia", [Label(Span(source, at, at + 1))]) from None
