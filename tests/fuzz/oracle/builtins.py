"""The operators and built-in names, on NumPy and SciPy."""

import math

import numpy as np
import scipy.linalg
import scipy.special

from fuzz.oracle import maps
from fuzz.oracle.maps import Map, Measure
from fuzz.oracle.rounding import cancelled, filled, inexact, now, operands, operate, unspecified


def exactly(function):
    return lambda *values: operate(function, *values)


def nearly(function):
    return lambda *values: inexact(operate(function, *values))


def power(base, exponent):
    if np.any(np.isnan(base) & (exponent == 0)) or np.any(np.isnan(exponent) & (base == 1)):
        unspecified("a fault under a power that ignores it")
    return inexact(operate(np.power, base, exponent))


def exp(a):
    result = inexact(operate(np.exp, a))
    now.underflowed |= bool(np.any((result < np.finfo(now.dtype).tiny) & (a > -math.inf)))
    return result


def divide(a, b):
    if now.underflowed and np.any(np.abs(b) < np.finfo(now.dtype).tiny):
        unspecified("a ratio of exponentials that underflow, which the simplifier may save")
    quotient = operate(np.divide, a, b)
    return quotient if type(quotient) is float else inexact(quotient)


OPERATORS = {
    "+": exactly(np.add),
    "-": lambda a, b: cancelled(operate(np.subtract, a, b), a),
    "*": exactly(np.multiply),
    "/": divide,
    "%": exactly(np.mod),
    "@": nearly(np.matmul),
    "^": power,
}
COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


def whole(number):
    """The integer, or None."""
    return round(number) if math.isfinite(number) and abs(number - round(number)) <= 1e-9 * abs(number) else None


def as_map(f):
    return f if isinstance(f, Map) else Map(lambda μ, x, s: f(x))


def concat(*parts):
    return np.concatenate([np.atleast_1d(part) for part in parts])


def extreme(pairwise):
    return lambda a, b=None: pairwise.reduce(a, axis=None) if b is None else operate(pairwise, a, b)


def solve(matrix, right):
    if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
        unspecified("linear algebra on what isn't finite")
    elif np.linalg.cond(matrix) * np.finfo(now.dtype).eps > 1e-3:
        unspecified("a matrix that is singular to working precision")
    try:
        return _normwise(np.linalg.solve(*operands(matrix, right)))
    except np.linalg.LinAlgError:
        return filled(np.shape(right), math.nan)


def sqrtm(matrix):
    if not np.isfinite(matrix).all():
        unspecified("linear algebra on what isn't finite")
        return filled(matrix.shape, math.nan)
    values, vectors = np.linalg.eigh(matrix)
    eps, top = float(np.finfo(now.dtype).eps), np.abs(matrix).max()
    defect = max(np.abs(matrix - matrix.T).max(), -values[0])
    if len(matrix) * 8 * eps * top < defect <= math.sqrt(eps) * top:
        unspecified("a matrix that may be symmetric and semidefinite but for rounding")
    if defect > math.sqrt(eps) * top:
        return filled(matrix.shape, math.nan)
    roots = np.sqrt(np.maximum(_normwise(values), 0))  # near 0, a root magnifies the eigenvalue's rounding
    return _normwise((vectors * roots) @ vectors.T)


def softmax(scores):
    weights = exp(OPERATORS["-"](scores, scores.max()))
    return divide(weights, BUILTINS["sum"](weights))


def expm(matrix):
    if np.isfinite(matrix).all():
        return _normwise(scipy.linalg.expm(*operands(matrix)))
    unspecified("linear algebra on what isn't finite")
    return filled(matrix.shape, math.nan)


def _normwise(array):
    """These algorithms err in proportion to the largest entry."""
    top = np.abs(array).max()
    return inexact(array + top) - top if now.seed else array


def _sizes(numbers):
    return tuple(whole(number) for number in numbers)


def randn(*sizes, seed=0):
    return np.random.default_rng(whole(seed)).standard_normal(_sizes(sizes))


def sphere(n, d, seed=0):
    points = randn(n, d, seed=seed)
    return Measure.of(points / np.linalg.norm(points, axis=1, keepdims=True))


_SMOOTH = {"log": np.log, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "acos": np.arccos}
_SMOOTH |= {"tanh": np.tanh, "erf": scipy.special.erf, "atan2": np.arctan2, "dot": np.dot, "sum": np.sum}
_SMOOTH |= {"tan": np.tan, "asin": np.arcsin, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh}
_SMOOTH |= {"log1p": np.log1p, "expm1": np.expm1}
BUILTINS = {name: nearly(function) for name, function in _SMOOTH.items()} | {
    "pi": math.pi,
    "exp": exp,
    "abs": abs,
    "floor": exactly(np.floor),
    "sign": exactly(np.sign),
    "min": extreme(np.minimum),
    "max": extreme(np.maximum),
    "mean": lambda a: a.mean if isinstance(a, Measure) else nearly(np.mean)(a),
    "norm": nearly(lambda a: np.sqrt(np.sum(*operands(np.square(a))))),
    "len": lambda a: float(len(a)),
    "outer": exactly(np.outer),
    "transpose": np.transpose,
    "diag": np.diag,
    "solve": solve,
    "inv": lambda matrix: solve(matrix, np.eye(len(matrix))),
    "sqrtm": sqrtm,
    "expm": expm,
    "softmax": softmax,
    "entrywise": lambda f, a: np.reshape([f(z) for z in np.ravel(a)], np.shape(a)) if np.ndim(a) else f(a),
    "concat": concat,
    "reshape": lambda a, *sizes: np.reshape(a, _sizes(sizes)),
    "eye": lambda n: np.eye(whole(n)),
    "zeros": lambda *sizes: np.zeros(_sizes(sizes)),
    "ones": lambda *sizes: np.ones(_sizes(sizes)),
    "linspace": lambda a, b, n: inexact(np.linspace(*operands(np.float64(a), b), whole(n))),
    "randn": randn,
    "cloud": Measure.of,
    "gaussian": lambda n, d, seed=0: Measure.of(randn(n, d, seed=seed)),
    "uniform": lambda n, d, seed=0: Measure.of(np.random.default_rng(whole(seed)).random(_sizes([n, d]))),
    "sphere": sphere,
    "push": lambda f, μ: μ.push(as_map(f)),
    "causal": lambda f: maps.causal(as_map(f)),
    "cross": lambda f, ν: maps.cross(as_map(f), ν),
}
