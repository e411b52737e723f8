"""LLVM's numbers and vectors, with Python's operators.

No fast-math flag is ever set, so a program's own arithmetic rounds as it does on arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from llvmlite import ir

if TYPE_CHECKING:
    from dia_runtime.kernels.emit.code import Code

Type: TypeAlias = Any
BIT, BYTE, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT32, FLOAT64, POINTER, VOID = ir.FloatType(), ir.DoubleType(), ir.PointerType(), ir.VoidType()

_ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul"}


def bytes_of(element: Type) -> int:
    return 4 if element in (FLOAT32, INT32) else 1 if element is BYTE else 8


class Literal(ir.Constant):  # type: ignore[misc]
    """llvmlite would spell out every lane, slowly."""

    def __init__(self, of: Type, text: str) -> None:
        self.type, self.constant = of, text

    def _get_reference(self) -> str:
        return self.constant


class Value:
    """A number or a vector of numbers. Python's numbers mix with either, and a number with a vector.

    Comparisons are false on NaN, except for `differs`.
    """

    def __init__(self, code: Code, raw: Any) -> None:
        self.code, self.raw = code, raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element: Type = raw.type.element if self.lanes else raw.type
        self.is_sound = False  # known to be no NaN
        self.verdict: tuple[Value, Value] | None = None  # of a truth value: where it holds, and where it fails

    def like(self, other: Operand) -> Value:
        if not isinstance(other, Value):
            return self.code.constant(other, self.element, self.lanes)
        return other.spread(self.lanes) if self.lanes and not other.lanes else other

    def spread(self, lanes: int) -> Value:
        builder, vector = self.code.builder, ir.VectorType(self.element, lanes)
        first = builder.insert_element(vector(ir.Undefined), self.raw, INT32(0))
        return Value(self.code, builder.shuffle_vector(first, first, _zeros(lanes)))

    def _apply(self, name: str, other: Operand, *leading: str) -> Value:
        other = self.like(other)
        name = _ON_FLOATS.get(name, name) if self.is_float else name
        return Value(self.code, getattr(self.code.builder, name)(*leading, other.like(self).raw, other.raw))

    def _compare(self, symbol: str, other: Operand) -> Value:
        floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        return self._apply(floats if self.is_float else "icmp_signed", other, symbol)

    @property
    def is_float(self) -> bool:
        return self.element is FLOAT32 or self.element is FLOAT64

    def __add__(self, other: Operand) -> Value:
        return self._apply("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("fdiv", other)

    def __floordiv__(self, other: Operand) -> Value:
        """Of whole numbers that aren't negative, as is `%`."""
        return self._apply("udiv", other)

    def __mod__(self, other: Operand) -> Value:
        return self._apply("urem", other)

    def __and__(self, other: Operand) -> Value:
        return self._apply("and_", other)

    def __or__(self, other: Operand) -> Value:
        return self._apply("or_", other)

    def __lshift__(self, other: Operand) -> Value:
        return self._apply("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._apply("ashr", other)

    def __radd__(self, other: float) -> Value:
        return self + other

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return Value(self.code, self.code.builder.fneg(self.raw)) if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self._apply("xor", -1)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Value:
        return self._compare("==", other)

    def differs(self, other: Operand) -> Value:
        return self._compare("!=", other)

    def where(self, yes: Operand, no: Operand) -> Value:
        """`yes` where this mask is set. One of the two is a `Value`."""
        model = yes if isinstance(yes, Value) else no
        assert isinstance(model, Value)
        model = self.like(model)
        return Value(self.code, self.code.builder.select(self.raw, model.like(yes).raw, model.like(no).raw))

    def at_least(self, other: Operand) -> Value:
        """One instruction, which keeps this value if either is NaN, as does `at_most`."""
        return (self < other).where(other, self)

    def at_most(self, other: Operand) -> Value:
        return (self > other).where(other, self)

    def to(self, element: Type) -> Value:
        if element is self.element:
            return self
        widens = self.element is BIT or bytes_of(element) > bytes_of(self.element)
        if element in (FLOAT32, FLOAT64):
            how = ("fpext" if widens else "fptrunc") if self.is_float else "sitofp"
        else:
            how = "fptosi" if self.is_float else "zext" if widens else "trunc"
        converted = self._cast(how, element)
        converted.verdict, converted.is_sound = self.verdict, self.is_sound
        return converted

    def read_as(self, element: Type) -> Value:
        return self._cast("bitcast", element)

    def _cast(self, how: str, element: Type) -> Value:
        return Value(self.code, getattr(self.code.builder, how)(self.raw, shaped(element, self.lanes)))

    def lane(self, index: Operand) -> Value:
        return Value(self.code, self.code.builder.extract_element(self.raw, self.code.integer(index).raw))

    def part(self, first: int, lanes: int) -> Value:
        narrow = shaped(self.element, lanes)
        name = f"llvm.vector.extract.{suffix(narrow)}.{suffix(self.raw.type)}"
        return self.code.call(name, narrow, self, self.code.integer(first))

    def reduced(self, combine: Callable[[Value, Value], Value]) -> Value:
        """The lanes combined half against half, which LLVM wouldn't choose for floats."""
        rest = self
        while half := rest.lanes // 2:
            rest = combine(rest.part(0, half), rest.part(half, half))
        return rest.lane(0)

    def call(self, intrinsic: str, *others: Operand) -> Value:
        """One of LLVM's intrinsics whose operands and result are of one type."""
        return self.code.call(f"llvm.{intrinsic}.{suffix(self.raw.type)}", self.raw.type, self, *map(self.like, others))

    def fma(self, factor: Operand, term: Operand) -> Value:
        return self.call("fmuladd", factor, term)

    def __abs__(self) -> Value:
        return self.call("fabs")

    def across(self, reduction: str) -> Value:
        """The lanes reduced to a number."""
        return self.code.call(f"llvm.vector.reduce.{reduction}.{suffix(self.raw.type)}", self.element, self)


Operand: TypeAlias = Value | float
Index: TypeAlias = Value | int


@cache
def _zeros(lanes: int) -> Any:
    return ir.VectorType(INT32, lanes)([0] * lanes)


def shaped(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes) if lanes else element


def suffix(of: Type) -> str:
    return f"v{of.count}{of.element.intrinsic_name}" if isinstance(of, ir.VectorType) else str(of.intrinsic_name)
