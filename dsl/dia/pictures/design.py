"""What a picture is to show, as it is asked for by flags, by `:plot` or by `dia.plot`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from dia.api.depths import depths_of, logarithmic
from dia.api.expression import PYTHON, Expression
from dia.check.recipes import Datum, Given, Module, Term
from dia.pictures.paths import check_picture_path
from dia.syntax.parser import source_of
from dia_runtime.arrays import Floats
from dia_runtime.errors import InputError

MOST_PANELS, MOST_STILLS = 16, 50  # snapshots on a page, and pictures in an animation
EXPRESSIONS = ("view", "color", "field")
OPTIONS = (*EXPRESSIONS, "at", "times", "log")


@attrs.frozen(eq=False)
class Design:
    """An entry of `observe` is a term, or a series that the user has worked out."""

    path: Any = None
    observe: Mapping[str, Any] = attrs.Factory(dict)
    view: Term | None = None
    color: Term | None = None
    field: Term | None = None
    at: Floats | None = None
    times: Floats | None = None
    log: frozenset[str] = frozenset()
    labels: list[str] | None = None
    title: str | None = None
    causal: bool | None = None

    @property
    def is_animated(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".gif"


def design_of(
    module: Module | None,
    path: object = None,
    observe: object = None,
    labels: object = None,
    title: str | None = None,
    causal: bool | None = None,
    **options: object,
) -> Design:
    """`options` are any of `OPTIONS`. Expressions are among the module's names."""
    if not isinstance(observe, Mapping | None):
        raise InputError(f"observe must map names to expressions or series, not be a {type(observe).__name__}")
    if isinstance(labels, str) or not isinstance(labels, Iterable | None):
        raise InputError(f"labels must be a list with a text for each token, not a {type(labels).__name__}")
    observed = {
        str(name): _term(given, module, f"observe {name}") if isinstance(given, str) else given
        for name, given in (observe or {}).items()
    }
    given = {name: value for name, value in options.items() if value is not None}
    parts: dict[str, Any] = {name: _term(given[name], module, name) for name in EXPRESSIONS if name in given}
    parts |= {name: depths_of(given[name], module, name) for name in ("at", "times") if name in given}
    design = Design(
        None if path is None else check_picture_path(path),
        observed,
        log=logarithmic(given.get("log"), ["depth", *observed]),
        labels=None if labels is None else [str(label) for label in labels],
        title=title,
        causal=causal,
        **parts,
    )
    if design.at is not None and len(design.at) > (MOST_STILLS if design.is_animated else MOST_PANELS):
        raise InputError(
            f"{len(design.at):,} snapshots are too many: the limit is {MOST_PANELS}, or {MOST_STILLS} in a .gif"
        )
    return design


def _term(given: object, module: Module | None, what: str) -> Term:
    if isinstance(given, Expression):
        return Term(source_of(given._name, f"<{what}>"), Module((Datum(given._name, given._term),)))
    if not isinstance(given, str):
        hints = ['write it in dia, as in view="x => x[:2]" or color="norm(x)"']
        raise InputError(f"{what} must be the text of an expression, not a {type(given).__name__}", hints=hints)
    return Term(source_of(given, f"<{what}>"), module)


def names_around(term: Term) -> Module:
    """What a map's picture may mention: the names of the first model that it is made from, and those of `dia.expr`."""
    terms, model = [term], None
    data: dict[str, Given | Term] = {}
    for each in terms:
        terms += [value for value in each.values.values() if isinstance(value, Term) and value not in terms]
        model = model or each.module
        if each.source.name != PYTHON:  # where the names are made up by an operator or a call
            data = {**each.values, **data}
    model = model or Module()
    return attrs.evolve(model, units=(*[Datum(name, value) for name, value in data.items()], *model.units))
