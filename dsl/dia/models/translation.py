"""A checkpoint in dia: the templates of its family and its head, filled in, and a tensor for each of their params."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import attrs
import numpy as np

from dia.api.model import loads
from dia.check import elaborate
from dia.check.recipes import Term
from dia.check.statements import Elaborator
from dia.models.checkpoint import Checkpoint
from dia.models.config import Config
from dia.models.families import bert, gpt2, llama, neox, t5
from dia.models.family import Family, Fields, Head, Stored, Table
from dia.models.generation_settings import generation_settings
from dia.models.sentences import Sentence
from dia.models.tensors import Tensors
from dia.syntax import tree
from dia.syntax.formatting import formatted
from dia.syntax.parser import source_of
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import known

FAMILIES = {
    "bert": bert.BERT,
    "distilbert": bert.DISTILBERT,
    "gpt2": gpt2.GPT2,
    "gpt_neox": neox.NEOX,
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
    "qwen2": llama.QWEN2,
    "qwen3": llama.QWEN3,
    "roberta": bert.ROBERTA,
    "t5": t5.T5,
}

_TOKEN_CLASSIFIER = Head({"classifier classifier_bias": "classifier|score|qa_outputs"})


def family_of(config: Config) -> Family:
    family = FAMILIES[config.choice("model_type", "", FAMILIES)]
    config.check_plain()
    family.fields(config)  # which refuses what can't be reproduced
    return family


@attrs.frozen
class _Part:
    """The trunk or the head."""

    template: str
    fields: Fields
    tensors: Table
    notes: Sequence[str] = ()


def translated(
    checkpoint: Checkpoint, family: Family, sentence: Sentence | None, tensors: Tensors
) -> tuple[str, dict[str, Floats], list[str]]:
    """The source, the values of its params, and notes on what it leaves out."""
    config = checkpoint.config()
    tensors.enter(family.landmark)
    if family.encoder is not None and family.encoder[0] not in tensors:
        family = family.encoder[1]
    trunk = _Part(family.template, family.fields(config), family.tensors)
    embedding = _embedding(config, family, trunk.fields, tensors)
    if sentence is not None:
        for name, path in sentence.files.items():
            tensors.open([checkpoint.file(path, ["modules.json lists its folder"])], under=f"{name}.")
        head: _Part | None = _Part("sentence", sentence.fields, sentence.tensors, sentence.notes)
    else:
        head = _classifier(config, family, tensors) or _language(checkpoint, family, trunk.fields, tensors, embedding)

    parts = [trunk, head] if head else [trunk]
    source = formatted("\n".join(_filled(part.template, trunk.fields | part.fields) for part in parts))
    places = {
        name: (Stored(stored) if isinstance(stored, str) else stored, kind)
        for part in parts
        for names, stored in part.tensors.items()
        for name, kind in zip(names.split(), ("weight", "bias"), strict=False)
    }
    weights = {
        name: embedding if name == "embedding" else tensors.param(*places[name], shape)
        for name, shape in _shapes_of_params(source).items()
    }
    return source, weights, [note for part in parts for note in part.notes]


def _filled(template: str, fields: Fields) -> str:
    """Fields are numbers and dia's own words. A checkpoint's text goes only into comments, through `quoted`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dia.models", "families"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"array": _array, "quoted": repr}  # no line break survives `repr`
    return environment.get_template(f"{template}.dia.jinja").render(fields)


def _array(numbers: Sequence[int]) -> str:
    text = ", ".join(map(str, numbers))
    lines = textwrap.fill(text, 116, initial_indent="    ", subsequent_indent="    ")
    return f"[{text}]" if len(text) < 96 else f"[\n{lines}\n]"


def _shapes_of_params(source: str) -> dict[str, tuple[int, ...]]:
    module, shapes = loads(source)._module, {}
    with elaborate.checking():
        elaborator = Elaborator()
        for name, (_, statement) in module.declarations().items():
            if isinstance(statement, tree.Param) and statement.default is None:
                value = elaborator.term(Term(source_of(name, "<name>"), module)).value
                assert isinstance(value, Node)
                shapes[name] = known(value.shape)
    return shapes


def _is_tied(config: Config, family: Family) -> bool:
    return bool(config.entries.get("tie_word_embeddings", family.is_tied))


def _scores(head: Head) -> str:
    """The layer of a head that gives its scores, which is the last in its table."""
    return str(list(head.tensors.values())[-1])


def _embedding(config: Config, family: Family, fields: Fields, tensors: Tensors) -> Floats:
    """Where the head shares it, a checkpoint may keep it under the head's name alone."""
    layer, shape = str(family.tensors["embedding"]), (fields["vocabulary"], fields["width"])
    if not tensors.find(layer) and family.language and _is_tied(config, family):
        layer += f"|{_scores(family.language)}"
    embedding = tensors.param(Stored(layer), "weight", shape)
    first, *others = tensors.find(layer)
    for other in others:
        if not np.array_equal(embedding, tensors.take(other, shape)):
            raise InputError(f"can't reproduce a model with two embeddings: {other} differs from {first}")
    return embedding


def _is_for(config: Config, *tasks: str) -> bool:
    """Whether the class that saved the checkpoint is one for such a task."""
    classes = config.entries.get("architectures")
    return isinstance(classes, list) and any(str(name).endswith(tasks) for name in classes)


def _classifier(config: Config, family: Family, tensors: Tensors) -> _Part | None:
    head = family.classifier if _is_for(config, "ForSequenceClassification") else None
    if _is_for(config, "ForTokenClassification", "ForQuestionAnswering"):
        head = _TOKEN_CLASSIFIER
    if head is None or not tensors.find(_scores(head)):
        return None
    names = config.section("id2label").entries
    classes = len(names) or config.size("num_labels", 2)
    labels = [str(names.get(str(number), ""))[:100] for number in range(len(names))]
    if _is_for(config, "ForQuestionAnswering"):
        classes, labels = 2, ["the answer's start", "the answer's end"]
    fields = {"classes": classes, "labels": labels, "has_classifier_bias": bool(tensors.find(_scores(head), "bias"))}
    return _Part("classifier", fields | {"dense": head.dense, "reads": head.reads}, head.tensors)


def _language(
    checkpoint: Checkpoint, family: Family, fields: Fields, tensors: Tensors, embedding: Floats
) -> _Part | None:
    """As in transformers, a stored head that differs from the embedding stays so, whatever the settings say."""
    config, head = checkpoint.config(), family.language
    if head is None or (head.dense and not tensors.find(str(head.tensors["dense dense_bias"]))):
        return None
    is_stored = bool(tensors.find(_scores(head)))
    if not (is_stored or _is_tied(config, family) or _is_for(config, "T5ForConditionalGeneration")):
        return None
    own = tensors.param(Stored(_scores(head)), "weight", embedding.shape) if is_stored else embedding
    more = {
        "is_shared": np.array_equal(own, embedding),
        "dense": head.dense,
        "scales_outputs": fields.get("scales_outputs", False),
    }
    settings, notes = generation_settings(checkpoint, fields, family.end_token) if fields["is_causal"] else ({}, [])
    return _Part("language", more | settings, head.tensors, notes)
