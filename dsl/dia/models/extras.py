"""The libraries of the `models` extra."""

from __future__ import annotations

import importlib
from typing import Any

from dia_runtime.errors import InputError


def library(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        hints = ["pip install 'dia-lang[models]'"]
        raise InputError(f"{purpose} needs {name}, which isn't installed", hints=hints) from None
