"""A thin layer over llvmlite's builder: the kernel's function, its memory, variables and loops."""

from __future__ import annotations

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from dia_runtime.kernels.emit.values import (
    BIT,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    POINTER,
    VOID,
    Index,
    Literal,
    Operand,
    Type,
    Value,
    bytes_of,
    shaped,
    suffix,
)
from dia_runtime.kernels.target import Vectors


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
