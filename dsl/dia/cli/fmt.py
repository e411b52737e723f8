"""`dia fmt`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from dia.cli.console import complain, say
from dia.files.replace import replacing
from dia.syntax.formatting import formatted
from dia.syntax.parser import read_text, text_in
from dia_runtime.errors import DiaError, InputError

_STANDARD_INPUT = "-"


def command(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Files, folders, or - for standard input.", show_default=False),
    ],
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and exit 1 if a file would change.")] = False,
) -> None:
    """Put .dia files in the one style."""
    passed = True
    for name in dict.fromkeys(_files(paths)):
        try:
            passed = _format(name, check) and passed
        except DiaError as error:
            complain(error)
            passed = False
    if not passed:
        raise typer.Exit(1)


def _files(paths: list[str]) -> Iterator[str]:
    for path in paths:
        if path == _STANDARD_INPUT or not Path(path).is_dir():
            yield path
            continue
        for file in sorted(Path(path).rglob("*.dia")):
            if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts):
                yield str(file)


def _format(name: str, check: bool) -> bool:
    """False if the file is only checked, and would change."""
    is_piped = name == _STANDARD_INPUT
    name = "<input>" if is_piped else name
    old = text_in(sys.stdin.buffer, name) if is_piped else read_text(Path(name))
    new = formatted(old, name)
    if check:
        if new != old:
            say(f"would format {name}")
        return new == old
    if is_piped:
        sys.stdout.buffer.write(new.encode())
    elif new != old:
        if (names := Path(name).stat().st_nlink) > 1:
            hints = [f"dia fmt - < {name} prints it formatted"]
            raise InputError(f"{name} has {names} hard links, which replacing it would part", hints=hints)
        with replacing(name) as stream:
            stream.write(new.encode())
        say(f"formatted {name}")
    return True
