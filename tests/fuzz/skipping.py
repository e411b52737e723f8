"""Holds a kernel that skips pairs to one that visits them all, which the other families hold to the oracles."""

import numpy as np

import dia
from fuzz.judge import AGREED, FAULTED, Disagreement, Runs, difference

ROUNDINGS = 256  # the two take their exponentials beside other maxima, and those of up to 40 still count


class SkippingTrial:
    def __init__(self, cases):
        self.cases, self.case = cases, cases[0]

    def verdicts(self, ways):
        for case in self.cases:
            self.case, runs = case, Runs(case)
            dense, found = (runs.outcome(way, runs.state) for way in ("native", "skipping"))
            yield "skipping", self.verdict(found, dense, runs.state.context.weights == 0)

    def verdict(self, found, dense, is_padding):
        if isinstance(dense, dia.RunError):
            if not isinstance(found, dia.RunError):
                raise Disagreement("skipping", "a fault is missed", dense)
            return FAULTED
        if isinstance(found, dia.RunError):
            raise Disagreement("skipping", "a fault is made up", found)
        found, dense = (np.delete(rows, np.flatnonzero(is_padding), 0) for rows in (found, dense))
        limits, sizes = np.finfo(dense.dtype), np.tile(np.abs(np.split(dense, 2, axis=1)[1]), 2)
        allowed = ROUNDINGS * (limits.eps * sizes + limits.tiny)
        if (np.abs(found - dense) > allowed).any():
            raise difference("skipping", found, dense, allowed)
        return AGREED
