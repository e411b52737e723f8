"""Flows on which a solver goes wrong: brief events, entries of very different speeds, and tokens of zero weight.

Each function gives a case and the same flow for `oracle/flows.py`. The formulas read the same in dia and in Python.
"""

import attrs
import numpy as np

from fuzz.generate.cases import Tokens
from fuzz.generate.extremes import begin, case_of
from fuzz.generate.place import listed
from fuzz.oracle.flows import Flow

# The velocities of the coordinates a and b, in the unit u; m is the mean of a. Each runs for a time of about 1 to 30.
LAWS = [
    ["{u}"],
    ["-{a}"],
    ["{m} - {a}"],
    ["-{u} * tanh({a} / {u})"],
    ["{u} * sin(({m} - {a}) / {u})"],
    ["{u} - {a}"],
    ["{b}", "-{u} * sin({a} / {u})"],
    ["-{b}", "{a}"],
    ["{b}", "{m} - {a} - 0.2 * {b}"],
]
LOGISTIC = ["{a} * (1 - {a} / {u})"]  # from a tiny start, which it takes a long time to leave
REPELLING = ["{a} - {u}"]  # from its fixed point
# The strength of a force at the distance r, in units of its reach; and the ways to write that it ends there.
PROFILES = ["(1 - r)**2", "(1 - r)", "(1 - r * r)**3", "(1 + cos(pi * r))"]
CUTS = [
    "if r < 1 then {f} else 0",
    "if r >= 1 then 0 else {f}",
    "if dot(z, z) < 1 then {f} else 0",
    "let r = min(r, 1) in {f}",
]
PULSES = ["if {a} < t < {b} then {g} else {h}", "if t >= {a} and t <= {b} then {g} else {h}"]
PULSES += ["if abs(t - ({a} + {b}) / 2) < ({b} - {a}) / 2 then {g} else {h}", "if t < {a} or t > {b} then {h} else {g}"]
FUNCTIONS = {"sin": np.sin, "cos": np.cos, "tanh": np.tanh, "pi": np.pi}


def some_weights(place, draws, count):
    weights = draws.random(count) + 0.2
    if count > 1 and place.chance(0.35):
        weights[draws.integers(count)] = 0
    return weights


def some_velocity(place, draws, count, dtype, duration, is_mixed):
    """Laws side by side. Gives the text, the same as a function, the tokens, and each entry's scale."""
    formulas, columns, units = [], [], []
    most = (30 if dtype is np.float64 else 12) * is_mixed
    for _ in range(place.one(1, 2, 2, 3)):
        law, first = place.one(*LAWS, *[LOGISTIC, LOGISTIC, REPELLING] * is_mixed), len(formulas)
        unit = float(dtype(10 ** draws.uniform(-most, most))) if place.chance(0.7) else 1.0
        names = {"a": f"x[{first}]", "b": f"x[{first + 1}]", "m": f"mean(μ)[{first}]", "u": unit}
        formulas += [formula.format(**names) for formula in law]
        sizes = unit * 10.0 ** -(draws.uniform(0, most / 2, count) * (draws.random(count) < 0.3))
        if law is LOGISTIC:
            sizes = unit * np.where(draws.random(count) < 0.5, np.exp(-duration), 1)
        elif law is REPELLING:
            sizes = np.full(count, unit)
        columns += [sizes * (draws.uniform(-1, 1, count) if law in LAWS else 1) for _ in law]
        units += [sizes] * len(law)
    tokens = Tokens(np.transpose(columns).astype(dtype), some_weights(place, draws, count), None)
    shares, code = tokens.weights / tokens.weights.sum(), compile(f"[{listed(formulas)}]", "<velocity>", "eval")

    def velocity(x):
        slopes = np.empty_like(x)
        for row, slope in enumerate(eval(code, FUNCTIONS, {"x": x, "μ": x, "mean": lambda μ: μ @ shares})):
            slopes[row] = slope
        return slopes

    return f"((μ, x) => [{listed(formulas)}])", velocity, tokens, np.transpose(units)


def with_ode(place, main, tokens):
    return attrs.evolve(case_of(place, main, tokens), has_ode=True)


def mixed_speeds(random):
    place, draws, _, dtype = begin(random)
    duration = place.one(1, 3, 10, 25, 40)
    text, velocity, tokens, units = some_velocity(place, draws, place.one(1, 2, 3, 4), dtype, duration, True)
    return with_ode(place, f"evolve({text}, {duration})", tokens), Flow(velocity, duration, units)


def pulse(random):
    """A velocity that acts for a moment of the depth, and little or not at all for the rest."""
    place, draws, _, dtype = begin(random)
    text, velocity, tokens, units = some_velocity(place, draws, place.one(1, 2, 3), dtype, 1, False)
    start, length = place.one(0, 0, -3, 1000), place.one(1, 10, 100, 5000)
    on = start + length * draws.uniform(0.05, 0.9)
    off = on + length * 10 ** draws.uniform(-5, -1.5)
    gain, rest = draws.uniform(0.5, 2) / (off - on), place.one(0, 0, 0.5 / length)
    switch = place.one(*PULSES).format(a=f"({on})", b=f"({off})", g=gain, h=rest)
    scaled = place.one(f"({switch}) * {text}", f"((μ, x) => ({switch}) * {text}(μ, x))")
    # A constant factor only changes how fast the depth runs.
    sign = place.one(1, 1, -1)
    ends = "..".join(map(str, [start, start + length][::sign]))
    duration = sign * (gain * (off - on) + rest * (length - (off - on)))
    return with_ode(place, f"ode({scaled} for t in {ends})", tokens), Flow(velocity, duration, units)


def collision(random):
    """Soft spheres that start many reaches apart, and are aimed at each other. A point is a place and a velocity."""
    place, draws, _, dtype = begin(random)
    d, count, reach = place.one(1, 1, 2), place.one(2, 2, 3), place.one(1, 1, 0.25, 1e-3, 50)
    profile, stiffness, apart = place.one(*PROFILES), place.one(30, 100), draws.uniform(3, 25)
    force = place.one(*CUTS).format(f=f"{stiffness} * {profile.replace('**', '^')}")
    body = f"let z = (x[:{d}] - y[:{d}]) / {reach} in let r = norm(z) in ({force}) * {reach} * z"
    text = f"(μ, x) => concat(x[{d}:], mean({body} for y in μ))"
    velocities = np.zeros((count, d))
    velocities[:, 0] = [1, -draws.random(), 0][:count]
    places = -apart * velocities + draws.uniform(-0.3, 0.3, (count, d))
    places[2:, 0] += 3 * apart  # a bystander
    points = np.hstack([places, velocities]) * reach
    tokens = Tokens(points.astype(dtype), some_weights(place, draws, count), None)
    shares, code = tokens.weights / tokens.weights.sum(), compile(profile, "<force>", "eval")

    def velocity(x):
        z = (x[:d, :, None] - x[:d, None, :]) / reach
        strength = stiffness * eval(code, FUNCTIONS, {"r": np.minimum(np.sqrt((z * z).sum(axis=0)), 1)})
        return np.concatenate([x[d:], (strength * reach * z) @ shares])

    duration = round(apart * draws.uniform(1.2, 2), 2)
    flow = Flow(velocity, duration, np.full(points.shape, reach), longest_step=0.1)
    return with_ode(place, f"evolve({text}, {duration})", tokens), flow
