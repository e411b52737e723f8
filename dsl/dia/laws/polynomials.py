"""Sums of products of nodes, with exact coefficients. Products are entry by entry, so they commute."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

from dia_runtime.ir.node import Node, make
from dia_runtime.ir.size import Shape
from dia_runtime.ir.traits import Operation

POLYNOMIAL = Operation(name="polynomial", total=True, variable=False)
Monomial: TypeAlias = frozenset[tuple[Node, int]]
Sum: TypeAlias = dict[Monomial, Fraction]

UNIT: Monomial = frozenset()
_MOST_TERMS = 400
_MOST_BITS = 20_000


class TooLarge(Exception):
    """The proof is given up."""


def atom(node: Node) -> Sum:
    return {frozenset({(node, 1)}): Fraction(1)}


def number(value: float | Fraction) -> Sum:
    """A float stands for the decimal that it prints as, so that 0.1 + 0.2 is 0.3."""
    return {UNIT: Fraction(repr(value)) if isinstance(value, float) and not value.is_integer() else Fraction(value)}


def collected(terms: Iterable[tuple[Monomial, Fraction]]) -> Sum:
    """Terms that cancel are kept, with the coefficient 0: whether they may fault is for the caller to know."""
    total: Sum = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
        if len(total) > _MOST_TERMS or factor.numerator.bit_length() + factor.denominator.bit_length() > _MOST_BITS:
            raise TooLarge
    return total


def added(sums: Iterable[Sum]) -> Sum:
    return collected(term for part in sums for term in part.items())


def times(left: Sum, right: Sum) -> Sum:
    return collected(
        (frozenset((Counter(dict(a)) + Counter(dict(b))).items()), p * q)
        for a, p in left.items()
        for b, q in right.items()
    )


def value_of_sum(total: Sum) -> Fraction | None:
    """The number, if it is nothing more."""
    return total.get(UNIT, Fraction(0)) if set(total) <= {UNIT} else None


def packed(total: Sum, shape: Shape) -> Node:
    """One node for the sum, the same for equal sums. It never runs."""
    atoms = sorted({node for monomial in total for node, _ in monomial}, key=id)
    if len(atoms) == 1 and total == atom(atoms[0]) and len(atoms[0].shape) == len(shape):
        return atoms[0]
    places = {node: place for place, node in enumerate(atoms)}
    terms = frozenset(
        (frozenset((places[node], power) for node, power in monomial), factor) for monomial, factor in total.items()
    )
    return make(POLYNOMIAL, tuple(atoms), shape, terms)


def unpacked(node: Node) -> Sum:
    if node.op is not POLYNOMIAL:
        return atom(node)
    return collected(
        (frozenset((node.args[place], power) for place, power in monomial), factor)
        for monomial, factor in node.attribute
    )
