"""What maps and functions share: a term, and operators that build larger terms from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dia.check.recipes import Given, Term
from dia.check.statements import unique
from dia.syntax.builder import plain
from dia.syntax.parser import source_of
from dia.syntax.words import RESERVED
from dia_runtime.errors import InputError
from dia_runtime.ir.pipeline import Settings
from dia_runtime.state import Measure, distinct_array

if TYPE_CHECKING:
    from dia.api.map import Map

PYTHON = "<python>"
_CHECKED_WHOLE = 32  # in a longer chain, @ checks only the new joint, and the rest waits for its first use


class Expression:
    """`_name` is what it is called in the terms that operators build, and so in labels and messages."""

    __array_ufunc__ = None  # so that `A @ f` and `a + f` come here, with A whole

    def __init__(self, term: Term, name: str = "f", settings: Settings | None = None) -> None:
        self._term, self._name, self._settings = term, name, settings or Settings()
        self._factors: tuple[Expression, ...] = (self,)

    def __matmul__(self, other: object) -> Map:
        if not isinstance(other, Expression):
            if callable(other):
                return _operation("{} ◇ {}", self, other)
            raise InputError(
                "the right side of @ must be a map",
                hints=["write f @ linear(A) to apply a matrix before f, and A @ f to apply it after"],
            )
        factors = self._factors + other._factors
        if len(factors) > _CHECKED_WHOLE:
            _operation("{} ◇ {}", self._factors[-1], other._factors[0])
        chain = _operation(" ◇ ".join(["{}"] * len(factors)), *factors, at_once=len(factors) <= _CHECKED_WHOLE)
        chain._factors, chain._settings = factors, settings_of([self, other])
        return chain

    def __rmatmul__(self, other: object) -> Map:
        return _operation("{} @ {}", other, self)

    def __pow__(self, other: object) -> Map:
        return _operation("{}^{}", self, other)

    def __add__(self, other: object) -> Map:
        return _operation("{} + {}", self, other)

    def __radd__(self, other: object) -> Map:
        return _operation("{} + {}", other, self)

    def __sub__(self, other: object) -> Map:
        return _operation("{} - {}", self, other)

    def __rsub__(self, other: object) -> Map:
        return _operation("{} - {}", other, self)

    def __mul__(self, other: object) -> Map:
        return _operation("{} * {}", self, other)

    def __rmul__(self, other: object) -> Map:
        return _operation("{} * {}", other, self)

    def __truediv__(self, other: object) -> Map:
        return _operation("{} / {}", self, other)

    def __rtruediv__(self, other: object) -> Map:
        return _operation("{} / {}", other, self)

    def __neg__(self) -> Map:
        return _operation("-{}", self)

    def _repr_latex_(self) -> str:
        from dia.formulas.display import latex

        return latex(self._term, str(self.type) if hasattr(self, "type") else None)


def _operation(form: str, *operands: object, at_once: bool = True) -> Map:
    from dia.api.map import Map

    values: dict[str, Given | Term] = {}
    names: dict[int, str] = {}
    for operand in operands:
        if id(operand) not in names:
            wish = operand._name if isinstance(operand, Expression) else "k" if "^" in form else "a"
            name = names[id(operand)] = unique(wish, values)
            values[name] = given(operand, "an operand of a map")
    term = Term(source_of(form.format(*[names[id(operand)] for operand in operands]), PYTHON), None, values)
    map = Map(term, "f", settings_of(operands))
    if at_once:
        _ = map.type
    return map


def settings_of(values: Any) -> Settings:
    """The first settings that aren't the defaults."""
    chosen = (value._settings for value in values if isinstance(value, Expression) and value._settings != Settings())
    return next(chosen, Settings())


class Unshared:
    """An array that nothing else holds, such as weights just read from a file, so that it needs no copy."""

    def __init__(self, array: object) -> None:
        self.array = array


def given(value: object, what: str) -> Given | Term:
    """A value from Python, copied if it could change."""
    if isinstance(value, Expression):
        return value._term
    if isinstance(value, Measure):
        return value
    if callable(value):
        raise InputError(
            f"{what} is a Python function, which dia can't compile", hints=['write it in dia: dia.expr("x => …")']
        )
    array = distinct_array(value.array, what, False) if isinstance(value, Unshared) else distinct_array(value, what)
    if not array.size:
        raise InputError(f"{what} is empty")
    return array


def normalised(values: Mapping[str, object]) -> dict[str, object]:
    """The values under their names as the parser would spell them."""
    spelt: dict[str, object] = {}
    for name, value in values.items():
        if not name.isidentifier() or plain(name) in RESERVED:
            raise InputError(f"{name!r} can't be a name in dia")
        if plain(name) in spelt:
            raise InputError(f"{plain(name)} is given twice, in two spellings")
        spelt[plain(name)] = value
    return spelt
