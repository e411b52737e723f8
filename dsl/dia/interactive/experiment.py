"""One run of a map, with what is observed along the way and its picture."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs

from dia.api.compiled import compiled_for
from dia.api.map import Map
from dia.api.model import Model
from dia.api.observables import Observable, terms_of
from dia.pictures import plot
from dia.pictures.film import record
from dia_runtime.errors import InputError
from dia_runtime.ir.size import known
from dia_runtime.run.frame import Frame
from dia_runtime.state import Measure, State


@attrs.define
class Outcome:
    """The last state. Where anything was observed, each list has an entry for each frame.

    `draw` saves the picture. It is left to the caller, who saves the numbers first: drawing is slow, and may fail.
    """

    state: State
    observed: dict[str, list[Any]] = attrs.Factory(dict)
    steps: list[int] = attrs.Factory(list)
    times: list[float | None] = attrs.Factory(list)
    draw: Callable[[], object] = attrs.field(default=lambda: None)


def experiment(
    model: Model,
    map: Map,
    state: State,
    observe: Mapping[str, str],
    every: int = 1,
    picture: str | None = None,
    title: str | None = None,
    labels: Sequence[str] | None = None,
) -> Outcome:
    """`observe` maps names to expressions in μ, and `labels` name the tokens in the picture."""
    if picture is None and not observe:
        return Outcome(map.lift(state))
    outcome = Outcome(state, {name: [] for name in observe})
    terms = terms_of(model._module, observe, "observe").values()
    observables = [Observable(term, map._settings, state) for term in terms]
    stages = compiled_for(map._stepwise, state).elaborated.stages
    for each in observables:
        each.check_fits(known(table.shape) for table in (stages[0].incoming, *[stage.result for stage in stages]))
    reads = str(map.type).partition(" with ")[2].split(", ")

    def frames(start: State) -> Iterator[Frame]:
        for frame in map.trace(start, every=every):
            outcome.state = frame.state
            if observe:
                outcome.steps.append(frame.step)
                outcome.times.append(frame.time)
                for series, each in zip(outcome.observed.values(), observables, strict=True):
                    series.append(each.value(frame))
            yield frame

    if picture is None:
        deque(frames(state), maxlen=0)
        return outcome

    causal = "position" in reads or str(map.type).startswith("causal")
    film = record(frames(_with_memories(model, state, reads)))
    outcome.draw = partial(
        plot, film, path=picture, observe=outcome.observed, title=title, labels=labels, causal=causal
    )
    return outcome


def _with_memories(model: Model, state: State, names: Sequence[str]) -> State:
    """The state with the memories that the model holds itself, so that the picture shows them."""
    memory = {}
    for name in names:
        with suppress(InputError):  # the run says better what is missing
            if name in model and isinstance(model[name], Measure) and names.count(name) == 1:
                memory[name] = model[name]
    return State(state.context, state.query, state.query_positions, memory | dict(state.memory))
