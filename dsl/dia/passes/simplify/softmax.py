"""mean(exp(s)·v) / mean(exp(s)·u) = mean(v softmax s) / mean(u softmax s), which never overflows.

Both sides are multiples of Z = mean(exp(s)), so each is divided by it. Z may be wherever a factor can be: behind a
matrix, in a sum whose terms all have it, or as a divisor inside the integral, as in mean(exp(s) / Z * y).
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction, carrier_of
from dia_runtime.ir.traits import Linearity

_DEPTH = 6  # how far below a quotient an integral is looked for, so that the rule costs the same on any graph
_ONE = build.constant(1)


class _Tilt(NamedTuple):
    """Z: the clauses of an integral, with a product of exponentials for its body."""

    parts: Integral
    exponentials: tuple[Node, ...]


def as_softmax(node: Node) -> Node:
    if node.op is ops.DIVIDE:
        return _quotient(*node.args) or node
    if node.op is ops.MULTIPLY:
        for factor, other in (node.args, node.args[::-1]):
            if other.op is ops.DIVIDE and (quotient := _quotient(factor, other.args[1])):
                return build.apply(ops.MULTIPLY, other.args[0], quotient)
    if _is_mean(node):
        parts = Integral.of(node)
        token, body = parts.token, parts.body
        for part, divisor in _divisors(body, _DEPTH):
            rest = None if token in divisor.free else _replaced(body, part, part.args[0], _DEPTH)
            if rest and (quotient := _quotient(build.rebuild(node, parts._replace(body=rest)), divisor)):
                return quotient
    return node


def _quotient(above: Node, below: Node) -> Node | None:
    for integral in filter(_is_mean, _factors(below, _DEPTH)):
        parts = Integral.of(integral)
        exponentials = [factor for factor in _factors(parts.body, _DEPTH) if _is_exponential(factor, parts.token)]
        tilt = _Tilt(parts, tuple(exponentials))
        if exponentials and (top := _reduced(above, tilt, _DEPTH)) and (bottom := _reduced(below, tilt, _DEPTH)):
            # The mean of 1 is 1, or a fault that the top has too.
            return (
                top if _is_mean(bottom) and Integral.of(bottom).body is _ONE else build.apply(ops.DIVIDE, top, bottom)
            )
    return None


def _is_mean(node: Node) -> bool:
    return node.op is ops.INTEGRAL and node.attribute is Reduction.MEAN and Integral.of(node).otherwise is ABSENT


def _is_exponential(node: Node, token: Node) -> bool:
    return node.op is ops.EXP and not node.shape and token in node.free


def _linear_places(node: Node) -> tuple[int, ...]:
    """The arguments that the node is proportional to, each by itself."""
    return tuple(k for k in range(len(node.args)) if node.op.operand(k).linearity is Linearity.ALONE)


def _factors(node: Node, depth: int) -> Iterator[Node]:
    yield node
    for place in _linear_places(node) if depth else ():
        yield from _factors(node.args[place], depth - 1)


def _divisors(body: Node, depth: int) -> Iterator[tuple[Node, Node]]:
    quotients = (factor for factor in _factors(body, depth) if factor.op is ops.DIVIDE)
    return ((quotient, quotient.args[1]) for quotient in quotients if not quotient.args[1].shape)


def _with(node: Node, place: int, argument: Node) -> Node:
    if node.op is ops.MULTIPLY and argument is _ONE:
        return node.args[1 - place]
    return build.rebuild(node, [*node.args[:place], argument, *node.args[place + 1 :]])


def _replaced(node: Node, factor: Node, other: Node, depth: int) -> Node | None:
    """The node with one factor replaced, once in each of its terms."""
    if node is factor:
        return other
    if depth and node.op in (ops.ADD, ops.SUBTRACT):
        left, right = (_replaced(side, factor, other, depth - 1) for side in node.args)
        return build.rebuild(node, [left, right]) if left and right else None
    for place in _linear_places(node) if depth else ():
        if argument := _replaced(node.args[place], factor, other, depth - 1):
            return _with(node, place, argument)
    return None


def _reduced(node: Node, tilt: _Tilt, depth: int) -> Node | None:
    """The node divided by Z, if it is a multiple."""
    if _is_mean(node):
        return _tilted(Integral.of(node), tilt)
    if depth and node.op in (ops.ADD, ops.SUBTRACT):
        left, right = (_reduced(side, tilt, depth - 1) for side in node.args)
        return build.rebuild(node, [left, right]) if left and right else None
    for place in _linear_places(node) if depth else ():
        if argument := _reduced(node.args[place], tilt, depth - 1):
            return _with(node, place, argument)
    return None


def _tilted(parts: Integral, tilt: _Tilt) -> Node | None:
    token, other = parts.token, tilt.parts.token
    if carrier_of(token) is not carrier_of(other):
        return None
    clauses, exponentials = tilt.parts.clauses, tilt.exponentials
    if token is not other:
        if any(token in node.free for node in (*clauses, *exponentials)):
            return None
        clauses, exponentials = (
            tuple(build.substitute(x, {other: token}) for x in xs) for xs in (clauses, exponentials)
        )
    if clauses != parts.clauses:
        return None
    body: Node | None = parts.body
    for exponential in exponentials:
        body = body and _replaced(body, exponential, _ONE, _DEPTH)
    if body is None:
        return None
    scores = [exponential.args[0] for exponential in exponentials] + [parts.score] * (parts.score is not ABSENT)
    score = functools.reduce(functools.partial(build.apply, ops.ADD), scores)
    return build.integral(Reduction.MEAN, *parts._replace(body=body, score=score))
