"""Measures how far rounding can move each entry of a result, by Monte Carlo arithmetic.

The graph runs as a batch. Member 0 is computed as always. In the others, each result that may have been rounded is
moved by some more units in its last place. How far they end up from member 0 shows what the terms behind an entry, and
their cancellation, do to it. No operation needs a rule of its own, and an error that a loop damps stays small.

A value that is exact has member 0 alone.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.backends.numpy.integrals import Clauses
from dia_runtime.backends.numpy.ranking import with_top
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import needs
from dia_runtime.ir.exactness import NEGLIGIBLE, is_exact, is_short, saturates
from dia_runtime.ir.node import ABSENT, Integral, Joint, Loop, Node, Reduction
from dia_runtime.ir.traits import Jump, Linearity, Primitive
from dia_runtime.values import Carrier, Scope

TINY = float(np.finfo(np.float64).tiny)
_EPSILON = float(np.finfo(np.float64).eps)
_NOISE = 32 * _EPSILON
_MEMBERS = 5
_SAFETY = 4  # an error bound is this many times the largest deviation
_MOST_STEPS = 2000  # of loops; further ones are not looked into
_ROUTINE_STEPS = 32  # how many roundings a routine such as `expm` counts for
_LOOSER = 30  # the other members solve an ode with this many times the tolerance


def error_of(members: Array) -> Array:
    """For each entry, a bound on how far member 0 is from the true value."""
    return _SAFETY * np.abs(members - members[:1]).max(0)


class Perturbed(Evaluator):
    """`plain` runs the odes and the long loops. Along the way this notes:

    - `largest`, the size of the largest term;
    - `is_lossy`, whether a term may have vanished: by underflow, beside a larger one, or in a flat function;
    - `is_close`, whether rounding can change a comparison, a `floor` or an index. All members take member 0's side.
    """

    def __init__(self, plain: Evaluator, seed: int) -> None:
        super().__init__(plain.dtype, plain.inputs, plain.settings)
        self.plain, self.random = plain, np.random.default_rng(seed)
        self.largest, self.is_close = 0.0, False
        self._smallest, self._has_lost, self._underflows, self._steps = math.inf, False, 0, 0.0

    @property
    def is_lossy(self) -> bool:
        return bool(self._has_lost or self._smallest < NEGLIGIBLE * self.largest)

    def members(self, roots: Sequence[Node], scope: Scope) -> list[Any]:
        """The roots' values, where `scope` has the plain values of their variables."""
        with np.errstate(all="ignore", under="call", call=self._underflow):
            return self.evaluate(roots, {node: self._input(value) for node, value in scope.items()})

    def compute(self, node: Node, scope: Scope) -> Any:
        match node.op:
            case ops.CONSTANT | ops.CLOUD | ops.WEIGHED:
                return self._input(super().compute(node, scope))
            case ops.PARAM | ops.POINTS | ops.MEMORY if node.attribute in self.inputs:
                return self._input(super().compute(node, scope))
            case ops.INTEGRAL | ops.JOINT:
                return self._integral(node, scope)
            case ops.LOOP:
                return self._loop(node, scope)
            case ops.ODE:
                return self._ode(node, scope)
            case ops.WASSERSTEIN:
                return self._moved(super().compute(node, scope))
            case ops.CLUSTERS:
                counts = super().compute(node, scope)
                self.is_close |= bool((counts != counts[0]).any())
                return counts[:1]
        return super().compute(node, scope)

    def primitive(self, op: Primitive, node: Node, operands: list[Array]) -> Array:
        jumps = [op.operand(k).jump is not Jump.NEVER for k in range(len(operands))]
        given, operands = operands, [x[:1] if jump else x for x, jump in zip(operands, jumps, strict=True)]
        underflows = self._underflows
        result = op.array(np, node, *operands)
        underflowed = self._underflows > underflows
        if any(len(x) > len(kept) for x, kept in zip(given, operands, strict=True)):
            self.is_close |= bool((np.abs(op.array(np, node, *given) - result) > 0).any())
        if not op.rounds:
            return result
        if _is_routine(op) and not is_exact(op, operands, result[:1]):  # its error grows with its conditioning
            scales = [
                _neighbours(x[:1], 2) if len(of.shape) == 2 else None for x, of in zip(operands, node.args, strict=True)
            ]
            operands = [
                x if jump else self._moved(x, scale) for x, jump, scale in zip(operands, jumps, scales, strict=True)
            ]
            result = op.array(np, node, *operands)
        if (spoilt := ~np.isfinite(result) & np.isfinite(result[:1])).any():  # as sqrt(0 - ε): move the other way
            result = np.where(spoilt, op.array(np, node, *[2 * x[:1] - x for x in operands]), result)
        firsts = [x[:1] for x in operands]
        self._note(*[x for x, jump in zip(firsts, jumps, strict=True) if op.entrywise or not jump])
        self._has_lost |= saturates(op, firsts, result[:1])
        if len(result) == 1 and not underflowed and is_exact(op, operands, result):
            return result
        return self._moved(result, _scale(op, node, firsts, result[:1]), underflowed)

    def _underflow(self, *_: object) -> None:
        self._underflows += 1

    def _note(self, *terms: Array) -> None:
        for term in terms:
            sizes = np.abs(term[np.isfinite(term) & (term != 0)])
            if sizes.size:
                self.largest, self._smallest = max(self.largest, sizes.max()), min(self._smallest, sizes.min())

    def _input(self, value: Any) -> Any:
        if not isinstance(value, Carrier):
            return value if is_short(value).all() else self._moved(value)
        weights = self._moved(value.weights)  # they were divided by their sum
        weights[1:] /= weights[1:].sum(-1, keepdims=True)
        return Carrier(weights, value.positions[:1])

    def _moved(self, value: Array, scale: Array | None = None, underflowed: bool = False) -> Array:
        """Each entry is moved by the rounding of a number of that `scale`: by default, its own."""
        self._has_lost |= underflowed
        first = value[:1]
        amounts = _NOISE * (np.abs(first) if scale is None else scale) + TINY * underflowed
        shares = self.random.uniform(-0.5, 0.5, (_MEMBERS, *value.shape[1:]))
        shares += np.copysign(0.5, shares)
        shares[1] = np.abs(shares[1])  # errors that all lean one way add up, as they may in a long sum
        moved = value + shares * amounts
        moved[0] = first[0]
        return np.where(np.isfinite(moved) & np.isfinite(first), moved, first)

    def _integral(self, node: Node, scope: Scope) -> Array:
        parts, underflows = Integral.of(node), self._underflows
        exact = [parts.horizon, parts.top, parts.fraction, *(Joint.of(node).horizons if node.op is ops.JOINT else ())]
        scope = {**scope, **{part: scope[part][:1] for part in exact if part is not ABSENT and part in scope}}
        result = super().compute(node, scope)
        if node.attribute is Reduction.COUNT:
            return result[:1]
        underflowed, scale = self._underflows > underflows, np.abs(result[:1])
        self._note(scale)
        if node.attribute is Reduction.LOGMEANEXP:  # a difference of two logarithms of about 1
            scale = scale + 1
        return self._moved(result, scale, underflowed)

    def with_top(self, clauses: Clauses, top: Array, key: Array) -> Clauses:
        plain, moved = (with_top(np, clauses, top, keys) for keys in (key[:1], key))
        self.is_close |= bool(np.any(np.abs(np.subtract(plain.condition, moved.condition)) > 0))  # type: ignore[arg-type]
        return plain

    def reduced(self, node: Node, clauses: Clauses) -> Array:
        """A quantile jumps with its shares, which all members take from member 0."""
        if node.attribute is not Reduction.QUANTILE:
            return super().reduced(node, clauses)
        shares = {name: _first(getattr(clauses, name)) for name in ("weights", "weight", "score")}
        plain = super().reduced(node, attrs.evolve(clauses, **shares))
        self.is_close |= bool((np.abs(super().reduced(node, clauses) - plain) > 0).any())
        return plain

    def integral(self, node: Node, scope: Scope) -> Array:
        parts = Integral.of(node)
        self._note(*[scope[part][:1] for part in (parts.body, parts.weight) if part is not ABSENT])
        exponents = [parts.score] * (parts.score is not ABSENT) + [parts.body] * (
            node.attribute is Reduction.LOGMEANEXP
        )
        self._has_lost |= any(np.ptp(scope[part][0]) > -math.log(NEGLIGIBLE) for part in exponents)
        return super().integral(node, scope)

    def _loop(self, node: Node, scope: Scope) -> Array:
        parts = Loop.of(node)
        captured = _captured(node, scope)
        count = float(np.nan_to_num(captured[parts.stop] - captured[parts.start]).max(initial=0))
        if self._steps + count <= _MOST_STEPS:
            self._steps += count
            return super().compute(node, captured)
        (result,) = self.plain.evaluate([node], self._unsettled(parts, captured))
        sizes = np.maximum(np.abs(result[:1]), np.abs(self.started(node, captured)[-1][:1]))
        self._note(sizes)
        self._has_lost = True
        return self._moved(result, sizes * max(1, count * _EPSILON / _NOISE))

    def _ode(self, node: Node, scope: Scope) -> Array:
        """The solver's error is a share of the way travelled, which a point on the way shows even for a closed path."""
        parts, captured = Loop.of(node), _captured(node, scope)
        firsts = {capture: _first(value) for capture, value in captured.items()}
        start, stop = (float(firsts[end][0]) for end in (parts.start, parts.stop))
        partway = build.loop(ops.ODE, parts._replace(stop=build.constant(start + 0.382 * (stop - start))))
        result, between = self.plain.evaluate([node, partway], firsts)
        initial, settings = self.started(node, firsts)[-1], self.plain.settings
        way = np.fmax(np.abs(result - initial), np.abs(between - initial))
        self._note(result, initial, way)
        self.plain.settings = attrs.evolve(settings, rtol=_LOOSER * settings.rtol)
        try:
            (others,) = self.plain.evaluate([node], self._unsettled(parts, captured))
        finally:
            self.plain.settings = settings
        scale = np.abs(result) + way * (_LOOSER * settings.rtol / _NOISE)
        return self._moved(np.concatenate([result, others[1:]]), scale)

    def _unsettled(self, parts: Loop, captured: Scope) -> Scope:
        """With the first states moved even if they are exact, since what is computed from them isn't."""
        return {**captured, **{initial: self._moved(captured[initial]) for initial in parts.initial}}


def _is_routine(op: Primitive) -> bool:
    """Whether it rounds many times on the way to an entry, as `solve` does, and is no plain sum of products."""
    return not op.entrywise and all(operand.linearity is Linearity.NONE for operand in op.operands)


def _scale(op: Primitive, node: Node, operands: list[Array], result: Array) -> Array:
    """The size whose last digit a result is good to, beyond what the errors of the operands do."""
    sizes = np.abs(result)
    if op.entrywise and op.jumps:  # a remainder is no more exact than the number that is divided
        return sizes + np.abs(operands[0]).reshape(*operands[0].shape, *[1] * (result.ndim - operands[0].ndim))
    is_diagonal = len(node.shape) == 1 and bool(node.args) and node.args[0].shape == node.shape
    if is_diagonal or not _is_routine(op):
        return sizes
    return _ROUTINE_STEPS * _neighbours(result, len(node.shape)) if node.shape else sizes


def _neighbours(array: Array, rank: int) -> Array:
    """A routine mixes whole rows and columns, so an entry is exact only beside the largest in those."""
    return functools.reduce(np.minimum, [np.abs(array).max(-1 - axis, keepdims=True) for axis in range(rank)])


def _captured(node: Node, scope: Scope) -> Scope:
    """What a loop or an ode takes from outside. All members of a loop take the same steps."""
    parts, captured = Loop.of(node), {capture: scope[capture] for capture in needs(node)}
    return {**captured, **{end: captured[end][:1] for end in (parts.start, parts.stop) if node.op is ops.LOOP}}


def _first(value: Any) -> Any:
    if isinstance(value, Carrier):
        return Carrier(value.weights[:1], value.positions[:1])
    return value[:1] if isinstance(value, np.ndarray) else value
