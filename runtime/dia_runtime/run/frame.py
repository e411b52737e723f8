"""One state along a trace."""

from __future__ import annotations

import attrs

from dia_runtime.state import State


@attrs.frozen(eq=False)
class Frame:
    """`step` counts factors and iterations from 0; `time` is the depth inside an `ode`, and None elsewhere."""

    step: int
    label: str
    time: float | None
    state: State
