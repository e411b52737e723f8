"""Equations between sizes. One that can't be decided yet passes: the check is redone with real sizes before a run."""

from __future__ import annotations

from collections.abc import Hashable

from dia_runtime.ir.node import Node
from dia_runtime.ir.size import Polynomial, Shape, Size, Symbol, quotient, substituted


class Solver:
    """A symbol with a negative serial stands for a number that isn't known, and is never told from another."""

    def __init__(self) -> None:
        self.solved: dict[Symbol, Size] = {}
        self.witnesses: dict[Symbol, tuple[Node, ...]] = {}
        self.serial = 0
        self._unknown: dict[Hashable, Polynomial] = {}
        self._born: dict[Symbol, int] = {}  # an unknown such as floor(d / 2) may depend on any symbol up to this

    def fresh(self, name: str, flexible: bool = True) -> Polynomial:
        self.serial += 1
        return Polynomial.of(Symbol(name, self.serial, flexible))

    def unknown(self, key: Hashable, name: str = "?") -> Polynomial:
        if key not in self._unknown:
            symbol = Symbol(name, -1 - len(self._unknown))
            self._unknown[key], self._born[symbol] = Polynomial.of(symbol), self.serial if name == "?" else 0
        return self._unknown[key]

    def resolve(self, size: Size) -> Size:
        while isinstance(size, Polynomial) and any(symbol in self.solved for symbol in size.symbols):
            before, symbol = size, size.symbol
            size = self.solved[symbol] if symbol else substituted(size, self.solved.get)
            if size == before:  # a divisor that came to be a sum
                break
        return size

    def shape(self, node: Node) -> Shape:
        return tuple(map(self.resolve, node.shape))

    def unify(self, left: Size, right: Size, witnesses: tuple[Node, ...] = ()) -> bool:
        """Makes the sizes equal, if it can. False means that they differ, whatever is given later."""
        if left == right:
            return True
        left, right = self.resolve(left), self.resolve(right)
        if left == right:
            return True
        if isinstance(left, int) or isinstance(right, int):  # the usual case, without the algebra
            number, other = (left, right) if isinstance(left, int) else (right, left)
            if (free := bare(other)) and free.flexible and isinstance(number, int) and number > 0:
                self.solved[free], self.witnesses[free] = number, witnesses
                return True
        difference = left - right
        if isinstance(difference, int) or not difference.symbols:
            return difference == 0
        if all(symbol.serial > 0 for symbol in difference.symbols):
            if len({factor > 0 for _, factor in difference.terms}) == 1:  # sizes are positive
                return False
        else:
            newest = max(self._born.get(symbol, 0) for symbol in difference.symbols)
            for size, other in (left, right), (right, left):
                if (free := bare(size)) and free.flexible and free.serial > newest and free not in symbols(other):
                    self.solved[free], self.witnesses[free] = other, witnesses
                    break
            return True
        if solution := _solution(difference):
            symbol, value = solution
            if isinstance(value, Polynomial) and not value.symbols:
                return False
            self.solved[symbol], self.witnesses[symbol] = value, witnesses
            return True
        return not (_is_dim(left) and _is_dim(right))

    def unify_shapes(self, left: Shape, right: Shape, witnesses: tuple[Node, ...] = ()) -> bool:
        return len(left) == len(right) and all(self.unify(a, b, witnesses) for a, b in zip(left, right, strict=True))


def bare(size: Size) -> Symbol | None:
    return size.symbol if isinstance(size, Polynomial) else None


def symbols(size: Size) -> set[Symbol]:
    return size.symbols if isinstance(size, Polynomial) else set()


def _is_dim(size: Size) -> bool:
    symbol = bare(size)
    return symbol is not None and symbol.serial > 0


def _solution(zero: Polynomial) -> tuple[Symbol, Size] | None:
    """A flexible symbol in terms of the rest: by choice one that needs no division, and then the newest."""
    found: list[tuple[bool, int, Symbol, Size]] = []
    for symbol in zero.symbols:
        terms = [term for term in zero.terms if symbol in dict(term[0])]
        if symbol.flexible and len(terms) == 1 and abs(power := dict(terms[0][0])[symbol]) == 1:
            term, alone = Polynomial(frozenset(terms)), Polynomial.of(symbol)
            factor = quotient(term, alone) if power == 1 else term * alone
            assert factor is not None
            value = quotient(term - zero, factor) if power == 1 else quotient(factor, term - zero)
            if value is not None:
                found.append((factor in (1, -1), symbol.serial, symbol, value))
    return max(found, key=lambda entry: entry[:2])[2:] if found else None
