"""Arrays in `.npy`, `.npz` and `.safetensors` files. Nothing is unpickled, and no claimed size is trusted."""

from __future__ import annotations

import math
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dia_runtime.errors import DiaError, InputError
from dia_runtime.machine import memory_bytes

_DEFLATE_RATIO = 1032  # the most that deflate can shrink anything


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (DiaError, MemoryError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:  # a damaged file raises anything from SyntaxError to zlib.error
        raise InputError(
            f"{path} is damaged, or is no {path.suffix} file", hints=[str(error)[:200] or type(error).__name__]
        ) from None


def check_fits(path: Path, size: int) -> None:
    memory = memory_bytes()
    if size > memory:
        raise InputError(f"{path} needs {size / 1e9:,.1f} GB, and this computer has {memory / 1e9:,.1f} GB of memory")


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    stream.seek(0)
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    return shape, dtype


def _array(stream: IO[bytes], size: int, what: str) -> NDArray[Any]:
    shape, dtype = _header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{what} holds pickled objects, which are never loaded",
            hints=["save an array of numbers: numpy.asarray(values, float)"],
        )
    claimed, held = math.prod(shape) * dtype.itemsize, size - stream.tell()
    if claimed != held or not dtype.itemsize:
        raise InputError(f"{what} is damaged: an array of shape {shape} takes {claimed:,} bytes, and it has {held:,}")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def read_npy(path: Path) -> NDArray[Any]:
    size = path.stat().st_size
    check_fits(path, size)
    with _decoding(path), path.open("rb") as stream:
        return _array(stream, size, str(path))


def read_npz(path: Path, notes: bool = True) -> dict[str, NDArray[Any]]:
    """Its arrays, but no other file in it. Without `notes`, a single text or object is left out too."""
    arrays = {}
    with _decoding(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_fits(path, size)
        deflated = sum(
            member.file_size for member in archive.infolist() if member.compress_type <= zipfile.ZIP_DEFLATED
        )
        if deflated > _DEFLATE_RATIO * path.stat().st_size:
            raise InputError(f"{path} is damaged: it claims {size:,} bytes, more than a file of its size can hold")
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name in arrays or b"PK\x01\x02" in member.comment:  # a spoilt length hides the next arrays in a comment
                raise InputError(f"{path} is damaged: its entry for {name!r} is repeated or spoilt")
            with archive.open(member) as stream:
                magic = stream.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
                if not magic and (name == member.filename or name.startswith("__MACOSX/")):
                    continue
                shape, dtype = _header(stream)
                if notes or shape or dtype.kind not in "OSU":
                    arrays[name] = _array(stream, member.file_size, f"{name!r} in {path}")
    return arrays


def read_safetensors(path: Path) -> dict[str, NDArray[Any]]:
    """Half-precision tensors come as float32, which holds them exactly."""
    import ml_dtypes
    from safetensors import safe_open

    check_fits(path, path.stat().st_size)
    arrays = {}
    # A mapped file would count in memory beside the arrays read from it.
    with _decoding(path), safe_open(path, framework="np", backend="pread") as archive:
        for name in archive.keys():  # noqa: SIM118
            # Such numbers mean little without their scales, which each library stores in its own way.
            if (kind := archive.get_slice(name).get_dtype()).partition("_")[0] in ("F4", "F6", "F8"):
                hints = ["dequantize the weights, and save them as float16, bfloat16, float32 or float64"]
                raise InputError(f"{name!r} in {path} is float{kind[1]} ({kind}), which dia doesn't read", hints=hints)
            array = archive.get_tensor(name)
            arrays[name] = array.astype(np.float32) if array.dtype in (np.float16, ml_dtypes.bfloat16) else array
    return arrays
