"""`dia import`, and the texts that `dia run` gives to an imported model."""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from dia.api.map import Map
from dia.api.model import Model
from dia.cli.console import notify, say
from dia.syntax import tree
from dia_runtime.errors import InputError
from dia_runtime.state import Measure

TextOption = Annotated[
    str | None, typer.Option("--text", metavar="TEXT", help="A text as the context of an imported model.")
]
MemoryTextOption = Annotated[
    str | None, typer.Option("--memory-text", metavar="TEXT", help="A text as the source of an imported T5.")
]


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
        flag = "--memory-text" if "\nmemory " in source.read_text(encoding="utf-8") else "--text"
        say("try: " + _command_line(["dia", "run", str(source), "--params", str(weights), flag, "Hello, world"]))


def _command_line(words: list[str]) -> str:
    if sys.platform != "win32":
        return shlex.join(words)
    # Both cmd and PowerShell take double quotes. subprocess.list2cmdline would leave & and ( bare.
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in words)


class Texts(NamedTuple):
    """The model with its memory set, the context that it is to move, and labels for that context's tokens."""

    model: Model
    context: Measure | str | None
    labels: list[str] | None = None


def check_texts(text: str | None, memory_text: str | None, context: str | None, sets: list[tuple[str, str]]) -> None:
    """`sets` are the names and values that other flags give."""
    if text is not None and context is not None:
        raise typer.BadParameter("it is the context, so leave out --context", param_hint="--text")
    if memory_text is not None and "source" in dict(sets):
        raise typer.BadParameter("it is the memory source, which is given twice", param_hint="--memory-text")


def check_source(model: Model, map: Map) -> None:
    """For a run on a text, whose memory is most likely meant to be a text too."""
    file, statement = model._module.declarations().get("source", (None, None))
    is_unset = isinstance(statement, tree.Memory) and not statement.default
    is_read = "source" in str(map.type).partition(" with ")[2].split(", ")
    if is_read and is_unset and (file, "source") not in model._module.values:
        raise InputError("the map reads the memory source, which has no measure", hints=["give --memory-text TEXT"])


def with_texts(
    model: Model, text: str | None, memory_text: str | None, context: str | None, params: list[str] | None
) -> Texts:
    if text is None and memory_text is None:
        return Texts(model, context)

    from dia.models.text import MEMORY, Vocabulary, embedded, folder_of

    # A copy of model.dia that lies elsewhere finds the tokenizer beside its weights.
    vocabulary = Vocabulary([folder_of(model._module), *[Path(path).expanduser().parent for path in params or ()]])
    if memory_text is not None:
        numbers, labels = vocabulary.split(model, memory_text, memory=True)
        source = embedded(model, numbers)
        model = model.bind(**{MEMORY: source})
        if context is not None:
            return Texts(model, source, labels) if context == MEMORY else Texts(model, context)
    numbers, labels = vocabulary.split(model, text or "", memory=False)
    return Texts(model, embedded(model, numbers), labels)
