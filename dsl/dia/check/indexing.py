"""Array literals, indices and slices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dia.check.any_index import in_each_term, varies_by_index_alone
from dia.check.branches import may_be_skipped
from dia.check.checker import Checker
from dia.check.kinds import as_array, as_number
from dia.check.solver import symbols
from dia.check.statics import as_size, check_fits, moves, polynomial, whole_if_known
from dia.check.values import Operand, Scope
from dia.syntax import tree
from dia_runtime.errors import CheckError, Label, Span, out_of_range
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node
from dia_runtime.ir.size import Polynomial, Size, terms


def array_of(checker: Checker, entries: Sequence[Operand], span: Span) -> Node:
    nodes = [as_array(checker, entry, "an entry of an array") for entry in entries]
    for entry, node in zip(entries, nodes, strict=True):
        if not checker.solver.unify_shapes(nodes[0].shape, node.shape):
            labels = (
                [checker.label(entry)] if entry.span == entries[0].span else map(checker.label, (entries[0], entry))
            )
            message = f"the entries of an array need one shape, not {checker.space(nodes[0])} and {checker.space(node)}"
            raise checker.error(message, *labels, hints=["concat(a, b) joins numbers and vectors"])
    check_fits(checker, (len(nodes), *nodes[0].shape), span)
    return build.apply(ops.ARRAY, *nodes)


def concatenated(checker: Checker, parts: Sequence[Operand]) -> Node:
    nodes = [as_array(checker, part, "an argument of concat", 0, 1, empty=True) for part in parts]
    nodes = [node for node in nodes if 0 not in node.shape] or nodes[:1]
    result = nodes[0] if len(nodes) == 1 and nodes[0].shape else build.apply(ops.CONCAT, *nodes)
    check_fits(checker, result.shape, parts[0].span)
    return result


def indexed(checker: Checker, expression: tree.Index, scope: Scope) -> Node:
    operand = checker.operand(expression.array, scope)
    array, axis = as_array(checker, operand, "what is indexed"), 0
    if len(expression.indices) > len(array.shape):
        count = len(expression.indices)
        message = f"{count} {'index is' if count == 1 else 'indices are'} too many"
        raise checker.error(message, checker.label(operand))
    for index in expression.indices:
        if isinstance(index, tree.Slice):
            array, axis = _sliced(checker, array, axis, index, scope), axis + 1
        else:
            array = _entry(checker, array, axis, checker.operand(index, scope))
    return array


def _entry(checker: Checker, array: Node, axis: int, index: Operand) -> Node:
    node, size = as_number(checker, index, "an index"), checker.solver.resolve(array.shape[axis])
    if varies_by_index_alone(node):
        if (node, size) not in checker.results:
            for each in in_each_term(node):
                _place(checker, Operand(each, index.span), size)
            checker.results[node, size] = True
        return build.read(ops.INDEX, array, node, attribute=axis)
    try:
        place = _place(checker, index, size)
    except CheckError:
        if not may_be_skipped(checker):
            raise
        place = None  # it is a fault if the run comes here
    if array.op is ops.ARRAY and axis == 0 and node.op is ops.CONSTANT and place is not None:
        entry = array.args[place]
        if entry.shape or entry.op is not ops.CONSTANT:
            return entry
    return build.read(ops.INDEX, array, node, attribute=axis)


def _place(checker: Checker, index: Operand, size: Size) -> int | None:
    place = whole_if_known(checker, index, "an index", keyed=False)
    if place is not None and isinstance(size, int) and not -size <= place < size:
        hint = f"indices start at 0, so the last is {size - 1}"
        raise checker.error(out_of_range(place, size), index.span, hints=[hint])
    return place


def _sliced(checker: Checker, array: Node, axis: int, index: tree.Slice, scope: Scope) -> Node:
    size = checker.solver.resolve(array.shape[axis])
    stride = 1 if index.stride is None else as_size(checker, checker.operand(index.stride, scope), "a stride", None)
    if stride == 0:
        raise checker.error("a stride can't be 0", index.span)
    forward = not isinstance(stride, int) or stride > 0
    start, node = _end(checker, index.start, scope, size, 0 if forward else size - 1)
    stop, _ = _end(checker, index.stop, scope, size, size if forward else -1)
    reach = stop - start if forward else start - stop
    if moves(reach):
        label = Label(index.span, "has a length that changes as the map runs")
        raise checker.error("a slice may move, but its length may not", label, hints=["as in x[i * r:(i + 1) * r]"])
    if isinstance(reach, Polynomial) and not reach.symbols:
        raise checker.error(f"a slice must have a whole length, not {reach}", index.span)
    room = size - start if forward else size - 1 - start
    margins = [start, room, reach, size - reach, size - stop, stop + (index.stop is None)]
    outside = any(isinstance(margin, int) and margin < 0 for margin in margins)
    if outside and not may_be_skipped(checker):
        message = f"the slice {index.span.excerpt()} is out of range for an axis of size {size}"
        raise checker.error(message, Label(index.span, f"runs from {start} to {stop}" if not moves(start) else ""))
    length: Size = reach
    if isinstance(reach, int) and isinstance(stride, int):
        length = -(-reach // abs(stride))
    elif stride not in (1, -1):
        length = checker.solver.unknown(("slice", reach, stride))
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    if outside:
        check_fits(checker, shape, index.span)
        fault = _beyond(array, axis, size, (start, stop))
        return fault if isinstance(length, int) and length <= 0 else build.filled(fault, shape)
    if length == size and stride == 1 and start == 0:
        return array
    if length == 0:
        if len(shape) > 1:
            raise checker.error("a slice of a matrix can't be empty", index.span)
        return build.constant(np.zeros(0))
    first = node if node is not None and moves(start) else build.size(start)
    return build.apply(ops.SLICE, array, first, shape=shape, attribute=(axis, stride))


def _beyond(array: Node, axis: int, size: Size, ends: Sequence[Size]) -> Node:
    """A number that is a fault, and names the end of a slice that lies outside the axis, as it was written."""
    known = [end - size if end < 0 else end for end in ends if isinstance(end, int)]
    place = next((end for end in known if isinstance(end, int) and isinstance(size, int) and abs(end) > size), size)
    entry = build.read(ops.INDEX, array, build.size(place), attribute=axis)
    return build.read(ops.SUM, entry) if entry.shape else entry


def _end(
    checker: Checker, end: tree.Expression | None, scope: Scope, size: Size, default: Size
) -> tuple[Size, Node | None]:
    if end is None:
        return default, None
    operand = checker.operand(end, scope)
    node = as_number(checker, operand, "an end of a slice")
    whole = whole_if_known(checker, operand, "an end of a slice")
    place = polynomial(checker, node) if whole is None else whole
    # A param without a value is taken to count from the front, though a negative one counts from the end.
    checker.presumed |= any(symbol.serial < 0 and symbol.name in checker.inputs for symbol in symbols(place))
    negative = place != 0 and all(factor < 0 for _, factor in terms(place))
    return (place + size if negative and all(symbol.serial > 0 for symbol in symbols(place)) else place), node
