"""The function that a processor's thread calls: `kernel(arguments, shared, private)`."""

from __future__ import annotations

from dia_runtime.kernels.emit.code import Code, Pointer, Value
from dia_runtime.kernels.emit.elements import BYTE, INT32, VOID, Type, bytes_of
from dia_runtime.kernels.target import Vectors


class KernelFunction(Code):
    """`header.py` has the layout of its `arguments`. Threads have `shared` in common, and each its own `private`."""

    def __init__(self, vectors: Vectors) -> None:
        super().__init__(vectors, pointers=3)
        self.function.args[2].add_attribute("noalias")
        self.arguments, self.shared, self._private = (Pointer(self, raw, BYTE) for raw in self.function.args)
        self.private_bytes = 0
        self._mode: Pointer | None = None

    def private(self, element: Type, count: int) -> Pointer:
        start, self.private_bytes = self.private_bytes, self.private_bytes + -(-count * bytes_of(element) // 64) * 64
        return (self._private + start).of(element)

    def flush_denormals(self, wanted: Value) -> None:
        """Some x86 processors are thirty times slower on them. The caller's mode comes back at the exit."""
        if self.vectors.x86:
            self._mode, flushing = self.stack(INT32, 1), self.stack(INT32, 1)
            self.call("llvm.x86.sse.stmxcsr", VOID, Value(self, self._mode.raw))
            flushing.store(self._mode.load() | (wanted.to(INT32) << 15))
            self.call("llvm.x86.sse.ldmxcsr", VOID, Value(self, flushing.raw))

    def _leave(self) -> None:
        if self._mode:
            self.call("llvm.x86.sse.ldmxcsr", VOID, Value(self, self._mode.raw))
        super()._leave()
