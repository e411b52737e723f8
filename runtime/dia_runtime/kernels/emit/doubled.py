"""The elementary functions in float64, rounded from about 100 bits, for a target that has no C library.

They are for values whose last digit matters, as in floor(log(8) / log(2)). A number is a sum of two floats. The
exponential, the sine and the cosine come from their series, and the inverse functions from one of Newton's steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal

import attrs

from dia_runtime.kernels.emit import elementary, series
from dia_runtime.kernels.emit.code import Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64

_TERMS = 28


@attrs.frozen
class Doubled:
    high: Value
    low: Value

    @staticmethod
    def of(x: Value) -> Doubled:
        return Doubled(x, x.like(0))

    def _like(self, other: Doubled | Value | float) -> Doubled:
        return other if isinstance(other, Doubled) else Doubled.of(self.high.like(other))

    def __neg__(self) -> Doubled:
        return Doubled(-self.high, -self.low)

    def __add__(self, other: Doubled | Value | float) -> Doubled:
        other = self._like(other)
        highs = _sum(self.high, other.high)
        return _sum(highs.high, highs.low + (self.low + other.low))

    def __sub__(self, other: Doubled | Value | float) -> Doubled:
        return self + -self._like(other)

    def __mul__(self, other: Doubled | Value | float) -> Doubled:
        other = self._like(other)
        product = self.high * other.high
        lost = self.high.call("fma", other.high, -product)
        return _sum(product, self.high.fma(other.low, self.low.fma(other.high, lost)))

    def __truediv__(self, other: Doubled | Value | float) -> Doubled:
        other = self._like(other)
        quotient = self.high / other.high
        return _sum(quotient, (self - other * quotient).high / other.high)

    def where(self, condition: Value, otherwise: Doubled) -> Doubled:
        return Doubled(condition.where(self.high, otherwise.high), condition.where(self.low, otherwise.low))


def _sum(a: Value, b: Value) -> Doubled:
    total = a + b
    of_b = total - a
    return Doubled(total, (a - (total - of_b)) + (b - of_b))


def _series(x: Doubled, divisor: Callable[[Value], Value]) -> Doubled:
    """1 + x / divisor(1) · (1 + x / divisor(2) · (1 + …))."""
    code, high, low = x.high.code, Variable(x.high.like(1)), Variable(x.high.like(0))
    with code.loop(code.integer(_TERMS)) as done:
        total = Doubled(high.get(), low.get()) * x / divisor((_TERMS - done).to(FLOAT64)) + 1
        high.set(total.high)
        low.set(total.low)
    return Doubled(high.get(), low.get())


def _reduced(x: Doubled, period: Decimal) -> tuple[Value, Doubled]:
    """The nearest whole number of periods, and what is left."""
    whole = (x.high / float(period)).call("rint")
    for piece in series.pieces(period, 53, 3):
        x = x - Doubled.of(whole) * piece
    return whole, x


def _exp_parts(x: Doubled) -> tuple[Value, Doubled]:
    """s and q with e^x = s · (1 + q)."""
    whole, rest = _reduced(x, series.LOG_2)
    return elementary.two_to(whole), rest * _series(rest, lambda k: k + 1)


def _exp(x: Doubled) -> Doubled:
    scale, q = _exp_parts(x)
    return (q + 1) * scale


def _expm1(x: Doubled) -> Doubled:
    scale, q = _exp_parts(x)
    return q * scale + (Doubled.of(scale) - 1)


def _log1p(x: Doubled, guess: Value) -> Doubled:
    reached = _expm1(Doubled.of(guess))
    return (x - reached) / (reached + 1) + guess


def _log(x: Doubled) -> Doubled:
    guess = Doubled.of(elementary.log(x.high))
    scale, q = _exp_parts(guess)
    return (Doubled.of(x.high / scale) - 1 - q) / (q + 1) + guess


def _circle(x: Doubled) -> tuple[Doubled, Doubled]:
    """The sine and the cosine."""
    quarters, rest = _reduced(x, series.HALF_PI)
    square = -(rest * rest)
    sine, cosine = rest * _series(square, lambda k: 2 * k * (2 * k + 1)), _series(square, lambda k: 2 * k * (2 * k - 1))
    quadrant = quarters - 4 * (quarters / 4).call("floor")
    is_odd = quadrant.equals(1) | quadrant.equals(3)
    sine, cosine = cosine.where(is_odd, sine), (-sine).where(is_odd, cosine)
    return sine.where(quadrant < 2, -sine), cosine.where(quadrant < 2, -cosine)


def _angle(y: Doubled, x: Doubled) -> Doubled:
    guess = elementary.atan2(y.high, x.high)
    sine, cosine = _circle(Doubled.of(guess))
    return (y * cosine - x * sine) / (x * cosine + y * sine) + guess


def _other_side(x: Doubled) -> Doubled:
    """sqrt(1 − x²)."""
    square = -((x - 1) * (x + 1))
    root = Doubled.of(square.high.call("sqrt"))
    return root.where(root.high.equals(0), root + (square - root * root) / (root * 2))


def _power(base: Doubled, exponent: Doubled) -> Doubled:
    size = _exp(_log(Doubled.of(abs(base.high))) * exponent)
    half = exponent.high * 0.5
    return size.where((base.high > 0) | half.call("floor").equals(half), -size)


def _sinh(x: Doubled) -> Doubled:
    return (_expm1(x) - _expm1(-x)) * 0.5


def _cosh(x: Doubled) -> Doubled:
    return (_exp(x) + _exp(-x)) * 0.5


_FORMS: dict[str, Callable[..., Doubled]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": lambda x: _log1p(x, elementary.log1p(x.high)),
    "pow": _power,
    "sin": lambda x: _circle(x)[0],
    "cos": lambda x: _circle(x)[1],
    "tan": lambda x: Doubled.__truediv__(*_circle(x)),
    "asin": lambda x: _angle(x, _other_side(x)),
    "acos": lambda x: _angle(_other_side(x), x),
    "atan": lambda x: _angle(x, Doubled.of(x.high.like(1))),
    "atan2": _angle,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": lambda x: (less_one := _expm1(x * 2)) / (less_one + 2),
}


def rounded(name: str, *operands: Value) -> Value:
    """The function of that name in C. The usual form stands in at the ends of the floats' range, and for `erf`."""
    usual: Value = getattr(elementary, "power" if name == "pow" else name)(*operands)
    if name not in _FORMS:
        return usual
    exact = _FORMS[name](*map(Doubled.of, operands)).high
    return ((abs(exact - usual) < abs(usual) * 1e-11) & (abs(usual) < math.inf)).where(exact, usual)
