"""A checkpoint's settings. Only checked numbers, and choices among known words, leave here."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from dia.models.activations import ACTIVATIONS
from dia_runtime.errors import InputError

LARGEST_SIZE = 2**24

# What changes the computation of any architecture.
_FOREIGN = {
    "auto_map": "the model is defined by its own Python code",
    "per_layer_config": "its layers differ from each other",
    "pruned_heads": "its layers have lost some heads",
    "quantization_config": "its weights are quantized",
    "transformers_weights": "its weights are in a file of another name",
    "add_cross_attention": "it has cross-attention layers added",
}


def read_json(path: Path, kind: type = dict) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no valid JSON", hints=[str(error)[:200]]) from None
    if not isinstance(content, kind):
        raise InputError(f"{path} must hold a JSON {'object' if kind is dict else 'array'}")
    return content


@attrs.frozen
class Config:
    """The entries of `config.json`. The default of each getter is that of transformers."""

    entries: Mapping[str, Any]
    place: str = ""  # what a refusal puts before a key

    def refusal(self, key: str, reason: str) -> InputError:
        value = json.dumps(self.entries.get(key), ensure_ascii=False)
        shown = value if len(value) <= 60 else value[:59] + "…"
        return InputError(f"can't reproduce a model with {self.place}{key} = {shown}", hints=[reason])

    def check_plain(self) -> None:
        for key, reason in _FOREIGN.items():
            if self.entries.get(key):
                raise self.refusal(key, reason)

    def require(self, key: str, value: object, reason: str) -> None:
        """The key must be absent, or have this value."""
        if self.entries.get(key, value) != value:
            raise self.refusal(key, reason)

    def size(self, key: str, default: int, alias: str = "", least: int = 1) -> int:
        """An `alias` is another spelling of the key, which wins over it."""
        key = alias if alias in self.entries else key
        value = default if self.entries.get(key) is None else self.entries[key]
        if type(value) is not int or not least <= value <= LARGEST_SIZE:
            raise self.refusal(key, f"it must be a whole number from {least} to {LARGEST_SIZE:,}")
        return value

    def divisor(self, key: str, default: int, whole: int, called: str, alias: str = "") -> int:
        count = self.size(key, default, alias)
        if whole % count:
            raise self.refusal(alias if alias in self.entries else key, f"it must divide {called}, {whole}")
        return count

    def number(self, key: str, default: float | None, above: float | None = None) -> float:
        value = self.entries.get(key, default)
        if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
            raise self.refusal(key, "it must be a finite number, at least 0")
        if above is not None and value <= above:
            raise self.refusal(key, f"it must be above {above}")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        value = self.entries.get(key, default)
        if not isinstance(value, bool):
            raise self.refusal(key, "it must be true or false")
        return value

    def mask(self, is_causal: bool) -> bool:
        """The family's own mask, which the key is_causal would overrule."""
        self.require("is_causal", is_causal, f"dia has this model {'with' if is_causal else 'without'} a causal mask")
        return is_causal

    def activation(self, key: str, default: str) -> str:
        """As an expression in z."""
        return ACTIVATIONS[self.choice(key, default, ACTIVATIONS)]

    def section(self, key: str) -> Config:
        entries = self.entries.get(key) or {}
        if not isinstance(entries, dict):
            raise self.refusal(key, "it must be a JSON object")
        return Config(entries, f"{key}.")

    def choice(self, key: str, default: str, known: Collection[str]) -> str:
        value = self.entries.get(key, default)
        if not isinstance(value, str) or value not in known:
            raise self.refusal(key, f"dia knows {', '.join(known)}")
        return value
