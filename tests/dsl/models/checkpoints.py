"""Small checkpoints written by transformers, with every weight redrawn, and what transformers computes from them."""

import json

import numpy as np
import tokenizers
import torch
import transformers

import dia

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

WORDS = ["[PAD]", "</s>", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "on", "mat", "##s", ".", "$", "_"]
USUAL = {"num_hidden_layers": 2, "hidden_size": 12, "num_attention_heads": 2, "intermediate_size": 20}
ENCODER = USUAL | {"max_position_embeddings": 48}
DECODER = ENCODER | {"num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 1}
SIZES = {
    "GPT2": {"n_layer": 2, "n_embd": 12, "n_head": 2, "n_positions": 48, "bos_token_id": 1, "eos_token_id": 1},
    "Bert": ENCODER,
    "Roberta": ENCODER | {"pad_token_id": 0},
    "DistilBert": {"n_layers": 2, "dim": 12, "n_heads": 2, "hidden_dim": 20, "max_position_embeddings": 48},
    "T5": {"num_layers": 2, "d_model": 12, "num_heads": 2, "d_kv": 5, "d_ff": 20, "decoder_start_token_id": 0},
    "Llama": DECODER,
    "Mistral": DECODER,
    "Qwen2": DECODER,
    "Qwen3": DECODER,
    "GPTNeoX": ENCODER | {"hidden_size": 16, "bos_token_id": 1, "eos_token_id": 1},
}


def family_of(class_name):
    return next(family for family in SIZES if class_name.startswith(family))


def redrawn(class_name, **settings):
    """No gain stays 1 and no bias stays 0, so a weight in the wrong place shows."""
    family = family_of(class_name)
    config = getattr(transformers, f"{family}Config")(**{"vocab_size": len(WORDS), **SIZES[family], **settings})
    model = getattr(transformers, class_name)(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.normal_(0, 0.4, generator=generator)
    return model


def saved(folder, class_name, **settings):
    """A checkpoint with a tokenizer of a few words."""
    redrawn(class_name, **settings).save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({word: n for n, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    if template := {"Bert": "[CLS] $A [SEP]", "T5": "$A </s>"}.get(family_of(class_name)):
        special = [(word, WORDS.index(word)) for word in ("[CLS]", "[SEP]", "</s>")]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(template, special_tokens=special)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def change_json(path, **entries):
    """An entry whose value is `...` is taken out."""
    changed = json.loads(path.read_text()) | entries
    path.write_text(json.dumps({key: value for key, value in changed.items() if value is not ...}))


def imported(checkpoint):
    dia.import_model(checkpoint, checkpoint / "imported")
    return dia.load_pretrained(checkpoint / "imported")


def their_layers(model, numbers, source=None):
    """The hidden states before the first layer and after each; then, where a norm follows the last, after that."""
    inputs = {"input_ids": torch.tensor([numbers])}
    if source is not None:
        encoded = model.encoder(input_ids=torch.tensor([source])).last_hidden_state
        model, inputs = model.decoder, inputs | {"encoder_hidden_states": encoded}
    norms = [getattr(model, name, None) for name in ("ln_f", "final_layer_norm", "norm")]
    last_norm, before = next(filter(None, norms), None), []
    hook = last_norm and last_norm.register_forward_pre_hook(lambda _, arguments: before.append(arguments[0]))
    with torch.no_grad():
        *early, last = model(**inputs, output_hidden_states=True, use_cache=False).hidden_states
    if hook:
        hook.remove()
    return [state[0].detach().numpy() for state in (*early, *before, last)]


def assert_close(ours, theirs, tolerance):
    """Relative to the largest entry."""
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def assert_same_layers(map, state, theirs, tolerance):
    """Frame by frame, and in one call. The start is left out where a stage adds positions to it."""
    frames = [frame.state.context.points for frame in map.trace(state)]
    assert len(frames) - len(theirs) in (0, 1)
    for ours, layer in zip(frames[-len(theirs) :], theirs, strict=True):
        assert_close(ours, layer, tolerance)
    assert_close(map.lift(state).context.points, theirs[-1], tolerance)
