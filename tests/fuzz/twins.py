"""Judges a program with noise by its twin, which has the draws as params."""

import contextlib
import functools

import dia
from fuzz.judge import BUDGET, Trial
from fuzz.oracle.rounding import TooCostly


class TwinTrial(Trial):
    """The oracle runs the twin, and dia the case."""

    def __init__(self, case, twin, seed):
        self.noisy, self.seed = case, seed
        super().__init__(twin, 4 * BUDGET)

    @functools.cached_property
    def main(self):
        return dia.loads(self.noisy.text, **self.noisy.values).main.using(noise_seed=self.seed)


def twin_trial(case, twin, seed):
    with contextlib.suppress(TooCostly):
        return TwinTrial(case, twin, seed)
    return None
