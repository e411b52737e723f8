"""A checkpoint's tensors, read one at a time. Each is accounted for, so that none is silently dropped."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from dia.files.archives import check_fits
from dia.models.family import Stored
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError

_PRECISIONS = {"F16": np.float32, "BF16": np.float32, "F32": np.float32, "F64": np.float64}
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class Tensors:
    """After `enter`, names leave out the prefix that a model with a head puts before them."""

    def __init__(self, closing: ExitStack) -> None:
        self._closing = closing
        self._places: dict[str, tuple[Any, str]] = {}
        self._read: set[str] = set()
        self._prefix = ""

    def open(self, paths: Sequence[Path], under: str = "") -> None:
        """Adds the tensors of these files, with `under` before their names."""
        import ml_dtypes  # noqa: F401  # gives NumPy its bfloat16
        from safetensors import SafetensorError, safe_open

        check_fits(paths[0].parent, sum(path.stat().st_size for path in paths))
        for path in paths:
            try:
                archive = self._closing.enter_context(safe_open(path, framework="np", backend="pread"))
            except SafetensorError as error:
                hints = [str(error)[:200], "a clone made without git-lfs holds only pointers to its weights"]
                raise InputError(f"{path} is damaged, or is no .safetensors file", hints=hints) from None
            for stored in archive.keys():  # noqa: SIM118
                name = (
                    self._prefix
                    + under
                    + re.sub(r"LayerNorm\.\w+$", lambda end: _OLD_NAMES.get(end[0], end[0]), stored)
                )
                if name in self._places:
                    raise InputError(f"the checkpoint has the tensor {name} twice")
                self._places[name] = archive, stored

    def enter(self, landmark: str) -> None:
        """Finds the prefix from a tensor that the architecture has once."""
        found = [name for name in self._places if name == landmark or name.endswith(f".{landmark}")]
        if not found:
            raise self._missing(landmark)
        if len(found) > 1:
            raise InputError(f"the checkpoint holds several models: it has {found[0]} and {found[1]}")
        self._prefix = found[0].removesuffix(landmark)

    def find(self, layer: str, kind: str = "weight") -> list[str]:
        """The full names that the checkpoint has, for the spellings of a `Stored` name.

        A head lies beside the trunk (lm_head beside transformer), or in it.
        """
        prefixes = dict.fromkeys([self._prefix, re.sub(r"[^.]+\.$", "", self._prefix)])
        names = [f"{prefix}{spelling}.{kind}" for spelling in layer.split("|") for prefix in prefixes]
        return [name for name in names if name in self._places]

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._places

    def _missing(self, name: str) -> InputError:
        return InputError(f"the checkpoint has no tensor {name}", hints=["it doesn't match its config.json"])

    def param(self, stored: Stored, kind: str, shape: tuple[int, ...]) -> Floats:
        """A layer's weight or bias, in the shape that its param has."""
        if "{}" in stored.name:
            layers = (attrs.evolve(stored, name=stored.name.replace("{}", str(layer))) for layer in range(shape[0]))
            return np.stack([self.param(layer, kind, shape[1:]) for layer in layers])
        names = self.find(stored.name, kind)
        if not names:
            raise self._missing(f"{self._prefix}{stored.name.partition('|')[0]}.{kind}")
        self._read.update(names)
        # A checkpoint has one axis for the rows of all heads.
        columns = shape[-1:] if kind == "weight" and len(shape) > 1 else ()
        flat = (math.prod(shape) // math.prod(columns) * (1 if stored.third is None else 3), *columns)
        tensor = self.take(names[0], flat[::-1]).T if stored.is_transposed else self.take(names[0], flat)
        if stored.third is not None:
            tensor = tensor.reshape(shape[0] if stored.is_interleaved else 1, 3, -1)[:, stored.third]
        return tensor.reshape(shape)

    def take(self, name: str, shape: tuple[int, ...]) -> Floats:
        """By its full name. Half precision comes as float32, which holds it exactly."""
        archive, stored = self._places[name]
        header = archive.get_slice(stored)
        if header.get_dtype() not in _PRECISIONS:
            hints = ["dia imports float16, bfloat16, float32 and float64"]
            kind = re.sub(r"^F([468])(_.*)?$", r"float\1 (\g<0>)", header.get_dtype())
            raise InputError(f"can't reproduce a model whose tensor {name} is {kind}", hints=hints)
        if tuple(header.get_shape()) != shape:
            raise InputError(f"the tensor {name} has shape {tuple(header.get_shape())}, but config.json says {shape}")
        tensor: Floats = archive.get_tensor(stored).astype(_PRECISIONS[header.get_dtype()], copy=False)
        if not np.isfinite(tensor).all():
            raise InputError(f"the tensor {name} has entries that aren't finite")
        self._read.add(name)
        return tensor

    def left_out(self, trunk: str, unused: str) -> list[str]:
        """The parts, such as heads, that weren't read.

        In the `trunk`, only what the architecture keeps but never reads, the `unused`, may be left. Both are patterns.
        """
        parts, used = set(), {start for name in self._read for start in _starts(name.removeprefix(self._prefix))}
        for name in sorted(self._places.keys() - self._read):
            inner = name.removeprefix(self._prefix)
            if not name.startswith(self._prefix) or not re.match(trunk, inner):
                parts.add(next((start for start in _starts(inner) if start not in used), inner))
            elif not re.fullmatch(unused, inner):
                hints = ["the architecture that config.json describes has no place for it"]
                raise InputError(f"can't reproduce a model with the tensor {name}", hints=hints)
        return sorted(parts)


def _starts(name: str) -> list[str]:
    """a, a.b and a.b.c for a.b.c, but no more than are worth showing."""
    words = name.split(".", 3)
    return [".".join(words[: count + 1]) for count in range(len(words))]
