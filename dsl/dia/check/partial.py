"""Checks the parts of a statement that can't be evaluated whole: it failed, or nothing calls a function in it.

A part is tried with `UNKNOWN` for each name that has no value, and given up where it reads one. So an error that is
found holds whatever those values are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from typing import Any

import attrs

from dia.check.checker import Checker
from dia.check.functions import Written, check_call, conformed, defined, own_list, width_of
from dia.check.kinds import as_point, as_truth
from dia.check.maps import hole, placeholder
from dia.check.names import bare_sizes, number_in
from dia.check.recipes import names_in
from dia.check.statics import is_static
from dia.check.trail import Branch, Drawing
from dia.check.uncalled import made_up, numbers_first
from dia.check.values import UNKNOWN, MapValue, MeasureValue, Operand, Scope, Unchecked, Value, free_in
from dia.syntax import tree
from dia_runtime.errors import CheckError
from dia_runtime.ir import build
from dia_runtime.ir.node import CONTEXT, Node, number_of


def bodies_in(statement: tree.Statement) -> list[tree.Expression]:
    """Those of its functions and maps."""
    nodes = tree.nodes(statement)
    return [node.body for node in nodes if type(node) is tree.Lambda or (type(node) is tree.Binding and node.lists)]


def has_branch(statement: tree.Statement) -> bool:
    """Whether the checker may pass over a part of it."""
    return any(
        isinstance(node, tree.If | tree.OverRange) or (type(node) is tree.Operation and _is_logical(node))
        for node in tree.nodes(statement)
    )


def errors_in_parts(
    checker: Checker, statement: tree.Statement, scope: Scope, library: Scope, is_spared: bool
) -> list[CheckError]:
    """`is_spared` says that other sizes or params might lead to a call of the statement's function."""
    parts, drawn = _Parts(checker, statement, library), len(checker.draws)
    with checker.tentatively(keep=False), checker.drawing_as(Drawing(build.token(CONTEXT), None)):
        if isinstance(statement, tree.Definition):
            parts.binding(statement.binding, statement.keyword, scope, is_spared)
        else:
            own = set(names_in(statement))
            for expression in tree.subexpressions(statement):
                if expression not in own:
                    parts.value(expression, scope)
    del checker.draws[drawn:]
    return parts.errors


class _Parts:
    def __init__(self, checker: Checker, statement: tree.Statement, library: Scope) -> None:
        self.checker, self.library = checker, library
        self.bodies, self.branches = bodies_in(statement), has_branch(statement)
        self.errors: list[CheckError] = []
        self.stand_ins: dict[tree.Expression, tree.Expression] = {}  # `1 + v` has the shape of an unknown `x + v`
        self.has_passed = False  # the walk is inside something that was evaluated whole, on its way to a function

    def value(self, node: tree.Expression, scope: Scope) -> Value:
        checker = self.checker
        if checker.steps > checker.budget:
            return UNKNOWN
        value, error = self._tried(lambda: self._evaluated(node, scope))
        if value is UNKNOWN or any(body not in checker.called and body.span.lies_in(node.span) for body in self.bodies):
            found = len(self.errors)
            with self._passed(self.has_passed or value is not UNKNOWN):
                self._inside(node, scope)
            if len(self.errors) == found:  # otherwise it is one of those
                self._report(error)
        return value

    def binding(self, binding: tree.Binding, keyword: str, scope: Scope, is_spared: bool) -> Value:
        if binding.lists:
            value = self._checked(lambda: defined(self.checker, binding, keyword, scope))
            self._function(binding, own_list(binding, keyword), scope, is_spared)
            return value
        scope = self._with_generics([binding.type], scope)
        if isinstance(binding.body, tree.Lambda):
            self._literal(binding.body, scope, is_spared)
            return self._tried(lambda: self._evaluated(binding.body, scope))[0]
        return self.value(binding.body, scope)

    def _evaluated(self, node: tree.Expression, scope: Scope) -> Value:
        with self.checker.at(node.span):
            value = self.checker.evaluate(node, scope)
            if isinstance(value, MapValue) and not isinstance(value, Written):  # its body is looked at by itself
                self.checker.signature(value, self.checker.solver.fresh("d"))
        return value

    def _tried(self, work: Callable[[], Value]) -> tuple[Value, CheckError | None]:
        try:
            with self.checker.tentatively():
                return work(), None
        except (Unchecked, RecursionError):
            return UNKNOWN, None
        except CheckError as error:
            return UNKNOWN, error if self.checker.steps <= self.checker.budget else None

    def _checked(self, work: Callable[[], Value]) -> Value:
        value, error = self._tried(work)
        self._report(error)
        return value

    def _report(self, error: CheckError | None) -> None:
        if error and not self.has_passed:
            self.errors.append(error)

    @contextmanager
    def _passed(self, has_passed: bool) -> Iterator[None]:
        outer, self.has_passed = self.has_passed, has_passed
        yield
        self.has_passed = outer

    def _at_any_sizes(self, scope: Scope) -> Scope:
        """The scope for a part that may be meant for other dims and params than these."""
        return {name: value if self.library.get(name) is value else UNKNOWN for name, value in scope.items()}

    def _inside(self, node: tree.Expression, scope: Scope) -> None:
        match node:
            case tree.Let(binding=binding):
                value = self.binding(binding, "let", scope, self.branches or self.has_passed)
                self.value(node.body, {**scope, binding.name.name: value})
            case tree.Lambda():
                self._literal(node, scope, self.branches or self.has_passed)
            case tree.If():
                self._branches(node, scope)
            case tree.Operation() if _is_logical(node):
                self.value(node.operands[0], scope)  # which may settle it
            case tree.Call():
                self._call(node, scope)
            case tree.Comprehension(loop=tree.OverRange() as loop):
                for end in loop.start, loop.stop:
                    self.value(end, scope)
                may_be_empty = isinstance(node.callee, tree.Name) and node.callee.name == "sum"
                self.value(
                    node.body, {**(self._at_any_sizes(scope) if may_be_empty else scope), loop.variable.name: UNKNOWN}
                )
            case tree.Comprehension(loop=tree.OverMeasure() as loop):
                self._integral(node, loop, scope)
            case _:
                unknown = self._unknown_among(tree.subexpressions(node), scope)
                for part in _known_parts(node, unknown) if unknown else ():
                    self._check_part(part, scope)
                if unknown:
                    self._check_entrywise(node, unknown, scope)

    def _check_entrywise(self, node: tree.Expression, unknown: set[tree.Expression], scope: Scope) -> None:
        def known(part: tree.Expression) -> tree.Expression:
            return self.stand_ins.get(part, _one(part)) if part in unknown else part

        if isinstance(node, tree.Parenthesised):
            self.stand_ins[node] = attrs.evolve(node, inner=known(node.inner))
        elif isinstance(node, tree.Operation) and {*node.operators} <= {"+", "-", "*", "/", "%"}:
            whole = attrs.evolve(node, operands=tuple(map(known, node.operands)))
            if self._check_part(whole, scope) is not UNKNOWN:
                self.stand_ins[node] = whole

    def _unknown_among(self, parts: Sequence[tree.Expression | None], scope: Scope) -> set[tree.Expression]:
        return {part for part in parts if part and number_in(part) is None and self.value(part, scope) is UNKNOWN}

    def _check_part(self, part: tree.Expression, scope: Scope) -> Value:
        return self._checked(lambda: self._evaluated(part, scope))

    def _literal(self, node: tree.Lambda, scope: Scope, is_spared: bool) -> None:
        parameters = tuple(tree.Parameter(name, None, None) for name in node.parameters)
        binding = tree.Binding(node.span, node.parameters[0], (parameters,), None, node.body)
        self._function(binding, parameters if len(parameters) > 1 else (), scope, is_spared)

    def _function(self, binding: tree.Binding, own: Sequence[tree.Parameter], scope: Scope, is_spared: bool) -> None:
        checker, type = self.checker, binding.type
        parameters = [parameter for parameters in binding.lists for parameter in parameters]
        inner = {
            **(self._at_any_sizes(scope) if is_spared else scope),
            **{each.name.name: UNKNOWN for each in parameters},
        }
        inner = self._with_generics([*[each.type for each in parameters], type], inner)
        with checker.tentatively(keep=False), self._passed(binding.body in checker.called):
            if len(own) in (2, 3):
                inner |= self._state([each.name.name for each in own], type, inner)
            for parameter in numbers_first(parameters):
                if parameter.default:
                    self.value(parameter.default, inner)
                if isinstance(parameter.type, tree.Space | tree.MeasureType):
                    inner[parameter.name.name] = self._checked(lambda: made_up(checker, parameter, inner))  # noqa: B023
            result = Operand(self.value(binding.body, inner), binding.body.span)
            promised = type.target if own and isinstance(type, tree.MapType) else type
            # Not so for `(μ, x) => …`, which may be the σ of `sde`.
            if result.value is not UNKNOWN and own and binding.name is not own[0].name:
                result = Operand(self._checked(lambda: as_point(checker, result)), result.span)
            if result.value is not UNKNOWN and promised:
                self._checked(lambda: conformed(checker, result, promised, inner, binding.name.name))

    def _with_generics(self, types: Sequence[tree.Type | None], scope: Scope) -> dict[str, Value]:
        """Unlike those of `check_alone`, these sizes may turn out equal: a call could make them so."""
        names = [name.name for name in bare_sizes(types)]
        return {**{name: build.size(self.checker.solver.fresh(name)) for name in names}, **scope}

    def _state(self, names: list[str], type: tree.Type | None, scope: Scope) -> dict[str, Value]:
        """A map's own arguments. The context may live in another space than the query."""
        checker, free = self.checker, free_in(scope.values())

        def query() -> Node:
            if isinstance(type, tree.MapType):
                return hole("query", free, (width_of(checker, type.source, scope),))
            return hole("query", free, (checker.solver.fresh("d"),))

        return dict(zip(names, (self._measure(scope), self._checked(query), hole("position", free)), strict=False))

    def _measure(self, scope: Scope) -> MeasureValue:
        return placeholder(self.checker, self.checker.solver.fresh("d"), free_in(scope.values()))

    def _branches(self, node: tree.If, scope: Scope) -> None:
        """A branch that a call may leave out needn't have a type, so long as the other has one."""
        checker, condition = self.checker, self.value(node.condition, scope)
        if condition is not UNKNOWN:
            operand = Operand(condition, node.condition.span)
            condition = self._checked(lambda: as_truth(checker, operand, "the condition of an if"))
        if isinstance(condition, Node) and (decided := number_of(condition)) in (0, 1):
            self.value(node.then if decided else node.otherwise, scope)
            return
        counts = [len(self.errors)]
        for side, branch in enumerate((node.then, node.otherwise)):
            with checker.tentatively(keep=False), checker.along((*checker.trail, Branch(node.span, side, True))):
                self.value(branch, scope)
            counts.append(len(self.errors))
        if (not isinstance(condition, Node) or is_static(checker, condition)) and len(set(counts)) < 3:
            del self.errors[counts[0] :]

    def _call(self, node: tree.Call, scope: Scope) -> None:
        checker, callee = self.checker, self.value(node.callee, scope)
        arguments, named = list[Operand](), dict[str, Operand]()
        for argument in node.arguments:
            with ExitStack() as stack:
                if len(node.arguments) == 1:  # the callee may be `sum`
                    stack.enter_context(checker.reducing(argument.value))
                operand = Operand(self.value(argument.value, scope), argument.value.span)
            if argument.name:
                named[argument.name.name] = operand
            else:
                arguments.append(operand)
        if any(value is UNKNOWN for value, _ in (*arguments, *named.values())):
            self._checked(lambda: check_call(checker, callee, arguments, named, node.span))

    def _integral(self, node: tree.Comprehension, loop: tree.OverMeasure, scope: Scope) -> None:
        """What it runs over is a measure, even if nothing else is known of it."""
        outer, inner = dict(scope), dict(scope)
        for binder in loop.binders:
            over, measure = binder.measure, self.value(binder.measure, inner)
            if measure is UNKNOWN and isinstance(over, tree.Name):
                measure = outer[over.name] = inner[over.name] = self._measure(inner)
            free = free_in(inner.values())
            point = hole("point", free, measure.rows.read().shape) if isinstance(measure, MeasureValue) else UNKNOWN
            inner |= zip(binder.names, (point, hole("position", free)), strict=False)
        unknown = self._unknown_among([node.body, loop.condition, loop.key, loop.weight, loop.score], inner)
        unknown |= self._unknown_among(
            [loop.top, loop.otherwise, node.argument.value if node.argument else None], outer
        )
        left_out: dict[str, Any] = {
            name: None for name in ("condition", "weight", "score", "otherwise") if getattr(loop, name) in unknown
        }
        left_out |= {"top": None, "key": None} if unknown & {loop.top, loop.key} else {}
        if node.body in unknown:
            node, left_out = attrs.evolve(node, body=_one(node.body)), left_out | {"otherwise": None}
        self._check_part(attrs.evolve(node, loop=attrs.evolve(loop, **left_out)), outer)


def _is_logical(node: tree.Operation) -> bool:
    return node.operators[0] in ("and", "or")


def _one(node: tree.Expression) -> tree.Number:
    """What stands in for an unknown operand, since a number fits every shape."""
    return tree.Number(node.span, 1.0)


def _known_parts(node: tree.Expression, unknown: set[tree.Expression]) -> Iterator[tree.Expression]:
    """Expressions without the unknown operands, which are wrong only if the whole is."""
    if isinstance(node, tree.Array) and (known := tuple(each for each in node.entries if each not in unknown)):
        yield attrs.evolve(node, entries=known)
    if isinstance(node, tree.Operation) and ("◇" in node.operators or "@" in node.operators):
        for is_unknown, group in groupby(node.operands, unknown.__contains__):
            run = tuple(group)
            if not is_unknown and len(run) > 1 and ("◇" in node.operators or run[0] is node.operands[0]):
                yield tree.Operation(node.span, node.operators[: len(run) - 1], run)
