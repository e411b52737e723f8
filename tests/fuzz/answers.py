"""Judges the cases that come with an allowance for each entry, the claims whose truth is known, and the refusals."""

import functools

import numpy as np

import dia
from fuzz.generate.facts import Answer
from fuzz.judge import (
    AGREED,
    FAULTED,
    ILL_CONDITIONED,
    ODE_ERROR,
    ROUNDINGS,
    SENSITIVE,
    SPREADS,
    USELESS,
    Disagreement,
    Runs,
    difference,
    reporting,
)
from fuzz.oracle import bounds, clouds

SAMPLED_PAIRS = 100_000  # of a query and a token, in a cloud too large to compare whole
TOLERANCE = {np.float64: 1e-8, np.float32: 1e-6}  # the default of an ode
FLOW_DISTURBANCES = 6


class AnswerTrial(Runs):
    def __init__(self, case, answer):
        super().__init__(case)
        self.answer = answer

    def run(self, way):
        try:
            return super().run(way)
        except Disagreement as failure:
            if failure.kind.startswith("refused") and self.answer.may_refuse:
                return FAULTED
            raise

    def verdict(self, way, found):
        answer = self.answer
        if isinstance(found, dia.RunError):
            if answer.may_stop or answer.may_refuse:
                return FAULTED
            raise Disagreement(way, "a fault too many", found)
        if found[answer.rows].shape != answer.points.shape:
            raise Disagreement(way, "shapes differ", f"{found[answer.rows].shape}, expected {answer.points.shape}")
        found = found[answer.rows]
        error = np.abs(found - answer.points)
        for attempt, allowed in enumerate(self.allowances()):
            if not (error > allowed).any():
                is_useful = (allowed <= USELESS[self.dtype] * np.abs(answer.points)).any() or not error.any()
                return ILL_CONDITIONED if not is_useful else SENSITIVE if attempt else AGREED
        raise difference(way, found, answer.points, allowed)

    def allowances(self):
        """Each is at least the one before, and costs more to find."""
        yield self.answer.allowed


class BoundTrial(AnswerTrial):
    """Judges a case by the oracle that bounds its errors."""

    def __init__(self, case):
        count = len(case.context.points)
        rows = np.arange(count + len(case.queries))
        if count**2 > SAMPLED_PAIRS:  # the last row has the longest causal sum
            rows = np.linspace(len(rows) - 1, 0, max(2, SAMPLED_PAIRS // count // 4)).astype(int)
        try:
            answer = Answer(*clouds.lift(case, rows), rows=rows)
        except bounds.Undecided:
            answer = None
        super().__init__(case, answer)

    def run(self, way):
        return super().run(way) if self.answer else ILL_CONDITIONED


class FlowTrial(AnswerTrial):
    """An entry may be off by a share of the way that it has come, and by what the flow makes of small errors."""

    def __init__(self, case, flow):
        self.flow, self.start = flow, case.context.points.astype(float)
        dtype = case.context.points.dtype.type
        end, self.way = flow.solve(self.start)
        allowed = ODE_ERROR[dtype] * self.way + ROUNDINGS * float(np.finfo(dtype).eps) * np.abs(end)
        super().__init__(case, Answer(end, allowed))
        self.disturbed = functools.cache(self._disturbed)

    def _disturbed(self, seed):
        """Each speed is off by the tolerance, and each entry that moves by its rounding."""
        rounding, speeding = np.random.default_rng(seed).uniform(-2, 2, (2, *self.start.shape))
        start = self.start * (1 + float(np.finfo(self.dtype).eps) * rounding * (self.way > 0))
        return self.flow.solve(start, 1 + TOLERANCE[self.dtype] * speeding)[0]

    def allowances(self):
        yield self.answer.allowed
        spread = 0
        for seed in range(FLOW_DISTURBANCES):
            spread = np.maximum(spread, np.abs(self.disturbed(seed) - self.answer.points))
            yield self.answer.allowed + SPREADS * spread


class ClaimTrial:
    def __init__(self, claim):
        self.case = claim

    def verdicts(self, ways):
        claim = self.case
        with reporting("assert"):
            (verdict,) = dia.loads(claim.text).check()
        if verdict.status == "undecided" and claim.is_true:
            raise Disagreement("assert", "a true claim is undecided", verdict)
        if verdict.holds != claim.is_true and (verdict.status == "proved" or not claim.may_pass_tests):
            raise Disagreement("assert", "a true claim fails" if claim.is_true else "a false claim holds", verdict)
        yield "assert", AGREED


class RefusalTrial:
    def __init__(self, refusal):
        self.case = refusal

    def verdicts(self, ways):
        with reporting("check"):
            try:
                found = dia.loads(self.case.text).main.push(1 + np.eye(self.case.width)).points
            except dia.CheckError as error:
                if self.case.word not in error.message + str(error).rpartition("│")[2]:  # the quoted source aside
                    raise
                found = None
        if found is not None:
            raise Disagreement("check", "one of two readings is taken", found)
        yield "check", AGREED
