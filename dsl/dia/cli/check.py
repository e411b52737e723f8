"""`dia check`."""

from __future__ import annotations

from typing import Annotated

import typer

from dia.api.entries import declaration_text, entries
from dia.cli import options
from dia.cli.answers import report_verdicts
from dia.cli.console import complain, say
from dia.cli.progress import progress_bar
from dia_runtime.errors import DiaError


def command(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="The .dia files.", show_default=False)],
    sets: options.SetOption = None,
    params: options.ParamsOption = None,
) -> None:
    """Print each map's type and each assert's verdict."""
    passed = True
    for number, file in enumerate(files):
        if len(files) > 1:
            say("\n" * bool(number) + f"{file}:")
        try:
            model = options.model_of(file, sets, params)
            for entry in entries(model):
                if entry.span and not entry.span.source.library and (entry.is_map or entry.keyword == "map"):
                    say(declaration_text(entry))
            with progress_bar():
                verdicts = model.check()
            passed = report_verdicts(verdicts) and passed
        except DiaError as error:
            complain(error)
            passed = False
    if not passed:
        raise typer.Exit(1)
