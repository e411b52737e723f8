"""What each name in a text stands for, and where that is defined."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import attrs

from dia.check.builtins import BUILTINS
from dia.check.definitions import Names
from dia.check.names import bare_sizes
from dia.check.recipes import names_in, prelude
from dia.editor.analysis import Analysis
from dia.syntax import grammar, tree
from dia.syntax.builder import plain
from dia_runtime.errors import Span


@attrs.frozen
class Symbol:
    """`kind` is a statement's keyword; or local, parameter, size or built-in; or nothing, for text that doesn't parse.

    `place` is the name where it is defined, and `origin` the statement or the inner `let` around that.
    """

    name: str
    kind: str
    place: tree.Name | None = None
    origin: tree.Statement | tree.Let | None = None

    @property
    def binding(self) -> tree.Binding | None:
        return self.origin.binding if isinstance(self.origin, tree.Definition | tree.Let) else None

    @property
    def is_library(self) -> bool:
        return self.kind == "built-in" or prelude().get(self.name, self) is self.origin


Locals = Mapping[str, Symbol]


class Reference(NamedTuple):
    """A name, what it stands for, and the local names that could have stood there."""

    name: tree.Name
    symbol: Symbol | None
    around: Locals


def defined_by(statement: tree.Statement, name: str) -> Symbol:
    keywords = {tree.Dim: "dim", tree.Param: "param", tree.Memory: "memory"}
    kind = statement.keyword if isinstance(statement, tree.Definition) else keywords.get(type(statement), "")
    return Symbol(name, kind, next(each for each in names_in(statement) if each.name == name), statement)


def symbol_among(names: Names, name: str) -> Symbol | None:
    """A name of the file, of the prelude, or a built-in."""
    origin = names[name].origin if name in names else prelude().get(name)
    if isinstance(origin, tree.Statement):
        return defined_by(origin, name)
    return Symbol(name, "built-in") if name in BUILTINS else None


def reference_at(analysis: Analysis, offset: int) -> Reference | None:
    """The name that the offset is in, or at the end of."""
    statement = analysis.statement_at(offset)
    found = references(analysis, statement) if statement else ()
    return next((each for each in found if each.name.span.start <= offset <= each.name.span.end), None)


def references(analysis: Analysis, statement: tree.Statement) -> Iterator[Reference]:
    names = analysis.names_read(statement)
    if isinstance(statement, tree.Broken):
        for match in grammar.scanner().finditer(analysis.source.text, statement.span.start, statement.span.end):
            if match.lastgroup == "NAME":
                word = tree.Name(Span(analysis.source, *match.span()), plain(match[0][:1000]))
                yield Reference(word, symbol_among(names, word.name), {})
        return
    bound = {
        name: Symbol(name.name, defined_by(statement, name.name).kind, name, statement) for name in names_in(statement)
    }
    waiting: list[tuple[object, Locals]] = [(statement, {})]
    while waiting:
        node, around = waiting.pop()
        if isinstance(node, tree.Name):
            yield Reference(node, bound.get(node) or around.get(node.name) or symbol_among(names, node.name), around)
        elif isinstance(node, tuple):
            waiting += [(part, around) for part in node]
        elif not isinstance(node, Span | str | bool | tree.Number | None):
            waiting += _parts(node, around, bound, names)


def _parts(node: object, around: Locals, bound: dict[tree.Name, Symbol], names: Names) -> list[tuple[object, Locals]]:
    """Each with the local names that it sees. The names that the node binds are added to `bound`."""

    def binding(scope: Locals, kind: str, *places: tree.Name | None, origin: tree.Let | None = None) -> Locals:
        new = {place: Symbol(place.name, kind, place, origin) for place in places if place}
        bound.update(new)
        return {**scope, **{place.name: symbol for place, symbol in new.items()}}

    def with_sizes(scope: Locals, types: list[tree.Type | None]) -> Locals:
        for size in bare_sizes(types):
            if size.name not in scope and symbol_among(names, size.name) is None:
                scope = binding(scope, "size", size)
        return scope

    match node:
        case tree.Binding():
            parameters = [parameter for parameters in node.lists for parameter in parameters]
            inner = binding(around, "parameter", *[each.name for each in parameters])
            inner = with_sizes(inner, [*[each.type for each in parameters], node.type])
            parts: list[tuple[object, Locals]] = [((node.name, node.type, node.body), inner)]
            for k, parameter in enumerate(parameters):  # a default sees only the parameters before it
                later = {each.name.name for each in parameters[k:]}
                seen = {**around, **{name: symbol for name, symbol in inner.items() if name not in later}}
                parts += [((parameter.name, parameter.type), inner), (parameter.default, seen)]
            return parts
        case tree.Param() | tree.Memory():
            around = with_sizes(around, [node.type])
        case tree.Let():
            return [(node.binding, around), (node.body, binding(around, "local", node.binding.name, origin=node))]
        case tree.Lambda():
            around = binding(around, "parameter", *node.parameters)
        case tree.Argument(name=tree.Name() as name):
            bound[name] = Symbol(name.name, "parameter")
        case tree.Comprehension(loop=tree.OverRange() as loop):
            return [((node.callee, loop, node.argument), around), (node.body, binding(around, "local", loop.variable))]
        case tree.Comprehension(loop=tree.OverMeasure() as loop):
            parts, inner = [((node.callee, loop.top, loop.otherwise, node.argument), around)], around
            for binder in loop.binders:
                parts.append((binder, inner))
                inner = binding(inner, "local", binder.point, binder.position)
            return [*parts, ((node.body, loop.condition, loop.key, loop.weight, loop.score), inner)]
    return [(attrs.astuple(node, recurse=False), around)]  # type: ignore[arg-type]


def definition_at(analysis: Analysis, offset: int) -> Span | None:
    """Where a name is defined or, on an import, the start of that file."""
    statement, reference = analysis.statement_at(offset), reference_at(analysis, offset)
    if isinstance(statement, tree.Import) and offset <= statement.span.end:
        return Span(analysis.file.imports[statement.path].source, 0, 0)
    place = reference.symbol.place if reference and reference.symbol else None
    return place.span if place else None
