"""Programs on R^d that could be read in two ways. Each must be refused, in words that name the way on."""

import attrs

from fuzz.generate.place import Draft, Place, fill

SQUARE = ["cov(μ)", "(eye({d}) + outer(x, x))", "abs(randn({d}, {d}, seed=1))", "mean(outer(y, y) for y in μ)"]
# What is written on a square matrix, and the name that the refusal must offer.
ON_MATRICES = {"({A}^-1)": "inv", "({A}^2)": "@", "exp({A})": "expm", "sqrt({A})": "sqrtm", "log({A})": "entrywise"}
ON_MATRICES |= {"({A}^{power})": "entrywise", "softmax({A})": "softmax", "softmax(outer(x, concat(x, 1)))": "softmax"}
USES = ["{M}[:, 0]", "x @ {M}[:, :{d}]", "sum({M}[0]) * x", "sum(2 * {M}) * x", "let f(z) = {M} in f(1)[:, -1]"]
DRAWS = ["randn({d})", "mean(gaussian(3, {d}))", "mean(uniform(2, {d}))", "mean(sphere(4, {d}))", "randn(2, {d})[0]"]
UNSEEDED = [
    "let a = {draw}\nlet b = {draw}\nmap main = translate(a) ◇ translate(-b)",
    "param a, b = {draw}\nmap main = translate(a - b)",
    "let kick(h) = h * {draw}\nmap main = translate(kick(1) - kick(2))",
    "map main = (x => x + 0.1 * randn({d}))^{steps}",
    "map main(μ, x) = mean(y + randn({d}) for y in μ)",
    "map main = stack(translate(randn({d})) for l in 0..{steps})",
    "map main = translate(sum(randn({d}) for l in 0..{steps}))",
]


@attrs.frozen
class Refusal:
    text: str
    width: int
    word: str


def some_refusal(random):
    place = Place(Draft(random), 0)
    d = place.one(2, 3, 5)
    if place.chance(0.4):
        text = fill(place.one(*UNSEEDED), d=d, steps=place.one(2, 100), draw=lambda: place.one(*DRAWS).format(d=d))
        return Refusal(text, d, "seed")
    form = place.one(*ON_MATRICES)
    matrix = form.format(A=place.one(*SQUARE).format(d=d), power=place.one(3, 0.5, -2))
    return Refusal(f"map main(μ, x) = {place.one(*USES).format(M=matrix, d=d)}", d, ON_MATRICES[form])
