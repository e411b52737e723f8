"""From a claim to its verdict: a proof if there is one, and else trials."""

from __future__ import annotations

import attrs

from dia.check import elaborate
from dia.check.recipes import Module
from dia.check.statements import Elaborator
from dia.check.values import Equality, Value
from dia.laws.claims import Claim, asserts_in
from dia.laws.comparisons import Outcome, applied
from dia.laws.examples import counterexample
from dia.laws.normal import are_equal
from dia.laws.rounds import is_on_maps
from dia.laws.trials import Trials, unwrapped
from dia.laws.verdict import Verdict
from dia_runtime.errors import CheckError, Span
from dia_runtime.ir import build


def verdicts(module: Module) -> list[Verdict]:
    found, line, end = [], 0, None
    for statement, claim in asserts_in(module):
        span = statement.span
        if end is None or end.source is not span.source:
            line, end = 1, Span(span.source, 0, 0)
        # Counting from the top for each assert would take quadratic time.
        line, end = line + span.source.text.count("\n", end.start, span.start), span
        found.append(attrs.evolve(judged(claim), text=statement.claim.span.excerpt(100), line=line))
    return found


def judged(claim: Claim) -> Verdict:
    """A conjunction has the verdict of its first part that fails; if none does, the status that all share."""
    found = []
    with elaborate.checking():
        for part in claim.parts():
            try:
                with build.exactly():
                    found.append(_judged(part))
            except CheckError:  # `1 / 3 < 1 or v[9] > 0` passes the checker only where 1 / 3 is folded
                found.append(_judged(part))
            if not found[-1].holds:
                return found[-1]
    verdict = found[0] if len({verdict.status for verdict in found}) == 1 else Verdict("tested", True)
    return attrs.evolve(verdict, unreached=min((part.unreached for part in found if part.unreached), default=None))


def _judged(claim: Claim) -> Verdict:
    elaborator, value = claim.elaborated({}, {})
    equality, denied = unwrapped(value)
    if is_on_maps(equality) and _is_proved(elaborator, equality):
        return Verdict("proved", not denied)
    trials = Trials(claim, elaborator, denied)
    failure = trials.failure()
    if failure is None and trials.untried_bounds:
        return Verdict("undecided", False, unreached=min(trials.untried_bounds))
    if failure is None:
        return Verdict("tested", not denied, unreached=min(trials.unreached, default=None))
    # A side that has no value on any sample, or none at all, is no ground for `!=` either.
    is_sound = failure.outcome is Outcome.DIFFERENT or (failure.outcome is Outcome.ONE_FAULT and bool(failure.sample))
    return Verdict("refuted", denied and is_sound, counterexample(claim, failure))


def _is_proved(elaborator: Elaborator, equality: Value) -> bool:
    assert isinstance(equality, Equality)
    try:
        (left, right), _ = applied(elaborator, (equality.left, equality.right), elaborator.solver.fresh("d"))
    except CheckError:
        return False
    return are_equal(elaborator, left, right)
