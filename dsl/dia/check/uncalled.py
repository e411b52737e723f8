"""Checks a definition by itself, where its annotations say enough to make up its arguments."""

from __future__ import annotations

from collections.abc import Iterable

from dia.check.checker import Checker, Input
from dia.check.functions import entered, shape_of, width_of
from dia.check.integrals import mean_of
from dia.check.names import bare_sizes
from dia.check.values import Closure, Formula, MapValue, MeasureValue, Operand, Rows, Scope, Value
from dia.syntax import tree
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Kind, Node, make


def check_alone(checker: Checker, value: Value) -> Value:
    """What it gives for the arguments that can be made up."""
    while isinstance(value, Closure) and all(parameter.type for parameters in value.lists for parameter in parameters):
        parameters, scope = value.lists[0], dict(value.scope)
        names = {parameter.name.name for parameter in parameters}
        for name in bare_sizes(parameter.type for parameter in parameters):
            if name.name not in scope and name.name not in names:
                scope[name.name] = build.size(checker.solver.fresh(name.name, flexible=False))
        for parameter in numbers_first(parameters):
            scope[parameter.name.name] = made_up(checker, parameter, scope)
        value = entered(
            checker, value, [Operand(scope[parameter.name.name], parameter.name.span) for parameter in parameters]
        )
    if isinstance(value, MapValue):
        checker.signature(value, checker.solver.fresh("d"))
    return value


def numbers_first(parameters: Iterable[tree.Parameter]) -> list[tree.Parameter]:
    """Any other annotation may name a number."""
    return sorted(parameters, key=lambda each: not isinstance(each.type, tree.Space) or bool(each.type.sizes))


def made_up(checker: Checker, parameter: tree.Parameter, scope: Scope) -> Value:
    """A value about which only its type is known."""
    type, name, span = parameter.type, parameter.name.name, parameter.name.span
    key = f"{name} "  # no real input has a space in its key
    if isinstance(type, tree.Space):
        node = make(ops.PARAM, (), shape_of(checker, type, scope), key)
        checker.inputs[key] = Input("param", name, span, node)
        return node
    if isinstance(type, tree.MeasureType):
        carrier = make(ops.MEMORY, attribute=key, kind=Kind.CARRIER)
        return MeasureValue(
            Rows.of(make(ops.POINTS, (carrier,), (width_of(checker, type.space, scope),), key, Kind.TABLE))
        )
    assert isinstance(type, tree.MapType)
    source, target = width_of(checker, type.source, scope), width_of(checker, type.target, scope)

    def value_at(measure: MeasureValue, point: Node, position: Node) -> Node:
        if not checker.solver.unify(source, point.shape[0]):
            raise checker.error(f"{name} doesn't take {checker.space(point)}", type.span)
        number = build.apply(ops.SUM, point)
        if type.arrow == "~>":
            seen = MeasureValue(measure.rows, position) if type.causal else measure
            number = build.apply(ops.ADD, number, build.apply(ops.SUM, mean_of(checker, seen, span)))
        return build.filled(number, (target,))

    return Formula(span, frozenset(), value_at)
