"""Joins neighbouring stages: the identity goes, and affine maps compose."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from dia.passes.simplify.affine import LARGEST_MATRIX, Affine, Terms, about_the_mean, affine_form, mean_of
from dia.passes.simplify.coefficients import ONE, ZERO, Coefficient, NotWorthIt
from dia_runtime.errors import Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.cost import operations
from dia_runtime.ir.node import Kind, Node
from dia_runtime.ir.pipeline import Stage
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered

_LABELLED = 6
_MANY_TOKENS = 1000


def _joined(stages: Sequence[Stage], result: Node) -> Stage:
    labels = [stage.label for stage in reversed(stages)]
    if len(labels) > _LABELLED:
        labels = [*labels[:2], f"… {len(labels) - 4:,} more …", *labels[-2:]]
    factors = stages[0].factors[0], stages[-1].factors[1]
    return Stage(stages[0].incoming, result, " ◇ ".join(labels), _covering(stages), factors)


def _covering(stages: Sequence[Stage]) -> Span | None:
    spans = [stage.span for stage in stages if stage.span]
    if not spans:
        return None
    spans = [span for span in spans if span.source is spans[-1].source]
    whole = Span(spans[-1].source, min(span.start for span in spans), max(span.end for span in spans))
    return spans[-1] if "\n" in whole.text else whole


def without_identities(stages: Sequence[Stage]) -> list[Stage]:
    """id ◇ f = f ◇ id = f. A stage that stays takes the dropped factors beside it into its `factors`."""
    kept = [stage for stage in stages if stage.result is not stage.incoming] or list(stages[:1])
    cuts = [stages[0].factors[0], *[stage.factors[0] for stage in kept[1:]], stages[-1].factors[1]]
    return [
        attrs.evolve(stage, factors=(start, stop)) for stage, start, stop in zip(kept, cuts, cuts[1:], strict=False)
    ]


def composed_affine(stages: Sequence[Stage]) -> list[Stage]:
    """A run of affine maps of which some read the mean is one such map, if that is no more work."""
    forms = {stage.result: stage for stage in stages}
    known = {result: _form(stage) for result, stage in forms.items()}
    costs = {result: _cost(result) for result, form in known.items() if form}
    done: list[Stage] = []
    for run, (deviation, mean, coupling) in _runs(stages, known):
        parts = [form for stage in run if (form := known[stage.result])]
        if any(form.reads_mean for form in parts):
            table = run[0].incoming
            at_mean, offset = mean_of(table), build.filled(ZERO.node(), table.shape)
            for form in parts:
                at_mean, offset = form.at(at_mean), form.at(offset)
            at_zero = Terms.of((coupling, mean_of(table)), (ONE, offset))
            result = about_the_mean(table, deviation, mean, at_mean, at_zero, None)
            if _cost(result) + (len(run) == 1) <= sum(costs[stage.result] for stage in run):
                run = [_joined(run, result)]
        done += run
    return done


def _form(stage: Stage) -> Affine | None:
    try:
        form = affine_form(stage.result, (stage.incoming,))
    except NotWorthIt:
        return None
    # An offset or a factor that reads the context's positions is no constant.
    constants = {argument for node in form.nodes for argument in node.args if argument.kind is Kind.ARRAY}
    return None if any(node.free for node in constants.difference(form.nodes)) else form


class _Coefficients(NamedTuple):
    """A, C and B."""

    deviation: Coefficient = ONE
    mean: Coefficient = ONE
    coupling: Coefficient = ZERO

    def then(self, later: Affine) -> _Coefficients:
        pairs = (later.deviation, self.deviation), (later.mean, self.mean)
        deviation, mean = (second.after(first, LARGEST_MATRIX) for second, first in pairs)
        coupling = later.deviation.after(self.coupling, LARGEST_MATRIX) + later.coupling.after(
            self.mean, LARGEST_MATRIX
        )
        return _Coefficients(deviation, mean, coupling)


def _runs(stages: Iterable[Stage], forms: dict[Node, Affine | None]) -> Iterator[tuple[list[Stage], _Coefficients]]:
    """All the stages in groups, with the coefficients of each group of affine ones."""
    run, whole = list[Stage](), _Coefficients()
    for stage in stages:
        form = forms[stage.result]
        try:
            if form is None:
                raise NotWorthIt
            whole = whole.then(form)
            run.append(stage)
        except NotWorthIt:
            yield run, whole
            run, whole = ([], _Coefficients()) if form is None else ([stage], _Coefficients().then(form))
            if form is None:
                yield [stage], whole
    yield run, whole


def _cost(table: Node) -> int:
    """The operations for each row, counting the pass over a stage's result that looks for faults."""
    nodes = ordered([table], lambda node: node.args if node.free else ())
    rows = sum(operations(node) for node in nodes if node.depth and isinstance(node.op, Primitive))
    means = sum(
        operations(node) * (_MANY_TOKENS if is_pairwise(node) else 1) for node in nodes if node.op is ops.INTEGRAL
    )
    return rows + means + (operations(table) if table.op is ops.TABLE else 0)
