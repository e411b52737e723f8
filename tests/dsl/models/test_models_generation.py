"""`generate` and `dia run --generate`: against transformers, and on a model whose odds are written down."""

import io
import shlex
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from checkpoints import change_json, imported, saved
from safetensors.numpy import save_file
from scipy import stats

import dia
from dia.cli import main
from dia.models.generation import pieces
from dia.models.text import Vocabulary

RUN = "run toy/model.dia --params toy/weights.safetensors"
LETTERS = ["a", "b", "c", "\x1b", "<end>"]
# The likeliest token is the next in the list.
TOY = """
dim max_positions = 400
param embedding : R^(5, 5)
map main(μ, x) = concat(x[4:], x[:4])
map unembed = id
map logits = unembed ◇ main
let end_tokens = [4]
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("toy").mkdir()
    Path("toy/model.dia").write_text(TOY, encoding="utf-8")
    save_file({"embedding": np.eye(5, dtype=np.float32)}, "toy/weights.safetensors")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(LETTERS)}, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save("toy/tokenizer.json")
    return dia.load_pretrained("toy")


def their_greedy(checkpoint, peer, start, **inputs):
    """Its first `start` tokens are no part of the new text."""
    tokenizer = transformers.TokenizersBackend(tokenizer_file=str(checkpoint / "imported/tokenizer.json"))
    inputs = {name: torch.tensor([ids]) for name, ids in inputs.items()}
    ids = peer.from_pretrained(checkpoint).generate(**inputs, max_new_tokens=12, do_sample=False)[0]
    assert len({*ids[start:].tolist()}) > 2
    whole, before = (tokenizer.decode(each, skip_special_tokens=True) for each in (ids, ids[:start]))
    return whole.removeprefix(before)


def test_a_decoder_writes_the_greedy_text_of_transformers(tmp_path):
    checkpoint = saved(tmp_path, "MistralForCausalLM", sliding_window=4, num_key_value_heads=1, eos_token_id=None)
    ours = imported(checkpoint).generate("the cat sat", 12)
    assert ours == their_greedy(checkpoint, transformers.AutoModelForCausalLM, 3, input_ids=[6, 7, 8])


def test_t5_answers_its_text_or_goes_on_from_another(tmp_path, command):
    checkpoint = saved(tmp_path, "T5ForConditionalGeneration", num_decoder_layers=1, eos_token_id=None)
    model, peer, source = imported(checkpoint), transformers.AutoModelForSeq2SeqLM, [6, 7, 8, 1]
    answer = their_greedy(checkpoint, peer, 1, input_ids=source)
    assert model.generate("the cat sat", 12) == answer
    folder = (checkpoint / "imported").as_posix()
    run = f"run '{folder}/model.dia' --params '{folder}/weights.safetensors' --generate 12"
    assert command(f"{run} --text 'the cat sat'").out == answer + "\n"
    rest = their_greedy(checkpoint, peer, 2, input_ids=source, decoder_input_ids=[0, 10])
    assert command(f"{run} --memory-text 'the cat sat' --text mat").out == rest + "\n"


def test_the_end_tokens_are_those_of_the_settings_for_generation(tmp_path):
    change_json(saved(tmp_path, "LlamaForCausalLM") / "generation_config.json", eos_token_id=[7, 3])
    assert imported(tmp_path)["end_tokens"].tolist() == [3, 7]


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("generation_config.json", {"repetition_penalty": 3.0}),
        ("generation_config.json", {"no_repeat_ngram_size": 2, "repetition_penalty": None}),
        ("config.json", {"no_repeat_ngram_size": 1, "repetition_penalty": 1.2}),
    ],
)
def test_repetition_is_held_back_as_in_transformers(file, settings, tmp_path):
    checkpoint = saved(tmp_path, "Qwen2ForCausalLM", num_hidden_layers=1, eos_token_id=None)
    if file == "config.json":
        (checkpoint / "generation_config.json").unlink()
    change_json(checkpoint / file, **settings)
    model = imported(checkpoint)
    theirs = their_greedy(checkpoint, transformers.AutoModelForCausalLM, 3, input_ids=[6, 7, 8])
    assert model.generate("the cat sat", 12) == theirs
    off = {"repetition_penalty": 1, "no_repeat_ngram_size": 0}
    assert model.bind(**{name: off[name] for name in off if name in model}).generate("the cat sat", 12) != theirs


def test_the_import_names_the_settings_that_generate_leaves_out(tmp_path):
    settings = {"num_beams": 4, "min_length": 0, "top_k": 20, "suppress_tokens": [3], "bad_words_ids": None}
    change_json(saved(tmp_path, "GPT2LMHeadModel", n_layer=1) / "generation_config.json", **settings)
    (note,) = dia.import_model(tmp_path, tmp_path / "imported")
    assert note.endswith("dia without: num_beams, suppress_tokens")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("repetition_penalty = 0", "above 0"),
        ("no_repeat_ngram_size = 1.5", "whole"),
        ("no_repeat_ngram_size = 1", "every"),
    ],
)
def test_mistakes_in_the_settings(line, message, toy):
    Path("edited.dia").write_text(f'import "toy/model.dia"\nlet end_tokens = [9]\nlet {line}', encoding="utf-8")
    with pytest.raises(dia.InputError, match=message):
        dia.load_pretrained("edited.dia").generate("a", 9)


def test_a_text_stops_at_its_count_or_before_an_end_token(toy):
    assert [toy.generate("ca", count) for count in (1, 2, 9)] == ["b", "bc", "bc\x1b"]


def test_tokens_are_drawn_with_the_odds_of_the_temperature(toy):
    odds = np.array([0.6, 0.3, 0.1])
    model = toy.replace("unembed", "x => scores", scores=[*0.5 * np.log(odds), -1e3, -1e3])
    text = model.generate("a", 400, temperature=0.5, seed=1)
    assert stats.chisquare([text.count(letter) for letter in "abc"], 400 * odds).pvalue > 1e-3
    assert model.generate("a", 40, temperature=0.5, seed=1) == text[:40]
    assert model.generate("a", 60, temperature=0.5) != model.generate("a", 60, temperature=0.5)
    assert model.generate("a", 5, temperature=1e-320) == "aaaaa"


@pytest.mark.parametrize("name", ["main", "unembed", "logits"])
def test_a_replacement_applies_at_its_positions(name, toy):
    assert toy.replace(name, "x => embedding[0]", at=[2, 4]).generate("ca", 6) == "bababc"


def test_a_file_may_redefine_main_or_logits(toy, command):
    for text in "map main = main^2", "map logits = logits ◇ main":
        Path("edited.dia").write_text(f'import "toy/model.dia"\n{text}', encoding="utf-8")
        model = dia.load_pretrained("edited.dia")
        assert model.generate("a", 5) == "c"
        assert model["logits"].push(model.embed("a")).points.tolist() == [[0, 0, 1, 0, 0]]
        command("run edited.dia --params toy/weights.safetensors --text a --map logits --out scores.npy")
        assert np.load("scores.npy").tolist() == [[0, 0, 1, 0, 0]]


def test_a_head_that_reads_the_context_sees_the_whole_prompt(toy):
    assert toy.replace("unembed", "causal((μ, x) => mean(μ))").generate("bbba", 1) == "c"


def test_the_command_prints_each_token_as_it_comes_and_no_control_character(toy, monkeypatch):
    class Screen(io.StringIO):
        def flush(self):
            events.append(self.getvalue())

    events, append = [], dia.Stream.append
    monkeypatch.setattr("sys.stdout", Screen())
    monkeypatch.setattr(dia.Stream, "append", lambda *given, **named: events.append(0) or append(*given, **named))
    assert main(shlex.split(f"{RUN} --text a --generate 9")) == 0
    assert events[:9] == [0, 0, "b", 0, 0, "bc", 0, 0, "bc\ufffd"]
    assert events[-1] == "bc\ufffd\n"


def test_the_command_takes_another_map_and_tells_the_seed_of_its_noise(toy, command):
    line = f"{RUN} --text a --generate 40 --map 'x => concat(noise(3), [-9, -9])'"
    printed = command(line)
    assert {*printed.out} == {*"abc\n"}
    assert command(f"{line} --noise-seed {printed.err.split()[-1]}") == (printed.out, "")


def test_the_command_takes_logits_as_the_whole_model(toy, command):
    Path("toy/model.dia").write_text(TOY.replace("unembed = id", "unembed = main"), encoding="utf-8")
    assert command(f"{RUN} --text a --generate 1 --map logits").out == "c\n"


@pytest.mark.parametrize("token", [3, [3], "a"])
def test_a_stream_that_is_given_a_token_tells_of_embed(token, toy):
    with pytest.raises(dia.InputError, match="embed them first"):
        toy.main.stream(toy.embed("a")).append(token)


def test_a_character_comes_whole_and_a_first_space_is_kept(tmp_path):
    spelt = ["▁a", *[f"<0x{byte:02X}>" for byte in "鳥".encode()]]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: n for n, piece in enumerate(spelt)}, []))
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert list(pieces(Vocabulary([tmp_path]), [0], [0, 1, 2, 3, 1, 2, 3, 1])) == [" a", "鳥", "鳥", "\ufffd"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", 0), "the number of tokens must be"),
        (("ab", 400), "room for 399 tokens after this text, not 400"),
        (("", 1), "the text has no tokens"),
        (("a", 1, -1), "the temperature must be finite and at least 0"),
        (("a", 1, float("nan")), "the temperature must be finite"),
        (("a", 1, 1, -1), "the seed must be at least 0"),
    ],
)
def test_mistakes_in_the_arguments(arguments, message, toy):
    with pytest.raises(dia.InputError, match=message):
        toy.generate(*arguments)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, "give --text TEXT"),
        ("--text a --json", 2, "leave out --json"),
        ("--text a --plot a.png", 2, "leave out --plot"),
        ("--text a --map center", 1, "only a causal model can generate"),
        ("--text a --map 'x => x[:2]'", 1, "gives 2 numbers, and not a score for each of its 5 tokens"),
    ],
)
def test_mistakes_in_the_command(flags, status, message, toy, command):
    assert message in command(f"{RUN} --generate 3 {flags}", status).err
