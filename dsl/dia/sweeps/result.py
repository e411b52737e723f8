"""What a sweep returns."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from dia.check.names import suggestion
from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_FAILURES = 1000  # that are described; all are counted


@attrs.frozen
class Failure:
    """A run that blew up, or had an observable that wasn't finite: its swept `values`, and what happened."""

    values: Mapping[str, Any]
    message: str

    def __str__(self) -> str:
        return f"{at(self.values)}: {self.message}" if self.values else self.message


def at(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {reprlib.repr(value)}" for name, value in values.items())


@attrs.frozen(eq=False, repr=False)
class Sweep:
    """Each observable's array by name: one axis for each of `axes`, then the observable's own shape.

    `averaged` has the values of the axes that were averaged away. `last_step` has, for each cell, the step at
    which its (longest) run ended; later frames repeat that one. `times` are the frames' depths, where the map is
    one `ode` between fixed ends. `failures` describes the first thousand of the `failed` runs.
    """

    _values: Mapping[str, Array]
    _survivors: Mapping[str, tuple[Array, Array]]
    axes: Mapping[str, Array]
    averaged: Mapping[str, Array]
    last_step: Array
    times: Array | None
    runs: int
    failed: int
    failures: tuple[Failure, ...]

    def __getitem__(self, name: str) -> Array:
        """NaN wherever a run, or any run of an average, has no finite value."""
        if name not in self._values:
            hints = suggestion(str(name), self._values) or [f"it has {', '.join(self._values)}"]
            hints = [f"its values are in .axes[{name!r}]"] if name in self.axes else hints
            raise InputError(f"the sweep has no observable {name}", hints=hints)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> list[str]:
        return list(self._values)

    def survivors(self, name: str) -> tuple[Array, Array]:
        """The average over only those runs that have a finite value, and how many they are, entry by entry."""
        values = self[name]
        if name in self._survivors:
            return self._survivors[name]
        return values, np.full(values.shape, self.runs // self.last_step.size)

    def plot(self, path: str | os.PathLike[str] | None = None, *, title: str | None = None) -> Figure:
        """Curves for one axis, and a heat map for two. The frames count as an axis, unless there are two others."""
        from dia.pictures import plot_sweep

        values, axes = self._values, drawn_axes(self.axes, self.times)
        *swept, frames = axes
        if len(axes[frames]) == 2 and self.last_step.size > 1:  # only the ends were kept, and the last is the result
            values = {name: array.take([-1], axis=len(swept)) for name, array in values.items()}
            axes[frames] = axes[frames][-1:]
        return plot_sweep(values, axes, path=path, title=title)

    def __repr__(self) -> str:
        axes = ", ".join(f"{name} ({len(values)})" for name, values in self.axes.items())
        failed = f", {self.failed:,} failed" if self.failed else ""
        return f"<Sweep of {', '.join(self)} over {axes}: {self.runs:,} run{'s' * (self.runs != 1)}{failed}>"


def drawn_axes(axes: Mapping[str, Array], times: Array | None) -> dict[str, Array]:
    """An axis of arrays is drawn by its indices, and the frames of an `ode` by their times."""
    *swept, (frames, steps) = axes.items()
    drawn = dict(
        (name, values) if values.ndim == 1 else (f"{name} (index)", np.arange(len(values))) for name, values in swept
    )
    return drawn | ({frames: steps} if times is None or "time" in drawn else {"time": times})
