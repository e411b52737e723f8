"""`Map`: what users can do with a map."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, overload

import attrs

from dia.api.arguments import expect, expect_count
from dia.api.compiled import Compilable, Form, Part, compiled_for
from dia.api.contexts import expecting_points, is_list, lifted, states_of
from dia.api.operators import Operators
from dia.api.stream import Stream, streamable_width
from dia.api.watching import Records, patterns_of, records_of
from dia.check import elaborate
from dia.check.elaborate import Elaborated
from dia.check.recipes import Term
from dia.passes.sequence import lowered
from dia.passes.simplify.repetition import counts_in
from dia_runtime.arrays import Floats, real_array
from dia_runtime.errors import InputError
from dia_runtime.ir import pipeline
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.size import Size
from dia_runtime.machine import library
from dia_runtime.run.frame import Frame
from dia_runtime.state import Measure, State, as_measure


@attrs.frozen(repr=False)
class MapType:
    """A map's type, which `str` prints."""

    _text: str

    def __repr__(self) -> str:
        return self._text


class Map(Compilable, Operators["Map"]):
    """An in-context map f(μ, x). `dia.load`, `dia.expr`, `dia.prelude` and the operators make them."""

    def __init__(self, term: Term, name: str = "f", settings: Settings | None = None, type: str | None = None) -> None:
        super().__init__(term, name, settings)
        self._type = type

    @staticmethod
    def _map_of(term: Term, settings: Settings, type: str | None) -> Map:
        return Map(term, "f", settings, type)

    @property
    def type(self) -> MapType:
        if self._type is None:
            self._type = elaborate.type_of(self._term)
        return MapType(self._type)

    @property
    def _is_noisy(self) -> bool:
        return str(self.type).endswith(" noise")

    def __call__(self, context: object, query: object, positions: object = None, memory: object = None) -> Floats:
        """f(μ, x): the moved queries."""
        state = None if query is None else State(context, query, positions, memory)
        if state is None or state.query is None:
            raise InputError("a map needs a query", hints=["f.push(context) moves the context alone"])
        return self._moved_queries(state, state.query)

    @overload
    def push(self, context: Sequence[Measure], memory: object = None) -> list[Measure]: ...  # type: ignore[overload-overlap]
    @overload
    def push(self, context: object, memory: object = None) -> Measure: ...
    def push(self, context: object, memory: object = None) -> Measure | list[Measure]:
        """The pushforward of the context. A list of `Measure`s runs as a batch, and gives a list."""
        if is_list(context):
            return [state.context for state in lifted(self, states_of(context, memory))]
        with expecting_points(self._term, context):
            return self._lift(State(context, None, None, memory), None).context

    @overload
    def watch(self, context: Sequence[Measure], *patterns: str, memory: object = None) -> list[Records]: ...  # type: ignore[overload-overlap]
    @overload
    def watch(self, context: object, *patterns: str, memory: object = None) -> Records: ...
    def watch(self, context: object, *patterns: str, memory: object = None) -> Records | list[Records]:
        """For each pattern, such as `head(5, h)`, a record of each application that matches it, in running order."""
        parsed = patterns_of(patterns)
        tapped = self._tapped(frozenset(pattern.name for pattern in parsed.values()))
        if is_list(context):
            return records_of(tapped, states_of(context, memory), parsed, is_list=True)
        with expecting_points(self._term, context):
            return records_of(tapped, [State(context, None, None, memory)], parsed, is_list=False)[0]

    @functools.cached_property
    def _tapped(self) -> Callable[[frozenset[str]], Compilable]:
        return functools.lru_cache(16)(
            functools.partial(Compilable, self._term, self._name, self._settings, Form.WATCHED)
        )

    def lift(self, state: State) -> State:
        """The state with its context and its queries moved."""
        return self._lift(_as_state(state), None)

    @functools.cached_property
    def _symbolic(self) -> tuple[Elaborated, pipeline.Pipeline]:
        elaborated = elaborate.symbolic(self._term)
        return elaborated, lowered(elaborated.stages, self._settings.simplify, counts_in(elaborated))

    @property
    def pipeline(self) -> tuple[Stage, ...]:
        """The compiled stages in running order. Applying them in turn is `lift`."""
        elaborated, lowering = self._symbolic
        source, groups = elaborated.signature.source, list[list[pipeline.Stage]]()
        for stage in lowering.stages:
            # A stage must be able to tell the map's dims from the state that it is given.
            if not groups or (elaborated.divisible and (isinstance(source, int) or stage.incoming.shape == (source,))):
                groups.append([])
            groups[-1].append(stage)
        if len(groups) < 2:
            return (Stage(self, None, _label(lowering.stages), source),)
        return tuple(
            Stage(self, (group[0].factors[0], group[-1].factors[1]), _label(group), source) for group in groups
        )

    def trace(self, state_or_context: object, every: int = 1, times: object = None) -> Iterator[Frame]:
        """The start, then a frame after each factor or iteration; inside an `ode`, at `times`."""
        from dia_runtime.run.trace import frames

        expect_count(every, "every")
        moments = None if times is None else real_array(times, "the times").astype(float)
        if moments is not None and moments.ndim != 1:
            raise InputError(f"the times must be a list of numbers, not an array of shape {moments.shape}")
        with expecting_points(self._term, state_or_context):
            state = _as_state(state_or_context)
            compiled = compiled_for(self._stepwise, state)
        return frames(compiled.program, state, compiled.memories_in(state), int(every), moments)

    @functools.cached_property
    def _streamed(self) -> tuple[Compilable, Size]:
        width = streamable_width(self, str(self.type))
        return Compilable(self._term, self._name, self._settings, Form.STREAMED), width

    def stream(self, context: object = None, memory: object = None) -> Stream:
        """For a causal map: a stream that has taken the context's tokens, and moves each further one in O(n)."""
        stream = Stream(*self._streamed, memory)
        if context is not None:
            with expecting_points(self._term, context):
                stream.append(as_measure(context))
        return stream

    def using(
        self,
        backend: Literal["auto", "numpy", "native"] | None = None,
        simplify: bool | None = None,
        threads: int | None = None,
        rtol: float | None = None,
        max_step: float | None = None,
        noise_seed: int | None = None,
        device: Literal["cpu", "cuda"] | None = None,
    ) -> Map:
        """The same map with other settings. One that is left out stays as it is."""
        changes: dict[str, object] = {"backend": backend, "simplify": simplify, "threads": threads, "rtol": rtol}
        changes |= {"max_step": max_step, "noise_seed": noise_seed, "device": device}
        settings = changed(self._settings, {name: value for name, value in changes.items() if value is not None})
        return Map(self._term, self._name, settings, self._type)

    def to_torch(self, trainable: object = None, *, checks: bool = True) -> Any:
        """A `torch.nn.Module`, whose parameters are the params named in `trainable`: by default, the arrays.

        Without `checks` it never looks at its values, so a fault stays NaN. It then compiles as one graph, and works
        under `vmap` and `export`.
        """
        expect(checks, bool, "checks", "True or False")
        library("torch", "torch", "to_torch")
        from dia.api.torch_module import module_of

        return module_of(self, trainable, checks)

    def __reduce__(self) -> tuple[object, ...]:
        return Map, (self._term, self._name, self._settings, self._type)

    def __repr__(self) -> str:
        return f"<Map {self._term.expression.span.excerpt()} : {self.type}>"


def changed(settings: Settings, changes: Mapping[str, object]) -> Settings:
    for name, value in changes.items():
        if name == "backend":
            expect(value, Literal["auto", "numpy", "native"], name, '"auto", "numpy" or "native"')
            settings = attrs.evolve(settings, backend=str(value))
        elif name == "device":
            expect(value, Literal["cpu", "cuda"], name, '"cpu" or "cuda"')
            settings = attrs.evolve(settings, device=str(value))
        elif name == "simplify":
            expect(value, bool, name, "True or False")
            settings = attrs.evolve(settings, simplify=bool(value))
        elif name == "threads":
            expect_count(value, name)
            settings = attrs.evolve(settings, threads=int(real_array(value, name)))
        elif name == "noise_seed":
            if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 0:
                raise InputError(f"noise_seed must be a whole number, 0 or more, not {value!r}")
            settings = attrs.evolve(settings, noise_seed=int(value))
        elif name == "max_step":
            expect(value, numbers.Real, name, "a number")
            longest = float(real_array(value, name))
            if not longest > 0:
                raise InputError(f"max_step must be above 0, not {longest:g}")
            settings = attrs.evolve(settings, max_step=longest)
        else:
            expect(value, numbers.Real, name, "a number")
            settings = attrs.evolve(settings, rtol=float(real_array(value, name)))
            if not 1e-13 <= settings.rtol < 1:
                raise InputError(f"rtol must be at least 1e-13 and below 1, not {settings.rtol:g}")
    return settings


def _as_state(value: object) -> State:
    return value if isinstance(value, State) else State(as_measure(value))


def _label(stages: Sequence[pipeline.Stage]) -> str:
    return " ◇ ".join(stage.label for stage in reversed(stages)) or "id"


@attrs.frozen(eq=False, repr=False)
class Stage:
    """One step of a pipeline: a plain function from `State` to `State`."""

    _map: Map
    _part: Part
    _label: str
    _source: Size

    def __call__(self, state: State) -> State:
        width = self._source if isinstance(self._source, int) and self._part else None
        return self._map._lift(_as_state(state), self._part, width)

    def __repr__(self) -> str:
        return self._label
