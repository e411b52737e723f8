"""Maps from R^d to R^e, of a given kind.

point    ignores the context
flat     may read the context, but doesn't move it first: what `cross` takes
masked   reads a context that only causal maps moved: what `causal` takes
causal   reads no later token
any
"""

from fuzz.generate import algebra, integrals, values
from fuzz.generate.place import constant, count, fill, listed, number

POINTWISE = ["id", "tanh", "sin", "gelu", "sigmoid", "softmax", "translate({b})", "layernorm({b}, {b}, eps=0.1)"]
ROUGH_POINTWISE = ["relu", "normalize", "layernorm()", "rmsnorm({b})"]
LAYERS = ["linear({A_ed})", "affine({A_ed}, {b})", "mlp({A_kd}, {A_k}, {A_ek}, {b}{activation})"]
READERS = [
    "attn({A_kd}, {A_kc}, {A_ec})",
    "attn({A_kd}, {A_kc}, {A_ec}, scale={r})",
    "multihead({A_2kd}, {A_2kc}, {A_21c}, {A_e2})",
    "((μ, x) => mean(dot({A_kd} @ x, {A_kc} @ y) * {A_ec} @ y for y in μ))",
    "((μ, x) => {A_ed} @ x + {A_ec} @ mean(μ) + {b})",
]
AFFINE = [
    "center",
    "attract",
    "((μ, x) => mean(μ))",
    "((μ, x) => mean(x - y for y in μ))",
    "((μ, x) => {r} * x - {r} * mean(μ) + {b})",
    "((μ, x) => {A_ed} @ (x - mean(μ)) + mean({A_ed} @ y + {b} for y in μ) / 2)",
]


def some_map(place, d, e, kind):
    if kind == "flat":
        return flat(place, d, e, d)
    if kind == "masked":
        first = some_map(place.deeper(), d, d, place.one("point", "causal")) if place.chance(0.3) else None
        last = flat(place, d, e, d, pushed_by=place.one(None, "point", "causal"))
        return f"({last} ◇ {first})" if first else last
    if place.depth <= 0 or place.chance(0.2):
        return simple(place, d, e, kind)
    ways = {composed: 5, arithmetic: 3, named: 2, over_range: 1, chosen: 1}
    ways |= {iterated: 5, stacked: 2, affine: 2} if d == e else {}
    ways |= {ode: 1} if d == e and not (place.smooth or place.draft.has_ode or place.nesting) else {}
    return place.weighted(ways)(place.deeper(), d, e, kind)


def holes(place, d, e, c):
    sizes = {"d": d, "e": e, "c": c, "k": place.size(), "1": 1, "2": 2}
    words = ["k", "ed", "kd", "ek", "kc", "ec", "2kd", "2kc", "21c", "e2"]
    shapes = {f"A_{word}": tuple(sizes[letter] for letter in word) for word in words} | {"b": (e,), "r": ()}
    fillers = {name: lambda shape=shape: constant(place, shape) for name, shape in shapes.items()}
    return fillers | {"activation": lambda: place.one("", ", tanh", ", activation=(z => z / 2)")}


def simple(place, d, e, kind):
    ways = {"point": 2, "cross": 1, "causal": 0, "any": 0}
    ways |= {"point": {}, "causal": {"causal": 8}, "any": {"any": 8, "causal": 2}}[kind]
    match place.weighted(ways):
        case "point" if place.chance(0.5):
            return literal(place, d, e, None, None)
        case "point":
            same = (POINTWISE + ROUGH_POINTWISE * (not place.smooth)) * (d == e)
            return fill(place.one(*LAYERS, *same), **holes(place, d, e, d))
        case "cross":
            fixed, width, _ = integrals.measure(place.closed())
            return f"cross({flat(place.closed(), d, e, width)}, {fixed})"
        case "causal":
            place.draft.reads_positions = True
            return f"causal({some_map(place.closed(), d, e, 'masked')})"
    if place.chance(0.03):
        place.draft.nesting = max(place.draft.nesting, place.nesting + 1)
        return fill(f"sinkhorn({{A_kd}}, {{A_kd}}, {{A_ed}}, {count(place)})", **holes(place, d, e, d))
    return flat(place, d, e, d, pushed_by="any")


def flat(place, d, e, c, pushed_by=None):
    """A map that reads a context in R^c."""
    if d == e == c and not place.smooth and place.chance(0.3):
        return algebra.patterned(place, d)
    if place.chance(0.7):
        return literal(place, d, e, c, pushed_by)
    place.draft.nesting = max(place.draft.nesting, place.nesting + 1)
    return fill(place.one(*READERS, *AFFINE * (d == e == c)), **holes(place, d, e, c))


def literal(place, d, e, c, pushed_by):
    μ, x, s = (place.draft.fresh(letter) for letter in "μxs")
    is_outermost = not (place.nesting or place.variables or place.smooth)
    inside = place.knowing(x, (d,)).but(depth=min(max(place.depth, 0) + place.one(1, 2, 3) * is_outermost, 4))
    if place.chance(0.35):
        inside = inside.but(positions=(*inside.positions, s))
    head = f"({μ}, {x}, {s})" if s in inside.positions else f"({μ}, {x})"
    if c is None:
        return f"({head if s in inside.positions else x} => {values.value(inside, (e,))})"
    inside = inside.but(measures=(*inside.measures, (μ, c, pushed_by)))
    if place.chance(0.6):
        return f"({head} => {integrals.integral(inside.deeper(), (e,))})"
    return f"({head} => {values.value(inside, (e,))})"


def composed(place, d, e, kind):
    middle = place.one(d, d, e, place.size())
    if middle == d and place.chance(0.2):
        return f"frozen({some_map(place, d, e, kind)}, {some_map(place, d, d, kind)})"
    return f"({some_map(place, middle, e, kind)} ◇ {some_map(place, d, middle, kind)})"


def arithmetic(place, d, e, kind):
    templates = ["({f} + {f})", "({f} - {f})", "({f} * {f})", "({r} * {f})", "(-{f})", "({f} / 3 - {b})", "({b} * {f})"]
    templates += ["({A_ee} @ {f})", "({f} / (2 + sin ◇ {f}))"] + ["residual({f}, {r})", "tangent({f})"] * (d == e)
    return fill(
        place.one(*templates),
        f=lambda: as_map(some_map(place, d, e, kind)),
        A_ee=lambda: constant(place, (e, e)),
        **holes(place, d, e, d),
    )


def as_map(text):
    """A function's name is a map only where nothing else could be meant."""
    return f"(x => {text}(x))" if text in ("tanh", "sin", "gelu", "sigmoid", "softmax", "relu") else text


def iterated(place, d, e, kind):
    f = as_map(some_map(place, d, d, kind))
    if place.counters and place.chance(0.3):
        return f"({f}^({place.one(*place.counters)[0]} + 1))"
    if place.chance(0.1):
        return f"rk4({f}, 0.2, {place.one(1, 2)})"
    return fill(
        place.one(*["({f}^{k})", "flow({f}, {h}, {k})"] * 4, "timed({f}^{k}, {h})"),
        f=f,
        k=lambda: count(place),
        h=lambda: number(place),
    )


def stacked(place, d, e, kind):
    loop, _, inside = place.counting(least=0)
    return f"stack({some_map(inside, d, d, kind)} for {loop})"


def over_range(place, d, e, kind):
    loop, length, inside = place.counting()
    if e % length == 0 and place.chance(0.6):
        return f"concat({as_map(some_map(inside, d, e // length, kind))} for {loop})"
    return f"{place.one('sum', 'mean')}({as_map(some_map(inside, d, e, kind))} for {loop})"


def chosen(place, d, e, kind):
    condition = values.condition(place.closed().but(depth=0))
    return f"(if {condition} then {as_map(some_map(place, d, e, kind))} else {as_map(some_map(place, d, e, kind))})"


def affine(place, d, e, kind):
    """A chain that has an affine normal form, unless it is masked."""
    factors = []
    for _ in range(place.one(1, 2, 3)):
        if kind == "point" or place.chance(0.3):
            factors.append(place.one("translate({b})", "linear({A_ed})", "(x => {r} * x)"))
        elif kind == "causal" or place.chance(0.15):
            place.draft.reads_positions = True
            factors.append(f"causal({place.one(*AFFINE)})")
        else:
            factors.append(
                place.one(*AFFINE) if place.smooth or place.chance(0.4) else algebra.patterned(place, d, "{affine}")
            )
    chain = fill(f"({' ◇ '.join(factors)})", **holes(place, d, d, d))
    if not (place.smooth or place.draft.has_ode or place.nesting) and place.chance(0.1):
        place.draft.has_ode = True
        return f"evolve({chain}, 0.25)"
    return place.one(chain, f"({chain}^{count(place)})", f"flow({chain}, 0.1, {place.one(2, 5, 13, 40)})")


def ode(place, d, e, kind):
    place.draft.has_ode = True
    velocity = f"(tanh ◇ {some_map(place.closed().but(smooth=True, depth=0), d, d, kind)})"
    return place.one(f"evolve({velocity}, 0.2)", f"ode(cos(t) * {velocity} for t in {place.one('0..0.25', '1..0.8')})")


def named(place, d, e, kind):
    """A definition of the file: plain, annotated, or with parameters."""
    draft, place = place.draft, place.closed().but(counters=())
    if (d, e, kind, place.smooth) in draft.maps and place.chance(0.5):
        return draft.maps[d, e, kind, place.smooth]
    name, body = draft.fresh("layer"), as_map(some_map(place, d, e, kind))
    arrow = {"point": "R^{} -> R^{}", "causal": "causal R^{} ~> R^{}", "any": "R^{} ~> R^{}"}[kind].format(d, e)
    match place.one("plain", "annotated", "generic", "higher"):
        case "plain":
            draft.statements.append(f"map {name} = {body}")
        case "annotated":
            draft.statements.append(f"map {name} : {arrow} = {body}")
        case "generic":
            draft.statements.append(f"map {name}(shift: R^n)(mu, x, s) = {body}(mu, x, s) + shift / n")
            name += f"({constant(place, (e,))})"
        case "higher":
            draft.statements.append(f"map {name}(f: {arrow}, gain: R = 0.5) = gain * f")
            name += f"({listed([body, *[number(place)] * place.one(0, 1)])})"
    draft.maps[d, e, kind, place.smooth] = name
    return name
