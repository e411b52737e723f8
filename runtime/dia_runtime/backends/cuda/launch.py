"""Runs a region on a card: its phases in pieces, and its loops step by step, with all the tables kept there.

The host waits for the card only now and then. That is when it takes Ctrl-C, and looks at the faults.
"""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dia_runtime import progress
from dia_runtime.backends.cuda.memory import Buffer, Memory
from dia_runtime.backends.native.call import Call
from dia_runtime.ir.array_forms import Array, is_whole
from dia_runtime.kernels.cuda import schedule
from dia_runtime.kernels.cuda.schedule import ALIGNMENT, SPAN, THREADS, WARP, End, Phase, Repeat, Schedule, Variant
from dia_runtime.kernels.region import Region
from dia_runtime.progress import Task
from dia_runtime.values import Scope

FULL = 32 * THREADS  # threads that keep a multiprocessor busy
MOST_UNSPLIT = 128  # tokens, up to which a phase is one launch
MOST_PARTS = 128  # that are made only to fill the card, since one thread joins them
LONGEST_SPAN = 32 * schedule.BLOCK  # past this, the rounding of a part's sums would grow with the tokens
PIECE_BYTES = 2**28
# In operations on float32. A desktop's driver ends a kernel after some seconds, and Ctrl-C waits for it.
PIECE = 2**37
LONGEST_THREAD = 2**29
_LAUNCHES = 512  # between two waits

_KEPT = 256
_BYTE, _FLOAT64, _INT64 = np.dtype(np.uint8), np.dtype(np.float64), np.dtype(np.int64)
_schedules: OrderedDict[tuple[bytes, Variant], Schedule] = OrderedDict()
_writing = threading.Lock()


def _schedule_for(region: Region, variant: Variant) -> Schedule:
    from dia_runtime.kernels.cuda.phases import write

    key = region.signature, variant
    with _writing:
        _schedules[key] = found = _schedules.pop(key, None) or write(region, variant)
        while len(_schedules) > _KEPT:
            _schedules.popitem(last=False)
    return found


class _Cut(NamedTuple):
    """How a phase is cut: its `items` into pieces, and the tokens of each partial into so many parts of a span."""

    items: int
    piece: int
    parts: list[tuple[int, int]]
    work: float  # for one item


class _Hopeless(Exception):
    """Every member of the batch has a fault."""


class Launch(Call):
    def __init__(
        self, region: Region, scope: Scope, dtype: np.dtype[Any], memory: Memory, stops: Sequence[int] = ()
    ) -> None:
        super().__init__(region, scope, dtype, stops)
        self.memory = memory
        # The inputs are laid out exactly as the kernels read them, so that none can read past an end.
        self._layouts: list[Buffer] = []
        for value, (shape, is_run, has_rows, source) in zip(self.values, region.inputs, strict=True):
            rows = [self.rows if source is None else scope[source].rows] * has_rows
            self._layouts.append(Buffer(0, (len(value), *rows, *shape), dtype if is_run else _FLOAT64))
        tables = [layout for layout, port in zip(self._layouts, region.inputs, strict=True) if port.has_rows]
        self._layouts += [Buffer(0, tuple(array.shape), _FLOAT64) for array in self.weighings]
        variant = Variant(
            single=dtype.itemsize == 4,
            even=all(_is_even(carrier.weights) for carrier in self.carriers),
            split=any(carrier.count > MOST_UNSPLIT for carrier in self.carriers),
            aligned=not any(table.stride % ALIGNMENT for table in tables),
        )
        self._schedule = _schedule_for(region, variant)
        self._words = {"rows": self.rows} | {f"count{k}": carrier.count for k, carrier in enumerate(self.carriers)}
        self._buffers: list[Buffer] = []
        self._cuts: dict[int, _Cut] = {}  # by the identity of the phase
        self._counts: dict[tuple[End, End], float] = {}
        self._queued = 0.0  # since the last wait, in pieces

    def suits(self) -> bool:
        """Whether all members take the same steps, and no thread would go on for too long to be stopped."""
        return all(map(self._suits, _flattened(self._schedule.steps)))

    def run(self, threads: int | None = None, task: Task | None = None) -> None:
        before = task.done if task else 0
        with self.memory.held(), progress.task("a kernel", 0) as self._progress:
            for value, layout in zip(self.values + self.weighings, self._layouts, strict=True):
                self._add(self.memory.holding(value, layout.shape, layout.dtype))
            outputs = self._allocated()
            try:
                with suppress(_Hopeless):
                    self._take(self._schedule.steps, task)
                    self._wait()
            finally:
                if task is not None:
                    task.done = before
            self.outputs = [*map(self.memory.value, outputs)]

    def _add(self, buffer: Buffer) -> Buffer:
        name = f"table{len(self._buffers)}"
        self._words[name], self._words[f"{name}.stride"] = buffer.address, buffer.stride
        self._buffers.append(buffer)
        return buffer

    def _allocated(self) -> list[Buffer]:
        """The outputs, and all else that the kernels write."""
        memory, outputs, batch = self.memory, [], self.batch
        for k, (shape, is_run, has_rows, _) in enumerate(self.region.outputs):
            axes = [self.rows] if has_rows else [] if k < len(self.region.roots) else [len(self.stops)]
            outputs.append(self._add(memory.empty((batch, *axes, *shape), self.dtype if is_run else _FLOAT64)))
        for has_rows, size in self._schedule.scratch:
            self._add(memory.empty((batch, _rounded_up(size * (self.rows if has_rows else 1), ALIGNMENT)), _BYTE))
        sizes: dict[str, int] = {}
        for phase in _flattened(self._schedule.steps):
            if isinstance(phase, Phase):
                cut = self._cuts[id(phase)] = self._cut(phase)
                for name, size in _shared_bytes(phase, cut.piece, cut.parts):
                    sizes[name] = max(size, sizes.get(name, 0))
        self._shared = {name: memory.empty((size,), _BYTE) for name, size in sizes.items()}
        self._shared["faults"] = memory.zeros((batch,), _INT64)
        self._words |= {name: buffer.address for name, buffer in self._shared.items()}
        return outputs

    def _count(self, ends: tuple[End, End]) -> float:
        """A loop's steps; NaN unless they are whole, and as many for all members."""
        if ends not in self._counts:
            start, stop = (
                np.array(end) if isinstance(end, float) else self.memory.numbers(self.values[end.table]) for end in ends
            )
            counts = np.maximum(np.round(stop - start), 0)
            is_sound = (is_whole(np, start) & is_whole(np, stop)).all() and counts.min() == counts.max()
            self._counts[ends] = float(counts.max()) if is_sound else math.nan
        return self._counts[ends]

    def _work(self, work: Sequence[schedule.Work]) -> float:
        return sum(
            operations * math.prod(map(self._count, loops)) * math.prod(self.carriers[k].count for k in carriers)
            for operations, loops, carriers in work
        )

    def _suits(self, step: Phase | Repeat) -> bool:
        if isinstance(step, Repeat):
            return not math.isnan(self._count(step.ends))
        works = [self._work(step.work), *[self._work(partial.work) * SPAN for partial in step.partials]]
        kernels = [step.kernel, *[partial.kernel for partial in step.partials]]
        fits = all(len(kernel.words) <= schedule.MOST_WORDS for kernel in kernels)
        return fits and all(work * step.lanes <= LONGEST_THREAD for work in works)

    def _cut(self, phase: Phase) -> _Cut:
        """A piece has enough threads to fill the card if it can, but no more work or memory than is safe."""
        items = self.batch * (-(-self.rows // phase.lanes) if phase.has_rows else 1)
        counts = [self.carriers[partial.carrier].count for partial in phase.partials]
        per_token = [self._work(partial.work) * phase.lanes for partial in phase.partials]
        work = self._work(phase.work) * phase.lanes + sum(map(math.prod, zip(per_token, counts, strict=True)))
        work *= self.dtype.itemsize // 4
        full = FULL * self.memory.card.processors
        # Fewer threads than that would leave most of the card idle, and take no less time.
        piece = min(items, max(int(PIECE / work), WARP if phase.partials else full // 16))
        while True:
            wanted, parts = min(MOST_PARTS, -(-full // piece)), []
            for count, each in zip(counts, per_token, strict=True):
                span = _rounded_up(min(-(-count // wanted), LONGEST_SPAN, int(LONGEST_THREAD / each)), SPAN)
                parts.append((-(-count // span), span))
            if piece == 1 or sum(size for _, size in _shared_bytes(phase, piece, parts)) <= PIECE_BYTES:
                return _Cut(items, piece, parts, work)
            piece = -(-piece // 2)

    def _take(self, steps: Sequence[Phase | Repeat], task: Task | None) -> None:
        for step in steps:
            if isinstance(step, Phase):
                self._phase(step)
            else:
                self._repeat(step, task)

    def _phase(self, phase: Phase) -> None:
        words, cut = self._words, self._cuts[id(phase)]
        for k, (parts, span) in enumerate(cut.parts):
            words[f"parts{k}"], words[f"span{k}"] = parts, span
        for first in range(0, cut.items, cut.piece):
            items = min(cut.piece, cut.items - first)
            words["first"], words["items"] = first, items
            for partial, (parts, _) in zip(phase.partials, cut.parts, strict=True):
                self._launch(partial.kernel, items * parts)
            self._launch(phase.kernel, items)
            self._queued += items * cut.work / PIECE
            if self._queued >= 2:
                self._wait()
                if cut.items > cut.piece:
                    self._progress.done, self._progress.total = first + items, cut.items

    def _launch(self, kernel: schedule.Kernel, threads: int) -> None:
        self._words["private.stride"] = kernel.private
        self.memory.card.launch(kernel, threads, self._words, self.memory.stream)
        self._queued += 2 / _LAUNCHES

    def _repeat(self, loop: Repeat, task: Task | None) -> None:
        words, (before, after) = self._words, (f"table{table}" for table in loop.tables)
        frames = {} if loop.observing is None else {stop: frame for frame, stop in enumerate(self.stops)}
        for done in range(int(self._count(loop.ends))):
            words[f"done{loop.number}"] = done
            self._take(loop.step, None)
            words[before], words[after] = words[after], words[before]
            if done + 1 in frames:
                words["frame"] = frames[done + 1]
                self._take(loop.observing or (), None)
            if task is not None:
                task.advance(1)

    def _wait(self) -> None:
        self.memory.card.wait(self.memory.stream)
        self._queued = 0
        faults = self.memory.numbers(self.memory.value(self._shared["faults"]))
        self.faults = faults if faults.any() else None
        if self.region.is_stage and faults.all():
            raise _Hopeless


def _flattened(steps: Sequence[Phase | Repeat]) -> Iterator[Phase | Repeat]:
    for step in steps:
        yield step
        if isinstance(step, Repeat):
            yield from _flattened([*step.step, *(step.observing or ())])


def _shared_bytes(phase: Phase, items: int, parts: Sequence[tuple[int, int]]) -> Iterator[tuple[str, int]]:
    """The memory that one piece needs, and that the next uses again."""
    private = phase.kernel.private * items
    for k, (partial, (count, _)) in enumerate(zip(phase.partials, parts, strict=True)):
        yield f"sums{k}", _rounded_up(items * count, WARP) * partial.entries * phase.lanes * 8
        private = max(private, partial.kernel.private * items * count)
    if private:
        yield "private", private


def _rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _is_even(weights: Array) -> bool:
    return bool(((weights == weights[0, 0]) & (weights > 0)).all())
