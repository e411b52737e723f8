"""What the importer must know of a family of transformers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs

from dia.models.config import Config

Fields = dict[str, Any]  # what a template is filled with


@attrs.frozen
class Stored:
    """A layer of the checkpoint, whose tensors are `NAME.weight` and `NAME.bias`.

    In the name, `{}` stands for 0, 1, … along a param's first axis, and `|` separates spellings, the preferred first.
    """

    name: str
    is_transposed: bool = False
    third: int | None = None  # 0, 1 or 2, where Q, K and V are stored as one
    is_interleaved: bool = False  # whether those are joined head by head


# From "WEIGHT" or "WEIGHT BIAS", which are params, to their layer. Only the params that a file declares are read.
Table = Mapping[str, str | Stored]


@attrs.frozen
class Head:
    tensors: Table
    dense: str = ""  # the activation, in dia, of a layer that comes before the scores
    reads: Literal["each", "first", "last"] = "each"  # the token whose scores are the text's


@attrs.frozen(kw_only=True)
class Family:
    title: str
    template: str
    fields: Callable[[Config], Fields]
    tensors: Table
    landmark: str  # a tensor that the model has once, which shows the prefix of the others
    trunk: str  # a pattern for the tensors that `main` must account for
    unused: str  # a pattern for those among them that transformers never reads
    language: Head | None
    classifier: Head | None  # of a whole text
    encoder: tuple[str, Family] | None = None  # a tensor of the decoder, and the family of a checkpoint without it
    is_tied: bool = True  # the default of tie_word_embeddings
    end_token: int | None = None  # the default of eos_token_id


LAST_TOKEN_CLASSIFIER = Head({"classifier": "score"}, reads="last")
