"""The normal form that proves two graphs equal: a polynomial, with the linearity of `@` and of `mean`.

All else is an atom, whose arguments are in normal form. An atom that may fault stays in the form even where it
cancels, so `log(x) - log(x) + x` is not proved to be `x`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from dia.check.statements import Elaborator
from dia.check.statics import is_static, value_if_known
from dia.laws.polynomials import (
    Monomial,
    Sum,
    TooLarge,
    added,
    atom,
    number,
    packed,
    times,
    unpacked,
    value_of_sum,
)
from dia.passes.simplify.repetition import closed_form
from dia.passes.simplify.softmax import as_softmax
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import (
    ABSENT,
    Integral,
    Kind,
    Loop,
    Node,
    Reduction,
    bound,
    make,
    number_of,
    value_of,
)
from dia_runtime.ir.size import Shape
from dia_runtime.ir.traits import Operation, Primitive
from dia_runtime.ir.walk import ordered

_MOST_NODES = 30_000
_MOST_UNROLLED = 8
_MOST_BITS_OF_A_POWER = 10_000
_LONGEST_TABLE = 120
_LARGEST_CONSTANT = 4096
_INVERSE = Operation(name="inverse", total=False, variable=False)


def are_equal(elaborator: Elaborator, left: Node, right: Node) -> bool:
    """False where it finds no proof."""
    if elaborator.guessed or elaborator.presumed:
        return False
    if left is right:
        return True
    try:
        written = build.rewrite(_with_values(elaborator, [left, right]), as_softmax)
        return any(_have_one_form(elaborator, sides) for sides in (build.rewrite(written, _closed), written))
    except RecursionError:
        return False


def _closed(node: Node) -> Node:
    return closed_form(node, math.inf) if node.op in (ops.LOOP, ops.ODE) else node


def _have_one_form(elaborator: Elaborator, sides: list[Node]) -> bool:
    (left, right), forms = sides, _Forms(elaborator)
    try:
        return left is right or forms.of(left) == forms.of(right)
    except TooLarge:
        return False


def _with_values(elaborator: Elaborator, roots: Sequence[Node]) -> list[Node]:
    """With the sizes that were solved, and the values of the params that have one."""
    done: dict[Node, Node] = {}
    for node in ordered(roots):
        value = elaborator.values.get(node.attribute) if node.op is ops.PARAM else None
        if isinstance(value, np.ndarray) and value.size <= _LARGEST_CONSTANT:
            done[node] = build.constant(value)
        elif node.op is ops.PARAM and node.args:
            done[node] = done[node.args[0]]
        elif node.op is ops.SIZE:
            done[node] = build.size(elaborator.solver.resolve(node.attribute))
        else:
            done[node] = build.rebuild(node, [done[argument] for argument in node.args], elaborator.solver.shape(node))
    return [done[root] for root in roots]


def _is_short(body: Node, token: Node) -> bool:
    """Reading every table of a long chain in place would take time cubic in its length."""
    seen, waiting = {body}, [body]
    while waiting and len(seen) <= _LONGEST_TABLE:
        new = {argument for argument in waiting.pop().args if token in argument.free} - seen
        seen |= new
        waiting += new
    return len(seen) <= _LONGEST_TABLE


def _opened(node: Node) -> Node | None:
    """The same value with a short table read in place, or with a short loop unrolled."""
    if node.op is ops.AT and node.args[0].op is ops.TABLE:
        token, body = node.args[0].args
        return build.substitute(body, {token: node.args[1]}) if _is_short(body, token) else None
    if node.op is ops.AT and (table := _opened(node.args[0])) is not None:
        return build.at(table, node.args[1])
    if node.op is not ops.LOOP:
        return None
    loop = Loop.of(node)
    start, stop = number_of(loop.start), number_of(loop.stop)
    if start is None or stop is None or not start.is_integer() or not stop.is_integer():
        return None
    if stop - start > _MOST_UNROLLED:
        return None
    states = loop.initial
    for step in range(int(start), int(stop)):
        values = {loop.step: build.constant(step), **dict(zip(loop.states, states, strict=True))}
        states = tuple(build.substitute(update, values) for update in loop.updates)
    return states[-1]


class _Forms:
    def __init__(self, elaborator: Elaborator) -> None:
        self.elaborator = elaborator
        self.sums: dict[Node, Sum] = {}
        self.opened: dict[Node, Node | None] = {}
        self.partial: dict[Node, bool] = {}

    def of(self, root: Node) -> Sum:
        for node in ordered([root], self._below):
            if node not in self.sums:
                other = self.opened[node]
                self.sums[node] = self._cleared(self._derived(node)) if other is None else self.sums[other]
                if not node.op.total and self._is_finite_constant(node):  # such as sqrt(2)
                    self.partial.update({part: False for monomial in self.sums[node] for part, _ in monomial})
        return self.sums[root]

    def _is_finite_constant(self, node: Node) -> bool:
        value = value_if_known(self.elaborator, node)
        return value is not None and bool(np.isfinite(value).all())

    def _is_count(self, node: Node) -> bool:
        """Whether it is the k of some f^k, which the checker refuses if it is negative. See `loops.power`."""
        if node.op is ops.SUBTRACT and number_of(node.args[1]) == 0:
            node = node.args[0]
        if node.op is not ops.SELECT or not math.isnan(number_of(node.args[1]) or 0):
            return False
        condition, _, count = node.args
        return condition is build.apply(ops.LESS, count, build.constant(0)) and is_static(self.elaborator, count)

    def _below(self, node: Node) -> Sequence[Node]:
        if node in self.sums:
            return ()
        if len(self.opened) > _MOST_NODES:
            raise TooLarge
        other = self.opened[node] = _opened(node)
        return (other,) if other else () if node.op.variable else node.args

    def _cleared(self, total: Sum) -> Sum:
        """Without the terms that cancel, but for a trace of each atom that may fault and is in no other term."""
        kept = {monomial: factor for monomial, factor in total.items() if factor}
        lost = {node for monomial in total for node, _ in monomial} - {
            node for monomial in kept for node, _ in monomial
        }
        return kept | {frozenset({(node, 1)}): Fraction(0) for node in lost if self._is_partial(node)}

    def _is_partial(self, root: Node) -> bool:
        for node in ordered([root], lambda node: () if node in self.partial else node.args):
            if node not in self.partial:
                is_total = node.op.total or (node.op is ops.INTEGRAL and _counts_every_token(Integral.of(node)))
                is_total = is_total and (node.op is not ops.CONSTANT or bool(np.isfinite(value_of(node)).all()))
                self.partial[node] = not is_total or any(self.partial[argument] for argument in node.args)
        return self.partial[root]

    def _node(self, node: Node) -> Node:
        total = self.sums[node]
        return packed(total, node.shape) if node.kind is Kind.ARRAY else next(iter(next(iter(total))))[0]

    def _derived(self, node: Node) -> Sum:
        if node.op.variable:
            return atom(node)
        parts = [self.sums[argument] for argument in node.args]
        match node.op:
            case ops.CONSTANT if node.kind is Kind.ARRAY:
                return _constant(node)
            case ops.ADD:
                return added(parts)
            case ops.SUBTRACT:
                return added([parts[0], times(number(-1), parts[1])])
            case ops.NEGATIVE:
                return times(number(-1), parts[0])
            case ops.MULTIPLY:
                return times(*parts)
            case ops.FILL:
                return parts[0]
            case ops.SELECT if self._is_count(node):
                return parts[2]
            case ops.MAXIMUM if not parts[1] and self._is_count(node.args[0]):
                return parts[0]
            case ops.DIVIDE:
                divisor = value_of_sum(parts[1])
                inverse = make(_INVERSE, (self._node(node.args[1]),), node.args[1].shape)
                return times(parts[0], number(1 / divisor) if divisor else atom(inverse))
            case ops.POWER | ops.REPETITION if value_of_sum(parts[-1]) in (1, 2, 3, 4) and _is_entrywise(node):
                total = parts[0]
                for _ in range(int(value_of_sum(parts[-1]) or 0) - 1):
                    total = times(total, parts[0])
                return total
            case ops.POWER | ops.REPETITION if _is_entrywise(node):
                return _power(self._node(node.args[0]), self._node(node.args[-1]), node.shape)
            case ops.MATMUL:
                return _product(parts[0], node.args[0].shape, parts[1], node.args[1].shape)
            case ops.INTEGRAL if (
                node.attribute is Reduction.MEAN and (integral := Integral.of(node)).otherwise is ABSENT
            ):
                clauses = map(self._node, integral.clauses)
                return _mean(Integral(integral.token, ABSENT, *clauses), self.sums[integral.body])
        args = [*bound(node), *[self._node(argument) for argument in node.args[len(bound(node)) :]]]
        if isinstance(node.op, Primitive) and node.op.commutes:
            args.sort(key=id)
        if node.op in (ops.INTEGRAL, ops.JOINT, ops.TABLE):
            return atom(build.rebuild(node, args))
        return atom(make(node.op, tuple(args), node.shape, node.attribute, node.kind))


def _counts_every_token(parts: Integral) -> bool:
    return parts.horizon is parts.condition is parts.weight is parts.top is parts.fraction is ABSENT


def _is_entrywise(node: Node) -> bool:
    return node.op is ops.POWER or (node.attribute == "power" and len(node.shape) < 2)


def _power(base: Node, exponent: Node, shape: Shape) -> Sum:
    value, count = (value_of_sum(unpacked(side)) for side in (base, exponent))
    if value == 1 and count is not None:
        return number(1)
    if value is not None and count is not None and count.denominator == 1 and (value or count >= 0):
        digits = value.numerator.bit_length() + value.denominator.bit_length()
        if abs(count) * digits <= _MOST_BITS_OF_A_POWER:
            return number(value ** int(count))
    return atom(make(ops.POWER, (base, exponent), shape))


def _constant(node: Node) -> Sum:
    value = value_of(node)
    first = float(value.flat[0]) if value.size else math.nan
    if math.isfinite(first) and (value == first).all():
        return number(first)
    return atom(node)


def _split(monomial: Monomial, is_inside: Callable[[Node], bool]) -> tuple[Sum, Sum]:
    inside = frozenset(pair for pair in monomial if is_inside(pair[0]))
    return {monomial - inside: Fraction(1)}, {inside: Fraction(1)}


def _product(left: Sum, left_shape: Shape, right: Sum, right_shape: Shape) -> Sum:
    """`@` is linear on each side, and numbers pass through it."""
    terms = []
    for first, p in left.items():
        for second, q in right.items():
            (outside, a), (more, b) = (_split(side, lambda node: bool(node.shape)) for side in (first, second))
            bare = _bare_product(packed(a, left_shape), packed(b, right_shape))
            terms.append(times(times(number(p * q), bare), times(outside, more)))
    return added(terms)


def _bare_product(a: Node, b: Node) -> Sum:
    if a.op is ops.EYE or b.op is ops.EYE:
        return unpacked(b if a.op is ops.EYE else a)
    if a.op is ops.MATMUL and len(a.args[1].shape) == 2 and (len(a.shape) == 2 or len(b.shape) == 2):
        inner = _bare_product(a.args[1], b)  # (AB)C = A(BC)
        return _product(unpacked(a.args[0]), a.args[0].shape, inner, (a.args[1].shape[0], *b.shape[1:]))
    pair = sorted((a, b), key=id) if len(a.shape) == len(b.shape) == 1 else (a, b)
    return atom(make(ops.MATMUL, tuple(pair), (*a.shape[:-1], *b.shape[1:])))


def _mean(clauses: Integral, body: Sum) -> Sum:
    """What doesn't vary over the token comes out, and the mean of 1 is 1 wherever some token counts."""
    token, terms = clauses.token, []
    for monomial, factor in body.items():
        outside, inside = _split(monomial, lambda node: token in node.free)
        shape = max([node.shape for node, _ in next(iter(inside))], key=len, default=())
        node = packed(inside, shape)
        if node.op is ops.MATMUL and token not in node.args[0].free:
            matrix, vector = node.args
            mean = _product(unpacked(matrix), matrix.shape, _mean(clauses, unpacked(vector)), vector.shape)
        elif token in node.free:
            mean = atom(build.integral(Reduction.MEAN, *clauses._replace(body=node)))
        else:
            mean = number(1)
        terms.append(times(times(number(factor), outside), mean))
    trace = build.integral(Reduction.MEAN, *clauses._replace(body=build.constant(1)))
    return added([*terms, times(number(0), atom(trace))])
