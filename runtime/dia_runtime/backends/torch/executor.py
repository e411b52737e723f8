"""The executor of a PyTorch module. Pairwise integrals are operators, and all else is left to autograd."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.numpy.factoring import factored_mean
from dia_runtime.backends.torch import heads, layers, operators
from dia_runtime.backends.torch.attention import Twice, attention
from dia_runtime.backends.torch.evaluator import TorchEvaluator, tensors_in
from dia_runtime.backends.torch.modes import is_differentiated, is_traced, may_look
from dia_runtime.errors import RunError
from dia_runtime.executor import Inputs
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array, is_whole
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import Integral, Loop, Node
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.traits import Primitive
from dia_runtime.values import Carrier, Scope


class Constants:
    """The `nodes` that read nothing but constants, the `inputs` that are never trained, and the steps of loops.

    Counts and indices are among them, so those are known on NumPy, without a look at a tensor.
    """

    def __init__(self, nodes: Collection[Node], inputs: Inputs, dtype: Any) -> None:
        self.nodes, self.evaluator = nodes, Evaluator(dtype, inputs, Settings())

    def values(self, roots: Sequence[Node], steps: Scope) -> list[Any]:
        with np.errstate(all="ignore"):
            return self.evaluator.evaluate(roots, steps)


class ModuleExecutor(TorchEvaluator):
    """For one call. `lower` is the dtype of autocast, if that is on."""

    def __init__(
        self, like: Tensor, inputs: Inputs, settings: Settings, constants: Constants, lower: torch.dtype | None
    ) -> None:
        super().__init__(like.dtype, like.device, inputs, settings)
        self.constants, self.lower = constants, lower
        self.exposed_but_for_padding: Collection[Node] = ()
        self._steps: Scope = {}

    def known(self, node: Node) -> Array | None:
        if node.op is ops.CONSTANT:
            return super().known(node)
        if node not in self.constants.nodes or not self._steps.keys() >= {x for x in node.free if x.op is ops.STEP}:
            return None
        return self._steps[node] if node.op is ops.STEP else self.constants.values([node], self._steps)[0]

    def steps(self, node: Node) -> Iterator[tuple[Tensor, str]] | None:
        """Each step of a loop, with words for it, if they are known."""
        loop = Loop.of(node)
        ends = [self.known(loop.start), self.known(loop.stop)]
        if any(end is None or end.size > 1 or not is_whole(np, end).all() for end in ends):
            return None
        return self._counted(loop.step, range(*[round(end.item()) for end in ends]))  # type: ignore[union-attr]

    def _counted(self, variable: Node, steps: range) -> Iterator[tuple[Tensor, str]]:
        outer = self._steps
        for done, step in enumerate(steps, 1):
            self._steps = {**outer, variable: np.array([float(step)])}
            yield torch.full((1,), step, dtype=torch.float64, device=self.xp.device), f"step {done} of {len(steps)}"
        self._steps = outer

    def loop(self, node: Node, scope: Scope) -> Array:
        if (steps := self.steps(node)) is None:
            self._look_at("the count of a loop")
            outer, self._steps = self._steps, {}
            result, self._steps = super().loop(node, scope), outer
            return result
        states = self.started(node, scope)
        for step, _ in steps:
            states = self.updates(node, scope, step, states)
        return states[-1]

    def _look_at(self, what: str) -> None:
        if not may_look():
            raise RunError(f"{what} isn't a constant, so it must be looked at, and checks=False forbids that")

    def compute(self, node: Node, scope: Scope) -> Any:
        if node.op is ops.JOINT and (result := operators.integral(node, scope, self.settings)) is not None:
            return result
        if node.op is ops.RANDOM and (draw := self.known(node)) is not None:
            return self.xp.asarray(draw)
        if node.op in (ops.JOINT, ops.RANDOM):
            self._look_at("a seed" if node.op is ops.RANDOM else "the choice among several tokens")
        return super().compute(node, scope)

    def form(self, op: Primitive, node: Node) -> Any:
        if op not in (ops.MATMUL, layers.LINEAR) or node.attribute or not node.shape:
            return super().form(op, node)
        is_linear = node.depth == 1 and len(node.args[0].shape) == 2 and len(node.shape) == 1
        form = functools.partial(layers.product if is_linear else op.array, self.xp, node)

        def lowered(*operands: Tensor) -> Tensor:
            if operands[0].dtype != torch.float32:
                return form(*operands)
            return form(*[operand.to(self.lower) for operand in operands]).float()

        return form if self.lower is None else lowered

    def pairwise(self, node: Node, scope: Scope) -> Array:
        if Integral.of(node).score.op is heads.BY_HEADS:
            return self._attention(node, scope)
        if (result := factored_mean(self, node, scope)) is None:
            result = operators.integral(node, scope, self.settings)
        return super().pairwise(node, scope) if result is None else result

    def _attention(self, node: Node, scope: Scope) -> Array:
        captures = block_of(node).captures
        values = [scope[capture] for capture in captures]
        tensors, lengths = tensors_in(values), [len(tensors_in([value])) for value in values]

        def by_operators(tensors: Sequence[Tensor]) -> Tensor:
            rest = iter(tensors)
            values = [Carrier(next(rest), next(rest)) if k == 2 else next(rest) if k else None for k in lengths]
            return self.evaluate([heads.apart(node)], dict(zip(captures, values, strict=True)))[0]  # type: ignore[no-any-return]

        result = attention(self, node, scope, node in self.exposed_but_for_padding, self.lower)
        if result is None:
            return by_operators(tensors)
        return Twice.apply(by_operators, result, *tensors) if is_differentiated(result) and not is_traced() else result  # type: ignore[no-untyped-call]
