"""Patterns and a patched head, in imported models, equal what hooks on transformers give."""

import numpy as np
import pytest
import torch
import transformers
from checkpoints import assert_close, imported, saved

CLEAN, CORRUPT = [6, 7, 8, 9, 6], [6, 10, 8, 12, 7]


@pytest.mark.parametrize(
    ("class_name", "settings", "name", "projection", "patterns"),
    [
        ("GPT2Model", {}, "head", "h.1.attn.c_proj", "attentions"),
        ("BertModel", {}, "head", "encoder.layer.1.attention.output.dense", "attentions"),
        (
            "MistralModel",
            {"num_key_value_heads": 1, "sliding_window": 3},
            "head",
            "layers.1.self_attn.o_proj",
            "attentions",
        ),
        ("T5Model", {}, "cross_head", "decoder.block.1.layer.1.EncDecAttention.o", "cross_attentions"),
        ("T5Model", {}, "encoder_head", "encoder.block.1.layer.0.SelfAttention.o", "encoder_attentions"),
    ],
)
def test_patterns_and_a_patched_head(class_name, settings, name, projection, patterns, tmp_path):
    """The heads' outputs are the input of the `projection`."""
    model = imported(saved(tmp_path, class_name, **settings))
    peer = getattr(transformers, class_name).from_pretrained(tmp_path, attn_implementation="eager")
    is_t5, width = class_name == "T5Model", round(model["r"])

    def theirs(ids, hook):
        given = {"input_ids": [ids[::-1]], "decoder_input_ids": [ids]} if is_t5 else {"input_ids": [ids]}
        with torch.no_grad(), peer.get_submodule(projection).register_forward_pre_hook(hook):
            return peer(**{key: torch.tensor(value) for key, value in given.items()}, output_attentions=True)

    def ours(ids):
        return {"context": model.embed(ids), "memory": {"source": model.embed(ids[::-1])} if is_t5 else None}

    def patch(_, arguments):
        arguments[0][0, [1, 3], width:] = kept[0][[1, 3], width:]

    kept, clean = [], ours(CLEAN)
    expected = theirs(CLEAN, lambda _, arguments: kept.append(arguments[0][0].clone()))[patterns]
    records = model.main.watch(clean["context"], name, memory=clean["memory"])[name]
    assert [record.label for record in records] == [f"{name}({l}, {h})" for l in range(2) for h in range(2)]
    assert_close(np.array([record.shares for record in records]), torch.cat(expected).flatten(0, 1).numpy(), 2e-5)
    assert_close(records[3].output, kept[0][:, width:].numpy(), 2e-5)

    patched = model.replace(f"{name}(1, 1)", "z", z=records[3], at=[1, 3]).main.push(**ours(CORRUPT)).points
    assert_close(patched, theirs(CORRUPT, patch).last_hidden_state[0].numpy(), 2e-5)
    assert np.abs(patched - model.main.push(**ours(CORRUPT)).points).max() > 1e-3
