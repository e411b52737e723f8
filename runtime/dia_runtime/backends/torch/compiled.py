"""A task on kernels: the integral and its first derivatives are graphs, which a processor or a card runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from dia_runtime.backends.native.evaluator import NativeEvaluator
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.torch import card
from dia_runtime.backends.torch.closure import QUERIES, QUERY, leaf
from dia_runtime.backends.torch.modes import looking
from dia_runtime.backends.torch.task import Task, dtype_of
from dia_runtime.derivatives import NoDerivative, forward, reverse
from dia_runtime.ir import build
from dia_runtime.ir.array_forms import Array, Namespace
from dia_runtime.ir.node import Kind, Node, Reduction, carrier_of, make
from dia_runtime.ir.order import Order, running_order
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.traits import Operation
from dia_runtime.kernels.target import has_llvm
from dia_runtime.values import Carrier, Scope

lowerings: list[Callable[[Node], Node]] = []
"""The passes for a derivative's graph. They only make it quicker, and belong to the language, which adds them."""

_TOGETHER = Operation(name="together", total=True, variable=False)  # lets one pass see several roots
_SHARE_ERROR = 1e-3  # a share is exp(score − log-mass), which is off by the log-mass times ε


@attrs.frozen
class _Graph:
    """`seeds` stand for the tensors after the integral's own inputs and its result."""

    roots: tuple[Node, ...]
    seeds: tuple[Node, ...]
    log_masses: tuple[Node, ...]
    order: Order


def on_kernels(task: Task, tensors: Sequence[Tensor]) -> list[Tensor] | None:
    """The outputs, or None if the task is left to the tiles."""
    memory = None if task.backend == "numpy" else card.memory_for(tensors[0].device)
    suits = tensors[0].is_cpu if memory is None else not card.is_wide_attention(task.closure.root.args[1])
    if not suits or (graph := _graph(task)) is None:
        return None
    if memory is not None:
        evaluator = card.CardEvaluator(dtype_of(tensors), memory, {})
        with torch.no_grad(), torch.autocast(memory.device.type, enabled=False), looking(True):
            return _followed(task, graph, evaluator, tensors, Tensor.detach)
    settings = Settings(backend=task.backend, threads=task.threads or torch.get_num_threads())
    dtype = np.dtype(np.float32 if dtype_of(tensors) == torch.float32 else np.float64)
    with np.errstate(all="ignore"):
        return _followed(task, graph, _evaluator(dtype, settings), tensors, lambda tensor: tensor.numpy(force=True))


def _followed(
    task: Task, graph: _Graph, evaluator: Evaluator, tensors: Sequence[Tensor], view: Callable[[Tensor], Array]
) -> list[Tensor] | None:
    """`view` gives a tensor's memory as an array of the evaluator's."""
    xp, closure, arrays = evaluator.xp, task.closure, [*map(view, tensors)]
    scope, seeds = closure.scope(arrays), arrays[closure.inputs + 1 :]
    is_reverse, places = task.derivatives[0] if task.derivatives else (False, ())
    real = arrays[0] != 0
    if is_reverse:  # a query whose result was dropped counts for nothing, whatever it holds
        real = real & (seeds[0] != 0).reshape(*seeds[0].shape[:2], -1).any(-1)
    queries = real.sum(-1, keepdims=True, dtype=xp.float64)
    # The weights of a carrier can't all be zero.
    scope[QUERIES] = Carrier(xp.where(queries > 0, real / queries, 1 / real.shape[1]), arrays[1])
    scope.update(zip(graph.seeds, arrays[closure.inputs :], strict=True))
    outputs = task.outputs(tensors)
    evaluator.follow(graph.order, scope)
    for k, (root, output) in enumerate(zip(graph.roots, outputs, strict=True)):
        value = scope[root]
        value = _total(xp, closure.input(places[k]), value, queries, scope) if is_reverse else _masked(xp, real, value)
        view(output)[...] = value
    if not task.derivatives:
        return outputs
    sizes = [abs(_masked(xp, real, xp.nan_to_num(scope[node], posinf=0, neginf=0))) for node in graph.log_masses]
    verdicts = [size.max() * xp.finfo(size.dtype).eps < _SHARE_ERROR for size in sizes]
    verdicts += [xp.isfinite(view(output)).all() for output in outputs]
    is_sound = functools.reduce(operator.and_, verdicts)  # one look, since each waits for a card
    return outputs if is_sound or not all(xp.isfinite(seed).all() for seed in seeds) else None


def _evaluator(dtype: Any, settings: Settings) -> Evaluator:
    if settings.backend == "numpy" or not has_llvm():
        return Evaluator(dtype, {}, settings)
    return NativeEvaluator(dtype, {}, settings, eager=settings.backend == "native")


def _spread(rows: Array, like: Array) -> Array:
    return rows.reshape(*rows.shape, *[1] * (like.ndim - rows.ndim))


def _masked(xp: Namespace, mask: Array, value: Array) -> Array:
    return value if xp is np and mask.all() else xp.where(_spread(mask, value), value, 0)


def _total(xp: Namespace, input: Node | None, gradient: Array, queries: Array, scope: Scope) -> Array:
    """The gradient of the sum over the queries, from that of their mean, which for a table is per unit mass."""
    assert input is not None
    if input.kind is Kind.ARRAY:
        return _masked(xp, queries[:, 0] > 0, gradient * _spread(queries[:, 0], gradient))
    weights = scope[carrier_of(input)].weights
    factors = queries * (weights if input.kind is Kind.TABLE else weights != 0)
    return _masked(xp, factors != 0, gradient * _spread(factors, gradient))


@functools.lru_cache(512)
def _graph(task: Task) -> _Graph | None:
    closure, root = task.closure, task.closure.root
    given = [*closure.carriers, *closure.leaves]
    if not task.derivatives:
        return _Graph((root,), (), (), running_order([root], given))
    (is_reverse, places), *further = task.derivatives
    inputs = [input for input in map(closure.input, places) if input is not None]
    # The forward rule takes a carrier's tangent in another form.
    if further or len(inputs) < len(places) or (not is_reverse and any(x.kind is Kind.CARRIER for x in inputs)):
        return None
    result = leaf("result", root.shape, root.precision, QUERIES)
    likes = [root] if is_reverse else inputs
    seeds = [
        leaf(("seed", k), x.shape, x.precision, carrier_of(x) if x.kind is Kind.TABLE else None)
        for k, x in enumerate(likes)
    ]
    try:
        roots = (
            reverse(root, seeds[0], inputs) if is_reverse else [forward(root, dict(zip(inputs, seeds, strict=True)))]
        )
    except NoDerivative:
        return None
    value = build.at(result, QUERY)
    (together,) = build.rewrite([make(_TOGETHER, tuple(roots))], lambda x: value if x is root.args[1] else x)
    for lowering in lowerings:
        together = lowering(together)
    order = running_order(together.args, [*given, result, *seeds])
    log_masses = [node for node, _ in order if node.attribute is Reduction.LOGMEANEXP and node.depth]
    order = running_order([*together.args, *log_masses], [*given, result, *seeds])
    return _Graph(together.args, (result, *seeds), tuple(log_masses), order)
