"""LLVM's types of numbers and vectors."""

from __future__ import annotations

from typing import Any, TypeAlias

from llvmlite import ir

Type: TypeAlias = Any
BIT, BYTE, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT32, FLOAT64, POINTER, VOID = ir.FloatType(), ir.DoubleType(), ir.PointerType(), ir.VoidType()


def bytes_of(element: Type) -> int:
    return 4 if element in (FLOAT32, INT32) else 1 if element is BYTE else 8


def rounding_of(element: Type) -> float:
    """The largest relative error of one rounding."""
    return 2.0**-24 if element is FLOAT32 else 2.0**-53


class Literal(ir.Constant):  # type: ignore[misc]
    """A constant given as LLVM's text, since llvmlite would spell out every lane of a vector, slowly."""

    def __init__(self, of: Type, text: str) -> None:
        self.type, self.constant = of, text

    def _get_reference(self) -> str:
        return self.constant


def shaped(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes) if lanes else element


def suffix(of: Type) -> str:
    return f"v{of.count}{of.element.intrinsic_name}" if isinstance(of, ir.VectorType) else str(of.intrinsic_name)
