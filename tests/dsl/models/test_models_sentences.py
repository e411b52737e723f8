"""A sentence model's head, against its formula on the hidden states of transformers."""

import json
import shutil

import numpy as np
import pytest
import transformers
from checkpoints import assert_close, imported, saved, their_layers
from safetensors.numpy import save_file

import dia

TEXT, NUMBERS = "the cat sat on", [3, 6, 7, 8, 9, 4]
POOLS = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, np.arange(1, len(states) + 1, dtype=states.dtype)),
    "lasttoken": lambda states: states[-1],
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("bert"), "BertModel")


@pytest.fixture(scope="module")
def states(original):
    return their_layers(transformers.AutoModel.from_pretrained(original), NUMBERS)[-1]


@pytest.fixture
def sentence(original, tmp_path):
    def written(modules, **files):
        """`modules` has the class and the settings of each after the transformer."""
        shutil.copytree(original, tmp_path, dirs_exist_ok=True)
        listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
        for place, (kind, settings) in enumerate(modules, 1):
            listed.append({"path": f"{place}_{kind}", "type": f"sentence_transformers.models.{kind}"})
            if settings is not None:
                files[f"{place}_{kind}/config"] = settings
        for name, content in (files | {"modules": listed}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        return tmp_path

    return written


def vector_of(model, text):
    return model["logits"].using(backend="numpy").push(model.embed(text)).points[0]


def test_each_mode_of_pooling_is_its_formula(sentence, states):
    model = imported(sentence([("Pooling", {"pooling_mode": list(POOLS)})]))
    assert_close(vector_of(model, TEXT), np.concatenate([pool(states) for pool in POOLS.values()]), 2e-5)


def test_older_flags_a_dense_layer_normalisation_and_lower_case(sentence, states):
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False, "pooling_mode_cls_token": True}
    folder = sentence(
        [("Pooling", flags), ("Dense", {"in_features": 24, "out_features": 5}), ("Normalize", None)],
        tokenizer_config={"do_lower_case": False},
        sentence_bert_config={"do_lower_case": True},
    )
    layer = np.random.default_rng(0).normal(0, 0.2, (5, 25)).astype(np.float32)
    weight, bias = layer[:, 1:].copy(), layer[:, 0].copy()
    save_file({"linear.weight": weight, "linear.bias": bias}, folder / "2_Dense/model.safetensors")
    vector = np.tanh(weight @ np.concatenate([states[0], states.mean(0)]) + bias)
    assert_close(vector_of(imported(folder), TEXT.upper()), vector / np.linalg.norm(vector), 2e-5)


@pytest.mark.parametrize(
    "files", [{"sentence_bert_config": {"max_seq_length": 5}}, {"tokenizer_config": {"model_max_length": 5}}]
)
def test_a_text_that_sentence_transformers_would_cut_is_refused(files, sentence):
    model = imported(sentence([("Pooling", {})], **files))
    with pytest.raises(dia.InputError, match="has 6 tokens, and max_tokens is 5"):
        model.embed(TEXT)
    assert model.bind(max_tokens=6).ids(TEXT) == NUMBERS


def test_a_default_prompt_gets_a_note(sentence):
    usage = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    folder = sentence([("Pooling", {})], config_sentence_transformers=usage)
    assert "'query: ' before each text" in dia.import_model(folder, folder / "out")[-1]


@pytest.mark.parametrize(
    ("modules", "named"),
    [
        ([("Pooling", {}), ("LSTM", {})], 'type = "sentence_transformers.models.LSTM"'),
        ([("Pooling", {"pooling_mode": "median"})], 'pooling_mode = "median"'),
        ([("Pooling", {"include_prompt": False})], "include_prompt = false"),
        ([("Pooling", None)], "has no 1_Pooling/config.json"),
        ([("Pooling", {}), ("Dense", {"in_features": 12, "out_features": 5})], "has no 2_Dense/model.safetensors"),
    ],
)
def test_a_module_that_cannot_be_reproduced_is_refused_by_name(modules, named, sentence):
    with pytest.raises(dia.InputError, match=named):
        imported(sentence(modules))
