"""Takes a table through a program's stages, on any executor. All stepping of loops and odes is here.

One run, a batch of runs and a PyTorch call differ only in what they do about a fault, so each is a subclass.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import attrs

from dia_runtime import progress
from dia_runtime.executor import Executor
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import CONTEXT, SEEN, Loop, Node
from dia_runtime.ir.pipeline import Stage
from dia_runtime.run.program import Program
from dia_runtime.values import Carrier, Scope

if TYPE_CHECKING:
    from dia_runtime.ode.integration import Failure
    from dia_runtime.ode.system import System

_MANY_STAGES = 8  # a few may differ too much in cost for their count to tell the time left


class Run(ABC):
    """One call of a program. Tables are (batch, rows, d), and `shared` has the prologue and the context's carrier."""

    def __init__(self, program: Program, executor: Executor, shared: Scope) -> None:
        self.program, self.executor, self.shared = program, executor, shared
        self.carrier: Carrier = shared[CONTEXT]

    @abstractmethod
    def settled(self, stage: Stage, node: Node, table: Array, before: Scope, when: str = "") -> Array:
        """Deals with any fault in a table that `node` made from `before`, and gives a finite table to go on with."""

    def goes_on_without(self, members: Array) -> bool:
        """Whether the others can go on, now that these members of the batch have met a fault."""
        return False

    def check_flow(self, stage: Stage, system: System, failure: Failure | None, steps: int) -> None:
        """Called before an ode's first step and after each. Raises if the flow can't go on."""
        raise NotImplementedError(f"{type(self).__name__} takes no ode")

    def through(self, table: Array) -> Array:
        stages = self.program.pipeline.stages
        for stage in progress.counted("the stages", stages) if len(stages) >= _MANY_STAGES else stages:
            table = self.stage(stage, self.queries_of(table) if stage.leaves_context else table)
        return table

    def queries_of(self, table: Array) -> Array:
        """The queries' rows, with which the run goes on. The context stays as it is now, for the integrals."""
        whole, count = self.carrier, self.carrier.count
        places = whole.positions[:, count:]
        weights = self.executor.xp.ones_like(places) / places.shape[1]
        self.carrier = self.shared[CONTEXT] = Carrier(weights, places, first=count, are_queries=True)
        self.shared[SEEN] = attrs.evolve(whole, positions=whole.positions[:, :count])
        self.shared[build.incoming(table.shape[-1], SEEN)] = table[:, :count]
        return table[:, count:]

    def stage(self, stage: Stage, table: Array) -> Array:
        (table,) = self.course(stage, table, [self.length(stage)])
        return table

    def course(self, stage: Stage, table: Array, stops: Iterable[Any]) -> Iterator[Array]:
        """The table at each of the increasing stops, which go up to the stage's `length`."""
        scope = self.entered(stage, table)
        if stage.loop is None:
            table = self.executor.cast(scope[stage.result], stage.incoming.precision)
            table = self.settled(stage, stage.result, table, {**self.shared, stage.incoming: scope[stage.incoming]})
            return (table for _ in stops)
        if stage.result.op is ops.ODE:
            return self._integrated(stage, scope, stops)
        return self._iterated(stage, scope, table, stops)

    def entered(self, stage: Stage, table: Array) -> Scope:
        """With the stage's result or, if it is a loop or an ode, all that its steps need."""
        scope = {**self.shared, stage.incoming: table}
        self.executor.follow(self.program.orders[stage], scope)
        return scope

    def observed(self, observables: tuple[Node, ...], table: Array, given: Scope | None = None) -> list[Array]:
        """The values of one of the program's groups of observables, where the table is the context.

        `given` has what else they read of the frame, such as `DEPTH`.
        """
        scope = {**self.shared, build.incoming(table.shape[-1]): table, **(given or {})}
        self.executor.follow(self.program.observing[observables], scope)
        return [scope[node] for node in observables]

    def length(self, stage: Stage) -> int:
        """A loop's count of steps, which the whole batch must share. Any other stage goes from 0 to 1."""
        if stage.loop is None or stage.result.op is ops.ODE:
            return 1
        start, stop = (self.shared[end][0].item() for end in (stage.loop.start, stage.loop.stop))
        return max(0, int(round(stop) - round(start)))

    def _iterated(self, stage: Stage, scope: Scope, table: Array, stops: Iterable[int]) -> Iterator[Array]:
        loop, count, done = Loop.of(stage.result), self.length(stage), 0
        first = self.executor.xp.round(scope[loop.start])
        with progress.task(stage.label, count) as task:
            for stop in stops:
                leaps = True
                while done < stop:
                    leap = self._leap(stage, scope, table, first + done, stop - done, task) if leaps else None
                    leaps = leap is not None
                    if leap is not None:
                        done, table = done + leap[0], leap[1]
                    if done < stop:
                        before = {**scope, loop.step: first + done, loop.states[0]: table}
                        (table,) = self.executor.updates(stage.result, scope, first + done, [table])
                        done += 1
                        table = self.settled(stage, loop.updates[0], table, before, f"step {done} of {count}")
                    task.done = done
                yield table

    def _leap(
        self, stage: Stage, scope: Scope, table: Array, first: Array, steps: int, task: progress.Task
    ) -> tuple[int, Array] | None:
        """Takes the steps at once, up to any that isn't finite. Gives how many it took, and the table then."""
        while steps:
            stretch = self.executor.stretch(stage.result, scope, table, (first, first + steps), task)
            if stretch is None:
                return None
            if stretch.faults is None or self.goes_on_without(stretch.faults != 0):
                return steps, self.settled(stage, stage.result, stretch.table, scope)
            if stretch.faults[0] < 0:
                return None
            steps = int(stretch.faults[0]) - 1
        return 0, table

    def _integrated(self, stage: Stage, scope: Scope, fractions: Iterable[float]) -> Iterator[Array]:
        from dia_runtime.ode.integration import Integration  # SciPy is too slow to import at each start
        from dia_runtime.ode.system import System

        system, steps = System(self.executor, stage.result, scope), 0
        self.check_flow(stage, system, None, steps)
        integration = Integration(system)
        with progress.task(stage.label, 1) as task:
            for fraction in fractions:
                while integration.fraction < fraction:
                    self.check_flow(stage, system, integration.advance(), steps := steps + 1)
                    task.done = integration.fraction
                table = system.result(integration.points_at(fraction))
                yield self.settled(stage, stage.result, table, scope, f"depth {system.depth(fraction)[0]:.6g}")
