"""A tokenizer's settings and added tokens. They lie in four files, which overrule each other as in transformers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dia.models.checkpoint import Checkpoint
from dia.models.config import Config
from dia.models.tokenizer_classes import TokenizerClass, text_of, tokenizers

_ROLES = "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"
_EXTRA, _ADDITIONAL = "extra_special_tokens", "additional_special_tokens"  # the second is an older name
_ADDED, _OWN = "added_tokens_decoder", "model_specific_special_tokens"
_TRAITS = "single_word", "lstrip", "rstrip", "normalized", "special"

_FOREIGN = {
    "fast_tokenizer_files": "its tokenizer's file depends on the version of transformers",
    "fix_mistral_regex": "its tokenizer's rules are patched as it is loaded",
    "init_inputs": "its tokenizer takes arguments without names",
    "post_processor": "that belongs in tokenizer.json",
    "vocab": "that belongs in tokenizer.json",
    "merges": "that belongs in tokenizer.json",
}


def settings_of(
    checkpoint: Checkpoint, entries: Mapping[str, Any], saved: Mapping[str, Any], kind: TokenizerClass
) -> Config:
    """tokenizer_config.json's `entries`, completed from the other files. `saved` is tokenizer.json, or empty."""
    _check_plain(Config(entries))
    settings = dict(entries)
    if saved:  # the file's own template stands
        settings.pop("add_bos_token", None)
        settings.pop("add_eos_token", None)
    if _ADDITIONAL in settings and not settings.get(_EXTRA):
        settings[_EXTRA] = settings.pop(_ADDITIONAL)
    # The model's own roles, such as image_token, come after all others.
    own = {key: settings.pop(key) for key in entries if _is_own_role(key) and isinstance(entries[key], str)}
    own |= settings.pop(_EXTRA) if isinstance(settings.get(_EXTRA), dict) else {}
    own = own or dict(settings.get(_OWN) or {})
    if _ADDED not in settings:
        for key, value in checkpoint.json("special_tokens_map.json").items():
            if key == _EXTRA and isinstance(value, dict):
                own |= value
                settings.pop(key, None)
            elif key == _EXTRA and isinstance(value, list):
                settings[key] = [*(settings.get(key) or []), *map(_as_special, value)]
            else:
                settings[key] = _as_special(value)
        settings = _with_older_added_tokens(checkpoint, settings, saved)
    if "pad_token" not in kind.defaults and saved.get("padding"):
        settings.setdefault("pad_token", saved["padding"]["pad_token"])
    settings = {**kind.defaults, **settings}
    if _EXTRA not in settings:
        settings[_EXTRA] = settings.get(_ADDITIONAL) or []
        if "extra_ids" in kind.defaults and not any("<extra_id_" in text_of(token) for token in settings[_EXTRA]):
            count = Config(settings).size("extra_ids", 0, least=0)
            settings[_EXTRA] += [f"<extra_id_{number}>" for number in range(count)]
    return Config(settings | {_OWN: {key: settings[key] for key in filter(_is_own_role, settings)} | own})


def _check_plain(settings: Config) -> None:
    code = settings.entries.get("auto_map") or {}
    if not isinstance(code, dict) or code.get("AutoTokenizer"):
        raise settings.refusal("auto_map", "its tokenizer is defined by its own Python code")
    for key, reason in _FOREIGN.items():
        if settings.entries.get(key):
            raise settings.refusal(key, reason)


def _with_older_added_tokens(
    checkpoint: Checkpoint, settings: Mapping[str, Any], saved: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of added_tokens.json and tokenizer.json. A special token that is among them has their traits."""
    given = filter(None, [*map(settings.get, _ROLES), *(settings.get(_EXTRA) or [])])
    special = {text_of(token) for token in given if isinstance(token, str) or "__type" not in token}
    tokens = [
        {"id": number, "content": text, "special": text in special, "normalized": text not in special}
        for text, number in checkpoint.json("added_tokens.json").items()
    ] + saved.get("added_tokens", [])
    by_text = {token["content"]: token for token in tokens}
    roles = {role: by_text.get(text_of(settings[role]), settings[role]) for role in _ROLES if settings.get(role)}
    return {**settings, **roles, _ADDED: {token["id"]: token for token in tokens}}


def tokens_to_add(settings: Config, tokenizer: Any) -> list[Any]:
    """In the order that gives them their numbers: the added tokens, and then the special ones that aren't yet."""
    entries = settings.entries
    tokens = [_added_token(token) for _, token in sorted(entries[_ADDED].items(), key=lambda item: int(item[0]))]
    known = set(map(str, [*tokens, *tokenizer.get_added_tokens_decoder().values()]))
    roles = ({role: entries.get(role) for role in _ROLES} | entries[_OWN]).values()
    named = [token for token in roles if token and isinstance(token, str | dict)]
    for token in map(_added_token, [*named, *(entries[_EXTRA] or [])]):
        if str(token) not in known and token not in tokens:
            tokens.append(token)
    tokens = [tokenizers().AddedToken(token, special=True) if isinstance(token, str) else token for token in tokens]
    special = set(map(text_of, named))
    for token in tokens:
        token.special |= token.content in special
    return tokens


def special_texts(settings: Config) -> list[str]:
    entries = settings.entries
    roles = ({role: entries.get(role) for role in _ROLES} | entries[_OWN]).values()
    return [text_of(token) for token in [*roles, *(entries[_EXTRA] or [])] if token and isinstance(token, str | dict)]


def _added_token(token: str | dict[str, Any]) -> Any:
    if isinstance(token, str):
        return token
    return tokenizers().AddedToken(token["content"], **{key: token[key] for key in _TRAITS if key in token})


def _is_own_role(key: str) -> bool:
    return key.endswith("_token") and key not in _ROLES


def _as_special(token: Any) -> Any:
    return token | {"special": True} if isinstance(token, dict) else token
