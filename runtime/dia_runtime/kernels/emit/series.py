"""The polynomials of the elementary functions, interpolated from their power series in 60 digits."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache
from typing import TypeAlias

Function: TypeAlias = Callable[[Decimal], Decimal]

PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459")
_DIGITS = Context(prec=60)


@cache
def fitted(function: Function, low: float, high: float, degree: int) -> tuple[float, ...]:
    """The coefficients, highest first, of the polynomial that meets the function at Chebyshev's nodes."""
    with localcontext(_DIGITS):
        angles = [math.pi * (k + 0.5) / (degree + 1) for k in range(degree + 1)]
        nodes = [Decimal((low + high) / 2 + (high - low) / 2 * math.cos(angle)) for angle in angles]
        terms = [function(node) for node in nodes]
        for order in range(1, degree + 1):  # Newton's divided differences
            for i in range(degree, order - 1, -1):
                terms[i] = (terms[i] - terms[i - 1]) / (nodes[i] - nodes[i - order])
        for order in range(degree - 1, -1, -1):
            for i in range(order, degree):
                terms[i] -= nodes[order] * terms[i + 1]
    return tuple(map(float, reversed(terms)))


def _sum(z: Decimal, coefficient: Callable[[int], Decimal], terms: int = 40) -> Decimal:
    return sum((coefficient(k) * z**k for k in range(terms)), Decimal(0))


def _over_factorial(k: int) -> Decimal:
    return 1 / Decimal(math.factorial(k))


def exp(r: Decimal) -> Decimal:
    """(e^r − 1) / r."""
    return _sum(r, lambda k: _over_factorial(k + 1))


def exp2(r: Decimal) -> Decimal:
    """(2^r − 1) / r."""
    return Decimal(2).ln() * exp(r * Decimal(2).ln())


def atanh(z: Decimal) -> Decimal:
    """(atanh(s) − s) / s³, where z = s²; at −z it is (s − atan(s)) / s³."""
    return _sum(z, lambda k: 1 / Decimal(2 * k + 3))


def sin(z: Decimal) -> Decimal:
    """(sin(r) − r) / r³, where z = r²."""
    return -_sum(-z, lambda k: _over_factorial(2 * k + 3))


def sinh(z: Decimal) -> Decimal:
    """(sinh(r) − r) / r³, where z = r²."""
    return -sin(-z)


def asin(z: Decimal) -> Decimal:
    """(asin(s) − s) / s³, where z = s²."""
    return _sum(z, lambda k: Decimal(math.comb(2 * k + 2, k + 1)) / (4 ** (k + 1) * (2 * k + 3)))


def erf(z: Decimal) -> Decimal:
    """erf(x) / x, where z = x²."""
    return 2 / PI.sqrt() * _sum(-z, lambda k: _over_factorial(k) / (2 * k + 1), 40 + 4 * int(z))


def erfc(u: Decimal) -> Decimal:
    """e^(x²) · erfc(x), where u = (x − 2) / (x + 2)."""
    x = 2 * (1 + u) / (1 - u)
    return (x * x).exp() * (1 - x * erf(x * x))


def pieces(number: Decimal, bits: int, count: int) -> list[float]:
    """Numbers of `bits` significant bits each, which add up to nearly `number`."""
    parts = []
    for _ in range(count):
        mantissa, exponent = math.frexp(number)
        parts.append(math.ldexp(round(math.ldexp(mantissa, bits)), exponent - bits))
        number = _DIGITS.subtract(number, Decimal(parts[-1]))
    return parts


LOG_2 = _DIGITS.ln(Decimal(2))
HALF_PI = _DIGITS.divide(PI, 2)
