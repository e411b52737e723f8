"""A pairwise integral as a function of tensors alone, which can be written as text and read back.

All that the integral takes from outside becomes a leaf. Its queries become the tokens of a carrier of their own, so
that a sum over them, which a gradient needs, is an integral like any other.
"""

from __future__ import annotations

import ast
import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any

import attrs

from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import IN_ORDER
from dia_runtime.ir.block import block_of
from dia_runtime.ir.node import ABSENT, Kind, Node, Precision, Reduction, carrier_of, make, number_of, tokens
from dia_runtime.ir.order import can_tile
from dia_runtime.ir.size import Shape, known
from dia_runtime.ir.traits import Operation, Primitive
from dia_runtime.ir.walk import ordered
from dia_runtime.values import Carrier, Scope

_OPERATIONS = {op.name: op for op in vars(ops).values() if isinstance(op, Operation)}
_NO_LOOP = -1  # the level of a leaf: it is a state that no loop binds, since a state can have any precision


def _carrier(number: int) -> Node:
    return make(ops.MEMORY, attribute=number, kind=Kind.CARRIER)


QUERIES = _carrier(0)
QUERY = build.token(QUERIES)


def leaf(name: object, shape: Shape, precision: Precision, carrier: Node | None) -> Node:
    """An array or, with a carrier, a table."""
    args, kind = ((), Kind.ARRAY) if carrier is None else ((carrier,), Kind.TABLE)
    return make(ops.STATE, args, shape, (_NO_LOOP, name, int(precision)), kind)


@attrs.frozen(eq=False)
class Closure:
    """`root` is a table over `QUERIES`. The tensors are two for each of the `carriers`, then one for each leaf.

    The first carrier is `QUERIES`: a row's weight there is 0 if it is padding, and else 1.
    """

    root: Node
    carriers: tuple[Node, ...]
    leaves: tuple[Node, ...]

    def scope(self, arrays: Sequence[Any]) -> Scope:
        count = 2 * len(self.carriers)
        carriers = map(Carrier, arrays[:count:2], arrays[1:count:2])
        return dict(zip((*self.carriers, *self.leaves), (*carriers, *arrays[count:]), strict=False))

    def input(self, place: int) -> Node | None:
        """The carrier whose weights that tensor is, or the leaf. None for positions."""
        count = 2 * len(self.carriers)
        return self.leaves[place - count] if place >= count else None if place % 2 else self.carriers[place // 2]

    @property
    def inputs(self) -> int:
        return 2 * len(self.carriers) + len(self.leaves)

    @functools.cached_property
    def width(self) -> int:
        """The most entries that are computed for one pair."""
        paired = [node for node in ordered([self.root]) if node.depth > 1 and node.op is not ops.AT]
        return max([math.prod(known(node.shape)) for node in paired if node.kind is Kind.ARRAY], default=1)


def closure_of(node: Node) -> tuple[str, tuple[Node, ...]] | None:
    """The text of the closure, and the captures for its other carriers and its leaves. None if it can have none."""
    if node not in _closures:
        _closures[node] = _closed(node)
    return _closures[node]


_closures: weakref.WeakKeyDictionary[Node, tuple[str, tuple[Node, ...]] | None] = weakref.WeakKeyDictionary()


def _closed(node: Node) -> tuple[str, tuple[Node, ...]] | None:
    block = block_of(node)
    if node.depth > 1 or not can_tile(node) or any(inner.kind is Kind.CARRIER for inner in block.inner):
        return None
    captures = [capture for capture in block.captures if capture is not ABSENT and number_of(capture) is None]
    carriers = [capture for capture in captures if capture.kind is Kind.CARRIER]
    values = [capture for capture in captures if capture.kind not in (Kind.CARRIER, Kind.TOKEN)]
    tables = [value for value in values if value.kind is Kind.TABLE]
    if any(map(tokens, [*carriers, *tables])) or not set(map(carrier_of, tables)) <= set(carriers):
        return None
    if any(map(_must_tie, values)):
        return None
    done = {carrier: _carrier(1 + k) for k, carrier in enumerate(carriers)}
    done |= {capture: QUERY for capture in captures if capture.kind is Kind.TOKEN}
    leaves = []
    for k, value in enumerate(values):
        carrier = done[carrier_of(value)] if value.kind is Kind.TABLE else QUERIES if value.depth else None
        leaves.append(leaf(k, value.shape, value.precision, carrier))
        done[value] = build.at(leaves[-1], QUERY) if value.depth else leaves[-1]
    for inner in ordered([node], lambda inner: () if inner in done else inner.args):
        if inner not in done:
            done[inner] = build.rebuild(inner, [done[argument] for argument in inner.args])
    roots = build.table(QUERY, done[node]), QUERIES, *[done[carrier] for carrier in carriers], *leaves
    return _written(roots), (*carriers, *values)


def _must_tie(capture: Node) -> bool:
    """Whether it is a function of a sum that is compared with a copy, which a kernel would round otherwise."""

    def below(node: Node) -> tuple[Node, ...]:
        return node.args if node.op is ops.TABLE or (isinstance(node.op, Primitive) and node.op.entrywise) else ()

    costly = [node for node in ordered([capture], below) if isinstance(node.op, Primitive) and node.op.library]
    return any(node.attribute == IN_ORDER for node in ordered(costly, below))


def _written(roots: Sequence[Node]) -> str:
    numbers = {node: k for k, node in enumerate(ordered(roots))}

    def line(node: Node) -> tuple[object, ...]:
        attribute = str(node.attribute) if isinstance(node.attribute, Reduction) else node.attribute
        return node.op.name, [numbers[argument] for argument in node.args], node.shape, attribute, node.kind.value

    return repr(([*map(line, numbers)], [numbers[root] for root in roots]))


@functools.lru_cache(512)
def read(text: str) -> Closure:
    (lines, roots), nodes = ast.literal_eval(text), list[Node]()
    for name, args, shape, attribute, kind in lines:
        attribute = Reduction(attribute) if name in (ops.INTEGRAL.name, ops.JOINT.name) else attribute
        nodes.append(make(_OPERATIONS[name], tuple(nodes[k] for k in args), shape, attribute, Kind(kind)))
    root, *rest = (nodes[k] for k in roots)
    carriers = tuple(node for node in rest if node.kind is Kind.CARRIER)
    return Closure(root, carriers, tuple(rest[len(carriers) :]))
