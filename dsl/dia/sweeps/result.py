"""What a sweep returns."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from dia.check.names import suggestion
from dia.pictures import plot_sweep
from dia.sweeps.picture import layout_of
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
    spelt = {name: value if isinstance(value, str) else reprlib.repr(value) for name, value in values.items()}
    return ", ".join(f"{name} = {text}" for name, text in spelt.items())


@attrs.frozen(eq=False, repr=False)
class Sweep:
    """Each observable's array by name: one axis for each of `axes`, then the observable's own shape.

    `averaged` has the values of the axes that were averaged away. `last_step` has, for each cell, the step at
    which its (longest) run ended; later frames repeat that one. `times` are those of a flow's frames, if all
    runs share them; otherwise `cell_times` may have each cell's. `failures` describes the first thousand of the
    `failed` runs. `noise_seed` gives the same runs again, and is None without noise.
    """

    _values: Mapping[str, Array]
    _survivors: Mapping[str, tuple[Array, Array]]
    _deviations: Mapping[str, tuple[Array, Array]]
    axes: Mapping[str, Array]
    averaged: Mapping[str, Array]
    last_step: Array
    times: Array | None
    cell_times: Array | None
    runs: int
    failed: int
    failures: tuple[Failure, ...]
    noise_seed: int | None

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

    def std(self, name: str) -> Array:
        """The standard deviation over the averaged names, frames too, as `numpy.std` gives it."""
        return self._deviation_and_error(name)[0]

    def error(self, name: str) -> Array:
        """The standard error of the mean, from the runs' own values or means over frames. It is NaN for one run."""
        return self._deviation_and_error(name)[1]

    def _deviation_and_error(self, name: str) -> tuple[Array, Array]:
        self[name]  # refuses another name
        if not self.averaged:
            raise InputError("the sweep averages over nothing, so it has no deviations", hints=["average over a seed"])
        if name not in self._deviations:
            hints = ["run it again with --force (in Python, force=True)"]
            raise InputError("the sweep has no deviations, since dia 0.1.0 made runs of it and kept none", hints=hints)
        return self._deviations[name]

    @property
    def _has_frames(self) -> bool:
        return bool(len(self.axes) > self.last_step.ndim)

    def plot(
        self, path: str | os.PathLike[str] | None = None, *, title: str | None = None, log: str | Iterable[str] = ()
    ) -> Figure:
        """Curves with bands of one standard error, or a heat map. `log` names observables, axes or "depth"."""
        layout = layout_of(self.axes, self._has_frames, self.times, self._values, log)
        frames = (*[slice(None)] * self.last_step.ndim, slice(-1, None)) if layout.is_final else ...
        values = {name: array[frames] for name, array in self._values.items()}
        errors = {name: error[frames] for name, (_, error) in self._deviations.items()}
        how: dict[str, Any] = {"errors": errors, "log": layout.log, "has_frames": layout.has_frames}
        times = None if layout.is_final else self.cell_times
        return plot_sweep(values, layout.axes, path=path, title=title, times=times, **how)

    def __repr__(self) -> str:
        axes = ", ".join(f"{name} ({len(values)})" for name, values in self.axes.items())
        failed = f", {self.failed:,} failed" if self.failed else ""
        runs = f"{self.runs:,} run{'s' * (self.runs != 1)}"
        return f"<Sweep of {', '.join(self)}{' over ' * bool(axes)}{axes}: {runs}{failed}>"
