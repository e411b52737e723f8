"""Llama, Mistral and Qwen: rotary positions, RMS norms, gated neurons, and heads that share keys and values."""

from __future__ import annotations

import attrs

from dia.models.config import Config
from dia.models.families.rotary import rotary
from dia.models.family import LAST_TOKEN_CLASSIFIER, Family, Fields, Head

_FULL, _SLIDING = "full_attention", "sliding_attention"


def _shared(config: Config, vocabulary: int, hidden: int, groups: int | None, head_width: int | None = None) -> Fields:
    """The arguments are the family's defaults."""
    width, heads = config.size("hidden_size", 4096), config.size("num_attention_heads", 32)
    head_width = config.size("head_dim", head_width or width // heads)
    if groups is None or config.entries.get("num_key_value_heads", groups) is None:
        groups = heads
    return {
        "is_causal": config.mask(is_causal=True),
        "layers": config.size("num_hidden_layers", 32),
        "width": width,
        "heads": heads,
        "groups": config.divisor("num_key_value_heads", groups, heads, "the number of heads"),
        "head_width": head_width,
        "hidden": config.size("intermediate_size", hidden),
        "vocabulary": config.size("vocab_size", vocabulary),
        "epsilon": config.number("rms_norm_eps", 1e-6),
        "activation": config.activation("hidden_act", "silu"),
        "rotary": rotary(config, head_width),
        "window": None,
        **dict.fromkeys(["has_head_bias", "has_output_bias", "has_mlp_bias", "has_head_norm"], False),
    }


def _attention_bias(config: Config) -> Fields:
    return dict.fromkeys(["has_head_bias", "has_output_bias"], config.flag("attention_bias", False))


def _windows(config: Config, is_used: bool, first: int) -> Fields:
    """The window, and a 1 for each layer that has it: those that layer_types names, or else all from the `first` on."""
    layers, kinds = config.size("num_hidden_layers", 32), config.entries.get("layer_types")
    is_used = is_used and config.entries.get("sliding_window", 4096) is not None
    if kinds is None:
        kinds = [_SLIDING if is_used and layer >= first else _FULL for layer in range(layers)]
    if not isinstance(kinds, list) or len(kinds) != layers or any(kind not in (_FULL, _SLIDING) for kind in kinds):
        raise config.refusal("layer_types", f"it must have {_FULL} or {_SLIDING} for each of the {layers} layers")
    if _SLIDING not in kinds:
        return {}
    if not is_used:
        raise config.refusal("layer_types", "it has sliding layers, and no sliding_window is in use")
    return {"window": config.size("sliding_window", 4096), "windowed": [int(kind == _SLIDING) for kind in kinds]}


def _llama(config: Config) -> Fields:
    fields = _shared(config, 32000, 11008, groups=None)
    return fields | _attention_bias(config) | {"has_mlp_bias": config.flag("mlp_bias", False)}


def _mistral(config: Config) -> Fields:
    return _shared(config, 32000, 14336, groups=8) | _windows(config, is_used=True, first=0)


def _qwen(config: Config, head_width: int | None) -> Fields:
    windows = _windows(config, config.flag("use_sliding_window", False), config.size("max_window_layers", 28, least=0))
    return _shared(config, 151936, 22016, groups=32, head_width=head_width) | windows


def _qwen2(config: Config) -> Fields:
    return _qwen(config, head_width=None) | {"has_head_bias": True}


def _qwen3(config: Config) -> Fields:
    return _qwen(config, head_width=128) | _attention_bias(config) | {"has_head_norm": True}


LLAMA = Family(
    title="Llama",
    template="llama",
    fields=_llama,
    tensors={
        "embedding": "embed_tokens",
        "gain1": "layers.{}.input_layernorm",
        "Q bQ": "layers.{}.self_attn.q_proj",
        "K bK": "layers.{}.self_attn.k_proj",
        "V bV": "layers.{}.self_attn.v_proj",
        "O bO": "layers.{}.self_attn.o_proj",
        "query_gain": "layers.{}.self_attn.q_norm",
        "key_gain": "layers.{}.self_attn.k_norm",
        "gain2": "layers.{}.post_attention_layernorm",
        "W1 b1": "layers.{}.mlp.gate_proj",
        "W1_linear b1_linear": "layers.{}.mlp.up_proj",
        "W2 b2": "layers.{}.mlp.down_proj",
        "final_gain": "norm",
    },
    landmark="layers.0.input_layernorm.weight",
    trunk=r"(embed_tokens|layers|norm)\.",
    unused=r"layers\.\d+\.self_attn\.rotary_emb\.inv_freq",
    language=Head({"unembedding": "lm_head"}),
    classifier=LAST_TOKEN_CLASSIFIER,
    is_tied=False,
    end_token=2,
)
MISTRAL = attrs.evolve(LLAMA, title="Mistral", fields=_mistral)
QWEN2 = attrs.evolve(LLAMA, title="Qwen2", fields=_qwen2, end_token=None)
QWEN3 = attrs.evolve(LLAMA, title="Qwen3", fields=_qwen3, end_token=None)
