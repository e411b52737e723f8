"""A claim as it was written, which can be checked again for each choice of sizes and params."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs

from dia.check.names import sizes_in, used_by, uses
from dia.check.recipes import File, Given, Module, Term, names_in
from dia.check.statements import DimKey, Elaborator, Place
from dia.check.values import Value
from dia.syntax import tree
from dia_runtime.errors import Span

Placed: TypeAlias = tuple[File, tree.Statement]


@attrs.frozen(eq=False)
class Claim:
    """`expression` stands in an assert, or is the whole of a term. It lies inside the `lets`, outermost first.

    `needed` are the earlier statements that it may depend on, in order, and `names` what it may read of them.
    """

    expression: tree.Expression
    home: Term | tuple[Module, tree.Assert]
    needed: tuple[Placed, ...] = ()
    names: frozenset[str] = frozenset()
    lets: tuple[tree.Let, ...] = ()

    def elaborated(self, sizes: Mapping[DimKey, int], values: Mapping[str, Given]) -> tuple[Elaborator, Value]:
        """With these dims, and these values for the keys of params that have none."""
        elaborator = _OneClaim(self, sizes)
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


class _OneClaim(Elaborator):
    """Passes over the statements that the claim doesn't need, so that a long file's asserts cost little each."""

    def __init__(self, claim: Claim, sizes: Mapping[DimKey, int]) -> None:
        super().__init__(sizes)
        self.claim, self.needed = claim, {statement for _, statement in claim.needed}

    def _statement(self, place: Place, statement: tree.Statement) -> None:
        if isinstance(self.claim.home, Term) or place.module is not self.claim.home[0] or statement in self.needed:
            super()._statement(place, statement)
        elif statement is self.claim.home[1]:
            self.checked.add(place.file)
            super()._statement(place, tree.Assert(statement.span, self.claim.whole))


def one_line(span: Span) -> str:
    return " ".join(word for line in span.text.split("\n") for word in line.partition("#")[0].split())


def names_read(statement: tree.Statement) -> set[str]:
    match statement:
        case tree.Definition():
            return set(uses(statement.binding))
        case tree.Dim():
            return set(used_by(default for _, default in statement.entries))
        case tree.Param() | tree.Memory():
            return set(used_by([*sizes_in(statement.type), statement.default]))
    return set()


def asserts_in(module: Module) -> Iterator[tuple[tree.Assert, Claim]]:
    """Those of the module's own files. An import brings definitions alone."""
    placed = list(module.statements())
    definers: dict[str, list[int]] = {}
    for number, (file, statement) in enumerate(placed):
        for name in names_in(statement):
            definers.setdefault(name.name, []).append(number)
        if isinstance(statement, tree.Assert) and file in module.units:
            waiting = list(uses(statement.claim))
            seen, needed = set(waiting), set[int]()
            while waiting:
                for earlier in definers.get(waiting.pop(), ()):
                    needed.add(earlier)
                    waiting += (new := names_read(placed[earlier][1]) - seen)
                    seen |= new
            statements = tuple(placed[k] for k in sorted(needed))
            yield statement, Claim(statement.claim, (module, statement), statements, frozenset(seen))
