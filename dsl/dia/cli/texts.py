"""The texts that `dia run` gives to an imported model, and the one that it has the model write."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from dia.api.map import Map
from dia.api.model import Model
from dia.cli import options
from dia.cli.console import notify, say_as_it_comes
from dia.interactive.experiment import seed_text
from dia.syntax import tree
from dia_runtime.errors import InputError
from dia_runtime.ir.pipeline import Settings
from dia_runtime.noise import fresh_seed
from dia_runtime.state import Measure

if TYPE_CHECKING:
    from dia.models.text import Vocabulary

GenerateOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Print what the model writes after --text: up to N tokens.")
]
TextOption = Annotated[
    str | None, typer.Option("--text", metavar="TEXT", help="A text as the context of an imported model.")
]
MemoryTextOption = Annotated[
    str | None, typer.Option("--memory-text", metavar="TEXT", help="A text as the source of an imported T5.")
]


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


def _is_source_set(model: Model) -> bool:
    file, statement = model._module.declarations()["source"]
    return not isinstance(statement, tree.Memory) or bool(statement.default) or (file, "source") in model._module.values


def check_source(model: Model, map: Map) -> None:
    """For a run on a text, whose memory is most likely meant to be a text too."""
    is_read = "source" in str(map.type).partition(" with ")[2].split(", ")
    if is_read and "source" in model._module.declarations() and not _is_source_set(model):
        raise InputError("the map reads the memory source, which has no measure", hints=["give --memory-text TEXT"])


def with_texts(
    model: Model, text: str | None, memory_text: str | None, context: str | None, params: list[str] | None
) -> Texts:
    if text is None and memory_text is None:
        return Texts(model, context)

    from dia.models.generation import with_current_logits
    from dia.models.text import MEMORY, embedded

    vocabulary, model = _vocabulary_of(model, params), with_current_logits(model)
    if memory_text is not None:
        (source,) = embedded(model, vocabulary.ids(model, [memory_text], memory=True))
        model = model.bind(**{MEMORY: source})
        if context == MEMORY:
            return Texts(model, source, vocabulary.labels(model, memory_text, memory=True))
        if context is not None:
            return Texts(model, context)
    (tokens,) = embedded(model, vocabulary.ids(model, [text or ""], memory=False))
    return Texts(model, tokens, vocabulary.labels(model, text or "", memory=False))


def _vocabulary_of(model: Model, params: list[str] | None) -> Vocabulary:
    from dia.models.text import Vocabulary, folder_of

    # A copy of model.dia that lies elsewhere finds the tokenizer beside its weights.
    return Vocabulary([folder_of(model._module), *[Path(path).expanduser().parent for path in params or ()]])


def check_generation(text: str | None, memory_text: str | None, others: Mapping[str, object]) -> None:
    """`others` are the values of the flags that are about a run's points."""
    if text is None and memory_text is None:
        raise typer.BadParameter("it needs a text to go on from: give --text TEXT", param_hint="--generate")
    for name, value in others.items():
        if value is not None and value is not False:
            raise typer.BadParameter(f"it prints a text, so leave out --{name}", param_hint="--generate")


def generate(
    model: Model,
    text: str | None,
    memory_text: str | None,
    params: list[str] | None,
    count: int,
    main: str | None,
    settings: Settings,
    dtype: str | None,
) -> None:
    """Prints the new text as it comes. A model with a source takes --text as that, unless it is given another."""
    from dia.models.generation import Sampling, generated, scoring_chain, with_current_logits
    from dia.models.text import takes_source

    vocabulary, seed, model = _vocabulary_of(model, params), settings.noise_seed, with_current_logits(model)
    if memory_text is None and takes_source(model) and not _is_source_set(model):
        text, memory_text = "", text
    maps = [options.map_of(model, each, settings) for each in scoring_chain(model, main)]
    if seed is None and any(map._is_noisy for map in maps):
        notify([seed_text(seed := fresh_seed())])
        maps = [map.using(noise_seed=seed) for map in maps]
    say_as_it_comes(generated(model, vocabulary, maps, text or "", memory_text, count, Sampling(), dtype))
