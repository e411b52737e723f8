"""A lowered map: ordinary functions from tables to tables, in running order."""

from __future__ import annotations

import attrs

from dia_runtime.errors import Span
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Loop, Node


@attrs.frozen(eq=False)
class Stage:
    """The table `result`, as a function of the table `incoming`; both are over the context's carrier.

    It stands for the factors of the outermost ◇ chain from `factors[0]` up to `factors[1]`. `pace` is the time
    that it takes, or that each step of its loop does, if the map says so with `timed`.
    """

    incoming: Node
    result: Node
    label: str
    span: Span | None
    factors: tuple[int, int]
    pace: Node | None = None
    layer_label: tuple[str, ...] = ()  # for a `stack`: the texts between which a layer's number stands
    leaves_context: bool = False  # from here on the tables have the queries alone, and `SEEN` has the context

    @property
    def loop(self) -> Loop | None:
        """The parts of a stage that is one `loop` or `ode` over the incoming table."""
        if self.result.op not in (ops.LOOP, ops.ODE):
            return None
        parts = Loop.of(self.result)
        return parts if parts.initial == (self.incoming,) else None


@attrs.frozen(eq=False)
class Pipeline:
    """`rules` names the rewrite rules that made the stages what they are."""

    stages: tuple[Stage, ...]
    rules: tuple[str, ...] = ()


@attrs.frozen
class Settings:
    backend: str = "auto"
    simplify: bool = True
    threads: int | None = None
    rtol: float = 1e-8
    max_step: float | None = None
    noise_seed: int | None = None
    device: str = "cpu"
    fatal: frozenset[Node] = frozenset()  # set for one graph by `with_fatal`, never by a user
