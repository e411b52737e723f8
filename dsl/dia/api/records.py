"""`Record`: one application of a watched definition."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from dia.check.recipes import Term
from dia.check.replacing import lookup, lookup_values
from dia_runtime.arrays import Floats, frozen, real_array
from dia_runtime.errors import InputError


class Record:
    """The call's `label`, and for each token its position, the `input` and the `output`. `f.watch` makes these.

    As a value it is the map that gives its output at the query's position.
    """

    def __init__(
        self, label: str, positions: Floats, input: Floats, output: Floats, shares: Callable[[], Floats] | Floats | int
    ) -> None:
        """Where there are no shares, `shares` is the number of pairwise means."""
        self._label, self._shares = label, shares
        self._positions, self._input, self._output = map(frozen, (positions, input, output))

    @property
    def label(self) -> str:
        return self._label

    @property
    def positions(self) -> Floats:
        return self._positions

    @property
    def input(self) -> Floats:
        return self._input

    @property
    def output(self) -> Floats:
        return self._output

    @property
    def shares(self) -> Floats:
        """Of the map's one pairwise mean: row i has each token's share in the mean for token i."""
        shares = self._shares
        if isinstance(shares, int):
            hints = ["watch the definition that holds just one, such as a head"] * bool(shares)
            holds = "several pairwise means" if shares else "no mean whose shares depend on the query"
            raise InputError(f"{self.label} has no shares, since it holds {holds}", hints=hints)
        self._shares = shares = frozen(shares if isinstance(shares, np.ndarray) else shares())
        return shares

    def _rows(self) -> Floats:
        """The output, once it is known that a position tells its row."""
        if len(np.unique(self.positions)) < len(self.positions):
            raise InputError(f"the record of {self.label} is no map of positions, since two of its tokens share one")
        if self.output.ndim != 2:
            raise InputError(f"the record of {self.label} is no map, since its outputs aren't vectors")
        return real_array(self.output, f"the output of {self.label}")

    @functools.cached_property
    def _term(self) -> Term:
        return Term(lookup(len(self.positions)), None, {"output": self._rows(), **lookup_values(self.positions)})

    def __reduce__(self) -> tuple[object, ...]:
        shares = self._shares if isinstance(self._shares, int) else self.shares
        return Record, (self.label, self.positions, self.input, self.output, shares)

    def __repr__(self) -> str:
        return f"<Record of {self.label} at {len(self.positions)} token{'s' * (len(self.positions) != 1)}>"
