"""Sorts a region's nodes into phases, between which all threads must meet, on a processor or on a card.

Serial phases are for what is the same for all rows, and parallel ones go over tiles of rows. A compound node, such as
a loop that moves a table, has phases of its own. They are numbered so that these three kinds take turns.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from dia_runtime.ir.block import needs
from dia_runtime.ir.node import Kind, Node
from dia_runtime.kernels.region import has_rows

SERIAL, PARALLEL, COMPOUND = _KINDS = range(3)

Store = TypeVar("Store")


class Phasing(Generic[Store]):
    """Each node goes into the earliest phase that it can. Those that are `lasting` are needed in a later one.

    `source` gives the node that is computed in a node's place. One that `waits` shares no phase with its operands.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        source: Callable[[Node], Node],
        is_compound: Callable[[Node], bool],
        waits: Callable[[Node], bool] = lambda node: False,
    ) -> None:
        self.lasting: set[Node] = set()
        self._source, self._phase_of = source, dict[Node, int]()
        self._computed: dict[int, list[Node]] = defaultdict(list)
        self._stored: dict[int, list[Store]] = defaultdict(list)
        for node in nodes:
            if source(node) is node:
                kind = COMPOUND if is_compound(node) else PARALLEL if has_rows(node) else SERIAL
                # A table is read across its rows, which other threads make.
                operands = [(operand, waits(node) or operand.kind is Kind.TABLE) for operand in needs(node)]
                self._phase_of[node] = self._earliest(kind, operands)
                self._computed[self._phase_of[node]].append(node)

    def add(self, store: Store, node: Node, by_row: bool) -> None:
        """A store of that node."""
        self._stored[self._earliest(PARALLEL if by_row else SERIAL, [(node, False)])].append(store)

    def _earliest(self, kind: int, operands: Sequence[tuple[Node, bool]]) -> int:
        """Each operand comes with whether its phase must be over."""
        made = [(self._source(x), is_over) for x, is_over in operands if self._source(x) in self._phase_of]
        ready = max([self._phase_of[origin] + is_over for origin, is_over in made], default=0)
        phase = ready + (kind - ready) % len(_KINDS)
        self.lasting.update(origin for origin, _ in made if self._phase_of[origin] != phase)
        return phase

    def __iter__(self) -> Iterator[tuple[int, list[Node], list[Store]]]:
        """Each phase's kind, nodes and stores."""
        for phase in sorted({*self._computed, *self._stored}):
            yield phase % len(_KINDS), self._computed[phase], self._stored[phase]
