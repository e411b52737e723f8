"""What `model.replace` means: the calls of a definition that match a pattern give an expression instead.

Inside a `stack` the layer is a loop's variable, so a match may be known only as the map runs. The call is then
`if it matches then the expression else the original`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from dia.check.addresses import Address, Site
from dia.check.arithmetic import check_alike
from dia.check.builtins import BUILTINS
from dia.check.checker import Checker, Use
from dia.check.definitions import Names, defined_in, reached
from dia.check.kinds import as_array, as_map, as_number, is_array
from dia.check.maps import apply, own_position
from dia.check.names import Uses, uses
from dia.check.patterns import amended, free_name, parameters_of
from dia.check.recipes import Declaration, File, Module, Replacement
from dia.check.values import (
    Builtin,
    Closure,
    Formula,
    MapValue,
    MeasureValue,
    Operand,
    Scope,
    Value,
    free_in,
    takes_one,
)
from dia.syntax import tree
from dia.syntax.parser import parse_expression, source_of
from dia_runtime.arrays import Floats
from dia_runtime.errors import UNRECORDED, Source
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, carrier_of, tokens

Changes: TypeAlias = Mapping[Declaration, Sequence[Callable[[Value], Value]]]
"""For a definition, what each of its replacements makes of it, in their order."""

Scopes: TypeAlias = dict[Replacement | None, dict[str, Value]]
"""A module's names as each replacement found them, with its own values; and under None, at the end."""

_ALWAYS, _NEVER = build.truth(True), build.truth(False)


def scope_of(
    checker: Checker,
    module: Module,
    evaluated: Callable[[Changes, bool], Scopes],
    resolved: Callable[[Uses, Scope], dict[str, Value]],
) -> dict[str, Value]:
    """The module's names, with its replacements made. `evaluated` is told whether that version is the last.

    In an expression, another definition means what it does with all the replacements but this one. So the module is
    evaluated once for each such set, of which few differ in what the expression reads.
    """
    everything = frozenset(unit for unit in module.units if isinstance(unit, Replacement))
    targets, reach = _targets(module) if everything else ({}, {})

    @functools.cache
    def version(made: frozenset[Replacement]) -> Scopes:
        changes: dict[Declaration, list[Callable[[Value], Value]]] = {}
        for each in filter(made.__contains__, targets):
            others = frozenset(other for other in made - {each} if targets[other] in reach[each])
            change = functools.partial(_replaced, checker, each, version(others)[each], resolved)
            changes.setdefault(targets[each], []).append(change)
        return evaluated(changes, made == everything)

    return version(everything)[None]


def _targets(module: Module) -> tuple[dict[Replacement, Declaration], dict[Replacement, set[Declaration]]]:
    """The definition that each replaces, and those that its expression reads besides."""
    scope: Names = {}
    imported: dict[File, Names] = {}
    targets, read = {}, {}
    for index, unit in enumerate(module.units):
        list(defined_in(unit, index, scope, imported))
        if isinstance(unit, Replacement):
            targets[unit] = scope[unit.pattern.name].key
            read[unit] = [scope[name] for name in unit.reads if name in scope]
    return targets, {unit: {each.key for each in reached(roots) if each.file} for unit, roots in read.items()}


def lookup(count: int) -> Source:
    """A record of so many tokens as a map: it finds the position by bisection, and faults where there is none."""
    leaps = [2**power for power in reversed(range((count - 1).bit_length()))]
    search = "".join(f"let j = min(i + {k}, {count - 1}) in let i = if places[j] <= s then j else i in " for k in leaps)
    text = f"(μ, x, s) => let i = 0 in {search}output[if places[i] == s then rows[i] else {UNRECORDED}]"
    return source_of(text, "a record", library=True)


def lookup_values(positions: Floats) -> dict[str, Floats]:
    """The names in a `lookup`, but for `output`."""
    return {"places": np.sort(positions), "rows": np.argsort(positions).astype(float)}


def _looked_up(checker: Checker, positions: Sequence[float], scope: Scope) -> Value:
    constants = {name: build.constant(value) for name, value in lookup_values(np.array(positions)).items()}
    return checker.evaluate(parse_expression(lookup(len(positions))), {**scope, **constants})


def _replaced(
    checker: Checker,
    replacement: Replacement,
    scope: Scope,
    resolved: Callable[[Uses, Scope], dict[str, Value]],
    original: Value,
) -> Value:
    arguments = replacement.pattern.arguments(parameters_of(original))
    known = scope.keys() - replacement.own
    named = {name: free_name(argument, name, known) for name, argument in arguments.items()}
    free = {parameter: name for parameter, name in named.items() if name and name not in replacement.own}
    used = {name: use for name, use in uses(replacement.expression).items() if name not in free.values()}
    names = resolved(used, scope)
    for name, positions in replacement.records.items():
        names[name] = _looked_up(checker, positions, {"min": BUILTINS["min"], "output": scope[name]})
    wanted = {
        name: as_number(checker, checker.operand(argument, resolved(uses(argument), scope)), "an argument in a pattern")
        for name, argument in arguments.items()
        if name not in free
    }
    return amended(original, _Rule(checker, replacement, original, names, free, wanted).amend)


@attrs.frozen(eq=False)
class _Rule:
    """`free` has the pattern's name for each parameter that it leaves free, and `wanted` its number for each other."""

    checker: Checker
    replacement: Replacement
    definition: Value
    names: dict[str, Value]
    free: dict[str, str]
    wanted: dict[str, Node]

    def amend(self, scope: Scope, value: Value) -> Value:
        parameters = [each.name.name for parameters in parameters_of(self.definition) for each in parameters]
        arguments = {name: scope[name] for name in parameters}
        if not isinstance(value, MapValue):
            return self._amended(arguments, value)
        # A later replacement's expression calls it again, and so would double the work of each earlier one.
        key = (self, *arguments.values())
        if key not in self.checker.results:
            self.checker.results[key] = self._amended(arguments, value)
        result: Value = self.checker.results[key]
        return result

    def _amended(self, arguments: dict[str, Value], value: Value) -> Value:
        checker, span = self.checker, self.replacement.expression.span
        matches = self._matches(arguments)
        if matches is _NEVER:
            return value
        is_certain = matches is _ALWAYS and self.replacement.at is None
        if isinstance(value, MapValue) or takes_one(value):
            if is_certain:
                checker.uses.append(Use(self.replacement, matches, Address(), None))
            return _Choice(self, arguments, matches, as_map(checker, Operand(value, span), "this")).map(is_certain)
        point = next((each for each in arguments.values() if isinstance(each, Node) and tokens(each)), None)
        new = self.value(arguments, value)
        if isinstance(value, Node) and is_array(value):
            position = None if point is None else own_position(point, None)
            return self.chosen(
                self.condition(matches, position, checker.address or Address()),
                as_array(checker, new, "the replacement"),
                value,
            )
        if not is_certain:
            what = checker.describe(value)
            raise checker.error(
                f"{self.replacement.pattern.name} is {what}, so it is replaced whole or not at all", span
            )
        checker.uses.append(Use(self.replacement, matches, Address(), None))
        return new.value

    def _matches(self, arguments: dict[str, Value]) -> Node:
        first: dict[str, Value] = {}
        pairs = [(arguments[name], number) for name, number in self.wanted.items()]
        alike = [
            (arguments[each], first.setdefault(name, arguments[each]))
            for each, name in self.free.items()
            if name != "_"
        ]
        matches = _ALWAYS
        for a, b in [*pairs, *alike]:
            if a is not b:
                are_numbers = (
                    isinstance(a, Node) and isinstance(b, Node) and all(is_array(x) and not x.shape for x in (a, b))
                )
                matches = _both(matches, build.apply(ops.EQUAL, a, b) if are_numbers else _NEVER)  # type: ignore[arg-type]
        return matches

    def value(self, arguments: dict[str, Value], original: Value) -> Operand:
        """That of the expression, for a call with these arguments that would give the `original`."""
        checker, pattern, expression = self.checker, self.replacement.pattern, self.replacement.expression
        is_call = not pattern.lists and (isinstance(original, MapValue) or not arguments)
        own = original if is_call else self._as_called(arguments, original)
        bound = {name: arguments[parameter] for parameter, name in self.free.items()}
        value = checker.evaluate(expression, {**self.names, pattern.name: own, **bound})
        # For a bare name, the expression may be another definition that takes the same arguments.
        takes_them = isinstance(value, Closure | Builtin) and not (
            isinstance(original, MapValue) and _is_pointwise(value)
        )
        for parameters in parameters_of(self.definition) if takes_them and not pattern.lists else ():
            given = [Operand(arguments[each.name.name], expression.span) for each in parameters]
            value = checker.call(Operand(value, expression.span), given, {}, expression.span)
        return Operand(value, expression.span)

    def _as_called(self, arguments: dict[str, Value], original: Value) -> Value:
        """The definition, with the call's arguments as its defaults. Called with those, it gives the `original`."""
        definition = self.definition
        assert isinstance(definition, Closure)
        lists = tuple(
            tuple(
                attrs.evolve(each, default=each.default and tree.Name(each.name.span, f" {each.name.name}"))
                for each in parameters
            )
            for parameters in definition.lists
        )
        scope = {**definition.scope, **{f" {name}": value for name, value in arguments.items()}}

        def same(scope: Scope, value: Value) -> Value:
            # The expression counts only where the call matches, and there an argument is the pattern's number.
            is_same = all(scope[name] in (given, self.wanted.get(name)) for name, given in arguments.items())
            return original if is_same else value

        return amended(attrs.evolve(definition, lists=lists, scope=scope, free=free_in(scope.values())), same)

    def condition(self, matches: Node, position: Node | None, address: Address | None) -> Node:
        """That a call is replaced at this position. It notes the use, unless there is no address."""
        checker, at = self.checker, self.replacement.at
        if at is not None and position is None:
            return _NEVER
        if address is not None:
            is_token = checker.address is not None and position is not None and position.op is ops.POSITION
            carrier = carrier_of(position) if position is not None and is_token else None
            checker.uses.append(Use(self.replacement, matches, address, carrier))
        if at is None or position is None:
            return matches
        gaps = build.apply(ops.ABS, build.apply(ops.SUBTRACT, build.constant(at), position))
        return _both(matches, build.apply(ops.EQUAL, build.apply(ops.SMALLEST, gaps), build.constant(0)))

    def chosen(self, condition: Node, new: Node, old: Node) -> Node:
        """A number stands for a vector of it."""
        new = build.filled(new, old.shape)
        if condition is _ALWAYS:
            return new
        sides = Operand(new, self.replacement.expression.span), Operand(old, self.replacement.pattern.span)
        check_alike(self.checker, *sides, "a replacement of some calls or positions needs the original's shape")
        return build.apply(ops.SELECT, condition, new, old)


class _Choice:
    """A call that gives a map, as the replacement leaves it."""

    def __init__(self, rule: _Rule, arguments: dict[str, Value], matches: Node, original: MapValue) -> None:
        self.rule, self.checker, self.arguments = rule, rule.checker, arguments
        self.matches, self.original = matches, original
        self.applying: list[tuple[tuple[MeasureValue, Node, Node], Address | None, list[Node]]] = []

    def map(self, is_certain: bool) -> MapValue:
        original = self.original
        inner = original if is_certain else Formula(original.span, original.free, self._original_at)
        new = self.rule.value(self.arguments, inner)
        if not isinstance(new.value, Node):
            new = Operand(as_map(self.checker, new, "the replacement of a map"), new.span)
        if is_certain and isinstance(new.value, MapValue) and not self.rule.replacement.records:
            return new.value
        free = original.free | new.value.free | self.matches.free
        return Formula(original.span, free, functools.partial(self._value_at, new))

    def _value_at(self, new: Operand, measure: MeasureValue, point: Node, position: Node) -> Node:
        checker, rule, state = self.checker, self.rule, (measure, point, position)
        own = own_position(point, position)
        condition, olds = rule.condition(self.matches, own, checker.address), list[Node]()
        if isinstance(new.value, MapValue):
            self.applying.append((state, checker.address, olds))
            try:
                with checker.addressed(checker.below(Site(new.span))), checker.supposing(self.matches):
                    result = apply(checker, new.value, measure, point, own or position, new.span)
            finally:
                self.applying.pop()
            if condition is _ALWAYS:
                return result
        else:
            result = as_array(checker, new, "the replacement of a map", 0, 1)
        with checker.supposing(build.apply(ops.NOT, condition)):
            return rule.chosen(condition, result, olds[0] if olds else apply(checker, self.original, *state))

    def _original_at(self, measure: MeasureValue, point: Node, position: Node) -> Node:
        """Where the expression applies the original as the call would have, that is one application for both."""
        checker, state = self.checker, (measure, point, position)
        if not self.applying or self.applying[-1][0] != state:
            return apply(checker, self.original, *state)
        _, address, olds = self.applying[-1]
        with checker.addressed(address):
            olds.append(apply(checker, self.original, *state))
        return olds[-1]


def _is_pointwise(function: Value) -> bool:
    return takes_one(function) and not (isinstance(function, Closure) and function.keyword == "map")


def _both(a: Node, b: Node) -> Node:
    if _NEVER in (a, b):
        return _NEVER
    return b if a is _ALWAYS else a if b is _ALWAYS else build.apply(ops.AND, a, b)
