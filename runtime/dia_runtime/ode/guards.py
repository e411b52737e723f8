"""The guards of a velocity: the quantities at some value of which it may change abruptly.

In `if norm(x - y) < 1 then …` the guard is norm(x - y) - 1, and in `exp(-(t - 5)^2)` it is the exponent.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple, TypeAlias

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.block import block_of, is_pairwise
from dia_runtime.ir.node import ABSENT, Integral, Joint, Node, Reduction, bound, number_of
from dia_runtime.ir.size import known
from dia_runtime.ir.traits import REALS, Function, Jump

_HIGH_POWER = 16
_ORDERING = ops.SORT, ops.SORTED_BY, ops.ARGMAX
_LEAST_GAP = 1e-3


class Feature(Enum):
    SWITCH = "a jump or a kink at 0"
    STAIRS = "a jump at each whole number"
    BEND = "a smooth turn, a few units wide, around 0"
    POLE = "unbounded near 0"


class Guard(NamedTuple):
    feature: Feature
    value: Node


Around: TypeAlias = tuple[tuple[Node, Node], ...]
"""The token and the horizon of each pairwise integral that a guard is in, from the outside."""


def guards_of(ode: Node) -> dict[Around, list[Guard]]:
    """Those that move along the flow. The loops and odes inside the velocity aren't looked into."""
    moving = frozenset(bound(ode))
    found: dict[Around, dict[object, Guard]] = {}
    blocks: list[tuple[Around, Iterable[Node]]] = [((), block_of(ode).inner)]
    for around, nodes in blocks:
        for node in nodes:
            inside = around
            if is_pairwise(node) or node.op is ops.JOINT:
                horizons = Joint.of(node).horizons if node.op is ops.JOINT else [Integral.of(node).horizon]
                fixed = [ABSENT if horizon.free & moving else horizon for horizon in horizons]
                inside = (*around, *zip(bound(node), fixed, strict=True))
                blocks.append((inside, block_of(node).inner))
            for guard in _guards(node):
                if guard.value.free & moving:
                    # a < b and b < a are one switch
                    terms = frozenset(guard.value.args if guard.value.op is ops.SUBTRACT else [guard.value])
                    found.setdefault(inside, {}).setdefault((guard.feature, terms), guard)
    return {around: list(guards.values()) for around, guards in found.items()}


def _guards(node: Node) -> Iterator[Guard]:
    op, args = node.op, node.args
    if op in (ops.LARGEST, ops.SMALLEST, *_ORDERING) and args[-1].shape in [(2,), (3,)]:
        entries = [
            build.apply(ops.INDEX, args[-1], build.constant(k), attribute=0) for k in range(*known(args[-1].shape))
        ]
        yield from itertools.starmap(_switch, itertools.combinations(entries, 2))
    elif op in _ORDERING:
        yield from map(_switch, _gaps(build.apply(ops.SORT, args[-1]), only_last=op is ops.ARGMAX))
    elif op in (ops.EIGVALSH, ops.SVDVALS):
        yield from _of_spectrum(node)
    elif op in (ops.INV, ops.SOLVE, ops.LOGDET):
        yield Guard(Feature.POLE, build.apply(ops.DET, args[0]))
    elif op in (ops.MAXIMUM, ops.MINIMUM, ops.ABS) or (args and op.operand(0).jump is Jump.ORDER):
        yield _switch(*args)
    elif op is ops.NORM and args[0].shape == (1,):
        yield _switch(build.apply(ops.SUM, *args))
    elif op is ops.ATAN2:
        yield Guard(Feature.POLE, build.apply(ops.ADD, *[build.apply(ops.ABS, side) for side in args]))
    elif op in (ops.FLOOR, ops.REMAINDER):
        yield Guard(Feature.STAIRS, args[0] if op is ops.FLOOR else build.apply(ops.DIVIDE, *args))
    elif op is ops.DIVIDE:
        yield Guard(Feature.POLE, _base(args[1]))
    elif op is ops.POWER:
        yield from _of_power(*args)
    elif isinstance(op, Function) and op.domain == REALS:
        if op.turns is None or math.isinf(op.turns.period):  # a wave can't hide between samples
            yield Guard(Feature.BEND, args[0])
    elif isinstance(op, Function) and not op.domain.closed:
        yield Guard(Feature.POLE, _base(_switch(args[0], build.constant(op.domain.low)).value))
    elif op in (ops.INTEGRAL, ops.JOINT):
        parts = Integral.of(node)
        if parts.key is not ABSENT:
            yield _switch(parts.key, _threshold(node))
        for score in (parts.score, parts.body if node.attribute is Reduction.LOGMEANEXP else ABSENT):
            if not _is_inner_product(score):
                yield Guard(Feature.BEND, score)


def _threshold(integral: Node) -> Node:
    """Halfway between the K-th highest key and the next, so that a key passes it just when `top` changes its choice."""
    parts, one = Integral.of(integral), build.constant(1)
    pool = Integral(parts.token, parts.key, parts.horizon, parts.condition, key=parts.key)
    pools = [pool._replace(top=top) for top in (parts.top, build.apply(ops.ADD, parts.top, one))]
    if integral.op is ops.JOINT:
        least = [build.joint(Reduction.MIN, Joint.of(integral)._replace(parts=pool)) for pool in pools]
    else:
        least = [build.integral(Reduction.MIN, *pool) for pool in pools]
    return build.apply(ops.DIVIDE, build.apply(ops.ADD, *least), build.constant(2))


def _gaps(ordered: Node, only_last: bool = False) -> Iterator[Node]:
    """Between neighbours in a sorted vector, if it has any. Where two entries change places, a gap touches 0."""
    (size,) = known(ordered.shape)
    if count := min(size - 1, 1 if only_last else size):
        starts = map(build.constant, (size - count, size - count - 1))
        sides = [build.apply(ops.SLICE, ordered, start, shape=(count,), attribute=(0, 1)) for start in starts]
        yield build.apply(ops.SUBTRACT, *sides)


def _of_spectrum(values: Node) -> Iterator[Guard]:
    """Values may be equal all along, as those of outer(x, x) are. A floor keeps their rounding from being watched."""
    if values.op is ops.SVDVALS:  # the last has a kink at 0
        values = build.apply(ops.CONCAT, values, build.constant(0))
    floor = build.apply(ops.MULTIPLY, build.constant(_LEAST_GAP), build.apply(ops.NORM, values))
    for gaps in _gaps(values):
        yield _switch(build.apply(ops.MAXIMUM, build.apply(ops.ABS, gaps), floor))


def _of_power(base: Node, exponent: Node) -> Iterator[Guard]:
    number = number_of(exponent)
    if number is None or number < 0:
        yield Guard(Feature.POLE, _base(base))
        yield Guard(Feature.BEND, exponent)
    if number is None or number > _HIGH_POWER:  # near 1, b^p is exp(p (b - 1))
        excess = build.apply(ops.SUBTRACT, build.apply(ops.ABS, base), build.constant(1))
        yield Guard(Feature.BEND, build.apply(ops.MULTIPLY, exponent, excess))


def _switch(*sides: Node) -> Guard:
    """Where two sides are equal, or one is 0."""
    terms = [side for side in sides if number_of(side) != 0] or sides[:1]
    return Guard(Feature.SWITCH, terms[0] if len(terms) == 1 else build.apply(ops.SUBTRACT, *terms))


def _base(node: Node) -> Node:
    """A power is near 0 where its base is, and that is cheaper to compute."""
    while node.op is ops.SQRT or (node.op is ops.POWER and not node.args[1].free):
        node = node.args[0]
    return node


def _is_inner_product(score: Node) -> bool:
    """Attention's score has no peak for a query to pass through."""
    while score.op in (ops.MULTIPLY, ops.DIVIDE) and sum(bool(factor.depth) for factor in score.args) == 1:
        score = max(score.args, key=lambda factor: factor.depth)
    return score.op is ops.MATMUL and score.args[0].depth != score.args[1].depth
