"""A stage that is one `ode`, where any failure is an error; and the words for a failure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from dia_runtime import progress
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.errors import Label, RunError
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Node
from dia_runtime.ir.pipeline import Stage
from dia_runtime.ode.integration import STEP_BUDGET, Failure, Integration, Reason
from dia_runtime.ode.system import System
from dia_runtime.run.driver import Run
from dia_runtime.run.faults import explain
from dia_runtime.values import Scope

_BAD_RANGE = "an end of an ode's range isn't finite"
_HINTS = {
    Reason.VELOCITY: [],
    Reason.BLOW_UP: ["the flow doesn't exist beyond this depth"],
    Reason.BUDGET: [
        "the velocity may be stiff, jump back and forth, or lose its digits to rounding",
        "try a shorter range, a larger rtol, or fixed steps: flow(v, h, k) or rk4(v, h, k)",
    ],
}


def follow(run: Run, stage: Stage, table: Array, fractions: Sequence[float]) -> Iterator[Array]:
    """The table at each of these increasing fractions of the stage's range."""
    system = System(run.evaluator, stage.result, run.entered(stage, table))
    labels = [Label(stage.span)] if stage.span else []
    if not np.isfinite(system.span).all():
        raise RunError(_BAD_RANGE, labels, [run.place(stage)])
    integration = Integration(system)
    with progress.task(stage.label, 1) as task:
        for fraction in fractions:
            while integration.fraction < fraction:
                if (failure := integration.advance()) is not None:
                    row = int(failure.rows[0].argmax())
                    place = run.place(stage, f"depth {system.depth(failure.fraction)[0]:.6g}")
                    title = f"{run.name_of(row)} has no finite value: {_words(system, failure, row)}"
                    raise RunError(title, labels, [place, *_HINTS[failure.reason]])
                task.done = integration.fraction
            (table,) = system.states(integration.points_at(fraction))
            if not np.isfinite(table).all():
                place = run.place(stage, f"depth {system.depth(fraction)[0]:.6g}")
                raise RunError("a point has no finite value between two steps of the ode", labels, [place])
            yield table


def cause(evaluator: Evaluator, node: Node, scope: Scope, row: int) -> str:
    """Why a row of an `ode` inside a stage is NaN. That may be the doing of another row."""
    system = System(evaluator, node, scope)
    if not np.isfinite(system.span).all():
        return _BAD_RANGE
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
            return f"an ode fails at depth {depth:.6g}{who}: {_words(system, failure, first)}"
    return "an ode inside it fails"


def _words(system: System, failure: Failure, row: int) -> str:
    if failure.reason is Reason.BLOW_UP:
        return "its path blows up"
    if failure.reason is Reason.BUDGET:
        return f"its path needs more than the budget of {STEP_BUDGET:,} steps"
    parts, slot = system.parts, int(row >= system.first_rows)
    if parts.states[slot].depth > 1:
        return "its velocity isn't finite"
    scope = {**system.scope, parts.step: np.array(system.depth(failure.fraction))}
    scope.update(zip(parts.states, failure.states, strict=True))
    return explain(system.evaluator, parts.updates[slot], scope, row - slot * system.first_rows)
