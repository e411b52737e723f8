"""The states along a run: the start, then one after each stage or iteration."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping

import numpy as np

from dia_runtime.frame import Frame
from dia_runtime.ir.forms import Array
from dia_runtime.run import Program, Run
from dia_runtime.state import Floats, Measure, State, moved, stacked


def frames(
    program: Program, state: State, memories: Mapping[str, Measure], every: int, times: Floats | None
) -> Iterator[Frame]:
    """Each frame whose step is a multiple of `every`, and the last."""
    work = _frames(program, state, memories, every, times)
    try:
        while True:
            with np.errstate(all="ignore"):  # only while we work: the caller's own code runs between frames
                frame = next(work, None)
            if frame is None:
                return
            yield frame
    finally:
        work.close()


def _frames(
    program: Program, state: State, memories: Mapping[str, Measure], every: int, times: Floats | None
) -> Generator[Frame]:
    def frame(step: int, label: str, time: float | None, table: Array) -> Frame:
        return Frame(step, label, time, moved(state, np.array(table[0], order="C")))

    run, table = Run(program, state, memories), stacked(state)[None]
    yield Frame(0, "start", None, state)
    step, label = 0, "start"
    for stage in program.pipeline.stages:
        if stage.loop and stage.result.op == "loop":
            count = run.count(stage)
            stops = [*range(every - step % every, count, every), count] if count else []
            for done, table in run.iterations(stage, table, stops):  # noqa: B020
                if (step + done) % every == 0:
                    yield frame(step + done, stage.label, None, table)
        else:
            count, table = 1, run.stage(stage, table)
            if (step + 1) % every == 0:
                yield frame(step + 1, stage.label, None, table)
        step, label = step + count, stage.label if count else label
    if step % every:
        yield frame(step, label, None, table)
