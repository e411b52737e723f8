"""What this computer has: its memory, and the libraries of dia's extras."""

from __future__ import annotations

import importlib
from typing import Any

from dia_runtime.errors import InputError


def memory_bytes() -> int:
    """Physical memory."""
    import psutil

    return psutil.virtual_memory().total


def library(name: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        hints = [f'in a checkout of dia: pip install ".[{extra}]"']
        raise InputError(f"{purpose} needs {name}, which isn't installed", hints=hints) from None
