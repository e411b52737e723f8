"""The executor for `device="cuda"`: the native one, with its regions on a card.

Its values are NumPy's arrays, so what is no region runs on the processor. A stage's loop is one region, whose
table stays on the card from its first step to its last.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dia_runtime.backends.cuda.launch import Launch
from dia_runtime.backends.cuda.memory import DriverMemory
from dia_runtime.backends.native.call import Call
from dia_runtime.backends.native.evaluator import NativeEvaluator
from dia_runtime.backends.numpy.separable import outgrow_kernels
from dia_runtime.executor import Inputs
from dia_runtime.ir.pipeline import Settings
from dia_runtime.kernels.chains import Chain
from dia_runtime.kernels.cuda.driver import card_at
from dia_runtime.kernels.region import Region
from dia_runtime.values import Scope


class CardEvaluator(NativeEvaluator):
    def __init__(self, dtype: Any, inputs: Inputs, settings: Settings) -> None:
        super().__init__(dtype, inputs, settings, eager=True, flushes=False)
        self.card = card_at(0)

    def careful(self) -> NativeEvaluator:
        """A card keeps denormal numbers."""
        return self

    def _ready(self, region: Region, scope: Scope, stops: Sequence[int] = ()) -> Call | None:
        # A chain is one pass over memory, and so is the copy that would bring it to the card.
        if not isinstance(region, Chain) and not outgrow_kernels(region.separable, scope, region.carriers):
            launch = Launch(region, scope, self.dtype, DriverMemory(self.card), stops)
            if launch.suits():
                return launch
        return super()._ready(region, scope, stops)
