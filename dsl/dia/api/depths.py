"""What `--times`, `--at` and `--log` are given, for a run and for a sweep."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from dia.api.evaluation import evaluated, term_of
from dia.check.names import suggestion
from dia.check.recipes import Module
from dia.syntax.builder import plain
from dia_runtime.arrays import Floats, real_array
from dia_runtime.errors import InputError, ParseError


def depths_of(given: object, module: Module | None, what: str) -> Floats:
    """Numbers, or the text of an expression among the module's names. A list needs no brackets: `0, 1, T`."""
    if isinstance(given, str):
        try:
            term = term_of(given, module, {}, f"<{what}>")
        except ParseError as error:
            try:
                term = term_of(f"[{given}]", module, {}, f"<{what}>")
            except ParseError:
                hints = ["write them as 0, 0.5, 1 or as linspace(0, 1, 3)"]
                raise ParseError(error.message, error._labels, hints) from None
        given = evaluated(term)
        if not isinstance(given, float | np.ndarray):
            raise InputError(f"{what} must be numbers, and {term.expression.span.excerpt()} is not")
    depths = np.atleast_1d(real_array(given, what)).astype(np.float64)
    if depths.ndim != 1 or not depths.size:
        raise InputError(f"{what} must be a list of numbers, not an array of shape {depths.shape}")
    return depths


def logarithmic(given: object, choices: Collection[str]) -> frozenset[str]:
    """A name or several, each of which must be one of the choices."""
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    spelt = {plain(choice): choice for choice in choices}
    for name in names if given is not None else ():
        if not isinstance(name, str):
            raise InputError(f"log must be a name or a list of names, not a {type(name).__name__}")
        if plain(name.strip()) not in spelt:
            hints = suggestion(name, choices) or [f"choose among {', '.join(choices)}"]
            raise InputError(f"there is no {name} to put on a logarithmic scale", hints=hints)
    return frozenset(spelt[plain(name.strip())] for name in names if isinstance(name, str))
