"""Lark's parser for `grammar/dia.lark`. It takes a quarter of a second to build, so it is kept in the user's cache."""

from __future__ import annotations

import functools
import io
import re
import zlib
from contextlib import suppress
from importlib import resources
from pathlib import Path

import lark
import platformdirs

from dia.syntax.builder import Builder

STRAY = "STRAY"  # the terminal of a character that starts no token

_OPTIONS = {"parser": "lalr", "lexer": "basic", "start": ["file", "expression"]}


@functools.cache
def parser() -> lark.Lark:
    grammar = resources.files("dia_grammar").joinpath("dia.lark").read_text(encoding="utf-8")
    try:
        # Lark's own `cache` has no checksum. zlib's refuses a file that is damaged, or that is being written.
        result = lark.Lark.load(io.BytesIO(zlib.decompress(_cache_file(grammar).read_bytes())))
    except Exception:  # unpickling may raise anything
        result = lark.Lark(grammar, transformer=Builder(), **_OPTIONS)
        with suppress(OSError, RuntimeError):
            _store(result, _cache_file(grammar))
    return result


@functools.cache
def keywords() -> dict[str, str]:
    """The terminal of each keyword."""
    return {each.pattern.value: each.name for each in parser().terminals if each.pattern.value.isalpha()}


@functools.cache
def scanner() -> re.Pattern[str]:
    """Matches any one token, in a group named as its terminal. A keyword matches as a NAME.

    Lark's own lexers drop comments, and either reserve every keyword or take `let in = 1`.
    """
    patterns = {each.name: each.pattern.to_regexp() for each in parser().terminals}
    groups = [f"(?P<{name}>{pattern})" for name, pattern in patterns.items() if name not in keywords().values()]
    return re.compile("|".join([*groups, f"(?P<{STRAY}>.)"]))


def _cache_file(grammar: str) -> Path:
    folder = platformdirs.user_cache_path("dia", appauthor=False)
    if not folder.is_absolute():  # a pickle in the working folder may be anyone's
        raise RuntimeError("there is no home folder")
    key = zlib.crc32(f"{lark.__version__} {_OPTIONS} {grammar}".encode())
    return folder / f"parser-{key:08x}"


def _store(built: lark.Lark, path: Path) -> None:
    pickled = io.BytesIO()
    built.save(pickled)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_bytes(zlib.compress(pickled.getvalue()))
