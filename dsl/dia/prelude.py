"""Every prelude and built-in name as a Python object: `from dia.prelude import attn, center, flow`."""

from __future__ import annotations

from typing import Any

from dia.api import entries as _entries
from dia.api import evaluation as _evaluation

__all__ = list(_entries.library_names())


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"dia.prelude has no {name}")
    return globals().setdefault(name, _evaluation.evaluated(_evaluation.term_of(name, None, {})))


def __dir__() -> list[str]:
    return __all__
