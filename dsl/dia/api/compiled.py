"""A term compiled for each size of input that it meets."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from enum import Enum, auto
from typing import TypeAlias

import attrs
import numpy as np

from dia.api.arguments import out_of_memory
from dia.api.expression import Expression
from dia.check import elaborate
from dia.check.elaborate import Elaborated
from dia.check.matching import check_positions
from dia.check.names import suggestion
from dia.check.recipes import Term
from dia.passes.lower.queries import for_queries
from dia.passes.lower.streaming import streamed
from dia.passes.lower.watching import with_shares_deferred
from dia.passes.sequence import lowered
from dia.passes.simplify import each_stage, is_worth_retracing
from dia.passes.simplify.repetition import counts_in
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError, RunError
from dia_runtime.executor import Listener
from dia_runtime.ir.pipeline import Settings
from dia_runtime.noise import fresh_seed
from dia_runtime.run.program import Program
from dia_runtime.run.single import last_table
from dia_runtime.state import Measure, State, all_matched, moved

_KEPT_PROGRAMS = 64
Part: TypeAlias = tuple[int, int] | None
"""A range of the outermost chain's factors, or all of them."""


class Form(Enum):
    """What a program is for. All but `WHOLE` have a stage for each factor, and every loop stays a loop."""

    WHOLE = auto()
    STEPWISE = auto()
    STREAMED = auto()
    WATCHED = auto()


_LAST_PASSES = {Form.STREAMED: streamed, Form.WATCHED: with_shares_deferred}


@attrs.frozen(eq=False)
class Compiled:
    """A map on one width. `memories` are the state's that it reads."""

    elaborated: Elaborated
    program: Program
    memories: tuple[str, ...]
    form: Form

    @functools.cached_property
    def for_queries(self) -> Program:
        """The program whose last table may have the queries alone."""
        whole = self.program
        pipeline = for_queries(whole.pipeline, counts_in(self.elaborated), self.form is not Form.WHOLE)
        return whole if pipeline is whole.pipeline else Program(pipeline, self.elaborated.values, whole.settings)

    def memories_in(self, state: State) -> dict[str, Measure]:
        """What the program takes from the state, once the state is known to have all that it needs."""
        if state.query is not None and state.query_positions is None and self.elaborated.signature.position:
            hints = ["give positions=… or --query-positions; the context's are 0, 1, 2, … unless it was given others"]
            raise InputError("this map reads the query's position, and the query has none", hints=hints)
        memories = {name: state.memory[name] for name in self.memories}
        if self.elaborated.uses:
            asked = () if state.query_positions is None else state.query_positions.reshape(-1)
            self.check_positions(np.append(state.context.positions, asked), memories, is_whole=True)
        return memories

    def check_positions(self, positions: Floats, memories: Mapping[str, Measure], is_whole: bool) -> None:
        """For the replacements. Unless the context `is_whole`, it may yet come to have the positions of an `at`."""
        check_positions(self.elaborated.uses, positions, {**self.elaborated.values, **memories}, is_whole)


class Compilable(Expression):
    """A map's term, with the programs made from it so far."""

    def __init__(
        self,
        term: Term,
        name: str,
        settings: Settings | None,
        form: Form = Form.WHOLE,
        watched: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__(term, name, settings)
        self._programs: dict[object, Compiled] = {}
        self._form, self._watched = form, watched

    @functools.cached_property
    def _stepwise(self) -> Compilable:
        return Compilable(self._term, self._name, self._settings, Form.STEPWISE)

    def _lift(
        self,
        state: State,
        part: Part,
        width: int | None = None,
        seed: int | None = None,
        listener: Listener | None = None,
    ) -> State:
        return moved(state, self._last_table(state, part, width, seed, listener))

    def _moved_queries(self, state: State, query: Floats) -> Floats:
        """As `_lift`, without the work that only the context's own rows need."""
        count = query.size // query.shape[-1]
        table = self._last_table(state, is_for_queries=count > 0)
        return table[len(table) - count :].reshape(*query.shape[:-1], table.shape[1]).copy()

    def _last_table(
        self,
        state: State,
        part: Part = None,
        width: int | None = None,
        seed: int | None = None,
        listener: Listener | None = None,
        is_for_queries: bool = False,
    ) -> Floats:
        try:
            compiled = compiled_for(self, state, part, width)
            program = compiled.for_queries if is_for_queries else compiled.program
            if seed is None and program.is_noisy:
                seed = fresh_seed()  # a second try must meet the same draws
            try:
                return last_table(program, state, compiled.memories_in(state), seed, listener)
            except RunError:
                if not is_worth_retracing(program.pipeline, compiled.elaborated):
                    raise
            return self._stepwise._last_table(state, part, width, seed, listener, is_for_queries)
        except MemoryError as error:
            raise out_of_memory(error) from None


def compiled_for(map: Compilable, state: State, part: Part = None, width: int | None = None) -> Compiled:
    """`width` is that of the whole map's input, where the state is the input of a later `part`."""
    found = state.context.points.shape[1]
    widths = {name: measure.points.shape[1] for name, measure in state.memory.items()}
    key = (found, part, state.context._names, *widths.items())
    compiled = map._programs.get(key)
    if compiled is None:
        elaborated = elaborate.concrete(map._term, width or found, widths, map._watched)
        stages = elaborated.stages[slice(*part)] if part else elaborated.stages
        if stages[0].incoming.shape != (found,):
            raise InputError(
                f"the stage takes points in R^{stages[0].incoming.shape[0]}, but the context is in R^{found}"
            )
        declared = [key for key, input in elaborated.inputs.items() if input.keyword == "memory"]
        _check_spelling(elaborated, declared, state)
        elaborate.check_memories(elaborated.inputs, [*elaborated.values, *widths], [stage.result for stage in stages])
        lowering = lowered(stages, map._settings.simplify, counts_in(elaborated), map._form is not Form.WHOLE)
        if map._form in _LAST_PASSES:
            lowering = attrs.evolve(lowering, stages=tuple(each_stage(_LAST_PASSES[map._form], lowering.stages)))
        measures = elaborate.measures_read(elaborated.inputs, elaborated.values, [stage.result for stage in stages])
        elaborated = attrs.evolve(elaborated, values={**elaborated.values, **all_matched(measures, state.context)})
        program = Program(lowering, elaborated.values, map._settings)
        compiled = Compiled(elaborated, program, tuple(name for name in declared if name in widths), map._form)
        if len(map._programs) >= _KEPT_PROGRAMS:
            map._programs.clear()
        map._programs[key] = compiled
    return compiled


def _check_spelling(elaborated: Elaborated, declared: list[str], state: State) -> None:
    """A state may carry memories that the map doesn't read, but not in the place of one that it does."""
    unknown = [name for name in state.memory if name not in declared]
    wanted = [name for name in declared if name in elaborated.signature.memories and name not in state.memory]
    if unknown and wanted:
        hints = suggestion(unknown[0], wanted) or [f"it reads {', '.join(wanted)}"]
        raise InputError(f"the map has no memory {unknown[0]}", hints=hints)
