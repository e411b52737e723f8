"""How values from Python, and their names, enter a term."""

from __future__ import annotations

from collections.abc import Mapping

from dia.api.expression import Expression
from dia.api.records import Record
from dia.check.recipes import Given, Term
from dia.syntax.builder import plain
from dia.syntax.words import RESERVED
from dia_runtime.arrays import distinct_array
from dia_runtime.errors import InputError
from dia_runtime.state import Measure


class Unshared:
    """An array that nothing else holds, such as weights just read from a file, so that it needs no copy."""

    def __init__(self, array: object) -> None:
        self.array = array


def given(value: object, what: str) -> Given | Term:
    """A value from Python, copied if it could change."""
    if isinstance(value, Expression | Record):
        return value._term
    if isinstance(value, Measure):
        return value
    if callable(value):
        raise InputError(
            f"{what} is a Python function, which dia can't compile", hints=['write it in dia: dia.expr("x => …")']
        )
    array = distinct_array(value.array, what, False) if isinstance(value, Unshared) else distinct_array(value, what)
    if not array.size:
        raise InputError(f"{what} is empty")
    return array


def normalised(values: Mapping[str, object]) -> dict[str, object]:
    """The values under their names as the parser would spell them."""
    spelt: dict[str, object] = {}
    for name, value in values.items():
        if not name.isidentifier() or plain(name) in RESERVED:
            raise InputError(f"{name!r} can't be a name in dia")
        if plain(name) in spelt:
            raise InputError(f"{plain(name)} is given twice, in two spellings")
        spelt[plain(name)] = value
    return spelt
