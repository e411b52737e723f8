"""How the checker came to an expression. The same text means two draws when it is reached by two trails."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple, TypeAlias

import attrs

from dia.syntax import tree
from dia_runtime.errors import Span
from dia_runtime.ir.node import Node


class Repeated(StrEnum):
    """What runs its body many times."""

    MAP = "a map"
    LOOP = "a loop"
    INTEGRAL = "an integral"


@attrs.frozen
class Branch:
    """One side of the `if` at `span`. `at_run` says that only the run knows whether it is taken."""

    span: Span
    side: int
    at_run: bool


Owner: TypeAlias = tree.Expression | tree.Assert
"""The name that is being defined, an assert, or the whole expression of a term."""

Trail: TypeAlias = tuple[Owner | Span | Branch | Repeated | None, ...]
"""An owner, or None where the value is thrown away; then each call, branch and body that was entered."""


@attrs.frozen
class Draw:
    """A call of `randn`, `gaussian`, `uniform` or `sphere` without a seed."""

    name: str
    span: Span
    trail: Trail


class Barred(StrEnum):
    """Where "one draw of noise for each token" has no clear meaning."""

    VALUE = "a definition of a value, an assert or an observable"
    INTEGRAND = "an integrand"
    VELOCITY = "the velocity of an ode or of rk4"


class Drawing(NamedTuple):
    """The token that `noise` would be drawn for, if one is being moved, and why none may be drawn, if so."""

    row: Node | None = None
    barred: Barred | None = Barred.VALUE
