"""A digest of what a sweep was asked to do, by which every later release recognises its stored files.

So the digest of a given request never changes. A new setting enters it only when it is used, and the classes that
`_pieces` meets keep their names.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

import numpy as np

from dia.check.recipes import Datum, File, Module, Term
from dia.sweeps.study import Study
from dia_runtime.state import Measure

_SCHEME = "0.1.0"  # the release that defined the digest, not the one that is running


def fingerprint(study: Study) -> str:
    """The back end, the threads and the scheduler change only the rounding, and are left out; so are files' names."""
    axes = [(axis.name, axis.averaged, axis.values) for axis in study.axes]
    parts = study.module, study.map, study.context, axes, sorted(study.observables.items())
    how = _SCHEME, study.every, study.dtype, study.settings.simplify, study.settings.rtol
    # 0.1.0 read the model's own context there, so its numbers are another sweep's.
    is_context_replaced = study.context != "context" and "context" in study.names_read[0]
    later = [("max_step", study.settings.max_step), ("from_step", study.from_step), ("times", study.times)]
    later.append(("noise_seed", study.settings.noise_seed))
    used = [(name, value) for name, value in later if value is not None]
    digest = hashlib.sha256()
    for piece in _pieces([*parts, *how, *["context replaced"] * is_context_replaced, *used], {}):
        digest.update(len(piece).to_bytes(8, "little"))
        digest.update(piece)
    return digest.hexdigest()


def _pieces(value: object, files: dict[File, int]) -> Iterator[bytes | memoryview]:
    """`files` numbers those met so far, so that each is read once."""
    parts: list[object] = []
    match value:
        case np.ndarray():
            parts = [value.shape, value.dtype.str]
            yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        case Measure():
            parts = [value.points, value.weights, value.positions]
        case File() if value in files:
            parts = [files[value]]
        case File():
            files[value] = len(files)
            parts = [value.source.text, list(value.imports.items())]
        case Module():
            place = {file: index for index, (file, _) in enumerate(value.statements())}
            parts = [value.units, sorted(value.values.items(), key=lambda item: (place[item[0][0]], item[0][1]))]
        case Datum():
            parts = [value.name, value.value]
        case Term():
            parts = [value.source.text, value.module, list(value.values.items())]
        case list() | tuple():
            parts = list(value)
        case _:
            yield ascii(value).encode()
    yield f"{type(value).__name__} {len(parts)}".encode()
    for part in parts:
        yield from _pieces(part, files)
