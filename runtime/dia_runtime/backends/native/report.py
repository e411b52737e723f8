"""Says how a stage will run, without compiling it. Its sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, has_block, is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Node
from dia_runtime.ir.order import running_order
from dia_runtime.ir.pipeline import Settings, Stage
from dia_runtime.ir.plan import is_separable, plan_of
from dia_runtime.ir.size import entries, space
from dia_runtime.kernels.reasons import reasons_of
from dia_runtime.kernels.support import UNROLLED, loop_obstacle, pairwise_obstacle
from dia_runtime.kernels.target import has_llvm

_CLAUSES = {
    "horizon": "causal",
    "condition": "if",
    "top": "top",
    "weight": "weighted",
    "score": "softmax",
    "otherwise": "else",
}


def kernels(stage: Stage, settings: Settings) -> list[str]:
    """A line for each loop and each pairwise integral, in running order. Under `auto`, kernels wait for enough work."""
    ruled_out = (
        "the back end is numpy" if settings.backend == "numpy" else None if has_llvm() else "llvmlite is missing"
    )
    return list(_lines([node for node, _ in running_order([stage.result])], ruled_out))


def _lines(nodes: Sequence[Node], ruled_out: str | None) -> Iterator[str]:
    for node in filter(has_block, nodes):
        if is_separable(node):
            method = "one matrix product" if Integral.of(node).horizon is ABSENT else "a prefix sum"
            few = "" if ruled_out or pairwise_obstacle(node) else ", or with few tokens as a native kernel"
            yield f"{_described(node)} runs as {method}{few}"
            continue
        if node.op is ops.JOINT:
            yield f"a {node.attribute} over several for runs on arrays, in tiles"
            continue
        if is_pairwise(node):
            reason = ruled_out or pairwise_obstacle(node)
            native = f"native kernel for {_described(node)}{_skipped(node)}"
            yield f"{_described(node)} runs on arrays: {reason}" if reason else native
            continue
        if node.op is ops.LOOP:
            reason = ruled_out or loop_obstacle(node)
            yield f"a loop runs step by step on arrays: {reason}" if reason else "native kernel for a whole loop"
        yield from _lines(block_of(node).inner, ruled_out)


def _described(integral: Node) -> str:
    parts = Integral.of(integral)
    clauses = [word for name, word in _CLAUSES.items() if getattr(parts, name) is not ABSENT]
    return f"a pairwise {integral.attribute} in {space(integral.shape)}" + f" ({', '.join(clauses)})" * bool(clauses)


def _skipped(integral: Node) -> str:
    reasons = reasons_of(plan_of(integral))
    if not reasons:
        return ""
    sizes = [entries(each.of_token.shape) for reason in reasons for each in reason.meetings if each.entries is None]
    limit = "" if all(isinstance(size, int) for size in sizes) else f" in up to {UNROLLED} dimensions"
    return f", which can skip pairs by its {' and '.join(dict.fromkeys(reason.name for reason in reasons))}{limit}"
