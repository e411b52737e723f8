"""The traversal that goes down the tree, nearest first, and visits only the cells that its sieve lets through."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dia_runtime.kernels.cpu.skipping.sieve import Sieve
from dia_runtime.kernels.cpu.skipping.tree import LEAF
from dia_runtime.kernels.emit.code import Code, Value, Variable
from dia_runtime.kernels.emit.elements import INT64
from dia_runtime.kernels.emit.traversal import Traversal, Visit

_TEST = 3  # tokens cost about as much as the bounds over one box
_TOGETHER = 8  # cells whose bounds are taken at once
_FIRST, _LONG = 64, 1024  # tokens
_COARSENESS = 32  # a cell is visited whole if it adds no more than this part to what has been visited


class Search(Traversal):
    """Of the tokens of `whole`, at least those that matter. It adds its cost, in tokens, to `work`."""

    def __init__(self, whole: Traversal, sieve: Sieve, work: Variable) -> None:
        super().__init__(whole.tokens)
        self.whole, self.sieve, self.tree, self.work = whole, sieve, sieve.tree, work

    def sees(self, visit: Visit, j: Value) -> Value | None:
        return self.whole.sees(visit, j)

    def is_sound(self) -> Value | None:
        return self.whole.is_sound()

    @contextmanager
    def blocks(self, size: int) -> Iterator[Visit]:
        code = self.code
        rows, self.visited = code.stack(INT64, size + 1), Variable(code.integer(0))
        self.waiting, self.ready = _Cells(code, 32 * 2 * _TOGETHER), _Cells(code, _TOGETHER)
        self.waiting.push(self.tree.root)
        place, end = Variable(code.integer(0)), Variable(code.integer(0))  # in the cell that is being visited
        with code.repeat() as finished:
            self.sieve.refresh()
            found = Variable(code.integer(0))
            with code.repeat() as full:
                with code.when(place.get() >= end.get()):
                    with code.repeat() as arrived:
                        code.jump_if(self.ready.count.get() > 0, arrived)
                        code.jump_if(self.waiting.count.get().equals(0), full)
                        self._descend()
                    for variable, value in zip((place, end), self.tree.places(self.ready.pop()), strict=True):
                        variable.set(value)
                    self.visited.set(self.visited.get() + end.get() - place.get())
                first = place.get()
                length = (end.get() - first).at_most(size - found.get())
                with code.loop(length) as k:
                    row = self.tree.points.row(first + k)
                    self.tree.prefetch(row)
                    (rows + found.get()).store(row)
                    found.set(found.get() + (self.whole.is_visited(row).to(INT64) if self.whole.skips else 1))
                place.set(first + length)
                code.jump_if(found.get() >= size, full)
            length = found.get()
            code.jump_if(length.equals(0), finished)
            self.work.set(self.work.get() + length)
            yield Visit(length, lambda j: (rows + j).load())

    def _descend(self) -> None:
        """Looks at some waiting cells. Of those that are needed, small ones are ready, and large ones are halved."""
        code, tree, visited = self.code, self.tree, self.visited.get()
        # Where near tokens rule out far ones, the nearest go first: at the start, and once the search gets long.
        in_order = ((visited < _FIRST) | (visited > _LONG)) & bool(self.sieve.bounds.leading)
        count = self.waiting.count.get().at_most(in_order.where(code.integer(1), _TOGETHER))
        self.work.set(self.work.get() + count * _TEST)
        cells = code.stack(INT64, _TOGETHER)
        with code.loop(count) as k:
            cell = self.waiting.pop()
            (cells + k).store(self.sieve.passes_over(cell).where(-1, cell))
        with code.loop(count) as k:
            cell = (cells + (count - 1 - k)).load()
            cell, is_needed = cell.at_least(0), cell >= 0
            start, end = tree.places(cell)
            is_large = is_needed & (end - start > visited // _COARSENESS + LEAF)
            self.ready.push(cell, is_needed & ~is_large)
            halves = [*map(Variable, tree.halves(cell))]
            if self.sieve.bounds.leading:
                left, right = (half.get() for half in halves)
                with code.when(in_order & is_large), code.when(self.sieve.prefers(right, left)):
                    halves[0].set(right)
                    halves[1].set(left)
            for half in reversed(halves):
                self.waiting.push(half.get(), is_large)


class _Cells:
    """A stack."""

    def __init__(self, code: Code, capacity: int) -> None:
        self.cells, self.count = code.stack(INT64, capacity + 1), Variable(code.integer(0))

    def push(self, cell: Value, if_so: Value | None = None) -> None:
        (self.cells + self.count.get()).store(cell)
        self.count.set(self.count.get() + (1 if if_so is None else if_so.to(INT64)))

    def pop(self) -> Value:
        self.count.set(self.count.get() - 1)
        return (self.cells + self.count.get()).load()
