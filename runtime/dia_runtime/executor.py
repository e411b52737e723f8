"""What the driver and the ode solver ask of a back end. `values.py` says how the arrays are laid out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from dia_runtime.ir.array_forms import Array, Namespace
from dia_runtime.ir.node import Node, Precision
from dia_runtime.ir.order import Order
from dia_runtime.ir.pipeline import Settings
from dia_runtime.progress import Task
from dia_runtime.values import Scope

Inputs: TypeAlias = Mapping[str, Any]
"""By name: a param's array, or a memory's `Carrier` and table; each with its batch axis."""

Listener: TypeAlias = Callable[[Node, Scope], Array]
"""It gives each `tap` its value. A stream or a watched run has one among its inputs, as `LISTENER`."""
LISTENER = " listener"


class Stretch(NamedTuple):
    """The table after some steps of a loop, and each observable at each stop on the way.

    `faults` is None if all was finite. Otherwise it has, for each member of the batch: 0 for no fault, the step that
    had one (counted from 1), or −1 for a fault outside the steps.
    """

    table: Array
    observed: Sequence[Array]
    faults: Array | None


class Executor(Protocol):
    xp: Namespace
    dtype: Any
    inputs: Inputs
    settings: Settings

    def evaluate(self, roots: Sequence[Node], scope: Scope | None = None) -> list[Any]:
        """The roots' values, given those in `scope`, which must cover their free variables but for token 0."""

    def follow(self, steps: Order, scope: Scope) -> None:
        """Computes the nodes into the scope, and lets go of those that are spent."""

    def cast(self, value: Array, precision: Precision) -> Array: ...

    def started(self, node: Node, scope: Scope) -> list[Array]:
        """The first states of a `loop` or an `ode`."""

    def updates(self, node: Node, scope: Scope, step: Array, states: Sequence[Array]) -> list[Array]:
        """The next states of a `loop`, or the velocities of an `ode`, at `step` (batch,)."""

    def stretch(
        self,
        node: Node,
        scope: Scope,
        table: Array,
        ends: tuple[Array, Array],
        task: Task | None,
        observables: tuple[Node, ...] = (),
        stops: Sequence[int] = (),
    ) -> Stretch | None:
        """All the steps of a stage's loop between these ends at once, or None if they must go one by one.

        The observables are in terms of the loop's state, and the `stops` count from the first end.
        """

    def careful(self) -> Executor:
        """The executor for a second look at what isn't finite: this one, unless it takes short cuts."""
