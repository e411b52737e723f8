"""Python's operators on maps and functions. Each builds a larger term from its operands'."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from dia.api.expression import PYTHON, Expression, settings_of
from dia.api.values import given
from dia.check import elaborate
from dia.check.recipes import Given, Term
from dia.check.statements import unique
from dia.syntax.parser import source_of
from dia_runtime.errors import InputError
from dia_runtime.ir.pipeline import Settings

_Map = TypeVar("_Map", bound=Expression)
_CHECKED_WHOLE = 32  # in a longer chain, @ checks only the new joint, and the rest waits for its first use


class Operators(Expression, ABC, Generic[_Map]):
    __array_ufunc__ = None  # so that `A @ f` and `a + f` come here, with A whole

    @staticmethod
    @abstractmethod
    def _map_of(term: Term, settings: Settings, type: str | None) -> _Map: ...

    def __matmul__(self, other: object) -> _Map:
        if not isinstance(other, Expression):
            if callable(other):
                return self._operation("{} ◇ {}", self, other)
            raise InputError(
                "the right side of @ must be a map",
                hints=["write f @ linear(A) to apply a matrix before f, and A @ f to apply it after"],
            )
        factors = self._factors + other._factors
        if len(factors) > _CHECKED_WHOLE:
            self._operation("{} ◇ {}", self._factors[-1], other._factors[0])
        chain = self._operation(" ◇ ".join(["{}"] * len(factors)), *factors, at_once=len(factors) <= _CHECKED_WHOLE)
        chain._factors, chain._settings = factors, settings_of([self, other])
        return chain

    def __rmatmul__(self, other: object) -> _Map:
        return self._operation("{} @ {}", other, self)

    def __pow__(self, other: object) -> _Map:
        return self._operation("{}^{}", self, other)

    def __add__(self, other: object) -> _Map:
        return self._operation("{} + {}", self, other)

    def __radd__(self, other: object) -> _Map:
        return self._operation("{} + {}", other, self)

    def __sub__(self, other: object) -> _Map:
        return self._operation("{} - {}", self, other)

    def __rsub__(self, other: object) -> _Map:
        return self._operation("{} - {}", other, self)

    def __mul__(self, other: object) -> _Map:
        return self._operation("{} * {}", self, other)

    def __rmul__(self, other: object) -> _Map:
        return self._operation("{} * {}", other, self)

    def __truediv__(self, other: object) -> _Map:
        return self._operation("{} / {}", self, other)

    def __rtruediv__(self, other: object) -> _Map:
        return self._operation("{} / {}", other, self)

    def __neg__(self) -> _Map:
        return self._operation("-{}", self)

    def _operation(self, form: str, *operands: object, at_once: bool = True) -> _Map:
        values: dict[str, Given | Term] = {}
        names: dict[int, str] = {}
        for operand in operands:
            if id(operand) not in names:
                wish = operand._name if isinstance(operand, Expression) else "k" if "^" in form else "a"
                name = names[id(operand)] = unique(wish, values)
                values[name] = given(operand, "an operand of a map")
        term = Term(source_of(form.format(*[names[id(operand)] for operand in operands]), PYTHON), None, values)
        return self._map_of(term, settings_of(operands), elaborate.type_of(term) if at_once else None)
