"""Results go to standard output; notices and errors go to standard error."""

from __future__ import annotations

import codecs
import io
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dia_runtime.errors import DiaError, printable

_IN_ASCII = {"◇": "<>", "─": "-", "│": "|", "┌": "+", "…": "...", "·": "*", "×": "x", "−": "-", "²": "^2", "³": "^3"}


def _spell(error: UnicodeError) -> tuple[str, int]:
    """What stands for characters that the terminal's encoding lacks: `<>` for ◇, `mu` for μ."""
    assert isinstance(error, UnicodeEncodeError)
    spelt = []
    for character in error.object[error.start : error.end]:
        name = unicodedata.name(character, "")
        letter = name.split()[-1].lower() if name.startswith("GREEK") else ascii(character)[1:-1]
        spelt.append(_IN_ASCII.get(character, letter))
    return "".join(spelt), error.end


def spell_missing_symbols() -> None:
    codecs.register_error("dia.spell", _spell)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="dia.spell")


def is_terminal(stream: object) -> bool:
    return bool(getattr(stream, "isatty", bool)())


def say(text: object = "") -> None:
    print(printable(str(text)), flush=True)


def say_as_it_comes(pieces: Iterable[str]) -> None:
    """A text in pieces, with its tabs. The line is ended even where an error or an interrupt cuts it short."""
    is_begun = False
    try:
        for piece in pieces:
            print("\t".join(map(printable, piece.split("\t"))), end="", flush=True)
            is_begun = True
    finally:
        if is_begun:
            say()


def notify(notices: Iterable[str]) -> None:
    for notice in dict.fromkeys(notices):  # a file may be read twice
        print(printable(f"note: {notice}"), file=sys.stderr)


@contextmanager
def noticing() -> Iterator[list[str]]:
    """A list for notices, which are printed at the end even after an error: they may explain it."""
    notices: list[str] = []
    try:
        yield notices
    finally:
        notify(notices)


def complain(error: Exception) -> None:
    """Print any failure as a diagnostic. With DIA_TRACEBACK set, print its traceback too."""
    if os.environ.get("DIA_TRACEBACK"):
        import traceback

        traceback.print_exception(error)
    text = str(_diagnostic(error))
    if is_terminal(sys.stderr) and not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb":
        text = text.replace("error:", "\x1b[1;31merror:\x1b[0m", 1)
    print(text, file=sys.stderr)


def _diagnostic(error: Exception) -> DiaError:
    if isinstance(error, DiaError):
        return error
    if isinstance(error, MemoryError):
        return DiaError("there isn't enough memory", hints=[str(error) or "use fewer points, or --dtype float32"])
    if isinstance(error, OSError):
        return DiaError((error.strerror or str(error)).lower() + (f": {error.filename}" if error.filename else ""))
    return DiaError(
        f"dia itself failed, with {type(error).__name__}: {str(error)[:300]}",
        hints=["this is a bug; to see where it is, set DIA_TRACEBACK=1 and try again"],
    )
