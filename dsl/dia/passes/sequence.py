"""The passes by name, in their order, from the checker's graph to the one that runs. None knows a back end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import attrs

from dia.passes import simplify
from dia.passes.lower.heads import joined
from dia.passes.lower.hoisting import hoisted
from dia.passes.lower.lengths import with_safe_lengths
from dia.passes.lower.merging import merged
from dia.passes.lower.moments import with_moments
from dia.passes.lower.scores import with_shifted_scores
from dia.passes.lower.squares import without_roots
from dia.passes.lower.ties import with_exact_ties
from dia.passes.lower.weights import with_safe_weights
from dia.passes.simplify import Notes
from dia.passes.simplify.repetition import Counts
from dia_runtime.ir.node import Node
from dia_runtime.ir.pipeline import Pipeline, Stage

OnNode: TypeAlias = Callable[[Node, Notes], Node]
OnChain: TypeAlias = Callable[[Sequence[Stage], Notes], Sequence[Stage]]


@attrs.frozen
class Pass:
    """A rewrite of any node, which a chain gets stage by stage, unless the pass has its own way with chains."""

    name: str
    on_node: OnNode | None
    on_chain: OnChain | None = None


def _lowering(name: str, rewrite: Callable[[Node], Node]) -> Pass:
    return Pass(name, lambda node, notes: rewrite(node))


# These leave fewer stages or steps than were written, so a trace goes without them.
SHORTENING = (
    Pass("identities", None, simplify.dropped_identities),
    Pass("closed loops", simplify.closed_loops, simplify.closed_loops_in_chain),
    Pass("affine chains", None, simplify.affine_chains),
)
SIMPLIFYING = (
    Pass("softmax", simplify.softmax_clauses),
    Pass("separation", simplify.separated_integrals),
)
LOWERING = (
    _lowering("squares", without_roots),
    _lowering("lengths", with_safe_lengths),
    _lowering("weights", with_safe_weights),
    _lowering("ties", with_exact_ties),
    _lowering("score shifts", with_shifted_scores),
    _lowering("moments", with_moments),
    _lowering("merging", merged),
    _lowering("hoisting", hoisted),
    _lowering("heads", joined),
)

checks: list[Callable[[Node, Node | None], None]] = []
"""Each is called with every graph that the checker or a pass has made, and that which it was made from, if any."""


def passes_for(simplify: bool, stepwise: bool = False) -> tuple[Pass, ...]:
    return SHORTENING * (simplify and not stepwise) + SIMPLIFYING * simplify + LOWERING


def _checked(node: Node, before: Node | None) -> Node:
    for check in checks if node is not before else ():
        check(node, before)
    return node


def lowered_node(node: Node, simplify: bool = True, counts: Counts | None = None) -> Node:
    """`counts` has the values of the params in `size_keys`, which tell the simplifier how long a loop is."""
    notes, node = Notes(counts or {}), _checked(node, None)
    for rewrite in filter(None, (each.on_node for each in passes_for(simplify))):
        node = _checked(rewrite(node, notes), node)
    return node


def pipelines(stages: Sequence[Stage], passes: Sequence[Pass], counts: Counts) -> Iterator[tuple[str, Pipeline]]:
    """The pipeline as the checker made it, and after each pass, with the pass's name."""
    notes, seen = Notes(counts), set[Node]()
    for each in Pass("check", None, lambda stages, notes: stages), *passes:
        if each.on_chain is not None:
            stages = each.on_chain(stages, notes)
        elif (rewrite := each.on_node) is not None:
            stages = simplify.each_stage(lambda node: _checked(rewrite(node, notes), node), stages)
        if checks and each.on_chain is not None:
            seen.update(_checked(stage.result, None) for stage in stages if stage.result not in seen)
        yield each.name, Pipeline(tuple(stages), tuple(notes.fired))


def lowered(stages: Sequence[Stage], simplify: bool, counts: Counts | None = None, stepwise: bool = False) -> Pipeline:
    """With `stepwise` or without `simplify`, the pipeline has one stage for each that it is given."""
    *_, (_, pipeline) = pipelines(stages, passes_for(simplify, stepwise), counts or {})
    return pipeline
