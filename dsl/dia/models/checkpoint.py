"""Where a checkpoint's files are: in a local folder, or on the Hugging Face hub."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs

from dia.models.config import Config, read_json
from dia_runtime.errors import InputError
from dia_runtime.machine import library

_CONFIG, _ADAPTER = "config.json", "adapter_config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


@attrs.frozen
class Checkpoint:
    """A checkpoint on the hub has a `revision`. It fetches a file when asked, so offline only those must be cached."""

    name: str
    folder: Path
    revision: str | None = None

    def find(self, name: str) -> Path | None:
        """A small file, if the checkpoint has it."""
        if self.revision is not None and not (self.folder / name).exists():
            _fetch(self.name, name, self.revision)
        return self.folder / name if (self.folder / name).exists() else None

    def json(self, name: str) -> dict[str, Any]:
        path = self.find(name)
        return dict(read_json(path)) if path else {}

    def config(self) -> Config:
        if (self.folder / _ADAPTER).exists():
            hints = ["merge the adapter into its model, and save that"]
            raise InputError(f"can't reproduce a model with an adapter: {self.name} has {_ADAPTER}", hints=hints)
        if not (self.folder / _CONFIG).is_file():
            place = self.name if self.revision else f"the folder {self.folder}"
            raise InputError(f"{place} has no {_CONFIG}", hints=["a checkpoint is what save_pretrained writes"])
        return Config(read_json(self.folder / _CONFIG))

    def weight_files(self) -> list[Path]:
        if (self.folder / _WEIGHTS).exists() or not self.find(_INDEX):
            hints = [
                "pytorch_model.bin and other pickles are never loaded, since they can run code",
                "if you trust one, load it with transformers and save it again with save_pretrained",
            ]
            return [self.file(_WEIGHTS, hints)]
        shards = read_json(self.folder / _INDEX).get("weight_map")
        if not isinstance(shards, dict) or not all(map(_is_shard, shards.values())):
            raise InputError(f"{self.folder / _INDEX} must have a weight_map that names .safetensors files beside it")
        if not shards:
            hints = ["save the model again with save_pretrained"]
            raise InputError(f"{self.folder / _INDEX} lists no weights: its weight_map is empty", hints=hints)
        return [self.file(name, [f"{_INDEX} lists it"]) for name in sorted(set(shards.values()))]

    def file(self, name: str, hints: list[str]) -> Path:
        missing = InputError(f"{self.name} has no {name}", hints=hints)
        if self.revision is not None:
            hub = library("huggingface_hub", "models", "downloading a model")
            with _downloading(self.name, name, missing):
                return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        if not (self.folder / name).is_file():
            raise missing
        return self.folder / name


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and name.isprintable() and Path(name).name == name


def checkpoint_of(model: str | os.PathLike[str], revision: str | None = None) -> Checkpoint:
    """A folder, if there is one of that name, and otherwise a name on the hub."""
    name, folder = os.fspath(model), Path(os.path.expanduser(model))
    if name and folder.is_dir():
        if revision is not None:
            raise InputError(f"{name} is a folder, and only a model on the hub has revisions")
        return Checkpoint(folder.resolve().name, folder)
    if folder.is_file():
        raise InputError(f"{name} is a file", hints=[f"give the folder that holds {_CONFIG} and {_WEIGHTS}"])
    if not isinstance(model, str) or folder.is_absolute() or name.startswith(".") or name.endswith("/"):
        raise InputError(f"there is no folder {name}")
    if revision is not None and {"", ".", ".."} & set(re.split(r"[/\\]", revision)):
        raise InputError(f"{revision!r} is no name of a branch, a tag or a commit")
    folder = _fetch(name, _ADAPTER, revision)
    return Checkpoint(name, folder, folder.name)


def _fetch(name: str, file: str, revision: str | None) -> Path:
    """The model's folder in the cache, with its config.json and this file, if it has them."""
    hub = library("huggingface_hub", "models", "downloading a model")
    with _downloading(name, None if file == _ADAPTER else file, revision=revision):
        # With config.json a pattern always matches, and the hub's client has nothing to warn of.
        options = {"revision": revision, "allow_patterns": [_CONFIG, file], "tqdm_class": _hidden_bar()}
        return Path(hub.snapshot_download(name, **options))


def _hidden_bar() -> type:
    """Only the weights are worth a progress bar."""
    bar = library("huggingface_hub.utils", "models", "downloading a model").tqdm

    def hidden(self: object, *arguments: object, **options: object) -> None:
        bar.__init__(self, *arguments, **{**options, "disable": True})

    return type("HiddenBar", (bar,), {"__init__": hidden})


@contextmanager
def _downloading(
    name: str, file: str | None, missing: InputError | None = None, revision: str | None = None
) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError:
        hints = ["a name on the Hugging Face hub looks like openai-community/gpt2"]
        raise InputError(f"{name!r} is neither a folder nor a model's name", hints=hints) from None
    except errors.GatedRepoError:
        hints = ["ask for access on its page on the Hugging Face hub, and then log in: hf auth login"]
        raise InputError(f"{name} is a gated model, and the hub doesn't let you read it", hints=hints) from None
    except errors.RevisionNotFoundError:
        hints = ["a revision is a branch, a tag or a commit, as the model's page on the hub lists them"]
        raise InputError(f"{name} has no revision {revision!r}", hints=hints) from None
    except errors.RepositoryNotFoundError:
        hints = ["check the spelling; for a private model, log in first: hf auth login"]
        raise InputError(f"{name} is no folder, and no model that the hub lets you read", hints=hints) from None
    except Exception as error:  # each version of the client has its own errors for the network
        is_absent = isinstance(error, errors.EntryNotFoundError) and not isinstance(error, FileNotFoundError)
        if missing is not None and is_absent:
            raise missing from None
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        what = f"{file} of {name} isn't in the cache" if file else f"{name} is no folder"
        at = f" at revision {revision!r}" if revision and not file else ""
        raise InputError(f"{what}, and can't be downloaded{at}", hints=[cause]) from None
