"""The affine normal form A·(x − m) + C·m + c, where m is the mean of the whole context.

It is read off a graph's structure. The part C·m + c is never expanded: it is the map as written, at the one point m,
so an offset that cancels there cancels as it did. But that form rounds a small point to the last digit of a large m.
So such entries are taken from the same map written as A·x + B·m + c, where B = C − A.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import attrs

from dia.passes.simplify.coefficients import ONE, ZERO, Coefficient, NotWorthIt, check_small
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Integral, Kind, Node, Reduction, carrier_of, make, tokens
from dia_runtime.ir.size import Size
from dia_runtime.ir.traits import Linearity
from dia_runtime.ir.walk import ordered

LARGEST_MATRIX = 64  # a product of larger ones may cost more than it saves on a small cloud
_MEAN = make(ops.HOLE, attribute="the mean")  # the key of C
_COUPLING = make(ops.HOLE, attribute="the coupling")  # the key of B
_OWN = make(ops.HOLE, attribute="a table's own row")

_Terms = dict[Node, Coefficient]
"""B, C, and the coefficient of each point's deviation from the mean. A number's are matrices of one row."""


@attrs.frozen(eq=False)
class Affine:
    """`nodes` are the parts of the map as written that vary, in running order; the last is its result."""

    deviation: Coefficient
    mean: Coefficient
    coupling: Coefficient
    reads_mean: bool
    has_offset: bool
    nodes: tuple[Node, ...]

    def at(self, point: Node) -> Node:
        """The value where the query and every token are at this point."""
        done: dict[Node, Node] = {}
        for node in self.nodes:
            if node.op in (ops.INCOMING, ops.STATE):
                done[node] = point
            elif node.op in (ops.AT, ops.TABLE, ops.INTEGRAL):
                done[node] = done[node.args[node.op is not ops.AT]]
            else:
                done[node] = build.rebuild(node, [done.get(argument, argument) for argument in node.args])
        return done[self.nodes[-1]]


def affine_form(root: Node, variables: tuple[Node, ...], largest: float = LARGEST_MATRIX) -> Affine:
    """That of a table in a table variable, or of a vector in a point variable and perhaps a table.

    Raises `NotWorthIt` if there is none.
    """
    varying, width = frozenset(variables), variables[0].shape[0]
    carriers = {carrier_of(variable) for variable in variables if variable.kind is Kind.TABLE}

    def below(node: Node) -> list[Node]:
        if node in varying:
            return []
        parts: Sequence[Node] = ()
        if node.op is ops.INTEGRAL:
            integral = Integral.of(node)
            if node.attribute is Reduction.MEAN and integral.is_plain and carrier_of(node) in carriers:
                parts = [integral.body]
        elif node.op in (ops.AT, ops.TABLE):
            parts = [node.args[node.op is ops.TABLE]]
        elif all(
            node.op.operand(k).linearity is not Linearity.NONE for k, x in enumerate(node.args) if x.free & varying
        ):
            parts = node.args
        if not parts or len(node.shape) > 1 or any(tokens(part) for part in parts if not part.free & varying):
            raise NotWorthIt
        return [part for part in parts if part.free & varying]

    if not root.free & varying:
        raise NotWorthIt
    nodes, terms = ordered([root], below), dict[Node, _Terms]()
    has_offset = False
    for node in nodes:
        if node in varying:
            terms[node] = {_OWN if node.kind is Kind.TABLE else node: ONE, _MEAN: ONE}
        else:
            terms[node] = _Step(node, terms, width, largest).terms()
            has_offset |= node.op.operand(0).linearity is Linearity.JOINT and not set(node.args) <= terms.keys()
    own = _OWN if root.kind is Kind.TABLE else variables[-1]
    if not terms[root].keys() <= {own, _MEAN, _COUPLING}:
        raise NotWorthIt
    reads_mean = any(node.op is ops.INTEGRAL for node in nodes)
    deviation, mean, coupling = (terms[root].get(key, ZERO) for key in (own, _MEAN, _COUPLING))
    return Affine(deviation, mean, coupling, reads_mean, has_offset, tuple(nodes))


@attrs.frozen
class _Step:
    """A node's terms, from those of its arguments. One that has none is the same for all points."""

    node: Node
    known: Mapping[Node, _Terms]
    width: Size
    largest: float

    def terms(self) -> _Terms:
        node, args = self.node, self.node.args
        match node.op:
            case ops.AT:
                return _renamed(self._of(args[0]), _OWN, args[1])
            case ops.TABLE:
                return _renamed(self._of(args[1]), args[0], _OWN)
            case ops.INTEGRAL:  # the deviations have mean 0
                parts = Integral.of(node)
                return _renamed(self._of(parts.body), parts.token, _COUPLING)
            case ops.ADD | ops.SUBTRACT:
                left, right = (self._spread(side) if side in self.known else {} for side in args)
                right = {key: -value for key, value in right.items()} if node.op is ops.SUBTRACT else right
                return {key: left.get(key, ZERO) + right.get(key, ZERO) for key in {**left, **right}}
            case ops.NEGATIVE:
                return {key: -value for key, value in self._of(args[0]).items()}
            case ops.FILL:
                return self._spread(args[0])
            case ops.CONCAT | ops.ARRAY:
                return self._joined()
            case ops.SUM:
                return self._through(
                    args[0], lambda matrix: self._row(build.filled(ONE.node(), matrix.shape[:1]), matrix)
                )
            case ops.MULTIPLY | ops.DIVIDE | ops.MATMUL | ops.INDEX | ops.SLICE:
                return self._with_constant()
        raise NotWorthIt

    def _with_constant(self) -> _Terms:
        node = self.node
        first, second = node.args
        part, constant = (first, second) if first in self.known else (second, first)
        if constant in self.known:
            raise NotWorthIt
        if node.op in (ops.INDEX, ops.SLICE):
            shape = (*node.shape, self.width)
            rows = self._through(part, lambda of: build.rebuild(node, [of, second], shape))
            return rows if node.shape else _mapped(rows, lambda row: build.apply(ops.ARRAY, row.node()))
        if node.op is ops.MATMUL and not node.shape:
            return self._through(part, lambda matrix: self._row(constant, matrix))
        if node.op is ops.MATMUL:
            factor = constant if part is second else build.apply(ops.TRANSPOSE, constant)
        else:
            factor = constant if node.op is ops.MULTIPLY else build.apply(ops.DIVIDE, ONE.node(), constant)
        terms = self._of(part) if node.op is ops.MATMUL else self._spread(part)
        return {key: Coefficient(0, factor).after(value, self.largest) for key, value in terms.items()}

    def _of(self, part: Node) -> _Terms:
        if part not in self.known:
            raise NotWorthIt
        return self.known[part]

    def _spread(self, part: Node) -> _Terms:
        """An operand's affine terms. Where it is a number and the node an array, they are repeated to that shape."""
        if len(part.shape) == len(self.node.shape):
            return self._of(part)
        ones = build.filled(ONE.node(), (*self.node.shape, 1))
        return self._through(part, lambda row: build.apply(ops.MATMUL, ones, row))

    def _through(self, part: Node, change: Callable[[Node], Node]) -> _Terms:
        check_small(self.largest, self.width, *self.node.shape)
        if not part.shape and self.node.op is ops.SUM:
            return self._of(part)
        return _mapped(self._of(part), lambda value: change(value.matrix(self.width)))

    @staticmethod
    def _row(vector: Node, matrix: Node) -> Node:
        return build.apply(ops.ARRAY, build.apply(ops.MATMUL, vector, matrix))

    def _joined(self) -> _Terms:
        check_small(self.largest, self.width, *self.node.shape)

        def entries(part: Node, key: Node) -> Node:
            value, count = self.known.get(part, {}).get(key, ZERO), (part.shape[0] if part.shape else 1) * self.width
            if value == ZERO:
                return build.filled(ZERO.node(), (count,))
            return build.apply(ops.RESHAPE, value.matrix(self.width), shape=(count,))

        keys = {key: None for part in self.node.args for key in self.known.get(part, ())}
        rows = {key: build.apply(ops.CONCAT, *[entries(part, key) for part in self.node.args]) for key in keys}
        shape = (*self.node.shape, self.width)
        return {key: Coefficient(0, build.apply(ops.RESHAPE, flat, shape=shape)) for key, flat in rows.items()}


def _mapped(terms: _Terms, change: Callable[[Coefficient], Node]) -> _Terms:
    return {key: Coefficient(0, change(value)) for key, value in terms.items() if value != ZERO}


def _renamed(terms: _Terms, old: Node, new: Node) -> _Terms:
    rest = {key: value for key, value in terms.items() if key is not old}
    return rest | {new: rest.get(new, ZERO) + terms[old]} if old in terms else rest


def mean_of(table: Node) -> Node:
    token = build.token(carrier_of(table), table.depth)
    return build.integral(Reduction.MEAN, token, build.at(table, token))


@attrs.frozen
class Terms:
    """Terms to add up: each a vector, with its coefficient."""

    terms: tuple[tuple[Coefficient, Node], ...]

    @staticmethod
    def of(*terms: tuple[Coefficient, Node]) -> Terms:
        return Terms(tuple(term for term in terms if term[0] != ZERO))

    def value(self) -> Node:
        return _added([coefficient.times(vector) for coefficient, vector in self.terms])

    def size(self) -> Node:
        """The value, were no term to cancel another. Its rounding error is in proportion to this."""
        return _added([factor.absolute().times(build.apply(ops.ABS, vector)) for factor, vector in self.terms])


def _added(vectors: list[Node]) -> Node:
    """From the last, so that what is the same for all rows is added first."""
    return functools.reduce(lambda total, vector: build.apply(ops.ADD, vector, total), reversed(vectors))


def surer(usual: Terms, other: Terms) -> Node:
    """Of two ways to one vector, the usual one, but for the entries where the other has far smaller terms."""
    margin = build.apply(ops.SUBTRACT, usual.size(), build.apply(ops.MULTIPLY, build.constant(4), other.size()))
    return build.apply(ops.SURER, usual.value(), other.value(), margin)


def about_the_mean(
    table: Node, deviation: Coefficient, mean: Coefficient, at_mean: Node, at_zero: Terms | None, point: Node | None
) -> Node:
    """The moved table, or the moved point. `at_mean` is the map's value at the table's mean m, as it is computed.

    That m is rounded, by much in float32 and far from 0. So the mean of x − m is taken too, and makes up for it.
    `at_zero` is B·m + c, for the entries that are small beside m.
    """
    middle = mean_of(table)
    residue = mean_of(build.each_row(table, lambda row: build.apply(ops.SUBTRACT, row, middle)))
    offset = at_mean
    for op, coefficient in ((ops.ADD, mean), (ops.SUBTRACT, deviation)):
        offset = offset if coefficient == ZERO else build.apply(op, offset, coefficient.times(residue))

    def moved(row: Node) -> Node:
        usual = Terms.of((deviation, build.apply(ops.SUBTRACT, row, middle)), (ONE, offset))
        if at_zero is None or ZERO in (deviation, mean):  # then m is in each entry as it is written
            return usual.value()
        return surer(usual, Terms.of((deviation, row), *at_zero.terms))

    return build.each_row(table, moved) if point is None else moved(point)
