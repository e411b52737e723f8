"""What is said of a name: its comment, its type and its sizes, as lines of dia."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from dia.api.entries import comment_above, declaration_text, entry_in, parameter_text
from dia.check import elaborate
from dia.check.builtins import BUILTINS
from dia.check.names import sizes_in, used_by
from dia.check.uncalled import check_alone
from dia.check.values import UNKNOWN, Builtin, Closure, Unchecked, Value
from dia.editor.analysis import Analysis
from dia.editor.references import Reference, Symbol, references
from dia.syntax import tree
from dia_runtime.errors import DiaError
from dia_runtime.ir.node import Kind, Node, number_of

_MOST_TYPES = 4


def hover(analysis: Analysis, reference: Reference) -> str:
    symbol = reference.symbol
    if symbol is None or (symbol.place is None and symbol.kind != "built-in"):
        return ""
    notes = [f"# {line}".rstrip() for line in comment_of(symbol).splitlines()]
    typed = _typed(analysis, symbol)
    if symbol.is_library and symbol.origin:  # the prelude's formulas say what its names mean
        formula = symbol.origin.span.text
        return "\n".join([*notes, *[typed] * (not formula.startswith(typed)), formula])
    if isinstance(symbol.origin, tree.Param | tree.Memory) and symbol.origin.default:
        typed += f" = {symbol.origin.default.span.excerpt()}"
    return "\n".join([*notes, typed, *_sizes(analysis, symbol)])


def comment_of(symbol: Symbol) -> str:
    """The lines above its statement, and the comment at the end of it."""
    if symbol.kind == "built-in":
        return getattr(BUILTINS[symbol.name], "meaning", "")
    if not isinstance(symbol.origin, tree.Statement):
        return ""
    span = symbol.origin.span
    after = span.source.text[span.end : span.end + 1000].partition("\n")[0].strip()
    return "\n".join(filter(None, [comment_above(span), after.lstrip("# ") * after.startswith("#")]))


def heading(symbol: Symbol) -> str:
    """The name with what is written beside it, which needs no checking."""
    if symbol.kind == "built-in" and isinstance(function := BUILTINS[symbol.name], Builtin):
        return function.signature
    lists = "".join(
        f"({', '.join(map(parameter_text, each))})" for each in (symbol.binding.lists if symbol.binding else ())
    )
    type = written_type(symbol)
    return symbol.name + lists + (f" : {type.span.excerpt()}" if type else "")


def written_type(symbol: Symbol) -> tree.Type | None:
    if isinstance(symbol.origin, tree.Param | tree.Memory):
        return symbol.origin.type
    return symbol.binding.type if symbol.binding else None


def _typed(analysis: Analysis, symbol: Symbol) -> str:
    keyword = f"{symbol.kind} " * (symbol.kind in ("dim", "param", "memory", "let", "map"))
    with elaborate.checking():
        values = list(_values(analysis, symbol))
        if symbol.kind == "dim":
            return keyword + _with_number(symbol.name, values)
        title, function = symbol.name, values[0] if values and not symbol.is_library else None
        if isinstance(function, Closure) and function.name == title and not function.type:
            title, values = heading(symbol), _results(analysis, function)
        types = list(dict.fromkeys(_types(analysis, title, values)))
    if not types:
        return keyword + heading(symbol)
    if symbol.kind == "let" and title == symbol.name and (number := _number(values)) is not None:
        return f"{keyword}{types[0]} = {number:.12g}"
    others = [type.removeprefix(f"{title} : ") for type in types[1:]]
    others[_MOST_TYPES - 1 :] = ["…"] * (len(types) > _MOST_TYPES)
    return keyword + types[0] + f"  # in other uses: {', '.join(others)}" * bool(others)


def _results(analysis: Analysis, function: Closure) -> list[Value]:
    """What it gives for any arguments, if they have types, or else in its calls."""
    survey = analysis.survey
    survey.steps = 0
    with suppress(Unchecked, DiaError), survey.tentatively():
        if not isinstance(result := check_alone(survey, function), Closure):
            return [result]
    return list(survey.returned.get(function.body, {}).values())


def _values(analysis: Analysis, symbol: Symbol) -> Iterator[Value]:
    """A local name has one for each statement that led to it."""
    survey = analysis.survey
    if symbol.is_library:
        yield survey.from_library(symbol.name) or UNKNOWN
    elif symbol.place in survey.defined:
        yield survey.defined[symbol.place]
    elif symbol.place and (statement := analysis.statement_at(symbol.place.span.start)):
        uses = [each.name for each in references(analysis, statement) if each.symbol == symbol]
        yield from {by: value for use in uses for by, value in survey.read.get(use, {}).items()}.values()


def _types(analysis: Analysis, name: str, values: Iterable[Value]) -> Iterator[str]:
    for value in values:
        with suppress(Unchecked, DiaError), analysis.survey.tentatively(keep=False):
            if value is not UNKNOWN:
                yield declaration_text(entry_in(analysis.survey, name, None, value))


def _number(values: list[Value]) -> float | None:
    value = values[0] if values else None
    return number_of(value) if isinstance(value, Node) and value.kind is Kind.ARRAY else None


def _with_number(name: str, values: list[Value]) -> str:
    number = _number(values)
    return name if number is None else f"{name} = {number:.0f}"


def _sizes(analysis: Analysis, symbol: Symbol) -> list[str]:
    """The dims in its annotations, with their values."""
    if not isinstance(symbol.origin, tree.Statement):
        return []
    lists, own = symbol.binding.lists if symbol.binding else (), written_type(symbol)
    types = [*[parameter.type for parameters in lists for parameter in parameters], own]
    names, dims = analysis.names_read(symbol.origin), []
    for name in used_by(size for type in types for size in sizes_in(type)):
        if name in names and isinstance(origin := names[name].origin, tree.Dim):
            dims += [
                _with_number(name, [analysis.survey.defined[dim]]) for dim, _ in origin.entries if dim.name == name
            ]
    known = ", ".join(dim for dim in dims if "=" in dim)
    return [f"# {f'{own.span.excerpt()}, ' if own and not lists else ''}where {known}"] * bool(known)
