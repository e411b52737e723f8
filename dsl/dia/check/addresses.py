"""The address of an application: what tells two uses of one map apart, once both are inlined.

In `f ◇ f` the two factors have different addresses. But a factor has the same one where it moves the query and where
it moves the context, and for every size of input.
"""

from __future__ import annotations

from typing import NamedTuple

import attrs

from dia.check.values import MeasureValue
from dia_runtime.errors import Span
from dia_runtime.ir.node import Node, level, number_of


class Site(NamedTuple):
    """A call, or the `place`-th factor or operand of an expression."""

    span: Span
    place: int = 0


@attrs.frozen(cache_hash=True)
class Address:
    """The calls that lead to an application, outermost first, with the step of each loop or range on the way.

    A step is a number where the range is unrolled, and otherwise the loop's variable. `ranges` have each such
    variable with its ends, and `conditions` are those of the branches on the way that no token decides.
    """

    path: tuple[Site | Node, ...] = ()
    ranges: tuple[tuple[Node, Node, Node], ...] = attrs.field(default=(), eq=False)
    conditions: tuple[Node, ...] = attrs.field(default=(), eq=False)

    def __truediv__(self, link: Site | Node) -> Address:
        return Address((*self.path, link), self.ranges, self.conditions)

    def in_loop(self, step: Node, start: Node, stop: Node) -> Address:
        return Address((*self.path, step), (*self.ranges, (step, start, stop)), self.conditions)

    def supposing(self, condition: Node) -> Address:
        return self if condition.depth else Address(self.path, self.ranges, (*self.conditions, condition))

    def __str__(self) -> str:
        return " / ".join(map(_spelt, self.path)) or "the map itself"


def _spelt(link: Site | Node) -> str:
    if isinstance(link, Site):
        span = link.span
        return f"{span.excerpt(24)} ({f'{span.source.name}, ' * span.source.library}{span.line}:{span.column})"
    number = number_of(link)
    return f"[{number:g}]" if number is not None else f"[step{level(link)}]" if link.op.variable else "[…]"


class Application(NamedTuple):
    """f(measure, point, position) = result."""

    measure: MeasureValue
    point: Node
    position: Node
    result: Node
