"""What `push` and `watch` take: a context, or a list of them, which runs in batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TypeGuard

import numpy as np

from dia.api.arguments import within_memory
from dia.api.compiled import Compilable, Compiled, compiled_for
from dia.check.recipes import Term
from dia_runtime.errors import DiaError, InputError, with_hints
from dia_runtime.executor import Listener
from dia_runtime.ir import operations as ops
from dia_runtime.ir.walk import ordered
from dia_runtime.noise import fresh_seed
from dia_runtime.run.lists import batches, pushed_together
from dia_runtime.state import Measure, State, as_memories


def is_list(value: object) -> TypeGuard[Sequence[object]]:
    """Whether it lists measures or tables of points, and not points."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return isinstance(value[0], Measure) or len(getattr(value[0], "shape", ())) == 2


def states_of(contexts: Sequence[object], memory: object) -> list[State]:
    """A memory is the same for all, unless it is a list as well."""
    lists = {name: each for name, each in memory.items() if is_list(each)} if isinstance(memory, Mapping) else {}
    for name, each in lists.items():
        if len(each) != len(contexts):
            raise InputError(f"there are {len(contexts)} contexts, but {len(each)} measures for the memory {name}")
    if isinstance(memory, Mapping):
        memory = as_memories({name: value for name, value in memory.items() if name not in lists})
    states = []
    for k, context in enumerate(contexts):
        with _in_context(k):
            own = (
                {**memory, **{name: each[k] for name, each in lists.items()}} if isinstance(memory, Mapping) else memory
            )
            states.append(State(context, None, None, own))
    return states


def lifted(
    map: Compilable, states: Sequence[State], listen: Callable[[Sequence[int]], Listener | None] = lambda members: None
) -> list[State]:
    """As one `_lift` for each state. `listen` makes the listener for a run of some; a state's last run counts."""
    seeds, memories = [fresh_seed() for _ in states], []
    kinds: dict[tuple[Compiled, Hashable], dict[int, int]] = defaultdict(dict)
    for k, state in enumerate(states):
        with _in_context(k):
            compiled = compiled_for(map, state)
            memories.append(compiled.memories_in(state))
        kinds[compiled, state.context.points.dtype][k] = len(state.context.points)
    done: dict[int, State] = {}
    for (compiled, _), lengths in kinds.items():
        for batch in () if _has_ode(compiled) else batches(lengths):
            if len(batch) > 1:
                parts = [states[k] for k in batch], [memories[k] for k in batch], [seeds[k] for k in batch]
                with within_memory():
                    done.update(
                        zip(batch, pushed_together(compiled.program, *parts, listen(batch)) or (), strict=False)
                    )
    for k, state in enumerate(states):
        if k not in done:
            with _in_context(k):
                done[k] = map._lift(state, None, seed=seeds[k], listener=listen([k]))
    return [done[k] for k in range(len(states))]


def _has_ode(compiled: Compiled) -> bool:
    """A batch would share the solver's steps, and so its results would differ from those of the loop."""
    return any(node.op is ops.ODE for node in ordered(stage.result for stage in compiled.program.pipeline.stages))


@contextmanager
def _in_context(number: int) -> Iterator[None]:
    try:
        yield
    except DiaError as error:
        raise with_hints(error, f"in context {number} of the list", first=True) from None


@contextmanager
def expecting_points(term: Term, context: object) -> Iterator[None]:
    """Where a model of text is given text or token ids in vain, says how to make points of them."""
    try:
        yield
    except InputError as error:
        is_about_points = "the points" in error.message or " R^" in error.message
        if not (is_about_points and _has_embedding(term) and (kind := _kind_of(context))):
            raise
        raise InputError(
            f"a map takes points, and not {kind}: embed them first",
            hints=[f"model.embed({'text' if kind == 'words' else 'ids'}) is the context for those", error.message],
        ) from None


def _has_embedding(term: Term) -> bool:
    if term.module is not None and "embedding" in term.module.declarations():
        return True
    return any(_has_embedding(value) for value in term.values.values() if isinstance(value, Term))


def _kind_of(context: object) -> str | None:
    first = context[0] if isinstance(context, list | tuple) and context else context
    if isinstance(first, str):
        return "words"
    if isinstance(first, Mapping) and "input_ids" in first:  # as a tokenizer gives them
        return "token ids"
    with suppress(ValueError):  # a ragged list
        return (
            "token ids" if "int" in str(first.dtype if hasattr(first, "dtype") else np.asarray(first).dtype) else None
        )
    return None
