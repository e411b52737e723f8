"""From graph to graph, by the laws. No rule looks at a name, and coefficients stay expressions in the params."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from dia.check.elaborate import Elaborated
from dia.passes.simplify.chains import composed_affine, without_identities
from dia.passes.simplify.repetition import Counts, closed, count_of, counts_in
from dia.passes.simplify.rewriting import deciding, reordered, reordered_with_loops
from dia.passes.simplify.separation import separated
from dia.passes.simplify.softmax import as_softmax
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Loop, Node
from dia_runtime.ir.pipeline import Pipeline, Stage
from dia_runtime.ir.walk import ordered

IDENTITY = "identity: id ◇ f = f ◇ id = f"
AFFINE = "affine normal form: A·(x − m) + C·m + c is closed under ◇"
POWER = "affine power: k steps by squaring, in O(log k)"
FLOW = "affine flow: exact, by the exponential"
SOFTMAX = "softmax: a common factor exp(s) cancels from a ratio of integrals"
SEPARATION = "separation: what belongs to the query comes out of the integral"
LAST_STEP = "last step: a loop's last step moves the queries alone"

_RETRACED_STEPS = 100_000


@attrs.frozen
class Notes:
    """What the rules know beside the graph, and which of them have `fired`, in order."""

    counts: Counts
    fired: dict[str, None] = attrs.Factory(dict)

    def noting(self, rule: Callable[[Node], Node], name: Callable[[Node], str]) -> Callable[[Node], Node]:
        def noted(node: Node) -> Node:
            result = rule(node)
            if result is not node:
                self.fired[name(node)] = None
            return result

        return noted

    def noted(self, name: str, before: Sequence[Stage], after: list[Stage]) -> list[Stage]:
        if [stage.result for stage in after] != [stage.result for stage in before]:
            self.fired[name] = None
        return after


def each_stage(rewrite: Callable[[Node], Node], stages: Sequence[Stage]) -> list[Stage]:
    results = {result: rewrite(result) for result in dict.fromkeys(stage.result for stage in stages)}
    return [x if results[x.result] is x.result else attrs.evolve(x, result=results[x.result]) for x in stages]


def dropped_identities(stages: Sequence[Stage], notes: Notes) -> list[Stage]:
    return notes.noted(IDENTITY, stages, without_identities(stages)) if stages else []


def closed_loops(root: Node, notes: Notes) -> Node:
    rule = notes.noting(lambda node: closed(node, notes.counts), lambda node: FLOW if node.op is ops.ODE else POWER)
    return reordered_with_loops(root, rule)


def closed_loops_in_chain(stages: Sequence[Stage], notes: Notes) -> list[Stage]:
    cut = _last_with_a_jump(stages)
    return [*stages[:cut], *each_stage(lambda node: closed_loops(node, notes), stages[cut:])]


def affine_chains(stages: Sequence[Stage], notes: Notes) -> list[Stage]:
    cut = _last_with_a_jump(stages)
    return notes.noted(AFFINE, stages, [*stages[:cut], *composed_affine(stages[cut:])])


def _last_with_a_jump(stages: Sequence[Stage]) -> int:
    """The stages before a floor, a comparison or an index of the points keep the order of their arithmetic."""
    results = {stage.result for stage in stages}
    jumping = {node for node in results if any(x.op in (ops.INCOMING, ops.STATE) for x in deciding(node))}
    return max((number for number, stage in enumerate(stages) if stage.result in jumping), default=0)


def softmax_clauses(root: Node, notes: Notes) -> Node:
    return reordered(root, notes.noting(as_softmax, lambda _: SOFTMAX))


def separated_integrals(root: Node, notes: Notes) -> Node:
    return reordered(root, notes.noting(separated, lambda _: SEPARATION))


def is_worth_retracing(pipeline: Pipeline, written: Elaborated) -> bool:
    """Whether a fault should be looked for again in the stages as written, which know its factor and its step."""
    is_joined = not {AFFINE, POWER, FLOW, LAST_STEP}.isdisjoint(pipeline.rules)
    return is_joined and is_short([stage.result for stage in written.stages], counts_in(written))


def is_worth_stepping(node: Node, counts: Counts) -> bool:
    """As `is_worth_retracing`, for a value that no run computes, such as that of a `let`."""
    return closed_loops(node, Notes(counts)) is not node and is_short([node], counts)


def is_short(roots: Sequence[Node], counts: Counts, most: int = _RETRACED_STEPS) -> bool:
    """Whether stepping is affordable: no chain of nested or successive loops takes more steps than the limit."""
    steps: dict[Node, float] = {}
    for node in ordered(roots):
        steps[node] = max((steps[argument] for argument in node.args), default=1)
        if node.op is ops.LOOP:
            steps[node] *= count_of(Loop.of(node), counts) or 1
    return max(steps.values()) <= most
