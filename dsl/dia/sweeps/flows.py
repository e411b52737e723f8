"""The tables at the frames of a pipeline that has an `ode` among its stages, which `run_batch` can't look into."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from dia.sweeps.sized import Sized
from dia_runtime.errors import RunError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.pipeline import Stage
from dia_runtime.ode.integration import Integration
from dia_runtime.ode.system import System
from dia_runtime.run.driver import Run
from dia_runtime.run.flows import follow

Mover: TypeAlias = Callable[[Run, Stage, Array, Sequence[int]], Iterator[Array]]
"""Gives the table after each of some counts of a stage's steps, the last of which is all of them."""

# Runs that share their steps all pay for each one's jumps, so past this many they are better off alone.
_SHARED_STEPS = 500


def tables(sized: Sized, run: Run, table: Array, mover: Mover) -> Iterator[Array]:
    yield table
    for stage, count, stops in zip(sized.pipeline.stages, sized.counts, sized.stops, strict=True):
        moved = mover(run, stage, table, [*stops.tolist(), count])
        yield from itertools.islice(moved, len(stops))
        (table,) = moved


def alone(run: Run, stage: Stage, table: Array, ends: Sequence[int]) -> Iterator[Array]:
    """For one run. A fault is raised with its cause."""
    if stage.loop is None:
        return iter([run.stage(stage, table)] * len(ends))
    if stage.result.op is ops.ODE:
        return follow(run, stage, table, [end / ends[-1] for end in ends])
    return (moved for _, moved in run.iterations(stage, table, ends))


def together(run: Run, stage: Stage, table: Array, ends: Sequence[int]) -> Iterator[Array]:
    """For a batch. Any trouble is a `RunError` that says nothing, after which each run must go alone."""
    if stage.loop is None:
        yield from [_sound(run, run.unchecked(stage, table))] * len(ends)
    elif stage.result.op is ops.ODE:
        yield from _integrated(run, stage, table, ends)
    else:
        scope = run.entered(stage, table)
        for done, end in itertools.pairwise([0, *ends]):
            for step in range(done, end):
                (table,) = run.evaluator.updates(stage.result, scope, np.round(scope[stage.loop.start]) + step, [table])
                table = _sound(run, table)
            yield table


def _integrated(run: Run, stage: Stage, table: Array, ends: Sequence[int]) -> Iterator[Array]:
    system = System(run.evaluator, stage.result, run.entered(stage, table))
    integration, steps = Integration(system), itertools.count()
    for end in ends:
        while integration.fraction < end / ends[-1]:
            if integration.advance() is not None or next(steps) > _SHARED_STEPS:
                raise RunError("the runs can't share their steps")
        yield _sound(run, system.states(integration.points_at(end / ends[-1]))[0])


def _sound(run: Run, table: Array) -> Array:
    if np.isfinite(table).all():
        return table
    if run.faulty(table).any():
        raise RunError("a run has a fault")
    return np.where(np.isfinite(table), table, 0)
