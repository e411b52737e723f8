"""A claim as it was written, which can be checked again for each choice of sizes and params."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs

from dia.check.definitions import uses_for
from dia.check.names import uses
from dia.check.recipes import File, Given, Module, Replacement, Term, names_in
from dia.check.statements import DimKey, Elaborator, Place
from dia.check.values import Scope, Value
from dia.syntax import tree
from dia_runtime.errors import Span
from dia_runtime.ir.node import Node

Placed: TypeAlias = tuple[File, tree.Statement]


@attrs.frozen(eq=False)
class Claim:
    """`expression` stands in an assert, or is the whole of a term. It lies inside the `lets`, outermost first.

    `needed` are its assert, with the imports and statements that it may depend on; `names` is what it may read of them.
    """

    expression: tree.Expression
    home: Term | tuple[Module, tree.Assert]
    needed: tuple[Placed, ...] = ()
    names: frozenset[str] = frozenset()
    lets: tuple[tree.Let, ...] = ()

    def elaborated(
        self, sizes: Mapping[DimKey, int], values: Mapping[str, Given], most_steps: float = math.inf
    ) -> tuple[ClaimElaborator, Value]:
        """With these dims, and these values for the keys of params that have none."""
        elaborator = ClaimElaborator(self, sizes, most_steps)
        elaborator.values.update(values)
        if isinstance(self.home, Term):
            return elaborator, elaborator.term(self.home).value
        elaborator.module(self.home[0])
        return elaborator, elaborator.claims[0][1]

    @property
    def whole(self) -> tree.Expression:
        expression = self.expression
        for let in reversed(self.lets):
            expression = tree.Let(let.span, let.binding, expression)
        return expression

    def spelt(self, expression: tree.Expression) -> str:
        """A part of it, with the `let`s that it needs, on one line."""
        heads = [Span(let.span.source, let.span.start, let.body.span.start) for let in self.lets]
        return " ".join(one_line(span) for span in (*heads, expression.span))

    @property
    def sides(self) -> tuple[str, ...]:
        """The texts on each side of a comparison; none for any other claim."""
        if isinstance(self.expression, tree.Operation) and self.expression.operators[0] not in ("and", "or"):
            return tuple(map(self.spelt, self.expression.operands))
        return ()

    def parts(self) -> Iterator[Claim]:
        """The claims that it is the conjunction of. A chain such as `f == g == h` is one of those."""
        match self.expression:
            case tree.Parenthesised(inner=inner):
                yield from attrs.evolve(self, expression=inner).parts()
            case tree.Let(body=body) as let:
                yield from attrs.evolve(self, expression=body, lets=(*self.lets, let)).parts()
            case tree.Operation(operators=("and", *_), operands=operands):
                for operand in operands:
                    yield from attrs.evolve(self, expression=operand).parts()
            case tree.Operation(operators=(first, _, *_) as operators, operands=operands) if first != "or":
                for operator, left, right in zip(operators, operands, operands[1:], strict=False):
                    span = Span(left.span.source, left.span.start, right.span.end)
                    yield attrs.evolve(self, expression=tree.Operation(span, (operator,), (left, right)))
            case _:
                yield self


class TooCostly(Exception):
    """A sample would take too much time or memory."""


class ClaimElaborator(Elaborator):
    """Looks only at the statements that the claim needs, so that a long file's asserts cost little each.

    It notes the arrays that it meets and that read no token or step: `met` says of each whether it is a literal.
    """

    def __init__(self, claim: Claim, sizes: Mapping[DimKey, int], most_steps: float) -> None:
        super().__init__(sizes)
        self.claim, self.most_steps, self.all_steps = claim, most_steps, 0
        self.met: dict[Node, bool] = {}

    def evaluate(self, expression: tree.Expression, scope: Scope) -> Value:
        self.all_steps += 1
        if self.all_steps > self.most_steps:
            raise TooCostly
        value = super().evaluate(expression, scope)
        if isinstance(value, Node) and not value.free:
            self.met[value] = self.met.get(value, False) or isinstance(expression, tree.Number)
        return value

    def _file(self, place: Place) -> None:
        if isinstance(self.claim.home, Term) or place.module is not self.claim.home[0]:
            super()._file(place)
            return
        for file, statement in self.claim.needed:
            if file is place.file and isinstance(statement, tree.Import):
                self._import(place, statement)
            elif file is place.file and statement is self.claim.home[1]:
                self.checked.add(file)
                self._statement(place, tree.Assert(statement.span, self.claim.whole))
                self.checked.remove(file)
            elif file is place.file:
                self._statement(place, statement)


def one_line(span: Span) -> str:
    return " ".join(word for line in span.text.split("\n") for word in line.partition("#")[0].split())


def asserts_in(module: Module) -> Iterator[tuple[tree.Assert, Claim]]:
    """Those of the module's own files. An import brings definitions alone."""
    placed, units = list(module.statements()), set(module.units)
    # A replacement comes last, and may read any definition.
    is_replaced = any(isinstance(unit, Replacement) for unit in units)
    always = [k for k, (_, statement) in enumerate(placed) if is_replaced and not isinstance(statement, tree.Assert)]
    definers: dict[str, list[int]] = {}
    imports: list[int] = []
    for number, (file, statement) in enumerate(placed):
        imports += [number] * isinstance(statement, tree.Import)
        for name in names_in(statement):
            definers.setdefault(name.name, []).append(number)
        if isinstance(statement, tree.Assert) and file in units:
            waiting = list(uses(statement.claim))
            seen, needed = set(waiting), {number, *imports, *always}
            while waiting:
                for earlier in definers.get(waiting.pop(), ()):
                    needed.add(earlier)
                    waiting += (new := uses_for(placed[earlier][1]).keys() - seen)
                    seen |= new
            statements = tuple(placed[k] for k in sorted(needed))
            yield statement, Claim(statement.claim, (module, statement), statements, frozenset(seen))
