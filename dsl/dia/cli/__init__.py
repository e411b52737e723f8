"""The `dia` command. Only this package prints."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

_INTERRUPTED = 130  # as a shell reports that signal


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    try:
        status = _guarded(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        status = _INTERRUPTED
    if status == _INTERRUPTED:
        print("interrupted", file=sys.stderr)
    return status


def _guarded(arguments: list[str]) -> int:
    from dia.cli.console import complain, spell_missing_symbols

    spell_missing_symbols()
    try:
        return _status(arguments)
    except Exception as error:
        if not isinstance(error, BrokenPipeError):
            complain(error)
        _drop_output()
        return 1


def _status(arguments: list[str]) -> int:
    # There are no flags to parse here, and starting Typer takes half as long as all the rest of such a command.
    if len(arguments) == 2 and arguments[0] == "eval" and not arguments[1].startswith("-"):
        from dia.cli.answers import value_of, value_text
        from dia.cli.console import say

        say(value_text(value_of(arguments[1])))
        return 0

    if arguments and arguments[0].endswith(".dia"):
        print("error: a command comes before the file, as in: dia run FILE, or dia repl FILE", file=sys.stderr)
        return 2

    from dia.cli.commands import dispatch

    return dispatch(arguments or ["repl"])


def _drop_output() -> None:
    """Output that can't be written would fail again, and noisily, when Python flushes it at exit."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
