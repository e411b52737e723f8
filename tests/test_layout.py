"""Imports run one way, those inside functions and for type checking too. A layer uses only those before it."""

import ast
import graphlib

import pytest

from places import ROOT

LAYERS = {
    "dia_runtime": [
        "errors",
        "machine",
        "blas",
        "progress",
        "columns",
        "dataframes",
        "positions",
        "arrays",
        "summary",
        "state",
        "ir",
        "derivatives",
        "noise",
        "values",
        "executor",
        "distances",
        "ode",
        "kernels",
        "kernels.emit",
        "kernels.cpu",
        "kernels.cuda",
        "backends.numpy",
        "backends.native",
        "backends.cuda",
        "backends.torch",
        "backends",
        "run",
    ],
    "dia": [
        "syntax",
        "check",
        "passes.simplify",
        "passes.lower",
        "passes",
        "laws",
        "formulas",
        "api",
        "prelude",
        "analysis",
        "files",
        "models",
        "pictures",
        "sweeps",
        "interactive",
        "notebook",
        "editor",
        "",
        "cli",
    ],
}
ORDER = [f"{package}.{layer}".rstrip(".") for package, layers in LAYERS.items() for layer in layers]
PATHS = {
    ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("runtime", "dsl")
    for path in sorted((ROOT / folder).rglob("*.py"))
}


def imported(module):
    for node in ast.walk(ast.parse(PATHS[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in PATHS else node.module for name in names)


IMPORTS = {module: set(imported(module)) for module in PATHS}


def layer_of(module):
    return max((layer for layer in ORDER if f"{module}.".startswith(f"{layer}.")), key=len)


@pytest.mark.parametrize("layer", ORDER)
def test_a_layer_imports_only_those_before_it(layer):
    allowed = ORDER[: ORDER.index(layer) + 1]
    modules = [module for module in PATHS if module != "dia_runtime" and layer_of(module) == layer]
    assert modules
    used = [(module, other) for module in modules for other in IMPORTS[module] & PATHS.keys()]
    assert not [(module, other) for module, other in used if layer_of(other) not in allowed]


def test_no_modules_import_each_other():
    order = list(
        graphlib.TopologicalSorter({module: IMPORTS[module] & PATHS.keys() for module in PATHS}).static_order()
    )
    assert len(order) == len(PATHS)


def test_the_checker_and_the_passes_know_no_back_end():
    known = {
        layer_of(other)
        for module in PATHS
        if module.startswith(("dia.check", "dia.passes"))
        for other in IMPORTS[module] & PATHS.keys()
    }
    assert not known & set(ORDER[ORDER.index("dia_runtime.values") : ORDER.index("dia.syntax")])
