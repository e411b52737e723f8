"""Takes a sweep from its request to its result."""

from __future__ import annotations

from typing import Any

from dia.api.edge import within_memory
from dia.api.map import changed
from dia.sweeps.blocks import run_block
from dia.sweeps.plan import plan_of
from dia.sweeps.result import Sweep
from dia.sweeps.study import study_of
from dia.sweeps.tally import Tally
from dia_runtime.pipeline import Settings


def sweep(model: Any, over: Any, observe: Any, average: Any = (), every: Any = 1, *, backend: str = "auto") -> Sweep:
    settings = changed(Settings(), {"backend": backend})
    with within_memory():
        plan = plan_of(study_of(model, over, observe, average, every, "main", None, None, settings))
        tally = Tally.empty(plan)
        for group, block in plan.blocks():
            tally.add(group, block, run_block(group.sized, block))
        return tally.result()
