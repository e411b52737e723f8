"""What `dia import` accepts and refuses, and what it leaves on the disk."""

import json
import os
import shutil
import sys
from unittest import mock

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import tokenizers
import transformers
from checkpoints import WORDS, assert_close, change_json, saved, their_layers
from safetensors.numpy import load_file, save_file

import dia


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    for name, class_name in ("gpt2", "GPT2LMHeadModel"), ("bert", "BertForPreTraining"), ("t5", "T5Model"):
        saved(root / name, class_name)
    return root


@pytest.fixture(autouse=True)
def here(originals, tmp_path, monkeypatch):
    """A working folder with the checkpoints gpt2, bert and t5."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def refusal(here, model):
    before = sorted(here.rglob("*"))
    with pytest.raises(dia.InputError) as caught:
        dia.import_model(model, "new/out")
    assert sorted(here.rglob("*")) == before
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gpt2", "model_type", "mamba"),
        ("gpt2", "model_type", None),
        ("gpt2", "activation_function", "prelu"),
        ("gpt2", "activation_function", "z\nmap main = id"),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "is_causal", False),
        ("gpt2", "n_head", 5),
        ("gpt2", "n_layer", "2\nlet a = 1"),
        ("gpt2", "n_layer", True),
        ("gpt2", "n_layer", 10**12),
        ("gpt2", "layer_norm_epsilon", "1e-5"),
        ("gpt2", "layer_norm_epsilon", float("nan")),
        ("gpt2", "scale_attn_weights", "false"),
        ("gpt2", "quantization_config", {"bits": 4}),
        ("gpt2", "per_layer_config", {"1": {"n_head": 2}}),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "pruned_heads", {"0": [1]}),
        ("bert", "auto_map", {"AutoModel": "modeling.Custom"}),
        ("bert", "is_causal", True),
        ("t5", "feed_forward_proj", "gated-xielu"),
        ("t5", "relative_attention_max_distance", 10),
        ("t5", "decoder_start_token_id", 99),
    ],
)
def test_a_setting_that_cannot_be_reproduced_is_refused_by_name(name, key, value, here):
    change_json(here / name / "config.json", **{key: value})
    assert f"can't reproduce a model with {key} = {json.dumps(value)}" in refusal(here, name)


def test_buckets_that_hang_on_rounding_are_refused(here):
    change_json(here / "t5/config.json", relative_attention_num_buckets=17, relative_attention_max_distance=27)
    assert "relative_attention_max_distance = 27" in refusal(here, "t5")


@pytest.mark.parametrize(
    ("name", "tensor", "value", "message"),
    [
        ("gpt2", "transformer.h.1.ln_2.bias", None, "no tensor transformer.h.1.ln_2.bias"),
        ("gpt2", "transformer.h.2.ln_1.bias", np.ones(12), "with the tensor transformer.h.2.ln_1.bias"),
        ("gpt2", "transformer.ln_f.bias", np.ones(13), "has shape (13,), but config.json says (12,)"),
        ("gpt2", "transformer.ln_f.bias", np.ones(12, np.int8), "transformer.ln_f.bias is I8"),
        ("gpt2", "transformer.ln_f.bias", np.full(12, np.inf), "transformer.ln_f.bias has entries that aren't finite"),
        ("gpt2", "transformer.ln_f.bias", np.ones(12, ml_dtypes.float8_e4m3fn), "is float8 (F8_E4M3)"),
        ("gpt2", "teacher.wpe.weight", np.ones((48, 12)), "holds several models"),
        ("t5", "decoder.embed_tokens.weight", np.ones((len(WORDS), 12)), "two embeddings"),
        ("t5", "decoder.final_layer_norm.weight", None, "with the tensor decoder.block.0"),
    ],
)
def test_weights_that_do_not_match_are_refused_by_name(name, tensor, value, message, here):
    tensors = load_file(here / name / "model.safetensors") | {tensor: value}
    save_file({key: array for key, array in tensors.items() if array is not None}, here / name / "model.safetensors")
    assert message in refusal(here, name)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "{", "config.json is no valid JSON"),
        ("config.json", "[]", "must hold a JSON object"),
        ("adapter_config.json", "{}", "an adapter"),
        ("model.safetensors", "version https://git-lfs", "is damaged"),
        ("tokenizer.json", "{}", "can't read the tokenizer"),
    ],
)
def test_a_spoilt_file_is_named(file, content, message, here):
    path = here / "gpt2" / file
    path.unlink() if content is None else path.write_text(content)
    assert message in refusal(here, "gpt2")


def test_a_pickle_is_never_opened(here):
    (here / "gpt2/model.safetensors").rename(here / "gpt2/pytorch_model.bin")
    assert "pickles are never loaded" in refusal(here, "gpt2")


@pytest.mark.parametrize(
    ("shard", "message"),
    [("../bert/model.safetensors", "beside it"), ("a.bin", "beside it"), ("a.safetensors", "has no a.safetensors")],
)
def test_an_index_names_only_shards_beside_it(shard, message, here):
    (here / "gpt2/model.safetensors").unlink()
    (here / "gpt2/model.safetensors.index.json").write_text(json.dumps({"weight_map": {"wte.weight": shard}}))
    assert message in refusal(here, "gpt2")


def test_an_index_without_shards_is_named(here):
    (here / "gpt2/model.safetensors").unlink()
    (here / "gpt2/model.safetensors.index.json").write_text('{"weight_map": {}}')
    assert "its weight_map is empty" in refusal(here, "gpt2")


@pytest.mark.parametrize(
    ("name", "embedding", "head"),
    [
        ("gpt2", "transformer.wte.weight", "lm_head.weight"),
        ("bert", "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"),
        ("t5", "shared.weight", "lm_head.weight"),
    ],
)
def test_a_tied_embedding_may_be_stored_as_the_head(name, embedding, head, here):
    tensors = load_file(here / name / "model.safetensors")
    tensors[head] = tensors.pop(embedding)
    save_file(tensors, here / name / "model.safetensors")
    dia.import_model(name, "out")
    np.testing.assert_array_equal(load_file("out/weights.safetensors")["embedding"], tensors[head])
    change_json(here / name / "config.json", tie_word_embeddings=False)
    assert f"no tensor {embedding}" in refusal(here, name)


def test_what_is_no_checkpoint_is_refused_without_a_download(here):
    assert "there is no folder ./gpt3" in refusal(here, "./gpt3")
    assert "is a file" in refusal(here, "gpt2/config.json")
    assert "neither a folder nor a model's name" in refusal(here, "no such/model/here")


def test_a_missing_extra_gives_the_install_command(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert 'pip install ".[models]"' in refusal(here, "owner/model")


def test_a_configuration_is_judged_before_the_weights_are_fetched(here, monkeypatch):
    def offline(*arguments, **options):
        raise huggingface_hub.errors.LocalEntryNotFoundError("the network is down")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *arguments, **options: str(here / "gpt2"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert "the network is down" in refusal(here, "owner/model")
    change_json(here / "gpt2/config.json", add_cross_attention=True)
    assert "add_cross_attention" in refusal(here, "owner/model")


def test_a_gated_model_is_called_so(here, monkeypatch):
    gated = huggingface_hub.errors.GatedRepoError("403", response=mock.Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock.Mock(side_effect=gated))
    assert "owner/model is a gated model" in refusal(here, "owner/model")


def test_offline_the_cache_needs_only_the_files_that_are_read(here, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(here / "cache"))
    commit, cache = "a" * 40, here / "cache/models--owner--model"
    shutil.copytree("bert", cache / "snapshots" / commit)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(commit)
    (cache / "trees").mkdir()
    uncached = ["vocab.txt", "model.safetensors.index.json", "added_tokens.json"]
    listed = {name: {"size": 1, "blob_id": commit} for name in [*os.listdir("bert"), *uncached]}
    (cache / f"trees/{commit}.json").write_text(json.dumps({"format_version": 1, "files": listed}))
    assert "added_tokens.json of owner/model isn't in the cache" in refusal(here, "owner/model")
    (cache / "snapshots" / commit / "added_tokens.json").write_text("{}")
    dia.import_model("owner/model", "out")
    assert dia.load_pretrained("out").tokens("cats") == ["[CLS]", "cat", "##s", "[SEP]"]


def test_a_revision_is_imported_and_named_in_the_heading(here, command, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(here / "cache"))
    cache = here / "cache/models--owner--model"
    (cache / "refs").mkdir(parents=True)
    for branch, commit, name in ("main", "a" * 40, "bert"), ("step1", "b" * 40, "gpt2"):
        shutil.copytree(name, cache / "snapshots" / commit)
        (cache / "refs" / branch).write_text(commit)
    command("import owner/model out --revision step1")
    heading = (here / "out/model.dia").read_text(encoding="utf-8").splitlines()[0]
    assert heading == f"# GPT-2, from 'owner/model' at revision '{'b' * 40}'."
    assert "at revision 'step2'" in command("import owner/model other --revision step2", 1).err
    assert "no name of a branch" in command("import owner/model other --revision ''", 1).err
    assert "only a model on the hub has revisions" in command("import bert other --revision step1", 1).err


@pytest.mark.parametrize("file", ["model.dia", "weights.safetensors", "tokenizer.json"])
def test_no_file_is_replaced(file, here):
    (here / "out").mkdir()
    (here / "out" / file).write_text("mine")
    with pytest.raises(dia.InputError, match=f"already has {file}"):
        dia.import_model("gpt2", "out")
    assert [(path.name, path.read_text()) for path in (here / "out").iterdir()] == [(file, "mine")]


@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError(28, "No space left"), dia.InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failure_while_writing_leaves_the_folder_as_it_was(failure, raised, here, monkeypatch):
    def fail(tensors, path, metadata):
        path.write_bytes(b"half")
        raise failure

    monkeypatch.setattr("safetensors.numpy.save_file", fail)
    (here / "out").mkdir()
    (here / "out/notes.txt").touch()
    with pytest.raises(raised):
        dia.import_model("gpt2", "out")
    assert [path.name for path in (here / "out").iterdir()] == ["notes.txt"]


def test_a_name_stays_in_its_comment(here):
    name = "a\nlet b = 1\rlet c = {d}\u2028let e = 1"
    (here / "gpt2").rename(here / name)
    dia.import_model(name, "out")
    heading = (here / "out/model.dia").read_bytes().decode().partition("dim L")[0]
    assert [line[:1] for line in heading.splitlines()] == ["#", "#", ""]
    assert "let c = {d}" in heading


def imported_tokens(text):
    return tokenizers.Tokenizer.from_file("out/tokenizer.json").encode(text).ids


@pytest.mark.parametrize(
    ("name", "files", "settings"),
    [
        ("bert", {"vocab.txt": "\n".join(WORDS)}, {}),
        ("bert", {"vocab.txt": "\n".join(WORDS)}, {"do_lower_case": False}),
        ("bert", {"vocab.txt": "\n".join(WORDS[:-1]), "added_tokens.json": '{"thé": 14}'}, {"strip_accents": False}),
        ("gpt2", {}, {}),
        ("gpt2", {}, {"add_prefix_space": True, "add_bos_token": True}),
    ],
)
def test_an_older_tokenizer_gives_the_tokens_of_transformers(name, files, settings, here):
    if name == "gpt2":
        pieces = ["<|endoftext|>", *"ĠThecatsÃ©.", "Ġc", "at"]
        files = {
            "vocab.json": json.dumps({p: n for n, p in enumerate(pieces)}),
            "merges.txt": "#version: 0.2\nĠ c\na t\n",
        }
    (here / name / "tokenizer.json").unlink()
    for file, content in (files | {"tokenizer_config.json": json.dumps(settings)}).items():
        (here / name / file).write_text(content, encoding="utf-8")
    dia.import_model(name, "out")
    text = "The cats thé." + ("[MASK]" if name == "bert" else "<|endoftext|>")
    assert imported_tokens(text) == transformers.AutoTokenizer.from_pretrained(here / name)(text).input_ids


def test_spaces_make_no_tokens_of_t5(here):
    pieces = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", "▁", "▁the", "▁cat"]]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, unk_id=2))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.save("t5/tokenizer.json")
    dia.import_model("t5", "out")
    assert (
        imported_tokens("the  cat ") == transformers.AutoTokenizer.from_pretrained(here / "t5")("the  cat ").input_ids
    )


def test_the_command_that_import_suggests_runs(command, snapshot):
    printed = command("import bert out")
    snapshot(printed.err + printed.out)
    assert "points in R^12, float32" in command(printed.out.partition("try: dia ")[2]).out


def test_for_a_language_model_it_suggests_to_generate(command):
    suggested = command("import gpt2 out").out.partition("try: dia ")[2]
    assert suggested.endswith(" --generate 20\n")
    assert command(suggested).out == dia.load_pretrained("out").generate("Hello, world", 20) + "\n"


def test_on_windows_the_suggested_command_has_double_quotes(command, monkeypatch):
    monkeypatch.setattr("dia.cli.importing.sys", mock.Mock(platform="win32"))
    suggested = command("import bert R&D").out.partition("try: ")[2]
    assert suggested == 'dia run "R&D/model.dia" --params "R&D/weights.safetensors" --text "Hello, world"\n'


def test_t5_runs_on_two_texts(command):
    command("import t5 out")
    flags = "--params out/weights.safetensors --memory-text 'cat sat' --text 'the cats' --json"
    result = json.loads(command(f"run out/model.dia {flags}").out)
    theirs = their_layers(transformers.AutoModel.from_pretrained("t5"), [0, 6, 7, 11], [7, 8, 1])[-1]
    assert_close(np.float32(result["points"]), theirs, 2e-5)


def test_a_checkpoint_without_a_tokenizer_is_imported_with_a_note(command, here):
    (here / "t5/tokenizer.json").unlink()
    assert "takes embeddings, and no text" in command("import t5 out").err
    assert sorted(path.name for path in (here / "out").iterdir()) == ["model.dia", "weights.safetensors"]
