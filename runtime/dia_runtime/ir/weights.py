"""`weighted exp(S)` is `softmax S`, which leaves no token out because its weight underflows."""

from __future__ import annotations

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Node, number_of
from dia_runtime.ir.plan import product_of
from dia_runtime.ir.traits import Function
from dia_runtime.ir.walk import ordered

STACKED = "stacked"  # the attribute of a sum of the scores of several softmax, such as a cloud's and its integral's
_DEPTH = 6  # of a product that is taken apart, so that this costs the same on any graph
_ZERO, _ONE = build.constant(0), build.constant(1)


def as_softmax(parts: Integral) -> Integral:
    """With the exponential factors of the weight in the score."""
    if parts.weight is ABSENT or not (split := _as_exponential(parts.weight, _DEPTH)):
        return parts
    score = split[1] if parts.score is ABSENT else build.apply(ops.ADD, parts.score, split[1])
    return parts._replace(weight=ABSENT if split[0] is _ONE else split[0], score=score)


def _as_exponential(weight: Node, depth: int) -> tuple[Node, Node] | None:
    """W and S with weight = W · exp(S), if it has an exponential for a factor."""
    if weight.op is ops.EXP:
        return _ONE, weight.args[0]
    if weight.op is ops.SELECT and depth:  # a branch that is 0 has any exponent
        sides = [_as_exponential(side, depth - 1) for side in weight.args[1:]]
        pairs = [split or (side, _ZERO) for split, side in zip(sides, weight.args[1:], strict=True)]
        rest, exponent = (build.apply(ops.SELECT, weight.args[0], *both) for both in zip(*pairs, strict=True))
        return (rest, exponent) if any(sides) else None
    if weight.op is ops.POWER and weight.args[0].op is ops.EXP:
        return _ONE, build.apply(ops.MULTIPLY, weight.args[0].args[0], weight.args[1])
    if weight.op not in (ops.MULTIPLY, ops.DIVIDE) or not depth:
        return None
    left, right = (_as_exponential(side, depth - 1) for side in weight.args)
    if left is None and right is None:
        return None
    (a, s), (b, t) = left or (weight.args[0], _ZERO), right or (weight.args[1], _ZERO)
    rest = a if b is _ONE else b if a is _ONE and weight.op is ops.MULTIPLY else build.rebuild(weight, [a, b])
    return rest, s if t is _ZERO else build.apply(ops.ADD if weight.op is ops.MULTIPLY else ops.SUBTRACT, s, t)


def may_have_a_pole(term: Node) -> bool:
    """Whether it can be infinite without an overflow."""
    core, _, divisors, _ = product_of(term, lambda node: not node.depth, lambda node: bool(node.depth))
    for node in ordered([core], lambda node: () if node.op.variable or node.op is ops.PARAM else node.args):
        exponent = number_of(node.args[1]) if node.op is ops.POWER else None
        is_quotient = node.op is ops.DIVIDE and bool(node.args[1].free or not node.free)
        is_negative_power = node.op is ops.POWER and (exponent is None or exponent < 0)
        if is_quotient or is_negative_power or (isinstance(node.op, Function) and node.op.has_poles):
            return True
    return any(number_of(divisor) == 0 for divisor in divisors)
