"""Runs a plan's blocks on Dask. They come back in order, so the sums are those of a local sweep."""

from __future__ import annotations

import functools
import itertools
import pickle
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import attrs

from dia.sweeps.blocks import Block, Part, run_block
from dia.sweeps.plan import Group, Plan
from dia.sweeps.sized import Sized, sized_at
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


class _Remote:
    """A study on a worker, which keeps what it has compiled."""

    def __init__(self, study: bytes) -> None:
        self._pickled = study
        self._sized = functools.lru_cache(4)(functools.partial(_sized_at, pickle.loads(study)))

    def __reduce__(self) -> tuple[object, ...]:
        return _Remote, (self._pickled,)

    def __sizeof__(self) -> int:
        return 2 * len(self._pickled)


def _sized_at(study: Study, point: tuple[tuple[int, int], ...]) -> Sized:
    return sized_at(study, dict(point))


def dia_sweep(remote: _Remote, point: Mapping[int, int], block: Block) -> Part:
    """The task, named for the dashboard."""
    return run_block(remote._sized(tuple(point.items())), block)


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
        except ImportError as error:
            hints = ["install the same version of dia on the scheduler and on every worker"]
            raise RunError(f"a worker can't run the sweep: {error}", hints=hints) from None


def _in_order(client: Any, study: Study, blocks: Iterator[tuple[Group, Block]]) -> Iterator[tuple[Group, Block, Part]]:
    # A task and not scattered data, since only a task can be done again when its worker dies.
    remote = client.submit(_Remote, pickle.dumps(study), pure=False)
    waiting: deque[tuple[Group, Block, Any]] = deque()
    threads, counted = 0, -1.0
    try:
        while True:
            if time.monotonic() > counted + 1:  # workers come and go
                threads, counted = sum(client.nthreads().values()), time.monotonic()
            room = max(0, _BLOCKS_PER_THREAD * max(threads, 2) - len(waiting))
            for group, block in itertools.islice(blocks, room):
                waiting.append((group, block, client.submit(dia_sweep, remote, group.point, block, pure=False)))
            if not waiting:
                return
            group, block, future = waiting.popleft()
            try:
                part = future.result()
            finally:
                future.release()
            yield group, block, part
    finally:
        for future in [*[future for _, _, future in waiting], remote]:
            future.release()
