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


def summed_products(function):
    """Where the positive terms overflow and so do the negative ones, the sum may be inf - inf."""

    def product(a, b):
        if now.seed:
            now.may_fault |= bool(
                np.any(function(abs(a), abs(b)) - abs(function(a, b)) > 2 * float(np.finfo(now.dtype).max))
            )
        return nearly(function)(a, b)

    return product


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
    "@": summed_products(np.matmul),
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


def of_finite(function, rank):
    """A function of a whole matrix, whose result has that rank. It gives None for a fault."""

    def apply(matrix):
        if not (is_finite := (np.abs(matrix) < np.finfo(now.dtype).max).all()):
            unspecified("linear algebra on what isn't finite")
        result = function(matrix) if is_finite else None
        return filled([min(matrix.shape)] * rank, math.nan) if result is None else result

    return apply


def _is_sound(matrix, defect):
    """Whether a matrix is what it should be, if it misses that by `defect`."""
    eps, top = float(np.finfo(now.dtype).eps), np.abs(matrix).max()
    defect = max(np.abs(matrix - matrix.T).max(), defect)
    if len(matrix) * 8 * eps * top < defect <= math.sqrt(eps) * top:
        unspecified("a matrix that may be symmetric and semidefinite but for rounding")
    return defect <= math.sqrt(eps) * top


def sqrtm(matrix):
    values, vectors = np.linalg.eigh(matrix)
    roots = np.sqrt(np.maximum(_normwise(values), 0))  # near 0, a root magnifies the eigenvalue's rounding
    return _normwise((vectors * roots) @ vectors.T) if _is_sound(matrix, -values[0]) else None


def eigvalsh(matrix):
    return _normwise(np.sort(scipy.linalg.eigvals(*operands(matrix)).real)) if _is_sound(matrix, 0) else None


def cholesky(matrix):
    """Column by column, as in a textbook."""
    if not _is_sound(matrix, 0) or (np.diag(matrix) <= 0).any():
        return None
    units = np.sqrt(np.diag(matrix))
    least = np.linalg.eigvalsh(matrix / units / units[:, None])[0]
    if abs(least) < 1e3 * np.finfo(now.dtype).eps:
        unspecified("a matrix that is singular to working precision")
    if least <= 0:
        return None
    (rest,), columns = operands(matrix), []
    for k in range(len(matrix)):
        columns.append(inexact(rest[k] / np.sqrt(rest[k, k])) * (np.arange(len(matrix)) >= k))
        rest = rest - np.outer(columns[-1], columns[-1])
    return np.transpose(columns)


def logdet(matrix):
    factor = cholesky(matrix)
    return None if factor is None else inexact(2 * inexact(np.log(np.diag(factor))).sum())


def det(matrix):
    """It errs in proportion to the largest that rows of these lengths could give."""
    value, most = np.float64(scipy.linalg.det(*operands(matrix))), np.prod(np.linalg.norm(matrix, axis=1))
    return inexact(value + most) - most if now.seed else value


def ranked(pick, sign=1):
    """A function of the order of a vector's entries. Entries that rounding could swap are disturbed apart."""

    def apply(vector):
        (keys,) = operands(sign * vector)
        if now.seed and len(np.unique(keys)) < len(keys):
            unspecified("the order of entries that may be equal only by rounding")
        result = pick(np.array(sorted(range(len(keys)), key=keys.__getitem__), float))
        return filled(np.shape(result), math.nan) if np.isnan(vector).any() else result

    return apply


def softmax(scores):
    weights = exp(OPERATORS["-"](scores, scores.max()))
    return divide(weights, BUILTINS["sum"](weights))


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
_SMOOTH |= {"tanh": np.tanh, "erf": scipy.special.erf, "atan2": np.arctan2, "sum": np.sum}
_SMOOTH |= {"tan": np.tan, "asin": np.arcsin, "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh}
_SMOOTH |= {"log1p": np.log1p, "expm1": np.expm1}
BUILTINS = {name: nearly(function) for name, function in _SMOOTH.items()} | {
    "pi": math.pi,
    "dot": summed_products(np.dot),
    "exp": exp,
    "abs": abs,
    "floor": exactly(np.floor),
    "sign": exactly(np.sign),
    "min": extreme(np.minimum),
    "max": extreme(np.maximum),
    "mean": lambda a: a.mean if isinstance(a, Measure) else nearly(np.mean)(a),
    "norm": nearly(lambda a: np.sqrt(np.sum(*operands(np.square(a))))),
    "len": lambda a: float(len(a)),
    "count": lambda μ: μ.integral("count"),
    "outer": exactly(np.outer),
    "transpose": np.transpose,
    "diag": np.diag,
    "solve": solve,
    "inv": lambda matrix: solve(matrix, np.eye(len(matrix))),
    "sqrtm": of_finite(sqrtm, 2),
    "expm": of_finite(lambda matrix: _normwise(scipy.linalg.expm(*operands(matrix))), 2),
    "cholesky": of_finite(cholesky, 2),
    "eigvalsh": of_finite(eigvalsh, 1),
    "svdvals": of_finite(lambda matrix: _normwise(scipy.linalg.svd(*operands(matrix), lapack_driver="gesvd")[1]), 1),
    "logdet": of_finite(logdet, 0),
    "det": of_finite(det, 0),
    "sort": lambda a: filled(len(a), math.nan) if np.isnan(a).any() else np.array(sorted(a)),
    "argsort": ranked(lambda order: order),
    "argmin": ranked(lambda order: order[0]),
    "argmax": ranked(lambda order: order[0], -1),
    "cumsum": lambda a: np.array([BUILTINS["sum"](a[: k + 1]) for k in range(len(a))]),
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
    "_velocity": as_map,
    "timed": lambda f, h: as_map(f),
    "cross": lambda f, ν: maps.cross(as_map(f), ν),
}
