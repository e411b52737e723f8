"""Short programs on states where rounding does harm: many tokens, extreme scales, fixed points, weights that underflow.

They keep to the part of the language that `oracle/clouds.py` knows.
"""

import numpy as np

from fuzz.generate import algebra
from fuzz.generate.cases import Case, Tokens
from fuzz.generate.place import Draft, Place, constant, fill

LENGTHS = [
    *["normalize", "layernorm()", "rmsnorm()", "layernorm({b}, {b}, eps=1e-12)", "rmsnorm({b})"],
    *["(x => norm(x) * {b})", "(x => x / (norm(x) + {size}))", "((μ, x) => mean(norm(y - x) * {b} for y in μ))"],
]
POINTWISE = ["translate({size} * {b})", "linear({A})", "(x => {size} * x)", "(x => {b} * x)"]
FUNCTIONS = ["exp", "log", "sqrt", "sin", "cos", "tan", "asin", "atan", "sinh", "cosh", "tanh", "erf", "log1p", "expm1"]
VELOCITIES = [
    *["attract", "center", "((μ, x) => mean(y - x for y in μ))", "((μ, x) => {A} @ (mean(μ) - x))"],
    *["((μ, x) => {b} * mean(μ))", "(x => {size} * {b} - x)", "(x => {b} * x)", "(x => {A} @ x)"],
]
PREFIX_SUMS = [
    *["center", "((μ, x) => mean(μ))", "((μ, x) => mean(y * y for y in μ))", "attract"],
    *["((μ, x) => mean(dot(x, y) * y for y in μ))", "((μ, x) => mean(y for y in μ weighted 2 + sin(y[0])))"],
]
MOMENTS = ["((μ, x) => diag(cov(μ)))", "((μ, x) => cov(μ) @ {b})", "((μ, x) => mean(outer(y, y) for y in μ) @ {b})"]
PAIRWISE = [
    "((μ, x) => mean(y - x for y in μ))",
    "((μ, x) => mean(y for y in μ if y[0] > x[0] else x))",
    "((μ, x) => mean(y - x for y in μ softmax -norm(x - y)^2))",
    "((μ, x) => mean(y for y in μ softmax dot(x / norm(x), y / norm(y))))",
]
SCORES = ["-norm(x - y)^2", "-norm(x - y)", "-dot(x - y, x - y) / 2", "-dot(x, y)", "-dot(y, y)", "-abs(y[0] - x[0])"]


def begin(random):
    place = Place(Draft(random), 0)
    return place, place.draft.numpy_random(), place.one(1, 2, 2, 3, 4), place.one(np.float64, np.float32)


def filled(place, template, d):
    return fill(
        template,
        b=lambda: constant(place, (d,)),
        A=lambda: constant(place, (d, d)),
        size=lambda: f"1e{place.draft.random.randint(-30, 30) if place.chance(0.5) else 0}",
    )


def case_of(place, main, tokens, queries=None):
    draft = place.draft
    queries = tokens.points[:0] if queries is None else queries
    last = len(tokens.points) if tokens.positions is None else tokens.positions.max()
    text = "\n".join([*draft.statements, f"map main = {main}"])
    return Case(text, draft.values, tokens, queries, np.full(len(queries), float(last)), {})


def some_weights(place, draws, count):
    return place.one(None, None, draws.random(count) + 0.05, 10 ** draws.uniform(-12, 0, count))


def many_tokens(random):
    """Distinct tokens, mostly far from the origin, where a long sum that is taken in order drifts."""
    place, draws, d, dtype = begin(random)
    dtype = place.one(dtype, np.float32)
    is_causal, is_pairwise = place.chance(0.3), place.chance(0.3)
    if is_pairwise:
        main = algebra.patterned(place, d) if place.chance(0.8) else place.one(*PAIRWISE)
        # Under `causal`, a mean inside a mean differs for each query.
        is_causal &= "mean(μ)" not in main
    else:
        main = filled(place, place.one(*PREFIX_SUMS, *([] if is_causal else MOMENTS)), d)
    main = f"causal({main})" if is_causal else main
    count = int(draws.integers(1000, 1500) if is_pairwise else 10 ** draws.uniform(3.5, 5.7 - d / 6))
    if place.chance(0.25):
        main += f" ◇ {place.one('center', 'flow(attract, 0.1, 2)', '(x => x / 3)')}"
    offset = place.one(0, 30, 1e3, 1e3, 1e4 if dtype is np.float32 else 1e12) * draws.uniform(0.5, 1.5, d)
    points = place.one(draws.standard_normal, draws.random)((count, d)) + offset
    points = np.sort(points, axis=0) if place.chance(0.2) else points
    positions = place.one(None, None, draws.permutation(count) * 1.0)
    return case_of(place, main, Tokens(points.astype(dtype), some_weights(place, draws, count), positions))


def scaled_points(place, draws, count, d, dtype):
    """The scale differs between clouds, tokens, coordinates or entries, or one token stands out."""
    most = 300 if dtype is np.float64 and place.chance(0.25) else place.one(30, 30, 10)
    exponents = draws.uniform(-most, most, place.one((), (count, 1), (count, 1), (d,), (count, d)))
    points = draws.standard_normal((count, d)) * 10**exponents
    if place.chance(0.2):
        points = draws.standard_normal((count, d)) * 10 ** draws.uniform(-most, 0)
        points[draws.integers(count)] *= 10 ** draws.uniform(4, most)
    return points.astype(dtype)


def scales(random):
    place, draws, d, dtype = begin(random)

    def layer():
        match place.weighted({"length": 3, "pointwise": 1, "function": 2, "loop": 3, "moment": 2, "patterned": 3}):
            case "length":
                return filled(place, place.one(*LENGTHS), d)
            case "pointwise":
                return filled(place, place.one(*POINTWISE), d)
            case "function":
                argument = place.one("x", "abs(x)", "-abs(x)", "tanh(x)")
                return f"(x => {place.one(*FUNCTIONS)}({argument}))"
            case "loop":
                step = place.one("0", "0.1", "0.5", f"1e-{random.randint(2, 30)}", f"1e-{random.randint(2, 12)}")
                return f"flow({filled(place, place.one(*VELOCITIES), d)}, {step}, {place.one(1, 2, 3, 10)})"
            case "moment":
                return filled(place, place.one(*PREFIX_SUMS, *MOMENTS, *PAIRWISE), d)
        return algebra.patterned(place, d)

    main = " ◇ ".join(layer() for _ in range(place.one(1, 1, 2)))
    count = place.one(1, 2, 3, 3, 5, 9, 17, 40)
    points = scaled_points(place, draws, count + place.one(0, 0, 2), d, dtype)
    return case_of(place, main, Tokens(points[:count], some_weights(place, draws, count), None), points[count:])


def fixed_point(random):
    """A loop that drives points away from c, on a cloud in which some entries are exactly c's."""
    place, draws, d, dtype = begin(random)
    is_short = place.chance(0.4)  # then A @ c is exact too
    c = draws.integers(-7, 8, d) if is_short else draws.standard_normal(d) * 10 ** draws.uniform(-6, 9)
    c, matrix = c.astype(dtype).astype(float), draws.integers(-1, 3, (d, d))
    place.draft.statements += [f"param c : R^{d}"]
    place.draft.values["c"] = c
    velocities = ["x - c", "0.7 * (x - c)", "{b} * (x - c)", "{A} @ (x - c)", "(x - c) / 3", "tanh(x - c)", "-(c - x)"]
    velocities += [f"{matrix.tolist()} @ x - {(matrix @ c).tolist()}", "2 * x - 2 * c"] * is_short
    velocity = filled(place, place.one(*velocities), d)
    h, k = place.one((0.1, 40), (0.25, 100), (0.5, 50), (1.5, 20), (0.3, 7), (1.5, 45))
    main = place.one(
        f"flow(x => {velocity}, {h}, {k})",
        f"(x => c + {1 + h} * ({velocity}))^{k}",
        f"(translate(c) ◇ (x => {1 + h} * x) ◇ translate(-c))^{k}",
    )
    count = place.one(1, 2, 3, 5)
    away = draws.standard_normal((count, d)) * place.one(1, 1e-3, np.abs(c) * 1e-5)
    away *= draws.random(place.one((count, 1), (count, d))) < 0.4
    return case_of(place, main, Tokens((c + away).astype(dtype), None, None))


def underflow(random):
    """Tokens so far apart that every weight underflows, or every score overflows, with an `else` that would hide it."""
    place, draws, d, dtype = begin(random)
    score, limits = place.one(*SCORES), np.finfo(dtype)
    clause = place.one(f"weighted exp({score})", f"weighted exp({score})", f"softmax {score}")
    condition, body = place.one("", "if t != s", "if t != s", "if t > s"), place.one("y", "y - x", "tanh(y)")
    layer = f"((μ, x, s) => mean({body} for (y, t) in μ {condition} {clause} else {place.one('x', '7', '0')}))"
    exponent = -np.log(limits.tiny) * draws.uniform(0.8, place.one(1.3, 4))
    distance = exponent if score in ("-norm(x - y)", "-abs(y[0] - x[0])") else exponent**0.5
    if clause.startswith("softmax") and place.chance(0.7):
        distance = float(limits.max) ** draws.uniform(0.5, 0.8)
    count = place.one(2, 2, 3, 5, 17)
    direction = draws.standard_normal(d)
    points = np.outer(np.arange(count) + place.one(0, 1), direction / np.linalg.norm(direction)) * distance
    points = (points + draws.standard_normal((count, d)) / 10).astype(dtype)
    main = f"causal({layer})" if place.chance(0.2) else layer
    return case_of(place, main, Tokens(points, some_weights(place, draws, count), None))
