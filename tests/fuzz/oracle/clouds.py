"""Evaluates a map on a whole cloud at once, with a bound on the error of each entry.

It knows part of the language, without nested integrals. In return it takes 100,000 tokens, and can tell a small entry
that is right from one that was rounded away. A map is a function of (μ, x, s).
"""

import functools
import operator

import attrs
import numpy as np

from dia.syntax import tree
from fuzz.oracle import bounds
from fuzz.oracle.bounds import Bounded, chosen, given, joined, run, total
from fuzz.oracle.builtins import BUILTINS, COMPARISONS
from fuzz.oracle.evaluator import Scope, parsed

# The layers that divide by a length are written with `norm`, which is right at every scale.
PRELUDE = """
map id = (μ, x) => x
map center = (μ, x) => x - mean(μ)
map attract = (μ, x) => mean(μ) - x
map translate(a) = (μ, x) => x + a
map linear(A) = (μ, x) => A @ x
map flow(v, h, k) = ((μ, x, s) => x + h * v(μ, x, s))^k
map normalize = (μ, x) => x / norm(x)
let scaled(z, eps) = z / norm(concat(z / sqrt(len(z)), sqrt(eps)))
map rmsnorm(gain = 1, eps = 1e-6) = (μ, x) => gain * scaled(x, eps)
map layernorm(gain = 1, bias = 0, eps = 1e-5) = (μ, x) => gain * scaled(x - mean(x), eps) + bias
let cov(μ) = let m = mean(μ) in mean(outer(y - m, y - m) for y in μ)
"""


@attrs.frozen(eq=False)
class Cloud:
    points: object  # a function that gives them, with the tokens along the last axis; called only if they are read
    log_weights: np.ndarray
    positions: Bounded

    def push(self, f):
        def points():
            moved = f(self, across(self.points()), across(self.positions))
            return across(moved.arranged(lambda a: np.broadcast_to(a, (len(a), self.positions.value.size, 1))))

        return attrs.evolve(self, points=functools.cache(points))

    def up_to(self, s):
        return attrs.evolve(self, log_weights=np.where(self.positions.value <= s.value, self.log_weights, -np.inf))


def across(a):
    """Tokens as queries, or the reverse."""
    return a.arranged(lambda array: np.swapaxes(array, -1, -2))


def lift(case, rows):
    """For these rows of the context and then the queries: the points, the bounds, and whether the run may stop."""
    context, count = case.context, len(case.context.points)
    weights = np.ones(count) if context.weights is None else context.weights
    positions = np.arange(count) if context.positions is None else context.positions
    # Long doubles have the range for what overflows in float64, but they are slow.
    with bounds.in_precision(context.points.dtype.type, np.longdouble if count < 100 else np.float64):

        def exact(array):
            array = np.ascontiguousarray(array.T, run.working)[..., None, :]
            return Bounded(array, np.zeros_like(array))

        μ = Cloud(
            functools.cache(lambda: exact(context.points)), np.log(weights / weights.max())[None], exact(positions)
        )
        x = across(exact(np.concatenate([context.points, case.queries])[rows]))
        s = across(exact(np.concatenate([positions, case.query_positions])[rows]))
        main = definitions(parsed(PRELUDE) + parsed(case.text), case.values)["main"]
        moved = main(μ, x, s)
        value, error = (np.broadcast_to(a[..., 0].T, (len(rows), len(a))) for a in (moved.value, moved.error))
        error = np.where(np.isfinite(value + error), error + run.eps * np.abs(value) + run.tiny, np.inf)
        return value, error, run.may_fault or not np.isfinite(error).all()


def definitions(statements, values):
    scope = Scope(NAMES, {name: given(value) for name, value in values.items()})
    for statement in statements:
        if isinstance(statement, tree.Definition):
            scope[statement.binding.name.name] = defined(statement.binding, scope)
        elif statement.default:
            scope[statement.names[0].name] = evaluate(statement.default, scope)
    return scope


def defined(binding, scope):
    if not binding.lists:
        return evaluate(binding.body, scope)
    (parameters,) = binding.lists

    def function(*values, **named):
        inner = {entry.name.name: entry.default and evaluate(entry.default, scope) for entry in parameters}
        return evaluate(binding.body, Scope(scope, inner | dict(zip(inner, values, strict=False)) | named))

    return function


def evaluate(node, scope):
    return RULES[type(node)](node, scope)


def whole(a):
    return int(a.value.item())


def chain(factors):
    def apply(μ, x, s):
        for f in factors:
            μ, x = μ.push(f), f(μ, x, s)
            if len(factors) > 8:  # now, or the pushforwards would call each other as deep as the loop is long
                μ.points()
        return x

    return apply


def operation(node, scope):
    first, *others = [evaluate(operand, scope) for operand in node.operands]
    if node.operators[0] == "◇":
        return chain([*reversed(others), first])
    if callable(first):
        return chain([first] * whole(others[0]))
    for sign, other in zip(node.operators, others, strict=True):
        first = (
            bounds.compared(COMPARISONS[sign], first, other) if sign in COMPARISONS else OPERATORS[sign](first, other)
        )
    return first


def literal(node, scope):
    names = [name.name for name in node.parameters]
    skipped = len(names) == 1  # x => … has no context
    return lambda *values: evaluate(node.body, Scope(scope, zip(names, values[skipped:], strict=False)))


def call(node, scope):
    values = [evaluate(argument.value, scope) for argument in node.arguments if not argument.name]
    named = {argument.name.name: evaluate(argument.value, scope) for argument in node.arguments if argument.name}
    return evaluate(node.callee, scope)(*values, **named)


def indexed(node, scope):
    def place(index):
        if isinstance(index, tree.Slice):
            return slice(*[end and place(end) for end in (index.start, index.stop, index.stride)])
        return whole(evaluate(index, scope))

    return evaluate(node.array, scope).arranged(operator.itemgetter(tuple(map(place, node.indices))))


def integral(node, scope):
    loop = node.loop
    (binder,) = loop.binders
    μ = evaluate(binder.measure, scope)
    inner = Scope(scope, zip(binder.names, (μ.points(), μ.positions), strict=False))
    exponents = given(0)
    if loop.weight and isinstance(loop.weight, tree.Call) and loop.weight.callee.name == "exp":
        exponents = evaluate(loop.weight.arguments[0].value, inner)  # `weighted exp(S)` is `softmax S`
        run.may_fault |= bool((exponents.value + exponents.error > np.log(run.largest) - 1).any())
    elif loop.weight:
        exponents = NAMES["log"](evaluate(loop.weight, inner))
    if loop.score:
        exponents = exponents + evaluate(loop.score, inner)
    counts = (μ.log_weights > -np.inf) & (evaluate(loop.condition, inner) if loop.condition else True)
    result = reduced(node.callee.name, evaluate(node.body, inner), with_weights(exponents, μ, counts))
    is_empty = ~counts.any(axis=-1, keepdims=True)
    run.may_fault |= bool(is_empty.any() and not loop.otherwise)
    return chosen(is_empty, evaluate(loop.otherwise, scope) if loop.otherwise else given(np.nan), result)


def with_weights(exponents, μ, counts=True):
    """The highest score is taken off first, or a large one would round the weights away."""
    scores = np.where(counts & (μ.log_weights > -np.inf), exponents.value, -np.inf)
    value = scores - scores.max(axis=-1, keepdims=True) + μ.log_weights
    return Bounded(value, np.broadcast_to(exponents.error, value.shape))


def reduced(kind, body, exponents):
    if kind == "mean":
        return bounds.weighted_mean(body, exponents)
    counts = exponents.value > -np.inf
    error = np.where(counts, body.error, 0).max(axis=-1, keepdims=True)
    if kind == "max":
        return Bounded(np.where(counts, body.value, -np.inf).max(axis=-1, keepdims=True), error)
    slack = np.where(counts, exponents.error - run.eps * exponents.value, 0).max(axis=-1, keepdims=True)
    top, bottom = map(bounds.log_mass, (np.where(counts, exponents.value + body.value, -np.inf), exponents.value))
    return Bounded(top - bottom, error + 2 * slack + run.eps * (4 + np.abs(top) + np.abs(bottom)))


def mean(a):
    if isinstance(a, Cloud):
        return bounds.weighted_mean(a.points(), with_weights(given(0), a))
    return total(a) / given(a.shape[0])


def as_row(a):
    return a.arranged(lambda array: array[None])


def constant(name):
    def make(*sizes, **named):
        return given(BUILTINS[name](*map(whole, sizes), **{key: whole(value) for key, value in named.items()}))

    return make


OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
OPERATORS |= {"@": operator.matmul, "^": operator.pow}
NAMES = bounds.FUNCTIONS | {name: constant(name) for name in ("eye", "zeros", "ones", "randn")}
NAMES |= {
    "linspace": lambda a, b, n: a + (b - a) * given(np.linspace(0, 1, whole(n))),
    "len": lambda a: given(a.shape[0]),
    "sum": total,
    "mean": mean,
    "dot": operator.matmul,
    "outer": lambda a, b: a.arranged(lambda array: array[:, None]) * b,
    "diag": lambda a: a.arranged(lambda array: np.einsum("ii...->i...", array)),
    "concat": lambda *parts: joined([part if part.shape else as_row(part) for part in parts]),
    "causal": lambda f: lambda μ, x, s: f(μ.up_to(s), x, s),
}
RULES = {
    tree.Number: lambda node, scope: given(node.value),
    tree.Name: lambda node, scope: given(np.pi) if node.name == "pi" else scope[node.name],
    tree.Parenthesised: lambda node, scope: evaluate(node.inner, scope),
    tree.Array: lambda node, scope: joined([as_row(evaluate(entry, scope)) for entry in node.entries]),
    tree.Unary: lambda node, scope: -evaluate(node.operand, scope),
    tree.If: lambda node, scope: chosen(
        *[evaluate(part, scope) for part in (node.condition, node.then, node.otherwise)]
    ),
    tree.Let: lambda node, scope: evaluate(
        node.body, Scope(scope, {node.binding.name.name: defined(node.binding, scope)})
    ),
    tree.Operation: operation,
    tree.Lambda: literal,
    tree.Call: call,
    tree.Index: indexed,
    tree.Comprehension: integral,
}
