"""Every operation of the graph, each described once. Import it as `ops`, and write `node.op is ops.ADD`.

`traits.py` says what the fields mean, and `node.py` what the arguments of the structural operations are.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from dia_runtime.ir import array_forms as forms
from dia_runtime.ir import intervals, linear_algebra, matrix_pullbacks, philox, powers, pullbacks
from dia_runtime.ir.array_forms import Array, Namespace, Shaped
from dia_runtime.ir.pullbacks import Pullback, flat, refused
from dia_runtime.ir.size import Shape
from dia_runtime.ir.traits import (
    GENERAL,
    REALS,
    Bounds,
    Domain,
    Function,
    Jump,
    Kind,
    Linearity,
    Operand,
    Operation,
    Parity,
    Points,
    Primitive,
    ShapeRule,
)

_Described = TypeVar("_Described", bound=Primitive)

# fmt: off
CONSTANT = Operation(name="constant", total=True, variable=False)
SIZE = Operation(name="size", total=True, variable=False)
PARAM = Operation(name="param", total=True, variable=False)
ABSENT = Operation(name="absent", total=True, variable=False)
MEMORY = Operation(name="memory", total=True, variable=False)
POINTS = Operation(name="points", total=True, variable=False)
CLOUD = Operation(name="cloud", total=False, variable=False)
WEIGHED = Operation(name="weighed", total=False, variable=False)
ROWS = Operation(name="rows", total=False, variable=False)
AT = Operation(name="at", total=True, variable=False)
POSITION = Operation(name="position", total=True, variable=False)
ROW = Operation(name="row", total=True, variable=False)
TABLE = Operation(name="table", total=True, variable=False)
INTEGRAL = Operation(name="integral", total=False, variable=False)
JOINT = Operation(name="joint", total=False, variable=False)
LOOP = Operation(name="loop", total=False, variable=False)
ODE = Operation(name="ode", total=False, variable=False)
RANGE = Operation(name="range", total=False, variable=False)
WASSERSTEIN = Operation(name="wasserstein", total=False, variable=False)
CLUSTERS = Operation(name="clusters", total=False, variable=False)
TAP = Operation(name="tap", total=False, variable=False)

CONTEXT = Operation(name="context", total=True, variable=True)
INCOMING = Operation(name="incoming", total=True, variable=True)
SEED = Operation(name="seed", total=True, variable=True)
HOLE = Operation(name="hole", total=True, variable=True)
TOKEN = Operation(name="token", total=True, variable=True)
STEP = Operation(name="step", total=True, variable=True)
STATE = Operation(name="state", total=True, variable=True)

_SUMMAND = attrs.evolve(GENERAL, linearity=Linearity.JOINT)
_FACTOR = attrs.evolve(GENERAL, linearity=Linearity.ALONE, parity=Parity.ODD)
_ODD = attrs.evolve(GENERAL, parity=Parity.ODD)
_EVEN = attrs.evolve(GENERAL, parity=Parity.EVEN)
_ROUNDED = attrs.evolve(GENERAL, jump=Jump.EXACT)
_COMPARED = attrs.evolve(GENERAL, jump=Jump.ORDER)
_CONDITION = attrs.evolve(GENERAL, selects=True)
_WHOLE = attrs.evolve(_ROUNDED, selects=True)


def _widest(shapes: list[Shape], _: object) -> Shape:
    return max(shapes, key=len)


def _number(shapes: list[Shape], _: object) -> Shape:
    return ()


def _first(shapes: list[Shape], _: object) -> Shape:
    return shapes[0]


def _of_numpy(name: str) -> Callable[..., Array]:
    return lambda xp, *operands: getattr(xp, name)(*operands)


def _entry_by_entry(form: Callable[..., Array]) -> Callable[..., Array]:
    def array(xp: Namespace, node: Shaped, *operands: Array) -> Array:
        rank = len(node.shape)
        pairs = zip(node.args, operands, strict=True)
        return form(xp, *[x if len(of.shape) == rank else x.reshape(*x.shape, *[1] * rank) for of, x in pairs])

    return array


def _entrywise(
    name: str, form: Callable[..., Array] | None, *operands: Operand,
    total: bool, commutes: bool, scales_gradient: bool, library: str | None, pullback: Pullback, bounds: Bounds | None,
) -> Primitive:
    """Without a `form`, it is NumPy's function of that name."""
    return Primitive(
        name=name, operands=operands, shape=_widest, array=_entry_by_entry(form or _of_numpy(name)), kind=Kind.ARRAY,
        entrywise=True, total=total, commutes=commutes, drops_faults=False, scales_gradient=scales_gradient,
        rounds=True, folds=True, native=True, library=library, pullback=pullback, bounds=bounds,
    )


def _exact(op: _Described) -> _Described:
    return attrs.evolve(op, rounds=False)


ADD = _entrywise(
    "add", None, _SUMMAND, _SUMMAND, total=True, commutes=True, scales_gradient=False, library=None,
    pullback=lambda xp, g, r, a, b: (g, g), bounds=intervals.linear,
)
SUBTRACT = attrs.evolve(
    ADD, name="subtract", array=_entry_by_entry(_of_numpy("subtract")), commutes=False,
    pullback=lambda xp, g, r, a, b: (g, -g), bounds=intervals.subtract,
)
NEGATIVE = _exact(_entrywise(
    "negative", None, _FACTOR, total=True, commutes=False, scales_gradient=False, library=None,
    pullback=lambda xp, g, r, a: (-g,), bounds=intervals.falling,
))
MULTIPLY = _entrywise(
    "multiply", None, _FACTOR, _FACTOR, total=True, commutes=True, scales_gradient=True, library=None,
    pullback=pullbacks.multiply, bounds=intervals.multiply,
)
DIVIDE = _entrywise(
    "divide", None, _FACTOR, _ODD, total=False, commutes=False, scales_gradient=True, library=None,
    pullback=lambda xp, g, r, a, b: (g / b, -(g / b) * r), bounds=intervals.divide,
)
REMAINDER = _entrywise(
    "remainder", None, _ROUNDED, _ROUNDED, total=False, commutes=False, scales_gradient=True, library=None,
    pullback=lambda xp, g, r, a, b: (g, -g * ((a - r) / b)), bounds=intervals.remainder,
)
POWER = _entrywise(
    "power", forms.power, GENERAL, GENERAL, total=False, commutes=False, scales_gradient=True, library="pow",
    pullback=pullbacks.power, bounds=intervals.power,
)
MAXIMUM = _exact(_entrywise(
    "maximum", None, GENERAL, GENERAL, total=True, commutes=True, scales_gradient=False, library=None,
    pullback=pullbacks.maximum, bounds=intervals.rising,
))
MINIMUM = _exact(_entrywise(
    "minimum", None, GENERAL, GENERAL, total=True, commutes=True, scales_gradient=False, library=None,
    pullback=pullbacks.minimum, bounds=intervals.rising,
))
FLOOR = _exact(_entrywise(
    "floor", None, _ROUNDED, total=True, commutes=False, scales_gradient=False, library=None, pullback=flat,
    bounds=intervals.floor,
))
SIGN = _exact(_entrywise(
    "sign", None, attrs.evolve(_COMPARED, parity=Parity.ODD),
    total=True, commutes=False, scales_gradient=True, library=None, pullback=flat, bounds=intervals.rising,
))
ATAN2 = _entrywise(
    "atan2", _of_numpy("arctan2"), GENERAL, GENERAL, total=True, commutes=False, scales_gradient=True, library="atan2",
    pullback=pullbacks.atan2, bounds=None,
)
SELECT = attrs.evolve(
    _entrywise(
        "select", forms.select, _CONDITION, GENERAL, GENERAL,
        total=True, commutes=False, scales_gradient=False, library=None, pullback=pullbacks.select,
        bounds=intervals.select,
    ),
    drops_faults=True, rounds=False,
)
# A fault becomes 0. Only the watch on an ode's steps makes it; no program names it.
OR_ZERO = attrs.evolve(
    _entrywise(
        "or_zero", lambda xp, a: xp.where(a == a, a, 0), GENERAL,
        total=True, commutes=False, scales_gradient=False, library=None, pullback=refused, bounds=None,
    ),
    drops_faults=True,
)
# Passes make these two; no program names them.
SOFTENED = _entrywise(
    "softened", forms.softened, GENERAL, GENERAL, total=False, commutes=False, scales_gradient=True, library=None,
    pullback=pullbacks.softened, bounds=None,
)
# surer(a, b, margin), of two ways to compute one value: b where the margin is positive, and else a.
SURER = _exact(_entrywise(
    "surer", lambda xp, a, b, margin: xp.where(margin > 0, b, a), GENERAL, GENERAL, _CONDITION,
    total=True, commutes=False, scales_gradient=False, library=None, pullback=pullbacks.surer, bounds=None,
))


def _function(
    name: str, value: str | Callable[[Namespace, Array], Array], derivative: Callable[[Namespace, Array], Array], *,
    parity: Parity, domain: Domain, turns: Points | None, poles: Points | None, costly: bool,
    pullback: Pullback | None = None, bounds: Bounds = intervals.function,
) -> Function:
    """`value` may be the name that NumPy and PyTorch have for it. A `costly` one is the C library's `name`.

    The pullback follows from the derivative, unless a cheaper one is given, or the function has a kink or an open end.
    """
    form = _of_numpy(value) if isinstance(value, str) else value
    return Function(
        name=name, operands=(attrs.evolve(GENERAL, parity=parity),), shape=_first, array=_entry_by_entry(form),
        kind=Kind.ARRAY, entrywise=True, total=domain == REALS and poles is None, commutes=False, drops_faults=False,
        scales_gradient=True, rounds=True, folds=True, native=True, library=name if costly else None,
        value=form, derivative=derivative, domain=domain, turns=turns, poles=poles, bounds=bounds,
        pullback=pullback or pullbacks.of_function(derivative, [domain.low, domain.high]),
    )


_UNIT, _ZERO, _QUARTERS = Domain(-1, 1, closed=True), Points(0), Points(0, math.pi / 2)

ABS = _exact(_function(
    "abs", "abs", lambda xp, x: xp.where(x == 0, math.nan, xp.sign(x)),
    parity=Parity.EVEN, domain=REALS, turns=_ZERO, poles=None, costly=False,
    pullback=lambda xp, g, r, x: (g * xp.sign(x),), bounds=intervals.absolute,
))
SQRT = _function(
    "sqrt", "sqrt", lambda xp, x: 0.5 / xp.sqrt(xp.abs(x)),
    parity=Parity.NONE, domain=Domain(0, math.inf, closed=True), turns=None, poles=None, costly=False,
    pullback=pullbacks.sqrt,
)
EXP = _function(
    "exp", "exp", lambda xp, x: xp.exp(x),
    parity=Parity.NONE, domain=REALS, turns=None, poles=None, costly=True,
)
LOG = _function(
    "log", "log", lambda xp, x: 1 / xp.abs(x),
    parity=Parity.NONE, domain=Domain(0, math.inf, closed=False), turns=None, poles=None, costly=True,
    pullback=pullbacks.logarithm(0),
)
EXPM1 = _function(
    "expm1", "expm1", lambda xp, x: xp.exp(x),
    parity=Parity.NONE, domain=REALS, turns=None, poles=None, costly=True,
)
LOG1P = _function(
    "log1p", "log1p", lambda xp, x: 1 / (1 + x),
    parity=Parity.NONE, domain=Domain(-1, math.inf, closed=False), turns=None, poles=None, costly=True,
    pullback=pullbacks.logarithm(1),
)
SIN = _function(
    "sin", "sin", lambda xp, x: xp.cos(x),
    parity=Parity.ODD, domain=REALS, turns=_QUARTERS, poles=None, costly=True,
)
COS = _function(
    "cos", "cos", lambda xp, x: -xp.sin(x),
    parity=Parity.EVEN, domain=REALS, turns=_QUARTERS, poles=None, costly=True,
)
TAN = _function(
    "tan", "tan", lambda xp, x: xp.cos(x) ** -2,
    parity=Parity.ODD, domain=REALS, turns=Points(0, math.pi), poles=Points(math.pi / 2, math.pi), costly=True,
)
ASIN = _function(
    "asin", "arcsin", lambda xp, x: ((1 - x) * (1 + x)) ** -0.5,
    parity=Parity.ODD, domain=_UNIT, turns=_ZERO, poles=None, costly=True,
)
ACOS = _function(
    "acos", "arccos", lambda xp, x: -(((1 - x) * (1 + x)) ** -0.5),
    parity=Parity.NONE, domain=_UNIT, turns=_ZERO, poles=None, costly=True,
)
ATAN = _function(
    "atan", "arctan", lambda xp, x: 1 / (1 + x * x),
    parity=Parity.ODD, domain=REALS, turns=_ZERO, poles=None, costly=True,
)
SINH = _function(
    "sinh", "sinh", lambda xp, x: xp.cosh(x),
    parity=Parity.ODD, domain=REALS, turns=_ZERO, poles=None, costly=True,
)
COSH = _function(
    "cosh", "cosh", lambda xp, x: xp.sinh(x),
    parity=Parity.EVEN, domain=REALS, turns=_ZERO, poles=None, costly=True,
)
TANH = _function(
    "tanh", "tanh", lambda xp, x: xp.cosh(x) ** -2,
    parity=Parity.ODD, domain=REALS, turns=_ZERO, poles=None, costly=True,
    pullback=lambda xp, g, r, x: (g * ((1 - r) * (1 + r)),),
)
ERF = _function(
    "erf", forms.erf, lambda xp, x: 2 / math.sqrt(math.pi) * xp.exp(-x * x),
    parity=Parity.ODD, domain=REALS, turns=_ZERO, poles=None, costly=True,
)


def _truth(
    name: str, form: Callable[..., Array], *operands: Operand, commutes: bool, drops_faults: bool, bounds: Bounds
) -> Primitive:
    numbers = _entrywise(
        name, form, *operands, total=True, commutes=commutes, scales_gradient=False, library=None, pullback=flat,
        bounds=bounds,
    )
    return attrs.evolve(numbers, kind=Kind.TRUTH, rounds=False, drops_faults=drops_faults)


def _comparison(name: str, side: Operand, *, commutes: bool, bounds: Bounds) -> Primitive:
    def form(xp: Namespace, a: Array, b: Array) -> Array:
        return forms.decided(xp, getattr(xp, name)(a, b), a, b)

    return _truth(name, form, side, side, commutes=commutes, drops_faults=False, bounds=bounds)


LESS = _comparison("less", _COMPARED, commutes=False, bounds=intervals.ordering)
LESS_EQUAL = _comparison("less_equal", _COMPARED, commutes=False, bounds=intervals.ordering)
EQUAL = _comparison("equal", _ROUNDED, commutes=True, bounds=intervals.equal)
NOT_EQUAL = _comparison("not_equal", _ROUNDED, commutes=True, bounds=intervals.not_equal)
AND = _truth(
    "and", lambda xp, a, b: xp.where((a == 0) | (b == 0), 0, a * b), GENERAL, GENERAL,
    commutes=True, drops_faults=True, bounds=intervals.logical,
)
OR = _truth(
    "or", lambda xp, a, b: xp.where((a == 1) | (b == 1), 1, a + b), GENERAL, GENERAL,
    commutes=True, drops_faults=True, bounds=intervals.logical,
)
NOT = _truth("not", lambda xp, a: 1 - a, GENERAL, commutes=False, drops_faults=False, bounds=intervals.falling)


def _mixing(
    name: str, shape: ShapeRule | None, array: Callable[..., Array], *operands: Operand,
    total: bool, scales_gradient: bool, native: bool, pullback: Pullback, bounds: Bounds | None = None,
) -> Primitive:
    """An entry of its result may come from many of an operand's. One that no kernel holds is too costly to fold."""
    return Primitive(
        name=name, operands=operands, shape=shape, array=array, kind=Kind.ARRAY, entrywise=False, total=total,
        commutes=False, drops_faults=False, scales_gradient=scales_gradient, rounds=True, folds=native, native=native,
        library=None, pullback=pullback, bounds=bounds,
    )


def _reduction(
    name: str, form: Callable[..., Array], operand: Operand, *, scales_gradient: bool, pullback: Pullback,
    bounds: Bounds,
) -> Primitive:
    def array(xp: Namespace, node: Shaped, a: Array) -> Array:
        return form(xp, node, forms.flat(a, node.args[0].shape))

    return _mixing(
        name, _number, array, operand, total=True, scales_gradient=scales_gradient, native=True, pullback=pullback,
        bounds=bounds,
    )


SUM = _reduction(
    "sum", forms.total, _FACTOR, scales_gradient=False, pullback=lambda xp, g, r, a: (xp.fill(g, a.shape),),
    bounds=intervals.total,
)
LARGEST = _exact(_reduction(
    "largest", lambda xp, node, a: xp.amax(a, axis=-1), GENERAL, scales_gradient=False, pullback=pullbacks.extreme,
    bounds=intervals.rising,
))
SMALLEST = _exact(_reduction(
    "smallest", lambda xp, node, a: xp.amin(a, axis=-1), GENERAL, scales_gradient=False, pullback=pullbacks.extreme,
    bounds=intervals.rising,
))
NORM = _reduction("norm", forms.norm, _EVEN, scales_gradient=True, pullback=pullbacks.norm, bounds=intervals.length)
# With a vector on both sides it is `dot`.
MATMUL = _mixing(
    "matmul", lambda shapes, _: (*shapes[0][:-1], *shapes[1][1:]), forms.matmul, _FACTOR, _FACTOR,
    total=True, scales_gradient=True, native=True, pullback=pullbacks.matmul, bounds=intervals.bilinear,
)
OUTER = _mixing(
    "outer", lambda shapes, _: (*shapes[0], *shapes[1]), forms.outer, _FACTOR, _FACTOR,
    total=True, scales_gradient=True, native=True, pullback=lambda xp, g, r, a, b: (g @ b, a @ g),
    bounds=intervals.bilinear,
)
SOLVE = _mixing(
    "solve", lambda shapes, _: shapes[1], linear_algebra.solve, GENERAL, GENERAL,
    total=False, scales_gradient=True, native=True, pullback=pullbacks.solve,
)
INV = _mixing(
    "inv", _first, linear_algebra.inv, _ODD, total=False, scales_gradient=True, native=True,
    pullback=lambda xp, g, r, a: (-(r.T @ g @ r.T),),
)


def _routine(name: str, shape: ShapeRule | None, *operands: Operand, total: bool, native: bool) -> Primitive:
    """Its array form and its derivative have its name, in `linear_algebra.py` and `matrix_pullbacks.py`."""
    return _mixing(
        name, shape, getattr(linear_algebra, name), *operands,
        total=total, scales_gradient=True, native=native, pullback=getattr(matrix_pullbacks, name),
    )


SQRTM = _routine("sqrtm", _first, GENERAL, total=False, native=True)
EXPM = _routine("expm", _first, GENERAL, total=True, native=False)
DET = _routine("det", _number, GENERAL, total=True, native=True)
LOGDET = _routine("logdet", _number, GENERAL, total=False, native=True)
CHOLESKY = _routine("cholesky", _first, GENERAL, total=False, native=True)
EIGVALSH = _routine("eigvalsh", lambda shapes, _: shapes[0][:1], GENERAL, total=False, native=True)
SVDVALS = _routine("svdvals", None, _EVEN, total=True, native=True)
# Derivatives make these eight; no program names them. A change is a derivative in the direction of the second operand.
ROOT_CHANGE = _routine("root_change", _first, GENERAL, _FACTOR, total=False, native=True)
EXPONENTIAL_CHANGE = _routine("exponential_change", _first, GENERAL, _FACTOR, total=True, native=False)
COFACTORS = _routine("cofactors", _first, GENERAL, total=True, native=True)
COFACTOR_CHANGE = _routine("cofactor_change", _first, GENERAL, _FACTOR, total=True, native=False)
EIGENVECTORS = _routine("eigenvectors", _first, GENERAL, total=False, native=True)
SINGULAR_VECTORS = _routine("singular_vectors", None, GENERAL, total=True, native=False)
# ties(A, g) is 0. It is added to a gradient through A's spectrum, for the sake of its own derivative.
TIES = _exact(_routine("ties", _first, GENERAL, GENERAL, total=True, native=True))
# That of the operand's precision.
EPSILON = _exact(_mixing(
    "epsilon", _number, lambda xp, node, a: xp.full_like(a[..., 0], xp.finfo(a.dtype).eps), GENERAL,
    total=True, scales_gradient=False, native=False, pullback=flat,
))
CUMSUM = _mixing(
    "cumsum", _first, forms.cumsum, _FACTOR,
    total=True, scales_gradient=False, native=True, pullback=matrix_pullbacks.cumsum, bounds=intervals.total,
)
SORT = _exact(_mixing(
    "sort", _first, forms.sort, GENERAL, total=True, scales_gradient=False, native=True, pullback=matrix_pullbacks.sort
))
# sorted_by(a, keys), of two vectors. With a = 0, 1, 2, … it is `argsort`.
SORTED_BY = _exact(_mixing(
    "sorted_by", _first, forms.sorted_by, _FACTOR, _COMPARED,
    total=True, scales_gradient=False, native=True, pullback=matrix_pullbacks.sorted_by,
))
ARGMAX = _exact(_mixing(
    "argmax", _number, forms.argmax, _COMPARED, total=True, scales_gradient=False, native=True, pullback=flat
))
LINSPACE = _mixing(
    "linspace", None, forms.linspace, GENERAL, GENERAL, total=True, scales_gradient=True, native=True,
    pullback=pullbacks.linspace,
)
EYE = _exact(_mixing("eye", None, forms.eye, total=True, scales_gradient=False, native=False, pullback=flat))
# Of a seed. The attribute names a method of NumPy's generator.
RANDOM = _mixing("random", None, forms.random, _WHOLE, total=False, scales_gradient=True, native=False, pullback=flat)
# Noise: key(key, n) is another key, and normal(key, row) has that row's standard normal numbers.
KEY = _exact(
    _mixing("key", _number, philox.keys, _WHOLE, _WHOLE, total=True, scales_gradient=False, native=True, pullback=flat)
)
NORMAL = _mixing(
    "normal", None, philox.normals, _WHOLE, _WHOLE, total=True, scales_gradient=False, native=True, pullback=flat
)
# The simplifier makes these four; no program names them.
REPETITION = _mixing(
    "repetition", _widest, powers.repetition, GENERAL, GENERAL, _WHOLE, total=False, scales_gradient=True, native=False,
    pullback=refused,
)
COUPLING = _mixing(
    "coupling", _first, powers.coupling, *[GENERAL] * 5, _WHOLE, total=False, scales_gradient=True, native=False,
    pullback=refused,
)
EXPONENTIAL_COUPLING = _mixing(
    "exponential_coupling", _first, powers.exponential_coupling, *[GENERAL] * 3,
    total=False, scales_gradient=True, native=False, pullback=refused,
)
EXPONENTIAL_MEAN = _mixing(
    "exponential_mean", _first, powers.exponential_mean, GENERAL, total=False, scales_gradient=True, native=False,
    pullback=refused,
)


def _moving(
    name: str, shape: ShapeRule | None, array: Callable[..., Array], *operands: Operand,
    total: bool, drops_faults: bool, pullback: Pullback,
) -> Primitive:
    """It only picks and arranges entries."""
    mixing = _mixing(name, shape, array, *operands, total=total, scales_gradient=False, native=True, pullback=pullback)
    return attrs.evolve(mixing, rounds=False, drops_faults=drops_faults, bounds=intervals.linear)


def _diagonal(shapes: list[Shape], _: object) -> Shape:
    return shapes[0] * 2 if len(shapes[0]) == 1 else shapes[0][:1]


def _end_to_end(shapes: list[Shape], _: object) -> Shape:
    return (sum(shape[0] if shape else 1 for shape in shapes),)


def _without_axis(shapes: list[Shape], axis: Any) -> Shape:
    return shapes[0][:axis] + shapes[0][axis + 1 :]


TRANSPOSE = _moving(
    "transpose", lambda shapes, _: shapes[0][::-1], forms.transpose, _FACTOR, total=True, drops_faults=False,
    pullback=lambda xp, g, r, a: (g.T,),
)
DIAG = _moving(
    "diag", _diagonal, forms.diag, _FACTOR, total=True, drops_faults=True, pullback=lambda xp, g, r, a: (xp.diag(g),)
)
RESHAPE = _moving(
    "reshape", None, forms.reshape, _FACTOR, total=True, drops_faults=False,
    pullback=lambda xp, g, r, a: (xp.reshape(g, a.shape),),
)
FILL = _moving(
    "fill", None, forms.fill, _FACTOR, total=True, drops_faults=False, pullback=lambda xp, g, r, a: (xp.sum(g),)
)
CONCAT = _moving(
    "concat", _end_to_end, forms.concat, _SUMMAND, total=True, drops_faults=True, pullback=pullbacks.concat
)
ARRAY = _moving(
    "array", lambda shapes, _: (len(shapes), *shapes[0]), forms.array, _SUMMAND, total=True, drops_faults=True,
    pullback=pullbacks.array,
)
# The attribute of index(array, i) is the axis, and that of slice(array, start) the axis and the stride.
INDEX = _moving(
    "index", _without_axis, forms.index, _FACTOR, _WHOLE, total=False, drops_faults=False, pullback=pullbacks.index
)
SLICE = _moving(
    "slice", None, forms.sliced, _FACTOR, _WHOLE, total=False, drops_faults=False, pullback=pullbacks.sliced
)
# fmt: on

PRIMITIVES = tuple(entry for entry in list(globals().values()) if isinstance(entry, Primitive))
FUNCTIONS = tuple(entry for entry in PRIMITIVES if isinstance(entry, Function))
