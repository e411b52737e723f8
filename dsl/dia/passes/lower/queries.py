"""Where only the queries are asked for, the last stage that reads the context needn't move it, nor need a later one.

From that stage on `CONTEXT` has the queries alone, and the integrals run over the tokens of `SEEN`. So m queries of
one layer cost O(m·n), and not O(n²).
"""

from __future__ import annotations

import attrs

from dia.passes.simplify import LAST_STEP
from dia.passes.simplify.repetition import Counts, count_of
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import CONTEXT, SEEN, Kind, Loop, Node
from dia_runtime.ir.pipeline import Pipeline, Stage
from dia_runtime.ir.walk import ordered

_ROW = build.token(CONTEXT)
_SHORT_LOOP = 32  # steps; in a longer one, the last is too small a share to be worth a kernel of its own


def for_queries(pipeline: Pipeline, counts: Counts, stepwise: bool) -> Pipeline:
    """A short loop's last step becomes a stage of its own, unless that renumbers the stages of a `stepwise` run."""
    before, after, rules = list(pipeline.stages), list[Stage](), pipeline.rules
    while before and not (after and SEEN in after[0].result.free):
        result = _on_queries(before[-1].result)
        if result is not None:
            after.insert(0, attrs.evolve(before.pop(), result=result))
        elif parts := _with_last_step_apart(before[-1], counts, 1 if stepwise else _SHORT_LOOP):
            before[-1:], rules = parts, (*rules, *[LAST_STEP] * (len(parts) > 1))
        else:
            break
    if not after:
        return pipeline
    return Pipeline((*before, attrs.evolve(after[0], leaves_context=True), *after[1:]), rules)


def _with_last_step_apart(stage: Stage, counts: Counts, most: int) -> list[Stage]:
    loop = stage.loop
    count = count_of(loop, counts) if loop and stage.result.op is ops.LOOP else None
    if loop is None or count is None or count not in range(1, most + 1):
        return []
    step = build.apply(ops.SUBTRACT, loop.stop, build.constant(1))
    last = build.substitute(loop.updates[0], {loop.step: step, loop.states[0]: stage.incoming})
    results = [build.loop(ops.LOOP, loop._replace(stop=step))] * (count > 1) + [last]
    return [attrs.evolve(stage, result=result) for result in results]


def _on_queries(root: Node) -> Node | None:
    """None if the queries' rows are those of a loop that reads its own tokens, so that they move together."""

    def own_parts(node: Node) -> list[Node]:
        """Its arguments that have a row for each query."""
        has_tables = node.op is ops.AT or (node.kind is Kind.TABLE and not node.depth)
        return [x for x in node.args if _ROW in x.free or (has_tables and x.kind is Kind.TABLE)]

    own = ordered([root], own_parts)
    tables = [node for node in own if node.kind is Kind.TABLE and not node.depth]
    if any(node.op not in (ops.TABLE, ops.INCOMING, ops.STATE, ops.LOOP, ops.ODE) for node in tables):
        return None
    loops = [Loop.of(node) for node in tables if node.op in (ops.LOOP, ops.ODE)]
    states = {state for loop in loops for state in loop.states}
    own = [node for node in own if not node.op.variable or node.kind is Kind.ARRAY]
    shared = [x for node in own for x in node.args if x not in own_parts(node)]
    if any(states & x.free for x in shared) or any(x.op is ops.STATE and x not in states for x in tables):
        return None
    seen = dict(zip(shared, build.rewrite(shared, lambda node: SEEN if node is CONTEXT else node), strict=True))
    done: dict[Node, Node] = {}
    for node in own:
        parts = own_parts(node)
        done[node] = build.rebuild(node, [done.get(x, x) if x in parts else seen[x] for x in node.args])
    return done.get(root, root)
