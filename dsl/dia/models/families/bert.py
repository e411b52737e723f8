"""BERT, RoBERTa and DistilBERT: unmasked attention, with a layer norm after each sublayer."""

from __future__ import annotations

import attrs

from dia.models.config import Config
from dia.models.family import Family, Fields, Head


def _bert(config: Config, vocabulary: int = 30522) -> Fields:
    width = config.size("hidden_size", 768)
    config.require("position_embedding_type", "absolute", "dia has this family with absolute positions")
    return {
        "is_causal": config.mask(is_causal=config.flag("is_decoder", False)),
        "layers": config.size("num_hidden_layers", 12),
        "width": width,
        "heads": config.divisor("num_attention_heads", 12, width, "the width"),
        "hidden": config.size("intermediate_size", 3072),
        "vocabulary": config.size("vocab_size", vocabulary),
        "positions": config.size("max_position_embeddings", 512),
        "offset": 0,
        "segments": config.size("type_vocab_size", 2),
        "epsilon": config.number("layer_norm_eps", 1e-12),
        "activation": config.activation("hidden_act", "gelu"),
    }


def _roberta(config: Config) -> Fields:
    fields, offset = _bert(config, vocabulary=50265), config.size("pad_token_id", 1, least=0) + 1
    if offset >= fields["positions"]:
        raise config.refusal("pad_token_id", f"positions start after it, and there are {fields['positions']}")
    return fields | {"offset": offset}


def _distilbert(config: Config) -> Fields:
    width = config.size("dim", 768, alias="hidden_size")
    config.require("is_decoder", False, "DistilBERT has no mask")
    return {
        "is_causal": config.mask(is_causal=False),
        "layers": config.size("n_layers", 6, alias="num_hidden_layers"),
        "width": width,
        "heads": config.divisor("n_heads", 12, width, "the width", alias="num_attention_heads"),
        "hidden": config.size("hidden_dim", 3072),
        "vocabulary": config.size("vocab_size", 30522),
        "positions": config.size("max_position_embeddings", 512),
        "offset": 0,
        "segments": 0,
        "epsilon": 1e-12,
        "activation": config.activation("activation", "gelu"),
    }


_EMBEDDINGS = {
    "embedding": "embeddings.word_embeddings",
    "position_embedding": "embeddings.position_embeddings",
    "segment_embedding": "embeddings.token_type_embeddings",
    "first_gain first_bias": "embeddings.LayerNorm",
}

BERT = Family(
    title="BERT",
    template="bert",
    fields=_bert,
    tensors={
        **_EMBEDDINGS,
        "Q bQ": "encoder.layer.{}.attention.self.query",
        "K bK": "encoder.layer.{}.attention.self.key",
        "V bV": "encoder.layer.{}.attention.self.value",
        "O bO": "encoder.layer.{}.attention.output.dense",
        "gain1 bias1": "encoder.layer.{}.attention.output.LayerNorm",
        "W1 b1": "encoder.layer.{}.intermediate.dense",
        "W2 b2": "encoder.layer.{}.output.dense",
        "gain2 bias2": "encoder.layer.{}.output.LayerNorm",
    },
    landmark="embeddings.position_embeddings.weight",
    trunk=r"(embeddings|encoder)\.",
    unused=r"embeddings\.(position|token_type)_ids",
    language=Head(
        {
            "dense dense_bias": "cls.predictions.transform.dense",
            "last_gain last_bias": "cls.predictions.transform.LayerNorm",
            "unembedding unembedding_bias": "cls.predictions.decoder|cls.predictions",
        },
        dense="activation",
    ),
    classifier=Head({"dense dense_bias": "pooler.dense", "classifier classifier_bias": "classifier"}, "tanh", "first"),
)

ROBERTA = attrs.evolve(
    BERT,
    title="RoBERTa",
    fields=_roberta,
    language=Head(
        {
            "dense dense_bias": "lm_head.dense",
            "last_gain last_bias": "lm_head.layer_norm",
            "unembedding unembedding_bias": "lm_head.decoder|lm_head",
        },
        dense="gelu",
    ),
    classifier=Head(
        {"dense dense_bias": "classifier.dense", "classifier classifier_bias": "classifier.out_proj"}, "tanh", "first"
    ),
    end_token=2,
)

DISTILBERT = attrs.evolve(
    BERT,
    title="DistilBERT",
    fields=_distilbert,
    tensors={
        **_EMBEDDINGS,
        "Q bQ": "transformer.layer.{}.attention.q_lin",
        "K bK": "transformer.layer.{}.attention.k_lin",
        "V bV": "transformer.layer.{}.attention.v_lin",
        "O bO": "transformer.layer.{}.attention.out_lin",
        "gain1 bias1": "transformer.layer.{}.sa_layer_norm",
        "W1 b1": "transformer.layer.{}.ffn.lin1",
        "W2 b2": "transformer.layer.{}.ffn.lin2",
        "gain2 bias2": "transformer.layer.{}.output_layer_norm",
    },
    trunk=r"(embeddings|transformer)\.",
    language=Head(
        {
            "dense dense_bias": "vocab_transform",
            "last_gain last_bias": "vocab_layer_norm",
            "unembedding unembedding_bias": "vocab_projector",
        },
        dense="activation",
    ),
    classifier=Head(
        {"dense dense_bias": "pre_classifier", "classifier classifier_bias": "classifier"}, "relu", "first"
    ),
)
