"""What checking a law gives."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs

from dia_runtime.state import State

Status: TypeAlias = Literal["proved", "tested", "refuted"]


@attrs.frozen(eq=False, repr=False)
class Counterexample:
    """Where two sides differ. `str` gives lines of dia that show it, to paste into a REPL that has the model.

    `values` has, by name, the dims, params and memories that had none. `state` is there where the sides are maps.
    `left` and `right` are what the sides give, and None for one that has no value there.
    """

    state: State | None
    values: Mapping[str, Any]
    left: Any
    right: Any
    _source: str

    def __repr__(self) -> str:
        return self._source


@attrs.frozen(eq=False, repr=False)
class Verdict:
    """`status` describes the equality, so `f != g` holds where it is refuted. It is true as `holds` is."""

    status: Status
    holds: bool
    counterexample: Counterexample | None = None
    text: str = ""
    line: int | None = None

    def __bool__(self) -> bool:
        return self.holds

    def __repr__(self) -> str:
        place = "" if self.line is None else f"line {self.line}: "
        if self.holds:
            how = "equality refuted" if self.status == "refuted" else self.status
            return f"{place}{self.text} holds ({how})"
        heading = f"{place}{self.text} FAILS"
        if self.counterexample is None:
            return f"{heading} (the sides are equal: {self.status})"
        return f"{heading} (refuted)\n{textwrap.indent(str(self.counterexample), '    ')}"
