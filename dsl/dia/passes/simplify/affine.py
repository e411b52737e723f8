"""The affine normal form A·(x − m) + C·m + c, where m is the mean of the whole context.

It is read off a graph's structure. The part C·m + c is never expanded: it is the map as written, at the one point m,
so an offset that cancels there cancels as it did.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs

from dia.passes.simplify.coefficients import ONE, ZERO, Coefficient, NotWorthIt, check_small
from dia_runtime.ir import build
from dia_runtime.ir.node import ABSENT, Kind, Node, carrier_of, make, tokens
from dia_runtime.ir.size import Size
from dia_runtime.ir.walk import ordered

LARGEST_MATRIX = 64  # a product of larger ones may cost more than it saves on a small cloud
_LINEAR = frozenset(
    {"add", "subtract", "negative", "multiply", "divide", "matmul", "sum", "index", "slice", "concat", "array", "fill"}
)
_MEAN = make("hole", attribute="the mean")  # the key of C
_OWN = make("hole", attribute="a table's own row")

_Terms = dict[Node, Coefficient]
"""C, and the coefficient of each point's deviation from the mean. A number's are matrices of one row."""


@attrs.frozen(eq=False)
class Affine:
    """`nodes` are the parts of the map as written that vary, in running order; the last is its result."""

    deviation: Coefficient
    mean: Coefficient
    reads_mean: bool
    has_offset: bool
    nodes: tuple[Node, ...]

    def at(self, point: Node) -> Node:
        """The value where the query and every token are at this point."""
        done: dict[Node, Node] = {}
        for node in self.nodes:
            if node.op in ("incoming", "state"):
                done[node] = point
            elif node.op in ("at", "table", "integral"):
                done[node] = done[node.args[node.op != "at"]]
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
        if node.op == "integral":
            is_plain = node.attribute == "mean" and set(node.args[2:]) == {ABSENT}
            parts = node.args[1:2] if is_plain and carrier_of(node.args[0]) in carriers else ()
        else:
            parts = {"at": node.args[:1], "table": node.args[1:]}.get(node.op, node.args * (node.op in _LINEAR))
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
            has_offset |= node.op in ("add", "subtract", "concat", "array") and not set(node.args) <= terms.keys()
    own = _OWN if root.kind is Kind.TABLE else variables[-1]
    if not terms[root].keys() <= {own, _MEAN}:
        raise NotWorthIt
    reads_mean = any(node.op == "integral" for node in nodes)
    return Affine(terms[root].get(own, ZERO), terms[root].get(_MEAN, ZERO), reads_mean, has_offset, tuple(nodes))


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
            case "at":
                return _renamed(self._of(args[0]), _OWN, args[1])
            case "table":
                return _renamed(self._of(args[1]), args[0], _OWN)
            case "integral":  # the deviations have mean 0
                return {key: value for key, value in self._of(args[1]).items() if key is not args[0]}
            case "add" | "subtract":
                left, right = (self._spread(side) if side in self.known else {} for side in args)
                right = {key: -value for key, value in right.items()} if node.op == "subtract" else right
                return {key: left.get(key, ZERO) + right.get(key, ZERO) for key in {**left, **right}}
            case "negative":
                return {key: -value for key, value in self._of(args[0]).items()}
            case "fill":
                return self._spread(args[0])
            case "concat" | "array":
                return self._joined()
            case "sum":
                return self._through(
                    args[0], lambda matrix: self._row(build.filled(ONE.node(), matrix.shape[:1]), matrix)
                )
        return self._with_constant()

    def _with_constant(self) -> _Terms:
        node = self.node
        first, second = node.args
        part, constant = (first, second) if first in self.known else (second, first)
        if constant in self.known or (part is second and node.op not in ("multiply", "matmul")):
            raise NotWorthIt
        if node.op in ("index", "slice"):
            shape = (*node.shape, self.width)
            rows = self._through(
                part, lambda of: build.apply(node.op, of, second, shape=shape, attribute=node.attribute)
            )
            return rows if node.shape else _mapped(rows, lambda row: build.apply("array", row.node()))
        if node.op == "matmul" and not node.shape:
            return self._through(part, lambda matrix: self._row(constant, matrix))
        if node.op == "matmul":
            factor = constant if part is second else build.apply("transpose", constant)
        else:
            factor = constant if node.op == "multiply" else build.apply("divide", ONE.node(), constant)
        terms = self._of(part) if node.op == "matmul" else self._spread(part)
        return {key: Coefficient(0, factor).after(value, self.largest) for key, value in terms.items()}

    def _of(self, part: Node) -> _Terms:
        if part not in self.known:
            raise NotWorthIt
        return self.known[part]

    def _spread(self, part: Node) -> _Terms:
        """Its terms, with a number repeated to the node's shape."""
        if len(part.shape) == len(self.node.shape):
            return self._of(part)
        ones = build.filled(ONE.node(), (*self.node.shape, 1))
        return self._through(part, lambda row: build.apply("matmul", ones, row))

    def _through(self, part: Node, change: Callable[[Node], Node]) -> _Terms:
        check_small(self.largest, self.width, *self.node.shape)
        if not part.shape and self.node.op == "sum":
            return self._of(part)
        return _mapped(self._of(part), lambda value: change(value.matrix(self.width)))

    @staticmethod
    def _row(vector: Node, matrix: Node) -> Node:
        return build.apply("array", build.apply("matmul", vector, matrix))

    def _joined(self) -> _Terms:
        check_small(self.largest, self.width, *self.node.shape)

        def entries(part: Node, key: Node) -> Node:
            value, count = self.known.get(part, {}).get(key, ZERO), (part.shape[0] if part.shape else 1) * self.width
            if value == ZERO:
                return build.filled(ZERO.node(), (count,))
            return build.apply("reshape", value.matrix(self.width), shape=(count,))

        keys = {key: None for part in self.node.args for key in self.known.get(part, ())}
        rows = {key: build.apply("concat", *[entries(part, key) for part in self.node.args]) for key in keys}
        shape = (*self.node.shape, self.width)
        return {key: Coefficient(0, build.apply("reshape", flat, shape=shape)) for key, flat in rows.items()}


def _mapped(terms: _Terms, change: Callable[[Coefficient], Node]) -> _Terms:
    return {key: Coefficient(0, change(value)) for key, value in terms.items() if value != ZERO}


def _renamed(terms: _Terms, old: Node, new: Node) -> _Terms:
    rest = {key: value for key, value in terms.items() if key is not old}
    return rest | {new: rest.get(new, ZERO) + terms[old]} if old in terms else rest


def mean_of(table: Node) -> Node:
    token = build.token(carrier_of(table), table.depth)
    return build.integral("mean", token, build.at(table, token))


def each_row(table: Node, change: Callable[[Node], Node]) -> Node:
    """The change may bring in no token."""
    token = build.token(carrier_of(table), table.depth)
    return build.table(token, change(build.at(table, token)))


def about_the_mean(
    table: Node, deviation: Coefficient, mean: Coefficient, at_mean: Node, point: Node | None = None
) -> Node:
    """The moved table, or the moved point. `at_mean` is the map's value at the table's mean m, as it is computed.

    That m is rounded, by much in float32 and far from 0. So the mean of x − m is taken too, and makes up for it.
    """
    middle = mean_of(table)
    residue = mean_of(each_row(table, lambda row: build.apply("subtract", row, middle)))
    offset = at_mean
    for op, coefficient in (("add", mean), ("subtract", deviation)):
        offset = offset if coefficient == ZERO else build.apply(op, offset, coefficient.times(residue))

    def moved(row: Node) -> Node:
        if deviation == ZERO:
            return offset
        return build.apply("add", deviation.times(build.apply("subtract", row, middle)), offset)

    return each_row(table, moved) if point is None else moved(point)
