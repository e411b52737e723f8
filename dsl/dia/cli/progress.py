"""A progress bar for whatever takes over two seconds, on a terminal only."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dia.cli.console import is_terminal
from dia_runtime import progress
from dia_runtime.errors import printable

_PATIENCE, _TICK = 2.0, 0.1  # seconds


@contextmanager
def progress_bar() -> Iterator[None]:
    """Watch the work inside. Print nothing there: the bar is cleared only at the end."""
    if not is_terminal(sys.stderr):
        yield
        return
    with progress.watching() as tasks:
        finished = threading.Event()
        watcher = threading.Thread(target=_watch, args=(tasks, finished), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


def share_done(tasks: progress.Tasks) -> float:
    """How far the outermost task is, if each task inside it is one unit of the one around it."""
    share = 0.0
    for task in reversed(tasks):
        if task.total > 0:
            share = min(1.0, (task.done + share) / task.total)
    return share


def _watch(tasks: progress.Tasks, finished: threading.Event) -> None:
    start = time.monotonic()
    if finished.wait(_PATIENCE):
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.fields[unit]}")
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        line, outermost, share = bar.add_task("working", total=None, unit=""), None, 0.0
        while not finished.is_set():
            now = list(tasks)
            if now and now[0] is not outermost:
                bar.remove_task(line)
                outermost, share = now[0], share_done(now)
                line = bar.add_task(
                    printable(outermost.label)[:50], total=1000, completed=int(1000 * share), unit="left"
                )
            share = max(share, share_done(now))  # a step with several integrals would send the bar back
            unit = "left" if outermost else f"{time.monotonic() - start:.0f} s so far"
            bar.update(line, completed=1000 * min(share, 0.999), unit=unit, refresh=True)
            finished.wait(_TICK)
