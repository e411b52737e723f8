"""`dia.load_pretrained`: an imported model with its weights and its tokenizer."""

from __future__ import annotations

import os
from pathlib import Path

from dia import files
from dia.api.arguments import expect
from dia.api.expression import Unshared
from dia.api.model import Model, bound
from dia.check import elaborate
from dia.check.recipes import Module, file_of
from dia.models.importing import SOURCE, WEIGHTS
from dia.models.text import Vocabulary, embedded, folder_of
from dia.syntax.parser import read_source
from dia_runtime.errors import InputError
from dia_runtime.state import Measure


class Pretrained(Model):
    """A model that takes text. `dia.load_pretrained` makes one."""

    def __init__(self, module: Module, vocabulary: Vocabulary) -> None:
        super().__init__(module)
        self._vocabulary = vocabulary

    def embed(self, text: str, *, memory: bool = False) -> Measure:
        """The text's token embeddings, as a context for `main`; or, with `memory`, as T5's `source`."""
        return embedded(self, self._vocabulary.split(self, text, memory)[0])

    def tokens(self, text: str, *, memory: bool = False) -> list[str]:
        """A label for each token that `embed` gives."""
        return self._vocabulary.split(self, text, memory)[1]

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
    return Pretrained(elaborate.checked(bound(bound(module, weights), values)), Vocabulary([folder.resolve()]))
