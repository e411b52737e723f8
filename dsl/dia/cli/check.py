"""`dia check`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from dia.api.entries import declaration_text, entries
from dia.api.model import Model
from dia.check.recipes import Module
from dia.check.survey import ForgivingLoader, Survey
from dia.cli import options
from dia.cli.answers import report_verdicts
from dia.cli.console import complain, say
from dia.cli.progress import progress_bar
from dia.syntax import tree
from dia.syntax.limits import MAX_ERRORS
from dia.syntax.parser import read_source
from dia_runtime.errors import DiaError, InputError


def command(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="The .dia files.", show_default=False)],
    sets: options.SetOption = None,
    params: options.ParamsOption = None,
) -> None:
    """Print every error or, if there is none, each map's type and each assert's verdict."""
    passed, texts = True, options.assignments("--set", sets)
    for number, file in enumerate(files):
        if len(files) > 1:
            say("\n" * bool(number) + f"{file}:")
        try:
            survey = _survey_of(Path(file), texts, params)
            _report_errors(survey.errors)
            passed = not survey.errors and _report_model(Model(survey.inferred)) and passed
        except DiaError as error:
            complain(error)
            passed = False
    if not passed:
        raise typer.Exit(1)


def _survey_of(path: Path, texts: list[tuple[str, str]], params: list[str] | None) -> Survey:
    module = Module((ForgivingLoader().file(read_source(path), path),))
    try:
        return Survey(options.with_flags(module, texts, params))
    except DiaError as error:
        # A flag may fail only because the file does: it sets a name that doesn't parse, or reads the model.
        is_whole = not any(isinstance(statement, tree.Broken) for _, statement in module.statements())
        if (is_whole and isinstance(error, InputError)) or not (survey := Survey(module)).errors:
            raise
        return survey


def _report_errors(errors: list[DiaError]) -> None:
    for number, error in enumerate(errors):
        print(end="\n" * bool(number), file=sys.stderr)
        complain(error)
    if len(errors) > 1:
        print(
            f"\n{len(errors)} errors" + ", and no more were looked for" * (len(errors) == MAX_ERRORS), file=sys.stderr
        )


def _report_model(model: Model) -> bool:
    """Whether its asserts hold."""
    for entry in entries(model):
        if entry.span and not entry.span.source.library and (entry.is_map or entry.keyword == "map"):
            say(declaration_text(entry))
    with progress_bar():
        verdicts = model.check()
    return report_verdicts(verdicts)
