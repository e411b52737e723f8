"""dia: a small typed language for in-context maps. These are its public names; each is imported at its first use."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dia import prelude as prelude
    from dia.analysis.continuity import Consistency as Consistency
    from dia.analysis.continuity import Probe as Probe
    from dia.analysis.continuity import continuity as continuity
    from dia.analysis.stability import Stability as Stability
    from dia.analysis.stability import stability as stability
    from dia.api.evaluation import expr as expr
    from dia.api.laws import equal as equal
    from dia.api.map import Map as Map
    from dia.api.model import Model as Model
    from dia.api.model import load as load
    from dia.api.model import loads as loads
    from dia.api.records import Record as Record
    from dia.api.stream import Stream as Stream
    from dia.laws.verdict import Counterexample as Counterexample
    from dia.laws.verdict import Verdict as Verdict
    from dia.models.importing import import_model as import_model
    from dia.models.pretrained import Pretrained as Pretrained
    from dia.models.pretrained import load_pretrained as load_pretrained
    from dia.pictures import plot as plot
    from dia.sweeps import Sweep as Sweep
    from dia.sweeps import load_sweep as load_sweep
    from dia.sweeps import sweep as sweep
    from dia_runtime.distances.transport import wasserstein as wasserstein
    from dia_runtime.errors import CheckError as CheckError
    from dia_runtime.errors import DiaError as DiaError
    from dia_runtime.errors import InputError as InputError
    from dia_runtime.errors import ParseError as ParseError
    from dia_runtime.errors import RunError as RunError
    from dia_runtime.run.frame import Frame as Frame
    from dia_runtime.state import Measure as Measure
    from dia_runtime.state import State as State

_HOMES = {
    "CheckError": "dia_runtime.errors",
    "Consistency": "dia.analysis.continuity",
    "Counterexample": "dia.laws.verdict",
    "DiaError": "dia_runtime.errors",
    "Frame": "dia_runtime.run.frame",
    "InputError": "dia_runtime.errors",
    "Map": "dia.api.map",
    "Measure": "dia_runtime.state",
    "Model": "dia.api.model",
    "ParseError": "dia_runtime.errors",
    "Pretrained": "dia.models.pretrained",
    "Probe": "dia.analysis.continuity",
    "Record": "dia.api.records",
    "RunError": "dia_runtime.errors",
    "Stability": "dia.analysis.stability",
    "State": "dia_runtime.state",
    "Stream": "dia.api.stream",
    "Sweep": "dia.sweeps",
    "Verdict": "dia.laws.verdict",
    "continuity": "dia.analysis.continuity",
    "equal": "dia.api.laws",
    "expr": "dia.api.evaluation",
    "import_model": "dia.models.importing",
    "load": "dia.api.model",
    "load_pretrained": "dia.models.pretrained",
    "load_sweep": "dia.sweeps",
    "loads": "dia.api.model",
    "plot": "dia.pictures",
    "stability": "dia.analysis.stability",
    "sweep": "dia.sweeps",
    "wasserstein": "dia_runtime.distances.transport",
}
__all__ = [*_HOMES, "prelude"]  # noqa: PLE0604

if not TYPE_CHECKING:  # or a type checker would pass any misspelt name

    def __getattr__(name: str) -> Any:
        if name == "prelude":
            return importlib.import_module("dia.prelude")
        if name not in _HOMES:
            raise AttributeError(f"dia has no {name}")
        return globals().setdefault(name, getattr(importlib.import_module(_HOMES[name]), name))


def load_ipython_extension(ipython: Any) -> None:
    """`%load_ext dia`."""
    importlib.import_module("dia.notebook").register(ipython)


def __dir__() -> list[str]:
    return __all__
