"""The kernels that have been compiled, by structure, sizes and dtype. The least recently used are freed."""

from __future__ import annotations

import atexit
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from dia_runtime.kernels.cpu import cores
from dia_runtime.kernels.target import Vectors, is_portable

if TYPE_CHECKING:
    from dia_runtime.kernels.cpu.compiler import Compiled

CAPACITY = 256

compilations = 0  # in this process, for tests and benchmarks
_kernels: OrderedDict[Hashable, Compiled] = OrderedDict()
_waited: dict[Hashable, float] = {}
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )


@atexit.register
def _let_llvm_finish() -> None:
    """It would crash if the process ended under it."""
    with _compiling:
        pass


def found(key: Hashable) -> Compiled | None:
    key = key, is_portable.get()
    try:
        _kernels.move_to_end(key)
        return _kernels[key]
    except KeyError:
        return None


def waited(key: Hashable, seconds: float) -> float:
    """Adds to the time that arrays are thought to have taken on the work of a kernel, and gives the total."""
    if len(_waited) > 16 * CAPACITY:
        _waited.clear()
    _waited[key] = total = _waited.get(key, 0) + seconds
    return total


def made(key: Hashable, write: Callable[[Vectors], Any]) -> Compiled:
    """A large kernel keeps LLVM for seconds, deaf to Ctrl-C, so another thread calls it."""
    kernels: list[Compiled] = []
    context = copy_context()
    cores.watched([lambda: kernels.append(context.run(_made, key, write))], lambda: None)
    return kernels[0]


def _made(key: Hashable, write: Callable[[Vectors], Any]) -> Compiled:
    global compilations
    with _compiling:
        from dia_runtime.kernels.cpu.compiler import Compiled, host

        kernel = found(key)
        if kernel is None:
            target = host(is_portable.get())
            kernel = _kernels[key, is_portable.get()] = Compiled(write(Vectors.of(target)), target)
            compilations += 1
            while len(_kernels) > CAPACITY:
                _kernels.popitem(last=False)
        return kernel
