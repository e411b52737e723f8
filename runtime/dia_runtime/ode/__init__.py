"""Exact flows: `ode` nodes, by DOP853 or, where stiff, by Radau, with every coordinate's error under control."""

from __future__ import annotations

from dia_runtime import progress
from dia_runtime.executor import Executor
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import Node
from dia_runtime.ode.system import System
from dia_runtime.values import Scope


def solve(evaluator: Executor, node: Node, scope: Scope) -> Array:
    """The node's value. A point that can't be followed to the end is NaN, and the others go on without it."""
    from dia_runtime.ode.integration import Integration  # SciPy is too slow to import at each start

    system = System(evaluator, node, scope)
    integration = Integration(system)
    with progress.task("ode", 1) as task:
        while integration.fraction < 1:
            integration.advance()
            task.done = integration.fraction
    return system.result(integration.points_at(1.0))
