"""The CUDA driver, through cuda-bindings. Every call of it stands here."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from dia_runtime.errors import InputError
from dia_runtime.ir.array_forms import Array
from dia_runtime.kernels.cuda.schedule import THREADS, Kernel
from dia_runtime.kernels.target import Target, has_llvm
from dia_runtime.machine import library

TARGET = Target("nvptx64-nvidia-cuda", "sm_75", "")  # the driver compiles that for any later card
_OLDEST = 7, 5
_ON_THE_PROCESSOR = "or leave the device out, to run on the processor"


def ptx_of(kernel: Kernel) -> str:
    from dia_runtime.kernels.cpu.compiler import assembly

    return assembly(kernel.text, TARGET)


@cache
def card_at(index: int) -> Card:
    return Card(index)


class Card:
    """One card, with its primary context, which is also PyTorch's. Making it says what is missing, if anything is."""

    def __init__(self, index: int) -> None:
        self.driver = driver = library("cuda.bindings.driver", "cuda", "the device cuda")
        if not has_llvm():
            raise InputError("the device cuda needs llvmlite, which isn't installed", hints=["pip install llvmlite"])
        self._start()
        device, names = self._call(driver.cuDeviceGet, index), driver.CUdevice_attribute
        self.processors, major, minor = (
            self._call(driver.cuDeviceGetAttribute, getattr(names, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
            for name in ("MULTIPROCESSOR_COUNT", "COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR")
        )
        if (major, minor) < _OLDEST:
            raise InputError(f"the card has compute capability {major}.{minor}, and dia's kernels need 7.5 or more")
        self._context = self._call(driver.cuDevicePrimaryCtxRetain, device)
        self._functions: weakref.WeakKeyDictionary[Kernel, Any] = weakref.WeakKeyDictionary()

    def _start(self) -> None:
        results = self.driver.CUresult
        try:
            (status,) = self.driver.cuInit(0)
        except RuntimeError:  # there is no library to load, or one from before CUDA 12
            status = results.CUDA_ERROR_STUB_LIBRARY
        if status == results.CUDA_ERROR_STUB_LIBRARY:
            hints = ["install one for CUDA 12 or later, so that nvidia-smi lists the card", _ON_THE_PROCESSOR]
            raise InputError("the device cuda needs NVIDIA's driver, which isn't installed", hints=hints)
        if status == results.CUDA_ERROR_NO_DEVICE:
            hints = ["see that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES doesn't hide it", _ON_THE_PROCESSOR]
            raise InputError("the device cuda needs an NVIDIA card, and the driver finds none", hints=hints)
        if status != results.CUDA_SUCCESS:
            hints = ["see that nvidia-smi works; a process that was forked after its parent used the card can't use it"]
            raise InputError(f"NVIDIA's driver doesn't start: {status.name}", hints=hints)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """A failure is no `RunError`, which a sweep would store as the fault of a run."""
        status, *results = function(*arguments)
        if status == self.driver.CUresult.CUDA_SUCCESS:
            return results[0] if results else None
        if status == self.driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            hints = ["take fewer points or float32, or see with nvidia-smi what else holds it", _ON_THE_PROCESSOR]
            raise InputError("the card is out of memory", hints=hints)
        raise InputError(f"the card failed: {function.__name__} gives {status.name}")

    @contextmanager
    def current(self) -> Iterator[None]:
        """The other methods work only inside this. A thread may have no context, or that of another card."""
        self._call(self.driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            self.driver.cuCtxPopCurrent()

    def _function(self, kernel: Kernel) -> Any:
        if kernel not in self._functions:
            module = self._call(self.driver.cuModuleLoadData, ptx_of(kernel).encode() + b"\0")
            weakref.finalize(kernel, self._unload, module).atexit = False
            self._functions[kernel] = self._call(self.driver.cuModuleGetFunction, module, b"entry")
        return self._functions[kernel]

    def _unload(self, module: Any) -> None:
        with suppress(InputError), self.current():
            self.driver.cuModuleUnload(module)

    def launch(self, kernel: Kernel, threads: int, words: Mapping[str, int], stream: int) -> None:
        values = tuple([words[name] for name in kernel.words])
        types = tuple([ctypes.c_void_p if is_address else ctypes.c_int64 for is_address in kernel.words.values()])
        grid, block = (-(-threads // THREADS), 1, 1), (THREADS, 1, 1)
        self._call(self.driver.cuLaunchKernel, self._function(kernel), *grid, *block, 0, stream, (values, types), 0)

    def wait(self, stream: int) -> None:
        self._call(self.driver.cuStreamSynchronize, stream)

    def allocated(self, size: int) -> int:
        return int(self._call(self.driver.cuMemAlloc, max(1, size)))

    def free(self, address: int) -> None:
        self.driver.cuMemFree(address)  # it fails only after another failure, which is the one to report

    def upload(self, address: int, array: Array) -> None:
        self._call(self.driver.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)

    def download(self, array: Array, address: int) -> None:
        self._call(self.driver.cuMemcpyDtoH, array.ctypes.data, address, array.nbytes)
