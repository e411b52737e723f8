"""`dia import`."""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from dia.cli.console import notify, say


def command(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hugging Face name or a local folder.", show_default=False)
    ],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Where to write it.", show_default=False)],
    revision: Annotated[str | None, typer.Option(metavar="NAME", help="A branch, tag or commit on the hub.")] = None,
) -> None:
    """Write a pretrained transformer as a dia model."""
    from dia.models.importing import SOURCE, WEIGHTS, import_model
    from dia.models.tokenizer import TOKENIZER

    notify(import_model(model, folder, revision=revision))
    source, weights, tokenizer = (Path(folder).expanduser() / name for name in (SOURCE, WEIGHTS, TOKENIZER))
    for path in filter(Path.exists, (source, weights, tokenizer)):
        say(f"wrote {path}")
    if tokenizer.exists():
        flags = _flags_to_try(source.read_text(encoding="utf-8"))
        say("try: " + _command_line(["dia", "run", str(source), "--params", str(weights), *flags]))


def _flags_to_try(source: str) -> list[str]:
    text = "Hello, world"
    if "\nlet end_tokens " in source:
        return ["--text", text, "--generate", "20"]
    return ["--memory-text" if "\nmemory " in source else "--text", text]


def _command_line(words: list[str]) -> str:
    if sys.platform != "win32":
        return shlex.join(words)
    # Both cmd and PowerShell take double quotes. subprocess.list2cmdline would leave & and ( bare.
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words)
