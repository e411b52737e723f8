"""Writes a failure as lines of dia that show it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dia.check.definitions import uses_for
from dia.check.recipes import Term, names_in
from dia.check.statements import unique
from dia.check.values import Equality
from dia.laws.claims import Claim, one_line
from dia.laws.comparisons import Outcome, Result
from dia.laws.samples import CONTEXT, POSITION, QUERY, Cloud
from dia.laws.trials import Failure, unwrapped
from dia.laws.verdict import Counterexample
from dia.syntax import tree
from dia_runtime.arrays import Floats
from dia_runtime.errors import RunError, Span
from dia_runtime.ir.walk import ordered
from dia_runtime.state import Measure, State

_SHOWN_ENTRIES = 12


def counterexample(claim: Claim, failure: Failure) -> Counterexample:
    inputs, sample, comparison = failure.round.instance.elaborator.inputs, failure.sample, failure.comparison
    drawn = {inputs[key].span: (inputs[key].name, value) for key, value in sample.items() if key in inputs}
    if not isinstance(claim.home, Term):  # a declaration may have further names
        drawn = {span: entry for span, entry in drawn.items() if entry[0] in claim.names}
    values: dict[str, Any] = {key[2]: size for key, size in failure.round.instance.dims.items()}
    lines = list(_definitions(claim, values, drawn))
    values |= {name: _public(value) for name, value in drawn.values()}
    state, results, sides = None, comparison.results(sample) if comparison else [], list(claim.sides)
    claimed = unwrapped(failure.round.instance.claim)[0]
    if not isinstance(claimed, Equality) and isinstance(claim.expression, tree.Operation):
        results = results[::-1] if ">" in claim.expression.operators[0] else results  # a > b was checked as b < a

    if comparison and comparison.arguments:
        taken = {name.name for _, statement in claim.needed for name in names_in(statement)}
        context, query, position = (sample[key] for key in (CONTEXT, QUERY, POSITION))
        placed = any(node is comparison.arguments.position for node in ordered(comparison.written))
        memories = {name: value for name, value in values.items() if isinstance(value, Measure)}
        if comparison.arguments.table.shape == comparison.arguments.query.shape:  # a state has one space
            state = State(_public(context), query, position if placed else None, memories)
        for k, side in enumerate(sides):
            if not side.isidentifier() or side == unique("μ", taken):
                sides[k] = unique(("left", "right")[k], {*taken, *claim.sides})
                lines.append(f"map {sides[k]} = {side}")
        lines.append(f"let {unique('μ', taken)} = {_literal(context)}")
        call = f"({', '.join([unique('μ', taken), _literal(query), *[_literal(position)] * placed])})"
        sides = [side + call for side in sides] or [f"# the {side} side at {call}" for side in ("left", "right")]

    if sides and results:
        width = min(max(map(len, sides)), 60)
        lines += [f"{side:{width}}  # {shown}" for side, shown in zip(sides, _shown(results, failure), strict=True)]
    else:
        comment = f"  # {' against '.join(_shown(results, failure))}" if results else ""
        lines.append(f"assert {claim.spelt(claim.expression)}{comment}")
    if failure.outcome is Outcome.UNKNOWN and results and not any(isinstance(it, RunError) for it in results):
        lines.append("# rounding could account for the whole difference")
    left, right = [None if isinstance(result, RunError) else _public(result) for result in results] or (None, None)
    return Counterexample(state, values, left, right, "\n".join(lines))


def _definitions(claim: Claim, dims: dict[str, int], drawn: dict[Span, tuple[str, Floats | Cloud]]) -> Iterator[str]:
    """What was drawn, and again each definition that reads it, since a REPL leaves earlier ones as they were."""
    if isinstance(claim.home, Term):
        yield from (f"dim {name} = {size}" for name, size in dims.items())
        yield from (f"let {name} = {_literal(value)}" for name, value in drawn.values())
        return
    changed, given = set[str](), claim.home[0].values
    for file, statement in claim.needed:
        is_stale = not changed.isdisjoint(uses_for(statement))
        for name in names_in(statement):
            default = dict(statement.entries)[name] if isinstance(statement, tree.Dim) else None
            default = statement.default if isinstance(statement, tree.Param | tree.Memory) else default
            if name.name not in claim.names:
                continue
            if name.span in drawn:
                yield f"let {name.name} = {_literal(drawn[name.span][1])}"
            elif isinstance(statement, tree.Dim) and default is None and name.name in dims:
                yield f"dim {name.name} = {dims[name.name]}"
            elif not (is_stale or name.name in changed) or (file, name.name) in given:
                continue
            elif isinstance(statement, tree.Definition):
                yield one_line(statement.span)
            elif default is not None:
                yield f"let {name.name} = {one_line(default.span)}"
            changed.add(name.name)


def _public(value: Any) -> Any:
    if isinstance(value, Cloud):
        return value.measure()
    return float(value) if isinstance(value, np.ndarray) and not value.shape else value


def _literal(value: Floats | Cloud, digits: int | None = None) -> str:
    if isinstance(value, Cloud):
        clauses = {"weights=": value.weights, "positions=": value.positions}
        given = {"": value.points, **{name: part for name, part in clauses.items() if part is not None}}
        return f"cloud({', '.join(name + _literal(part, digits) for name, part in given.items())})"
    if value.size > _SHOWN_ENTRIES and np.isin(value.flat[0], (0, 1)) and (value == value.flat[0]).all():
        return f"{'ones' if value.flat[0] else 'zeros'}({', '.join(map(str, value.shape))})"
    if value.shape:
        return f"[{', '.join(_literal(np.asarray(entry), digits) for entry in value)}]"
    number = float(value) + 0.0
    return repr(number).removesuffix(".0") if digits is None else f"{number:.{digits}g}"


def _shown(results: list[Result], failure: Failure) -> list[str]:
    """With as many digits as it takes to see the difference."""
    heading, (left, right) = "", results
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray) and max(left.size, right.size) > _SHOWN_ENTRIES:
        left, right = np.broadcast_arrays(left, right)
        assert failure.comparison is not None
        place = failure.comparison.worst_entry(failure.sample)
        heading, results = f"entry {list(place)} is ", [np.asarray(left[place]), np.asarray(right[place])]
    for digits in (6, 9, 12, 17):
        texts = [heading + _value(result, digits) for result in results]
        if len(set(texts)) == len(texts):
            return texts
    return [heading + _value(result, 6) for result in results]


def _value(result: Result, digits: int) -> str:
    if isinstance(result, RunError):
        return f"has no value: {result.message}"
    array = result.points if isinstance(result, Measure) else result
    if array.size > _SHOWN_ENTRIES:
        kind = f"{len(array):,} points" if isinstance(result, Measure) else f"{array.size:,} entries"
        return f"{kind}, from {_literal(array.reshape(-1)[:3], digits)[:-1]}, …]"
    if isinstance(result, Measure):
        is_even = (result.weights == result.weights[0]).all()
        return _literal(Cloud(array, None if is_even else result.weights), digits)
    return _literal(array, digits)
