"""The built-in names, each with its signature, its meaning and its shape rule."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import attrs
import numpy as np

from dia.check import derivatives, draws, maps, matrices, noise
from dia.check.arithmetic import check_same_space, entrywise, product
from dia.check.checker import Checker
from dia.check.entrywise import on_entries
from dia.check.indexing import concatenated
from dia.check.integrals import TO_COUNT, count_of, mean_of
from dia.check.kinds import as_array, as_map, as_measure, as_number, cloud, is_array, is_from_python
from dia.check.statics import as_size, check_fits, value_if_known, whole_if_known
from dia.check.values import Builtin, MeasureValue, Operand, Rows, Value, tokens_in
from dia.syntax.builder import plain
from dia_runtime.errors import Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, make
from dia_runtime.ir.size import Shape, entries, space
from dia_runtime.ir.traits import Operation, Primitive
from dia_runtime.ir.wasserstein import MAX_ORDER, bad_order

BUILTINS: dict[str, Value] = {"pi": build.constant(math.pi)}

_Rule = TypeVar("_Rule", bound=Callable[..., Value])


def _builtin(signature: str, meaning: str) -> Callable[[_Rule], _Rule]:
    name, _, parameters = signature.removesuffix(")").partition("(")

    def register(function: _Rule) -> _Rule:
        BUILTINS[name] = Builtin(name, tuple(parameters.split(", ")), meaning, function)
        return function

    return register


def _entrywise(op: Primitive) -> None:
    @_builtin(f"{op}({'x' if len(op.operands) == 1 else 'y, x'})", f"{op}, entry by entry")
    def rule(checker: Checker, span: Span, *operands: Operand) -> Node:
        matrices.check_function(checker, op.name, operands[0], span)
        return entrywise(checker, op, operands, op.name)


def _extreme(name: str, pairwise: Primitive, overall: Primitive) -> None:
    @_builtin(f"{name}(a, b=…)", f"the {overall} entry of a; with b, the {pairwise} entry by entry; also an integral")
    def rule(checker: Checker, span: Span, a: Operand, b: Operand | None) -> Node:
        if b is not None:
            return entrywise(checker, pairwise, [a, b], name)
        return build.read(overall, _several(checker, name, a))


def _several(checker: Checker, name: str, a: Operand) -> Node:
    array = as_array(checker, a, f"an argument of {name}")
    if not array.shape:  # most often a paper's softmax(⟨x, y⟩), which would be 1 for every token
        hints = ["a softmax over the tokens is a clause: mean(y for y in μ softmax dot(x, y))"]
        raise checker.error(f"{name} needs several numbers, and is given one", checker.label(a), hints=hints)
    return array


def _of_square(op: Primitive, meaning: str) -> None:
    @_builtin(f"{op}(A)", meaning)
    def rule(checker: Checker, span: Span, matrix: Operand) -> Node:
        return build.read(op, _square(checker, matrix, f"the matrix of {op}"))


def _of_vector(op: Primitive, meaning: str) -> None:
    @_builtin(f"{op}(z)", meaning)
    def rule(checker: Checker, span: Span, z: Operand) -> Node:
        return build.read(op, as_array(checker, z, f"an argument of {op}", 1))


def _filled(name: str, entry: float) -> None:
    @_builtin(f"{name}(m, …)", f"an array of {name}")
    def rule(checker: Checker, span: Span, sizes: list[Operand]) -> Node:
        return build.filled(build.constant(entry), _shape(checker, sizes, span))


def _noise(name: str, meaning: str, is_common: bool) -> None:
    @_builtin(f"{name}(m=…, …)", f"in a map: standard normal numbers of that shape, {meaning}")
    def rule(checker: Checker, span: Span, sizes: list[Operand | None]) -> Node:
        return noise.drawn(checker, name, _shape(checker, [*filter(None, sizes)], span), span, is_common)


def _drawn_cloud(name: str, meaning: str) -> None:
    @_builtin(f"{name}(n, d, seed=0)", meaning)
    def rule(checker: Checker, span: Span, n: Operand, d: Operand, seed: Operand | None) -> MeasureValue:
        measure = cloud(_draws(checker, span, name, [n, d], seed))
        if name != "sphere":
            return measure
        token = build.token(measure.rows.carrier)
        point = build.at(measure.rows.read(), token)
        return MeasureValue(Rows.of(build.table(token, build.apply(ops.DIVIDE, point, build.apply(ops.NORM, point)))))


def _only_with_for(name: str, usage: str, meaning: str) -> None:
    @_builtin(f"{name}(body, …)", f"{name}({usage}): {meaning}")
    def rule(checker: Checker, span: Span, operands: list[Operand]) -> Value:
        raise checker.error(f"{name} needs a for", span, hints=[f"as in: {name}({usage})"])


for _primitive in (*ops.FUNCTIONS, ops.FLOOR, ops.SIGN, ops.ATAN2):
    _entrywise(_primitive)
_extreme("min", ops.MINIMUM, ops.SMALLEST)
_extreme("max", ops.MAXIMUM, ops.LARGEST)
_of_square(ops.INV, "the inverse of a square matrix")
_of_square(ops.DET, "the determinant of a square matrix")
_of_square(ops.EXPM, "the exponential of a square matrix")
_of_square(ops.SQRTM, "the semidefinite square root of a symmetric, semidefinite matrix")
_of_square(ops.CHOLESKY, "the lower triangular L for which L @ transpose(L) is a symmetric, definite matrix")
_of_square(ops.LOGDET, "the logarithm of the determinant of a symmetric, definite matrix; it never overflows")
_of_square(ops.EIGVALSH, "the eigenvalues of a symmetric matrix, in ascending order")
_of_vector(ops.SORT, "a vector's entries in ascending order")
_of_vector(ops.ARGMAX, "the index of a vector's largest entry, the first of equals")
_of_vector(ops.CUMSUM, "the running sums of a vector's entries")
_filled("zeros", 0)
_filled("ones", 1)
_noise("noise", "new for each token", is_common=False)
_noise("common_noise", "the same for all tokens", is_common=True)
_drawn_cloud("gaussian", "n draws from the standard Gaussian on R^d")
_drawn_cloud("uniform", "n uniform draws from the unit cube in R^d")
_drawn_cloud("sphere", "n uniform draws from the unit sphere in R^d")
_only_with_for("logmeanexp", "… for y in μ", "the logarithm of the mean of exp, which never overflows")
_only_with_for("median", "… for y in μ", "the quantile at 1/2")
_only_with_for("quantile", "… for y in μ, q", "entry by entry, the least value at which the shares add up to q")
_only_with_for("stack", "f(l) for l in 0..L", "the composition of layers, the first of the range first")
_only_with_for("ode", "v(t) for t in a..b", "the exact flow of a velocity from depth a to depth b")


def _shape(checker: Checker, sizes: list[Operand], span: Span) -> Shape:
    shape = tuple(as_size(checker, size) for size in sizes)
    check_fits(checker, shape, span)
    return shape


def _square(checker: Checker, operand: Operand, what: str) -> Node:
    matrix = as_array(checker, operand, what, 2)
    if not checker.solver.unify(matrix.shape[0], matrix.shape[1]):
        raise checker.error(f"{what} must be square", checker.label(operand))
    return matrix


def _draws(checker: Checker, span: Span, name: str, sizes: list[Operand], seed: Operand | None) -> Node:
    shape, method = _shape(checker, sizes, span), "random" if name == "uniform" else "standard_normal"
    if seed is None:
        draws.note(checker, name, span)
        number = build.constant(0)
    else:
        number = as_number(checker, seed, "a seed")
        if any(variable.op is not ops.STEP for variable in number.free):
            raise checker.error("a seed can't depend on a token or on the context", seed.span)
        if (whole_if_known(checker, seed, "a seed", least=0, keyed=False) or 0) >= 2**53:
            hints = ["larger whole numbers are rounded, so different seeds would draw alike"]
            raise checker.error("a seed must be below 2^53", seed.span, hints=hints)
    return build.apply(ops.RANDOM, number, shape=shape, attribute=method)


@_builtin("sum(a)", "the sum of an array's entries; also over a range")
def _sum(checker: Checker, span: Span, a: Operand) -> Node:
    _refuse_counting(checker, "sum", a)
    return build.read(ops.SUM, as_array(checker, a, "an argument of sum", empty=True))


@_builtin("len(a)", "the size of an array's first axis")
def _len(checker: Checker, span: Span, a: Operand) -> Node:
    _refuse_counting(checker, "len", a)
    array = as_array(checker, a, "an argument of len", empty=True)
    if not array.shape:
        raise checker.error("a number has no length", checker.label(a))
    return build.size(checker.solver.resolve(array.shape[0]))


def _refuse_counting(checker: Checker, name: str, a: Operand) -> None:
    if isinstance(a.value, MeasureValue):
        hints = [f"write {'count' if name == 'len' else 'mean'}({a.span.excerpt()})", TO_COUNT]
        raise checker.error(f"{name} can't count the tokens of a measure", a.span, hints=hints)


@_builtin("count(μ)", "how many tokens of positive weight there are; under causal, up to the query")
def _count(checker: Checker, span: Span, μ: Operand) -> Node:
    if is_array(μ.value) and not is_from_python(checker, μ.value):
        raise checker.error("count takes a measure", checker.label(μ), hints=["an array's length is len(a)"])
    return count_of(checker, as_measure(checker, μ, "an argument of count"), span)


@_builtin("mean(a)", "the mean of a measure, or of an array's entries; also an integral, and over a range")
def _mean(checker: Checker, span: Span, a: Operand) -> Node:
    if isinstance(a.value, MeasureValue):
        return mean_of(checker, a.value, span)
    array = as_array(checker, a, "an argument of mean")
    if len(array.shape) == 2 and is_from_python(checker, array):
        if plain(a.span.text) in ("μ", "mu", "ν", "nu"):  # the names of measures
            return mean_of(checker, cloud(array), span)
        name, text = checker.inputs[array.attribute].name, a.span.excerpt()
        hints = [
            f"for the mean point, pass dia.Measure({name}), or write mean(cloud({text}))",
            f"for the mean of all entries, write mean(reshape({text}, {entries(array.shape)}))",
        ]
        raise checker.error(f"the mean of the array {name} could mean two things", checker.label(a), hints=hints)
    return build.apply(ops.DIVIDE, build.read(ops.SUM, array), build.size(entries(checker.solver.shape(array))))


@_builtin("norm(a)", "the Euclidean norm of an array's entries")
def _norm(checker: Checker, span: Span, a: Operand) -> Node:
    array = as_array(checker, a, "an argument of norm")
    return build.read(ops.NORM if array.shape else ops.ABS, array)


@_builtin("dot(a, b)", "the inner product of two vectors")
def _dot(checker: Checker, span: Span, a: Operand, b: Operand) -> Node:
    return product(checker, a, b, "dot")


@_builtin("outer(a, b)", "the matrix of the products a[i] * b[j]")
def _outer(checker: Checker, span: Span, a: Operand, b: Operand) -> Node:
    left, right = (as_array(checker, side, "an argument of outer", 1) for side in (a, b))
    check_fits(checker, (*left.shape, *right.shape), span)
    return build.apply(ops.OUTER, left, right)


@_builtin("transpose(A)", "the transpose of a matrix")
def _transpose(checker: Checker, span: Span, matrix: Operand) -> Node:
    return build.apply(ops.TRANSPOSE, as_array(checker, matrix, "an argument of transpose", 2))


@_builtin("diag(a)", "the diagonal matrix of a vector, or the diagonal of a square matrix")
def _diag(checker: Checker, span: Span, a: Operand) -> Node:
    array = as_array(checker, a, "an argument of diag", 1, 2)
    check_fits(checker, array.shape[:1] * 2, span)
    return build.apply(ops.DIAG, array if len(array.shape) == 1 else _square(checker, a, "a matrix given to diag"))


@_builtin("solve(A, b)", "the x for which A @ x is b, a vector or a matrix")
def _solve(checker: Checker, span: Span, matrix: Operand, b: Operand) -> Node:
    left, right = _square(checker, matrix, "the matrix of solve"), as_array(checker, b, "the right side", 1, 2)
    if not checker.solver.unify(left.shape[0], right.shape[0], (left, right)):
        message = f"solve can't take {checker.space(left)} with {checker.space(right)}"
        raise checker.error(message, checker.label(matrix), checker.label(b))
    return build.apply(ops.SOLVE, left, right)


@_builtin("svdvals(A)", "the singular values of a matrix, in descending order")
def _svdvals(checker: Checker, span: Span, matrix: Operand) -> Node:
    node = as_array(checker, matrix, "an argument of svdvals", 2)
    rows, columns = checker.solver.shape(node)
    if isinstance(excess := rows - columns, int):
        return build.apply(ops.SVDVALS, node, shape=(columns if excess > 0 else rows,))
    return build.apply(ops.SVDVALS, node, shape=(checker.solver.unknown(("min", frozenset((rows, columns)))),))


@_builtin("argsort(z)", "the indices that sort a vector; equal entries keep their order")
def _argsort(checker: Checker, span: Span, z: Operand) -> Node:
    keys = as_array(checker, z, "an argument of argsort", 1)
    indices = build.apply(ops.LINSPACE, build.constant(0), build.size(keys.shape[0] - 1), shape=keys.shape)
    return build.apply(ops.SORTED_BY, indices, keys)


@_builtin("argmin(z)", "the index of a vector's smallest entry, the first of equals")
def _argmin(checker: Checker, span: Span, z: Operand) -> Node:
    return build.read(ops.ARGMAX, build.apply(ops.NEGATIVE, as_array(checker, z, "an argument of argmin", 1)))


@_builtin("entrywise(f, A)", "a function of one number, on each entry of an array")
def _on_entries(checker: Checker, span: Span, f: Operand, array: Operand) -> Node:
    return on_entries(checker, f, array, span)


@_builtin("softmax(z)", "exp of a vector's entries, divided by their sum; it never overflows")
def _softmax(checker: Checker, span: Span, z: Operand) -> Node:
    scores = _several(checker, "softmax", z)
    if len(scores.shape) > 1:
        raise matrices.softmax_error(checker, z)
    weights = build.apply(ops.EXP, build.apply(ops.SUBTRACT, scores, build.read(ops.LARGEST, scores)))
    return build.apply(ops.DIVIDE, weights, build.read(ops.SUM, weights))


@_builtin("concat(a, …)", "numbers and vectors end to end, or maps side by side; also over a range")
def _concat(checker: Checker, span: Span, parts: list[Operand]) -> Value:
    return maps.lifted(checker, parts, lambda values: concatenated(checker, values), span)


@_builtin("reshape(a, m, …)", "the same entries in another shape, row by row")
def _reshape(checker: Checker, span: Span, a: Operand, sizes: list[Operand]) -> Node:
    array, shape = as_array(checker, a, "an argument of reshape"), _shape(checker, sizes, span)
    if not checker.solver.unify(entries(array.shape), entries(shape)):
        raise checker.error(f"the entries of {checker.space(array)} don't fill {space(shape)}", checker.label(a))
    return build.apply(ops.RESHAPE, array, shape=shape)


@_builtin("eye(n)", "the identity matrix")
def _eye(checker: Checker, span: Span, n: Operand) -> Node:
    return build.apply(ops.EYE, shape=_shape(checker, [n, n], span))


@_builtin("linspace(a, b, n)", "n evenly spaced numbers from a to b, both included")
def _linspace(checker: Checker, span: Span, a: Operand, b: Operand, n: Operand) -> Node:
    ends = [as_number(checker, end, "an end of linspace") for end in (a, b)]
    return build.apply(ops.LINSPACE, *ends, shape=_shape(checker, [n], span))


@_builtin("randn(m, …, seed=0)", "an array of standard Gaussian draws")
def _randn(checker: Checker, span: Span, sizes: list[Operand], seed: Operand | None) -> Node:
    return _draws(checker, span, "randn", sizes, seed)


@_builtin("cloud(points, weights=…, positions=…)", "the measure on the rows of a matrix; also with a for")
def _cloud(
    checker: Checker, span: Span, points: Operand, weights: Operand | None, positions: Operand | None
) -> MeasureValue:
    rows = as_array(checker, points, "the points of a cloud", 1, 2)

    def per_point(operand: Operand | None, what: str) -> Node | None:
        if operand is None:
            return None
        node = as_array(checker, operand, f"the {what} of a cloud", 1)
        if not checker.solver.unify(node.shape[0], rows.shape[0]):
            raise checker.error(
                f"a cloud needs as many {what} as points", checker.label(operand), checker.label(points)
            )
        if tokens_in(node.free):
            hints = ["to weigh tokens for each query, write: mean(… for y in ν weighted …)"]
            raise checker.error(f"the {what} of a cloud can't depend on a token", operand.span, hints=hints)
        return node

    masses = per_point(weights, "weights")
    known = None if masses is None else value_if_known(checker, masses)
    if weights is not None and known is not None and not (np.all(known >= 0) and np.any(known > 0)):
        raise checker.error("the weights of a cloud can't be negative, or all zero", weights.span)
    return cloud(rows, masses, per_point(positions, "positions"))


@_builtin("push(f, μ)", "the pushforward: the measure on the points f(μ, y)")
def _push(checker: Checker, span: Span, f: Operand, μ: Operand) -> MeasureValue:
    map = as_map(checker, f, "what push moves a measure by")
    result = maps.pushed(checker, map, as_measure(checker, μ, "what push moves"), span)
    result.rows.read()
    return result


@_builtin("causal(f)", "f, with the context cut to the tokens no later than the query")
def _causal(checker: Checker, span: Span, f: Operand) -> Value:
    return maps.causal(checker, as_map(checker, f, "an argument of causal"), span)


@_builtin("cross(f, ν)", "f, with the fixed measure ν as its context")
def _cross(checker: Checker, span: Span, f: Operand, ν: Operand) -> Value:
    map = as_map(checker, f, "the first argument of cross")
    return maps.cross(checker, map, as_measure(checker, ν, "the second argument of cross"), span)


@_builtin("timed(f, h)", "f, whose frames are the time h apart")
def _timed(checker: Checker, span: Span, f: Operand, h: Operand) -> Value:
    return attrs.evolve(as_map(checker, f, "the first argument of timed"), pace=as_number(checker, h, "a time"))


@_builtin("grad(g)", "the function that gives the gradient of g, which takes a number or an array to a number")
def _grad(checker: Checker, span: Span, g: Operand) -> Value:
    return derivatives.of_function(checker, "grad", g)


@_builtin("jacobian(g)", "the function that gives the matrix of the derivatives of g, which takes vectors to vectors")
def _jacobian(checker: Checker, span: Span, g: Operand) -> Value:
    return derivatives.of_function(checker, "jacobian", g)


@_builtin("variation(E)", "the function (μ, x) ↦ δE/δμ(x), where E takes a measure to a number")
def _variation(checker: Checker, span: Span, energy: Operand) -> Value:
    return derivatives.of_energy(checker, "variation", energy, span)


@_builtin("wgrad(E)", "the Wasserstein gradient of E: the map (μ, x) ↦ ∇ δE/δμ(x)")
def _wgrad(checker: Checker, span: Span, energy: Operand) -> Value:
    return derivatives.of_energy(checker, "wgrad", energy, span)


@_builtin("wasserstein(μ, ν, p=1)", "the exact Wₚ distance between two measures")
def _wasserstein(checker: Checker, span: Span, μ: Operand, ν: Operand, p: Operand | None) -> Node:
    first, second = (as_measure(checker, side, "an argument of wasserstein") for side in (μ, ν))
    check_same_space(checker, first, second, span)
    order = build.constant(1) if p is None else as_number(checker, p, "the p of wasserstein")
    if p is not None and (known := value_if_known(checker, order)) is not None and not 1 <= known <= MAX_ORDER:
        raise checker.error(bad_order(float(known)), p.span)
    return _outside_maps(checker, span, ops.WASSERSTEIN, *_parts(first), *_parts(second), order)


@_builtin("clusters(μ, ε)", "how many groups the points form, linking those within ε")
def _clusters(checker: Checker, span: Span, μ: Operand, ε: Operand) -> Node:
    measure, reach = as_measure(checker, μ, "an argument of clusters"), as_number(checker, ε, "the distance ε")
    if (known := value_if_known(checker, reach)) is not None and known < 0:
        raise checker.error(f"the distance ε can't be negative, but is {known:g}", ε.span)
    return _outside_maps(checker, span, ops.CLUSTERS, *_parts(measure), reach)


def _parts(measure: MeasureValue) -> tuple[Node, Node]:
    rows = measure.settled()
    return rows.carrier, rows.read()


def _outside_maps(checker: Checker, span: Span, op: Operation, *args: Node) -> Node:
    node = make(op, args)
    if checker.applying or node.depth:
        hints = ["use it on measures: in a let, an assert or an observable"]
        raise checker.error(f"{op} can't be used inside a map or an integral", span, hints=hints)
    return node
