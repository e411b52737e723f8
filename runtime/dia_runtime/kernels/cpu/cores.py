"""The one owner of the cores: kernels and wide matrix products run on the same few threads."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue

_POLL_SECONDS = 0.05


def available(wanted: int | None) -> int:
    """Never more than the process may use. Pools of workers say what each may take by OMP_NUM_THREADS."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    wanted = wanted or (int(first) if first.isdecimal() else 0)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, wanted or _quota())


@cache
def _quota() -> int:
    """The cores that a container may keep busy."""
    from loky import cpu_count

    return int(cpu_count())


@cache
def nap() -> int:
    """The address of a C function that gives up the processor for some microseconds."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).usleep
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Job:
    """Work that is done once, by the first thread to claim it."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.work: Callable[[], object] | None = work
        self.error: BaseException | None = None
        self.claim, self.pending = threading.Lock(), threading.Lock()
        self.pending.acquire()

    def run(self) -> None:
        if self.claim.acquire(blocking=False):
            work, self.work = self.work, None
            try:
                assert work is not None
                work()
            except BaseException as error:
                self.error = error
            finally:
                del work
                self.pending.release()


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.threads = self.reserved = 0
        self.lock = threading.Lock()

    def submit(self, jobs: Sequence[_Job]) -> None:
        with self.lock:
            while self.threads < self.reserved + len(jobs):
                threading.Thread(target=self._serve, name=f"dia-{self.threads}", daemon=True).start()
                self.threads += 1
        for job in jobs:
            self.jobs.put(job)

    @contextmanager
    def holding(self, jobs: Sequence[_Job]) -> Iterator[None]:
        """Keeps a thread for each of these long jobs, so that no other work waits behind them."""
        with self.lock:
            self.reserved += len(jobs)
        try:
            self.submit([])
            for job in jobs:
                self.jobs.put(job)
            yield
        finally:
            with self.lock:
                self.reserved -= len(jobs)

    def _serve(self) -> None:
        while True:
            self.jobs.get().run()


_pool = _Pool()


def _forked() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)


def together(works: Sequence[Callable[[], object]]) -> None:
    """Does short pieces of work at once. The caller takes the first, and any that no other thread has begun."""
    jobs = [_Job(work) for work in works]
    _pool.submit(jobs[1:])
    for job in jobs:
        job.run()
        if job.error is not None:
            break
    _finish(jobs, lambda: None)


def watched(works: Sequence[Callable[[], object]], poll: Callable[[], None]) -> None:
    """Does long pieces of work at once, while the caller stays free to take Ctrl-C and to `poll`."""
    jobs = [_Job(work) for work in works]
    with _pool.holding(jobs):
        _finish(jobs, poll)


def _finish(jobs: Sequence[_Job], poll: Callable[[], None]) -> None:
    for job in jobs:
        while not job.pending.acquire(timeout=_POLL_SECONDS):
            poll()
        if job.error is not None:
            raise job.error
