"""Checkpoints in their several forms, and edits of an imported model, against transformers. Nothing is downloaded."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from checkpoints import WORDS, assert_close, assert_same_layers, change_json, imported, redrawn, saved, their_layers
from safetensors.numpy import load_file, save_file
from transformers.activations import ACT2FN
from transformers.models.t5.modeling_t5 import T5Attention

import dia
from dia.models.activations import ACTIVATIONS
from dia.models.families.t5 import buckets_of_distances

NUMBERS = np.random.default_rng(0).integers(len(WORDS), size=37).tolist()
SOURCE = np.random.default_rng(1).integers(len(WORDS), size=29).tolist()
SHORT_REACH = {"relative_attention_num_buckets": 10, "relative_attention_max_distance": 20}


def assert_reproduced(checkpoint, peer=None, backend="numpy", dtype=torch.float32, tolerance=2e-5):
    model = imported(checkpoint)
    peer = peer or transformers.AutoModel.from_pretrained(checkpoint, dtype=dtype)
    table = peer.get_input_embeddings().weight.detach().numpy()
    np.testing.assert_array_equal(model["embedding"], table)
    source = SOURCE if hasattr(peer, "decoder") else None
    state = dia.State(table[NUMBERS], memory={"source": table[source]} if source else None)
    assert_same_layers(model.main.using(backend=backend), state, their_layers(peer, NUMBERS, source), tolerance)
    return model


def test_native_kernels_agree_too(tmp_path):
    assert_reproduced(saved(tmp_path, "GPT2Model", n_embd=136), backend="native", tolerance=1e-4)


def test_an_encoder_of_t5_by_itself_is_main(tmp_path):
    checkpoint = saved(tmp_path, "T5EncoderModel", feed_forward_proj="gated-silu", **SHORT_REACH)
    change_json(checkpoint / "config.json", dense_act_fn="tanh")  # which overrules feed_forward_proj
    model = assert_reproduced(checkpoint, transformers.T5EncoderModel.from_pretrained(checkpoint).encoder)
    assert model.tokens("the cat") == ["the", "cat", "</s>"]


def test_float64_stays_so(tmp_path):
    redrawn("GPT2Model").double().save_pretrained(tmp_path)
    change_json(tmp_path / "config.json", num_attention_heads=1)  # which overrules n_head
    assert_reproduced(tmp_path, dtype=torch.float64, tolerance=1e-12)


def imported_bytes(checkpoint):
    dia.import_model(checkpoint, checkpoint / "imported")
    return (checkpoint / "imported" / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_shards_in_half_precision_give_what_their_values_do_in_one_float32_file(precision, tmp_path):
    model = redrawn("GPT2LMHeadModel").to(precision)
    model.save_pretrained(tmp_path / "shards", max_shard_size="3KB")
    model.float().save_pretrained(tmp_path / "whole")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 2
    assert imported_bytes(tmp_path / "shards") == imported_bytes(tmp_path / "whole")


def test_a_checkpoint_as_older_versions_saved_it_gives_the_same(tmp_path):
    new, old = saved(tmp_path / "new", "BertForMaskedLM"), saved(tmp_path / "old", "BertForMaskedLM")
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(new / "model.safetensors").items()
    }
    save_file(tensors | {"bert.embeddings.position_ids": np.arange(48)[None]}, old / "model.safetensors")
    change_json(old / "config.json", position_embedding_type="absolute", pruned_heads={})
    assert imported_bytes(old) == imported_bytes(new)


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


WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, transformers=None, huggingface_hub=None)
import dia
dia.import_model(*sys.argv[1:])
model = dia.load_pretrained(sys.argv[2])
print(model.main.push(model.embed("the cat")).points.shape)
for mistake in lambda: dia.import_model(3, "out"), lambda: model.tokens(["a", "b"]), lambda: model.generate("cat", 2.5):
    try:
        mistake()
    except dia.InputError as error:
        print(error.message)
"""


def test_neither_torch_nor_transformers_is_needed_and_wrong_types_are_input_errors(gpt2, tmp_path):
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, gpt2[2], tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "(2, 12)",
        "the model must be a name or a path, not 3",
        "the text must be one string, not a list",
        "the number of tokens must be a whole number, not 2.5",
    ], done.stderr
