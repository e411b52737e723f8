"""A study compiled for one set of sizes: its start, its pipeline, and its observables at each frame."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from dia.api.model import bound, overridden
from dia.api.observables import observable, terms_of
from dia.check import elaborate
from dia.check.elaborate import Elaborated
from dia.check.kinds import as_array, as_measure, cloud, is_array
from dia.check.recipes import Given, Module, Term
from dia.check.statements import Elaborator
from dia.passes.sequence import lowered, lowered_node
from dia.sweeps.study import Study
from dia.syntax.builder import plain
from dia.syntax.parser import source_of
from dia_runtime.errors import CheckError, InputError
from dia_runtime.ir import operations as ops
from dia_runtime.ir.array_forms import Array
from dia_runtime.ir.node import CONTEXT, DEPTH, SEED, Loop, Node, carrier_of
from dia_runtime.ir.pipeline import Pipeline, Settings, Stage
from dia_runtime.ir.size import known, space
from dia_runtime.ir.walk import ordered
from dia_runtime.run.batch import Watch
from dia_runtime.run.closed import array_of
from dia_runtime.run.trace import Moments, moments_in
from dia_runtime.state import all_matched


@attrs.frozen(eq=False)
class Sized:
    """It holds for all values of the axes that aren't in `baked`. `keys` has the input that each swept param is."""

    study: Study
    context: Node
    stages: tuple[Stage, ...]
    observables: Mapping[int, Mapping[str, Node]]  # by the width of the points, those that fit it
    values: Mapping[str, Given]
    keys: Mapping[int, str]
    baked: frozenset[int]

    @functools.cached_property
    def pipeline(self) -> Pipeline:
        """The stages stay as they are written, since the frames are those of a trace; only integrals are rewritten."""
        return lowered(self.stages, self.study.settings.simplify, stepwise=True)

    @functools.cached_property
    def start(self) -> Node:
        return lowered_node(self.context, self.study.settings.simplify)

    @functools.cached_property
    def watched(self) -> dict[int, tuple[Node, ...]]:
        lower = functools.partial(lowered_node, simplify=self.study.settings.simplify)
        return {width: tuple(map(lower, nodes.values())) for width, nodes in self.observables.items()}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        nodes = ChainMap(*map(dict, self.observables.values()))
        return {name: known(nodes[name].shape) for name in self.study.observables}

    @functools.cached_property
    def moments(self) -> dict[Stage, Moments]:
        """Of each ode. Without times, only the fractions hold for all runs."""
        odes = {stage: stage.loop for stage in self.stages if stage.loop and is_ode(stage)}
        if self.study.times is None:
            return moments_in(dict.fromkeys(odes, (0.0, 1.0)), None)
        ranges = {stage: self.ends(loop) for stage, loop in odes.items()}
        moments = moments_in(ranges, self.study.times)
        last = [stage for stage in self.stages if stage in odes or self._count(stage)][-1]
        if last in odes and moments[last].fractions[-1:] != [1]:  # the result is a frame too
            moments[last] = Moments([*moments[last].depths, ranges[last][1]], [*moments[last].fractions, 1.0])
        return moments

    @property
    def clock_nodes(self) -> list[Node]:
        """What decides the frames' times."""
        return [*_ends_of_odes(self.stages), *[stage.pace for stage in self.stages if stage.pace]]

    @functools.cached_property
    def counts(self) -> tuple[int, ...]:
        """How many steps each stage has."""
        return tuple(map(self._count, self.stages))

    def _count(self, stage: Stage) -> int:
        if stage.loop is None:
            return 1
        if is_ode(stage):
            return len(self.moments[stage].fractions)
        start, stop = self.ends(stage.loop)
        return max(0, round(stop) - round(start))

    def ends(self, loop: Loop) -> tuple[float, float]:
        how = self.values, np.float64, Settings("numpy"), ()
        return float(array_of(loop.start, *how)), float(array_of(loop.stop, *how))

    @functools.cached_property
    def steps(self) -> Array:
        return steps_up_to(sum(self.counts), self.study)

    @functools.cached_property
    def stops(self) -> list[Array]:
        """For each stage, the counts of its own steps that a frame follows."""
        ends = np.cumsum([0, *self.counts])
        parts = np.split(self.steps, np.searchsorted(self.steps, ends[:-1], side="right"))[1:]
        return [part - before for part, before in zip(parts, ends, strict=False)]

    @functools.cached_property
    def watches(self) -> list[tuple[Watch, list[str], slice]]:
        """What to observe at each stage, with the observables' names and the slice of the kept frames that it fills."""
        places: list[tuple[int, Node, list[float] | None]] = [(0, self.context, None)] if self.steps[0] == 0 else []
        for index, (stage, stops) in enumerate(zip(self.stages, self.stops, strict=True)):
            inside = np.array(self.moments[stage].fractions)[stops - 1] if is_ode(stage) else stops
            if len(stops):
                places.append((index, stage.result, inside.tolist()) if stage.loop else (index + 1, stage.result, None))
        watches, frames = [], slice(0)
        for done, table, iterations in places:
            width, frames = width_of(table), slice(frames.stop, frames.stop + len(iterations or [0]))
            watches.append((Watch(done, self.watched[width], iterations), list(self.observables[width]), frames))
        return watches

    def fits(self, name: str) -> Array:
        """For each frame, whether the observable has a meaning there."""
        widths = [width_of(table) for table in (self.context, *[stage.result for stage in self.stages])]
        frames = [int(self.steps[0] == 0), *map(len, self.stops)]
        return np.repeat([name in self.observables[width] for width in widths], frames)

    @property
    def roots(self) -> list[Node]:
        observables = [node for nodes in self.observables.values() for node in nodes.values()]
        clock = self.clock_nodes if self.reads_depth else []
        return [self.context, *[stage.result for stage in self.stages], *observables, *clock]

    @property
    def is_noisy(self) -> bool:
        return any(SEED in stage.result.free for stage in self.stages)

    @property
    def reads_depth(self) -> bool:
        return any(DEPTH in node.free for nodes in self.observables.values() for node in nodes.values())

    def axes_read_by(self, roots: Iterable[Node]) -> set[int]:
        read = _params_in(roots)
        return {axis for axis, key in self.keys.items() if key in read}


def _params_in(roots: Iterable[Node]) -> set[str]:
    return {node.attribute for node in ordered(roots) if node.op is ops.PARAM}


def is_ode(stage: Stage) -> bool:
    return stage.loop is not None and stage.result.op is ops.ODE


def _ends_of_odes(stages: Iterable[Stage]) -> list[Node]:
    return [end for stage in stages if stage.loop and is_ode(stage) for end in (stage.loop.start, stage.loop.stop)]


def width_of(table: Node) -> int:
    return known(table.shape)[0]


def steps_before(last: int, study: Study) -> range:
    """The steps before the last one at which a frame is kept."""
    return range(-(-(study.from_step or 0) // study.every) * study.every, last, study.every)


def steps_up_to(last: int, study: Study) -> Array:
    return np.append(np.fromiter(steps_before(last, study), int), last)


def sized_at(study: Study, point: Mapping[int, int]) -> Sized:
    """`point` has an index for some axes; the others are at their first value."""
    chosen = [(axis, axis.values[point.get(index, 0)]) for index, axis in enumerate(study.axes)]
    values = {axis.name: value for axis, value in chosen if axis.kind in ("param", "dim")}
    module = bound(study.module, values)
    if module.inferred or any(axis.values.ndim > 1 for axis in study.axes):  # the shapes may now give other dims
        module = elaborate.checked(module, since=len(module.units))
    if isinstance(study.context, str):
        context = Term(source_of(study.context, "<context>"), module)
    else:
        context = Term(source_of("context", "<context>"), None, {"context": study.context})
    if study.context != "context" and "context" in study.names_read[0]:
        module = overridden(module, "context", context if isinstance(study.context, str) else study.context)
    map = Term(source_of(study.map if isinstance(study.map, str) else study.map[point.get(0, 0)], "<map>"), module)
    terms = terms_of(module, study.observables, "observable")

    elaborator, table, elaborated, observables = elaborate.with_sizes(
        lambda elaborator: _elaborated(elaborator, module, map, context, terms)
    )
    roots = [table, *[stage.result for stage in elaborated.stages]]
    roots += [node for nodes in observables.values() for node in nodes.values()]
    roots += [stage.pace for stage in elaborated.stages if stage.pace]
    elaborate.check_complete(elaborator, roots)
    try:
        elaborate.check_memories(elaborator.inputs, elaborator.values, roots)
    except InputError as error:  # a sweep has no state to carry one
        hints = ["give it with --memory NAME=FILE, or in Python with bind(NAME=points)"]
        raise InputError(error.message, error._labels, hints) from None
    _check_shapes(terms, observables)

    # Two files may each have a param of one name, so an input is known by its array.
    declarations, key_of = module.declarations(), {id(value): key for key, value in elaborator.values.items()}
    keys = {
        index: key_of[id(module.values[declarations[plain(axis.name)][0], plain(axis.name)])]
        for index, axis in enumerate(study.axes)
        if axis.kind == "param"
    }
    # Which times fall in an ode, and how far along it, depends on its ends.
    fixed = elaborator.size_keys | _params_in(() if study.times is None else _ends_of_odes(elaborated.stages))
    baked = frozenset(k for k, axis in enumerate(study.axes) if axis.kind in ("dim", "map") or keys.get(k) in fixed)
    first, read = (elaborate.measures_read(elaborator.inputs, elaborator.values, part) for part in ([table], roots))
    given = {**elaborator.values, **all_matched(first | read)}
    return Sized(study, table, elaborated.stages, observables, given, keys, baked)


def _elaborated(
    elaborator: Elaborator, module: Module, map: Term, context: Term, terms: Mapping[str, Term]
) -> tuple[Elaborator, Node, Elaborated, dict[int, dict[str, Node]]]:
    elaborator.shares_inputs = True  # a swept param is one input, in the model and in a context that overrides its own
    elaborator.module(module)
    start = elaborator.term(context)
    if is_array(start.value):
        table = cloud(as_array(elaborator, start, "the context", 1, 2)).rows.read()
    else:
        table = as_measure(elaborator, start, "the context").settled().read()
    value, width = elaborate.map_of(elaborator, map), elaborator.solver.resolve(table.shape[0])
    try:
        elaborated = elaborate.elaborated(elaborator, value, width, map.expression.span)
    except CheckError as error:
        raise elaborate.on_input(elaborator, value, width, error) if isinstance(width, int) else error from None
    widths = [width, *[elaborator.solver.resolve(stage.result.shape[0]) for stage in elaborated.stages]]
    elaborator.carriers[CONTEXT] = carrier_of(table)
    return elaborator, table, elaborated, _observables(elaborator, terms, widths)


def _observables(elaborator: Elaborator, terms: Mapping[str, Term], widths: list[Any]) -> dict[int, dict[str, Node]]:
    """Each must fit some width, as `mean(μ)[2]` does once the map has added a third coordinate."""
    observables: dict[int, dict[str, Node]] = {width: {} for width in widths}
    for name, term in terms.items():
        misfits = []
        for width, nodes in observables.items():
            try:
                with elaborator.tentatively():
                    nodes[name] = observable(elaborator, term, width, DEPTH)[0]
            except CheckError as error:
                misfits.append(error)
        if len(misfits) == len(observables):
            raise misfits[-1]
    return observables


def _check_shapes(names: Iterable[str], observables: Mapping[int, Mapping[str, Node]]) -> None:
    for name in names:
        shapes = list(dict.fromkeys(nodes[name].shape for nodes in observables.values() if name in nodes))
        if len(shapes) > 1:
            raise InputError(
                f"the observable {name} is in {space(shapes[0])} at the start, and in {space(shapes[1])} later",
                hints=["it needs one shape at all frames: take a norm, or some entries"],
            )
