"""Turns a kernel's text into machine code. A kernel owns all that LLVM made for it, and frees it when it goes."""

from __future__ import annotations

import ctypes
import weakref
from functools import cache
from typing import Any

import attrs
import llvmlite.binding as llvm

from dia_runtime.kernels.cpu.kernel import Written
from dia_runtime.kernels.target import Target

_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)  # releases the GIL


@cache
def host(portable: bool) -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM can't tell on some systems; the processor's name then says enough
        features = {}
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), _flattened(features))
    if portable and target.has("avx512f"):
        return Target(target.triple, "x86-64-v3", "+avx2,+fma")
    return target


def _flattened(features: dict[str, bool]) -> str:
    return ",".join(f"{'+' if present else '-'}{name}" for name, present in sorted(features.items()))


def _machine(target: Target) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2, jit=True)


def _optimised(text: str, machine: Any, context: Any) -> Any:
    module = llvm.parse_assembly(text, context)
    try:
        _optimise(module, machine)
    except BaseException:  # such as Ctrl-C. A module that outlived its context would crash the process
        module.close()
        raise
    return module


def _optimise(module: Any, machine: Any) -> None:
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    with llvm.create_pipeline_tuning_options(speed_level=2) as tuning:
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
        tuning.loop_unrolling = False
        with llvm.create_pass_builder(machine, tuning) as builder:
            passes = builder.getModulePassManager()
            passes.run(module, builder)
            llvm.NewPassManager._dispose(passes)  # llvmlite's `close` misses this method, and leaks 350 kB
            passes.detach()


def assembly(text: str, target: Target) -> str:
    """For any target, not only this machine."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with llvm.create_context() as context, _machine(target) as machine, _optimised(text, machine, context) as module:
        return str(machine.emit_assembly(module))


class Compiled:
    def __init__(self, written: Written, target: Target) -> None:
        self.needs = attrs.evolve(written, text="")
        machine, self._context = _machine(target), llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(_optimised(written.text, machine, self._context), machine)
        # At exit, llvmlite may be gone already.
        weakref.finalize(self, _close, self._engine, self._context).atexit = False
        self._engine.finalize_object()
        self.function = _FUNCTION(self._engine.get_function_address("kernel"))


def _close(engine: Any, context: Any) -> None:
    """In this order, since the engine's module lives in the context."""
    engine.close()
    context.close()
