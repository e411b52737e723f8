"""The families of generated programs. A seed decides the family, and the program in it."""

import random

from fuzz import judge
from fuzz.answers import AnswerTrial, BoundTrial, ClaimTrial, FlowTrial, RefusalTrial
from fuzz.derivatives import DerivativeTrial
from fuzz.generate import cases, claims, derivatives, extremes, facts, flows, neighbours, noise, refusals
from fuzz.skipping import SkippingTrial
from fuzz.twins import twin_trial

# For each, its share of the programs, and what makes the trial of one.
FAMILIES = {
    "language": (39, lambda random: judge.affordable(cases.some_case(random))),
    "streams": (6, lambda random: judge.affordable(cases.some_case(random, is_causal=True))),
    "scales": (18, lambda random: BoundTrial(extremes.scales(random))),
    "many-tokens": (5, lambda random: BoundTrial(extremes.many_tokens(random))),
    "fixed-points": (3, lambda random: BoundTrial(extremes.fixed_point(random))),
    "underflow": (4, lambda random: BoundTrial(extremes.underflow(random))),
    "mixed-speeds": (3, lambda random: FlowTrial(*flows.mixed_speeds(random))),
    "pulses": (2, lambda random: FlowTrial(*flows.pulse(random))),
    "collisions": (1, lambda random: FlowTrial(*flows.collision(random))),
    "noise": (3, lambda random: twin_trial(*noise.noisy_case(random))),
    "ties": (3, lambda random: AnswerTrial(*facts.tie(random))),
    "time-stamps": (1, lambda random: AnswerTrial(*facts.time_stamps(random))),
    "outliers": (2, lambda random: AnswerTrial(*facts.outlier(random))),
    "derivatives": (6, lambda random: DerivativeTrial(derivatives.some_derivative(random))),
    "neighbours": (3, lambda random: SkippingTrial(neighbours.some_local(random))),
    "claims": (8, lambda random: ClaimTrial(claims.some_claim(random))),
    "refusals": (2, lambda random: RefusalTrial(refusals.some_refusal(random))),
}
FLOWS = ("mixed-speeds", "pulses", "collisions")


def family_of(seed, names):
    return random.Random(f"family {seed}").choices(names, [FAMILIES[name][0] for name in names])[0]


def trial_of(family, seed):
    """None if the oracle can't afford it."""
    return FAMILIES[family][1](random.Random(seed))
