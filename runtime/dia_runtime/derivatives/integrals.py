"""The derivative of an integral, described once for both directions: it is a sum of further integrals.

With the shares pⱼ ∝ exp(ℓⱼ), where ℓ is the logarithm of the token's weight, of `weighted` and of exp(`softmax`):

    I = mean(b)          dI = mean(db + (b − I) · dℓ)
    I = logmeanexp(b)    dI = mean(db + dℓ softmax b) − mean(dℓ)
    I = max(b)           dI = mean(db top 1 by b)
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce

import attrs

from dia_runtime.derivatives.cotangents import ALWAYS
from dia_runtime.derivatives.terms import ONE, ZERO, Like, Term, term, xp
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Joint, Node, Reduction, carrier_of, make
from dia_runtime.ir.pullbacks import NoDerivative
from dia_runtime.ir.size import entries
from dia_runtime.ir.weights import as_softmax, may_have_a_pole


@attrs.frozen
class Average:
    """The average, under these clauses, of the sum of each coefficient times its operand's change.

    Its `parts` have no body. If it is `choosing` tokens, that names what chooses. In a joint integral, other tokens
    come `before` that of the parts, each with its horizon.
    """

    parts: Integral
    slopes: tuple[tuple[Term, Node], ...]
    choosing: str | None = None
    reduction: Reduction = Reduction.MEAN
    before: tuple[tuple[Node, Node], ...] = ()

    def of(self, body: Like, otherwise: Node = ZERO) -> Term:
        parts = self.parts._replace(body=term(body).node)
        if parts.is_plain and parts.token not in parts.body.free:
            return Term(parts.body)
        if parts.otherwise is not ABSENT:
            parts = parts._replace(otherwise=otherwise)
        if parts.order is not ABSENT:
            parts = parts._replace(order=build.filled(parts.order, parts.body.shape))
        if self.before:
            tokens, horizons = zip(*self.before, (parts.token, parts.horizon), strict=True)
            return Term(build.joint(self.reduction, Joint(tokens, horizons, parts._replace(horizon=ABSENT))))
        return Term(build.integral(self.reduction, *parts))

    def density(self) -> tuple[Term, Term]:
        """Whether a token counts, and then its share divided by its weight."""
        if self.choosing is not None:
            raise NoDerivative(self.choosing)
        parts, conditions, density = self.parts, [ALWAYS], term(1)
        if parts.horizon is not ABSENT:
            conditions.append(Term(build.position(parts.token)) <= parts.horizon)
        if parts.condition is not ABSENT:
            conditions.append(Term(parts.condition))
        if parts.weight is not ABSENT:
            density = Term(parts.weight)
            conditions.append(xp.not_equal(density, 0))
        passes = reduce(xp.both, conditions)
        density = density / even(parts.token).of(xp.select(passes, density, 0))
        if parts.score is ABSENT:
            return passes, density
        untilted = parts._replace(body=parts.score, score=ABSENT, otherwise=ABSENT)
        excess = Term(parts.score) - build.integral(Reduction.LOGMEANEXP, *untilted)
        if may_have_a_pole(parts.score):
            passes = xp.both(passes, xp.not_equal(parts.score, -math.inf))
        return passes, density * xp.exp(excess)


def even(token: Node) -> Average:
    return Average(Integral(token, ABSENT), ())


def log_weight(token: Node) -> Node:
    """Stands for the logarithm of the token's weight, of which only the changes are ever needed."""
    return make(ops.AT, (carrier_of(token), token))


def averages(node: Node, level: int | None = None) -> list[Average]:
    """Those that add up to the integral's change where some token counts. A `level` is one for their token."""
    if node.op is ops.JOINT:
        joint = Joint.of(node)
        parts = joint.parts._replace(horizon=joint.horizons[-1])
        before = tuple(zip(joint.tokens, joint.horizons, strict=True))[:-1]
    else:
        parts, before = Integral.of(node), ()
    token = parts.token if level is None else build.token(carrier_of(node), level)
    parts = Integral(*[build.substitute(part, {parts.token: token}) for part in parts])
    body = parts.body
    body = build.apply(ops.OUTER, *body.args) if body.op is ops.OUTER else body  # one that is factored is never made
    parts = as_softmax(parts)._replace(body=ABSENT)  # a weight exp(S) may underflow, and still count
    if node.attribute not in (Reduction.MEAN, Reduction.LOGMEANEXP):
        return [attrs.evolve(each, before=before) for each in _chosen(node, parts, Term(body))]

    def average(parts: Integral, of_body: Term | None, of_share: Term) -> Average:
        slopes = [(of_body, body)] if of_body else []
        slopes += [(of_share, log_weight(each)) for each in (*[x for x, _ in before], token)]
        slopes += [(of_share, parts.score)] * (parts.score is not ABSENT)
        slopes += [(of_share / parts.weight, parts.weight)] if parts.weight is not ABSENT else []
        return Average(parts, tuple(slopes), "top" if parts.key is not ABSENT else None, before=before)

    if node.attribute is Reduction.MEAN:
        return [average(parts, term(1), Term(body) - node)]
    if body.shape:  # each entry has its own tilt, so that can't be a clause
        ratio = xp.exp(Term(body) - node)
        return [average(parts, ratio, ratio - 1)]
    tilted = parts._replace(score=body if parts.score is ABSENT else (Term(parts.score) + body).node)
    return [average(tilted, None, term(1)), average(parts, None, term(-1))]


def _chosen(node: Node, parts: Integral, body: Term) -> Iterator[Average]:
    """Each entry changes as that of the token which gives it. Equal tokens share by their weights."""
    name, count = str(node.attribute), entries(body.shape)
    if not isinstance(count, int):  # such a graph never runs, so no rounding can spoil the comparison
        is_chosen = xp.select(xp.equal(body, node), 1, 0)
        yield Average(parts, ((is_chosen / Average(parts, ()).of(is_chosen), body.node),), name)
        return
    for k in range(count):
        unit = xp.reshape(xp.select(xp.equal(xp.arange(count), k), 1, 0), body.shape)
        entry, order = (_entry(x, k) for x in (body, body if parts.order is ABSENT else Term(parts.order)))
        slopes = ((unit, entry.node),)
        if node.attribute is Reduction.QUANTILE or parts.key is not ABSENT:
            fraction = {Reduction.MAX: ONE, Reduction.MIN: ZERO}.get(node.attribute, parts.fraction)
            yield Average(parts._replace(fraction=fraction, order=order.node), slopes, name, Reduction.QUANTILE)
            continue
        conditions = [Term(parts.condition)] * (parts.condition is not ABSENT)
        conditions += [
            xp.not_equal(x, end) for x, end in ((parts.weight, 0), (parts.score, -math.inf)) if x is not ABSENT
        ]
        condition = reduce(xp.both, conditions).node if conditions else ABSENT
        key = entry if node.attribute is Reduction.MAX else -entry
        yield Average(
            parts._replace(condition=condition, weight=ABSENT, score=ABSENT, top=ONE, key=key.node), slopes, name
        )


def _entry(array: Term, k: int) -> Term:
    return xp.index(xp.reshape(array, (entries(array.shape),)), k, attribute=0) if array.shape else array


def is_empty(node: Node) -> Term:
    """Whether the integral takes its `else`."""
    parts = Integral.of(node)._replace(body=ZERO, fraction=ABSENT, order=ABSENT, otherwise=ONE)
    return Term(build.integral(Reduction.MEAN, *parts)) > 0.5
