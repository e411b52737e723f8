"""The function that a card's thread runs. It has no barriers and no shared memory, so a host can run it in a loop.

All that is special to a card stands here: two index registers, and the instructions in `_APPROXIMATE`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import attrs
from llvmlite import ir

from dia_runtime.kernels.cuda.schedule import ALIGNMENT, THREADS, Kernel
from dia_runtime.kernels.emit import doubled
from dia_runtime.kernels.emit.arrays import Tensor, places
from dia_runtime.kernels.emit.code import Code, Index, Pointer, Value
from dia_runtime.kernels.emit.elements import BYTE, FLOAT32, INT32, INT64, POINTER, Type, bytes_of
from dia_runtime.kernels.emit.storage import RowMajor
from dia_runtime.kernels.target import Vectors

# As assembly, since the names of LLVM's intrinsics differ between its versions.
_APPROXIMATE = {"exp2": "ex2.approx.ftz.f32", "inverse_root": "rsqrt.approx.ftz.f32"}

# The driver sets aside a stack for every thread that the card could hold, so large arrays stay off it.
_STACKED_ENTRIES = 64
_STACK_BYTES = 2**15
_UNROLLED_INSTRUCTIONS = 4000
_UNROLL = "!1000"


class Thread(Code):
    """`kernel(words)`, and the `entry` that a launch calls. `schedule.py` names the words."""

    hides_latency = True

    def __init__(self, lanes: int) -> None:
        super().__init__(Vectors(32, 255, x86=False), pointers=1)
        self.lanes, self.function.linkage = lanes, "internal"
        self.function.attributes.add("alwaysinline")
        self._words: dict[str, str] = {}  # LLVM's type of each, with its attributes
        self._private_bytes = self._stack_bytes = self._unrolled = 0
        block, own = (self.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32).to(INT64) for name in ("ctaid", "tid"))
        self.index = block * THREADS + own

    def _word(self, name: str, declared: str, element: Type) -> Value:
        self._words.setdefault(name, declared)
        return (Pointer(self, self.function.args[0], element) + list(self._words).index(name)).load()

    def word(self, name: str) -> Value:
        return self._word(name, "i64", INT64)

    def address(self, name: str, element: Type, aligned: bool = False) -> Pointer:
        """No kernel writes what it reads under another name, so the card may read through its constant cache."""
        declared = "ptr noalias" + f" align {ALIGNMENT}" * aligned
        return Pointer(self, self._word(name, declared, POINTER).raw, element)

    def private(self, element: Type, count: int) -> Pointer:
        size = count * bytes_of(element)
        if count <= _STACKED_ENTRIES * self.lanes and self._stack_bytes + size <= _STACK_BYTES:
            self._stack_bytes += size
            return self.stack(element, count)
        start, self._private_bytes = self._private_bytes, self._private_bytes + size + -size % ALIGNMENT
        own = self.index * (self.word("private.stride") & -ALIGNMENT)
        return (self.address("private", BYTE, aligned=True) + own + start).of(element)

    def approximates(self, x: Value) -> bool:
        return x.element is FLOAT32

    def approximate(self, name: str, x: Value) -> Value:
        signature, result = ir.FunctionType(FLOAT32, [FLOAT32]), x.raw
        for lane in range(x.lanes):
            one = self.builder.asm(signature, f"{_APPROXIMATE[name]} $0, $1;", "=f,f", [x.lane(lane).raw], False)
            one.attributes.add("readnone")  # or no two loads on either side of it could become one
            one.attributes.add("nounwind")
            result = self.builder.insert_element(result, one, INT32(lane))
        return Value(self, result)

    def library(self, name: str, *operands: Value) -> Value:
        """A card has no C library."""
        return doubled.rounded(name, *operands)

    @contextmanager
    def loop(self, stop: Index, stride: int = 1) -> Iterator[Value]:
        """A short one is unrolled, since an array that is indexed at run time can't stay in registers."""
        before = self._size()
        with super().loop(stop, stride) as counter:
            yield counter
            last = self.builder.block
        size, turns = self._size() - before, -(-stop // stride) if isinstance(stop, int) else math.inf
        if turns <= _STACKED_ENTRIES and turns * size <= _UNROLLED_INSTRUCTIONS:
            self._unrolled += int(turns - 1) * size
            last.terminator.set_metadata("llvm.loop", ir.FormattedConstant(ir.MetaDataType(), _UNROLL))

    def _size(self) -> int:
        return self._unrolled + sum(len(block.instructions) for block in self.function.blocks)

    def written(self) -> Kernel:
        kinds = list(self._words.values())
        lines = [
            self.finished(),
            f"define ptx_kernel void @entry({', '.join(f'{kind} %word{k}' for k, kind in enumerate(kinds))}) {{",
            f"%words = alloca [{len(kinds)} x i64]",
        ]
        for k, kind in enumerate(kinds):
            lines.append(f"%place{k} = getelementptr i64, ptr %words, i64 {k}")
            lines.append(f"store {kind[:3]} %word{k}, ptr %place{k}")
        lines += "call void @kernel(ptr %words)", "ret void", "}"
        lines.append(f'{_UNROLL} = distinct !{{{_UNROLL}, !{{!"llvm.loop.unroll.full"}}}}')
        return Kernel(
            "\n".join(lines), {name: kind != "i64" for name, kind in self._words.items()}, self._private_bytes
        )


@attrs.frozen
class Rows(RowMajor):
    """Writes lane by lane, with no index that only a run knows."""

    def write(self, tile: Value, tensor: Tensor) -> None:
        code, tensor = self.pointer.code, tensor.kept()
        for lane in range(code.lanes):
            row = tile * code.lanes + lane
            with code.when(row < self.rows):
                for place in places(code, self.shape):
                    self.row(row)[place] = tensor[place].lane(lane).spread(1)
