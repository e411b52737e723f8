"""The elementary functions on vectors, good to a few units in the last place.

A form may give NaN where its method ends (the sine of 1e20), since what isn't finite is done again on arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import attrs
from llvmlite import ir

from dia_runtime.kernels.emit import series
from dia_runtime.kernels.emit.code import Value
from dia_runtime.kernels.emit.elements import FLOAT32, FLOAT64, INT32, INT64, Type, shaped, suffix

LOG2_E = 1 / math.log(2)


@attrs.frozen
class Format:
    single: bool
    integer: Type
    mantissa: int
    bias: int
    largest: float

    @property
    def rounder(self) -> float:
        """Adding it rounds to a whole number, which is left in the lowest bits."""
        return 1.5 * 2.0**self.mantissa


def format_of(x: Value) -> Format:
    if x.element is FLOAT32:
        return Format(True, INT32, 23, 127, 3.4028234663852886e38)
    return Format(False, INT64, 52, 1023, 1.7976931348623157e308)


def _polynomial(x: Value, function: series.Function, low: float, high: float, degrees: tuple[int, int]) -> Value:
    """`degrees` are those for float32 and for float64."""
    highest, *rest = series.fitted(function, low, high, degrees[x.element is not FLOAT32])
    total = x.like(highest)
    for coefficient in rest:
        total = total.fma(x, coefficient)
    return total


def _in_pairs(x: Value, function: series.Function, low: float, high: float, degrees: tuple[int, int]) -> Value:
    """`_polynomial` by Horner's rule in x². Its chain is half as long, which counts where few run side by side."""
    coefficients = series.fitted(function, low, high, degrees[x.element is not FLOAT32])
    alone = len(coefficients) % 2
    pairs = [x.fma(odd, even) for odd, even in zip(coefficients[alone::2], coefficients[alone + 1 :: 2], strict=True)]
    square = x * x
    return reduce(lambda total, pair: total.fma(square, pair), [*map(x.like, coefficients[:alone]), *pairs])


def _has_avx512(x: Value) -> bool:
    return x.code.vectors.avx512 and x.lanes > 1


def _avx512(name: str, operands: Callable[..., list[Value]], *wide: Value) -> Value:
    """An instruction on each register of the wide vectors. `operands` takes the full mask, then the registers."""
    code, whole, single = wide[0].code, wide[0], wide[0].element is FLOAT32
    register = shaped(whole.element, 16 if single else 8)
    every = code.constant(-1, ir.IntType(register.count))
    narrow, broad = suffix(register), suffix(whole.raw.type)
    for lane in range(0, whole.lanes, register.count):
        parts = [value.part(lane, register.count) for value in wide]
        part = code.call(f"llvm.x86.avx512.{name}.{'ps' if single else 'pd'}.512", register, *operands(every, *parts))
        whole = code.call(f"llvm.vector.insert.{broad}.{narrow}", whole.raw.type, whole, part, code.integer(lane))
    return whole


def _scalef(x: Value, exponent: Value) -> Value:
    """x · 2^floor(exponent)."""
    current_rounding = x.code.constant(4, INT32)
    return _avx512("mask.scalef", lambda every, a, b: [a, b, a, every, current_rounding], x, exponent)


def _fraction(x: Value, bits: int) -> Value:
    """What x has above the multiple of 2^−bits below it; 0 for an infinity."""
    down, current_rounding = x.code.constant(16 * bits + 9, INT32), x.code.constant(4, INT32)
    return _avx512("mask.reduce", lambda every, a: [a, down, a, every, current_rounding], x)


def _sixteenths(x: Value) -> Value:
    """2^(k/16) from a table in two registers, where k/16 is x's fraction rounded down. For float64."""
    register, down = shaped(x.element, 8), x.code.constant(9, INT32)
    low, high = (Value(x.code, register([2 ** (k / 16) for k in range(first, first + 8)])) for first in (0, 8))
    shifted = _avx512("add", lambda _, a: [a, a.like(format_of(x).rounder / 16), down], x)
    return _avx512("vpermi2var", lambda _, a: [low, a.read_as(INT64), high], shifted)


def two_to(whole: Value) -> Value:
    """2^whole for a normal result, 0 just below that range and ∞ just above it."""
    form = format_of(whole)
    return ((whole + (form.rounder + form.bias)).read_as(form.integer) << form.mantissa).read_as(whole.element)


def _rounded(x: Value, factor: float) -> Value:
    """The whole number nearest to x · factor, if that is not huge."""
    return x.fma(factor, format_of(x).rounder) - format_of(x).rounder


def decay(x: Value) -> Value:
    """2^x for x ≤ 0, the inner loop of every softmax. It is exactly 1 at 0 and 0 at −∞."""
    if x.code.approximates(x):
        return x.code.approximate("exp2", x)
    if _has_avx512(x) and x.element is FLOAT32:
        r = _fraction(x, 0)
        return _scalef(_polynomial(r, series.exp2, 0, 1, (5, 10)).fma(r, 1), x)
    if _has_avx512(x):
        r, step = _fraction(x, 4), _sixteenths(x)
        return _scalef(_polynomial(r, series.exp2, 0, 1 / 16, (0, 5)).fma(r * step, step), x)
    form = format_of(x)
    x = x.at_least(-form.bias)
    biased = x + (form.rounder + form.bias)
    r = x - (biased - (form.rounder + form.bias))
    step = (biased.read_as(form.integer) << form.mantissa).read_as(x.element)
    if x.code.hides_latency:  # then only the count of operations matters
        return _polynomial(r, series.exp2, -0.5, 0.5, (5, 10)).fma(r, 1) * step
    return _in_pairs(r, series.exp2, -0.5, 0.5, (5, 10)).fma(r * step, step)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """k and q with e^x = 2^k · (1 + q)."""
    whole = _rounded(x, LOG2_E)
    high, low = series.pieces(series.LOG_2, format_of(x).mantissa * 2 // 3, 2)
    r = whole.fma(-low, whole.fma(-high, x))
    return whole, _polynomial(r, series.exp, -0.35, 0.35, (5, 11)) * r


def _exponential(x: Value, shift: int = 0) -> Value:
    """e^x · 2^shift."""
    bound = format_of(x).bias * 0.85  # beyond it the result is 0 or ∞
    whole, q = _exp_parts(x.at_least(-bound).at_most(bound))
    whole = whole + shift if shift else whole
    if _has_avx512(x):
        return _scalef(q + 1, whole)
    half = _rounded(whole, 0.5)  # 2^k itself may be out of range
    return (q + 1) * two_to(half) * two_to(whole - half)


def exp(x: Value) -> Value:
    if not x.code.approximates(x):
        return _exponential(x)
    # The instruction takes what is left beside a normal power of two, so it meets nothing that it would flush.
    form = format_of(x)
    biased = x.fma(LOG2_E, form.rounder + form.bias)
    biased = biased.call("maxnum", form.rounder + 1).call("minnum", form.rounder + 2 * form.bias)
    high, low = series.pieces(1 / series.LOG_2, form.mantissa + 1, 2)  # both are positive, so ∞ stays ∞
    rest = x.call("fma", low, x.call("fma", high, (form.rounder + form.bias) - biased))
    return x.code.approximate("exp2", rest) * (biased.read_as(form.integer) << form.mantissa).read_as(x.element)


def _less_one(x: Value) -> Value:
    """e^x − 1 for |x| ≤ 40."""
    whole, q = _exp_parts(x)
    scale = two_to(whole)
    return scale.fma(q, scale - 1)


def expm1(x: Value) -> Value:
    return (x > 40).where(exp(x), _less_one(x.at_least(-40).at_most(40)))


def sinh(x: Value) -> Value:
    z, half = x * x, _exponential(abs(x), -1)
    near = (_polynomial(z, series.sinh, 0, 1, (3, 6)) * z).fma(x, x)
    return (z < 1).where(near, (half - 0.25 / half).call("copysign", x))


def cosh(x: Value) -> Value:
    half = _exponential(abs(x), -1)
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    less_one = _less_one(abs(x).at_most(20) * -2)
    return (less_one / (less_one + 2)).call("copysign", x)


def log(x: Value) -> Value:
    form = format_of(x)
    tiny = x < 2.0 ** (1 - form.bias)
    bits = tiny.where(x * 2.0**64, x).read_as(form.integer)
    whole = (bits - x.like(math.sqrt(0.5)).read_as(form.integer)) >> form.mantissa
    f = (bits - (whole << form.mantissa)).read_as(x.element) - 1
    k = (whole + x.like(form.rounder).read_as(form.integer)).read_as(x.element) - form.rounder
    k = tiny.where(k - 64, k)
    s = f / (f + 2)
    z = s * s
    # log(1 + f) = 2 atanh(s), and 2s = f − sf
    near_one = s.fma(_polynomial(z, series.atanh, 0, 0.03, (2, 6)).fma(z + z, -f), f)
    high, low = series.pieces(series.LOG_2, form.mantissa * 2 // 3, 2)
    result = k.fma(high, k.fma(low, near_one))
    return ((x > 0) & (x < math.inf)).where(result, x.equals(0).where(-math.inf, (x > 0).where(x, math.nan)))


def log1p(x: Value) -> Value:
    """The second term makes up for the rounding of 1 + x."""
    total = x + 1
    logarithm = log(total)
    return ((total > 0) & (total < math.inf)).where(logarithm + (x - (total - 1)) / total, logarithm)


def _sine(x: Value, turns: Value, whole: Value) -> Value:
    """(−1)^whole · sin(x − π · turns), for an angle within π/2."""
    form, r = format_of(x), x
    for piece in series.pieces(series.PI, form.mantissa + 1, 3):
        r = turns.call("fma", -piece, r)
    z = r * r
    sine = (_polynomial(z, series.sin, 0, 2.6, (4, 8)) * z).fma(r, r)
    sign = (whole + form.rounder).read_as(form.integer) << (31 if form.single else 63)
    signed = (sine.read_as(form.integer) + sign).read_as(x.element)
    return (abs(x) < (2e5 if form.single else 1e14)).where(signed, math.nan)


def sin(x: Value) -> Value:
    whole = _rounded(x, 1 / math.pi)
    return _sine(x, whole, whole)


def cos(x: Value) -> Value:
    whole = _rounded(x.fma(1 / math.pi, 0.5), 1)
    return _sine(x, whole - 0.5, whole)


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def erf(x: Value) -> Value:
    single = format_of(x).single
    end = 4 if single else 6  # from there on it rounds to 1
    size = abs(x).at_most(end)
    z = size * size
    near = size * _polynomial(z, series.erf, 0, 1, (6, 12))
    tail = _polynomial((size - 2) / (size + 2), series.erfc, -1 / 3, (end - 2) / (end + 2), (5, 15))
    far = tail.fma(-decay(z * -LOG2_E), 1)
    return (size < 1).where(near, far).call("copysign", x)


def _arcsine(x: Value) -> tuple[Value, Value]:
    """Where |x| > 1/2, and asin(x) elsewhere; there it is asin(sqrt((1 − |x|) / 2)), half of the angle from the end."""
    steep = abs(x) > 0.5
    z = steep.where((1 - abs(x)) * 0.5, x * x)
    s = steep.where(z.call("sqrt"), x)
    return steep, (_polynomial(z, series.asin, 0, 0.25, (5, 12)) * z).fma(s, s)


def asin(x: Value) -> Value:
    steep, angle = _arcsine(x)
    return steep.where(angle.fma(-2, math.pi / 2).call("copysign", x), angle)


def acos(x: Value) -> Value:
    steep, angle = _arcsine(x)
    return steep.where((x > 0).where(angle + angle, math.pi - (angle + angle)), math.pi / 2 - angle)


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def atan2(y: Value, x: Value) -> Value:
    steep = abs(y) > abs(x)
    short, long = steep.where(abs(x), abs(y)), steep.where(abs(y), abs(x))
    ratio = (short.equals(0) & long.equals(0)).where(0, short / long)
    turned = ratio > math.tan(math.pi / 8)
    s = turned.where((ratio - 1) / (ratio + 1), ratio)
    z = -(s * s)
    angle = (_polynomial(z, series.atanh, -0.172, 0, (4, 10)) * z).fma(s, s)
    angle = turned.where(angle + math.pi / 4, angle)
    angle = steep.where(math.pi / 2 - angle, angle)
    return (x.read_as(format_of(x).integer) < 0).where(math.pi - angle, angle).call("copysign", y)


def inverse_root(x: Value) -> tuple[Value, float]:
    """1 / sqrt(x) as a value and a factor, which a sum can take once. It refines the processor's 14-bit estimate."""
    if x.code.approximates(x):
        return x.code.approximate("inverse_root", x), 1.0
    if not _has_avx512(x):
        return 1 / x.call("sqrt"), 1.0
    estimate = _avx512("rsqrt14", lambda every, a: [a, a, every], x)
    if x.element is FLOAT32:
        return estimate * (x * estimate).fma(-estimate, 3), 1 / 2
    error = (x * estimate).fma(-estimate, 1)
    return estimate * (error + 6 / 5).fma(error, 8 / 5).fma(error, 16 / 5), 5 / 16


def power(base: Value, exponent: Value) -> Value:
    logarithm = log(abs(base))
    size = exp((exponent.equals(0) & logarithm.equals(logarithm)).where(0, exponent * logarithm))
    half = exponent * 0.5
    sign = half.call("floor").equals(half).where(size, -size)
    negative = base.read_as(format_of(base).integer) < 0
    fractional = base.equals(0).where(size, math.nan)
    return negative.where(exponent.call("floor").equals(exponent).where(sign, fractional), size)


def fixed_power(base: Value, exponent: float) -> Value | None:
    """By products and a square root, or None where that would take too many."""
    if not 0 < abs(exponent) <= 16 or not (2 * exponent).is_integer():
        return None
    square, result = base, None if exponent.is_integer() else base.call("sqrt")
    for bit in reversed(f"{int(abs(exponent)):b}"):
        if bit == "1":
            result = square if result is None else result * square
        square = square * square
    assert result is not None
    return result if exponent > 0 else 1 / result


def remainder(a: Value, b: Value) -> Value:
    """a % b, exactly, with the sign of b as in Python."""
    quotient = (a / b).call("floor")
    rest = quotient.call("fma", -b, a)
    rest = (((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))).where((quotient - 1).call("fma", -b, a), rest)
    return (abs(quotient) < 2.0 ** format_of(a).mantissa).where(rest, math.nan)


def from_library(name: str, *operands: Value) -> Value:
    """The C library's function, in float64: where a result is a whole number, it gives that."""
    first = operands[0]
    result = first.code.library(name, *[operand.to(FLOAT64) for operand in operands]).to(first.element)
    for operand in operands:  # C has NaN^0 = 1
        result = operand.equals(operand).where(result, math.nan)
    return result
