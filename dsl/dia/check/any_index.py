"""One term of a range for all, so that a layer's heads are checked once, where only types and errors are wanted.

The term's index is a hole that is named by the range. Whatever needs its value gives up, and the range is unrolled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from dia.check.checker import Checker
from dia_runtime.errors import CheckError
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import Node

_Result = TypeVar("_Result")


class TermsDiffer(Exception):
    """One term can't stand for all."""


def varies_by_index_alone(node: Node) -> bool:
    """Whether it would be a constant in each term."""
    return bool(node.free) and all(each.op is ops.HOLE and type(each.attribute[0]) is range for each in node.free)


def in_each_term(node: Node) -> list[Node]:
    """What such a node would be."""
    index, *others = node.free
    if others:
        raise TermsDiffer
    return [build.substitute(node, {index: build.constant(value)}) for value in index.attribute[0]]


def in_first_term(node: Node, index: Node) -> Node:
    """It has the shape of every term, and reads what they read. A constant won't do, since a size may be made of it."""
    first = build.substitute(node, {index: build.constant(index.attribute[0].start)})
    if not first.free or varies_by_index_alone(first):
        raise TermsDiffer
    return first


def for_all_at_once(checker: Checker, work: Callable[[], _Result]) -> _Result | None:
    """None where the terms must be looked at one by one. So they are for an error, which then has their numbers."""
    steps, drawn = checker.steps, len(checker.draws)
    try:
        with checker.tentatively():
            return work()
    except (TermsDiffer, CheckError):
        if checker.steps > checker.budget:
            raise
        checker.steps = steps
        del checker.draws[drawn:]
        return None
