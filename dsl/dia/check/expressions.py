"""The evaluation of expressions: which rule each piece of the tree takes."""

from __future__ import annotations

from collections.abc import Sequence

from dia.check import arithmetic, draws, functions, signatures
from dia.check.addresses import Site
from dia.check.branches import branched
from dia.check.checker import Checker
from dia.check.comprehensions import comprehended
from dia.check.indexing import array_of, indexed
from dia.check.kinds import as_truth
from dia.check.maps import composed, lifted
from dia.check.names import number_in
from dia.check.reads import Signature
from dia.check.values import UNKNOWN, Builtin, Claim, MapValue, Operand, Scope, Unchecked, Value, is_map
from dia.syntax import tree
from dia_runtime.errors import CheckError, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, number_of
from dia_runtime.ir.size import Size

_REDUCING = ("sum", "mean", "max", "min")
_PRODUCTS = ("*", "/", "%", "@")


class Expressions(Checker):
    def signature(self, map: MapValue, width: Size) -> Signature:
        with self.addressed(None):  # the map is only tried
            return signatures.signature(self, map, width)

    def call(self, callee: Operand, arguments: Sequence[Operand], named: dict[str, Operand], span: Span) -> Value:
        site, self.site = self.site, self.visible(span) if self.site or self.is_visible(span) else None
        trail, self.trail = self.trail, (*self.trail, span)
        try:
            return functions.called(self, callee, arguments, named, span)
        except CheckError as error:
            raise functions.with_call(error, span) if self.is_visible(span) else error from None
        finally:
            self.site, self.trail = site, trail

    def evaluate(self, expression: tree.Expression, scope: Scope) -> Value:
        self.spend(expression.span)
        match expression:
            case tree.Name():
                return self._named(expression, scope)
            case tree.Number():
                return build.constant(expression.value)
            case tree.Call():
                return self._call(expression, scope)
            case tree.Operation():
                return self._operation(expression, scope)
            case tree.Parenthesised():
                return self.evaluate(expression.inner, scope)
            case tree.Unary():
                return self._unary(expression, scope)
            case tree.If():
                return branched(self, expression, scope)
            case tree.Let():
                value = functions.defined(self, expression.binding, "let", scope)
                return self.evaluate(expression.body, {**scope, expression.binding.name.name: value})
            case tree.Lambda():
                return functions.literal(self, expression, scope)
            case tree.Index():
                return indexed(self, expression, scope)
            case tree.Array():
                numbers = [number_in(entry) for entry in expression.entries]
                if None not in numbers:
                    return build.constant(numbers)
                return array_of(self, [self.operand(entry, scope) for entry in expression.entries], expression.span)
            case tree.Comprehension():
                return comprehended(self, expression, scope)

    def _named(self, name: tree.Name, scope: Scope) -> Value:
        value = scope.get(name.name)
        if value is None:  # all other names were found before anything was evaluated
            raise self.error(f"the size {name.name} isn't known yet here", name.span)
        if value is UNKNOWN:
            raise Unchecked
        if isinstance(value, Node) and value.op is ops.SIZE:
            return build.size(self.solver.resolve(value.attribute))
        return value

    def _call(self, expression: tree.Call, scope: Scope) -> Value:
        callee = self.operand(expression.callee, scope)
        reduces = (
            isinstance(callee.value, Builtin) and callee.value.name in _REDUCING and len(expression.arguments) == 1
        )
        arguments: list[Operand] = []
        named: dict[str, Operand] = {}
        for argument in expression.arguments:
            operand = (self._reduced if reduces else self.operand)(argument.value, scope)
            if argument.name is None and named:
                raise self.error("an argument without a name can't follow one with a name", operand.span)
            if argument.name is None:
                arguments.append(operand)
            elif named.setdefault(argument.name.name, operand) is not operand:
                raise self.error(f"{argument.name.name} is given twice", argument.name.span)
        with self.addressed(self.below(Site(expression.span))):
            return self.call(callee, arguments, named, expression.span)

    def _reduced(self, expression: tree.Expression, scope: Scope) -> Operand:
        with self.reducing(expression):
            return self.operand(expression, scope)

    def _unary(self, expression: tree.Unary, scope: Scope) -> Value:
        operand = self.operand(expression.operand, scope)
        if expression.operator == "not":
            return arithmetic.connected(self, "not", [operand])
        return lifted(
            self, [operand], lambda values: arithmetic.entrywise(self, ops.NEGATIVE, values, "-"), expression.span
        )

    def _operation(self, expression: tree.Operation, scope: Scope) -> Value:
        operators, span = expression.operators, expression.span
        if operators[0] == "◇":
            return composed(self, [self._factor(factor, scope) for factor in expression.operands], span)
        if operators[0] in ("and", "or"):
            return self._logical(expression, scope)
        operands = [self.operand(operand, scope) for operand in expression.operands]
        if operators[0] == "^":
            return arithmetic.raised(self, operands[0], operands[1], span)
        if operators[0] in ("+", "-"):
            draws.refuse_kicks(self, operands)
        if operators[0] in ("+", "-", *_PRODUCTS):
            return arithmetic.run_of(self, operators, operands, span)
        claims = [
            Operand(arithmetic.compared(self, operator, left, right, span), span)
            for operator, left, right in zip(operators, operands, operands[1:], strict=False)
        ]
        return claims[0].value if len(claims) == 1 else arithmetic.connected(self, "and", claims)

    def _logical(self, expression: tree.Operation, scope: Scope) -> Claim:
        """`d > 2 and x[2] > 0` doesn't look past a comparison that settles it."""
        operator, operands = expression.operators[0], []
        for part in expression.operands:
            operands.append(self.operand(part, scope))
            value = operands[-1].value
            if isinstance(value, Node) and number_of(as_truth(self, operands[-1], f"each side of {operator}")) == (
                operator == "or"
            ):
                return value
        return arithmetic.connected(self, operator, operands)

    def _factor(self, factor: tree.Expression, scope: Scope) -> Operand:
        if not isinstance(factor, tree.Operation) or factor.operators[0] not in _PRODUCTS:
            return self.operand(factor, scope)
        operands = [self.operand(operand, scope) for operand in factor.operands]
        product = arithmetic.run_of(self, factor.operators, operands, factor.span)
        if sum(is_map(value) for value, _ in operands) > 1:
            hints = ["write f ◇ (g * h), or (f ◇ g) * h"]
            raise self.error("a product of two maps beside ◇ needs parentheses", factor.span, hints=hints)
        return Operand(product, factor.span)
