"""BERT: unmasked attention, with a layer norm after each sublayer."""

from __future__ import annotations

import attrs

from dia.models.activations import ACTIVATIONS
from dia.models.config import Config
from dia.models.tensors import Tensors
from dia_runtime.state import Floats

_SOURCE = """\
dim L = {layers}  # layers
dim d = {width}  # width
dim H = {heads}  # heads
dim r = d / H  # width of a head
dim m = {hidden}  # width inside the feed-forward network
dim vocabulary = {vocabulary}
dim max_positions = {positions}
dim segments = {segments}

param embedding : R^(vocabulary, d)
param position_embedding : R^(max_positions, d)
param segment_embedding : R^(segments, d)
param first_gain, first_bias : R^d
param Q, K, V : R^(L, H, r, d)
param bQ, bK, bV : R^(L, H, r)
param O : R^(L, d, H * r)
param W1 : R^(L, m, d)
param b1 : R^(L, m)
param W2 : R^(L, d, m)
param bO, b2, gain1, bias1, gain2, bias2 : R^(L, d)

let eps = {epsilon!r}
let activation(z) = {activation}

# Adds the embeddings of the first segment and of the token's position, s.
map start(μ, x, s) = layernorm(first_gain, first_bias, eps)(x + segment_embedding[0] + position_embedding[s])

# Head h of layer l.
map head(l: R, h: R)(μ, x) =
    let q = Q[l, h] @ x + bQ[l, h] in
    mean(V[l, h] @ y + bV[l, h] for y in μ softmax dot(q, K[l, h] @ y + bK[l, h]) / sqrt(r))

# What attention adds to a token. In f ◇ g, g acts first.
map attention(l: R) : {causal}R^d ~> R^d = affine(O[l], bO[l]) ◇ concat({head} for h in 0..H)

# What the feed-forward network adds to a token.
map feedforward(l: R) : R^d -> R^d = mlp(W1[l], b1[l], W2[l], b2[l], activation)

# Layer l: two residual steps, which were trained with step = 1, and a layer norm after each.
map block(l: R, step: R = 1) : {causal}R^d ~> R^d =
    layernorm(gain2[l], bias2[l], eps) ◇ residual(feedforward(l), step)
    ◇ layernorm(gain1[l], bias1[l], eps) ◇ residual(attention(l), step)

# From token embeddings to final hidden states. {claim}
map main : {causal}R^d ~> R^d = stack(block(l) for l in 0..L) ◇ start
"""

_UNMASKED = {"causal": "", "head": "head(l, h)", "claim": "Every token sees all the others."}
_MASKED = {
    "causal": "causal ",
    "head": "causal(head(l, h))",
    "claim": "The checker proves that no token sees a later one.",
}


@attrs.frozen
class BERT:
    layers: int
    width: int
    heads: int
    hidden: int
    vocabulary: int
    positions: int
    segments: int
    epsilon: float
    activation: str
    is_decoder: bool
    is_tied: bool

    title = "BERT"
    trunk = r"(embeddings|encoder)\."
    unused = r"embeddings\.(position|token_type)_ids"

    @staticmethod
    def of(config: Config) -> BERT:
        is_decoder, width = config.flag("is_decoder", False), config.size("hidden_size", 768)
        config.require("is_causal", is_decoder, "it contradicts is_decoder")
        config.require("position_embedding_type", "absolute", "BERT is imported with absolute positions")
        return BERT(
            layers=config.size("num_hidden_layers", 12),
            width=width,
            heads=config.heads("num_attention_heads", 12, width),
            hidden=config.size("intermediate_size", 3072),
            vocabulary=config.size("vocab_size", 30522),
            positions=config.size("max_position_embeddings", 512),
            segments=config.size("type_vocab_size", 2),
            epsilon=config.epsilon("layer_norm_eps", 1e-12),
            activation=ACTIVATIONS[config.choice("hidden_act", "gelu", ACTIVATIONS)],
            is_decoder=is_decoder,
            is_tied=config.is_tied(),
        )

    def translated(self, tensors: Tensors) -> tuple[str, dict[str, Floats]]:
        tensors.enter("embeddings.position_embeddings.weight")
        if self.is_tied:
            tensors.tie("embeddings.word_embeddings.weight", "cls.predictions.decoder.weight")
        d, m = self.width, self.hidden

        def layers(name: str, *shape: int) -> Floats:
            return tensors.layers(f"encoder.layer.{{}}.{name}", self.layers, *shape)

        weights = {
            "embedding": tensors.take("embeddings.word_embeddings.weight", self.vocabulary, d),
            "position_embedding": tensors.take("embeddings.position_embeddings.weight", self.positions, d),
            "segment_embedding": tensors.take("embeddings.token_type_embeddings.weight", self.segments, d),
            "first_gain": tensors.take("embeddings.LayerNorm.weight", d),
            "first_bias": tensors.take("embeddings.LayerNorm.bias", d),
            "O": layers("attention.output.dense.weight", d, d),
            "bO": layers("attention.output.dense.bias", d),
            "W1": layers("intermediate.dense.weight", m, d),
            "b1": layers("intermediate.dense.bias", m),
            "W2": layers("output.dense.weight", d, m),
            "b2": layers("output.dense.bias", d),
            "gain1": layers("attention.output.LayerNorm.weight", d),
            "bias1": layers("attention.output.LayerNorm.bias", d),
            "gain2": layers("output.LayerNorm.weight", d),
            "bias2": layers("output.LayerNorm.bias", d),
        }
        for name, part in ("Q", "query"), ("K", "key"), ("V", "value"):
            weights[name] = layers(f"attention.self.{part}.weight", d, d).reshape(self.layers, self.heads, -1, d)
            weights[f"b{name}"] = layers(f"attention.self.{part}.bias", d).reshape(self.layers, self.heads, -1)
        return _SOURCE.format(**attrs.asdict(self), **(_MASKED if self.is_decoder else _UNMASKED)), weights
