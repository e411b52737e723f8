"""`dia run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from dia import files
from dia.cli import options, overwriting, results, texts
from dia.cli.console import noticing, notify, say
from dia.cli.progress import progress_bar
from dia.interactive.experiment import experiment, seed_text, texts_of
from dia.interactive.inputs import Inputs
from dia.pictures import check_picture_path
from dia.pictures.design import design_of
from dia_runtime.errors import InputError


def command(
    file: options.FileArgument,
    map: options.MapOption = None,
    context: Annotated[str | None, typer.Option(metavar="VALUE", help="The context: a file or an expression.")] = None,
    query: Annotated[str | None, typer.Option(metavar="VALUE", help="One query, or a row for each.")] = None,
    query_positions: Annotated[str | None, typer.Option(metavar="VALUE", help="A position for each query.")] = None,
    memory: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A memory.")] = None,
    text: texts.TextOption = None,
    memory_text: texts.MemoryTextOption = None,
    generate: texts.GenerateOption = None,
    sets: options.SetOption = None,
    params: options.ParamsOption = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Save the result: .npz, .csv, .tsv or .npy.")] = None,
    force: options.ForceOption = False,
    json: options.JsonOption = False,
    plot: Annotated[str | None, typer.Option(metavar="FILE", help="Draw the run: .png, .svg, .pdf or .gif.")] = None,
    observe: Annotated[list[str] | None, typer.Option(metavar="NAME=EXPR", help="A value of μ at each frame.")] = None,
    every: Annotated[int | None, typer.Option(min=1, metavar="N", help="Observe and draw every Nth frame.")] = None,
    times: Annotated[str | None, typer.Option(metavar="EXPR", help="The times of an ode's frames.")] = None,
    view: Annotated[str | None, typer.Option(metavar="EXPR", help="Draw through a map, such as x => x[:2].")] = None,
    color: Annotated[str | None, typer.Option(metavar="EXPR", help="Colour by a number in x, s and μ.")] = None,
    field: Annotated[str | None, typer.Option(metavar="EXPR", help="Shade a number in x, or draw a vector.")] = None,
    at: Annotated[str | None, typer.Option(metavar="DEPTHS", help="Draw snapshots at these depths.")] = None,
    log: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A log scale: depth or an observable.")] = None,
    backend: options.BackendOption = options.Backend.auto,
    device: options.DeviceOption = options.Device.cpu,
    dtype: options.DtypeOption = None,
    threads: options.ThreadsOption = None,
    no_simplify: options.NoSimplifyOption = False,
    rtol: options.RtolOption = None,
    max_step: options.MaxStepOption = None,
    noise_seed: options.NoiseSeedOption = None,
) -> None:
    """Apply a file's main map to its context and query."""
    settings = options.settings_of(backend, threads, no_simplify, rtol, max_step, noise_seed, device)
    memories, observed = options.assignments("--memory", memory), options.observables(observe)
    texts.check_texts(text, memory_text, context, memories + options.assignments("--set", sets))
    if out is not None:
        files.check_result_path(out)
    if plot is not None:
        check_picture_path(plot)
    drawing: dict[str, Any] = {
        "view": view,
        "color": color,
        "field": field,
        "at": at,
        "times": times,
        "log": log or None,
    }
    if generate is not None:
        starts = {"context": context, "query": query, "query-positions": query_positions}
        outputs = {"out": out, "json": json, "plot": plot, "observe": observe or None, "every": every}
        texts.check_generation(text, memory_text, starts | outputs | drawing)
    for name, value in drawing.items():
        if value is not None and plot is None and not (name == "times" and observed):
            needed = "--plot FILE" + " or --observe EXPR" * (name == "times")
            raise typer.BadParameter(f"it has no effect without {needed}", param_hint=f"--{name}")

    model = options.model_of(file, [*(sets or ()), *(memory or ())], params, context, query)
    options.check_memories(model, memories)
    if generate is not None:
        texts.generate(model, text, memory_text, params, generate, map, settings, dtype and dtype.value)
        return
    model, tokens, labels = texts.with_texts(model, text, memory_text, context, params)
    if tokens is None and "context" not in model:
        options.map_of(model, map, settings)  # whose errors come first
        hints = ["give --context FILE or --context 'gaussian(100, 2)', or write in the file: let context = …"]
        raise InputError("there is no context to move", hints=hints)
    with noticing() as notices, progress_bar():
        expressions = texts_of(map or "main", observed, drawing)
        model, start = Inputs(model, settings, dtype and dtype.value, notices).run_of(
            expressions, tokens, query, query_positions
        )
    chosen = options.map_of(model, map, settings)
    if text is not None:
        texts.check_source(model, chosen)
    if out is not None:
        files.check_result_path(out, start)
    if not force:
        given = {"--context": context, "--query": query, "--query-positions": query_positions}
        inputs = overwriting.inputs_of(model, params, given, {"--set": sets, "--memory": memory})
        overwriting.check_unread(plot, inputs)
        overwriting.check_result(out, start, inputs)

    with progress_bar():
        design = design_of(model._module, plot, observed, labels, map or Path(file).name, **drawing)
        outcome, draw = experiment(model, chosen, start, design, every or 1)
    try:
        if out is not None:
            notify(files.write_state(out, outcome.state))
            notify(overwriting.set_aside(out, start))
    finally:  # what can't be saved is still shown
        if json:
            results.print_json(results.as_json(outcome, str(chosen.type)))
        else:
            say(results.summary(chosen, start, outcome.state))
            if outcome.noise_seed is not None and noise_seed is None:
                say(seed_text(outcome.noise_seed))
        if observed and not json:
            say()
            results.print_observed(outcome, thin=every is None)
    if out is not None and not json:
        say(f"wrote {out}")
    with progress_bar():
        draw()
    if plot is not None and not json:
        say(f"wrote {plot}")
