"""Definitions and calls: arguments, defaults, annotations and generic sizes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import attrs

from dia.check.checker import Checker
from dia.check.kinds import as_array, as_map, as_measure, as_number, as_point, heading
from dia.check.maps import apply, hole, placeholder
from dia.check.names import bare_sizes, suggestion, uses
from dia.check.signatures import check_annotation
from dia.check.solver import symbols
from dia.check.statics import as_size
from dia.check.values import (
    UNKNOWN,
    Builtin,
    Closure,
    Deferred,
    Formula,
    Function,
    MapValue,
    MeasureValue,
    Operand,
    Scope,
    Unknown,
    Value,
    free_in,
    takes_one,
)
from dia.syntax import tree
from dia_runtime.errors import CheckError, Label, Span
from dia_runtime.ir import build
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import Polynomial, Shape, Size, space

_CONTEXT_NAMES = ("μ", "mu")


@attrs.frozen(eq=False)
class Written(Formula):
    """A map that was written as a function of (μ, x) or (μ, x, s)."""

    function: Closure = attrs.field(kw_only=True)


def captured(node: tree.Expression | tree.Binding, scope: Scope) -> dict[str, Value]:
    return {name: scope[name] for name in uses(node) if name in scope}


def own_list(binding: tree.Binding, keyword: str) -> tuple[tree.Parameter, ...]:
    """A map's (μ, x) or (μ, x, s)."""
    lists = binding.lists
    return lists[-1] if keyword == "map" and lists and lists[-1][0].name.name in _CONTEXT_NAMES else ()


def defined(checker: Checker, binding: tree.Binding, keyword: str, scope: Scope) -> Value:
    lists, own = binding.lists, own_list(binding, keyword)
    if own and len(own) not in (2, 3):
        raise checker.error("a map's own arguments are (μ, x) or (μ, x, s)", own[0].name.span)
    _check_distinct(checker, [parameter.name for parameters in lists for parameter in parameters])
    scope = captured(binding, scope)
    lists = lists[:-1] if own else lists
    name, free = binding.name, free_in(scope.values())
    closure = Closure(name.name, keyword, name.span, lists, own, binding.type, binding.body, scope, free)
    return closure if lists else _concluded(checker, closure)


def literal(checker: Checker, expression: tree.Lambda, scope: Scope) -> Value:
    _check_distinct(checker, expression.parameters)
    parameters = tuple(tree.Parameter(name, None, None) for name in expression.parameters)
    scope = captured(expression, scope)
    function = Closure(
        "", "", expression.span, (parameters,), (), None, expression.body, scope, free_in(scope.values())
    )
    return function if len(parameters) == 1 else _as_formula(checker, function)


def _check_distinct(checker: Checker, names: Iterable[tree.Name]) -> None:
    seen = set()
    for name in names:
        if name.name in seen and name.name != "_":
            raise checker.error(f"two parameters are called {name.name}", name.span)
        seen.add(name.name)


def _as_formula(checker: Checker, function: Closure) -> Formula:
    """The map whose value is a function of (μ, x) or (μ, x, s)."""
    (parameters,) = function.lists

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        state: tuple[Value, ...] = measure, point, position
        values = zip(parameters, state, strict=False)
        given: list[Operand | None] = [Operand(value, parameter.name.span) for parameter, value in values]
        return as_point(checker, Operand(entered(checker, function, given), function.body.span))

    return Written(checker.visible(function.span), function.free, value_at, function=function)


def called(
    checker: Checker, callee: Operand, arguments: Sequence[Operand], named: dict[str, Operand], span: Span
) -> Value:
    function = callee.value
    on_context = len(arguments) > 1 and isinstance(arguments[0].value, MeasureValue)
    if isinstance(function, MapValue) or (on_context and takes_one(function)):
        return _applied(checker, callee, arguments, named, span)
    if isinstance(function, Builtin):
        return _built_in(checker, function, arguments, named, span)
    if not isinstance(function, Closure):
        hints = ["a product needs its *, and an index is written x[i]"] * isinstance(function, Node)
        raise checker.error("this can't be called", checker.label(callee), hints=hints)
    given = _given_to(checker, function, arguments, named, span)
    key = (function, checker.whereabouts, *[operand and operand.value for operand in given])
    result: Value | None = checker.results.get(key)
    if result is None:
        drawn = len(checker.draws)
        result = entered(checker, function, given)
        # A map remembers where it was made, and so does a draw without a seed: each call makes its own.
        if isinstance(result, Node) and len(checker.draws) == drawn:
            checker.results[key] = result
    return result


def check_call(
    checker: Checker, function: Value, arguments: Sequence[Operand], named: dict[str, Operand], span: Span
) -> Value:
    """What can be told though an argument is unknown: their number and names, and the shapes of the others."""
    if len(arguments) > 1 and takes_one(function) and isinstance(arguments[0].value, MeasureValue | Unknown):
        return UNKNOWN  # it serves as a map
    if isinstance(function, Builtin):
        _built_in(checker, attrs.evolve(function, function=lambda *_: UNKNOWN), arguments, named, span)
    if isinstance(function, Closure):
        parameters, given = function.lists[0], _given_to(checker, function, arguments, named, span)
        scope = {**function.scope, **{parameter.name.name: UNKNOWN for parameter in parameters}}
        generics = _generics(checker, [parameter.type for parameter in parameters], scope)
        scope |= {name: build.size(size) for name, size in generics.items()}
        for parameter, operand in zip(parameters, given, strict=True):
            if operand and operand.value is not UNKNOWN and isinstance(parameter.type, tree.Space):
                conformed(checker, operand, parameter.type, scope, parameter.name.name)
    return UNKNOWN


def _given_to(
    checker: Checker, function: Closure, arguments: Sequence[Operand], named: dict[str, Operand], span: Span
) -> list[Operand | None]:
    names = [parameter.name.name for parameter in function.lists[0]]
    optional = {parameter.name.name for parameter in function.lists[0] if parameter.default}
    return _matched(checker, function, names, optional, arguments, named, span)


def _matched(
    checker: Checker,
    function: Function,
    names: Sequence[str],
    optional: Collection[str],
    arguments: Sequence[Operand],
    named: dict[str, Operand],
    span: Span,
) -> list[Operand | None]:
    """An argument for each name, or None where its default is meant."""
    title, usage = function.name or "this function", [f"it is {heading(function)}"]
    if len(arguments) > len(names):
        most = f"{'at most ' * bool(optional)}{len(names)} argument{'s' * (len(names) != 1)}"
        raise checker.error(f"{title} takes {most}, not {len(arguments)}", span, hints=usage)
    for name, operand in named.items():
        if name not in names:
            raise checker.error(f"{title} has no parameter {name}", operand.span, hints=suggestion(name, names) + usage)
        if name in names[: len(arguments)]:
            raise checker.error(f"{title} is given {name} twice", operand.span, hints=usage)
    given = [*arguments, *[named.get(name) for name in names[len(arguments) :]]]
    if missing := [
        name for name, operand in zip(names, given, strict=True) if operand is None and name not in optional
    ]:
        raise checker.error(f"{title} still needs {', '.join(missing)}", span, hints=usage)
    return given


def _built_in(
    checker: Checker, function: Builtin, arguments: Sequence[Operand], named: dict[str, Operand], span: Span
) -> Value:
    """The parameter before a `…` is passed as a list, with all the arguments that follow it."""
    names = [parameter.partition("=")[0] for parameter in function.parameters]
    optional = {parameter.partition("=")[0] for parameter in function.parameters if "=" in parameter}
    if "…" not in names:
        return function.function(checker, span, *_matched(checker, function, names, optional, arguments, named, span))
    fixed = names.index("…")
    names.remove("…")
    given = _matched(checker, function, names, optional, arguments[:fixed], named, span)
    return function.function(checker, span, *given[: fixed - 1], [given[fixed - 1], *arguments[fixed:]], *given[fixed:])


def _applied(
    checker: Checker, callee: Operand, arguments: Sequence[Operand], named: dict[str, Operand], span: Span
) -> Node:
    map, name = as_map(checker, callee, "this"), callee.span.excerpt(30)
    if named or not 1 <= len(arguments) <= 3 or (len(arguments) == 1 and isinstance(arguments[0].value, MeasureValue)):
        hints = [f"{name}(μ, x), {name}(μ, x, s) or {name}(x) is its value at a point; push({name}, μ) moves a measure"]
        raise checker.error(f"{name} is a map, and these are not a map's arguments", span, hints=hints)
    if len(arguments) == 1 and isinstance(arguments[0].value, MapValue):
        raise checker.error(
            f"{name} is applied to a map", span, hints=[f"write {name} ◇ {arguments[0].span.excerpt(30)}"]
        )
    point = as_array(checker, arguments[len(arguments) > 1], "the point that a map is applied to", 1)
    free = map.free | free_in(value for value, _ in arguments) | checker.around
    if len(arguments) == 1:
        measure = placeholder(checker, point.shape[0], free)
    else:
        measure = as_measure(checker, arguments[0], "the first of a map's arguments")
    position = as_number(checker, arguments[2], "a position") if len(arguments) == 3 else hole("position", free)
    result = apply(checker, map, measure, point, position, span)
    if len(arguments) == 1 and measure.rows.carrier in result.free:
        raise checker.error(f"{name} reads the context, and is given none", span, hints=[f"write {name}(μ, x)"])
    if len(arguments) < 3 and position in result.free:
        hints = [f"write {name}(μ, x, s), in a map whose own arguments are (μ, x, s)"]
        raise checker.error(f"{name} reads the query's position, and is given none", span, hints=hints)
    return result


def entered(checker: Checker, closure: Closure, given: Sequence[Operand | None]) -> Value:
    """The closure with its first list of parameters given."""
    parameters, solver = closure.lists[0], checker.solver
    scope = {
        parameter.name.name: operand.value for parameter, operand in zip(parameters, given, strict=True) if operand
    }
    scope |= closure.scope
    names = {parameter.name.name for parameter in parameters}
    first = solver.serial
    generics = _generics(checker, [parameter.type for parameter in parameters], scope.keys() | names)
    scope |= {name: build.size(size) for name, size in generics.items()}
    for parameter, operand in zip(parameters, given, strict=True):  # bare names first: R^(m * n) can't be solved
        if operand and isinstance(operand.value, Node) and isinstance(parameter.type, tree.Space):
            for written, actual in zip(parameter.type.sizes, operand.value.shape, strict=False):
                if isinstance(written, tree.Name) and written.name in generics:
                    solver.unify(generics[written.name], actual)
    pending = list(closure.pending)
    for parameter, operand in zip(parameters, given, strict=True):
        if operand is None:
            assert parameter.default is not None
            operand = checker.operand(parameter.default, scope)
        value = operand.value
        if parameter.type is not None:
            value = conformed(checker, operand, parameter.type, scope, parameter.name.name)
            if isinstance(parameter.type, tree.MapType):
                pending.append((parameter, operand.span))
        scope[parameter.name.name] = value
    for name, size in generics.items():
        scope[name] = build.size(solver.resolve(size))
        if any(symbol.serial > first for symbol in symbols(solver.resolve(size))):
            del scope[name]  # only a map mentions it, so each use may choose it anew
    rest = attrs.evolve(
        closure, lists=closure.lists[1:], scope=scope, free=free_in(scope.values()), pending=tuple(pending)
    )
    if rest.lists:
        return rest
    return _concluded(checker, rest) if rest.amendment is None else rest.amendment(scope, _concluded(checker, rest))


def _generics(checker: Checker, types: Iterable[tree.Type | None], defined: Collection[str]) -> dict[str, Polynomial]:
    names = dict.fromkeys(name.name for name in bare_sizes(types) if name.name not in defined)
    return {name: checker.solver.fresh(name) for name in names}


def shape_of(checker: Checker, type: tree.Space, scope: Scope) -> Shape:
    return tuple([as_size(checker, checker.operand(size, scope)) for size in type.sizes])


def width_of(checker: Checker, type: tree.Space, scope: Scope) -> Size:
    if len(type.sizes) != 1:
        raise checker.error("maps and measures live on vectors: R^d", type.span, hints=["the line is R^1"])
    return shape_of(checker, type, scope)[0]


def conformed(checker: Checker, operand: Operand, type: tree.Type, scope: Scope, name: str) -> Value:
    """The value, once it is known to have the type."""
    if isinstance(type, tree.MapType):
        map = as_map(checker, operand, name)
        source, target = width_of(checker, type.source, scope), width_of(checker, type.target, scope)
        check_annotation(checker, map, type, source, target, operand.span)
        return map
    value: Value
    shape: Shape
    if isinstance(type, tree.MeasureType):
        value = as_measure(checker, operand, name)
        node, shape = value.rows.read(), (width_of(checker, type.space, scope),)
    else:
        node = value = as_array(checker, operand, name)
        shape = shape_of(checker, type, scope)
    if not checker.solver.unify_shapes(node.shape, shape, (node,)):
        wanted, found = space(tuple([checker.solver.resolve(size) for size in shape])), checker.space(node)
        if isinstance(type, tree.MeasureType):
            wanted, found = f"P({wanted})", f"P({found})"
        written = type.span.excerpt()
        hints = [f"it is declared as {name} : {written}"] * (written != wanted)
        raise checker.error(
            f"{name} must be in {wanted}, not {found}", Label(operand.span, f"is in {found}"), hints=hints
        )
    return value


def _concluded(checker: Checker, closure: Closure) -> Value:
    """The value of a definition that has all its arguments."""
    trail = checker.trail

    def at_width(width: Size) -> tuple[MapValue, Size | None]:
        with checker.along(trail):
            value, scope = _annotated(checker, closure, width)
        target = width_of(checker, closure.type.target, scope) if isinstance(closure.type, tree.MapType) else None
        return as_map(checker, Operand(value, closure.body.span), closure.name), target

    if isinstance(closure.type, tree.MapType) or (closure.pending and closure.keyword == "map"):
        return Deferred(checker.visible(closure.span), closure.free, at_width)
    if closure.type is not None and closure.own:
        raise checker.error("a map's annotation is a map's type", closure.type.span, hints=["as in: R^d ~> R^d"])
    if closure.type is not None or closure.pending:
        return _annotated(checker, closure, None)[0]
    return _body(checker, closure, closure.scope)


def _annotated(checker: Checker, closure: Closure, width: Size | None) -> tuple[Value, Scope]:
    """The body, checked against the annotation. A generic size that only the body decides takes a second pass."""
    solver, type = checker.solver, closure.type
    generics = _generics(checker, [type, *[parameter.type for parameter, _ in closure.pending]], closure.scope)
    scope = {**closure.scope, **{name: build.size(size) for name, size in generics.items()}}
    if isinstance(type, tree.MapType) and width is not None:
        _check_takes(checker, closure.name, type, scope, width)
    uses_generics = bool(closure.pending or generics.keys() & uses(closure.body))
    while True:
        before = [solver.resolve(size) for size in generics.values()]
        maps = {
            parameter.name.name: _constrained(checker, parameter, span, scope) for parameter, span in closure.pending
        }
        value = _body(checker, closure, {**scope, **maps})
        if type is not None:
            value = conformed(checker, Operand(value, closure.body.span), type, scope, closure.name)
        elif isinstance(value, MapValue) and width is not None:
            checker.signature(value, width)
        if not uses_generics or before == [solver.resolve(size) for size in generics.values()]:
            return value, scope


def _check_takes(checker: Checker, name: str, type: tree.MapType, scope: Scope, width: Size) -> None:
    source = width_of(checker, type.source, scope)
    if not checker.solver.unify(source, width):
        wanted, found = (space((checker.solver.resolve(size),)) for size in (source, width))
        raise checker.error(f"{name} takes {wanted}, not {found}", type.source.span)


def _constrained(checker: Checker, parameter: tree.Parameter, span: Span, scope: Scope) -> MapValue:
    """A parameter that is a map, on the spaces of its annotation alone."""
    name, type = parameter.name.name, parameter.type
    assert isinstance(type, tree.MapType)
    map = as_map(checker, Operand(scope[name], span), name)

    def at_width(width: Size) -> tuple[MapValue, Size | None]:
        _check_takes(checker, name, type, scope, width)
        conformed(checker, Operand(map, span), type, scope, name)
        return map, width_of(checker, type.target, scope)

    return Deferred(map.span, map.free, at_width)


def _body(checker: Checker, closure: Closure, scope: Scope) -> Value:
    if closure.own:
        function = Closure(closure.name, "", closure.span, (closure.own,), (), None, closure.body, scope, closure.free)
        return _as_formula(checker, function)
    value = checker.evaluate(closure.body, scope)
    checker.called.add(closure.body)
    if closure.keyword == "map" and isinstance(value, Closure | Builtin) and takes_one(value):
        return as_map(checker, Operand(value, closure.body.span), closure.name)
    return value


def with_call(error: CheckError, span: Span) -> CheckError:
    """The error, also pointing at the outermost call that led to it if that stands apart."""
    labels = [label for label in error._labels if label.text != "is used here"]
    if labels and any(label.span.source is span.source and label.span.line == span.line for label in labels):
        return error
    return CheckError(error.message, [*labels, Label(span, "is used here")], error._hints)
