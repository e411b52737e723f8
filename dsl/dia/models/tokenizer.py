"""A checkpoint's tokenizer, as the one file of the tokenizers library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dia.models.config import read_json
from dia_runtime.errors import DiaError, InputError
from dia_runtime.machine import library

TOKENIZER = "tokenizer.json"
_SETTINGS = "special_tokens_map.json", "tokenizer_config.json"
_ADDED = "added_tokens.json"
TOKENIZER_FILES = (TOKENIZER, *_SETTINGS, _ADDED, "vocab.txt", "vocab.json", "merges.txt")

_NORMALIZER = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def _tokenizers() -> Any:
    return library("tokenizers", "models", "reading a tokenizer")


@contextmanager
def _reading(place: Path) -> Iterator[None]:
    try:
        yield
    except DiaError:
        raise
    except Exception as error:  # the library raises plain Exceptions
        raise InputError(f"can't read the tokenizer in {place}", hints=[str(error)[:200]]) from None


def read_tokenizer(path: Path) -> Any:
    """It keeps every token of a text and adds no padding, whatever it was saved with."""
    with _reading(path):
        tokenizer = _tokenizers().Tokenizer.from_buffer(path.read_bytes())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def tokenizer_text(folder: Path, model_type: str) -> str | None:
    """The checkpoint's tokenizer with its settings applied, as JSON; or None if it has none that dia can read."""
    settings: dict[str, Any] = {}
    for name in _SETTINGS:
        settings |= read_json(folder / name) if (folder / name).exists() else {}
    kind = str(settings.get("tokenizer_class") or f"{model_type}Tokenizer").lower().removesuffix("fast")
    with _reading(folder):
        has_file = (folder / TOKENIZER).exists()
        tokenizer = read_tokenizer(folder / TOKENIZER) if has_file else _from_vocabulary(folder, kind, settings)
        if tokenizer is None:
            return None
        _apply(settings, kind, tokenizer)
        return str(tokenizer.to_str())


def _special(settings: Mapping[str, Any], role: str, default: str) -> str:
    token = settings.get(f"{role}_token") or default
    return str(token["content"] if isinstance(token, dict) else token)


def _from_vocabulary(folder: Path, kind: str, settings: Mapping[str, Any]) -> Any:
    """Older checkpoints have only lists of words."""
    if kind == "berttokenizer" and (folder / "vocab.txt").exists():
        roles = "unk", "sep", "cls", "pad", "mask"
        special = {f"{role}_token": _special(settings, role, f"[{role.upper()}]") for role in roles}
        made = _tokenizers().BertWordPieceTokenizer(str(folder / "vocab.txt"), **special)
    elif kind == "gpt2tokenizer" and (folder / "vocab.json").exists() and (folder / "merges.txt").exists():
        made = _tokenizers().ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
        tokens = [_special(settings, role, "<|endoftext|>") for role in ("unk", "bos", "eos")]
        made.add_special_tokens([token for token in tokens if made.token_to_id(token) is not None])
        if settings.get("add_bos_token"):
            start = [(tokens[1], made.token_to_id(tokens[1]))]
            made.post_processor = _tokenizers().processors.TemplateProcessing([tokens[1], "$A"], special_tokens=start)
    else:
        return None
    added = read_json(folder / _ADDED) if (folder / _ADDED).exists() else {}
    added |= {token["content"]: int(number) for number, token in settings.get("added_tokens_decoder", {}).items()}
    for token in sorted(added, key=added.__getitem__):
        made.add_tokens([token])
        if made.token_to_id(token) != added[token]:
            raise InputError(f"the added token {token!r} in {folder} doesn't follow on from the vocabulary")
    return _tokenizers().Tokenizer.from_str(made.to_str())


def _apply(settings: Mapping[str, Any], kind: str, tokenizer: Any) -> None:
    """As in transformers, the settings overrule the tokenizer's own file."""
    tokenizers = _tokenizers()
    if isinstance(tokenizer.normalizer, tokenizers.normalizers.BertNormalizer):
        for key in _NORMALIZER.keys() & settings.keys():
            setattr(tokenizer.normalizer, _NORMALIZER[key], settings[key])
    if isinstance(tokenizer.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel) and "add_prefix_space" in settings:
        tokenizer.pre_tokenizer.add_prefix_space = bool(settings["add_prefix_space"])
    if kind == "t5tokenizer" and isinstance(tokenizer.model, tokenizers.models.Unigram):
        # Some files make a token of a trailing space, which the model never saw in training.
        steps = tokenizers.pre_tokenizers
        tokenizer.pre_tokenizer = steps.Sequence([steps.WhitespaceSplit(), steps.Metaspace()])
