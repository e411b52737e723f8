"""GPT-2: causal attention, with a layer norm before each sublayer."""

from __future__ import annotations

from dia.models.config import Config
from dia.models.family import LAST_TOKEN_CLASSIFIER, Family, Fields, Head, Stored


def _fields(config: Config) -> Fields:
    width = config.size("n_embd", 768, alias="hidden_size")
    return {
        "is_causal": config.mask(is_causal=True),
        "layers": config.size("n_layer", 12, alias="num_hidden_layers"),
        "width": width,
        "heads": config.divisor("n_head", 12, width, "the width", alias="num_attention_heads"),
        "hidden": config.size("n_inner", 4 * width),
        "vocabulary": config.size("vocab_size", 50257),
        "positions": config.size("n_positions", 1024, alias="max_position_embeddings"),
        "epsilon": config.number("layer_norm_epsilon", 1e-5),
        "activation": config.activation("activation_function", "gelu_new"),
        "is_scaled": config.flag("scale_attn_weights", True),
        "is_scaled_by_layer": config.flag("scale_attn_by_inverse_layer_idx", False),
    }


GPT2 = Family(
    title="GPT-2",
    template="gpt2",
    fields=_fields,
    tensors={
        "embedding": "wte",
        "position_embedding": "wpe",
        "gain1 bias1": "h.{}.ln_1",
        "Q bQ": Stored("h.{}.attn.c_attn", is_transposed=True, third=0),
        "K bK": Stored("h.{}.attn.c_attn", is_transposed=True, third=1),
        "V bV": Stored("h.{}.attn.c_attn", is_transposed=True, third=2),
        "O bO": Stored("h.{}.attn.c_proj", is_transposed=True),
        "gain2 bias2": "h.{}.ln_2",
        "W1 b1": Stored("h.{}.mlp.c_fc", is_transposed=True),
        "W2 b2": Stored("h.{}.mlp.c_proj", is_transposed=True),
        "final_gain final_bias": "ln_f",
    },
    landmark="wpe.weight",
    trunk=r"(wte|wpe|h|ln_f)\.",
    unused=r"h\.\d+\.attn\.(masked_)?bias",  # the mask, which older versions saved
    language=Head({"unembedding": "lm_head"}),
    classifier=LAST_TOKEN_CLASSIFIER,
    end_token=50256,
)
