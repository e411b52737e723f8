"""The flags that commands share, and the model, map and settings that they describe."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dia import files
from dia.api.map import Map, changed
from dia.api.model import Model, map_in
from dia.api.values import Unshared
from dia.check import elaborate
from dia.check.recipes import Module, file_of
from dia.cli.console import noticing
from dia.interactive.inputs import with_values
from dia.syntax import tree
from dia.syntax.builder import plain
from dia.syntax.parser import read_source
from dia_runtime.backends.choice import check_device
from dia_runtime.errors import InputError, printable
from dia_runtime.ir.pipeline import Settings


class Backend(StrEnum):
    auto = "auto"
    numpy = "numpy"
    native = "native"


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


class Dtype(StrEnum):
    float32 = "float32"
    float64 = "float64"


FileArgument = Annotated[str, typer.Argument(metavar="FILE", help="A .dia file.", show_default=False)]
MapOption = Annotated[str | None, typer.Option("--map", metavar="EXPR", help="The map, if it isn't main.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Set a dim, param or memory to a file or an expression."),
]
ParamsOption = Annotated[
    list[str] | None, typer.Option("--params", metavar="FILE", help="Set values from an .npz or a .safetensors file.")
]
BackendOption = Annotated[Backend, typer.Option("--backend", help="How integrals run.")]
DeviceOption = Annotated[Device, typer.Option("--device", help="Where kernels run: cuda is an NVIDIA card.")]
DtypeOption = Annotated[Dtype | None, typer.Option("--dtype", help="The precision; by default the context's.")]
ThreadsOption = Annotated[int | None, typer.Option("--threads", min=1, metavar="N", help="By default, every core.")]
NoSimplifyOption = Annotated[bool, typer.Option("--no-simplify", help="Turn the rewrite rules off.")]
RtolOption = Annotated[float | None, typer.Option("--rtol", metavar="TOL", help="The tolerance of ode; 1e-8.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Write even over an input or a finished sweep.")]
NoiseSeedOption = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="The seed of the noise; by default a fresh one.")
]
MaxStepOption = Annotated[float | None, typer.Option("--max-step", metavar="H", help="The longest step of ode.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON, with every digit.")]


def assignments(flag: str, texts: Iterable[str] | None, optional_name: bool = False) -> list[tuple[str, str]]:
    """The two sides of each NAME=VALUE. Where the name is optional, a value without one is its own name."""
    pairs = []
    for text in texts or ():
        match = re.fullmatch(r"\s*([^=\s]+)\s*=(?![=>])\s*(\S.*)", text, re.DOTALL)
        if match and match[1].isidentifier():
            pairs.append((plain(match[1]), match[2].rstrip()))
        elif optional_name and text.strip():
            pairs.append((text.strip(), text))
        else:
            raise typer.BadParameter(f"write NAME=VALUE, not {printable(text)!r}", param_hint=flag)
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1 and not optional_name:
            raise typer.BadParameter(f"{name} is given more than once", param_hint=flag)
    return pairs


def settings_of(
    backend: Backend = Backend.auto,
    threads: int | None = None,
    no_simplify: bool = False,
    rtol: float | None = None,
    max_step: float | None = None,
    noise_seed: int | None = None,
    device: Device = Device.cpu,
    runs_here: bool = True,
) -> Settings:
    settings = Settings(backend.value, not no_simplify, threads, noise_seed=noise_seed, device=device.value)
    for name, flag, value in ("rtol", "--rtol", rtol), ("max_step", "--max-step", max_step):
        try:
            settings = settings if value is None else changed(settings, {name: value})
        except InputError as error:
            raise typer.BadParameter(error.message, param_hint=flag) from None
    if runs_here:
        check_device(settings)
    return settings


def model_of(
    file: str, sets: list[str] | None, params: list[str] | None, context: str | None = None, query: str | None = None
) -> Model:
    """The file's model, with `--params` and then `--set` applied. A `--set` may read the run's context and query."""
    texts, path = assignments("--set", sets), Path(file)
    module = Module((file_of(read_source(path), path),))
    return Model(elaborate.checked(with_flags(module, texts, params, context, query)))


def with_flags(
    module: Module,
    texts: list[tuple[str, str]],
    params: list[str] | None,
    context: str | None = None,
    query: str | None = None,
) -> Module:
    with noticing() as notices:
        values = {name: Unshared(array) for path in params or () for name, array in files.read_params(path).items()}
        return with_values(module, values, texts, notices, context, query)


def map_of(model: Model, text: str | None, settings: Settings) -> Map:
    """The map that `--map` gives, or `main`."""
    if text is None and "main" not in model:
        raise InputError("the model has no map main", hints=["write: map main = …, or choose a map with --map EXPR"])
    map = map_in(model, "main" if text is None else text, "<map>")
    return Map(map._term, map._name, settings, map._type)


def observables(texts: list[str] | None) -> dict[str, str]:
    observed: dict[str, str] = {}
    for name, text in assignments("--observe", texts, optional_name=True):
        if observed.setdefault(name, text) != text:
            raise typer.BadParameter(f"{name} is given twice", param_hint="--observe")
    return observed


def check_memories(model: Model, memories: list[tuple[str, str]]) -> None:
    for name, _ in memories:
        if not isinstance(model._module.declarations()[name][1], tree.Memory):
            raise InputError(f"{name} is no memory", hints=[f"set it with --set {name}=…"])
