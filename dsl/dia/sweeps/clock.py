"""The times of a sweep's frames. They are those of a trace, and may differ from run to run, as with a swept step h."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from dia.sweeps.sized import Sized, is_ode
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.executor import Inputs
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.pipeline import Settings
from dia_runtime.run.program import batched

_MOST_UNTIMED = 3  # factors around a flow, such as one that adds a coordinate, which are taken to last no time


def _times(sized: Sized, inputs: Inputs) -> tuple[Array, Array]:
    """(runs, frames), with the latest time for a frame that has none; and (frames,), which of them have one."""
    nodes = sized.clock_nodes
    with np.errstate(all="ignore"):
        found = evaluator_for(np.dtype(sized.study.dtype), inputs, Settings("numpy")).evaluate(nodes)
        value = {node: np.asarray(array, float)[:, None] for node, array in zip(nodes, found, strict=True)}
        first = next((stage for stage in sized.stages if stage.pace or is_ode(stage)), None)
        clock, runs, starts = np.zeros(1), max(map(len, found), default=1), int(sized.steps[0] == 0)
        latest = value[first.loop.start] if first and first.loop and is_ode(first) else clock
        parts, timed = [np.broadcast_to(latest, (runs, starts))], [False] * starts
        for stage, count, stops in zip(sized.stages, sized.counts, sized.stops, strict=True):
            times = latest
            if stage.loop and is_ode(stage):
                start, stop = value[stage.loop.start], value[stage.loop.stop]
                depths, fractions = (np.array(part)[stops - 1] for part in sized.moments[stage])
                times = start + (stop - start) * fractions if sized.study.times is None else depths
                latest = clock = stop
            elif stage.pace:
                times, clock = clock + value[stage.pace] * stops, clock + value[stage.pace] * count
                latest = clock
            parts.append(np.broadcast_to(times, (runs, len(stops))))
            timed += [bool(stage.pace) or is_ode(stage)] * len(stops)
    return np.concatenate(parts, axis=1), np.array(timed)


def frame_depths(sized: Sized, inputs: Inputs) -> Array:
    """(runs, frames): the time or, for a frame that has none, the step."""
    times, timed = _times(sized, inputs)
    return np.where(timed, times, sized.steps)


def cell_times(sized: Sized, fixed: Collection[int]) -> Array | None:
    """(*cells, frames), with length 1 along the `fixed` axes and those that don't change the times.

    None unless each run is a flow in one direction, and the runs of each average have the same times.
    """
    axes, read = sized.study.axes, sized.axes_read_by(sized.clock_nodes).difference(fixed)
    untimed = [n for stage, n in zip(sized.stages, sized.counts, strict=True) if not (stage.pace or is_ode(stage))]
    if (
        not sized.clock_nodes
        or sum(untimed) > _MOST_UNTIMED
        or any(axes[k].averaged and len(axes[k]) > 1 for k in read)
    ):
        return None
    shape = [len(axis) if k in read else 1 for k, axis in enumerate(axes)]
    swept = {sized.keys[k]: axes[k].values[np.indices(shape)[k].ravel()] for k in read}
    times = _times(sized, batched(sized.values) | swept)[0]
    gaps = np.diff(times)
    if not (np.isfinite(times).all() and ((gaps >= 0).all(1) | (gaps <= 0).all(1)).all()):
        return None
    return times.reshape(*[length for length, axis in zip(shape, axes, strict=True) if not axis.averaged], -1)


def are_same(first: Array, second: Array) -> bool:
    """Up to rounding, as of (T / k) * k."""
    return bool(np.allclose(first, second, rtol=1e-12, atol=0))
