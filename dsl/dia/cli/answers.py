"""Values, definitions and verdicts as they are printed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dia.api.evaluation import Function, Pointwise, evaluated, term_of
from dia.api.map import Map
from dia.cli.console import notify, say
from dia.cli.progress import progress_bar
from dia_runtime.errors import DiaError
from dia_runtime.ir.pipeline import Settings
from dia_runtime.state import Measure
from dia_runtime.summary import array_text, measure_rows, number_text, rows_text, size_text

if TYPE_CHECKING:
    from dia.api.model import Model
    from dia.laws.verdict import Verdict


def value_text(value: object, type: str = "") -> str:
    """A map is shown by its type. Any other value has its `type` after it, if that is given."""
    if isinstance(value, Pointwise):
        value = value._function
    if isinstance(value, Map):
        return f"{value._term.expression.span.excerpt()} : {value.type}"
    if isinstance(value, Function):
        return type or value._heading
    type = type and f" : {type}"
    if isinstance(value, Measure):
        return f"{size_text(value)}{type}\n{rows_text(measure_rows(value))}"
    if isinstance(value, bool):
        return str(value).lower() + type
    return (number_text(value, 15) if isinstance(value, float) else array_text(np.asarray(value))) + type


def value_of(text: str, model: Model | None = None, settings: Settings | None = None, dtype: str | None = None) -> Any:
    """The value of an expression, or the measure in a file."""
    if "." in text:
        from dia import files

        if files.names_file(text):
            measure, notices = files.read_measure(text)
            notify(notices)
            return measure
    try:
        with progress_bar():
            return evaluated(term_of(text, None if model is None else model._module, {}), settings, dtype)
    except DiaError:
        from dia.files import unless_a_file

        with unless_a_file(text):
            raise


def report_verdicts(verdicts: Iterable[Verdict]) -> bool:
    """Print them, and say whether all hold."""
    holding = True
    for verdict in verdicts:
        say(verdict)
        holding = holding and verdict.holds
    return holding
