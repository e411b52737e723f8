"""The plan of an integral: its integrand taken apart, once, for every back end.

It says what the integrand is, and nothing of how to run it. Its sizes may be symbols.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import ABSENT, Integral, Node, Reduction, level, tokens
from dia_runtime.ir.size import Size, entries
from dia_runtime.ir.walk import ordered

FACTORED = "factored"  # the attribute of an `outer` that is only ever the body of a mean, and so is never made
_MOST_SCORE_TERMS = 12


class Reach(Enum):
    """Which tokens a query can see, before any condition."""

    ALL = auto()
    CAUSAL = auto()  # those up to a position that is the same for all tokens
    BY_TOKEN = auto()  # the last position varies from token to token


class Product(NamedTuple):
    """sign · core · factors / divisors, where the factors and the divisors are numbers."""

    core: Node
    factors: tuple[Node, ...] = ()
    divisors: tuple[Node, ...] = ()
    sign: int = 1

    @property
    def numbers(self) -> tuple[Node, ...]:
        return (*self.factors, *self.divisors)


def product_of(node: Node, is_factor: Callable[[Node], bool], is_open: Callable[[Node], bool]) -> Product:
    """Takes factors off the node, from the outside in, for as long as what is left `is_open`."""
    factors, divisors, sign, precision = list[Node](), list[Node](), 1, node.precision
    while node.precision is precision and is_open(node):
        if node.op is ops.NEGATIVE:
            node, sign = node.args[0], -sign
        elif node.op is ops.MULTIPLY and any(map(is_factor, node.args)):
            factor, node = node.args if is_factor(node.args[0]) else node.args[::-1]
            factors.append(factor)
        elif node.op is ops.DIVIDE and is_factor(node.args[1]):
            node, divisor = node.args
            divisors.append(divisor)
        else:
            break
    return Product(node, tuple(factors), tuple(divisors), sign)


class Piece(NamedTuple):
    """The entries of the body from `start` on. Means that were merged into one pass have a piece each."""

    start: Size
    whole: Node
    product: Product


class Attention(NamedTuple):
    """dot(query, key) · value, where the key and the value are the token's own."""

    query: Node
    key: Node
    value: Node


class Plan:
    def __init__(self, integral: Node) -> None:
        self.parts, self.reduction = Integral.of(integral), Reduction(integral.attribute)
        self.token, horizon = self.parts.token, self.parts.horizon
        self.reach = Reach.ALL if horizon is ABSENT else Reach.BY_TOKEN if self.varies(horizon) else Reach.CAUSAL

    def varies(self, node: Node) -> bool:
        return self.token in node.free

    def is_own(self, node: Node) -> bool:
        """Whether it varies over no token but the integral's."""
        return tokens(node) <= {self.token}

    def is_paired(self, node: Node) -> bool:
        """Whether it varies over both the token and a query."""
        return self.varies(node) and not self.is_own(node)

    @cached_property
    def pieces(self) -> tuple[Piece, ...]:
        body, pieces = self.parts.body, []
        start: Size = 0
        for whole in body.args if body.op is ops.CONCAT and self.is_paired(body) else [body]:
            product = product_of(whole, lambda node: not node.shape, self.is_paired)
            is_useful = self.reduction is Reduction.MEAN and bool(whole.shape and product.numbers)
            pieces.append(Piece(start, whole, product if is_useful else Product(whole)))
            start = start + entries(whole.shape)
        return tuple(pieces)

    def kernel_of(self, piece: Piece) -> Node | None:
        """The number k(x, y), if the piece is k(x, y) · v(y)."""
        core, factors, divisors, sign = piece.product
        is_one_factor = len(factors) == 1 and not divisors and sign == 1
        return factors[0] if is_one_factor and self.is_paired(factors[0]) and self.is_own(core) else None

    def attention_of(self, piece: Piece) -> Attention | None:
        """The three parts of a piece whose kernel is one dot product."""
        kernel = self.kernel_of(piece)
        if kernel is None or kernel.op is not ops.MATMUL or len(piece.whole.shape) != 1:
            return None
        query, key = sorted(kernel.args, key=self.varies)
        return Attention(query, key, piece.product.core) if not self.varies(query) and self.is_own(key) else None

    @property
    def _is_mean_for_each_row(self) -> bool:
        is_mean = self.reduction is Reduction.MEAN and self.parts.key is ABSENT
        return is_mean and level(self.token) == 1 and self.reach is not Reach.BY_TOKEN

    @property
    def is_moment(self) -> bool:
        """Whether it is mean(outer(a, b)), which is one matrix product."""
        return self.parts.body.op is ops.OUTER and self.parts.body.attribute == FACTORED

    @cached_property
    def is_separable(self) -> bool:
        """Whether it is a pairwise mean that one pass over the tokens gives: a sum, or a prefix sum."""
        parts = self.parts
        if not self._is_mean_for_each_row or not all(map(self.is_own, (self.token, *parts.weighing))):
            return False
        if self.reach is Reach.CAUSAL and (not parts.horizon.depth or parts.score is not ABSENT):
            return False
        return all(self.is_own(piece.whole) or self.attention_of(piece) for piece in self.pieces)

    @cached_property
    def has_bilinear_score(self) -> bool:
        """Whether the score alone varies over pairs, and is a sum of scaled dot products of query and token."""
        parts = self.parts
        if not self._is_mean_for_each_row or not self.is_paired(parts.score):
            return False
        terms = [*filter(self.is_paired, ordered([parts.score], lambda node: node.args * self.is_paired(node)))]
        are_others_own = all(map(self.is_own, (parts.body, parts.condition, parts.weight)))
        return are_others_own and len(terms) <= _MOST_SCORE_TERMS and all(map(self._is_bilinear, terms))

    def _is_bilinear(self, node: Node) -> bool:
        """Given that those of its operands that are paired are."""
        paired = [self.is_paired(argument) for argument in node.args]
        match node.op:
            case ops.MATMUL:
                return not node.shape and not any(paired)
            case ops.MULTIPLY if not any(paired):
                return len(node.shape) < 2 and node.args[0].shape == node.args[1].shape
            case ops.MULTIPLY:
                return not node.shape and not all(paired)
            case ops.DIVIDE:
                return not node.shape and paired == [True, False]
        return node.op in (ops.ADD, ops.SUBTRACT, ops.NEGATIVE, ops.SUM) and not node.shape


_plans: weakref.WeakKeyDictionary[Node, Plan] = weakref.WeakKeyDictionary()


def plan_of(integral: Node) -> Plan:
    return _plans.get(integral) or _plans.setdefault(integral, Plan(integral))


def sees_tokens(node: Node) -> bool:
    """Whether it is an integral that changes when a token is split in two."""
    if node.op not in (ops.INTEGRAL, ops.JOINT):
        return False
    return node.attribute in (Reduction.COUNT, Reduction.LIST) or Integral.of(node).key is not ABSENT


def is_moment(node: Node) -> bool:
    return node.op is ops.INTEGRAL and plan_of(node).is_moment


def is_separable(node: Node) -> bool:
    return node.op is ops.INTEGRAL and plan_of(node).is_separable
