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
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError
from dia_runtime.state import Measure

MEMORY = "source"


def embedding_file(module: Module) -> File:
    """The file that `dia import` wrote, which may be one that the model imports."""
    if "embedding" not in module.declarations():
        hints = ["dia import MODEL DIR writes a model that has one"]
        raise InputError("this model takes no text: it has no param embedding", hints=hints)
    return module.declarations()["embedding"][0]


def takes_source(model: Model) -> bool:
    return MEMORY in model._module.declarations()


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

    def split(self, model: Model, text: str, memory: bool) -> list[int]:
        """The numbers of a text's tokens, as the model takes them in its context or in its memory."""
        starts = _starts(model, memory)
        return [*starts, *self._encoded(text, starts).ids]

    def ids(self, model: Model, texts: Sequence[Any], memory: bool) -> list[list[int]]:
        """For each text, once it is known to fit the model."""
        rows = [self.split(model, text, memory) for text in texts]
        _check_lengths(model, rows)
        return rows

    def labels(self, model: Model, text: str, memory: bool) -> list[str]:
        """One for each of those tokens."""
        starts = _starts(model, memory)
        encoding = self._encoded(text, starts)
        _check_lengths(model, [numbers := [*starts, *encoding.ids]])
        spans = [""] * len(starts) + [text[start:end] for start, end in encoding.offsets]
        pieces = [*map(self._tokenizer.id_to_token, starts), *encoding.tokens]
        return list(map(self._label, numbers, spans, pieces))

    def decoded(self, numbers: Sequence[int], keeps_specials: bool = True) -> str:
        return str(self._tokenizer.decode(list(numbers), skip_special_tokens=not keeps_specials))

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def _encoded(self, text: str, starts: list[int]) -> Any:
        """A decoder's context is its start token and what has been written so far, with no mark of the end."""
        expect(text, str, "the text", "one string")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the text is no valid Unicode, at character {error.start + 1}") from None
        return self._tokenizer.encode(text, add_special_tokens=not starts)

    def _label(self, number: int, span: str, piece: str | None) -> str:
        """A token that is only some bytes of a character is labelled with the whole of it."""
        label = self.decoded([number])
        return str(span if "\N{REPLACEMENT CHARACTER}" in label else label or piece)


def _starts(model: Model, memory: bool) -> list[int]:
    expect(memory, bool, "memory", "True or False")
    if memory and not takes_source(model):
        raise InputError(f"this model takes no text as a memory: it has no memory {MEMORY}")
    return [round(model["start_token"])] if "start_token" in model and not memory else []


def _check_lengths(model: Model, rows: Sequence[Sequence[int]]) -> None:
    lengths = [len(numbers) for numbers in rows]
    if 0 in lengths:
        raise InputError(f"{_called(rows, lengths.index(0))} has no tokens")
    longest, hints = max(lengths, default=0), ["shorten it, or split it and run each part"]
    if "max_positions" in model and longest > (most := round(model["max_positions"])):
        limit = f"the model has {most:,} positions"
    elif "max_tokens" in model and longest > (most := round(model["max_tokens"])):
        limit, hints = f"max_tokens is {most:,}", [*hints, "or set a larger max_tokens, to read more than in training"]
    else:
        return
    raise InputError(f"{_called(rows, lengths.index(longest))} has {longest:,} tokens, and {limit}", hints=hints)


def _called(rows: Sequence[Sequence[int]], index: int) -> str:
    return "the text" if len(rows) == 1 else f"the text at index {index}"


def as_ids(value: object) -> list[int]:
    """Tokens' numbers from Python: one, or a list, an array or a tensor of them."""
    numbers = _plain(value)
    numbers = list(map(_plain, numbers)) if isinstance(numbers, list) else [numbers]
    for number in numbers:
        if isinstance(number, bool) or not isinstance(number, int) or number < 0:
            found = repr(number)[:60] if isinstance(number, str | int | float | None) else f"a {type(number).__name__}"
            raise InputError(f"a token's id must be a whole number, at least 0, not {found}")
    return numbers


def as_several(value: object) -> list[Any] | None:
    """The members of a list of texts, or of lists of ids. One text, or one list of ids, gives None."""
    members = _plain(value)
    return (
        members if isinstance(members, list) and (not members or isinstance(_plain(members[0]), str | list)) else None
    )


def _plain(value: object) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, tuple | range) else value


def embedding_of(model: Model) -> Floats:
    """In the precision of the weights, even where the model redefines it."""
    stored = model._module.values.get((embedding_file(model._module), "embedding"))
    if not isinstance(stored, np.ndarray):
        hints = [f"give --params {folder_of(model._module) / 'weights.safetensors'}"]
        raise InputError("a text needs the model's weights, and embedding has no value", hints=hints)
    table = model["embedding"]
    if not isinstance(table, np.ndarray) or table.ndim != 2:
        raise InputError("embedding must be a matrix, with a row for each token")
    return table.astype(stored.dtype, copy=False)


def embedded(model: Model, rows: Sequence[Sequence[int]]) -> list[Measure]:
    """For each text, its tokens' rows of `embedding`, at positions 0, 1, 2, …"""
    table, padding = embedding_of(model), round(model["padding_token"]) if "padding_token" in model else None
    _check_lengths(model, rows)
    for index, numbers in enumerate(rows):
        if max(numbers) >= len(table):
            hints = ["the tokenizer belongs to another model, or has had tokens added"]
            message = f"{_called(rows, index)} has token {max(numbers):,}, and embedding has {len(table):,} rows"
            raise InputError(message, hints=hints)
        if padding in numbers:
            message = f"{_called(rows, index)} has token {padding}, which is padding and has no position in this model"
            raise InputError(message, hints=["leave it out: the texts of a list may differ in length"])
    return [Measure(table[list(numbers)]) for numbers in rows]
