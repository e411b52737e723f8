"""An integral on tensors. What doesn't count is taken out before any arithmetic, so it reaches no gradient."""

from __future__ import annotations

import math

import attrs
import torch
from torch import Tensor

from dia_runtime.backends.numpy.integrals import Clauses, counting, weighted_sum
from dia_runtime.backends.torch.gradients import is_finite, kept, magnitude, spread
from dia_runtime.backends.torch.modes import is_differentiated, may_look, surely
from dia_runtime.backends.torch.namespace import Torch
from dia_runtime.ir.node import Reduction

_LONG = 4096


def integrate(xp: Torch, reduction: Reduction, clauses: Clauses, kernel: Tensor | None = None) -> Tensor:
    """A mean's body is multiplied by `kernel`, a number for each pair; both must then be tame."""
    body, axis = clauses.body, clauses.weights.ndim - 1
    counts, faulty = counting(_deciding(clauses))
    usable = counts & ~faulty
    if reduction is Reduction.MAX:
        result = xp.amax(kept(usable, body, -math.inf), axis)
    elif reduction is Reduction.MIN:
        result = xp.amin(kept(usable, body, math.inf), axis)
    elif reduction is Reduction.LOGMEANEXP:
        terms = kept(usable, body + spread(_logits(clauses, usable).log_softmax(-1), body), -math.inf)
        result = _logsumexp(terms, axis)
    else:
        shares = _logits(clauses, usable).softmax(-1)
        if not may_look() or shares.shape[-1] > _LONG:  # its own sum of so many is less exact
            shares = shares / shares.sum(-1, keepdim=True)
        result = _mean(xp, shares if kernel is None else shares * kernel, clauses, usable)
    return finished(result, counts.any(-1), ~faulty.any(-1), clauses)


def finished(result: Tensor, occupied: Tensor, sound: Tensor, clauses: Clauses) -> Tensor:
    """With the value after `else` for the queries where no token counts, and NaN for those with a faulty clause."""
    result = kept(occupied, result, math.nan if clauses.otherwise is None else clauses.otherwise)
    return kept(sound, result, math.nan)


def is_tame(value: Tensor) -> bool:
    """Whether its products with a gradient are known to stay finite, so that a share of 0 silences it."""
    return may_look() and magnitude(value) < math.sqrt(torch.finfo(value.dtype).max)


def log_masses(clauses: Clauses, usable: Tensor) -> Tensor:
    """log(w · W) up to a constant, in the body's dtype; anything finite for a token that isn't usable."""
    weights = kept(clauses.weights > 0, clauses.weights, 1.0).log()
    largest = kept(clauses.weights > 0, weights.detach(), -1000.0).amax(-1, keepdim=True)
    masses = kept(clauses.weights > 0, weights - largest).to(clauses.body.dtype)
    if clauses.log_weights is not None:
        heaviest = kept(usable, clauses.log_weights.detach(), -math.inf).amax(-1, keepdim=True)
        masses = masses + kept(usable, clauses.log_weights - heaviest).to(masses.dtype)
    if clauses.weight is not None:
        masses = masses + kept(usable, clauses.weight, 1.0).log().to(masses.dtype)
    return masses


def _deciding(clauses: Clauses) -> Clauses:
    """Without the clauses that neither exclude a token nor hold a fault: masks over pairs are slow to make."""
    if clauses.score is not None and is_finite(clauses.score):
        clauses = attrs.evolve(clauses, score=None)
    if clauses.weight is not None and is_finite(clauses.weight) and clauses.weight.detach().min() > 0:
        clauses = attrs.evolve(clauses, weight=None)
    return clauses


def _logits(clauses: Clauses, usable: Tensor) -> Tensor:
    """The logarithms of the shares up to a constant: −∞ for a token that isn't usable, or all 0 if none is."""
    logits, score = log_masses(clauses, usable), clauses.score
    if score is not None:
        # It is shifted first, or a huge score would swallow the weight.
        if clauses.weight is not None or not surely(logits == 0):
            score = score - kept(usable, score.detach(), -math.inf).amax(-1, keepdim=True)
        logits = logits + score
    if surely(usable):
        return logits
    occupied = usable.any(-1, keepdim=True)
    return torch.where(usable, logits, logits.new_zeros(occupied.shape).masked_fill(occupied, -math.inf))


def _mean(xp: Torch, shares: Tensor, clauses: Clauses, usable: Tensor) -> Tensor:
    body = clauses.body
    for mask in clauses.weights > 0, usable:  # the first leaves a body that is the token's alone as small as it is
        if is_tame(body):
            break
        body = kept(mask, body)
    result: Tensor = weighted_sum(xp, shares, body)
    if is_finite(result) or not is_differentiated(result):
        return result
    return torch.where(result.isfinite(), weighted_sum(xp, shares, kept(body.isfinite(), body)), result.detach())


def _logsumexp(terms: Tensor, axis: int) -> Tensor:
    result = terms.logsumexp(axis)
    if is_finite(result) or not is_differentiated(result):
        return result
    sound = result.isfinite()
    return torch.where(sound, kept(sound.unsqueeze(axis), terms).logsumexp(axis), result.detach())
