"""Patterns such as `head(9, h)`, which pick out calls of a definition, and the way to amend what those calls give."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeAlias

import attrs

from dia.check.names import suggestion
from dia.check.values import Amendment, Closure, Scope, Value
from dia.syntax import tree
from dia.syntax.parser import parse_expression
from dia_runtime.errors import InputError, Label, Source, Span

Parameters: TypeAlias = Sequence[Sequence[tree.Parameter]]


@attrs.frozen(eq=False)
class Pattern:
    """A name with its lists of arguments. A bare name has none."""

    span: Span
    name: str
    lists: tuple[tuple[tree.Argument, ...], ...]

    @staticmethod
    def of(source: Source) -> Pattern:
        whole = callee = parse_expression(source)
        lists: list[tuple[tree.Argument, ...]] = []
        while isinstance(callee, tree.Call):
            lists.insert(0, callee.arguments)
            callee = callee.callee
        if not isinstance(callee, tree.Name):
            hints = ["as in: head, head(l, h) or head(9, h)"]
            raise InputError("a pattern is a name, or a call of one", [Label(whole.span)], hints)
        return Pattern(whole.span, callee.name, tuple(lists))

    def error(self, message: str, *hints: str) -> InputError:
        return InputError(message, [Label(self.span)], hints)

    def matches_nothing(self, *hints: str) -> InputError:
        return self.error(f"the pattern {self.span.excerpt()} matches nothing", *hints)

    def arguments(self, lists: Parameters) -> dict[str, tree.Expression]:
        """What it has for each of a definition's parameters. It may leave out those with a default."""
        names = [[parameter.name.name for parameter in parameters] for parameters in lists]
        usage = "a pattern for all its calls is " + self.name + "".join(f"({', '.join(each)})" for each in names)
        if len(self.lists) > len(lists):
            raise self.error(f"{self.name} takes no {'more ' * bool(lists)}arguments in a pattern", usage)
        found: dict[str, tree.Expression] = {}
        for arguments, parameters, own in zip(self.lists, lists, names, strict=False):
            if len(arguments) > len(own):
                count = f"{len(own)} argument{'s' * (len(own) != 1)}"
                raise self.error(f"{self.name} takes {count}, not {len(arguments)}", usage)
            for argument, placed in zip(arguments, own, strict=False):
                name = argument.name.name if argument.name else placed
                if name not in own:
                    raise self.error(f"{self.name} has no parameter {name}", *suggestion(name, own), usage)
                if found.setdefault(name, argument.value) is not argument.value:
                    raise self.error(f"{self.name} is given {name} twice", usage)
            if missing := [each.name.name for each in parameters if not (each.default or each.name.name in found)]:
                raise self.error(f"{self.name} still needs {', '.join(missing)}", usage)
        return found


def free_name(argument: tree.Expression, parameter: str, known: Collection[str]) -> str | None:
    """The argument's name, if it matches anything: it is the parameter's own, or none that has a value."""
    if isinstance(argument, tree.Name) and (argument.name == parameter or argument.name not in known):
        return argument.name
    return None


def parameters_of(value: Value) -> Parameters:
    return value.lists if isinstance(value, Closure) else ()


def amended(value: Value, amendment: Amendment) -> Value:
    """A definition whose calls give what the amendment makes of them. One without parameters is its only call."""
    if not isinstance(value, Closure):
        return amendment({}, value)
    earlier = value.amendment

    def both(arguments: Scope, result: Value) -> Value:
        return amendment(arguments, earlier(arguments, result) if earlier else result)

    return attrs.evolve(value, amendment=both)
