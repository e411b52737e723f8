"""Long work reports how far it is. Nothing is shown unless a front end is `watching`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

import attrs

_Item = TypeVar("_Item")


@attrs.define(eq=False)
class Task:
    label: str
    total: float
    done: float = 0

    def advance(self, amount: float) -> None:
        self.done += amount


Tasks: TypeAlias = list[Task]
"""The tasks under way, outermost first. A front end reads it from a thread of its own."""

_tasks: ContextVar[Tasks | None] = ContextVar("tasks", default=None)


@contextmanager
def watching() -> Iterator[Tasks]:
    tasks: Tasks = []
    reset = _tasks.set(tasks)
    try:
        yield tasks
    finally:
        _tasks.reset(reset)


@contextmanager
def task(label: str, total: float) -> Iterator[Task]:
    started, tasks = Task(label, total), _tasks.get()
    if tasks is not None:
        tasks.append(started)
    try:
        yield started
    finally:
        if tasks is not None:
            tasks.remove(started)


def counted(label: str, items: Sequence[_Item]) -> Iterable[_Item]:
    """The items, each a unit of a task. A short run that nobody watches pays nothing for it."""
    return items if len(items) < 2 or _tasks.get() is None else _counted(label, items)


def _counted(label: str, items: Sequence[_Item]) -> Iterator[_Item]:
    with task(label, len(items)) as started:
        for item in items:
            yield item
            started.advance(1)
