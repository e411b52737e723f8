"""Contexts of different lengths as one batch. The shorter ones are padded with tokens of zero weight."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dia_runtime import noise
from dia_runtime.executor import Listener
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Node
from dia_runtime.ir.pipeline import Stage
from dia_runtime.run.program import Program
from dia_runtime.run.single import SingleRun, inputs_for
from dia_runtime.state import Measure, State, moved
from dia_runtime.values import Carrier, Scope

_MOST_ROWS = 2**13
_FREE_PADDING = 48  # rows that cost about as much as one more pass over a model's weights
_PADDING = 1 / 8  # of the rows, beyond those


def batches(lengths: Mapping[int, int]) -> Iterator[list[int]]:
    """The keys in groups of like lengths, so that little of the work is for padding."""
    batch: list[int] = []
    rows = 0
    for key in sorted(lengths, key=lengths.__getitem__):
        padded = lengths[key] * len(batch)
        if batch and (padded - rows > max(_FREE_PADDING, _PADDING * rows) or padded + lengths[key] > _MOST_ROWS):
            yield batch
            batch, rows = [], 0
        batch.append(key)
        rows += lengths[key]
    yield batch


def pushed_together(
    program: Program,
    states: Sequence[State],
    memories: Sequence[Mapping[str, Measure]],
    seeds: Sequence[int],
    listener: Listener | None,
) -> list[State] | None:
    """Each state as a run by itself would move it. None if one meets a fault, whose cause such a run tells."""
    inputs = dict(inputs_for(program, memories[0], seeds[0], listener))
    for name, first in memories[0].items():
        if any(each[name] is not first for each in memories):
            inputs[name] = _padded([each[name] for each in memories])
    if program.is_noisy:
        inputs[noise.KEY] = np.concatenate([inputs_for(program, {}, seed)[noise.KEY] for seed in seeds])
    carrier, table = _padded([state.context for state in states])
    try:
        with np.errstate(all="ignore"):
            table = _Together(program, carrier, table.dtype, inputs).through(table)
    except _Fault:
        return None
    table = np.broadcast_to(table, (len(states), *table.shape[1:]))
    return [moved(state, np.array(table[k, : len(state.context.points)])) for k, state in enumerate(states)]


def _padded(measures: Sequence[Measure]) -> tuple[Carrier, Array]:
    """The padding copies the last token, so that it is as unlikely to meet a fault."""
    counts = np.array([len(measure.points) for measure in measures])[:, None]
    places = np.arange(counts.max())
    rows = np.cumsum(counts)[:, None] - counts + np.minimum(places, counts - 1)
    points, weights, positions = (
        np.concatenate([getattr(measure, part) for measure in measures])[rows]
        for part in ("points", "weights", "positions")
    )
    return Carrier(np.where(places < counts, weights, 0), positions), points


class _Fault(Exception):
    """One of the contexts has met something that isn't finite."""


class _Together(SingleRun):
    def goes_on_without(self, members: Array) -> bool:
        raise _Fault

    def settled(self, stage: Stage, node: Node, table: Array, before: Scope, when: str = "") -> Array:
        if np.isfinite(table).all():
            return table
        if self.carrier.faulty(table).any():
            raise _Fault
        return np.where(np.isfinite(table), table, 0)
