"""What checking a law gives."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs

from dia_runtime.state import State

Status: TypeAlias = Literal["proved", "tested", "refuted", "undecided"]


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
    """`status` describes the equality, so `f != g` holds where it is refuted. It is true as `holds` is.

    `unreached` is the least number in the claim that was too large for the samples to reach past.
    """

    status: Status
    holds: bool
    counterexample: Counterexample | None = None
    text: str = ""
    line: int | None = None
    unreached: float | None = None

    def __bool__(self) -> bool:
        return self.holds

    def __repr__(self) -> str:
        place = "" if self.line is None else f"line {self.line}: "
        how: str = "equality refuted" if self.status == "refuted" else self.status
        if self.unreached is not None:
            how += ": " if self.status == "undecided" else ", but "
            how += f"sizes, counts or flows past {self.unreached:,.12g} were too costly to try"
        if self.holds:
            return f"{place}{self.text} holds ({how})"
        heading = f"{place}{self.text} FAILS"
        if self.counterexample is None:
            return f"{heading} ({how})" if self.status == "undecided" else f"{heading} (the sides are equal: {how})"
        return f"{heading} (refuted)\n{textwrap.indent(str(self.counterexample), '    ')}"
