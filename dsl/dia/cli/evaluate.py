"""`dia eval`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from dia.api.evaluation import term_of
from dia.api.expression import Expression
from dia.api.map import Map
from dia.api.model import Model, with_datum
from dia.check.elaborate import draws_of
from dia.check.recipes import Module
from dia.cli import options
from dia.cli.answers import value_of, value_text
from dia.cli.console import say
from dia.cli.results import print_json
from dia.files import names_file, read_params
from dia.files.write import arrays_of
from dia_runtime.state import Measure, State


def command(
    expression: Annotated[str, typer.Argument(metavar="EXPR", help="An expression, or a file of points.")],
    file: Annotated[str | None, typer.Option(metavar="FILE", help="A .dia file whose names it may use.")] = None,
    sets: options.SetOption = None,
    params: options.ParamsOption = None,
    json: options.JsonOption = False,
    backend: options.BackendOption = options.Backend.auto,
    device: options.DeviceOption = options.Device.cpu,
    dtype: options.DtypeOption = None,
    threads: options.ThreadsOption = None,
    no_simplify: options.NoSimplifyOption = False,
    rtol: options.RtolOption = None,
    max_step: options.MaxStepOption = None,
) -> None:
    """Print the value of an expression. Without --file, --set and --params give it names of its own."""
    settings = options.settings_of(backend, threads, no_simplify, rtol, max_step, device=device)
    model = _with_names(sets, params) if file is None else options.model_of(file, sets, params)
    if file is None and sets:  # each was evaluated by itself
        texts = [text for _, text in options.assignments("--set", sets)] + [expression]
        draws_of([term_of(text, model._module, {}) for text in texts if not names_file(text)])
    value = value_of(expression, model, settings, dtype and dtype.value)
    if json:
        print_json(_plain(value))
    else:
        say(value_text(value))


def _with_names(sets: list[str] | None, params: list[str] | None) -> Model:
    model, texts = Model(Module()), options.assignments("--set", sets)
    for archive in params or ():
        for name, array in read_params(archive).items():
            model = with_datum(model, name, array)
    for name, text in texts:
        model = with_datum(model, name, value_of(text, model))
    return model


def _plain(value: Any) -> Any:
    if isinstance(value, Measure):
        return {"type": f"P(R^{value.points.shape[1]})", **arrays_of(State(value))}
    if isinstance(value, Expression):
        return {"type": str(value.type) if isinstance(value, Map) else value_text(value)}
    return value
