"""The coordinates by which the tokens, or the queries, are sorted: the entries in which the two meet."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from dia_runtime.ir.node import Node, Precision
from dia_runtime.ir.size import known
from dia_runtime.kernels.cpu.skipping.order import Points
from dia_runtime.kernels.emit.arrays import Place
from dia_runtime.kernels.emit.code import Pointer, Value
from dia_runtime.kernels.emit.elements import FLOAT64
from dia_runtime.kernels.reasons import Reason


class Axes:
    """Of the tokens for side 0, and of the queries for side 1.

    The axes of one group share a unit. Two reasons may not, nor may points and positions.
    """

    def __init__(self, reasons: Sequence[Reason], side: int) -> None:
        self.axes: dict[tuple[Node, Place], int] = {}
        self.groups: dict[tuple[int, bool], set[int]] = defaultdict(set)
        for k, reason in enumerate(reasons):
            for meeting in reason.meetings:
                node = meeting.of_query if side else meeting.of_token
                if meeting.entries is None:
                    places: list[Place] = [*itertools.product(*map(range, known(node.shape)))]
                else:
                    places = [(entry,) for entry in sorted(meeting.entries)]
                axes = [self.axes.setdefault((node, place), len(self.axes)) for place in places]
                self.groups[k, meeting.of_token.precision is Precision.RUN].update(axes)

    def scale(self, points: Points, left: Pointer) -> None:
        """A reason that has `left` a part p of the pairs, in k coordinates, reaches about p^(1/k) of their width."""
        code = left.code
        reaches: dict[int, list[Value]] = defaultdict(list)
        if len(self.axes) > 1 and len(self.groups) > 1:
            widths = points.widths(0, points.count)
            for (k, _), axes in self.groups.items():
                dimension = sum(len(others) for key, others in self.groups.items() if key[0] == k)
                part = (left + k).load().at_least(1 / points.count.to(FLOAT64))
                root = code.call("pow", FLOAT64, part, part.like(1 / dimension))
                for axis in axes:
                    reaches[axis].append(reduce(Value.at_least, [widths[other] for other in sorted(axes)]) * root)
        for axis in range(points.dimension):
            (points.scales + axis).store(reduce(Value.at_most, reaches[axis]) if reaches[axis] else 1)
