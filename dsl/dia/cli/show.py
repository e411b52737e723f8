"""`dia show`."""

from __future__ import annotations

from typing import Annotated

import typer

from dia.cli import options
from dia.cli.answers import value_text
from dia.cli.console import say
from dia.interactive.listing import listing
from dia.interactive.stages import stage_rows
from dia.pictures import check_picture_path
from dia.pictures.settings import own_settings
from dia.pictures.wiring import wiring_of
from dia_runtime.summary import rows_text


def command(
    file: options.FileArgument,
    map: options.MapOption = None,
    sets: options.SetOption = None,
    params: options.ParamsOption = None,
    backend: options.BackendOption = options.Backend.auto,
    dtype: options.DtypeOption = None,
    threads: options.ThreadsOption = None,
    no_simplify: options.NoSimplifyOption = False,
    ir: Annotated[bool, typer.Option("--ir", help="Print the graph after each pass of the compiler.")] = False,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the map as a string diagram: .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Print the state that a map needs, and its stages with their kernels and costs."""
    settings = options.settings_of(backend, threads, no_simplify)
    path = None if plot is None else check_picture_path(plot, animated=False)
    chosen = options.map_of(options.model_of(file, sets, params), map, settings)
    say("\n".join([value_text(chosen), *(listing(chosen) if ir else [rows_text(stage_rows(chosen))])]))
    if path is not None:
        with own_settings():
            from dia.pictures.diagram import draw_diagram

            draw_diagram(wiring_of(chosen), value_text(chosen), path)
        say(f"wrote {plot}")
