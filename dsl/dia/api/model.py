"""`Model`: a checked file, with the values that were set from outside."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np

from dia.api.arguments import expect, within_memory
from dia.api.evaluation import evaluated, term_of
from dia.api.expression import Expression
from dia.api.map import Map
from dia.api.records import Record
from dia.api.replacements import check_bound, record_for, replaced
from dia.api.values import Unshared, given, normalised
from dia.check import elaborate
from dia.check.builtins import BUILTINS
from dia.check.definitions import Definition, definitions, reached, rivals
from dia.check.names import suggestion, uses
from dia.check.recipes import Datum, Given, Module, Term, file_of, names_in, prelude
from dia.check.statements import Elaborator
from dia.laws.verdict import Verdict
from dia.syntax import tree
from dia.syntax.builder import plain
from dia.syntax.parser import read_source, source_of
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError, Label, Source
from dia_runtime.ir.array_forms import is_whole
from dia_runtime.ir.node import Node
from dia_runtime.state import Measure, as_measure


class Model:
    """The definitions of a file. `dia.load` and `dia.loads` make one."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._maps: dict[str, Expression] = {}  # kept, since a map keeps what it has compiled

    def __getitem__(self, name: str) -> Any:
        """A `Map`, a callable for a definition with parameters, a `Measure`, an array or a float."""
        if not isinstance(name, str):
            expect(name, str, "a name", "text")
        name = plain(name)
        if name in self._maps:
            return self._maps[name]
        if name not in self and name not in BUILTINS and name not in prelude():
            raise InputError(f"the model has no {name}", hints=suggestion(name, names_of(self)))
        value = self._given(name)
        if value is None:
            value = evaluated(Term(source_of(name, "<name>"), self._module))
        if isinstance(value, np.ndarray):
            value.flags.writeable = False  # or an edit would seem to change the model
        return self._maps.setdefault(name, value) if isinstance(value, Expression) else value

    def _given(self, name: str) -> Floats | None:
        """The array that was set for a param, in its own precision."""
        definition = definitions(self._module)[1].get(name)
        value = self._module.values.get(definition.key) if definition and definition.file else None
        return value.view() if isinstance(value, np.ndarray) and value.ndim else None

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and plain(name) in names_of(self)

    def keys(self) -> list[str]:
        """The model's names, imported ones too, in order of definition."""
        return list(names_of(self))

    __iter__ = None  # or Python would iterate by model[0], model[1], …

    @property
    def main(self) -> Map:
        if not isinstance(self._maps.get("main"), Map):
            if "main" not in self:
                raise InputError("the model has no map main", hints=["write: map main = …"])
            self._maps["main"] = map_in(self, "main")
        main = self._maps["main"]
        assert isinstance(main, Map)
        return main

    def eval(self, text: str, /, **values: object) -> Any:
        """The value of an expression among the model's names, and any further ones given as keywords."""
        expect(text, str, "the expression", "text")
        term = term_of(text, self._module, values)
        _check_further(term, self._module)
        return evaluated(term)

    def check(self) -> list[Verdict]:
        """A verdict for each `assert`, in order."""
        from dia.laws.judge import verdicts

        with within_memory():
            return verdicts(self._module)

    def bind(self, /, **values: object) -> Self:
        """A new model, with these dims, params and memories set."""
        module = elaborate.checked(bound(self._module, values))
        check_bound(module, normalised(values))
        return self._with(module)

    def replace(self, pattern: str, expression: str, /, at: object = None, **values: object) -> Self:
        """A new model, in which the matching calls are the expression; with `at`, only at those positions.

        In the expression, the call means the original. The values become params.
        """
        return self._with(replaced(self._module, pattern, expression, at, values))

    def _with(self, module: Module) -> Self:
        other = copy.copy(self)
        Model.__init__(other, module)
        return other

    def __reduce__(self) -> tuple[object, ...]:
        return Model, (self._module,)

    def __repr__(self) -> str:
        names = list(names_of(self))
        return f"<Model with {', '.join(names[:12]) or 'no names'}{', …' * (len(names) > 12)}>"


def _check_further(term: Term, module: Module) -> None:
    """Refuses a keyword that would seem to change the model: the model's own definitions never see one."""
    if not term.values:
        return
    scope = definitions(module)[1]
    read = reached(scope[name] for name in uses(term.expression) if name in scope and name not in term.values)
    for name in term.values:
        if name in scope and (scope[name].is_declared or scope[name] in read):
            how = f"model.bind({name}=…).eval(…) sets it"
            hints = [how if scope[name].is_declared else f"declare it with param or memory, and then {how}"]
            raise InputError(f"the model has its own {name}, which a keyword of eval doesn't change", hints=hints)


def load(path: str | os.PathLike[str], /, **values: object) -> Model:
    """The model in a `.dia` file. The keywords set its dims, params and memories."""
    expect(path, str | os.PathLike, "the path", "text or a path")
    return model_of(read_source(Path(path)), Path(path), values)


def loads(text: str, /, **values: object) -> Model:
    """The model in a text. Its imports are relative to the working directory."""
    expect(text, str, "the source", "text")
    return model_of(source_of(text, "<text>"), None, values)


def model_of(source: Source, path: Path | None, values: Mapping[str, object]) -> Model:
    return Model(elaborate.checked(bound(Module((file_of(source, path),)), values)))


def bound(module: Module, values: Mapping[str, object]) -> Module:
    """The module with more values set, and not yet checked."""
    declarations, added = module.declarations(), dict(module.values)
    counts = Counter(name.name for _, statement in module.statements() for name in names_in(statement))
    for name, value in normalised(values).items():
        if name not in declarations:
            known = ", ".join(list(declarations)[:20]) or "none"
            hints = suggestion(name, declarations) or [f"those that can be set are: {known}"]
            if name in names_of(Model(module)):
                hints = [f"{name} is a definition: to set it from outside, declare it with param"]
            raise InputError(f"the model has no dim, param or memory {name}", hints=hints)
        file, statement = declarations[name]
        if counts[name] > 1 and (others := rivals(module, name)):
            raise _ambiguous(name, statement, others[0])
        value = record_for(file, name, value) if isinstance(value, Record) else value
        added[file, name] = for_declaration(name, value, statement)
    return attrs.evolve(module, values=added)


def _ambiguous(name: str, statement: tree.Statement, other: Definition) -> InputError:
    assert not isinstance(other.origin, Datum)
    labels = [Label(each.span) for part in (other.origin, statement) for each in names_in(part) if each.name == name]
    hints = [f"rename one; or, if they are one value, declare {name} in a file that both import"]
    return InputError(f"{name} is declared twice, and a value would reach only one of the two", labels, hints)


def overridden(module: Module, name: str, value: Given | Term) -> Module:
    """The module in which `context` or `query` is that value, wherever it is read."""
    own = definitions(module)[1].get(name)
    if own is None:
        return attrs.evolve(module, units=(*module.units, Datum(name, value)))
    # Points serve as a measure, and the reverse, but the definitions that read them were written for one of the two.
    wanted = _rank(Term(source_of(name, "<name>"), module))
    if isinstance(value, Term) and wanted is None and _rank(value) is not None:
        value = Term(source_of(f"cloud({name})", value.source.name), None, {name: value})
    elif isinstance(value, np.ndarray) and wanted is None:
        value = Measure(np.atleast_2d(value))
    elif isinstance(value, Measure) and wanted is not None and _is_bare(value):
        value = value.points[:, 0] if wanted == value.points.shape[1] == 1 else value.points
    if own.file is None:
        units = [Datum(name, value) if unit is own.origin else unit for unit in module.units]
        return attrs.evolve(module, units=tuple(units))
    return attrs.evolve(module, replaced={**module.replaced, own.key: value})


def _rank(term: Term) -> int | None:
    """That of an array. A measure has none."""
    with elaborate.checking():
        value = Elaborator().term(term).value
    return len(value.shape) if isinstance(value, Node) else None


def _is_bare(measure: Measure) -> bool:
    return not np.ptp(measure.weights) and np.array_equal(measure.positions, np.arange(len(measure.points)))


def for_declaration(name: str, value: object, statement: tree.Statement) -> Given:
    if isinstance(statement, tree.Memory):
        return as_measure(value.array if isinstance(value, Unshared) else value)
    array = given(value, name)
    if isinstance(array, Term | Measure):
        raise InputError(f"{name} must be a number or an array, not a {type(value).__name__}")
    if isinstance(statement, tree.Dim) and (array.shape or not is_whole(np, array) or array < 0.5):
        raise InputError(
            f"the dim {name} must be a whole number, at least 1, not {'an array' if array.shape else array}"
        )
    return array


def map_in(model: Model, text: str, name: str = "<expression>") -> Map:
    """An expression that must be a map; a function of one parameter will do."""
    term = term_of(text, model._module, {}, name)
    return Map(term, text if text.isidentifier() else "f", None, elaborate.type_of(term))


def names_of(model: Model) -> dict[str, tree.Statement | None]:
    """The model's names, imported ones too, in order of definition; a name for data has no statement."""
    names: dict[str, tree.Statement | None] = {}
    for unit in model._module.units:
        if isinstance(unit, Datum):
            names[unit.name] = None
            continue
        statements = [statement for _, statement in Module((unit,)).statements()] + list(unit.statements)
        names.update({name.name: statement for statement in statements for name in names_in(statement)})
    return names


def extended(model: Model, source: Source, path: Path | None = None) -> Model:
    """The model with further statements, which may shadow its names without changing what used them."""
    units = model._module.units
    return Model(
        elaborate.checked(attrs.evolve(model._module, units=(*units, file_of(source, path))), since=len(units))
    )


def with_datum(model: Model, name: str, value: object) -> Model:
    """The model with a name for a value from Python."""
    ((name, value),) = normalised({name: value}).items()
    return Model(attrs.evolve(model._module, units=(*model._module.units, Datum(name, given(value, name)))))
