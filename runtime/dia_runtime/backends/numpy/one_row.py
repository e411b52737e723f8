"""The `Executor` for one new token of a stream.

Its arrays are so small that deciding what to do takes longer than doing it. So each running order is turned once into
plain calls of NumPy, and what depends on a loop's step alone, such as a layer's weights or a memory's keys, is kept.
All that has no short form here is left to `Evaluator`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.executor import Inputs
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import block_of, is_pairwise, needs
from dia_runtime.ir.node import (
    ABSENT,
    CONTEXT,
    SEED,
    SEEN,
    Integral,
    Node,
    Precision,
    Reduction,
    carrier_of,
    level,
    number_of,
    tokens,
)
from dia_runtime.ir.order import Order
from dia_runtime.ir.pipeline import Settings
from dia_runtime.ir.size import known
from dia_runtime.ir.sums import long_product
from dia_runtime.ir.traits import Function, Operation, Primitive
from dia_runtime.values import Scope

_ROW = build.token(CONTEXT)
_PLAIN_SUM = 1024  # tokens, up to which the rounding of one product stays small
_UFUNCS: dict[Operation, Callable[..., Array]] = {
    op: getattr(np, op.name)
    for op in (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE, ops.NEGATIVE, ops.MAXIMUM, ops.MINIMUM)
}

_Values: TypeAlias = dict[Any, Any]
"""A scope, which also has the values in another precision, under (node, precision)."""

_Call: TypeAlias = Callable[["OneRowEvaluator", _Values], Any]
_Calls: TypeAlias = dict[Hashable, _Call]


class _Plan(NamedTuple):
    """The `fixed` nodes vary over the `steps` alone, and `kept` has them for each value of those."""

    order: Order  # held, so that its id stays its own
    steps: list[Node]
    fixed: list[Node]
    kept: dict[Hashable, Scope]
    calls: list[tuple[Hashable, _Call]]


Plans: TypeAlias = dict[int, _Plan]
"""By the id of an order. They hold for one precision, and for the same params and memories."""


class OneRowEvaluator(Evaluator):
    """The context's carrier has one row, and the batch one member."""

    def __init__(self, dtype: Any, inputs: Inputs, settings: Settings, plans: Plans) -> None:
        super().__init__(dtype, inputs, settings)
        self.plans, self.plain = plans, Evaluator(dtype, inputs, settings)
        self._are_even: dict[int, tuple[Array, bool]] = {}

    def follow(self, steps: Order, scope: Scope) -> None:
        plan = self.plans.get(id(steps)) or self.plans.setdefault(id(steps), _planned(steps, scope))
        key = tuple([scope[step].item() for step in plan.steps])
        if key not in plan.kept:
            plan.kept[key] = dict(zip(plan.fixed, self.plain.evaluate(plan.fixed, scope), strict=True))
        values: _Values = scope
        values.update(plan.kept[key])
        for target, call in plan.calls:
            values[target] = call(self, values)

    def evaluate(self, roots: Sequence[Node], scope: Scope | None = None) -> list[Any]:
        return self.plain.evaluate(roots, scope)

    def careful(self) -> Evaluator:
        return self.plain

    def is_even(self, weights: Array) -> bool:
        if id(weights) not in self._are_even:
            self._are_even[id(weights)] = weights, bool(weights.min() == weights.max() > 0)
        return self._are_even[id(weights)][1]


def _planned(order: Order, scope: Scope) -> _Plan:
    def is_fixed(node: Node) -> bool:
        return not any(
            x in (CONTEXT, SEEN, SEED) or x.op is ops.STATE or (x.op is ops.STEP and x not in scope) for x in node.free
        )

    moving = [node for node, _ in order if not is_fixed(node)]
    unneeded = {node for _, spent in order for node in spent}.difference(x for node in moving for x in needs(node))
    fixed = [node for node, _ in order if is_fixed(node) and node not in unneeded]
    steps = list({variable for node in fixed for variable in node.free if variable.op is ops.STEP})
    return _Plan(order, steps, fixed, {}, _calls(moving))


def _calls(nodes: Iterable[Node]) -> list[tuple[Hashable, _Call]]:
    calls: _Calls = {}
    for node in nodes:
        calls[node] = _short(node, calls) or partial(_in_general, node)
    return list(calls.items())


def _in_general(node: Node, evaluator: OneRowEvaluator, values: _Values) -> Any:
    is_own_loop = node.op is ops.LOOP and _is_single(node)
    return (evaluator if is_own_loop else evaluator.plain).compute(node, values)


def _is_single(node: Node) -> bool:
    """Whether its value has no axis of tokens but that of the one row."""
    return tokens(node) <= {_ROW}


def _short(node: Node, calls: _Calls) -> _Call | None:
    """A quicker way to the node's value, if there is one. It adds the conversions that this needs to the `calls`."""
    args = node.args
    if node.op is ops.TABLE and args[0] is _ROW and args[1].depth == 1:
        return lambda _, values: values[args[1]]
    if node.op is ops.AT and not args[0].depth and level(args[1]) < 2:
        return (lambda _, values: values[args[0]][:, None]) if level(args[1]) else lambda _, values: values[args[0]]
    if is_pairwise(node):
        return _mean(node)
    form = _form(node) if isinstance(node.op, Primitive) and node.depth else None
    if form is None:
        return None
    function, count = form
    keys: list[Hashable] = []
    for argument in args[:count]:
        is_other = (argument.precision is Precision.RUN) != (node.precision is Precision.RUN)
        keys.append((argument, node.precision) if is_other else argument)
        if is_other:
            calls.setdefault(keys[-1], partial(_cast, argument, node.precision))
    if len(keys) == 1:
        return lambda _, values: function(values[keys[0]])
    operands = itemgetter(*keys)
    return lambda _, values: function(*operands(values))


def _cast(node: Node, precision: Precision, evaluator: OneRowEvaluator, values: _Values) -> Array:
    return evaluator.cast(values[node], precision)


def _form(node: Node) -> tuple[Callable[..., Array], int] | None:
    """A function that gives a primitive's value from so many of its first operands, as they are laid out."""
    op, args, first = node.op, node.args, node.args[0]
    are_full = [(x.depth, x.shape) == (node.depth, node.shape) for x in args]
    if op in _UFUNCS and any(are_full) and all(full or _is_single(x) for x, full in zip(args, are_full, strict=True)):
        return _UFUNCS[op], len(args)
    if isinstance(op, Function):
        return partial(op.value, np), 1
    if op is ops.CONCAT and len(args) > 1 and all(x.shape and _ROW in x.free and _is_single(x) for x in args):
        return lambda *parts: np.concatenate(parts, -1), len(args)
    if op is ops.SUM and node.attribute is None and len(first.shape) == 1:
        return partial(np.add.reduce, axis=-1), 1
    if op is ops.SLICE and node.attribute == (0, 1) and len(node.shape) == 1:
        start, (length,), (size,) = number_of(args[1]), known(node.shape), known(first.shape)
        if start is not None and start.is_integer() and 0 <= start <= size - length and length:
            return itemgetter((..., slice(int(start), int(start) + length))), 1
    if op is ops.MATMUL and node.attribute is None:
        ranks = [len(x.shape) for x in args]
        if ranks == [2, 1] and not first.depth and _is_single(node):
            return lambda matrix, vector: (matrix @ vector.ravel())[None], 2
        if ranks == [1, 1] and _is_single(first) != _is_single(args[1]):
            query, key = (0, 1) if _is_single(first) else (1, 0)
            return lambda *pair: pair[key] @ pair[query].ravel(), 2
    return None


def _mean(node: Node) -> _Call | None:
    """A softmax over tokens of equal weight, which the row all sees. A result that isn't finite is done in general."""
    parts = Integral.of(node)
    token, body, score, condition = parts.token, parts.body, parts.score, parts.condition
    carrier = carrier_of(token)
    sees_all = parts.horizon is ABSENT or (carrier is SEEN and parts.horizon is build.position(_ROW))
    is_softmax = node.attribute is Reduction.MEAN and parts.weight is parts.key is ABSENT and token in score.free
    is_plain = tokens(body) == {token} and len(body.shape) == 1 and body.precision is Precision.RUN
    if not (sees_all and is_softmax and is_plain and tokens(node) == {_ROW} and score.precision is Precision.RUN):
        return None
    inner = _calls(block_of(node).inner)

    def call(evaluator: OneRowEvaluator, values: _Values) -> Array:
        if evaluator.is_even(values[carrier].weights):
            values[token] = values[carrier]
            for target, step in inner:
                values[target] = step(evaluator, values)
            scores, rows = values[score].ravel(), values[body][0, 0]
            if condition is not ABSENT:
                scores = scores + np.log(values[condition].ravel(), dtype=scores.dtype)
            shares = np.exp(scores - np.maximum.reduce(scores))
            if len(shares) == len(rows) == values[carrier].count:
                shares /= np.add.reduce(shares)
                mean = shares @ rows if len(rows) <= _PLAIN_SUM else long_product(np, shares[None], rows)[0]
                if math.isfinite(mean.dot(mean)):
                    return mean[None, None]
        return evaluator.plain.compute(node, values)

    return call
