"""The processors that kernels are written for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec

import attrs


@attrs.frozen
class Target:
    triple: str
    cpu: str
    features: str

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@attrs.frozen
class Vectors:
    """What a target's vector unit is like."""

    bits: int
    registers: int
    x86: bool

    @property
    def avx512(self) -> bool:
        return self.bits == 512

    @staticmethod
    def of(target: Target) -> Vectors:
        if not target.x86:
            return Vectors(128, 32, x86=False)
        if target.has("avx512f") and target.has("avx512dq"):
            return Vectors(512, 32, x86=True)
        return Vectors(256 if target.has("avx2") else 128, 16, x86=True)


@cache
def has_llvm() -> bool:
    return find_spec("llvmlite") is not None


@cache
def may_run_machine_code() -> bool:
    """SELinux, say, may forbid executable memory. Asking loads LLVM, so it waits for the first kernel."""
    from llvmlite.binding import check_jit_execution

    try:
        check_jit_execution()
    except OSError:
        return False
    return True


is_portable: ContextVar[bool] = ContextVar("portable", default=False)
always_skips: ContextVar[bool] = ContextVar("always skips", default=False)


def portable() -> AbstractContextManager[None]:
    """For tests: within it, this thread's kernels are those of a processor without AVX-512."""
    return _switched_on(is_portable)


def always_skipping() -> AbstractContextManager[None]:
    """For tests: within it, this thread's integrals skip pairs wherever they can, however little that gains."""
    return _switched_on(always_skips)


@contextmanager
def _switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    reset = switch.set(True)
    try:
        yield
    finally:
        switch.reset(reset)
