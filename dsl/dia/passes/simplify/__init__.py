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

_RETRACED_STEPS = 100_000


class _Rules:
    """Applies the rules on nodes, and notes which fire."""

    def __init__(self, counts: Counts) -> None:
        self.counts, self.fired = counts, dict[str, None]()

    def _noting(self, rule: Callable[[Node], Node], name: Callable[[Node], str]) -> Callable[[Node], Node]:
        def noted(node: Node) -> Node:
            result = rule(node)
            if result is not node:
                self.fired[name(node)] = None
            return result

        return noted

    def closed_loops(self, root: Node) -> Node:
        rule = self._noting(lambda node: closed(node, self.counts), lambda node: FLOW if node.op is ops.ODE else POWER)
        return reordered_with_loops(root, rule)

    def integrals(self, root: Node) -> Node:
        root = reordered(root, self._noting(as_softmax, lambda _: SOFTMAX))
        return reordered(root, self._noting(separated, lambda _: SEPARATION))

    def on_chain(
        self, rule: Callable[[Sequence[Stage]], list[Stage]], name: str, stages: Sequence[Stage]
    ) -> list[Stage]:
        after = rule(stages) if stages else []
        if [stage.result for stage in after] != [stage.result for stage in stages]:
            self.fired[name] = None
        return after


def _each(rewrite: Callable[[Node], Node], stages: Sequence[Stage]) -> list[Stage]:
    results = {result: rewrite(result) for result in dict.fromkeys(stage.result for stage in stages)}
    return [attrs.evolve(stage, result=results[stage.result]) for stage in stages]


def simplified_node(node: Node, counts: Counts) -> Node:
    rules = _Rules(counts)
    return rules.integrals(rules.closed_loops(node))


def simplified(stages: Sequence[Stage], counts: Counts) -> Pipeline:
    rules = _Rules(counts)
    stages = rules.on_chain(without_identities, IDENTITY, stages)
    # What comes before a floor, a comparison or an index keeps the order of its arithmetic.
    brittle = {result for result in {stage.result for stage in stages} if _is_brittle(result)}
    cut = max((number for number, stage in enumerate(stages) if stage.result in brittle), default=0)
    loose = rules.on_chain(composed_affine, AFFINE, _each(rules.closed_loops, stages[cut:]))
    stages = _each(rules.integrals, [*stages[:cut], *loose])
    return Pipeline(tuple(stages), tuple(rules.fired))


def _is_brittle(result: Node) -> bool:
    return any(variable.op in (ops.INCOMING, ops.STATE) for variable in deciding(result))


def simplified_within(stages: Sequence[Stage]) -> list[Stage]:
    """Only their integrals are rewritten, so that every factor and step is still there to be seen."""
    return _each(_Rules({}).integrals, stages)


def is_worth_retracing(pipeline: Pipeline, written: Elaborated) -> bool:
    """Whether a fault should be looked for again in the stages as written, which know its factor and its step."""
    is_joined = not {AFFINE, POWER, FLOW}.isdisjoint(pipeline.rules)
    return is_joined and is_short([stage.result for stage in written.stages], counts_in(written))


def is_worth_stepping(node: Node, counts: Counts) -> bool:
    """The same for a closed value."""
    return _Rules(counts).closed_loops(node) is not node and is_short([node], counts)


def is_short(roots: Sequence[Node], counts: Counts, most: int = _RETRACED_STEPS) -> bool:
    """Whether no loop in them, with the loops that it holds or follows, takes more steps than that."""
    steps: dict[Node, float] = {}
    for node in ordered(roots):
        steps[node] = max((steps[argument] for argument in node.args), default=1)
        if node.op is ops.LOOP:
            steps[node] *= count_of(Loop.of(node), counts) or 1
    return max(steps.values()) <= most
