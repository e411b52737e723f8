"""The real checkpoints against transformers. `make test-models` runs these, which download 3 GB."""

import functools
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from checkpoints import assert_close, assert_same_layers, their_layers

import dia
from test_docs import ROOT, Reader, blocks

pytestmark = pytest.mark.models

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
SMOL, DISTILGPT2, FLAN = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2", "google/flan-t5-small"
ROBERTA, SENTIMENT = "FacebookAI/roberta-base", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

# Long enough for T5's last bucket of distances.
TEXT = "Zoë's naïve flock of 1,024 starlings wheeled over Kraków;\n  each bird watched its neighbours. 鳥 🐦 " * 6
REPLY = "Der Schwarm kreiste über der Stadt, und jeder Vogel sah nur auf seine Nachbarn. " * 7
CLEAN, SPOILT = "The film was good, and the music was too.", "The film was bad, and the book was too."
CHAT = "<|im_start|>user\nName a bird, in one word.<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")

    @functools.cache
    def of(name):
        dia.import_model(name, root / name)
        return root / name

    return of


@pytest.fixture
def loaded(folder):
    def of(name):
        """In dia; in transformers, with its head; and its tokenizer."""
        (class_name,) = transformers.AutoConfig.from_pretrained(name).architectures
        options = {"dtype": torch.float32, "attn_implementation": "eager"}
        peer = getattr(transformers, class_name).from_pretrained(name, **options).requires_grad_(False)
        return dia.load_pretrained(folder(name)), peer, transformers.AutoTokenizer.from_pretrained(name)

    return of


def inputs(model, tokenizer, text, reply):
    """dia's context and memory, and the keywords of transformers. Only T5 takes the reply."""
    theirs = {"input_ids": torch.tensor([tokenizer(text).input_ids])}
    if "source" not in model:
        return model.embed(text), None, theirs
    theirs["decoder_input_ids"] = torch.tensor([[0, *tokenizer(reply, add_special_tokens=False).input_ids]])
    return model.embed(reply), {"source": model.embed(text, memory=True)}, theirs


def assert_same_logits(ours, theirs):
    """A classifier gives each token the scores of the whole text."""
    assert_close(ours.points, np.broadcast_to(theirs.logits[0].numpy(), ours.points.shape), 1e-4)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", [GPT2, BERT, SMOL, DISTILGPT2, ROBERTA, SENTIMENT])
def test_every_layer(name, backend, loaded):
    model, peer, tokenizer = loaded(name)
    layers = their_layers(peer.base_model, tokenizer(TEXT).input_ids)
    assert_same_layers(model.main.using(backend=backend), dia.State(model.embed(TEXT)), layers, 1e-4)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", [T5, FLAN])
def test_every_layer_of_both_halves(name, backend, loaded):
    model, peer, tokenizer = loaded(name)
    source, reply = tokenizer(TEXT).input_ids, [0, *tokenizer(REPLY, add_special_tokens=False).input_ids]
    assert min(len(source), len(reply)) > 130
    memory = model.embed(TEXT, memory=True)
    layers = their_layers(peer.encoder, source)
    assert_same_layers(model["encoder"].using(backend=backend), dia.State(memory), layers, 1e-4)
    state = dia.State(model.embed(REPLY), memory={"source": memory})
    assert_same_layers(model.main.using(backend=backend), state, their_layers(peer, reply, source), 1e-4)


@pytest.mark.parametrize("name", [SMOL, DISTILGPT2, ROBERTA, SENTIMENT, FLAN])
def test_the_ids_and_the_logits(name, loaded):
    model, peer, tokenizer = loaded(name)
    ids = tokenizer(TEXT).input_ids
    assert model.ids(TEXT, memory=name == FLAN) == ids
    assert model.decode(ids) == tokenizer.decode(ids)
    context, memory, theirs = inputs(model, tokenizer, TEXT, REPLY)
    assert_same_logits(model["logits"].push(context, memory=memory), peer(**theirs))


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        (SMOL, ["The capital of France is", CHAT, "鳥は空を"]),
        (DISTILGPT2, ["The capital of France is", TEXT]),
        (FLAN, ["Translate to German: The house is small, and the garden is green.", "Is a whale a fish?"]),
    ],
    ids=[SMOL, DISTILGPT2, FLAN],
)
def test_the_greedy_text(name, texts, loaded):
    model, peer, tokenizer = loaded(name)
    for text in texts:
        prompt = tokenizer(text, return_tensors="pt")
        ids = peer.generate(**prompt, max_new_tokens=40, do_sample=False)[0]
        new = ids[1 if name == FLAN else prompt.input_ids.shape[1] :]
        assert model.generate(text, 40) == tokenizer.decode(new, skip_special_tokens=True) != ""


@pytest.mark.parametrize(
    ("name", "head", "patterns", "projection"),
    [
        (SMOL, "head", "attentions", "model.layers.{}.self_attn.o_proj"),
        (DISTILGPT2, "head", "attentions", "transformer.h.{}.attn.c_proj"),
        (ROBERTA, "head", "attentions", "roberta.encoder.layer.{}.attention.output.dense"),
        (SENTIMENT, "head", "attentions", "distilbert.transformer.layer.{}.attention.out_lin"),
        (FLAN, "head", "decoder_attentions", "decoder.block.{}.layer.0.SelfAttention.o"),
        (FLAN, "encoder_head", "encoder_attentions", "encoder.block.{}.layer.0.SelfAttention.o"),
        (FLAN, "cross_head", "cross_attentions", "decoder.block.{}.layer.1.EncDecAttention.o"),
    ],
)
def test_the_patterns_and_a_patched_head_are_what_hooks_give(name, head, patterns, projection, loaded):
    model, peer, tokenizer = loaded(name)
    layer, number, places, width, heard = 3, 2, [3, 4, 8], round(model["r"]), []
    columns, module = slice(number * width, (number + 1) * width), peer.get_submodule(projection.format(layer))

    context, memory, theirs = inputs(model, tokenizer, CLEAN, CLEAN)
    with module.register_forward_pre_hook(lambda _, given: heard.append(given[0][0, :, columns])):
        their_patterns = torch.cat(peer(**theirs, output_attentions=True)[patterns]).flatten(0, 1).numpy()
    records = model.main.watch(context, head, memory=memory)[head]
    assert_close(np.array([record.shares for record in records]), their_patterns, 1e-4)
    (record,) = [each for each in records if each.label == f"{head}({layer}, {number})"]
    assert_close(record.output, heard[0].numpy(), 1e-4)

    def patch(_, given):
        given[0][0, places, columns] = heard[0][places]

    context, memory, theirs = inputs(model, tokenizer, SPOILT, SPOILT)
    with module.register_forward_pre_hook(patch):
        their_patched = peer(**theirs)
    patched = model.replace(record.label, "z", z=record, at=places)["logits"].push(context, memory=memory)
    assert_same_logits(patched, their_patched)
    with pytest.raises(AssertionError):  # so the patch is no small change
        assert_same_logits(patched, peer(**theirs))


def test_a_sentences_vector_is_its_normalised_mean_token(loaded):
    model, peer, tokenizer = loaded(MINILM)
    texts = [CLEAN, "A FILM", REPLY]
    for text, ours in zip(texts, model["logits"].push(model.embed(texts)), strict=True):
        mean = their_layers(peer, tokenizer(text).input_ids)[-1].mean(0)
        assert_close(ours.points[0], mean / np.linalg.norm(mean), 1e-4)


def test_tokens_are_labelled_as_they_read(folder):
    assert dia.load_pretrained(folder(DISTILGPT2)).tokens("A cat 🐦") == ["A", " cat", " 🐦", "🐦", "🐦"]
    pieces = transformers.AutoTokenizer.from_pretrained(SENTIMENT).tokenize(REPLY)
    assert dia.load_pretrained(folder(SENTIMENT)).tokens(REPLY) == ["[CLS]", *pieces, "[SEP]"]


@pytest.mark.parametrize(
    ("example", "name"),
    [
        ("clustering", BERT),
        ("editing", GPT2),
        ("logit_lens", DISTILGPT2),
        ("induction", DISTILGPT2),
        ("patching", DISTILGPT2),
    ],
)
def test_an_example_runs(example, name, folder, tmp_path):
    script = ROOT / "examples" / "pretrained" / f"{example}.py"
    subprocess.run([sys.executable, script, folder(name)], cwd=tmp_path, check=True)
    assert (tmp_path / f"{example}.png").stat().st_size > 10_000


def test_the_manual_works_as_written(tmp_path, monkeypatch):
    """Its blocks download, so the tests of the other pages leave them out."""
    monkeypatch.chdir(tmp_path)
    reader = Reader()
    for block in blocks((ROOT / "docs" / "models.md").read_text(encoding="utf-8")):
        reader.follow(block._replace(words=[word for word in block.words if word != "norun"]))
    assert reader.names["states"].shape == (3, 512)
