"""Reading a state, a measure, an array or params from a file of any known kind."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dia.files.archives import check_fits, read_npy, read_npz, read_safetensors
from dia.files.table import Table, read_table
from dia_runtime.columns import role
from dia_runtime.errors import InputError
from dia_runtime.state import Floats, Measure, State, real_array

_TABLES = (".csv", ".tsv", ".txt")
_DATA = (*_TABLES, ".npy", ".npz")
_PARAMS = (".npz", ".safetensors")
_TABLE_BYTES = 1 << 30


def names_file(value: str) -> bool:
    """Whether a value on the command line is meant as a file, which may not exist, and not as an expression."""
    suffix = os.path.splitext(value.strip())[1]
    # No expression ends in a point and a word, but `1.e3` is a number.
    return re.fullmatch(r"\.(?![eE]\d+$)[A-Za-z][A-Za-z0-9]+", suffix) is not None and not re.search(r"\.\.\w+$", value)


@contextmanager
def _reading(given: str | os.PathLike[str], suffixes: tuple[str, ...]) -> Iterator[tuple[Path, str]]:
    """The path and its kind. Every error inside names the file."""
    path = Path(os.path.expanduser(given))
    if path.suffix.lower() not in suffixes:
        raise InputError(f"can't read {path}: its name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}")
    try:
        yield path, path.suffix.lower()
    except OSError as error:
        raise InputError(f"can't read {path}: {(error.strerror or str(error)).lower()}") from None
    except MemoryError:
        raise InputError(f"can't read {path}: it doesn't fit in memory") from None
    except InputError as error:
        if str(path) in error.message:
            raise
        raise InputError(f"{path}: {error.message}", hints=error.args[2]) from None


def _table(path: Path) -> Table:
    size = path.stat().st_size
    if size > _TABLE_BYTES:
        raise InputError(
            f"{path} has {size / 1e9:.1f} GB, and a text table may have 1 GB", hints=["save it as .npy or .npz"]
        )
    check_fits(path, 8 * size)
    return read_table(path)


def read_state(path: str | os.PathLike[str]) -> tuple[State, list[str]]:
    """A context, with the queries that an `.npz` holds, and notices."""
    with _reading(path, _DATA) as (file, suffix):
        if suffix in _TABLES:
            table = _table(file)
            if not table.coordinates.size:
                hint = "columns headed weight and position are not coordinates: call those x, y, …"
                raise InputError(f"{file} has no column of coordinates", hints=[hint])
            return State(Measure(table.coordinates, table.weights, table.positions)), table.notices
        if suffix == ".npy":
            return State(read_npy(file)), []
        arrays = read_npz(file)
        found = {}
        for part in "weight", "position":
            names = [name for name in arrays if role(name) == part]
            if len(names) > 1:
                raise InputError(f"{file} has {part}s twice, as {names[0]!r} and {names[1]!r}")
            found[part] = arrays.pop(names[0]) if names else None
        query, query_positions = arrays.pop("query", None), arrays.pop("query_positions", None)
        context = Measure(_take(file, arrays, "points"), found["weight"], found["position"])
        return State(context, query, query_positions), [f"{file}: skipped the array {name!r}" for name in arrays]


def read_measure(path: str | os.PathLike[str]) -> tuple[Measure, list[str]]:
    state, notices = read_state(path)
    return state.context, notices


def _take(path: Path, arrays: dict[str, NDArray[Any]], name: str | None) -> NDArray[Any]:
    """Remove the array of that name, or the only one."""
    if name is not None and name in arrays:
        return arrays.pop(name)
    if len(arrays) == 1:
        return arrays.popitem()[1]
    held = ", ".join(map(repr, list(arrays)[:8])) or "nothing else"
    raise InputError(
        f"{path} has no array called {name!r}" if name else f"{path} must hold one array", hints=[f"it holds {held}"]
    )


def read_array(
    path: str | os.PathLike[str], rank: int | None = None, name: str | None = None
) -> tuple[Floats, list[str]]:
    """An array, and notices. From an `.npz`, it is the one called `name`, or the only one.

    A table is a matrix, unless `rank` is 1 and it has one row or column, or 0 and it has one cell.
    """
    with _reading(path, _DATA) as (file, suffix):
        if suffix == ".npy":
            return real_array(read_npy(file), "the array"), []
        if suffix == ".npz":
            return real_array(_take(file, read_npz(file), name), "the array"), []
        table = _table(file)
        array = table.coordinates
        if name == "query_positions" and table.positions is not None:
            return table.positions, table.notices
        if table.weights is not None or table.positions is not None:
            column = "position" if table.weights is None else "weight"
            hints = ["rename or delete the column"]
            raise InputError(f"{file} has a column of {column}s, which a plain array can't have", hints=hints)
        if (rank == 1 and 1 in array.shape) or (rank == 0 and array.size == 1):
            array = array.reshape((-1,) * rank)
        return real_array(array, "the array"), table.notices


def read_query(path: str | os.PathLike[str]) -> tuple[tuple[Floats, Floats | None], list[str]]:
    """Queries with their positions, if the file gives any, and notices."""
    with _reading(path, _DATA) as (file, suffix):
        if suffix == ".npy":
            return (real_array(read_npy(file), "the query"), None), []
        if suffix in _TABLES:
            table = _table(file)
            if table.weights is not None:
                table.notices.append(f"{file}: skipped the weights, which queries don't have")
            return (table.coordinates, table.positions), table.notices
        arrays = read_npz(file)
        if "query" not in arrays and "points" in arrays:
            notice = f"{file}: it has no query, so its points are the queries"
            return (real_array(arrays["points"], "the query"), arrays.get("positions")), [notice]
        positions = arrays.pop("query_positions", None)
        return (real_array(_take(file, arrays, "query"), "the query"), positions), []


def read_params(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Read-only arrays by name, in the file's own precision; half precision comes as float32."""
    with _reading(path, _PARAMS) as (file, suffix):
        arrays = read_npz(file) if suffix == ".npz" else read_safetensors(file)
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise InputError(f"{name!r} in {file} must be real numbers, not {array.dtype}")
            if array.dtype == np.float16:
                arrays[name] = array.astype(np.float32)
            arrays[name].flags.writeable = False
        return arrays
