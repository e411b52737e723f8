"""A stand-in for the CUDA driver, which runs a kernel's thread function in a loop on the processor.

It takes the same text as the card, with the index registers and the approximate instructions replaced. It is as strict
as a driver about contexts, grids, arguments and memory, and stricter in two ways: new memory is NaN, and it ends at
a page that can't be read.
"""

import collections
import contextlib
import ctypes
import enum
import functools
import itertools
import mmap
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from dia_runtime.backends.cuda import launch
from dia_runtime.kernels.cpu.compiler import Compiled, assembly, host
from dia_runtime.kernels.cpu.kernel import Written
from dia_runtime.kernels.cuda import driver

IS_POSSIBLE = sys.platform != "win32"  # which has no mprotect
_ERRORS = {"INVALID_VALUE": 1, "OUT_OF_MEMORY": 2, "NOT_INITIALIZED": 3, "STUB_LIBRARY": 34, "NO_DEVICE": 100}
_ERRORS |= {"INVALID_DEVICE": 101, "INVALID_CONTEXT": 201, "INVALID_HANDLE": 400, "NOT_FOUND": 500}
Result = enum.IntEnum("Result", {"CUDA_SUCCESS": 0} | {f"CUDA_ERROR_{name}": k for name, k in _ERRORS.items()})
_ATTRIBUTES = {"MULTIPROCESSOR_COUNT": 16, "COMPUTE_CAPABILITY_MAJOR": 75, "COMPUTE_CAPABILITY_MINOR": 76}
Attribute = enum.IntEnum("Attribute", {f"CU_DEVICE_ATTRIBUTE_{name}": k for name, k in _ATTRIBUTES.items()})
_INSTRUCTIONS = """
define internal float @"ex2.approx.ftz.f32"(float %x) {
  %wide = fpext float %x to double
  %power = call double @llvm.exp2.f64(double %wide)
  %rounded = fptrunc double %power to float
  %tiny = fcmp olt float %x, -126.0
  %y = select i1 %tiny, float 0.0, float %rounded
  ret float %y
}
define internal float @"rsqrt.approx.ftz.f32"(float %x) {
  %size = call float @llvm.fabs.f32(float %x)
  %tiny = fcmp olt float %size, 0x3810000000000000
  %flushed = select i1 %tiny, float 0.0, float %x
  %root = call float @llvm.sqrt.f32(float %flushed)
  %y = fdiv float 1.0, %root
  ret float %y
}
@ctaid = internal global i32 0
@tid = internal global i32 0
"""
_GRID = """
define void @kernel(ptr %given, ptr %blocks, ptr %threads) {{
start:
  {loads}
  %width = ptrtoint ptr %threads to i32
  %length = ptrtoint ptr %blocks to i32
  %count = mul i32 %width, %length
  br label %thread
thread:
  %left = phi i32 [%count, %start], [%index, %thread]
  %index = sub i32 %left, 1
  %block = udiv i32 %index, %width
  %own = urem i32 %index, %width
  store i32 %block, ptr @ctaid
  store i32 %own, ptr @tid
  call void @entry({arguments})
  %more = icmp ne i32 %index, 0
  br i1 %more, label %thread, label %end
end:
  ret void
}}
"""


def parameters(text):
    return re.search(r"@entry\((.*)\)", text)[1].split(", ")


@functools.lru_cache(512)
def host_form(text):
    kinds = [parameter[:3] for parameter in parameters(text)]
    text = text.replace("ptx_kernel ", "internal ").replace('@"kernel"', "@thread").replace("@kernel", "@thread")
    text = re.sub(r"declare .*llvm\.nvvm.*", "", text)
    text = re.sub(r'call i32 @"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x"\(\)', r"load i32, ptr @\1", text)
    text = re.sub(r'asm\s+"(\S+) \$0, \$1;", "=f,f"\s*', r'@"\1"', text)
    loads = [
        f"%place{k} = getelementptr i64, ptr %given, i64 {k}\n%word{k} = load {kind}, ptr %place{k}"
        for k, kind in enumerate(kinds)
    ]
    grid = _GRID.format(loads="\n".join(loads), arguments=", ".join(f"{x} %word{k}" for k, x in enumerate(kinds)))
    return Compiled(Written(text + _INSTRUCTIONS + grid), host(False))


@functools.lru_cache(512)
def assembled(text):
    """The PTX, and what NVIDIA's assembler reports on it, if that is installed."""
    ptx = assembly(text, driver.TARGET)
    assert ".extern" not in ptx, "a card has no library to call"
    assert not re.search(r"\b(mul|add|sub)\.f(32|64)", ptx), "without .rn, the driver may fuse them"
    assert not re.search(r"\b(div|sqrt|rcp)\.(approx|full)|(?<!approx)\.ftz", ptx), "it must round as IEEE 754 says"
    if not shutil.which("ptxas"):
        return ptx, None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        done = subprocess.run(["ptxas", "-v", "-arch=sm_90", "kernel.ptx"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return ptx, done.stderr


def in_context(method):
    @functools.wraps(method)
    def checked(self, *arguments):
        self.calls[method.__name__] += 1
        return method(self, *arguments) if self.contexts else (Result.CUDA_ERROR_INVALID_CONTEXT, None)

    return checked


class Driver:
    """`launches` has each one's blocks, stream and card. `before_launch` may raise, as Ctrl-C would."""

    CUresult, CUdevice_attribute = Result, Attribute

    def __init__(self, cards=1, capability=(9, 0), memory=2**30, started=Result.CUDA_SUCCESS):
        self.cards, self.capability, self.memory, self.started = cards, capability, memory, started
        self.allocations, self.modules, self.launches, self.calls = {}, {}, [], collections.Counter()
        self.foreign_memory, self.before_launch, self.peak = False, lambda: None, 0
        self._thread, self._handles, self._running = threading.local(), itertools.count(1), threading.Lock()

    @property
    def contexts(self):
        return self._thread.__dict__.setdefault("contexts", [])

    def cuInit(self, flags):
        return (self.started if self.cards else Result.CUDA_ERROR_NO_DEVICE,)

    def cuDeviceGet(self, index):
        return (Result.CUDA_SUCCESS, index) if index < self.cards else (Result.CUDA_ERROR_INVALID_DEVICE, None)

    def cuDeviceGetAttribute(self, attribute, device):
        return Result.CUDA_SUCCESS, dict(zip(Attribute, (2, *self.capability), strict=True))[attribute]

    def cuDevicePrimaryCtxRetain(self, device):
        return Result.CUDA_SUCCESS, 100 + device

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (Result.CUDA_SUCCESS,)

    def cuCtxPopCurrent(self):
        return Result.CUDA_SUCCESS, self.contexts.pop()

    @in_context
    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        self.modules[module := next(self._handles)] = self.contexts[-1], image[:-1].decode()
        return Result.CUDA_SUCCESS, module

    @in_context
    def cuModuleGetFunction(self, module, name):
        return (Result.CUDA_SUCCESS, module) if name == b"entry" else (Result.CUDA_ERROR_NOT_FOUND, None)

    @in_context
    def cuModuleUnload(self, module):
        del self.modules[module]
        return (Result.CUDA_SUCCESS,)

    @in_context
    def cuLaunchKernel(self, function, blocks, y, z, threads, down, deep, shared, stream, given, extra):
        context, text = self.modules[function]
        if context != self.contexts[-1]:
            return (Result.CUDA_ERROR_INVALID_HANDLE,)
        assert 0 < blocks < 2**31 and 0 < threads <= 1024 and (y, z, down, deep, shared, extra) == (1, 1, 1, 1, 0, 0)
        for parameter, value, kind in zip(parameters(text), *given, strict=True):
            assert type(value) is int and kind is (ctypes.c_void_p if "ptr" in parameter else ctypes.c_int64)
            assert "ptr" not in parameter or self.foreign_memory or value in self.allocations
            assert "align 16" not in parameter or value % 16 == 0
        self.before_launch()
        self.launches.append((blocks, stream, context - 100))
        with self._running:
            host_form(text).function((ctypes.c_int64 * len(given[0]))(*given[0]), blocks, threads)
        return (Result.CUDA_SUCCESS,)

    @in_context
    def cuStreamSynchronize(self, stream):
        return (Result.CUDA_SUCCESS,)

    @in_context
    def cuMemAlloc(self, size):
        if not size:
            return Result.CUDA_ERROR_INVALID_VALUE, None
        if (used := size + sum(size for size, _ in self.allocations.values())) > self.memory:
            return Result.CUDA_ERROR_OUT_OF_MEMORY, None
        self.peak, usable = max(self.peak, used), size + -size % mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
        pages[:usable] = 255
        end = pages.ctypes.data + usable
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        self.allocations[address := (end - size) & -16] = size, pages
        return Result.CUDA_SUCCESS, address

    @in_context
    def cuMemFree(self, address):
        del self.allocations[address]
        return (Result.CUDA_SUCCESS,)

    @in_context
    def cuMemcpyHtoD(self, address, source, size):
        assert size <= self.allocations[address][0]
        ctypes.memmove(address, source, size)
        return (Result.CUDA_SUCCESS,)

    @in_context
    def cuMemcpyDtoH(self, target, address, size):
        assert size <= self.allocations[address][0]
        ctypes.memmove(target, address, size)
        return (Result.CUDA_SUCCESS,)


@contextlib.contextmanager
def mock_card(assembles=False, **options):
    """Within it, `device="cuda"` runs on a `Driver`, which loads LLVM's text in the place of PTX."""

    def text_of(kernel):
        if assembles:
            assembled(kernel.text)
        return kernel.text

    stand_in = Driver(**options)
    with (
        mock.patch.object(driver, "library", lambda *_: stand_in),
        mock.patch.object(driver, "ptx_of", text_of),
    ):
        driver.card_at.cache_clear()
        try:
            yield stand_in
        finally:
            driver.card_at.cache_clear()


@contextlib.contextmanager
def tensors_on_card(stream=0, index=0, **options):
    """Within it, a module takes tensors on the processor for those of a mock card."""
    import torch

    from dia_runtime.backends.torch import card

    with (
        mock_card(**options) as stand_in,
        mock.patch.object(card, "card_of", lambda device: driver.card_at(index)),
        mock.patch.object(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=stream)),
    ):
        stand_in.foreign_memory = True
        yield stand_in


def in_parts():
    """Within it, even a few tokens are summed by one kernel and joined by another."""
    return mock.patch.object(launch, "MOST_UNSPLIT", 0)


def slow(*values):
    """As parameters of a test that wait for `make test-gpu`, since compiling takes long."""
    return [pytest.param(value, marks=pytest.mark.gpu) for value in values]
