"""The native executor. It runs what it can as kernels, and the rest on arrays.

A finite result of a kernel is final. One that isn't may be a fault, or a case that the kernel's method doesn't
cover, so it is done again in smaller parts, and at last on arrays.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from dia_runtime.backends.native import routes
from dia_runtime.backends.native.call import Call
from dia_runtime.backends.native.launch import Launch
from dia_runtime.backends.native.products import THREADED_BY_BLAS, product
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.numpy.separable import outgrow_kernels
from dia_runtime.blas import serial_blas
from dia_runtime.executor import Inputs, Stretch
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import Integral, Kind, Loop, Node, carrier_of, level, tokens
from dia_runtime.ir.order import Order
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.plan import is_separable
from dia_runtime.ir.traits import Primitive
from dia_runtime.kernels.cpu import cores
from dia_runtime.kernels.region import Region
from dia_runtime.kernels.target import may_run_machine_code
from dia_runtime.progress import Task
from dia_runtime.values import Carrier, Scope

_SAMPLED_PAIRS = 2**22


class NativeEvaluator(Evaluator):
    """Unless it is `eager`, it compiles a region only once arrays have had as long on it as compiling would take."""

    def __init__(self, dtype: Any, inputs: Inputs, settings: Settings, eager: bool, flushes: bool = True) -> None:
        super().__init__(np.dtype(dtype), inputs, settings)
        self.eager, self.flushes = eager, flushes

    def follow(self, steps: Order, scope: Scope) -> None:
        if not steps:
            return
        route = routes.route_of(steps)
        self._take(route.before, scope)
        if route.whole is not None:
            launch = self._launched(route.whole, scope)
            if launch is None or launch.faults is not None:
                (self if launch is None else self.careful())._take(route.instead, scope)
            else:
                scope.update(zip(route.whole.roots, launch.outputs, strict=True))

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
        region = routes.stretch_of(node, observables)
        if region is None:
            return None
        scope = {**scope, routes.FIRST: ends[0], routes.LAST: ends[1], routes.resumed(Loop.of(node).states[0]): table}
        scope.update(zip(region.taken, self.evaluate(region.taken, scope), strict=True) if region.taken else ())
        launch = self._ready(region, scope, stops)
        if launch is None:
            return None
        launch.run(self.settings.threads, task)
        return Stretch(launch.outputs[0], launch.outputs[1:], launch.faults)

    def loop(self, node: Node, scope: Scope) -> Array:
        region = routes.region_of(node) if node.depth < 2 else None
        launch = self._launched(region, scope) if region else None
        return super().loop(node, scope) if launch is None or launch.faults is not None else launch.outputs[0]

    def pairwise(self, node: Node, scope: Scope) -> Array:
        return self._integrals([node], scope)[0]

    def primitive(self, op: Primitive, node: Node, operands: list[Array]) -> Array:
        if op is ops.MATMUL and max(operands[0].size, operands[1].size) >= THREADED_BY_BLAS:
            return product(node, operands[0], operands[1], self.settings.threads)
        return super().primitive(op, node, operands)

    def integral(self, node: Node, scope: Scope) -> Array:
        if scope[Integral.of(node).body].size < THREADED_BY_BLAS:
            return super().integral(node, scope)
        with serial_blas():
            return super().integral(node, scope)

    def careful(self) -> NativeEvaluator:
        """It keeps denormal numbers, which a kernel may flush to zero and then divide by. It seldom compiles."""
        return NativeEvaluator(self.dtype, self.inputs, self.settings, eager=False, flushes=False)

    def moment(self, node: Node, scope: Scope) -> Array:
        if math.prod(scope[Integral.of(node).body].shape) < THREADED_BY_BLAS:
            return super().moment(node, scope)
        with serial_blas():
            return super().moment(node, scope)

    def _on_arrays(self) -> Evaluator:
        return Evaluator(self.dtype, self.inputs, self.settings)

    def _take(self, steps: routes.Steps, scope: Scope) -> None:
        for step, spent in steps:
            if isinstance(step, Node):
                scope[step] = self.compute(step, scope)
            elif isinstance(step, Region):
                scope[step.roots[0]] = self._chain(step, scope)
            else:
                scope.update(zip(step, self._integrals(step, scope), strict=True))
            for node in spent:
                del scope[node]

    def _ready(self, region: Region, scope: Scope, stops: Sequence[int] = ()) -> Call | None:
        if region.separable and outgrow_kernels(region.separable, scope, region.carriers):
            return None
        launch = Launch(region, scope, self.dtype, self.flushes, stops)
        if launch.kernel is None:
            if not (self.eager or launch.has_waited()) or not may_run_machine_code():
                return None
            launch.compile()
        return launch

    def _launched(self, region: Region, scope: Scope) -> Call | None:
        launch = self._ready(region, scope)
        if launch is not None:
            launch.run(self.settings.threads)
        return launch

    def _chain(self, chain: Region, scope: Scope) -> Array:
        launch = self._launched(chain, scope)
        if launch is not None and launch.faults is None:
            return launch.outputs[0]
        return self._on_arrays().evaluate(chain.roots, scope)[0]

    def _integrals(self, nodes: Sequence[Node], scope: Scope) -> list[Array]:
        """Pairwise integrals that don't need each other. Many short ones, such as heads, go one to a thread."""
        launches = {}
        for node in nodes:
            region = routes.region_of(node, _row_carrier(node) if _row_carrier(node) in scope else None)
            if region is not None and (launch := self._ready(region, scope)):
                launches[node] = launch
        waiting, threads = deque(launches.values()), cores.available(self.settings.threads) if launches else 1
        if len(waiting) >= 2 * threads > 2 and all(launch.is_short() for launch in waiting):
            cores.together([lambda: _drain(waiting, 1)] * threads)
        _drain(waiting, threads)
        return [self._mended(node, scope, launches.get(node)) for node in nodes]

    def _mended(self, node: Node, scope: Scope, launch: Call | None) -> Array:
        """The kernel's result, with the rows that aren't finite done on arrays."""
        if launch is None and is_separable(node):
            with serial_blas():
                return self._on_arrays().pairwise(node, scope)
        if launch is None:
            return self._on_arrays().pairwise(node, scope)
        (result,) = launch.outputs
        if launch.faults is not None:
            faulty = ~np.isfinite(result.reshape(*result.shape[:2], -1)).all(-1)
            carrier: Carrier | None = scope.get(_row_carrier(node))
            if carrier is not None:
                faulty[:, : carrier.count] &= carrier.weights != 0
            rows = np.flatnonzero(faulty.any(0))
            sample = max(1, _SAMPLED_PAIRS // scope[carrier_of(node)].count) if len(result) == 1 else len(rows)
            for part in filter(len, (rows[:sample], rows[sample:])):
                some = {capture: _rows_of(scope[capture], capture, part) for capture in block_of(node).captures}
                result[:, part] = self._on_arrays().pairwise(node, some)
                are_real = np.isnan(result[:, part].reshape(len(result), len(part), -1)).any(-1).all()
                if are_real and node in self.settings.fatal:
                    break  # confirming the others would only delay the error
        return result


def _row_carrier(integral: Node) -> Node:
    return carrier_of(min(tokens(integral), key=level))


def _rows_of(value: Any, node: Node, rows: Array) -> Any:
    return value[:, rows] if node.kind is not Kind.TOKEN and node.depth and value.shape[1] > 1 else value


def _drain(launches: deque[Call], threads: int) -> None:
    while launches:
        try:
            launch = launches.pop()
        except IndexError:  # another thread took the last
            return
        launch.run(threads)
