"""From the checker's stages to the pipeline that runs.

The checker has done the lifting: each stage is already a table over all rows, with integrals over the context's
rows alone. What is left is to share passes, and to take out of each pair what belongs to one token.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from dia.passes.lower.heads import joined
from dia.passes.lower.hoisting import hoisted
from dia.passes.lower.merging import merged
from dia.passes.lower.moments import with_moments
from dia.passes.lower.scores import with_shifted_scores
from dia.passes.lower.squares import without_roots
from dia.passes.lower.ties import with_exact_ties
from dia.passes.simplify import simplified, simplified_node
from dia.passes.simplify.repetition import Counts
from dia_runtime.ir.node import Node
from dia_runtime.ir.pipeline import Pipeline, Stage


def lowered_node(node: Node, simplify: bool = True, counts: Counts | None = None) -> Node:
    """`counts` has the values of the params in `size_keys`, which tell the simplifier how long a loop is."""
    node = simplified_node(node, counts or {}) if simplify else node
    return joined(hoisted(merged(with_moments(with_shifted_scores(with_exact_ties(without_roots(node)))))))


def lowered(stages: Sequence[Stage], simplify: bool, counts: Counts | None = None) -> Pipeline:
    """Without `simplify`, the pipeline has one stage for each that it is given."""
    pipeline = simplified(stages, counts or {}) if simplify else Pipeline(tuple(stages))
    results = {result: lowered_node(result, False) for result in {stage.result for stage in pipeline.stages}}
    return attrs.evolve(
        pipeline, stages=tuple(attrs.evolve(stage, result=results[stage.result]) for stage in pipeline.stages)
    )
