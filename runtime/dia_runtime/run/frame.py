"""One state along a trace."""

from __future__ import annotations

import attrs

from dia_runtime.state import State


@attrs.frozen(eq=False)
class Frame:
    """`step` counts factors and iterations from 0. `time` is None but in an `ode`, a `flow` or another `timed` map.

    `layer` is the variable of a `stack`, or the count from 0 of a `^k`, in the iteration that led here.
    """

    step: int
    label: str
    time: float | None
    state: State
    layer: int | None = None

    @property
    def depth(self) -> float:
        """The time or, if the frame has none, the step."""
        return self.step if self.time is None else self.time
