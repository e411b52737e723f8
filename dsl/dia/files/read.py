"""Reading a state, a measure, an array or params from a file of any known kind."""

from __future__ import annotations

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dia.files.archives import check_fits, read_npy, read_npz, read_safetensors
from dia.files.selection import Selection
from dia.files.table import ROLES, Table, picked_columns, read_table
from dia_runtime.arrays import Floats, distinct_array, real_array
from dia_runtime.columns import role
from dia_runtime.errors import CheckError, InputError, ParseError
from dia_runtime.state import Measure, State, with_points

_TABLES = (".csv", ".tsv", ".txt", ".dat", ".data", ".xyz", ".vec")
_ARCHIVES = (".npz", ".json")
_DATA = (*_TABLES, ".npy", *_ARCHIVES)
_PARAMS = (".npz", ".safetensors")
_TABLE_BYTES = 1 << 30
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "mac_roman", "gb18030"]
_ENCODINGS += [f"cp{page}" for page in (932, 949, 950, *range(1250, 1258))]
_CONVERSIONS = {
    "xlsx xls xlsm ods numbers": "in the spreadsheet, save it as CSV",
    "parquet feather pkl pickle": "read it with pandas, and save it with frame.to_csv('points.csv', index=False)",
    "zip bz2 xz zst 7z tar gz": "unpack it; only a table may stay packed, as in points.csv.gz",
}


@contextmanager
def _reading(given: str | os.PathLike[str], suffixes: tuple[str, ...]) -> Iterator[tuple[Selection, str]]:
    """The file and its kind. Every error inside names the file."""
    file = Selection.of(given)
    path, suffix = file.path, file.path.suffix.lower()
    if suffix == ".gz" and Path(path.stem).suffix.lower() in _TABLES:
        suffix = Path(path.stem).suffix.lower()
    if suffix not in suffixes:
        raise _unknown_kind(path, suffixes)
    try:
        if 0 < path.stat().st_size < 1024 and re.match(rb"version \S+git-lfs", path.read_bytes()):
            raise InputError(f"{path} is a pointer of Git LFS, not the data", hints=["fetch it: git lfs pull"])
        yield file, suffix
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is no .gz file", hints=[str(error)]) from None
    except OSError as error:
        raise InputError(f"can't read {path}: {(error.strerror or str(error)).lower()}") from None
    except MemoryError:
        raise InputError(f"can't read {path}: it doesn't fit in memory") from None
    except InputError as error:
        if str(path) in error.message:
            raise
        raise InputError(f"{path}: {error.message}", hints=error.args[2]) from None


def _unknown_kind(path: Path, suffixes: tuple[str, ...]) -> InputError:
    hints = [hint for endings, hint in _CONVERSIONS.items() if path.suffix[1:].lower() in endings.split()]
    hints = hints or [
        f"if it is a table of text, rename it to {path.stem}.csv",
        "if not, load it in Python, and save it with numpy.save('points.npy', array)",
    ]
    hints = hints if suffixes is _DATA else ["save the arrays under the params' names: numpy.savez('params.npz', Q=…)"]
    return InputError(
        f"can't read {path}: its name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}", hints=hints
    )


@contextmanager
def unless_a_file(text: str) -> Iterator[None]:
    """Where a text is no expression but the name of a file without an ending, the error is about the file."""
    try:
        yield
    except (ParseError, CheckError):
        path = Path(os.path.expanduser(re.sub(r"(?s)\[.*\]$", "", text.strip())))
        if os.path.exists(path) and not os.path.isdir(path):
            raise _unknown_kind(path, _DATA) from None
        raise


def _text(path: Path) -> str:
    """With `\\n` line ends."""
    from charset_normalizer import from_bytes

    data = bytearray()
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
        while piece := stream.read(1 << 20):
            data += piece
            if max(len(data), path.stat().st_size) > _TABLE_BYTES:
                raise InputError(
                    f"{path} has more than the 1 GB that a text may have", hints=["save it as .npy or .npz"]
                )
    check_fits(path, 16 * len(data))
    # A table is no prose, so the library may rank a code page above sound UTF-8, which nothing else is by chance.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10)
    best = max(readings, key=lambda reading: reading.encoding == "utf_8" and reading.multi_byte_usage > 0, default=None)
    if best is None or "\0\0\0" in (text := str(best))[:64]:
        raise InputError(f"{path} isn't text", hints=["if it is a spreadsheet, save it as CSV"])
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _table(file: Selection, suffix: str) -> Table:
    """A table of text, or an `.npy`, whose columns have only their places."""
    if suffix != ".npy":
        return read_table(file, _text(file.path))
    file.allow(*ROLES)
    array = read_npy(file.path)
    if not file.picked and not file.named:
        return Table(array)
    if array.ndim != 2:
        raise InputError(f"{file.path} has no columns to pick: its shape is {array.shape}")
    picked, roles = picked_columns(file, [f"@{place + 1}" for place in range(array.shape[1])])
    picked = picked or [place for place in range(array.shape[1]) if place not in roles.values()]
    weights, positions = (array[:, roles[key]] if key in roles else None for key in ROLES)
    return Table(array[:, picked], weights, positions)


def _arrays(file: Selection, suffix: str) -> dict[str, Any]:
    """Those of an archive, or of the object that `--json` prints."""
    if suffix == ".npz":
        return read_npz(file.path, notes=False)
    hints = ['write {"points": [[0, 1], [2, 3]]}, as --json does, or save the table as CSV']
    try:
        found = json.loads(_text(file.path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.path} is no JSON: {error}", hints=hints) from None
    if not isinstance(found, dict):
        raise InputError(f"{file.path} holds no arrays by name", hints=hints)
    return {name: array for name, array in found.items() if isinstance(array, list | int | float)}


def _take(file: Selection, arrays: dict[str, Any], name: str | None, alone: bool = False) -> Any:
    """Remove the array of that name. Where there is only one, it will do if it has no name, or if `alone`."""
    if name is not None and name in arrays:
        return arrays.pop(name)
    if len(arrays) == 1 and not file.picked and (alone or name is None or "arr_0" in arrays):
        return arrays.popitem()[1]
    hints = [f"it holds {', '.join(map(repr, list(arrays)[:8])) or 'nothing else'}"]
    hints += [f"to take {other}: {file.words([other])}" for other in list(arrays)[:1]]
    raise InputError(
        f"{file.path} has no array called {name!r}" if name else f"{file.path} must hold one array", hints=hints
    )


def _picked(file: Selection, default: str | None) -> str | None:
    if len(file.picked) > 1:
        raise InputError(f"{file.path}[…] must name one array, and it names {len(file.picked)}")
    return file.picked[0] if file.picked else default


def _per_token(file: Selection, arrays: dict[str, Any], key: str) -> Any:
    """The weights or the positions in an archive, if it has any."""
    if (name := file.get(key)) is not None:
        return _take(Selection(file.path, (name,)), arrays, name)
    names = [name for name in arrays if role(name) == key and not file.picked]
    if len(names) > 1:
        raise InputError(f"{file.path} has {key}s twice, as {names[0]!r} and {names[1]!r}")
    return arrays.pop(names[0]) if names else None


def _named(measure: Measure, table: Table) -> Measure:
    return with_points(measure, measure.points, table.names)


def _check_order(file: Selection, table: Table) -> None:
    """Under the header `y,x`, the first coordinate may be either."""
    words = list(table.names.words) if table.names and not file.picked else []
    axes = sorted(words, key=lambda word: (len(word), word.lower()))
    if axes != words and re.fullmatch(r"(?i)([xyz] )+|(x\d+ )+", " ".join(words) + " "):
        orders = {"file's": words, "names'": axes}
        hints = [f"for the {whose} order: {file.words(order, **table.roles)}" for whose, order in orders.items()]
        raise InputError(f"the columns of {file.path} are not in the order of their names", hints=hints)


def read_state(path: str | os.PathLike[str], matched: bool = False) -> tuple[State, list[str]]:
    """A context, with the queries that an archive holds, and notices.

    It is `matched` if its columns will be put in the order of another measure's.
    """
    with _reading(path, _DATA) as (file, suffix):
        if suffix not in _ARCHIVES:
            table = _table(file, suffix)
            if not matched:
                _check_order(file, table)
            return State(_named(Measure(table.coordinates, table.weights, table.positions), table)), table.notices
        file.allow(*ROLES)
        arrays = _arrays(file, suffix)
        weights, positions = (_per_token(file, arrays, key) for key in ROLES)
        if file.picked:
            return State(Measure(_take(file, arrays, _picked(file, None)), weights, positions)), []
        query, query_positions = arrays.pop("query", None), arrays.pop("query_positions", None)
        context = Measure(_take(file, arrays, "points", alone=True), weights, positions)
        return State(context, query, query_positions), [f"{file.path}: skipped the array {name!r}" for name in arrays]


def read_measure(path: str | os.PathLike[str], matched: bool = False) -> tuple[Measure, list[str]]:
    state, notices = read_state(path, matched)
    return state.context, notices


def read_array(
    path: str | os.PathLike[str], rank: int | None = None, name: str | None = None
) -> tuple[Floats, list[str]]:
    """An array, and notices. From an archive, it is the one called `name`.

    A table is a matrix, unless `rank` is 1 and it has one row or column, or 0 and it has one cell.
    """
    with _reading(path, _DATA) as (file, suffix):
        if file.get("weight") or file.get("position"):
            raise InputError(f"a plain array has no weights or positions to take from {file.path}")
        if suffix in _ARCHIVES:
            file.allow(*ROLES)
            return distinct_array(_take(file, _arrays(file, suffix), _picked(file, name)), "the array"), []
        table = _table(file, suffix)
        if table.names and (table.weights is not None or table.positions is not None):
            key, words = "position" if table.weights is None else "weight", list(table.names.words)
            hints = [f"to leave it out: {file.words(words)}", "to take it as any other column, name it there too"]
            raise InputError(f"{file.path} has a column of {key}s, which a plain array can't have", hints=hints)
        if rank == 1 and table.only is not None:
            return distinct_array(table.only, "the array"), table.notices
        array = table.coordinates
        if (suffix != ".npy" or file.picked) and ((rank == 1 and 1 in array.shape) or (rank == 0 and array.size == 1)):
            array = array.reshape((-1,) * rank)
        return distinct_array(array, "the array"), table.notices


def read_positions(path: str | os.PathLike[str]) -> tuple[object, list[str]]:
    """The queries' positions as the file has them, not yet rounded, and notices."""
    with _reading(path, _DATA) as (file, suffix):
        if suffix in _ARCHIVES:
            file.allow("position")
            name = file.get("position") or _picked(file, "query_positions")
            return _take(file, _arrays(file, suffix), name, alone=not file.named), []
        table = _table(file, suffix)
        array = next(part for part in (table.positions, table.only, table.coordinates) if part is not None)
        return array.reshape(-1) if isinstance(array, np.ndarray) and 1 in array.shape else array, table.notices


def read_query(path: str | os.PathLike[str]) -> tuple[tuple[Floats | Measure, object], list[str]]:
    """Queries with their positions, if the file gives any, and notices. Those with named columns come as a measure."""
    with _reading(path, _DATA) as (file, suffix):
        if suffix not in _ARCHIVES:
            table = _table(file, suffix)
            if table.weights is not None:
                table.notices.append(f"{file.path}: skipped the weights, which queries don't have")
            points = real_array(table.coordinates, "the query")
            return (_named(Measure(points), table) if table.names else points, table.positions), table.notices
        file.allow("position")
        arrays = _arrays(file, suffix)
        if not file.picked and "query" not in arrays and "points" in arrays:
            notice = f"{file.path}: it has no query, so its points are the queries"
            return (real_array(arrays["points"], "the query"), _per_token(file, arrays, "position")), [notice]
        positions = _per_token(file, arrays, "position") if file.named else None
        if not file.picked and not file.named:
            positions = arrays.pop("query_positions", None)
        return (real_array(_take(file, arrays, _picked(file, "query"), alone=True), "the query"), positions), []


def read_params(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Read-only arrays by name, in the file's own precision; half precision comes as float32.

    `f.npz[K, Q=wq]` takes only the array K, and wq as Q.
    """
    with _reading(path, _PARAMS) as (file, suffix):
        arrays = read_npz(file.path) if suffix == ".npz" else read_safetensors(file.path)
        if wanted := [*zip(file.picked, file.picked, strict=True), *file.named]:
            file.allow(*dict(file.named))
            arrays = {name: _take(Selection(file.path, (stored,)), dict(arrays), stored) for name, stored in wanted}
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                hints = [f"to leave it out: {file.words([other for other in arrays if other != name])}"]
                raise InputError(f"{name!r} in {file.path} must be real numbers, not {array.dtype}", hints=hints)
            if array.dtype == np.float16:
                arrays[name] = array.astype(np.float32)
            arrays[name].flags.writeable = False
        return arrays
