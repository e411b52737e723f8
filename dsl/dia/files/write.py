"""Writing a result so that it reads back with every digit."""

from __future__ import annotations

import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dia.files.replace import check_writable, replacing_all
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError
from dia_runtime.state import Measure, State

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def _extra_columns(context: Measure) -> dict[str, Floats]:
    """The weights and positions that the points alone don't imply."""
    count, columns = len(context.points), {}
    if (context.weights != 1 / count).any():
        columns["weight"] = context.weights
    if (context.positions != np.arange(count)).any():
        columns["position"] = context.positions
    return columns


def _queries(state: State) -> dict[str, Floats]:
    parts = {"query": state.query, "query_positions": state.query_positions}
    return {name: array for name, array in parts.items() if array is not None}


def arrays_of(state: State) -> dict[str, Floats]:
    """A result's arrays, under the names that they have in an `.npz`."""
    context = state.context
    return {"points": context.points, "weights": context.weights, "positions": context.positions, **_queries(state)}


def _beside(path: Path, name: str) -> Path:
    return path.with_suffix(f".{name}{path.suffix}")


def result_files(path: str | os.PathLike[str], state: State) -> dict[str, Path]:
    """Where `write_state` puts the points, and each part of the queries that needs a file of its own."""
    file = Path(path)
    return {"points": file} | {name: _beside(file, name) for name in _queries(state) if file.suffix.lower() != ".npz"}


def stale_files(path: str | os.PathLike[str], state: State) -> list[Path]:
    """The files of queries beside the result that aren't written now, and would pass for part of it."""
    file = Path(path).expanduser()
    names = [name for name in ("query", "query_positions") if name not in _queries(state)]
    return [_beside(file, name) for name in names if file.suffix.lower() != ".npz" and _beside(file, name).is_file()]


def check_result_path(path: str | os.PathLike[str], state: State | None = None) -> None:
    """Raise before a run what `write_state` would raise after it; `state` is the run's input."""
    _check_format(Path(path), state)
    for file in [path] if state is None else result_files(path, state).values():
        check_writable(file)


def _check_format(file: Path, state: State | None) -> None:
    suffix = file.suffix.lower()
    if suffix not in (".npz", ".npy", *_SEPARATORS):
        raise InputError(f"can't write {file}: a result's name must end in .npz, .npy, .csv or .tsv")
    if state is not None and suffix == ".npy" and (lost := _extra_columns(state.context)):
        cause = (
            f"an .npy holds only points, and this context has {' and '.join(name + 's' for name in lost)} of its own"
        )
        raise InputError(f"can't write {file}: {cause}", hints=["write an .npz or a .csv"])


def check_no_sweep(path: Path) -> None:
    """A finished sweep may have taken days, and its name is easily used again."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if "dia.sweep.npy" in archive.namelist():
            hints = ["choose another name, or give --force to replace it (in Python, force=True)"]
            raise InputError(f"{path} holds a finished sweep that differs from this run", hints=hints)


def write_state(path: str | os.PathLike[str], state: State) -> list[str]:
    """Write the context and the queries, and return notices. Only an `.npz` holds both in one file."""
    _check_format(Path(path), state)
    suffix, targets = Path(path).suffix.lower(), result_files(path, state)
    arrays: dict[str, Any] = arrays_of(state)
    with replacing_all(list(targets.values())) as streams:
        for name, stream in zip(targets, streams, strict=True):
            if suffix == ".npz":
                np.savez(stream, **arrays)
            elif suffix == ".npy":
                np.save(stream, arrays[name], allow_pickle=False)
            elif name == "query_positions":
                _write_table(stream, {"position": arrays[name].reshape(-1)}, _SEPARATORS[suffix])
            else:
                columns = {f"x{index}": column for index, column in enumerate(np.atleast_2d(arrays[name]).T)}
                extra = _extra_columns(state.context) if name == "points" else {}
                _write_table(stream, columns | extra, _SEPARATORS[suffix])
    return [f"wrote the {name.replace('_', ' ')} to {file}" for name, file in targets.items() if name != "points"]


def _write_table(stream: BinaryIO, columns: dict[str, Floats], separator: str) -> None:
    stream.write(f"{separator.join(columns)}\n".encode())
    # As float64: a float32's own shortest digits would read back as a different number.
    rows = np.stack(list(columns.values()), axis=1, dtype=np.float64)
    stream.writelines(f"{separator.join(map(repr, row.tolist()))}\n".encode() for row in rows)
