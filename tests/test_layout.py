"""Imports run one way: a folder uses only those before it, and the runtime never uses the compiler."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ORDER = [
    "syntax",
    "check",
    "passes",
    "laws",
    "formulas",
    "api",
    "analysis",
    "files",
    "models",
    "pictures",
    "sweeps",
    "interactive",
    "cli",
]


def modules(package):
    paths = sorted((ROOT / package).rglob("*.py"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT / package)))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@modules("runtime/dia_runtime")
def test_the_runtime_stands_alone(path):
    assert not [name for name in imported(path) if name[0] == "dia"]


@modules("dsl/dia")
def test_a_folder_imports_only_those_before_it(path):
    folder, *inside = path.relative_to(ROOT / "dsl/dia").parts
    used = {name[1] if name[1:] else "dia" for name in imported(path) if name[0] == "dia"}
    # The modules at the top are the package's face, and may use all but the command line.
    assert used <= (set(ORDER[: ORDER.index(folder) + 1]) if inside else {*ORDER[:-1], "prelude", "notebook"})
