"""Where a picture may be saved."""

from __future__ import annotations

import os
from pathlib import Path

from dia.files.replace import check_writable
from dia_runtime.errors import InputError


def check_picture_path(path: object, animated: bool = True) -> Path:
    """Raise before a run what saving the picture would raise after it."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name, not a {type(path).__name__}")
    file, suffixes = Path(path), [".png", ".svg", ".pdf"] + [".gif"] * animated
    if file.suffix.lower() not in suffixes:
        raise InputError(
            f"can't write {file}: this picture's name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}"
        )
    check_writable(file)
    return file
