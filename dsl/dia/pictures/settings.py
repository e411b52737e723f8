"""Keeps the user's settings for Matplotlib, such as a back end or TeX that isn't installed, out of dia's pictures."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dia_runtime.errors import InputError

# Labels may need the user's fonts, and a journal its way of embedding them.
_KEPT = ("font.family", "font.serif", "font.sans-serif", "font.monospace", "pdf.fonttype", "svg.fonttype")
_lock = threading.RLock()  # Matplotlib's settings and the filters of warnings belong to the whole process


@contextmanager
def own_settings() -> Iterator[None]:
    """All drawing happens inside this, and so does the first import of a module that draws."""
    with _lock:
        matplotlib = _matplotlib()
        kept = {key: matplotlib.rcParams[key] for key in _KEPT}
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(kept)
            # A character that the font lacks is drawn as a box, which says so well enough.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            yield


def _matplotlib() -> Any:
    """Its import fails if MPLBACKEND names an unknown back end. dia needs none, but the user's own plots may."""
    backend = None if "matplotlib" in sys.modules else os.environ.pop("MPLBACKEND", None)
    try:
        import matplotlib
    except UnicodeDecodeError:
        raise InputError("Matplotlib can't read your matplotlibrc", hints=["save it with the encoding UTF-8"]) from None
    finally:
        if backend is not None:
            os.environ["MPLBACKEND"] = backend
    if backend:
        with suppress(ValueError):
            matplotlib.rcParams["backend"] = backend
    return matplotlib
