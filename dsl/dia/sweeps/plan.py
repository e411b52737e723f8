"""Finds a study's sets of sizes, refuses what can't be held, and cuts the grid into blocks."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import attrs
import numpy as np

from dia.sweeps.blocks import Block
from dia.sweeps.clock import are_same, cell_times
from dia.sweeps.result import at
from dia.sweeps.sized import Sized, sized_at, steps_before, steps_up_to
from dia.sweeps.study import Study
from dia.syntax.builder import plain
from dia_runtime import progress
from dia_runtime.errors import DiaError, InputError, with_hints
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.block import is_pairwise
from dia_runtime.ir.node import Kind, Node
from dia_runtime.ir.size import known, space
from dia_runtime.ir.walk import ordered
from dia_runtime.kernels.cpu import cores
from dia_runtime.machine import memory_bytes
from dia_runtime.state import Measure

MAX_SIZES = 10_000
MAX_FRAMES = 10**7

_COPIES = 6  # of the result, at the most: sums and counts, and the values of one run on their way
_COPIES_WITH_DEVIATIONS = 12
_BLOCK_RUNS = 1024
_BLOCK_ENTRIES = 2**21  # of the widest array
_BLOCK_WORK = 2e9  # in pairs times coordinates: about a second
_CARD_RUNS, _CARD_ENTRIES, _CARD_WORK = 2**16, 2**24, 2e12  # the same three for a card, which small blocks leave idle
_CALL_WORK = 1e6  # what a distance or a count of clusters costs, in those units
_BLOCK_FLOWS = 128  # runs that share an ode's steps, and that all go alone if one fails
_VELOCITIES = 16  # that the solver works out, and holds, for a step


@attrs.frozen(eq=False)
class Group:
    """The runs whose axes in `point` are at these indices, which share their sizes. `tile` is a full block's shape."""

    point: Mapping[int, int]
    sized: Sized
    tile: tuple[int, ...]

    def blocks(self, skipped: int = 0) -> Iterator[Block]:
        lengths = [len(axis) for axis in self.sized.study.axes]
        for number in range(skipped, self.block_count):
            corner = [place * size for place, size in zip(_digits(number, self._tiles), self.tile, strict=True)]
            corner = [self.point.get(axis, start) for axis, start in enumerate(corner)]
            yield tuple(range(a, min(a + size, end)) for a, size, end in zip(corner, self.tile, lengths, strict=True))

    @property
    def _tiles(self) -> list[int]:
        axes = enumerate(zip(self.sized.study.axes, self.tile, strict=True))
        return [1 if index in self.point else -(-len(axis) // size) for index, (axis, size) in axes]

    @property
    def block_count(self) -> int:
        return math.prod(self._tiles)


def _digits(number: int, bases: Sequence[int]) -> list[int]:
    return [int(digit) for digit in np.unravel_index(number, bases)] if bases else []


@attrs.frozen(eq=False)
class Plan:
    """The blocks are run, and added up, in one order, so the sums don't depend on who runs them."""

    study: Study
    groups: tuple[Group, ...]

    @functools.cached_property
    def steps(self) -> Array:
        return steps_up_to(max(sum(group.sized.counts) for group in self.groups), self.study)

    @property
    def is_noisy(self) -> bool:
        return any(group.sized.is_noisy for group in self.groups)

    def seeded(self, noise_seed: int | None) -> Plan:
        study = self.study.seeded(noise_seed)
        return Plan(study, tuple(attrs.evolve(g, sized=attrs.evolve(g.sized, study=study)) for g in self.groups))

    def axes(self, averaged: bool = False) -> dict[str, Array]:
        """The values of the axes that the result keeps, or of the others."""
        given = {axis.name: axis.given for axis in self.study.axes} | {self.study.frame_axis: self.steps}
        return {name: ticks for name, ticks in given.items() if (name in self.study.averaged) == averaged}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each observable's sums, in which an average over the frames is one frame."""
        lead = (*self.study.cells, 1 if self.study.averages_frames else len(self.steps))
        return {name: (*lead, *shape) for name, shape in self.groups[0].sized.shapes.items()}

    def _cells_of(self, group: Group) -> tuple[slice, ...]:
        places = [group.point.get(index) for index, axis in enumerate(self.study.axes) if not axis.averaged]
        return tuple(slice(None) if place is None else slice(place, place + 1) for place in places)

    def padded(self, group: Group, array: Array) -> Array:
        """An array of the group's cells and frames, with the sweep's frames. A run that has ended stands still."""
        axis, frames = len(self.study.cells), 1 if self.study.averages_frames else len(self.steps)
        return array if array.shape[axis] == frames else array.take(np.arange(frames), axis=axis, mode="clip")

    @property
    def last_step(self) -> Array:
        last = np.zeros(self.study.cells, int)
        for group in self.groups:
            last[self._cells_of(group)] = np.maximum(last[self._cells_of(group)], sum(group.sized.counts))
        return last

    @functools.cached_property
    def times(self) -> tuple[Array | None, Array | None]:
        """Those of the frames, if all runs share them; or else those of each cell's frames, if it has any."""
        if self.study.averages_frames:
            return None, None
        cells = np.full((*self.study.cells, len(self.steps)), np.nan)
        for group in self.groups:
            own, before = cell_times(group.sized, group.point), cells[self._cells_of(group)]
            if own is None or not (np.isnan(before).all() or are_same(before, self.padded(group, own))):
                return None, None
            before[...] = self.padded(group, own)
        first = cells.reshape(-1, cells.shape[-1])[0].copy()
        return (first, None) if are_same(cells, first) else (None, cells)

    @property
    def unread(self) -> list[str]:
        """The axes that change nothing. An average over noise needs no more than their length."""
        read = set().union(*[group.sized.axes_read_by(group.sized.roots) for group in self.groups])
        named = set().union(*self.study.names_read)
        for index, axis in enumerate(self.study.axes):
            # A size leaves no input in the graph, and one that nothing names may still decide another: d = H * r.
            is_named = axis.kind == "map" or plain(axis.name) in named
            if index in self.groups[0].point and (is_named or not self._is_same_along(index)):
                read.add(index)
            if axis.averaged and self.is_noisy:
                read.add(index)
        return [axis.name for index, axis in enumerate(self.study.axes) if index not in read]

    def _is_same_along(self, axis: int) -> bool:
        """Whether an axis of sizes has several values, which all give one graph."""
        first: dict[tuple[int, ...], list[Node]] = {}
        for group in self.groups:
            others = tuple(index for other, index in group.point.items() if other != axis)
            if first.setdefault(others, group.sized.roots) != group.sized.roots:
                return False
        return len(first) < len(self.groups)

    def blocks(self, skipped: int = 0) -> Iterator[tuple[Group, Block]]:
        for group in self.groups:
            yield from ((group, block) for block in group.blocks(skipped))
            skipped = max(0, skipped - group.block_count)


def plan_of(study: Study) -> Plan:
    """Which params decide sizes may itself depend on sizes, so the search starts again when it finds another."""
    baked = {index for index, axis in enumerate(study.axes) if axis.kind in ("dim", "map")}
    found: dict[frozenset[tuple[int, int]], Sized] = {}
    while True:
        axes, groups = sorted(baked), list[Group]()
        count = math.prod(len(study.axes[axis]) for axis in axes)
        if count > MAX_SIZES:
            names = " and ".join(study.axes[axis].name for axis in axes)
            hints = [f"each value of {names} is compiled by itself, since it decides a size or a number of steps"]
            raise InputError(f"this sweep has {count:,} sets of sizes, and the limit is {MAX_SIZES:,}", hints=hints)
        with progress.task("checking each set of sizes", count) as task:
            for indices in itertools.product(*[range(len(study.axes[axis])) for axis in axes]):
                point = dict(zip(axes, indices, strict=True))
                key = frozenset(item for item in point.items() if item[1])
                with _naming(study, point):
                    sized = found[key] = found.get(key) or sized_at(study, point)
                    if not sized.baked <= baked:
                        baked |= sized.baked
                        break
                    _check_fits(sized)
                groups.append(Group(point, sized, _tile(sized, point)))
                _check_alike(groups[0], groups[-1])
                task.advance(1)
            else:
                return Plan(study, tuple(groups))


def _named(study: Study, point: Mapping[int, int]) -> str:
    return at({study.axes[axis].name: study.axes[axis].value(index) for axis, index in point.items()})


@contextmanager
def _naming(study: Study, point: Mapping[int, int]) -> Iterator[None]:
    """An error inside says which sizes it is about."""
    try:
        yield
    except DiaError as error:
        if not point:
            raise
        raise with_hints(error, f"with {_named(study, point)}") from None


def _check_alike(first: Group, other: Group) -> None:
    study = first.sized.study
    for (name, shape), other_shape in zip(first.sized.shapes.items(), other.sized.shapes.values(), strict=True):
        if shape != other_shape:
            raise InputError(
                f"the observable {name} is in {space(shape)} with {_named(study, first.point)}, "
                f"and in {space(other_shape)} with {_named(study, other.point)}",
                hints=["it needs one shape in all runs: take a norm, or some entries"],
            )


def _frames(sized: Sized) -> int:
    steps = steps_before(sum(sized.counts), sized.study)
    return max(0, -((steps.start - steps.stop) // steps.step)) + 1  # len overflows on a huge range


def _check_fits(sized: Sized) -> None:
    study, last = sized.study, sum(sized.counts)
    if last < (study.from_step or 0):
        raise InputError(f"an average is to start at step {study.from_step}, and a run ends at step {last}")
    if _frames(sized) > MAX_FRAMES:
        hints = ["keep fewer with every"]
        raise InputError(f"a run has {_frames(sized):,} frames, and the limit is {MAX_FRAMES:,}", hints=hints)
    for name in study.observables if study.averages_frames else ():
        if (absent := sized.steps[~sized.fits(name)]).size:
            cause = f"the observable {name} doesn't fit the points at step {absent[-1]}, which is in the average"
            raise InputError(cause, hints=["start the average later"])
    cells, frames = math.prod(study.cells), _frames(sized)
    numbers = (cells + frames if study.averages_frames else cells * frames) * sum(map(math.prod, sized.shapes.values()))
    most = memory_bytes() // 8 // (_COPIES_WITH_DEVIATIONS if study.averaged else _COPIES)
    if numbers > most:
        raise InputError(
            f"this sweep's result has {numbers:,} numbers, and this computer can work with {most:,}",
            hints=["average over an axis, or keep fewer frames with every"],
        )


def _tile(sized: Sized, point: Mapping[int, int]) -> tuple[int, ...]:
    """Axes that the context reads are taken last, so that many runs of a block share each start."""
    axes, drawn = sized.study.axes, sized.axes_read_by([sized.context])
    room, tile = _runs_at_once(sized), [1] * len(axes)
    for index in sorted(set(range(len(axes))) - set(point), key=lambda i: (i in drawn, axes[i].averaged, -i)):
        pieces = -(-len(axes[index]) // room)
        tile[index] = room if pieces > 1 else len(axes[index])
        room //= tile[index]
    return tuple(tile)


def _runs_at_once(sized: Sized) -> int:
    """Enough to hide Python's share and fill the cores; few enough to fit in memory and to be saved often."""
    nodes, swept = ordered(sized.roots), set(sized.keys.values())
    varying: set[Node] = set()
    for node in nodes:
        if node.free or (node.op is ops.PARAM and node.attribute in swept) or not varying.isdisjoint(node.args):
            varying.add(node)
    counts = [known(node.args[0].shape)[0] for node in nodes if node.op is ops.CLOUD]
    rows = max(counts + [len(value.points) for value in sized.values.values() if isinstance(value, Measure)])

    def entries(node: Node) -> int:
        return math.prod(known(node.shape)) * (rows if node.depth or node.kind is Kind.TABLE else 1)

    frames, steps = _frames(sized), sum(sized.counts) + 1
    widest = max([*map(entries, varying), frames * sum(map(math.prod, sized.shapes.values()))])
    work = steps * widest if not any(map(is_pairwise, nodes)) else steps * rows**2 * known(sized.context.shape)[0]
    has_calls = any(node.op in (ops.WASSERSTEIN, ops.CLUSTERS) for node in nodes)
    work += int(_CALL_WORK) * steps * has_calls
    threads, most = cores.available(None), _BLOCK_RUNS
    if any(node.op is ops.ODE for node in nodes):
        work, widest, most = _VELOCITIES * work, _VELOCITIES * widest, min(most, _BLOCK_FLOWS)
    elif sized.study.settings.device == "cuda" and not has_calls:
        return max(1, min(_CARD_RUNS, _CARD_ENTRIES // widest, int(_CARD_WORK // work)))
    return max(1, min(most, _BLOCK_ENTRIES // widest, threads * max(1, int(_BLOCK_WORK // work) // threads)))
