"""Calls a region's kernel on the values in a scope. A small call is mostly this module, so it does little."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dia_runtime import progress
from dia_runtime.backends.native.call import Call
from dia_runtime.ir.array_forms import Array
from dia_runtime.kernels.chains import Chain
from dia_runtime.kernels.cpu import cache, cores, header
from dia_runtime.kernels.region import LEAST_ROWS, LEAST_TOKENS, Region, Skipping, Variant
from dia_runtime.kernels.target import always_skips
from dia_runtime.progress import Task
from dia_runtime.values import Scope

# In operations, of which a core does about thirty in a nanosecond at best, and one at worst.
_WORTH_A_THREAD = 3e6
_WORTH_A_PHASE = 3e5
_WORTH_A_TICKET = 1e4
_WATCHED = 4e8
_WORTH_A_SEARCH = 3e10  # beside these, compiling the search for pairs is quick, even if it turns out to gain nothing

_FLOAT64 = np.dtype(np.float64)
_LINE = 128  # bytes that no two threads should share


class Launch(Call):
    def __init__(
        self, region: Region, scope: Scope, dtype: np.dtype[Any], flushes: bool, stops: Sequence[int] = ()
    ) -> None:
        super().__init__(region, scope, dtype, stops)
        self.flushes = flushes
        even = all(_is_even(carrier.weights) for carrier in self.carriers)
        mutual = even and bool(region.parities) and all(carrier.rows == carrier.count for carrier in self.carriers)
        self.operations = region.total(region.operations, scope, self.rows)
        self.tokens = max([carrier.count for carrier in self.carriers], default=self.rows)
        for skipping in self._ways_to_skip():
            self.key = region.signature, Variant(dtype.itemsize == 4, even, mutual, skipping)
            self.kernel = cache.found(self.key)
            if self.kernel:
                break

    def _ways_to_skip(self) -> list[Skipping]:
        """Any that is compiled will do, since they give the same numbers. If none is, the last is taken."""
        is_large = self.rows >= LEAST_ROWS and self.tokens >= LEAST_TOKENS and max(self.rows, self.tokens) < 2**31
        if not (is_large or always_skips.get()) or not self.region.reasons:
            return [Skipping.NEVER]
        if always_skips.get():
            return [Skipping.ALWAYS]
        return [Skipping.CHOOSES] + [Skipping.PROBES] * (self.operations * self.batch < _WORTH_A_SEARCH)

    def has_waited(self) -> bool:
        """Counts what this call would take on arrays, and says whether the calls of all regions that would
        share its kernel add up to a compilation."""
        calls = self.region.total(self.region.array_calls, self.scope, self.rows)
        spent = cache.waited(self.key, 8e-6 * calls + 4e-10 * self.operations * self.batch)
        return spent >= 0.06 + 0.002 * sum(self.region.array_calls.values())

    def compile(self) -> None:
        from dia_runtime.kernels.cpu import kernel, rowwise

        write = rowwise.write if isinstance(self.region, Chain) else kernel.write
        self.kernel = cache.made(self.key, partial(write, self.region, self.key[1]))

    def is_short(self) -> bool:
        return self.operations * self.batch < _WATCHED

    def _words(self) -> list[int]:
        """The arrays are laid out exactly as the kernel reads them, so that it can't read past an end."""
        region, batch, dtypes, arrays = self.region, self.batch, (_FLOAT64, self.dtype), []
        for value, (shape, is_run, has_rows, source) in zip(self.values, region.inputs, strict=True):
            if has_rows:
                shape = (self.rows if source is None else self.scope[source].rows, *shape)
            if value.shape[1:] != shape:
                value = np.broadcast_to(value, (value.shape[0], *shape))
            arrays.append(np.ascontiguousarray(value, dtypes[is_run]))
        arrays += [np.ascontiguousarray(array, _FLOAT64) for array in self.weighings]
        for k, (shape, is_run, has_rows, _) in enumerate(region.outputs):
            axes = (batch, self.rows) if has_rows else (batch,) if k < len(region.roots) else (batch, len(self.stops))
            self.outputs.append(np.empty(axes + shape, dtypes[is_run]))
        self._held = arrays = arrays + self.outputs
        words = [carrier.count for carrier in self.carriers]
        for array in arrays:
            assert len(array) in (1, batch)
            words += array.ctypes.data, 0 if len(array) == 1 else array.nbytes // batch
        return words

    def run(self, threads: int | None, task: Task | None = None) -> None:
        assert self.kernel is not None
        needs, batch, wanted = self.kernel.needs, self.batch, threads
        tiles = -(-self.rows // needs.width)
        threads, team = self._threads(threads, tiles) if self.operations * batch >= _WORTH_A_THREAD else (1, False)

        # One allocation: the arguments, the stops and the faults, then what is shared, then what is private.
        words = self._words()
        stops = header.HEADER + len(words)
        faults = stops + len(self.stops) + 1
        spare, points = _lines(needs.per_tile * tiles), _lines(max(self.rows, self.tokens))
        shared, private = _lines(needs.uniform + spare + needs.per_point * points), _lines(needs.private)
        head, members = _lines(8 * (faults + batch)), 1 if team else threads
        memory = np.empty(_LINE + head + shared * members + private * threads, np.uint8)
        start = _lines(base := ctypes.addressof(ctypes.c_char.from_buffer(memory.data)))
        flushes = self.flushes and self.region.may_flush
        leading = batch, self.rows, team, start + 8 * faults, start + 8 * stops, cores.nap(), flushes, spare, points
        form = f"{8 * header.BATCH}x{faults - header.BATCH}q{8 * batch}x"
        struct.pack_into(form, memory.data, start - base, *leading, *words, *self.stops, -1)
        self._arguments = arguments = memory.data[start - base : start - base + head].cast("q")

        first, second = start + head + needs.uniform, start + head + shared * members
        if threads == 1 and self.is_short():
            self._call(start, first, second)
        else:
            places = [(start, first + shared * (k % members), second + private * k) for k in range(threads)]
            self._carry_out([partial(self._call, *addresses) for addresses in places], task)
        if arguments[header.WOULD_SKIP]:
            self.key, self.outputs = (self.key[0], self.key[1]._replace(skipping=Skipping.CHOOSES)), []
            self.compile()
            self.run(wanted, task)
        elif arguments[header.FAULTED]:
            self.faults = np.array(arguments[faults : faults + batch])

    def _threads(self, wanted: int | None, tiles: int) -> tuple[int, bool]:
        """How many threads, and whether they share one member's tiles (a team) or take whole members."""
        threads, phases = cores.available(wanted), self.region.total(self.region.phases, self.scope, 1)
        meetings = max(1, phases) * max(_WORTH_A_PHASE, _WORTH_A_TICKET * tiles)
        team = threads > 1 and self.batch == 1 and tiles > 1 and self.operations >= meetings
        return min(threads, tiles if team else self.batch), team

    def _call(self, arguments: int, shared: int, private: int) -> None:
        """A bound method, so that a thread in the kernel keeps the launch and its memory alive after Ctrl-C."""
        assert self.kernel is not None
        self.kernel.function(arguments, shared, private)

    def _carry_out(self, works: Sequence[partial[None]], task: Task | None) -> None:
        arguments, before = self._arguments, task.done if task else 0

        def report() -> None:
            if task is not None:
                task.done = before + arguments[header.STEPS]
            elif self.batch == 1:
                own.done, own.total = arguments[header.PART], arguments[header.WHOLE]

        try:
            if self.is_short():
                cores.together(works)
            else:
                with progress.task("a kernel", 0) as own:
                    cores.watched(works, report)
        finally:
            arguments[header.HALT] = 1
            if task is not None:
                task.done = before


def _lines(count: int) -> int:
    return -(-count // _LINE) * _LINE


def _is_even(weights: Array) -> bool:
    if weights.size > 4096:
        return bool(weights.min() == weights.max() > 0)
    content = weights.tobytes()  # for a few, this is quicker
    return bool(content == content[:8] * weights.size and weights.item(0) > 0)
