"""The `dia` command. Only this package prints."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

from dia.cli.console import complain, say

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as shells report these signals


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="dia.spell")
    try:
        status = _status(list(sys.argv[1:] if arguments is None else arguments))
        if sys.stdout:
            sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        complain(interrupt)
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return _PIPE_CLOSED
    except Exception as error:
        complain(error)
        _drop_output()
        return 1
    return status


def _status(arguments: list[str]) -> int:
    # Importing the option parser takes longer than all the rest of such a command.
    if len(arguments) == 2 and arguments[0] == "eval" and not arguments[1].startswith("--") and arguments[1] != "-h":
        from dia.cli.answers import value_of, value_text

        say(value_text(value_of(arguments[1])))
        return 0

    from dia.cli.commands import dispatch

    return dispatch(arguments or ["repl"])


def _drop_output() -> None:
    """Output that can't be written would fail again, and noisily, when Python flushes it at exit."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
