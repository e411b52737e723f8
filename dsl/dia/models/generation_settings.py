"""What a checkpoint says about generation: the part that `generate` follows, and a note on the rest."""

from __future__ import annotations

from dia.models.checkpoint import Checkpoint
from dia.models.config import Config
from dia.models.family import Fields

_FILE = "generation_config.json"

# The other settings that change the text in transformers, each with the value at which it doesn't.
_UNFOLLOWED: dict[str, object] = {
    **dict.fromkeys(["do_sample", "token_healing"], False),
    **dict.fromkeys(["num_beams", "encoder_repetition_penalty", "guidance_scale"], 1),
    **dict.fromkeys(["min_length", "min_new_tokens", "encoder_no_repeat_ngram_size", "penalty_alpha"], 0),
    **dict.fromkeys(["bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings"]),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "force_words_ids", "constraints", "dola_layers"]),
    **dict.fromkeys(["exponential_decay_length_penalty", "watermarking_config"]),
}
_OF_SAMPLING: dict[str, object] = {
    **dict.fromkeys(["temperature", "top_p", "typical_p"], 1),
    **dict.fromkeys(["top_k", "min_p", "top_h", "epsilon_cutoff", "eta_cutoff"], 0),
}


def generation_settings(checkpoint: Checkpoint, trunk: Fields, end_token: int | None) -> tuple[Fields, list[str]]:
    """The fields of the language head's template, and notes. An older checkpoint has these settings in config.json."""
    config = checkpoint.config()
    entries = checkpoint.json(_FILE) or config.entries
    settings = Config({key: value for key, value in entries.items() if value is not None})
    fields = {
        "end_tokens": _end_tokens(settings if "eos_token_id" in settings.entries else config, end_token, trunk),
        "repetition_penalty": settings.number("repetition_penalty", 1, above=0),
        "no_repeat_ngram_size": settings.size("no_repeat_ngram_size", 0, least=0),
    }
    neutral = _UNFOLLOWED | (_OF_SAMPLING if entries.get("do_sample") else {})
    if "start_token" in trunk:
        neutral["decoder_start_token_id"] = trunk["start_token"]
    others = ", ".join(key for key, value in neutral.items() if entries.get(key) not in (value, None, []))
    return fields, [f"transformers generates with these settings, and dia without: {others}"] * bool(others)


def _end_tokens(settings: Config, default: int | None, trunk: Fields) -> list[int]:
    given = settings.entries.get("eos_token_id", default)
    tokens = [] if given is None else given if isinstance(given, list) else [given]
    if any(type(token) is not int for token in tokens):
        raise settings.refusal("eos_token_id", "it must be a token's number, or a list of them")
    return sorted({token for token in tokens if 0 <= token < trunk["vocabulary"]})
