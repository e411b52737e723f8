"""Expressions of a given shape.

In a template, {a} has the shape that is wanted, which is (m,) or (m, n). {r} is a number, {c} a condition, and
{v_k}, {v_mk}, … are arrays of those sizes, where k is a size drawn once for the template.
"""

import functools
import re

from fuzz.generate import integrals
from fuzz.generate.place import constant, fill, listed, number, space

DEFINITE = "(eye({m}) + (let B = tanh({v_mk}) in B @ transpose(B)))"
SMOOTH = {
    "any": [
        *["({a} + {a})", "({a} - {a})", "({a} * {a})", "({r} * {a})", "tanh({a})"] * 2,
        *["({a} + {r})", "({r} - {a})", "({a} * {r} + {a})", "(-{a})", "({a} / (1 + {a}^2))", "({a} / 3)", "({a}^2)"],
        *["sin({a})", "cos({a})", "erf({a})", "exp(-{a}^2)", "exp(tanh({a}))", "log(1 + {a}^2)", "sqrt(1 + {a}^2)"],
        *["gelu({a})", "sigmoid({a})", "((1 + {a}^2)^{power})", "(2^sin({a}))", "acos(0.9 * cos({a}))"],
        *["atan2({a}, 2 + sin({r}))", "atan({a})", "tan(sin({a}))", "asin(0.9 * sin({a}))", "log1p(sin({a}) / 2)"],
        *["sinh(2 * tanh({a}))", "cosh(atan({a}))", "expm1(tanh({a}))"],
    ],
    0: [
        *["dot({v_k}, {v_k})", "{v_k}[{i_k}]", "(norm({v_k})^2)"] * 3,
        *["({v_k} @ {v_k})", "sum({v_k})", "mean({v_k})", "sum({v_kj})", "{v_kj}[{i_k}, {i_j}]", "len({v_kj})"],
        *["sum({v_kk}^2)", "mean(exp(tanh({v_kk})))", "trace({v_kk})", "det(tanh({v_kk}))"],
        "logdet(eye({k}) + (let B = tanh({v_kj}) in B @ transpose(B)))",
        "sum(exp(eigvalsh(let B = tanh({v_kk}) in B + transpose(B)) / {k}))",
        "sum(svdvals({v_kj})^2)",
    ],
    1: [
        *["({v_mk} @ {v_k})"] * 5,
        *["({v_k} @ {v_km})", "{v_km}[{i_k}]", "{v_mk}[:, {i_k}]", "diag({v_mm})", "softmax({a})", "{a}[::-1]"],
        *["concat({a}, {v_k})[:{m}]", "concat({r}, {a})[-{m}:]", "concat({a}, {a})[::2]", "reshape({v_m1}, {m})"],
        "solve(eye({m}) + (let B = tanh({v_mm}) in B @ transpose(B)), {a})",
        *[f"({name}{DEFINITE} @ {{a}})" for name in ("inv", "sqrtm", "cholesky")],
        *["cumsum({a})", "logspace(sin({r}), 1, {m})"],
    ],
    2: [
        *["outer({v_m}, {v_n})"] * 3,
        *["({v_mk} @ {v_kn})", "transpose({v_nm})", "reshape({v_nm}, {m}, {n})", "{v_kmn}[{i_k}]", "{a}[::-1, :]"],
        *["entrywise(sin, {a})", "entrywise(exp, tanh({a}))", "(inv(2 * eye({m}) + sin({v_mm}) / {m}) @ {a})"],
        *["(diag({v_m}) @ {a})", "(expm(tanh({v_mm}) / {m}) @ {a})", "solve(2 * eye({m}) + sin({v_mm}) / {m}, {a})"],
    ],
}
ROUGH = {
    "any": [
        *["(if {c} then {a} else {a})"] * 4,
        *["abs({a})", "sign({a})", "floor({a})", "relu({a})", "max({a}, {a})", "min({r}, {a})", "({a} % {modulus})"],
        *["sqrt(abs({a}))", "(abs({a})^{exponent})", "({a}^3)", "atan2({a}, {a})", "(({a}) % (1 + {a}^2))"],
        "(let z = {r} in if z > 0 then log(z) * {a} else sqrt(-z) * {a})",
        "(let z = {r} in if z != 0 and 1 / z < 2 then {a} / z else {a})",
        "(if len({v_k}) > {k} then {a} * ones({k})[{k}] else {a})",
        "(if {c} then {a} else {a} * {v_k}[{k}])",
        "(if abs(tanh({r})) > 2 then {a} * sum({v_k}[{k}:{k} + 2]) else {a})",
    ],
    0: [
        "norm({v_k})",
        "norm({v_k})",
        "norm({v_kj})",
        "max({v_k})",
        "min({v_k})",
        "max({v_kj})",
        "min(sqrt(abs({v_kk})))",
        *["argmax({v_k})", "argmin({v_k})", "{v_k}[argmin({v_k})]", "{v_k}[argmax({v_k})]", "svdvals({v_kj})[-1]"],
    ],
    1: [
        *["(let z = {a} in if norm(z) > 0 then z / norm(z) else z)", "sort({a})", "argsort({a})", "svdvals({v_mm})"],
        *["(sqrtm(let B = {v_mk} in B @ transpose(B)) @ {a})", "eigvalsh(let B = {v_mm} in B + transpose(B))"],
    ],
    2: [],
}
FAULTY = ["log({a})", "sqrt({a})", "({a} / {a})", "acos({a})", "exp({a})", "({a}^{a})", "({a}^-1)", "({a} % {r})"]
FAULTY += ["tan({a})", "asin({a})", "sinh({a})", "cosh({a})", "log1p({a})", "expm1({a})"]
FAULTY_VECTORS = ["(inv({v_mm}) @ {a})", "(sqrtm({v_mm}) @ {a})", "(sqrtm(diag({v_m})) @ {a})"]
FAULTY_VECTORS += ["eigvalsh({v_mm})", "(cholesky(diag({v_m})) @ {a})", "(logdet({v_kk}) * {a})"]
AMBIGUOUS = re.compile(r"\^|\b(exp|log|sqrt)\(")  # refused on a square matrix, where each could be a matrix function


def value(place, shape):
    if len(shape) > 2:
        return constant(place, shape)
    if place.depth <= 0:
        return leaf(place, shape)
    ways = {from_template: 12, leaf: 2, bound: 1, called: 1, over_range: 1, written_out: len(shape) and 1}
    ways |= {integrals.integral: 6 if place.measures and place.nesting < 2 else int(place.nesting < 3)}
    ways |= {integrals.application: 3, through_matrix: 3, sliced: 1} if len(shape) == 1 else {}
    ways |= {each_entry: 3 if len(shape) == 2 else 1} if shape and max(shape) < 10 else {}
    ways |= {filled_branch: 1} if shape and place.variables and not place.smooth else {}
    return place.weighted(ways)(place.deeper(), shape)


def leaf(place, shape):
    """Mostly a variable, brought to the shape: a program of constants would test little."""
    if not shape and place.positions and not place.smooth and place.chance(0.15):
        return fill(place.one("({s} - {s})", "sin({s})", "({s} % 3)", "{s}"), s=place.position)
    if not place.variables or place.chance(0.2):
        return constant(place, shape)
    recent = [*place.variables, *place.variables[-2:], place.variables[-1]]
    fitting = [name for name, known in recent if known == shape]
    if fitting and place.chance(0.85):
        first, second = place.one(*fitting), place.one(*fitting)
        return f"({first} - {second})" if first != second and place.chance(0.6) else first
    name, known = place.one(*recent)
    if len(known) == 1 and len(shape) == 1:
        return f"({constant(place, shape + known)} @ {name})"
    if len(known) == 1 and len(shape) == 2:
        return f"outer({leaf(place, shape[:1])}, {leaf(place, shape[1:])})"
    if len(known) == 1 and place.chance(0.5):
        return f"dot({name}, {leaf(place, known)})"
    entry = f"{name}[{listed(place.draft.random.randrange(-size, size) for size in known)}]" if known else name
    return f"({entry} * {constant(place, shape)})" if shape else entry


def from_template(place, shape):
    group = place.one("any", len(shape))
    templates = SMOOTH[group] + ([] if place.smooth else ROUGH[group])
    if not place.smooth and place.chance(0.07):
        templates = FAULTY + FAULTY_VECTORS * (len(shape) == 1)
    is_square = len(shape) == 2 and shape[0] == shape[1]
    template = place.one(*[text for text in templates if not (is_square and AMBIGUOUS.search(text))])
    sizes = {"k": some_size(place), "j": place.one(1, 2, 3), "1": 1} | dict(zip("mn", shape, strict=False))
    arrays = ["k", "m", "n", "kj", "mk", "km", "mm", "kk", "m1", "kn", "nm", "kmn"]
    holes = {f"v_{word}": functools.partial(array, place, word, sizes) for word in arrays}
    holes |= {f"i_{letter}": functools.partial(index, place, sizes[letter]) for letter in "kj"}
    return fill(
        template,
        a=lambda: value(place, shape),
        r=lambda: value(place, ()),
        c=lambda: condition(place),
        power=lambda: place.one("0.5", "-0.5", "-1", "-1.5", "0.3", "-2", "0", "1"),
        exponent=lambda: place.one("0.5", "1.5", "0.3", "4", "7"),
        modulus=lambda: place.one("1", "0.7", "(-2)"),
        **{letter: size for letter, size in sizes.items() if letter != "1"},
        **holes,
    )


def array(place, word, sizes):
    shape = tuple(sizes[letter] for letter in word)
    return constant(place, shape) if shape[1:] and place.chance(0.6) else value(place, shape)


def some_size(place):
    widths = [shape[0] for _, shape in place.variables if shape]
    return place.one(*widths) if widths and place.chance(0.8) else place.size()


def index(place, size):
    """Written out, or computed; a computed one is sometimes out of range, or not whole."""
    if place.smooth or place.chance(0.6):
        return place.draft.random.randrange(-size, size)
    options = ["floor(3 * {r}) % {size}", "floor({r}) % {size} - {size}"]
    options += ["{i} % {size}"] * 3 * bool(place.counters)
    options += ["floor({s}) % {size}", "min(abs(floor({s})), {size} - 1)"] * 2 * bool(place.positions)
    template = "{s}" if place.positions and place.chance(0.08) else place.one(*options)
    if not place.variables and "{r}" in template:
        return 0
    return fill(
        template, r=lambda: varying(place), i=lambda: place.one(*place.counters)[0], s=place.position, size=size
    )


def varying(place):
    """A number that the checker can't know."""
    name, shape = place.one(*place.variables)
    return f"sum({name})" if shape else name


def condition(place):
    simple = ["{r} {than} {r}", "{r} {than} {number}"] * 2 + ["{number} {than} {r} {than} {r}"]
    simple += ["{s} {than} {s}", "{s} {than} {s} - {number}", "{s} == {s}", "{s} % 2 != 0"] * bool(place.positions)
    simple += ["{i} % 2 == 0", "{i} {than} 1"] * bool(place.counters)
    compound = ["({c} and {c})", "({c} or {c})", "(not {c})", "{r} != {r}"] * (place.depth >= -1)
    return fill(
        place.one(*simple, *compound),
        r=lambda: value(place.deeper(), ()),
        c=lambda: condition(place.deeper()),
        than=lambda: place.one("<", "<=", ">", ">="),
        number=lambda: number(place),
        s=place.position,
        i=lambda: place.one(*place.counters)[0],
    )


def filled_branch(place, shape):
    branches = [value(place, shape), value(place, ())]
    then, otherwise = branches[:: place.one(1, -1)]
    name, known = place.variables[0]
    return f"(if {f'sum({name})' if known else name} > {number(place)} then {then} else {otherwise})"


def each_entry(place, shape):
    z = place.draft.fresh("z")
    inside = place.but(measures=(), depth=min(place.depth, 2), nesting=3).knowing(z, ())
    return f"entrywise({z} => {value(inside, ())}, {value(place, shape)})"


def bound(place, shape):
    name, inner = place.draft.fresh("u"), place.one(shape, (), (some_size(place),))
    if place.chance(0.2) and place.variables[1:]:  # hides an outer name
        name, inner = place.variables[-1]
    return f"(let {name} = {value(place, inner)} in {value(place.knowing(name, inner), shape)})"


def called(place, shape):
    """A function: a local one, or one of the file with a generic size and a default."""
    draft, inner = place.draft, (some_size(place),)
    f, z, gain, size = draft.fresh("f"), draft.fresh("z"), draft.fresh("g"), draft.fresh("n")
    if place.chance(0.5):
        body = value(place.knowing(z, inner), shape)
        return f"(let {f}({z}) = {body} in {f}({value(place, inner)}) - 2 * {f}({leaf(place, inner)}))"
    if place.chance(0.4):
        body = value(place.closed().but(counters=()).knowing(z, inner), shape)
        draft.statements.append(f"let {f}({z}, {gain} = 2) = {gain} * {body}")
    else:
        weights = constant(place.closed().but(counters=()), shape)
        result = f"{gain} * sum({z} * linspace(0, 1, {size})) / {size} * {weights}"
        draft.statements.append(f"let {f}({z}: R^{size}, {gain}: R = 1 / {size}) : {space(shape)} = {result}")
    return f"{f}({value(place, inner)}{place.one('', ', 0.5', f', {gain}={leaf(place, ())}')})"


def over_range(place, shape):
    if shape and shape[0] < 6 and place.chance(0.5):
        name = place.draft.fresh("i")
        pieces = place.one(*[pieces for pieces in range(1, 6) if shape[0] % pieces == 0])
        if len(shape) == 1 and place.chance(0.5):
            inside = place.but(counters=(*place.counters, (name, 0, pieces)))
            return f"concat({value(inside, (shape[0] // pieces,))} for {name} in 0..{pieces})"
        inside = place.but(counters=(*place.counters, (name, 0, shape[0])))
        return f"[{value(inside, shape[1:])} for {name} in 0..{shape[0]}]"
    kind = place.one("sum", "mean")
    loop, _, inside = place.counting(least=int(kind == "mean"))
    return f"{kind}({value(inside, shape)} for {loop})"


def written_out(place, shape):
    if shape[0] <= 3:
        return f"[{listed(value(place.deeper(), shape[1:]) for _ in range(shape[0]))}]"
    return f"concat({value(place, (shape[0] - 1,))}, {value(place, ())})" if len(shape) == 1 else leaf(place, shape)


def through_matrix(place, shape):
    """Few templates ask for a matrix, so without this most would be constants."""
    width = place.one(shape[0], some_size(place))
    if shape[0] * width > 400:
        return leaf(place, shape)
    return f"({value(place.but(depth=max(place.depth, 1)), (*shape, width))} @ {leaf(place, (width,))})"


def sliced(place, shape):
    """A slice that moves."""
    (length,), start = shape, index(place, 3)
    start = start % 3 if isinstance(start, int) else f"abs({start})"
    if place.chance(0.5):
        return f"(let j = {start} in {value(place, (length + 3,))}[j:j + {length}])"
    return f"(let j = {start} in {value(place, (4 * length,))}[j * {length}:(j + 1) * {length}])"
