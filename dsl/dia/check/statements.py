"""Evaluates statements, files and modules, and terms among their names."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import attrs

from dia.check import draws, replacing
from dia.check.addresses import Address
from dia.check.builtins import BUILTINS
from dia.check.checker import Input
from dia.check.expressions import Expressions
from dia.check.functions import conformed, defined, shape_of, width_of, with_call
from dia.check.kinds import as_array, as_map, as_measure, is_claim
from dia.check.limits import MAX_STEPS, STEPS_PER_CHARACTER
from dia.check.names import SPELLINGS, Uses, bare_sizes, sizes_in, suggestion, used_by, uses
from dia.check.noise import FOR_THE_PRELUDE
from dia.check.recipes import Datum, File, Given, Module, Replacement, Term, names_in, prelude
from dia.check.statics import as_size, check_fits
from dia.check.trail import Drawing, Owner
from dia.check.uncalled import check_alone
from dia.check.values import MeasureValue, Operand, Rows, Scope, Value
from dia.check.watching import watched
from dia.syntax import tree
from dia_runtime.errors import CheckError, DiaError, InputError, Label, Source, Span
from dia_runtime.ir import build
from dia_runtime.ir import operations as ops
from dia_runtime.ir.node import CONTEXT, Kind, Node, make
from dia_runtime.ir.size import Polynomial, Shape, Size, space
from dia_runtime.state import Measure

DimKey: TypeAlias = tuple[Module, File, str]


@attrs.define
class Place:
    """A file being evaluated: the names that it sees, and those that it defined itself."""

    module: Module
    file: File
    scope: dict[str, Value]
    own: set[str] = attrs.field(factory=set)
    twins: set[str] = attrs.field(factory=set)

    def given(self, name: tree.Name) -> Given | None:
        """The value set from outside. A name that is defined twice gets none, since it may suit only one of the two."""
        return None if name.name in self.twins else self.module.values.get((self.file, name.name))


class Elaborator(Expressions):
    """One pass. An `inferring` one lets dims without a value be solved, and is run only to learn their values."""

    def __init__(
        self,
        sizes: Mapping[DimKey, int] | None = None,
        memory_widths: Mapping[str, int] | None = None,
        inferring: bool = False,
    ) -> None:
        super().__init__()
        self.sizes, self.memory_widths, self.inferring = sizes or {}, memory_widths or {}, inferring
        self.unset_dims: dict[DimKey, Polynomial] = {}
        self.claims: list[tuple[tree.Assert, Value]] = []
        self.checked: set[File] = set()  # these are checked whole: each definition by itself, and the asserts
        self.forgiving = False  # goes on past a statement that fails
        self.shares_inputs = False  # between modules that have the same array under the same name
        self._done: dict[object, dict[str, Value]] = {}
        self._changes: dict[Module, replacing.Changes] = {}
        self._keys: dict[DimKey, str] = {}  # all versions of a module share their inputs
        self._terms: dict[Term, Operand] = {}
        self._evaluated: dict[Term, None] = {}
        self._library: dict[str, Value] = dict(BUILTINS)

    def solved_dims(self) -> dict[DimKey, int]:
        sizes = {key: self.solver.resolve(symbol) for key, symbol in self.unset_dims.items()}
        return {key: size for key, size in sizes.items() if isinstance(size, int)}

    def term(self, term: Term) -> Operand:
        if term not in self._terms:
            scope = {} if term.module is None else self.module(term.module)
            span = term.expression.span
            if term.values:
                scope = {**scope, **{name: self._given(name, value, span) for name, value in term.values.items()}}
            self._terms[term] = self.term_among(term, scope)
        return self._terms[term]

    def term_among(self, term: Term, scope: Scope) -> Operand:
        """The term with these names in place of its own."""
        self._begin(term.source, term.expression)
        self._evaluated[term] = None
        return self.operand(term.expression, self._resolved(uses(term.expression), scope))

    def module(self, module: Module) -> dict[str, Value]:
        if module not in self._done:
            if any(isinstance(unit, Replacement) and (unit.at or unit.records) for unit in module.units):
                self.address = self.address or Address()  # which tells a real use from one that is only tried
            self._done[module] = replacing.scope_of(self, module, partial(self._version, module), self._resolved)
        return self._done[module]

    def _version(self, module: Module, changes: replacing.Changes, is_last: bool) -> replacing.Scopes:
        """The module with some of its replacements made. Only the last version is checked whole."""
        for file, _ in module.statements():
            self._done.pop((module, file), None)
        self._changes[module], checked, claims = changes, self.checked, len(self.claims)
        self.checked, scope, scopes = checked if is_last else set(), dict[str, Value](), replacing.Scopes()
        for unit in module.units:
            self.unit(module, unit, scope)
            if isinstance(unit, Replacement):
                scopes[unit] = dict(scope)
        self.checked, self.claims = checked, self.claims if is_last else self.claims[:claims]
        return {**scopes, None: scope}

    def unit(self, module: Module, unit: File | Datum, scope: dict[str, Value]) -> None:
        """Adds the unit's names to the scope."""
        if isinstance(unit, Datum):
            scope[unit.name] = self._given(unit.name, unit.value, Span(Source(unit.name, unit.name), 0, len(unit.name)))
        else:
            self._file(Place(module, unit, scope))

    def check_draws(self, module: Module | None = None) -> None:
        for error in self.draw_errors(module):
            raise error

    def draw_errors(self, module: Module | None) -> Iterator[CheckError]:
        """For two draws without a seed in the module, or among the terms so far and the definitions they read."""
        modules = dict.fromkeys(filter(None, [module, *[term.module for term in self._evaluated]]))
        made = self.draws + [draw for each in modules for draw in draws.set_in(each)]
        if len(made) < 2:
            return
        owners: set[Owner] = set() if module is None else draws.read_by(module)
        for term in self._evaluated:
            owners.add(term.expression)
            if term.module is not None:
                owners |= draws.read_by(term.module, uses(term.expression).keys() - term.values.keys())
        yield from draws.equal_among(made, owners)
        for statement in dict.fromkeys(draw.trail[0] for draw in made):  # no assert meets another
            if isinstance(statement, tree.Assert) and module is not None:
                yield from draws.equal_among(made, {statement, *draws.read_by(module, uses(statement.claim))})

    def _begin(self, source: Source, owner: Owner | None) -> None:
        self.source, self.site, self.steps, self.trail = source, None, 0, (owner,)
        self.budget = max(self.budget, MAX_STEPS + STEPS_PER_CHARACTER * len(source.text))

    def _file(self, place: Place) -> None:
        self._find_twins(place)
        for statement in place.file.statements:
            if isinstance(statement, tree.Import):
                self._import(place, statement)
            elif self.forgiving:
                with suppress(DiaError):
                    self._statement(place, statement)
            else:
                self._statement(place, statement)

    def _find_twins(self, place: Place) -> None:
        first: dict[str, tree.Name] = {}
        for statement in place.file.statements:
            for name in [] if isinstance(statement, tree.Broken) else names_in(statement):
                if first.setdefault(name.name, name) is not name:
                    place.twins.add(name.name)
                    labels = Label(name.span), Label(first[name.name].span, "is the first")
                    self._twin(name, CheckError(f"{name.name} is defined twice", labels))

    def _twin(self, name: tree.Name, error: CheckError) -> None:
        if not self.forgiving:
            raise error

    def _import(self, place: Place, statement: tree.Import) -> None:
        file = place.file.imports[statement.path]
        if (place.module, file) not in self._done:
            imported = Place(place.module, file, {})
            self._file(imported)
            self._done[place.module, file] = imported.scope
        place.scope.update(
            {name: value for name, value in self._done[place.module, file].items() if name not in place.own}
        )

    def _statement(self, place: Place, statement: tree.Statement) -> None:
        if isinstance(statement, tree.Broken):
            raise statement.error
        self._begin(place.file.source, statement if isinstance(statement, tree.Assert) else names_in(statement)[0])
        checked = place.file in self.checked
        match statement:
            case tree.Dim():
                for name, default in statement.entries:
                    self._define(place, name, build.size(self._dim(place, name, default)))
            case tree.Param():
                values = [self._param(place, name, statement) for name in statement.names]
                for name, value in zip(statement.names, values, strict=True):
                    self._define(place, name, value)
            case tree.Memory():
                self._define(place, statement.name, self._memory(place, statement))
            case tree.Definition():
                name, meaning = statement.binding.name, self._definition(place, statement, checked)
                for change in self._changes.get(place.module, {}).get((place.file, name.name), ()):
                    meaning = change(meaning)
                self._define(place, name, watched(self, name, meaning))
            case tree.Assert() if checked:
                claim = self.operand(statement.claim, self._resolved(uses(statement.claim), place.scope, place))
                if not is_claim(claim.value):
                    raise self.error("an assert needs a comparison", self.label(claim), hints=["as in: assert f == g"])
                self.claims.append((statement, claim.value))

    def _define(self, place: Place, name: tree.Name, value: Value) -> None:
        replaced = place.module.replaced.get((place.file, name.name))
        place.scope[name.name] = value if replaced is None else self._given(name.name, replaced, name.span)
        place.own.add(name.name)

    def _definition(self, place: Place, statement: tree.Definition, checked: bool) -> Value:
        binding = statement.binding
        scope = self._resolved(uses(binding), place.scope, place)
        self.site = binding.body.span
        try:
            value = defined(self, binding, statement.keyword, scope)
            if statement.keyword == "map" and not binding.lists:
                value = as_map(self, Operand(value, binding.body.span), binding.name.name)
            if checked:
                with self.along((None,)), self.drawing_as(Drawing(build.token(CONTEXT), None)):
                    check_alone(self, value)
        except CheckError as error:
            span = statement.span
            here = any(
                label.span.source is span.source and span.start <= label.span.start < span.end
                for label in error._labels
            )
            raise error if here else with_call(error, binding.body.span) from None
        except RecursionError:
            raise too_deep(Label(binding.name.span)) from None
        return value

    def _resolved(self, used: Uses, scope: Scope, place: Place | None = None) -> dict[str, Value]:
        """The values of the names. One that nothing defines is an error, unless it may be a generic size."""
        resolved = {}
        for name, (use, generic) in used.items():
            value = scope.get(name) or self.from_library(name)
            if value is not None:
                resolved[name] = value
            elif not generic:
                raise self._unknown(use, scope, place)
        return resolved

    def from_library(self, name: str) -> Value | None:
        if name not in self._library and name in prelude():
            definition = prelude()[name]
            site, self.site = self.site, None
            scope = self._resolved(uses(definition.binding), FOR_THE_PRELUDE)
            value = defined(self, definition.binding, definition.keyword, scope)
            self._library[name], self.site = watched(self, definition.binding.name, value), site
        return self._library.get(name)

    def _unknown(self, use: tree.Name, scope: Scope, place: Place | None) -> CheckError:
        statements = () if place is None else place.file.statements
        for statement in statements:
            for name in names_in(statement):
                if name.name == use.name and statement.span.start <= use.span.start < statement.span.end:
                    hints = ["a definition can't be recursive: f^k and stack(…) repeat a map"]
                    return self.error(f"{use.name} is used in its own definition", use.span, hints=hints)
                if name.name == use.name:
                    later = Label(name.span, "is defined here")
                    return self.error(f"{use.name} is used before it is defined", use.span, later)
        around = next((statement.span for statement in statements if statement.span.end > use.span.start), use.span)
        words = "".join(c if c.isidentifier() or c.isdigit() else " " for c in around.text[:2000]).split()
        local = [word for word in words if word != use.name and word.isidentifier() and len(word) > 2]
        hints = suggestion(use.name, [*local, *BUILTINS, *prelude(), *scope])
        if use.name in SPELLINGS and (len(use.name) > 1 or _is_beside_power(use)):
            hints = [SPELLINGS[use.name]]
        if use.name in ("μ", "mu") and {"μ", "mu"} <= set(words):
            hints = ["μ and mu are two names: keep to one"]
        elif use.name in ("μ", "mu", "x"):
            hints = ["a map names its context and its query: map f(μ, x) = …, or (μ, x) => …"]
        return self.error(f"{use.name} is not defined", use.span, hints=hints)

    def _dim(self, place: Place, name: tree.Name, default: tree.Expression | None) -> Size:
        scope = self._resolved(used_by([default]), place.scope, place)
        given = place.given(name)
        if given is not None:
            assert not isinstance(given, Measure)
            return round(float(given))
        if default is not None:
            return as_size(self, self.operand(default, scope), f"the dim {name.name}")
        return self._unset_dim(place, name.name)

    def _unset_dim(self, place: Place, name: str) -> Size:
        key = (place.module, place.file, name)
        known = place.module.inferred.get(key[1:]) or self.sizes.get(key)
        if known is None and key not in self.unset_dims:
            self.unset_dims[key] = self.solver.fresh(name, flexible=self.inferring)
        return known or self.unset_dims[key]

    def _declared(self, place: Place, type: tree.Type | None, default: tree.Expression | None) -> Scope:
        """The scope of a declaration. A generic size in it acts as a dim that only the declarations share."""
        generic = {name.name: (name, True) for name in bare_sizes([type])}
        scope = self._resolved({**used_by([*sizes_in(type), default]), **generic}, place.scope, place)
        return {**{name: build.size(self._unset_dim(place, name)) for name in generic if name not in scope}, **scope}

    def _param(self, place: Place, name: tree.Name, statement: tree.Param) -> Node:
        type, given = statement.type, place.given(name)
        scope, default = self._declared(place, type, statement.default), None
        if type is not None and not isinstance(type, tree.Space):
            hints = ["for a measure, write: memory source : P(R^d)"] * isinstance(type, tree.MeasureType)
            raise self.error("a param is a number or an array", type.span, hints=hints)
        if statement.default is not None and (given is None or type is None):
            with self.along((name if given is None else None,)):
                operand = self.operand(statement.default, scope)
            default = as_array(self, operand, f"the default of {name.name}")
            shape = default.shape
            if type is not None:
                conformed(self, operand, type, scope, name.name)
        elif type is None:
            raise self.error(
                f"the param {name.name} needs a type or a default", name.span, hints=[f"as in: param {name.name} : R"]
            )
        if type is not None:
            shape = shape_of(self, type, scope)
            check_fits(self, shape, type.span)
        if given is not None:
            assert not isinstance(given, Measure)
            self._check_given(name, given.shape, shape, "{}")
        key = self._declared_key(place, name, given)
        args = () if given is not None or default is None else (default,)
        node = make(ops.PARAM, args, tuple(map(self.solver.resolve, shape)), key)
        self.inputs[key] = Input("param", name.name, name.span, node)
        return node

    def _memory(self, place: Place, statement: tree.Memory) -> MeasureValue:
        name, type = statement.name, statement.type
        if not isinstance(type, tree.MeasureType):
            raise self.error("a memory is a measure", type.span, hints=[f"as in: memory {name.name} : P(R^d)"])
        scope, given = self._declared(place, type, statement.default), place.given(name)
        width, earlier = width_of(self, type.space, scope), self.inputs.get(name.name)
        # Memories that only the state can give are one memory if they have one name, whichever model declares them.
        shared = earlier is not None and earlier.keyword == "memory" and len(earlier.node.args) == 1
        shared = shared and name.name not in self.values and given is None and statement.default is None
        key, default = name.name if shared else self._declared_key(place, name, given), None
        if isinstance(given, Measure):
            self._check_given(name, given.points.shape[1:], (width,), "P({})")
        if key in self.memory_widths:
            self._check_given(name, (self.memory_widths[key],), (width,), "P({})")
        elif given is None and statement.default is not None:
            operand = self.operand(statement.default, scope)
            conformed(self, operand, type, scope, name.name)
            default = as_measure(self, operand, name.name).settled()
        return self._measure("memory", name.name, name.span, width, key, default)

    def _measure(
        self, keyword: str, name: str, span: Span, width: Size, key: str, default: Rows | None
    ) -> MeasureValue:
        carrier = make(ops.MEMORY, () if default is None else (default.carrier,), attribute=key, kind=Kind.CARRIER)
        args = (carrier,) if default is None else (carrier, default.read())
        table = make(ops.POINTS, args, (self.solver.resolve(width),), key, Kind.TABLE)
        self.inputs[key] = Input(keyword, name, span, table)
        return MeasureValue(Rows.of(table))

    def _check_given(self, name: tree.Name, actual: tuple[int, ...], shape: Shape, form: str) -> None:
        if not self.solver.unify_shapes(shape, actual):
            wanted, found = form.format(space(tuple(map(self.solver.resolve, shape)))), form.format(space(actual))
            message = f"{name.name} must be in {wanted}, but the value given is in {found}"
            raise InputError(message, [Label(name.span, "is declared here")])

    def _given(self, name: str, value: Given | Term, span: Span) -> Value:
        if isinstance(value, Term):
            return self.term(value).value
        key = self._key(name, value)
        if isinstance(value, Measure):
            return self._measure("", name, span, value.points.shape[1], key, None)
        self.inputs[key] = Input("", name, span, make(ops.PARAM, (), value.shape, key))
        return self.inputs[key].node

    def _declared_key(self, place: Place, name: tree.Name, value: Given | None) -> str:
        declaration = place.module, place.file, name.name
        return self._keys.get(declaration) or self._keys.setdefault(declaration, self._key(name.name, value))

    def _key(self, name: str, value: Given | None) -> str:
        if self.shares_inputs and value is not None:
            for key, input in self.inputs.items():
                if input.name == name and self.values.get(key) is value:
                    return key
        key = unique(name, self.inputs)
        if value is not None:
            self.values[key] = value
        return key


def too_deep(*labels: Label) -> CheckError:
    hints = ["f^k and stack(…) repeat a map without nesting it"]
    return CheckError("calls nest too deeply: the limit is a few thousand levels", labels, hints)


def unique(name: str, taken: Collection[str]) -> str:
    """The name, or the name with a number."""
    key, number = name, 1
    while key in taken:
        number = number + 1 if number < 100 else max(number + 1, len(taken))  # no long search
        key = f"{name}_{number}"
    return key


def _is_beside_power(use: tree.Name) -> bool:
    """Whether it stands as in `A^T` or `e^x`. Elsewhere one letter is a name of the user's own."""
    text, span = use.span.source.text, use.span
    return text.endswith("^", 0, span.start) if use.name == "T" else text.startswith("^", span.end)
