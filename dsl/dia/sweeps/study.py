"""What a sweep is asked to do, checked and in a form that pickles."""

from __future__ import annotations

import functools
import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from typing import Any, Literal

import attrs
import numpy as np

from dia.api.arguments import expect, expect_count
from dia.api.depths import depths_of
from dia.api.model import Model, bound
from dia.api.values import normalised
from dia.check.definitions import names_read, used_in
from dia.check.names import suggestion
from dia.check.recipes import Module
from dia.syntax import tree
from dia.syntax.builder import plain
from dia_runtime.arrays import Floats, distinct_array
from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.pipeline import Settings
from dia_runtime.kernels.target import has_llvm
from dia_runtime.state import Measure, as_measure

MAX_VALUES = 10**7
MAX_RUNS = 10**12
OWN_PREFIX = "dia."  # of the entries in a stored sweep that are neither observables nor axes


@attrs.frozen(eq=False)
class Axis:
    """`values` is (count, *shape): numbers, or the maps' expressions. `name` is spelt as the user gave it."""

    name: str
    values: Array
    averaged: bool
    kind: Literal["param", "dim", "map", "repeat"]
    is_whole: bool = False  # whether the values were given as integers

    def __len__(self) -> int:
        return len(self.values)

    @property
    def given(self) -> Array:
        return self.values.astype(np.int64) if self.is_whole or self.kind == "dim" else self.values

    def value(self, index: int) -> Any:
        """As a user would type it: a whole number is an int."""
        value = self.values[index].tolist()
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


@attrs.frozen(eq=False)
class Study:
    """`map`, the observables and a `context` that is text are expressions among the module's names.

    Several maps are also the first axis. With `from_step`, each run is averaged over its frames from that step on.
    """

    module: Module
    map: str | tuple[str, ...]
    context: str | Measure
    axes: tuple[Axis, ...]
    observables: Mapping[str, str]
    every: int
    dtype: str
    settings: Settings
    from_step: int | None = None
    times: Floats | None = None

    @property
    def runs(self) -> int:
        return math.prod(map(len, self.axes))

    @property
    def cells(self) -> tuple[int, ...]:
        """The lengths of the axes that the result keeps."""
        return tuple(len(axis) for axis in self.axes if not axis.averaged)

    @functools.cached_property
    def names_read(self) -> tuple[set[str], set[str]]:
        """All that the map and the observables depend on, and all that the context does."""
        own = used_in(self.context, "<context>") if isinstance(self.context, str) else []
        used = [name for text in _listed(self.map) for name in used_in(text, "<map>")]
        used += [name for label, text in self.observables.items() for name in used_in(text, f"<observable {label}>")]
        return names_read(self.module, used, {"context": own}), names_read(self.module, ["context"], {"context": own})

    def seeded(self, noise_seed: int | None) -> Study:
        return attrs.evolve(self, settings=attrs.evolve(self.settings, noise_seed=noise_seed))

    @property
    def frame_axis(self) -> str:
        return _frame_axis([*self.observables, *[axis.name for axis in self.axes]])

    @property
    def averages_frames(self) -> bool:
        return self.from_step is not None

    @property
    def averaged(self) -> list[str]:
        return [axis.name for axis in self.axes if axis.averaged] + [self.frame_axis] * self.averages_frames


def _frame_axis(names: Iterable[str]) -> str:
    return "frame step" if "step" in names else "step"


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def study_of(
    model: Any,
    over: Any,
    observe: Any,
    average: Any,
    every: Any,
    map: Any,
    context: Any,
    dtype: Any,
    settings: Settings,
    from_step: Any = None,
    times: Any = None,
    repeat: Any = None,
) -> Study:
    if not isinstance(model, Model):
        hints = ["a sweep sets a model's params: make one with dia.load or dia.loads"]
        raise InputError(f"a sweep needs a Model, not a {type(model).__name__}", hints=hints)
    expect_count(every, "every")
    maps = _maps(map)
    if "main" in maps and "main" not in model:
        raise InputError("the model has no map main", hints=["write: map main = …"])
    if context is None and "context" not in model:
        hints = ["write one in the file, as in: let context = sphere(32, 3, seed=seed)", "or give one with the sweep"]
        raise InputError("a sweep needs a context to start from, and the model has none", hints=hints)
    start = "context" if context is None else context if isinstance(context, str) else as_measure(context)
    averaged = _listed(() if average is None else average)
    for name in averaged:
        expect(name, str, "what is averaged over", "a name")
    axes = _axes(model._module, over, averaged)
    if not isinstance(map, str):
        axes = Axis("map", np.array(maps), "map" in averaged, "map"), *axes
    if repeat is not None:
        expect_count(repeat, "repeat")
        axes = *axes, Axis("repeat", _values("repeat", range(repeat))[0], True, "repeat", True)
    observables = _observables(observe, axes)
    frames = _frame_axis([*observables, *[axis.name for axis in axes]])
    _check_names([axis.name for axis in axes], frames, averaged)
    first = _from_step(from_step, frames, averaged)
    # Left to itself, auto would switch executors midway, and the last digits would depend on when it did.
    if settings.backend == "auto":
        settings = attrs.evolve(settings, backend="native" if has_llvm() else "numpy")
    chosen = map if isinstance(map, str) else maps
    how = int(every), _dtype(dtype, start), settings, first, _times(times, model._module, axes)
    study = Study(model._module, chosen, start, axes, observables, *how)
    if study.runs > MAX_RUNS:
        raise InputError(f"this sweep has {study.runs:,} runs, and the limit is {MAX_RUNS:,}")
    return study


def _maps(map: Any) -> tuple[str, ...]:
    maps = _listed(map)
    for text in maps:
        expect(text, str, "the map", "an expression, as text")
    if not maps:
        raise InputError("the list of maps is empty")
    for text, times in Counter(maps).items():
        if times > 1:
            raise InputError(f"the map {text} is given more than once")
    return tuple(str(text) for text in maps)


def _check_names(swept: list[str], frames: str, averaged: list[str]) -> None:
    for name, times in Counter(swept).items():
        if times > 1:
            raise InputError(f"{name} names two axes", hints=[f"rename the model's {name}"])
    known = [*map(plain, swept), frames]
    for name in averaged:
        if plain(name) not in known:
            hints = suggestion(name, known) or [f"the sweep is over {', '.join(swept) or 'nothing'}"]
            raise InputError(f"can't average over {name}, which isn't swept", hints=hints)


def _from_step(given: Any, frames: str, averaged: list[str]) -> int | None:
    if given is None:
        return 0 if frames in averaged else None
    if not isinstance(given, numbers.Integral) or isinstance(given, bool) or given < 0:
        raise InputError(f"the step to average from must be a whole number from 0 on, not {given!r}")
    if frames not in averaged:
        raise InputError(
            f"an average is to start at step {given}, but {frames} isn't averaged", hints=[f"average over {frames}"]
        )
    return int(given)


def _times(given: Any, module: Module, axes: tuple[Axis, ...]) -> Floats | None:
    read = names_read(module, used_in(f"[{given}]", "<times>"), {}) if isinstance(given, str) else set()
    for axis in axes:
        if plain(axis.name) in read:
            hints = ["all runs have the same times: give numbers"]
            raise InputError(f"the times depend on {axis.name}, which is swept", hints=hints)
    return None if given is None else depths_of(given, module, "times")


def _axes(module: Module, over: Any, averaged: list[str]) -> tuple[Axis, ...]:
    if not isinstance(over, Mapping) or not all(isinstance(name, str) for name in over):
        raise InputError("over must map names to their values", hints=['as in: {"β": [1, 2], "seed": range(100)}'])
    normalised(over)  # refuses two spellings of one name
    declarations, axes = module.declarations(), []
    for name, given in over.items():
        if plain(name) not in declarations:
            bound(module, {name: 0})  # says what can be set
        statement = declarations[plain(name)][1]
        if isinstance(statement, tree.Memory):
            hints = [f"sweep a param that its default reads: memory {name} : P(R^d) = gaussian(n, d, seed=seed)"]
            raise InputError(f"a sweep is over params and dims, and {name} is a memory", hints=hints)
        is_averaged = plain(name) in map(plain, averaged)
        values, is_whole = _values(name, given)
        axes.append(Axis(name, values, is_averaged, "dim" if isinstance(statement, tree.Dim) else "param", is_whole))
    return tuple(axes)


def _values(name: str, given: Any) -> tuple[Floats, bool]:
    if isinstance(given, range) and given[MAX_VALUES:]:  # len overflows on a huge one
        raise InputError(f"{name} has over {MAX_VALUES:,} values, which is the limit")
    if isinstance(given, str):
        raise InputError(f"the values of {name} must be numbers, not text", hints=[f"dia.expr({given!r}) evaluates it"])
    if isinstance(given, Iterable) and not isinstance(given, Sized):
        raise InputError(f"the values of {name} must be a list, a range or an array, not a {type(given).__name__}")
    values = np.atleast_1d(distinct_array(given, f"the values of {name}"))
    if not values.size:
        raise InputError(f"{name} has no values")
    if len(values) > MAX_VALUES:
        raise InputError(f"{name} has over {MAX_VALUES:,} values, which is the limit")
    is_whole = isinstance(given, range) or (not hasattr(given, "detach") and np.asarray(given).dtype.kind in "iu")
    if is_whole and np.abs(values).max() >= 2**53:
        raise InputError(f"the values of {name} must be below 2^53, or they would be rounded")
    return values, is_whole


def _observables(observe: Any, axes: tuple[Axis, ...]) -> dict[str, str]:
    hints = ['as in: {"spread": "sum(diag(cov(μ)))"}']
    if not isinstance(observe, Mapping) or not observe:
        raise InputError("observe must map at least one name to an expression in μ", hints=hints)
    for name, text in observe.items():
        expect(name, str, "an observable's name", "text")
        if not isinstance(text, str):
            raise InputError(f"the observable {name} must be text, not a {type(text).__name__}", hints=hints)
        leaves_archive = "\\" in name or {"", ".."} & {*name.split("/")}  # a name is an entry of the .npz
        if leaves_archive or not name.isprintable() or name.startswith(OWN_PREFIX):
            raise InputError(f"{name!r} can't name an observable", hints=["use letters, digits and spaces"])
        if name == "frame step" or any(name == axis.name for axis in axes):
            raise InputError(f"{name} names both an observable and an axis", hints=["rename the observable"])
    return dict(observe)


def _dtype(dtype: Any, context: str | Measure) -> str:
    if dtype is None:
        return context.points.dtype.name if isinstance(context, Measure) else "float64"
    try:
        name = str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        name = ""
    if name not in ("float32", "float64"):
        raise InputError(f"dtype must be float32 or float64, not {dtype!r}")
    return name
