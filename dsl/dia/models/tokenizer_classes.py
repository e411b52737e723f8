"""The tokenizer classes of transformers. Each takes the vocabulary from tokenizer.json, and has its own rules."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from dia.models.config import Config
from dia_runtime.machine import library

_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def tokenizers() -> Any:
    return library("tokenizers", "models", "reading a tokenizer")


@attrs.frozen
class TokenizerClass:
    names: tuple[str, ...]
    model: str = ""  # its class in tokenizers.models
    lists: tuple[str, ...] = ()  # the files that hold the vocabulary where there is no tokenizer.json
    defaults: Mapping[str, object] = attrs.field(factory=dict)  # of the settings
    ends: tuple[str | None, str | None] = None, None  # the special tokens that it puts before and after any text
    build: Callable[[Any, Config, Mapping[str, Any]], Any] | None = None  # from vocabulary, settings and tokenizer.json
    keeps_template: bool = True  # whether the file says which special tokens go around a text
    lists_specials_again: bool = False  # which resets their traits, such as lstrip


def _word_piece(vocabulary: Any, settings: Config, saved: Mapping[str, Any]) -> Any:
    parts = tokenizers()
    tokenizer = parts.Tokenizer(parts.models.WordPiece(vocabulary, unk_token=special(settings, "unk_token")))
    tokenizer.normalizer = parts.normalizers.BertNormalizer(
        handle_chinese_chars=settings.flag("tokenize_chinese_chars", True),
        strip_accents=None if settings.entries.get("strip_accents") is None else settings.flag("strip_accents", False),
        lowercase=settings.flag("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = parts.pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = parts.decoders.WordPiece()
    return tokenizer


def _byte_pairs(vocabulary: Any, settings: Config, saved: Mapping[str, Any]) -> Any:
    parts = tokenizers()
    tokenizer = parts.Tokenizer(parts.models.BPE(*vocabulary))
    tokenizer.pre_tokenizer = parts.pre_tokenizers.ByteLevel(add_prefix_space=settings.flag("add_prefix_space", False))
    tokenizer.decoder = parts.decoders.ByteLevel()
    return tokenizer


def _neox(vocabulary: Any, settings: Config, saved: Mapping[str, Any]) -> Any:
    tokenizer = _byte_pairs(vocabulary, settings, saved)
    tokenizer.normalizer = tokenizers().normalizers.NFC()
    return tokenizer


def _qwen(vocabulary: Any, settings: Config, saved: Mapping[str, Any]) -> Any:
    parts = tokenizers()
    tokenizer, steps = _neox(vocabulary, Config({}), saved), parts.pre_tokenizers
    to_bytes = steps.ByteLevel(add_prefix_space=bool(settings.entries.get("add_prefix_space")), use_regex=False)
    tokenizer.pre_tokenizer = steps.Sequence([steps.Split(parts.Regex(_QWEN_WORDS), "isolated"), to_bytes])
    return tokenizer


def _llama(vocabulary: Any, settings: Config, saved: Mapping[str, Any]) -> Any:
    parts, has_prefix_space = tokenizers(), settings.entries.get("add_prefix_space") is not False
    scheme = "never" if not has_prefix_space else "always" if settings.entries.get("legacy") else "first"
    tokenizer = parts.Tokenizer(parts.models.BPE(*vocabulary, fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = parts.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    steps = parts.decoders
    to_text = [
        steps.Replace("▁", " "),
        steps.ByteFallback(),
        steps.Fuse(),
        steps.Strip(" ", left=int(has_prefix_space)),
    ]
    tokenizer.decoder = steps.Sequence(to_text)
    return tokenizer


def _unigram(vocabulary: Any, saved: Mapping[str, Any], unknown: int, has_prefix_space: bool) -> Any:
    parts, scheme = tokenizers(), "always" if has_prefix_space else "never"
    tokenizer = parts.Tokenizer(parts.models.Unigram(list(map(tuple, vocabulary)), unknown))
    normalizer = saved.get("normalizer") or {}
    # Of the file's normalizers, only SentencePiece's table of characters is kept.
    tables = [step for step in normalizer.get("normalizers", [normalizer]) if step.get("type") == "Precompiled"]
    if tables:
        tokenizer.normalizer = parts.normalizers.Precompiled(base64.b64decode(tables[0]["precompiled_charsmap"]))
    steps = parts.pre_tokenizers
    tokenizer.pre_tokenizer = steps.Sequence([steps.WhitespaceSplit(), steps.Metaspace(prepend_scheme=scheme)])
    tokenizer.decoder = parts.decoders.Metaspace(prepend_scheme=scheme)
    return tokenizer


def _t5(vocabulary: Any, settings: Config, saved: Mapping[str, Any]) -> Any:
    return _unigram(vocabulary, saved, unknown=2, has_prefix_space=True)


def _xlm_roberta(vocabulary: Any, settings: Config, saved: Mapping[str, Any]) -> Any:
    return _unigram(vocabulary, saved, unknown=3, has_prefix_space=bool(settings.entries.get("add_prefix_space", True)))


def special(settings: Config, role: str) -> str:
    """The text of the special token that a setting such as cls_token gives."""
    if not settings.entries.get(role):
        raise settings.refusal(role, "its tokenizer needs that token")
    return text_of(settings.entries[role])


def text_of(token: Any) -> str:
    """A setting gives a token as its text, or as an object with its traits."""
    return str(token["content"] if isinstance(token, dict) else token)


def _tokens(**roles: str | None) -> dict[str, object]:
    return {f"{role}_token": text for role, text in roles.items()}


_BERTS = "Bert", "ConvBert", "DistilBert", "DPRContextEncoder", "DPRQuestionEncoder", "Electra", "MobileBert"
_ROBERTA_TOKENS = _tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")

AS_SAVED = TokenizerClass(("TokenizersBackend", "PreTrainedTokenizer", "BloomTokenizer"))
CLASSES = (
    AS_SAVED,
    TokenizerClass(
        tuple(f"{name}Tokenizer" for name in _BERTS),
        "WordPiece",
        ("vocab.txt",),
        _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]"),
        ("cls_token", "sep_token"),
        _word_piece,
    ),
    TokenizerClass(
        ("GPT2Tokenizer",),
        "BPE",
        ("vocab.json", "merges.txt"),
        _tokens(bos="<|endoftext|>", eos="<|endoftext|>", unk="<|endoftext|>", pad=None),
        build=_byte_pairs,
    ),
    TokenizerClass(
        ("GPTNeoXTokenizer",),
        "BPE",
        ("vocab.json", "merges.txt"),
        _tokens(bos="<|endoftext|>", eos="<|endoftext|>", unk="<|endoftext|>", pad="<|padding|>"),
        build=_neox,
        keeps_template=False,
    ),
    TokenizerClass(
        ("Qwen2Tokenizer",),
        "BPE",
        ("vocab.json", "merges.txt"),
        _tokens(eos="<|endoftext|>", unk="<|endoftext|>", pad="<|endoftext|>"),
        build=_qwen,
        lists_specials_again=True,
    ),
    TokenizerClass(("LlamaTokenizer",), "BPE", defaults=_tokens(bos="<s>", eos="</s>", unk="<unk>"), build=_llama),
    TokenizerClass(
        ("RobertaTokenizer",),
        "BPE",
        ("vocab.json", "merges.txt"),
        _ROBERTA_TOKENS,
        ("cls_token", "sep_token"),
        _byte_pairs,
    ),
    TokenizerClass(
        ("T5Tokenizer",),
        "Unigram",
        defaults=_tokens(eos="</s>", unk="<unk>", pad="<pad>") | {"extra_ids": 100},
        ends=(None, "eos_token"),
        build=_t5,
    ),
    TokenizerClass(
        ("XLMRobertaTokenizer",),
        "Unigram",
        defaults=_ROBERTA_TOKENS,
        ends=("bos_token", "eos_token"),
        build=_xlm_roberta,
    ),
)
