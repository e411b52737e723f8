"""Whether a replacement meets anything: a call that its pattern matches, and the positions that it names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from dia.check import elaborate
from dia.check.addresses import Address
from dia.check.checker import Use
from dia.check.recipes import Given, Module, Replacement
from dia.check.statements import Elaborator
from dia.check.values import MapValue
from dia.syntax import tree
from dia_runtime.arrays import Floats
from dia_runtime.errors import CheckError, InputError, Label
from dia_runtime.ir import build
from dia_runtime.ir.node import CONTEXT, Node
from dia_runtime.ir.static import static_value
from dia_runtime.state import Measure

_MOST_STEPS = 10_000  # that are tried; a pattern is taken to match in a longer loop


def check_matches(module: Module, replacement: Replacement) -> None:
    """Refuses a pattern whose numbers no map of the model ever calls the definition with."""
    with elaborate.checking():
        elaborator = Elaborator()
        elaborator.address = Address()
        scope = elaborator.module(module)
        maps = [value for value in (scope.get("main"), *reversed(scope.values())) if isinstance(value, MapValue)]
        for map in [None, *dict.fromkeys(maps)]:
            try:
                if map is not None:
                    elaborate.elaborated(elaborator, map, elaborator.solver.fresh("d"), map.span)
            except CheckError:  # it can't run by itself, but others may apply it
                continue
            uses = [use for use in elaborator.uses if use.replacement is replacement]
            if any(_may_match(use, elaborator.values) for use in uses):
                return
            elaborator.uses.clear()
    name, how = replacement.pattern.name, "to a token " * (replacement.at is not None)
    raise replacement.pattern.matches_nothing(f"no map of the model applies {name} {how}with those arguments")


def _may_match(use: Use, values: Mapping[str, Given]) -> bool:
    steps = islice(_at_each_step(use.matches, use.address.ranges, values), _MOST_STEPS + 1)
    return any(k == _MOST_STEPS or static_value(matches, values) != 0 for k, matches in enumerate(steps))


def _at_each_step(node: Node, ranges: Sequence[Sequence[Node]], values: Mapping[str, Given]) -> Iterator[Node]:
    """The node for each value of the loops' variables, as far as their ends are known."""
    if not ranges:
        yield node
        return
    (step, *ends), *inner = ranges
    start, stop = (static_value(end, values) for end in ends)
    is_read = any(step in part.free for part in (node, *[end for each in inner for end in each[1:]]))
    if not is_read or start is None or stop is None or not np.isfinite(stop - start):
        yield from _at_each_step(node, inner, values)
        return
    for number in range(round(float(start)), round(float(stop))):
        now = {step: build.constant(number)}
        rest = [[build.substitute(part, now) for part in each] for each in inner]
        yield from _at_each_step(build.substitute(node, now), rest, values)


def check_positions(uses: Iterable[Use], context: Floats, given: Mapping[str, Given], is_whole: bool) -> None:
    """A run must have the positions after `at`; and without those, a record must have all of the run's."""
    met: dict[Replacement, dict[Node, Floats]] = defaultdict(dict)
    for use in uses:
        if use.carrier is CONTEXT:
            met[use.replacement][CONTEXT] = context
        elif use.carrier is not None and isinstance(memory := given.get(use.carrier.attribute), Measure):
            met[use.replacement][use.carrier] = memory.positions
    for replacement, carriers in met.items():
        positions, place = np.concatenate(list(carriers.values())), [Label(replacement.pattern.span)]
        if replacement.at is not None:
            if (is_whole or CONTEXT not in carriers) and (lacking := lack_in(positions, replacement.at)):
                raise InputError(f"this is replaced at a position that the run lacks: {lacking}", place)
        elif not any(isinstance(node, tree.If) for node in tree.nodes(replacement.expression)):
            for name, recorded in replacement.records.items():
                if lacking := lack_in(recorded, positions):
                    hints = ["to replace only some positions, give at=[…]"]
                    raise InputError(f"the run has a position that the record {name} lacks: {lacking}", place, hints)


def lack_in(positions: Sequence[float] | Floats, wanted: Sequence[float] | Floats) -> str | None:
    """Says which of the wanted positions isn't there, if one isn't."""
    missing = np.setdiff1d(wanted, positions)
    if not missing.size:
        return None
    return f"{missing[0]:.12g} is none of its positions, which go from {min(positions):.12g} to {max(positions):.12g}"
