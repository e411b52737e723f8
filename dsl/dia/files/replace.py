"""Writing a file so that a failure leaves the old one as it was."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dia_runtime.errors import InputError


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    """The real target, and a name beside it that is gone afterwards."""
    try:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if not target.parent.is_dir():
            raise InputError(f"can't write {path}: there is no folder {Path(path).parent}")
        if target.exists() and not target.is_file():
            raise InputError(f"can't write {path}: it is {'a folder' if target.is_dir() else 'no ordinary file'}")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        draft = target.with_name(f".dia-{os.urandom(6).hex()}.part")
        try:
            yield target, draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"can't write {path}: {(error.strerror or str(error)).lower()}") from None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now what `replacing` would raise after a long run."""
    with _draft(path) as (_, draft):
        draft.touch(exist_ok=False)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary stream that becomes the file at `path` once the block has ended without an error."""
    with _draft(path) as (target, draft):
        with draft.open("xb") as stream:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
