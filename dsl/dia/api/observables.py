"""Expressions that are evaluated at each frame of a run, in which `μ` is the context then and `depth` its depth.

Each is checked and lowered once for each width, and what it reads of the model alone is computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from dia.api.arguments import within_memory
from dia.check import elaborate, maps
from dia.check.integrals import tokens_of
from dia.check.kinds import as_array, as_truth, is_claim
from dia.check.recipes import Module, Term
from dia.check.statements import Elaborator
from dia.check.values import Operand, Value
from dia.passes.sequence import lowered_node
from dia.passes.simplify import is_worth_stepping
from dia.passes.simplify.repetition import counts_in
from dia.syntax.parser import source_of
from dia_runtime.errors import CheckError, Label, RunError, without_value
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import CONTEXT, DEPTH, Node
from dia_runtime.ir.pipeline import Pipeline, Settings
from dia_runtime.ir.size import Size
from dia_runtime.run.faults import explain
from dia_runtime.run.frame import Frame
from dia_runtime.run.program import Program
from dia_runtime.run.single import SingleRun
from dia_runtime.state import Measure, State, all_matched
from dia_runtime.values import Carrier, Scope

Meaning: TypeAlias = Callable[..., tuple[Node, ...]]
"""From an elaborator, a term, the context's width and any further widths, to the nodes that are to be computed."""
Faults: TypeAlias = Callable[..., tuple[str, int] | None]
"""From the nodes' values to what lacks a value, if anything does: its name in the error, and its row."""


def terms_of(module: Module, texts: Mapping[str, str], what: str) -> dict[str, Term]:
    """An error calls each by `what` and its name."""
    return {name: Term(source_of(text, f"<{what} {name}>"), module) for name, text in texts.items()}


def at_a_frame(
    elaborator: Elaborator, term: Term, width: Size, weak: Mapping[str, Value], strong: Mapping[str, Value]
) -> Operand:
    """The term where μ is the incoming table. The model's names hide the `weak` ones, and the `strong` hide them."""
    measure = maps.placeholder(elaborator, width, frozenset())
    own = elaborator.module(term.module) if term.module else {}
    return elaborator.term_among(term, {"mu": measure, **weak, **own, **strong, "μ": measure})


def as_numbers(elaborator: Elaborator, operand: Operand, what: str, *ranks: int) -> Node:
    """An array, or a truth value as 1 or 0."""
    if is_claim(operand.value):
        return build.apply(ops.SELECT, as_truth(elaborator, operand, what), build.constant(1), build.constant(0))
    return as_array(elaborator, operand, what, *ranks)


def observable(elaborator: Elaborator, term: Term, width: Size, depth: Node | None = None) -> tuple[Node, bool]:
    """The term as an array over the incoming table of that width, and whether it is a truth value, as 1 or 0."""
    operand = at_a_frame(elaborator, term, width, {"depth": depth} if depth else {}, {})
    return as_numbers(elaborator, operand, "an observable"), is_claim(operand.value)


@attrs.frozen(eq=False)
class Compiled:
    """A run of no stages, whose prologue has all that its `nodes` read of the model.

    They are the `roots`, lowered. But where the length of some `[… for y in ν]` is known only at a frame, they are
    the `counts` of such tokens, and the term is compiled again once it has those.
    """

    roots: tuple[Node, ...]
    counts: tuple[Node, ...]
    run: SingleRun
    nodes: tuple[Node, ...]
    may_overflow: bool  # in a closed form, where the steps that it stands for wouldn't


class Framewise:
    """A term for the frames of one run, which share the precision and the memories of its start."""

    def __init__(self, term: Term, meaning: Meaning, settings: Settings, start: State) -> None:
        self.term, self._meaning, self._settings, self._start = term, meaning, settings, start
        self._compiled: dict[tuple[object, ...], Compiled | None] = {}
        self._misfits: dict[tuple[int, ...], CheckError] = {}
        self._was_computed, self._counted = False, _counted_in(start.context)

    def compiled(
        self, *widths: int, counted: Mapping[Node, int] | None = None, simplify: bool = True
    ) -> Compiled | None:
        """None where the term doesn't fit, as `mean(μ)[2]` doesn't until the map has added a third coordinate."""
        counted = counted or self._counted
        key = (widths, simplify, *counted.items())
        if key not in self._compiled:
            try:
                with within_memory(), np.errstate(all="ignore"):
                    self._compiled[key] = self._compile(widths, counted, simplify and self._settings.simplify)
            except CheckError as error:
                self._compiled[key], self._misfits[widths] = None, error
        return self._compiled[key]

    def check_fits(self, widths: Iterable[tuple[int, ...]]) -> None:
        """Before a run: it must fit one of these, if there are any. The error is that for the widest."""
        tried = set(widths)
        if tried and not any(self.compiled(*each) for each in tried):
            raise self._misfits[max(tried)]

    def check_was_computed(self) -> None:
        """After a run: it must have fitted some frame."""
        if not self._was_computed:
            raise self._misfits[max(self._misfits)]

    def _compile(self, widths: tuple[int, ...], counted: Mapping[Node, int], simplify: bool) -> Compiled:
        def work(elaborator: Elaborator) -> tuple[Elaborator, tuple[Node, ...]]:
            elaborator.counted |= {name: tokens_of(measure) for name, measure in memory.items()}
            elaborator.counted.update(counted.items())
            return elaborator, self._meaning(elaborator, self.term, *widths)

        context, memory = self._start.context, self._start.memory
        elaborator, roots = elaborate.with_sizes(work, {name: each.points.shape[1] for name, each in memory.items()})
        # A later one may be over an array whose length the first decides.
        counts = tuple(count for count, _ in elaborate.uncounted_in(elaborator, roots)[:1])
        wanted = counts or roots
        elaborate.check_complete(elaborator, wanted)
        elaborate.check_memories(elaborator.inputs, [*elaborator.values, *memory], wanted)
        measures = all_matched(elaborate.measures_read(elaborator.inputs, elaborator.values, wanted), context)
        declared = [name for name, input in elaborator.inputs.items() if input.keyword == "memory"]
        measures |= {name: memory[name] for name in declared if name in memory}
        keys = counts_in(elaborator)
        nodes = tuple(lowered_node(root, simplify, keys) for root in wanted)
        program = Program(Pipeline(()), {**elaborator.values, **measures}, self._settings, [nodes])
        may_overflow = simplify and any(is_worth_stepping(root, keys) for root in wanted)
        return Compiled(roots, counts, SingleRun.of(program, State(context), {}), nodes, may_overflow)

    def computed(self, frame: Frame, widths: tuple[int, ...], given: Scope, fault_in: Faults) -> list[Any] | None:
        """The roots' values, if the term fits. `given` has their other variables."""
        context = frame.state.context
        table, counted, simplify = context.points[None], _counted_in(context), True
        given = {**given, CONTEXT: Carrier.of_measure(context), DEPTH: np.array([frame.depth], float)}
        while compiled := self.compiled(*widths, counted=counted, simplify=simplify):
            with within_memory(), np.errstate(all="ignore"):
                values = compiled.run.observed(compiled.nodes, table, given)
            fault = (_fault_in_array if compiled.counts else fault_in)(*values)
            if fault and compiled.may_overflow:
                simplify = False
            elif fault:
                scope = {**compiled.run.shared, build.incoming(widths[0]): table, **given}
                with np.errstate(all="ignore"):
                    cause = explain(compiled.run.evaluator.careful(), compiled.nodes[0], scope, fault[1])
                place = [Label(self.term.expression.span)]
                raise RunError(without_value(fault[0], cause), place, [f"at step {frame.step}"])
            elif compiled.counts:
                counted[compiled.counts[0]] = round(values[0].item())
            else:
                self._was_computed = True
                return values
        return None


def _counted_in(context: Measure) -> dict[Node, int]:
    return {CONTEXT: tokens_of(context)}


def _fault_in_array(array: Array) -> tuple[str, int] | None:
    return None if np.isfinite(array).all() else ("this", 0)


class Observable(Framewise):
    """A number, an array or a truth value at each frame."""

    def __init__(self, term: Term, settings: Settings, start: State) -> None:
        super().__init__(term, self._nodes, settings, start)
        self._is_truth = False

    def _nodes(self, elaborator: Elaborator, term: Term, width: int) -> tuple[Node]:
        node, self._is_truth = observable(elaborator, term, width, DEPTH)
        return (node,)

    def value(self, frame: Frame) -> Any:
        """A float, a bool or an array; or None, where the term doesn't fit the frame's space."""
        found = self.computed(frame, frame.state.context.points.shape[1:], {}, _fault_in_array)
        if found is None:
            return None
        array = found[0][0]
        return bool(array) if self._is_truth else np.array(array) if array.ndim else float(array)
