"""Writing a text, token by token, on a stream of the model."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from dia.api.arguments import expect, expect_count
from dia.api.map import Map
from dia.api.model import Model, extended, names_of
from dia.check.definitions import definitions
from dia.check.recipes import Replacement
from dia.models.text import MEMORY, Vocabulary, embedded, embedding_of
from dia.syntax import tree
from dia.syntax.parser import source_of
from dia_runtime.arrays import Floats
from dia_runtime.errors import CheckError, InputError

_AnyModel = TypeVar("_AnyModel", bound=Model)
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # what the first bytes of a character decode to


class Sampling:
    """How a token is chosen from its scores."""

    def __init__(self, temperature: object = 0, seed: object = None) -> None:
        expect(temperature, numbers.Real, "the temperature", "a number")
        expect(seed, numbers.Integral | None, "the seed", "a whole number")
        assert isinstance(temperature, numbers.Real) and isinstance(seed, numbers.Integral | None)
        self.temperature, self.seed = float(temperature), None if seed is None else int(seed)
        if not 0 <= self.temperature < math.inf:
            raise InputError(f"the temperature must be finite and at least 0, not {temperature}")
        if self.seed is not None and self.seed < 0:
            raise InputError(f"the seed must be at least 0, not {seed}")
        self._generator = np.random.default_rng(self.seed)

    def choice(self, scores: Floats) -> int:
        if not self.temperature:
            return int(scores.argmax())
        with np.errstate(over="ignore"):
            odds = np.exp((scores - scores.max()) / self.temperature)
        return int(self._generator.choice(len(odds), p=odds / odds.sum()))


class _Repetition:
    """What the model's `repetition_penalty` and `no_repeat_ngram_size` do to the scores, as in transformers."""

    def __init__(self, model: Model) -> None:
        penalty, size = _value(model, "repetition_penalty", 1.0), _value(model, "no_repeat_ngram_size", 0.0)
        if not (isinstance(penalty, float) and penalty > 0):
            raise InputError("repetition_penalty must be a number above 0")
        if not (isinstance(size, float) and size.is_integer() and size >= 0):
            raise InputError("no_repeat_ngram_size must be a whole number, at least 0")
        self._penalty, self._size = penalty, int(size)

    def lowered(self, scores: Floats, text: list[int]) -> Floats:
        scores, seen = scores.astype(float), scores[text]
        scores[text] = np.where(seen < 0, seen * self._penalty, seen / self._penalty)
        if 0 < self._size <= len(text):
            runs = np.lib.stride_tricks.sliding_window_view(text, self._size)
            scores[runs[(runs[:, :-1] == runs[-1, 1:]).all(axis=1), -1]] = -np.inf
        if scores.max() == -np.inf:
            raise InputError(f"every token would repeat a run of {self._size}, which no_repeat_ngram_size forbids")
        return scores


def _value(model: Model, name: str, default: object) -> Any:
    return model[name] if name in model else default  # noqa: SIM401


def with_current_logits(model: _AnyModel) -> _AnyModel:
    """`logits` is `unembed ◇ main` also in a file that defines one of those anew, as long as they compose."""
    scope = definitions(model._module)[1]
    reads = scope["logits"].reads if "logits" in scope and not _has_own_logits(model) else {}
    if any(scope[name] is not read for name, read in reads.items()):
        with suppress(CheckError):
            return model._with(extended(model, source_of("map logits = unembed ◇ main", "<logits>"))._module)
    return model


def scoring_chain(model: Model, main: str | None = None) -> list[str]:
    """The maps that take embeddings to scores, in running order. The expression `main` stands in for the model's.

    They are two where they can be, since the head needs only the last token of a prompt.
    """
    if main == "logits" or (main is None and _has_own_logits(model)):
        return ["logits"]
    if "unembed" not in model:
        hints = [
            "if its checkpoint has a language head, import it again",
            "or, where the embedding scores the tokens too, write: map unembed = linear(embedding)",
        ]
        raise InputError("this model can't generate: it has no map unembed", hints=hints)
    return [main or "main", "unembed"]


def _has_own_logits(model: Model) -> bool:
    """Whether `logits` is other than `unembed ◇ main`."""
    if any(isinstance(unit, Replacement) and unit.pattern.name == "logits" for unit in model._module.units):
        return True
    match names_of(model).get("logits"):
        case tree.Definition(binding=tree.Binding(body=tree.Operation(_, ("◇",), (tree.Name(_, a), tree.Name(_, b))))):
            return (a, b) != ("unembed", "main")
    return "logits" in model


def generated(
    model: Model,
    vocabulary: Vocabulary,
    maps: Sequence[Map],
    text: str,
    source: str | None,
    count: int,
    sampling: Sampling,
    dtype: str | None = None,
) -> Iterator[str]:
    """What follows the text, in pieces of whole characters, each as soon as it is known."""
    expect_count(count, "the number of tokens")
    (prompt,) = vocabulary.ids(model, [text], memory=False)
    if "max_positions" in model and count > (room := round(model["max_positions"]) + 1 - len(prompt)):
        raise InputError(f"the model's positions leave room for {room:,} tokens after this text, not {count:,}")
    table = embedding_of(model)

    def points_of(ids: list[int]) -> Floats:
        return embedded(model, [ids])[0].points.astype(dtype or table.dtype)

    memory = {} if source is None else {MEMORY: points_of(vocabulary.ids(model, [source], memory=True)[0])}
    scorer = _Scorer(maps, memory, len(table))
    ends = np.ravel(_value(model, "end_tokens", [])).tolist()
    repetition, written = _Repetition(model), list(prompt)

    def tokens(points: Floats) -> Iterator[int]:
        for _ in range(count):
            token = sampling.choice(repetition.lowered(scorer.after(points), written))
            if token in ends:
                return
            yield token
            written.append(token)
            points = table[[token]]

    return pieces(vocabulary, prompt, tokens(points_of(prompt)))


class _Scorer:
    """A stream for each map of a chain."""

    def __init__(self, maps: Sequence[Map], memory: Mapping[str, Floats], vocabulary: int) -> None:
        self._reads_context = ["~>" in str(map.type) for map in maps]
        for map, reads_context in zip(maps, self._reads_context, strict=True):
            if reads_context and not str(map.type).startswith("causal"):
                raise InputError(f"only a causal model can generate, and this one is {map.type}")
        self._streams = [map.stream(memory=memory) for map in maps]
        self._vocabulary, self._seen = vocabulary, 0

    def after(self, points: Floats) -> Floats:
        """Takes more tokens, and gives the scores of the one that follows them."""
        self._seen += len(points)
        for place, stream in enumerate(self._streams):
            points = points if any(self._reads_context[place:]) else points[-1:]
            points = stream.append(points, positions=np.arange(self._seen - len(points), self._seen))
        if points.shape[1] != self._vocabulary:
            message = f"this model can't generate: its head gives {points.shape[1]:,} numbers"
            raise InputError(f"{message}, and not a score for each of its {self._vocabulary:,} tokens")
        scores: Floats = points[-1]
        return scores


def pieces(vocabulary: Vocabulary, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
    """The text of the tokens, without the special ones. The prompt decides whether the first begins with a space."""
    shown, waiting = list(prompt), list[int]()
    before = vocabulary.decoded(shown, keeps_specials=False)
    piece = ""
    for token in tokens:
        waiting.append(token)
        text = vocabulary.decoded(shown + waiting, keeps_specials=False)
        # A stray byte can spoil the bytes before it, whose character has been shown.
        piece = text[len(before) :] if text.startswith(before) else vocabulary.decoded(waiting, keeps_specials=False)
        if not piece.endswith(_UNFINISHED):
            yield piece
            shown, waiting, before, piece = shown + waiting, [], text, ""
    yield piece
