"""A causal map on tokens that arrive a few at a time. `passes/lower/streaming.py` makes its stages."""

from __future__ import annotations

import copy
import functools
from collections.abc import Hashable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from dia_runtime.arrays import Floats
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.backends.numpy.one_row import OneRowEvaluator, Plans
from dia_runtime.blas import serial_blas
from dia_runtime.executor import LISTENER
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import SEEN, Node
from dia_runtime.ir.pipeline import Stage
from dia_runtime.run.program import Program
from dia_runtime.run.single import SingleRun, inputs_for
from dia_runtime.state import Measure
from dia_runtime.values import Carrier, Scope


class Past:
    """The rows of the `count` tokens so far, in arrays with room for more. What lies beyond them means nothing."""

    def __init__(self) -> None:
        self.count = 0
        self._arrays: dict[Hashable, Array] = {}

    def extended(self, key: Hashable, rows: Array) -> Array:
        """The rows under that key, and then these."""
        array, total = self._arrays.get(key), self.count + len(rows)
        if array is None or len(array) < total:
            earlier, array = array, np.empty((total + total // 2, *rows.shape[1:]), rows.dtype)
            if earlier is not None:
                array[: self.count] = earlier[: self.count]
            self._arrays[key] = array
        array[self.count : total] = rows
        return array[:total]

    def copy(self) -> Past:
        other = Past()
        other.count, other._arrays = self.count, {key: array.copy() for key, array in self._arrays.items()}
        return other


class StreamedRun:
    """One run, in parts. A part that fails leaves it as it was."""

    def __init__(self, program: Program, dtype: Any, memories: Mapping[str, Measure], seed: int) -> None:
        self.program, self.dtype, self.inputs = program, dtype, inputs_for(program, memories, seed)
        self.past = Past()
        self.plans: Plans = {}

    @functools.cached_property
    def prologue(self) -> Scope:
        return self.program.prepared(evaluator_for(self.dtype, self.inputs, self.program.settings))

    def append(self, points: Floats, weights: Floats, positions: Floats) -> Floats:
        """The points, moved. The weights needn't add up to 1, and the positions lie beyond all earlier ones."""
        past = self.past
        with np.errstate(all="ignore"):
            masses = past.extended("weights", weights)
            if masses.any():
                masses = masses / masses.max()
                masses /= masses.sum()
            seen = Carrier(masses[None], past.extended("positions", positions)[None])
            new = Carrier(masses[None, past.count :], positions[None], first=past.count)
            table = _Part(self, new, seen).through(points[None])
        past.count += len(points)
        return np.array(table[0], order="C")

    def copy(self) -> StreamedRun:
        other = copy.copy(self)
        other.past = self.past.copy()
        return other


class _Part(SingleRun):
    def __init__(self, run: StreamedRun, new: Carrier, seen: Carrier) -> None:
        self._run, self._tap = run, _Tap(run.past)
        inputs, settings = {**run.inputs, LISTENER: self._tap}, run.program.settings
        super().__init__(run.program, new, run.dtype, inputs)
        self.shared[SEEN] = seen
        if new.count == 1 and settings.backend != "numpy":
            self.executor = self.evaluator = OneRowEvaluator(run.dtype, inputs, settings, run.plans)

    def prologue(self, program: Program) -> Scope:
        return self._run.prologue

    def through(self, table: Array) -> Array:
        """One row has no kernels, so BLAS may have the cores, unless the settings limit them."""
        is_limited = self.program.settings.threads is not None
        with serial_blas() if is_limited and isinstance(self.evaluator, OneRowEvaluator) else nullcontext():
            return super().through(table)

    def stage(self, stage: Stage, table: Array) -> Array:
        self._tap.stage = stage
        return super().stage(stage, table)


class _Tap:
    """Gives a table of the new tokens as one of all the tokens. It may be asked twice, as when a fault is traced."""

    def __init__(self, past: Past) -> None:
        self.past = past
        self.stage: Stage | None = None

    def __call__(self, tap: Node, scope: Scope) -> Array:
        _, table, *address = tap.args
        key = self.stage, tap, *[scope[link].item() for link in address]
        rows, count = scope[table][0], scope[SEEN].count - self.past.count
        rows = rows if len(rows) == count else np.broadcast_to(rows, (count, *rows.shape[1:]))
        return self.past.extended(key, rows)[None]
