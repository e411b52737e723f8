"""What one evaluation notes, and the rounding errors that it pretends to make.

A Python float is a literal, a size, a position or arithmetic on those, which is float64 in every run. NumPy's scalars
and arrays stand for values in the run's precision. A fault is a NaN.
"""

import contextlib
import types
import zlib

import numpy as np

now = types.SimpleNamespace()


class TooCostly(Exception):
    pass


@contextlib.contextmanager
def evaluation(budget, dtype=np.float64, seed=0, by_row=False, cancels=False):
    """With seed 0 it is plain float64 arithmetic. Any other seed disturbs each operand in the last digits of dtype."""
    now.seed, now.dtype, now.by_row, now.literally = seed, dtype, by_row, False
    now.steps, now.budget, now.cancels, now.row = 0, budget, cancels, 0
    now.may_fault, now.underflowed, now.gaps = False, False, set()
    with np.errstate(all="ignore"):
        yield now


@contextlib.contextmanager
def literally():
    """Under floor, a comparison or an index, arithmetic on positions must be done as it is written."""
    before, now.literally = now.literally, True
    yield
    now.literally = before


def unspecified(case):
    """The language doesn't say what happens here."""
    now.gaps.add(case)


def shape_of(compute):
    """The shape of a value that isn't used, so that nothing in it is noted."""
    before = now.may_fault, set(now.gaps)
    shape = np.shape(compute())
    now.may_fault, now.gaps = before
    return shape


def filled(shape, value):
    return np.full(shape, value, float)[()]


def _disturbed(value, dtype):
    # The error is a function of the value, so equal values stay equal, as they do on a real machine.
    bits = np.array(value, float, ndmin=1).view(np.uint64) + np.uint64(now.seed)
    for odd in 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9:
        bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(odd)
    error = (bits >> np.uint64(11)).reshape(np.shape(value)) / 2.0**52 - 1
    limits = np.finfo(dtype)
    value = value * (1 + 2 * float(limits.eps) * error)
    value = np.where(np.abs(value) > float(limits.max), value * np.inf, value)
    return np.where(np.abs(value) < float(limits.tiny), value * 0, value)[()]


def inexact(value):
    """The result of an operation that machines round differently, even where it comes out whole."""
    if not now.seed:
        return value
    return float(_disturbed(value, np.float64)) if type(value) is float else _disturbed(value, now.dtype)


@contextlib.contextmanager
def moving(start):
    """Notes the row that is being computed, by the point that it starts from."""
    before, now.row = now.row, zlib.crc32(start.tobytes(), now.seed) if now.by_row else 0
    yield
    now.row = before


def in_its_row(value, terms):
    """A matrix product may round equal rows differently, so this error, a share of the terms, depends on the row."""
    if not now.by_row:
        return value
    return value + np.where(np.isfinite(terms), terms, 0)[()] * float(np.finfo(now.dtype).eps) * (now.row % 5 - 2)


def cancelled(difference, term):
    """A difference that is all rounding may be 0 on another machine, as the mean of equal numbers may be exact."""
    if not now.cancels or type(difference) is float:
        return difference
    return np.where(np.abs(difference) < 16 * float(np.finfo(now.dtype).eps) * np.abs(term), 0.0, difference)[()]


def operands(*values):
    """The values as an operation reads them. Every precision holds small whole numbers exactly."""
    if not now.seed:
        return values
    double = all(type(value) is float for value in values)
    if double and now.literally:
        return values
    dtype = np.float64 if double else now.dtype
    whole = [(np.floor(value) == value) & (np.abs(value) < (2**50 if double else 1024)) for value in values]
    return [np.where(keep, value, _disturbed(value, dtype))[()] for keep, value in zip(whole, values, strict=True)]


def operate(function, *values):
    result = function(*operands(*values))
    return float(result) if all(type(value) is float for value in values) else result
