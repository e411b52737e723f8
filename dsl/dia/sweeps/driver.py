"""Takes a sweep from its request to its result."""

from __future__ import annotations

import os
import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from dia.api.arguments import expect, within_memory
from dia.api.map import changed
from dia.api.model import Model
from dia.files.write import check_no_sweep
from dia.sweeps import release
from dia.sweeps.blocks import Block, Part, run_block
from dia.sweeps.plan import Group, Plan, plan_of
from dia.sweeps.result import Sweep
from dia.sweeps.store import Store, checked_path, stored_seed
from dia.sweeps.study import Study, study_of
from dia.sweeps.tally import Tally
from dia_runtime import noise, progress
from dia_runtime.errors import InputError
from dia_runtime.ir.pipeline import Settings


def sweep(
    model: Model,
    over: Mapping[str, object],
    observe: Mapping[str, str],
    average: Iterable[str] = (),
    every: int = 1,
    scheduler: object = None,
    *,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    from_step: int | None = None,
    times: object = None,
    repeat: int | None = None,
    map: str | Sequence[str] = "main",
    context: object = None,
    dtype: object = None,
    backend: Literal["auto", "numpy", "native"] = "auto",
    simplify: bool = True,
    threads: int | None = None,
    rtol: float | None = None,
    max_step: float | None = None,
    noise_seed: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
) -> Sweep:
    """Runs the model's map on its context for each combination of the values in `over`.

    `observe` maps names to expressions in μ and depth, which are evaluated at every `every`-th frame and averaged
    over the axes in `average`. "step" there averages over the frames, from `from_step` on. An `ode` has its frames
    at the `times`, if any are given. `map` is an expression, or a list of them for an axis named "map". `context`
    is an expression or a measure. `repeat` averages that many runs, which differ only in their noise.

    `scheduler` is a Dask address or Client. With `out`, an .npz, the result is saved and an interrupted sweep
    resumes; `force` runs a stored one again.
    """
    expect(force, bool, "force", "True or False")
    changes: dict[str, object] = {"backend": backend, "device": device, "simplify": simplify, "threads": threads}
    changes |= {"rtol": rtol, "max_step": max_step, "noise_seed": noise_seed}
    settings = changed(Settings(), {name: value for name, value in changes.items() if value is not None})
    with within_memory():
        study = study_of(model, over, observe, average, every, map, context, dtype, settings, from_step, times, repeat)
        sweeper = Sweeper(study, scheduler, out, force)
        for notice in sweeper.other_releases("force=True"):
            warnings.warn(notice, stacklevel=2)
        result = sweeper.run()
    if result.failed:
        warnings.warn(
            f"{result.failed:,} of {result.runs:,} runs failed, and what they enter is NaN (see .failures and "
            f".survivors); the first: {result.failures[0]}",
            RuntimeWarning,
            stacklevel=2,
        )
    return result


def _noise_seed(plan: Plan, path: Path | None, force: bool) -> int | None:
    """The one that was given, or else that of this sweep's stored runs, or else a fresh one."""
    if not plan.is_noisy:
        return None
    seed = plan.study.settings.noise_seed
    seed = stored_seed(path, plan.study, force) if seed is None and path else seed
    return noise.fresh_seed() if seed is None else seed


class Sweeper:
    """Making one does all that can be refused before any run. `notices` are for the user to read then."""

    def __init__(self, study: Study, scheduler: object = None, out: object = None, force: bool = False) -> None:
        if scheduler is not None:
            from dia.sweeps.cluster import check_scheduler

            check_scheduler(scheduler)
        path = None if out is None else checked_path(out)
        plan = plan_of(study)
        if not plan.is_noisy and any(axis.kind == "repeat" for axis in study.axes):
            hints = ["for other starts, sweep a param that the context reads: gaussian(100, 2, seed=seed)"]
            raise InputError("the map draws no noise, so its repeats would all give the same run", hints=hints)
        self.scheduler, self.plan = scheduler, plan.seeded(_noise_seed(plan, path, force))
        self.notices: list[str] = []
        self.store = None if path is None else Store(path, self.plan)
        self.finished = self.store.finished() if self.store and not force else None
        if path is not None and self.finished is None and not force:
            check_no_sweep(path)
        resumed = self.store.resumed(force) if self.store and self.finished is None else None
        for name in self.plan.unread:
            cause = f"nothing that is run or observed reads {name}"
            if self.finished is None and resumed is None and not plan.is_noisy:  # what is stored always opens
                hints = [f"leave {name} out of the sweep, or use it, as in: gaussian(100, 2, seed={name})"]
                raise InputError(f"{cause}, so its values would all give the same run", hints=hints)
            self.notices.append(cause)
        self.tally = resumed or Tally.empty(self.plan)
        if self.finished is not None:
            self.notices.append(f"{path} already holds this sweep, so nothing is run")
        elif resumed:
            self.notices.append(f"resuming after {resumed.runs:,} of {study.runs:,} runs")
        self.notices += self.other_releases("--force")
        for other in self.store.strangers() if self.store else ():
            self.notices.append(f"{other} is from an interrupted sweep that differs from this one, and isn't used")

    def other_releases(self, force: str) -> list[str]:
        """A notice if stored runs are used that another release made, since this one may give other numbers."""
        others = [version for version in self.store.releases if version != release.version()] if self.store else []
        notice = f"stored runs are used that dia {' and '.join(others)} made; {force} runs the sweep again"
        return [f"{notice}, with dia {release.version()}"] if others else []

    def run(self) -> Sweep:
        if self.finished is not None:
            return self.finished
        try:
            self._add_up()
            result = self.tally.result()
            if self.store:
                self.store.finish(result)
        except BaseException:
            if self.store:
                with suppress(InputError):  # the first error is the one to report
                    self.store.save(self.tally)
            raise
        return result

    def _add_up(self) -> None:
        tally, left = self.tally, self.plan.study.runs - self.tally.runs
        with progress.task(f"{self.plan.study.runs:,} runs", left) as task, closing(self._parts()) as parts:
            for group, block, part in parts:
                tally.add(group, block, part)
                task.done = left - (self.plan.study.runs - tally.runs)
                if self.store:
                    self.store.save_if_due(tally)

    def _parts(self) -> Generator[tuple[Group, Block, Part]]:
        plan, done = self.tally.plan, self.tally.blocks
        if self.scheduler is not None:
            from dia.sweeps.cluster import parts_on

            return parts_on(self.scheduler, plan, done)
        return ((group, block, run_block(group.sized, block)) for group, block in plan.blocks(done))
