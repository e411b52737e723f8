"""The frames of a run that a design asks for, with what it observes at each."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from dia.api.compiled import compiled_for
from dia.api.map import Map
from dia.api.observables import Observable
from dia.check.recipes import Term
from dia.pictures.design import Design
from dia_runtime.arrays import Floats
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.size import known
from dia_runtime.run.frame import Frame
from dia_runtime.run.single import SingleRun
from dia_runtime.run.trace import EQUAL_STEPS, ode_ranges
from dia_runtime.state import State

_GEOMETRIC_STEPS = 200


@attrs.frozen(eq=False)
class Course:
    """`widths` are those of the context along the way, if they are known beforehand. `origin` is the start's time."""

    start: State
    frames: Iterable[Frame]
    widths: Collection[int] = ()
    settings: Settings = attrs.Factory(Settings)
    origin: float = 0.0
    is_causal: bool = False


def course_of(map: Map, start: State, design: Design, every: int) -> Course:
    compiled = compiled_for(map._stepwise, start)
    stages = compiled.elaborated.stages
    widths = [known(table.shape)[0] for table in (stages[0].incoming, *[stage.result for stage in stages])]
    with np.errstate(all="ignore"):
        ranges = list(ode_ranges(SingleRun.of(compiled.program, start, compiled.memories_in(start))).values())
    is_one_flow = len(ranges) == 1 and np.isfinite(ranges[0]).all() and ranges[0][0] != ranges[0][1]
    times = _times(design, *ranges[0]) if is_one_flow else design.times
    origin = ranges[0][0] if is_one_flow and not any(stage.pace for stage in stages) else 0.0
    frames = map.trace(start, every, times)
    return Course(start, frames, widths, map._settings, origin, str(map.type).startswith("causal"))


def _times(design: Design, start: float, stop: float) -> Floats | None:
    """An ode has a frame at any time, so it gets those of the snapshots, and steps that suit the axis."""
    times = design.times
    if times is None and "depth" in design.log and 0 <= start < stop:
        times = np.geomspace(start or min(0.1, stop / 1000), stop, _GEOMETRIC_STEPS + 1)[bool(start) :]
    if design.at is None:
        return times
    if times is None:
        times = np.linspace(start, stop, EQUAL_STEPS + 1)[1:]
    inside = design.at[(design.at != start) & (design.at >= min(start, stop)) & (design.at <= max(start, stop))]
    new = inside[~np.isclose(inside[:, None], times, rtol=1e-12, atol=0).any(axis=1)]
    return np.union1d(times, new)[:: 1 if start < stop else -1] if len(new) else times


@attrs.define
class Outcome:
    """Each list has an entry for each frame so far. A value is None where its expression doesn't fit the space."""

    state: State
    observed: dict[str, list[Any]] = attrs.Factory(dict)
    steps: list[int] = attrs.Factory(list)
    times: list[float | None] = attrs.Factory(list)
    widths: set[int] = attrs.Factory(set)
    noise_seed: int | None = None


def followed(course: Course, design: Design, outcome: Outcome) -> Iterator[Frame]:
    """The frames, each once it is entered in the outcome."""
    terms = {name: term for name, term in design.observe.items() if isinstance(term, Term)}
    observables = {name: Observable(term, course.settings, course.start) for name, term in terms.items()}
    for name, observable in observables.items():
        observable.check_fits((width,) for width in course.widths)
        outcome.observed[name] = []
    for frame in course.frames:
        outcome.state = frame.state
        outcome.widths.add(frame.state.context.points.shape[1])
        outcome.steps.append(frame.step)
        outcome.times.append(frame.time)
        for name, observable in observables.items():
            outcome.observed[name].append(observable.value(frame))
        yield frame
    for observable in observables.values():
        observable.check_was_computed()
