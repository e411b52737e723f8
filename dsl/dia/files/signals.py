"""Lets the signals that end a process unwind it first, as Ctrl-C does, so that drafts are removed and sweeps saved."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(BaseException):
    """Not a `KeyboardInterrupt`, after which the REPL would go on."""


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """The signal still ends the process, once the block has been left. One that has a handler is left to it."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` sends it twice, and the second must not cut the cleaning up short
            raise Terminated

    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    taken = [number for number in _ENDINGS if is_main and signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, stop)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
