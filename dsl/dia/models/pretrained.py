"""`dia.load_pretrained`: an imported model with its weights and its tokenizer."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from dia import files
from dia.api.arguments import expect
from dia.api.map import Map
from dia.api.model import Model, bound, map_in
from dia.api.values import Unshared
from dia.check import elaborate
from dia.check.recipes import Module, file_of
from dia.models.generation import Sampling, generated, scoring_chain, with_current_logits
from dia.models.importing import SOURCE, WEIGHTS
from dia.models.text import Vocabulary, as_ids, as_several, embedded, embedding_of, folder_of, takes_source
from dia.syntax.parser import read_source
from dia_runtime.errors import InputError


class Pretrained(Model):
    """A model that takes text. `dia.load_pretrained` makes one."""

    def __init__(self, module: Module, vocabulary: Vocabulary) -> None:
        super().__init__(module)
        self._vocabulary = vocabulary

    def ids(self, text: object, *, memory: bool = False) -> Any:
        """The numbers of the text's tokens; or, with `memory`, those of T5's `source`. A list gives a list."""
        texts = as_several(text)
        rows = self._vocabulary.ids(self, [text] if texts is None else texts, memory)
        return rows[0] if texts is None else rows

    def embed(self, text: object, *, memory: bool = False) -> Any:
        """The token embeddings of a text or of a list of ids, as a `Measure`. A list of either gives a list."""
        texts = as_several(text)
        given = [text] if texts is None else texts
        rows = [self._vocabulary.split(self, each, memory) if isinstance(each, str) else as_ids(each) for each in given]
        measures = embedded(self, rows)
        return measures[0] if texts is None else measures

    def tokens(self, text: str, *, memory: bool = False) -> list[str]:
        """A label for each token that `embed` gives."""
        return self._vocabulary.labels(self, text, memory)

    def decode(self, ids: object) -> Any:
        """The text of one id or of a list of them, special tokens included. A list of lists gives a list."""
        if rows := as_several(ids):
            return [self._decoded(as_ids(row)) for row in rows]
        return self._decoded(as_ids(ids))

    def _decoded(self, numbers: list[int]) -> str:
        # An embedding may have spare rows, which stand for no text.
        if (last := max(numbers, default=0)) >= len(self._vocabulary) and last >= len(embedding_of(self)):
            raise InputError(f"the model has no token {last:,}")
        return self._vocabulary.decoded(numbers)

    def generate(self, text: str, tokens: int, temperature: float = 0, seed: int | None = None) -> str:
        """What the model writes after the text, or for T5 in answer to it: so many tokens, or up to its end token.

        At a temperature of 0 each token is the likeliest; above that it is drawn, and `seed` repeats the draws.
        """
        sampling = Sampling(temperature, seed)
        maps = [self._map_for(name, sampling.seed) for name in scoring_chain(self)]
        expect(text, str, "the text", "one string")
        prompt, source = ("", text) if takes_source(self) else (text, None)
        return "".join(generated(self, self._vocabulary, maps, prompt, source, tokens, sampling))

    def _map_for(self, name: str, seed: int | None) -> Map:
        """The model's own, where it can be, since that keeps what it has compiled."""
        map: Map = self[name] if isinstance(self[name], Map) else map_in(self, name)
        return map.using(noise_seed=seed) if seed is not None and map._is_noisy else map

    def __reduce__(self) -> tuple[object, ...]:
        return Pretrained, (self._module, self._vocabulary)


def load_pretrained(path: str | os.PathLike[str], /, **values: object) -> Pretrained:
    """The model in a folder that `dia import` wrote, or in a `.dia` file that lies there or imports its model.

    The keywords set dims, params and memories, in place of the folder's weights.
    """
    expect(path, str | os.PathLike, "the path", "text or a path")
    file = Path(os.path.expanduser(path))
    if not os.path.isfile(file) and file.suffix != ".dia":
        if not os.path.isfile(file / SOURCE):
            hints = ["write one first, with dia import MODEL DIR or dia.import_model(model, folder)"]
            raise InputError(f"{file} is no folder with a {SOURCE}", hints=hints)
        file /= SOURCE
    module = Module((file_of(read_source(file), file),))
    folder = folder_of(module)
    weights = {name: Unshared(array) for name, array in files.read_params(folder / WEIGHTS).items()}
    module = elaborate.checked(bound(bound(module, weights), values))
    return with_current_logits(Pretrained(module, Vocabulary([folder.resolve()])))
