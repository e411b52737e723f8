"""A text as tokens of a model: its param `embedding` has their points, and the tokenizer lies in a folder."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from dia.api.arguments import expect
from dia.api.model import Model
from dia.check.recipes import File, Module
from dia.models.tokenizer import TOKENIZER, read_tokenizer
from dia_runtime.errors import InputError
from dia_runtime.state import Measure

MEMORY = "source"


def embedding_file(module: Module) -> File:
    """The file that `dia import` wrote, which may be one that the model imports."""
    if "embedding" not in module.declarations():
        hints = ["dia import MODEL DIR writes a model that has one"]
        raise InputError("this model takes no text: it has no param embedding", hints=hints)
    return module.declarations()["embedding"][0]


def folder_of(module: Module) -> Path:
    return Path(embedding_file(module).source.name).parent


@attrs.frozen(eq=False, slots=False)
class Vocabulary:
    """The tokenizer of the first of the folders that has one. It is read at its first use."""

    folders: Sequence[Path]

    @functools.cached_property
    def _tokenizer(self) -> Any:
        for folder in self.folders:
            if (folder / TOKENIZER).is_file():
                return read_tokenizer(folder / TOKENIZER)
        hints = ["dia import writes it beside model.dia, if the checkpoint has a tokenizer"]
        raise InputError(f"a text needs a tokenizer, and there is no {self.folders[0] / TOKENIZER}", hints=hints)

    def split(self, model: Model, text: str, memory: bool) -> tuple[list[int], list[str]]:
        """The number and the label of each token, as the model takes them in its context or in its memory."""
        expect(text, str, "the text", "one string")
        expect(memory, bool, "memory", "True or False")
        if memory and MEMORY not in model._module.declarations():
            raise InputError(f"this model takes no text as a memory: it has no memory {MEMORY}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the text is no valid Unicode, at character {error.start + 1}") from None
        # A decoder's context is its start token and what has been written so far, with no mark of the end.
        starts = [round(model["start_token"])] if "start_token" in model and not memory else []
        encoding = self._tokenizer.encode(text, add_special_tokens=not starts)
        numbers = [*starts, *encoding.ids]
        if not numbers:
            raise InputError("the text has no tokens")
        if "max_positions" in model and len(numbers) > (most := round(model["max_positions"])):
            hints = ["shorten it, or split it and run each part"]
            raise InputError(f"the text has {len(numbers):,} tokens, and the model has {most:,} positions", hints=hints)
        spans = [""] * len(starts) + [text[start:end] for start, end in encoding.offsets]
        pieces = [*map(self._tokenizer.id_to_token, starts), *encoding.tokens]
        return numbers, list(map(self._label, numbers, spans, pieces))

    def _label(self, number: int, span: str, piece: str | None) -> str:
        """A token that is only some bytes of a character is labelled with the whole of it."""
        label = self._tokenizer.decode([number], skip_special_tokens=False)
        return str(span if "\N{REPLACEMENT CHARACTER}" in label else label or piece)


def embedded(model: Model, numbers: Sequence[int]) -> Measure:
    """The tokens' rows of `embedding`, in its precision, at positions 0, 1, 2, …"""
    table = model._module.values.get((embedding_file(model._module), "embedding"))
    if not isinstance(table, np.ndarray):
        hints = [f"give --params {folder_of(model._module) / 'weights.safetensors'}"]
        raise InputError("a text needs the model's weights, and embedding has no value", hints=hints)
    if max(numbers) >= len(table):
        hints = ["the tokenizer belongs to another model, or has had tokens added"]
        raise InputError(f"the text has token {max(numbers):,}, and embedding has {len(table):,} rows", hints=hints)
    # In dia, so that a model which redefines `embedding` is followed.
    measure: Measure = model.eval("push(x => embedding[x[0]], μ)", μ=Measure(np.array(numbers, table.dtype)))
    return measure
