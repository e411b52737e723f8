"""One panel of a sweep's picture."""

from __future__ import annotations

from typing import NamedTuple

from dia_runtime.arrays import Floats
from dia_runtime.ir.array_forms import Array


class Panel(NamedTuple):
    """`values` and their `errors` have the drawn axes. `heading` is the label that a heat map is for."""

    name: str
    values: Floats
    errors: Floats | None
    is_log: bool
    heading: str = ""


def is_labelled(ticks: Array) -> bool:
    """Whether an axis has texts for values, as that of several maps does."""
    return bool(ticks.dtype.kind == "U")
