"""From a claim to its verdict: a proof if there is one, and else trials."""

from __future__ import annotations

import attrs
import numpy as np

from dia.check import elaborate
from dia.check.recipes import Module
from dia.check.statements import Elaborator
from dia.check.values import Equality, Value
from dia.laws.claims import Claim, asserts_in
from dia.laws.comparisons import Outcome, applied
from dia.laws.examples import counterexample
from dia.laws.instances import unset_params
from dia.laws.normal import are_equal
from dia.laws.trials import Trials, is_on_maps, unwrapped
from dia.laws.verdict import Verdict
from dia_runtime.errors import CheckError


def verdicts(module: Module) -> list[Verdict]:
    return [
        attrs.evolve(judged(claim), text=statement.claim.span.excerpt(100), line=statement.span.line)
        for statement, claim in asserts_in(module)
    ]


def judged(claim: Claim) -> Verdict:
    """A conjunction has the verdict of its first part that fails; if none does, the status that all share."""
    found = []
    with elaborate.checking():
        for part in claim.parts():
            found.append(_judged(part))
            if not found[-1].holds:
                return found[-1]
    return found[0] if len({verdict.status for verdict in found}) == 1 else Verdict("tested", True)


def _judged(claim: Claim) -> Verdict:
    elaborator, value = claim.elaborated({}, {})
    equality, denied = unwrapped(value)
    if is_on_maps(equality) and _is_proved(claim, elaborator, equality):
        return Verdict("proved", not denied)
    failure = Trials(claim, elaborator, denied).failure()
    if failure is None:
        return Verdict("tested", not denied)
    # A side that has no value on any sample, or none at all, is no ground for `!=` either.
    is_sound = failure.outcome is Outcome.DIFFERENT or (failure.outcome is Outcome.ONE_FAULT and bool(failure.sample))
    return Verdict("refuted", denied and is_sound, counterexample(claim, failure))


def _is_proved(claim: Claim, elaborator: Elaborator, equality: Value) -> bool:
    assert isinstance(equality, Equality)
    try:
        (left, right), _ = applied(elaborator, (equality.left, equality.right), elaborator.solver.fresh("d"))
    except CheckError:
        return False
    if elaborator.guessed:
        return False
    params = [elaborator.inputs[key].node for key in unset_params(elaborator)]
    naturals = [param for param in params if not param.shape and _refuses(claim, param.attribute, -1)]
    return are_equal(elaborator, left, right, frozenset(naturals))


def _refuses(claim: Claim, key: str, value: float) -> bool:
    try:
        claim.elaborated({}, {key: np.array(value, float)})
    except CheckError:
        return True
    return False
