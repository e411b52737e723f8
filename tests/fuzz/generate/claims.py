"""Asserts whose truth is known: false ones that are nearly true, and true ones with no room to spare."""

import attrs

from fuzz.generate.place import Draft, Place, fill

DECLARATIONS = {
    "a": "param a : R^d",
    "b": "param b : R^d",
    "A": "param A : R^(d, d)",
    "h": "param h : R",
    "ν": "memory ν : P(R^d)",
}
# Equal numbers, positive where the params are ordinary, and no smaller there than a small share of their terms.
IDENTITIES = [
    ("dot(a + b, a + b)", "dot(a, a) + 2 * dot(a, b) + dot(b, b)"),
    ("sin(h)^2 + cos(h)^2", "1"),
    ("1 + tanh(h)", "2 * sigmoid(2 * h)"),
    ("sum(softmax(a))", "1"),
    ("norm(a)^2", "sum(a * a)"),
    ("norm(A @ a)^2", "dot(a, transpose(A) @ A @ a)"),
    ("norm(a + b)^2 + norm(a - b)^2", "2 * norm(a)^2 + 2 * norm(b)^2"),
    ("mean(dot(y, y) for y in ν)", "sum(diag(cov(ν))) + norm(mean(ν))^2"),
    ("norm(mean(push(translate(a), ν)))", "norm(mean(ν) + a)"),
    ("0.1 + 0.2", "0.3"),
    ("sqrt(2)^2", "2"),
    ("exp(log(7) / 3)^3", "7"),
]
# The first is at most the second, and equal to it in one dimension, on one token, or whenever two signs agree.
INEQUALITIES = [
    ("dot(a, b)^2", "dot(a, a) * dot(b, b)"),
    ("abs(dot(a, b))", "norm(a) * norm(b)"),
    ("norm(a + b)", "norm(a) + norm(b)"),
    ("norm(A @ a)", "norm(A) * norm(a)"),
    ("norm(mean(ν))^2", "mean(dot(y, y) for y in ν)"),
    ("mean(y[0] for y in ν)", "logmeanexp(y[0] for y in ν)"),
    ("mean(y[0] for y in ν softmax dot(a, y))", "max(y[0] for y in ν)"),
    ("wasserstein(push(translate(a), ν), ν)", "norm(a)"),
    ("mean(a)^2", "mean(a^2)"),
]
MAPS = [
    ("center ◇ translate(a)", "center"),
    ("(x => tanh(x))", "(x => 2 * sigmoid(2 * x) - 1)"),
    ("normalize ◇ normalize", "normalize"),
    ("flow(attract, 0.5, 2)", "residual(attract, 0.75)"),
    (
        "((μ, x) => mean(y for y in μ softmax -norm(x - y)^2 / 2))",
        "((μ, x) => mean(y for y in μ softmax dot(x, y) - dot(y, y) / 2))",
    ),
]
# False, but only past a number that they mention: a size, or a count of tokens or coordinates.
BEYOND = [
    *["(x => min(x, {size})) == id", "(x => max(x, -{size})) == id", "(x => relu(x - {size})) == (x => 0 * x)"],
    *["h < {size}", "norm(a) <= {size}", "min(abs(h), {size}) == abs(h)", "mean(y[0] for y in ν) < {size}"],
    "((μ, x) => mean(y for y in μ if norm(x - y) < {size} else x)) == ((μ, x) => mean(μ))",
    "causal((μ, x, s) => mean(y for (y, t) in μ if t > s - {count})) == causal((μ, x) => mean(μ))",
    "((μ, x, s) => if s < {count} then x else -x) == id",
    *["d < {width}", "len(a) <= {width}"],
]


@attrs.frozen
class Claim:
    text: str
    is_true: bool
    may_pass_tests: bool = False  # it is false only where no sample need go, so only a proof of it is wrong


def written(place, claim, is_true, **notes):
    words = set(claim.translate({ord(sign): " " for sign in "()[],^-"}).split())
    lines = [line for name, line in DECLARATIONS.items() if name in words]
    has_dim = "d" in words or any("d" in line for line in lines)
    dim = "dim d" if "d" in words or "len" in words else place.one("dim d", "dim d", "dim d = 1", "dim d = 3")
    return Claim("\n".join([*[dim] * has_dim, *lines, f"assert {claim}"]), is_true, **notes)


def some_claim(random):
    place = Place(Draft(random), 0)
    return place.weighted({equality: 4, inequality: 3, equal_maps: 1, beyond: 2, unknown_sign: 1})(place)


def some_factors(place):
    """A scale for both sides, and a factor near 1 that is still far more than rounding."""
    random = place.draft.random
    return f"1e{random.randint(-30, 30) * place.chance(0.7)}", f"(1 + 1e-{random.randint(2, 7)})"


def equality(place):
    (scale, factor), is_equal = some_factors(place), place.chance(0.4)
    left, right = (f"{scale} * ({side})" for side in place.one(*IDENTITIES))
    right = right if is_equal else f"{factor} * {right}"
    if place.chance(0.4):  # beside an entry of another size
        neighbour, _ = some_factors(place)
        left, right = f"[{neighbour}, {left}]", f"[{neighbour}, {right}]"
    sign = place.one("==", "==", "!=")
    return written(place, f"{left} {sign} {right}", is_equal == (sign == "=="))


def inequality(place):
    (scale, factor), is_true = some_factors(place), place.chance(0.65)
    sides = place.one(*INEQUALITIES) if is_true and place.chance(0.6) else place.one(*IDENTITIES)[:: place.one(1, -1)]
    less, more = (f"{scale} * ({side})" for side in sides)
    less = less if is_true else f"{factor} * {less}"
    return written(place, place.one(f"{less} <= {more}", f"{more} >= {less}"), is_true)


def equal_maps(place):
    (scale, factor), is_equal = some_factors(place), place.chance(0.4)
    left, right = (f"{scale} * ({side})" for side in place.one(*MAPS))
    return written(place, f"{left} == {right if is_equal else f'{factor} * {right}'}", is_equal)


def beyond(place):
    random = place.draft.random
    numbers = {"size": f"{random.randint(1, 9)}e{random.randint(1, 30)}", "count": 2 ** random.randint(3, 20)}
    return written(place, fill(place.one(*BEYOND), width=random.randint(5, 200), **numbers), False)


def unknown_sign(place):
    """The count of steps is whole for some negative h, though not for −1."""
    divisor = place.one(2, 3, 5)
    steps, positive = f"{place.one(2, 3, 5)} + h / {divisor}", place.one("relu(h)", "abs(h)", "max(h, 0)")
    claim = f"flow(x => {positive} * x, 0.25, {steps}) == flow(x => h * x, 0.25, {steps})"
    return written(place, claim, False, may_pass_tests=True)
