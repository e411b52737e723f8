"""`entrywise(f, A)`: a function of one number, on each entry of an array."""

from __future__ import annotations

from contextlib import suppress

from dia.check.checker import Checker
from dia.check.comprehensions import listed
from dia.check.kinds import as_array, as_number
from dia.check.maps import hole
from dia.check.trail import Repeated
from dia.check.values import Builtin, Closure, Operand
from dia_runtime.errors import CheckError, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import SEED, Node
from dia_runtime.ir.traits import Primitive
from dia_runtime.ir.walk import ordered


def on_entries(checker: Checker, function: Operand, operand: Operand, span: Span) -> Node:
    if not isinstance(function.value, Closure | Builtin):
        message = "the first argument of entrywise must be a function of one number"
        raise checker.error(message, checker.label(function), hints=["as in: entrywise(z => z^2, A)"])
    array = as_array(checker, operand, "the second argument of entrywise")
    free = function.value.free | array.free

    def value_at(number: Node) -> Node:
        with checker.along((*checker.trail, Repeated.LOOP)):
            value = checker.call(function, [Operand(number, operand.span)], {}, function.span)
        return as_number(checker, Operand(value, function.span), "what the function gives for an entry")

    def one_by_one(part: Node) -> Node:
        if not part.shape:
            return value_at(part)
        return listed(checker, lambda i: one_by_one(build.read(ops.INDEX, part, i, attribute=0)), part, free, span)

    entry = hole("entry", free)
    with suppress(CheckError), checker.tentatively():  # a function that counts up to its argument needs the number
        if array.shape and (whole := _at_once(value_at(entry), entry, array)) is not None:
            return whole
    return one_by_one(array)


def _at_once(value: Node, entry: Node, array: Node) -> Node | None:
    """The value with the array in the place of the entry, if each operation on the way acts entry by entry."""
    if SEED in value.free:  # each entry has a draw of its own
        return None
    done = {entry: array}
    for node in ordered([value], lambda node: node.args if entry in node.free else ()):
        if entry in node.free and node is not entry:
            if node.shape or not (isinstance(node.op, Primitive) and node.op.entrywise):
                return None
            done[node] = build.apply(node.op, *[done.get(argument, argument) for argument in node.args])
    return build.filled(done.get(value, value), array.shape)
