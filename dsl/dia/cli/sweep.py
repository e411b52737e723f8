"""`dia sweep`."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from dia import files
from dia.cli import options, overwriting
from dia.cli.axes import check_draws, check_fixed, values_of
from dia.cli.console import noticing, notify, say
from dia.cli.progress import progress_bar
from dia.interactive.inputs import noted
from dia.pictures import check_picture_path
from dia.sweeps import Sweep
from dia.sweeps.driver import Sweeper
from dia.sweeps.picture import as_numbers, layout_of
from dia.sweeps.study import study_of
from dia_runtime.errors import RunError, printable

_SHOWN_ROWS, _SHOWN_FAILURES = 20, 5


def command(
    file: options.FileArgument,
    observe: Annotated[list[str], typer.Option(metavar="NAME=EXPR", help="A value of μ at each frame.")],
    over: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUES", help="A param or dim, and an expression, a range a..b or a file."),
    ] = None,
    average: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Average over a swept name, or step.")
    ] = None,
    from_step: Annotated[
        int | None, typer.Option("--from", min=0, metavar="K", help="Average over the frames from step K on.")
    ] = None,
    repeat: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Average N runs that differ only in their noise.")
    ] = None,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Observe every Nth frame.")] = 1,
    times: Annotated[str | None, typer.Option(metavar="EXPR", help="Observe an ode at these times.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Save an .npz, and resume if interrupted.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Run a stored sweep again, and write even over an input or another sweep.")
    ] = False,
    plot: Annotated[str | None, typer.Option(metavar="FILE", help="Draw the result: .png, .svg or .pdf.")] = None,
    log: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Draw depth, an observable or a swept name on a log scale.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    maps: Annotated[
        list[str] | None, typer.Option("--map", metavar="EXPR", help="The map, if it isn't main. Several are an axis.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="VALUE", help="The context: a file or an expression.")] = None,
    memory: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A memory.")] = None,
    sets: options.SetOption = None,
    params: options.ParamsOption = None,
    backend: options.BackendOption = options.Backend.auto,
    device: options.DeviceOption = options.Device.cpu,
    dtype: options.DtypeOption = None,
    threads: options.ThreadsOption = None,
    no_simplify: options.NoSimplifyOption = False,
    rtol: options.RtolOption = None,
    max_step: options.MaxStepOption = None,
    noise_seed: options.NoiseSeedOption = None,
) -> None:
    """Run a file's main map for each combination of some values, and observe it on the way."""
    settings = options.settings_of(backend, threads, no_simplify, rtol, max_step, noise_seed, device, not scheduler)
    fixed = {"--set": options.assignments("--set", sets), "--memory": options.assignments("--memory", memory)}
    swept, observed = _swept(over or [], fixed["--set"]), options.observables(observe)
    averaged = [name.strip() for names in average or () for name in names.split(",")]
    texts, logs = maps or ["main"], log or []
    if plot is not None:
        check_picture_path(plot, animated=False)
    elif logs:
        raise typer.BadParameter("it is for a picture: give --plot FILE too", param_hint="--log")

    model = options.model_of(file, [*(sets or ()), *(memory or ())], params, context)
    options.check_memories(model, fixed["--memory"])
    if not force:
        named = {"--set": sets, "--memory": memory, "--over": over}
        inputs = overwriting.inputs_of(model, params, {"--context": context}, named)
        overwriting.check_unread(out, inputs)
        overwriting.check_unread(plot, inputs)
    for flag, pairs in fixed.items():
        for name, text in pairs:
            check_fixed(model, flag, name, text, swept, context)
    with noticing() as notices, progress_bar(), files.unless_a_file(context or ""):
        values = {name: values_of(model, name, text, swept, context, notices) for name, text in swept.items()}
        for text in texts:
            check_draws(model, swept, values, [text, context or "context", *observed.values()])
        start = noted(files.read_measure(context), notices) if context and files.names_file(context) else context
        map = texts if len(texts) > 1 else texts[0]
        study = study_of(
            model,
            values,
            observed,
            averaged,
            every,
            map,
            start,
            dtype and dtype.value,
            settings,
            from_step,
            times,
            repeat,
        )
        sweeper = Sweeper(study, scheduler, out, force)
        if plot is not None:
            layout_of(sweeper.plan.axes(), not study.averages_frames, sweeper.plan.times[0], observed, logs)
        notices += sweeper.notices

    try:
        with progress_bar(), _without_logs():
            result = sweeper.run()
    except BaseException:
        if sweeper.store and sweeper.store.partial.exists():
            notify([f"the runs so far are in {sweeper.store.partial}; the same command resumes from there"])
        raise
    _print_result(result)
    if result.noise_seed is not None and noise_seed is None:
        say(f"the noise is that of --noise-seed {result.noise_seed}")
    if out is not None and sweeper.finished is None:
        say(f"wrote {out}")
    notify(_remarks(result))
    if plot is not None:
        result.plot(plot, title=maps[0] if maps and len(maps) == 1 else Path(file).name, log=logs)
        say(f"wrote {plot}")
    if result.failed == result.runs:
        raise RunError("every run failed")


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask logs, with a traceback, what it also raises."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)


def _swept(over: list[str], sets: list[tuple[str, str]]) -> dict[str, str]:
    swept = dict(options.assignments("--over", over))
    for name in swept:
        if name in dict(sets):
            raise typer.BadParameter(f"{printable(name)} is given more than once", param_hint="--over")
    return swept


def _print_result(result: Sweep) -> None:
    """The last frame, or the average over the frames, with standard errors."""
    *_, steps = (result.axes if result._has_frames else result.averaged).values()
    averaged = f", averaged over {' and '.join(result.averaged)}" if result.averaged else ""
    say(f"{result.runs:,} run{'s' * (result.runs != 1)}, {len(steps):,} frame{'s' * (len(steps) != 1)}{averaged}")
    end = f"step {steps[-1]}" if result.times is None else f"time {result.times[-1]:g}"
    if result._has_frames:
        say("at each run's last step:" if np.ptp(result.last_step) else f"at {end}:")
    else:
        say(f"from step {steps[0]} on:")
    cells, frame = result.last_step.shape, [-1] * result._has_frames
    axes = list(as_numbers(result.axes).items())[: len(cells)]
    columns = [(name, result[name], 6) for name in result]
    if result._deviations and result.runs > math.prod(cells):
        columns = [pair for column in columns for pair in (column, ("error", result.error(column[0]), 2))]
    shown = np.unique(np.linspace(0, math.prod(cells) - 1, _SHOWN_ROWS).round().astype(int))
    rows = [[name for name, _ in axes] + [name for name, _, _ in columns]]
    for number in shown:
        cell = np.unravel_index(number, cells)
        rows.append([_entries(values[index], 10) for (_, values), index in zip(axes, cell, strict=True)])
        rows[-1] += [_entries(values[(*cell, *frame)], digits) for _, values, digits in columns]
    widths = [max(len(text) for text in column) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(text.rjust(width) for text, width in zip(row, widths, strict=True)))
    if len(shown) < math.prod(cells):
        say(f"({len(shown)} of {math.prod(cells):,} rows; --out saves them all)")


def _entries(value: str | np.number | np.ndarray, digits: int) -> str:
    if isinstance(value, str):
        return printable(" ".join(value.split()))
    entries = np.ravel(value)
    text = ", ".join([f"{entry:.{digits}g}" for entry in entries[:4]] + ["…"] * (len(entries) > 4))
    return f"[{text}]" if np.ndim(value) else text


def _remarks(result: Sweep) -> list[str]:
    remarks = []
    if np.ptp(result.last_step):
        first, last = result.last_step.min(), result.last_step.max()
        effect = "one that has ended keeps its last value" if result._has_frames else "each has its own average"
        remarks.append(f"the runs have from {first} to {last} steps; {effect}")
    if result.failed:
        effect = "an average with one of them is nan" if result.averaged else "their values are nan"
        lines = [f"  {failure}" for failure in result.failures[:_SHOWN_FAILURES]]
        lines += [f"  and {result.failed - len(lines):,} more"] * (result.failed > len(lines))
        remarks.append(
            "\n".join([f"{result.failed:,} of {result.runs:,} runs failed; from there on, {effect}", *lines])
        )
    return remarks
