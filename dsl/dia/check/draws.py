"""Draws without a seed. All of them take seed 0, so a program may make only one, and not where it would be repeated."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

import attrs

from dia.check.checker import Checker
from dia.check.definitions import definitions, reached
from dia.check.recipes import Datum, Module, names_in
from dia.check.trail import Branch, Draw, Owner, Repeated
from dia.check.values import Operand, is_map
from dia.syntax import tree
from dia_runtime.errors import CheckError, Label, Span

NAMES = ("randn", "gaussian", "uniform", "sphere")


def note(checker: Checker, name: str, span: Span) -> None:
    draw = Draw(name, span, checker.trail)
    if around := [step for step in checker.trail if isinstance(step, Repeated)]:
        raise _repeated(checker, draw, around[-1])
    checker.draws.append(draw)


def refuse_kicks(checker: Checker, terms: Sequence[Operand]) -> None:
    """`f + randn(d)` is a map with a draw in it, as `x => f(x) + randn(d)` is."""
    if checker.draws and any(is_map(value) for value, _ in terms):
        for draw in checker.draws:
            if any(not is_map(value) and draw.span.lies_in(span) for value, span in terms):
                raise _repeated(checker, draw, Repeated.MAP)


def _repeated(checker: Checker, draw: Draw, where: Repeated) -> CheckError:
    hints = [f"for the same numbers each time, write {_seeded(draw, 0)}"]
    if where is Repeated.LOOP:
        hints.append(f"for new ones at each step, give the loop's variable as the seed: {_seeded(draw, 'i')}")
    else:
        hints.append("for numbers that are new for each token and at each step, write noise(m, …) in the map's formula")
    return checker.two_readings(f"{draw.name} needs a seed in {where}: it would draw once for all", draw.span, hints)


def _seeded(draw: Draw, seed: object) -> str:
    text = draw.span.excerpt()
    start = text[:-1].rstrip(", ") if text.startswith(draw.name) and text.endswith(")") else f"{draw.name}(…"
    return f"{start}, seed={seed})"


def with_set(module: Module, name: str, draw: Draw) -> Module:
    """The module, knowing that the value just set for that name came from this draw."""
    file, statement = module.declarations()[name]
    owner = next(each for each in names_in(statement) if each.name == name)
    made = module.values[file, name], attrs.evolve(draw, trail=(owner,))
    return attrs.evolve(module, drawn=(*module.drawn, made))


def set_in(module: Module) -> list[Draw]:
    """Those behind the values that the module has from outside."""
    return [draw for value, draw in module.drawn if any(value is given for given in module.values.values())]


def read_by(module: Module, names: Iterable[str] | None = None) -> set[Owner]:
    """The definitions of these names, or of all, and those that they read. One that is replaced doesn't count.

    Among all, neither does one that was entered again, as when a cell is run twice: only a term may read both.
    """
    scope, outside = definitions(module)[1], module.values.keys() | module.replaced.keys()
    found = reached(
        (scope[name] for name in (scope if names is None else names) if name in scope),
        lambda definition: () if definition.file and definition.key in outside else definition.reads.values(),
    )
    return {
        name
        for definition in found
        if not isinstance(definition.origin, Datum) and definition.key not in module.replaced
        if names is not None or scope[definition.name].unit == definition.unit
        for name in names_in(definition.origin)
        if name.name == definition.name
    }


def equal_among(draws: Iterable[Draw], owners: Collection[Owner]) -> Iterator[CheckError]:
    """Of the draws that these owners make, no two may both happen: an error for each that follows another."""
    earlier: list[Draw] = []
    for draw in dict.fromkeys(draws):
        if draw.trail[0] in owners:
            yield from islice(filter(None, (_clash(first, draw) for first in earlier)), 1)
            earlier.append(draw)


def _clash(first: Draw, second: Draw) -> CheckError | None:
    a, b = next(((a, b) for a, b in zip(first.trail, second.trail, strict=False) if a != b), (None, None))
    if isinstance(a, Branch) and isinstance(b, Branch) and a.span == b.span:
        return None
    places = [first.span, second.span]
    own = f"give each its own seed: {_seeded(first, 1)} and {_seeded(second, 2)}"
    if first.span == second.span:  # one text, reached twice: show where the trails part
        places = [step if isinstance(step, Span) else getattr(step, "span", first.span) for step in (a, b)]
        own = f"let the definition take the seed as a parameter, and give each call its own: {_seeded(first, 'k')}"
        if isinstance(a, tree.Name) and isinstance(b, tree.Name) and first.trail[1:] == second.trail[1:]:
            own = f"declare them apart: param {a.name} = {_seeded(first, 1)}  param {b.name} = {_seeded(first, 2)}"
    return CheckError(
        "two draws without a seed would share their numbers",
        [Label(places[1]), Label(places[0], "is the first")],
        [f"for independent draws, {own}", "for the same numbers on purpose, write seed=0"],
    )
