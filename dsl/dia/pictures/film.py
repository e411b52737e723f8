"""The part of a trace that gets drawn: a bounded number of shots, however many frames there are."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from dia.pictures.camera import MOST_NUMBERS, Camera, Shot
from dia.pictures.course import Course, Outcome, followed
from dia.pictures.design import Design
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError
from dia_runtime.run.frame import Frame

MOST_FRAMES = 400
_MOST_UNTIMED = 3  # factors around a flow, such as one that adds a coordinate, which are taken to last no time


@attrs.frozen(eq=False)
class Film:
    """The shots are those along the trails or, if the design has depths, one for each of them."""

    design: Design
    camera: Camera
    outcome: Outcome
    shots: list[Shot]
    depths: Floats  # of every frame, shot or not
    depth_name: str

    @property
    def is_logarithmic(self) -> bool:
        return "depth" in self.design.log

    def caption(self, index: int) -> str:
        return f"{self.depth_name} {self.depths[index] + 0.0:.6g}".replace("-", "−")


def record(course: Course, design: Design) -> Film:
    """Runs the course."""
    camera, outcome = Camera(course, design), Outcome(course.start)
    if design.labels is not None and len(design.labels) != (count := len(course.start.context.points)):
        raise InputError(f"{count} tokens came with {len(design.labels)} labels")
    frames = followed(course, design, outcome)
    if design.at is None:
        shots = _thinned(frames, camera, design)
    else:
        nearest = _nearest(frames, design.at, course.origin)[_clock(outcome, course.origin)[1]]
        shots = [shot for index, frame in nearest if (shot := camera.shot(index, frame, is_snapshot=True))]
    camera.check(outcome.widths)
    return Film(design, camera, outcome, shots, *_clock(outcome, course.origin))


def _thinned(frames: Iterable[Frame], camera: Camera, design: Design) -> list[Shot]:
    """The first frame of each stretch of the depth's axis, and the last. The stretches grow as the film fills."""
    kept: list[tuple[float, Shot]] = []
    stride, size, keeps_frames = 1, 0, design.is_animated and design.field is not None
    for index, frame in enumerate(frames):
        mark = index if "depth" not in design.log else 1e4 * math.log(max(frame.depth, 1e-300))
        if (not kept or mark // stride != kept[-1][0] // stride) and (
            shot := camera.shot(index, frame, keeps_frame=keeps_frames)
        ):
            kept.append((mark, shot))
            size += shot.size
        while len(kept) > 3 and (len(kept) > MOST_FRAMES or size > MOST_NUMBERS):
            stride *= 2
            kept = list({mark // stride: (mark, shot) for mark, shot in reversed(kept)}.values())
            kept.sort(key=lambda entry: entry[1].index)
            size = sum(shot.size for _, shot in kept)
    last = camera.shot(index, frame, keeps_frame=True)
    return [shot for _, shot in kept if shot.index < index] + ([last] if last else [])


def _nearest(frames: Iterable[Frame], depths: Floats, origin: float) -> dict[str, list[tuple[int, Frame]]]:
    """For each depth, the frame that is nearest by either clock: only the end of the run tells which one counts."""
    gaps = {name: np.full(len(depths), np.inf) for name in ("time", "step")}
    nearest: dict[str, list[Any]] = {name: [None] * len(depths) for name in gaps}
    time = origin
    for index, frame in enumerate(frames):
        time = time if frame.time is None else frame.time
        for name, depth in ("time", time), ("step", frame.step):
            for which in np.flatnonzero(np.abs(depths - depth) <= gaps[name]):
                gaps[name][which], nearest[name][which] = abs(depths[which] - depth), (index, frame)
    return nearest


def _clock(outcome: Outcome, origin: float) -> tuple[Floats, str]:
    """Time, where the trace is a flow that runs in one direction; otherwise the step."""
    clock = [origin]
    for time in outcome.times:
        clock.append(clock[-1] if time is None else time)
    gaps = np.diff(clock[1:])
    if outcome.times[1:].count(None) <= _MOST_UNTIMED and gaps.any() and ((gaps >= 0).all() or (gaps <= 0).all()):
        return np.array(clock[1:]), "time"
    return np.array(outcome.steps, float), "step"
