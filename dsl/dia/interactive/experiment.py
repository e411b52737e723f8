"""One run of a map, with what is observed along the way and its picture."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from dia.api.map import Map
from dia.api.model import Model
from dia.pictures.course import Outcome, course_of, followed
from dia.pictures.design import EXPRESSIONS, Design
from dia.pictures.film import record
from dia.pictures.particles import drawn
from dia_runtime.errors import InputError, RunError, with_hints
from dia_runtime.noise import fresh_seed
from dia_runtime.state import Measure, State


def texts_of(map: str, observe: Mapping[str, str], options: Mapping[str, object]) -> dict[str, str]:
    """The expressions of a run, by what an error calls each."""
    texts = {"map": map} | {f"observe {name}": text for name, text in observe.items()}
    return texts | {name: text for name in EXPRESSIONS if isinstance(text := options.get(name), str)}


def experiment(
    model: Model, map: Map, state: State, design: Design, every: int = 1
) -> tuple[Outcome, Callable[[], object]]:
    """Also gives what saves the picture. The caller saves the numbers first: drawing is slow, and may fail.

    A noisy map without a seed is given a fresh one, which the outcome or the error tells.
    """
    if not map._is_noisy:
        return _run(model, map, state, design, every)
    seed = fresh_seed() if map._settings.noise_seed is None else map._settings.noise_seed
    try:
        outcome, draw = _run(model, map.using(noise_seed=seed), state, design, every)
    except RunError as error:
        raise with_hints(error, seed_text(seed)) from None
    outcome.noise_seed = seed
    return outcome, draw


def seed_text(seed: int) -> str:
    return f"the noise is that of --noise-seed {seed}"


def _run(model: Model, map: Map, state: State, design: Design, every: int) -> tuple[Outcome, Callable[[], object]]:
    if design.path is not None:
        film = record(course_of(map, _with_memories(model, map, state), design, every), design)
        return film.outcome, partial(drawn, film)
    outcome = Outcome(state if design.observe else map.lift(state))
    if design.observe:
        deque(followed(course_of(map, state, design, every), design, outcome), maxlen=0)
    return outcome, lambda: None


def _with_memories(model: Model, map: Map, state: State) -> State:
    """The state with the memories that the model holds itself, so that the picture shows them."""
    names, memory = str(map.type).partition(" with ")[2].split(", "), {}
    for name in names:
        with suppress(InputError):  # the run says better what is missing
            if name in model and isinstance(model[name], Measure) and names.count(name) == 1:
                memory[name] = model[name]
    return State(state.context, state.query, state.query_positions, memory | dict(state.memory))
