"""GPT-NeoX and Pythia: a part of each head is rotated, and attention may run beside the feed-forward network."""

from __future__ import annotations

from dia.models.config import Config
from dia.models.families.rotary import rotary
from dia.models.family import LAST_TOKEN_CLASSIFIER, Family, Fields, Head, Stored


def _fields(config: Config) -> Fields:
    width = config.size("hidden_size", 6144)
    heads = config.divisor("num_attention_heads", 64, width, "the width")
    config.require("head_dim", width // heads, "the heads of GPT-NeoX share the width")
    return {
        "is_causal": config.mask(is_causal=True),
        "layers": config.size("num_hidden_layers", 44),
        "width": width,
        "heads": heads,
        "head_width": width // heads,
        "hidden": config.size("intermediate_size", 24576),
        "vocabulary": config.size("vocab_size", 50432),
        "epsilon": config.number("layer_norm_eps", 1e-5),
        "activation": config.activation("hidden_act", "gelu"),
        "rotary": rotary(config, width // heads, is_neox=True),
        "has_bias": config.flag("attention_bias", True),
        "is_parallel": config.flag("use_parallel_residual", True),
    }


NEOX = Family(
    title="GPT-NeoX",
    template="neox",
    fields=_fields,
    tensors={
        "embedding": "embed_in",
        "gain1 bias1": "layers.{}.input_layernorm",
        "Q bQ": Stored("layers.{}.attention.query_key_value", third=0, is_interleaved=True),
        "K bK": Stored("layers.{}.attention.query_key_value", third=1, is_interleaved=True),
        "V bV": Stored("layers.{}.attention.query_key_value", third=2, is_interleaved=True),
        "O bO": "layers.{}.attention.dense",
        "gain2 bias2": "layers.{}.post_attention_layernorm",
        "W1 b1": "layers.{}.mlp.dense_h_to_4h",
        "W2 b2": "layers.{}.mlp.dense_4h_to_h",
        "final_gain final_bias": "final_layer_norm",
    },
    landmark="final_layer_norm.weight",
    trunk=r"(embed_in|layers|final_layer_norm)\.",
    unused=r"layers\.\d+\.attention\.((masked_)?bias|rotary_emb\.inv_freq)",
    language=Head({"unembedding": "embed_out|lm_head"}),
    classifier=LAST_TOKEN_CLASSIFIER,
    is_tied=False,
    end_token=2,
)
