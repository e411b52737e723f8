"""Numbers that the checker must know, or know to be whole: sizes, counts and the ends of ranges."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from dia.check.any_index import TermsDiffer, varies_by_index_alone
from dia.check.checker import Checker
from dia.check.kinds import as_number
from dia.check.limits import MAX_AXES, MAX_COUNT, MAX_ENTRIES
from dia.check.solver import symbols
from dia.check.values import Operand
from dia_runtime.arrays import Floats
from dia_runtime.errors import Label, Span
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import is_whole
from dia_runtime.ir.node import Node, value_of
from dia_runtime.ir.size import Polynomial, Shape, Size, Symbol, entries, quotient, rational, space, terms
from dia_runtime.ir.static import static_value
from dia_runtime.ir.traits import Operation, Primitive
from dia_runtime.ir.walk import ordered

MOVING = "a number that changes as the map runs"  # the name of such a symbol
_ARITHMETIC = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.DIVIDE, ops.NEGATIVE, ops.POWER)  # what `_combined` opens
_LARGEST_POLYNOMIAL = 64


def _standing(checker: Checker, root: Node) -> tuple[bool, bool]:
    """Whether the node depends on literals, dims and params alone; and if so, whether they all have values."""
    if root.free:
        if varies_by_index_alone(root):
            raise TermsDiffer
        return False, False
    standings = checker.statics
    for node in ordered([root], lambda node: () if node in standings else node.args):
        if node not in standings:
            static = isinstance(node.op, Primitive) or node.op in (ops.CONSTANT, ops.PARAM, ops.SIZE)
            unset = node.op is ops.SIZE or (
                node.op is ops.PARAM and not node.args and node.attribute not in checker.values
            )
            known = static and not unset and all(isinstance(size, int) for size in node.shape)
            below = [standings[argument] for argument in node.args]
            standings[node] = static and all(part[0] for part in below), known and all(part[1] for part in below)
    static, known = standings[root]
    return static, known


def is_static(checker: Checker, node: Node) -> bool:
    return _standing(checker, node)[0]


def value_if_known(checker: Checker, node: Node, keyed: bool = False) -> Floats | None:
    """`keyed` says that the graph will hold only for this value, so that its params can't be swapped."""
    if node.op is ops.CONSTANT:
        return value_of(node)
    if not _standing(checker, node)[1]:
        return None
    keys = {part.attribute for part in ordered([node]) if part.op is ops.PARAM}
    if keyed:
        checker.size_keys |= keys
    return static_value(node, checker.values)


def whole_if_known(
    checker: Checker, operand: Operand, what: str, least: int | None = None, keyed: bool = True
) -> int | None:
    value = value_if_known(checker, as_number(checker, operand, what), keyed)
    if value is None:
        return None
    number = float(value)
    is_near_whole = number.is_integer() or (math.isfinite(number) and is_whole(np, value))
    if is_near_whole and (least is None or round(number) >= least):
        return round(number)
    wanted = f"at least {least}" if is_near_whole else "a whole number"
    raise checker.error(f"{what} must be {wanted}, not {number:.12g}", Label(operand.span, f"is {number:.12g}"))


def polynomial(checker: Checker, root: Node) -> Size:
    """The number as a size. A part that is no polynomial in sizes becomes a symbol."""

    def below(node: Node) -> tuple[Node, ...]:
        opened = node.op in _ARITHMETIC or (node.op is ops.PARAM and node.attribute not in checker.values)
        return node.args if opened and not _standing(checker, node)[1] else ()

    sizes: dict[Node, Size] = {}
    for node in ordered([root], below):
        value = value_if_known(checker, node, keyed=True)
        size: Size | None = None
        if value is not None and math.isfinite(value):
            size = rational(Fraction(float(value)).limit_denominator(10**9))
        elif node.op is ops.SIZE:
            size = checker.solver.resolve(node.attribute)
        elif below(node):
            size = _combined(node.op, [sizes[argument] for argument in node.args])
        if size is None or _weight(size) > _LARGEST_POLYNOMIAL:
            name = node.attribute if node.op is ops.PARAM else "?" if is_static(checker, node) else MOVING
            size = checker.solver.unknown(node, name)
        sizes[node] = size
    return sizes[root]


def _combined(op: Operation, sizes: list[Size]) -> Size | None:
    match op, sizes:
        case ops.PARAM, [default]:
            return default
        case ops.ADD, [a, b]:
            return a + b
        case ops.SUBTRACT, [a, b]:
            return a - b
        case ops.MULTIPLY, [a, b]:
            return a * b
        case ops.DIVIDE, [a, b]:
            return quotient(a, b)
        case ops.NEGATIVE, [a]:
            return a * -1
        case ops.POWER, [a, 2]:
            return a * a
    return None


def _weight(size: Size) -> int:
    return sum(abs(power) for monomial, _ in terms(size) for _, power in monomial)


def moves(size: Size) -> bool:
    return any(symbol.name == MOVING for symbol in symbols(size))


def as_size(checker: Checker, operand: Operand, what: str = "a size", least: int | None = 1) -> Size:
    """A whole number that depends only on literals, dims and params."""
    node = as_number(checker, operand, what)
    whole = whole_if_known(checker, operand, what, least)
    if whole is not None:
        return whole
    size = polynomial(checker, node)
    if moves(size):
        raise checker.error(
            f"{what} can depend only on literals, dims and params", Label(operand.span, "changes as the map runs")
        )
    if (isinstance(size, Polynomial) and not size.symbols) or (isinstance(size, int) and size < (least or size)):
        raise checker.error(f"{what} must be a whole number, at least {least or 0}, not {size}", operand.span)
    return size


def as_depth(checker: Checker, operand: Operand, what: str) -> Node:
    """The end of a loop or a flow, which all tokens share."""
    node = as_number(checker, operand, what)
    if any(variable.op is not ops.STEP for variable in node.free):
        raise checker.error(f"{what} can't depend on a token or on the context", operand.span)
    return node


def as_count(checker: Checker, operand: Operand, what: str, least: int | None = None) -> Node:
    node = as_depth(checker, operand, what)
    if not node.free and not is_static(checker, node):
        raise checker.error(f"{what} can depend only on literals, dims, params and loop variables", operand.span)
    whole = whole_if_known(checker, operand, what, least)
    if whole is not None and abs(whole) > MAX_COUNT:
        raise checker.error(f"{what} is {whole:.3g}, and the limit is 2^53", operand.span)
    return node


def check_fits(checker: Checker, shape: Shape, span: Span) -> None:
    count = entries(shape)
    if len(shape) > MAX_AXES:
        raise checker.error(f"this array has {len(shape)} axes, and the limit is {MAX_AXES}", span)
    if isinstance(count, int) and count > MAX_ENTRIES:
        raise checker.error(f"an array in {space(shape)} is too large: the limit is {MAX_ENTRIES:,} entries", span)


def unnamed(symbol: Symbol) -> bool:
    """Whether a type prints the symbol as a free letter."""
    return symbol.flexible or symbol.name == "?"
