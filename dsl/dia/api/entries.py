"""What front ends say about names and expressions: their types, comments and source."""

from __future__ import annotations

import attrs

from dia.api.model import Model, names_of
from dia.check import elaborate
from dia.check.builtins import BUILTINS
from dia.check.kinds import heading, is_claim
from dia.check.recipes import Term, prelude
from dia.check.signatures import printed
from dia.check.statements import Elaborator
from dia.check.values import Builtin, Closure, MapValue, MeasureValue, Value
from dia.syntax import tree
from dia.syntax.parser import source_of
from dia_runtime.errors import Span
from dia_runtime.ir.node import Node


@attrs.frozen
class Entry:
    """`keyword` is dim, param, memory, let or map; or `data` or `built-in`, which have no source.

    `type` is the printed type or, for a function, its signature. `is_map` is false until a map has its arguments.
    """

    name: str
    keyword: str
    type: str
    is_map: bool
    comment: str = ""
    span: Span | None = None


def entries(model: Model) -> list[Entry]:
    """The model's own and imported names."""
    with elaborate.checking():
        elaborator = Elaborator()
        scope = elaborator.module(model._module)
        return [entry_in(elaborator, name, statement, scope[name]) for name, statement in names_of(model).items()]


def library_names() -> list[str]:
    return [*prelude(), *BUILTINS]


def entry(model: Model, name: str) -> Entry | None:
    """A name of the model or of the prelude, or a built-in."""
    names = names_of(model)
    if name not in names and name not in library_names():
        return None
    with elaborate.checking():
        elaborator = Elaborator()
        value = elaborator.term(Term(source_of(name, "<name>"), model._module)).value
        if name not in names and name in BUILTINS:
            meaning = value.meaning if isinstance(value, Builtin) else ""
            return Entry(name, "built-in", _type(elaborator, value), False, meaning)
        return entry_in(elaborator, name, names[name] if name in names else prelude()[name], value)


def type_of(term: Term) -> str:
    """The type of any expression, which isn't run."""
    with elaborate.checking():
        elaborator = Elaborator()
        operand = elaborator.term(term)
        elaborator.site = operand.span
        return _type(elaborator, operand.value)


def entry_in(elaborator: Elaborator, name: str, statement: tree.Statement | None, value: Value) -> Entry:
    elaborator.steps = 0
    type, is_map = _type(elaborator, value), isinstance(value, MapValue)
    if statement is None:
        return Entry(name, "data", type, is_map)
    keyword = statement.keyword if isinstance(statement, tree.Definition) else statement.__class__.__name__.lower()
    return Entry(name, keyword, type, is_map, comment_above(statement.span), statement.span)


def _type(elaborator: Elaborator, value: Value) -> str:
    match value:
        case MapValue():
            return printed(elaborator, elaborator.signature(value, elaborator.solver.fresh("d")))
        case MeasureValue():
            return f"P({elaborator.space(value.rows.read())})"
        case Builtin():
            return heading(value)
        case Closure():
            lists = [", ".join(map(parameter_text, parameters)) for parameters in value.lists]
            result = f" : {value.type.span.excerpt()}" if value.type else ""
            return value.name + "".join(f"({text})" for text in lists) + result if value.name else f"{lists[0]} => …"
        case Node() if not is_claim(value):
            return elaborator.space(value)
    return "truth value"


def parameter_text(parameter: tree.Parameter) -> str:
    type = f": {parameter.type.span.excerpt()}" if parameter.type else ""
    return parameter.name.name + type + (f" = {parameter.default.span.excerpt()}" if parameter.default else "")


def comment_above(span: Span) -> str:
    text, lines = span.source.text, list[str]()
    end = text.rfind("\n", 0, span.start)
    while end > 0 and (line := text[text.rfind("\n", 0, end) + 1 : end].strip()).startswith("#"):
        lines.append(line.lstrip("#").strip())
        end = text.rfind("\n", 0, end)
    return "\n".join(reversed(lines))


def declaration_text(entry: Entry) -> str:
    """The name with its type, or a function's signature."""
    return (
        entry.type if entry.type.startswith(f"{entry.name}(") and entry.name != "P" else f"{entry.name} : {entry.type}"
    )
