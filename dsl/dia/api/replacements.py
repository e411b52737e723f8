"""From the arguments of `model.replace` to a module that has the replacement."""

from __future__ import annotations

from collections.abc import Mapping

import attrs
import numpy as np

from dia.api.arguments import expect
from dia.api.records import Record
from dia.api.values import given, normalised
from dia.check import elaborate
from dia.check.definitions import Names, definitions
from dia.check.matching import check_matches, lack_in
from dia.check.names import suggestion, used_by
from dia.check.patterns import Pattern
from dia.check.recipes import Datum, Declaration, Given, Module, Replacement, Term, prelude
from dia.syntax import tree
from dia.syntax.parser import source_of
from dia_runtime.arrays import Floats, distinct_array
from dia_runtime.errors import InputError
from dia_runtime.ir.size import space
from dia_runtime.state import Measure


def replaced(module: Module, pattern: str, expression: str, at: object, values: Mapping[str, object]) -> Module:
    """Arrays, numbers and records become params, measures become memories, and maps are just names."""
    expect(pattern, str, "the pattern", "text")
    expect(expression, str, "the expression", "text")
    values, places = normalised(values), _positions(at)
    records = {name: value for name, value in values.items() if isinstance(value, Record)}
    inputs = {name: records[name]._rows() if name in records else given(value, name) for name, value in values.items()}
    positions = {name: tuple(record.positions.tolist()) for name, record in records.items()}
    for name in records if places else ():
        if lacking := lack_in(positions[name], places or ()):
            raise InputError(f"at has a position that the record {name} lacks: {lacking}")
    # The comments make the source tell one replacement from another, as the fingerprint of a sweep needs.
    lines = [f"# replace {pattern!r} by {expression!r} at {places}", *[f"# {x} has {positions[x]}" for x in records]]
    lines += [_declaration(name, value) for name, value in inputs.items() if not isinstance(value, Term)]
    sources = (
        source_of("\n".join(lines), "<replace>"),
        source_of(pattern, "<pattern>"),
        source_of(expression, "<expression>"),
    )
    unit = Replacement.of(*sources, places, frozenset(values), positions)
    _check_names(unit, module)
    data = [Datum(name, value) for name, value in inputs.items() if isinstance(value, Term)]
    added: dict[Declaration, Given] = {
        (unit, name): value for name, value in inputs.items() if not isinstance(value, Term)
    }
    module = elaborate.checked(
        attrs.evolve(module, units=(*module.units, *data, unit), values={**module.values, **added})
    )
    check_matches(module, unit)
    return module


def _positions(at: object) -> tuple[float, ...] | None:
    if at is None:
        return None
    if np.asarray(at, object).size and all(isinstance(x, bool | np.bool_) for x in np.asarray(at, object).flat):
        raise InputError("at must list positions, not truth values", hints=["numpy.flatnonzero(mask) lists them"])
    places = np.atleast_1d(distinct_array(sorted(at) if isinstance(at, set | frozenset) else at, "at"))
    if places.ndim != 1 or not places.size:
        raise InputError(f"at must list one position or more, not be an array of shape {places.shape}")
    return tuple(np.unique(places).tolist())


def _declaration(name: str, value: Given) -> str:
    if isinstance(value, Measure):
        return f"memory {name} : P({space(value.points.shape[1:])})"
    return f"param {name} : {space(value.shape)}"


def _check_names(unit: Replacement, module: Module) -> None:
    scope = definitions(module)[1]
    _check_defined(unit.pattern, scope)
    earlier = {name for each in module.units if isinstance(each, Replacement) for name in each.own}
    for name in sorted(unit.own):
        if name in scope and name not in earlier:
            hints = [
                "call the value something else",
                *[f"model.bind({name}=…) sets the model's"] * scope[name].is_declared,
            ]
            raise InputError(f"the model has its own {name}", hints=hints)
        if name not in unit.reads:
            raise InputError(
                f"{name} is given, but neither the pattern nor the expression uses it",
                hints=suggestion(name, unit.reads),
            )


def _check_defined(pattern: Pattern, scope: Names) -> None:
    name = pattern.name
    if name in scope and isinstance(scope[name].origin, tree.Definition):
        return
    if name in scope and scope[name].is_declared:
        raise pattern.error(f"{name} is set from outside, and is no definition", f"model.bind({name}=…) changes it")
    if name in prelude():
        raise pattern.matches_nothing(f"{name} is the prelude's: only the model's own definitions can be replaced")
    known = [each for each, definition in scope.items() if isinstance(definition.origin, tree.Definition)]
    raise pattern.matches_nothing(
        *suggestion(name, known) or [f"the model defines {', '.join(known[-20:]) or 'nothing'}"]
    )


def record_for(unit: object, name: str, record: Record) -> Floats:
    """The value of a param that is bound to another record."""
    if not isinstance(unit, Replacement) or name not in unit.records:
        raise InputError(f"{name} must be a number or an array, not a record", hints=["its .output is an array"])
    if not np.array_equal(record.positions, unit.records[name]):
        hints = ["give it to replace, in the model as it was before"]
        raise InputError(f"the record of {record.label} has other positions than the one that {name} was", hints=hints)
    return record._rows()


def check_bound(module: Module, names: Mapping[str, object]) -> None:
    """A pattern may match nothing, now that these names have other values."""
    for unit in module.units:
        if isinstance(unit, Replacement):
            arguments = [argument.value for arguments in unit.pattern.lists for argument in arguments]
            if not used_by(arguments).keys().isdisjoint(names):
                check_matches(module, unit)
