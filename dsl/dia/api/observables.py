"""Expressions in μ that are evaluated at each frame of a run. Each is checked and lowered once for each width."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from dia.api.arguments import within_memory
from dia.api.evaluation import evaluated
from dia.check import elaborate, maps
from dia.check.definitions import definitions
from dia.check.kinds import as_array, as_truth, is_claim
from dia.check.recipes import Module, Term
from dia.check.statements import Elaborator
from dia.passes.sequence import lowered_node
from dia.passes.simplify.repetition import counts_in
from dia.syntax.parser import source_of
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.pipeline import Pipeline, Settings
from dia_runtime.ir.size import Size
from dia_runtime.run.program import Program
from dia_runtime.run.single import SingleRun
from dia_runtime.state import Measure, State


def terms_of(module: Module, texts: Mapping[str, str], what: str) -> dict[str, Term]:
    """An error calls each by `what` and its name."""
    return {name: Term(source_of(text, f"<{what} {name}>"), module) for name, text in texts.items()}


def observable(elaborator: Elaborator, term: Term, width: Size) -> tuple[Node, bool]:
    """The term as an array over the incoming table of that width, and whether it is a truth value, as 1 or 0."""
    measure = maps.placeholder(elaborator, width, frozenset())
    scope = {"mu": measure, **(elaborator.module(term.module) if term.module else {}), "μ": measure}
    operand = elaborator.term_among(term, scope)
    if is_claim(operand.value):
        truth = as_truth(elaborator, operand, "an observable")
        return build.apply(ops.SELECT, truth, build.constant(1), build.constant(0)), True
    return as_array(elaborator, operand, "an observable"), False


@attrs.frozen(eq=False)
class _Compiled:
    """A run of no stages, whose prologue has all that the observables read of the model."""

    run: SingleRun
    nodes: tuple[Node, ...]
    are_truths: Sequence[bool]


class Observer:
    """Gives the terms' values at the frames of one run, which share their weights, positions and precision."""

    def __init__(self, terms: Iterable[Term], settings: Settings) -> None:
        self._terms, self._settings = list(terms), settings
        self._by_width: dict[int, _Compiled] = {}

    def values(self, context: Measure) -> list[Any]:
        """A float, a bool or an array for each term."""
        width = context.points.shape[1]
        with within_memory(), np.errstate(all="ignore"):
            compiled = self._by_width.get(width) or self._by_width.setdefault(width, self._compiled(context))
            arrays = compiled.run.observed(compiled.nodes, context.points[None])
        values: list[Any] = []
        for term, (array,), is_truth in zip(self._terms, arrays, compiled.are_truths, strict=True):
            if np.isfinite(array).all():
                values.append(bool(array) if is_truth else np.array(array) if array.ndim else float(array))
            else:
                values.append(self._alone(term, context))
        return values

    def _compiled(self, context: Measure) -> _Compiled:
        width = context.points.shape[1]
        elaborator, found = elaborate.with_sizes(
            lambda elaborator: (elaborator, [observable(elaborator, term, width) for term in self._terms])
        )
        roots = [node for node, _ in found]
        elaborate.check_complete(elaborator, roots)
        elaborate.check_memories(elaborator.inputs, elaborator.values, roots)
        nodes = tuple(lowered_node(root, self._settings.simplify, counts_in(elaborator)) for root in roots)
        program = Program(Pipeline(()), elaborator.values, self._settings, [nodes])
        return _Compiled(SingleRun.of(program, State(context), {}), nodes, [is_truth for _, is_truth in found])

    def _alone(self, term: Term, context: Measure) -> Any:
        """The slow way, which takes the steps of a closed form that overflowed, or else names the fault's cause."""
        has_mu = term.module is not None and "mu" in definitions(term.module)[1]
        values = dict.fromkeys(["μ"] if has_mu else ["μ", "mu"], context)
        return evaluated(attrs.evolve(term, values=values), self._settings, context.points.dtype)
