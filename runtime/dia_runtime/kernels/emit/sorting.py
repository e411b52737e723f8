"""The vector forms of what orders or accumulates a vector's entries. Each lane has a vector of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dia_runtime.ir.node import Node
from dia_runtime.kernels.emit.arrays import Stored, Tensor, buffer, fold, places
from dia_runtime.kernels.emit.code import Code, Index, Value, Variable
from dia_runtime.kernels.emit.elements import FLOAT64
from dia_runtime.kernels.support import UNROLLED


def _network(code: Code, size: int) -> Iterator[tuple[Index, Index]]:
    """The pairs to put in order, one after another, to sort any vector: Batcher's merge exchange."""
    powers = [1 << k for k in reversed(range((size - 1).bit_length()))]
    for bit in powers:
        for gap, wanted in [(bit, 0), *[(power - bit, bit) for power in powers if power > bit]]:
            firsts = [i for i in range(size - gap) if i & bit == wanted]
            if size <= UNROLLED:
                yield from ((i, i + gap) for i in firsts)
            else:
                with code.loop(len(firsts)) as k:
                    i = k + (k & -bit) + wanted  # k, with a binary digit put in at `bit`
                    yield i, i + gap


def _copy(a: Tensor) -> Stored:
    copy = buffer(a.code, a.shape, a.element)
    copy.assign(a)
    return copy


def _exchange(a: Stored, i: Index, j: Index, swaps: Value) -> None:
    for rest in places(a.code, a.shape[1:], 4):
        first, second = a[i, *rest], a[j, *rest]
        a[i, *rest], a[j, *rest] = swaps.where(second, first), swaps.where(first, second)


def _poison(a: Tensor) -> Value:
    """NaN if an entry is, and else 0."""
    zero = a.code.constant(0, a.element, a.code.lanes)
    return fold(a.code, a.shape, zero, lambda poison, at: a[at].equals(a[at]).where(poison, math.nan))


def _unless(poison: Value, a: Tensor) -> Tensor:
    return Tensor(a.code, a.shape, a.element, lambda at: poison.equals(0).where(a[at], math.nan), 1)


def ascending(a: Tensor, rows: Stored | None = None) -> Stored:
    """The `rows` of a matrix change places as the entries do."""
    a = _copy(a)
    for i, j in _network(a.code, a.shape[0]):
        swaps = a[j,] < a[i,]
        for part in filter(None, (a, rows)):
            _exchange(part, i, j, swaps)
    return a


def sort(node: Node, a: Tensor) -> Tensor:
    ordered = ascending(a)
    return _unless(_poison(ordered), ordered)


def sorted_by(node: Node, a: Tensor, keys: Tensor) -> Tensor:
    """A network isn't stable, so equal keys are told apart by where they started."""
    code, a, keys = a.code, _copy(a), _copy(keys)
    starts = _copy(Tensor(code, a.shape, keys.element, lambda at: _counted(keys, at[0])))
    for i, j in _network(code, a.shape[0]):
        swaps = (keys[j,] < keys[i,]) | (keys[j,].equals(keys[i,]) & (starts[j,] < starts[i,]))
        for part in a, keys, starts:
            _exchange(part, i, j, swaps)
    return _unless(_poison(keys), a)


def _counted(like: Tensor, index: Index) -> Value:
    return like.code.integer(index).to(like.element).spread(like.code.lanes)


def argmax(node: Node, a: Tensor) -> Tensor:
    a = a.kept()
    best, found = Variable(a[0,]), Variable(_counted(a, 0))
    for place in places(a.code, a.shape):
        found.set((a[place] > best.get()).where(_counted(a, place[0]), found.get()))
        best.set(best.get().at_least(a[place]))
    return Tensor.of(found.get() + _poison(a))


def cumsum(node: Node, a: Tensor) -> Tensor:
    sums, total = buffer(a.code, a.shape, a.element), Variable(a.code.constant(-0.0, FLOAT64, a.code.lanes))
    for place in places(a.code, a.shape):
        total.set(total.get() + a[place].to(FLOAT64))
        sums[place] = total.get()
    return sums
