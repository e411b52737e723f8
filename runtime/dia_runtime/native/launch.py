"""Calls a region's kernel on the values in a scope."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dia_runtime.arrays.values import Scope
from dia_runtime.ir.forms import Array
from dia_runtime.ir.node import Kind, Node, Precision, carrier_of
from dia_runtime.ir.size import known
from dia_runtime.native import cache, cores, layout
from dia_runtime.native.fusion import Chain
from dia_runtime.native.region import Region, has_rows
from dia_runtime.progress import Task

# In operations, of which a core does about thirty in a nanosecond at best, and one at worst.
_WORTH_A_THREAD = 3e6
_WORTH_A_PHASE = 3e5
_WATCHED = 4e8

_FLOAT64 = np.dtype(np.float64)
_BLANK_HEADER = [0] * layout.BATCH


class Launch:
    """One call. After `run`, `outputs` has the roots and then the observables, the latter with an axis for `stops`.

    `faults` is None if all are finite but for padding, and else as `layout.FAULTS` says.
    """

    def __init__(self, region: Region, scope: Scope, dtype: np.dtype[Any], stops: Sequence[int] = ()) -> None:
        self.region, self.scope, self.dtype, self.stops = region, scope, dtype, stops
        self.carriers = [scope[source] for source in region.carriers.values()]
        batch, rows, even = 1, 1, True
        for node in region.arrays:
            shape = scope[node].shape
            batch = max(batch, shape[0])
            if node.depth or (node.kind is Kind.TABLE and carrier_of(node) is region.carrier):
                rows = max(rows, shape[1])
        for node, carrier in zip(region.carriers, self.carriers, strict=True):
            batch = max(batch, len(carrier.weights), len(carrier.positions))
            rows = carrier.rows if node is region.carrier else rows
            even = even and bool((carrier.weights == carrier.weights[0, 0]).all())
        self.batch, self.rows, self.even = batch, rows, even
        self.key = region.signature, dtype.itemsize, even
        self.kernel = cache.found(self.key)
        self.operations = region.total(region.operations, scope, rows)
        self.outputs: list[Array] = []
        self.faults: Array | None = None

    def has_waited(self, seconds: float) -> bool:
        """Counts what this call would take on arrays, and says whether all such calls add up to that long."""
        calls = self.region.total(self.region.array_calls, self.scope, self.rows)
        self.region.spent += 8e-6 * calls + 4e-10 * self.operations * self.batch
        return self.region.spent >= seconds

    def compile(self) -> None:
        from dia_runtime.native import kernel, rowwise

        write = rowwise.write if isinstance(self.region, Chain) else kernel.write
        self.kernel = cache.made(self.key, partial(write, self.region, self.dtype.itemsize == 4, self.even))

    def is_short(self) -> bool:
        return self.operations * self.batch < _WATCHED

    def _dtype_of(self, node: Node) -> np.dtype[Any]:
        return self.dtype if node.precision is Precision.RUN else _FLOAT64

    def _input(self, node: Node) -> Array:
        """Laid out exactly as the kernel reads it, so that it can't read past the end."""
        value, shape = self.scope[node], known(node.shape)
        if node.depth:
            shape = (self.rows, *shape)
        elif node.kind is Kind.TABLE:
            source = self.region.carriers.get(carrier_of(node))
            shape = (self.rows if source is None else self.scope[source].rows, *shape)
        if value.shape[1:] != shape:
            value = np.broadcast_to(value, (len(value), *shape))
        return np.ascontiguousarray(value, self._dtype_of(node))

    def _words(self) -> list[int]:
        region, batch = self.region, self.batch
        self.outputs = [
            np.empty(
                (batch, self.rows, *known(root.shape)) if has_rows(root) else (batch, *known(root.shape)),
                self._dtype_of(root),
            )
            for root in region.roots
        ]
        self.outputs += [
            np.empty((batch, len(self.stops), *known(o.shape)), self._dtype_of(o)) for o in region.observables
        ]
        self._held: list[Array] = []
        words: list[int] = []

        def add(array: Array) -> None:
            assert len(array) in (1, batch)
            self._held.append(array)
            words.extend((array.ctypes.data, 0 if len(array) == 1 else array.nbytes // batch))

        for node in region.arrays:
            add(self._input(node))
        for carrier in self.carriers:
            add(np.ascontiguousarray(carrier.weights, _FLOAT64))
            add(np.ascontiguousarray(carrier.positions, _FLOAT64))
            words.append(carrier.count)
        for output in self.outputs:
            add(output)
        return words

    def run(self, threads: int | None, task: Task | None = None) -> None:
        """A stage's loop advances the task by its steps."""
        assert self.kernel is not None
        needs, region = self.kernel.needs, self.region
        tiles = -(-self.rows // needs.width)
        threads = cores.available(threads) if self.operations * self.batch >= _WORTH_A_THREAD else 1
        phases = region.total(region.phases, self.scope, 1) if threads > 1 else 1
        team = threads > 1 and self.batch == 1 and tiles > 1 and self.operations >= _WORTH_A_PHASE * phases
        threads = min(threads, tiles if team else self.batch)

        faults = (ctypes.c_int64 * self.batch)()
        stops = (ctypes.c_int64 * (len(self.stops) + 1))(*self.stops, -1)
        header = [self.batch, self.rows, team, ctypes.addressof(faults), ctypes.addressof(stops), cores.nap()]
        words = [*_BLANK_HEADER, *header, *self._words()]
        self._arguments = arguments = (ctypes.c_int64 * len(words))(*words)

        shared = -(-(needs.uniform + needs.per_tile * tiles) // 128) * 128
        private, members = -(-needs.private // 128) * 128, 1 if team else threads
        memory = np.empty(128 + shared * members + private * threads, np.uint8)
        self._held += [memory, faults, stops]
        start = -(-memory.ctypes.data // 128) * 128
        works = [
            partial(self._call, start + shared * (k % members) + needs.uniform, start + shared * members + private * k)
            for k in range(threads)
        ]
        self._carry_out(works, task)
        if arguments[layout.FAULTED]:
            self.faults = np.array(faults)

    def _call(self, shared: int, private: int) -> None:
        """A thread that runs this keeps the launch, and so the kernel and all its memory, alive."""
        assert self.kernel is not None
        self.kernel.function(self._arguments, shared, private)

    def _carry_out(self, works: Sequence[partial[None]], task: Task | None) -> None:
        arguments, before = self._arguments, task.done if task else 0

        def report() -> None:
            if task is not None and self.batch == 1:
                task.done = before + arguments[layout.STEPS]

        try:
            if not self.is_short():
                cores.watched(works, report)
            elif len(works) > 1:
                cores.together(works)
            else:
                works[0]()
        finally:
            arguments[layout.HALT] = 1
            if task is not None:
                task.done = before
