"""Programs that differentiate a generated map F: in its query, in what it is made from, and in its context."""

import attrs
import numpy as np

from fuzz.generate import maps
from fuzz.generate.cases import Case, Tokens
from fuzz.generate.place import Draft, Place, constant, fill

READ = "sin(dot({a}, {F}({μ}, {x}, s)))"
ENERGY = "mean(sin(dot({a}, y)) for y in push({F}, {μ}))"
BENT = "push(y => y + θ * cos(y), μ)"
CLOUD = "cloud(X[:, 2:], weights=exp(X[:, 0]), positions=[0, 1, 2] + 0.1 * X[:, 1])"
# What each gives for `map main(μ, x, s)`, and what stands for μ and x within it. Only where θ is named may F use it.
FORMS = {
    "query": (f"grad(z => {READ})(x)", "μ", "z"),
    "jacobian": ("jacobian(z => {F}(μ, z, s))(x) @ {b}", "μ", "z"),
    "hessian": (f"jacobian(grad(z => {READ}))(x) @ {{b}}", "μ", "z"),
    "tokens of each query": (f"grad(θ => {READ})({{b}})", BENT, "x"),
    "tokens": (f"grad(θ => {ENERGY})({{b}})", BENT, "x"),
    "cloud": (f"reshape(grad(X => {ENERGY})({{X}}), {{size}})", CLOUD, "x"),
    "wgrad": (f"wgrad(ν => {ENERGY})(μ, x, s)", "ν", "x"),
    "causal wgrad": (f"causal(wgrad(ν => {ENERGY}))(μ, x, s)", "ν", "x"),
    "variation": (f"[variation(ν => {ENERGY})(μ, x, s)]", "ν", "x"),
}
SHARES = {"query": 4, "jacobian": 2, "hessian": 2, "tokens of each query": 2, "tokens": 3, "cloud": 1, "wgrad": 6}
SHARES |= {"causal wgrad": 1, "variation": 3}


@attrs.frozen(eq=False)
class Derivative(Case):
    """The program's `F` is the map, and its `a` the direction in which F is read."""

    form: str = "query"


def some_derivative(random):
    draft = Draft(random)
    place = Place(draft, 0)
    form, d, e = place.weighted(SHARES), place.one(1, 2, 2, 3), place.one(1, 2, 3)
    text, μ, x = FORMS[form]
    place = place.but(depth=place.one(0, 1, 1, 2, 2, 3), smooth=place.chance(0.4))
    e = d if place.chance(0.6) else e
    if "θ" in text and place.chance(0.5):
        f = f"({maps.some_map(place.knowing('θ', (d,)), d, e, 'any')})"
    else:
        f, body = "F", maps.as_map(maps.some_map(place, d, e, place.one("any", "any", "any", "causal")))
        draft.statements.append(f"map F = {body}")
    draws = draft.numpy_random()
    draft.statements.append(f"let a = {draws.uniform(0.3, 1, e).round(2).tolist()}")
    holes = {"b": draws.uniform(0.1, 0.5, d).round(2).tolist(), "X": lambda: constant(place, (3, d + 2))}
    main = fill(text, a="a", F=f, μ=μ, x=x, size=3 * (d + 2), **holes)

    def tokens(count, width):
        weights = draws.random(count) + 0.2
        weights[1:] *= draws.random(count - 1) > 0.15
        return Tokens(draws.standard_normal((count, width)), weights, place.one(None, draws.permutation(count) * 1.0))

    queries = draws.standard_normal((place.one(0, 1), d))
    return Derivative(
        "\n".join([*draft.statements, f"map main(μ, x, s) = {main}"]),
        draft.values,
        tokens(place.one(2, 3, 3, 4), d),
        queries,
        np.full(len(queries), place.one(1.5, 100.0)),
        {name: tokens(place.one(1, 2, 3), width) for name, width in draft.memories.items()},
        has_ode=draft.has_ode,
        form=form,
    )
