"""Walks the syntax tree of a well-typed program, on one point at a time."""

import functools
import math
from importlib.resources import files

import numpy as np

from dia.syntax import tree
from dia.syntax.parser import parse_file, source_of
from fuzz.oracle import maps
from fuzz.oracle.builtins import BUILTINS, COMPARISONS, OPERATORS, as_map, concat, whole
from fuzz.oracle.maps import Chain, Map, Measure, pointwise
from fuzz.oracle.rounding import TooCostly, filled, literally, now, operands, shape_of, unspecified


class Scope(dict):
    def __init__(self, outer, names=()):
        super().__init__(names)
        self.outer = outer

    def __missing__(self, name):
        return self.outer[name]

    def knows(self, name):
        return name in self or (self.outer.knows(name) if isinstance(self.outer, Scope) else name in self.outer)


@functools.lru_cache(4)
def parsed(text):
    return parse_file(source_of(text, "<oracle>"))


@functools.cache
def prelude():
    return definitions(parsed(files("dia").joinpath("prelude.dia").read_text("utf-8")), {}, BUILTINS)


def definitions(statements, given, scope):
    """The scope after the statements. `given` has a value for each dim, param and memory without a default."""
    for statement in statements:
        match statement:
            case tree.Definition(binding=binding, keyword=keyword):
                scope = Scope(scope, {binding.name.name: defined(binding, binding.lists, scope, keyword == "map")})
                continue
            case tree.Dim(entries=entries):
                pass
            case tree.Param(names=names, default=default):
                entries = [(name, default) for name in names]
            case tree.Memory(name=name, default=default):
                entries = [(name, default)]
        for name, default in entries:
            value = given[name.name] if name.name in given else evaluate(default, scope)
            is_number = isinstance(statement, tree.Param) and type(value) is float
            scope = Scope(scope, {name.name: np.float64(value) if is_number else value})
    return scope


def lift(text, given, context, queries, names=()):
    """Applies `main` to the context's points and to the queries, which are (x, s). Gives None for a fault."""
    f = as_map(definitions(parsed(text), given, Scope(prelude(), names))["main"])
    for stage in maps.stages(f):
        queries = [(maps.moved(stage, context, x, s), s) for x, s in queries]
        context = context.push(stage)
        if not np.isfinite(context.points() + [x for x, _ in queries]).all():
            return None
    return np.array(context.points() + [x for x, _ in queries])


def defined(binding, lists, scope, is_map):
    if not lists:
        value = evaluate(binding.body, scope)
        return as_map(value) if is_map else value
    parameters = lists[0]
    names = [parameter.name.name for parameter in parameters]

    def own(μ, x, s):
        inner = Scope(scope, zip(names, (μ, x, s), strict=False))
        bind_sizes(parameters[1].type or getattr(binding.type, "source", None), x, inner)
        return evaluate(binding.body, inner)

    def function(*values, **named):
        inner = Scope(scope, dict(zip(names, values, strict=False)) | named)
        for name, parameter in zip(names, parameters, strict=True):
            if name not in inner:
                inner[name] = evaluate(parameter.default, inner)
            bind_sizes(parameter.type, inner[name], inner)
        return defined(binding, lists[1:], inner, is_map)

    function.arity = len(names)
    return Map(own) if is_map and len(lists) == 1 and names[0] in ("μ", "mu") else function


def bind_sizes(annotation, value, scope):
    """A name that stands bare in an annotation, and means nothing yet, is that size of the value."""
    if isinstance(annotation, tree.Space):
        for size, found in zip(annotation.sizes, np.shape(value), strict=True):
            if isinstance(size, tree.Name) and not scope.knows(size.name):
                scope[size.name] = float(found)


def evaluate(node, scope):
    now.steps += 1
    if now.steps > now.budget:
        raise TooCostly
    return RULES[type(node)](node, scope)


def is_map(value):
    return isinstance(value, Map) or callable(value)


def combined(operation, *values):
    if any(map(is_map, values)):
        return pointwise(operation, *[as_map(value) if is_map(value) else value for value in values])
    return operation(*values)


def unary(node, scope):
    value = evaluate(node.operand, scope)
    if node.operator == "not":
        return None if value is None else not value
    return combined(lambda a: -a, value)


def operation(node, scope):
    first = node.operators[0]
    if first in ("and", "or"):
        for operand in node.operands:
            if (truth := evaluate(operand, scope)) is not (first == "and"):
                break
        if truth is None and operand is not node.operands[-1]:
            unspecified("a NaN in a condition that a later part may decide")
        return truth
    if first in COMPARISONS:
        with literally():
            return comparison(node, scope)
    values = [evaluate(operand, scope) for operand in node.operands]
    if first == "◇":
        return Chain([as_map(f) for f in reversed(values)])
    if first == "^" and is_map(values[0]):
        return Chain([as_map(values[0])] * whole(values[1]), is_loop=True)
    result = values[0]
    for operator, value in zip(node.operators, values[1:], strict=True):
        result = combined(OPERATORS[operator], result, value)
    return result


def comparison(node, scope):
    """True, False, or None where a NaN is looked at."""
    left = evaluate(node.operands[0], scope)
    for operator, operand in zip(node.operators, node.operands[1:], strict=True):
        right = evaluate(operand, scope)
        if math.isnan(left) or math.isnan(right):
            if operand is not node.operands[-1]:
                unspecified("a NaN in a condition that a later part may decide")
            return None
        if not COMPARISONS[operator](*operands(left, right)):
            return False
        left = right
    return True


def conditional(node, scope):
    truth = evaluate(node.condition, scope)
    taken, other = (node.then, node.otherwise) if truth else (node.otherwise, node.then)
    value = evaluate(taken, scope)
    if truth is None:
        value = combined(lambda a: a * math.nan, value)
    if isinstance(value, float) and (shape := shape_of(lambda: evaluate(other, scope))):
        return filled(shape, value)
    return value


def let(node, scope):
    binding = node.binding
    return evaluate(node.body, Scope(scope, {binding.name.name: defined(binding, binding.lists, scope, False)}))


def literal(node, scope):
    def body(*values):
        return evaluate(node.body, Scope(scope, zip([name.name for name in node.parameters], values, strict=False)))

    return body if len(node.parameters) == 1 else Map(body)


def call(node, scope):
    f = evaluate(node.callee, scope)
    if f is BUILTINS["floor"]:
        with literally():
            return f(evaluate(node.arguments[0].value, scope))
    values = [evaluate(argument.value, scope) for argument in node.arguments if not argument.name]
    named = {argument.name.name: evaluate(argument.value, scope) for argument in node.arguments if argument.name}
    if values[1:] and isinstance(values[0], Measure | None) and getattr(f, "arity", 1) == 1:
        f = as_map(f)
    if isinstance(f, Map):
        return f.apply(None, values[0], None) if len(values) == 1 else f.apply(*[*values, None][:3])
    return f(*values, **named)


def indexed(node, scope):
    array = evaluate(node.array, scope)
    with literally():
        picks = [pick(index, size, scope) for index, size in zip(node.indices, array.shape, strict=False)]
    for axis, (places, _) in reversed(list(enumerate(picks))):
        array = np.take(array, places, axis)
    return array if all(valid for _, valid in picks) else array * math.nan


def pick(index, size, scope):
    """The places along one axis, and whether they exist."""
    if not isinstance(index, tree.Slice):
        place = whole(evaluate(index, scope))
        return (place, True) if place is not None and -size <= place < size else (0, False)
    ends = [None if end is None else evaluate(end, scope) for end in (index.start, index.stop, index.stride)]
    start, stop, stride = [None if end is None else whole(end) for end in ends]
    if all(end is None or (whole(end) is not None and abs(end) <= size) for end in ends[:2]):
        return list(range(size))[start:stop:stride], True
    if not math.isfinite(ends[1] - ends[0]):
        unspecified("a slice that starts at NaN")
        raise TooCostly  # its length can't be told from the values
    return [0] * round(ends[1] - ends[0]), False


def comprehension(node, scope):
    kind, loop = node.callee and node.callee.name, node.loop
    if isinstance(loop, tree.OverMeasure):
        return over_measure(kind, node, scope)

    def term(i):
        return evaluate(node.body, Scope(scope, {loop.variable.name: float(i)}))

    start, stop = evaluate(loop.start, scope), evaluate(loop.stop, scope)
    if kind == "ode":
        return maps.ode(lambda t: as_map(term(t)), float(start), float(stop))
    terms = [term(i) for i in range(whole(start), whole(stop))]
    if kind == "stack":
        return Chain([as_map(f) for f in terms], is_loop=True)
    if not terms:
        return combined(lambda a: filled(np.shape(a), 0), term(start))
    return combined(OVER_RANGES[kind], *terms)


def over_measure(kind, node, scope):
    """Several `for` run over all the tuples, each with the product of its tokens' weights."""
    loop = node.loop

    def within(scope, binder, y, t):
        return Scope(scope, zip(binder.names, (y, t), strict=False))

    def tuples(scope, binders, logarithm=0.0):
        if not binders:
            return [(scope, logarithm)]
        μ = evaluate(binders[0].measure, scope)
        if μ.is_faulty:
            unspecified("an integral over a cloud with a faulty clause")
        tokens = zip(μ.points(), μ.positions, μ.logarithms, strict=True)
        return [
            each for y, t, w in tokens for each in tuples(within(scope, binders[0], y, t), binders[1:], logarithm + w)
        ]

    def sample():
        inner = scope
        for binder in loop.binders:
            inner = within(inner, binder, evaluate(binder.measure, inner).sample(), 0.0)
        return evaluate(node.body, inner)

    def token(inner, logarithm):
        def clause(part, default):
            return lambda: evaluate(part, inner) if part else default

        parts = (loop.condition, True), (loop.key, 0.0), (loop.weight, 1.0), (loop.score, 0.0)
        return maps.Token(logarithm, clause(node.body, None), *[clause(*part) for part in parts])

    tokens = [token(*each) for each in tuples(scope, loop.binders)]
    top = loop.top and whole(evaluate(loop.top, scope))
    if kind == "cloud":
        return maps.cloud(tokens, top, evaluate(loop.binders[0].measure, scope).positions, sample)
    if kind in ("median", "quantile"):
        kind = evaluate(node.argument.value, scope) if node.argument else 0.5
    return maps.integral(kind, tokens, top, sample, loop.otherwise and (lambda: evaluate(loop.otherwise, scope)))


OVER_RANGES = {
    None: lambda *terms: np.array(terms),
    "concat": concat,
    "sum": lambda *terms: functools.reduce(OPERATORS["+"], terms),
    "mean": lambda *terms: OPERATORS["/"](functools.reduce(OPERATORS["+"], terms), float(len(terms))),
}
RULES = {
    tree.Number: lambda node, scope: node.value,
    tree.Name: lambda node, scope: scope[node.name],
    tree.Parenthesised: lambda node, scope: evaluate(node.inner, scope),
    tree.Array: lambda node, scope: np.array([evaluate(entry, scope) for entry in node.entries]),
    tree.Unary: unary,
    tree.Operation: operation,
    tree.If: conditional,
    tree.Let: let,
    tree.Lambda: literal,
    tree.Call: call,
    tree.Index: indexed,
    tree.Comprehension: comprehension,
}
