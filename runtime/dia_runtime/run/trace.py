"""The states along a run: the start, then one after each stage or iteration, and inside an `ode` at given depths."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Loop
from dia_runtime.ir.pipeline import Stage
from dia_runtime.run.driver import Run
from dia_runtime.run.frame import Frame
from dia_runtime.run.program import Program
from dia_runtime.run.single import SingleRun
from dia_runtime.state import Measure, State, moved, stacked

EQUAL_STEPS = 100
_ROUNDING = 1e-12  # of an ode's range


class Moments(NamedTuple):
    """Where an ode is looked at: the depths in running order, and how far through its range each is."""

    depths: list[float]
    fractions: list[float]


def frames(
    program: Program, state: State, memories: Mapping[str, Measure], every: int, times: Floats | None
) -> Iterator[Frame]:
    """Each frame whose step is a multiple of `every`, and the last. Wrong `times` are refused at once."""
    with np.errstate(all="ignore"):
        run = SingleRun.of(program, state, memories)
        return _quietly(_frames(run, state, every, moments_in(ode_ranges(run), times)))


def _quietly(work: Generator[Frame]) -> Iterator[Frame]:
    try:
        while True:
            with np.errstate(all="ignore"):  # only while we work: the caller's own code runs between frames
                frame = next(work, None)
            if frame is None:
                return
            yield frame
    finally:
        work.close()


def _frames(run: Run, state: State, every: int, moments: Mapping[Stage, Moments]) -> Generator[Frame]:
    def frame(step: int, place: tuple[str, int | None], time: float | None, table: Array) -> Frame:
        return Frame(step, place[0], time, moved(state, np.array(table[0], order="C")), place[1])

    yield Frame(0, "start", None, state)
    table, step, time = stacked(state)[None], 0, None
    place: tuple[str, int | None] = "start", None
    clock = 0.0  # the latest time, from which a timed stage goes on
    is_counted = True  # whether the table is the one after `step` steps, and not at an ode's end beyond its last time
    for stage in run.program.pipeline.stages:
        depths, fractions = moments.get(stage, (None, None))
        count = run.length(stage) if depths is None else len(depths)
        pace = _pace(run, stage)
        shown = range(every - step % every, count + 1, every)
        stops = shown if fractions is None else [fractions[done - 1] for done in shown]
        tables = run.course(stage, table, chain(stops, [run.length(stage)]))
        for done, inside in zip(shown, tables, strict=False):
            moment = depths[done - 1] if depths is not None else None if pace is None else clock + pace * done
            yield frame(step + done, _place(run, stage, done), moment, inside)
        (table,) = tables
        if depths is not None and fractions is not None:
            is_counted = fractions[-1:] == [1]
            step, place, time = step + count, (stage.label, None), depths[-1] if is_counted else _ends(run, stage)[1]
        elif count:
            step, place, is_counted = step + count, _place(run, stage, count), True
            time = None if pace is None else clock + pace * count
        clock = clock if time is None else time
    if step % every or not is_counted:
        yield frame(step + (not is_counted), place, time, table)


def _place(run: Run, stage: Stage, done: int) -> tuple[str, int | None]:
    """The label and the layer of the frame after so many of the stage's steps."""
    if stage.loop is None or stage.result.op is ops.ODE:
        return stage.label, None
    layer = round(_ends(run, stage)[0]) + done - 1
    return str(layer).join(stage.layer_label) or stage.label, layer


def _pace(run: Run, stage: Stage) -> float | None:
    if stage.pace is None:
        return None
    pace = float(run.executor.evaluate([stage.pace])[0].item())
    return pace if math.isfinite(pace) else None  # then the stage's own fault, if it has one, says more


def _ends(run: Run, stage: Stage) -> tuple[float, float]:
    parts = Loop.of(stage.result)
    return float(run.shared[parts.start].item()), float(run.shared[parts.stop].item())


def ode_ranges(run: Run) -> dict[Stage, tuple[float, float]]:
    stages = run.program.pipeline.stages
    return {stage: _ends(run, stage) for stage in stages if stage.loop and stage.result.op is ops.ODE}


def moments_in(ranges: Mapping[Stage, tuple[float, float]], times: Floats | None) -> dict[Stage, Moments]:
    """Each ode takes the times that lie in its range."""
    if times is None:
        return {stage: _equal_steps(*ends) for stage, ends in ranges.items()}
    if not ranges:
        raise InputError(
            "times are for the inside of an ode, and this map has none in its outermost ◇ chain",
            hints=["without times there is a frame after each factor or iteration; every=k keeps one in k"],
        )
    moments = {stage: _within(times, *ends) for stage, ends in ranges.items()}
    outside = np.setdiff1d(times, [depth for depths, _ in moments.values() for depth in depths])
    if len(outside):
        spelt = " and ".join(dict.fromkeys(f"{start:g}..{stop:g}" for start, stop in ranges.values()))
        raise InputError(f"the time {outside[0]:.12g} is outside the ode's range, {spelt}")
    orders = {"increase" if start <= stop else "decrease" for start, stop in ranges.values()}
    gaps = np.diff(times)
    if not (("increase" in orders and (gaps > 0).all()) or ("decrease" in orders and (gaps < 0).all())):
        raise InputError(f"the times must {' or '.join(sorted(orders))}, as the ode's depth does, with no repeats")
    return moments


def _equal_steps(start: float, stop: float) -> Moments:
    count = EQUAL_STEPS if start != stop else 1
    return Moments(np.linspace(start, stop, count + 1)[1:].tolist(), np.linspace(0, 1, count + 1)[1:].tolist())


def _within(times: Floats, start: float, stop: float) -> Moments:
    """A time that only rounding parts from an end is at that end."""
    fractions = (times - start) / (stop - start) if start != stop else np.where(times == start, 1.0, np.inf)
    fractions[(fractions < 0) & (fractions > -_ROUNDING)] = 0
    fractions[np.abs(fractions - 1) < _ROUNDING] = 1
    order = np.argsort(fractions, kind="stable")
    order = order[(fractions[order] >= 0) & (fractions[order] <= 1)]
    return Moments(times[order].tolist(), fractions[order].tolist())
