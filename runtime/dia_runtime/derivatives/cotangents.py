"""Cotangents, and the sweep that takes them back through primitives.

The cotangent of an untaken branch is 0, but the branch may be NaN, and 0 · NaN is NaN. So a cotangent carries the
condition under which its node is used at all, and is cut to that only where it meets others.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import attrs

from dia_runtime.derivatives.terms import ZERO, Namespace, Term, applied, is_zero, xp
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node, value_of
from dia_runtime.ir.size import Shape
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered

ALWAYS = Term(build.truth(True))


@attrs.frozen
class Cotangent:
    """`value` where `used` holds, and 0 elsewhere. `used` is one truth value, or one for each entry.

    If it `is_cut`, the value is already 0 elsewhere.
    """

    value: Term
    used: Term = ALWAYS
    is_cut: bool = False

    @property
    def cut(self) -> Term:
        return self.value if self.is_cut else xp.select(self.used, self.value, 0)

    @property
    def uses(self) -> Term:
        """`used` as a number, which can be summed or moved."""
        return xp.select(self.used, 1, 0)

    def where(self, condition: Term) -> Cotangent:
        return self if condition == ALWAYS else Cotangent(self.value, xp.both(self.used, condition))

    def as_a_whole(self) -> Cotangent:
        """With one truth value."""
        return Cotangent(self.cut, is_positive(xp.sum(self.uses)), True) if self.used.shape else self

    def fitted(self, shape: Shape) -> Cotangent:
        """For an operand of this shape, where an entrywise operation joined a number and an array."""
        if shape:
            return attrs.evolve(self, value=xp.fill(self.value, shape))
        whole = self.as_a_whole()
        return attrs.evolve(whole, value=xp.sum(whole.value)) if whole.value.shape else whole


def is_positive(uses: Term) -> Term:
    number = uses.node.args[0] if uses.node.op is ops.FILL else uses.node
    return ALWAYS if number.op is ops.CONSTANT and (value_of(number) > 0).all() else uses > 0


def guarded(value: Term) -> Cotangent:
    """Reads select(c, v, 0) as v, used where c holds."""
    if value.node.op is ops.SELECT:
        condition, yes, no = map(Term, value.node.args)
        if no.node is ZERO or yes.node is ZERO:
            used, kept = (condition, yes) if no.node is ZERO else (applied(ops.NOT, condition), no)
            return Cotangent(xp.fill(kept, value.shape), used)
    return Cotangent(value)


def total(cotangents: Sequence[Cotangent]) -> Cotangent:
    groups: dict[Term, list[Cotangent]] = {}
    for cotangent in cotangents:
        groups.setdefault(cotangent.used, []).append(cotangent)
    sums = [
        Cotangent(reduce(Term.__add__, [x.value for x in group]), used, all(x.is_cut for x in group))
        for used, group in groups.items()
    ]
    if len(sums) == 1:
        return sums[0]
    used = ALWAYS if ALWAYS in groups else reduce(lambda a, b: applied(ops.OR, a, b), groups)
    used = is_positive(used) if used.node.op is ops.CONSTANT else used
    return Cotangent(reduce(Term.__add__, [x.cut for x in sums]), used, True)


def pulled(
    xp: Namespace, node: Node, g: Cotangent, is_active: Callable[[Node], bool]
) -> Iterator[tuple[Node, Cotangent]]:
    """The cotangents of a primitive's active operands."""
    op, terms = node.op, [Term(x) for x in (node, *node.args)]
    assert isinstance(op, Primitive)
    masks = None
    if op.moves and (g.used.shape or op in (ops.INDEX, ops.SLICE, ops.DIAG)):  # entries that aren't picked are unused
        masks = op.pullback(xp, xp.fill(g.uses if g.used.shape else 1, node.shape), *terms)
    g = g if op.entrywise else g.as_a_whole()
    values = op.pullback(xp, g.value, *terms)
    for k, (operand, value) in enumerate(zip(node.args, values, strict=True)):
        if value is None or not is_active(operand) or is_zero(value.node):
            continue
        own = Cotangent(value) if value == g.value or op.moves else guarded(value)
        used = xp.both(g.used, is_positive(mask) if masks and (mask := masks[k]) else own.used)
        is_cut = (g.is_cut or g.used == ALWAYS) and own.used == ALWAYS and not op.scales_gradient
        yield operand, Cotangent(own.value, used, is_cut).fitted(operand.shape)


class Sweep:
    """The cotangents that wait at nodes. It gives each node after those that use it, with their total."""

    def __init__(self, heights: dict[Node, int]) -> None:
        self._heights, self._serials = heights, itertools.count()
        self._waiting: dict[Node, list[Cotangent]] = {}
        self._heap: list[tuple[int, int, Node]] = []

    def add(self, node: Node, cotangent: Cotangent) -> None:
        if node not in self._waiting:
            heapq.heappush(self._heap, (-self._height(node), next(self._serials), node))
        self._waiting.setdefault(node, []).append(cotangent)

    def __iter__(self) -> Iterator[tuple[Node, Cotangent]]:
        while self._heap:
            node = heapq.heappop(self._heap)[2]
            yield node, total(self._waiting.pop(node))

    def _height(self, root: Node) -> int:
        heights = self._heights
        for node in ordered([root], lambda node: () if node in heights else node.args):
            if node not in heights:
                heights[node] = max((heights[argument] + 1 for argument in node.args), default=0)
        return heights[root]


def transposed(xp: Namespace, linear: Node, variable: Node, value: Term) -> Term:
    """Lᵀ · value, where primitives compute `linear` as L · variable."""
    sweep, result = Sweep({}), xp.fill(0, variable.shape)
    sweep.add(linear, Cotangent(value))
    for node, cotangent in sweep:
        if node is variable:
            result = cotangent.cut
        elif variable in node.free:
            for operand, share in pulled(xp, node, cotangent, lambda x: variable in x.free):
                sweep.add(operand, share)
    return result
