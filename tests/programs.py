"""Valid dia source in bulk: the project's own files, and the fuzzer's programs."""

import random

from fuzz.generate import cases, claims, derivatives, extremes, flows, noise
from places import ROOT

OWN_FILES = [*sorted((ROOT / "examples").rglob("*.dia")), ROOT / "dsl/dia/prelude.dia"]

_WRITERS = (
    cases.some_case,
    claims.some_claim,
    cases.some_case,
    derivatives.some_derivative,
    cases.some_case,
    extremes.scales,
    lambda random: noise.noisy_case(random)[0],
    lambda random: flows.pulse(random)[0],
)


def generated(seed):
    return _WRITERS[seed % len(_WRITERS)](random.Random(seed)).text
