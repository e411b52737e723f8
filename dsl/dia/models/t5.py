"""T5: a causal decoder with a memory, which is the pushforward of the source through the encoder."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping

import attrs
import numpy as np

from dia.models.activations import ACTIVATIONS
from dia.models.config import Config
from dia.models.tensors import Tensors
from dia_runtime.errors import InputError
from dia_runtime.state import Floats

_FARTHEST = 2**14

_SIZES = """\
dim d = {width}  # width
dim H = {heads}  # heads
dim r = {head_width}  # width of a head
dim m = {hidden}  # width inside the feed-forward network
dim vocabulary = {vocabulary}
dim buckets = {buckets}  # of distances between tokens

param embedding : R^(vocabulary, d)

let eps = {epsilon!r}
let activation(z) = {activation}

# A head with a bias for each pair of positions: s is the query's, and t the token's. T5 doesn't scale its scores.
map head(Q, K, V, bias)(μ, x, s) = mean(V @ y for (y, t) in μ softmax dot(Q @ x, K @ y) + bias(s, t))
"""

# One half of the model. Its names begin with `{p}`.
_HALF = """
# The {half}.

dim {p}L = {layers}  # layers
param {p}Q, {p}K, {p}V : R^({p}L, H, r, d)
param {p}O : R^({p}L, d, H * r)
param {inward} : R^({p}L, m, d)
param {p}W2 : R^({p}L, d, m)
param {p}gain1, {p}gain2 : R^({p}L, d)
param {p}final_gain : R^d
param {p}position_bias : R^(H, buckets)

# The bucket of each distance up to {distance}: exact at first, then logarithmic. All layers share the biases.
let {p}bucket = [
{table}
]
let {p}bias(h)(s, t) =
    {p}position_bias[h, {p}bucket[min(abs(s - t), {distance})]{ahead}]

# What attention adds to a token. In f ◇ g, g acts first.
map {p}attention(l: R) : {causal}R^d ~> R^d =
    linear({p}O[l])
    ◇ concat({head} for h in 0..H)
    ◇ rmsnorm({p}gain1[l], eps)

# What the feed-forward network adds to a token.
map {p}feedforward(l: R) : R^d -> R^d =
    linear({p}W2[l]) ◇ (x => activation({p}W1[l] @ x){gate})
    ◇ rmsnorm({p}gain2[l], eps)

# The last norm.
map {p}finish : R^d -> R^d = rmsnorm({p}final_gain, eps)
"""

_ENCODER = """
# Layer l: two residual steps, which were trained with step = 1.
map {p}block(l: R, step: R = 1) : R^d ~> R^d =
    residual({p}feedforward(l), step) ◇ residual({p}attention(l), step)

# From token embeddings to final hidden states. Every token sees all the others.
map {name} : R^d ~> R^d = {p}finish ◇ stack({p}block(l) for l in 0..{p}L)
"""

_DECODER = """
# The decoder's context begins with this token, and its memory is the source's token embeddings.
let start_token = {start_token}
memory source : P(R^d)
let encoded = push(encoder, source)

param cross_Q, cross_K, cross_V : R^(L, H, r, d)
param cross_O : R^(L, d, H * r)
param cross_gain : R^(L, d)

# What attention to the encoded source adds to a token.
map cross_attention(l: R) : R^d -> R^d =
    cross(multihead(cross_Q[l], cross_K[l], cross_V[l], cross_O[l], scale=1), encoded) ◇ rmsnorm(cross_gain[l], eps)

# Layer l: three residual steps, which were trained with step = 1.
map block(l: R, step: R = 1) : causal R^d ~> R^d =
    residual(feedforward(l), step) ◇ residual(cross_attention(l), step) ◇ residual(attention(l), step)

# From token embeddings to final hidden states. The checker proves that no token sees a later one.
map main : causal R^d ~> R^d = finish ◇ stack(block(l) for l in 0..L)
"""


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


@attrs.frozen
class T5:
    encoder_layers: int
    decoder_layers: int
    width: int
    heads: int
    head_width: int
    hidden: int
    vocabulary: int
    buckets: int
    tables: Mapping[str, list[int]]
    start_token: int
    epsilon: float
    activation: str
    is_gated: bool
    is_tied: bool

    title = "T5"
    trunk = r"(shared|encoder|decoder)\."
    unused = r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight"

    @staticmethod
    def of(config: Config) -> T5:
        config.require("is_causal", None, "T5 is imported with an unmasked encoder and a causal decoder")
        activation, is_gated = _feedforward(config)
        layers = config.size("num_layers", 6, alias="num_hidden_layers")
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
        return T5(
            encoder_layers=layers,
            decoder_layers=config.size("num_decoder_layers", config.size("num_layers", 6)),
            width=config.size("d_model", 512, alias="hidden_size"),
            heads=config.size("num_heads", 8, alias="num_attention_heads"),
            head_width=config.size("d_kv", 64, alias="head_dim"),
            hidden=config.size("d_ff", 2048),
            vocabulary=vocabulary,
            buckets=buckets,
            tables={"encoder": encoder_table, "decoder": decoder_table},
            start_token=start_token,
            epsilon=config.epsilon("layer_norm_epsilon", 1e-6),
            activation=ACTIVATIONS[activation],
            is_gated=is_gated,
            is_tied=config.is_tied(),
        )

    def translated(self, tensors: Tensors) -> tuple[str, dict[str, Floats]]:
        tensors.enter("encoder.final_layer_norm.weight")
        has_decoder = "decoder.final_layer_norm.weight" in tensors
        prefix, name = ("encoder_", "encoder") if has_decoder else ("", "main")
        source = _SIZES.format(**attrs.asdict(self))
        source += self._source("encoder", prefix) + _ENCODER.format(p=prefix, name=name)
        weights = {"embedding": self._embedding(tensors)}
        weights |= {prefix + name: weight for name, weight in self._weights(tensors, "encoder").items()}
        if has_decoder:
            source += self._source("decoder", "") + _DECODER.format(start_token=self.start_token)
            weights |= self._weights(tensors, "decoder")
        return source, weights

    def _source(self, half: str, prefix: str) -> str:
        is_decoder, table = half == "decoder", ", ".join(map(str, self.tables[half]))
        head = f"head({prefix}Q[l, h], {prefix}K[l, h], {prefix}V[l, h], {prefix}bias(h))"
        return _HALF.format(
            p=prefix,
            half=half,
            layers=self.decoder_layers if is_decoder else self.encoder_layers,
            distance=len(self.tables[half]) - 1,
            table=textwrap.fill(table, 116, initial_indent="    ", subsequent_indent="    "),
            ahead="" if is_decoder else f" + (if t > s then {self.buckets // 2} else 0)",
            causal="causal " * is_decoder,
            head=f"causal({head})" if is_decoder else head,
            inward=f"{prefix}W1" + f", {prefix}W1_linear" * self.is_gated,
            gate=f" * ({prefix}W1_linear[l] @ x)" * self.is_gated,
        )

    def _embedding(self, tensors: Tensors) -> Floats:
        """A checkpoint may have it under any of its three names, or under that of the head."""
        spellings = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
        if self.is_tied and not any(name in tensors for name in spellings):
            tensors.tie(spellings[0], "lm_head.weight")
        first, *others = [name for name in spellings if name in tensors] or spellings[:1]
        embedding = tensors.take(first, self.vocabulary, self.width)
        for other in others:
            if not np.array_equal(embedding, tensors.take(other, self.vocabulary, self.width)):
                raise InputError(f"can't reproduce a model with two embeddings: {other} differs from {first}")
        return embedding

    def _weights(self, tensors: Tensors, half: str) -> dict[str, Floats]:
        d, m, inner = self.width, self.hidden, self.heads * self.head_width
        count, last = (self.decoder_layers, 2) if half == "decoder" else (self.encoder_layers, 1)

        def layers(name: str, *shape: int) -> Floats:
            return tensors.layers(f"{half}.block.{{}}.layer.{name}.weight", count, *shape)

        def attention(prefix: str, sublayer: str) -> dict[str, Floats]:
            return {prefix + "O": layers(f"{sublayer}.o", d, inner)} | {
                prefix + name: layers(f"{sublayer}.{name.lower()}", inner, d).reshape(count, self.heads, -1, d)
                for name in "QKV"
            }

        bias = f"{half}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        inward = {"W1": "wi_0", "W1_linear": "wi_1"} if self.is_gated else {"W1": "wi"}
        weights = {
            **attention("", "0.SelfAttention"),
            **{name: layers(f"{last}.DenseReluDense.{stored}", m, d) for name, stored in inward.items()},
            "W2": layers(f"{last}.DenseReluDense.wo", d, m),
            "gain1": layers("0.layer_norm", d),
            "gain2": layers(f"{last}.layer_norm", d),
            "final_gain": tensors.take(f"{half}.final_layer_norm.weight", d),
            "position_bias": tensors.take(bias, self.buckets, self.heads).T,
        }
        if half == "decoder":
            weights |= attention("cross_", "1.EncDecAttention") | {"cross_gain": layers("1.layer_norm", d)}
        return weights


def _feedforward(config: Config) -> tuple[str, bool]:
    """The activation's name, and whether it is a gate. Two keys that follow from the first may overrule it."""
    kind = config.entries.get("feed_forward_proj", "relu")
    if not isinstance(kind, str) or kind.removeprefix("gated-") not in ACTIVATIONS:
        raise config.refusal("feed_forward_proj", f"dia knows these, also after gated-: {', '.join(ACTIVATIONS)}")
    name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    return config.choice("dense_act_fn", name, ACTIVATIONS), config.flag("is_gated_act", kind.startswith("gated-"))
