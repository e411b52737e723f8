"""Writing files so that a failure leaves the old ones as they were, and loses no new one that is whole."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO, TypeAlias

from dia.files.signals import unwinding_on_signals
from dia_runtime.errors import InputError

_Name: TypeAlias = str | os.PathLike[str]


class _Stream(io.BufferedWriter):
    def fileno(self) -> int:
        # Given the descriptor, NumPy and Pillow write to it themselves, and overlook a write that falls short.
        raise io.UnsupportedOperation("fileno")


class _Draft:
    """A hidden file beside the `target`, which is the file that `path` leads to. `cleaning` removes it."""

    def __init__(self, path: _Name, cleaning: ExitStack) -> None:
        self.path, self.target = path, _target(path)
        self.hidden = self.target.with_name(f".dia-{os.urandom(6).hex()}.part")
        if not self.target.parent.is_dir():
            raise InputError(f"can't write {path}: there is no folder {Path(path).parent}")
        cleaning.callback(self.hidden.unlink, missing_ok=True)
        self.file = cleaning.enter_context(io.FileIO(self.hidden, "x"))
        self.stream = _Stream(self.file)
        if self.target.is_file():
            self.hidden.chmod(stat.S_IMODE(self.target.stat().st_mode))

    def finish(self) -> None:
        self.stream.flush()
        os.fsync(self.file.fileno())
        self.stream.close()


def _target(path: _Name) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _check_replaceable(target: Path) -> None:
    if target.exists() and not target.is_file():
        raise OSError(f"it is {'a folder' if target.is_dir() else 'no ordinary file'}")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


@contextmanager
def _writing(path: _Name) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"can't write {path}: {(error.strerror or str(error)).lower()}") from None


def check_writable(path: _Name) -> None:
    """Raise now what `replacing` would raise after a long run."""
    with unwinding_on_signals(), _writing(path), ExitStack() as cleaning:
        _check_replaceable(_target(path))
        _Draft(path, cleaning).stream.close()


@contextmanager
def replacing(path: _Name) -> Iterator[BinaryIO]:
    """A binary stream that becomes the file at `path` once the block has ended without an error."""
    with replacing_all([path]) as (stream,):
        yield stream


@contextmanager
def replacing_all(paths: Sequence[_Name]) -> Iterator[Sequence[BinaryIO]]:
    """A stream for each path. No file is replaced until all are whole."""
    with unwinding_on_signals(), _writing(paths[0]), ExitStack() as cleaning:
        drafts = [_Draft(path, cleaning) for path in paths]
        yield [draft.stream for draft in drafts]
        for draft in drafts:
            draft.finish()
        try:
            for draft in drafts:
                _check_replaceable(draft.target)
            for draft in drafts:
                draft.hidden.replace(draft.target)
        except OSError as error:
            cleaning.pop_all()
            hints = [_kept(each) for each in drafts]
            raise InputError(
                f"can't replace {draft.path}: {(error.strerror or str(error)).lower()}", [], hints
            ) from None


def _kept(draft: _Draft) -> str:
    """Gives a whole draft a name that can be seen and opened, if it can, and says where the draft is."""
    if not draft.hidden.exists():
        return f"{draft.path} is the new one"
    place = draft.hidden
    with suppress(OSError):
        place = draft.hidden.rename(free_name(draft.target, "new"))
    return f"the new {draft.path} is kept as {place}"


def free_name(path: Path, word: str) -> Path:
    """For `r.csv` and `new`, the first of `r.new-1.csv`, `r.new-2.csv`, … that is not taken."""
    names = (path.with_suffix(f".{word}-{number}{path.suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
