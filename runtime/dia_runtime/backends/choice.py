"""Chooses the executor that the settings ask for."""

from __future__ import annotations

from typing import Any

from dia_runtime.backends.native.evaluator import NativeEvaluator
from dia_runtime.backends.numpy.evaluator import Evaluator
from dia_runtime.errors import InputError
from dia_runtime.executor import Inputs
from dia_runtime.ir.pipeline import Settings
from dia_runtime.kernels.target import has_llvm, may_run_machine_code


def check_device(settings: Settings) -> None:
    """Says what is missing, if the settings ask for a card that can't be had."""
    if settings.device == "cuda" and settings.backend == "numpy":
        raise InputError("the back end numpy can't run on the device cuda", hints=["leave one of the two out"])
    if settings.device == "cuda":
        from dia_runtime.kernels.cuda.driver import card_at

        card_at(0)


def evaluator_for(dtype: Any, inputs: Inputs, settings: Settings, repeated: bool = False) -> Evaluator:
    """The executor that the settings ask for. Under `auto`, a `repeated` program is compiled at once."""
    if settings.device == "cuda":
        from dia_runtime.backends.cuda.evaluator import CardEvaluator

        check_device(settings)
        return CardEvaluator(dtype, inputs, settings)
    if settings.backend == "native" and not has_llvm():
        raise InputError(
            "the native back end needs llvmlite, which isn't installed",
            hints=["pip install llvmlite", "or choose the back end auto or numpy, which run without it"],
        )
    if settings.backend == "native" and not may_run_machine_code():
        hints = ["choose the back end auto or numpy, which run without it"]
        raise InputError("the native back end needs executable memory, which this system forbids", hints=hints)
    if settings.backend == "numpy" or not has_llvm():
        return Evaluator(dtype, inputs, settings)
    return NativeEvaluator(dtype, inputs, settings, eager=repeated or settings.backend == "native")
