"""The settings of rotary positions, for rotary.dia.jinja."""

from __future__ import annotations

import math

from dia.models.config import Config
from dia.models.family import Fields

_KINDS = "default", "linear", "llama3", "yarn"
_SHARE, _TRAINED, _LONGEST = "partial_rotary_factor", "original_max_position_embeddings", "max_position_embeddings"


def rotary(config: Config, head_width: int, is_neox: bool = False) -> Fields:
    """GPT-NeoX alone can turn a part of a head, and has its own older names for that share and for the base."""
    key = "rope_scaling" if config.entries.get("rope_scaling") else "rope_parameters"
    rope = config.section(key)
    if any(isinstance(value, dict) for value in rope.entries.values()):
        raise config.refusal(key, "dia has one rotation for all layers")
    kind_key = "type" if "type" in rope.entries and "rope_type" not in rope.entries else "rope_type"
    if rope.entries.get(kind_key) in ("dynamic", "longrope"):
        raise rope.refusal(kind_key, "its rotation changes with the text's length, so the model isn't causal")
    kind = rope.choice(kind_key, "default", _KINDS)

    base = config.number("rotary_emb_base" if is_neox else "rope_theta", 10000.0, above=1)
    fields = {
        "kind": kind,
        "base": rope.number("rope_theta", base, above=1),
        "pairs": _pairs(config, rope, head_width, is_neox) if is_neox or kind != "default" else head_width // 2,
        "gain": 1,
    }
    if head_width % 2 and not is_neox:
        raise config.refusal("head_dim", f"a head's width must be even to be rotated, and it is {head_width}")
    if kind == "default":
        return fields
    if kind == "linear":
        return fields | {"factor": rope.number("factor", None, above=0)}
    trained = (config if _TRAINED in config.entries else rope).size(_TRAINED, config.entries.get(_LONGEST, 0))
    if kind == "yarn":
        return fields | _yarn(config, rope, fields, trained)
    low = rope.number("low_freq_factor", None, above=0)
    high = rope.number("high_freq_factor", None, above=low)
    return fields | {"factor": rope.number("factor", None, above=0), "trained": trained, "low": low, "high": high}


def _pairs(config: Config, rope: Config, head_width: int, is_neox: bool) -> int:
    place, key = (rope, _SHARE) if _SHARE in rope.entries else (config, "rotary_pct" if is_neox else _SHARE)
    share = 0.25 if is_neox else 1.0
    turned = int(head_width * min(share if place.entries.get(key) is None else place.number(key, share), 2))
    if turned != head_width and not is_neox:
        raise place.refusal(key, "this family turns the whole of a head")
    if turned % 2 or not 0 < turned <= head_width:
        raise place.refusal(key, f"of a head's {head_width} coordinates it turns {turned}, which make no pairs")
    return turned // 2


def _yarn(config: Config, rope: Config, fields: Fields, trained: int) -> Fields:
    """Pairs up to `low` keep their frequency, and those from `high` on are slowed by the whole factor."""

    def given(key: str, default: float) -> float:
        return rope.number(key, None, above=0) if rope.entries.get(key) else default

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    def pair_with(turns: float) -> float:
        return float(fields["pairs"] * math.log(trained / (2 * math.pi * turns), fields["base"]))

    factor = given("factor", 0) or config.size(_LONGEST, 0) / trained
    above, below = given("mscale", 0), given("mscale_all_dim", 0)
    usual = gain(above) / gain(below) if above and below else gain(1)
    low, high = pair_with(given("beta_fast", 32)), pair_with(given("beta_slow", 1))
    if rope.flag("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * fields["pairs"] - 1)
    return {
        "factor": factor,
        "gain": usual if rope.entries.get("attention_factor") is None else rope.number("attention_factor", None),
        "low": low,
        "high": high + 0.001 if high == low else high,
    }
