"""The real checkpoints against transformers, layer by layer. `make test-models` runs these, which download 1.3 GB."""

import subprocess
import sys

import pytest
import torch
import transformers
from checkpoints import assert_same_layers, their_layers

import dia
from test_docs import ROOT, Reader, blocks

pytestmark = pytest.mark.models

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
# Long enough for T5's last bucket of distances.
TEXT = "Zoë's naïve flock of 1,024 starlings wheeled over Kraków;\n  each bird watched its neighbours. 鳥 🐦 " * 6
REPLY = "Der Schwarm kreiste über der Stadt, und jeder Vogel sah nur auf seine Nachbarn. " * 7


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name in GPT2, BERT, T5:
        dia.import_model(name, root / name)
    return root


def loaded(folders, name):
    peer = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    return dia.load_pretrained(folders / name), peer, transformers.AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", [GPT2, BERT])
def test_every_layer(name, backend, folders):
    model, peer, tokenizer = loaded(folders, name)
    layers = their_layers(peer, tokenizer(TEXT).input_ids)
    assert_same_layers(model.main.using(backend=backend), dia.State(model.embed(TEXT)), layers, 1e-4)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_every_layer_of_both_halves_of_t5(backend, folders):
    model, peer, tokenizer = loaded(folders, T5)
    source, reply = tokenizer(TEXT).input_ids, [0, *tokenizer(REPLY, add_special_tokens=False).input_ids]
    assert min(len(source), len(reply)) > 130
    memory = model.embed(TEXT, memory=True)
    layers = their_layers(peer.encoder, source)
    assert_same_layers(model["encoder"].using(backend=backend), dia.State(memory), layers, 1e-4)
    state = dia.State(model.embed(REPLY), memory={"source": memory})
    assert_same_layers(model.main.using(backend=backend), state, their_layers(peer, reply, source), 1e-4)


def test_tokens_are_labelled_as_they_read(folders):
    assert dia.load_pretrained(folders / GPT2).tokens("A cat 🐦") == ["A", " cat", " 🐦", "🐦", "🐦"]
    pieces = transformers.AutoTokenizer.from_pretrained(BERT).tokenize(REPLY)
    assert dia.load_pretrained(folders / BERT).tokens(REPLY) == ["[CLS]", *pieces, "[SEP]"]


@pytest.mark.parametrize(("example", "name"), [("clustering", BERT), ("editing", GPT2)])
def test_an_example_runs(example, name, folders, tmp_path):
    script = ROOT / "examples" / "pretrained" / f"{example}.py"
    subprocess.run([sys.executable, script, folders / name], cwd=tmp_path, check=True)
    assert (tmp_path / f"{example}.png").stat().st_size > 10_000


def test_the_manual_works_as_written(tmp_path, monkeypatch):
    """Its blocks download, so the tests of the other pages leave them out."""
    monkeypatch.chdir(tmp_path)
    reader = Reader()
    for block in blocks((ROOT / "docs" / "models.md").read_text(encoding="utf-8")):
        reader.follow(block._replace(words=[word for word in block.words if word != "norun"]))
    assert reader.names["states"].shape == (3, 512)
