"""Sizes: whole numbers once they are known, and polynomials in symbols until then."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import TypeAlias

import attrs


@attrs.frozen(cache_hash=True)
class Symbol:
    """A size without a value. Inference may solve a `flexible` one; the others are given from outside."""

    name: str
    serial: int
    flexible: bool = False


Monomial: TypeAlias = frozenset[tuple[Symbol, int]]


@attrs.frozen(cache_hash=True)
class Polynomial:
    """A sum of monomials. Exponents may be negative, so that H * (d / H) is d."""

    terms: frozenset[tuple[Monomial, Fraction]]

    @staticmethod
    def of(symbol: Symbol) -> Polynomial:
        return Polynomial(frozenset({(frozenset({(symbol, 1)}), Fraction(1))}))

    @property
    def symbols(self) -> set[Symbol]:
        return {symbol for monomial, _ in self.terms for symbol, _ in monomial}

    @property
    def symbol(self) -> Symbol | None:
        """The symbol, if the polynomial is nothing more."""
        if len(self.terms) != 1:
            return None
        ((monomial, factor),) = self.terms
        return next((symbol for symbol, power in monomial if power == 1 == factor == len(monomial)), None)

    def __add__(self, other: Size) -> Size:
        return _collected([*self.terms, *terms(other)])

    def __mul__(self, other: Size) -> Size:
        return _collected((_product(a, b), p * q) for a, p in self.terms for b, q in terms(other))

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__

    def __str__(self) -> str:
        parts = sorted(
            (not monomial, factor < 0, _spelt(monomial, abs(factor)), factor) for monomial, factor in self.terms
        )
        text = " ".join(f"{'-' if factor < 0 else '+'} {words}" for _, _, words, factor in parts)
        return text.removeprefix("+ ")


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]


def terms(size: Size | Fraction) -> frozenset[tuple[Monomial, Fraction]]:
    if isinstance(size, Polynomial):
        return size.terms
    return frozenset({(frozenset(), Fraction(size))} if size else ())


def rational(number: Fraction) -> Size:
    """A number as a size; one that isn't whole stays a polynomial, with no symbols."""
    return _collected(terms(number))


def quotient(size: Size, divisor: Size) -> Size | None:
    """None unless the divisor is a single term."""
    if len(terms(divisor)) != 1:
        return None
    ((monomial, factor),) = terms(divisor)
    return size * _collected([(frozenset((symbol, -power) for symbol, power in monomial), 1 / factor)])


def substituted(size: Size, value: Callable[[Symbol], Size | None]) -> Size:
    """The size with each symbol replaced by its value, where it has one that the term can take."""
    total: Size = 0
    for monomial, factor in terms(size):
        term = rational(factor)
        for symbol, power in monomial:
            base = value(symbol)
            if base is None or (power < 0 and quotient(1, base) is None):
                base = Polynomial.of(symbol)
            for _ in range(abs(power)):
                term = term * base if power > 0 else quotient(term, base) or 0
        total = total + term
    return total


def entries(shape: Shape) -> Size:
    count: Size = 1
    for size in shape:
        count = count * size
    return count


def known(shape: Shape) -> tuple[int, ...]:
    """The shape of a graph that is ready to run."""
    assert all(type(size) is int for size in shape), shape
    return shape  # type: ignore[return-value]


def space(shape: Shape) -> str:
    """`R`, `R^3`, `R^(2*d)` or `R^(m, n)`."""
    if not shape:
        return "R"
    text = ", ".join(map(str, shape))
    return f"R^{text}" if text.isidentifier() or text.isdigit() else f"R^({text})"


def _product(left: Monomial, right: Monomial) -> Monomial:
    powers = Counter(dict(left))
    powers.update(dict(right))
    return frozenset((symbol, power) for symbol, power in powers.items() if power)


def _collected(summands: Iterable[tuple[Monomial, Fraction]]) -> Size:
    factors: dict[Monomial, Fraction] = {}
    for monomial, factor in summands:
        factors[monomial] = factors.get(monomial, Fraction(0)) + factor
    factors = {monomial: factor for monomial, factor in factors.items() if factor}
    constant = factors.get(frozenset(), Fraction(0))
    if not any(factors) and constant.denominator == 1:
        return int(constant)
    return Polynomial(frozenset(factors.items()))


def _spelt(monomial: Monomial, factor: Fraction) -> str:
    above = sorted(symbol.name for symbol, power in monomial for _ in range(power))
    below = sorted(symbol.name for symbol, power in monomial for _ in range(-power))
    if factor.numerator != 1 or not above:
        above.insert(0, str(factor.numerator))
    return " / ".join(["*".join(above), *([str(factor.denominator)] if factor.denominator != 1 else []), *below])
