"""A thin layer over llvmlite's builder: values with Python's operators, memory, variables and loops.

No fast-math flag is ever set, so a program's own arithmetic rounds as it does on arrays.
"""

from __future__ import annotations

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from llvmlite import ir

from dia_runtime.kernels.emit.elements import (
    BIT,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    POINTER,
    VOID,
    Literal,
    Type,
    bytes_of,
    shaped,
    suffix,
)
from dia_runtime.kernels.target import Vectors

_ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul"}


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

    def __xor__(self, other: Operand) -> Value:
        return self._apply("xor", other)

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


class Pointer:
    def __init__(self, code: Code, raw: Any, element: Type) -> None:
        self.code, self.raw, self.element = code, raw, element

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and not offset:
            return self
        raw = self.code.builder.gep(self.raw, [self.code.integer(offset).raw], source_etype=self.element)
        return Pointer(self.code, raw, self.element)

    def of(self, element: Type) -> Pointer:
        return Pointer(self.code, self.raw, element)

    def load(self, lanes: int = 0) -> Value:
        loaded = self.code.builder.load(self.raw, typ=shaped(self.element, lanes), align=bytes_of(self.element))
        return Value(self.code, loaded)

    def store(self, value: Operand) -> None:
        value = value if isinstance(value, Value) else self.code.constant(value, self.element)
        assert value.element is self.element, (value.element, self.element)
        self.code.builder.store(value.raw, self.raw, align=bytes_of(self.element))

    def prefetch(self) -> None:
        """Starts bringing it into the cache."""
        how = [self.code.constant(flag, INT32) for flag in (0, 3, 1)]  # to read, soon, as data
        self.code.call("llvm.prefetch.p0", VOID, Value(self.code, self.raw), *how)

    def copy_from(self, source: Pointer, count: Value) -> None:
        """The two don't overlap."""
        code, size = self.code, count * bytes_of(self.element)
        code.call(
            "llvm.memcpy.p0.p0.i64", VOID, Value(code, self.raw), Value(code, source.raw), size, code.constant(0, BIT)
        )

    def gather(self, offsets: Value) -> Value:
        code, result = self.code, shaped(self.element, offsets.lanes)
        places = code.builder.gep(self.raw, [offsets.raw], source_etype=self.element)
        places.type = ir.VectorType(POINTER, offsets.lanes)  # llvmlite doesn't know this form
        operands = Value(code, places), code.constant(1, INT32), code.constant(1, BIT, offsets.lanes)
        name = f"llvm.masked.gather.{suffix(result)}.v{offsets.lanes}p0"
        return code.call(name, result, *operands, code.constant(0, self.element, offsets.lanes))

    def observed(self) -> Value:
        """A word that another thread may write, with all that it wrote before."""
        return Value(self.code, self.code.builder.load_atomic(self.raw, "acquire", 8, typ=INT64))

    def publish(self, value: Index) -> None:
        self.code.builder.atomic_rmw("xchg", self.raw, self.code.integer(value).raw, "release")

    def increment(self) -> Value:
        """Atomically, giving what was there."""
        return Value(self.code, self.code.builder.atomic_rmw("add", self.raw, INT64(1), "acq_rel"))


class Variable:
    """A value that changes in a loop. LLVM keeps it in registers."""

    def __init__(self, initial: Value) -> None:
        self.initial, self.place = initial, initial.code.stack(initial.element, max(1, initial.lanes))
        self.place.store(initial)

    def get(self) -> Value:
        return self.place.load(self.initial.lanes)

    def set(self, value: Operand) -> None:
        self.place.store(self.initial.like(value))


class Code(ABC):
    """The function `kernel`, while it is being written. A subclass for each target says what its `pointers` are.

    `lanes` is the width of the vectors in the part that is being written. It may span several registers.
    """

    hides_latency = False  # whether other threads run while one waits for a result

    def __init__(self, vectors: Vectors, pointers: int) -> None:
        self.vectors, self.lanes = vectors, 1
        self.module = ir.Module()
        self.function = ir.Function(self.module, ir.FunctionType(VOID, [POINTER] * pointers), "kernel")
        self.function.attributes.add("nounwind")
        self._entry, self._first, self.exit = ir.IRBuilder(self.block()), self.block(), self.block()
        self.builder = ir.IRBuilder(self._first)

    def finished(self) -> str:
        self._entry.branch(self._first)
        self.builder.branch(self.exit)
        self.builder.position_at_end(self.exit)
        self._leave()
        return str(self.module)

    def _leave(self) -> None:
        self.builder.ret_void()

    def constant(self, number: float, element: Type, lanes: int = 0) -> Value:
        if element is FLOAT32:
            number = ctypes.c_float(number).value
        text = f"0x{struct.pack('>d', number).hex()}" if element in (FLOAT32, FLOAT64) else str(int(number))
        return Value(self, Literal(shaped(element, lanes), f"splat ({element} {text})" if lanes else text))

    def integer(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else self.constant(number, INT64)

    def lane_numbers(self) -> Value:
        return Value(self, ir.VectorType(INT64, self.lanes)(list(range(self.lanes))))

    def call(self, name: str, result: Type, *operands: Value) -> Value:
        raws = [operand.raw for operand in operands]
        function = self.module.globals.get(name)
        function = function or ir.Function(self.module, ir.FunctionType(result, [raw.type for raw in raws]), name)
        return Value(self, self.builder.call(function, raws))

    def stack(self, element: Type, count: int) -> Pointer:
        raw = self._entry.alloca(ir.ArrayType(element, count))
        raw.align, raw.type = min(64, 1 << (count * bytes_of(element) - 1).bit_length()), POINTER
        return Pointer(self, raw, element)

    @abstractmethod
    def private(self, element: Type, count: int) -> Pointer:
        """Memory of this thread's own, for what is too large for the stack."""

    def approximates(self, x: Value) -> bool:
        """Whether the target has instructions for `exp2` and `inverse_root` of such a value."""
        return False

    def approximate(self, name: str, x: Value) -> Value:
        """One of those. It takes denormal numbers for 0, and gives none."""
        raise NotImplementedError

    def library(self, name: str, *operands: Value) -> Value:
        """The C library's function of vectors in float64, a lane at a time."""
        lanes = operands[0].lanes
        results = self.stack(FLOAT64, lanes)
        with self.loop(lanes) as lane:
            (results + lane).store(self.call(name, FLOAT64, *[operand.lane(lane) for operand in operands]))
        return results.load(lanes)

    def block(self) -> Any:
        return self.function.append_basic_block()

    def jump_if(self, condition: Value, block: Any) -> None:
        onwards = self.block()
        self.builder.cbranch(condition.raw, block, onwards)
        self.builder.position_at_end(onwards)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    def unless(self, condition: Value, usual: Sequence[Value], other: Callable[[], Sequence[Value]]) -> list[Value]:
        """The `usual` values if the condition holds, as it mostly does. The others are computed only if not."""
        before = self.builder.block
        with self.builder.if_then((~condition).raw, likely=False):
            values, last = other(), self.builder.block
        merged = [self.builder.phi(value.raw.type) for value in usual]
        for phi, ours, theirs in zip(merged, usual, values, strict=True):
            phi.add_incoming(ours.raw, before)
            phi.add_incoming(theirs.raw, last)
        return [Value(self, phi) for phi in merged]

    @contextmanager
    def repeat(self) -> Iterator[Any]:
        """An endless loop. Gives the block to jump to in order to leave it."""
        head, after = self.block(), self.block()
        self.builder.branch(head)
        self.builder.position_at_end(head)
        yield after
        self.builder.branch(head)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(self, stop: Index, stride: int = 1) -> Iterator[Value]:
        before = self.builder.block
        with self.repeat() as after:
            counter = Value(self, self.builder.phi(INT64))
            counter.raw.add_incoming(INT64(0), before)
            self.jump_if(counter >= stop, after)
            yield counter
            counter.raw.add_incoming(self.builder.add(counter.raw, INT64(stride), flags=["nsw"]), self.builder.block)
