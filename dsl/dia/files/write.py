"""Writing a result so that it reads back with every digit."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dia.files.replace import check_writable, replacing
from dia_runtime.errors import InputError
from dia_runtime.state import Floats, Measure, State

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


def check_result_path(path: str | os.PathLike[str], state: State | None = None) -> None:
    """Raise before a run what `write_state` would raise after it; `state` is the run's input."""
    file = Path(path)
    suffix = file.suffix.lower()
    if suffix not in (".npz", ".npy", *_SEPARATORS):
        raise InputError(f"can't write {file}: a result's name must end in .npz, .npy, .csv or .tsv")
    check_writable(file)
    if state is None or suffix == ".npz":
        return
    if suffix == ".npy" and (lost := _extra_columns(state.context)):
        cause = (
            f"an .npy holds only points, and this context has {' and '.join(name + 's' for name in lost)} of its own"
        )
        raise InputError(f"can't write {file}: {cause}", hints=["write an .npz or a .csv"])
    for name in _queries(state):
        check_writable(_beside(file, name))


def write_state(path: str | os.PathLike[str], state: State) -> list[str]:
    """Write the context and the queries, and return notices. Only an `.npz` holds both in one file."""
    check_result_path(path, state)
    file, context = Path(path), state.context
    suffix = file.suffix.lower()
    if suffix == ".npz":
        arrays: dict[str, Any] = arrays_of(state)
        with replacing(file) as stream:
            np.savez(stream, **arrays)
        return []
    with ExitStack() as drafts:  # no file is replaced until all are whole
        for name, array in {"points": context.points, **_queries(state)}.items():
            stream = drafts.enter_context(replacing(file if name == "points" else _beside(file, name)))
            if suffix == ".npy":
                np.save(stream, array, allow_pickle=False)
            elif name == "query_positions":
                _write_table(stream, {"position": array.reshape(-1)}, _SEPARATORS[suffix])
            else:
                columns = {f"x{index}": column for index, column in enumerate(np.atleast_2d(array).T)}
                _write_table(
                    stream, columns | (_extra_columns(context) if name == "points" else {}), _SEPARATORS[suffix]
                )
            stream.flush()
    return [f"wrote the {name.replace('_', ' ')} to {_beside(file, name)}" for name in _queries(state)]


def _write_table(stream: BinaryIO, columns: dict[str, Floats], separator: str) -> None:
    stream.write(f"{separator.join(columns)}\n".encode())
    # As float64: a float32's own shortest digits would read back as a different number.
    rows = np.stack(list(columns.values()), axis=1, dtype=np.float64)
    stream.writelines(f"{separator.join(map(repr, row.tolist()))}\n".encode() for row in rows)
