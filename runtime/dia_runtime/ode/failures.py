"""The words for an ode that fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from dia_runtime.errors import GAVE_UP
from dia_runtime.executor import Executor
from dia_runtime.ir.node import Node
from dia_runtime.ode.integration import STEP_BUDGET, Failure, Integration, Reason
from dia_runtime.ode.stiffness import MOST_COUPLED
from dia_runtime.ode.system import System
from dia_runtime.values import Scope

Explain: TypeAlias = Callable[[Node, Scope, int], str]
"""Says why a row of a node isn't finite."""

BAD_RANGE = "an end of an ode's range isn't finite"
_WORDS = {
    Reason.OVERFLOW: "its path overflows",
    Reason.BLOW_UP: "its path blows up",
    Reason.SINGULARITY: "its velocity grows without bound",
    Reason.BUDGET: f"its path needs more than the budget of {STEP_BUDGET:,} steps",
    Reason.SIZE: f"the flow is stiff, and implicit steps take at most {MOST_COUPLED:,} coordinates that interact",
    Reason.RESOLUTION: "its path needs shorter steps than the depth has digits for",
}
_GIVING_UP = (Reason.SINGULARITY, Reason.BUDGET, Reason.SIZE, Reason.RESOLUTION)  # the flow may well exist
_TOO_SLOW = [
    "the velocity may oscillate, jump back and forth, or lose its digits to rounding",
    "try a shorter range, a larger rtol, or fixed steps: flow(v, h, k) or rk4(v, h, k)",
]
HINTS = {
    Reason.VELOCITY: [],
    Reason.OVERFLOW: [],
    Reason.BLOW_UP: ["the flow doesn't exist beyond this depth"],
    Reason.SINGULARITY: ["soften the singularity, as in 1 / (r + ε) for 1 / r"],
    Reason.BUDGET: _TOO_SLOW,
    Reason.SIZE: [
        f"explicit steps are held back by stability, and the end is over {STEP_BUDGET:,} of them away",
        "try a shorter range, or fewer tokens: a cluster that has formed can go on as one token with its weight",
    ],
    Reason.RESOLUTION: _TOO_SLOW,
}


def cause(evaluator: Executor, node: Node, scope: Scope, row: int, explain: Explain) -> str:
    """Why a row of an `ode` inside a stage is NaN. The cause may lie in another row."""
    system = System(evaluator, node, scope)
    if not system.has_range.all():
        return BAD_RANGE
    is_alone = len(system.parts.states) == 1 and node.depth == 1 and row < system.first_rows
    if (system.lost & ~system.padding).any() and not is_alone:
        return "an ode starts from a context that isn't finite"
    integration = Integration(system)
    while integration.fraction < 1:
        failure = integration.advance()
        if failure is not None and (not is_alone or system.lost[0, row]):
            first = row if is_alone and failure.rows[0, row] else int(failure.rows[0].argmax())
            who = f" for its point {first}" if first != row and first < system.first_rows and node.depth < 2 else ""
            what = f"{GAVE_UP} on an ode" if failure.reason in _GIVING_UP else "an ode fails"
            return f"{what} at {depth_of(system, failure)}{who}: {_why(system, failure, first, explain)}"
    return "an ode inside it fails"


def words(system: System, failure: Failure, row: int, explain: Explain) -> str:
    """Why a row of a stage that is an `ode` was lost."""
    return f"{GAVE_UP}, as " * (failure.reason in _GIVING_UP) + _why(system, failure, row, explain)


def depth_of(system: System, failure: Failure) -> str:
    """With the digits that tell it from the start of the range."""
    depth, start = system.depth(failure.fraction)[0], system.start[0]
    shared = np.log10(abs(depth) / max(abs(depth - start), 1e-3 * abs(system.span[0]))) if depth else 0
    return f"depth {depth:.{6 + int(np.clip(shared, 0, 10))}g}"


def _why(system: System, failure: Failure, row: int, explain: Explain) -> str:
    if failure.reason in _WORDS:
        return _WORDS[failure.reason]
    parts, slot = system.parts, int(row >= system.first_rows)
    if parts.states[slot].depth > 1:
        return "its velocity isn't finite"
    scope = {**system.scope, parts.step: np.array(system.depth(failure.fraction))}
    scope.update(zip(parts.states, failure.states, strict=True))
    return explain(parts.updates[slot], scope, row - slot * system.first_rows)
