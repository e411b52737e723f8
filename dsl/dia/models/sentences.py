"""The head of a sentence-transformers model: the modules that modules.json puts after the transformer."""

from __future__ import annotations

import re
from collections.abc import Mapping

import attrs

from dia.models.checkpoint import Checkpoint
from dia.models.config import LARGEST_SIZE, Config, read_json
from dia.models.family import Fields, Table
from dia_runtime.errors import InputError

# Each mode of pooling in dia, with its flag in older checkpoints. Several flags are joined in this order.
_POOLS = {
    "cls": ("cls_token", "mean(y for (y, t) in μ top 1 by -t)"),
    "max": ("max_tokens", "max(y for y in μ)"),
    "mean": ("mean_tokens", "mean(μ)"),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", "sqrt(count(μ)) * mean(μ)"),
    "weightedmean": ("weightedmean_tokens", "mean(y for (y, t) in μ weighted t + 1)"),
    "lasttoken": ("lasttoken", "mean(y for (y, t) in μ top 1 by t)"),
}
_TANH = "torch.nn.modules.activation.Tanh"
_ACTIVATIONS = {
    _TANH: ["tanh"],
    "torch.nn.modules.activation.GELU": ["gelu"],
    "torch.nn.modules.activation.ReLU": ["relu"],
    "torch.nn.modules.linear.Identity": [],
}
_SETTINGS = [f"sentence_{name}_config.json" for name in ("bert", "roberta", "distilbert")]
_FOREIGN = "config_args", "config_kwargs", "processing_kwargs", "query_expansion", "tokenizer_name_or_path"
_WITHOUT = "to import the transformer alone, copy the checkpoint without modules.json"


@attrs.frozen
class Sentence:
    fields: Fields
    tensors: Table
    files: Mapping[str, str]  # the weights of each dense layer
    lowers_case: bool
    notes: list[str]


def sentence_of(checkpoint: Checkpoint) -> Sentence | None:
    modules = _modules(checkpoint)
    if not modules:
        return None
    layers: list[Fields] = []
    steps, files = ["pool"], {}
    for kind, folder in modules[1:]:
        settings = _settings(checkpoint, f"{folder}/config.json")
        for key in "module_input_name", "module_output_name":
            settings.require(key, "sentence_embedding", _WITHOUT)
        if kind == "Normalize":
            steps.append("normalize")
            continue
        settings.require("use_residual", False, _WITHOUT)
        name, has_bias = f"dense{len(layers) + 1}", settings.flag("bias", True)
        rows, columns = settings.size("out_features", 0), settings.size("in_features", 0)
        layers.append({"name": name, "rows": rows, "columns": columns, "has_bias": has_bias})
        files[name] = f"{folder}/model.safetensors"
        steps.append(f"affine({name}, {name}_bias)" if has_bias else f"linear({name})")
        steps += _ACTIVATIONS[settings.choice("activation_function", _TANH, _ACTIVATIONS)]

    settings = _settings(checkpoint, next(filter(checkpoint.find, _SETTINGS), _SETTINGS[0]))
    for key in filter(settings.entries.get, _FOREIGN):
        raise settings.refusal(key, _WITHOUT)
    settings.require("transformer_task", "feature-extraction", _WITHOUT)
    usage = _settings(checkpoint, "config_sentence_transformers.json")
    usage.require("truncate_dim", None, _WITHOUT)
    prompt = usage.section("prompts").entries.get(str(usage.entries.get("default_prompt_name")))
    return Sentence(
        fields={
            "pools": _pools(_settings(checkpoint, f"{modules[0][1]}/config.json")),
            "steps": steps,
            "dense_layers": layers,
            "max_tokens": _max_tokens(checkpoint, settings),
        },
        tensors={f"{name} {name}_bias": f"{name}.linear" for name in files},
        files=files,
        lowers_case=settings.flag("do_lower_case", False),
        notes=[f"sentence-transformers puts {prompt!r} before each text; in dia, write it there"] if prompt else [],
    )


def _settings(checkpoint: Checkpoint, file: str) -> Config:
    return Config(checkpoint.json(file), f"{file}'s ")


def _max_tokens(checkpoint: Checkpoint, settings: Config) -> int | None:
    """Newer checkpoints keep the limit with the tokenizer, where a huge number means that there is none."""
    if settings.entries.get("max_seq_length"):
        return settings.size("max_seq_length", 0)
    length = checkpoint.json("tokenizer_config.json").get("model_max_length")
    return length if type(length) is int and 0 < length <= LARGEST_SIZE else None


def _modules(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """The class and the folder of each module after the transformer."""
    path, modules = checkpoint.find("modules.json"), []
    for place, entry in enumerate(read_json(path, list) if path else []):
        if not isinstance(entry, dict):
            raise InputError(f"{path} must hold a JSON object for each module")
        module, known = (
            Config(entry, "a module's "),
            (["Transformer"], ["Pooling"], ["Dense", "Normalize"])[min(place, 2)],
        )
        match = re.fullmatch(r"sentence_transformers\.[\w.]+\.(\w+)", str(entry.get("type")))
        if not match or match[1] not in known:
            raise module.refusal("type", f"dia knows Transformer, Pooling, and then Dense and Normalize; {_WITHOUT}")
        if not re.fullmatch(r"\w[\w.-]*" if place else "", str(entry.get("path"))):
            raise module.refusal(
                "path", "the transformer must lie beside modules.json, and the others in folders there"
            )
        modules.append((match[1], entry["path"]))
    if modules[1:]:
        checkpoint.file(f"{modules[1][1]}/config.json", ["it says how the tokens are pooled"])
    return modules[1:]


def _pools(settings: Config) -> list[str]:
    settings.require("include_prompt", True, f"dia pools all the tokens of a text; {_WITHOUT}")
    flagged = [mode for mode, (flag, _) in _POOLS.items() if settings.flag(f"pooling_mode_{flag}", False)]
    given = settings.entries.get("pooling_mode") or flagged or "mean"
    modes = given if isinstance(given, list) else [given]
    if any(str(mode) not in _POOLS for mode in modes):
        raise settings.refusal("pooling_mode", f"dia knows {', '.join(_POOLS)}")
    return [_POOLS[mode][1] for mode in modes]
