"""Expressions that read a measure."""

from fuzz.generate import maps, values
from fuzz.generate.place import constant, fill, memory, number

SCORES = ["dot({x}, {y})", "{r} * dot({A} @ {x}, {A} @ {y})", "-norm({x} - {y})^2 / 0.8", "{a}", "{a}"]
ROUGH_SCORES = ["-norm({x} - {y})", "300 * dot({x}, {y})", "log(relu({a}))", "if {c} then {a} else log(0)"]
WEIGHTS = ["1 / (1 + norm({x} - {y})^2)", "exp(tanh({a}))", "1 + {a}^2"]
ROUGH_WEIGHTS = ["relu({a})", "abs({a})", "exp({a})", "(if {c} then 1 else 0)", "max(1 - norm({x} - {y}), 0)", "{a}"]
CONDITIONS = ["{c}", "{c}", "norm({x} - {y}) < 1.5", "norm({x} - {y}) > 0"]

KEYS = ["dot({x}, {y})", "-norm({x} - {y})", "{a}", "{a}", "floor({a})"]
FRACTIONS = ["0", "1", "0.25", "0.3", "0.75", "0.9", "sigmoid({r})"]


def measure(place, width=None, may_vary=False):
    """The text of a measure, its width, and the kind of map that may push it. None may if it moves with the query."""
    known = [entry for entry in place.measures if width in (None, entry[1])]
    if may_vary and place.variables and place.chance(0.04):
        width = width or values.some_size(place)
        return f"cloud([{values.leaf(place, (width,))}, {values.leaf(place, (width,))}], [1, 3])", width, None
    if known and not place.chance(0.1):
        text, width, pushed_by = place.one(*known, known[-1])
    else:
        width, pushed_by = width or values.some_size(place), "any"
        text = fixed_measure(place, width)
    if may_vary and place.depth >= 0 and place.chance(0.08):
        return reweighed(place, text, width), width, None
    if pushed_by and place.depth >= 0 and place.chance(0.2):
        if may_vary and place.chance(0.3):
            z = place.draft.fresh("z")
            moved = values.value(place.but(measures=(), depth=1).knowing(z, (width,)), (width,))
            return f"push({z} => {moved}, {text})", width, None
        text = f"push({maps.some_map(place.closed().deeper(), width, width, pushed_by)}, {text})"
    return text, width, pushed_by


def reweighed(place, text, width):
    """`cloud(… for y in μ …)`, which may read no query."""
    y = place.draft.fresh("y")
    inside = place.closed().but(depth=1, nesting=3).knowing(y, (width,))
    holes = holes_for(place.closed(), inside, y, width)
    clauses = fill(clauses_of(inside), **holes)
    return f"cloud({y if place.chance(0.5) else values.value(inside, (width,))} for {y} in {text}{clauses})"


def fixed_measure(place, width):
    if place.chance(0.6):
        return memory(place, width)
    if place.chance(0.5):
        return f"{place.one('gaussian', 'uniform', 'sphere')}({place.one(1, 2, 3)}, {width}, seed={place.one(0, 1)})"
    extras = place.one("", ", weights=[1, 0, 3]", ", positions=[2, -1, 2]", ", [0.1, 2, 1], [0.5, 0, 1]")
    return f"cloud({constant(place, (3, width))}{extras})"


def integral(place, shape):
    text, width, _ = measure(place, may_vary=True)
    if shape == (width,) and place.chance(0.15):
        return f"mean({text})"
    if shape == (width, width) and place.chance(0.4):
        return f"cov({text})"
    if shape == (width,) and width < 10 and place.chance(0.1):
        matrix = place.one("{C}", "inv(sqrtm({C} + eye({d})))", *["sqrtm({C})"] * (not place.smooth))
        return f"({matrix.format(C=f'cov({text})', d=width)} @ {values.leaf(place, shape)})"
    if not shape and not place.smooth and place.chance(0.05):
        place.draft.sees_tokens = True
        return f"count({text})"
    y, loop, inside = binder(place, text, width)
    holes = holes_for(place, inside, y, width)
    if inside.nesting < 3 and place.chance(0.1):
        text, other, _ = measure(place)
        _, second, inside = binder(inside, text, other)
        loop, holes = f"{loop} {second}", holes_for(place, inside, y, width)
    rough = not place.smooth
    body = y if shape == (width,) and place.chance(0.3) else values.value(inside, shape)
    if place.chance(0.08):
        return special(place, width, shape, body, loop, holes)
    clauses = fill(clauses_of(inside), **holes)
    if not shape and rough and place.chance(0.06):
        place.draft.sees_tokens = True
        return f"count({body} {loop}{clauses})"
    if place.chance(0.85 if clauses and not clauses.startswith(" softmax") else 0.2):
        clauses += f" else {values.value(place.but(depth=place.depth - 2), place.one(shape, ()))}"
    kind = place.one(*["mean"] * 10, *["logmeanexp"] * 2, *["max", "min", "max", "min", "median", "quantile"] * rough)
    if kind == "quantile":
        clauses += f", {fill(place.one(*FRACTIONS), **holes)}"
    return f"{kind}({body} {loop}{clauses})"


def binder(place, text, width):
    """The token's name, the text of `for y in μ`, and the place inside."""
    draft = place.draft
    y, t = draft.fresh("y"), draft.fresh("t")
    inside = place.knowing(y, (width,)).but(nesting=place.nesting + 1)
    draft.nesting = max(draft.nesting, inside.nesting)
    if place.chance(0.3):
        inside = inside.but(positions=(*inside.positions, t))
    return y, f"for {f'({y}, {t})' if t in inside.positions else y} in {text}", inside


def holes_for(place, inside, y, width):
    small = inside.but(depth=min(inside.depth, 2) - 1)
    return {
        "x": lambda: values.leaf(place, (width,)),
        "y": y,
        "s": inside.position,
        "A": lambda: constant(place, (2, width)),
        "r": lambda: number(place),
        "k": lambda: place.one(1, 1, 2, 3),
        "a": lambda: values.value(small, ()),
        "c": lambda: values.condition(small),
    }


def clauses_of(place):
    """A template of the clauses before `else`."""
    rough = not place.smooth
    clauses = f" if {place.one(*CONDITIONS)}" if rough and place.chance(0.3) else ""
    if rough and place.chance(0.1):
        place.draft.sees_tokens = True
        clauses += f" top {{k}} by {place.one(*KEYS, *['{s}'] * bool(place.positions))}"
    clauses += f" weighted {place.one(*WEIGHTS, *ROUGH_WEIGHTS * rough)}" if place.chance(0.25) else ""
    scores = SCORES * 2 + ROUGH_SCORES * rough + ["{r} * {s}", "({s} - {s}) / 2"] * 2 * bool(place.positions)
    return clauses + (f" softmax {place.one(*scores)}" if place.chance(0.45) else "")


def special(place, width, shape, body, loop, holes):
    """What the simplifier looks for: a ratio with a common factor, or a body that separates."""
    factor = fill(place.one("exp(dot({x}, {y}) / 4)", "exp(-norm({x} - {y})^2 / 8)", "exp(tanh({a}))"), **holes)
    ratio = f"(mean({factor} * {body} {loop}) / mean({factor} {loop}))"
    if place.chance(0.5):
        return ratio
    of_token = values.value(place.closed().but(depth=1).knowing(holes["y"], (width,)), shape)
    product = fill(place.one("dot({x}, {y})", "dot({A} @ {x}, {A} @ {y})", "(1 + dot(tanh({x}), sin({y})))"), **holes)
    return f"mean({product} * {of_token} {loop})"


def application(place, shape):
    """A map at any measure, point and position."""
    text, width, pushed_by = measure(place, may_vary=True)
    place = place.but(depth=place.depth + place.one(0, 1))
    if pushed_by and place.chance(0.5):
        f = maps.some_map(place.closed(), width, shape[0], "any" if pushed_by == "any" else "masked")
    elif place.chance(0.7):
        f = maps.flat(place.but(measures=()), width, shape[0], width)
    else:
        f = maps.some_map(place.but(measures=()), width, shape[0], "point")
    position = (
        place.one("{s}", "{s}", "{s} + 1", "floor({s} / 2) * 2 + 2") if place.positions else place.one("1", "1e12")
    )
    reads = place.draft.reads_positions
    position = fill(position, s=place.position)
    place.draft.reads_positions = reads  # unless the map reads it, handing it on is no use of it
    return f"({f})({text}, {values.value(place, (width,))}, {position})"
