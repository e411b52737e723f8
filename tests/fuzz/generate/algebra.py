"""Maps on R^d in the forms that the compiler treats specially, and in forms that only look like those.

Each rule has its plain choices, and then those that may go on. {A}, {b} and {r} are constants.
"""

import functools

from fuzz.generate.place import constant, fill

LINEAR = [
    *["({v} + {v})", "({v} - {v})", "({r} * {v})", "({A} @ {v})", "({v} + {b})"] * 2,
    *["({v} @ {A})", "({b} * {v})", "({v} / 3)", "(-{v})", "({r} - {v})", "{v}[::-1]", "({v} + mean({v}))"],
    *["(dot({b}, {v}) * {b})", "({v} - {v}[-1])", "concat({r}, {v})[:-1]", "(let z = {v} in concat(z[-1], z)[:-1])"],
]


def linear(rule):
    return [template.replace("{v}", f"{{{rule}}}") for template in LINEAR]


RULES = {
    "affine": (
        ["x", "x", "mean(μ)", "(x - mean(μ))"],
        [*linear("affine"), *["mean({pair} for y in μ)"] * 4, "({affine} + sin({s}))", "mean(y {loop})"],
    ),
    "pair": (["y", "(y - x)", "(x - y)", "(y - mean(μ))"], linear("pair")),
    "query": (["x"], ["({A} @ x)", "tanh(x)", "(x - mean(μ))", "(x + {b})", "({W}[1] @ x)"]),
    "token": (["y"], ["({A} @ y)", "sin(y)", "(y - mean(μ))", "log(y^2)", "({W}[0] @ y)", "(y * cos({t}))"]),
    "amount": (["y[0]", "dot({b}, y)"], ["dot(y, y)", "sum({token})", "cos({t})"]),
    "separable": (
        ["{token}", "(dot({query}, {token}) * {token})", "({query} * {token})", "({token} - {query})"],
        [*linear("separable"), "({separable} * {amount})", "({separable} / (2 + sin({amount})))", "{query}"],
    ),
    "moment": (
        ["outer({token}, {token})"],
        ["({amount} * {moment})", "({moment} - {moment})", "({moment} + {A})", "({moment} / 2)", "outer({token}, x)"],
    ),
    "score": (
        ["dot({query}, {token}) / 8", "-norm(x - y)^2 / 8", "{amount} / 4"],
        [
            "-dot({pair}, {pair}) / 50",
            "3 * tanh({score})",
            "{score} + {score}",
            "-abs(sin({s} - {t}))",
            "-({s} - {t})^2 / 50",
        ],
    ),
    "force": (
        ["((x - y) / (1 + norm(x - y)^2))", "sin(y - x)", "((y - x) * exp(-norm(y - x)^2))", "cos(x - y)"],
        [
            *["({force} * {force})", "({force} + {force})", "tanh({force})", "({A} @ {force})", "{force}[::-1]"],
            *["({force} * erf(dot(x, y)))", "({force} + {r})", "({force} * (x + y))", "({force} * y)", "({force}^2)"],
            "(if norm(x - y) > 0 then (x - y) / norm(x - y)^3 else 0)",
            "((x - y) / sqrt(0.1 + dot(y - x, y - x)))",
        ],
    ),
    "clauses": (
        [""],
        ["", " if {amount} > -1", " weighted 1 + {amount}^2", " softmax {amount}", " if {t} != 1 else {r}"],
    ),
    "loop": (["for (y, t) in μ"], ["for (y, t) in μ{clauses}"]),
}
RATIOS = [
    "mean(w(y, t) * {pair} LOOP) / mean(w(y, t) LOOP)",
    "{A} @ mean({token} * w(y, t) LOOP) / (2 * mean(w(y, t) * (2 + sin({amount})) LOOP))",
    "let Z = mean(w(y, t) LOOP) in mean(w(y, t) / Z * {token} LOOP)",
    "(1 / mean(w(y, t) LOOP)) * (mean(w(y, t) * y LOOP) - mean(w(y, t) * x LOOP))",
    "mean(w(y, t) * y LOOP) / (1 + mean(w(y, t) LOOP))",
    "mean(w(y, t) * w(y, t) * y LOOP) / mean(w(y, t) {loop})",
]
BODIES = [
    *["{affine}", "mean({separable} {loop})", "mean({force} for y in μ)", "ratio"] * 2,
    *["mean({moment} {loop}) @ x", "mean({force} {loop})", "mean({token} {loop}) - max({pair} {loop})"],
    "mean({token} for (y, t) in μ softmax {score}) + logmeanexp({pair} {loop})",
]


def patterned(place, d, body=None):
    used = set()

    def position(name):
        used.add(name)
        place.draft.reads_positions = True
        return name

    def expanded(template, depth):
        rules = {name: functools.partial(chosen, name, depth - 1) for name in RULES}
        shapes = {"A": (d, d), "W": (2, d, d), "b": (d,), "r": ()}
        constants = {name: functools.partial(constant, place, shape) for name, shape in shapes.items()}
        return fill(template, s=lambda: position("s"), t=lambda: position("t"), **rules, **constants)

    def chosen(rule, depth):
        plain, further = RULES[rule]
        return expanded(place.one(*(further if depth > 0 and place.chance(0.6) else plain)), depth)

    body = body or place.one(*BODIES)
    if body == "ratio":
        body = "let w(y, t) = exp({score}) in " + place.one(*RATIOS).replace("LOOP", expanded("{loop}", 3))
    body = expanded(body, 4)
    place.draft.nesting = max(place.draft.nesting, place.nesting + 1)
    return f"((μ, x{', s' * ('s' in used)}) => {body})"
