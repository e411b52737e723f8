"""The words for an ode that fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from dia_runtime.executor import Executor
from dia_runtime.ir.node import Node
from dia_runtime.ode.integration import STEP_BUDGET, Failure, Integration, Reason
from dia_runtime.ode.system import System
from dia_runtime.values import Scope

Explain: TypeAlias = Callable[[Node, Scope, int], str]
"""Says why a row of a node isn't finite."""

BAD_RANGE = "an end of an ode's range isn't finite"
HINTS = {
    Reason.VELOCITY: [],
    Reason.BLOW_UP: ["the flow doesn't exist beyond this depth"],
    Reason.BUDGET: [
        "the velocity may be stiff, jump back and forth, or lose its digits to rounding",
        "try a shorter range, a larger rtol, or fixed steps: flow(v, h, k) or rk4(v, h, k)",
    ],
}


def cause(evaluator: Executor, node: Node, scope: Scope, row: int, explain: Explain) -> str:
    """Why a row of an `ode` inside a stage is NaN. That may be the doing of another row."""
    system = System(evaluator, node, scope)
    if not np.isfinite(system.span).all():
        return BAD_RANGE
    is_alone = len(system.parts.states) == 1 and node.depth == 1 and row < system.first_rows
    if system.lost.any() and not is_alone:
        return "an ode starts from a context that isn't finite"
    integration = Integration(system)
    while integration.fraction < 1:
        failure = integration.advance()
        if failure is not None and (not is_alone or system.lost[0, row]):
            first = row if is_alone and failure.rows[0, row] else int(failure.rows[0].argmax())
            who = f" for its point {first}" if first != row and first < system.first_rows and node.depth < 2 else ""
            depth = system.depth(failure.fraction)[0]
            return f"an ode fails at depth {depth:.6g}{who}: {words(system, failure, first, explain)}"
    return "an ode inside it fails"


def words(system: System, failure: Failure, row: int, explain: Explain) -> str:
    if failure.reason is Reason.BLOW_UP:
        return "its path blows up"
    if failure.reason is Reason.BUDGET:
        return f"its path needs more than the budget of {STEP_BUDGET:,} steps"
    parts, slot = system.parts, int(row >= system.first_rows)
    if parts.states[slot].depth > 1:
        return "its velocity isn't finite"
    scope = {**system.scope, parts.step: np.array(system.depth(failure.fraction))}
    scope.update(zip(parts.states, failure.states, strict=True))
    return explain(parts.updates[slot], scope, row - slot * system.first_rows)
