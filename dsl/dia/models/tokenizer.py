"""A checkpoint's tokenizer as one file of the tokenizers library, which gives the tokens of transformers 5."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dia.models.checkpoint import Checkpoint
from dia.models.config import Config, read_json
from dia.models.tokenizer_classes import AS_SAVED, CLASSES, TokenizerClass, special, tokenizers
from dia.models.tokenizer_settings import settings_of, special_texts, tokens_to_add
from dia_runtime.errors import DiaError, InputError

TOKENIZER = "tokenizer.json"

# The class of a family that has none of its own name; and the families whose class overrules the checkpoint's.
_USUAL = {
    "llama": "TokenizersBackend",
    "mistral": "TokenizersBackend",
    "qwen3": "Qwen2Tokenizer",
    "gpt_neox": "GPTNeoXTokenizer",
}
_OVERRULING = "mistral", "qwen2"


@contextmanager
def _reading(place: Path) -> Iterator[None]:
    try:
        yield
    except DiaError:
        raise
    except Exception as error:  # the library raises plain Exceptions
        raise InputError(f"can't read the tokenizer in {place}", hints=[str(error)[:200]]) from None


def read_tokenizer(path: Path) -> Any:
    """Whatever it was saved with for training, it cuts no text, adds no padding, and splits a text in one way."""
    with _reading(path):
        tokenizer = tokenizers().Tokenizer.from_buffer(path.read_bytes())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if isinstance(tokenizer.model, tokenizers().models.BPE):
        tokenizer.model.dropout = None
    return tokenizer


def tokenizer_text(checkpoint: Checkpoint, config: Config, lowers_case: bool = False) -> str | None:
    """The checkpoint's tokenizer with its settings applied, as JSON; or None if it has none that dia can read."""
    with _reading(checkpoint.folder):
        path = checkpoint.find(TOKENIZER)
        tokenizer: Any = path and read_tokenizer(path)
        saved = read_json(path) if path else {}
        entries = checkpoint.json("tokenizer_config.json")
        kind = _class_of(entries.get("tokenizer_class"), config, tokenizer)
        lists = [] if path else [checkpoint.find(name) for name in kind.lists]
        if not (path or (lists and all(lists))):
            return None
        settings = settings_of(checkpoint, entries, saved, kind)
        if kind.build is not None:
            model = getattr(tokenizers().models, kind.model)
            vocabulary = _vocabulary(saved) if path else model.read_file(*map(str, lists))
            post_processor = tokenizer and tokenizer.post_processor
            tokenizer = kind.build(vocabulary, settings, saved)
            if post_processor is not None and kind.keeps_template:
                tokenizer.post_processor = post_processor
        tokenizer.add_tokens(tokens_to_add(settings, tokenizer))
        if kind.lists_specials_again:
            tokenizer.add_tokens([tokenizers().AddedToken(text, special=True) for text in special_texts(settings)])
        _mark_ends(tokenizer, kind, settings)
        if lowers_case:
            steps = tokenizers().normalizers
            tokenizer.normalizer = steps.Sequence(list(filter(None, [steps.Lowercase(), tokenizer.normalizer])))
        return _with_special_tokens_split(tokenizer, settings)


def _class_of(declared: object, config: Config, tokenizer: Any) -> TokenizerClass:
    """`tokenizer` is the one in tokenizer.json, if there is that file."""
    declared = declared or config.entries.get("tokenizer_class")
    family = config.entries["model_type"]
    if family in _OVERRULING:
        declared = None
    name = str(declared or _USUAL.get(family, f"{family}Tokenizer")).removesuffix("Fast").lower()
    kind = next((kind for kind in CLASSES if name in map(str.lower, kind.names)), None)
    if name == "llamatokenizer" and tokenizer is not None and '"ByteLevel"' in tokenizer.to_str():
        return AS_SAVED  # a common mistake in checkpoints, which transformers forgives
    if tokenizer is None:
        return kind or AS_SAVED
    found = type(tokenizer.model).__name__
    if kind is not None and kind.model in ("", found):
        return kind
    if not declared:  # a tokenizer that was trained for this model, which its family's class would garble
        return AS_SAVED
    reason = f"that class takes a {kind.model} model, and {TOKENIZER} has {found}" if kind else "dia lacks its rules"
    way_on = f'to use {TOKENIZER} as it is, copy the checkpoint and set the class to "TokenizersBackend"'
    raise Config({"tokenizer_class": declared}).refusal("tokenizer_class", f"{reason}; {way_on}")


def _vocabulary(saved: dict[str, Any]) -> Any:
    """What the model's `read_file` would give."""
    model = saved["model"]
    if "merges" not in model:
        return model["vocab"]
    return model["vocab"], [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in model["merges"]]


def _mark_ends(tokenizer: Any, kind: TokenizerClass, settings: Config) -> None:
    """The special tokens before and after a text: the class's, or else the settings', or else the file's."""
    entries, roles = settings.entries, ("bos_token", "eos_token")
    if any(kind.ends):
        ends = list(kind.ends)
    elif any(f"add_{role}" in entries for role in roles):
        ends = [role if entries.get(f"add_{role}") and entries.get(role) else None for role in roles]
    else:
        return
    # Named by their roles, since a token's own text may look like a piece of a template.
    tokens = {role: special(settings, role) for role in ends if role}
    marks = [{"id": role, "ids": [tokenizer.token_to_id(text)], "tokens": [text]} for role, text in tokens.items()]
    template = [piece for piece in (ends[0], "$A", ends[1]) if piece]
    tokenizer.post_processor = tokenizers().processors.TemplateProcessing(template, special_tokens=marks)


def _with_special_tokens_split(tokenizer: Any, settings: Config) -> str:
    """The file has no place for split_special_tokens, but a special token that isn't listed is plain text too."""
    content = json.loads(tokenizer.to_str())
    if settings.flag("split_special_tokens", False):
        if not all(token["special"] for token in content["added_tokens"]):
            raise settings.refusal("split_special_tokens", "dia has it only where all added tokens are special")
        content["added_tokens"] = []
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))
