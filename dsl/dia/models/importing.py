"""`dia.import_model`: from a checkpoint to a folder that holds a model, its weights and its tokenizer."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from dia.api.arguments import expect, within_memory
from dia.models.checkpoint import Checkpoint, checkpoint_of
from dia.models.sentences import sentence_of
from dia.models.tensors import Tensors
from dia.models.tokenizer import TOKENIZER, tokenizer_text
from dia.models.translation import family_of, translated
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError

SOURCE, WEIGHTS = "model.dia", "weights.safetensors"
_FORMAT = 1
_FILES = WEIGHTS, TOKENIZER, SOURCE  # the source comes last, so a folder that has it is whole


def import_model(
    model: str | os.PathLike[str], folder: str | os.PathLike[str], /, *, revision: str | None = None
) -> list[str]:
    """Write a transformer's checkpoint, a Hugging Face name or a local folder, as a dia model in `folder`.

    `revision` is a branch, tag or commit on the hub. Returns notes on what was left out. No file is ever replaced.
    """
    expect(revision, str | None, "the revision", "text")
    expect(model, str | os.PathLike, "the model", "a name or a path")
    expect(folder, str | os.PathLike, "the folder", "text or a path")
    target = Path(os.path.expanduser(folder))
    try:
        _check_free(target)
        checkpoint = checkpoint_of(model, revision)
        with within_memory(), _drafting(target) as draft:
            return _write(checkpoint, draft)
    except OSError as error:
        cause = (error.strerror or str(error)).lower() + (f": {error.filename}" if error.filename else "")
        raise InputError(f"can't import into {target}: {cause}") from None


def _write(checkpoint: Checkpoint, draft: Path) -> list[str]:
    config = checkpoint.config()
    family = family_of(config)  # all settings are judged before the weights are fetched
    sentence = sentence_of(checkpoint)
    tokenizer = tokenizer_text(checkpoint, config, lowers_case=sentence is not None and sentence.lowers_case)
    with ExitStack() as closing:
        tensors = Tensors(closing)
        tensors.open(checkpoint.weight_files())
        source, weights, notes = translated(checkpoint, family, sentence, tensors)
        parts = tensors.left_out(family.trunk, family.unused)

    (draft / SOURCE).write_text(_heading(family.title, checkpoint) + source, encoding="utf-8", newline="\n")
    _save(weights, draft / WEIGHTS)
    if parts:
        notes.insert(0, f"no map reads these parts, so they are left out: {', '.join(parts)}")
    if tokenizer is None:
        return [*notes, f"{checkpoint.name} has no {TOKENIZER}, so the model takes embeddings, and no text"]
    (draft / TOKENIZER).write_text(tokenizer, encoding="utf-8")
    return notes


def _heading(title: str, checkpoint: Checkpoint) -> str:
    # No line break survives `repr`, so a name can't leave its comment.
    revision = f" at revision {checkpoint.revision!r}" if checkpoint.revision else ""
    return (
        f"# {title}, from {checkpoint.name!r}{revision}.\n"
        f"# Written by dia import, format {_FORMAT}. The values of its params are in {WEIGHTS}.\n\n"
    )


def _save(weights: dict[str, Floats], path: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    for name, weight in weights.items():
        weights[name] = np.ascontiguousarray(weight)  # any other layout is saved wrong
    try:
        save_file(weights, path, metadata={"dia_import_format": str(_FORMAT)})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(path.with_name(SOURCE).stat().st_mode)  # the library makes it private to its owner


def _check_free(target: Path) -> None:
    if target.exists() and not target.is_dir():
        raise InputError(f"can't import into {target}: it is a file")
    if taken := [name for name in sorted(_FILES) if os.path.lexists(target / name)]:
        hints = ["choose another folder, or delete the old files first"]
        raise InputError(f"can't import into {target}: it already has {', '.join(taken)}", hints=hints)


@contextmanager
def _drafting(target: Path) -> Iterator[Path]:
    """A folder whose files move into the target once all are whole. A failure leaves nothing behind."""
    with ExitStack() as undoing:
        for folder in [*reversed(target.parents), target]:
            if not folder.exists():
                folder.mkdir()
                undoing.callback(_remove_if_empty, folder)
        with tempfile.TemporaryDirectory(".part", ".dia-", target) as name:
            yield (draft := Path(name))
            written = [draft / file for file in _FILES if (draft / file).exists()]
            for path in written:
                with path.open("rb+") as stream:
                    os.fsync(stream.fileno())
            _check_free(target)
            for path in written:
                undoing.callback(path.rename(target / path.name).unlink)
        undoing.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
