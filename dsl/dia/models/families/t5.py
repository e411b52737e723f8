"""T5: a causal decoder with a memory, which is the pushforward of the source through the encoder."""

from __future__ import annotations

import math

import attrs
import numpy as np

from dia.models.activations import ACTIVATIONS
from dia.models.config import Config
from dia.models.family import Family, Fields, Head, Stored, Table
from dia_runtime.arrays import Floats

_FARTHEST = 2**14


def buckets_of_distances(count: int, farthest: int) -> list[int] | None:
    """Rounded to float32 at each step, as in training: that decides where a distance on a boundary falls.

    None if the last digit of a logarithm decides it, since libraries round that up or down, but for powers of 2.
    """
    exact, single = count // 2, np.float32
    ratios = np.arange(exact, farthest + 1, dtype=single) / single(exact)
    logarithms = np.log(ratios, dtype=np.float64)
    nearest = logarithms.astype(single)
    other = np.nextafter(nearest, np.where(logarithms > nearest, single(np.inf), single(0)))

    def buckets(rounded: Floats) -> list[int]:
        far = exact + (rounded / single(math.log(farthest / exact)) * single(count - exact)).astype(int)
        return [*range(exact), *np.minimum(far, count - 1).tolist()]

    is_certain = buckets(nearest) == buckets(np.where(np.frexp(ratios)[0] == 0.5, nearest, other))
    return buckets(nearest) if is_certain else None


def _feedforward(config: Config) -> tuple[str, bool]:
    """The activation, and whether it is a gate. Two keys that follow from the first may overrule it."""
    kind = config.entries.get("feed_forward_proj", "relu")
    if not isinstance(kind, str) or kind.removeprefix("gated-") not in ACTIVATIONS:
        raise config.refusal("feed_forward_proj", f"dia knows these, also after gated-: {', '.join(ACTIVATIONS)}")
    name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    return config.activation("dense_act_fn", name), config.flag("is_gated_act", kind.startswith("gated-"))


def _fields(config: Config) -> Fields:
    config.require("is_causal", None, "T5 is imported with an unmasked encoder and a causal decoder")
    activation, is_gated = _feedforward(config)
    buckets = config.size("relative_attention_num_buckets", 32, least=4)
    distance = config.size("relative_attention_max_distance", 128, least=buckets // 2 + 1)
    if distance > _FARTHEST:
        raise config.refusal("relative_attention_max_distance", f"the limit is {_FARTHEST:,}")
    # The encoder keeps half of its buckets for the tokens ahead.
    encoder_table, decoder_table = (buckets_of_distances(count, distance) for count in (buckets // 2, buckets))
    if encoder_table is None or decoder_table is None:
        reason = f"with {buckets} buckets, the bucket of some distance depends on how a processor rounds"
        raise config.refusal("relative_attention_max_distance", reason)
    vocabulary, start_token = config.size("vocab_size", 32128), config.size("decoder_start_token_id", 0, least=0)
    if start_token >= vocabulary:
        raise config.refusal("decoder_start_token_id", f"the vocabulary has {vocabulary} tokens")
    return {
        "encoder_layers": config.size("num_layers", 6, alias="num_hidden_layers"),
        "decoder_layers": config.size("num_decoder_layers", config.size("num_layers", 6)),
        "width": config.size("d_model", 512, alias="hidden_size"),
        "heads": config.size("num_heads", 8, alias="num_attention_heads"),
        "head_width": config.size("d_kv", 64, alias="head_dim"),
        "hidden": config.size("d_ff", 2048),
        "vocabulary": vocabulary,
        "buckets": buckets,
        "distance": distance,
        "encoder_table": encoder_table,
        "decoder_table": decoder_table,
        "start_token": start_token,
        "epsilon": config.number("layer_norm_epsilon", 1e-6),
        "activation": activation,
        "is_gated": is_gated,
        "scales_outputs": config.flag("scale_decoder_outputs", config.entries.get("tie_word_embeddings") is not False),
    }


def _half(half: str, prefix: str) -> Table:
    attention, feedforward = (f"{half}.block.{{}}.layer.{place}" for place in (0, 1 + (half == "decoder")))
    table: Table = {
        "gain1": f"{attention}.layer_norm",
        **{name: f"{attention}.SelfAttention.{name.lower()}" for name in "QKVO"},
        "position_bias": Stored(f"{attention.format(0)}.SelfAttention.relative_attention_bias", is_transposed=True),
        "gain2": f"{feedforward}.layer_norm",
        "W1": f"{feedforward}.DenseReluDense.wi|{feedforward}.DenseReluDense.wi_0",
        "W1_linear": f"{feedforward}.DenseReluDense.wi_1",
        "W2": f"{feedforward}.DenseReluDense.wo",
        "final_gain": f"{half}.final_layer_norm",
    }
    return {prefix + name: stored for name, stored in table.items()}


_EMBEDDING = {"embedding": "shared|encoder.embed_tokens|decoder.embed_tokens"}

T5_ENCODER = Family(
    title="T5",
    template="t5",
    fields=lambda config: _fields(config) | {"has_decoder": False, "is_causal": False},
    tensors={**_EMBEDDING, **_half("encoder", "")},
    landmark="encoder.final_layer_norm.weight",
    trunk=r"(shared|encoder|decoder)\.",
    unused=r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight",
    language=None,
    classifier=None,
)

T5 = attrs.evolve(
    T5_ENCODER,
    fields=lambda config: _fields(config) | {"has_decoder": True, "is_causal": True},
    tensors={
        **_EMBEDDING,
        **_half("encoder", "encoder_"),
        **_half("decoder", ""),
        "cross_gain": "decoder.block.{}.layer.1.layer_norm",
        **{f"cross_{name}": f"decoder.block.{{}}.layer.1.EncDecAttention.{name.lower()}" for name in "QKVO"},
    },
    language=Head({"unembedding": "lm_head"}),
    classifier=Head(
        {"dense dense_bias": "classification_head.dense", "classifier classifier_bias": "classification_head.out_proj"},
        "tanh",
        "last",
    ),
    encoder=("decoder.final_layer_norm.weight", T5_ENCODER),
    end_token=1,
)
