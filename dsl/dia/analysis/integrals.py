"""Bounds on integrals. The two runs' tokens are paired by an optimal plan, so the mean of their gaps is W₁."""

from __future__ import annotations

import math

import numpy as np

from dia.analysis import bounds
from dia.analysis.bounds import MEAN, TRANSPORT, Bound, Slopes, added, handed, opaque, scaled, summed, times
from dia.analysis.entrywise import Quantity, entrywise
from dia.analysis.operations import Known
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, CONTEXT, Integral, Node, Reduction, bound, carrier_of


def integral(node: Node, known: Known) -> Bound:
    parts = Integral.of(node)
    token, body = parts.token, known[parts.body].bound
    masks, score = _masks(parts, known), _score(parts, known)
    if node.attribute is Reduction.COUNT:
        return _count(token, [*masks, *[score] * (score.low == -math.inf)], known)
    if node.attribute is Reduction.LIST:
        return bounds.unknown(node.shape, [part.handed(token, MEAN) for part in (body, score, *masks)])
    if node.attribute is Reduction.QUANTILE:  # it jumps as the shares or the fraction move
        masks += [part for part in (score, known[parts.fraction].bound, known[parts.order].bound) if part.terms]
    if node.attribute is Reduction.MEAN and not masks and not score.terms and parts.otherwise is ABSENT:
        return body.handed(token, MEAN)

    # What doesn't vary over the token comes out of the body, and drops out of the score.
    varying, rest = body.split(token)
    tilt, _ = score.split(token)
    oscillation = math.inf if masks else min(tilt.high - tilt.low, score.high - score.low)
    root = math.sqrt(bounds.count(node.shape))
    if node.attribute is Reduction.MEAN:
        radius = varying.radius
        slopes = summed(
            (1, _averaged(varying.slopes, token, oscillation)),
            (radius, _averaged(tilt.slopes, token, oscillation + math.log(2))),
        )
    else:
        radius = times(root, varying.largest)
        if node.attribute is Reduction.LOGMEANEXP:
            oscillation += varying.high - varying.low
            slopes = summed((root, _averaged(summed((1, varying.slopes), (2, tilt.slopes)), token, oscillation)))
        else:  # a token of any weight, however small, may be the largest, or the median
            slopes = summed((root, _averaged(varying.slopes, token, math.inf)))
    if score.low == -math.inf and (
        node.attribute not in (Reduction.MEAN, Reduction.LOGMEANEXP) or parts.otherwise is not ABSENT
    ):
        masks.append(score)  # a token may cease to count
    slopes = summed((1, slopes), *[(math.inf, handed(mask.slopes, token, MEAN)) for mask in masks])
    owners = [owner for part in (varying, tilt, *masks) for owner in part.owners if owner is not token]
    result = added(opaque(node.shape, [], radius, slopes, *owners).within(varying.low, varying.high), rest)
    result = result.within(body.low, body.high, body.radius if node.attribute is Reduction.MEAN else math.inf)
    if parts.otherwise is ABSENT or not masks:
        return result
    otherwise = bounds.filled(known[parts.otherwise].bound, node.shape)
    return bounds.either(result, otherwise, [mask.handed(token, MEAN) for mask in masks])


def _count(token: Node, masks: list[Bound], known: Known) -> Bound:
    """Splitting a token changes it, and W₁ doesn't see that."""
    masks = [*masks, position(token, known[token].bound)]
    return bounds.unknown((), [mask.handed(token, MEAN) for mask in masks]).within(0, math.inf)


def joint(node: Node, known: Known) -> Bound:
    """Only its size is bounded: it looks at tokens one by one, or at their order."""
    variables, parts = bound(node), Integral.of(node)
    sources = [known[part].bound for part in node.args] + [position(token, known[token].bound) for token in variables]
    for token in variables:
        sources = [source.handed(token, MEAN) for source in sources]
    result = bounds.unknown(node.shape, sources)
    if node.attribute is Reduction.COUNT:
        return result.within(0, math.inf)
    values = [known[part].bound for part in (parts.body, parts.otherwise) if part is not ABSENT]
    return result.within(min(value.low for value in values), max(value.high for value in values))


def position(token: Node, carrier: Bound) -> Bound:
    """W₁ doesn't see positions, so two paired tokens of the context may have any two."""
    slopes = {TRANSPORT: math.inf} if carrier_of(token) is CONTEXT else bounds.unknown((), [carrier]).slopes
    return opaque((), [carrier], math.inf, slopes, token)


def _masks(parts: Integral, known: Known) -> list[Bound]:
    """All that decides which tokens count."""
    carrier = known[parts.token].bound
    masks = [carrier] if carrier.terms else []  # a cloud whose weights vary
    if parts.horizon is not ABSENT:
        masks += [known[parts.horizon].bound, position(parts.token, carrier)]
    if parts.condition is not ABSENT and known[parts.condition].bound.low < 1:
        masks.append(known[parts.condition].bound)
    if parts.key is not ABSENT:  # like a position, how a mass is split into tokens is hidden from W₁
        masks += [known[parts.key].bound, known[parts.top].bound, position(parts.token, carrier)]
    return masks


def _averaged(slopes: Slopes, token: Node, oscillation: float) -> Slopes:
    """Under shares that are at most e^oscillation times the weights."""
    boost = float(np.exp(oscillation))
    boosted = {gap: times(boost, slope) if gap.owner is token else slope for gap, slope in slopes.items()}
    return handed(boosted, token, MEAN)


def _score(parts: Integral, known: Known) -> Bound:
    """The softmax clause plus the logarithm of the weighted one."""
    score = Bound((), {}) if parts.score is ABSENT else known[parts.score].bound
    factors = [] if parts.weight is ABSENT else [(1, parts.weight)]
    while factors:
        sign, factor = factors.pop()
        if factor.op in (ops.MULTIPLY, ops.DIVIDE) and all(known[part].bound.low >= 0 for part in factor.args):
            factors += [(sign, factor.args[0]), (sign if factor.op is ops.MULTIPLY else -sign, factor.args[1])]
        else:
            logarithm: Quantity = (
                known[factor.args[0]] if factor.op is ops.EXP else entrywise(ops.LOG, (), known[factor])
            )
            score = added(score, scaled(sign, logarithm.bound))
    return score
