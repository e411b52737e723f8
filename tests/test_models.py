"""Imported models against transformers, on small random configurations. Nothing is downloaded."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from transformers.activations import ACT2FN
from transformers.models.t5.modeling_t5 import T5Attention

import dia
from checkpoints import WORDS, assert_close, assert_same_layers, change_json, redrawn, saved, their_layers
from dia.models.activations import ACTIVATIONS
from dia.models.t5 import buckets_of_distances

NUMBERS = np.random.default_rng(0).integers(len(WORDS), size=37).tolist()
SOURCE = np.random.default_rng(1).integers(len(WORDS), size=29).tolist()
SHORT_REACH = {"relative_attention_num_buckets": 10, "relative_attention_max_distance": 20}


def imported(checkpoint):
    dia.import_model(checkpoint, checkpoint / "imported")
    return dia.load_pretrained(checkpoint / "imported")


def assert_reproduced(checkpoint, peer=None, backend="numpy", dtype=torch.float32, tolerance=2e-5):
    model = imported(checkpoint)
    peer = peer or transformers.AutoModel.from_pretrained(checkpoint, dtype=dtype)
    table = peer.get_input_embeddings().weight.detach().numpy()
    np.testing.assert_array_equal(model["embedding"], table)
    source = SOURCE if hasattr(peer, "decoder") else None
    state = dia.State(table[NUMBERS], memory={"source": table[source]} if source else None)
    assert_same_layers(model.main.using(backend=backend), state, their_layers(peer, NUMBERS, source), tolerance)
    return model


@pytest.mark.parametrize(
    ("class_name", "settings", "type"),
    [
        ("GPT2LMHeadModel", {}, "causal R^12 ~> R^12"),
        ("GPT2Model", {"n_inner": 7, "scale_attn_by_inverse_layer_idx": True, "n_layer": 3}, "causal R^12 ~> R^12"),
        ("GPT2ForTokenClassification", {"scale_attn_weights": False, "layer_norm_epsilon": 0.3}, "causal R^12 ~> R^12"),
        ("BertForPreTraining", {}, "R^12 ~> R^12 with position"),
        ("BertModel", {"is_decoder": True, "hidden_act": "relu", "layer_norm_eps": 0.3}, "causal R^12 ~> R^12"),
        ("T5ForConditionalGeneration", SHORT_REACH, "causal R^12 ~> R^12 with source"),
        (
            "T5Model",
            {"feed_forward_proj": "gated-gelu", "num_decoder_layers": 3, "layer_norm_epsilon": 0.3},
            "causal R^12 ~> R^12 with source",
        ),
    ],
)
def test_every_layer_agrees_with_transformers(class_name, settings, type, tmp_path):
    assert str(assert_reproduced(saved(tmp_path, class_name, **settings)).main.type) == type


@pytest.mark.parametrize(
    ("class_name", "settings"),
    [("GPT2Model", {"n_embd": 136, "n_head": 2}), ("T5Model", {"num_heads": 1, "num_layers": 1, **SHORT_REACH})],
)
def test_native_kernels_agree_too(class_name, settings, tmp_path):
    assert_reproduced(saved(tmp_path, class_name, **settings), backend="native", tolerance=1e-4)


def test_an_encoder_of_t5_by_itself_is_main(tmp_path):
    checkpoint = saved(tmp_path, "T5EncoderModel", feed_forward_proj="gated-silu", **SHORT_REACH)
    model = assert_reproduced(checkpoint, transformers.T5EncoderModel.from_pretrained(checkpoint).encoder)
    assert model.tokens("the cat") == ["the", "cat", "</s>"]


@pytest.mark.parametrize(("stored", "run"), [("bfloat16", "float32"), ("float16", "float32"), ("float64", "float64")])
def test_shards_in_any_precision(stored, run, tmp_path):
    redrawn("GPT2LMHeadModel").to(getattr(torch, stored)).save_pretrained(tmp_path, max_shard_size="3KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_reproduced(tmp_path, dtype=getattr(torch, run), tolerance=1e-12 if run == "float64" else 2e-5)


def test_a_checkpoint_as_older_versions_saved_it(tmp_path):
    peer = transformers.AutoModel.from_pretrained(saved(tmp_path, "BertForMaskedLM"))
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(tmp_path / "model.safetensors").items()
    }
    (tmp_path / "model.safetensors").unlink()  # the peer may have mapped it
    save_file(tensors | {"bert.embeddings.position_ids": np.arange(48)[None]}, tmp_path / "model.safetensors")
    change_json(tmp_path / "config.json", position_embedding_type="absolute", pruned_heads={})
    assert_reproduced(tmp_path, peer)


@pytest.mark.parametrize(
    ("class_name", "entries"),
    [("GPT2Model", {"num_attention_heads": 2}), ("T5Model", {"dense_act_fn": "tanh"})],
)
def test_a_key_that_overrules_another_does_so_here_too(class_name, entries, tmp_path):
    change_json(saved(tmp_path, class_name) / "config.json", **entries)
    assert_reproduced(tmp_path)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_that_of_transformers(name):
    z = np.array([-800, -12, -3.5, -1, -0.1, 0, 0.3, 2, 5, 8, 12, 800], float)
    np.testing.assert_allclose(dia.expr(ACTIVATIONS[name], z=z), ACT2FN[name](torch.tensor(z)), rtol=1e-12, atol=1e-14)


def test_distances_fall_into_the_buckets_of_transformers():
    for count in [*range(2, 40), 64, 128, 256]:
        for farthest in {count, 20, 27, 64, 81, 100, 128, 256, 512, 1000, 1024, 4096} - {*range(count // 2 + 1)}:
            distances = torch.arange(farthest + 50)
            theirs = T5Attention._relative_position_bucket(-distances, False, count, farthest).tolist()
            ours = buckets_of_distances(count, farthest)
            if ours is None:
                assert farthest not in (64, 128, 256, 512, 1024, 4096) or count not in (8, 16, 32, 64, 128)
            else:
                assert ours + ours[-1:] * 49 == theirs, (count, farthest)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    checkpoint = saved(tmp_path_factory.mktemp("gpt2"), "GPT2Model")
    return imported(checkpoint), transformers.AutoModel.from_pretrained(checkpoint), checkpoint


def test_a_block_is_one_layer(gpt2):
    model, peer, _ = gpt2
    layers = their_layers(peer, NUMBERS)
    assert_close(model["block"](1).push(layers[1]).points, layers[2], 2e-5)


def test_a_file_that_imports_the_model_can_edit_it(gpt2, tmp_path):
    _, _, checkpoint = gpt2
    (checkpoint / "edited.dia").write_text(
        'import "imported/model.dia"\nmap main = finish ◇ block(1, step=0.5) ◇ block(0)^2 ◇ start', encoding="utf-8"
    )
    peer = transformers.AutoModel.from_pretrained(checkpoint).requires_grad_(False)
    for weight in [*peer.h[1].attn.c_proj.parameters(), *peer.h[1].mlp.c_proj.parameters()]:
        weight /= 2
    peer.h.insert(0, peer.h[0])
    edited = dia.load_pretrained(checkpoint / "edited.dia")
    theirs = peer(torch.tensor([[6, 7, 8]]), use_cache=False).last_hidden_state[0].numpy()
    assert_close(edited.main.push(edited.embed("the cat sat")).points, theirs, 2e-5)


def test_a_query_is_not_the_next_token(gpt2):
    model, _, _ = gpt2
    points = model.embed("the cat sat on").points
    moved = model.main.push(points).points
    assert_close(model.main(points, points[3], positions=3), moved[3], 2e-5)
    assert np.abs(model.main(points[:3], points[3], positions=3) - moved[3]).max() > 1e-2


def test_a_model_still_takes_text_after_bind_and_pickle(gpt2, tmp_path, monkeypatch):
    _, peer, checkpoint = gpt2
    monkeypatch.chdir(checkpoint)
    model = dia.load_pretrained("imported", final_gain=np.zeros(12))
    monkeypatch.chdir(tmp_path)
    model = pickle.loads(pickle.dumps(model.bind(final_bias=np.arange(12))))
    context = model.embed("the cats")
    np.testing.assert_array_equal(context.points, peer.wte.weight.detach()[[6, 7, 11]])
    np.testing.assert_array_equal(model.main.push(context).points, [range(12)] * 3)


def test_neither_torch_nor_transformers_is_needed(gpt2, tmp_path):
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, huggingface_hub=None); import dia;"
        "dia.import_model(*sys.argv[1:]); model = dia.load_pretrained(sys.argv[2]);"
        "print(model.main.push(model.embed('the cat')).points.shape)"
    )
    done = subprocess.run([sys.executable, "-c", script, gpt2[2], tmp_path], capture_output=True, text=True)
    assert done.stdout == "(2, 12)\n", done.stderr
