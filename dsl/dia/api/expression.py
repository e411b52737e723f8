"""What maps and functions share: a term with its settings. Also how values from Python enter a term."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from dia.api.records import Record
from dia.check.recipes import Given, Term
from dia.syntax.builder import plain
from dia.syntax.words import RESERVED
from dia_runtime.errors import InputError
from dia_runtime.ir.pipeline import Settings
from dia_runtime.state import Measure, distinct_array

PYTHON = "<python>"


class Expression:
    """`_name` is what it is called in the terms that operators build, and so in labels and messages."""

    def __init__(self, term: Term, name: str = "f", settings: Settings | None = None) -> None:
        self._term, self._name, self._settings = term, name, settings or Settings()
        self._factors: tuple[Expression, ...] = (self,)

    def _repr_latex_(self) -> str:
        from dia.formulas.display import latex

        return latex(self._term, str(self.type) if hasattr(self, "type") else None)


def settings_of(values: Any) -> Settings:
    """Of each setting, the first value that isn't the default."""
    defaults, chosen = attrs.asdict(Settings(), recurse=False), dict[str, Any]()
    for value in values:
        for name, default in defaults.items() if isinstance(value, Expression) else ():
            if (own := getattr(value._settings, name)) != default:
                chosen.setdefault(name, own)
    return Settings(**chosen)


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
