"""Each family and each head against transformers, on small random checkpoints with every setting varied."""

import json

import numpy as np
import pytest
import torch
import transformers
from checkpoints import WORDS, assert_close, assert_same_layers, change_json, imported, redrawn, their_layers

import dia
from dia.cli import main

# No padding, and no end but the last token of the source, where T5's classifier looks for it.
NUMBERS = np.random.default_rng(0).integers(3, len(WORDS), size=37).tolist()
SOURCE = [*np.random.default_rng(1).integers(3, len(WORDS), size=28).tolist(), 1]
NAMES = {"head", "attention", "neurons", "feedforward", "block", "start", "finish", "main"}

# Over 37 positions, these slow some pairs wholly, some partly and some not at all.
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 3.0, "original_max_position_embeddings": 16}
OLDER = {"rope_parameters": ...}
WINDOW = {"use_sliding_window": True, "sliding_window": 5}


def case(class_name, then=None, **settings):
    """`then` changes config.json once it is saved, to what older releases of transformers wrote."""
    return pytest.param(class_name, settings, then or {}, id="-".join([class_name, *settings, *(then or ())][:4]))


CASES = [
    case("GPT2LMHeadModel", n_head=3),
    case("GPT2LMHeadModel", tie_word_embeddings=False, n_inner=7, scale_attn_weights=False, layer_norm_epsilon=0.3),
    case("GPT2ForTokenClassification", scale_attn_by_inverse_layer_idx=True, activation_function="relu", num_labels=3),
    case("BertForMaskedLM", hidden_act="silu"),
    case("BertLMHeadModel", is_decoder=True, tie_word_embeddings=False, layer_norm_eps=0.3),
    case("BertForSequenceClassification", num_labels=3),
    case("RobertaForMaskedLM", pad_token_id=2, max_position_embeddings=40, hidden_act="relu"),
    case("RobertaForSequenceClassification", type_vocab_size=1, layer_norm_eps=0.3),
    case("DistilBertForMaskedLM", activation="relu", n_heads=3, sinusoidal_pos_embds=True),
    case("DistilBertForSequenceClassification", n_layers=3, num_labels=1),
    case("DistilBertForQuestionAnswering"),
    case("T5ForConditionalGeneration", relative_attention_num_buckets=10, relative_attention_max_distance=20),
    case(
        "T5ForConditionalGeneration",
        {"tie_word_embeddings": False, "scale_decoder_outputs": ...},
        feed_forward_proj="gated-gelu",
        num_decoder_layers=3,
        num_heads=1,
        layer_norm_epsilon=0.3,
    ),
    case("T5ForSequenceClassification"),
    case(
        "LlamaForCausalLM",
        OLDER | {"rope_theta": 30.0, "partial_rotary_factor": 0.5},
        num_attention_heads=6,
        head_dim=4,
        attention_bias=True,
        hidden_act="gelu",
    ),
    case(
        "LlamaForCausalLM",
        OLDER | {"rope_theta": 50.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
        head_dim=12,
        mlp_bias=True,
        tie_word_embeddings=True,
        rms_norm_eps=0.3,
    ),
    case("LlamaForSequenceClassification", OLDER | {"rope_scaling": {"type": "linear", "factor": 4.0}}),
    case("MistralForCausalLM", sliding_window=5, num_key_value_heads=1, head_dim=8, rope_parameters=YARN),
    case("MistralForTokenClassification", sliding_window=None),
    case("Qwen2ForCausalLM", {"sliding_window": 5, "max_window_layers": 0, "layer_types": ...}, num_key_value_heads=1),
    case("Qwen2ForCausalLM", {"layer_types": ...}, max_window_layers=1, tie_word_embeddings=True, **WINDOW),
    case(
        "Qwen3ForCausalLM",
        layer_types=["sliding_attention", "full_attention"],
        attention_bias=True,
        head_dim=12,
        rope_parameters=YARN | {"beta_fast": 2, "beta_slow": 0.3, "truncate": False, "mscale": 2, "mscale_all_dim": 1},
        **WINDOW,
    ),
    case("Qwen3ForCausalLM", {"head_dim": ...}, rms_norm_eps=0.3, rope_parameters=YARN | {"attention_factor": 0.7}),
    case("GPTNeoXForCausalLM", OLDER | {"partial_rotary_factor": 1.0}, layer_norm_eps=0.3),
    case(
        "GPTNeoXForCausalLM",
        OLDER | {"rotary_pct": 0.5, "rotary_emb_base": 30},
        use_parallel_residual=False,
        attention_bias=False,
        tie_word_embeddings=True,
    ),
    case(
        "GPTNeoXForSequenceClassification",
        rope_parameters={"rope_type": "linear", "factor": 2.0, "rope_theta": 30.0, "partial_rotary_factor": 1.0},
        hidden_act="relu",
    ),
]


def their_logits(peer, numbers, source):
    inputs = {"input_ids": source, "decoder_input_ids": numbers} if source else {"input_ids": numbers}
    with torch.no_grad():
        outputs = peer(**{name: torch.tensor([ids]) for name, ids in inputs.items()})
    scores = torch.stack([outputs.start_logits, outputs.end_logits], -1) if "end_logits" in outputs else outputs.logits
    return scores[0].numpy()


@pytest.mark.parametrize(("class_name", "settings", "then"), CASES)
def test_every_layer_and_the_logits_are_those_of_transformers(class_name, settings, then, tmp_path):
    original = redrawn(class_name, **settings)
    if then.get("tie_word_embeddings") is False:  # as in Flan-T5
        original.lm_head.weight = torch.nn.Parameter(original.lm_head.weight.flip(0))
    original.save_pretrained(tmp_path)
    change_json(tmp_path / "config.json", **then)
    model, peer = imported(tmp_path), getattr(transformers, class_name).from_pretrained(tmp_path)
    assert {*model.keys()} >= NAMES
    assert main(["fmt", "--check", str(tmp_path / "imported/model.dia")]) == 0

    is_t5, is_of_text = class_name.startswith("T5"), "Sequence" in class_name
    numbers, source = (NUMBERS[: len(SOURCE)], SOURCE) if is_t5 else (NUMBERS, None)
    memory = {"source": model.embed(source)} if is_t5 else None
    state = dia.State(model.embed(numbers), memory=memory)
    layers = their_layers(peer.base_model, numbers, source)
    assert_same_layers(model.main.using(backend="numpy"), state, layers, 2e-5)
    logits = model["logits"].using(backend="numpy").lift(state).context.points
    assert_close(logits[-1] if is_of_text else logits, their_logits(peer, numbers, source), 2e-5)


@pytest.mark.parametrize(
    ("class_name", "type"),
    [
        ("Qwen2Model", "causal R^12 ~> R^12"),
        ("RobertaModel", "R^12 ~> R^12 with position"),
        ("T5Model", "causal R^12 ~> R^12 with source"),
    ],
)
def test_the_type_says_what_a_model_reads(class_name, type, tmp_path):
    redrawn(class_name).save_pretrained(tmp_path)
    model = imported(tmp_path)
    assert str(model.main.type) == type
    assert ("unembed" in model) == ({"encoder_head", "cross_head"} <= {*model.keys()}) == (class_name == "T5Model")


def test_the_window_of_mistral_has_its_default(tmp_path):
    redrawn("MistralModel").save_pretrained(tmp_path)
    change_json(tmp_path / "config.json", sliding_window=...)
    assert imported(tmp_path)["window"] == transformers.MistralConfig().sliding_window


def test_roberta_refuses_the_tokens_that_have_no_position(tmp_path):
    redrawn("RobertaModel", pad_token_id=1, max_position_embeddings=10).save_pretrained(tmp_path)
    model = imported(tmp_path)
    assert len(model.embed([5] * 8).points) == 8
    with pytest.raises(dia.InputError, match="has 9 tokens, and the model has 8 positions"):
        model.embed([5] * 9)
    with pytest.raises(dia.InputError, match="token 1, which is padding"):
        model.embed([5, 1, 5])


def test_a_label_stays_in_its_comment(tmp_path):
    labels = {0: "bad\nmap unembed = id", 1: "{{ 1 }}\u2028good"}
    redrawn("BertForTokenClassification", id2label=labels).save_pretrained(tmp_path)
    assert str(imported(tmp_path)["unembed"].type) == "R^12 -> R^2"
    source = (tmp_path / "imported/model.dia").read_text(encoding="utf-8")
    assert all(f"{number}: {label!r}\n" in source for number, label in labels.items())


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, 'rope_parameters.rope_type = "dynamic"'),
        ("llama", {"rope_scaling": {"type": "longrope"}}, 'rope_scaling.type = "longrope"'),
        ("llama", {"rope_scaling": {"rope_type": "proportional"}}, 'rope_type = "proportional"'),
        ("llama", {"rope_scaling": {"type": "linear"}}, "rope_scaling.factor = null"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}, "partial_rotary_factor": 0.5}, "partial_rotary"),
        ("llama", {"rope_theta": "1\nlet a = 1"}, "rope_theta"),
        ("llama", {"is_causal": False}, "is_causal = false"),
        ("llama", {"num_key_value_heads": 5}, "num_key_value_heads = 5"),
        ("mistral", {"head_dim": 7}, "head_dim = 7"),
        ("mistral", {"sliding_window": 0}, "sliding_window = 0"),
        ("qwen2", {"num_hidden_layers": 1, "layer_types": ["sliding_attention"]}, "layer_types"),
        ("qwen3", {"num_hidden_layers": 1, "layer_types": ["chunked_attention"]}, "layer_types"),
        ("qwen3", {"rope_parameters": {"full_attention": {"rope_theta": 10}}}, "rope_parameters"),
        ("gpt_neox", {"rotary_pct": 0}, "rotary_pct = 0"),
        ("roberta", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("distilbert", {"n_heads": 5}, "n_heads = 5"),
    ],
)
def test_a_setting_that_cannot_be_reproduced_is_refused_by_name(family, settings, named, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family, **settings}))
    with pytest.raises(dia.InputError, match="can't reproduce a model with") as caught:
        imported(tmp_path)
    assert named in caught.value.message
