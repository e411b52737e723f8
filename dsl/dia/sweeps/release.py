"""Which dia this is: a stored sweep records its release, and a cluster's workers must have the very same code."""

from __future__ import annotations

import functools
import hashlib
from importlib import metadata, resources
from pathlib import Path


def version() -> str:
    return metadata.version("dia-lang")


@functools.cache
def build() -> str:
    """The version and a digest of the source, since two checkouts may differ under one version.

    It is cached, so a process that outlives an upgrade goes on naming the code that it has loaded.
    """
    digest = hashlib.sha256()
    for package in "dia", "dia_runtime":
        root = Path(str(resources.files(package)))
        names = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.suffix in (".py", ".dia")]
        for name in sorted(name for name in names if "/." not in f"/{name}"):  # editors keep hidden copies
            digest.update((root / name).read_text("utf-8").encode())  # as text, for Windows' line ends
    return f"dia {version()} (source {digest.hexdigest()[:8]})"
