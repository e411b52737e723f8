"""What `dia show` says of a map: the state that it needs, and its stages with their kernels and costs."""

from __future__ import annotations

from collections import Counter

from dia.api.map import Map
from dia.check.elaborate import Elaborated
from dia.check.reads import Reading
from dia_runtime.backends.native.report import kernels
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, bound, carrier_of, number_of, tokens
from dia_runtime.ir.pipeline import Stage
from dia_runtime.ir.plan import is_separable
from dia_runtime.ir.walk import ordered
from dia_runtime.summary import Rows

_POWERS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def stage_rows(map: Map) -> Rows:
    elaborated, pipeline = map._symbolic
    rows = [("state", _state(elaborated))]
    for number, stage in enumerate(pipeline.stages, 1):
        found = Counter(kernels(stage, map._settings)) or Counter(["array operations"])
        lines = [line + f", {count} times" * (count > 1) for line, count in found.items()]
        rows.append((f"stage {number}", "\n  ".join([stage.label, f"cost {cost(stage)}", *lines])))
    rules = "\n".join(dict.fromkeys(pipeline.rules)) or ("none" if map._settings.simplify else "turned off")
    return [*rows, ("rules", rules)]


def _state(elaborated: Elaborated) -> str:
    signature = elaborated.signature
    causal = signature.reading is Reading.CAUSAL
    positions = signature.position or causal
    memories = [given.name for key, given in elaborated.inputs.items() if key in signature.memories]
    kind = " and ".join(["causal"] * causal + ["cross"] * bool(memories))
    kind = (f"{kind} with positions".lstrip() if positions and not causal else kind) or "plain"
    parts = ["a context of n tokens", "any queries"] + ["the positions of both"] * positions
    return f"{kind}: {', '.join([*parts, *[f'the memory {name}' for name in memories]])}"


def cost(stage: Stage) -> str:
    """The order of the work in the numbers of tokens, but for what is done once on the memories alone."""
    terms = [Counter("n")]
    for node in ordered([stage.result]):
        if node.op in (ops.INTEGRAL, ops.TABLE):
            varied = {*bound(node), *(() if is_separable(node) else tokens(node))}
            term = Counter(filter(None, (_count(carrier_of(token)) for token in varied)))
            if "n" in term and not any(term <= other for other in terms):
                terms = [*[other for other in terms if not other <= term], term]
    order = "O(" + " + ".join(sorted(map(_product, terms))) + ")"
    if stage.loop is None:
        return order + " for each inner step" * any(node.op in (ops.LOOP, ops.ODE) for node in ordered([stage.result]))
    if stage.result.op is ops.ODE:
        return f"{order} for each step of the solver"
    start, stop = number_of(stage.loop.start), number_of(stage.loop.stop)
    if start is None or stop is None:
        return f"{order} for each step"
    return f"{order} for each of {max(0, round(stop - start)):,} steps"


def _count(carrier: Node) -> str:
    """The name for a measure's number of tokens; none where the source fixes it."""
    return "n" if carrier.op is ops.CONTEXT else f"|{carrier.attribute}|" if carrier.op is ops.MEMORY else ""


def _product(term: Counter[str]) -> str:
    return "·".join(name + str(power).translate(_POWERS) * (power > 1) for name, power in sorted(term.items()))
