"""Texts as contexts, on a folder written by hand in format 1: what users have stored must go on working."""

import json
import pickle
import shlex
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file

import dia
from dia.cli import main

WORDS = ["<s>", "</s>", "[UNK]", "the", "cat", "##s", "$", "_"]
TABLE = np.random.default_rng(0).standard_normal((len(WORDS), 2)).astype(np.float32)
PLAIN = "dim max_positions = 6\nparam embedding : R^(n, 2)\nparam shift : R^2\nmap main = translate(shift)\n"
DECODER = "let start_token = 0\nmemory source : P(R^2)\nmap decoder(μ, x) = x + mean(source)\n"
RUN = "run toy/model.dia --params toy/weights.safetensors"


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("toy").mkdir()
    write_model(PLAIN)
    save_file({"embedding": TABLE, "shift": np.zeros(2, np.float32)}, "toy/weights.safetensors")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({word: n for n, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.enable_truncation(5)  # neither of these may act
    tokenizer.enable_padding(length=5)
    tokenizer.save("toy/tokenizer.json")


def write_model(text):
    Path("toy/model.dia").write_text(text, encoding="utf-8")


@pytest.fixture
def command(capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)["points"] if "--json" in line else printed.out

    return run


def test_a_text_is_never_cut_or_padded():
    model = dia.load_pretrained("toy")
    assert model.tokens("cats") == ["cat", "##s", "</s>"]
    context = model.embed("the cats the cat")
    np.testing.assert_array_equal(context.points, TABLE[[3, 4, 5, 3, 4, 1]], strict=True)
    np.testing.assert_array_equal(context.positions, range(6))


def test_texts_and_ids_go_singly_or_in_lists():
    model = dia.load_pretrained("toy")
    assert model.keys() == ["max_positions", "embedding", "shift", "main"]
    assert model.ids("cats") == [4, 5, 1]
    assert model.ids(["cats", "the"]) == [[4, 5, 1], [3, 1]]
    for ids in [4, 5], (4, 5), range(4, 6), np.array([4, 5]), [np.int32(4), np.uint8(5)]:
        np.testing.assert_array_equal(model.embed(ids).points, TABLE[[4, 5]], strict=True)
    for texts in ["cats", "the"], [[4, 5, 1], [3, 1]], ("cats", np.array([3, 1])):
        assert [each.points.tolist() for each in model.embed(texts)] == [
            TABLE[[4, 5, 1]].tolist(),
            TABLE[[3, 1]].tolist(),
        ]
    assert model.embed([]) == []
    assert (model.decode(np.int64(4)), model.decode([3, 4, 1]), model.decode([])) == ("cat", "the cat </s>", "")
    assert model.decode(np.array([[3, 4], [4, 3]])) == ["the cat", "cat the"]


@pytest.mark.parametrize(
    ("method", "value", "message"),
    [
        ("embed", [3, -1], "a whole number, at least 0, not -1"),
        ("embed", [3, 1.5], "not 1.5"),
        ("embed", [True], "not True"),
        ("embed", [3, "cat"], "not 'cat'"),
        ("embed", [8], "has token 8, and embedding has 8 rows"),
        ("embed", [3] * 7, "has 7 tokens, and the model has 6 positions"),
        ("embed", ["cat", []], "the text at index 1 has no tokens"),
        ("embed", [[3], "cat " * 6], "the text at index 1 has 7 tokens"),
        ("decode", [3, 8], "the model has no token 8"),
        ("decode", "cat", "not 'cat'"),
    ],
)
def test_mistakes_with_ids(method, value, message):
    with pytest.raises(dia.InputError, match=message):
        getattr(dia.load_pretrained("toy"), method)(value)


def test_a_model_still_takes_text_after_bind_and_pickle(monkeypatch):
    model = dia.load_pretrained("toy", embedding=2 * TABLE)
    monkeypatch.chdir("toy")
    model = pickle.loads(pickle.dumps(model.bind(shift=[1, 1])))
    np.testing.assert_allclose(model.main.push(model.embed("cat")).points, 2 * TABLE[[4, 1]] + 1)


def test_a_file_that_imports_the_model_may_redefine_its_embedding():
    Path("edited.dia").write_text('import "toy/model.dia"\nlet old = embedding\nlet embedding = -old')
    np.testing.assert_array_equal(dia.load_pretrained("edited.dia").embed("cat").points, -TABLE[[4, 1]])


def test_a_copy_of_the_model_finds_the_tokenizer_beside_its_weights(command):
    shutil.copy("toy/model.dia", "copy.dia")
    points = command("run copy.dia --params toy/weights.safetensors --text cat --json")
    np.testing.assert_array_equal(np.float32(points), TABLE[[4, 1]])


@pytest.mark.parametrize(("flags", "numbers"), [("--text 'the cats'", [0, 3, 4, 5]), ("", [0])])
def test_a_decoder_begins_with_its_start_token_and_only_its_source_has_an_end(flags, numbers, command):
    write_model(PLAIN + DECODER)
    points = command(f"{RUN} --map decoder --memory-text cat {flags} --json")
    np.testing.assert_allclose(points, TABLE[numbers] + TABLE[[4, 1]].mean(0), atol=1e-6)


def test_a_decoder_without_a_source_asks_for_a_text(command):
    write_model(PLAIN + DECODER)
    assert "give --memory-text TEXT" in command(f"{RUN} --map decoder --text cat", 1)


@pytest.mark.parametrize(
    ("flags", "labels"),
    [("--text '$ _ $'", ["<s>", "$", "_", "$"]), ("--context source --memory-text cat", ["cat", "</s>"])],
)
def test_a_plot_labels_the_tokens(flags, labels, command, monkeypatch):
    figures = []
    monkeypatch.setattr("dia.pictures.canvas.save", lambda figure, path: figures.append(figure))
    write_model(PLAIN + DECODER)
    command(f"{RUN} {flags} --plot tokens.png")
    assert sorted(text.get_text() for text in figures[0].axes[0].texts) == sorted(labels)


def test_weights_are_held_once_and_a_callers_arrays_are_copied(command):
    table, shift = np.ones((2**21, 2), np.float32), np.ones(2, np.float32)
    command(f"{RUN} --text cat")  # so that no import is counted
    save_file({"embedding": table}, "toy/weights.safetensors")
    for load in lambda: dia.load_pretrained("toy"), lambda: command(f"{RUN} --text cat --map id"):
        tracemalloc.start()
        load()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert 1 < peak / table.nbytes < 1.6
    model = dia.load_pretrained("toy", shift=shift)
    shift[:] = 2
    assert (model["shift"] == 1).all()


def test_mistakes_with_texts(command, snapshot):
    Path("plain.dia").write_text("map main = center")
    snapshot(command("run plain.dia --text cat", 1))
    snapshot(command("run toy/model.dia --text cat", 1))
    snapshot(command(f"{RUN} --memory-text cat", 1))
    snapshot(command(f"{RUN} --text '{'cat ' * 6}'", 1))
    snapshot(command(f"{RUN} --text a\udcff", 1))
    snapshot(command(f"{RUN} --text cat --set 'embedding=eye(2)'", 1))
    assert "leave out --context" in command(f"{RUN} --text cat --context 'gaussian(3, 2)'", 2)
    assert "given twice" in command(f"{RUN} --memory-text cat --memory source=a.csv", 2)
    tokenizers.Tokenizer(tokenizers.models.BPE()).save("toy/tokenizer.json")
    snapshot(command(f"{RUN} --text ''", 1))
    Path("toy/tokenizer.json").unlink()
    snapshot(command(f"{RUN} --text cat", 1))
    with pytest.raises(dia.InputError, match="owner/model is no folder with a model.dia"):
        dia.load_pretrained("owner/model")
