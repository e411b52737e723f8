"""What a call of a region's kernel takes and gives, on a processor or on a card."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from dia_runtime.ir.array_forms import Array
from dia_runtime.kernels.region import Region
from dia_runtime.progress import Task
from dia_runtime.values import Scope


class Call(ABC):
    """After `run`, `outputs` has the roots and then the observables, the latter with an axis for `stops`.

    `faults` is None if all are finite but for padding, and else as in a `Stretch`.
    """

    def __init__(self, region: Region, scope: Scope, dtype: np.dtype[Any], stops: Sequence[int]) -> None:
        self.region, self.scope, self.dtype, self.stops = region, scope, dtype, stops
        self.values = [scope[node] for node in region.arrays]
        self.carriers = [scope[source] for source in region.carriers.values()]
        self.weighings = [array for carrier in self.carriers for array in (carrier.weights, carrier.positions)]
        self.batch = max([array.shape[0] for array in self.values + self.weighings], default=1)
        if region.carrier in region.carriers:
            self.rows: int = scope[region.carriers[region.carrier]].rows
        else:
            self.rows = max([scope[node].shape[1] for node in region.by_row], default=1)
        self.outputs: list[Array] = []
        self.faults: Array | None = None

    def is_short(self) -> bool:
        """Whether it may as well have a thread to itself, beside other such calls."""
        return False

    @abstractmethod
    def run(self, threads: int | None, task: Task | None = None) -> None:
        """If the region is a stage's loop, each step advances the `task`."""
