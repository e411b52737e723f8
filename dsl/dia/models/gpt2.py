"""GPT-2: causal attention, with a layer norm before each sublayer."""

from __future__ import annotations

import attrs
import numpy as np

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

param embedding : R^(vocabulary, d)
param position_embedding : R^(max_positions, d)
param Q, K, V : R^(L, H, r, d)
param bQ, bK, bV : R^(L, H, r)
param O : R^(L, d, H * r)
param W1 : R^(L, m, d)
param b1 : R^(L, m)
param W2 : R^(L, d, m)
param bO, b2, gain1, bias1, gain2, bias2 : R^(L, d)
param final_gain, final_bias : R^d

let eps = {epsilon!r}
let activation(z) = {activation}

# Adds the embedding of the token's position, s.
map start(μ, x, s) = x + position_embedding[s]

# Head h of layer l, before the mask.
map head(l: R, h: R)(μ, x) =
    let q = Q[l, h] @ x + bQ[l, h] in
    mean(V[l, h] @ y + bV[l, h] for y in μ softmax dot(q, K[l, h] @ y + bK[l, h]){scale})

# What attention adds to a token. In f ◇ g, g acts first.
map attention(l: R) : causal R^d ~> R^d =
    affine(O[l], bO[l]) ◇ concat(causal(head(l, h)) for h in 0..H) ◇ layernorm(gain1[l], bias1[l], eps)

# What the feed-forward network adds to a token.
map feedforward(l: R) : R^d -> R^d =
    mlp(W1[l], b1[l], W2[l], b2[l], activation) ◇ layernorm(gain2[l], bias2[l], eps)

# Layer l: two residual steps, which were trained with step = 1.
map block(l: R, step: R = 1) : causal R^d ~> R^d =
    residual(feedforward(l), step) ◇ residual(attention(l), step)

# The last layer norm.
map finish : R^d -> R^d = layernorm(final_gain, final_bias, eps)

# From token embeddings to final hidden states. The checker proves that no token sees a later one.
map main : causal R^d ~> R^d = finish ◇ stack(block(l) for l in 0..L) ◇ start
"""


@attrs.frozen
class GPT2:
    layers: int
    width: int
    heads: int
    hidden: int
    vocabulary: int
    positions: int
    epsilon: float
    activation: str
    scale: str
    is_tied: bool

    title = "GPT-2"
    trunk = r"(wte|wpe|h|ln_f)\."
    unused = r"h\.\d+\.attn\.(masked_)?bias"  # the mask, which older versions saved

    @staticmethod
    def of(config: Config) -> GPT2:
        config.require("is_causal", True, "GPT-2 is imported with its mask")
        width = config.size("n_embd", 768, alias="hidden_size")
        return GPT2(
            layers=config.size("n_layer", 12, alias="num_hidden_layers"),
            width=width,
            heads=config.heads("n_head", 12, width, alias="num_attention_heads"),
            hidden=config.size("n_inner", 4 * width),
            vocabulary=config.size("vocab_size", 50257),
            positions=config.size("n_positions", 1024, alias="max_position_embeddings"),
            epsilon=config.epsilon("layer_norm_epsilon", 1e-5),
            activation=ACTIVATIONS[config.choice("activation_function", "gelu_new", ACTIVATIONS)],
            scale=" / sqrt(r)" * config.flag("scale_attn_weights", True)
            + " / (l + 1)" * config.flag("scale_attn_by_inverse_layer_idx", False),
            is_tied=config.is_tied(),
        )

    def translated(self, tensors: Tensors) -> tuple[str, dict[str, Floats]]:
        tensors.enter("wpe.weight")
        if self.is_tied:
            tensors.tie("wte.weight", "lm_head.weight")
        d, m = self.width, self.hidden

        def vectors(name: str, size: int = d) -> Floats:
            return tensors.layers(f"h.{{}}.{name}", self.layers, size)

        def matrices(name: str, rows: int, columns: int) -> Floats:
            """GPT-2 keeps them transposed."""
            return np.ascontiguousarray(tensors.layers(f"h.{{}}.{name}", self.layers, columns, rows).swapaxes(1, 2))

        by_head = self.layers, 3, self.heads, d // self.heads
        projections = matrices("attn.c_attn.weight", 3 * d, d).reshape(*by_head, d)
        offsets = vectors("attn.c_attn.bias", 3 * d).reshape(by_head)
        return _SOURCE.format(**attrs.asdict(self)), {
            "embedding": tensors.take("wte.weight", self.vocabulary, d),
            "position_embedding": tensors.take("wpe.weight", self.positions, d),
            **{name: projections[:, part] for part, name in enumerate(("Q", "K", "V"))},
            **{name: offsets[:, part] for part, name in enumerate(("bQ", "bK", "bV"))},
            "O": matrices("attn.c_proj.weight", d, d),
            "bO": vectors("attn.c_proj.bias"),
            "W1": matrices("mlp.c_fc.weight", m, d),
            "b1": vectors("mlp.c_fc.bias", m),
            "W2": matrices("mlp.c_proj.weight", d, m),
            "b2": vectors("mlp.c_proj.bias"),
            "gain1": vectors("ln_1.weight"),
            "bias1": vectors("ln_1.bias"),
            "gain2": vectors("ln_2.weight"),
            "bias2": vectors("ln_2.bias"),
            "final_gain": tensors.take("ln_f.weight", d),
            "final_bias": tensors.take("ln_f.bias", d),
        }
