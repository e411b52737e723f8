"""Collects like terms among the means that differentiation leaves.

The gradient of mean(k(y, z) for y in μ for z in μ) has a mean for each of k's arguments. Where k is symmetric they
are multiples of one another, but are spelt apart: one has y − z and the other z − y. Here they become one node.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from functools import reduce
from typing import NamedTuple

from dia_runtime.derivatives.terms import ONE, ZERO, Term, term
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction, number_of
from dia_runtime.ir.traits import Jump, Linearity, Parity, Primitive
from dia_runtime.ir.walk import ordered

_MOST_PARTS = 24  # of a product or a sum that is taken apart, so that the cost is the same on any graph


def collected(root: Node) -> Node:
    forms, done = _Forms(), dict[Node, Node]()
    means: dict[int, tuple[float, Node]] = {}

    def below(node: Node) -> list[Node]:  # what a comparison looks at keeps its last digit
        places = [k for k in range(len(node.args)) if node.op.operand(k).jump is Jump.NEVER]
        return [] if node.op.variable else [node.args[k] for k in places]

    for node in ordered([root], below):
        smooth = below(node)
        result = build.rebuild(node, [done[x] if x in smooth else x for x in node.args])
        if (
            result.op is ops.INTEGRAL
            and result.attribute is Reduction.MEAN
            and result.args[0] in Integral.of(result).body.free
        ):
            outside, result = _factored(result)
            factor, key = forms.of(result)
            first, mean = means.setdefault(key, (factor, result))
            result = _product(Term(mean), [*outside, (term(factor / first).node, 1)]).node
        done[node] = result
    return done[root]


def _product(first: Term, factors: list[tuple[Node, int]]) -> Term:
    return reduce(lambda whole, part: whole * part[0] if part[1] > 0 else whole / part[0], factors, first)


def _factored(mean: Node) -> tuple[list[tuple[Node, int]], Node]:
    """The numbers that are the same for all tokens, and the mean without them."""
    parts = Integral.of(mean)
    body, outside = _without_constants(parts.body, parts.token)
    if parts.otherwise is not ABSENT or body.precision is not parts.body.precision:
        return [], mean
    return outside, build.rebuild(mean, parts._replace(body=build.filled(body, mean.shape)))


def _without_constants(node: Node, token: Node, room: int = _MOST_PARTS) -> tuple[Node, list[tuple[Node, int]]]:
    """The rest is multiplied in the order that it was."""
    if token not in node.free and not node.shape:
        return ONE, [(node, 1)]
    if room > 1 and node.op is ops.NEGATIVE:
        rest, outside = _without_constants(node.args[0], token, room - 1)
        return rest, [(term(-1).node, 1), *outside]
    if room > 1 and node.op is ops.MULTIPLY:
        (a, left), (b, right) = (_without_constants(x, token, room * 3 // 4) for x in node.args)
        return (Term(a) * b).node, left + right
    if room > 1 and node.op is ops.DIVIDE:
        (rest, outside), divisor = _without_constants(node.args[0], token, room - 1), node.args[1]
        is_constant = token not in divisor.free and not divisor.shape
        return (rest, [*outside, (divisor, -1)]) if is_constant else ((Term(rest) / divisor).node, outside)
    return node, []


class _Form(NamedTuple):
    """A node is `factor` times what the `key` stands for."""

    factor: float
    key: int


class _Forms:
    """Gives nodes one key if they are multiples of one another by the order of sums and products, and by parity."""

    def __init__(self) -> None:
        self.forms: dict[Node, _Form] = {}
        self.keys: dict[Hashable, int] = {}
        self.products: dict[int, Counter[int]] = {self._key(frozenset()): Counter()}  # the powers of their factors
        self.sums: dict[int, list[_Form]] = {}

    def of(self, root: Node) -> _Form:
        for node in ordered([root], lambda node: () if node in self.forms else _parts(node)):
            if node not in self.forms:
                form = self._derived(node, [self.forms[part] for part in _parts(node)])
                is_sound = 1e-100 < abs(form.factor) < 1e100
                self.forms[node] = form if is_sound else _Form(1, self._key(node))
        return self.forms[root]

    def _key(self, description: Hashable) -> int:
        return self.keys.setdefault(description, len(self.keys))

    def _derived(self, node: Node, parts: list[_Form]) -> _Form:
        op, number = node.op, number_of(node)
        if number is not None:
            return _Form(number, 0)
        if not parts:
            return _Form(1, self._key(node))
        if op is ops.AT and len(parts) == 1:
            return parts[0]
        if op is ops.NEGATIVE:
            return _Form(-parts[0].factor, parts[0].key)
        if op in (ops.MULTIPLY, ops.DIVIDE):
            return self._product(parts[0], parts[1], 1 if op is ops.MULTIPLY else -1)
        if (
            op is ops.POWER
            and (exponent := number_of(node.args[1])) in range(-8, 9)
            and abs(math.log(abs(parts[0].factor))) < 20
        ):
            return self._product(_Form(1, 0), parts[0], int(exponent or 0))
        if op in (ops.ADD, ops.SUBTRACT):
            return self._sum(parts[0], parts[1] if op is ops.ADD else _Form(-parts[1].factor, parts[1].key))
        factor = 1.0
        for k, part in enumerate(parts):
            linear = op.operand(k).linearity is Linearity.ALONE or _is_scaled_by(node, k)
            if linear or op.operand(k).parity is not Parity.NONE:
                taken = part.factor if linear else math.copysign(1, part.factor)
                parts[k] = _Form(part.factor / taken, part.key)
                factor *= 1 if op.operand(k).parity is Parity.EVEN else taken
        commutes = (isinstance(op, Primitive) and op.commutes) or (op is ops.MATMUL and not node.shape)
        return _Form(factor, self._key((op, node.attribute, node.shape, *(sorted(parts) if commutes else parts))))

    def _product(self, a: _Form, b: _Form, power: int) -> _Form:
        powers = Counter(self.products.get(a.key, {a.key: 1}))
        powers.update({key: count * power for key, count in self.products.get(b.key, Counter([b.key])).items()})
        if len(powers) > _MOST_PARTS:
            return _Form(1, self._key((a, b, power)))
        key = self._key(frozenset(powers.items())) if list(powers.values()) != [1] else next(iter(powers))
        self.products[key] = powers
        return _Form(a.factor * b.factor**power, key)

    def _sum(self, *sides: _Form) -> _Form:
        terms = [
            _Form(side.factor * part.factor, part.key)
            for side in sides
            for part in self.sums.get(side.key, [_Form(1, side.key)])
        ]
        terms = sorted(terms if len(terms) <= _MOST_PARTS else sides, key=lambda form: (form.key, abs(form.factor)))
        factor = terms[0].factor or 1
        terms = [_Form(part.factor / factor, part.key) for part in terms]
        key = self._key(tuple(terms))
        self.sums[key] = terms
        return _Form(factor, key)


def _parts(node: Node) -> tuple[Node, ...]:
    """A row of a table that holds no integral is its formula, since only some of a derivative's terms read tables."""
    if node.op is ops.AT and (table := node.args[0]).op is ops.TABLE and not _has_pairs(table.args[1]):
        return (build.substitute(table.args[1], {table.args[0]: node.args[1]}),)
    return () if node.op.variable else node.args


def _has_pairs(row: Node) -> bool:
    return any(
        not isinstance(x.op, Primitive) and x.op not in (ops.AT, ops.POSITION) and x.depth
        for x in ordered([row], lambda x: x.args * (isinstance(x.op, Primitive) and x.depth > 0))
    )


def _is_scaled_by(node: Node, place: int) -> bool:
    """The body of a mean, and what a condition keeps, if the alternative is 0."""
    if node.op is ops.SELECT:
        return place > 0 and node.args[3 - place] is ZERO
    is_mean = node.op is ops.INTEGRAL and node.attribute is Reduction.MEAN
    return is_mean and place == 1 and Integral.of(node).otherwise in (ABSENT, ZERO)
