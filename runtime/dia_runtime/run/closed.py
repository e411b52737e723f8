"""The values of graphs that read no state: arrays, truth values and measures. A fault in one is raised."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dia_runtime.arrays import Floats
from dia_runtime.backends.choice import evaluator_for
from dia_runtime.errors import Label, RunError, without_value
from dia_runtime.ir.fatal import with_fatal
from dia_runtime.ir.node import Node, carrier_of
from dia_runtime.ir.pipeline import Settings
from dia_runtime.run.faults import BAD_CLOUD, explain
from dia_runtime.run.program import Values, batched
from dia_runtime.state import Measure


def array_of(node: Node, values: Values, dtype: Any, settings: Settings, place: Sequence[Label]) -> Floats:
    evaluator = evaluator_for(dtype, batched(values), with_fatal(settings, [node]))
    with np.errstate(all="ignore"):
        array = np.array(evaluator.evaluate([node])[0][0])
        if not np.isfinite(array).all():
            raise RunError(without_value("this", explain(evaluator, node, {}, 0)), place)
    return array


def measure_of(table: Node, values: Values, dtype: Any, settings: Settings, place: Sequence[Label]) -> Measure:
    evaluator = evaluator_for(dtype, batched(values), with_fatal(settings, [table]))
    with np.errstate(all="ignore"):
        rows, carrier = evaluator.evaluate([table, carrier_of(table)])
        points, weights = np.asarray(rows[0], dtype), carrier.weights[0]
        if not np.isfinite(weights).all():
            raise RunError(BAD_CLOUD, place)
        finite = np.isfinite(points)
        faulty = ~finite.all(axis=1) & (weights > 0)
        if faulty.any():
            token = int(faulty.argmax())
            raise RunError(without_value(f"token {token}", explain(evaluator, table, {}, token)), place)
    return Measure(np.where(finite, points, 0), weights, carrier.positions[0])
