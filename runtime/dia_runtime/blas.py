"""Keeps BLAS to one thread for a while. Its own threads spin long after each product, on the cores that others need."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


class _Users:
    def __init__(self) -> None:
        self.lock, self.count = threading.Lock(), 0
        self.limit: Any = None


_users = _Users()


def _forked() -> None:
    global _users
    limit, _users = _users.limit, _Users()
    if limit is not None:
        limit.restore_original_limits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)


@cache
def _libraries(has_scipy: bool) -> Any:
    """Those that are loaded. SciPy brings its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    users = _users
    with users.lock:
        if not users.count:
            users.limit = _libraries("scipy.linalg" in sys.modules).limit(limits=1)
        users.count += 1
    try:
        yield
    finally:
        with users.lock:
            users.count -= 1
            if not users.count:
                users.limit.restore_original_limits()
                users.limit = None
