"""Numbers that carry a bound on their rounding error: the running error analysis of a formula as it is written.

An array's own axes come first, and then two more, over the queries and over the tokens. Each of those has the length 1
where the value doesn't vary, so NumPy's broadcasting computes every query and token at once.
"""

import contextlib
import types

import attrs
import numpy as np
import scipy.special

ROUNDINGS = 8  # what one operation may lose, in units of the last place; this is also the room for reordering
SUM_ROUNDINGS = 32  # the same for a sum over the tokens, however long: a pairwise sum loses no more

run = types.SimpleNamespace()


class Undecided(Exception):
    """Rounding may decide a comparison."""


@contextlib.contextmanager
def in_precision(dtype, working):
    """Bounds the errors of a run in `dtype`. The values are computed in `working`, whose range should be wider."""
    limits = np.finfo(dtype)
    run.dtype, run.working, run.overflowed, run.may_fault = dtype, working, False, False
    run.eps, run.tiny, run.largest = ROUNDINGS * float(limits.eps), float(limits.tiny), float(limits.max)
    with np.errstate(all="ignore"):
        yield run


@attrs.frozen(eq=False)
class Bounded:
    value: np.ndarray
    error: np.ndarray

    @property
    def shape(self):
        return self.value.shape[:-2]

    @property
    def size(self):
        """The most that its absolute value can be."""
        return np.abs(self.value) + self.error

    def arranged(self, arrange):
        return Bounded(arrange(self.value), arrange(self.error))

    def __neg__(self):
        return Bounded(-self.value, self.error)

    def __add__(self, other):
        rounds = (self.size != 0) & (other.size != 0)
        return _exact_if_short(rounded(self.value + other.value, self.error + other.error, rounds), self, other)

    def __sub__(self, other):
        return self + -other

    def __mul__(self, other):
        error = self.error * other.size + other.error * np.abs(self.value)
        underflow = run.tiny * ((self.size != 0) & (other.size != 0))
        return _exact_if_short(rounded(self.value * other.value, error + underflow), self, other)

    def __truediv__(self, other):
        quotient, least = self.value / other.value, np.abs(other.value) - other.error
        error = (self.error + np.abs(quotient) * other.error) / least + run.tiny * (self.size != 0)
        # What has overflowed may have reached the divisor, and then the run's quotient is 0.
        is_known = (least > 0) & (not run.overflowed)
        return rounded(quotient, np.where(is_known, error, np.inf))

    def __pow__(self, other):
        """To a small whole power."""
        return self if other.value.item() == 1 else self * self ** given(other.value.item() - 1)

    def __matmul__(self, other):
        axis, further = len(self.shape) - 1, len(other.shape) - 1
        return total(
            self.arranged(lambda a: np.expand_dims(a, tuple(range(axis + 1, axis + 1 + further)))) * other, axis
        )


def given(array):
    """A literal or a param. Its error is what the run's precision makes of it."""
    value = np.asarray(array, run.working)[..., None, None]
    return Bounded(value, np.abs(value.astype(run.dtype) - value))


def rounded(value, error, rounds=True):
    size = np.abs(value)
    result = Bounded(value, error + run.eps * size * rounds)
    run.overflowed |= bool((size > run.largest / 4).any())
    run.may_fault |= not (size + error < run.largest / 4).all()
    return result


def _exact_if_short(result, a, b):
    """Sums and products of numbers with few binary digits, such as 3 and 0.25, are exact in every precision."""
    if a.error.all() or b.error.all():
        return result
    return Bounded(result.value, np.where(_is_short(a) & _is_short(b), 0, result.error))


def _is_short(a):
    return (a.error == 0) & (np.abs(a.value) < 128) & (np.rint(a.value * 16) == a.value * 16)


def total(a, axis=0):
    """The sum along one of the array's own axes, in any order."""
    rounding = run.eps * np.abs(a.value).sum(axis) * ~_is_short(a).all(axis)
    return rounded(a.value.sum(axis), a.error.sum(axis) + rounding, False)


def joined(parts):
    """Arrays one after another along their first axis."""
    rows = np.broadcast_shapes(*[part.value.shape[-2:] for part in parts])
    parts = [part.arranged(lambda a, part=part: np.broadcast_to(a, (*part.shape, *rows))) for part in parts]
    return Bounded(np.concatenate([part.value for part in parts]), np.concatenate([part.error for part in parts]))


def chosen(condition, a, b):
    return Bounded(np.where(condition, a.value, b.value), np.where(condition, a.error, b.error))


def compared(comparison, a, b):
    if not (np.abs(a.value - b.value) >= a.error + b.error).all() or run.overflowed:
        raise Undecided
    return comparison(a.value, b.value)


def smooth(function, slope):
    """`slope(a)` bounds the derivative within the error of a."""

    def apply(a):
        error = np.where(a.error == 0, 0, slope(a) * a.error)
        return rounded(function(a.value), error + run.tiny * (a.size != 0))

    return apply


def least(a):
    return np.maximum(np.abs(a.value) - a.error, 0)


def norm(a):
    """Scaled, so it is right even where the squares are out of range. There the run may stop instead."""
    top = np.abs(a.value).max(axis=0)
    run.may_fault |= bool(((top > run.largest**0.5 / 16) | ((top > 0) & (top < 16 * run.tiny**0.5))).any())
    length = top * np.sqrt(np.square(a.value / np.where(top > 0, top, 1)).sum(axis=0))
    return rounded(length, a.error.sum(axis=0) + run.tiny * (top > 0))


FUNCTIONS = {
    "exp": smooth(np.exp, lambda a: np.exp(a.value + a.error)),
    "log": smooth(np.log, lambda a: 1 / least(a)),
    "sqrt": smooth(np.sqrt, lambda a: np.where(a.value >= a.error, 1 / np.sqrt(a.value), np.inf)),
    "sin": smooth(np.sin, lambda a: 1),
    "cos": smooth(np.cos, lambda a: 1),
    "tan": smooth(np.tan, lambda a: np.maximum(np.abs(np.cos(a.value)) - a.error, 0) ** -2),
    "asin": smooth(np.arcsin, lambda a: (1 - a.size**2) ** -0.5),
    "atan": smooth(np.arctan, lambda a: 1 / (1 + least(a) ** 2)),
    "sinh": smooth(np.sinh, lambda a: np.cosh(a.size)),
    "cosh": smooth(np.cosh, lambda a: np.sinh(a.size)),
    "log1p": smooth(np.log1p, lambda a: 1 / np.maximum(1 + a.value - a.error, 0)),
    "expm1": smooth(np.expm1, lambda a: np.exp(a.value + a.error)),
    "tanh": smooth(np.tanh, lambda a: np.cosh(least(a)) ** -2),
    "erf": smooth(lambda a: scipy.special.erf(a.astype(float)).astype(a.dtype), lambda a: 2 * np.exp(-(least(a) ** 2))),
    "abs": lambda a: Bounded(np.abs(a.value), a.error),
    "norm": norm,
}


def log_mass(exponents):
    top = exponents.max(axis=-1, keepdims=True)
    return top + np.log(np.exp(exponents - top).sum(axis=-1, keepdims=True))


def weighted_mean(body, exponents):
    """Over the tokens, with shares in proportion to exp(exponents). A token with −∞ there doesn't count."""
    counts = exponents.value > -np.inf
    shifted = exponents.value - exponents.value.max(axis=-1, keepdims=True)
    slack = np.where(counts, exponents.error + run.eps * (1 - shifted), 0)
    shares = np.exp(shifted - log_mass(shifted))
    most = np.minimum(np.exp(shifted + slack - log_mass(shifted - slack)), 1)
    fewest = np.exp(shifted - slack - log_mass(shifted + slack))
    doubt = np.maximum(most - shares, shares - fewest) + run.tiny * counts
    body = chosen(counts, body, given(0))
    mean = (shares * body.value).sum(axis=-1, keepdims=True)
    error = most * (body.error + run.eps * SUM_ROUNDINGS / ROUNDINGS * np.abs(body.value))
    error = error + doubt * np.abs(body.value - mean)
    return Bounded(mean, error.sum(axis=-1, keepdims=True) + run.tiny)
