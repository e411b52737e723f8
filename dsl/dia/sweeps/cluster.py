"""Runs a plan's blocks on Dask. They come back in order, so the sums are those of a local sweep."""

from __future__ import annotations

import io
import itertools
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, no_type_check

import attrs

from dia.sweeps import release
from dia.sweeps.blocks import Block, Part
from dia.sweeps.plan import Group, Plan
from dia.sweeps.study import Study
from dia_runtime.errors import InputError, RunError
from dia_runtime.machine import library

_SECONDS_TO_CONNECT = 10
_BLOCKS_PER_THREAD = 4  # that are under way or waiting to be fetched


def check_scheduler(scheduler: object) -> None:
    library("distributed", "cluster", "a sweep on a scheduler")
    from distributed import Client

    if not isinstance(scheduler, str | Client):
        hints = ["for a cluster, give Client(cluster)"]
        raise InputError(f"scheduler must be an address or a Client, not a {type(scheduler).__name__}", hints=hints)
    # Given no address, Dask would start a cluster of its own.
    if isinstance(scheduler, str) and not scheduler.strip():
        raise InputError("the scheduler's address is empty", hints=["it looks like tcp://127.0.0.1:8786"])
    if isinstance(scheduler, Client) and (scheduler.asynchronous or scheduler.status != "running"):
        raise InputError(f"the Client is {'asynchronous' if scheduler.asynchronous else scheduler.status}")


@contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    """A client that the caller gave stays open."""
    if not isinstance(scheduler, str):
        yield scheduler
        return
    from distributed import Client

    try:
        client: Any = Client(scheduler.strip(), timeout=_SECONDS_TO_CONNECT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, RuntimeError) as error:
        hints = [str(error)[:200], "the address is the one that `dask scheduler` prints, like tcp://127.0.0.1:8786"]
        raise InputError(f"can't reach a Dask scheduler at {scheduler}", hints=hints) from None
    try:
        yield client
    finally:
        client.close()


@no_type_check  # or typeguard would add names of its own to what is sent
def _sent_by_value() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Functions that a worker, and the scheduler, can unpickle without dia: Dask sends a local function's code.

    A worker that can't unpickle its task never answers, so their arguments are plain Python too.
    """

    def installed():
        try:
            from dia.sweeps.release import build

            return build()
        except Exception as error:
            missing = {"dia": "no dia", "dia.sweeps.release": "dia 0.1.0"}
            return missing.get(getattr(error, "name", None), f"a dia that can't be imported ({error})")

    def dia_sweep(expected, study, point, block):  # the name that the dashboard shows
        from distributed import get_worker

        if (found := installed()) != expected:
            return get_worker().address, found, None
        from dia.sweeps.worker import part_of

        return get_worker().address, found, part_of(study, point, block)

    return installed, dia_sweep


def _check_worker(worker: str, found: str) -> None:
    if found != release.build():
        hints = ["install this same dia on every worker, and restart them"]
        raise RunError(f"the worker at {worker} has {found}, and this sweep needs {release.build()}", hints=hints)


def parts_on(scheduler: Any, plan: Plan, skipped: int) -> Generator[tuple[Group, Block, Part]]:
    from distributed import KilledWorker

    # Dask owns a worker's cores, and gives each task one.
    study = attrs.evolve(
        plan.study, settings=attrs.evolve(plan.study.settings, threads=plan.study.settings.threads or 1)
    )
    with _connected(scheduler) as client:
        try:
            yield from _in_order(client, study, plan.blocks(skipped))
        except KilledWorker:
            hints = ["they may have too little memory: see their logs"]
            raise RunError("one block of runs was lost with several workers in turn", hints=hints) from None
        except (CancelledError, OSError) as error:
            raise RunError("the connection to the Dask scheduler was lost", hints=[str(error)[:200]]) from None
        except ImportError as error:  # of a library that dia loads only when it needs it
            raise RunError(f"a worker can't run the sweep: {error}", hints=["install dia there again"]) from None


def _in_order(client: Any, study: Study, blocks: Iterator[tuple[Group, Block]]) -> Iterator[tuple[Group, Block, Part]]:
    installed, task = _sent_by_value()
    for worker, found in sorted(client.run(installed, on_error="ignore").items()):
        _check_worker(worker, found)
    # A task and not scattered data, since only a task can be done again when its worker dies.
    remote = client.submit(io.BytesIO, pickle.dumps(study), pure=False)
    waiting: deque[tuple[Group, Block, Any]] = deque()
    threads, counted = 0, -1.0
    try:
        while True:
            if time.monotonic() > counted + 1:  # workers come and go
                threads, counted = sum(client.nthreads().values()), time.monotonic()
            room = max(0, _BLOCKS_PER_THREAD * max(threads, 2) - len(waiting))
            for group, block in itertools.islice(blocks, room):
                future = client.submit(task, release.build(), remote, group.point, block, pure=False)
                waiting.append((group, block, future))
            if not waiting:
                return
            group, block, future = waiting.popleft()
            try:
                worker, found, part = future.result()
            finally:
                future.release()
            _check_worker(worker, found)  # it may have joined since the sweep began
            yield group, block, part
    finally:
        for future in [*[future for _, _, future in waiting], remote]:
            future.release()
